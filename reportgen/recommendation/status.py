"""A run's status: its requirements over time, and why it needs attention. Exit codes, the index and mail use this."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from reportgen.evaluation.requirements import STEADY, check_requirement, mark_unchecked
from reportgen.evaluation.result import AnyEvaluation, Requirement, UncheckedCause
from reportgen.evaluation.trend_result import Trend, TrendVerdict, UnclearCause
from reportgen.history.result import RunHistory
from reportgen.recommendation.result import Action, Analysis, list_trends

_CAUSE_BY_UNCLEAR_CAUSE = {
    UnclearCause.TOO_FEW_POINTS: UncheckedCause.TOO_FEW_PERIODS,
    UnclearCause.LABEL_DELAY: UncheckedCause.LABEL_DELAY,
    UnclearCause.OVERLAPPING_RUNS: UncheckedCause.OVERLAPPING_RUNS,
    UnclearCause.SETUP_CHANGED: UncheckedCause.SETUP_CHANGED,
}
_PREVALENCE_INVARIANT_METRICS = ("recall", "false_positive_rate")
# Site records store these codes.
type AttentionReason = Literal[
    "worse", "missed", "rejected", "serious", "unchecked", "old_input", "traded", "early_warning", "unclear"
]


def check_steady_requirement(
    requirement: Requirement, evaluation: AnyEvaluation, history: RunHistory | None
) -> Requirement:
    """Return the result of the steady `requirement`. It is met only if a comparison was made, or on a first run."""
    trends = list_trends(evaluation, history)
    if any(trend.verdict is TrendVerdict.WORSE for trend in trends):
        return replace(requirement, met=False)
    if history and history.defect:
        return mark_unchecked(requirement, UncheckedCause.HISTORY_DEFECT)
    if any(trend.has_unexplained_drift for trend in trends):
        return mark_unchecked(requirement, UncheckedCause.PREDICTION_DRIFT)
    is_first_run = history is not None and len(history.runs) == 1
    has_comparison = any(trend.verdict is not TrendVerdict.UNCLEAR for trend in trends)
    for trend in trends:
        if trend.unclear_cause and (trend.is_obscured or not (has_comparison or is_first_run)):
            return mark_unchecked(requirement, _CAUSE_BY_UNCLEAR_CAUSE[trend.unclear_cause])
    return replace(requirement, met=True)


def adjust_for_degradation(checked: Requirement, evaluation: AnyEvaluation, history: RunHistory | None) -> Requirement:
    """Return `checked` so that it cannot pass on the rows of `evaluation` that predate or conceal a degradation."""
    if not checked.met:
        return checked
    trend = evaluation.champion.breakdowns.trend
    if trend and trend.verdict is TrendVerdict.WORSE:
        # The current periods then include those whose labels are incomplete.
        return mark_unchecked(checked, UncheckedCause.LABEL_DELAY) if trend.label_delay else checked
    if not (history and history.trend.verdict is TrendVerdict.WORSE and history.runs[-1].is_incremental):
        return checked
    metrics = history.runs[-1].metrics
    is_comparable = checked.metric in _PREVALENCE_INVARIANT_METRICS or not evaluation.settings.prevalence
    if is_comparable and checked.metric in metrics:
        return check_requirement(checked, metrics)
    return mark_unchecked(checked, UncheckedCause.OVERLAPPING_RUNS)


def get_attention_reasons(analysis: Analysis, extra_trends: Sequence[Trend] = ()) -> list[AttentionReason]:
    """Return the reasons why `analysis`, with `extra_trends`, needs attention, most serious first."""
    trends, history = [*analysis.trends, *extra_trends], analysis.history
    results = [requirement.met for requirement in analysis.requirements if requirement.metric != STEADY]
    action = analysis.recommendation.action
    checks: dict[AttentionReason, bool] = {
        "worse": any(trend.verdict is TrendVerdict.WORSE for trend in trends),
        "missed": False in results,
        "rejected": action is Action.DO_NOT_USE,
        "serious": any(finding.severity == "serious" for finding in analysis.findings),
        "unchecked": any(requirement.met is None for requirement in analysis.requirements),
        "old_input": bool(history and history.is_old_input),
        "traded": any(trend.verdict is TrendVerdict.TRADED for trend in trends),
        "early_warning": any(trend.has_unexplained_drift for trend in trends),
        "unclear": bool(history and (history.trend.is_obscured or (history.defect and not history.is_old_input))),
    }
    reasons = [reason for reason, applies in checks.items() if applies]
    return reasons or (["rejected"] if action is Action.CHECK_DATA else [])
