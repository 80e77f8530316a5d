"""Deriving a report's status, which the index, the terminal and notifications all show, from its latest build."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import dropwhile, pairwise, takewhile

from msgspec import UNSET

from reportgen.batch.state import BuildRecord, ReportStatus
from reportgen.document.findings import describe_finding
from reportgen.document.phrases import TrendDescriber
from reportgen.document.requirements import build_requirement_note
from reportgen.evaluation.requirements import STEADY
from reportgen.evaluation.result import MetricSet, Requirement
from reportgen.evaluation.trend_result import MetricChange, Trend, TrendVerdict, UnclearCause
from reportgen.evaluation.trends import OutcomeSeries, assess_trend
from reportgen.history.comparison import MAX_RUNS, is_cumulative
from reportgen.recommendation.result import Analysis
from reportgen.recommendation.status import get_attention_reasons
from reportgen.renderers.content import ReportContent
from reportgen.tasks.registry import TASKS

MAX_SPARKLINE_POINTS = 12
# The number of builds for which the index mentions an alert that has ended.
_RECOVERY_BUILD_COUNT = 12


def compute_status(
    content: ReportContent, builds: Sequence[BuildRecord], previous_status: ReportStatus | None
) -> ReportStatus:
    """Return the status of `content`, whose record is the last of `builds`."""
    analysis = content.analysis
    metric_set = analysis.evaluation.metric_set
    messages = content.context.messages.bind_namespace("site")
    comparable_builds = _select_comparable_builds(builds)
    build_trends = [] if analysis.history else [_assess_build_trend(comparable_builds, metric_set)]
    reasons = list[str](get_attention_reasons(analysis, build_trends))
    if previous_status and (builds[-1].is_old_input or "old_input" in reasons):
        # An old input says nothing about the present, so the previous status carries over.
        previous_reasons = [reason for reason in previous_status.attention_reasons if reason != "old_input"]
        return ReportStatus(
            [*previous_reasons, "old_input"],
            previous_status.summary_lines,
            previous_status.changed_since,
            previous_status.metric_values,
            previous_status.required_value,
            notice=" ".join(
                [
                    messages.format("notice", "old_input"),
                    messages.format("last_result", text=" ".join(previous_status.summary_lines)),
                ]
            ),
        )

    # The trend over periods comes first, since it dates a change by the data and the report's first screen does too.
    trends = [*reversed(analysis.trends), *build_trends]
    degradations = (
        (trend, trend.changes[0])
        for verdict in (TrendVerdict.WORSE, TrendVerdict.TRADED)
        for trend in trends
        if trend.verdict is verdict and trend.changes
    )
    degraded_trend, degradation = next(degradations, (None, None))
    changed_since = degradation.since if degradation else None
    is_site_finding = any(trend is degraded_trend for trend in build_trends)
    if is_site_finding and previous_status and {"worse", "traded"} & set(previous_status.attention_reasons):
        # The estimate of a start date can move as builds are added, but it is still the same change.
        changed_since = previous_status.changed_since or changed_since
    requirements = [requirement for requirement in analysis.requirements if requirement.metric != STEADY]
    bounds = (requirement.bound for requirement in requirements if requirement.metric == metric_set.primary)
    status = ReportStatus(
        attention_reasons=reasons,
        summary_lines=_build_summary_lines(content, trends, degradation, requirements, "rejected" in reasons),
        changed_since=changed_since,
        metric_values=_get_sparkline_values(analysis, comparable_builds),
        required_value=next(bounds, None),
        is_steady=any(trend.verdict is not TrendVerdict.UNCLEAR for trend in trends),
    )
    if degraded_trend and is_site_finding:
        title = messages.format("notice", degraded_trend.verdict.value, since=changed_since)
        status.notice = f"{title} {status.summary_lines[0]}"
    if not reasons:
        recovery_line = _describe_recovery(content, trends, comparable_builds)
        status.summary_lines = [*filter(None, [recovery_line]), *status.summary_lines]
        is_better = any(trend.verdict is TrendVerdict.BETTER for trend in trends)
        status.improvement = "recovered" if recovery_line else "better" if is_better else UNSET
    return status


def _describe_recovery(content: ReportContent, trends: Sequence[Trend], builds: Sequence[BuildRecord]) -> str:
    """Describe a degradation that has ended, from `trends` or else from the alerts in `builds`. Return "" if none."""
    messages = content.context.messages.bind_namespace("site")
    for trend in trends:
        if trend.verdict is TrendVerdict.RECOVERED and trend.changes:
            change, describer = trend.changes[0], _create_trend_describer(content, trend)
            first, last = map(describer.describe_time, (change.since, change.until or change.since))
            return messages.format("recovered", "one" if first == last else "several", first=first, last=last)

    def has_alert(build: BuildRecord) -> bool:
        missed_rules = {rule for rule, is_met in build.requirements.items() if is_met is False}
        # A rule that has been removed from the config is no evidence of a recovery.
        return bool(build.is_worse or missed_rules & builds[-1].requirements.keys())

    newest_first = list(reversed(builds[:-1]))
    if not any(map(has_alert, newest_first[:_RECOVERY_BUILD_COUNT])):
        return ""
    days = [build.day for build in takewhile(has_alert, dropwhile(lambda build: not has_alert(build), newest_first))]
    return messages.format("earlier_alert", "one" if days[-1] == days[0] else "several", first=days[-1], last=days[0])


def _create_trend_describer(content: ReportContent, trend: Trend) -> TrendDescriber:
    evaluation = content.analysis.evaluation
    dates = evaluation.data.dates
    time_step = dates.period if dates and trend is evaluation.champion.breakdowns.trend else "run"
    return TrendDescriber(content.context.messages.bind_namespace("site"), time_step)


def _build_summary_lines(
    content: ReportContent,
    trends: Sequence[Trend],
    degradation: MetricChange | None,
    requirements: Sequence[Requirement],
    is_rejected: bool,
) -> list[str]:
    """Describe `degradation`, the first serious finding and a rejection, or else any drift, then `requirements`."""
    messages = content.context.messages.bind_namespace("site")
    lines = []
    if degradation:
        lines.append(
            messages.format(
                "moved",
                degradation.metric,
                value=degradation.value,
                reference_value=degradation.reference_value,
                class_label=degradation.class_label,
            )
        )
    if serious_findings := [finding for finding in content.analysis.findings if finding.severity == "serious"]:
        lines.append(describe_finding(serious_findings[0], content.context).title)
    if is_rejected:
        lines.append(content.recommendation_text.title)
    drifting_trend = next((trend for trend in trends if trend.has_unexplained_drift), None)
    if drifting_trend and not lines:
        lines.append(_create_trend_describer(content, drifting_trend).describe_drift(drifting_trend.drifts[0]))
    if not (lines or requirements):
        lines.append(content.verdict)
    requirement_lines = [
        build_requirement_note(content.context, replace(requirement, too_close=False)).text
        for requirement in requirements
    ]
    return [*lines, *requirement_lines]


def summarize_result(build: BuildRecord, status: ReportStatus) -> str:
    """Return the text that a notification gives for `build` when its report is not attached."""
    return " ".join(
        dict.fromkeys([build.verdict, status.notice] if status.notice else [build.verdict, *status.summary_lines])
    )


def _select_comparable_builds(builds: Sequence[BuildRecord]) -> list[BuildRecord]:
    """Return the last build of each input, among the `builds` that are comparable with the latest."""
    latest_setup = builds[-1].setup
    comparable = [build for build in builds if not (build.is_old_input or latest_setup.find_change(build.setup))]
    return [
        *(build for build, successor in pairwise(comparable) if not successor.has_same_input(build)),
        *comparable[-1:],
    ]


def _assess_build_trend(builds: Sequence[BuildRecord], metric_set: MetricSet) -> Trend:
    """Return the trend in `metric_set` over `builds`, for a report that has no --history."""
    points = [
        (build, build.counts)
        for build in builds[-MAX_RUNS:]
        if build.counts and build.metric_name == metric_set.primary
    ]
    if is_cumulative([counts for _, counts in points]):
        return Trend(TrendVerdict.UNCLEAR, unclear_cause=UnclearCause.OVERLAPPING_RUNS)
    days = [build.day for build, _ in points]
    outcomes = [counts.to_outcomes(TASKS[build.setup.task_name]) for build, counts in points]
    return assess_trend(OutcomeSeries(days, outcomes), metric_set)


def _get_sparkline_values(analysis: Analysis, builds: Sequence[BuildRecord]) -> list[float]:
    """Return the primary metric over the history's runs or else `builds`; or over periods, if those are too few."""
    metric_name = analysis.evaluation.metric_set.primary
    if analysis.history:
        runs = analysis.history.runs
        start_index = max((index for index, run in enumerate(runs) if run.setup_change), default=0)
        values = [run.metrics[metric_name].value for run in runs[start_index:] if metric_name in run.metrics]
    else:
        values = [build.metric_value for build in builds]
    if len(values) < 2:
        periods = analysis.evaluation.champion.breakdowns.periods
        values = [period.metrics[metric_name].value for period in periods.values()]
    return [round(value, 4) for value in values if value is not None][-MAX_SPARKLINE_POINTS:]
