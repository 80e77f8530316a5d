"""Progress indicators, prompts and summaries, all of which go to standard error."""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import click
lazy from rich.console import Console
lazy from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from reportgen.errors import AmbiguousInputError, quote_shell_argument, quote_text
from reportgen.settings import format_flag
lazy from reportgen.api import Report
lazy from reportgen.document.findings import describe_finding
lazy from reportgen.document.sections.history import build_history_note
lazy from reportgen.document.sections.methods import describe_column_roles, describe_positive_class, describe_row_counts
lazy from reportgen.evaluation.result import Requirement, UncheckedCause
lazy from reportgen.history.result import RunHistory
lazy from reportgen.i18n.names import to_single_line

MAX_PROMPT_CHOICES = 40


def print_message(text: str, **style: Any) -> None:
    """Print `text` to standard error, with the `style` arguments of click.secho."""
    click.secho(text, err=True, **style)


@contextmanager
def redirect_warnings() -> Iterator[None]:
    """Print each warning as one line, without its source location."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: print_message(f"Warning: {message}")
        yield


@contextmanager
def show_progress(description: str, quiet: bool) -> Iterator[None]:
    """Show a spinner with `description` and the elapsed time, if standard error is a terminal and not `quiet`."""
    if quiet or not sys.stderr.isatty():
        yield
        return
    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as progress:
        progress.add_task(description, total=None)
        yield


def retry_with_prompts[T](function: Callable[[], T], options: dict[str, Any], can_prompt: bool) -> T:
    """Return the result of `function`, prompting after each AmbiguousInputError and updating `options`."""
    answers: dict[str, str] = {}
    while True:
        try:
            result = function()
            break
        except AmbiguousInputError as error:
            is_interactive = can_prompt and sys.stdin.isatty() and sys.stderr.isatty()
            is_already_set = error.option in answers or options.get(error.option)
            if is_already_set or not (is_interactive and 0 < len(error.choices) <= MAX_PROMPT_CHOICES):
                raise
            options[error.option] = answers[error.option] = _prompt_for_choice(error)
    if answers:
        # Print only the added arguments, since the full command may contain a database password.
        arguments = [argument for name, answer in answers.items() for argument in (format_flag(name), answer)]
        print_message("Next time, add: " + " ".join(map(quote_shell_argument, arguments)))
    return result


def _prompt_for_choice(error: AmbiguousInputError) -> str:
    print_message(str(error))
    for number, choice in enumerate(error.choices, 1):
        print_message(f"  {number}. {quote_text(choice)}")
    valid_numbers = click.IntRange(1, len(error.choices))
    selected_number: int = click.prompt(f"Number for {format_flag(error.option)}", type=valid_numbers, err=True)
    return error.choices[selected_number - 1]


def print_summary(report: Report) -> None:
    """Print how the input of `report` was read, and then its verdict, recommendation and findings."""
    context = report.content.context
    provenance = report.analysis.evaluation.data.provenance
    if provenance.source:
        print_message(f"File: {to_single_line(provenance.source)}")
    print_message(f"Rows: {describe_row_counts(context)}")
    print_message(f"Columns: {describe_column_roles(context)}")
    if positive_class := describe_positive_class(context):
        print_message(f"Positive class: {positive_class}")
    print_message(f"\n{report.verdict}", bold=True)
    recommendation = report.content.recommendation_text
    print_message(" ".join(filter(None, [recommendation.title, recommendation.text, recommendation.setting])))
    for finding in report.analysis.findings:
        is_minor = finding.code == "accuracy-misleads" and finding.severity == "note"
        if not (finding.explained_by or is_minor or finding.code == recommendation.finding_code):
            title = describe_finding(finding, context, report.analysis.evaluation).title
            print_message(f"  - {title}", fg="red" if finding.severity == "serious" else None)
    if history_note := build_history_note(context):
        print_message(f"  - {history_note.title} {history_note.text}")
    if provenance.notes.has_slice_candidates and not report.settings.weak_spots:
        print_message("To search the file's other columns for where mistakes gather, add --weak-spots.")
    print_message("")


def print_unmet_requirements(report: Report) -> None:
    """Print each --require rule that `report` does not meet. These are shown even with --quiet."""
    for requirement in report.analysis.requirements:
        if not requirement.met:
            print_message(describe_unmet_requirement(requirement, report.analysis.history), fg="red")


def describe_unmet_requirement(requirement: Requirement, history: RunHistory | None) -> str:
    """Return why `requirement` was missed, or why it could not be checked and what would fix that."""
    if requirement.met is None:
        cause = requirement.unchecked_cause or UncheckedCause.UNDEFINED_METRIC
        return f"Target {requirement.rule} could not be checked. {_describe_unchecked_cause(cause, history)}"
    if requirement.rule == "steady":
        return f"Target {requirement.rule} was missed: it has got worse."
    if (value := requirement.value_with_missing_predictions) is not None:
        return f"Target {requirement.rule} was missed, at {value:.4g} with unanswered rows counted as mistakes."
    return f"Target {requirement.rule} was missed, at {requirement.value:.4g}."


def _describe_unchecked_cause(cause: UncheckedCause, history: RunHistory | None) -> str:
    """Return sentences that state `cause` and name its fix."""
    match cause:
        case UncheckedCause.UNDEFINED_METRIC:
            return (
                "The metric is undefined for these rows. Supply the classes, alerts or scores (--score) that it "
                "needs, or require another metric."
            )
        case UncheckedCause.TOO_FEW_CASES:
            return "There are too few cases to confirm it. Evaluate more labeled rows."
        case UncheckedCause.UNVERIFIED_NEGATIVES:
            return (
                "Only the alerts seem to have verified labels. If every row was verified, pass --checked all. "
                "Otherwise label a random sample of the other rows, and pass its weights with --weight."
            )
        case UncheckedCause.LABEL_DELAY:
            return "The newest labels seem incomplete. Exclude those days with --outcome-delay DAYS."
        case UncheckedCause.PREDICTION_DRIFT:
            return (
                "The predictions have drifted, and the labels do not explain it. Check the model's inputs, and run "
                "again when the newest rows have labels."
            )
        case UncheckedCause.OVERLAPPING_RUNS:
            return "This input shares rows with an earlier run. Identify the new rows with --id or --date."
        case UncheckedCause.TOO_FEW_PERIODS:
            return (
                "There are too few periods or runs with enough cases to compare. Supply a longer date range, change "
                "--period, or record runs with --history."
            )
        case UncheckedCause.SETUP_CHANGED:
            return (
                "The model, threshold, positive class or row filter differs from the earlier runs. Restore it, or "
                "run again on new data to compare under the new setup."
            )
        case UncheckedCause.HISTORY_DEFECT:
            return (history and history.defect_hint) or "Restore the --history directory, or start a new one."
