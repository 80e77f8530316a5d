"""The trend over a series of runs, in which a change keeps the start date with which it was first reported."""

from dataclasses import replace

from reportgen.evaluation.result import MetricSet
from reportgen.evaluation.trend_result import Trend
from reportgen.evaluation.trends import OutcomeSeries, assess_trend
from reportgen.stats.change_points import ChangeSegment


def assess_run_trend(series: OutcomeSeries, metric_set: MetricSet) -> Trend:
    """Return the trend in `metric_set` over `series`, with the start that the first run to detect its change gave."""
    trend = assess_trend(series, metric_set)
    if not trend.changes:
        return trend
    # Two runs on one day have the same label, so the search uses indices as labels.
    indexed_series = replace(series, labels=[str(index) for index in range(len(series.labels))])
    indexed_changes = assess_trend(indexed_series, metric_set).changes
    if not indexed_changes:
        return trend
    primary = indexed_changes[0]
    start, stop = int(primary.since), int(primary.until or indexed_series.labels[-1]) + 1
    first_start = _find_first_reported_start(indexed_series, metric_set, range(start, stop), primary.is_worse)
    if first_start == start:
        return trend
    # Only the bounds of the segment affect the measurement.
    segment = ChangeSegment(first_start, stop, is_increase=False, log_bayes_factor=0.0)
    changes = []
    for change in trend.changes:
        measured = series.measure_change(change.metric, segment) if change.until == trend.changes[0].until else None
        changes.append(measured if measured and measured.is_worse == change.is_worse else change)
    return replace(trend, changes=tuple(changes))


def _find_first_reported_start(series: OutcomeSeries, metric_set: MetricSet, run_indices: range, is_worse: bool) -> int:
    """Return the start index that was first reported for the change over `run_indices`, by replaying earlier runs."""

    def detect_start(last_index: int) -> int | None:
        prefix = replace(series, labels=series.labels[: last_index + 1], outcomes=series.outcomes[: last_index + 1])
        changes = assess_trend(prefix, metric_set).changes
        is_detected = changes and changes[0].until is None and changes[0].is_worse == is_worse
        return int(changes[0].since) if is_detected else None

    for index in run_indices:
        if (start := detect_start(index)) is not None:
            # The change may have been reported before the start that now fits best.
            while (earlier_start := detect_start(index := index - 1)) is not None:
                start = earlier_start
            return start
    return run_indices.start
