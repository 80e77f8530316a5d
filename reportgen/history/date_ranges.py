"""The recent date ranges whose counts an entry may store without identifying a case or a person."""

import narwhals as nw
import numpy as np

from reportgen.aggregation.breakdowns import MIN_GROUP_SIZE
from reportgen.history.entry import DateRange
from reportgen.ingestion.predictions import Predictions
from reportgen.ingestion.schema import COUNT, DAY, JACKKNIFE_GROUP, JACKKNIFE_GROUP_COUNT
from reportgen.ingestion.tables.frames import collect_frame
from reportgen.stats.numeric import FloatArray

_MAX_RANGE_COUNT = 14


def select_recent_ranges(predictions: Predictions) -> list[DateRange]:
    """Return the latest date ranges, oldest first. Each, and the rest, has `MIN_GROUP_SIZE` cases and clusters."""
    calendar = predictions.calendar
    if calendar is None:
        return []
    case_counts = _count_cases(predictions, len(calendar.days))

    def is_disclosable(counts: FloatArray) -> bool:
        # The number of jackknife groups with a case is a lower bound on the number of clusters.
        has_enough_clusters = not predictions.has_clusters or np.count_nonzero(counts) >= MIN_GROUP_SIZE
        return bool(has_enough_clusters and counts.sum() >= MIN_GROUP_SIZE)

    # Each is a half-open range of indices into `calendar.days`, newest first.
    index_ranges: list[tuple[int, int]] = []
    stop = end = sum(day <= calendar.last_day for day in calendar.days)
    for start in reversed(range(end)):
        if len(index_ranges) < _MAX_RANGE_COUNT and is_disclosable(case_counts[start:stop].sum(axis=0)):
            index_ranges.append((start, stop))
            stop = start
    if index_ranges:
        # The entry's total minus the ranges gives the counts of all other rows.
        remainder = case_counts[:stop].sum(axis=0) + case_counts[end:].sum(axis=0)
        if remainder.any() and not is_disclosable(remainder):
            _, oldest_stop = index_ranges.pop()
            if not case_counts[end:].any():
                index_ranges.append((0, oldest_stop))
    return [(calendar.days[start], calendar.days[stop - 1]) for start, stop in reversed(index_ranges)]


def _count_cases(predictions: Predictions, day_count: int) -> FloatArray:
    """Return the unweighted number of cases by day index and jackknife group. The last row is for undated cases."""
    frame = predictions.frame
    keys = [DAY, JACKKNIFE_GROUP] if predictions.has_clusters else [DAY]
    total = nw.col(COUNT).sum() if COUNT in frame.columns else nw.len()
    totals = collect_frame(frame.group_by(keys).agg(total.alias(COUNT)))
    day_indices = totals[DAY].to_numpy().astype(int)
    group_indices = totals[JACKKNIFE_GROUP].to_numpy().astype(int) if predictions.has_clusters else 0
    case_counts = np.zeros((day_count + 1, JACKKNIFE_GROUP_COUNT))
    case_counts[day_indices, group_indices] = totals[COUNT].to_numpy().astype(float)
    return case_counts / predictions.provenance.repeat_count
