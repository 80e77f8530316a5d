"""The cost of binary decisions, and confidence intervals for the saving from changing them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from reportgen.stats.confusion_matrix import BinaryConfusionMatrix
from reportgen.stats.intervals import (
    NEGATIVE,
    POSITIVE,
    Estimate,
    compute_gamma_interval,
    estimate_variance_from_deltas,
)
from reportgen.stats.numeric import FloatArray
from reportgen.stats.score_histogram import ScoreHistogram, ThresholdCounts

_MIN_AMOUNT_COUNT = 100
# Kish's effective number of amounts divided by their number. About 0.5 in a small log-normal sample, sigma 1.
_MIN_AMOUNT_EVENNESS = 0.35


class ScoreRange(NamedTuple):
    """The cases in the bins [`start`, `stop`) of `histogram`."""

    histogram: ScoreHistogram
    start: int
    stop: int

    @property
    def confusion_matrix(self) -> BinaryConfusionMatrix:
        """The confusion matrix with only these cases predicted positive."""
        return self.histogram.get_range_confusion_matrix(self.start, self.stop)


@dataclass(frozen=True)
class CostBreakdown:
    """The loss on the positives and the cost of the alerts, as scalars or arrays."""

    positive_loss: Any
    alert_cost: Any

    @property
    def total(self) -> Any:
        """The sum of both components."""
        return self.positive_loss + self.alert_cost


@dataclass(frozen=True)
class _SavingComponent:
    """A signed sum of money over cases, its variance, and the most that one more case would add to its magnitude."""

    total: float
    variance: float
    max_increment: float


@dataclass(frozen=True)
class CostModel:
    """The unit costs of decisions.

    A false negative costs `false_negative_cost` plus its amount, if there are amounts. So does a true positive for
    which the action fails, as it does with probability 1 - `success_rate`.
    """

    false_negative_cost: float
    false_positive_cost: float
    # Paid for every case that is predicted positive.
    action_cost: float = 0.0
    success_rate: float = 1.0
    # The largest amount of a positive case.
    max_amount: float = 0.0

    def compute_cost(self, counts: ThresholdCounts) -> CostBreakdown:
        """Return the cost at each threshold of `counts`."""
        failure_rate = 1 - self.success_rate
        fixed_loss = self.false_negative_cost * (counts.fn + failure_rate * counts.tp)
        positive_loss = fixed_loss + counts.fn_amount + failure_rate * counts.tp_amount
        alert_cost = self.action_cost * counts.predicted_positive_count + self.false_positive_cost * counts.fp
        return CostBreakdown(positive_loss, alert_cost)

    def compute_unavoidable_cost(self, totals: ThresholdCounts) -> float:
        """Return the cost of a perfect classifier on the cases of `totals`, in which every case is flagged."""
        only_positives = totals._replace(fp=0)
        no_alerts = ThresholdCounts(0, 0, totals.tp, 0, 0, totals.tp_amount)
        return float(min(self.compute_cost(counts).total for counts in (only_positives, no_alerts)))

    def estimate_saving(self, added: ScoreRange | None, removed: ScoreRange | None) -> Estimate:
        """Return the saving from predicting the cases of `added` positive and those of `removed` negative.

        Each gain and loss has a gamma interval, which allows for one more large case. Zou's MOVER combines them.
        """
        components: list[_SavingComponent] = []
        group_savings = []
        for sign, score_range in ((1, added), (-1, removed)):
            if score_range and score_range.start < score_range.stop:
                for component in self._compute_saving_components(score_range):
                    components.append(replace(component, total=sign * component.total))
                if score_range.histogram.jackknife_groups:
                    group_savings.append(sign * self._compute_group_savings(score_range))

        design_effect = 1.0
        variance = sum(component.variance for component in components)
        if group_savings and variance:
            net_savings = np.sum(group_savings, axis=0)
            if clustered := estimate_variance_from_deltas(net_savings - net_savings.mean()):
                design_effect = max(clustered.t_adjusted_variance / variance, 1.0)
        return _combine_with_mover(components, design_effect)

    def _compute_saving_components(self, score_range: ScoreRange) -> list[_SavingComponent]:
        """Return the gain on the positives of `score_range`, and the losses on its positives and its negatives."""
        histogram, bins = score_range.histogram, slice(score_range.start, score_range.stop)
        positives, negatives = histogram.positives[bins], histogram.negatives[bins]
        amounts, squared_amounts = (sums[bins] for sums in histogram.amounts) if histogram.amounts else (0.0, 0.0)
        case_weights = np.ones((2, 1)) if histogram.squared_weights is None else histogram.case_weights[:, bins]
        positive_weight, negative_weight = score_range.confusion_matrix.case_weights[:2]

        # Excluding its amount, the action on a positive may cost more than it saves.
        success_rate = self.success_rate
        net_benefit = self.false_negative_cost * success_rate - self.action_cost
        fixed_gain = max(net_benefit, 0)
        second_moments = (
            fixed_gain**2 * positives + 2 * fixed_gain * success_rate * amounts + success_rate**2 * squared_amounts
        )
        gain = _SavingComponent(
            float(fixed_gain * positives.sum() + success_rate * np.sum(amounts)),
            float((second_moments * case_weights[POSITIVE]).sum()),
            (fixed_gain + success_rate * self.max_amount) * positive_weight,
        )
        losses = [
            _SavingComponent(
                -unit_cost * float(counts.sum()),
                unit_cost**2 * float((counts * case_weights[true_class]).sum()),
                unit_cost * case_weight,
            )
            for unit_cost, counts, true_class, case_weight in (
                (max(-net_benefit, 0), positives, POSITIVE, positive_weight),
                (self.false_positive_cost + self.action_cost, negatives, NEGATIVE, negative_weight),
            )
        ]
        return [gain, *losses]

    def _compute_group_savings(self, score_range: ScoreRange) -> FloatArray:
        """Return each jackknife group's saving from predicting the cases of `score_range` positive."""
        histogram, groups = score_range.histogram, score_range.histogram.jackknife_groups
        assert groups
        bins = slice(histogram.get_jackknife_index(score_range.start), histogram.get_jackknife_index(score_range.stop))
        weights = groups.weights[..., bins].sum(axis=2)
        amounts = 0.0 if groups.amounts is None else groups.amounts[:, bins].sum(axis=1)
        all_positive = ThresholdCounts(weights[:, POSITIVE], weights[:, NEGATIVE], 0, 0, amounts, 0)
        all_negative = ThresholdCounts(0, 0, weights[:, POSITIVE], 0, 0, amounts)
        return np.asarray(self.compute_cost(all_negative).total - self.compute_cost(all_positive).total)


def _combine_with_mover(components: list[_SavingComponent], design_effect: float) -> Estimate:
    """Return the sum of `components`, with an interval by the method of variance estimates recovery (MOVER)."""
    squared_lower_margin = squared_upper_margin = 0.0
    for component in components:
        magnitude = abs(component.total)
        interval = compute_gamma_interval(
            magnitude, component.variance * design_effect, component.max_increment * design_effect
        )
        lower_term, upper_term = (magnitude - (interval.low or 0)) ** 2, ((interval.high or 0) - magnitude) ** 2
        # copysign recognizes a loss of -0.0, whose upper bound is still nonzero.
        if math.copysign(1, component.total) < 0:
            lower_term, upper_term = upper_term, lower_term
        squared_lower_margin += lower_term
        squared_upper_margin += upper_term
    value = sum(component.total for component in components)
    return Estimate.from_bounds(value, value - math.sqrt(squared_lower_margin), value + math.sqrt(squared_upper_margin))


def find_break_even_factors(cost: CostBreakdown, alternatives: Iterable[CostBreakdown]) -> tuple[float, float]:
    """Return the range of factors on the false negative cost in which `cost` is at most each of `alternatives`."""
    min_factor, max_factor = 0.0, math.inf
    for alternative in alternatives:
        if extra_loss := alternative.positive_loss - cost.positive_loss:
            break_even = float((cost.alert_cost - alternative.alert_cost) / extra_loss)
            if extra_loss > 0:
                min_factor = max(min_factor, break_even)
            else:
                max_factor = min(max_factor, break_even)
    return min_factor, max_factor


def has_dominant_amounts(histogram: ScoreHistogram) -> bool:
    """Return whether the amounts in `histogram` are too few and too skewed for a valid interval of a saving."""
    if histogram.amounts is None or not histogram.amounts.squared_sums.any():
        return False
    totals = histogram.total_counts
    evenness = float(histogram.amounts.sums.sum() ** 2 / histogram.amounts.squared_sums.sum()) / totals.positives
    return totals.positives / totals.weight_per_positive < _MIN_AMOUNT_COUNT and evenness < _MIN_AMOUNT_EVENNESS
