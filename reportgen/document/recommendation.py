"""The text of the recommendation: the reasons that all tasks share, and the periods that it leaves out."""

from dataclasses import replace

from reportgen.document.context import Layout, RecommendationText, ReportContext
from reportgen.document.findings import describe_finding
from reportgen.document.phrases import TrendDescriber
from reportgen.evaluation.result import Requirement
from reportgen.evaluation.trend_result import ExclusionCause
from reportgen.i18n.formatter import MessageFormatter
from reportgen.recommendation.result import ComparisonResult, Reason

# The variants of advice.rival, comparison.verdict and comparison.luck.
COMPARISON_VARIANTS = {
    ComparisonResult.CHALLENGER_BETTER: "rival",
    ComparisonResult.ONLY_CHALLENGER_FEASIBLE: "only_rival_obeys",
    ComparisonResult.TRADE_OFF: "trade",
    ComparisonResult.CURVES_CROSS: "crossing",
    ComparisonResult.INCONCLUSIVE: "unclear",
    ComparisonResult.CHALLENGER_INFEASIBLE: "rival_breaks_a_limit",
    ComparisonResult.CHAMPION_BETTER: "first",
}
_BLOCKING_TITLE_IDS = {Reason.SKILL_UNDETERMINED: "advice.test_more", Reason.NO_SKILL: "advice.guessing"}
_SHARED_MESSAGE_IDS = {
    Reason.PERFORMANCE_DEGRADED: "trends.find_out",
    Reason.REQUIREMENT_UNMET: "advice.target_unmet",
    Reason.REQUIREMENT_NEEDS_DATA: "advice.target_needs_data",
    Reason.REQUIREMENT_UNVERIFIABLE: "advice.target_unverifiable",
}
_EXCLUSION_VARIANTS = {
    ExclusionCause.TEMPORARY_DEGRADATION: "recovered",
    ExclusionCause.BEFORE_CHANGE: "changed",
    ExclusionCause.LABEL_DELAY: "late",
}


def describe_recommendation[TaskContext: ReportContext](
    context: TaskContext, layout: Layout[TaskContext]
) -> RecommendationText:
    """Return the text of the recommendation in `context`. `layout` words the reasons that depend on the task."""
    recommendation = context.analysis.recommendation
    if recommendation.blocking_finding:
        description = _describe_blocking_finding(context)
    elif message_id := _SHARED_MESSAGE_IDS.get(recommendation.reason):
        description = RecommendationText(*map(context.messages.format, (f"{message_id}_title", message_id)))
    else:
        description = layout.describe_recommendation(context)
    if not recommendation.excluded_periods or recommendation.reason in _SHARED_MESSAGE_IDS:
        return description
    return replace(description, text=f"{description.text} {_describe_excluded_periods(context)}")


def describe_requirement(requirement: Requirement, messages: MessageFormatter) -> str:
    """Return a verb phrase for what `requirement` demands, such as "catch 90% of frauds"."""
    if requirement.metric in ("recall", "precision", "accuracy") and ">" in requirement.operator:
        return messages.format("advice.need", requirement.metric, bound=requirement.bound)
    return messages.format("advice.need", "other", metric_name=messages.format(f"metrics.{requirement.metric}"))


def join_sentences(*sentences: str) -> str:
    """Join the non-empty `sentences` with spaces."""
    return " ".join(filter(None, sentences))


def bind_advice_messages(context: ReportContext) -> MessageFormatter:
    """Return the formatter for advice.toml, with the names of the proposed model and the challenger in `context`."""
    basis = context.basis
    selection = basis.model_selection
    messages = context.messages.bind_namespace(
        "advice", model_name=basis.proposal.model_name, challenger=selection.challenger_name if selection else None
    )
    return messages.bind_values(model_phrase=messages.format("it", "named" if selection else "only"))


def _describe_blocking_finding(context: ReportContext) -> RecommendationText:
    """Return the text for a recommendation that a data fault or a lack of skill has decided."""
    recommendation, messages = context.analysis.recommendation, context.messages
    blocking_finding, quoted_finding = recommendation.blocking_finding, recommendation.quoted_finding
    assert blocking_finding and quoted_finding
    if recommendation.reason is Reason.DATA_FAULT:
        title = messages.format("advice.check_data", blocking_finding.code)
    else:
        title = messages.format(_BLOCKING_TITLE_IDS[recommendation.reason])
    text = describe_finding(quoted_finding, context, context.analysis.evaluation).text
    if blocking_finding.model is not recommendation.assessment.incumbent:
        text = messages.format("advice.about_rival", model_name=blocking_finding.model.name, text=text)
    return RecommendationText(title, text, finding_code=quoted_finding.code)


def _describe_excluded_periods(context: ReportContext) -> str:
    """Return sentences on which periods the recommendation leaves out: the latest range for each cause."""
    dates, messages = context.analysis.evaluation.data.dates, context.messages
    assert dates
    labels, describer = dates.period_labels, TrendDescriber(messages, dates.period)
    exclusions = sorted(context.analysis.recommendation.excluded_periods, key=lambda exclusion: exclusion.last)
    sentences = []
    for exclusion in {exclusion.cause: exclusion for exclusion in exclusions}.values():
        next_label = labels[min(labels.index(exclusion.last) + 1, len(labels) - 1)]
        is_single_dip = exclusion.cause is ExclusionCause.TEMPORARY_DEGRADATION and exclusion.first == exclusion.last
        variant = "lapse" if is_single_dip else _EXCLUSION_VARIANTS[exclusion.cause]
        first, last, after = map(describer.describe_time, (exclusion.first, exclusion.last, next_label))
        sentences.append(messages.format("trends.basis", variant, first=first, last=last, after=after))
        if exclusion.degradation:
            sentences.append(describer.describe_change(exclusion.degradation, "then"))
    return " ".join(sentences)
