"""The threshold search: a binary model's best operating point within every constraint, corrected for optimism."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from reportgen.evaluation.binary_result import BinaryModel, OperatingPoint, OperatingQuality, ThresholdSource
from reportgen.evaluation.operating_curve import OperatingCurve
from reportgen.recommendation.constraints import Constraint, ConstraintCheck, check_constraint
from reportgen.recommendation.cost_benefit import MIN_RELATIVE_GAIN, compute_min_saving
from reportgen.recommendation.result import ConstraintStatus, CostRatioOptimum, ThresholdObjective
from reportgen.stats.costs import CostModel
from reportgen.stats.numeric import TOLERANCE, BoolArray, FloatArray, IntArray
from reportgen.stats.platt_scaling import PlattScaling, compute_predictor
from reportgen.stats.score_histogram import ThresholdCounts
from reportgen.stats.thresholds import (
    BootstrapSamples,
    Objective,
    OptimismCorrectedMetrics,
    find_first_maximum,
    make_cost_objective,
    make_metric_objective,
)

_MIN_ALERT_REDUCTION = 0.1
_MIN_CASE_GAIN = 3
_METRICS_RISING_WITH_ALERTS = ("recall", "negative_predictive_value", "negative_likelihood_ratio")
_COMBINED_METRICS = ("f1", "f_beta", "mcc", "kappa", "accuracy", "balanced_accuracy")
_DEGENERATE_QUALITIES = (
    OperatingQuality.NOTHING_FLAGGED,
    OperatingQuality.EVERYTHING_FLAGGED,
    OperatingQuality.POOR_THRESHOLD,
)
# Nobody chose these thresholds, so moving one needs only a saving that exceeds the noise of the calibration.
_ASSUMED_SOURCES = (ThresholdSource.DEFAULT, ThresholdSource.TUNED)
_MIN_ASSUMED_Z_SCORE = 0.8
# Or a saving of this many times the minimum, since one huge amount can make the standard error as large as any saving.
_LARGE_SAVING_FACTOR = 10
# One-sided 5%, with a Bonferroni correction for the three tests of a saving in `_CostSearch.find_optimum`.
_MIN_SAVING_Z_SCORE = 2.13
# Stricter than 5%, because the bootstrap understates the noise between two nearby thresholds.
_MIN_MISFIT_Z_SCORE = 3
_COST_RATIOS = [step * 10.0**power for power in range(-4, 7) for step in (1, 2, 5)]
_COST_RATIOS_PER_SIDE = 2


@dataclass(frozen=True)
class ConstrainedOptimum:
    """The `best_point` of `model` that satisfies `constraints.satisfied`."""

    model: BinaryModel
    curve: OperatingCurve
    best_point: OperatingPoint
    fits_capacity: bool
    constraints: ConstraintStatus
    is_current_point_feasible: bool
    improves_on_current_point: bool
    # How much tuning inflated the objective at `best_point`.
    optimism: float

    @property
    def feasibility_rank(self) -> tuple[bool, int]:
        """A model that satisfies more constraints outranks one that does better on the objective."""
        return self.fits_capacity, len(self.constraints.satisfied)

    @property
    def recommended_point(self) -> OperatingPoint:
        keeps_current_point = self.is_current_point_feasible and not self.improves_on_current_point
        return self.curve.current_point if keeps_current_point else self.best_point


def choose_objective(
    curve: OperatingCurve, constraints: Sequence[Constraint], quality: OperatingQuality
) -> ThresholdObjective | None:
    """Return the objective that the user's options imply, or None if nothing says which threshold is better."""
    unmet_metrics = {
        constraint.requirement.metric
        for constraint in constraints
        if constraint.depends_on_threshold and not constraint.is_already_satisfied
    }
    if curve.cost_model:
        return ThresholdObjective.MIN_COST
    if curve.population.capacity or unmet_metrics.difference(_METRICS_RISING_WITH_ALERTS, _COMBINED_METRICS):
        return ThresholdObjective.MAX_TRUE_POSITIVES
    if unmet_metrics.intersection(_METRICS_RISING_WITH_ALERTS):
        return ThresholdObjective.MIN_ALERTS
    if unmet_metrics or curve.settings.beta != 1 or quality in _DEGENERATE_QUALITIES:
        return ThresholdObjective.MAX_F_BETA
    return None


def search_thresholds(
    model: BinaryModel,
    curve: OperatingCurve,
    constraints: Sequence[Constraint],
    objective: ThresholdObjective | None,
    reference_alert_count: float,
) -> ConstrainedOptimum:
    """Return the feasible point of `curve` that is best on `objective` or, without one, nearest the reference."""
    candidates = _CandidateThresholds(curve)
    fits = candidates.projected.predicted_positive_count <= (curve.population.capacity or np.inf) * (1 + TOLERANCE)
    checks = {constraint: candidates.check_constraint(constraint, model) for constraint in constraints}
    reachable = {item: check.is_satisfied for item, check in checks.items() if (fits & check.is_satisfied).any()}
    satisfied = _select_compatible_constraints(fits, reachable)
    is_feasible = (
        _intersect_masks(fits, [reachable[item] for item in satisfied]) if fits.any() else candidates.is_current
    )
    shortfalls: FloatArray = np.sum([np.zeros(len(fits)), *(checks[item].shortfalls for item in satisfied)], axis=0)
    is_feasible = is_feasible & (shortfalls <= shortfalls[is_feasible].min() + TOLERANCE)
    objective_function = _make_objective_function(objective, curve, reference_alert_count)
    values = np.where(is_feasible, objective_function(candidates.projected), -np.inf)
    prefers_current = values[-1] >= values.max() and objective is not ThresholdObjective.MAX_TRUE_POSITIVES
    best_index = len(values) - 1 if prefers_current else find_first_maximum(values)
    best_point, optimism, improves = candidates.get_point(best_index), 0.0, False
    if objective is ThresholdObjective.MIN_COST and curve.cost_model and curve.projected_scores:
        if is_feasible[:-1].any():
            search = _CostSearch(curve, curve.candidate_indices)
            optimum = search.find_optimum(curve.cost_model, np.append(False, is_feasible[:-1]))
            if optimum.improves or curve.model.threshold_index is not None or not candidates.is_current[best_index]:
                best_index, optimism, improves = optimum.position - 1, optimum.optimism, optimum.improves
                best_point = candidates.get_point(best_index)
    elif objective is ThresholdObjective.MAX_F_BETA and curve.projected_scores:
        corrected = candidates.correct_optimism(objective_function, best_index, is_feasible)
        optimism = corrected.optimism
        is_material = values[best_index] - optimism - values[-1] >= MIN_RELATIVE_GAIN * abs(values[-1])
        improves = corrected.is_gain_significant and is_material
    elif objective:
        improves = _is_material_change(best_point, curve, objective)
    status = ConstraintStatus(
        satisfied=tuple(satisfied),
        unreachable=tuple(constraint for constraint in constraints if constraint not in reachable),
        conflicting=tuple(constraint for constraint in reachable if constraint not in satisfied),
        is_confident=bool(shortfalls[best_index] <= TOLERANCE),
    )
    return ConstrainedOptimum(
        model, curve, best_point, bool(fits.any()), status, bool(is_feasible[-1]), bool(improves), optimism
    )


def _intersect_masks(first: BoolArray, others: Sequence[BoolArray]) -> BoolArray:
    return np.asarray(np.all([first, *others], axis=0))


def _select_compatible_constraints(fits: BoolArray, masks: Mapping[Constraint, BoolArray]) -> list[Constraint]:
    """Return the constraints that hold together: requirements first, then all goals or else those already met."""
    selected: list[Constraint] = []

    def add_if_feasible(*constraints: Constraint) -> None:
        if _intersect_masks(fits, [masks[constraint] for constraint in (*selected, *constraints)]).any():
            selected.extend(constraint for constraint in constraints if constraint not in selected)

    requirements = [constraint for constraint in masks if constraint.is_requirement]
    for requirement in sorted(requirements, key=lambda constraint: not constraint.is_already_satisfied):
        add_if_feasible(requirement)
    goals = [constraint for constraint in masks if not constraint.is_requirement]
    add_if_feasible(*goals)
    add_if_feasible(*(goal for goal in goals if masks[goal][-1]))
    return selected


def _make_objective_function(
    objective: ThresholdObjective | None, curve: OperatingCurve, alert_count: float
) -> Objective:
    if objective is ThresholdObjective.MIN_COST and curve.cost_model:
        return make_cost_objective(curve.cost_model)
    if objective is ThresholdObjective.MAX_F_BETA:
        return make_metric_objective("f_beta", curve.settings.beta)
    if objective is ThresholdObjective.MAX_TRUE_POSITIVES:
        return lambda counts: np.asarray(counts.tp)
    return lambda counts: -np.abs(counts.predicted_positive_count - (0 if objective else alert_count))


def _is_material_change(point: OperatingPoint, curve: OperatingCurve, objective: ThresholdObjective) -> bool:
    """Return whether `point` gains enough to be worth a change. The gain is monotonic, so it needs no test."""
    current, proposed = curve.current_point.counts, point.counts
    if objective is ThresholdObjective.MIN_ALERTS:
        min_reduction = _MIN_ALERT_REDUCTION * current.predicted_positive_count
        return current.fp - proposed.fp >= max(min_reduction, _MIN_CASE_GAIN * current.weight_per_negative)
    if curve.settings.min_recall and not curve.population.capacity:
        return False
    return proposed.tp - current.tp >= max(MIN_RELATIVE_GAIN * current.tp, _MIN_CASE_GAIN * current.weight_per_positive)


class _CandidateThresholds:
    """Every threshold that flags a case, fewest alerts first, followed by the current operating point."""

    def __init__(self, curve: OperatingCurve) -> None:
        self._curve, model = curve, curve.model
        self._indices = curve.candidate_indices[1:] if model.score_histogram else np.zeros(0, int)
        scores, labels = curve.projected_scores, curve.projected_labels
        self.projected = ThresholdCounts.append_counts(
            scores.get_threshold_counts(self._indices) if scores else None,
            labels.get_threshold_counts(labels.find_threshold_index(1)),
        )
        self.is_current = np.arange(len(self._indices) + 1) == len(self._indices)

    def get_point(self, index: int) -> OperatingPoint:
        return self._curve.current_point if self.is_current[index] else self._curve.get_point(int(self._indices[index]))

    def check_constraint(self, constraint: Constraint, model: BinaryModel) -> ConstraintCheck:
        metrics, beta = model.metrics, self._curve.settings.beta
        return check_constraint(
            constraint, self.projected, lambda index: self.get_point(index).projected_counts, metrics, beta
        )

    def correct_optimism(self, objective: Objective, index: int, is_feasible: BoolArray) -> OptimismCorrectedMetrics:
        """Bootstrap the choice of the candidate at `index`. In the samples, position 0 is flagging nothing."""
        curve, histogram, chosen = self._curve, self._curve.projected_scores, index + 1
        assert histogram
        current: int | ThresholdCounts
        if curve.model.threshold_index is not None:
            current = int(curve.candidate_indices.searchsorted(curve.model.threshold_index))
            chosen = current if self.is_current[index] else chosen
        elif self.is_current[index]:
            return OptimismCorrectedMetrics(0, None, 0, False)
        else:
            current = curve.projected_labels.get_threshold_counts(curve.projected_labels.find_threshold_index(1))
        is_selectable = np.append(False, is_feasible[:-1])
        is_selectable[chosen] = True
        samples = BootstrapSamples.from_histogram(histogram.merge_bins(self._indices).apply_design_effect_at(chosen))
        return samples.correct_optimism(objective, chosen, current, is_selectable)


@dataclass(frozen=True)
class _CostOptimum:
    """The cheapest threshold of a `_CostSearch`, as a `position` in its threshold indices."""

    position: int
    optimism: float
    # Whether it should replace the current operating point.
    improves: bool


class _CostSearch:
    """Finds the cheapest of `threshold_indices`, which ascend from 0 and include the current one, if there is one."""

    def __init__(self, curve: OperatingCurve, threshold_indices: IntArray) -> None:
        model, population, bin_stops = curve.model, curve.population, threshold_indices[1:]
        assert model.score_histogram
        self._curve = curve
        self._current: int | ThresholdCounts
        if model.threshold_index is None:
            self._current = curve.projected_labels.get_threshold_counts(curve.projected_labels.find_threshold_index(1))
        else:
            self._current = int(threshold_indices.searchsorted(model.threshold_index))
        histogram = model.score_histogram.merge_bins(bin_stops)
        # The current threshold may flag all or none, where clusters have no effect, so use the most informative one.
        youden_j = histogram.tp * histogram.fp[-1] - histogram.fp * histogram.tp[-1]
        histogram = histogram.apply_design_effect_at(int(youden_j.argmax()))
        self._samples = self._smoothed = BootstrapSamples.from_histogram(population.project_histogram(histogram))
        if histogram.tp[-1] and histogram.fp[-1]:
            offset = model.scale.probability_offset if model.scale.is_probability else None
            scaling = PlattScaling.from_histogram(
                histogram, compute_predictor(model.score_histogram, bin_stops, offset)
            )
            factors = population.positive_scale_factor, population.negative_scale_factor
            self._smoothed = BootstrapSamples(
                scaling.smooth_counts(self._samples.observed, factors),
                scaling.smooth_counts(self._samples.resampled, factors),
            )

    def find_optimum(self, cost_model: CostModel, is_feasible: BoolArray) -> _CostOptimum:
        """Return the Bayes threshold of the calibrated scores under `cost_model`, among those where `is_feasible`.

        The empirical optimum replaces it if that is significantly cheaper, since the calibration then fits poorly.
        """
        objective, samples, current = make_cost_objective(cost_model), self._samples, self._current
        observed, expected = objective(samples.observed), objective(self._smoothed.observed)
        empirical, bayes = (find_first_maximum(np.where(is_feasible, item, -np.inf)) for item in (observed, expected))
        current_value = float(observed[current] if isinstance(current, int) else objective(current))
        min_saving = compute_min_saving(self._curve, cost_model, -current_value, -observed[empirical])

        corrected = samples.correct_optimism(
            objective, empirical, current, is_feasible, min_z_score=_MIN_SAVING_Z_SCORE
        )
        is_material = observed[empirical] - corrected.optimism - current_value >= min_saving
        empirical_optimum = _CostOptimum(empirical, corrected.optimism, corrected.is_gain_significant and is_material)
        misfit = samples.correct_optimism(objective, empirical, bayes, is_feasible, min_z_score=_MIN_MISFIT_Z_SCORE)

        corrected = samples.correct_optimism(
            objective, bayes, current, is_feasible, self._smoothed, _MIN_SAVING_Z_SCORE
        )
        observed_gain = observed[bayes] - corrected.optimism - current_value
        expected_gain, has_evidence = observed_gain, corrected.is_gain_significant
        is_assumed = self._curve.model.source in _ASSUMED_SOURCES
        min_z_score = _MIN_ASSUMED_Z_SCORE if is_assumed else _MIN_SAVING_Z_SCORE
        if isinstance(current, int):
            resampled = objective(self._smoothed.resampled)
            expected_gain = expected[bayes] - expected[current]
            has_evidence |= expected_gain > min_z_score * np.std(resampled[:, bayes] - resampled[:, current])
            has_evidence |= is_assumed and expected_gain >= _LARGE_SAVING_FACTOR * min_saving
        is_material = observed_gain > 0 and max(expected_gain, observed_gain) >= min_saving
        improves = is_material and has_evidence
        if misfit.is_gain_significant or (empirical_optimum.improves and not improves):
            return replace(empirical_optimum, improves=bool(improves or empirical_optimum.improves))
        return _CostOptimum(bayes, corrected.optimism, bool(improves))


def find_cost_ratio_optima(curve: OperatingCurve) -> tuple[CostRatioOptimum, ...]:
    """Return the point to use at each of five cost ratios, which are higher the rarer the positives are."""
    histogram, threshold_index = curve.projected_scores, curve.model.threshold_index
    if histogram is None or threshold_index is None:
        return ()
    typical_ratio = math.sqrt(histogram.total_counts.negatives / histogram.total_counts.positives) * 1.05
    nearest = np.abs(np.log(np.array(_COST_RATIOS) / typical_ratio)).argmin()
    middle = int(np.clip(nearest, _COST_RATIOS_PER_SIDE, len(_COST_RATIOS) - _COST_RATIOS_PER_SIDE - 1))
    ratios = _COST_RATIOS[middle - _COST_RATIOS_PER_SIDE : middle + _COST_RATIOS_PER_SIDE + 1]
    indices = np.unique([0, threshold_index, *histogram.coarse_indices])
    current = int(indices.searchsorted(threshold_index))
    search, is_feasible = _CostSearch(curve, indices), np.full(len(indices), True)
    cost_optima = [search.find_optimum(CostModel(ratio, 1), is_feasible) for ratio in ratios]
    # The optimum cannot fall as the ratio rises, although it may where only some ratios use the empirical curve.
    best_positions = np.maximum.accumulate([optimum.position for optimum in cost_optima]).tolist()
    optima = []
    for index, best in enumerate(best_positions):
        # If more alerts pay at one cost ratio, they pay at any higher one; and the reverse.
        implying = range(index + 1) if best > current else range(index, len(ratios))
        moves = any(
            cost_optima[other].improves and (best_positions[other] > current) == (best > current) for other in implying
        )
        point = curve.get_point(int(indices[best])) if moves else curve.current_point
        optima.append(CostRatioOptimum(ratios[index], point))
    return tuple(optima)
