"""The notes and the table that report the results of --require."""

from collections.abc import Callable
from dataclasses import replace

from reportgen.document.blocks import Cell, Note, Row, Table
from reportgen.document.context import ReportContext
from reportgen.document.phrases import describe_undefined_reason
from reportgen.evaluation.population import PopulationKind
from reportgen.evaluation.requirements import STEADY
from reportgen.evaluation.result import Requirement, UncheckedCause
from reportgen.evaluation.trend_result import TrendVerdict
from reportgen.i18n.formatter import MessageFormatter
from reportgen.i18n.numbers import format_decimal, format_percent
from reportgen.stats.metrics import METRICS

_OPERATOR_VARIANTS = {">=": "at_least", "<=": "at_most", ">": "above", "<": "below"}
# The variants of targets.why_unchecked. An undefined metric has its own reason instead.
_UNCHECKED_VARIANTS: dict[UncheckedCause | None, str] = {
    UncheckedCause.TOO_FEW_CASES: "too_few_cases",
    UncheckedCause.UNVERIFIED_NEGATIVES: "unverified",
    UncheckedCause.LABEL_DELAY: "late_outcomes",
    UncheckedCause.PREDICTION_DRIFT: "drift",
    UncheckedCause.OVERLAPPING_RUNS: "overlap",
    UncheckedCause.TOO_FEW_PERIODS: "too_few_periods",
    UncheckedCause.SETUP_CHANGED: "setup_changed",
    UncheckedCause.HISTORY_DEFECT: "history",
}


def get_metric_formatter(metric: str) -> Callable[..., str]:
    """Return `format_percent` or `format_decimal`, according to the unit of `metric`."""
    return format_percent if METRICS[metric].unit == "percent" else format_decimal


def build_requirement_notes(context: ReportContext) -> list[Note]:
    """Build up to three notes: for the requirements that fail or are unchecked, narrowly pass, and pass."""
    notes_by_tone: dict[str, list[Note]] = {}
    for requirement in context.analysis.requirements:
        build_note = _build_steady_note if requirement.metric == STEADY else build_requirement_note
        note = build_note(context, requirement)
        notes_by_tone.setdefault(note.tone, []).append(note)
    return [_merge_notes(notes) for notes in notes_by_tone.values()]


def _merge_notes(notes: list[Note]) -> Note:
    """Join `notes` under the first one's title. A note with a different title keeps it in the text."""
    texts = [note.text if note.title == notes[0].title else f"{note.title} {note.text}" for note in notes]
    return replace(notes[0], text=" ".join(texts))


def _build_steady_note(context: ReportContext, requirement: Requirement) -> Note:
    messages = context.bind_messages("targets")
    if requirement.met is None:
        cause = messages.format("why_unchecked", _UNCHECKED_VARIANTS[requirement.unchecked_cause])
        return Note(messages.format("unchecked_title"), f"{messages.format('steady', 'unchecked')} {cause}", "serious")
    if all(trend.verdict is TrendVerdict.UNCLEAR for trend in context.analysis.trends):
        return Note(messages.format("first_run_title"), messages.format("steady", "first_run"), "note")
    if requirement.met:
        return Note(messages.format("met_title", "clear"), messages.format("steady", "met"), "good")
    return Note(messages.format("missed_title", "clear"), messages.format("steady", "missed"), "serious")


def build_requirement_note(context: ReportContext, requirement: Requirement) -> Note:
    """Build the note that reports the champion's result on `requirement`, which is a bound on a metric."""
    champion = context.evaluation.champion
    estimate = champion.metrics.get(requirement.metric)

    def format_value(value: float | None) -> str | None:
        return None if value is None else get_metric_formatter(requirement.metric)(value, requirement.bound)

    messages = context.bind_messages("targets", model_name=champion.name)
    messages = messages.bind_values(
        metric_name=messages.format(f"metrics.{requirement.metric}"),
        target=_describe_bound(requirement, messages),
        value=format_value(requirement.value),
    )
    if variant := _UNCHECKED_VARIANTS.get(requirement.unchecked_cause):
        text = f"{messages.format('unchecked', 'unsettled')} {messages.format('why_unchecked', variant)}"
        return Note(messages.format("unchecked_title"), text, "serious")
    if requirement.met is None:
        reason = describe_undefined_reason(estimate.reason if estimate else None, messages)
        text = messages.format("unchecked", "undefined" if estimate else "other_task", reason=reason)
        return Note(messages.format("unchecked_title"), text, "serious")
    if requirement.value_with_missing_predictions is not None:
        text = messages.format("unanswered", strict_value=format_value(requirement.value_with_missing_predictions))
        return Note(messages.format("missed_title", "clear"), text, "serious")

    messages = messages.bind_values(
        low=format_value(requirement.lower_bound), high=format_value(requirement.upper_bound)
    )
    is_met_by_challenger = context.basis.is_challenger and any(
        result.met and result.rule == requirement.rule for result in context.model.requirements
    )
    has_challengers = len(context.evaluation.models) > 1
    text = messages.bind_values(challenger_name=context.model.name).format_parts(
        "result",
        one_model=not has_challengers,
        named_model=has_challengers,
        prevalence=context.basis.population.kind is not PopulationKind.TEST,
        close=requirement.too_close,
        mended=is_met_by_challenger and not requirement.met,
    )
    variant = "close" if requirement.too_close else "clear"
    if not requirement.met:
        return Note(messages.format("missed_title", variant), text, "serious")
    return Note(messages.format("met_title", variant), text, "warning" if requirement.too_close else "good")


def build_requirements_table(context: ReportContext) -> Table | None:
    """Build a table of every model's result on every requirement, or return None if there is no requirement."""
    evaluation = context.evaluation
    if not evaluation.champion.requirements:
        return None
    messages = context.bind_messages("targets")
    labeled_models = [(messages.shorten_name(model.name), model) for model in evaluation.models]
    if context.basis.is_challenger and all(context.model.outcomes != model.outcomes for model in evaluation.models):
        labeled_models.append((messages.format("as_advised", challenger_name=context.model.name), context.model))
    head = [messages.format("comparison.model")]
    for requirement in evaluation.champion.requirements:
        metric_name = messages.format(f"metrics.{requirement.metric}")
        head.append(messages.format("head", metric_name=metric_name, target=_describe_bound(requirement, messages)))
    rows: list[Row] = [
        [label, *(_build_result_cell(requirement, messages) for requirement in model.requirements)]
        for label, model in labeled_models
    ]
    return Table.from_rows(messages.format("table_title"), head, rows)


def _describe_bound(requirement: Requirement, messages: MessageFormatter) -> str:
    """Describe the bound of `requirement`, like "at least 80%"."""
    # The rounded bound forces extra digits if the bound has more than two decimals.
    rounded_bound = round(requirement.bound * 100) / 100
    bound = get_metric_formatter(requirement.metric)(requirement.bound, requirement.value, rounded_bound)
    return messages.format("wanted", _OPERATOR_VARIANTS[requirement.operator], bound=bound)


def _build_result_cell(requirement: Requirement, messages: MessageFormatter) -> Cell:
    if requirement.value is None or requirement.met is None:
        return Cell(messages.format("common.undefined"))
    value = get_metric_formatter(requirement.metric)(requirement.value, requirement.bound)
    return Cell(value, messages.format("cell", "met" if requirement.met else "missed"))
