"""The axes, lines and time series charts that several sections share."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from reportgen.charts import theme
from reportgen.charts.chart_types import Axis, IntervalRow, Line, LineChart
from reportgen.charts.labels import estimate_text_width
from reportgen.document.blocks import Figure
from reportgen.i18n.formatter import MessageFormatter
from reportgen.i18n.names import shorten_names
from reportgen.stats.curves import Curve, PredictionDistribution
from reportgen.stats.intervals import Estimate, compute_wilson_interval

METRIC_COLORS = {"recall": theme.POSITIVE, "base_rate": theme.POSITIVE, "false_positive_rate": theme.NEGATIVE}
TIME_SERIES_HEIGHT = 200
# A longer series is drawn as a line with no point markers.
MAX_MARKED_POINTS = 30
_MAX_LINE_LABEL_LENGTH = 26
_AXIS_MAXIMUM_MANTISSAS = (1, 1.2, 1.5, 2, 3, 4, 5, 6, 8, 10)
# In pixels.
_TIME_AXIS_WIDTH = 230
_TICK_LABEL_GAP = 8


def build_series_lines(curves: Mapping[str, Curve | None], interpolation: str = "linear") -> list[Line]:
    """Build a labeled line with its own color and dash pattern for each of `curves`, skipping None."""
    labels = shorten_names(curves, _MAX_LINE_LABEL_LENGTH)
    lines = []
    for index, (name, curve) in enumerate(curves.items()):
        if curve:
            color = theme.SERIES[index % len(theme.SERIES)]
            dash = theme.DASHES[index % len(theme.DASHES)]
            lines.append(Line(labels[name], curve.x, curve.y, color, dash, interpolation))
    return lines


def round_axis_maximum(value: float) -> float:
    """Return the smallest round number that is at least `value`, or 1 if `value` is not positive."""
    if not value > 1e-12:
        return 1.0
    magnitude = 10.0 ** math.floor(math.log10(value))
    candidates = (mantissa * magnitude for mantissa in _AXIS_MAXIMUM_MANTISSAS)
    return next(candidate for candidate in candidates if candidate >= value * (1 - 1e-9))


def build_percent_axis(title: str, max_value: float) -> Axis:
    """Build an axis from 0 to 100%, or to just above `max_value` if that is at most 50%."""
    return Axis(title, maximum=1.0 if max_value > 0.5 else round_axis_maximum(max_value))


def build_count_axis(title: str, max_value: float) -> Axis:
    """Build an axis for counts up to `max_value`, with SI prefixes for large ones."""
    return Axis(title, maximum=round_axis_maximum(max_value), format=".4~s" if max_value >= 10_000 else ",.10~r")


def build_time_axis(title: str, point_names: Sequence[str]) -> Axis:
    """Build an axis over `point_names` (at least two), labeling the first, the last and as many others as fit."""
    label_width = max(map(estimate_text_width, point_names)) + _TICK_LABEL_GAP
    tick_count = min(max(int(_TIME_AXIS_WIDTH // label_width), 2), len(point_names))
    last_index = len(point_names) - 1
    ticks = tuple(round(index * last_index / (tick_count - 1)) for index in range(tick_count))
    tick_labels = tuple(point_names[tick] for tick in ticks)
    return Axis(title, 0, last_index, ",.10~r", ticks, tick_labels, point_names=tuple(point_names))


def describe_intervals(rows: Sequence[IntervalRow], messages: MessageFormatter) -> str:
    """Return the text alternative of an interval chart with `rows`."""
    return " ".join(
        messages.format("classes.alt", label=row.label, value=row.value, low=row.lower_bound, high=row.upper_bound)
        for row in rows
    )


def build_metric_series_figure(
    metric: str,
    series_name: str,
    x_axis: Axis,
    estimates: Sequence[Estimate | None],
    messages: MessageFormatter,
    break_indices: Sequence[int] = (),
) -> Figure | None:
    """Plot the `estimates` of `metric` with their confidence band, or return None if none is defined.

    `series_name` is "time" or "runs". The line is interrupted before each index in `break_indices`.
    """
    defined_estimates = [estimate for estimate in estimates if estimate and estimate.value is not None]
    if not defined_estimates:
        return None
    max_value = max(estimate.high or 0 for estimate in defined_estimates)
    y_axis = build_percent_axis(messages.format(f"groups.{metric}_head"), max_value)
    title = messages.format(f"metrics.{metric}")
    alt = messages.format("periods.alt", title=title, values=[estimate.value for estimate in defined_estimates])
    color = METRIC_COLORS.get(metric, theme.MODEL)
    chart = _build_series_chart(x_axis, y_axis, estimates, color, break_indices, messages)
    return Figure(f"{metric} over {series_name}", title, chart, alt)


def build_drift_figures(
    series_name: str,
    x_axis: Axis,
    distributions: Sequence[PredictionDistribution | None],
    messages: MessageFormatter,
    break_indices: Sequence[int] = (),
) -> tuple[Figure, ...]:
    """Plot the predicted positive rate and the score quantiles of `distributions`, where they are known."""
    positive_rates = [
        compute_wilson_interval(distribution.positive_rate, distribution.case_count)
        if distribution and distribution.positive_rate is not None
        else None
        for distribution in distributions
    ]
    figures = (
        build_metric_series_figure("flagged_share", series_name, x_axis, positive_rates, messages, break_indices),
        _build_score_quantile_figure(series_name, x_axis, distributions, messages, break_indices),
    )
    return tuple(filter(None, figures))


def _build_score_quantile_figure(
    series_name: str,
    x_axis: Axis,
    distributions: Sequence[PredictionDistribution | None],
    messages: MessageFormatter,
    break_indices: Sequence[int],
) -> Figure | None:
    """Plot the median score, with a band from the 10th to the 90th percentile. Return None if scores never vary."""
    sign = -1 if messages.settings.lower_is_positive else 1
    quantiles: list[Estimate | None] = []
    for distribution in distributions:
        if distribution and distribution.quantiles:
            median, low, high = map(distribution.get_quantile, (0.5, 0.1, 0.9))
            quantiles.append(Estimate(median, low, high).scale_by(sign))
        else:
            quantiles.append(None)
    bounds = [bound or 0 for estimate in quantiles if estimate for bound in (estimate.low, estimate.high)]
    if not bounds or min(bounds) >= max(bounds):
        return None
    medians = [estimate.value for estimate in quantiles if estimate]
    minimum = 0 if 0 <= min(bounds) < max(bounds) / 2 else min(bounds)
    maximum = max(bounds) if minimum else round_axis_maximum(max(bounds))
    y_axis = Axis(messages.format("periods.score"), minimum, maximum, ",.3~r")
    if not minimum and max(median or 0 for median in medians) < maximum / 10:
        # A power scale keeps small medians readable.
        y_axis = replace(y_axis, ticks=(0, maximum / 100, maximum / 10, maximum / 2, maximum), exponent=0.4)
    return Figure(
        name=f"scores over {series_name}",
        title=messages.format("periods.scores_title"),
        chart=_build_series_chart(x_axis, y_axis, quantiles, theme.MODEL, break_indices, messages),
        alt=messages.format("periods.scores_alt", values=medians),
        caption=messages.format("periods.scores_key"),
    )


def _build_series_chart(
    x_axis: Axis,
    y_axis: Axis,
    estimates: Sequence[Estimate | None],
    color: str,
    break_indices: Sequence[int],
    messages: MessageFormatter,
) -> LineChart:
    """Build a line with a band from `estimates`, split at undefined values and at `break_indices`."""
    segments: list[list[tuple[int, float, float, float]]] = [[]]
    for index, estimate in enumerate(estimates):
        if index in break_indices or estimate is None or estimate.value is None:
            segments.append([])
        if estimate and estimate.value is not None:
            segments[-1].append((index, estimate.value, estimate.low or 0, estimate.high or 0))
    lines = []
    for segment in filter(None, segments):
        indices, values, lower_bounds, upper_bounds = zip(*segment, strict=True)
        has_points = len(estimates) <= MAX_MARKED_POINTS or len(indices) == 1
        lines.append(Line("", indices, values, color, band=(lower_bounds, upper_bounds), has_points=has_points))
    for index in break_indices:
        label = messages.format("history.break") if index == break_indices[-1] else ""
        lines.append(Line.make_reference(label, (index - 0.5, index - 0.5), (y_axis.minimum, y_axis.maximum)))
    return LineChart(x_axis, y_axis, tuple(lines), height=TIME_SERIES_HEIGHT)
