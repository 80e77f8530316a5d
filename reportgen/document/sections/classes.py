"""The classes section: the one-vs-rest metrics of each class of a multiclass model, and their averages."""

from collections.abc import Sequence

from reportgen.charts import theme
from reportgen.charts.chart_types import Axis, IntervalChart, IntervalRow, LineChart
from reportgen.document.blocks import Block, Cell, Columns, Details, Figure, Paragraph, Row, Section, Table
from reportgen.document.chart_parts import build_series_lines, describe_intervals
from reportgen.document.context import create_section
from reportgen.document.task_context import MulticlassContext
from reportgen.evaluation.multiclass_result import MulticlassDetail
from reportgen.i18n.formatter import MessageFormatter
from reportgen.i18n.numbers import format_count, format_percent

_MAX_CHART_CLASSES = 8
_MAX_VISIBLE_ROWS = 10
_MAX_TABLE_ROWS = 100
_MAX_LISTED_LABELS = 5
_CLASS_METRICS = ("recall", "precision", "f1")
_CLINICAL_CLASS_METRICS = ("recall", "true_negative_rate", "precision")


def build_weakest_classes_figure(context: MulticlassContext) -> Figure:
    """Return the recall of the weakest classes in `context`, with confidence intervals, against overall accuracy."""
    detail, messages = context.detail, context.bind_messages("classes")
    recalls = {label: detail.classes[label].metrics["recall"] for label in detail.weakest_classes[:_MAX_CHART_CLASSES]}
    intervals = [
        IntervalRow(messages.shorten_name(label), recall.value or 0, recall.low or 0, recall.high or 0)
        for label, recall in recalls.items()
    ]
    rows = tuple(sorted(intervals, key=lambda row: row.value))
    accuracy = context.model.metrics["accuracy"].value or 0
    x_axis = Axis(messages.format("x"), ticks=(0, 0.5, 1))
    chart = IntervalChart(x_axis, rows, accuracy, messages.format("overall"), theme.MODEL)
    title = messages.format("title", "weakest" if len(detail.weakest_classes) > _MAX_CHART_CLASSES else "all")
    return Figure("classes", title, chart, describe_intervals(rows, messages), messages.format("caption"))


def build_classes_section(context: MulticlassContext) -> Section:
    """Return the metrics of each class in `context`, lowest recall first."""
    detail, metrics, messages = context.detail, context.model.metrics, context.bind_messages("classes")
    labels = _sort_labels_by_recall(detail)
    blocks: list[Block] = [
        _build_classes_table(context, labels[:_MAX_VISIBLE_ROWS], messages),
        Paragraph(messages.format("key", context.settings.terms), is_small=True),
    ]
    if len(labels) > _MAX_VISIBLE_ROWS:
        variant = "weakest" if len(labels) > _MAX_TABLE_ROWS else "all"
        summary = messages.format("the_rest", variant, max_row_count=_MAX_TABLE_ROWS, class_count=len(labels))
        table = _build_classes_table(context, labels[_MAX_VISIBLE_ROWS:_MAX_TABLE_ROWS], messages)
        blocks.append(Details(summary, (table,)))
    balanced_accuracy, accuracy = metrics["balanced_accuracy"].value or 0, metrics["accuracy"].value or 0
    variant = "same" if format_percent(balanced_accuracy) == format_percent(accuracy) else "different"
    blocks.append(
        Paragraph(messages.format("averages", variant, balanced_accuracy=balanced_accuracy, accuracy=accuracy))
    )
    if detail.top_k:
        blocks.append(Paragraph(messages.format("top_k", top_k=detail.top_k)))
    blocks.append(_build_technical_details(context, labels, messages))
    return create_section("classes", messages, _describe_recall_range(detail, labels, messages), blocks)


def _sort_labels_by_recall(detail: MulticlassDetail) -> list[str]:
    """Return the class labels in `detail` by ascending recall, with those whose recall is undefined last."""
    recalls = {label: result.metrics["recall"].value for label, result in detail.classes.items()}
    return sorted(recalls, key=lambda label: (recalls[label] is None, recalls[label] or 0))


def _describe_recall_range(detail: MulticlassDetail, sorted_labels: Sequence[str], messages: MessageFormatter) -> str:
    class_results = (detail.classes[label] for label in sorted_labels)
    recalls = [result.metrics["recall"].value for result in class_results if result.outcomes.positives]
    variant = "varied" if recalls[0] != recalls[-1] else "equal" if len(recalls) > 1 else "one"
    return messages.format("answer", variant, min_recall=recalls[0], max_recall=recalls[-1])


def _build_classes_table(context: MulticlassContext, labels: Sequence[str], messages: MessageFormatter) -> Table:
    is_clinical = context.settings.terms == "clinical"
    metric_names = _CLINICAL_CLASS_METRICS if is_clinical else _CLASS_METRICS
    rows: list[Row] = []
    for label in labels:
        result, confusion_note = context.detail.classes[label], ""
        if top_confusion := context.detail.top_confusions.get(label):
            predicted_label = context.get_predicted_name(top_confusion.predicted_label)
            confusion_note = messages.format("taken_for", predicted_label=predicted_label)
        rows.append(
            (
                Cell(messages.shorten_name(label), confusion_note),
                format_count(result.outcomes.positives),
                *(context.build_percent_cell(result.metrics[name]) for name in metric_names),
            )
        )
    heading_ids = [f"clinical.{name}" if is_clinical else name for name in metric_names]
    return Table.from_rows("", map(messages.format, ("name", "cases", *heading_ids)), rows)


def _build_technical_details(
    context: MulticlassContext, sorted_labels: Sequence[str], messages: MessageFormatter
) -> Details:
    """Return the macro and weighted averages, and the precision-recall curves of the weakest classes."""
    detail, metrics = context.detail, context.model.metrics
    rows: list[Row] = [
        (
            messages.format(average),
            *(context.build_percent_cell(metrics[f"{average}_{name}"]) for name in _CLASS_METRICS),
        )
        for average in ("macro", "weighted")
    ]
    blocks: list[Block] = [Table.from_rows("", map(messages.format, ("average", *_CLASS_METRICS)), rows)]
    if zero_division_note := _describe_undefined_classes(detail, sorted_labels, messages):
        blocks.append(Paragraph(zero_division_note, is_small=True))
    if detail.precision_recall_curves:
        blocks.append(Columns((_build_curves_figure(detail, messages), Paragraph(messages.format("curves_caption")))))
    summary = messages.format("technical", "curves" if detail.precision_recall_curves else "averages")
    return Details(summary, tuple(blocks))


def _describe_undefined_classes(
    detail: MulticlassDetail, sorted_labels: Sequence[str], messages: MessageFormatter
) -> str:
    """Return which classes count as 0 in the averages because precision or recall is undefined, or "" if none do."""
    unpredicted_labels = [
        label for label in sorted_labels if not detail.classes[label].outcomes.predicted_positive_count
    ]
    absent_labels = [label for label, result in detail.classes.items() if not result.outcomes.positives]
    if not (unpredicted_labels or absent_labels):
        return ""
    messages = messages.bind_values(
        unpredicted_labels=_format_label_list(unpredicted_labels, messages),
        absent_labels=_format_label_list(absent_labels, messages),
    )
    return messages.format_parts(
        "counted_as_zero", never_answered=bool(unpredicted_labels), never_true=bool(absent_labels), why=True
    )


def _format_label_list(labels: Sequence[str], messages: MessageFormatter) -> str:
    omitted_count = len(labels) - _MAX_LISTED_LABELS
    variant = "first" if omitted_count > 0 else "all"
    return messages.format("some_names", variant, labels=labels[:_MAX_LISTED_LABELS], omitted_count=omitted_count)


def _build_curves_figure(detail: MulticlassDetail, messages: MessageFormatter) -> Figure:
    lines = tuple(build_series_lines(detail.precision_recall_curves, "step-before"))
    chart = LineChart(Axis(messages.format("curves.recall")), Axis(messages.format("curves_y")), lines)
    class_sentences = [
        messages.format(
            "curve_area", class_label=label, average_precision=detail.classes[label].metrics["average_precision"].value
        )
        for label in detail.precision_recall_curves
    ]
    alt_text = messages.format("curves_alt", class_sentences=class_sentences)
    return Figure("class_curves", messages.format("curves_title"), chart, alt_text)
