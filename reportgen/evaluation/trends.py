"""Whether performance changed over periods or runs, by change-point detection, and which periods are current."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from reportgen.evaluation.mix_shift import Stratification
from reportgen.evaluation.result import AnyEvaluation, AnyModel, MetricSet
from reportgen.evaluation.trend_result import (
    ExcludedPeriods,
    ExclusionCause,
    LabelDelay,
    LabelDelaySignal,
    MetricChange,
    MixShift,
    Trend,
    TrendVerdict,
    UnclearCause,
)
from reportgen.ingestion.calendar import Calendar
from reportgen.stats.change_points import ChangeSegment, detect_change_points, is_same_onset
from reportgen.stats.hypothesis_tests import compute_g_test_z, is_practically_significant
from reportgen.stats.intervals import Proportion
from reportgen.stats.metrics import METRICS

# The z-scores at which a second rate counts as weak, moderate and strong evidence, once a first has changed.
_WEAK_Z_SCORE, _MODERATE_Z_SCORE, _STRONG_Z_SCORE = 1, 1.5, 2
# A trade between error types that loses more than this share of F1 is a degradation.
_MAX_TRADE_F1_LOSS = 0.2
# The base rate must fall by this share to suggest that some positives are not labeled yet.
_MIN_BASE_RATE_DROP = 0.1
# The start of a label delay moves earlier by up to this many points at a time.
_DELAY_EXTENSION_LENGTH = 3


@dataclass(frozen=True)
class OutcomeSeries:
    """The confusion or accuracy counts for each of `labels` in time order; None where there is no case."""

    labels: Sequence[str]
    outcomes: Sequence[Any]
    # The number of points after which a seasonal pattern can repeat: 7 for days.
    season_length: int | None = None
    # The same outcomes, split by each grouping whose mix can move the pooled rates.
    stratifications: Sequence[Stratification] = ()
    # The point at which the mix shifted, where a change in performance is more probable than elsewhere.
    expected_start: int | None = None

    def sum_outcomes(self, start: int, stop: int) -> Any:
        """Return the total of the points from `start` up to `stop`, or None if they have no case."""
        present = [outcomes for outcomes in self.outcomes[start:stop] if outcomes]
        return sum(present[1:], present[0]) if present else None

    def mask_segment(self, segment: ChangeSegment | None) -> Self:
        """Return the series with no case inside `segment`."""
        masked = range(segment.start, segment.stop) if segment else ()
        return replace(self, outcomes=[None if index in masked else item for index, item in enumerate(self.outcomes)])

    def split_outcomes(self, segment: ChangeSegment) -> tuple[Any, Any]:
        """Return the totals inside and outside `segment`."""
        inside = self.sum_outcomes(segment.start, segment.stop)
        return inside, self.mask_segment(segment).sum_outcomes(0, len(self.labels))

    def measure_change(self, metric: str, segment: ChangeSegment) -> MetricChange | None:
        """Return `metric` inside `segment` against outside it, or None if either is undefined."""
        inside, outside = self.split_outcomes(segment)
        current, reference = (outcomes and outcomes.compute_proportion(metric) for outcomes in (inside, outside))
        if not (current and reference):
            return None
        is_worse = (current.value < reference.value) == METRICS[metric].higher_is_better
        since = self.labels[segment.start]
        until = self.labels[segment.stop - 1] if segment.stop < len(self.labels) else None
        fraction = inside.compute_fraction(metric)
        return MetricChange(metric, since, until, current.value, reference.value, is_worse, fraction)

    def compute_z_score(self, metric: str, segment: ChangeSegment) -> float:
        """Return the G-test's z-score for `metric` inside `segment` against outside it."""
        current, reference = (outcomes.compute_proportion(metric) for outcomes in self.split_outcomes(segment))
        return compute_g_test_z(current, reference) if current and reference else 0.0

    def list_proportions(self, metric: str) -> list[Proportion | None]:
        """Return `metric` at each point."""
        return [outcomes and outcomes.compute_proportion(metric) for outcomes in self.outcomes]


@dataclass(frozen=True)
class _DetectedChange:
    """A `change` over `segment`. `series` masks any other segment, which would distort the reference."""

    series: OutcomeSeries
    segment: ChangeSegment
    change: MetricChange

    @property
    def is_ongoing(self) -> bool:
        return self.change.until is None


def assess_trend(series: OutcomeSeries, metric_set: MetricSet, missing_labels: LabelDelay | None = None) -> Trend:
    """Return the verdict on `series`. `missing_labels` is set if many recent rows have no true label."""
    if sum(map(bool, series.outcomes)) < 2:
        return Trend(TrendVerdict.UNCLEAR, unclear_cause=UnclearCause.TOO_FEW_POINTS, label_delay=missing_labels)
    metrics = metric_set.base_rate_invariant
    detections = _detect_all_changes(series, metrics)
    trend, label_delay = _adjust_for_mix(series, detections, metrics), missing_labels
    if metric_set.has_base_rate:
        base_rate_detections = _align_onsets(_detect_changes(series, "base_rate"), detections)
        base_rate_changes = (item.change for item in base_rate_detections if item.is_ongoing)
        trend = replace(trend, base_rate_change=next(base_rate_changes, None))
        ongoing_segments = [detection.segment for detection in detections if detection.is_ongoing]
        label_delay = _detect_delayed_positives(series, ongoing_segments) or missing_labels
    if label_delay is None:
        return trend
    if _is_independent_of_delay(trend, label_delay, series.labels):
        return replace(trend, label_delay=label_delay)
    return Trend(TrendVerdict.UNCLEAR, unclear_cause=UnclearCause.LABEL_DELAY, label_delay=label_delay)


def _adjust_for_mix(series: OutcomeSeries, detections: Sequence[_DetectedChange], metrics: Sequence[str]) -> Trend:
    """Return the verdict on the pooled `detections`, or the one within strata if a shift in their mix distorts it."""
    pooled = _classify_changes(detections, metrics)
    adjusted = [_assess_within_strata(series, strata, pooled, detections, metrics) for strata in series.stratifications]
    return max(filter(None, adjusted), key=lambda trend: trend.needs_attention, default=pooled)


def _assess_within_strata(
    series: OutcomeSeries,
    strata: Stratification,
    pooled: Trend,
    detections: Sequence[_DetectedChange],
    metrics: Sequence[str],
) -> Trend | None:
    """Return the trend at a constant mix of `strata`, or None if their mix neither explains nor hides a change."""
    shifts = [(metric, segment) for metric in metrics for segment in strata.find_shifted_segments(metric)]
    is_explained = [
        strata.is_change_explained(item.change.metric, item.segment, item.series.outcomes) for item in detections
    ]
    if not (shifts or any(is_explained)):
        return None

    def build_mix_shift(segment: ChangeSegment, change: MetricChange) -> MixShift | None:
        parts = strata.decompose_change(change.metric, segment, series.outcomes)
        return parts and MixShift(strata.column, strata.labels[parts.grown_stratum_index], change)

    shift_start = next((segment.start for _, segment in shifts if segment.stop == len(series.labels)), None)
    standardized = replace(series, outcomes=strata.standardize_outcomes(metrics), expected_start=shift_start)
    standardized_detections = _detect_all_changes(standardized, metrics)
    within = _classify_changes(standardized_detections, metrics)
    within = replace(within, changes=tuple(replace(change, is_standardized=True) for change in within.changes))
    if within.needs_attention:
        if pooled.verdict in (TrendVerdict.WORSE, within.verdict):
            return None
        segment = next(item.segment for item in standardized_detections if item.is_ongoing)
        return replace(within, mix_shift=build_mix_shift(segment, within.changes[0]))
    if pooled.changes:
        # A significant improvement that remains within the strata does not cast doubt on the attribution.
        relevant = [
            (item, explained)
            for item, explained in zip(detections, is_explained, strict=True)
            if explained or (item.change.is_worse and item.change in pooled.changes)
        ]
        if within.verdict is pooled.verdict or not relevant or not all(explained for _, explained in relevant):
            return None
        detection = max((item for item, _ in relevant), key=lambda item: (item.is_ongoing, item.change.is_worse))
        return replace(within, mix_shift=build_mix_shift(detection.segment, detection.change))
    # A pooled change that is too weak for a verdict is still visible in the charts, so it is attributed too.
    for metric, segment in shifts:
        is_visible = series.compute_z_score(metric, segment) > _STRONG_Z_SCORE
        change = series.measure_change(metric, segment)
        if change and is_visible and strata.is_change_explained(metric, segment, series.outcomes):
            return replace(pooled, mix_shift=build_mix_shift(segment, change))
    return None


def _is_independent_of_delay(trend: Trend, label_delay: LabelDelay, labels: Sequence[str]) -> bool:
    """Return whether the verdict of `trend` holds although recent labels are incomplete."""
    # Delayed labels inflate recall, so a fall in it is real.
    if trend.verdict is TrendVerdict.WORSE and trend.changes[0].metric == "recall":
        return True
    if label_delay.signal is not LabelDelaySignal.MISSING_LABELS:
        return False
    if trend.verdict in (TrendVerdict.STEADY, TrendVerdict.RECOVERED):
        return True
    return trend.since is not None and labels.index(trend.since) < labels.index(label_delay.change.since)


def _detect_all_changes(series: OutcomeSeries, metrics: Sequence[str]) -> list[_DetectedChange]:
    """Return the changes in `metrics`. Those with the same onset share the start of the first degradation."""
    detections = [detection for metric in metrics for detection in _detect_changes(series, metric)]
    return _align_onsets(detections, detections)


def _align_onsets(detections: Sequence[_DetectedChange], anchors: Sequence[_DetectedChange]) -> list[_DetectedChange]:
    """Return `detections`, each measured over the segment of the first of `anchors` that is the same change."""
    aligned = []
    for item in detections:
        segments = (
            anchor.segment
            for anchor in sorted(anchors, key=lambda anchor: not anchor.change.is_worse)
            if anchor.segment.stop == item.segment.stop
            and is_same_onset(anchor.segment.start, item.segment.start, item.segment.stop)
        )
        segment = replace(item.segment, start=next(segments, item.segment).start)
        change = item.series.measure_change(item.change.metric, segment)
        is_consistent = change is not None and change.is_worse == item.change.is_worse
        aligned.append(_DetectedChange(item.series, segment, change) if change and is_consistent else item)
    return aligned


def _detect_changes(series: OutcomeSeries, metric: str) -> list[_DetectedChange]:
    """Return the ongoing and the ended change in `metric`, if they are practically significant."""
    higher_is_better = None if metric == "base_rate" else METRICS[metric].higher_is_better
    segments = detect_change_points(series.list_proportions(metric), higher_is_better, series.expected_start)
    if segments.ongoing and _is_seasonal(series, metric, segments.ongoing):
        return []
    detections = []
    for segment, other_segment in ((segments.ongoing, segments.ended), (segments.ended, segments.ongoing)):
        masked_series = series.mask_segment(other_segment)
        change = masked_series.measure_change(metric, segment) if segment else None
        if segment and change and is_practically_significant(metric, change.value, change.reference_value):
            detections.append(_DetectedChange(masked_series, segment, change))
    return detections


def _is_seasonal(series: OutcomeSeries, metric: str, segment: ChangeSegment) -> bool:
    """Return whether `segment` resembles the same points one season earlier, as a weekend does."""
    length = series.season_length
    if not length or not segment.stop - segment.start < length <= segment.start:
        return False
    previous_segment = replace(segment, start=segment.start - length, stop=segment.stop - length)
    current = series.mask_segment(previous_segment).measure_change(metric, segment)
    previous = series.mask_segment(segment).measure_change(metric, previous_segment)
    if not (current and previous):
        return False
    return abs(previous.value - current.value) < abs(current.reference_value - current.value) / 2


def _classify_changes(detections: Sequence[_DetectedChange], metrics: Sequence[str]) -> Trend:
    ongoing = sorted((item for item in detections if item.is_ongoing), key=lambda item: not item.change.is_worse)
    if not ongoing:
        degradations = [detection.change for detection in detections if detection.change.is_worse]
        degradations.sort(key=lambda change: change.metric != "recall")
        return Trend(TrendVerdict.RECOVERED, tuple(degradations)) if degradations else Trend(TrendVerdict.STEADY)
    primary = ongoing[0]
    other_metric = next((name for name in metrics if name != primary.change.metric), None)
    other_change = primary.series.measure_change(other_metric, primary.segment) if other_metric else None
    if other_change and other_change.is_worse != primary.change.is_worse:
        z_score = primary.series.compute_z_score(other_change.metric, primary.segment)
        preserves_f1 = _preserves_f1(*primary.series.split_outcomes(primary.segment))
        if primary.change.is_worse and z_score > _STRONG_Z_SCORE and preserves_f1:
            return Trend(TrendVerdict.TRADED, (primary.change, other_change))
        if other_change.is_worse and z_score > _WEAK_Z_SCORE:
            verdict = TrendVerdict.TRADED if preserves_f1 or z_score < _STRONG_Z_SCORE else TrendVerdict.WORSE
            return Trend(verdict, (other_change, primary.change))
    verdict = TrendVerdict.WORSE if primary.change.is_worse else TrendVerdict.BETTER
    return Trend(verdict, tuple(detection.change for detection in ongoing))


def _preserves_f1(current: Any, previous: Any) -> bool:
    """Return whether `current` keeps most of the F1 of `previous`, at their common base rate."""
    metrics = ("recall", "false_positive_rate")
    positives, negatives = ((current + previous).compute_fraction(metric)[1] for metric in metrics)

    def compute_f1(outcomes: Any) -> float:
        recall, false_positive_rate = (outcomes.compute_proportion(metric).value for metric in metrics)
        return float(2 * recall * positives / ((1 + recall) * positives + false_positive_rate * negatives))

    return compute_f1(current) >= compute_f1(previous) * (1 - _MAX_TRADE_F1_LOSS)


def _detect_delayed_positives(series: OutcomeSeries, ongoing_segments: Sequence[ChangeSegment]) -> LabelDelay | None:
    """Detect a recent fall in the base rate without the fall in predicted positives that a real one would bring."""
    candidates = [
        detect_change_points(series.list_proportions(metric)).ongoing
        for metric in ("base_rate", "negative_predictive_value")
    ]
    for segment in filter(None, [*candidates, *ongoing_segments]):
        change = series.measure_change("base_rate", segment)
        if change is None or change.value >= change.reference_value * (1 - _MIN_BASE_RATE_DROP):
            continue
        current, previous = series.split_outcomes(segment)
        miss_ratio = current.fn / current.total / (previous.fn / previous.total) if previous.fn else math.inf
        expected_drop = previous.tp / previous.total * (1 - min(change.value / change.reference_value, miss_ratio))
        drop = previous.predicted_positive_count / previous.total - current.predicted_positive_count / current.total
        is_positive_rate_stable = abs(drop) < expected_drop / 2 or (
            drop < 0 and series.compute_z_score("flagged_share", segment) < _STRONG_Z_SCORE
        )
        if (
            is_positive_rate_stable
            and series.compute_z_score("base_rate", segment) > _MODERATE_Z_SCORE
            and _is_recent(series, segment)
            and not any(
                item.is_change_explained("base_rate", segment, series.outcomes) for item in series.stratifications
            )
        ):
            extended = _extend_delayed_segment(series, segment)
            mature_recall = series.split_outcomes(extended)[1].compute_metric("recall")
            change = series.measure_change("base_rate", extended) or change
            return LabelDelay(LabelDelaySignal.FEWER_POSITIVES, change, "recall", mature_recall)
    return None


def _extend_delayed_segment(series: OutcomeSeries, segment: ChangeSegment) -> ChangeSegment:
    """Return `segment` extended over the preceding points with a low base rate, since a delay begins gradually."""
    while segment.start > 1:
        earlier = series.mask_segment(segment)
        # Testing several lengths keeps one noisy point from ending the extension.
        starts = range(segment.start - 1, max(segment.start - _DELAY_EXTENSION_LENGTH, 1) - 1, -1)
        extensions = (replace(segment, start=start, stop=segment.start) for start in starts)
        extension = next((item for item in extensions if _has_lower_base_rate(earlier, item)), None)
        if extension is None:
            break
        segment = replace(segment, start=extension.start)
    return segment


def _has_lower_base_rate(series: OutcomeSeries, segment: ChangeSegment) -> bool:
    change = series.measure_change("base_rate", segment)
    is_lower = change is not None and change.value < change.reference_value * (1 - _MIN_BASE_RATE_DROP)
    return is_lower and series.compute_z_score("base_rate", segment) > _STRONG_Z_SCORE


def _is_recent(series: OutcomeSeries, segment: ChangeSegment) -> bool:
    """Return whether `segment` starts in the second half of `series`, or is still deepening."""
    if segment.start >= len(series.labels) // 2:
        return True
    later = detect_change_points(series.list_proportions("negative_predictive_value")[segment.start :]).ongoing
    return later is not None and later.is_increase


@dataclass(frozen=True)
class CurrentPeriods:
    """The days outside `excluded_periods`, as indices into the calendar's days. The index -1 means undated rows."""

    excluded_periods: tuple[ExcludedPeriods, ...]
    day_indices: list[int]
    # The file's cases divided by the cases on these days.
    scale_factor: float


def select_current_periods(evaluation: AnyEvaluation, calendar: Calendar | None) -> CurrentPeriods | None:
    """Return the current days of `calendar`, or None if that is all of them or they have no labeled case."""
    if calendar is None or not (excluded_periods := list_excluded_periods(evaluation.models, calendar.labels)):
        return None
    excluded_indices = {
        index
        for excluded in excluded_periods
        for index in range(calendar.labels.index(excluded.first), calendar.labels.index(excluded.last) + 1)
    }
    period_indices = [calendar.get_period_index(day) for day in calendar.days]
    day_indices = [day_index for day_index, index in enumerate(period_indices) if index not in excluded_indices]
    dates = evaluation.data.dates
    undated_indices = [-1] if dates and dates.includes_undated and 0 not in excluded_indices else []
    current_labels = {calendar.labels[period_indices[day_index]] for day_index in day_indices}
    periods = evaluation.champion.breakdowns.periods
    case_count = sum(period.outcomes.total for label, period in periods.items() if label in current_labels)
    if not case_count:
        return None
    return CurrentPeriods(
        excluded_periods, day_indices + undated_indices, evaluation.champion.outcomes.total / case_count
    )


def list_excluded_periods(models: Sequence[AnyModel], labels: Sequence[str]) -> tuple[ExcludedPeriods, ...]:
    """Return the ranges of the period `labels` in which any of `models` performed differently from now."""
    trends = filter(None, (model.breakdowns.trend for model in models))
    return tuple(dict.fromkeys(excluded for trend in trends for excluded in _find_exclusions(trend, labels)))


def _find_exclusions(trend: Trend, labels: Sequence[str]) -> Iterator[ExcludedPeriods]:
    for change in trend.changes[:1]:
        if change.until:
            yield ExcludedPeriods(ExclusionCause.TEMPORARY_DEGRADATION, change.since, change.until, change)
        elif change.since in labels[1:]:
            yield ExcludedPeriods(ExclusionCause.BEFORE_CHANGE, labels[0], labels[labels.index(change.since) - 1])
    if trend.label_delay and trend.verdict is not TrendVerdict.WORSE:
        yield ExcludedPeriods(ExclusionCause.LABEL_DELAY, trend.label_delay.change.since, labels[-1])
