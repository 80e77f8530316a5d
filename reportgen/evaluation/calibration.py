"""Whether predicted probabilities are calibrated. For a multiclass model, the event is a correct prediction."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from reportgen.evaluation.result import AnyModel, Metrics
from reportgen.evaluation.skill import MIN_CASE_COUNT
from reportgen.evaluation.trend_result import Trend
from reportgen.stats.calibration import (
    CALIBRATION_BIN_EDGES,
    CALIBRATION_SIGNIFICANCE_LEVEL,
    compute_corp_decomposition,
)
from reportgen.stats.curves import Curve
from reportgen.stats.hypothesis_tests import run_binomial_test
from reportgen.stats.intervals import Estimate, Proportion
from reportgen.stats.numeric import compute_weighted_sum
from reportgen.stats.score_histogram import ScoreHistogram

MIN_CASES_FOR_PERCENTAGE = 20
# A bin's error matters from the first of these, or from the second if the odds also differ by a factor of 2.
_LARGE_BIN_ERROR, _SMALL_BIN_ERROR = 0.1, 0.05
# Delayed labels can distort calibration once they move the base rate by this share.
_MIN_DELAY_BIAS = 0.02
# The earliest periods are miscalibrated too if their predicted and observed positives differ by this factor.
_MIN_EARLY_RATE_RATIO = 1.25
_TYPICAL_EXAMPLE_PROBABILITY = 0.8


@dataclass(frozen=True)
class CalibrationBin:
    """The cases with a predicted probability from `lower_bound` to `upper_bound`."""

    lower_bound: float
    upper_bound: float
    case_count: float
    mean_probability: float
    observed_rate: Estimate
    is_miscalibrated: bool


@dataclass(frozen=True)
class Calibration:
    """A reliability diagram and its test. `example_bin` is the worst bin if the test rejects, or else a typical one."""

    curve: Curve
    bins: tuple[CalibrationBin, ...]
    example_bin: CalibrationBin
    # The Brier score of always predicting the base rate.
    uncertainty: float
    mean_error: float
    p_value: float
    is_miscalibrated: bool


def assess_calibration(
    histogram: ScoreHistogram, offset: float, brier: float, min_mean_error: float, action_probability: float
) -> tuple[Calibration, Metrics]:
    """Return the calibration of `histogram`, and the miscalibration and discrimination parts of its `brier` score.

    A score plus `offset` is a probability. A mean error under `min_mean_error` is ignored. The example bin is
    preferably above `action_probability`, where people act on the probabilities.
    """
    totals, bins = histogram.total_counts, _build_bins(histogram, offset)
    fit = compute_corp_decomposition(histogram, offset, brier)
    # The isotonic fit is a step function, so the two ends of each step are enough to draw it.
    is_step = np.diff(fit.observed_rates) != 0
    step_ends = np.flatnonzero(np.append(is_step, True) | np.append(True, is_step))[::-1]
    is_significant = fit.p_value <= CALIBRATION_SIGNIFICANCE_LEVEL
    is_miscalibrated = any(calibration_bin.is_miscalibrated for calibration_bin in bins) or (
        is_significant and fit.excess_calibration_error >= min_mean_error
    )
    if is_miscalibrated or is_significant:
        example_bin = max(bins, key=lambda candidate: _rank_bin_by_error(candidate, action_probability))
    else:
        example_bin = max(bins, key=_rank_bin_as_typical)
    calibration = Calibration(
        curve=Curve.from_arrays(fit.predicted_probabilities[step_ends], fit.observed_rates[step_ends]),
        bins=bins,
        example_bin=example_bin,
        uncertainty=totals.positives * totals.negatives / totals.total**2,
        mean_error=fit.calibration_error,
        p_value=fit.p_value,
        is_miscalibrated=is_miscalibrated,
    )
    return calibration, {"miscalibration": fit.miscalibration, "discrimination": fit.discrimination}


def is_explained_by_label_delay(model: AnyModel, trend: Trend | None) -> bool:
    """Return whether the label delay in `trend` can account for the calibration errors of `model`.

    It cannot if the earliest periods are miscalibrated too, or if a bin errs against the direction of its bias.
    """
    calibration, delay = model.detail.calibration, trend and trend.label_delay
    if not (calibration and delay and delay.early_base_rate and delay.early_expected_rate is not None):
        return False
    early, expected_rate = delay.early_base_rate, delay.early_expected_rate
    bias = model.outcomes.compute_metric("base_rate") - early.value
    if abs(bias) <= _MIN_DELAY_BIAS * early.value:
        return False
    errors = [
        (item.observed_rate.value or 0) - item.mean_probability for item in calibration.bins if item.is_miscalibrated
    ]
    if any(error * bias < 0 for error in errors):
        return False
    lower_rate, higher_rate = sorted([early.value, expected_rate])
    is_material = higher_rate >= _MIN_EARLY_RATE_RATIO * lower_rate or higher_rate - lower_rate >= _LARGE_BIN_ERROR
    return not (is_material and run_binomial_test(early, expected_rate) <= CALIBRATION_SIGNIFICANCE_LEVEL)


def _rank_bin_by_error(candidate: CalibrationBin, action_probability: float) -> tuple[bool, bool, float, float]:
    observed, predicted = candidate.observed_rate, candidate.mean_probability
    distance_outside_interval = max((observed.low or 0) - predicted, predicted - (observed.high or 0), 0)
    affects_actions = candidate.is_miscalibrated and candidate.upper_bound > action_probability
    return (
        candidate.is_miscalibrated,
        affects_actions,
        distance_outside_interval,
        abs((observed.value or 0) - predicted),
    )


def _rank_bin_as_typical(candidate: CalibrationBin) -> tuple[float, float]:
    distance = abs(candidate.mean_probability - _TYPICAL_EXAMPLE_PROBABILITY)
    return min(candidate.case_count, MIN_CASES_FOR_PERCENTAGE), -distance


def _build_bins(histogram: ScoreHistogram, offset: float) -> tuple[CalibrationBin, ...]:
    edges = (0.0, *CALIBRATION_BIN_EDGES, 1.0)
    indices = [len(histogram), *(histogram.find_threshold_index(edge - offset) for edge in edges[1:-1]), 0]
    bins = []
    for (lower_bound, upper_bound), (stop, start) in zip(pairwise(edges), pairwise(indices), strict=True):
        counts = histogram.get_range_confusion_matrix(start, stop)
        if observed := counts.compute_proportion("precision"):
            case_count, scores = counts.predicted_positive_count, histogram.scores[start:stop]
            class_weights = histogram.positives[start:stop], histogram.negatives[start:stop]
            mean_score = sum(compute_weighted_sum(scores, weights) for weights in class_weights) / case_count
            probability = min(max(mean_score + offset, lower_bound), upper_bound)
            estimate = counts.estimate_metrics(["precision"])["precision"]
            is_miscalibrated = _is_bin_miscalibrated(observed, probability, len(edges) - 1)
            bins.append(CalibrationBin(lower_bound, upper_bound, case_count, probability, estimate, is_miscalibrated))
    return tuple(bins)


def _is_bin_miscalibrated(observed: Proportion, probability: float, hypothesis_count: int) -> bool:
    """Return whether `observed` differs from `probability` materially, and by a Bonferroni-corrected binomial test."""
    error = abs(observed.value - probability)
    lower_odds, higher_odds = sorted([observed.value * (1 - probability), probability * (1 - observed.value)])
    is_material = error >= _LARGE_BIN_ERROR or (error >= _SMALL_BIN_ERROR and higher_odds >= 2 * lower_odds)
    if observed.effective_sample_size < MIN_CASE_COUNT or not is_material:
        return False
    # Within one standard error no test is needed, which often saves importing SciPy.
    if error**2 * observed.effective_sample_size < probability * (1 - probability):
        return False
    return run_binomial_test(observed, probability) * hypothesis_count <= CALIBRATION_SIGNIFICANCE_LEVEL
