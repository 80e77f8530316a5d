"""Threshold search in a score histogram.

This covers the optimal threshold for an objective and its bootstrap optimism correction, the thresholds for selective
classification, and the threshold below which labels are censored.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from reportgen.stats.calibration import EPSILON, fit_isotonic_regression
from reportgen.stats.costs import CostModel
from reportgen.stats.intervals import NEGATIVE, POSITIVE, Z_ONE_SIDED_95, compute_clopper_pearson_lower_bound
from reportgen.stats.metrics import compute_fraction
from reportgen.stats.numeric import TOLERANCE, BoolArray, FloatArray, IntArray, divide_or_zero, make_seeded_generator
from reportgen.stats.score_histogram import ScoreHistogram, ThresholdCounts

BOOTSTRAP_SAMPLE_COUNT = 100
_ABSTENTION_QUANTILE_COUNT = 100
# Stricter than 5%, because both ends of the abstention interval are fitted to the same cases.
_ABSTENTION_ALPHA = 0.02
# The window above a class's lowest score contains this many of its cases, or half of them if that is fewer.
_CENSORING_WINDOW_SIZE = 60
# The Poisson probability of observing 0 with this expected count is about 1 in 400.
_MIN_EXPECTED_CENSORED_COUNT = 6
# About 1 in 3,000. It applies below the threshold in use, where the labeled false negatives are evidence against it.
_MIN_EXPECTED_COUNT_BELOW_THRESHOLD = 8

# Gives the value to maximize at each threshold.
type Objective = Callable[[ThresholdCounts], FloatArray]


def make_metric_objective(metric_name: str, beta: float = 1.0) -> Objective:
    """Return the objective that is the value of `metric_name`, or 0 where that is undefined."""
    return lambda counts: divide_or_zero(*compute_fraction(metric_name, counts.to_formula_inputs(beta)))


def make_cost_objective(cost_model: CostModel) -> Objective:
    """Return the objective that is the negated total cost under `cost_model`."""
    return lambda counts: np.asarray(-cost_model.compute_cost(counts).total)


def find_first_maximum(values: FloatArray) -> int:
    """Return the first index at which `values` is maximal within rounding error, so ties favor fewer alerts."""
    maximum = values.max()
    return int(np.argmax(values >= maximum - abs(maximum) * TOLERANCE))


def find_optimal_threshold_index(histogram: ScoreHistogram, objective: Objective) -> int:
    """Return the threshold index of `histogram` that maximizes `objective`.

    The search is exact over all scores, provided that an additional false positive never increases the objective.
    """
    compacted = histogram.compacted
    compacted_index = find_first_maximum(objective(compacted.threshold_counts))
    return histogram.find_threshold_index(compacted.scores[compacted_index - 1]) if compacted_index else 0


def find_min_recall_index(histogram: ScoreHistogram, min_recall: float) -> int | None:
    """Return the smallest threshold index whose recall is at least `min_recall`, or None if that index is 0."""
    return int(np.searchsorted(histogram.tp, min_recall * histogram.tp[-1] * (1 - TOLERANCE))) or None


def find_min_precision_index(histogram: ScoreHistogram, min_precision: float) -> int | None:
    """Return the threshold index with the highest recall at a precision of at least `min_precision`, if any."""
    compute_precision = make_metric_objective("precision")

    def count_feasible_true_positives(counts: ThresholdCounts) -> FloatArray:
        return np.asarray(counts.tp * (compute_precision(counts) >= min_precision * (1 - TOLERANCE)))

    return find_optimal_threshold_index(histogram, count_feasible_true_positives) or None


@dataclass(frozen=True)
class OptimismCorrectedMetrics:
    """The expected performance on new cases of a threshold that was tuned on the evaluation data."""

    recall: float
    precision: float | None
    # In the unit of the objective.
    optimism: float
    # Whether the corrected objective exceeds that of the current threshold, by a one-sided test, at 95% by default.
    is_gain_significant: bool


@dataclass(frozen=True)
class BootstrapSamples:
    """The counts at every threshold of a histogram, and of Poisson bootstrap samples of it."""

    observed: ThresholdCounts
    # Indexed by sample and threshold index.
    resampled: ThresholdCounts

    @classmethod
    def from_histogram(cls, histogram: ScoreHistogram) -> BootstrapSamples:
        """Return bootstrap samples of `histogram`, which should have at most a few thousand bins."""
        positives, negatives = histogram.draw_bootstrap_samples(make_seeded_generator(), BOOTSTRAP_SAMPLE_COUNT)
        amounts = None
        if histogram.amounts is not None:
            amounts = histogram.amounts.sums * divide_or_zero(positives, histogram.positives)
        return cls(histogram.threshold_counts, ThresholdCounts.from_bins(positives, negatives, amounts))

    def correct_optimism(
        self,
        objective: Objective,
        chosen_index: int,
        current: int | ThresholdCounts,
        is_feasible: BoolArray | bool = True,
        smoothed: BootstrapSamples | None = None,
        min_z_score: float = Z_ONE_SIDED_95,
    ) -> OptimismCorrectedMetrics:
        """Return the metrics at `chosen_index`, which maximizes `objective`, after Efron's optimism correction.

        The threshold is tuned on each sample, among those where `is_feasible`, and evaluated on the observed counts.
        `current` is the threshold index in use, or the counts of the current decisions if no threshold gives them.
        With `smoothed`, the same samples without their noise, the threshold is tuned on those instead.
        """
        resampled_values, observed_values = objective(self.resampled), objective(self.observed)
        tuning_values = objective(smoothed.resampled) if smoothed else resampled_values
        tuned_indices = np.where(is_feasible, tuning_values, -np.inf).argmax(axis=1)

        def estimate_optimism(metric: Objective) -> float:
            errors = metric(self.resampled) - metric(self.observed)
            # The error at the fixed threshold is a control variate: it cancels the noise that both errors share.
            return float(np.mean(errors[np.arange(len(errors)), tuned_indices] - errors[:, chosen_index]))

        recall, precision = (
            float(np.clip(metric(self.observed)[chosen_index] - estimate_optimism(metric), 0, 1))
            for metric in map(make_metric_objective, ("recall", "precision"))
        )
        if isinstance(current, ThresholdCounts):
            current_value = float(objective(current))
            # The current decisions are not resampled, so assume an independent error of the same variance.
            resampled_gains = resampled_values[:, chosen_index] * math.sqrt(2)
        else:
            current_value = observed_values[current]
            resampled_gains = resampled_values[:, chosen_index] - resampled_values[:, current]
        optimism = max(estimate_optimism(objective), 0.0)
        corrected_gain = observed_values[chosen_index] - optimism - current_value
        is_significant = corrected_gain > min_z_score * np.std(resampled_gains) + abs(current_value) * 1e-9
        return OptimismCorrectedMetrics(recall, precision if chosen_index else None, optimism, bool(is_significant))


def find_max_coverage_index(confidence_histogram: ScoreHistogram, target_accuracy: float) -> int | None:
    """Return the largest threshold index at which the lower bound of the accuracy reaches `target_accuracy`, if any.

    The scores of `confidence_histogram` are confidences, and its positives are the correct predictions.
    """
    indices = confidence_histogram.coarse_indices
    correct = confidence_histogram.tp[indices]
    accepted = correct + confidence_histogram.fp[indices]
    candidates = np.flatnonzero(correct >= target_accuracy * accepted)
    if not len(candidates):
        return None
    # The last candidate gives the ratio of effective to weighted cases.
    matrix = confidence_histogram.get_confusion_matrix(indices[candidates[-1]])
    accuracy = matrix.compute_proportion("precision")
    sample_sizes = accepted * (accuracy.effective_sample_size if accuracy else 0) / matrix.predicted_positive_count
    lower_bounds = compute_clopper_pearson_lower_bound(divide_or_zero(correct, accepted), sample_sizes)
    feasible = np.flatnonzero(lower_bounds >= target_accuracy)
    return int(indices[feasible[-1]]) if len(feasible) else None


def find_youden_index(confidence_histogram: ScoreHistogram) -> tuple[int, float]:
    """Return the threshold index of `confidence_histogram` that maximizes Youden's J statistic, and that maximum."""
    indices, totals = confidence_histogram.coarse_indices, confidence_histogram.total_counts
    tpr = confidence_histogram.tp[indices] / (totals.positives or 1)
    fpr = confidence_histogram.fp[indices] / (totals.negatives or 1)
    youden_j = tpr - fpr
    return int(indices[youden_j.argmax()]), float(youden_j.max())


def find_abstention_interval(
    histogram: ScoreHistogram, threshold_index: int, target_accuracy: float
) -> tuple[int, int] | None:
    """Return the smallest range of bins around `threshold_index` to abstain on in order to reach `target_accuracy`.

    The lower bound of the remaining cases' accuracy must reach the target. The result is None if no range achieves it.
    """
    indices = _find_quantile_indices(histogram, threshold_index)
    coarse = histogram.merge_bins(indices[1:])
    is_predicted_positive = indices[1:] <= threshold_index
    probabilities = fit_isotonic_regression(coarse.positives, coarse.negatives)
    error_rates = np.where(is_predicted_positive, 1 - probabilities, probabilities)
    distances = np.abs(np.arange(len(coarse)) - is_predicted_positive.sum() + 0.5)
    # The fitted error rate decreases on both sides of the threshold, so every prefix of this order is contiguous.
    abstention_order = np.lexsort((distances, -error_rates))

    def sum_remaining(counts: FloatArray) -> FloatArray:
        return np.cumsum(counts[abstention_order][::-1])[::-1]

    correct = sum_remaining(np.where(is_predicted_positive, coarse.positives, coarse.negatives))
    accepted = sum_remaining(coarse.positives + coarse.negatives)
    accuracy = histogram.get_confusion_matrix(threshold_index).compute_proportion("accuracy")
    sample_sizes = accepted * (accuracy.effective_sample_size if accuracy else 0) / histogram.total_counts.total
    lower_bounds = compute_clopper_pearson_lower_bound(
        divide_or_zero(correct, accepted), sample_sizes, _ABSTENTION_ALPHA
    )
    feasible = np.flatnonzero(lower_bounds >= target_accuracy)
    if not len(feasible):
        return None
    abstained_bins = abstention_order[: feasible[0]]
    if not len(abstained_bins):
        return threshold_index, threshold_index
    start, stop = int(indices[abstained_bins.min()]), int(indices[abstained_bins.max() + 1])
    return min(start, threshold_index), max(stop, threshold_index)


def _find_quantile_indices(histogram: ScoreHistogram, threshold_index: int) -> IntArray:
    """Return the threshold indices at evenly spaced quantiles of each class, with `threshold_index` and both ends."""
    levels = np.linspace(0, 1, _ABSTENTION_QUANTILE_COUNT + 1)
    class_indices = (np.searchsorted(sums, levels * sums[-1]) for sums in (histogram.tp, histogram.fp))
    return np.unique(np.concatenate([*class_indices, [0, threshold_index, len(histogram)]]))


def find_censoring_index(
    histogram: ScoreHistogram, probability_offset: float | None, threshold_index: int | None = None
) -> int | None:
    """Return the threshold index below which `histogram` has no positives although many are expected, if any.

    This indicates verification bias: the cases below it were never labeled. `probability_offset` is None unless the
    scores are probabilities. If there are false negatives at `threshold_index`, stronger evidence is required, and the
    cases below the result must be the majority.
    """
    totals = histogram.total_counts
    if not (totals.positives and totals.negatives):
        return None
    design_effect = totals.compute_design_effect("base_rate")
    counts, squared_weights = (histogram.negatives, histogram.positives), histogram.squared_weights

    def extrapolate_class(true_class: int, order: slice) -> tuple[float, float]:
        classes = [true_class, 1 - true_class]
        return _extrapolate_tail_count(
            histogram.scores[order],
            counts[classes[0]][order],
            counts[classes[1]][order],
            None if squared_weights is None else squared_weights[classes, order],
            probability_offset,
            design_effect,
        )

    censoring_index, min_count = int(np.searchsorted(histogram.tp, totals.positives)), _MIN_EXPECTED_CENSORED_COUNT
    if threshold_index is not None and threshold_index < censoring_index:
        if histogram.tp[censoring_index] + histogram.fp[censoring_index] > totals.total / 2:
            return None
        min_count = _MIN_EXPECTED_COUNT_BELOW_THRESHOLD
    if min(extrapolate_class(POSITIVE, slice(None))) < min_count:
        return None
    # If the negatives end abruptly too, the scores are merely bounded, as in synthetic data.
    negatives_by_decay, negatives_by_rate = extrapolate_class(NEGATIVE, slice(None, None, -1))
    if negatives_by_decay >= _MIN_EXPECTED_CENSORED_COUNT and negatives_by_rate:
        return None
    return censoring_index


def _extrapolate_tail_count(
    scores: FloatArray,
    class_counts: FloatArray,
    other_counts: FloatArray,
    squared_weights: FloatArray | None,
    probability_offset: float | None,
    design_effect: float,
    max_window_size: float = _CENSORING_WINDOW_SIZE,
) -> tuple[float, float]:
    """Return two conservative estimates of the effective cases expected after the last nonzero bin of `class_counts`.

    The first extrapolates the decay of the class's density, and the second its proportion of the cases.
    `squared_weights` has a row for `class_counts` and one for `other_counts`; it is None without weights.
    """
    nonzero_bins = np.flatnonzero(class_counts)[::-1]
    bin_sizes = class_counts[nonzero_bins]
    if squared_weights is not None:
        bin_sizes = bin_sizes**2 / squared_weights[0, nonzero_bins]
    tail_sizes = np.cumsum(bin_sizes) / design_effect
    window_size = min(max_window_size, float(tail_sizes[-1]) / 2)
    window_offset = min(max(int(np.searchsorted(tail_sizes, window_size)), 1), len(nonzero_bins) - 1)
    first_bin, last_bin = nonzero_bins[window_offset], nonzero_bins[0]
    if first_bin == last_bin:
        return 0.0, 0.0
    # The slice includes enough bins after the window, and limits the work on a large histogram.
    bins = slice(first_bin, last_bin + 20 * (last_bin - first_bin) + 1)
    positions = scores[bins] if probability_offset is None else _compute_log_odds(scores[bins] + probability_offset)
    window_start, window_end = positions[0], positions[last_bin - first_bin]
    if window_start == window_end:
        return 0.0, 0.0
    # The distance is 1 at the start of the window, 0 at its end, and negative beyond it.
    distances = (positions - window_end) / (window_start - window_end)
    is_near, is_far = (distances >= 0) & (distances < 0.5), distances >= 0.5
    is_beyond = (distances < 0) & (distances >= -1.001)
    near_count, far_count = class_counts[bins][is_near].sum(), class_counts[bins][is_far].sum()
    by_decay = near_count * min(near_count / far_count, 1)
    by_rate = other_counts[bins][is_beyond].sum() / 2 * near_count / (near_count + other_counts[bins][is_near].sum())
    case_weight = design_effect
    if squared_weights is not None:
        class_squares, other_squares = squared_weights[:, bins]
        other_near_weight, other_beyond_weight = (
            other_squares[mask].sum() / (other_counts[bins][mask].sum() or 1) for mask in (is_near, is_beyond)
        )
        case_weight *= class_squares[is_near].sum() / near_count
        # In a sample stratified by score, the other class shows how much sparser the sampling is beyond the window.
        sparsity = max(other_beyond_weight / (other_near_weight or case_weight / design_effect), 1)
        if sparsity > 1 and max_window_size == _CENSORING_WINDOW_SIZE:
            # A window that is wider by that factor restores the power of the test.
            return _extrapolate_tail_count(
                scores,
                class_counts,
                other_counts,
                squared_weights,
                probability_offset,
                design_effect,
                max_window_size * sparsity,
            )
        case_weight *= sparsity
    return float(by_decay / 2 / case_weight), float(by_rate / 2 / case_weight)


def _compute_log_odds(probabilities: FloatArray) -> FloatArray:
    clipped = probabilities.clip(1e-300, 1 - EPSILON)
    return np.asarray(np.log(clipped / (1 - clipped)))
