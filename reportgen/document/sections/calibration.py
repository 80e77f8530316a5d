"""The calibration section: predicted probabilities against observed rates, and the binary decision curve."""

from reportgen.charts.chart_types import Axis, Line, LineChart, Values
from reportgen.document.blocks import Block, Columns, Figure, Paragraph, Row, Section, Table
from reportgen.document.chart_parts import round_axis_maximum
from reportgen.document.context import ReportContext, build_estimate_variable, create_section
from reportgen.document.phrases import describe_calibration_example
from reportgen.document.task_context import BinaryContext, MulticlassContext
from reportgen.evaluation.binary_result import DecisionCurve
from reportgen.evaluation.calibration import Calibration, is_explained_by_label_delay
from reportgen.evaluation.skill import MIN_CASE_COUNT, get_minority_effective_size
from reportgen.i18n.formatter import MessageFormatter
from reportgen.i18n.numbers import format_count, format_decimal, format_percent
from reportgen.stats.calibration import CALIBRATION_SIGNIFICANCE_LEVEL
from reportgen.stats.curves import Curve

# Below this base rate, the reliability diagram has cube-root axes.
_LOW_BASE_RATE = 0.05
_CUBE_ROOT_TICKS = (0.001, 0.02, 0.1, 0.4, 1.0)
_MAX_MARKED_POINTS = 7


def build_binary_calibration_section(context: BinaryContext) -> Section | None:
    """Return the calibration of the model in `context`, or None if its scores are not probabilities."""
    calibration, decision_curve = context.detail.calibration, context.detail.decision_curve
    if calibration is None or decision_curve is None:
        return None
    messages = _bind_calibration_messages(context, calibration, "calibration")
    introduction = Paragraph(
        messages.format("intro", likely_score="0.2" if context.settings.lower_is_positive else "0.8")
    )
    figures = Columns(
        (
            _build_reliability_figure(calibration, messages, has_cube_root_axes=context.base_rate < _LOW_BASE_RATE),
            _build_decision_curve_figure(decision_curve, context.base_rate, messages),
        )
    )
    number_blocks = (
        _build_reliability_table(context, calibration, messages),
        _build_brier_decomposition_table(context, calibration, messages),
        Paragraph(messages.format("parts", mean_error=calibration.mean_error), is_small=True),
    )
    verdict = _classify_calibration(calibration, get_minority_effective_size(context.counts))
    trend = context.analysis.overall_basis.model.breakdowns.trend
    if verdict in ("off", "close") and is_explained_by_label_delay(context.model, trend):
        verdict = "late"
    blocks: list[Block]
    if verdict == "off":
        blocks = [introduction, figures, context.build_numbers_details(*number_blocks)]
    else:
        blocks = [context.build_details(introduction, figures, *number_blocks)]
    answer = messages.format(f"answer_{verdict}", "skilled" if context.ranks_above_chance else "unskilled")
    return create_section("calibration", messages, answer, blocks)


def build_multiclass_calibration_section(context: MulticlassContext) -> Section | None:
    """Return the confidence calibration of the model in `context`, or None if it has no confidences."""
    calibration, outcomes = context.detail.calibration, context.model.outcomes
    if calibration is None:
        return None
    messages = _bind_calibration_messages(context, calibration, "confidence")
    figure = _build_reliability_figure(calibration, messages)
    table = _build_reliability_table(context, calibration, messages)
    blocks: list[Block] = [Paragraph(messages.format("intro")), Columns((figure, table))]
    if calibration.is_miscalibrated:
        example_bin = calibration.example_bin
        is_underconfident = (example_bin.observed_rate.value or 0) > example_bin.mean_probability
        verdict = "too_modest" if is_underconfident else "too_sure"
    else:
        verdict = _classify_calibration(calibration, min(outcomes.correct, outcomes.incorrect))
        blocks = [context.build_details(*blocks)]
    return create_section("calibration", messages, messages.format("answer", verdict), blocks)


def _bind_calibration_messages(context: ReportContext, calibration: Calibration, namespace: str) -> MessageFormatter:
    return context.bind_messages(
        namespace,
        example=describe_calibration_example(calibration, context.messages, f"{namespace}.example"),
        example_rate=build_estimate_variable(calibration.example_bin.observed_rate),
    )


def _classify_calibration(calibration: Calibration, minority_count: float) -> str:
    """Return the name of the answer for `calibration`, given `minority_count` cases in the rarer class."""
    if calibration.is_miscalibrated:
        return "off"
    if minority_count < MIN_CASE_COUNT:
        return "unsure"
    return "close" if calibration.p_value <= CALIBRATION_SIGNIFICANCE_LEVEL else "fine"


def _build_reliability_table(context: ReportContext, calibration: Calibration, messages: MessageFormatter) -> Table:
    rows = [
        (
            messages.format("calibration.band", low=calibration_bin.lower_bound, high=calibration_bin.upper_bound),
            format_count(calibration_bin.case_count),
            format_percent(calibration_bin.mean_probability),
            context.build_percent_cell(calibration_bin.observed_rate),
        )
        for calibration_bin in calibration.bins
    ]
    return Table.from_rows("", map(messages.format, ("scores", "calibration.cases", "stated", "observed")), rows)


def _build_reliability_figure(
    calibration: Calibration, messages: MessageFormatter, has_cube_root_axes: bool = False
) -> Figure:
    x_axis, y_axis = (
        Axis(title, ticks=_CUBE_ROOT_TICKS, exponent=1 / 3) if has_cube_root_axes else Axis(title)
        for title in map(messages.format, ("stated", "observed"))
    )
    curve = calibration.curve
    lines = (
        Line.make_reference(messages.format("calibration.perfect"), (0, 1), (0, 1)),
        Line(messages.format("calibration.model"), curve.x, curve.y, has_points=len(curve.x) <= _MAX_MARKED_POINTS),
    )
    chart = LineChart(x_axis, y_axis, lines)
    caption = messages.format_parts("caption", line=True, stretched=has_cube_root_axes)
    return Figure("calibration", messages.format("title"), chart, messages.format("calibration.alt"), caption)


def _build_brier_decomposition_table(
    context: BinaryContext, calibration: Calibration, messages: MessageFormatter
) -> Table:
    rows: list[Row] = [
        (messages.format(f"metrics.{name}"), context.build_decimal_cell(context.model.metrics[name]))
        for name in ("brier", "miscalibration", "discrimination")
    ]
    rows.append((messages.format("uncertainty"), format_decimal(calibration.uncertainty)))
    return Table.from_rows(messages.format("parts_title"), map(messages.format, ("part", "value")), rows)


def _build_decision_curve_figure(decision_curve: DecisionCurve, base_rate: float, messages: MessageFormatter) -> Figure:
    max_benefit = min(round_axis_maximum(base_rate), 1)
    min_benefit = -max_benefit / 4
    model_curve, flag_all_curve = decision_curve.model, decision_curve.flag_all
    lines = (
        Line(messages.format("model"), *_clip_curve(model_curve, min_benefit)),
        Line.make_reference(messages.format("baselines.flag_everything"), *_clip_curve(flag_all_curve, min_benefit)),
        Line.make_reference(messages.format("baselines.flag_nothing"), (0, 1), (0, 0)),
    )
    y_axis = Axis(messages.format("benefit_y"), min_benefit, max_benefit)
    chart = LineChart(Axis(messages.format("benefit_x")), y_axis, lines)
    win_count = sum(
        model_benefit > max(flag_all_benefit, 0) + 1e-12
        for model_benefit, flag_all_benefit in zip(model_curve.y, flag_all_curve.y, strict=True)
    )
    alt_text = messages.format("benefit_alt", win_count=win_count, threshold_count=len(model_curve.x))
    return Figure("net_benefit", messages.format("benefit_title"), chart, alt_text, messages.format("benefit_caption"))


def _clip_curve(curve: Curve, min_y: float) -> tuple[Values, Values]:
    """Return the x and y values of `curve` up to the interpolated point where it first falls below `min_y`."""
    stop = next((index for index, value in enumerate(curve.y) if value < min_y), None)
    if not stop:
        return curve.x, curve.y
    fraction = (curve.y[stop - 1] - min_y) / (curve.y[stop - 1] - curve.y[stop])
    crossing_x = curve.x[stop - 1] + fraction * (curve.x[stop] - curve.x[stop - 1])
    return (*curve.x[:stop], crossing_x), (*curve.y[:stop], min_y)
