"""Assessing binary classifiers: the best proposal, and every reason that applies to it. The policy ranks those."""

from dataclasses import replace

from reportgen.aggregation.binary import BinaryAggregator
from reportgen.evaluation.binary import BinaryEvaluator
from reportgen.evaluation.binary_result import OperatingPoint, ThresholdSource
from reportgen.evaluation.findings import check_alerts_only_model, check_binary_model, collect_findings
from reportgen.evaluation.operating_curve import OperatingCurve, ThresholdedModel, apply_threshold, get_threshold_at
from reportgen.evaluation.population import Population
from reportgen.evaluation.result import Skill
from reportgen.evaluation.skill import MIN_CASE_COUNT, get_minority_effective_size
from reportgen.recommendation.constraints import list_constraints
from reportgen.recommendation.cost_benefit import (
    TRUE_POSITIVE_UNITS,
    estimate_cost_saving,
    find_discordant_cases,
    subtract_optimism,
)
from reportgen.recommendation.model_selection import select_binary_model
from reportgen.recommendation.policy import find_data_fault
from reportgen.recommendation.result import (
    AbstentionInterval,
    Assessment,
    BinaryProposal,
    ComparisonResult,
    CostSaving,
    ModelSelection,
    Reason,
    ThresholdObjective,
)
from reportgen.recommendation.threshold_search import (
    ConstrainedOptimum,
    choose_objective,
    find_cost_ratio_optima,
    search_thresholds,
)
from reportgen.stats.confusion_matrix import BinaryConfusionMatrix
from reportgen.stats.intervals import Estimate
from reportgen.stats.thresholds import find_abstention_interval


def assess_binary_models(evaluator: BinaryEvaluator) -> Assessment[BinaryProposal]:
    """Return the facts that the policy needs about the models of `evaluator`."""
    assessment, evaluation = _assess_status_quo(evaluator), evaluator.evaluation
    if find_data_fault(assessment.incumbent_findings):
        return assessment
    aggregator, champion, curves = evaluator.aggregator, evaluation.champion, evaluator.operating_curves
    constraints = list_constraints(evaluator.user_settings, champion.requirements, champion.metrics)
    objective = choose_objective(curves[0], constraints, champion.detail.quality)
    alert_count = curves[0].current_point.projected_counts.predicted_positive_count
    optima = [
        search_thresholds(model, curve, constraints, objective, alert_count)
        for model, curve in zip(evaluation.models, curves, strict=True)
    ]
    selection = select_binary_model(aggregator, optima, objective) if len(optima) > 1 else None
    optimum, point = optima[0], optima[0].recommended_point
    if selection and selection.is_switch:
        optimum = optima[evaluation.get_model(selection.challenger_name).index]
        point = optimum.best_point
        candidate = optimum.model
        if point is not optimum.curve.current_point:
            model = _apply_point(aggregator, optimum.curve, point)
            candidate = evaluator.evaluate_model(replace(optimum.curve, model=model))
        findings = collect_findings(evaluation, candidate, check_binary_model)
        assessment = replace(assessment, candidate=candidate, candidate_findings=findings)
    if optimum.model.skill is not Skill.BETTER_THAN_CHANCE:
        return replace(assessment, model_selection=selection)
    proposal = replace(
        assessment.status_quo,
        model_name=optimum.model.name,
        threshold=_get_usable_threshold(point, evaluation.population),
        proposed_point=point,
        cost_saving=estimate_cost_saving(aggregator, optimum.curve, point, optimum.best_point, optimum.optimism),
        objective=objective,
        constraints=optimum.constraints,
        gain=_estimate_gain(aggregator, optima[0], optimum, point, selection),
        abstention=_find_abstention(optimum.curve, point),
    )
    if not (objective or selection or optimum.constraints.satisfied or evaluation.settings.min_accuracy):
        proposal = replace(proposal, cost_ratio_optima=find_cost_ratio_optima(optimum.curve))
    reasons = frozenset(reason for reason, applies in _check_reasons(optimum, proposal, selection).items() if applies)
    folds = None
    if evaluation.folds and point is not optimum.curve.current_point:
        models = [_apply_point(aggregator, curve, point) if curve is optimum.curve else curve.model for curve in curves]
        folds = evaluator.evaluate_folds(models)
    return replace(assessment, proposal=proposal, reasons=reasons, model_selection=selection, proposed_folds=folds)


def _assess_status_quo(evaluator: BinaryEvaluator) -> Assessment[BinaryProposal]:
    evaluation, curves, cost_saving = evaluator.evaluation, evaluator.operating_curves, None
    incumbent = next((model for model in evaluation.models if model.detail.verification_bias), evaluation.champion)
    findings = collect_findings(evaluation, incumbent, check_binary_model if curves else check_alerts_only_model)
    point = incumbent.detail.operating_point
    if curves:
        cost_saving = estimate_cost_saving(evaluator.aggregator, curves[0], point, point, 0.0)
    threshold = _get_usable_threshold(point, evaluation.population)
    status_quo = BinaryProposal(incumbent.name, threshold, threshold, point, point, cost_saving)
    return Assessment(evaluation, incumbent, findings, status_quo, incumbent, findings, status_quo)


def _get_usable_threshold(point: OperatingPoint, population: Population) -> float | None:
    """Return the threshold of `point`, or None if it exceeds the capacity of `population`."""
    alert_count = point.projected_counts.predicted_positive_count
    return point.threshold if alert_count <= (population.capacity or alert_count) * (1 + 1e-9) else None


def _apply_point(aggregator: BinaryAggregator, curve: OperatingCurve, point: OperatingPoint) -> ThresholdedModel:
    """Return the model of `curve` at the threshold of `point`."""
    model = curve.model
    assert model.score_histogram and point.threshold is not None
    index, source = model.rule.model_index, ThresholdSource.RECOMMENDED
    return apply_threshold(aggregator, index, model.score_histogram, model.scale, point.threshold, source)


def _check_reasons(
    optimum: ConstrainedOptimum, proposal: BinaryProposal, selection: ModelSelection | None
) -> dict[Reason, bool]:
    """Return whether each reason applies to `proposal`, which runs the model of `optimum`."""
    curve, constraints, abstention = optimum.curve, optimum.constraints, proposal.abstention
    is_switch, counts = bool(selection and selection.is_switch), curve.current_point.projected_counts
    # With costs or a capacity, there is a best point even if a goal cannot be met.
    has_only_goals = not (is_switch or proposal.objective is ThresholdObjective.MIN_COST or curve.population.capacity)
    misses_goal = has_only_goals and bool(constraints.unreachable) and optimum.is_current_point_feasible
    is_unguided = not (proposal.objective or selection or constraints.satisfied) and counts.fp + counts.fn > 0
    profit_reason = _check_profit(optimum, proposal.cost_saving, proposal.gain) if proposal.cost_saving else None
    is_trade_off = selection and selection.result in (ComparisonResult.TRADE_OFF, ComparisonResult.CURVES_CROSS)
    return {
        Reason.OVER_CAPACITY: not optimum.fits_capacity,
        Reason.UNPROFITABLE: profit_reason is Reason.UNPROFITABLE,
        Reason.PROFIT_UNCERTAIN: profit_reason is Reason.PROFIT_UNCERTAIN,
        Reason.GOAL_TOO_CLOSE: misses_goal and all(item.requirement.too_close for item in constraints.unreachable),
        Reason.GOAL_UNREACHABLE: misses_goal,
        Reason.GOALS_CONFLICT: has_only_goals and bool(constraints.conflicting),
        Reason.CANNOT_AUTOMATE: bool(curve.settings.min_accuracy) and abstention is None,
        Reason.BETTER_MODEL: is_switch,
        Reason.BETTER_THRESHOLD: proposal.proposed_point is not curve.current_point,
        Reason.AUTOMATE_CONFIDENT_CASES: abstention is not None and abstention.reviewed_count > 0,
        Reason.AUTOMATE_ALL_CASES: abstention is not None,
        Reason.TOO_FEW_CASES: get_minority_effective_size(curve.current_point.counts) < MIN_CASE_COUNT,
        Reason.MODELS_TRADE_OFF: bool(is_trade_off),
        Reason.COSTS_UNKNOWN: is_unguided
        and any(item.point is not curve.current_point for item in proposal.cost_ratio_optima),
        Reason.MOSTLY_FALSE_POSITIVES: is_unguided and not proposal.cost_ratio_optima and counts.fp > counts.tp,
    }


def _check_profit(optimum: ConstrainedOptimum, cost_saving: CostSaving, gain: Estimate | None) -> Reason | None:
    """Return the reason to prefer having no model, if there is one."""
    # Having no model cannot satisfy a requirement.
    fixes_requirement = any(
        item.is_requirement and not item.is_already_satisfied for item in optimum.constraints.satisfied
    )
    if cost_saving.is_significant or fixes_requirement or not cost_saving.baseline.meets_goals:
        return None
    has_enough_cases = get_minority_effective_size(optimum.curve.current_point.counts) >= MIN_CASE_COUNT
    has_evidence = has_enough_cases or (gain is not None and gain.is_above(0))
    # Waiting for more data would keep a threshold that is expected to cost more.
    if optimum.improves_on_current_point and has_evidence and (cost_saving.saving.value or 0) > 0:
        return None
    is_untuned = optimum.recommended_point is optimum.curve.current_point
    may_profit = (cost_saving.saving.value or 0) > 0 or (cost_saving.is_best_point_profitable and is_untuned)
    return Reason.PROFIT_UNCERTAIN if may_profit else Reason.UNPROFITABLE


def _estimate_gain(
    aggregator: BinaryAggregator,
    champion: ConstrainedOptimum,
    optimum: ConstrainedOptimum,
    point: OperatingPoint,
    selection: ModelSelection | None,
) -> Estimate | None:
    """Return the gain of `optimum` at `point` over the champion's current point; None if they are the same."""
    curve, current_point = optimum.curve, champion.curve.current_point
    if point is current_point:
        return None
    cases = find_discordant_cases(aggregator, curve.population, champion.curve.model.rule, curve.get_rule(point))
    if curve.cost_model:
        return subtract_optimism(curve.cost_model.estimate_saving(*cases), optimum.optimism, curve)
    if selection and selection.is_switch:
        compared = selection.operating_points[champion.model.name], selection.operating_points[optimum.model.name]
        if compared == (current_point, point):
            return selection.gain
    return TRUE_POSITIVE_UNITS.estimate_saving(*cases)


def _find_abstention(curve: OperatingCurve, point: OperatingPoint) -> AbstentionInterval | None:
    """Return the interval around `point` to review so that the rest meets `--min-accuracy`, if one exists."""
    goal, histogram, rule = curve.settings.min_accuracy, curve.projected_scores, curve.get_rule(point)
    if not goal:
        return None
    index = curve.model.threshold_index
    if histogram and rule.threshold is not None:
        index = histogram.find_threshold_index(rule.effective_threshold)
    can_abstain = histogram is not None and index is not None
    if histogram is None or index is None:
        histogram, index = curve.projected_labels, curve.projected_labels.find_threshold_index(1)
    interval = find_abstention_interval(histogram, index, goal)
    if interval is None or not (can_abstain or interval == (index, index)):
        return None
    upper, lower = (histogram.get_confusion_matrix(end) for end in interval)
    thresholds = None
    if interval[0] != interval[1]:
        thresholds = tuple(get_threshold_at(histogram, end, curve.model.scale) for end in interval)
    reviewed_count = lower.predicted_positive_count - upper.predicted_positive_count
    return AbstentionInterval(BinaryConfusionMatrix(upper.tp, upper.fp, lower.fn, lower.tn), reviewed_count, thresholds)
