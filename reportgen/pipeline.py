"""The order of the stages: load, evaluate, compare with history, recommend, and analyze errors."""

from bisect import bisect_right
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from reportgen.evaluation.error_analysis import select_examples
from reportgen.evaluation.findings import add_error_slice_finding
from reportgen.evaluation.requirements import (
    STEADY,
    adjust_for_missing_predictions,
    parse_requirements,
)
from reportgen.evaluation.result import Requirement
from reportgen.evaluation.scope import EvaluationScope
from reportgen.evaluation.trends import CurrentPeriods, select_current_periods
from reportgen.ingestion.loader import load_predictions
from reportgen.ingestion.predictions import Predictions
from reportgen.ingestion.sources.paths import resolve_input_files
from reportgen.recommendation.policy import choose_recommendation, choose_reporting_basis, merge_findings, select_rows
from reportgen.recommendation.result import Analysis, list_trends
from reportgen.recommendation.status import adjust_for_degradation, check_steady_requirement
from reportgen.renderers.content import Logo, ReportContent
from reportgen.settings import Settings
from reportgen.tasks.definition import TaskDefinition
from reportgen.tasks.registry import TASKS
lazy from reportgen.evaluation.error_analysis import search_error_slices
lazy from reportgen.history.comparison import compare_with_history
lazy from reportgen.history.entry import HistoryEntry


@dataclass(frozen=True)
class PipelineResult:
    """A report's `content`, which renders on demand, and the history entry to save once it is written."""

    content: ReportContent
    # Quoted, because a dataclass evaluates its annotations, which would import msgspec.
    history_entry: "HistoryEntry | None"  # noqa: UP037


def run_pipeline(data: Any, settings: Settings) -> PipelineResult:
    """Analyze `data`, which is a table or local files, under `settings`."""
    requirements = parse_requirements(settings)
    metric_requirements = [requirement for requirement in requirements if requirement.metric != STEADY]
    logo = Logo.from_file(settings.logo) if settings.logo else None
    with load_predictions(data, settings) as predictions:
        task, scope = TASKS[predictions.task.name], EvaluationScope.from_predictions(predictions)
        all_rows = task.assess_models(task.create_evaluator(scope, settings, metric_requirements))
        evaluation, current_rows = all_rows.evaluation, None
        if current := select_current_periods(evaluation, scope.calendar):
            # A plain --capacity is a limit for as many cases as the whole file has.
            is_per_file = settings.capacity and not (settings.capacity.unit or settings.capacity.is_share)
            current_scope = scope.filter_days(current.day_indices, current.scale_factor if is_per_file else 1.0)
            current_rows = task.assess_models(task.create_evaluator(current_scope, settings, metric_requirements))

        history = history_entry = None
        if settings.history:
            files = resolve_input_files(data)
            history, history_entry = compare_with_history(evaluation, predictions, files, settings, TASKS)

        checked = (current_rows or all_rows).evaluation.champion.requirements
        checked = _count_missing_predictions_as_errors(task, checked, predictions, current, settings)
        steady_rules = [requirement for requirement in requirements if requirement.metric == STEADY][:1]
        checked = (
            *(adjust_for_degradation(requirement, evaluation, history) for requirement in checked),
            *(check_steady_requirement(requirement, evaluation, history) for requirement in steady_rules),
        )

        assessment = select_rows(all_rows, current_rows)
        excluded = current.excluded_periods if current and assessment is current_rows else ()
        recommendation = choose_recommendation(assessment, excluded, checked, list_trends(evaluation, history), history)
        basis, overall_basis = (choose_reporting_basis(rows, recommendation) for rows in (assessment, all_rows))

        model, examples, slice_search = overall_basis.model, None, None
        if settings.examples:
            queries = task.list_example_queries(evaluation, model)
            examples = select_examples(model, predictions, queries, int(settings.examples), settings.lower_is_positive)
        if settings.weak_spots:
            count_outcomes = partial(task.count_outcomes, model, predictions)
            slice_search = search_error_slices(evaluation, model, predictions, count_outcomes)
    findings = add_error_slice_finding(merge_findings(basis, overall_basis), slice_search, model)
    analysis = Analysis(
        evaluation, history, recommendation, basis, overall_basis, checked, findings, slice_search, examples
    )
    return PipelineResult(ReportContent(analysis, task, logo), history_entry)


def _count_missing_predictions_as_errors(
    task: TaskDefinition,
    checked: tuple[Requirement, ...],
    predictions: Predictions,
    current: CurrentPeriods | None,
    settings: Settings,
) -> tuple[Requirement, ...]:
    """Return the `checked` requirements, none of which may be met by giving no prediction in the `current` periods."""
    all_rows = predictions.including_missing_predictions
    if all_rows is None or not any(requirement.met for requirement in checked):
        return checked
    scope = EvaluationScope.from_predictions(replace(all_rows, groupings=()))
    if current and predictions.calendar and all_rows.calendar:
        # The rows with no prediction can add days, which are current if the last known day before them is.
        known_days, current_indices = predictions.calendar.days, set(current.day_indices)
        days = enumerate(all_rows.calendar.days)
        indices = [index for index, day in days if max(bisect_right(known_days, day) - 1, 0) in current_indices]
        scope = scope.filter_days(indices, 1.0)
    strict = task.create_evaluator(scope, settings, checked).evaluation.champion.requirements
    return tuple(map(adjust_for_missing_predictions, checked, strict, strict=True))
