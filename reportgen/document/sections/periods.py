"""The section "periods": how the results change over the dates in the data (--date)."""

from reportgen.charts import theme
from reportgen.charts.chart_types import Line, LineChart
from reportgen.document.blocks import Block, Cell, Columns, Figure, Paragraph, Section
from reportgen.document.chart_parts import (
    MAX_MARKED_POINTS,
    TIME_SERIES_HEIGHT,
    build_count_axis,
    build_drift_figures,
    build_metric_series_figure,
    build_time_axis,
)
from reportgen.document.context import ReportContext, create_section
from reportgen.document.phrases import TrendDescriber, get_trend_variant
from reportgen.document.sections.groups import build_slices_table
from reportgen.evaluation.result import DateRange, MetricSet
from reportgen.evaluation.trend_result import Trend, TrendVerdict
from reportgen.i18n.formatter import MessageFormatter
from reportgen.i18n.numbers import format_period

MAX_CHARTED_PERIODS = 400
MAX_LISTED_PERIODS = 60


def build_periods_section(context: ReportContext) -> Section | None:
    """Build the trend's description, charts and table, or return None if the data has no dates."""
    evaluation, breakdowns = context.analysis.evaluation, context.model.breakdowns
    dates, trend = evaluation.data.dates, breakdowns.trend
    if not (dates and trend and breakdowns.periods):
        return None
    describer = TrendDescriber(context.messages, dates.period)
    empty_periods = [label for label in dates.period_labels if label not in breakdowns.prediction_distributions]
    messages = context.bind_messages(
        "periods",
        period=dates.period,
        empty_periods=empty_periods,
        partial_periods=dates.partial_periods,
        undated_count=dates.undated_count,
        since=trend.since and describer.describe_time(trend.since),
        max_charted=MAX_CHARTED_PERIODS,
        max_listed=MAX_LISTED_PERIODS,
    )
    paragraphs = [
        describer.describe_changes(trend.changes, is_date_stated=True) if trend.changes else "",
        describer.describe_mix_shift(trend.mix_shift) if trend.mix_shift else "",
        describer.describe_label_delay(trend.label_delay) if trend.label_delay else "",
        describer.describe_changes([trend.base_rate_change])
        if trend.base_rate_change and not trend.label_delay
        else "",
        *map(describer.describe_drift, trend.drifts),
        messages.format("meaning", _get_interpretation_variant(trend, evaluation.metric_set)),
        messages.format("holes", "one" if len(empty_periods) == 1 else "several") if empty_periods else "",
    ]
    blocks: list[Block] = [Paragraph(text) for text in paragraphs if text]

    has_charts = len(dates.period_labels) > 1
    collapsed_charts = []
    if has_charts:
        visible_figures, collapsed_figures = _build_figures(context, trend, dates, messages)
        blocks.append(Columns(visible_figures))
        collapsed_charts = [Columns(collapsed_figures)] if collapsed_figures else []
    legend = messages.format_parts(
        "key",
        shading=has_charts,
        part_weeks=bool(dates.partial_periods) and dates.period == "week",
        part_periods=bool(dates.partial_periods) and dates.period != "week",
        undated=dates.undated_count > 0,
        merged=bool(dates.merged_periods),
        with_undated=dates.includes_undated,
        in_utc=dates.is_utc,
        charts_cut=len(dates.period_labels) > MAX_CHARTED_PERIODS,
        table_cut=len(breakdowns.periods) > MAX_LISTED_PERIODS,
    )
    labeled_periods = [
        (Cell(format_period(label), _describe_period_extent(label, dates, messages)), result)
        for label, result in list(breakdowns.periods.items())[-MAX_LISTED_PERIODS:]
    ]
    table = build_slices_table(context, messages.format("x", dates.period), labeled_periods)
    blocks += [Paragraph(legend, is_small=True), context.build_numbers_details(*collapsed_charts, table)]
    return create_section("periods", messages, messages.format("answer", _get_answer_variant(trend)), blocks)


def _describe_period_extent(label: str, dates: DateRange, messages: MessageFormatter) -> str:
    """Describe the period `label` if it is merged with later ones or is partial, or else return ""."""
    if label in dates.merged_periods:
        return messages.format("through", last=dates.merged_periods[label])
    return messages.format("part") if label in dates.partial_periods else ""


def _get_answer_variant(trend: Trend) -> str:
    """Return the variant of periods.answer. A steady verdict is qualified by any unexplained drift or mix shift."""
    if trend.verdict is TrendVerdict.STEADY and trend.has_unexplained_drift:
        return "drifted"
    return "mix_shift" if trend.verdict is TrendVerdict.STEADY and trend.mix_shift else get_trend_variant(trend)


def _get_interpretation_variant(trend: Trend, metric_set: MetricSet) -> str:
    """Return the variant of periods.meaning, which attributes `trend` to the model, the base rate or both."""
    if trend.verdict in (TrendVerdict.UNCLEAR, TrendVerdict.RECOVERED):
        return get_trend_variant(trend)
    if trend.mix_shift:
        return "mix_shift"
    if not trend.changes:
        if trend.has_unexplained_drift:
            return "drifted"
        return "base_rate" if trend.base_rate_change else "steady"
    if trend.changes[0].metric not in metric_set.compared:
        return trend.changes[0].metric
    if not metric_set.has_base_rate:
        return "unknown"
    return "both" if trend.base_rate_change or trend.label_delay else "model"


def _build_figures(
    context: ReportContext, trend: Trend, dates: DateRange, messages: MessageFormatter
) -> tuple[tuple[Figure, ...], tuple[Figure, ...]]:
    """Return the visible figures (the first, and those that the text refers to) and the collapsed ones."""
    breakdowns = context.model.breakdowns
    labels = dates.period_labels[-MAX_CHARTED_PERIODS:]
    point_names = [format_period(label) + ("*" if label in dates.partial_periods else "") for label in labels]
    x_axis = build_time_axis(messages.format("x", dates.period), point_names)

    results = [breakdowns.periods.get(label) for label in labels]
    metric_figures = {}
    for metric in (*context.evaluation.metric_set.compared, "base_rate"):
        estimates = [result.metrics.get(metric) if result else None for result in results]
        metric_figures[metric] = build_metric_series_figure(metric, "time", x_axis, estimates, messages)

    distributions = [breakdowns.prediction_distributions.get(label) for label in labels]
    drift_figures = build_drift_figures("time", x_axis, distributions, messages)
    case_counts = tuple(distribution.case_count if distribution else 0.0 for distribution in distributions)
    line = Line("", tuple(range(len(labels))), case_counts, theme.TEXT, has_points=len(labels) <= MAX_MARKED_POINTS)
    y_axis = build_count_axis(messages.format("groups.cases"), max(case_counts))
    volume_figure = Figure(
        name="volume",
        title=messages.format("volume_title"),
        chart=LineChart(x_axis, y_axis, (line,), height=TIME_SERIES_HEIGHT),
        alt=messages.format("volume_alt", case_counts=case_counts),
    )

    referenced_figures = [
        *(metric_figures.get(change.metric) for change in trend.changes),
        metric_figures.get(trend.mix_shift.change.metric) if trend.mix_shift else None,
        metric_figures["base_rate"] if trend.base_rate_change or trend.label_delay else None,
        *(drift_figures if trend.has_unexplained_drift else ()),
        volume_figure if not all(case_counts) else None,
    ]
    figures = list(filter(None, [*metric_figures.values(), *drift_figures, volume_figure]))
    visible_figures = [figures[0], *(figure for figure in figures[1:] if figure in referenced_figures)]
    if len(visible_figures) == 1:
        visible_figures = figures[:2]
    return tuple(visible_figures), tuple(figure for figure in figures if figure not in visible_figures)
