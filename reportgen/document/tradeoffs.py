"""Phrases and rounded costs that compare two operating points of a binary model."""

import math
from typing import NamedTuple

from reportgen.document.task_context import BinaryContext, ReportingSpan
from reportgen.evaluation.binary_result import OperatingPoint
from reportgen.i18n.formatter import MessageFormatter
from reportgen.i18n.numbers import MIN_WHOLE_MONEY_AMOUNT, round_count
from reportgen.recommendation.result import CostRatioOptimum, RandomBaseline


class RoundedCosts(NamedTuple):
    """The costs for a span with no model, now, and as proposed, where the last is corrected for optimism."""

    baseline: float
    current: float
    proposed: float
    # The number of decimal digits of each, as for round().
    precision: int


def round_costs(context: BinaryContext) -> RoundedCosts:
    """Return the costs in `context` rounded to one unit, so that every saving that is stated is their difference.

    The unit leaves two significant digits in each cost, and in the saving that the recommendation states.
    """
    proposal, factor = context.proposal, context.span.scale_factor
    assert proposal.cost_saving and proposal.current_point.projected_cost
    baseline, current = proposal.cost_saving.baseline.cost.total, proposal.current_point.projected_cost.total
    saving, proposed = baseline - current, current
    if context.proposes_change and proposal.gain:
        saving = proposal.gain.value or 0
        proposed = max(current - saving, 0)
    amounts = [abs(amount) * factor for amount in (baseline, current, proposed, saving) if abs(amount) > 1e-9]
    precision = min(1 - math.floor(math.log10(min(amounts, default=1))), 6)
    if min(amounts, default=0) >= 1 and max(amounts) >= MIN_WHOLE_MONEY_AMOUNT:
        precision = min(precision, 0)
    baseline, current, proposed = (float(round(cost * factor, precision)) for cost in (baseline, current, proposed))
    return RoundedCosts(baseline, current, proposed, precision)


def compute_count_changes(before: OperatingPoint, after: OperatingPoint, span: ReportingSpan) -> tuple[int, int]:
    """Return the changes in true and false positives per `span` from `before` to `after`, each end rounded first."""
    old_counts, new_counts, factor = before.projected_counts, after.projected_counts, span.scale_factor
    return (
        round_count(new_counts.tp * factor) - round_count(old_counts.tp * factor),
        round_count(new_counts.fp * factor) - round_count(old_counts.fp * factor),
    )


def describe_tradeoff(
    before: OperatingPoint,
    after: OperatingPoint,
    span: ReportingSpan,
    messages: MessageFormatter,
    message_id: str = "advice.means",
) -> str:
    """Return a sentence on how true and false positives per `span` change from `before` to `after`."""

    def describe_change(phrase_id: str, change: int) -> str:
        direction = "more" if change > 0 else "fewer" if change < 0 else "same"
        return messages.format(phrase_id, direction, change=abs(change))

    true_positive_change, false_positive_change = compute_count_changes(before, after, span)
    return messages.format(
        message_id,
        span=span.label,
        true_positive_phrase=describe_change("advice.catches", true_positive_change),
        false_positive_phrase=describe_change("advice.alarms", false_positive_change),
    )


def describe_cost_ratio_optimum(
    optimum: CostRatioOptimum, current_point: OperatingPoint, span: ReportingSpan, messages: MessageFormatter
) -> dict[str, str]:
    """Return the message variables that word the cost ratio of `optimum`, and its alerts against `current_point`."""
    cost_ratio = optimum.cost_ratio
    costlier_error = "even" if cost_ratio == 1 else "miss" if cost_ratio > 1 else "alarm"
    proposed_alert_count = optimum.point.projected_counts.predicted_positive_count
    alerts_phrase = messages.format(
        "advice.alerts_instead",
        "some" if proposed_alert_count else "none",
        span=span.label,
        current_alerts=current_point.projected_counts.predicted_positive_count * span.scale_factor,
        proposed_alerts=proposed_alert_count * span.scale_factor,
    )
    return {
        "cost_phrase": messages.format("advice.cost_of_a_miss", costlier_error, ratio=cost_ratio),
        "alerts_phrase": alerts_phrase,
    }


def describe_random_baseline(baseline: RandomBaseline, messages: MessageFormatter) -> str:
    """Return a phrase for what `baseline` flags, such as "flagging nothing"."""
    share = baseline.flagged_share
    variant = "nothing" if not share else "everything" if share == 1 else "random"
    return messages.format("money.flagging", variant, share=share)
