"""Separating a run's new cases from those of earlier runs, which a cumulative or rolling input also holds."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import narwhals as nw
import numpy as np
from msgspec import structs

from reportgen.aggregation.breakdowns import compute_prediction_distributions, include_unlabeled_rows
from reportgen.aggregation.grouping import GroupKey
from reportgen.evaluation.result import AnyModel
from reportgen.filesystem import compute_file_sha256
from reportgen.history.date_ranges import select_recent_ranges
from reportgen.history.entry import (
    DateRange,
    HistoryEntry,
    HistoryTask,
    InputSignature,
    StoredCounts,
    StoredDistribution,
)
from reportgen.history.row_fingerprints import HashedRows
from reportgen.ingestion.predictions import Predictions
from reportgen.ingestion.schema import COUNT, DAY, TRUTH, get_predicted_column, get_score_column
from reportgen.ingestion.tables.frames import Frame, collect_frame
from reportgen.stats.confusion_matrix import to_confusion_tuple
from reportgen.stats.numeric import BoolArray

MAX_FINGERPRINTED_ROWS = 5_000_000
# The counts of the new cases are estimated only if those are at least this proportion of the input.
_MIN_NEW_PROPORTION = 0.15
# An edited copy has at least the first proportion of an older input's rows, and at most the second of the previous.
_MIN_ORIGINAL_OVERLAP, _MAX_PREVIOUS_OVERLAP = 0.95, 0.5
# The mean chi-squared statistic of daily totals is about 1 for independent samples, and 0 for the same cases.
_MAX_SAME_CASES_CHI_SQUARED = 0.3


@dataclass(frozen=True)
class _NewCases:
    """The `counts` of the new cases (None if there are none), and their rows, including unlabeled ones, if known."""

    counts: StoredCounts | None
    predicted_frame: Frame | None = None


class NewCaseDetector:
    """Finds the cases in `predictions` that no earlier run has counted, and the outcomes of `model` on them."""

    def __init__(self, model: AnyModel, predictions: Predictions, files: Sequence[Path], task: HistoryTask) -> None:
        self._model = model
        self._predictions = predictions
        self._files = files
        self._task = task

    def complete_entry(self, entry: HistoryEntry, earlier_entries: Sequence[HistoryEntry]) -> HistoryEntry:
        """Return `entry` with its signature, distribution and new cases, given the comparable `earlier_entries`."""
        entry = structs.replace(entry, signature=self._signature, distribution=self._compute_distribution(None))
        if not (earlier_entries and earlier_entries[-1].signature):
            return entry
        previous = earlier_entries[-1]
        new_cases = self._find_new_cases(entry, previous)
        if new_cases is None:
            if not self._estimate_overlap(previous):
                return entry
            estimate = self._estimate_new_counts(entry, previous)
            return structs.replace(entry, has_unresolved_overlap=True, estimated_new_counts=estimate)
        if new_cases.counts:
            distribution = self._compute_distribution(new_cases.predicted_frame)
            return structs.replace(entry, new_counts=new_cases.counts, distribution=distribution)
        if previous.new_counts is None:
            # The same test set was scored again.
            return entry
        # The input corrects the previous one, so its new cases are those since the run before that.
        corrected = None
        if len(earlier_entries) > 1 and earlier_entries[-2].signature:
            corrected = self._find_new_cases(entry, earlier_entries[-2])
        new_counts = (corrected and corrected.counts) or previous.new_counts
        return structs.replace(entry, new_counts=new_counts, distribution=previous.distribution, replaces_previous=True)

    def find_original_entry(self, entry: HistoryEntry, earlier_entries: Sequence[HistoryEntry]) -> HistoryEntry | None:
        """Return the one of `earlier_entries`, other than the last, whose input that of `entry` is a copy of."""
        if not earlier_entries or self._has_same_rows(entry, previous := earlier_entries[-1]):
            return None
        can_be_edited_copy = previous.signature and self._estimate_overlap(previous) <= _MAX_PREVIOUS_OVERLAP
        for older in reversed(earlier_entries[:-1]):
            is_edited_copy = (
                can_be_edited_copy
                and older.signature
                and entry.counts.total * _MIN_ORIGINAL_OVERLAP <= older.counts.total
                and self._estimate_overlap(older) >= _MIN_ORIGINAL_OVERLAP
            )
            if is_edited_copy or self._has_same_rows(entry, older):
                return older
        return None

    def _has_same_rows(self, entry: HistoryEntry, other: HistoryEntry) -> bool:
        """Return whether `entry` has the counts of `other`, with evidence that this is not a coincidence."""
        if not np.allclose(entry.counts.confusion_counts, other.counts.confusion_counts, rtol=1e-9):
            return False
        auc, other_auc = entry.metrics.get("roc_auc"), other.metrics.get("roc_auc")
        # With two distinct scores, the AUC equals the balanced accuracy, and so follows from the counts.
        balanced = entry.metrics.get("balanced_accuracy")
        if auc and other_auc and 0 < auc.value < 1 and not (balanced and np.isclose(auc.value, balanced.value)):
            return np.allclose([auc.value, auc.lower_bound], [other_auc.value, other_auc.lower_bound], 1e-9, 0)
        if other.signature is None:
            return False
        if other.signature.recent_day_counts and self._signature.recent_day_counts:
            return other.signature.recent_day_counts.keys() == self._signature.recent_day_counts.keys()
        fingerprints = other.signature.row_fingerprints
        has_same_ends = fingerprints and self._hashed_rows and self._hashed_rows.has_same_ends(fingerprints)
        return bool(has_same_ends) or self._estimate_overlap(other) == 1

    def _estimate_new_counts(self, entry: HistoryEntry, previous: HistoryEntry) -> StoredCounts | None:
        """Return the counts of `entry` minus the retained proportion of those of `previous`, if that is reliable."""
        fingerprints = previous.signature and previous.signature.row_fingerprints
        # Without scores, a test set that was predicted again cannot be distinguished from a partly replaced one.
        if not (fingerprints and self._hashed_rows and get_score_column(0) in self._predictions.frame.columns):
            return None
        retention, counts = self._hashed_rows.estimate_retention(fingerprints), entry.counts
        if retention is None or retention * previous.counts.total > (1 - _MIN_NEW_PROPORTION) * counts.total:
            return None
        differences = np.array(counts.confusion_counts) - retention * np.array(previous.counts.confusion_counts)
        # The unknown outcomes of the dropped rows add to the variance.
        design_effect = 1 + retention
        return StoredCounts(
            *to_confusion_tuple(differences.clip(min=0).round(6)),
            counts.positive_weight * design_effect,
            counts.negative_weight * design_effect,
        )

    def _find_new_cases(self, entry: HistoryEntry, previous: HistoryEntry) -> _NewCases | None:
        """Return the cases of `entry` that are not in `previous`, or None if no method can tell."""
        return (
            self._find_by_rows(previous) or self._find_by_dates(previous) or self._find_by_subtraction(entry, previous)
        )

    @cached_property
    def _collected_frame(self) -> nw.DataFrame[Any] | None:
        """The rows in memory, or None if they are too many or are already aggregated."""
        frame = self._predictions.frame
        is_too_large = self._predictions.provenance.rows_used > MAX_FINGERPRINTED_ROWS
        return None if is_too_large or COUNT in frame.columns else collect_frame(frame)

    @cached_property
    def _hashed_rows(self) -> HashedRows | None:
        return None if self._collected_frame is None else HashedRows.from_frame(self._collected_frame)

    @cached_property
    def _signature(self) -> InputSignature:
        counts_by_range = self._count_by_range(select_recent_ranges(self._predictions))
        rows = self._hashed_rows
        return InputSignature(
            recent_day_counts={last_day: counts for (_, last_day), counts in counts_by_range.items()},
            row_fingerprints=rows.compute_fingerprints() if rows else None,
            file_hashes=[] if rows else [compute_file_sha256(path)[:10] for path in self._files],
            first_days={last_day: first_day for first_day, last_day in counts_by_range if first_day < last_day},
        )

    def _count_by_range(self, date_ranges: Sequence[DateRange]) -> dict[DateRange, StoredCounts]:
        """Return the counts for each of the disjoint `date_ranges` that has cases."""
        calendar = self._predictions.calendar
        if not (calendar and date_ranges):
            return {}
        code_map = np.full(len(calendar.days), -1)
        for code, (first_day, last_day) in enumerate(date_ranges):
            code_map[bisect_left(calendar.days, first_day) : bisect_right(calendar.days, last_day)] = code
        range_key = GroupKey(nw.col(DAY), len(date_ranges), code_map)
        range_outcomes = self._task.count_outcomes(self._model, self._predictions, [range_key])
        return {
            date_range: StoredCounts.from_outcomes(outcomes, self._task)
            for date_range, outcomes in zip(date_ranges, range_outcomes, strict=True)
            if outcomes.total
        }

    def _count_outcomes(self, frame: Frame) -> StoredCounts | None:
        outcomes = self._task.count_outcomes(self._model, replace(self._predictions, frame=frame), ())[0]
        return StoredCounts.from_outcomes(outcomes, self._task) if outcomes.total else None

    def _compute_distribution(self, predicted_frame: Frame | None) -> StoredDistribution | None:
        """Return the distribution of the predictions in `predicted_frame`, or of all predictions if it is None."""
        predictions = include_unlabeled_rows(self._predictions)
        if predicted_frame is not None:
            predictions = replace(predictions, frame=predicted_frame)
        distribution = compute_prediction_distributions(predictions, [], 0, self._model.decision_rule)[0]
        return StoredDistribution.from_distribution(distribution) if distribution else None

    def _estimate_overlap(self, previous: HistoryEntry) -> float:
        """Return the proportion of the rows, or else of the files, of `previous` that occur in the current input."""
        signature = previous.signature
        assert signature
        if self._hashed_rows and signature.row_fingerprints:
            return self._hashed_rows.estimate_overlap(signature.row_fingerprints)
        shared_hashes = set(signature.file_hashes) & set(self._signature.file_hashes)
        return len(shared_hashes) / max(len(signature.file_hashes), 1)

    def _find_by_rows(self, previous: HistoryEntry) -> _NewCases | None:
        """Return the cases that are new by their position or id, according to the row fingerprints of `previous`."""
        fingerprints = previous.signature and previous.signature.row_fingerprints
        if not (fingerprints and self._hashed_rows):
            return None
        is_new = self._hashed_rows.find_new_rows_by_order(fingerprints)
        if is_new is None:
            is_new = self._hashed_rows.find_new_rows_by_id(fingerprints)
        return None if is_new is None else self._select_new_cases(is_new)

    def _select_new_cases(self, is_new: BoolArray) -> _NewCases:
        """Return the labeled rows where `is_new` is true. Unlabeled rows count as new for the distribution."""
        assert self._collected_frame is not None
        new_rows = self._collected_frame[np.flatnonzero(is_new)]
        if not len(new_rows):
            return _NewCases(None, new_rows)
        predicted_frame = self._predictions.predicted_frame
        if predicted_frame is None:
            return _NewCases(self._count_outcomes(new_rows), new_rows)
        columns = [name for name in (TRUTH, get_predicted_column(0), get_score_column(0)) if name in new_rows.columns]
        unlabeled_rows = collect_frame(predicted_frame.filter(nw.col(TRUTH) < 0))
        frames = [frame.select(nw.col(*columns).cast(nw.Float64)) for frame in (new_rows, unlabeled_rows)]
        return _NewCases(self._count_outcomes(new_rows), nw.concat(frames))

    def _find_by_dates(self, previous: HistoryEntry) -> _NewCases | None:
        """Return the cases dated after those of `previous`, provided that the days in both inputs match."""
        calendar = self._predictions.calendar
        previous_counts = previous.signature.counts_by_range if previous.signature else {}
        if calendar is None or not previous_counts:
            return None
        last_range = max(previous_counts)
        _, boundary_day = last_range
        if calendar.last_day < boundary_day:
            return None
        shared_ranges = [date_range for date_range in previous_counts if date_range[0] >= calendar.first_day]
        current_counts = self._count_by_range(shared_ranges or [last_range])
        if not _have_same_cases(current_counts, previous_counts):
            return None
        is_later = nw.col(DAY) >= sum(day <= boundary_day for day in calendar.days)
        later_counts = remainder = None
        if calendar.last_day > boundary_day:
            later_counts = self._count_outcomes(self._predictions.frame.filter(is_later))
        if last_range in current_counts:
            # The previous input may have held only part of its last day.
            remainder = current_counts[last_range].subtract_counts(previous_counts[last_range])
        if later_counts is None:
            return _NewCases(remainder)
        counts = later_counts.add_counts(remainder) if remainder else later_counts
        return _NewCases(counts, include_unlabeled_rows(self._predictions).frame.filter(is_later))

    def _find_by_subtraction(self, entry: HistoryEntry, previous: HistoryEntry) -> _NewCases | None:
        """Return the counts of `entry` minus those of `previous`, if all its rows are still present, in any order."""
        if self._estimate_overlap(previous) < 1:
            return None
        if entry.counts.total == previous.counts.total:
            return _NewCases(None)
        added_counts = entry.counts.subtract_counts(previous.counts)
        return _NewCases(added_counts) if added_counts else None


def _have_same_cases(
    current_counts: dict[DateRange, StoredCounts], previous_counts: dict[DateRange, StoredCounts]
) -> bool:
    """Return whether two inputs hold the same cases on the days they share. Dates of birth, for example, do not."""
    totals = [
        (counts.total, previous_counts[date_range].total)
        for date_range, counts in current_counts.items()
        if date_range < max(previous_counts) or len(current_counts) == 1
    ]
    if not totals:
        return False
    if all(current >= previous for current, previous in totals):
        return True
    chi_squared = np.mean([(current - previous) ** 2 / (current + previous) for current, previous in totals])
    return bool(chi_squared < _MAX_SAME_CASES_CHI_SQUARED)
