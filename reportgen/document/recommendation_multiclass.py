"""The text of a recommendation about a multiclass classifier."""

from reportgen.document.context import RecommendationText, build_estimate_variable
from reportgen.document.recommendation import (
    COMPARISON_VARIANTS,
    bind_advice_messages,
    describe_requirement,
    join_sentences,
)
from reportgen.document.task_context import MulticlassContext
from reportgen.i18n.formatter import MessageFormatter
from reportgen.recommendation.result import Reason, SelectionCriterion


def describe_multiclass_recommendation(context: MulticlassContext) -> RecommendationText:
    """Return the text of the recommendation, where the basis of `context` is the one that it was decided on."""
    coverage_point = context.proposal.coverage_point
    messages = bind_advice_messages(context).bind_values(
        accuracy_goal=context.proposal.accuracy_goal, accuracy=context.model.metrics["accuracy"].value
    )
    title, text = _describe_reason(context, messages)
    setting = (
        messages.format("setting", "confidence", threshold=coverage_point.min_confidence) if coverage_point else ""
    )
    return RecommendationText(title, text, setting)


def _describe_reason(context: MulticlassContext, messages: MessageFormatter) -> tuple[str, str]:
    """Return the title and the text for the recommendation's reason."""
    proposal, selection, outcomes = context.proposal, context.basis.model_selection, context.model.outcomes
    unmet_goal = describe_requirement(proposal.unmet_requirement, messages) if proposal.unmet_requirement else ""
    match context.analysis.recommendation.reason:
        case Reason.BETTER_MODEL:
            text = join_sentences(_describe_gain(context, messages), _describe_challenger_automation(context, messages))
            return messages.format("switch", "plain"), text
        case Reason.AUTOMATE_CONFIDENT_CASES:
            assert proposal.coverage_point
            title = messages.format("accept", coverage=proposal.coverage_point.coverage)
            return title, _describe_coverage_point(context, messages, is_addition=False)
        case Reason.AUTOMATE_ALL_CASES:
            return messages.format("automate_all"), messages.format("surely_right")
        case Reason.AUTOMATION_TOO_CLOSE:
            goal_phrase = messages.format("need", "accuracy", bound=proposal.accuracy_goal)
            return messages.format("test_more"), messages.format("too_close", goal_phrase=goal_phrase)
        case Reason.CANNOT_AUTOMATE:
            return messages.format("never_alone"), messages.format("cannot_automate_goal")
        case Reason.GOAL_TOO_CLOSE:
            return messages.format("test_more"), messages.format("too_close", goal_phrase=unmet_goal)
        case Reason.GOAL_UNREACHABLE:
            return messages.format("improve_first"), messages.format("cannot", "as_it_is", goal_phrase=unmet_goal)
        case Reason.MODELS_TRADE_OFF:
            assert selection
            better_on_rare_classes = "rival" if (selection.gain.value or 0) > 0 else "first"
            return messages.format("name_the_classes"), messages.format("class_trade", better_on_rare_classes)
        case Reason.COSTS_UNKNOWN:
            error_rate = outcomes.incorrect / outcomes.total
            return messages.format("name_the_checking"), messages.format("check_by_hand", error_rate=error_rate)
        case _:
            return messages.format("keep"), _describe_no_improvement(context, messages)


def _describe_gain(context: MulticlassContext, messages: MessageFormatter) -> str:
    """Return how the challenger improves on the champion: in distant ordinal errors, or in accuracy."""
    selection, champion = context.basis.model_selection, context.evaluation.champion
    if not (selection and selection.criterion is SelectionCriterion.WEIGHTED_KAPPA):
        return messages.format("classes_gain", champion_accuracy=champion.metrics["accuracy"].value)
    challenger_errors, champion_errors = context.detail.ordinal_errors, champion.detail.ordinal_errors
    assert challenger_errors and champion_errors
    return messages.format(
        "grades_gain",
        distant_count=challenger_errors.distant_count,
        champion_distant_count=champion_errors.distant_count,
    )


def _describe_challenger_automation(context: MulticlassContext, messages: MessageFormatter) -> str:
    """Return how far the challenger can work without review, or "" if there is no accuracy goal."""
    proposal = context.proposal
    if proposal.coverage_point:
        return _describe_coverage_point(context, messages, is_addition=True)
    if not proposal.accuracy_goal:
        return ""
    return messages.format("surely_right" if proposal.meets_goal_unaided else "cannot_automate_goal")


def _describe_coverage_point(context: MulticlassContext, messages: MessageFormatter, is_addition: bool) -> str:
    """Return the accuracy of the accepted predictions. With `is_addition`, it includes their coverage."""
    point = context.proposal.coverage_point
    assert point
    messages = messages.bind_values(coverage=point.coverage, accepted_accuracy=build_estimate_variable(point.accuracy))
    return messages.format_parts("accepting", also=is_addition, result=True, goal=bool(context.proposal.accuracy_goal))


def _describe_no_improvement(context: MulticlassContext, messages: MessageFormatter) -> str:
    selection, requirements = context.basis.model_selection, context.model.requirements
    if selection:
        return messages.format("rival", COMPARISON_VARIANTS[selection.result])
    if requirements and all(requirement.met for requirement in requirements):
        return messages.format("targets_met", requirement_count=len(requirements))
    return messages.format("no_reason", "plain" if context.model.outcomes.incorrect else "flawless")
