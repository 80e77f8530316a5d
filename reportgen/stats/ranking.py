"""The ranking metrics ROC AUC and average precision, with their confidence intervals."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from reportgen.stats.intervals import (
    NEGATIVE,
    POSITIVE,
    Z_TWO_SIDED_95,
    Estimate,
    compute_jackknife_deltas,
    compute_logit_interval,
    compute_wilson_interval,
    estimate_variance_from_deltas,
    merge_intervals,
    widen_interval,
)
from reportgen.stats.numeric import TOLERANCE, FloatArray, compute_weighted_sum, divide_or_zero, find_root
from reportgen.stats.score_histogram import ScoreHistogram


def compute_placement_values(histogram: ScoreHistogram) -> tuple[FloatArray, FloatArray]:
    """Return DeLong's placement values of a positive and of a negative in each bin of `histogram`.

    A placement value is the proportion of the other class against which the case is ranked correctly.
    """
    positive_placements = 1 - (histogram.fp[:-1] + histogram.negatives / 2) / histogram.fp[-1]
    negative_placements = (histogram.tp[:-1] + histogram.positives / 2) / histogram.tp[-1]
    return positive_placements, negative_placements


def compute_roc_auc(positives: FloatArray, negatives: FloatArray) -> FloatArray:
    """Return the ROC AUC of `positives` and `negatives`, whose last axis is the bin. Ties count as half."""
    positives_above = np.cumsum(positives, axis=-1) - positives / 2
    return np.asarray((positives_above * negatives).sum(axis=-1) / positives.sum(axis=-1) / negatives.sum(axis=-1))


def compute_average_precision(positives: FloatArray, negatives: FloatArray, balanced: bool = False) -> FloatArray:
    """Return the average precision of `positives` and `negatives`; `balanced` reweights the classes to 50:50."""
    tp, fp = np.cumsum(positives, axis=-1), np.cumsum(negatives, axis=-1)
    if balanced:
        fp = fp * tp[..., -1:] / fp[..., -1:]
    return np.asarray((divide_or_zero(tp, tp + fp) * positives).sum(axis=-1) / tp[..., -1])


def compute_area_jackknife_deltas(
    histogram: ScoreHistogram, compute_area: Callable[[FloatArray, FloatArray], FloatArray] = compute_roc_auc
) -> FloatArray:
    """Return the change in `compute_area` without each jackknife group of `histogram`; empty without clusters."""
    if histogram.jackknife_groups is None:
        return np.zeros(0)
    return compute_jackknife_deltas(
        lambda weights: compute_area(weights[:, POSITIVE], weights[:, NEGATIVE]), histogram.jackknife_groups.weights
    )


def estimate_roc_auc(histogram: ScoreHistogram) -> Estimate:
    """Return the ROC AUC of `histogram`, with the union of DeLong's logit interval and Newcombe's score interval."""
    if not _has_both_classes(histogram):
        return Estimate.make_undefined("one_class")
    return _estimate_with_clusters(histogram, _estimate_unclustered_roc_auc, compute_area_jackknife_deltas(histogram))


def estimate_average_precision(histogram: ScoreHistogram, balanced: bool = False) -> Estimate:
    """Return the average precision of `histogram` with its interval; `balanced` reweights the classes to 50:50."""
    if not _has_both_classes(histogram):
        return Estimate.make_undefined("one_class")
    deltas = compute_area_jackknife_deltas(histogram, partial(compute_average_precision, balanced=balanced))
    estimator = _estimate_unclustered_balanced_precision if balanced else _estimate_unclustered_average_precision
    return _estimate_with_clusters(histogram, estimator, deltas)


def compute_newcombe_interval(auc: float, positive_count: float, negative_count: float) -> Estimate:
    """Return `auc` with Newcombe's score interval, for m = `positive_count` and n = `negative_count`.

    It contains every x with (auc - x)² <= z² x (1 - x) [1 + ((m + n) / 2 - 1) ((1 - x) / (2 - x) + x / (1 + x))] / mn.
    """

    def compute_excess(x: float) -> float:
        inflation = 1 + ((positive_count + negative_count) / 2 - 1) * ((1 - x) / (2 - x) + x / (1 + x))
        variance = x * (1 - x) * inflation / (positive_count * negative_count)
        return (auc - x) ** 2 - Z_TWO_SIDED_95 * Z_TWO_SIDED_95 * variance

    # An AUC of 0 or 1 is itself a root, so search from an interior point.
    interior = min(max(auc, TOLERANCE), 1 - TOLERANCE)
    lower_bound, upper_bound = (
        find_root(compute_excess, limit, interior) if compute_excess(limit) > 0 > compute_excess(interior) else auc
        for limit in (0.0, 1.0)
    )
    return Estimate.from_bounds(auc, lower_bound, upper_bound)


def estimate_macro_average(class_areas: Sequence[Estimate]) -> Estimate:
    """Return the unweighted mean of the one-vs-rest `class_areas` that are defined, with its interval.

    A row is a positive for one class and a negative for the others, so the variance under independence is doubled.
    """
    defined = np.array([(area.value, area.low, area.high) for area in class_areas if area.value is not None])
    if not len(defined):
        return Estimate.make_undefined("one_class")
    values, lower_bounds, upper_bounds = defined.T
    mean = values.mean()
    lower_margin, upper_margin = (
        min(margins.mean(), math.sqrt(2 * (margins**2).sum()) / len(defined))
        for margins in (values - lower_bounds, upper_bounds - values)
    )
    return Estimate.from_bounds(mean, max(mean - lower_margin, 0), min(mean + upper_margin, 1))


def compute_binning_error_bounds(histogram: ScoreHistogram) -> tuple[float, float]:
    """Return the maximum errors in ROC AUC and average precision due to the unknown order within `histogram`'s bins."""
    if not _has_both_classes(histogram) or histogram.max_scores is None:
        return 0.0, 0.0
    totals, tp, fp = histogram.total_counts, histogram.tp, histogram.fp
    unordered_recall = histogram.positives * (histogram.max_scores > histogram.scores) / totals.positives
    max_precision = divide_or_zero(tp[1:], tp[1:] + fp[:-1])
    min_precision = divide_or_zero(tp[:-1], tp[:-1] + fp[1:])
    return (
        compute_weighted_sum(unordered_recall, histogram.negatives) / totals.negatives / 2,
        compute_weighted_sum(unordered_recall, max_precision - min_precision),
    )


def _estimate_with_clusters(
    histogram: ScoreHistogram, estimator: Callable[[ScoreHistogram], Estimate], jackknife_deltas: FloatArray
) -> Estimate:
    """Return the result of `estimator`, which assumes independent rows, with its interval widened for clusters."""
    if clustered := estimate_variance_from_deltas(jackknife_deltas):
        return widen_interval(estimator(histogram.compacted), clustered)
    # A perfect ranking has no jackknife variance, so use the design effect of the true labels.
    design_effect = histogram.total_counts.compute_design_effect("base_rate")
    return estimator(histogram.compacted.apply_design_effect(design_effect, design_effect))


def _estimate_unclustered_roc_auc(histogram: ScoreHistogram) -> Estimate:
    auc = _snap_to_unit_interval(float(compute_roc_auc(histogram.positives, histogram.negatives)))
    class_sizes = _get_effective_class_sizes(histogram)
    newcombe_interval = compute_newcombe_interval(auc, *class_sizes)
    if min(class_sizes) <= 1 + TOLERANCE or auc in (0, 1):
        return newcombe_interval
    delong_variance = _compute_two_sample_variance(histogram, *compute_placement_values(histogram))
    return merge_intervals(newcombe_interval, compute_logit_interval(auc, delong_variance))


def _estimate_unclustered_average_precision(histogram: ScoreHistogram) -> Estimate:
    """Return average precision with Boyd's logit interval."""
    area = _snap_to_unit_interval(float(compute_average_precision(histogram.positives, histogram.negatives)))
    positive_count, _ = _get_effective_class_sizes(histogram)
    sampling_variance = _compute_downsampling_variance(histogram)
    if area in (0, 1):
        sample_size = positive_count / (1 + positive_count * math.sqrt(sampling_variance) / Z_TWO_SIDED_95)
        return compute_wilson_interval(area, sample_size)
    return compute_logit_interval(area, area * (1 - area) / positive_count + sampling_variance)


def _estimate_unclustered_balanced_precision(histogram: ScoreHistogram) -> Estimate:
    """Return balanced average precision, with the union of a delta-method logit interval and Newcombe's interval."""
    area = float(compute_average_precision(histogram.positives, histogram.negatives, balanced=True))
    area = _snap_to_unit_interval(area)
    class_sizes = _get_effective_class_sizes(histogram)
    newcombe_interval = compute_newcombe_interval(area, *class_sizes)
    if min(class_sizes) <= 1 + TOLERANCE or area in (0, 1):
        return newcombe_interval
    totals = histogram.total_counts
    tpr, fpr = histogram.tp[1:] / totals.positives, histogram.fp[1:] / totals.negatives
    gradient_scale = divide_or_zero(histogram.positives / totals.positives, (tpr + fpr) ** 2)
    # A case changes the precision in its bin and in every lower bin.
    positive_influence = divide_or_zero(tpr, tpr + fpr) + np.cumsum((gradient_scale * fpr)[::-1])[::-1]
    negative_influence = np.cumsum((gradient_scale * tpr)[::-1])[::-1]
    variance = _compute_two_sample_variance(histogram, positive_influence, negative_influence)
    return merge_intervals(newcombe_interval, compute_logit_interval(area, variance))


def _compute_two_sample_variance(
    histogram: ScoreHistogram, positive_values: FloatArray, negative_values: FloatArray
) -> float:
    """Return the variance of the positives' mean of `positive_values` plus the negatives' of `negative_values`."""
    variance = 0.0
    for true_class, values, weights in (
        (POSITIVE, positive_values, histogram.positives),
        (NEGATIVE, negative_values, histogram.negatives),
    ):
        total_weight, squared_weights = float(weights.sum()), histogram.squared_weights_by_class[true_class]
        deviations = values - compute_weighted_sum(values, weights) / total_weight
        denominator = max(total_weight**2 - float(squared_weights.sum()), TOLERANCE * total_weight**2)
        variance += compute_weighted_sum(deviations**2, squared_weights) / denominator
    return variance


def _compute_downsampling_variance(histogram: ScoreHistogram) -> float:
    """Return the delta-method variance that downsampling the negatives adds to average precision.

    The sample may lack a negative that has the highest score, so half of one is added to the first bin.
    """
    # Only the weights near the positives affect precision, so take those above the median positive.
    median_index = int(np.searchsorted(histogram.tp, histogram.tp[-1] / 2))
    positive_weight, negative_weight = histogram.get_confusion_matrix(median_index).case_weights[:2]
    excess_weight = negative_weight - positive_weight
    if excess_weight <= TOLERANCE * negative_weight:
        return 0.0
    tp, predicted_positives = histogram.tp[1:], histogram.tp[1:] + histogram.fp[1:]
    # One more sampled negative lowers the precision in its bin and in every lower bin.
    precision_loss = divide_or_zero(tp, predicted_positives * (predicted_positives + negative_weight))
    area_loss = precision_loss * histogram.positives / histogram.tp[-1]
    squared_influence = np.cumsum(area_loss[::-1])[::-1] ** 2
    unobserved_term = float(squared_influence[0]) * negative_weight / 2
    return excess_weight * (compute_weighted_sum(squared_influence, histogram.negatives) + unobserved_term)


def _has_both_classes(histogram: ScoreHistogram) -> bool:
    return bool(histogram.total_counts.positives and histogram.total_counts.negatives)


def _get_effective_class_sizes(histogram: ScoreHistogram) -> tuple[float, float]:
    """Return Kish's effective numbers of positives and of negatives in `histogram`."""
    totals = histogram.total_counts
    return totals.positives / totals.weight_per_positive, totals.negatives / totals.weight_per_negative


def _snap_to_unit_interval(value: float) -> float:
    """Return `value`, or exactly 0 or 1 if it is within `TOLERANCE` of that limit or beyond it."""
    if value < TOLERANCE:
        return 0.0
    return 1.0 if value > 1 - TOLERANCE else value
