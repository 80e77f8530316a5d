"""Aggregation of the predictions of multiclass classifiers: confusion matrices, confidences and class scores."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import narwhals as nw
import numpy as np
import pandas as pd

from reportgen.aggregation.grouping import (
    GroupedHistogram,
    GroupKey,
    add_jackknife_histogram,
    aggregate_by_keys,
    sum_by_jackknife_group,
)
from reportgen.aggregation.pairs import PairSums, aggregate_model_pairs
from reportgen.aggregation.rows import BinnedScore, aggregate_rows, build_fine_bins, build_weight_expression
from reportgen.ingestion.predictions import Predictions
from reportgen.ingestion.schema import (
    JACKKNIFE_GROUP,
    JACKKNIFE_GROUP_COUNT,
    TRUTH,
    get_class_score_column,
    get_predicted_column,
    get_score_column,
)
from reportgen.ingestion.tables.frames import compute_aggregates, select_by_index
from reportgen.ingestion.task_plan import MulticlassTask, ScoreScale
from reportgen.stats.calibration import CALIBRATION_BIN_EDGES, EPSILON
from reportgen.stats.confusion_matrix import compute_case_weight
from reportgen.stats.intervals import POSITIVE, VarianceEstimate, divide_columns, estimate_jackknife_variance
from reportgen.stats.multiclass import MulticlassConfusionMatrix, OrdinalCells
from reportgen.stats.numeric import FloatArray, divide_or_zero
from reportgen.stats.ranking import compute_placement_values
from reportgen.stats.score_histogram import ScoreHistogram


class LossSums(NamedTuple):
    """The weighted sums of a loss and of its square."""

    loss: float
    squared_loss: float


@dataclass(frozen=True)
class ClassScoreSums:
    """The sums for a model that has a score for every class."""

    # By class code: the one-vs-rest histogram, and the mean AUC against each other class.
    one_vs_rest: dict[int, ScoreHistogram]
    pairwise_aucs: dict[int, float]
    # None, and 0, unless the scores are probabilities.
    log_loss: LossSums | None
    certain_error_count: float
    # `top_k_count` is the weighted count of cases whose true class has one of the `top_k` highest scores.
    top_k: int
    top_k_count: float
    # With clusters: the jackknife variances of top-k accuracy and log loss.
    top_k_variance: VarianceEstimate | None = None
    log_loss_variance: VarianceEstimate | None = None


class MulticlassAggregator:
    """Computes sums of multiclass `predictions` on demand. A model is identified by its index in `task.models`.

    In the histograms that the methods return, the positives are the correct predictions.
    """

    def __init__(self, predictions: Predictions, task: MulticlassTask) -> None:
        self._predictions, self.task = predictions, task

    def filter_days(self, day_codes: Sequence[int]) -> MulticlassAggregator:
        """Return an aggregator of only the rows whose day is in `day_codes`."""
        return MulticlassAggregator(self._predictions.filter_days(day_codes), self.task)

    def compute_confusion_matrix(self, model_index: int) -> MulticlassConfusionMatrix:
        """Return the confusion matrix of model `model_index`."""
        code_count = len(self.task.classes) + self.task.has_missing_prediction_class
        cell = nw.col(TRUTH).cast(nw.Int64) * code_count + nw.col(get_predicted_column(model_index))
        rows = aggregate_rows(self._predictions, {"cell": cell})
        cell_indices, cells = pd.factorize(rows["cell"], sort=True)
        weights, squared_weights = rows.sum_weights_by_code(cell_indices, len(cells))
        true_labels, predicted_labels = np.divmod(cells, code_count)
        class_weights = np.bincount(true_labels, weights, code_count)
        class_squared_weights = np.bincount(true_labels, squared_weights, code_count)
        case_weights = np.array(list(map(compute_case_weight, class_weights, class_squared_weights, strict=True)))
        group_margins = None
        if self._predictions.has_clusters:
            group_margins = self._compute_jackknife_margins(model_index, code_count)
        return MulticlassConfusionMatrix(
            true_labels, predicted_labels, weights, case_weights, self.task.has_missing_prediction_class, group_margins
        )

    def _compute_jackknife_margins(self, model_index: int, code_count: int) -> FloatArray:
        """Return the correct, actual and predicted counts of each label code, for each jackknife group."""
        by_true_label, by_predicted_label = (
            self.aggregate_by_keys([GroupKey(nw.col(column), code_count)], model_index).weights[..., 0].swapaxes(0, 1)
            for column in (TRUTH, get_predicted_column(model_index))
        )
        margins = by_true_label[..., POSITIVE], by_true_label.sum(axis=2), by_predicted_label.sum(axis=2)
        return np.stack(margins, axis=1)

    def aggregate_by_confidence(self, model_index: int) -> ScoreHistogram | None:
        """Return the histogram of the confidences of model `model_index`, or None if it has none."""
        if not self.task.models[model_index].has_confidence:
            return None
        confidence, is_correct = self._bin_confidences(model_index), _build_correctness_expression(model_index)
        rows = aggregate_rows(self._predictions, {"is_correct": is_correct}, confidence)
        histogram = rows.build_histogram(rows["is_correct"])
        return add_jackknife_histogram(
            self._predictions, histogram, is_correct, confidence.column, CALIBRATION_BIN_EDGES
        )

    def aggregate_class_scores(self, model_index: int, matrix: MulticlassConfusionMatrix) -> ClassScoreSums | None:
        """Return the class score sums of model `model_index`, whose confusion matrix is `matrix`, if it has any."""
        model = self.task.models[model_index]
        if not model.class_scores:
            return None
        columns = [get_class_score_column(model_index, code) for code in range(matrix.class_count)]
        return _aggregate_class_scores(
            self._predictions, columns, ScoreScale(model.are_probabilities), matrix.margins[1]
        )

    def aggregate_by_keys(self, keys: Sequence[GroupKey], model_index: int) -> GroupedHistogram:
        """Return the correct and incorrect predictions of model `model_index` for each combination of `keys`."""
        return aggregate_by_keys(self._predictions, keys, _build_correctness_expression(model_index))

    def compute_mean_confidences(self, key: GroupKey, model_index: int) -> FloatArray:
        """Return the weighted mean confidence of model `model_index` for each code of `key`."""
        rows = aggregate_rows(self._predictions, {"key": key.codes}, self._bin_confidences(model_index))
        # Adding 1 moves the excluded rows to code 0, which is discarded.
        codes, weights = key.map_codes(rows["key"]) + 1, rows.columns.get("weight_sum", 1.0)
        confidence_sums = np.bincount(codes, rows["score"] * weights, key.size + 1)[1:]
        weight_sums = np.bincount(codes, np.ones(len(codes)) * weights, key.size + 1)[1:]
        return np.asarray(confidence_sums / weight_sums)

    def aggregate_disagreements(self, first_index: int, second_index: int) -> GroupedHistogram:
        """Return the counts of model `second_index`, by true class and by whether model `first_index` is correct."""
        true_class_key = GroupKey(nw.col(TRUTH), len(self.task.classes))
        first_correct_key = GroupKey(_build_correctness_expression(first_index).cast(nw.Int8), 2)
        return self.aggregate_by_keys([true_class_key, first_correct_key], second_index)

    def aggregate_ordinal_cells(self, *model_indices: int) -> OrdinalCells:
        """Return the joint counts of the true rank and the ranks that the models `model_indices` predict.

        A missing prediction counts as the rank that is farthest from the true rank.
        """
        assert self.task.ordinal_ranks
        ranks = np.array(self.task.ordinal_ranks, np.float64)
        columns = [TRUTH, *map(get_predicted_column, model_indices)]
        shape = [len(ranks) + 1] * len(columns)
        if self._predictions.has_clusters:
            columns.append(JACKKNIFE_GROUP)
            shape.append(JACKKNIFE_GROUP_COUNT)
        rows = aggregate_rows(self._predictions, {column: nw.col(column) for column in columns})
        cell_indices, cells = pd.factorize(np.ravel_multi_index([rows[column] for column in columns], shape), sort=True)
        weights, squared_weights = rows.sum_weights_by_code(cell_indices, len(cells))

        true_labels, *predicted_labels = np.unravel_index(cells, shape)
        jackknife_groups = np.asarray(predicted_labels.pop()) if self._predictions.has_clusters else None
        true_ranks = ranks[true_labels]
        farthest_ranks = np.where(true_ranks * 2 < ranks.min() + ranks.max(), ranks.max(), ranks.min())
        predicted_ranks = tuple(
            np.where(labels < len(ranks), ranks.take(labels, mode="clip"), farthest_ranks)
            for labels in predicted_labels
        )
        return OrdinalCells(true_ranks, predicted_ranks, weights, squared_weights, jackknife_groups)

    def aggregate_pairs(self) -> tuple[PairSums, ...]:
        """Return the paired sums of every two models."""
        is_correct_by_model = [_build_correctness_expression(index) for index in range(len(self.task.models))]
        return aggregate_model_pairs(self._predictions, is_correct_by_model, {})

    def _bin_confidences(self, model_index: int) -> BinnedScore:
        return build_fine_bins(self._predictions, get_score_column(model_index), ScoreScale(is_probability=True))


def _build_correctness_expression(model_index: int) -> nw.Expr:
    return nw.col(get_predicted_column(model_index)) == nw.col(TRUTH)


def _aggregate_class_scores(
    predictions: Predictions, columns: Sequence[str], scale: ScoreScale, class_totals: FloatArray
) -> ClassScoreSums:
    """Return the sums of the scores in `columns`, which has one column for each class."""
    one_vs_rest, pairwise_aucs = _aggregate_one_vs_rest(predictions, columns, scale, class_totals)

    scores = [nw.col(column) for column in columns]
    frame = predictions.frame.with_columns(true_class_score=select_by_index(nw.col(TRUTH), scores))
    true_class_score, weight = nw.col("true_class_score"), build_weight_expression(frame)
    top_k = 2 if len(columns) < 10 else 3 if len(columns) < 50 else 5
    higher_count = nw.sum_horizontal(*((score > true_class_score).cast(nw.Int16) for score in scores))
    tied_count = nw.sum_horizontal(*((score == true_class_score).cast(nw.Int16) for score in scores))
    # Classes that are tied at rank k share the credit equally.
    top_k_credit = ((top_k - higher_count) / tied_count).clip(0, 1)
    loss = true_class_score.clip(EPSILON, 1 - EPSILON).log() * -1
    sums = compute_aggregates(
        frame,
        top_k_count=(top_k_credit * weight).sum(),
        loss=(loss * weight).sum(),
        squared_loss=(loss * loss * weight).sum(),
        certain_error_count=((true_class_score <= 0).cast(nw.Float64) * weight).sum(),
    )
    top_k_variance = log_loss_variance = None
    if predictions.has_clusters:
        group_sums = sum_by_jackknife_group(replace(predictions, frame=frame), [top_k_credit, loss])
        top_k_variance = estimate_jackknife_variance(divide_columns, group_sums[:, [0, 2]])
        log_loss_variance = estimate_jackknife_variance(divide_columns, group_sums[:, [1, 2]])
    return ClassScoreSums(
        one_vs_rest=one_vs_rest,
        pairwise_aucs=pairwise_aucs,
        log_loss=LossSums(sums["loss"], sums["squared_loss"]) if scale.is_probability else None,
        certain_error_count=sums["certain_error_count"] if scale.is_probability else 0.0,
        top_k=top_k,
        top_k_count=sums["top_k_count"],
        top_k_variance=top_k_variance,
        log_loss_variance=log_loss_variance,
    )


def _aggregate_one_vs_rest(
    predictions: Predictions, columns: Sequence[str], scale: ScoreScale, class_totals: FloatArray
) -> tuple[dict[int, ScoreHistogram], dict[int, float]]:
    """Return the one-vs-rest histogram and the mean Hand-Till pairwise AUC of each class with a nonzero total."""
    present_codes = np.flatnonzero(class_totals).tolist()
    if len(present_codes) < 2:
        return {}, {}
    histograms, pairwise_aucs = {}, {}
    for code in present_codes:
        rows = aggregate_rows(predictions, {TRUTH: nw.col(TRUTH)}, build_fine_bins(predictions, columns[code], scale))
        histogram = rows.build_histogram(rows[TRUTH] == code).compacted
        histograms[code] = add_jackknife_histogram(predictions, histogram, nw.col(TRUTH) == code, columns[code])
        # The mean placement value of another class's rows is this class's AUC against that class.
        _, negative_placements = compute_placement_values(histogram)
        placements = negative_placements[np.searchsorted(-histogram.scores, -rows["score"])]
        if (weights := rows.get_floats("weight_sum")) is not None:
            placements = placements * weights
        aucs = divide_or_zero(np.bincount(rows[TRUTH], placements, len(class_totals)), class_totals)
        pairwise_aucs[code] = float((aucs.sum() - aucs[code]) / (len(present_codes) - 1))
    return histograms, pairwise_aucs
