"""The outcomes section: the confusion matrix of a binary classifier."""

from reportgen.document.blocks import Cell, Row, Section, Table
from reportgen.document.context import create_section
from reportgen.document.task_context import BinaryContext
from reportgen.i18n.numbers import format_count


def build_outcomes_section(context: BinaryContext) -> Section:
    """Return the confusion matrix of the model in `context`, with row and column totals."""
    counts, messages = context.counts, context.bind_messages("outcomes")
    rows: list[Row] = [
        (
            messages.format("positives"),
            Cell(format_count(counts.tp), messages.format("caught"), "positive"),
            Cell(format_count(counts.fn), messages.format("missed"), "positive"),
            format_count(counts.positives),
        ),
        (
            messages.format("negatives"),
            Cell(format_count(counts.fp), messages.format("false_alarms"), "negative"),
            Cell(format_count(counts.tn), messages.format("left_alone"), "negative"),
            format_count(counts.negatives),
        ),
        (
            messages.format("total"),
            format_count(counts.predicted_positive_count),
            format_count(counts.fn + counts.tn),
            format_count(counts.total),
        ),
    ]
    title = messages.format("common.basis", "test") if context.detail.metrics_at_prevalence else ""
    table = Table.from_rows(title, map(messages.format, ("really", "flagged", "not_flagged", "total")), rows)
    if counts.fn:
        error_types = "both" if counts.fp else "misses"
    else:
        error_types = "false_alarms" if counts.fp else "none"
    return create_section("outcomes", messages, messages.format("answer", error_types), [table])
