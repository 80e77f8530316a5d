"""Score histograms and sums grouped by integer keys, such as subgroup, period or jackknife group."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import narwhals as nw
import numpy as np

from reportgen.aggregation.rows import BinnedScore, aggregate_rows, bin_at_edges, build_weight_expression
from reportgen.ingestion.predictions import Predictions
from reportgen.ingestion.schema import JACKKNIFE_GROUP, JACKKNIFE_GROUP_COUNT
from reportgen.ingestion.tables.frames import collect_frame
from reportgen.stats.confusion_matrix import AccuracyCounts, compute_case_weight
from reportgen.stats.intervals import NEGATIVE, POSITIVE, JackknifeHistogram
from reportgen.stats.numeric import FloatArray, IntArray
from reportgen.stats.score_histogram import AmountSums, ScoreHistogram

# The quantile levels of each class, from the highest score, at which the bins of a JackknifeHistogram end.
_POSITIVE_QUANTILE_LEVELS = np.linspace(0, 1, 21)[1:]
_NEGATIVE_QUANTILE_LEVELS = np.append(np.geomspace(1e-4, 0.1, 10), np.linspace(0.2, 0.9, 8))


@dataclass(frozen=True)
class GroupKey:
    """A group-by key whose `codes`, after `code_map` is applied, are in [0, `size`). Rows with code -1 are excluded."""

    codes: nw.Expr
    size: int
    # The new code for each original code, with which groups are merged or reordered.
    code_map: IntArray | None = None

    def map_codes(self, codes: IntArray) -> IntArray:
        """Return `codes` translated by `code_map`; -1 stays -1."""
        return codes if self.code_map is None else np.append(self.code_map, -1)[codes]


@dataclass(frozen=True)
class GroupedHistogram:
    """A score histogram for each group, all with the same bins.

    Each sum is indexed by group, jackknife group, true class and bin. Without clusters there is one jackknife group.
    """

    # The lower edge of each bin, in descending order.
    scores: FloatArray
    weights: FloatArray
    # The same object as `weights` if the rows have no sample weights.
    squared_weights: FloatArray
    # Counts that ignore the sample weights.
    case_counts: FloatArray
    amounts: FloatArray | None = None
    squared_amounts: FloatArray | None = None

    def __len__(self) -> int:
        return len(self.weights)

    def __getitem__(self, group_index: int) -> ScoreHistogram:
        weights, squared_weights = self.weights[group_index].sum(axis=0), self.squared_weights[group_index].sum(axis=0)
        positive_amounts = None if self.amounts is None else self.amounts[group_index, :, POSITIVE]
        amount_sums = jackknife_groups = None
        if positive_amounts is not None and self.squared_amounts is not None:
            squared_sums = self.squared_amounts[group_index, :, POSITIVE].sum(axis=0)
            amount_sums = AmountSums(positive_amounts.sum(axis=0), squared_sums)
        if self.weights.shape[1] > 1:
            jackknife_groups = JackknifeHistogram(
                self.scores, self.weights[group_index], squared_weights, positive_amounts
            )
        is_weighted = self.squared_weights is not self.weights
        return ScoreHistogram(
            self.scores,
            weights[POSITIVE],
            weights[NEGATIVE],
            squared_weights if is_weighted else None,
            amount_sums,
            jackknife_groups=jackknife_groups,
        )

    def get_accuracy_counts(self, group_index: int) -> AccuracyCounts:
        """Return the counts of group `group_index`, in a histogram whose positives are the correct predictions."""
        weights = self.weights[group_index].sum(axis=2)
        incorrect, correct = weights.sum(axis=0).tolist()
        case_weight = compute_case_weight(correct + incorrect, self.squared_weights[group_index].sum())
        jackknife_groups = np.column_stack([weights[:, POSITIVE], weights.sum(axis=1)]) if len(weights) > 1 else None
        return AccuracyCounts(correct, incorrect, case_weight, jackknife_groups)

    @property
    def case_counts_by_group(self) -> FloatArray:
        """The number of cases in each group, ignoring the sample weights."""
        return np.asarray(self.case_counts.sum(axis=(1, 2, 3)))


def combine_group_codes(key_codes: Sequence[IntArray], keys: Sequence[GroupKey]) -> Any:
    """Return a row-major code for each combination of the `key_codes` of `keys`; -1 where any of them is -1."""
    combined: Any = np.int64(0)
    for codes, key in zip(key_codes, keys, strict=True):
        combined = np.where((combined < 0) | (codes < 0), -1, combined * key.size + codes)
    return combined


def count_cases(predictions: Predictions, key: GroupKey) -> FloatArray:
    """Return the number of cases in `predictions` for each code of `key`, ignoring the sample weights."""
    return aggregate_by_keys(predictions, [key], key.codes >= 0).case_counts_by_group


def aggregate_by_keys(
    predictions: Predictions,
    keys: Sequence[GroupKey],
    is_positive: nw.Expr,
    score: BinnedScore | None = None,
    edges: Sequence[float] = (),
) -> GroupedHistogram:
    """Return a histogram of `score` by the label `is_positive`, for each combination of `keys`.

    `edges` are the descending lower edges of the bins. One more bin contains the scores below the last edge.
    """
    all_keys, jackknife_group_count = list(keys), 1
    if predictions.has_clusters:
        jackknife_group_count = JACKKNIFE_GROUP_COUNT
        all_keys.append(GroupKey(nw.col(JACKKNIFE_GROUP), jackknife_group_count))
    named_keys = {f"key{index}": key for index, key in enumerate(all_keys)}
    key_expressions = {name: key.codes for name, key in named_keys.items()}
    rows = aggregate_rows(predictions, key_expressions | {"positive": is_positive}, score)

    group_codes = combine_group_codes([key.map_codes(rows[name]) for name, key in named_keys.items()], all_keys)
    cell_indices = (group_codes * 2 + rows["positive"]) * (len(edges) + 1)
    if score:
        cell_indices += np.searchsorted(np.negative(edges), np.negative(rows["score"]))
    shape = (math.prod(key.size for key in keys), jackknife_group_count, 2, len(edges) + 1)
    cell_count = math.prod(shape)
    # Excluded rows go to an extra cell, which is discarded.
    cell_indices[cell_indices < 0] = cell_count

    def sum_by_cell(column: str) -> FloatArray:
        sums = np.bincount(cell_indices, rows.get_floats(column), cell_count + 1)
        return sums[:cell_count].astype(np.float64).reshape(shape)

    weights = squared_weights = case_counts = sum_by_cell("weight_sum")
    if "squared_weight_sum" in rows.columns:
        squared_weights, case_counts = sum_by_cell("squared_weight_sum"), sum_by_cell("case_count")
    amounts = [sum_by_cell("amount_sum"), sum_by_cell("squared_amount_sum")] if "amount_sum" in rows.columns else []
    return GroupedHistogram(np.array([*edges, -np.inf]), weights, squared_weights, case_counts, *amounts)


def add_jackknife_histogram(
    predictions: Predictions,
    histogram: ScoreHistogram,
    is_positive: nw.Expr,
    column: str,
    exact_thresholds: Sequence[float] = (),
) -> ScoreHistogram:
    """Return `histogram` of the scores in `column` with its jackknife groups, if `predictions` has clusters.

    The groups' bins end at quantiles of both classes and at each of `exact_thresholds`.
    """
    if not predictions.has_clusters:
        return histogram
    threshold_indices = [
        *np.searchsorted(histogram.tp, _POSITIVE_QUANTILE_LEVELS * histogram.tp[-1]),
        *np.searchsorted(histogram.fp, _NEGATIVE_QUANTILE_LEVELS * histogram.fp[-1]),
        *map(histogram.find_threshold_index, exact_thresholds),
    ]
    edges = histogram.scores[np.unique(np.clip(threshold_indices, 1, len(histogram))) - 1].tolist()
    coarse = aggregate_by_keys(predictions, [], is_positive, bin_at_edges(column, edges), edges)[0]
    return replace(histogram, jackknife_groups=coarse.jackknife_groups)


def sum_by_jackknife_group(predictions: Predictions, values: Sequence[nw.Expr]) -> FloatArray:
    """Return a row for each jackknife group: the weighted sum of each of `values`, and then the total weight."""
    weight = build_weight_expression(predictions.frame)
    ones = nw.col(JACKKNIFE_GROUP) * 0 + 1.0
    columns = {f"sum{index}": value * weight for index, value in enumerate([*values, ones])}
    frame = predictions.frame.select(JACKKNIFE_GROUP, **columns)
    if isinstance(frame, nw.LazyFrame):
        frame = collect_frame(frame.group_by(JACKKNIFE_GROUP).agg(nw.col(*columns).sum()))
    group_codes = frame[JACKKNIFE_GROUP].to_numpy()
    return np.column_stack(
        [np.bincount(group_codes, frame[name].to_numpy(), JACKKNIFE_GROUP_COUNT) for name in columns]
    )
