"""Phrases and sentences that findings, sections and the recommendation share."""

from collections.abc import Sequence

from reportgen.evaluation.calibration import MIN_CASES_FOR_PERCENTAGE, Calibration
from reportgen.evaluation.result import DataSummary, ErrorSlice, GroupDisparity, SliceCondition
from reportgen.evaluation.trend_result import (
    DriftKind,
    LabelDelay,
    LabelDelaySignal,
    MetricChange,
    MixShift,
    PredictionDrift,
    Trend,
    TrendVerdict,
    UnclearCause,
)
from reportgen.i18n.formatter import MessageFormatter
from reportgen.i18n.numbers import format_percent, round_to_two_digits
from reportgen.stats.intervals import Estimate

TREND_VERDICT_VARIANTS = {
    TrendVerdict.STEADY: "steady",
    TrendVerdict.WORSE: "worse",
    TrendVerdict.BETTER: "better",
    TrendVerdict.TRADED: "traded",
    TrendVerdict.RECOVERED: "recovered",
    TrendVerdict.UNCLEAR: "unclear",
}
UNCLEAR_CAUSE_VARIANTS = {
    UnclearCause.TOO_FEW_POINTS: "too_few",
    UnclearCause.LABEL_DELAY: "late_outcomes",
    UnclearCause.OVERLAPPING_RUNS: "overlap",
    UnclearCause.SETUP_CHANGED: "broken",
}
LABEL_DELAY_VARIANTS = {LabelDelaySignal.FEWER_POSITIVES: "fewer_positives", LabelDelaySignal.MISSING_LABELS: "blank"}
_SCORE_DRIFT_VARIANTS = {
    DriftKind.SCORES_HIGHER: "higher",
    DriftKind.SCORES_LOWER: "lower",
    DriftKind.SCORES_WIDER: "wider",
    DriftKind.SCORES_NARROWER: "narrower",
}


def describe_proportion(proportion: float, messages: MessageFormatter) -> str:
    """Describe `proportion` like "about 3 in 10" if it is close to 1 to 9 tenths, or else as a percentage."""
    tenths = round(proportion * 10)
    is_close = 1 <= tenths <= 9 and abs(proportion * 10 - tenths) <= 0.15
    return messages.format("common.in_ten", "about" if is_close else "exact", share=proportion, tenths=tenths)


def describe_money_range(estimate: Estimate, messages: MessageFormatter) -> str:
    """Describe the confidence interval of the positive amount `estimate`, or return "" if its bounds round equal."""
    if estimate.low is None or estimate.high is None:
        return messages.format("common.money_range", "none")
    low, high = round_to_two_digits(estimate.low), round_to_two_digits(estimate.high)
    if low == high:
        return ""
    return messages.format("common.money_range", "clear" if low > 0 else "open", low=low, high=high)


def describe_break_even(cost_ratio: float, for_more_alerts: bool, messages: MessageFormatter) -> str:
    """Describe when a threshold change pays, if it breaks even where a miss costs `cost_ratio` false positives."""
    if 0.75 <= cost_ratio < 1.05:
        costlier_error = "even"
    else:
        costlier_error = "miss" if cost_ratio > 1 else "alarm"
    direction = "more" if for_more_alerts else "fewer"
    return messages.format("common.worth", f"{costlier_error}_{direction}", ratio=cost_ratio)


def describe_undefined_reason(reason: str | None, messages: MessageFormatter) -> str:
    """Describe why a metric is undefined, given the code `reason` of its estimate. Return "" for None."""
    return messages.format(f"reasons.{reason}") if reason else ""


def describe_excluded_rows(data: DataSummary, messages: MessageFormatter) -> str:
    """Describe how many rows of `data` were excluded for each cause."""
    row_counts = dict(data.provenance.excluded_row_counts)
    if data.provenance.unmatched_truth_count:
        row_counts["no_prediction_for_truth"] = data.provenance.unmatched_truth_count
    sentences = [
        messages.format("findings.why_left_out", cause, row_count=row_count) for cause, row_count in row_counts.items()
    ]
    # An override of all variants can produce the same sentence twice.
    return " ".join(dict.fromkeys(sentences))


def describe_calibration_example(
    calibration: Calibration, messages: MessageFormatter, message_id: str = "calibration.example"
) -> str:
    """Compare the predicted and the observed rate in the example bin of `calibration`, using `message_id`."""
    example_bin = calibration.example_bin
    predicted, observed = example_bin.mean_probability, example_bin.observed_rate.value or 0.0
    # Extra digits that tell the two rates apart are shown only for a significant difference.
    is_significant = calibration.is_miscalibrated
    return messages.format(
        message_id,
        "counted" if example_bin.case_count < MIN_CASES_FOR_PERCENTAGE else "share",
        case_count=example_bin.case_count,
        event_count=example_bin.case_count * observed,
        predicted=format_percent(predicted, observed if is_significant else None),
        observed=format_percent(observed, predicted if is_significant else None),
    )


def describe_disparity(disparity: GroupDisparity, messages: MessageFormatter, message_id: str = "group") -> str:
    """Describe `disparity` in counts, using `message_id` from gaps.toml."""
    messages = _bind_disparity(disparity, messages)
    numerator, denominator = disparity.fraction
    result = messages.format(f"{disparity.metric}_counted", numerator=numerator, denominator=denominator)
    return messages.format(message_id, result=result)


def describe_base_rate_effect(
    disparity: GroupDisparity, base_rate_disparity: GroupDisparity, messages: MessageFormatter
) -> str:
    """Describe `disparity`, which is in precision, and the `base_rate_disparity` that explains it."""
    explanation = _bind_disparity(disparity, messages).format(
        "of_the_mix", base_rate=base_rate_disparity.value, reference_base_rate=base_rate_disparity.reference_value
    )
    return f"{describe_disparity(disparity, messages)} {explanation}"


def _bind_disparity(disparity: GroupDisparity, messages: MessageFormatter) -> MessageFormatter:
    """Return `messages` bound to gaps.toml and to the values of `disparity`."""
    messages = messages.bind_namespace(
        "gaps",
        column=disparity.column,
        group=disparity.group,
        value=disparity.value,
        reference_value=disparity.reference_value,
        reference_group=disparity.reference_group,
    )
    elsewhere = messages.format("elsewhere", "rest" if disparity.reference_group is None else "reference")
    return messages.bind_values(elsewhere=elsewhere)


def describe_slice_conditions(error_slice: ErrorSlice, messages: MessageFormatter) -> str:
    """Describe the conditions that define `error_slice`."""
    clauses = [_describe_condition(condition, messages) for condition in error_slice.conditions]
    return messages.format("spots.place", clauses=clauses)


def describe_slice_result(error_slice: ErrorSlice, messages: MessageFormatter) -> str:
    """Describe the model's result on `error_slice`, and the slice's share of all errors."""
    numerator, denominator = error_slice.outcomes.compute_fraction(error_slice.metric)
    messages = messages.bind_namespace(
        "spots",
        value=error_slice.value,
        reference_value=error_slice.reference_value,
        error_share=error_slice.error_share,
        numerator=numerator,
        denominator=denominator,
    )
    return f"{messages.format('result', error_slice.metric)} {messages.format('share', error_slice.metric)}"


def _describe_condition(condition: SliceCondition, messages: MessageFormatter) -> str:
    low, high = condition.lower_bound, condition.upper_bound
    if condition.value is not None:
        variant = "value"
    elif low is None:
        variant = "filled" if high is None else "under"
    elif high is None:
        variant = "from"
    elif condition.is_integer:
        variant = "exactly" if high - low == 1 else "through"
        high -= 1  # Integer ranges are displayed with an inclusive upper bound.
    else:
        variant = "between"
    return messages.format(
        "spots.clause",
        variant,
        column=condition.column,
        value=condition.value,
        low=f"{low or 0:,.12g}",
        high=f"{high or 0:,.12g}",
    )


def get_trend_variant(trend: Trend) -> str:
    """Return the message variant for the verdict of `trend` or, if that is unclear, for the cause."""
    if trend.unclear_cause:
        return UNCLEAR_CAUSE_VARIANTS[trend.unclear_cause]
    return TREND_VERDICT_VARIANTS[trend.verdict]


class TrendDescriber:
    """Describes change over a series whose `time_step` is a period name, such as "month", or "run"."""

    def __init__(self, messages: MessageFormatter, time_step: str) -> None:
        self._messages = messages.bind_namespace("trends")
        self._time_step = time_step

    def describe_time(self, label: str) -> str:
        """Name the period or run with the key `label`."""
        variant = self._time_step if self._time_step in ("run", "week") else "other"
        return self._messages.format("when", variant, label=label)

    def describe_change(self, change: MetricChange, variant: str) -> str:
        """Describe `change` in counts, using `variant` of the message trends.move."""
        messages = self._bind_change(change)
        numerator, denominator = change.fraction
        result = messages.format(
            "standardized" if change.is_standardized else "counted",
            change.metric,
            class_label=change.class_label,
            numerator=numerator,
            denominator=denominator,
        )
        return messages.format("move", variant, result=result)

    def describe_changes(self, changes: Sequence[MetricChange], is_date_stated: bool = False) -> str:
        """Describe the first two `changes`. `is_date_stated` means that the preceding text gives the start date."""
        first = changes[0]
        if first.until is None:
            variant = "since_then" if is_date_stated else "lasting"
        else:
            variant = "one" if first.until == first.since else "ended"
        description = self.describe_change(first, variant)
        if len(changes) == 1:
            return description
        second = changes[1]
        if (second.since, second.until) == (first.since, first.until):
            return f"{description} {self.describe_change(second, 'also')}"
        return f"{description} {self.describe_changes([second])}"

    def describe_mix_shift(self, shift: MixShift) -> str:
        """Describe the pooled change that `shift` explains, or say that it hides a degradation."""
        messages = self._messages.bind_values(column=shift.column, stratum=shift.grown_stratum)
        variant = "classes" if shift.column is None else "groups"
        if shift.change.is_standardized:
            return messages.format("mix_hides", variant)
        return f"{self.describe_changes([shift.change])} {messages.format('mix_explains', variant)}"

    def describe_drift(self, drift: PredictionDrift) -> str:
        """Describe `drift` in the predicted positive rate or in the score distribution."""
        messages = self._messages.bind_values(
            since=self.describe_time(drift.since), current=drift.current_values, previous=drift.previous_values
        )
        if drift.kind is DriftKind.POSITIVE_RATE:
            return messages.format("flagged")
        return f"{messages.format('scores', _SCORE_DRIFT_VARIANTS[drift.kind])} {messages.format('middle_half')}"

    def describe_label_delay(self, delay: LabelDelay) -> str:
        """Describe the evidence for `delay`, the result on mature labels if known, and what to do."""
        messages = self._bind_change(delay.change).bind_values(mature_value=delay.mature_value)
        sentences = [
            messages.format("late", LABEL_DELAY_VARIANTS[delay.signal]),
            messages.format("settled", delay.metric) if delay.mature_value is not None else "",
            messages.format("wait", "runs" if self._time_step == "run" else "periods"),
        ]
        return " ".join(filter(None, sentences))

    def _bind_change(self, change: MetricChange) -> MessageFormatter:
        return self._messages.bind_values(
            value=change.value,
            reference_value=change.reference_value,
            since=self.describe_time(change.since),
            until=change.until and self.describe_time(change.until),
        )
