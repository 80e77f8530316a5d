"""Assessing multiclass classifiers: model selection, the proposal, and every reason that applies to it."""

import numpy as np

from reportgen.aggregation.grouping import GroupedHistogram
from reportgen.aggregation.multiclass import MulticlassAggregator
from reportgen.evaluation.findings import check_multiclass_model, collect_findings
from reportgen.evaluation.multiclass import MulticlassEvaluator
from reportgen.evaluation.multiclass_result import MulticlassEvaluation, MulticlassModel
from reportgen.evaluation.requirements import get_accuracy_goal
from reportgen.evaluation.result import Skill
from reportgen.recommendation.model_selection import classify_difference, select_best_challenger
from reportgen.recommendation.result import (
    Assessment,
    ComparisonResult,
    ModelSelection,
    MulticlassProposal,
    Reason,
    SelectionCriterion,
)
from reportgen.stats.intervals import (
    Z_ONE_SIDED_95,
    Z_TWO_SIDED_95,
    Estimate,
    compute_wald_interval,
    estimate_jackknife_variance,
    widen_interval,
)
from reportgen.stats.multiclass import estimate_kappa_difference
from reportgen.stats.numeric import FloatArray, divide_or_zero

_MIN_EFFECT_SIZE = 0.005


def assess_multiclass_models(evaluator: MulticlassEvaluator) -> Assessment[MulticlassProposal]:
    """Return the facts that the policy needs about the models of `evaluator`."""
    evaluation, champion = evaluator.evaluation, evaluator.evaluation.champion
    selection = _select_model(evaluator.aggregator, evaluation) if evaluation.comparisons else None
    candidate = evaluation.get_model(selection.challenger_name) if selection and selection.is_switch else champion
    proposal = _build_proposal(candidate, get_accuracy_goal(evaluation.settings, champion.requirements), selection)
    return Assessment(
        evaluation=evaluation,
        incumbent=champion,
        incumbent_findings=collect_findings(evaluation, champion, check_multiclass_model),
        status_quo=MulticlassProposal(champion.name, None, None),
        candidate=candidate,
        candidate_findings=collect_findings(evaluation, candidate, check_multiclass_model),
        proposal=proposal,
        reasons=frozenset(item for item, applies in _check_reasons(candidate, proposal, selection).items() if applies),
        model_selection=selection,
    )


def _build_proposal(model: MulticlassModel, goal: float | None, selection: ModelSelection | None) -> MulticlassProposal:
    selective, accuracy = model.detail.selective_classification, model.metrics["accuracy"]
    best_point, point, threshold = selective.best_point if selective else None, None, 0.0 if selective else None
    # With no goal, rejecting predictions is proposed only where there is no model to choose.
    if best_point and best_point.coverage < 1 and (goal or not selection):
        point, threshold = best_point, best_point.min_confidence
    value = accuracy.value or 0
    lower_bound = value - (value - (accuracy.low or 0)) * Z_ONE_SIDED_95 / Z_TWO_SIDED_95
    meets_goal = goal is not None and point is None and (best_point is not None if selective else lower_bound >= goal)
    unmet_requirement = next((requirement for requirement in model.requirements if requirement.met is False), None)
    return MulticlassProposal(model.name, threshold, threshold, goal, meets_goal, point, unmet_requirement)


def _check_reasons(
    model: MulticlassModel, proposal: MulticlassProposal, selection: ModelSelection | None
) -> dict[Reason, bool]:
    """Return whether each reason applies to `proposal`, which runs `model`."""
    goal, unmet, is_switch = proposal.accuracy_goal, proposal.unmet_requirement, bool(selection and selection.is_switch)
    has_remedy = is_switch or proposal.coverage_point is not None
    misses_goal = bool(goal) and not (has_remedy or proposal.meets_goal_unaided)
    misses_requirement = unmet is not None and not (has_remedy or goal)
    return {
        Reason.GOAL_TOO_CLOSE: misses_requirement and unmet is not None and unmet.too_close,
        Reason.GOAL_UNREACHABLE: misses_requirement,
        Reason.AUTOMATION_TOO_CLOSE: misses_goal and not model.metrics["accuracy"].is_below(goal or 0),
        Reason.CANNOT_AUTOMATE: misses_goal,
        Reason.BETTER_MODEL: is_switch,
        Reason.AUTOMATE_CONFIDENT_CASES: proposal.coverage_point is not None,
        Reason.AUTOMATE_ALL_CASES: proposal.meets_goal_unaided,
        Reason.MODELS_TRADE_OFF: selection is not None and selection.result is ComparisonResult.TRADE_OFF,
        Reason.COSTS_UNKNOWN: model.outcomes.incorrect > 0 and not (selection or model.requirements),
    }


def _select_model(aggregator: MulticlassAggregator, evaluation: MulticlassEvaluation) -> ModelSelection:
    """Compare on weighted kappa for ordinal classes, and else on both accuracy and balanced accuracy."""
    champion, *challengers = evaluation.models
    selections = []
    for challenger, comparison in zip(challengers, evaluation.comparisons, strict=False):
        criterion, gain = SelectionCriterion.WEIGHTED_KAPPA, Estimate(None)
        if aggregator.task.ordinal_ranks:
            gain = estimate_kappa_difference(aggregator.aggregate_ordinal_cells(0, challenger.index))
        if gain.value is not None:
            result = classify_difference(gain, len(challengers), _MIN_EFFECT_SIZE)
        else:
            criterion, test = SelectionCriterion.BALANCED_ACCURACY, comparison.decisions
            gain = _estimate_balanced_accuracy_gain(aggregator.aggregate_disagreements(0, challenger.index))
            accuracy_gain = Estimate(test.difference, test.low, test.high).scale_by(-1)
            result = _classify_gains([gain, accuracy_gain], 2 * len(challengers))
        result = _apply_feasibility(result, champion, challenger)
        selections.append(ModelSelection(criterion, challenger.name, result, gain))
    return select_best_challenger(selections, {model.name: _count_met_requirements(model) for model in challengers})


def _count_met_requirements(model: MulticlassModel) -> int:
    return sum(bool(requirement.met) for requirement in model.requirements)


def _classify_gains(gains: list[Estimate], hypothesis_count: int) -> ComparisonResult:
    """Return a win for the model that is significantly better on one of `gains`, and no worse on the others."""
    results = {classify_difference(gain, hypothesis_count, _MIN_EFFECT_SIZE) for gain in gains}
    winners = results - {ComparisonResult.INCONCLUSIVE}
    if len(winners) != 1:
        return ComparisonResult.TRADE_OFF if winners else ComparisonResult.INCONCLUSIVE
    sign = 1 if ComparisonResult.CHALLENGER_BETTER in winners else -1
    is_no_worse = all(sign * (gain.value or 0) > -_MIN_EFFECT_SIZE for gain in gains)
    return winners.pop() if is_no_worse else ComparisonResult.TRADE_OFF


def _apply_feasibility(
    result: ComparisonResult, champion: MulticlassModel, challenger: MulticlassModel
) -> ComparisonResult:
    """Return `result`, unless a lack of skill or a requirement overrules it."""
    has_skill = champion.skill is Skill.BETTER_THAN_CHANCE
    if challenger.skill is not Skill.BETTER_THAN_CHANCE:
        return ComparisonResult.CHAMPION_BETTER if has_skill else ComparisonResult.INCONCLUSIVE
    if has_skill and _count_met_requirements(challenger) < _count_met_requirements(champion):
        return result if result is ComparisonResult.CHAMPION_BETTER else ComparisonResult.CHALLENGER_INFEASIBLE
    champion_value = champion.metrics["balanced_accuracy"].value or 0
    if result is ComparisonResult.CHALLENGER_BETTER or (
        champion.skill is Skill.CHANCE_LEVEL and challenger.metrics["balanced_accuracy"].is_above(champion_value)
    ):
        return ComparisonResult.CHALLENGER_BETTER
    pairs = zip(challenger.requirements, champion.requirements, strict=True)
    fixes_requirement = any(new.met and not new.too_close and not old.met for new, old in pairs)
    return ComparisonResult.ONLY_CHALLENGER_FEASIBLE if fixes_requirement else result


def _estimate_balanced_accuracy_gain(histograms: GroupedHistogram) -> Estimate:
    """Return the challenger's paired gain. `histograms` are keyed by true class and champion correctness."""

    def split_by_class(sums: FloatArray) -> FloatArray:
        """Return, by jackknife group and class: the challenger's wins, its losses, and all cases."""
        cells = sums[..., 0].reshape(-1, 2, sums.shape[1], 2)
        return np.array([cells[:, 0, :, 1], cells[:, 1, :, 0], cells.sum(axis=(1, 3))]).transpose(2, 0, 1)

    def compute_gain(sums: FloatArray) -> FloatArray:
        wins, losses, class_sizes = sums.swapaxes(0, 1)
        return np.asarray(divide_or_zero(wins - losses, class_sizes).sum(axis=1) / (class_sizes > 0).sum(axis=1))

    groups, squared_weights = split_by_class(histograms.weights), split_by_class(histograms.squared_weights).sum(axis=0)
    sizes = groups.sum(axis=0)[2]
    variance = float(divide_or_zero(squared_weights[0] + squared_weights[1], sizes**2).sum() / (sizes > 0).sum() ** 2)
    estimate = compute_wald_interval(float(compute_gain(groups.sum(axis=0, keepdims=True))[0]), variance)
    return widen_interval(estimate, estimate_jackknife_variance(compute_gain, groups) if len(groups) > 1 else None, -1)
