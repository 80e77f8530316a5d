"""The money section: the cost of a binary model against the cost with no model."""

import math
from collections.abc import Mapping, Sequence

from reportgen.charts.chart_types import Line, LineChart, Marker
from reportgen.document.blocks import Block, Cell, Columns, Figure, Paragraph, Section, Table
from reportgen.document.chart_parts import build_count_axis
from reportgen.document.context import create_section
from reportgen.document.phrases import describe_money_range
from reportgen.document.recommendation import join_sentences
from reportgen.document.task_context import BinaryContext
from reportgen.document.tradeoffs import describe_random_baseline, round_costs
from reportgen.evaluation.binary_result import OperatingPoint
from reportgen.i18n.formatter import MessageFormatter
from reportgen.i18n.numbers import format_rounded_count, round_to_two_digits
from reportgen.recommendation.result import RandomBaseline, Reason
from reportgen.settings import Settings
from reportgen.stats.confusion_matrix import BinaryConfusionMatrix
from reportgen.stats.costs import CostBreakdown, find_break_even_factors
from reportgen.stats.curves import Curve

# By the message id of its label: the projected counts and cost of a way to operate.
type _Alternatives = Mapping[str, tuple[BinaryConfusionMatrix, CostBreakdown]]

_BASELINE_LABEL_ID = "no_model_row"
_CURRENT_LABEL_ID = "advice.now"
# For these reasons, the proposal's saving is that of the table's last row.
_REASONS_WITH_SAVING = (Reason.BETTER_MODEL, Reason.BETTER_THRESHOLD, Reason.NO_IMPROVEMENT)


def build_money_section(context: BinaryContext) -> Section | None:
    """Return the costs with no model, now and as proposed, or None if `context` has no costs."""
    cost_saving = context.proposal.cost_saving
    if cost_saving is None:
        return None
    baseline, span, rounded = cost_saving.baseline, context.span, round_costs(context)
    messages = context.bind_messages("money", baseline_phrase=describe_random_baseline(baseline, context.messages))
    alternatives = _list_alternatives(context, baseline)
    costs = [cost for _, cost in alternatives.values()]
    saving = cost_saving.saving if context.basis.reason in _REASONS_WITH_SAVING else None
    saved_amount = rounded.baseline - rounded.proposed
    variant = "saves" if saved_amount > 0 else "loses" if saved_amount < 0 else "even"
    if variant == "saves" and not (cost_saving.is_significant or context.proposes_change):
        variant = "uncertain"
    setting = messages.format("setting", "advised" if context.proposes_change else "now")
    answer = messages.format("answer", variant, amount=abs(saved_amount), span=span.label, setting=setting)
    sentences = []
    if saving and saved_amount > 0 and context.proposes_change:
        sentences.append(describe_money_range(saving.scale_by(span.scale_factor), messages))
    if context.proposes_change:
        sentences.append(messages.format("optimism"))
    sentences.append(_describe_unit_costs(context.settings, messages))
    if saving:
        other = baseline.alternative_cost
        alternative_cost = CostBreakdown(other.positive_loss * span.scale_factor, other.alert_cost * span.scale_factor)
        sentences.append(_describe_cost_sensitivity([alternative_cost, *costs], context.settings, messages))

    columns: list[Block] = [_build_cost_table(context, alternatives, messages)]
    if cost_curve := context.detail.cost_curve:
        columns.append(_build_cost_figure(context, alternatives, cost_curve, messages))
    return create_section("money", messages, answer, [Paragraph(join_sentences(*sentences)), Columns(tuple(columns))])


def _list_alternatives(context: BinaryContext, baseline: RandomBaseline) -> _Alternatives:
    """Return `baseline`, the current operating point and, if it differs, the proposed one."""
    points = {_CURRENT_LABEL_ID: context.proposal.current_point}
    if context.proposes_change:
        points["advice.advised"] = context.proposal.proposed_point
    points = {_BASELINE_LABEL_ID: OperatingPoint(None, baseline.counts, baseline.counts, None, baseline.cost)} | points
    scaled_points = {label_id: context.span.scale_point(point) for label_id, point in points.items()}
    return {
        label_id: (point.projected_counts, point.projected_cost)
        for label_id, point in scaled_points.items()
        if point.projected_cost
    }


def _build_cost_table(context: BinaryContext, alternatives: _Alternatives, messages: MessageFormatter) -> Table:
    rows = [
        (
            messages.format(label_id),
            format_rounded_count(counts.fn),
            format_rounded_count(counts.fp),
            Cell(messages.format_money(cost), tone="strong"),
        )
        for (label_id, (counts, _)), cost in zip(alternatives.items(), round_costs(context)[:3], strict=False)
    ]
    heading_ids = ("cutoffs.missed", "cutoffs.false_alarms", "advice.row_cost")
    return Table.from_rows("", [context.span.heading, *map(messages.format, heading_ids)], rows)


def _describe_unit_costs(settings: Settings, messages: MessageFormatter) -> str:
    return messages.format_parts(
        "prices",
        fixed=not settings.amount,
        amount=bool(settings.amount and not settings.cost_miss),
        both=bool(settings.amount and settings.cost_miss),
        false_alarm=bool(settings.cost_false_alarm),
        action=bool(settings.cost_action),
        success=(settings.success_rate or 1) < 1,
    )


def _describe_cost_sensitivity(costs: Sequence[CostBreakdown], settings: Settings, messages: MessageFormatter) -> str:
    """Return the range of false negative costs in which the last of `costs` stays the lowest, or "" if it has none."""
    min_factor, max_factor = find_break_even_factors(costs[-1], list(costs[:-1]))
    if not min_factor < 1 < max_factor or (not min_factor and math.isinf(max_factor)):
        return ""
    # With --amount, each false negative has its own cost, so the bounds stay factors.
    unit_cost = 1 if settings.amount else settings.cost_miss or 0
    low = round_to_two_digits(min_factor * unit_cost)
    high = None if math.isinf(max_factor) else round_to_two_digits(max_factor * unit_cost)
    if low == high:
        return ""
    variant = "above" if high is None else "below" if not min_factor else "between"
    return messages.format("holds_for_amounts" if settings.amount else "holds", variant, low=low, high=high)


def _build_cost_figure(
    context: BinaryContext, alternatives: _Alternatives, cost_curve: Curve, messages: MessageFormatter
) -> Figure:
    """Return `cost_curve` against the number of alerts, with `alternatives` marked."""
    baseline_cost = alternatives[_BASELINE_LABEL_ID][1].total
    markers = tuple(
        Marker(messages.format(label_id), counts.predicted_positive_count, cost.total, label_id == _CURRENT_LABEL_ID)
        for label_id, (counts, cost) in alternatives.items()
        if label_id != _BASELINE_LABEL_ID
    )
    # Far beyond the best threshold, the cost only rises.
    current_counts, factor = alternatives[_CURRENT_LABEL_ID][0], context.span.scale_factor
    max_alert_count = min(max(current_counts.positives, *(marker.x for marker in markers)) * 3, current_counts.total)
    x_axis = build_count_axis(messages.format("x"), max_alert_count)
    points = [(x * factor, y * factor) for x, y in zip(cost_curve.x, cost_curve.y, strict=True)]
    visible_points = [(x, y) for x, y in points if x <= x_axis.maximum]
    alert_counts, costs = zip(*visible_points, strict=True)
    y_title = messages.format("y", "currency" if context.settings.currency else "plain")
    y_axis = build_count_axis(y_title, max(*costs, baseline_cost, *(marker.y for marker in markers)))
    lines = (
        Line("", alert_counts, costs),
        Line.make_reference(messages.format("no_model_mark"), (0, x_axis.maximum), (baseline_cost, baseline_cost)),
    )
    rounded = round_costs(context)
    alt_text = messages.format("alt", alert_count=markers[-1].x, cost=rounded.proposed, baseline_cost=rounded.baseline)
    return Figure(
        "cost", messages.format("title", span=context.span.label), LineChart(x_axis, y_axis, lines, markers), alt_text
    )
