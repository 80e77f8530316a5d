"""The cutoffs section: a binary model at other thresholds, its cumulative gains, and its score histogram."""

import math
from collections.abc import Mapping, Sequence

from reportgen.charts import theme
from reportgen.charts.chart_types import Axis, Line, LineChart, Marker
from reportgen.document.blocks import (
    Bar,
    Cell,
    Columns,
    Details,
    Explorer,
    Figure,
    Paragraph,
    Row,
    Section,
    Stop,
    Table,
)
from reportgen.document.chart_parts import build_count_axis, build_percent_axis
from reportgen.document.context import build_counts_variable, create_section
from reportgen.document.task_context import BinaryContext
from reportgen.document.tradeoffs import describe_cost_ratio_optimum, describe_tradeoff, round_costs
from reportgen.evaluation.binary_result import OperatingPoint, ScoreAnalysis
from reportgen.i18n.formatter import MessageFormatter
from reportgen.i18n.numbers import format_count, format_percent, format_rounded_count, format_score, round_count
from reportgen.recommendation.result import CostRatioOptimum, Reason

_CURRENT_LABEL_ID = "advice.now"
_PROPOSED_LABEL_ID = "advice.advised"
# The section's answer describes the first sample point with this recall, which is about 9 in 10.
_MIN_EXAMPLE_RECALL = 0.86
# A stop with more would make the bars of the other stops too short to read.
_MAX_FALSE_POSITIVES_PER_POSITIVE = 6
_MIN_STOP_COUNT = 3


def build_cutoffs_section(context: BinaryContext) -> Section | None:
    """Return the threshold explorers for the model in `context`, or None if it has no scores."""
    scores = context.detail.scores
    if not scores:
        return None
    messages = context.bind_messages("cutoffs", basis=context.span.heading)
    labeled_points = _get_labeled_points(context)
    alert_explorer = _build_alert_explorer(context, scores.sample_points, labeled_points, messages)
    is_projected = bool(context.detail.metrics_at_prevalence)
    trailing_blocks = [
        Paragraph(messages.format("common.projected"), is_small=True) if is_projected else None,
        _build_gains_details(context, scores),
        _build_scores_details(context, scores, labeled_points, messages),
    ]
    if context.basis.reason is Reason.COSTS_UNKNOWN and context.proposal.cost_ratio_optima:
        blocks = (
            _build_cost_explorer(context, messages),
            Details(messages.format("other_numbers"), (alert_explorer,)),
            *filter(None, trailing_blocks),
        )
        return Section("cutoffs", messages.format("question_open"), messages.format("answer_open"), blocks)
    answer = _describe_high_recall_point(context, scores, messages)
    return create_section("cutoffs", messages, answer, [alert_explorer, *trailing_blocks])


def _get_labeled_points(context: BinaryContext) -> dict[str, OperatingPoint]:
    """Return the reported model's current and proposed operating points, by the message id of their label."""
    if context.basis.is_challenger:
        return {_PROPOSED_LABEL_ID: context.detail.operating_point}
    points = {_CURRENT_LABEL_ID: context.proposal.current_point}
    if context.basis.reason is Reason.BETTER_THRESHOLD:
        points[_PROPOSED_LABEL_ID] = context.proposal.proposed_point
    return points


def _describe_high_recall_point(context: BinaryContext, scores: ScoreAnalysis, messages: MessageFormatter) -> str:
    """Return the false positives at a recall of at least `_MIN_EXAMPLE_RECALL`, and above the current one."""
    sample_counts = [point.projected_counts for point in scores.sample_points]
    min_tp = max(_MIN_EXAMPLE_RECALL * sample_counts[-1].positives, context.projected_counts.tp * (1 + 1e-9))
    example_counts = next((counts for counts in sample_counts if counts.tp >= min_tp), sample_counts[-1])
    example_counts = example_counts.scale_classes(context.span.scale_factor, context.span.scale_factor)
    if example_counts.positives and example_counts.negatives:
        variant = "at_a_price" if example_counts.fp else "freely"
    else:
        variant = "no_negatives" if example_counts.positives else "no_positives"
    return messages.format(
        "answer", variant, point_counts=build_counts_variable(example_counts), span=context.span.label
    )


def _build_cost_explorer(context: BinaryContext, messages: MessageFormatter) -> Explorer:
    """Return an explorer with the best threshold for each ratio of the two error costs."""
    optima = context.proposal.cost_ratio_optima
    stops: list[Stop] = []
    rows: list[Row] = []
    for index, optimum in enumerate(optima):
        ratio, threshold, counts = (
            optimum.cost_ratio,
            optimum.point.threshold,
            context.span.scale_point(optimum.point).projected_counts,
        )
        label = format_count(ratio) if ratio >= 1 else messages.format("fraction", denominator=1 / ratio)
        title, text = _describe_cost_stop(context, optimum, messages)
        setting = messages.format("team", threshold=threshold)
        stops.append(Stop(label, text, (), index == len(optima) // 2, title, setting))
        heading = Cell(label, messages.format("at", threshold=threshold))
        rows.append([heading, *map(format_rounded_count, (counts.predicted_positive_count, counts.tp, counts.fp))])
    head = map(messages.format, ("miss_costs", "alerts", "caught", "false_alarms"))
    table = Table.from_rows(context.span.heading, head, rows)
    return Explorer(messages.format("cost_prompt"), tuple(stops), table, "cost")


def _describe_cost_stop(
    context: BinaryContext, optimum: CostRatioOptimum, messages: MessageFormatter
) -> tuple[str, str]:
    """Return the title and text that compare `optimum` with the current operating point."""
    current_point = context.proposal.current_point
    if optimum.point == current_point:
        return messages.format("then", "keep"), messages.format("no_clear_gain")
    span = context.span
    title = messages.format("then", "move", **describe_cost_ratio_optimum(optimum, current_point, span, messages))
    return title, describe_tradeoff(current_point, optimum.point, span, messages)


def _select_explorer_points(
    sample_points: Sequence[OperatingPoint], labeled_points: Sequence[OperatingPoint]
) -> list[OperatingPoint]:
    """Return one point for each rounded alert count, in ascending order. `labeled_points` take precedence."""
    max_fp = max(
        _MAX_FALSE_POSITIVES_PER_POSITIVE * labeled_points[0].projected_counts.positives,
        *(point.projected_counts.fp for point in labeled_points),
    )
    readable_points = [
        point
        for index, point in enumerate(sample_points)
        if index < _MIN_STOP_COUNT or point.projected_counts.fp <= max_fp
    ]
    points_by_alert_count = {
        round_count(point.projected_counts.predicted_positive_count): point
        for point in (*readable_points, *labeled_points)
    }
    return [points_by_alert_count[alert_count] for alert_count in sorted(points_by_alert_count)]


def _build_alert_explorer(
    context: BinaryContext,
    sample_points: Sequence[OperatingPoint],
    labeled_points: Mapping[str, OperatingPoint],
    messages: MessageFormatter,
) -> Explorer:
    """Return an explorer over the number of alerts, whose bars all share one scale."""
    sample_points = list(map(context.span.scale_point, sample_points))
    labeled_points = {label_id: context.span.scale_point(point) for label_id, point in labeled_points.items()}
    points = _select_explorer_points(sample_points, list(labeled_points.values()))
    max_bar_count = max(max(point.projected_counts.to_confusion_counts()[:3]) for point in points) or 1
    selected_point = list(labeled_points.values())[-1]
    costs = round_costs(context) if context.proposal.cost_saving else None
    stops, rows = [], []
    for point in points:
        counts = point.projected_counts
        label_ids = [label_id for label_id, labeled_point in labeled_points.items() if labeled_point == point]
        label = messages.format(label_ids[0]) if label_ids else ""
        cost = None
        if costs and point.projected_cost:
            is_proposed = _PROPOSED_LABEL_ID in label_ids
            cost = costs.proposed if is_proposed else round(point.projected_cost.total, costs.precision)
        bars = tuple(
            Bar(messages.format(name), format_rounded_count(count), count / max_bar_count, name)
            for name, count in (("caught", counts.tp), ("missed", counts.fn), ("false_alarms", counts.fp))
        )
        stops.append(
            Stop(
                label=format_rounded_count(counts.predicted_positive_count),
                text=_describe_operating_point(point, cost, messages),
                bars=bars,
                is_chosen=point == selected_point,
                title=label and f"{label}.",
                small="" if point.threshold is None else messages.format("team", threshold=point.threshold),
            )
        )
        rows.append(_build_operating_point_row(point, label, messages))
    head = map(messages.format, ("alerts", "caught", "false_alarms", "right", "cutoff"))
    table = Table.from_rows(context.span.heading, head, rows)
    return Explorer(messages.format("prompt"), tuple(stops), table, "alerts")


def _describe_operating_point(point: OperatingPoint, cost: float | None, messages: MessageFormatter) -> str:
    counts = point.projected_counts
    has_alerts = bool(counts.predicted_positive_count)
    messages = messages.bind_values(point_counts=build_counts_variable(counts), cost=cost)
    return messages.format_parts(
        "stop",
        no_alerts=not has_alerts,
        only_false_alarms=has_alerts and not counts.positives,
        rates=has_alerts and bool(counts.positives),
        cost=cost is not None,
    )


def _build_operating_point_row(point: OperatingPoint, label: str, messages: MessageFormatter) -> Row:
    counts = point.projected_counts
    precision = counts.compute_metric("precision")
    return [
        Cell(format_rounded_count(counts.predicted_positive_count), label),
        format_rounded_count(counts.tp),
        format_rounded_count(counts.fp),
        messages.format("baselines.no_alerts") if precision is None else format_percent(precision),
        messages.format("own_labels") if point.threshold is None else format_score(point.threshold),
    ]


def _build_gains_details(context: BinaryContext, scores: ScoreAnalysis) -> Details | None:
    """Return the cumulative gains chart and lift table, or None if `scores` has no gains."""
    gains, curve, counts = scores.cumulative_gains, scores.gains_curve, context.projected_counts
    if not (gains and curve):
        return None
    target_list_size = min(counts.positives, counts.total / 4)
    example = min(gains, key=lambda gain: abs(math.log(gain.list_size / target_list_size)))
    messages = context.bind_messages(
        "gains", list_size=example.list_size, recall=example.recall, chance_recall=example.list_size / counts.total
    )
    max_list_size = curve.x[-1]
    lines = (
        Line(messages.format("model"), curve.x, curve.y, theme.POSITIVE),
        Line.make_reference(messages.format("random"), (0, max_list_size), (0, max_list_size / counts.total)),
    )
    marker = Marker(messages.format("marker"), example.list_size, example.recall)
    x_axis = build_count_axis(messages.format("x"), max_list_size)
    chart = LineChart(x_axis, Axis(messages.format("y")), lines, (marker,), height=240)
    figure = Figure("gains", messages.format("title"), chart, messages.format("alt"), messages.format("caption"))
    rows = [
        (
            format_count(gain.list_size),
            Cell(format_count(gain.true_positive_count), format_percent(gain.recall)),
            messages.format("lift", lift=gain.lift),
        )
        for gain in gains
    ]
    table = Table.from_rows("", map(messages.format, ("checked", "found", "against_random")), rows)
    variant = "skilled" if context.ranks_above_chance else "unskilled"
    introduction = Paragraph(f"{messages.format('answer', variant)} {messages.format('intro', variant)}")
    return Details(messages.format("question"), (introduction, Columns((figure, table))))


def _build_scores_details(
    context: BinaryContext,
    scores: ScoreAnalysis,
    labeled_points: Mapping[str, OperatingPoint],
    messages: MessageFormatter,
) -> Details:
    figures = [_build_histogram_figure(scores, messages)]
    if scores.recall_by_threshold:
        figures.append(_build_threshold_figure(scores, labeled_points, messages))
    introduction = Paragraph(messages.format("intro", "downward" if context.settings.lower_is_positive else "upward"))
    blocks = introduction, Columns(tuple(figures)), _build_histogram_table(scores, messages)
    return Details(messages.format("scores_summary"), blocks)


def _build_score_axis(title: str, scores: ScoreAnalysis) -> Axis:
    minimum, maximum = scores.bin_edges[0], scores.bin_edges[-1]
    return Axis(title, minimum, maximum, ".4~s" if max(abs(minimum), abs(maximum)) >= 1e5 else ",.10~r")


def _build_histogram_figure(scores: ScoreAnalysis, messages: MessageFormatter) -> Figure:
    """Return the score histogram of each class, normalized to a sum of 1."""
    class_histograms = [
        (messages.format("positives"), scores.positive_counts, theme.POSITIVE, (1, 0)),
        (messages.format("negatives"), scores.negative_counts, theme.NEGATIVE, (5, 2)),
    ]
    lines = []
    for label, bin_counts, color, dash in class_histograms:
        if total := sum(bin_counts):
            # A step line needs a value at the last edge too.
            proportions = tuple(count / total for count in (*bin_counts, bin_counts[-1]))
            band = (0.0,) * len(proportions), proportions
            lines.append(Line(label, scores.bin_edges, proportions, color, dash, "step-after", band))
    y_axis = build_percent_axis(messages.format("scores_y"), max(max(line.y) for line in lines))
    if (edge := scores.threshold_edge) is not None:
        lines.insert(0, Line.make_reference(messages.format("cutoff"), (edge, edge), (0, y_axis.maximum)))
    chart = LineChart(_build_score_axis(messages.format("score"), scores), y_axis, tuple(lines))
    title, alt_text, caption = map(messages.format, ("scores_title", "scores_alt", "scores_caption"))
    return Figure("scores", title, chart, alt_text, caption)


def _build_threshold_figure(
    scores: ScoreAnalysis, labeled_points: Mapping[str, OperatingPoint], messages: MessageFormatter
) -> Figure:
    """Return recall and precision against the threshold, with markers for `labeled_points`."""
    recall_curve, precision_curve = scores.recall_by_threshold, scores.precision_by_threshold
    assert recall_curve and precision_curve
    x_axis = _build_score_axis(messages.format("cutoff"), scores)
    markers = tuple(
        Marker(
            messages.format(label_id),
            point.threshold,
            point.counts.compute_metric("recall") or 0,
            is_filled=label_id == _CURRENT_LABEL_ID,
        )
        for label_id, point in labeled_points.items()
        if point.threshold is not None and x_axis.minimum <= point.threshold <= x_axis.maximum
    )
    lines = (
        Line(messages.format("caught"), recall_curve.x, recall_curve.y, theme.POSITIVE),
        Line(messages.format("right"), precision_curve.x, precision_curve.y, dash=(5, 2)),
    )
    chart = LineChart(x_axis, Axis(messages.format("share")), lines, markers)
    first_counts, last_counts = scores.sample_points[0].projected_counts, scores.sample_points[-1].projected_counts
    alt_text = messages.format(
        "trade_alt",
        min_recall=first_counts.tp / first_counts.positives,
        max_recall=last_counts.tp / last_counts.positives,
    )
    return Figure("cutoffs", messages.format("trade_title"), chart, alt_text, messages.format("trade_caption"))


def _build_histogram_table(scores: ScoreAnalysis, messages: MessageFormatter) -> Table:
    edges = [f"{edge:.6g}" for edge in scores.bin_edges]
    # Unless scores are probabilities, the first and last bins are unbounded.
    outer_variants = {} if scores.is_probability else {0: "first", len(edges) - 2: "last"}
    rows = []
    for index, class_counts in enumerate(zip(scores.positive_counts, scores.negative_counts, strict=True)):
        if any(class_counts):
            label = messages.format("bin", outer_variants.get(index, "inner"), low=edges[index], high=edges[index + 1])
            rows.append((label, *map(format_count, class_counts)))
    return Table.from_rows("", map(messages.format, ("score", "positives", "negatives")), rows)
