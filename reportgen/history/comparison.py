"""Comparing the current run with the stored runs."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from itertools import dropwhile, pairwise
from pathlib import Path

from msgspec import structs

from reportgen.environment import get_current_time
from reportgen.evaluation.drift import add_prediction_drift
from reportgen.evaluation.result import AnyEvaluation, MetricSet
from reportgen.evaluation.trend_result import Trend, TrendVerdict, UnclearCause
from reportgen.evaluation.trends import OutcomeSeries, assess_trend
from reportgen.history.entry import HistoryEntry, HistoryTask, StoredCounts
from reportgen.history.lineage import Lineage, compute_source_hash, load_lineage
from reportgen.history.new_cases import NewCaseDetector
from reportgen.history.result import HistoryDefect, PastRun, RunHistory
from reportgen.history.run_trend import assess_run_trend
from reportgen.ingestion.predictions import Predictions
from reportgen.settings import Settings

MAX_RUNS = 52
_MIN_CUMULATIVE_RUNS = 4
# The clocks of machines that share a history directory may differ by this much.
_MAX_CLOCK_SKEW = timedelta(minutes=10)


def compare_with_history(
    evaluation: AnyEvaluation,
    predictions: Predictions,
    files: Sequence[Path],
    settings: Settings,
    tasks: Mapping[str, HistoryTask],
) -> tuple[RunHistory, HistoryEntry | None]:
    """Compare `evaluation` with the runs in `settings.history`, and return the result and the entry to save.

    The entry is None if this run is already recorded. `tasks` is the task registry. Nothing is written.
    """
    assert settings.history
    task = tasks[evaluation.task_name]
    current = HistoryEntry.from_evaluation(evaluation, settings, task, get_current_time().replace(microsecond=0))
    source_hash = compute_source_hash(files, predictions.provenance.columns.get("truth"), settings.history)
    current = structs.replace(current, source_hash=source_hash)
    lineage = load_lineage(settings.history, current)
    for name, cause in lineage.skipped_files.items():
        problem = "is damaged" if cause == "damaged" else "was written by a newer reportgen"
        warnings.warn(f"{settings.history / name} {problem}. It was skipped and not modified.", stacklevel=4)

    entries, new_entry = lineage.entries, None
    detector = NewCaseDetector(evaluation.champion, predictions, files, task)
    repeated_index = _find_repeated_run(entries, current, detector)
    if repeated_index is None:
        current = structs.replace(
            current,
            sequence_number=max((entry.sequence_number for entry in entries), default=0) + 1,
            predecessor_name=lineage.predecessor_name,
        )
        new_entry = detector.complete_entry(current, _filter_comparable(_drop_replaced(entries), current))
        entries = [*entries, new_entry]
    else:
        entries = entries[: repeated_index + 1]
    is_old_input = repeated_index is not None and repeated_index < len(lineage.entries) - 1
    defect = HistoryDefect.OLD_INPUT if is_old_input else _find_defect(lineage, current)
    entries = _drop_replaced(entries)[-MAX_RUNS:]

    trend = _assess_entries(_filter_comparable(entries, entries[-1]), evaluation.metric_set, tasks)
    if trend.unclear_cause is UnclearCause.TOO_FEW_POINTS and len(entries) > 1:
        trend = replace(trend, unclear_cause=UnclearCause.SETUP_CHANGED)
    history = RunHistory(
        runs=_build_past_runs(entries, tasks),
        trend=trend,
        skipped_files=lineage.skipped_files,
        defect=defect,
        predecessor_name=lineage.predecessor_name,
        has_shared_cases=entries[-1].has_unresolved_overlap,
    )
    return history, new_entry


def _find_repeated_run(entries: Sequence[HistoryEntry], current: HistoryEntry, detector: NewCaseDetector) -> int | None:
    """Return the index of the entry with the fingerprint of `current`, or of an older one with the same rows."""
    fingerprints = [entry.fingerprint for entry in entries]
    if current.fingerprint in fingerprints:
        return fingerprints.index(current.fingerprint)
    comparable_entries = _filter_comparable(entries[-MAX_RUNS:], current)
    original = detector.find_original_entry(current, comparable_entries)
    return fingerprints.index(original.fingerprint) if original else None


def _find_defect(lineage: Lineage, current: HistoryEntry) -> HistoryDefect | None:
    """Return why `lineage` is no evidence that `current` is steady, or None if it is sound."""
    # An unreadable entry may be the only record of better performance, unless the readable ones fill the window.
    if lineage.skipped_files and len(lineage.entries) < MAX_RUNS:
        has_newer_entry = "newer" in lineage.skipped_files.values()
        return HistoryDefect.NEWER_ENTRY if has_newer_entry else HistoryDefect.DAMAGED_ENTRY
    # Only the previous run counts, so that one entry with a wrong date does not fail all later runs.
    earlier_entries = [entry for entry in lineage.entries if entry.fingerprint != current.fingerprint]
    if earlier_entries and earlier_entries[-1].recorded_at > current.recorded_at + _MAX_CLOCK_SKEW:
        return HistoryDefect.CLOCK_REGRESSION
    return HistoryDefect.ORPHANED_HISTORY if lineage.is_orphaned else None


def is_cumulative(run_counts: Sequence[StoredCounts]) -> bool:
    """Return whether `run_counts` grow in every run, as they do when an input keeps its old rows."""
    is_increasing = all(later.subtract_counts(earlier) for earlier, later in pairwise(run_counts))
    return is_increasing and len(run_counts) >= _MIN_CUMULATIVE_RUNS and run_counts[-1].total >= 2 * run_counts[0].total


def _filter_comparable(entries: Sequence[HistoryEntry], reference: HistoryEntry) -> list[HistoryEntry]:
    return [entry for entry in entries if not reference.setup.find_change(entry.setup)]


def _drop_replaced(entries: Sequence[HistoryEntry]) -> list[HistoryEntry]:
    """Return `entries` without those that the next entry corrects."""
    return [*(entry for entry, successor in pairwise(entries) if not successor.replaces_previous), *entries[-1:]]


def _build_past_runs(entries: Sequence[HistoryEntry], tasks: Mapping[str, HistoryTask]) -> tuple[PastRun, ...]:
    setup_changes = [None, *(later.setup.find_change(earlier.setup) for earlier, later in pairwise(entries))]
    return tuple(
        PastRun(
            day=entry.recorded_at.date(),
            metrics=entry.estimate_metrics(tasks),
            is_incremental=entry.new_counts is not None,
            prediction_distribution=entry.prediction_distribution,
            setup_change=setup_change,
        )
        for entry, setup_change in zip(entries, setup_changes, strict=True)
    )


def _has_undetectable_overlap(entries: Sequence[HistoryEntry]) -> bool:
    """Return whether the counts of `entries` look cumulative, and the last has no row hashes that could refute it."""
    fingerprints = entries[-1].signature and entries[-1].signature.row_fingerprints
    if entries[-1].new_counts or (fingerprints and fingerprints.probes):
        return False
    return is_cumulative([entry.new_counts or entry.counts for entry in entries])


def _assess_entries(entries: list[HistoryEntry], metric_set: MetricSet, tasks: Mapping[str, HistoryTask]) -> Trend:
    """Return the trend in `metric_set`, and any prediction drift, over the mutually comparable `entries`."""
    overlap_trend = Trend(TrendVerdict.UNCLEAR, unclear_cause=UnclearCause.OVERLAPPING_RUNS)
    usable_entries = [entry for entry in entries if entry.estimated_new_counts or not entry.has_unresolved_overlap]
    if not usable_entries or usable_entries[-1] is not entries[-1] or _has_undetectable_overlap(entries):
        return overlap_trend
    entries = usable_entries
    if any(entry.new_counts for entry in entries):
        # Entries of release 1.0 count all of a cumulative input, so the first later entry includes them all.
        entries = list(dropwhile(lambda entry: entry.signature is None, entries))
    days = [str(entry.recorded_at.date()) for entry in entries]
    series = _build_series(entries, days, metric_set, tasks)
    trend = assess_run_trend(series, metric_set)
    if any(entry.estimated_new_counts for entry in entries):
        # Shared cases dilute a change and correlate the runs, so the estimated new cases must confirm the verdict.
        estimates = [
            structs.replace(entry, new_counts=entry.estimated_new_counts or entry.new_counts) for entry in entries
        ]
        estimated_trend = assess_trend(_build_series(estimates, days, metric_set, tasks), metric_set)
        if (estimated_trend.needs_attention or estimated_trend.is_obscured) and not trend.needs_attention:
            return overlap_trend
        if estimated_trend.verdict is TrendVerdict.STEADY and trend.verdict is not TrendVerdict.WORSE:
            trend = Trend(TrendVerdict.STEADY)
    distributions = [entry.prediction_distribution for entry in entries]
    return add_prediction_drift(trend, series, distributions, entries[-1].setup.lower_is_positive)


def _build_series(
    entries: Sequence[HistoryEntry], days: Sequence[str], metric_set: MetricSet, tasks: Mapping[str, HistoryTask]
) -> OutcomeSeries:
    # A run in which only predicted positives were labeled has counts, but no recall or false positive rate.
    required_metrics = {metric_set.compared[0], metric_set.compared[-1]}
    outcomes = [entry.get_outcomes(tasks) if required_metrics & entry.metrics.keys() else None for entry in entries]
    return OutcomeSeries(days, outcomes)
