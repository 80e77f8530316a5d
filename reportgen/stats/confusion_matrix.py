"""Binary confusion matrices and accuracy counts, with confidence intervals for recall, precision and other metrics.

The intervals allow for sample weights (Kish's effective sample size) and for clusters (the jackknife).
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from reportgen.stats.intervals import (
    Estimate,
    Proportion,
    VarianceEstimate,
    compute_percentile_interval,
    compute_wilson_interval,
    divide_columns,
    estimate_jackknife_variance,
    widen_interval,
)
from reportgen.stats.metrics import METRICS, FormulaInputs, compute_fraction
from reportgen.stats.numeric import FloatArray, make_seeded_generator

_POSTERIOR_DRAW_COUNT = 2000

# One number for each cell, in the order tp, fp, fn, tn.
type ConfusionCounts = tuple[float, float, float, float]


def compute_case_weight(weight_sum: float, squared_weight_sum: float) -> float:
    """Return the weight of one independent case: `weight_sum` divided by Kish's effective sample size."""
    return float(squared_weight_sum / weight_sum) if weight_sum > 0 and squared_weight_sum > 0 else 1.0


def to_confusion_tuple(values: Iterable[float]) -> ConfusionCounts:
    """Return the four `values` as a tuple of Python floats."""
    tp, fp, fn, tn = map(float, values)
    return tp, fp, fn, tn


@dataclass(frozen=True)
class BinaryConfusionMatrix:
    """The weighted counts of true positives, false positives, false negatives and true negatives."""

    tp: float
    fp: float
    fn: float
    tn: float
    # The sum of the squared weights in each cell; None if every weight is 1.
    squared_weights: ConfusionCounts | None = field(default=None, compare=False)
    # A row of the four counts for each jackknife group; None without clusters.
    jackknife_groups: FloatArray | None = field(default=None, compare=False, repr=False)

    @classmethod
    def from_class_weights(
        cls, counts: ConfusionCounts, weight_per_positive: float, weight_per_negative: float
    ) -> Self:
        """Return the matrix of weighted `counts` in which a case's weight depends only on its true class."""
        if weight_per_positive == weight_per_negative == 1:
            return cls(*counts)
        return cls(*counts, to_confusion_tuple(np.multiply(counts, (weight_per_positive, weight_per_negative) * 2)))

    def __add__(self, other: Self) -> BinaryConfusionMatrix:
        """Return the matrix of this matrix's cases together with the disjoint cases of `other`."""
        squared_weights = None
        if self.squared_weights or other.squared_weights:
            squared_weights = to_confusion_tuple(np.add(self._squared_weight_sums, other._squared_weight_sums))
        return BinaryConfusionMatrix(
            self.tp + other.tp,
            self.fp + other.fp,
            self.fn + other.fn,
            self.tn + other.tn,
            squared_weights,
            _add_jackknife_groups(self.jackknife_groups, other.jackknife_groups),
        )

    def to_confusion_counts(self) -> ConfusionCounts:
        """Return (tp, fp, fn, tn)."""
        return self.tp, self.fp, self.fn, self.tn

    @property
    def positives(self) -> float:
        """The weighted count of cases whose true class is positive."""
        return self.tp + self.fn

    @property
    def negatives(self) -> float:
        """The weighted count of cases whose true class is negative."""
        return self.fp + self.tn

    @property
    def predicted_positive_count(self) -> float:
        """The weighted count of cases that are predicted positive."""
        return self.tp + self.fp

    @property
    def total(self) -> float:
        """The weighted count of all cases."""
        return self.positives + self.negatives

    @property
    def is_weighted(self) -> bool:
        """Whether the case weight of any cell differs from 1."""
        if self.squared_weights is None:
            return False
        return not np.allclose(self.squared_weights, self.to_confusion_counts(), atol=0)

    @property
    def weight_per_positive(self) -> float:
        """The weight of one independent positive case."""
        if self.squared_weights is None:
            return 1.0
        return compute_case_weight(self.positives, self.squared_weights[0] + self.squared_weights[2])

    @property
    def weight_per_negative(self) -> float:
        """The weight of one independent negative case."""
        if self.squared_weights is None:
            return 1.0
        return compute_case_weight(self.negatives, self.squared_weights[1] + self.squared_weights[3])

    @cached_property
    def case_weights(self) -> ConfusionCounts:
        """The weight of one independent case in each cell.

        An empty cell's weight is imputed as the product of a factor for its true class and one for its predicted
        class. That is correct whether the sample was stratified by outcome or by prediction.
        """
        cell_sums = zip(self.to_confusion_counts(), self._squared_weight_sums, strict=True)
        observed = [squared_sum / count if count > 0 and squared_sum > 0 else 0.0 for count, squared_sum in cell_sums]

        def impute_weight(cell_index: int) -> float:
            # Bit 0 of a cell index is the true class, and bit 1 is the predicted class.
            same_class, same_prediction, opposite = (observed[cell_index ^ bit_mask] for bit_mask in (2, 1, 3))
            if same_class and same_prediction and opposite:
                return same_class * same_prediction / opposite
            return same_class or same_prediction or opposite or 1.0

        return to_confusion_tuple(weight or impute_weight(cell_index) for cell_index, weight in enumerate(observed))

    def predict_at_random(self, positive_rate: float) -> BinaryConfusionMatrix:
        """Return the expected matrix if a random `positive_rate` of the same cases were predicted positive."""
        tp, fp = self.positives * positive_rate, self.negatives * positive_rate
        counts = tp, fp, self.positives - tp, self.negatives - fp
        return BinaryConfusionMatrix.from_class_weights(counts, self.weight_per_positive, self.weight_per_negative)

    def get_prevalence_factors(self, prevalence: float) -> tuple[float, float]:
        """Return the factors for the positives and the negatives that give `prevalence` and preserve the total."""
        return prevalence * self.total / self.positives, (1 - prevalence) * self.total / self.negatives

    def rescale_to_prevalence(self, prevalence: float) -> BinaryConfusionMatrix:
        """Return the matrix at `prevalence`, with the same recall, false positive rate and effective class sizes."""
        return self.scale_classes(*self.get_prevalence_factors(prevalence))

    def scale_classes(self, positive_factor: float, negative_factor: float) -> BinaryConfusionMatrix:
        """Return the matrix with its true classes multiplied by the two factors, at the same effective class sizes."""
        if positive_factor == negative_factor == 1:
            return self
        factors = np.array((positive_factor, negative_factor) * 2)
        return BinaryConfusionMatrix(
            *to_confusion_tuple(factors * self.to_confusion_counts()),
            to_confusion_tuple(factors**2 * self._squared_weight_sums),
            None if self.jackknife_groups is None else self.jackknife_groups * factors,
        )

    def compute_fraction(self, metric_name: str, beta: float = 1.0, odds: float = 1.0) -> tuple[float, float]:
        """Return the numerator and denominator of `metric_name`."""
        return compute_fraction(metric_name, FormulaInputs(self.tp, self.fp, self.fn, self.tn, beta, odds))

    def compute_metric(self, metric_name: str, beta: float = 1.0) -> float | None:
        """Return the point estimate of `metric_name`, or None if it is undefined."""
        numerator, denominator = self.compute_fraction(metric_name, beta)
        return float(numerator / denominator) if denominator else None

    def compute_proportion(self, metric_name: str) -> Proportion | None:
        """Return the proportion `metric_name` with its effective sample size, or None if it is undefined."""
        value = self.compute_metric(metric_name)
        if value is None:
            return None
        return Proportion(value, self._compute_effective_size(metric_name) / self.compute_design_effect(metric_name))

    def compute_design_effect(self, metric_name: str) -> float:
        """Return the factor (at least 1) by which clusters multiply the variance of the proportion `metric_name`."""
        value = self.compute_metric(metric_name)
        if self.jackknife_groups is None or value is None:
            return 1.0
        if clustered := self._estimate_jackknife_variance(metric_name):
            bernoulli_variance = value * (1 - value) or math.inf
            effective_size = self._compute_effective_size(metric_name)
            return max(clustered.t_adjusted_variance * effective_size / bernoulli_variance, 1.0)
        # Without errors the jackknife has no variance, so use the design effect of the true labels.
        return 1.0 if metric_name == "base_rate" else self.compute_design_effect("base_rate")

    def estimate_metrics(
        self, metric_names: Iterable[str], beta: float = 1.0, odds: float = 1.0
    ) -> dict[str, Estimate]:
        """Return each of `metric_names` with its 95% confidence interval."""
        return {metric_name: self._estimate_metric(metric_name, beta, odds) for metric_name in metric_names}

    @property
    def _squared_weight_sums(self) -> ConfusionCounts:
        return self.squared_weights or self.to_confusion_counts()

    def _estimate_metric(self, metric_name: str, beta: float, odds: float) -> Estimate:
        """Return a Wilson interval for a proportion of equally weighted cases, and otherwise a posterior interval."""
        metric = METRICS[metric_name]
        numerator, denominator = self.compute_fraction(metric_name, beta, odds)
        if not denominator:
            return Estimate.make_undefined(metric.undefined_reason)
        is_binomial = metric.is_proportion and self._has_uniform_weights(metric_name)
        if is_binomial and (proportion := self.compute_proportion(metric_name)):
            return compute_wilson_interval(*proportion)

        clustered = self._estimate_jackknife_variance(metric_name, beta, odds)
        matrix = self
        if clustered is None and self.jackknife_groups is not None:
            matrix = self._apply_design_effect(self.compute_design_effect("base_rate"))
        numerators, denominators = compute_fraction(metric_name, FormulaInputs(*matrix._posterior_draws, beta, odds))
        value = min(max(numerator / denominator, metric.min_value), metric.max_value)
        estimate = compute_percentile_interval(value, numerators / denominators)
        return widen_interval(estimate, clustered, metric.min_value, metric.max_value)

    @cached_property
    def _posterior_draws(self) -> tuple[FloatArray, FloatArray, FloatArray, FloatArray]:
        """Unnormalized Dirichlet(effective counts + 0.5) draws, which give each proportion its Jeffreys posterior."""
        generator = make_seeded_generator()
        tp, fp, fn, tn = (
            generator.standard_gamma(count / case_weight + 0.5, _POSTERIOR_DRAW_COUNT) * case_weight
            for count, case_weight in zip(self.to_confusion_counts(), self.case_weights, strict=True)
        )
        return tp, fp, fn, tn

    def _apply_design_effect(self, design_effect: float) -> Self:
        """Return an unclustered matrix whose effective sample size is divided by `design_effect`."""
        squared_weights = to_confusion_tuple(np.multiply(self._squared_weight_sums, design_effect))
        return replace(self, squared_weights=squared_weights, jackknife_groups=None)

    def _estimate_jackknife_variance(
        self, metric_name: str, beta: float = 1.0, odds: float = 1.0
    ) -> VarianceEstimate | None:
        if self.jackknife_groups is None:
            return None

        def compute_statistic(counts: FloatArray) -> FloatArray:
            tp, fp, fn, tn = counts.T
            return np.asarray(np.divide(*compute_fraction(metric_name, FormulaInputs(tp, fp, fn, tn, beta, odds))))

        return estimate_jackknife_variance(compute_statistic, self.jackknife_groups)

    def _has_uniform_weights(self, metric_name: str) -> bool:
        """Return whether all the cells in the denominator of `metric_name` have the same case weight."""
        if self.squared_weights is None:
            return True
        is_in_denominator = compute_fraction(metric_name, FormulaInputs(*np.eye(4)))[1] > 0
        weights = np.array(self.case_weights)[is_in_denominator]
        return bool(np.allclose(weights, weights[0], atol=0))

    def _compute_effective_size(self, metric_name: str) -> float:
        """Return the binomial sample size that gives the delta-method variance of `metric_name`, ignoring clusters."""
        if self.squared_weights is None:
            return float(self.compute_fraction(metric_name)[1])
        counts, weights = self.to_confusion_counts(), np.array(self.case_weights)
        if self._has_uniform_weights(metric_name):
            return float(compute_fraction(metric_name, FormulaInputs(*(counts / weights)))[1])
        # Adding half a case to each cell keeps the size finite.
        smoothed = counts + weights / 2
        numerator, denominator = compute_fraction(metric_name, FormulaInputs(*smoothed))
        success_squares, total_squares = compute_fraction(metric_name, FormulaInputs(*(smoothed * weights)))
        value = numerator / denominator
        variance = (success_squares * (1 - value) ** 2 + (total_squares - success_squares) * value**2) / denominator**2
        # With extremely unequal weights, the value can round to exactly 0 or 1.
        return float(value * (1 - value) / variance) if 0 < value < 1 and variance > 0 else 1.0


@dataclass(frozen=True)
class AccuracyCounts:
    """The weighted counts of correct and incorrect multiclass predictions. Their only metric is "accuracy"."""

    correct: float
    incorrect: float
    # Dividing a count by this gives the effective count.
    case_weight: float = 1.0
    # A row of (correct, total) for each jackknife group; None without clusters.
    jackknife_groups: FloatArray | None = field(default=None, compare=False, repr=False)

    def __add__(self, other: Self) -> AccuracyCounts:
        """Return the counts of these cases together with the disjoint cases of `other`."""
        squared_weight_sum = self.total * self.case_weight + other.total * other.case_weight
        correct, incorrect = self.correct + other.correct, self.incorrect + other.incorrect
        return AccuracyCounts(
            correct,
            incorrect,
            compute_case_weight(correct + incorrect, squared_weight_sum),
            _add_jackknife_groups(self.jackknife_groups, other.jackknife_groups),
        )

    def to_confusion_counts(self) -> ConfusionCounts:
        """Return (tp, fp, fn, tn), with the correct predictions as tp and the incorrect ones as fn."""
        return self.correct, 0.0, self.incorrect, 0.0

    @property
    def total(self) -> float:
        """The weighted count of all cases."""
        return self.correct + self.incorrect

    def compute_fraction(self, metric_name: str) -> tuple[float, float]:
        """Return the numerator and denominator of `metric_name`, which must be "accuracy"."""
        assert metric_name == "accuracy"
        return self.correct, self.total

    def compute_proportion(self, metric_name: str) -> Proportion | None:
        """Return the proportion `metric_name` with its effective sample size, or None if there are no cases."""
        correct, total = self.compute_fraction(metric_name)
        if not total:
            return None
        return Proportion(correct / total, total / self.case_weight / self.compute_design_effect(metric_name))

    def compute_design_effect(self, metric_name: str) -> float:
        """Return the factor (at least 1) by which clusters multiply the variance of the proportion `metric_name`."""
        correct, total = self.compute_fraction(metric_name)
        if self.jackknife_groups is None:
            return 1.0
        clustered = estimate_jackknife_variance(divide_columns, self.jackknife_groups)
        if clustered is None:
            return 1.0
        return max(clustered.t_adjusted_variance * total**3 / (correct * self.incorrect * self.case_weight), 1.0)

    def estimate_metrics(self, metric_names: Iterable[str]) -> dict[str, Estimate]:
        """Return each of `metric_names` with its 95% Wilson interval."""
        proportions = {metric_name: self.compute_proportion(metric_name) for metric_name in metric_names}
        return {
            metric_name: compute_wilson_interval(*proportion) if proportion else Estimate.make_undefined("one_class")
            for metric_name, proportion in proportions.items()
        }


def _add_jackknife_groups(first: FloatArray | None, second: FloatArray | None) -> FloatArray | None:
    return None if first is None or second is None else first + second
