"""The recommendation policy: the only place that decides what a report advises, and on what basis."""

from collections.abc import Sequence
from typing import Any

from reportgen.evaluation.findings import BREAKDOWN_CODES, remove_label_delay_artifacts
from reportgen.evaluation.result import Finding, Requirement, Skill, UncheckedCause
from reportgen.evaluation.trend_result import ExcludedPeriods, Trend, TrendVerdict
from reportgen.history.result import RunHistory
from reportgen.recommendation.result import Action, Assessment, Reason, Recommendation, ReportingBasis

# Of the reasons that apply to a model, the first in this table decides.
PRECEDENCE = {
    Reason.DATA_FAULT: Action.CHECK_DATA,
    Reason.SKILL_UNDETERMINED: Action.TEST_MORE,
    Reason.NO_SKILL: Action.DO_NOT_USE,
    Reason.PERFORMANCE_DEGRADED: Action.CHECK_DATA,
    Reason.OVER_CAPACITY: Action.DEPENDS,
    Reason.UNPROFITABLE: Action.DO_NOT_USE,
    Reason.PROFIT_UNCERTAIN: Action.TEST_MORE,
    Reason.GOAL_TOO_CLOSE: Action.TEST_MORE,
    Reason.GOAL_UNREACHABLE: Action.DO_NOT_USE,
    Reason.GOALS_CONFLICT: Action.DEPENDS,
    Reason.AUTOMATION_TOO_CLOSE: Action.TEST_MORE,
    Reason.CANNOT_AUTOMATE: Action.DO_NOT_USE,
    Reason.BETTER_MODEL: Action.SWITCH_MODEL,
    Reason.BETTER_THRESHOLD: Action.MOVE_THRESHOLD,
    Reason.AUTOMATE_CONFIDENT_CASES: Action.MOVE_THRESHOLD,
    Reason.AUTOMATE_ALL_CASES: Action.KEEP,
    Reason.TOO_FEW_CASES: Action.TEST_MORE,
    Reason.MODELS_TRADE_OFF: Action.DEPENDS,
    Reason.COSTS_UNKNOWN: Action.DEPENDS,
    Reason.MOSTLY_FALSE_POSITIVES: Action.DEPENDS,
    Reason.REQUIREMENT_UNMET: Action.DEPENDS,
    Reason.REQUIREMENT_NEEDS_DATA: Action.TEST_MORE,
    Reason.REQUIREMENT_UNVERIFIABLE: Action.CHECK_DATA,
    Reason.NO_IMPROVEMENT: Action.KEEP,
}
# The findings that invalidate any other advice, most serious first.
_DATA_FAULT_CODES = ("truth-only-for-alerts", "one-class", "scores-reversed", "too-good-to-be-true", "rows-left-out")
_NO_SKILL_CODES = ("no-better-than-guessing",)
_SETTLED_ACTIONS = (Action.SWITCH_MODEL, Action.MOVE_THRESHOLD, Action.KEEP)
_SMALL_SAMPLE_CAUSES = (UncheckedCause.TOO_FEW_CASES, UncheckedCause.TOO_FEW_PERIODS)
_PASSIVE_ACTIONS = (Action.KEEP, Action.DEPENDS, Action.TEST_MORE)


def select_rows(all_rows: Assessment[Any], current_rows: Assessment[Any] | None) -> Assessment[Any]:
    """Return the assessment that the recommendation and the page rest on: of the current rows, if they differ.

    A fault in the whole file is reported on the whole file, since it also invalidates the detected change.
    """
    return all_rows if current_rows is None or find_data_fault(all_rows.incumbent_findings) else current_rows


def choose_recommendation(
    assessment: Assessment[Any],
    excluded_periods: tuple[ExcludedPeriods, ...],
    requirements: Sequence[Requirement],
    trends: Sequence[Trend],
    history: RunHistory | None,
) -> Recommendation:
    """Return the one recommendation for `assessment`, which covers the rows outside `excluded_periods`."""
    # 1. The first reason in PRECEDENCE that applies decides, unless a later step overrules it.
    reason = next(item for item in PRECEDENCE if item in assessment.reasons or item is Reason.NO_IMPROVEMENT)
    is_switch = reason is Reason.BETTER_MODEL
    # 2. A fault in the data blocks everything, whether it shows in the incumbent or in its replacement.
    finding = find_data_fault(assessment.incumbent_findings)
    if finding or (is_switch and (finding := find_data_fault(assessment.candidate_findings))):
        reason = Reason.DATA_FAULT
    # 3. An incumbent with no skill can only be replaced.
    elif not is_switch and (finding := _find_serious(assessment.incumbent_findings, _NO_SKILL_CODES)):
        reason = Reason.SKILL_UNDETERMINED if assessment.incumbent.skill is Skill.UNDETERMINED else Reason.NO_SKILL
    # 4. After a degradation, finding its cause comes before doing nothing, and before tuning a model that changed
    #    within this file.
    is_degraded = any(trend.verdict is TrendVerdict.WORSE for trend in trends)
    is_retuning = PRECEDENCE[reason] is Action.MOVE_THRESHOLD and _has_degraded_within_file(trends, history)
    if is_retuning or (is_degraded and PRECEDENCE[reason] in _PASSIVE_ACTIONS):
        reason, finding = Reason.PERFORMANCE_DEGRADED, None
    # 5. A model is never kept as it is while a requirement fails the run.
    unmet = [requirement for requirement in requirements if not requirement.met]
    if unmet and PRECEDENCE[reason] is Action.KEEP:
        if any(requirement.met is False for requirement in unmet):
            reason = Reason.REQUIREMENT_UNMET
        elif all(requirement.unchecked_cause in _SMALL_SAMPLE_CAUSES for requirement in unmet):
            reason = Reason.REQUIREMENT_NEEDS_DATA
        else:
            reason = Reason.REQUIREMENT_UNVERIFIABLE
    return _build_recommendation(reason, assessment, excluded_periods, finding)


def choose_reporting_basis(assessment: Assessment[Any], recommendation: Recommendation) -> ReportingBasis[Any]:
    """Return the basis for the rows of `assessment`, which shows `recommendation` only if it rests on those rows."""
    reason, is_assessed = recommendation.reason, assessment is recommendation.assessment
    is_applied = is_assessed and not (recommendation.blocking_finding or reason is Reason.PERFORMANCE_DEGRADED)
    is_switch = is_applied and reason is Reason.BETTER_MODEL
    is_change = is_switch or (is_applied and reason is Reason.BETTER_THRESHOLD)
    return ReportingBasis(
        evaluation=assessment.evaluation,
        model=assessment.candidate if is_switch else assessment.incumbent,
        findings=assessment.candidate_findings if is_switch else assessment.incumbent_findings,
        proposal=assessment.proposal if is_applied else assessment.status_quo,
        reason=reason if is_applied else None,
        model_selection=assessment.model_selection,
        folds=(assessment.proposed_folds if is_change else None) or assessment.evaluation.folds,
        excluded_periods=recommendation.excluded_periods if is_assessed else (),
    )


def merge_findings(basis: ReportingBasis[Any], overall_basis: ReportingBasis[Any]) -> list[Finding]:
    """Return the findings about the model on `basis`, with those that need every row from `overall_basis`."""
    whole_file_codes = (*BREAKDOWN_CODES, "rows-left-out")
    findings = [
        *(finding for finding in basis.findings if finding.code not in whole_file_codes),
        *(finding for finding in overall_basis.findings if finding.code in whole_file_codes),
    ]
    return list(remove_label_delay_artifacts(findings, overall_basis.model.breakdowns.trend))


def find_data_fault(findings: tuple[Finding, ...]) -> Finding | None:
    """Return the most serious of `findings` that invalidates any other advice."""
    return _find_serious(findings, _DATA_FAULT_CODES)


def _find_serious(findings: tuple[Finding, ...], codes: tuple[str, ...]) -> Finding | None:
    serious = {finding.code: finding for finding in findings if finding.severity == "serious"}
    return next((serious[code] for code in codes if code in serious), None)


def _build_recommendation(
    reason: Reason, assessment: Assessment[Any], excluded: tuple[ExcludedPeriods, ...], finding: Finding | None
) -> Recommendation:
    action, proposal = PRECEDENCE[reason], assessment.proposal
    model_name, threshold = proposal.model_name, proposal.threshold
    if action not in _SETTLED_ACTIONS:
        is_blocked = finding or reason is Reason.PERFORMANCE_DEGRADED
        model_name = assessment.status_quo.model_name
        threshold = assessment.status_quo.threshold if is_blocked else proposal.current_threshold
    if action is Action.DO_NOT_USE:
        model_name = threshold = None
    quoted_finding = finding
    if finding and finding.explained_by and assessment.incumbent.skill is not Skill.UNDETERMINED:
        quoted_finding = _find_serious(assessment.incumbent_findings, (finding.explained_by,)) or finding
    return Recommendation(action, reason, model_name, threshold, assessment, excluded, finding, quoted_finding)


def _has_degraded_within_file(trends: Sequence[Trend], history: RunHistory | None) -> bool:
    """Return whether one of `trends` is worse over the file's periods, or over runs whose rows the file still holds."""
    run_trend = history.trend if history and not history.runs[-1].is_incremental else None
    return any(trend.verdict is TrendVerdict.WORSE and trend is not run_trend for trend in trends)
