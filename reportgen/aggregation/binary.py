"""Aggregation of the predictions of binary classifiers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import narwhals as nw
import numpy as np

from reportgen.aggregation.grouping import (
    GroupedHistogram,
    GroupKey,
    add_jackknife_histogram,
    aggregate_by_keys,
    combine_group_codes,
)
from reportgen.aggregation.pairs import PairSums, aggregate_model_pairs
from reportgen.aggregation.rows import BinnedScore, aggregate_rows, bin_at_edges, build_fine_bins
from reportgen.ingestion.predictions import Predictions
from reportgen.ingestion.schema import AMOUNT, COUNT, TRUTH, get_predicted_column, get_score_column
from reportgen.ingestion.tables.frames import compute_aggregates
from reportgen.ingestion.task_plan import BinaryTask
from reportgen.stats.calibration import CALIBRATION_BIN_EDGES
from reportgen.stats.score_histogram import ScoreHistogram

_IS_POSITIVE = nw.col(TRUTH) == 1


@dataclass(frozen=True)
class DecisionRule:
    """Predicts positive where a model's internal score reaches `threshold` or, without one, where its label is."""

    model_index: int
    threshold: float | None

    @property
    def column(self) -> str:
        """The name of the score or label column that the rule reads."""
        return get_predicted_column(self.model_index) if self.threshold is None else get_score_column(self.model_index)

    @property
    def effective_threshold(self) -> float:
        """The minimum value in `column` that is predicted positive."""
        return 1 if self.threshold is None else self.threshold

    @property
    def is_predicted_positive(self) -> nw.Expr:
        """The expression that is true for the rows that are predicted positive."""
        return nw.col(self.column) >= self.effective_threshold

    @property
    def key(self) -> GroupKey:
        """The group-by key that is 1 for the rows that are predicted positive, and 0 for the others."""
        return GroupKey(self.is_predicted_positive.cast(nw.Int8), 2)


@dataclass(frozen=True)
class ModelHistograms:
    """The histograms of one model's scores and of its predicted labels, which have the scores 1 and 0."""

    score_histogram: ScoreHistogram | None
    label_histogram: ScoreHistogram | None
    # These are set only if the model has both scores and labels.
    max_predicted_negative_score: float = -np.inf
    min_predicted_positive_score: float = np.inf


class BinaryAggregator:
    """Computes sums of binary `predictions` on demand. A model is identified by its index in `task.models`."""

    def __init__(self, predictions: Predictions, task: BinaryTask) -> None:
        self._predictions, self.task = predictions, task
        self._scored_models: dict[int, tuple[BinnedScore, ScoreHistogram]] = {}

    def filter_days(self, day_codes: Sequence[int]) -> BinaryAggregator:
        """Return an aggregator of only the rows whose day is in `day_codes`."""
        return BinaryAggregator(self._predictions.filter_days(day_codes), self.task)

    def aggregate_model(self, model_index: int, exact_threshold: float) -> ModelHistograms:
        """Return the histograms of model `model_index`, whose counts at `exact_threshold` are exact on any engine.

        `exact_threshold` is on the user's scale.
        """
        model, keys, score = self.task.models[model_index], {TRUTH: nw.col(TRUTH)}, None
        if model.score:
            scale = model.score.scale
            threshold = scale.to_internal_threshold(exact_threshold)
            score = build_fine_bins(self._predictions, get_score_column(model_index), scale, threshold)
            exact_thresholds = [threshold]
            if scale.is_probability:
                exact_thresholds += [edge - scale.probability_offset for edge in CALIBRATION_BIN_EDGES]
        if model.predicted:
            keys["predicted"] = nw.col(get_predicted_column(model_index))
        rows = aggregate_rows(self._predictions, keys, score)
        is_positive, score_histogram = rows[TRUTH] == 1, None
        if score:
            score_histogram = add_jackknife_histogram(
                self._predictions, rows.build_histogram(is_positive), _IS_POSITIVE, score.column, exact_thresholds
            )
            self._scored_models[model_index] = score, score_histogram
        if not model.predicted:
            return ModelHistograms(score_histogram, None)
        label_histogram = ScoreHistogram.from_rows(rows["predicted"].astype(np.float64), is_positive, rows.row_weights)
        if score_histogram is None:
            return ModelHistograms(None, label_histogram)
        is_predicted_positive = rows["predicted"] == 1
        return ModelHistograms(
            score_histogram,
            label_histogram,
            max_predicted_negative_score=float(rows.max_scores[~is_predicted_positive].max(initial=-np.inf)),
            min_predicted_positive_score=float(rows["score"][is_predicted_positive].min(initial=np.inf)),
        )

    def aggregate_by_keys(self, keys: Sequence[GroupKey], rule: DecisionRule) -> GroupedHistogram:
        """Return a two-bin histogram for each combination of `keys`, in which threshold index 1 applies `rule`."""
        edges = [rule.effective_threshold]
        return aggregate_by_keys(self._predictions, keys, _IS_POSITIVE, bin_at_edges(rule.column, edges), edges)

    def add_jackknife_groups(self, label_histogram: ScoreHistogram, rule: DecisionRule) -> ScoreHistogram:
        """Return `label_histogram`, of the labels that `rule` predicts, with jackknife groups if there are clusters."""
        if not self._predictions.has_clusters:
            return label_histogram
        groups = self.aggregate_by_keys([], rule)[0].jackknife_groups
        return replace(label_histogram, jackknife_groups=groups and replace(groups, scores=np.array([1.0, 0.0])))

    def aggregate_scores_by_keys(self, keys: Sequence[GroupKey], model_index: int) -> list[ScoreHistogram | None]:
        """Return the full score histogram of model `model_index` for each combination of `keys`; None if it is empty.

        `aggregate_model` must have been called for that model.
        """
        score, _ = self._scored_models[model_index]
        named_keys = {f"key{index}": key for index, key in enumerate(keys)}
        key_expressions = {name: key.codes for name, key in named_keys.items()}
        rows = aggregate_rows(self._predictions, key_expressions | {TRUTH: nw.col(TRUTH)}, score)
        group_codes = combine_group_codes([key.map_codes(rows[name]) for name, key in named_keys.items()], keys)
        order = np.argsort(group_codes, kind="stable")
        group_starts = np.searchsorted(group_codes[order], np.arange(math.prod(key.size for key in keys) + 1))
        groups = (rows.select_rows(order[start:stop]) for start, stop in pairwise(group_starts))
        return [group.build_histogram(group[TRUTH] == 1) if len(group[TRUTH]) else None for group in groups]

    def count_unlabeled_predictions(self, rule: DecisionRule) -> tuple[float, float]:
        """Return the numbers of unlabeled cases that `rule` predicts positive and negative."""
        frame = self._predictions.unlabeled_frame
        if frame is None:
            return 0.0, 0.0
        indicator = rule.is_predicted_positive.cast(nw.Float64)
        case_count = nw.col(COUNT) if COUNT in frame.columns else nw.lit(1.0)
        counts = compute_aggregates(
            frame, positive=(indicator * case_count).sum(), negative=((1 - indicator) * case_count).sum()
        )
        return float(counts["positive"] or 0), float(counts["negative"] or 0)

    @cached_property
    def max_amount(self) -> float:
        """The largest amount of a positive case, or 0 without amounts."""
        frame = self._predictions.frame
        if AMOUNT not in frame.columns:
            return 0.0
        return float(compute_aggregates(frame.filter(_IS_POSITIVE), maximum=nw.col(AMOUNT).max())["maximum"] or 0)

    def aggregate_pairs(self, rules: Sequence[DecisionRule]) -> tuple[PairSums, ...]:
        """Return the paired sums of every two models, given one of `rules` for each model."""
        is_correct_by_model = [rule.is_predicted_positive == _IS_POSITIVE for rule in rules]
        return aggregate_model_pairs(self._predictions, is_correct_by_model, self._scored_models)
