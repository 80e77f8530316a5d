"""The mixups section: the confusion matrix of a multiclass model, and its most frequent errors."""

from collections.abc import Sequence

from reportgen.charts.chart_types import Heatmap, HeatmapCell
from reportgen.document.blocks import Block, Cell, Columns, Figure, Paragraph, Row, Section, Table
from reportgen.document.context import create_section
from reportgen.document.task_context import MulticlassContext
from reportgen.evaluation.multiclass_result import MAX_MATRIX_CLASSES, ConfusionPair, MulticlassDetail, OrdinalErrors
from reportgen.i18n.formatter import MessageFormatter, MessageValue
from reportgen.i18n.names import shorten_names
from reportgen.i18n.numbers import format_count, format_percent

_MAX_VISIBLE_PAIRS = 6
# With more classes, the matrix is not repeated as a table.
_MAX_TABLE_CLASSES = 6
# If any label is longer, the columns are numbered.
_MAX_COLUMN_LABEL_LENGTH = 2
# The maximum length of a row label, by the maximum number of rows.
_ROW_LABEL_LENGTHS = {8: 50, 24: 32, MAX_MATRIX_CLASSES: 17}


def build_mixups_section(context: MulticlassContext) -> Section:
    """Return the confusion matrix of the model in `context`, with its largest off-diagonal cells."""
    detail, pairs, messages = context.detail, context.detail.confusion_pairs, context.bind_messages("mixups")
    blocks: list[Block] = []
    if detail.ordinal_errors and pairs:
        blocks.append(Paragraph(_describe_ordinal_errors(context, detail.ordinal_errors, messages)))
    if detail.matrix_classes:
        columns: list[Block] = [_build_matrix_figure(context, messages)]
        if pairs:
            columns.append(_build_pairs_table(context, pairs[:_MAX_VISIBLE_PAIRS], "list_title", messages))
        blocks.append(Columns(tuple(columns)))
    if len(detail.classes) <= _MAX_TABLE_CLASSES:
        blocks.append(context.build_numbers_details(_build_matrix_table(detail, messages)))
    elif remaining_pairs := pairs[_MAX_VISIBLE_PAIRS:]:
        blocks.append(
            context.build_numbers_details(_build_pairs_table(context, remaining_pairs, "more_title", messages))
        )
    if pairs:
        answer = messages.format("answer", "some", **_build_pair_variables(context, pairs[0]))
    else:
        answer = messages.format("answer", "none")
    return create_section("mixups", messages, answer, blocks)


def _build_pair_variables(context: MulticlassContext, pair: ConfusionPair) -> dict[str, MessageValue]:
    return {
        "true_label": pair.true_label,
        "predicted_label": context.get_predicted_name(pair.predicted_label),
        "case_count": pair.case_count,
    }


def _describe_ordinal_errors(context: MulticlassContext, errors: OrdinalErrors, messages: MessageFormatter) -> str:
    messages = messages.bind_values(
        adjacent_count=errors.adjacent_count,
        distant_count=errors.distant_count,
        too_high_count=errors.too_high_count,
        too_low_count=errors.too_low_count,
    )
    has_kappa = context.model.metrics["weighted_kappa"].value is not None
    return messages.format_parts("distances", counts=True, kappa=has_kappa)


def _build_pairs_table(
    context: MulticlassContext, pairs: Sequence[ConfusionPair], title_id: str, messages: MessageFormatter
) -> Table:
    rows = [
        (
            messages.format("pair", **_build_pair_variables(context, pair)),
            format_count(pair.case_count),
            format_percent(pair.share),
        )
        for pair in pairs
    ]
    return Table.from_rows(messages.format(title_id), map(messages.format, ("mix_up", "cases", "share")), rows)


def _compute_matrix_rows(detail: MulticlassDetail) -> list[list[float]]:
    """Return the confusion matrix of `detail.matrix_classes`, with a last column for any other predictions."""
    labels = detail.matrix_classes
    rows = []
    for true_label in labels:
        counts_by_prediction = detail.confusion[true_label]
        other_count = sum(count for label, count in counts_by_prediction.items() if label not in labels)
        rows.append([*(counts_by_prediction.get(label, 0.0) for label in labels), other_count])
    return rows if any(row[-1] for row in rows) else [row[:-1] for row in rows]


def _has_long_label(labels: Sequence[str]) -> bool:
    return any(len(label) > _MAX_COLUMN_LABEL_LENGTH for label in labels)


def _build_heatmap_cells(
    rows: Sequence[Sequence[float]], labels: Sequence[str], messages: MessageFormatter
) -> tuple[HeatmapCell, ...]:
    """Return a cell for each count above 0 in `rows`. `labels` name the rows and the columns."""
    cells = []
    for row_index, counts in enumerate(rows):
        row_total, true_name = sum(counts), messages.shorten_name(labels[row_index])
        for column_index, count in enumerate(counts):
            if not count:
                continue
            count_text, percent_text = format_count(count), format_percent(count / row_total)
            tooltip = f"{true_name} → {messages.shorten_name(labels[column_index])}: {count_text} ({percent_text})"
            cells.append(HeatmapCell(row_index, column_index, count / row_total, (count_text, percent_text), tooltip))
    return tuple(cells)


def _build_matrix_figure(context: MulticlassContext, messages: MessageFormatter) -> Figure:
    detail = context.detail
    labels, rows = detail.matrix_classes, _compute_matrix_rows(detail)
    has_all_classes = len(labels) == len(detail.classes)
    has_other_column = len(rows[0]) > len(labels)
    is_numbered = _has_long_label(labels)
    if is_numbered:
        max_length = next(length for max_rows, length in _ROW_LABEL_LENGTHS.items() if len(labels) <= max_rows)
        display_names = shorten_names(labels, max_length)
        row_labels = tuple(display_names[label] for label in labels)
        column_labels = tuple(str(number) for number in range(1, len(labels) + 1))
    else:
        row_labels = column_labels = tuple(map(messages.shorten_name, labels))
    if has_other_column:
        column_labels += ("*",)
    other_label = messages.format("common.no_answer" if has_all_classes else "others")
    cells = _build_heatmap_cells(rows, [*labels, other_label], messages)
    chart = Heatmap(messages.format("columns"), row_labels, column_labels, cells)
    title = messages.format(
        "matrix_title", "all" if has_all_classes else "mixed_up", row_count=len(labels), class_count=len(detail.classes)
    )
    pair_sentences = [
        messages.format("alt_pair", **_build_pair_variables(context, pair))
        for pair in detail.confusion_pairs[:_MAX_VISIBLE_PAIRS]
    ]
    caption = messages.format_parts(
        "matrix_key",
        rows=True,
        numbers=is_numbered,
        others=has_other_column and not has_all_classes,
        no_answer=has_other_column and has_all_classes,
    )
    return Figure("confusion", title, chart, messages.format("matrix_alt", pair_sentences=pair_sentences), caption)


def _build_matrix_table(detail: MulticlassDetail, messages: MessageFormatter) -> Table:
    matrix_rows = _compute_matrix_rows(detail)
    names = list(map(messages.shorten_name, detail.matrix_classes))
    row_labels = column_labels = names
    if _has_long_label(names):
        row_labels = [messages.format("numbered", name=name, number=number) for number, name in enumerate(names, 1)]
        column_labels = [str(number) for number in range(1, len(names) + 1)]
    head = [messages.format("corner"), *column_labels]
    if len(matrix_rows[0]) > len(names):
        head.append(messages.format("common.no_answer"))
    rows: list[Row] = [
        [label, *(Cell(format_count(count), format_percent(count / sum(counts)) if count else "") for count in counts)]
        for label, counts in zip(row_labels, matrix_rows, strict=True)
    ]
    return Table.from_rows(messages.format("matrix_title", "all"), head, rows)
