"""Significance tests (G-test, binomial, DeLong, McNemar), the Holm correction and minimum effect sizes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

lazy from scipy.special import betainc, stdtr

from reportgen.stats.intervals import Z_TWO_SIDED_95, Proportion, VarianceEstimate
from reportgen.stats.numeric import TOLERANCE

SIGNIFICANCE_LEVEL = 0.05
MIN_EFFECT_SIZE = 0.05
MIN_EFFECT_RATIO = 1.5


@dataclass(frozen=True)
class PairedTestResult:
    """The `difference` (first model minus second), its confidence interval and its two-sided `p_value`."""

    difference: float
    low: float
    high: float
    p_value: float


def is_practically_significant(metric_name: str, first: float, second: float) -> bool:
    """Return whether the values `first` and `second` of `metric_name` differ by at least `MIN_EFFECT_SIZE`.

    For the metrics that are often near 0, a ratio of `MIN_EFFECT_RATIO` is also sufficient.
    """
    if abs(first - second) >= MIN_EFFECT_SIZE - TOLERANCE:
        return True
    is_often_near_zero = metric_name in ("false_positive_rate", "base_rate")
    return is_often_near_zero and first != second and max(first, second) >= MIN_EFFECT_RATIO * min(first, second)


def compute_g_test_z(first: Proportion, second: Proportion) -> float:
    """Return the absolute z-score of a continuity-corrected G-test of `first` against `second`.

    The G-test stays accurate in the far tails, on which the Holm correction depends.
    """
    first_size, second_size = first.effective_sample_size, second.effective_sample_size
    pooled = (first.value * first_size + second.value * second_size) / (first_size + second_size)
    excess = (first.value - pooled) * first_size
    if abs(excess) <= 0.5:
        return 0.0
    excess -= math.copysign(0.5, excess)
    statistic = 0.0
    for sample_size, sample_excess in ((first_size, excess), (second_size, -excess)):
        cells = (sample_size * pooled, sample_excess), (sample_size * (1 - pooled), -sample_excess)
        for expected, residual in cells:
            if expected > 0 and expected + residual > 0:
                statistic += 2 * (expected + residual) * math.log1p(residual / expected)
    return math.sqrt(max(statistic, 0))


def run_binomial_test(proportion: Proportion, null_value: float) -> float:
    """Return the two-sided exact binomial p-value of `proportion`, if the true proportion is `null_value`."""
    successes = proportion.value * proportion.effective_sample_size
    failures = (1 - proportion.value) * proportion.effective_sample_size
    upper_tail = betainc(successes, failures + 1, null_value) if successes else 1.0
    lower_tail = betainc(failures, successes + 1, 1 - null_value) if failures else 1.0
    return min(2 * float(min(upper_tail, lower_tail)), 1.0)


def apply_holm_correction(p_values: Sequence[float]) -> list[float]:
    """Return `p_values` adjusted by the Holm method, which controls the family-wise error rate."""
    adjusted, running_max = [1.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        running_max = max(running_max, (len(p_values) - rank) * p_values[index])
        adjusted[index] = min(running_max, 1.0)
    return adjusted


def run_delong_test(difference: float, variance: float) -> PairedTestResult:
    """Return DeLong's paired test of a `difference` in ROC AUC; the p-value is 1 if `variance` is 0 or NaN."""
    if variance > TOLERANCE**2:
        half_width = Z_TWO_SIDED_95 * math.sqrt(variance)
        p_value = compute_two_sided_p_value(difference / math.sqrt(variance))
    else:
        half_width = 0.0 if abs(difference) < TOLERANCE else 2.0
        p_value = 1.0
    return PairedTestResult(difference, max(difference - half_width, -1), min(difference + half_width, 1), p_value)


def run_mcnemar_test(
    only_first_correct: float, only_second_correct: float, total: float, case_weight: float
) -> PairedTestResult:
    """Return the mid-p McNemar test of two models' accuracy on `total` cases, with the Bonett-Price interval.

    The three counts are weighted; dividing them by `case_weight` gives effective counts.
    """
    first_count, second_count = only_first_correct / case_weight, only_second_correct / case_weight
    sample_size = total / case_weight

    min_count, max_count = sorted([first_count, second_count])
    inclusive_tail = betainc(max_count, min_count + 1, 0.5) if max_count else 1.0
    exclusive_tail = betainc(max_count + 1, min_count, 0.5) if min_count else 0.0
    p_value = min(float(inclusive_tail + exclusive_tail), 1.0)

    first_rate, second_rate = (first_count + 1) / (sample_size + 2), (second_count + 1) / (sample_size + 2)
    center = first_rate - second_rate
    half_width = Z_TWO_SIDED_95 * math.sqrt((first_rate + second_rate - center**2) / (sample_size + 2))
    difference = (only_first_correct - only_second_correct) / total
    lower_bound = min(max(center - half_width, -1), difference)
    upper_bound = max(min(center + half_width, 1), difference)
    return PairedTestResult(difference, lower_bound, upper_bound, p_value)


def adjust_test_for_clusters(test: PairedTestResult, variance_estimate: VarianceEstimate | None) -> PairedTestResult:
    """Return the wider interval and larger p-value of `test` and a t-test with the jackknife `variance_estimate`."""
    if variance_estimate is None:
        return test
    half_width = Z_TWO_SIDED_95 * math.sqrt(variance_estimate.t_adjusted_variance)
    t_statistic = abs(test.difference) / math.sqrt(variance_estimate.variance)
    p_value = 2 * float(stdtr(variance_estimate.degrees_of_freedom, -t_statistic))
    lower_bound = min(test.low, max(test.difference - half_width, -1))
    upper_bound = max(test.high, min(test.difference + half_width, 1))
    return PairedTestResult(test.difference, lower_bound, upper_bound, max(test.p_value, p_value))


def compute_two_sided_p_value(z_score: float) -> float:
    """Return the two-sided standard normal p-value of `z_score`."""
    return math.erfc(abs(z_score) / math.sqrt(2))
