"""Assembly of the Document, the verdict and the text of the JSON result, from a context and its task's layout."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

from reportgen import __version__
from reportgen.document.blocks import Block, Document, Figure, Paragraph, Section, find_figures
from reportgen.document.context import Layout, ReportContext, describe_pooled_negative
from reportgen.document.findings import describe_finding
from reportgen.document.first_screen import build_first_screen
from reportgen.document.phrases import TREND_VERDICT_VARIANTS, TrendDescriber, describe_undefined_reason
from reportgen.document.recommendation import describe_recommendation
from reportgen.document.sections.comparison import describe_comparison_verdict
from reportgen.environment import get_current_time
from reportgen.evaluation.findings import MIN_EXCLUDED_SHARE
from reportgen.evaluation.trend_result import ExclusionCause, TrendVerdict
from reportgen.i18n.names import to_single_line
from reportgen.recommendation.result import Action
from reportgen.serialization import ResultText

# With these actions, the model's own result matters more than which model wins.
_BLOCKING_ACTIONS = (Action.CHECK_DATA, Action.TEST_MORE, Action.DO_NOT_USE)
# With several models, the question of any other section names the model that it describes.
_MODEL_INDEPENDENT_SECTIONS = ("comparison", "history", "methods")
# These cover every row, even where the recommendation excludes some periods.
_WHOLE_FILE_SECTIONS = ("groups", "spots", "periods", "history", "folds", "examples", "methods")
_SECTIONS_OVER_TIME = ("periods", "history")


def build_document[TaskContext: ReportContext](
    context: TaskContext, layout: Layout[TaskContext], on_figure: Callable[[Figure], object] | None = None
) -> Document:
    """Build the report for `context` with `layout`.

    `on_figure` is called with each figure as soon as its section is built, so that rendering can start early.
    """

    def emit_figures(blocks: Iterable[Block]) -> None:
        if on_figure:
            for figure in find_figures(blocks):
                on_figure(figure)

    settings = context.settings
    lead = build_first_screen(context, describe_recommendation(context, layout), layout.build_task_blocks(context))
    emit_figures(lead)
    sections, overall_context = [], context
    if context.basis.excluded_periods:
        overall_context = replace(context, analysis=replace(context.analysis, basis=context.analysis.overall_basis))
    section_names = () if settings.brief else settings.sections or layout.section_builders
    for name in section_names:
        build_section = layout.section_builders.get(name)
        section_context = overall_context if name in _WHOLE_FILE_SECTIONS else context
        if build_section and (section := build_section(section_context)):
            sections.append(_add_model_name(_add_basis_label(section, context), section_context))
            emit_figures(section.blocks)
    source = context.evaluation.data.provenance.source
    messages = context.bind_messages("summary", version=__version__, today=get_current_time().date(), source=source)
    return Document(
        title=to_single_line(settings.title or "") or messages.format("title"),
        scope=layout.describe_scope(overall_context),
        verdict=describe_verdict(context, layout),
        lead=lead,
        sections=tuple(sections),
        contents=messages.format("contents"),
        footer=messages.format("footer", "file" if source else "frame"),
    )


def _add_basis_label(section: Section, context: ReportContext) -> Section:
    """Return `section` with a note that it covers the whole file, if the basis of `context` does not."""
    is_whole_file = section.anchor in _WHOLE_FILE_SECTIONS and section.anchor not in _SECTIONS_OVER_TIME
    if not (is_whole_file and context.basis.excluded_periods):
        return section
    label = Paragraph(context.messages.format("summary.whole_test"), is_small=True)
    return replace(section, blocks=(label, *section.blocks))


def _add_model_name(section: Section, context: ReportContext) -> Section:
    """Return `section` with the reported model's name in its question, if it could be about another model."""
    if not context.evaluation.comparisons or section.anchor in _MODEL_INDEPENDENT_SECTIONS:
        return section
    question = context.bind_messages("comparison").format("about_reference", question=section.question)
    return replace(section, question=question)


def describe_verdict[TaskContext: ReportContext](context: TaskContext, layout: Layout[TaskContext]) -> str:
    """Return the headline for `context`, with a caveat if predictions are missing or performance has changed."""
    model_selection = context.basis.model_selection
    if model_selection and context.analysis.recommendation.action not in _BLOCKING_ACTIONS:
        headline = describe_comparison_verdict(context, model_selection)
    else:
        headline = layout.describe_verdict(context)
    provenance = context.evaluation.data.provenance
    missing_count = provenance.excluded_row_counts.get("no_prediction", 0)
    missing_share = missing_count / (provenance.rows_used + missing_count)
    if missing_share <= MIN_EXCLUDED_SHARE:
        return f"{headline} {_describe_trend_caveat(context)}".strip()
    variant = "several" if context.evaluation.comparisons else "one"
    return f"{headline} {context.messages.format('summary.of_those_answered', variant, share=missing_share)}"


def _describe_trend_caveat(context: ReportContext) -> str:
    """State which periods the headline covers, if it omits some or averages over a change; or else return ""."""
    dates, messages = context.analysis.evaluation.data.dates, context.messages.bind_namespace("summary")
    if dates is None:
        return ""
    describe_time, labels = TrendDescriber(messages, dates.period).describe_time, dates.period_labels
    if excluded := context.basis.excluded_periods:
        if {exclusion.cause for exclusion in excluded} != {ExclusionCause.BEFORE_CHANGE}:
            return messages.format("some_periods")
        first_index = max(labels.index(exclusion.last) for exclusion in excluded) + 1
        return messages.format("since_then", since=describe_time(labels[first_index]))
    trend = context.model.breakdowns.trend
    if not (trend and trend.since) or trend.verdict is TrendVerdict.RECOVERED:
        return ""
    return messages.format("averaged", TREND_VERDICT_VARIANTS[trend.verdict], since=describe_time(trend.since))


def build_result_text[TaskContext: ReportContext](context: TaskContext, layout: Layout[TaskContext]) -> ResultText:
    """Return all the text that the JSON result needs for `context`, without building any section."""
    recommendation = describe_recommendation(context, layout)
    descriptions = [
        describe_finding(finding, context, context.analysis.evaluation) for finding in context.analysis.findings
    ]
    return ResultText(
        verdict=describe_verdict(context, layout),
        recommendation_title=recommendation.title,
        recommendation_text=recommendation.text,
        finding_texts=[(description.title, description.text) for description in descriptions],
        describe_reason=partial(describe_undefined_reason, messages=context.messages),
        negative_label=describe_pooled_negative(context.evaluation.data, context.messages),
        no_prediction_label=context.messages.format("common.no_answer"),
    )
