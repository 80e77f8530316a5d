"""What all the models of an evaluation share: the rows' provenance, groups, periods, folds and arrival rate."""

from concurrent.futures import Future
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Self

from reportgen.aggregation.breakdowns import (
    Breakdown,
    PeriodMerges,
    build_fold_keys,
    build_group_breakdowns,
    build_period_breakdown,
    count_labeled_and_unlabeled,
    include_unlabeled_rows,
    plan_period_merges,
    sum_by_day,
)
from reportgen.aggregation.grouping import GroupKey
from reportgen.concurrency import run_in_background
from reportgen.evaluation.drift import detect_missing_prediction_surge, detect_surge
from reportgen.evaluation.population import ArrivalRate, estimate_arrival_rate
from reportgen.evaluation.result import AnyModel, DataSummary, DateRange
from reportgen.evaluation.trend_result import MetricChange
from reportgen.ingestion.calendar import Calendar
from reportgen.ingestion.predictions import Predictions


@dataclass(frozen=True)
class EvaluationScope:
    """The rows to evaluate, and the keys to break them down by."""

    predictions: Predictions
    # The same with the unlabeled rows, which still have a prediction.
    predicted_rows: Predictions
    checksum: Future[str | None]
    groups: list[Breakdown]
    periods: Breakdown | None
    # Unlike that of `predictions`, it has one period for each range of `period_merges`.
    calendar: Calendar | None
    period_merges: PeriodMerges
    fold_column: str | None
    fold_keys: list[GroupKey]
    arrival_rate: ArrivalRate | None
    missing_label_surge: MetricChange | None
    missing_prediction_surge: MetricChange | None
    # How many of the file's cases each of these represents.
    scale_factor: float = 1.0

    @classmethod
    def from_predictions(cls, predictions: Predictions) -> Self:
        """Return the scope of all the rows in `predictions`."""
        # Sorting releases the GIL, so the checksum can use another core meanwhile.
        checksum = run_in_background(predictions.compute_checksum)
        calendar, period_merges = predictions.calendar, plan_period_merges(predictions)
        merged_predictions = period_merges.merge_calendar(predictions)
        periods = build_period_breakdown(merged_predictions, period_merges.includes_undated)
        predicted_rows, missing_label_surge = include_unlabeled_rows(predictions), None
        if periods:
            case_counts = count_labeled_and_unlabeled(predictions, periods.key)
            missing_label_surge = detect_surge("blank", periods.labels, case_counts)
        return cls(
            predictions=predictions,
            predicted_rows=predicted_rows,
            checksum=checksum,
            groups=build_group_breakdowns(predictions),
            periods=periods,
            calendar=merged_predictions.calendar,
            period_merges=period_merges,
            fold_column=predictions.fold_plan.name if predictions.fold_plan else None,
            fold_keys=build_fold_keys(predictions),
            arrival_rate=estimate_arrival_rate(calendar, *sum_by_day(predicted_rows)) if calendar else None,
            missing_label_surge=missing_label_surge,
            missing_prediction_surge=detect_missing_prediction_surge(merged_predictions),
        )

    def filter_days(self, day_indices: list[int], scale_factor: float) -> Self:
        """Return the scope of the rows on `day_indices`, with no breakdown, each representing `scale_factor` cases."""
        return replace(
            self,
            predictions=self.predictions.filter_days(day_indices),
            groups=[],
            periods=None,
            calendar=None,
            fold_column=None,
            fold_keys=[],
            missing_label_surge=None,
            scale_factor=scale_factor,
        )

    @property
    def user_names(self) -> tuple[str, ...]:
        """The names of the models, columns and groups."""
        return (
            *(model.name for model in self.predictions.task.models),
            *self.predictions.provenance.columns.values(),
            *(name for breakdown in self.groups for name in (breakdown.name, *breakdown.labels)),
        )

    def summarize_data(self, champion: AnyModel, class_counts: dict[str | None, float]) -> DataSummary:
        """Return the summary of these rows, whose periods are those of `champion`."""
        return DataSummary(
            provenance=self.predictions.provenance,
            checksum=self.checksum.result(),
            positive_label=self.predictions.task.positive_class,
            class_counts=class_counts,
            merged_group_counts={breakdown.name: breakdown.merged_group_count for breakdown in self.groups},
            dates=_build_date_range(self.calendar, self.period_merges, champion) if self.calendar else None,
        )


def _build_date_range(calendar: Calendar, merges: PeriodMerges, model: AnyModel) -> DateRange:
    partial_periods = []
    # Where each period has a single date, that date represents all of it.
    if not calendar.has_one_date_per_period:
        if calendar.first_day > calendar.period_starts[0]:
            partial_periods.append(calendar.labels[0])
        if calendar.last_day + timedelta(days=1) < calendar.end_day:
            partial_periods.append(calendar.labels[calendar.get_period_index(calendar.last_day)])
    case_count = model.outcomes.total
    undated_count = case_count - sum(period.outcomes.total for period in model.breakdowns.periods.values())
    return DateRange(
        period=calendar.period,
        first_day=calendar.first_day,
        last_day=calendar.last_day,
        period_labels=calendar.labels,
        partial_periods=tuple(dict.fromkeys(partial_periods)),
        undated_count=undated_count if undated_count > case_count * 1e-9 else 0.0,
        is_utc=calendar.is_utc,
        merged_periods=merges.last_labels,
        includes_undated=merges.includes_undated,
    )
