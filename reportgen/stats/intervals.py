"""Estimates with 95% confidence intervals, and the cluster jackknife that widens them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import NamedTuple, Self

import numpy as np
lazy from scipy.special import betaincinv, stdtrit

from reportgen.stats.numeric import TOLERANCE, FloatArray

Z_TWO_SIDED_95 = NormalDist().inv_cdf(0.975)
Z_ONE_SIDED_95 = 1.645
# The indices along a "true class" axis.
NEGATIVE, POSITIVE = 0, 1

# Maps an array of sums to one value for each index of its first axis.
type Statistic = Callable[[FloatArray], FloatArray]


@dataclass(frozen=True)
class Estimate:
    """A `value` with its confidence interval [`low`, `high`], or the `reason` why it is undefined."""

    value: float | None
    low: float | None = None
    high: float | None = None
    reason: str | None = None

    @classmethod
    def from_bounds(cls, value: float, low: float, high: float) -> Self:
        """Return an estimate whose interval is [`low`, `high`], extended if necessary to contain `value`."""
        return cls(float(value), float(min(low, value)), float(max(high, value)))

    @classmethod
    def make_undefined(cls, reason: str) -> Self:
        """Return an estimate that has no value, with the code `reason`."""
        return cls(None, reason=reason)

    def shift_by(self, offset: float) -> Estimate:
        """Return the estimate with `offset` added to its value and bounds."""
        value, low, high = (None if number is None else number + offset for number in (self.value, self.low, self.high))
        return Estimate(value, low, high, self.reason)

    def scale_by(self, factor: float) -> Estimate:
        """Return the estimate multiplied by `factor`; a negative factor swaps the bounds."""
        value, low, high = (None if number is None else number * factor for number in (self.value, self.low, self.high))
        return Estimate(value, low, high) if factor >= 0 else Estimate(value, high, low)

    def is_above(self, level: float) -> bool:
        """Return whether the entire confidence interval is above `level`."""
        return self.low is not None and self.low > level + TOLERANCE

    def is_below(self, level: float) -> bool:
        """Return whether the entire confidence interval is below `level`."""
        return self.high is not None and self.high < level - TOLERANCE


class Proportion(NamedTuple):
    """A binomial proportion, and the number of independent cases that would give its variance."""

    value: float
    effective_sample_size: float


def compute_wilson_interval(proportion: float, sample_size: float) -> Estimate:
    """Return `proportion` with its Wilson score interval for `sample_size` cases."""
    proportion = min(max(proportion, 0.0), 1.0)
    shrinkage = Z_TWO_SIDED_95 * Z_TWO_SIDED_95 / sample_size
    center = (proportion + shrinkage / 2) / (1 + shrinkage)
    variance = proportion * (1 - proportion) / sample_size + shrinkage / (4 * sample_size)
    half_width = Z_TWO_SIDED_95 * math.sqrt(variance) / (1 + shrinkage)
    lower_bound = max(center - half_width, 0) if proportion else 0
    return Estimate.from_bounds(proportion, lower_bound, min(center + half_width, 1))


def compute_clopper_pearson_lower_bound(
    proportions: FloatArray, sample_sizes: FloatArray, alpha: float = 0.05
) -> FloatArray:
    """Return the one-sided Clopper-Pearson lower bound of each of `proportions`, at confidence 1 - `alpha`."""
    successes = proportions.clip(0, 1) * sample_sizes
    bounds: FloatArray = betaincinv(successes.clip(min=TOLERANCE), sample_sizes - successes + 1, alpha)
    return np.where(successes > 0, bounds, 0.0)


def compute_risk_ratio(proportion: Proportion | None, reference: Proportion | None) -> Estimate:
    """Return `proportion` divided by `reference`, with a Katz log interval that adds 0.5 to each count.

    The upper bound times `reference` is at most 1.
    """
    if proportion is None or reference is None or not reference.value:
        return Estimate(None)
    samples = [(value * size + 0.5, size + 0.5) for value, size in (proportion, reference)]
    (successes, sample_size), (reference_successes, reference_size) = samples
    center = successes / sample_size / (reference_successes / reference_size)
    log_variance = sum(1 / count - 1 / size for count, size in samples) or 1 / sample_size**2
    error_factor = math.exp(Z_TWO_SIDED_95 * math.sqrt(log_variance))
    upper_bound = min(center * error_factor, 1 / reference.value)
    return Estimate.from_bounds(proportion.value / reference.value, center / error_factor, upper_bound)


def compute_logit_interval(value: float, variance: float) -> Estimate:
    """Return `value` with a normal interval on the logit scale, which stays within [0, 1], given its `variance`."""
    error_factor = math.exp(min(Z_TWO_SIDED_95 * math.sqrt(variance) / (value * (1 - value)), 300))
    odds = value / (1 - value)
    return Estimate.from_bounds(value, odds / (odds + error_factor), odds * error_factor / (1 + odds * error_factor))


def compute_gamma_interval(
    mean: float, variance: float, max_increment: float, upper_limit: float = math.inf
) -> Estimate:
    """Return a `mean` of skewed losses with its gamma interval (Fay and Feuer 1997), given that mean's `variance`.

    The upper bound allows for one large loss that is not in the sample, which would add `max_increment` to the mean.
    It never exceeds `upper_limit`.
    """
    lower_bound = _approximate_gamma_quantile(mean, variance, -Z_TWO_SIDED_95)
    upper_bound = _approximate_gamma_quantile(mean + max_increment, variance + max_increment**2, Z_TWO_SIDED_95)
    return Estimate.from_bounds(mean, lower_bound, min(upper_bound, upper_limit))


def _approximate_gamma_quantile(mean: float, variance: float, z_score: float) -> float:
    """Return the Wilson-Hilferty approximation of the gamma quantile that corresponds to `z_score`."""
    cube_root_variance = min(variance / mean**2, 1) / 9 if variance > 0 and mean > 0 else 0.0
    return mean * (1 - cube_root_variance + z_score * math.sqrt(cube_root_variance)) ** 3


def compute_percentile_interval(value: float, draws: FloatArray) -> Estimate:
    """Return `value` with the central 95% of the simulated `draws` as its interval."""
    sorted_draws = np.sort(draws)
    tail_count = int(len(sorted_draws) * 0.025)
    return Estimate.from_bounds(value, sorted_draws[tail_count], sorted_draws[-tail_count - 1])


def compute_wald_interval(value: float, variance: float) -> Estimate:
    """Return `value` with the symmetric normal interval for its `variance`."""
    half_width = Z_TWO_SIDED_95 * math.sqrt(max(variance, 0))
    return Estimate.from_bounds(value, value - half_width, value + half_width)


def merge_intervals(first: Estimate, second: Estimate) -> Estimate:
    """Return the value of `first` with the smallest interval that contains those of `first` and `second`."""
    bounds = [bound for bound in (first.low, first.high, second.low, second.high) if bound is not None]
    return Estimate.from_bounds(first.value or 0.0, min(bounds), max(bounds))


@dataclass(frozen=True)
class VarianceEstimate:
    """An estimated `variance` with its `degrees_of_freedom`."""

    variance: float
    degrees_of_freedom: float

    @property
    def t_adjusted_variance(self) -> float:
        """The variance for which a normal 95% interval is as wide as Student's t interval."""
        return self.variance * float(stdtrit(self.degrees_of_freedom, 0.975) / Z_TWO_SIDED_95) ** 2


def estimate_jackknife_variance(statistic: Statistic, group_sums: FloatArray) -> VarianceEstimate | None:
    """Return the jackknife variance of `statistic`, where the first axis of `group_sums` is the jackknife group."""
    return estimate_variance_from_deltas(compute_jackknife_deltas(statistic, group_sums))


def compute_jackknife_deltas(statistic: Statistic, group_sums: FloatArray) -> FloatArray:
    """Return, for each group in `group_sums`, `statistic` without that group minus `statistic` of all groups."""
    totals = group_sums.sum(axis=0, keepdims=True)
    with np.errstate(divide="ignore", invalid="ignore"):
        return statistic(totals - group_sums) - statistic(totals)


def estimate_variance_from_deltas(deltas: FloatArray) -> VarianceEstimate | None:
    """Return the jackknife variance for the leave-one-out `deltas`, or None if fewer than two are nonzero.

    The result is None, for example, if every prediction is correct or if one group contains every row.
    """
    deltas = deltas[np.isfinite(deltas) & (np.abs(deltas) > TOLERANCE)]
    if len(deltas) < 2:
        return None
    squared_deltas = deltas**2
    sum_of_squares = float(squared_deltas.sum())
    # The Satterthwaite approximation: there are few degrees of freedom if a few groups dominate.
    degrees_of_freedom = min(3 / float(((squared_deltas / sum_of_squares) ** 2).sum()), len(deltas) - 1)
    return VarianceEstimate(sum_of_squares * (len(deltas) - 1) / len(deltas), degrees_of_freedom)


def widen_interval(
    estimate: Estimate, variance_estimate: VarianceEstimate | None, min_value: float = 0.0, max_value: float = 1.0
) -> Estimate:
    """Return `estimate` with its interval extended to contain the jackknife interval for `variance_estimate`.

    `min_value` and `max_value` are the limits of the metric.
    """
    value, low, high = estimate.value, estimate.low, estimate.high
    if variance_estimate is None or value is None or low is None or high is None:
        return estimate
    variance = variance_estimate.t_adjusted_variance
    value_range = max_value - min_value
    if math.isfinite(value_range) and min_value < value < max_value:
        normalized = compute_logit_interval((value - min_value) / value_range, variance / value_range**2)
        lower_bound = min_value + (normalized.low or 0.0) * value_range
        upper_bound = min_value + (normalized.high or 0.0) * value_range
    else:
        half_width = Z_TWO_SIDED_95 * math.sqrt(variance)
        lower_bound, upper_bound = max(value - half_width, min_value), min(value + half_width, max_value)
    return Estimate.from_bounds(value, min(low, lower_bound), max(high, upper_bound))


def divide_columns(sums: FloatArray) -> FloatArray:
    """Return the first column of `sums` divided by the second: the `Statistic` of a ratio or a weighted mean."""
    return np.asarray(sums[:, 0] / sums[:, 1])


@dataclass(frozen=True)
class JackknifeHistogram:
    """A coarse score histogram for each jackknife group."""

    # The lower edge of each bin, in descending order.
    scores: FloatArray
    # Indexed by group, true class and bin.
    weights: FloatArray
    # Indexed by true class and bin; summed over the groups.
    squared_weights: FloatArray
    # The amounts of the positives, indexed by group and bin.
    amounts: FloatArray | None = None

    def compute_confusion_counts(self, threshold_index: int) -> FloatArray:
        """Return a row of (tp, fp, fn, tn) for each group, with the first `threshold_index` bins predicted positive."""
        above = self.weights[..., :threshold_index].sum(axis=2)
        below = self.weights[..., threshold_index:].sum(axis=2)
        return np.column_stack([above[:, POSITIVE], above[:, NEGATIVE], below[:, POSITIVE], below[:, NEGATIVE]])

    def scale_classes(self, positive_factor: float, negative_factor: float) -> Self:
        """Return the histogram with its true classes multiplied by `positive_factor` and `negative_factor`."""
        factors = np.array([[negative_factor], [positive_factor]])
        return replace(
            self,
            weights=self.weights * factors,
            squared_weights=self.squared_weights * factors**2,
            amounts=None if self.amounts is None else self.amounts * positive_factor,
        )

    def compute_design_effect(self, values: FloatArray) -> float:
        """Return the design effect (at least 1) for the mean of `values`, which are indexed by true class and bin."""
        group_sums = np.column_stack([(self.weights * values).sum(axis=(1, 2)), self.weights.sum(axis=(1, 2))])
        clustered = estimate_jackknife_variance(divide_columns, group_sums)
        if clustered is None:
            return 1.0
        value_sum, total_weight = group_sums.sum(axis=0)
        squared_deviations = (values - value_sum / total_weight) ** 2
        independent_variance = float((self.squared_weights * squared_deviations).sum() / total_weight**2)
        return max(clustered.t_adjusted_variance / independent_variance, 1.0) if independent_variance else 1.0
