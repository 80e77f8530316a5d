"""The JSON result. Every key is written out here, so that renaming a field cannot change it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from reportgen.evaluation.binary_result import BinaryModel, OperatingPoint
from reportgen.evaluation.multiclass_result import MulticlassModel
from reportgen.evaluation.result import (
    AnyModel,
    DataSummary,
    DateRange,
    ErrorSlice,
    Metrics,
    PairedComparison,
    Requirement,
    SliceResult,
)
from reportgen.evaluation.trend_result import Trend
from reportgen.history.result import RunHistory
from reportgen.recommendation.result import Analysis
from reportgen.stats.confusion_matrix import AccuracyCounts, BinaryConfusionMatrix
from reportgen.stats.hypothesis_tests import PairedTestResult

SCHEMA_VERSION = 1
type JsonObject = dict[str, Any]
# Returns the keys of a model that are specific to its task.
type DetailSerializer = Callable[[AnyModel, ResultText], JsonObject]


@dataclass(frozen=True)
class ResultText:
    """The text in a JSON result. `finding_texts` holds a (title, text) pair for each finding."""

    verdict: str
    recommendation_title: str
    recommendation_text: str
    finding_texts: Sequence[tuple[str, str]]
    # Gives the text for the code of an undefined metric.
    describe_reason: Callable[[str], str]
    negative_label: str
    no_prediction_label: str


def serialize_analysis(analysis: Analysis, text: ResultText, serialize_detail: DetailSerializer) -> JsonObject:
    """Return the JSON result of `analysis`, as docs/python.md describes it."""
    evaluation, recommendation, search = analysis.evaluation, analysis.recommendation, analysis.slice_search
    trend = evaluation.champion.breakdowns.trend
    return {
        "verdict": text.verdict,
        "schema_version": SCHEMA_VERSION,
        "task": evaluation.task_name,
        "recommendation": {
            "action": recommendation.action.value,
            "model": recommendation.model_name,
            "threshold": recommendation.threshold,
            "title": text.recommendation_title,
            "text": text.recommendation_text,
        },
        "requirements": list(map(_serialize_requirement, analysis.requirements)),
        "findings": [
            {
                "code": item.code,
                "severity": item.severity,
                "title": title,
                "text": body,
                "explained_by": item.explained_by,
            }
            for item, (title, body) in zip(analysis.findings, text.finding_texts, strict=True)
        ],
        "data": _serialize_data(evaluation.data, text),
        "models": [
            _serialize_model(model, evaluation.data.dates, text) | serialize_detail(model, text)
            for model in evaluation.models
        ],
        "comparisons": list(map(_serialize_comparison, evaluation.comparisons)),
        "over_time": _serialize_trend(trend) if trend else None,
        "history": _serialize_history(analysis.history, text) if analysis.history else None,
        "weak_spots": list(map(_serialize_error_slice, search.slices if search else ())),
    }


def serialize_binary_detail(model: BinaryModel, text: ResultText) -> JsonObject:
    """Return the keys of `model` that are specific to the binary task."""
    detail = model.detail
    return {
        "threshold": detail.operating_point.threshold,
        "cost": detail.operating_point.cost,
        "at_prevalence": detail.metrics_at_prevalence and _serialize_metrics(detail.metrics_at_prevalence, text),
        "cutoffs": {goal: point and _serialize_point(point) for goal, point in detail.goal_points.items()},
    }


def serialize_multiclass_detail(model: MulticlassModel, text: ResultText) -> JsonObject:
    """Return the keys of `model` that are specific to the multiclass task."""
    confusion = {
        true_label: {text.no_prediction_label if label is None else label: count for label, count in row.items()}
        for true_label, row in model.detail.confusion.items()
    }
    return {"confusion": confusion, "classes": _serialize_slices(model.detail.classes, text)}


def _serialize_data(data: DataSummary, text: ResultText) -> JsonObject:
    provenance, cluster = data.provenance, data.provenance.cluster
    return {
        "source": provenance.source,
        "rows_read": provenance.rows_read,
        "rows_used": provenance.rows_used,
        "left_out": dict(provenance.excluded_row_counts),
        "truth_without_prediction": provenance.unmatched_truth_count,
        "positive": data.positive_label,
        "class_counts": {
            text.negative_label if key is None else key: count for key, count in data.class_counts.items()
        },
        "columns": dict(provenance.columns),
        "checksum": data.checksum,
        "engine": provenance.engine,
        "cluster": cluster and {"column": cluster.column, "count": cluster.count},
    }


def _serialize_model(model: AnyModel, dates: DateRange | None, text: ResultText) -> JsonObject:
    """Return the keys that every task has, with null for those that a task may fill."""
    return {
        "name": model.name,
        "columns": dict(model.columns),
        "counts": _serialize_counts(model.outcomes),
        "metrics": _serialize_metrics(model.metrics, text),
        **dict.fromkeys(("threshold", "cost", "at_prevalence", "cutoffs", "confusion", "classes")),
        "groups": {column: _serialize_slices(groups, text) for column, groups in model.breakdowns.groups.items()},
        "periods": _serialize_periods(model, dates, text) if dates else {},
        "requirements": list(map(_serialize_requirement, model.requirements)),
    }


def _serialize_periods(model: AnyModel, dates: DateRange, text: ResultText) -> JsonObject:
    periods = _serialize_slices(model.breakdowns.periods, text)
    for label, period in periods.items():
        if label in dates.merged_periods:
            period["last_period"] = dates.merged_periods[label]
        if dates.includes_undated and label == dates.period_labels[0]:
            period["includes_undated"] = True
    return periods


def _serialize_point(point: OperatingPoint) -> JsonObject:
    return {"threshold": point.threshold, "counts": _serialize_counts(point.counts), "cost": point.cost}


def _serialize_slices(slices: Mapping[str, SliceResult[Any]], text: ResultText) -> JsonObject:
    return {
        label: {"counts": _serialize_counts(result.outcomes), "metrics": _serialize_metrics(result.metrics, text)}
        for label, result in slices.items()
    }


def _serialize_counts(outcomes: BinaryConfusionMatrix | AccuracyCounts) -> JsonObject:
    counts = outcomes.to_confusion_counts()
    numbers = (int(count) if count == int(count) and count < 2**53 else float(count) for count in counts)
    return dict(zip(("tp", "fp", "fn", "tn"), numbers, strict=True))


def _serialize_metrics(metrics: Metrics, text: ResultText) -> JsonObject:
    return {
        name: {"value": estimate.value, "low": estimate.low, "high": estimate.high}
        | ({"reason": text.describe_reason(estimate.reason)} if estimate.reason else {})
        for name, estimate in metrics.items()
    }


def _serialize_comparison(comparison: PairedComparison) -> JsonObject:
    return {
        "models": list(comparison.model_names),
        "roc_auc": comparison.roc_auc and _serialize_paired_test(comparison.roc_auc),
        "decisions": _serialize_paired_test(comparison.decisions),
    }


def _serialize_paired_test(test: PairedTestResult) -> JsonObject:
    values = {"difference": test.difference, "low": test.low, "high": test.high, "p_value": test.p_value}
    return {key: float(value) for key, value in values.items()}


def _serialize_requirement(requirement: Requirement) -> JsonObject:
    return {
        "rule": requirement.rule,
        "metric": requirement.metric,
        "value": requirement.value,
        "met": requirement.met,
        "too_close": bool(requirement.too_close),
    }


def _serialize_trend(trend: Trend) -> JsonObject:
    return {"verdict": trend.verdict.value, "since": trend.since}


def _serialize_history(history: RunHistory, text: ResultText) -> JsonObject:
    runs = [
        {
            "day": run.day.isoformat(),
            "metrics": _serialize_metrics(run.metrics, text),
            "is_part_of_file": run.is_incremental,
            "break_before": run.setup_change,
        }
        for run in history.runs
    ]
    return _serialize_trend(history.trend) | {"runs": runs}


def _serialize_error_slice(error_slice: ErrorSlice) -> JsonObject:
    conditions = {
        item.column: [item.lower_bound, item.upper_bound] if item.value is None else item.value
        for item in error_slice.conditions
    }
    return {"where": conditions, "counts": _serialize_counts(error_slice.outcomes), "metric": error_slice.metric}
