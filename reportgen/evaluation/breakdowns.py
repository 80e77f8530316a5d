"""One model's results for each group and period."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import narwhals as nw

from reportgen.aggregation.binary import DecisionRule
from reportgen.aggregation.breakdowns import Breakdown, compute_prediction_distributions
from reportgen.aggregation.grouping import GroupKey
from reportgen.evaluation.drift import add_degradations, add_prediction_drift
from reportgen.evaluation.mix_shift import Stratification
from reportgen.evaluation.result import Breakdowns, Metrics, MetricSet, ReferenceRatios, SliceResult
from reportgen.evaluation.scope import EvaluationScope
from reportgen.evaluation.subgroups import GroupOutcomes, analyze_subgroups
from reportgen.evaluation.trend_result import LabelDelay, LabelDelaySignal, MetricChange, Trend
from reportgen.evaluation.trends import OutcomeSeries, assess_trend
from reportgen.ingestion.schema import TRUTH
from reportgen.stats.intervals import compute_risk_ratio

_WEEK_DAYS = 7
# A grouping with more cells of period and stratum than this is not tested for a shift in its mix.
_MAX_STRATIFIED_CELLS = 50_000


@dataclass(frozen=True)
class BreakdownSpec:
    """How to count one model's outcomes. Each group and period gets an estimate of each of `metric_names`."""

    model_index: int
    decision_rule: DecisionRule | None
    count_outcomes: Callable[[Sequence[GroupKey]], list[Any]]
    metric_names: tuple[str, ...]
    metric_set: MetricSet
    # Given a key and its groups' outcomes: each group's metrics that need scores.
    compute_score_metrics: Callable[[GroupKey, Sequence[Any]], list[Metrics]] | None = None
    # Given the periods: the degradations that `metric_set` would miss.
    detect_degradations: Callable[[Breakdown], Sequence[MetricChange]] | None = None
    has_flipped_scores: bool = False
    # The true classes, if their mix moves the rates of `metric_set`.
    class_strata: Sequence[str] = ()


def compute_breakdowns(scope: EvaluationScope, spec: BreakdownSpec) -> Breakdowns[Any]:
    """Return the results of the model of `spec` by the groups and periods of `scope`, without empty ones."""
    groups = {breakdown.name: breakdown for breakdown in scope.groups}
    outcomes = {name: _count_by_label(spec, breakdown) for name, breakdown in groups.items()}
    references = {name: item.reference for name, item in groups.items() if item.reference is not None}

    @cache
    def stratify_outcomes(column: str, stratum_column: str) -> list[GroupOutcomes]:
        strata, inner = groups[stratum_column], groups[column]
        cells = iter(spec.count_outcomes([strata.key, inner.key]))
        return [
            {label: counts for label, counts in zip(inner.labels, cells, strict=False) if counts.total}
            for _ in strata.labels
        ]

    tested_columns = {name: outcomes[name] for name, item in groups.items() if not item.is_fold_breakdown}
    breakdowns: Breakdowns[Any] = Breakdowns(
        groups={name: _estimate_group_metrics(spec, item.key, outcomes[name]) for name, item in groups.items()},
        subgroup_analysis=analyze_subgroups(tested_columns, spec.metric_set, stratify_outcomes, references),
        reference_ratios={name: _compute_ratios(spec, group, outcomes[name]) for name, group in references.items()},
        periods={},
        prediction_distributions={},
        trend=None,
    )
    return _add_periods(breakdowns, scope, spec, scope.periods) if scope.periods else breakdowns


def _count_by_label(spec: BreakdownSpec, breakdown: Breakdown) -> dict[str, Any]:
    labeled_counts = zip(breakdown.labels, spec.count_outcomes([breakdown.key]), strict=True)
    return {label: counts for label, counts in labeled_counts if counts.total}


def _estimate_metrics(spec: BreakdownSpec, outcomes: Mapping[str, Any]) -> dict[str, SliceResult[Any]]:
    return {label: SliceResult(item, item.estimate_metrics(spec.metric_names)) for label, item in outcomes.items()}


def _estimate_group_metrics(spec: BreakdownSpec, key: GroupKey, outcomes: GroupOutcomes) -> dict[str, SliceResult[Any]]:
    results = _estimate_metrics(spec, outcomes)
    if spec.compute_score_metrics and results:
        # A group with no case has no code, so the labels and the codes are in the same order.
        score_metrics = spec.compute_score_metrics(key, list(outcomes.values()))
        for result, metrics in zip(results.values(), score_metrics, strict=True):
            result.metrics.update(metrics)
    return results


def _compute_ratios(spec: BreakdownSpec, reference_group: str, groups: GroupOutcomes) -> ReferenceRatios:
    metrics = [name for name in ("flagged_share", *spec.metric_set.compared) if name in spec.metric_names]
    metrics = [name for name in metrics if name != "precision"] or metrics
    reference = groups[reference_group]
    ratios = {
        group: {
            name: compute_risk_ratio(outcomes.compute_proportion(name), reference.compute_proportion(name))
            for name in metrics
        }
        for group, outcomes in groups.items()
        if group != reference_group
    }
    return ReferenceRatios(reference_group, ratios)


def _add_periods(
    breakdowns: Breakdowns[Any], scope: EvaluationScope, spec: BreakdownSpec, periods: Breakdown
) -> Breakdowns[Any]:
    outcomes = _count_by_label(spec, periods)
    distributions = compute_prediction_distributions(
        scope.predicted_rows, [periods.key], spec.model_index, spec.decision_rule
    )
    series = _build_period_series(scope, spec, periods, outcomes)
    trend = _assess_period_trend(scope, spec, periods, series)
    return replace(
        breakdowns,
        periods=_estimate_metrics(spec, outcomes),
        prediction_distributions={
            label: item for label, item in zip(periods.labels, distributions, strict=True) if item
        },
        trend=add_prediction_drift(trend, series, distributions, spec.has_flipped_scores),
    )


def _build_period_series(
    scope: EvaluationScope, spec: BreakdownSpec, periods: Breakdown, outcomes: Mapping[str, Any]
) -> OutcomeSeries:
    is_daily = scope.calendar is not None and scope.calendar.period == "day"
    pooled_outcomes = list(map(outcomes.get, periods.labels))
    groupings: list[tuple[str | None, Sequence[str], GroupKey]] = [
        *((group.name, group.labels, group.key) for group in scope.groups if not group.is_fold_breakdown),
        (None, spec.class_strata, GroupKey(nw.col(TRUTH), len(spec.class_strata))),
    ]
    stratifications = [
        Stratification(column, labels, spec.count_outcomes([periods.key, key]), pooled_outcomes)
        for column, labels, key in groupings
        if len(labels) > 1 and len(labels) * len(periods.labels) <= _MAX_STRATIFIED_CELLS
    ]
    return OutcomeSeries(periods.labels, pooled_outcomes, _WEEK_DAYS if is_daily else None, stratifications)


def _add_early_calibration(
    delay: LabelDelay, spec: BreakdownSpec, periods: Breakdown, series: OutcomeSeries
) -> LabelDelay:
    """Return `delay` with the observed and predicted base rates in the first half of the periods before it."""
    present = [outcomes for outcomes in series.outcomes if outcomes]
    early_count = (sum(map(bool, series.outcomes[: series.labels.index(delay.change.since)])) + 1) // 2
    if not (early_count and spec.compute_score_metrics and spec.metric_set.has_base_rate):
        return delay
    early_metrics = spec.compute_score_metrics(periods.key, present)[:early_count]
    if "expected_rate" not in early_metrics[0]:
        return delay
    early_outcomes = sum(present[1:early_count], present[0])
    expected_count = sum(
        (metrics["expected_rate"].value or 0) * outcomes.total
        for metrics, outcomes in zip(early_metrics, present, strict=False)
    )
    return replace(
        delay,
        early_base_rate=early_outcomes.compute_proportion("base_rate"),
        early_expected_rate=expected_count / early_outcomes.total,
    )


def _assess_period_trend(
    scope: EvaluationScope, spec: BreakdownSpec, periods: Breakdown, series: OutcomeSeries
) -> Trend:
    missing_labels = None
    if surge := scope.missing_label_surge:
        metric, mature_outcomes = spec.metric_set.primary, series.sum_outcomes(0, periods.labels.index(surge.since))
        mature_rate = mature_outcomes and mature_outcomes.compute_proportion(metric)
        missing_labels = LabelDelay(
            LabelDelaySignal.MISSING_LABELS, surge, metric, mature_rate.value if mature_rate else None
        )
    degradations = spec.detect_degradations(periods) if spec.detect_degradations else ()
    trend = assess_trend(series, spec.metric_set, missing_labels)
    if trend.label_delay:
        trend = replace(trend, label_delay=_add_early_calibration(trend.label_delay, spec, periods, series))
    return add_degradations(trend, [scope.missing_prediction_surge, *degradations])
