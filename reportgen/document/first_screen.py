"""The first screen of a report: the order of its blocks, and the text that every task shares."""

from reportgen.document.blocks import Block, Details, Note, Paragraph
from reportgen.document.context import RecommendationText, ReportContext, TaskBlocks
from reportgen.document.findings import describe_finding
from reportgen.document.requirements import build_requirement_notes
from reportgen.document.sections.examples import build_privacy_notice
from reportgen.document.sections.history import build_history_note
from reportgen.i18n.formatter import MessageFormatter
from reportgen.i18n.names import Noun, to_single_line
from reportgen.ingestion.parsing.column_names import EntityType, get_entity_noun, infer_entity_type

MAX_VISIBLE_WARNINGS = 2
# In order of decreasing severity.
_WARNING_TONES = ("serious", "warning")
_IRREGULAR_NOUNS = {"person": "person/people", "child": "child/children"}


def build_first_screen(
    context: ReportContext, recommendation: RecommendationText, task_blocks: TaskBlocks
) -> tuple[Block, ...]:
    """Build the blocks under the verdict: `recommendation`, the top warnings, `task_blocks`, then the other notes."""
    settings, messages = context.settings, context.bind_messages("summary")
    status_notes = [*build_requirement_notes(context), *filter(None, [build_history_note(context)])]
    warnings = [note for note in status_notes if note.tone in _WARNING_TONES]
    minor_notes = []
    for finding in context.analysis.findings:
        if finding.code == recommendation.finding_code:
            continue
        description = describe_finding(finding, context, context.analysis.evaluation)
        note = Note(description.title, description.body, finding.severity)
        if finding.severity == "note" or finding.explained_by:
            minor_notes.append(note)
        else:
            warnings.append(note)
    warnings.sort(key=lambda note: _WARNING_TONES.index(note.tone))

    collapsed_warnings = warnings[MAX_VISIBLE_WARNINGS:]
    collapsed_notes = (*collapsed_warnings, *minor_notes)
    summary = messages.format("more", "worries" if collapsed_warnings else "notes", more=len(collapsed_notes))
    blocks = [
        Note(
            recommendation.title,
            recommendation.text,
            tone="choice",
            label=messages.format("what_to_do"),
            small=recommendation.setting,
            table=task_blocks.change_table,
        ),
        *warnings[:MAX_VISIBLE_WARNINGS],
        Paragraph(to_single_line(settings.note)) if settings.note else None,
        *(note for note in status_notes if note.tone not in _WARNING_TONES),
        build_privacy_notice(context),
        *task_blocks.facts,
        Paragraph(messages.format("weighted"), is_small=True) if settings.weight else None,
        Details(summary, collapsed_notes) if collapsed_warnings or (minor_notes and not settings.brief) else None,
    ]
    return tuple(filter(None, blocks))


def describe_reported_model(context: ReportContext, messages: MessageFormatter, has_basis: bool = False) -> str:
    """State which model the report describes after a recommended switch and, if `has_basis`, for which cases."""
    return messages.format_parts("facts_of", advised=context.basis.is_challenger, basis=has_basis)


def describe_sample_size(context: ReportContext) -> str:
    """Describe the number of cases and of clusters, like "2,000 visits by 200 patients"."""
    provenance, case_count = context.evaluation.data.provenance, context.model.outcomes.total
    cluster, is_repeated = provenance.cluster, provenance.repeat_count > 1
    messages = context.bind_messages("summary", total=case_count, repeats=provenance.repeat_count)
    if cluster is None or (is_repeated and cluster.count >= case_count - 1):
        return messages.format("cases", "repeated" if is_repeated else "plain")
    entity_noun = get_entity_noun(cluster.column)
    unit = None if entity_noun is None else Noun.parse(_IRREGULAR_NOUNS.get(entity_noun, entity_noun))
    if unit is None or unit.one == messages.subject.one:
        return messages.format("cases", "by_column")
    is_person = infer_entity_type(cluster.column) is EntityType.PERSON
    return messages.format("cases", "by_people" if is_person else "by_things", unit=unit)


def describe_date_range(context: ReportContext) -> str:
    """Describe the dates that the rows cover, or return "" if they have none."""
    dates = context.evaluation.data.dates
    if dates is None:
        return ""
    messages = context.bind_messages("summary", first_day=dates.first_day, last_day=dates.last_day)
    return messages.format("dates", "one" if dates.first_day == dates.last_day else "span")
