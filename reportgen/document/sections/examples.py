"""The section "examples": rows that the model got wrong (--examples)."""

from itertools import groupby

from reportgen.document.blocks import Block, Paragraph, Section, Table
from reportgen.document.context import ReportContext, create_section, describe_pooled_negative
from reportgen.evaluation.result import ErrorType, Example
from reportgen.i18n.formatter import MessageFormatter
from reportgen.i18n.names import to_single_line, truncate_text

MAX_CELL_LENGTH = 200
_ERROR_TYPE_VARIANTS = {
    ErrorType.FALSE_NEGATIVE: "miss",
    ErrorType.FALSE_POSITIVE: "false_alarm",
    ErrorType.MISCLASSIFICATION: "mix_up",
}


def build_examples_section(context: ReportContext) -> Section | None:
    """Build one table of examples for each kind of error, or return None without --examples."""
    examples = context.analysis.examples
    if examples is None:
        return None
    messages = context.bind_messages("examples")
    if not examples:
        return create_section("examples", messages, messages.format("answer", "none"), ())
    blocks: list[Block] = [Paragraph(messages.format_parts("intro", labels=True, show=not context.settings.show))]
    groups = groupby(examples, lambda example: (example.error_type, example.true_label, example.predicted_label))
    for (error_type, true_label, predicted_label), group in groups:
        title = messages.format(
            "title",
            _ERROR_TYPE_VARIANTS[error_type],
            true_label=_describe_label(true_label, error_type, context),
            predicted_label=_describe_label(predicted_label, error_type, context),
        )
        rows = [_build_example_row(number, example, messages) for number, example in enumerate(group, 1)]
        blocks.append(Table.from_rows(title, (), rows, is_prose=True))
    answer = messages.format("answer", "first" if examples[0].score is None else "surest")
    return create_section("examples", messages, answer, blocks)


def build_privacy_notice(context: ReportContext) -> Paragraph | None:
    """Build the first screen's warning that the report contains rows of the data, or return None if it does not."""
    settings = context.settings
    is_section_included = not settings.brief and (not settings.sections or "examples" in settings.sections)
    if not (context.analysis.examples and is_section_included):
        return None
    return Paragraph(context.messages.format("examples.notice"), is_small=True)


def _describe_label(label: str | None, error_type: ErrorType, context: ReportContext) -> str:
    """Return `label`, or the text that None stands for in an example of `error_type`."""
    if label is not None:
        return label
    if error_type is ErrorType.MISCLASSIFICATION:
        return context.messages.format("common.no_answer")
    return describe_pooled_negative(context.evaluation.data, context.messages)


def _build_example_row(number: int, example: Example, messages: MessageFormatter) -> tuple[str, str]:
    if example.score is None:
        variant = "number"
    else:
        variant = "confidence" if example.error_type is ErrorType.MISCLASSIFICATION else "score"
    cells = []
    for column, value in example.cells.items():
        text = truncate_text(to_single_line(value), MAX_CELL_LENGTH) or messages.format("empty")
        cells.append(messages.format("cell", name=column, text=text))
    heading = messages.format("heading", variant, number=number, score=example.score)
    return heading, " · ".join(cells) or messages.format("nothing_shown")
