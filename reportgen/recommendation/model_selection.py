"""Model selection: when a difference is a win, and the paired comparison of binary models at their best points."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Any

from reportgen.aggregation.binary import BinaryAggregator
from reportgen.evaluation.binary_result import OperatingPoint
from reportgen.evaluation.result import Skill
from reportgen.evaluation.skill import get_skill_estimate
from reportgen.recommendation.cost_benefit import (
    FALSE_POSITIVE_UNITS,
    MIN_RELATIVE_GAIN,
    TRUE_POSITIVE_UNITS,
    compute_min_saving,
    find_discordant_cases,
    subtract_optimism,
)
from reportgen.recommendation.result import ComparisonResult, ModelSelection, SelectionCriterion, ThresholdObjective
from reportgen.recommendation.threshold_search import ConstrainedOptimum
from reportgen.stats.costs import CostModel, ScoreRange
from reportgen.stats.intervals import Z_TWO_SIDED_95, Estimate

type _PointPair = tuple[OperatingPoint, OperatingPoint]


def classify_difference(difference: Estimate, hypothesis_count: int, min_effect_size: float) -> ComparisonResult:
    """Return which model `difference`, the challenger's value minus the champion's, shows to be better.

    The winner must lead by `min_effect_size`, and significantly after a Bonferroni correction for `hypothesis_count`.
    """
    value = difference.value or 0.0
    widening = NormalDist().inv_cdf(1 - 0.025 / hypothesis_count) / Z_TWO_SIDED_95
    if value >= min_effect_size and value > (value - (difference.low or 0)) * widening:
        return ComparisonResult.CHALLENGER_BETTER
    if -value >= min_effect_size and -value > ((difference.high or 0) - value) * widening:
        return ComparisonResult.CHAMPION_BETTER
    return ComparisonResult.INCONCLUSIVE


def select_best_challenger(
    selections: Sequence[ModelSelection], feasibility_ranks: Mapping[str, Any]
) -> ModelSelection:
    """Return the one of `selections` that comes nearest to replacing the champion. Higher ranks are more feasible."""
    if switches := [selection for selection in selections if selection.is_switch]:
        return max(switches, key=lambda item: (feasibility_ranks[item.challenger_name], item.gain.value))
    return min(selections, key=lambda item: (list(ComparisonResult).index(item.result), -(item.gain.value or 0)))


def select_binary_model(
    aggregator: BinaryAggregator, optima: Sequence[ConstrainedOptimum], objective: ThresholdObjective | None
) -> ModelSelection:
    """Compare each challenger in `optima` with the first, and return the comparison of the best one."""
    champion, *challengers = optima
    selections = [
        _PairwiseComparison(aggregator, champion, challenger, objective, len(challengers)).compare_models()
        for challenger in challengers
    ]
    best = select_best_challenger(selections, {item.model.name: item.feasibility_rank for item in challengers})
    points = {item.challenger_name: item.operating_points[item.challenger_name] for item in selections}
    return replace(best, operating_points={champion.model.name: best.operating_points[champion.model.name], **points})


@dataclass(frozen=True)
class _PairwiseComparison:
    """Paired tests of `challenger` against `champion`, as one of `challenger_count` comparisons."""

    aggregator: BinaryAggregator
    champion: ConstrainedOptimum
    challenger: ConstrainedOptimum
    objective: ThresholdObjective | None
    challenger_count: int

    def compare_models(self) -> ModelSelection:
        if self.objective is ThresholdObjective.MIN_COST:
            selection = self._compare_costs()
        elif self.champion.curve.projected_scores or self.challenger.curve.projected_scores:
            selection = self._compare_rankings()
        else:
            selection = self._compare_labels()
        return replace(selection, result=self._apply_feasibility(selection.result))

    def _apply_feasibility(self, result: ComparisonResult) -> ComparisonResult:
        """Return `result`, unless a lack of skill or a constraint overrules it."""
        champion, challenger = self.champion, self.challenger
        if challenger.model.skill is not Skill.BETTER_THAN_CHANCE:
            has_skill = champion.model.skill is Skill.BETTER_THAN_CHANCE
            return ComparisonResult.CHAMPION_BETTER if has_skill else ComparisonResult.INCONCLUSIVE
        if challenger.feasibility_rank < champion.feasibility_rank:
            return result if result is ComparisonResult.CHAMPION_BETTER else ComparisonResult.CHALLENGER_INFEASIBLE
        champion_skill = get_skill_estimate(champion.model.metrics).value or 0
        if result is ComparisonResult.CHALLENGER_BETTER or (
            champion.model.skill is Skill.CHANCE_LEVEL
            and get_skill_estimate(challenger.model.metrics).is_above(champion_skill)
        ):
            return ComparisonResult.CHALLENGER_BETTER
        if challenger.feasibility_rank > champion.feasibility_rank and challenger.constraints.is_confident:
            return ComparisonResult.ONLY_CHALLENGER_FEASIBLE
        return result

    def _find_discordant_cases(self, points: _PointPair) -> tuple[ScoreRange, ScoreRange]:
        rules = self.champion.curve.get_rule(points[0]), self.challenger.curve.get_rule(points[1])
        return find_discordant_cases(self.aggregator, self.champion.curve.population, *rules)

    def _build_selection(
        self, criterion: SelectionCriterion, result: ComparisonResult, gain: Estimate, points: _PointPair
    ) -> ModelSelection:
        names = self.champion.model.name, self.challenger.model.name
        return ModelSelection(criterion, names[1], result, gain, dict(zip(names, points, strict=True)))

    def _compare_costs(self) -> ModelSelection:
        curve, points = self.champion.curve, (self.champion.best_point, self.challenger.best_point)
        assert curve.cost_model and points[0].projected_cost
        saving = curve.cost_model.estimate_saving(*self._find_discordant_cases(points))
        saving = saving.shift_by(self.champion.optimism - self.challenger.optimism)
        champion_cost = points[0].projected_cost.total
        best_cost = champion_cost - max(saving.value or 0, 0)
        min_saving = compute_min_saving(curve, curve.cost_model, champion_cost, best_cost)
        result = classify_difference(saving, self.challenger_count, min_saving)
        return self._build_selection(SelectionCriterion.COST, result, subtract_optimism(saving, 0, curve), points)

    def _compare_rankings(self) -> ModelSelection:
        # A model without scores cannot change its number of alerts, so it sets that number.
        unscored = next((item for item in (self.champion, self.challenger) if not item.curve.projected_scores), None)
        counts = (unscored.curve.current_point if unscored else self.champion.best_point).projected_counts
        selection = self._compare_at_alert_count(counts.predicted_positive_count, self.challenger_count)
        is_short_list = not (unscored or self.objective) and counts.predicted_positive_count <= counts.positives / 2
        if not is_short_list or selection.result is ComparisonResult.CHALLENGER_BETTER:
            return selection
        # A short list has little power, so one with room for every positive is tested too.
        longer = self._compare_at_alert_count(counts.positives, 2 * self.challenger_count)
        if longer.result is not ComparisonResult.CHALLENGER_BETTER:
            return selection
        return longer if (selection.gain.value or 0) > 0 else replace(selection, result=ComparisonResult.CURVES_CROSS)

    def _compare_at_alert_count(self, alert_count: float, hypothesis_count: int) -> ModelSelection:
        points = (
            self.champion.curve.find_nearest_point(alert_count),
            self.challenger.curve.find_nearest_point(alert_count),
        )
        added, removed = self._find_discordant_cases(points)
        # Each discordant alert displaces another, so it is charged what such an alert yields.
        precision = (added.confusion_matrix + removed.confusion_matrix).compute_metric("precision") or 0.0
        gain = CostModel(false_negative_cost=1, false_positive_cost=0, action_cost=precision).estimate_saving(
            added, removed
        )
        champion_tp, challenger_tp = (point.projected_counts.tp for point in points)
        result = classify_difference(gain, hypothesis_count, MIN_RELATIVE_GAIN * champion_tp)
        gain = gain.shift_by(challenger_tp - champion_tp - (gain.value or 0))
        return self._build_selection(SelectionCriterion.TRUE_POSITIVES_AT_EQUAL_ALERTS, result, gain, points)

    def _compare_labels(self) -> ModelSelection:
        points = self.champion.curve.current_point, self.challenger.curve.current_point
        cases, counts = self._find_discordant_cases(points), points[0].projected_counts
        tp_gain, fp_reduction = (
            TRUE_POSITIVE_UNITS.estimate_saving(*cases),
            FALSE_POSITIVE_UNITS.estimate_saving(*cases),
        )
        results = {
            ThresholdObjective.MAX_TRUE_POSITIVES: classify_difference(
                tp_gain, self.challenger_count, MIN_RELATIVE_GAIN * counts.tp
            ),
            ThresholdObjective.MIN_ALERTS: classify_difference(
                fp_reduction, self.challenger_count, MIN_RELATIVE_GAIN * counts.fp
            ),
        }
        if self.objective in results and not self.champion.constraints.unreachable:
            result = results[self.objective]
        else:
            result = _combine_results(set(results.values()), (tp_gain.value or 0) + (fp_reduction.value or 0))
        return self._build_selection(SelectionCriterion.TRUE_POSITIVES_AS_LABELED, result, tp_gain, points)


def _combine_results(results: set[ComparisonResult], error_reduction: float) -> ComparisonResult:
    """Return a win for the model that wins on one error type, loses on neither, and makes fewer errors in total."""
    winners = results - {ComparisonResult.INCONCLUSIVE}
    if not winners:
        return ComparisonResult.INCONCLUSIVE
    overall = ComparisonResult.CHALLENGER_BETTER if error_reduction > 0 else ComparisonResult.CHAMPION_BETTER
    return overall if winners == {overall} else ComparisonResult.TRADE_OFF
