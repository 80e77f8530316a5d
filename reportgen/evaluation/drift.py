"""Changes that the overall rates miss: prediction drift, missing predictions, and per-class degradations."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import narwhals as nw
import numpy as np

from reportgen.aggregation.breakdowns import Breakdown, build_period_breakdown
from reportgen.aggregation.grouping import GroupKey, count_cases
from reportgen.evaluation.trend_result import DriftKind, MetricChange, PredictionDrift, Trend, TrendVerdict
from reportgen.evaluation.trends import OutcomeSeries
from reportgen.ingestion.predictions import Predictions
from reportgen.ingestion.schema import TRUTH, get_predicted_column
from reportgen.ingestion.task_plan import MulticlassTask
from reportgen.stats.change_points import MIN_BAYES_FACTOR, detect_change_points, is_same_onset
from reportgen.stats.confusion_matrix import AccuracyCounts
from reportgen.stats.curves import PredictionDistribution
from reportgen.stats.intervals import Proportion
from reportgen.stats.numeric import FloatArray

type _Distributions = Sequence[PredictionDistribution | None]
type _AccuracyCounter = Callable[[Sequence[GroupKey]], list[AccuracyCounts]]

# The predicted positive rate must change by this factor, or by this difference.
_MIN_POSITIVE_RATE_RATIO, _MIN_POSITIVE_RATE_DIFFERENCE = 1.25, 0.05
# This share of all scores must cross a former quartile.
_MIN_SCORE_SHIFT = 0.1
_QUARTILES = (0.25, 0.75)
# A surge is a rise by this factor, to at least this share.
_MIN_SURGE_RATIO, _MIN_SURGE_SHARE = 3, 0.05
_MAX_MONITORED_CLASSES = 30
_MIN_CLASS_RECALL_LOSS = 0.5


class _KnownOnset(NamedTuple):
    """The `start` of a known change. A drift that begins near it, and before `unverified_start`, is dated from it."""

    start: int
    unverified_start: int


class _OngoingShift(NamedTuple):
    start: int
    current_mean: float
    previous_mean: float


def add_prediction_drift(
    trend: Trend, series: OutcomeSeries, distributions: _Distributions, is_flipped: bool = False
) -> Trend:
    """Return `trend`, the verdict on `series`, with any drift in `distributions` and whether `trend` explains it.

    A change in the labeled cases cannot explain a further drift that begins where the labels end.
    """
    labels, cause = series.labels, _get_drift_cause(trend)
    if cause is None:
        return replace(trend, drifts=detect_prediction_drift(labels, distributions, is_flipped))
    # Several runs can share a label.
    cause_start = labels.index(cause.since)
    last_labeled = max((index for index, outcomes in enumerate(series.outcomes) if outcomes), default=0)
    unverified_start = max(last_labeled, cause_start + 1)
    later_drifts = detect_prediction_drift(labels[cause_start:], distributions[cause_start:], is_flipped)
    drifts = {drift.kind: drift for drift in later_drifts if drift.since in labels[unverified_start:]}
    for drift in detect_prediction_drift(labels, distributions, is_flipped, _KnownOnset(cause_start, unverified_start)):
        is_verified = drift.since in labels[:unverified_start]
        is_explained = drift.since == cause.since or (is_verified and cause in trend.changes)
        drifts.setdefault(drift.kind, replace(drift, is_explained=is_explained))
    return replace(trend, drifts=tuple(sorted(drifts.values(), key=lambda drift: drift.is_explained)))


def _get_drift_cause(trend: Trend) -> MetricChange | None:
    """Return the ongoing change in performance, mix or base rate that would move the predictions too."""
    if trend.verdict is TrendVerdict.UNCLEAR:
        return None
    changes = (*trend.changes[:1], trend.mix_shift and trend.mix_shift.change, trend.base_rate_change)
    return next((change for change in changes if change and change.until is None), None)


def detect_prediction_drift(
    labels: Sequence[str], distributions: _Distributions, is_flipped: bool = False, onset: _KnownOnset | None = None
) -> tuple[PredictionDrift, ...]:
    """Return any drift in the predicted positive rate and in the scores of `distributions`, one for each label.

    `is_flipped` says that the internal scores are the negatives of the user's.
    """
    rate_drift = _detect_positive_rate_drift(labels, distributions, onset)
    if rate_drift and onset is None:
        onset = _KnownOnset(labels.index(rate_drift.since), len(labels))
    return tuple(filter(None, (rate_drift, _detect_score_drift(labels, distributions, is_flipped, onset))))


def _detect_ongoing_shift(
    proportions: Sequence[Proportion | None], onset: _KnownOnset | None = None
) -> _OngoingShift | None:
    segment = detect_change_points(proportions).ongoing
    if segment is None:
        return None
    start = segment.start
    is_known = onset and start < onset.unverified_start and is_same_onset(start, onset.start, len(proportions))
    if onset and is_known and any(proportions[: onset.start]) and any(proportions[onset.start :]):
        start = onset.start
    return _OngoingShift(start, _pool_proportions(proportions[start:]), _pool_proportions(proportions[:start]))


def _pool_proportions(proportions: Sequence[Proportion | None]) -> float:
    values, sample_sizes = np.array(list(filter(None, proportions))).T
    return float(np.average(values, weights=sample_sizes))


def _detect_positive_rate_drift(
    labels: Sequence[str], distributions: _Distributions, onset: _KnownOnset | None
) -> PredictionDrift | None:
    proportions = [
        Proportion(item.positive_rate, item.case_count) if item and item.positive_rate is not None else None
        for item in distributions
    ]
    shift = _detect_ongoing_shift(proportions, onset)
    if shift is None:
        return None
    lower, higher = sorted([shift.current_mean, shift.previous_mean])
    if higher < _MIN_POSITIVE_RATE_RATIO * lower and higher - lower < _MIN_POSITIVE_RATE_DIFFERENCE:
        return None
    return PredictionDrift(DriftKind.POSITIVE_RATE, labels[shift.start], (shift.current_mean,), (shift.previous_mean,))


def _detect_score_drift(
    labels: Sequence[str], distributions: _Distributions, is_flipped: bool, onset: _KnownOnset | None
) -> PredictionDrift | None:
    scored = [item if item and item.quantiles else None for item in distributions]
    if not any(scored):
        return None
    first_half, shifts = scored[: len(scored) // 2], []
    for quartile in _compute_median_quartiles(first_half if any(first_half) else scored):
        shift = _detect_ongoing_shift([item.get_proportion_above(quartile) if item else None for item in scored], onset)
        if shift and abs(shift.current_mean - shift.previous_mean) >= _MIN_SCORE_SHIFT:
            shifts.append(shift)
    if not shifts:
        return None
    start, increases = min(shift.start for shift in shifts), [item.current_mean > item.previous_mean for item in shifts]
    if increases[0] != increases[-1]:
        kind = DriftKind.SCORES_WIDER if increases[-1] else DriftKind.SCORES_NARROWER
    else:
        kind = DriftKind.SCORES_HIGHER if increases[0] != is_flipped else DriftKind.SCORES_LOWER
    current, previous = (_compute_median_quartiles(part, is_flipped) for part in (scored[start:], scored[:start]))
    return PredictionDrift(kind, labels[start], current, previous)


def _compute_median_quartiles(distributions: _Distributions, is_flipped: bool = False) -> tuple[float, ...]:
    quartiles = [float(np.median([item.get_quantile(level) for item in distributions if item])) for level in _QUARTILES]
    return tuple(sorted(-quartile if is_flipped else quartile for quartile in quartiles))


def detect_surge(metric: str, labels: Sequence[str], case_counts: FloatArray) -> MetricChange | None:
    """Detect a steep, ongoing rise in `metric`. Each row of `case_counts` is a period's (other, counted) cases."""
    proportions = [
        Proportion(counted / (other + counted), other + counted) if other + counted else None
        for other, counted in case_counts
    ]
    shift = _detect_ongoing_shift(proportions) if case_counts[:, 1].any() else None
    if shift is None or shift.current_mean < max(_MIN_SURGE_RATIO * shift.previous_mean, _MIN_SURGE_SHARE):
        return None
    fraction = float(case_counts[shift.start :, 1].sum()), float(case_counts[shift.start :].sum())
    return MetricChange(metric, labels[shift.start], None, shift.current_mean, shift.previous_mean, True, fraction)


def detect_missing_prediction_surge(predictions: Predictions) -> MetricChange | None:
    """Detect a surge of rows with no prediction. With several models it cannot be attributed, and is ignored."""
    periods, all_rows = build_period_breakdown(predictions), predictions.including_missing_predictions
    if not (periods and all_rows and len(predictions.task.models) == 1):
        return None
    all_periods = build_period_breakdown(all_rows)
    if all_periods is None or not set(periods.labels) <= set(all_periods.labels):
        return None
    counts_by_label = dict(zip(periods.labels, count_cases(predictions, periods.key), strict=True))
    predicted_counts = np.array([counts_by_label.get(label, 0) for label in all_periods.labels])
    case_counts = np.column_stack([predicted_counts, count_cases(all_rows, all_periods.key) - predicted_counts])
    return detect_surge("unanswered", all_periods.labels, case_counts.clip(min=0))


def detect_class_degradations(
    task: MulticlassTask, model_index: int, count_outcomes: _AccuracyCounter, periods: Breakdown
) -> list[MetricChange]:
    """Detect, over `periods`, a surge of distant ordinal errors and each class whose recall has collapsed."""
    if len(task.classes) > _MAX_MONITORED_CLASSES:
        return []
    distant_errors = _detect_distant_error_surge(task, model_index, count_outcomes, periods)
    return [*filter(None, [distant_errors]), *_detect_recall_collapses(task.classes, count_outcomes, periods)]


def _detect_recall_collapses(
    classes: Sequence[str], count_outcomes: _AccuracyCounter, periods: Breakdown
) -> Iterator[MetricChange]:
    keys = [periods.key, GroupKey(nw.col(TRUTH), len(classes))]
    outcomes = [counts if counts.total else None for counts in count_outcomes(keys)]
    for class_index, label in enumerate(classes):
        series = OutcomeSeries(periods.labels, outcomes[class_index :: len(classes)])
        segment = detect_change_points(series.list_proportions("accuracy"), higher_is_better=True).ongoing
        # The evidence required grows with the number of classes tested.
        if segment is None or segment.log_bayes_factor < math.log(MIN_BAYES_FACTOR * len(classes)):
            continue
        change = series.measure_change("accuracy", segment)
        if change and change.value <= change.reference_value * (1 - _MIN_CLASS_RECALL_LOSS):
            yield replace(change, metric="class_recall", class_label=label)


def _detect_distant_error_surge(
    task: MulticlassTask, model_index: int, count_outcomes: _AccuracyCounter, periods: Breakdown
) -> MetricChange | None:
    if not task.ordinal_ranks:
        return None
    # The added last column is the code for a missing prediction.
    distances = np.abs(np.subtract.outer(task.ordinal_ranks, task.ordinal_ranks))
    is_distant = np.pad(distances > 1, ((0, 0), (0, 1)), constant_values=True)
    cell_index = nw.col(TRUTH).cast(nw.Int32) * is_distant.shape[1] + nw.col(get_predicted_column(model_index))
    outcomes = count_outcomes([periods.key, GroupKey(cell_index, 2, is_distant.ravel().astype(np.int64))])
    return detect_surge("far_off", periods.labels, np.reshape([counts.total for counts in outcomes], (-1, 2)))


def add_degradations(trend: Trend, degradations: Sequence[MetricChange | None]) -> Trend:
    """Return `trend` with the verdict WORSE if any of the secondary `degradations` was detected."""
    changes = tuple(filter(None, degradations))
    if not changes or trend.verdict is TrendVerdict.WORSE:
        return trend
    return replace(trend, verdict=TrendVerdict.WORSE, changes=changes, unclear_cause=None)
