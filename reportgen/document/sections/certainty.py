"""The certainty section: a multiclass model's accuracy against coverage, if only confident predictions count."""

import math

from reportgen.charts.chart_types import Axis, Line, LineChart, Marker
from reportgen.document.blocks import Cell, Figure, Section, Table
from reportgen.document.context import create_section
from reportgen.document.task_context import MulticlassContext
from reportgen.i18n.formatter import MessageFormatter
from reportgen.i18n.numbers import format_count, format_percent, format_score
from reportgen.stats.curves import Curve


def build_certainty_section(context: MulticlassContext) -> Section | None:
    """Return the accuracy-coverage curve of the model in `context`, or None if it has no confidences."""
    selective = context.detail.selective_classification
    if not selective:
        return None
    sample_points = selective.sample_points
    example = context.proposal.coverage_point or (sample_points[len(sample_points) // 2] if sample_points else None)
    if example is None:
        return None
    messages = context.bind_messages("certainty", coverage=example.coverage, accepted_accuracy=example.accuracy.value)
    points_by_coverage = {point.coverage: point for point in (*sample_points, example)}
    rows = [
        (
            Cell(format_percent(point.coverage), format_count(point.accepted_count)),
            format_score(point.min_confidence),
            context.build_percent_cell(point.accuracy),
        )
        for point in sorted(points_by_coverage.values(), key=lambda point: point.coverage)
    ]
    table = Table.from_rows("", map(messages.format, ("handled", "at_least", "right")), rows)
    blocks = _build_coverage_figure(context, selective.curve, messages), context.build_numbers_details(table)
    return create_section("certainty", messages, messages.format("answer"), blocks)


def _build_coverage_figure(context: MulticlassContext, curve: Curve, messages: MessageFormatter) -> Figure:
    markers = [Marker(messages.format("advice.now"), 1, context.model.metrics["accuracy"].value or 0)]
    if point := context.proposal.coverage_point:
        label = messages.format("advice.advised")
        markers.append(Marker(label, point.coverage, point.accuracy.value or 0, is_filled=False))
    # Accuracy varies near 100%, so the axis starts at the tenth below its minimum.
    min_accuracy = min(curve.y)
    axis_minimum = min(math.floor(min_accuracy * 10 - 0.1) / 10, 0.9) if min_accuracy > 0.1 else 0
    x_axis, y_axis = Axis(messages.format("x")), Axis(messages.format("y"), minimum=axis_minimum)
    chart = LineChart(x_axis, y_axis, (Line("", curve.x, curve.y),), tuple(markers), height=240)
    return Figure("certainty", messages.format("title"), chart, messages.format("alt"), messages.format("caption"))
