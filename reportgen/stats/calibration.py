"""Calibration of predicted probabilities: Brier score, log loss, isotonic regression and the CORP decomposition.

Throughout, a bin's predicted probability is its score plus `probability_offset`.
"""

from dataclasses import dataclass

import numpy as np

from reportgen.stats.intervals import NEGATIVE, POSITIVE, Estimate, JackknifeHistogram, compute_gamma_interval
from reportgen.stats.numeric import FloatArray, compute_weighted_sum, divide_or_zero, make_seeded_generator
from reportgen.stats.score_histogram import ScoreHistogram

EPSILON = float(np.finfo(np.float64).eps)
# Stricter than 5%, because the simulation is approximate with weights and merged bins.
CALIBRATION_SIGNIFICANCE_LEVEL = 0.02
# The inner edges of the probability bins in which calibration is also tested.
CALIBRATION_BIN_EDGES = (0.01, 0.1, 0.3, 0.5, 0.7, 0.9)
_SIMULATION_COUNT = 199
_BOOTSTRAP_SAMPLE_COUNT = 80
_SMOOTHING_SEGMENT_COUNT = 20
# This many bins fit in the CPU cache.
_CHUNK_SIZE = 1 << 15


@dataclass(frozen=True)
class CorpDecomposition:
    """The isotonic reliability curve, the components of the Brier score, and a Monte Carlo test of calibration."""

    predicted_probabilities: FloatArray
    observed_rates: FloatArray
    miscalibration: Estimate
    discrimination: Estimate
    # The mean absolute difference between the predicted probabilities and the observed rates.
    calibration_error: float
    # `calibration_error` minus its expected value for a calibrated model.
    excess_calibration_error: float
    p_value: float


def estimate_brier_and_log_loss(histogram: ScoreHistogram, probability_offset: float) -> tuple[Estimate, Estimate]:
    """Return the Brier score and the log loss of `histogram`, each with a gamma interval."""
    loss_moments, totals = _sum_loss_moments(histogram, probability_offset), histogram.total_counts
    squared_weight_sum = sum(totals.squared_weights or totals.to_confusion_counts())
    estimates = []
    for loss_index, max_loss in enumerate((1.0, np.inf)):
        loss_sum, first_moment, second_moment = loss_moments[loss_index]
        mean, design_effect = loss_sum / totals.total, 1.0
        if groups := histogram.jackknife_groups:
            midpoints = _compute_bin_midpoints(groups, probability_offset)
            class_losses = [_compute_losses(1 - midpoints)[loss_index], _compute_losses(midpoints)[loss_index]]
            design_effect = groups.compute_design_effect(np.array(class_losses))
        variance = (second_moment - 2 * mean * first_moment + mean**2 * squared_weight_sum) / totals.total**2
        max_increment = squared_weight_sum / totals.total**2 * design_effect
        estimates.append(compute_gamma_interval(mean, variance * design_effect, max_increment, max_loss))
    return estimates[0], estimates[1]


def _sum_loss_moments(histogram: ScoreHistogram, probability_offset: float) -> FloatArray:
    """Return a row of the sums of w·loss, w²·loss and w²·loss² for the Brier loss, and another for the log loss."""
    moments = np.zeros((2, 3))
    for start in range(0, len(histogram), _CHUNK_SIZE):
        chunk = slice(start, start + _CHUNK_SIZE)
        probabilities = histogram.scores[chunk] + probability_offset
        has_positives = histogram.positives[chunk] > 0
        for true_class, counts, selector, true_class_probabilities in (
            (POSITIVE, histogram.positives, has_positives, probabilities[has_positives]),
            (NEGATIVE, histogram.negatives, slice(None), 1 - probabilities),
        ):
            weights: FloatArray = counts[chunk][selector].astype(np.float64)
            squared_weights = weights
            if histogram.squared_weights is not None:
                squared_weights = histogram.squared_weights[true_class, chunk][selector]
            for loss_index, losses in enumerate(_compute_losses(true_class_probabilities)):
                moments[loss_index] += (
                    compute_weighted_sum(losses, weights),
                    compute_weighted_sum(losses, squared_weights),
                    compute_weighted_sum(losses * losses, squared_weights),
                )
    return moments


def _compute_losses(true_class_probabilities: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the Brier loss and the log loss of each of `true_class_probabilities`."""
    return (1 - true_class_probabilities) ** 2, -np.log(true_class_probabilities.clip(EPSILON, 1 - EPSILON))


def _compute_bin_midpoints(groups: JackknifeHistogram, probability_offset: float) -> FloatArray:
    edges = np.append(1, groups.scores + probability_offset).clip(0, 1)
    return np.asarray((edges[1:] + edges[:-1]) / 2)


def compute_residual_design_effect(histogram: ScoreHistogram, probability_offset: float) -> float:
    """Return the design effect of the clusters in `histogram` on the mean residual (label minus probability)."""
    if histogram.jackknife_groups is None:
        return 1.0
    midpoints = _compute_bin_midpoints(histogram.jackknife_groups, probability_offset)
    return histogram.jackknife_groups.compute_design_effect(np.array([-midpoints, 1 - midpoints]))


def count_certain_errors(histogram: ScoreHistogram, probability_offset: float) -> float:
    """Return the weighted count of cases in `histogram` whose true class has a predicted probability of exactly 0."""
    negatives_at_one = histogram.negatives[0] if histogram.scores[0] + probability_offset >= 1 else 0
    positives_at_zero = histogram.positives[-1] if histogram.scores[-1] + probability_offset <= 0 else 0
    return float(negatives_at_one + positives_at_zero)


def compute_coarse_probabilities(histogram: ScoreHistogram, probability_offset: float) -> FloatArray:
    """Return the mean predicted probability in each bin of `histogram.coarsened`."""
    bin_ranges = zip([0, *histogram.coarse_indices[:-1]], histogram.coarse_indices, strict=True)
    class_counts = histogram.positives, histogram.negatives
    score_sums = [
        sum(compute_weighted_sum(histogram.scores[start:stop], counts[start:stop]) for counts in class_counts)
        for start, stop in bin_ranges
    ]
    mean_scores = divide_or_zero(np.array(score_sums), histogram.coarsened.positives + histogram.coarsened.negatives)
    return np.asarray(mean_scores + probability_offset).clip(0, 1)


def compute_corp_decomposition(
    histogram: ScoreHistogram, probability_offset: float, brier_score: float
) -> CorpDecomposition:
    """Decompose `brier_score` as miscalibration - discrimination + uncertainty (Dimitriadis, Gneiting, Jordan 2021).

    The point estimates are exact. The intervals and the test use `histogram.coarsened`.
    """
    totals, compacted = histogram.total_counts, histogram.compacted
    recalibrated_brier = _compute_brier_score(
        fit_isotonic_regression(compacted.positives, compacted.negatives), compacted
    )
    miscalibration = max(brier_score - recalibrated_brier, 0.0)
    discrimination = max(totals.positives * totals.negatives / totals.total**2 - recalibrated_brier, 0.0)

    probabilities = compute_coarse_probabilities(histogram, probability_offset)
    design_effect = compute_residual_design_effect(histogram, probability_offset)
    coarse = histogram.coarsened.apply_design_effect(design_effect, design_effect)
    coarse_miscalibration, _, calibration_error = _decompose_brier_score(coarse, probabilities)

    generator, case_weights = make_seeded_generator(), _smooth_case_weights(coarse)
    null_samples = (
        _simulate_calibrated_labels(coarse, probabilities, case_weights, generator) for _ in range(_SIMULATION_COUNT)
    )
    null_components = np.array([_decompose_brier_score(sample, probabilities) for sample in null_samples])
    null_miscalibrations, _, null_calibration_errors = null_components.T
    p_value = (1 + np.sum(null_miscalibrations >= coarse_miscalibration * (1 - 1e-9))) / (1 + _SIMULATION_COUNT)

    bootstrap_samples = (
        ScoreHistogram(coarse.scores, positives, negatives)
        for positives, negatives in zip(*coarse.draw_bootstrap_samples(generator, _BOOTSTRAP_SAMPLE_COUNT), strict=True)
    )
    margins = 2 * np.std([_decompose_brier_score(sample, probabilities) for sample in bootstrap_samples], axis=0)
    # Isotonic regression overfits, which inflates both components, so the lower bounds subtract that bias.
    bias = float(null_miscalibrations.mean())

    def build_estimate(value: float, margin: float) -> Estimate:
        return Estimate.from_bounds(value, max(value - bias - margin, 0), min(value + margin, 1))

    return CorpDecomposition(
        predicted_probabilities=probabilities,
        observed_rates=fit_isotonic_regression(coarse.positives, coarse.negatives),
        miscalibration=build_estimate(miscalibration, margins[0]),
        discrimination=build_estimate(discrimination, margins[1]),
        calibration_error=calibration_error,
        excess_calibration_error=float(calibration_error - null_calibration_errors.mean()),
        p_value=float(p_value),
    )


def fit_isotonic_regression(positives: FloatArray, negatives: FloatArray) -> FloatArray:
    """Return the non-increasing positive rate that best fits the `positives` and `negatives` in each bin.

    This is the pool-adjacent-violators algorithm, vectorized so that each iteration pools every run of violators.
    """
    nonempty_bins = np.flatnonzero(positives + negatives)
    if not len(nonempty_bins):
        return np.zeros(len(positives))
    # An empty bin belongs to the preceding block.
    block_starts = np.append(0, nonempty_bins[1:])
    block_positives, block_sizes = positives[nonempty_bins], (positives + negatives)[nonempty_bins]
    while not (is_decreasing := np.diff(block_positives / block_sizes) < 0).all():
        run_starts = np.flatnonzero(np.append(True, is_decreasing))
        block_positives = np.add.reduceat(block_positives, run_starts)
        block_sizes = np.add.reduceat(block_sizes, run_starts)
        block_starts = block_starts[run_starts]
    return np.repeat(block_positives / block_sizes, np.diff(block_starts, append=len(positives)))


def _compute_brier_score(probabilities: FloatArray, histogram: ScoreHistogram) -> float:
    positive_loss = compute_weighted_sum((1 - probabilities) ** 2, histogram.positives)
    negative_loss = compute_weighted_sum(probabilities**2, histogram.negatives)
    return (positive_loss + negative_loss) / float(histogram.positives.sum() + histogram.negatives.sum() or 1)


def _decompose_brier_score(histogram: ScoreHistogram, probabilities: FloatArray) -> tuple[float, float, float]:
    """Return the miscalibration, discrimination and mean absolute calibration error of `probabilities`."""
    fitted = fit_isotonic_regression(histogram.positives, histogram.negatives)
    bin_sizes = histogram.positives + histogram.negatives
    total = float(bin_sizes.sum() or 1)
    prevalence = float(histogram.positives.sum()) / total
    recalibrated_brier = _compute_brier_score(fitted, histogram)
    return (
        _compute_brier_score(probabilities, histogram) - recalibrated_brier,
        prevalence * (1 - prevalence) - recalibrated_brier,
        compute_weighted_sum(np.abs(fitted - probabilities), bin_sizes) / total,
    )


def _smooth_case_weights(histogram: ScoreHistogram) -> FloatArray:
    """Return a case weight for each true class and bin, interpolated between the segments that contain that class."""
    segment_starts = np.unique(np.linspace(0, len(histogram), _SMOOTHING_SEGMENT_COUNT, endpoint=False).astype(int))
    bin_segments = np.searchsorted(segment_starts, np.arange(len(histogram)), side="right") - 1
    class_weights = histogram.negatives, histogram.positives
    case_weights = []
    for weights, squared_weights in zip(class_weights, histogram.squared_weights_by_class, strict=True):
        segment_sums = np.add.reduceat(weights, segment_starts)
        nonempty = np.flatnonzero(segment_sums)
        if len(nonempty):
            segment_case_weights = np.add.reduceat(squared_weights, segment_starts)[nonempty] / segment_sums[nonempty]
            case_weights.append(np.interp(bin_segments, nonempty, segment_case_weights))
        else:
            case_weights.append(np.ones(len(histogram)))
    return np.array(case_weights)


def _simulate_calibrated_labels(
    histogram: ScoreHistogram, probabilities: FloatArray, case_weights: FloatArray, generator: np.random.Generator
) -> ScoreHistogram:
    """Return `histogram` with labels drawn from `probabilities`, sampled and weighted according to `case_weights`."""
    negative_weights, positive_weights = case_weights
    effective_sizes = histogram.positives / positive_weights + histogram.negatives / negative_weights
    # Stochastic rounding preserves the expected size.
    sizes = np.floor(effective_sizes + generator.random(len(histogram))).astype(np.int64)
    positive_mass, negative_mass = probabilities / positive_weights, (1 - probabilities) / negative_weights
    positives = generator.binomial(sizes, positive_mass / (positive_mass + negative_mass))
    return ScoreHistogram(histogram.scores, positives * positive_weights, (sizes - positives) * negative_weights)
