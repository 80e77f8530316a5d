"""The layout of a multiclass report: its first screen, and the order of its sections."""

from collections.abc import Iterator

from reportgen.document.blocks import Cell, Columns, Fact, Facts, Paragraph, Section, Table
from reportgen.document.context import Layout, TaskBlocks, build_counts_variable, build_estimate_variable
from reportgen.document.findings import MULTICLASS_FINDING_DESCRIBERS
from reportgen.document.first_screen import describe_date_range, describe_reported_model, describe_sample_size
from reportgen.document.recommendation_multiclass import describe_multiclass_recommendation
from reportgen.document.sections.calibration import build_multiclass_calibration_section
from reportgen.document.sections.certainty import build_certainty_section
from reportgen.document.sections.classes import build_classes_section, build_weakest_classes_figure
from reportgen.document.sections.comparison import build_multiclass_comparison_section
from reportgen.document.sections.examples import build_examples_section
from reportgen.document.sections.folds import build_folds_section
from reportgen.document.sections.groups import build_groups_section
from reportgen.document.sections.history import build_history_section
from reportgen.document.sections.methods import build_methods_section, describe_binning, describe_log_loss
from reportgen.document.sections.mixups import build_mixups_section
from reportgen.document.sections.periods import build_periods_section
from reportgen.document.sections.spots import build_spots_section
from reportgen.document.task_context import MulticlassContext
from reportgen.evaluation.multiclass_result import CoveragePoint, MulticlassModel
from reportgen.evaluation.result import Skill
from reportgen.i18n.formatter import MessageFormatter
from reportgen.i18n.numbers import format_percent, format_rounded_count
from reportgen.recommendation.result import Action

# By the message id of a row's heading: its current and its proposed value.
type _ChangeRows = dict[str, tuple[str, str]]

_VERDICT_IDS = {
    Skill.CHANCE_LEVEL: "verdict_guessing_many",
    Skill.UNDETERMINED: "verdict_unclear_many",
    Skill.REVERSED: "verdict_reversed_many",
    Skill.SINGLE_CLASS: "verdict_one_class_many",
}
_GLOSSARY_TERMS = ("class", "accuracy", "class_recall", "class_precision", "f1")


def _describe_scope(context: MulticlassContext) -> str:
    return context.bind_messages("summary").format(
        "scope_many",
        dates=describe_date_range(context),
        cases=describe_sample_size(context),
        class_count=len(context.detail.classes),
    )


def _describe_verdict(context: MulticlassContext) -> str:
    accuracy, majority_share = context.model.metrics["accuracy"].value or 0, context.detail.majority_share
    messages = context.bind_messages("summary", majority_share=majority_share)
    if context.model.skill is not Skill.BETTER_THAN_CHANCE:
        return messages.format(_VERDICT_IDS[context.model.skill])
    return messages.format_parts(
        "verdict_better_many", accuracy=True, behind=accuracy < majority_share, level=accuracy == majority_share
    )


def _build_task_blocks(context: MulticlassContext) -> TaskBlocks:
    messages = context.bind_messages("summary")
    facts = Facts(tuple(_generate_facts(context, messages)), messages.format("terms_many"))
    columns = Columns((facts, build_weakest_classes_figure(context)))
    heading = describe_reported_model(context, messages)
    return TaskBlocks(_build_change_table(context), [Paragraph(heading), columns] if heading else [columns])


def _build_change_table(context: MulticlassContext) -> Table | None:
    """Return the results now and as proposed, or None if the basis proposes no change."""
    if context.analysis.recommendation.action not in (Action.SWITCH_MODEL, Action.MOVE_THRESHOLD):
        return None
    champion = context.evaluation.champion
    if coverage_point := context.proposal.coverage_point:
        change_rows = _compare_with_coverage_point(champion, coverage_point)
    elif context.basis.is_challenger:
        change_rows = _compare_with_challenger(champion, context.model)
    else:
        return None
    messages = context.bind_messages("advice")
    head = [messages.format("common.basis", "test"), messages.format("now"), messages.format("advised")]
    rows = [
        (messages.format(heading_id), current_text, Cell(proposed_text, tone="strong"))
        for heading_id, (current_text, proposed_text) in change_rows.items()
    ]
    return Table.from_rows("", head, rows)


def _format_count_pair(current_count: float, proposed_count: float) -> tuple[str, str]:
    return format_rounded_count(current_count), format_rounded_count(proposed_count)


def _compare_with_coverage_point(champion: MulticlassModel, point: CoveragePoint) -> _ChangeRows:
    case_count = champion.outcomes.total
    return {
        "row_handled": _format_count_pair(case_count, point.accepted_count),
        "row_reviewed": _format_count_pair(0, case_count - point.accepted_count),
        "row_let_through": _format_count_pair(champion.outcomes.incorrect, point.error_count),
    }


def _compare_with_challenger(champion: MulticlassModel, challenger: MulticlassModel) -> _ChangeRows:
    rows = {"comparison.mistakes": _format_count_pair(champion.outcomes.incorrect, challenger.outcomes.incorrect)}
    champion_errors, challenger_errors = champion.detail.ordinal_errors, challenger.detail.ordinal_errors
    if champion_errors and challenger_errors:
        rows["mixups.further"] = _format_count_pair(champion_errors.distant_count, challenger_errors.distant_count)
    else:
        current, proposed = (model.metrics["balanced_accuracy"].value or 0 for model in (champion, challenger))
        rows["metrics.balanced_accuracy"] = format_percent(current, proposed), format_percent(proposed, current)
    return rows


def _generate_facts(context: MulticlassContext, messages: MessageFormatter) -> Iterator[Fact]:
    """Yield the accuracy, the majority-class baseline and, if there are errors, the recall of the weakest class."""
    detail, outcomes = context.detail, context.model.outcomes
    accuracy, majority_share = context.model.metrics["accuracy"].value or 0, detail.majority_share
    accuracy_text = messages.format_parts("right", counts=True, wrong=bool(outcomes.incorrect and outcomes.correct))
    yield Fact(format_percent(accuracy, majority_share), accuracy_text, messages.format("right_small"))
    baseline_text = messages.format("commonest", majority_class=detail.majority_class)
    yield Fact(format_percent(majority_share, accuracy), baseline_text, "")
    if outcomes.incorrect:
        yield _build_weakest_class_fact(context, messages, accuracy)


def _build_weakest_class_fact(context: MulticlassContext, messages: MessageFormatter, accuracy: float) -> Fact:
    label = context.detail.weakest_classes[0]
    class_result, top_confusion = context.detail.classes[label], context.detail.top_confusions.get(label)
    recall = class_result.metrics["recall"]
    messages = messages.bind_values(
        class_label=label,
        class_counts=build_counts_variable(class_result.outcomes),
        class_recall=build_estimate_variable(recall),
        predicted_label=context.get_predicted_name(top_confusion.predicted_label) if top_confusion else None,
    )
    is_significant = recall.is_below(accuracy)
    text = messages.format_parts(
        "weakest", counts=True, taken_for=top_confusion is not None, real=is_significant, luck=not is_significant
    )
    return Fact(format_percent(recall.value or 0), text, messages.format("weakest_small"))


def _build_methods_section(context: MulticlassContext) -> Section:
    task_methods = [
        context.bind_messages("methods").format("about_many"),
        describe_log_loss(context, context.detail.certain_error_count),
    ]
    return build_methods_section(context, task_methods, _GLOSSARY_TERMS, describe_binning(context))


MULTICLASS_LAYOUT: Layout[MulticlassContext] = Layout(
    context_class=MulticlassContext,
    describe_scope=_describe_scope,
    describe_verdict=_describe_verdict,
    describe_recommendation=describe_multiclass_recommendation,
    finding_describers=MULTICLASS_FINDING_DESCRIBERS,
    build_task_blocks=_build_task_blocks,
    section_builders={
        "comparison": build_multiclass_comparison_section,
        "groups": build_groups_section,
        "spots": build_spots_section,
        "periods": build_periods_section,
        "history": build_history_section,
        "folds": build_folds_section,
        "mixups": build_mixups_section,
        "examples": build_examples_section,
        "classes": build_classes_section,
        "certainty": build_certainty_section,
        "calibration": build_multiclass_calibration_section,
        "methods": _build_methods_section,
    },
)
