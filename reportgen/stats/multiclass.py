"""Metrics of a multiclass confusion matrix, including quadratic weighted kappa, with Bayesian bootstrap intervals.

An array of margins has three rows, each indexed by class on its last axis: correct, actual and predicted counts.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from reportgen.stats.confusion_matrix import (
    AccuracyCounts,
    BinaryConfusionMatrix,
    compute_case_weight,
    to_confusion_tuple,
)
from reportgen.stats.intervals import (
    Estimate,
    Statistic,
    VarianceEstimate,
    compute_jackknife_deltas,
    compute_percentile_interval,
    estimate_jackknife_variance,
    estimate_variance_from_deltas,
    widen_interval,
)
from reportgen.stats.metrics import METRICS
from reportgen.stats.numeric import FloatArray, IntArray, divide_or_zero, make_seeded_generator

_DRAW_COUNT = 600
# With this many cells the intervals are narrow and each draw is slow, so fewer draws are made.
_LARGE_MATRIX_CELL_COUNT = 20_000
_LARGE_MATRIX_DRAW_COUNT = 160
_MAX_CELLS_PER_BATCH = 2_000_000
# The pseudocount that all classes share. Half a case in every cell would outweigh the data.
_PRIOR_CASE_COUNT = 3.0
_MAX_BOOTSTRAP_UNITS = 2_000


@dataclass(frozen=True)
class MulticlassConfusionMatrix:
    """A sparse confusion matrix: the true label, predicted label and weight of each nonempty cell."""

    true_labels: IntArray
    predicted_labels: IntArray
    weights: FloatArray
    # The weight of one independent case of each true class.
    case_weights: FloatArray
    # Whether the last label code represents a missing prediction instead of a class.
    has_missing_predictions: bool = False
    # The margins of each jackknife group; None without clusters.
    jackknife_groups: FloatArray | None = None

    @property
    def class_count(self) -> int:
        """The number of classes, excluding the code for a missing prediction."""
        return len(self.case_weights) - self.has_missing_predictions

    @cached_property
    def margins(self) -> FloatArray:
        """The correct, actual and predicted counts of each label code."""
        return self.compute_margins(self.weights)

    @property
    def class_margins(self) -> FloatArray:
        """The margins, with 0 at the code for a missing prediction."""
        return np.asarray(self.margins * (np.arange(len(self.case_weights)) < self.class_count))

    @property
    def cells(self) -> list[tuple[int, int, float]]:
        """The true label, predicted label and weight of each nonempty cell."""
        return list(zip(self.true_labels.tolist(), self.predicted_labels.tolist(), self.weights.tolist(), strict=True))

    @property
    def accuracy_counts(self) -> AccuracyCounts:
        """The counts of correct and incorrect predictions over all classes."""
        correct, actual, _ = self.margins
        incorrect = float(self.weights[self.true_labels != self.predicted_labels].sum())
        case_weight = compute_case_weight(actual.sum(), (actual * self.case_weights).sum())
        group_counts = None if self.jackknife_groups is None else self.jackknife_groups[:, :2].sum(axis=2)
        return AccuracyCounts(float(correct.sum()), incorrect, case_weight, group_counts)

    def apply_design_effect_if_perfect(self) -> MulticlassConfusionMatrix:
        """Return the matrix, with the design effect of the true labels replacing the jackknife if it has no errors.

        Without errors the jackknife has no variance, and would ignore the clusters.
        """
        if self.jackknife_groups is None or self.accuracy_counts.incorrect:
            return self
        majority_class = int(self.margins[1].argmax())
        design_effect = self.compute_one_vs_rest_counts()[majority_class].compute_design_effect("base_rate")
        return replace(self, case_weights=self.case_weights * design_effect, jackknife_groups=None)

    def compute_margins(self, cell_weights: FloatArray) -> FloatArray:
        """Return the margins that the matrix would have if its cells had `cell_weights`."""
        code_count, is_correct = len(self.case_weights), self.true_labels == self.predicted_labels
        correct = np.bincount(self.true_labels[is_correct], cell_weights[is_correct], code_count)
        actual = np.bincount(self.true_labels, cell_weights, code_count)
        predicted = np.bincount(self.predicted_labels, cell_weights, code_count)
        return np.array([correct, actual, predicted], dtype=np.float64)

    def compute_one_vs_rest_counts(self) -> list[BinaryConfusionMatrix]:
        """Return the binary confusion matrix of each class against all the others."""
        actual = self.margins[1]
        squared_weights = actual * self.case_weights
        rest_case_weights = map(
            compute_case_weight, actual.sum() - actual, squared_weights.sum() - squared_weights, strict=True
        )
        matrices = [
            BinaryConfusionMatrix.from_class_weights(to_confusion_tuple(counts), case_weight, rest_case_weight)
            for counts, case_weight, rest_case_weight in zip(
                _convert_to_one_vs_rest(self.margins), self.case_weights.tolist(), rest_case_weights, strict=True
            )
        ][: self.class_count]
        if self.jackknife_groups is None:
            return matrices
        group_counts = _convert_to_one_vs_rest(self.jackknife_groups.swapaxes(0, 1))
        return [replace(matrix, jackknife_groups=group_counts[code]) for code, matrix in enumerate(matrices)]


def _convert_to_one_vs_rest(margins: FloatArray) -> FloatArray:
    """Return `margins` as an array whose first axis is the class and whose last axis is (tp, fp, fn, tn)."""
    correct, actual, predicted = margins
    tn = actual.sum(-1, keepdims=True) - actual - predicted + correct
    return np.array([correct, predicted - correct, actual - correct, tn]).clip(min=0).T


def estimate_multiclass_metrics(matrix: MulticlassConfusionMatrix) -> dict[str, Estimate]:
    """Return every metric that `matrix` determines, with its confidence interval.

    A class whose metric is undefined counts as 0 in an average, as in scikit-learn.
    """
    draws, jackknife_variances = _draw_bayesian_bootstrap(matrix), _estimate_jackknife_variances(matrix)
    effective_class_sizes = matrix.margins[1] / matrix.case_weights
    estimates = {}
    for metric_name, (numerator, denominator) in _compute_fractions(matrix.margins, matrix.class_margins).items():
        if not denominator > 0:
            estimates[metric_name] = Estimate.make_undefined("no_variation")
        elif metric_name in ("accuracy", "weighted_recall") and (matrix.case_weights == 1).all():
            estimates[metric_name] = matrix.accuracy_counts.estimate_metrics(["accuracy"])["accuracy"]
        else:
            min_value = METRICS[metric_name].min_value
            value = float(np.clip(numerator / denominator, min_value, 1))
            corrected_draws = _apply_small_sample_correction(
                draws[metric_name], value, effective_class_sizes, min_value
            )
            estimate = compute_percentile_interval(value, corrected_draws)
            estimates[metric_name] = widen_interval(estimate, jackknife_variances.get(metric_name), min_value)
    return estimates


def _compute_fractions(margins: FloatArray, class_margins: FloatArray) -> dict[str, tuple[FloatArray, FloatArray]]:
    """Return each metric's numerator and denominator for `margins`, averaging over the classes in `class_margins`."""
    correct, actual, predicted = margins
    total = actual.sum(-1)
    has_support, is_present = class_margins[1] > 0, class_margins[1] + class_margins[2] > 0
    class_metrics = {
        "precision": divide_or_zero(correct, predicted),
        "recall": divide_or_zero(correct, actual),
        "f1": divide_or_zero(2 * correct, actual + predicted),
    }
    covariance = correct.sum(-1) * total - (actual * predicted).sum(-1)
    actual_variance, predicted_variance = (
        (counts * (counts.sum(-1, keepdims=True) - counts)).sum(-1) for counts in (actual, predicted)
    )
    return {
        "accuracy": (correct.sum(-1), total),
        "balanced_accuracy": ((class_metrics["recall"] * has_support).sum(-1), has_support.sum(-1)),
        **{
            f"macro_{name}": ((values * is_present).sum(-1), is_present.sum(-1))
            for name, values in class_metrics.items()
        },
        **{f"weighted_{name}": ((values * actual).sum(-1), total) for name, values in class_metrics.items()},
        "mcc": (covariance, np.sqrt(actual_variance) * np.sqrt(predicted_variance)),
        "kappa": (covariance, (actual * (total[..., None] - predicted)).sum(-1)),
    }


def _draw_bayesian_bootstrap(matrix: MulticlassConfusionMatrix) -> dict[str, FloatArray]:
    """Return draws of each metric of `matrix`, with a weak prior so that a class without errors has an interval."""
    generator, cell_case_weights = make_seeded_generator(), matrix.case_weights[matrix.true_labels]
    _, actual, predicted = matrix.margins
    class_margins, cell_count = matrix.class_margins, len(cell_case_weights)
    prior_count = _PRIOR_CASE_COUNT / max(int(np.count_nonzero(actual)), 2) / 2
    draw_count = _DRAW_COUNT if cell_count < _LARGE_MATRIX_CELL_COUNT else _LARGE_MATRIX_DRAW_COUNT
    batch_size = max(1, min(draw_count, _MAX_CELLS_PER_BATCH // (cell_count + 3 * len(actual))))
    batches = []
    for _ in range(0, draw_count, batch_size):
        effective_counts = generator.standard_gamma(matrix.weights / cell_case_weights, (batch_size, cell_count))
        margins = np.stack([matrix.compute_margins(draw) for draw in effective_counts * cell_case_weights], axis=1)
        prior_tp, prior_fn, prior_fp = generator.standard_gamma(prior_count, margins.shape) * matrix.case_weights
        prior_tp, prior_fn, prior_fp = prior_tp * (actual > 0), prior_fn * (actual > 0), prior_fp * (predicted > 0)
        margins += np.array([prior_tp, prior_tp + prior_fn, prior_tp + prior_fp])
        fractions = _compute_fractions(margins, class_margins)
        batches.append({metric_name: divide_or_zero(*fraction) for metric_name, fraction in fractions.items()})
    return {metric_name: np.concatenate([batch[metric_name] for batch in batches]) for metric_name in batches[0]}


def _estimate_jackknife_variances(matrix: MulticlassConfusionMatrix) -> dict[str, VarianceEstimate | None]:
    if matrix.jackknife_groups is None:
        return {}
    metric_names = list(_compute_fractions(matrix.margins, matrix.class_margins))

    def compute_statistics(group_margins: FloatArray) -> FloatArray:
        margins = group_margins.swapaxes(0, 1)
        # A class that occurs only in the deleted group is excluded from the averages instead of counting as 0.
        fractions = _compute_fractions(margins, margins * (matrix.class_margins[:, None] > 0))
        return np.column_stack([np.divide(*fractions[metric_name]) for metric_name in metric_names])

    deltas = compute_jackknife_deltas(compute_statistics, matrix.jackknife_groups)
    return dict(zip(metric_names, map(estimate_variance_from_deltas, deltas.T), strict=True))


def _apply_small_sample_correction(
    draws: FloatArray, value: float, class_sizes: FloatArray, min_value: float
) -> FloatArray:
    """Return `draws` rescaled around `value` to restore the sampling variance of small `class_sizes`.

    A Bayesian bootstrap of n cases has only (n - 1) / (n + 1) of the sampling variance.
    """
    harmonic_mean_size = max(1 / float(np.mean(1 / class_sizes[class_sizes > 0])), 2)
    deviations = (draws - value) * np.sqrt((harmonic_mean_size + 1) / (harmonic_mean_size - 1))
    # The draws repeat any bias of the estimate, so each tail takes the wider of the raw and the recentered draws.
    bias = float(np.median(deviations))
    tail_shifts = np.where(deviations < bias, max(bias, 0), min(bias, 0))
    return np.asarray(np.clip(value + deviations - tail_shifts, min_value, 1))


@dataclass(frozen=True)
class OrdinalCells:
    """The nonempty cells of the joint distribution of true rank, each model's predicted rank and jackknife group."""

    true_ranks: FloatArray
    # One array for each model.
    predicted_ranks: tuple[FloatArray, ...]
    weights: FloatArray
    squared_weights: FloatArray
    # Each cell's jackknife group; None without clusters.
    jackknife_groups: IntArray | None


def estimate_weighted_kappa(cells: OrdinalCells) -> Estimate:
    """Return the quadratic weighted kappa (Lin's concordance of the ranks) of the first model in `cells`."""
    return _estimate_ordinal_statistic(cells, lambda sums: _compute_weighted_kappa(sums, 0), min_value=-1)


def estimate_kappa_difference(cells: OrdinalCells) -> Estimate:
    """Return the quadratic weighted kappa of the second model in `cells` minus that of the first."""
    return _estimate_ordinal_statistic(
        cells, lambda sums: _compute_weighted_kappa(sums, 1) - _compute_weighted_kappa(sums, 0), min_value=-2
    )


def _compute_rank_moments(true_ranks: FloatArray, predicted_ranks: tuple[FloatArray, ...]) -> FloatArray:
    """Return the columns 1, y and y² for `true_ranks` y, then p, p² and py for each model's `predicted_ranks` p."""
    model_columns = [column for ranks in predicted_ranks for column in (ranks, ranks**2, ranks * true_ranks)]
    return np.column_stack([np.ones_like(true_ranks), true_ranks, true_ranks**2, *model_columns])


def _compute_weighted_kappa(moment_sums: FloatArray, model_index: int) -> FloatArray:
    """Return 1 minus the mean squared rank error over its value under independence, for each row of `moment_sums`."""
    means = moment_sums / moment_sums[:, :1]
    true_mean, true_mean_square = means[:, 1:3].T
    predicted_mean, predicted_mean_square, mean_product = means[:, 3 + 3 * model_index : 6 + 3 * model_index].T
    observed_error = true_mean_square + predicted_mean_square - 2 * mean_product
    expected_error = true_mean_square + predicted_mean_square - 2 * true_mean * predicted_mean
    return np.asarray(1 - observed_error / expected_error)


def _estimate_ordinal_statistic(cells: OrdinalCells, statistic: Statistic, min_value: float) -> Estimate:
    """Return `statistic` of the rank moments of `cells`, with a Bayesian bootstrap interval within ±`min_value`."""
    extreme_ranks = np.array([cells.true_ranks.min(), cells.true_ranks.max()])
    if extreme_ranks[0] == extreme_ranks[1]:
        return Estimate.make_undefined("no_variation")
    moment_sums = _compute_rank_moments(cells.true_ranks, cells.predicted_ranks) * cells.weights[:, None]
    value = float(statistic(moment_sums.sum(axis=0, keepdims=True))[0])

    # Any partition of the cells gives valid resampling units, so their number is limited for speed.
    unit_codes = np.random.default_rng(0).permutation(len(moment_sums)) % _MAX_BOOTSTRAP_UNITS
    unit_sums = _sum_rows_by_code(unit_codes, moment_sums)
    weights = _sum_rows_by_code(unit_codes, cells.weights[:, None])
    squared_weights = _sum_rows_by_code(unit_codes, cells.squared_weights[:, None])
    effective_sizes, generator = (weights**2 / squared_weights)[:, 0], make_seeded_generator()
    unit_factors = generator.standard_gamma(effective_sizes, (_DRAW_COUNT, len(effective_sizes))) / effective_sizes
    draws = np.einsum("du,um->dm", unit_factors, unit_sums)

    # The prior adds one error for each model, half at each extreme rank, so that a perfect model has an interval.
    prior_errors = np.array([1.0, -1.0]) * max((extreme_ranks[1] - extreme_ranks[0]) / 2, 1)
    model_indices = range(len(cells.predicted_ranks))
    for model_index in model_indices:
        prior_ranks = tuple(extreme_ranks + prior_errors * (index == model_index) for index in model_indices)
        prior_moments = _compute_rank_moments(extreme_ranks, prior_ranks)
        prior_draws = np.einsum("du,um->dm", generator.standard_gamma(0.5, (_DRAW_COUNT, 2)), prior_moments)
        draws += prior_draws * squared_weights.sum() / weights.sum()

    clustered = None
    if cells.jackknife_groups is not None:
        clustered = estimate_jackknife_variance(statistic, _sum_rows_by_code(cells.jackknife_groups, moment_sums))
    return widen_interval(compute_percentile_interval(value, statistic(draws)), clustered, min_value, -min_value)


def _sum_rows_by_code(codes: IntArray, rows: FloatArray) -> FloatArray:
    return np.column_stack([np.bincount(codes, column) for column in rows.T])
