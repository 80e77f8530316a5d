"""The comparison section: the champion against its challengers, with DeLong's and McNemar's tests."""

from collections.abc import Mapping, Sequence

from reportgen.document.blocks import Block, Cell, Paragraph, Row, Section, Table
from reportgen.document.context import ReportContext, build_counts_variable, create_section
from reportgen.document.recommendation import COMPARISON_VARIANTS, join_sentences
from reportgen.document.requirements import build_requirements_table
from reportgen.document.task_context import BinaryContext, MulticlassContext
from reportgen.evaluation.binary_result import OperatingPoint
from reportgen.evaluation.result import PairedComparison
from reportgen.i18n.formatter import MessageFormatter
from reportgen.i18n.numbers import format_count, format_rounded_count, round_count, round_to_two_digits
from reportgen.recommendation.result import ComparisonResult, ModelSelection, SelectionCriterion
from reportgen.stats.hypothesis_tests import PairedTestResult

_SIGNIFICANT_RESULTS = (ComparisonResult.CHALLENGER_BETTER, ComparisonResult.CHAMPION_BETTER)
_CRITERION_VARIANTS = {
    SelectionCriterion.COST: "cost",
    SelectionCriterion.TRUE_POSITIVES_AT_EQUAL_ALERTS: "catches",
    SelectionCriterion.TRUE_POSITIVES_AS_LABELED: "labels",
    SelectionCriterion.BALANCED_ACCURACY: "classes",
    SelectionCriterion.WEIGHTED_KAPPA: "grades",
}


def describe_comparison_verdict(context: ReportContext, selection: ModelSelection) -> str:
    """Return the report's headline for the result of `selection`."""
    messages = _bind_comparison_messages(context, selection)
    if selection.result not in _SIGNIFICANT_RESULTS:
        return messages.format("verdict", COMPARISON_VARIANTS[selection.result])
    if selection.result is ComparisonResult.CHALLENGER_BETTER:
        winner, loser = selection.challenger_name, context.evaluation.champion.name
    elif len(context.evaluation.models) > 2:
        return messages.format("verdict_best")
    else:
        winner, loser = context.evaluation.champion.name, selection.challenger_name
    return messages.format("verdict_on", _CRITERION_VARIANTS[selection.criterion], winner=winner, loser=loser)


def build_binary_comparison_section(context: BinaryContext) -> Section | None:
    """Return the comparison of the binary models in `context`, or None if there is only one."""
    evaluation, selection = context.evaluation, context.basis.model_selection
    if not evaluation.comparisons:
        return None
    messages = _bind_comparison_messages(context, selection)
    current_points = {model.name: model.detail.operating_point for model in evaluation.models}
    table = _build_operating_points_table(context, current_points, messages.format("as_set"), messages)
    collapsed_blocks = _build_ranking_tables(context, messages)
    if selection is None:
        return _create_comparison_section(context, messages.format("answer_none"), [table], collapsed_blocks)
    if selection.criterion is not SelectionCriterion.TRUE_POSITIVES_AS_LABELED:
        collapsed_blocks.insert(0, table)
        title = messages.format("raced", _CRITERION_VARIANTS[selection.criterion])
        table = _build_operating_points_table(context, selection.operating_points, title, messages)
    explanation = join_sentences(
        _describe_gain_interval(selection, context.span.scale_factor, messages),
        _describe_significance(selection, messages),
        messages.format("areas_disagree") if _has_winner_lower_roc_auc(context, selection) else "",
    )
    answer = _describe_binary_answer(context, selection, messages)
    return _create_comparison_section(context, answer, [table, Paragraph(explanation)], collapsed_blocks)


def build_multiclass_comparison_section(context: MulticlassContext) -> Section | None:
    """Return the comparison of the multiclass models in `context`, or None if there is only one."""
    evaluation, selection = context.evaluation, context.basis.model_selection
    if selection is None:
        return None
    messages = _bind_comparison_messages(context, selection)
    rows: list[Row] = []
    for model in evaluation.models:
        cells = [context.build_percent_cell(model.metrics["accuracy"])]
        if ordinal_errors := model.detail.ordinal_errors:
            cells.append(Cell(format_count(ordinal_errors.distant_count)))
            cells.append(context.build_decimal_cell(model.metrics["weighted_kappa"]))
        else:
            cells.append(context.build_percent_cell(model.metrics["balanced_accuracy"]))
        rows.append((messages.shorten_name(model.name), *cells))
    is_ordinal = context.detail.ordinal_errors is not None
    heading_ids = ["mixups.further", "metrics.weighted_kappa"] if is_ordinal else ["metrics.balanced_accuracy"]
    table = Table.from_rows("", map(messages.format, ("model", "metrics.accuracy", *heading_ids)), rows)
    explanation = join_sentences(
        messages.format("by_grades" if selection.criterion is SelectionCriterion.WEIGHTED_KAPPA else "both_measures"),
        _describe_significance(selection, messages),
    )
    answer = messages.format(
        "answer",
        "classes",
        champion_accuracy=evaluation.champion.metrics["accuracy"].value,
        challenger_accuracy=evaluation.get_model(selection.challenger_name).metrics["accuracy"].value,
    )
    return _create_comparison_section(context, answer, [table, Paragraph(explanation)])


def _bind_comparison_messages(context: ReportContext, selection: ModelSelection | None) -> MessageFormatter:
    challenger_name = selection.challenger_name if selection else None
    return context.bind_messages("comparison", champion=context.evaluation.champion.name, challenger=challenger_name)


def _describe_significance(selection: ModelSelection, messages: MessageFormatter) -> str:
    is_significant = selection.result in _SIGNIFICANT_RESULTS
    return messages.format("luck", "real" if is_significant else COMPARISON_VARIANTS[selection.result])


def _create_comparison_section(
    context: ReportContext, answer: str, task_blocks: Sequence[Block], collapsed_blocks: Sequence[Block] = ()
) -> Section:
    """Return the section with `task_blocks`, the requirements, and `collapsed_blocks` above the paired tests."""
    messages = context.bind_messages("comparison")
    test_blocks = _build_paired_tests_table(context, messages), Paragraph(messages.format("tests"), is_small=True)
    blocks = [
        *task_blocks,
        build_requirements_table(context),
        context.build_numbers_details(*collapsed_blocks, *test_blocks),
    ]
    return create_section("comparison", messages, answer, blocks)


def _build_paired_tests_table(context: ReportContext, messages: MessageFormatter) -> Table:
    comparisons = context.evaluation.comparisons
    has_roc_auc = all(comparison.roc_auc for comparison in comparisons)
    heading_ids = ["pair", *(["ranking_gap"] if has_roc_auc else []), "accuracy_gap", "only_right"]
    rows = [_build_paired_tests_row(comparison, has_roc_auc, messages) for comparison in comparisons]
    return Table.from_rows("", map(messages.format, heading_ids), rows)


def _build_paired_tests_row(comparison: PairedComparison, has_roc_auc: bool, messages: MessageFormatter) -> list[Cell]:
    cells = [Cell(messages.format("pair_name", model_names=comparison.model_names))]
    if has_roc_auc and comparison.roc_auc:
        cells.append(_build_test_cell(comparison.roc_auc, comparison.is_roc_auc_significant, messages))
    cells.append(_build_test_cell(comparison.decisions, comparison.is_decisions_significant, messages))
    cells.append(Cell(messages.format("pair_only", discordant_counts=comparison.discordant_counts)))
    return cells


def _build_test_cell(test: PairedTestResult, is_significant: bool, messages: MessageFormatter) -> Cell:
    p_value_text = messages.format("p_value", "tiny" if test.p_value < 0.001 else "exact", p_value=test.p_value)
    interval = messages.format(
        "gap_small", "real" if is_significant else "luck", low=test.low, high=test.high, p_value_text=p_value_text
    )
    return Cell(messages.format("gap", difference=test.difference), interval)


def _describe_binary_answer(context: BinaryContext, selection: ModelSelection, messages: MessageFormatter) -> str:
    """Return the costs of the champion and the challenger or, without costs, their true positives."""
    champion_point = context.span.scale_point(selection.operating_points[context.evaluation.champion.name])
    challenger_point = context.span.scale_point(selection.operating_points[selection.challenger_name])
    if champion_point.projected_cost and challenger_point.projected_cost:
        return messages.format(
            "answer",
            "cost",
            champion_cost=champion_point.projected_cost.total,
            challenger_cost=challenger_point.projected_cost.total,
            span=context.span.label,
        )
    champion_counts, challenger_counts = champion_point.projected_counts, challenger_point.projected_counts
    champion_alerts = round_count(champion_counts.predicted_positive_count)
    challenger_alerts = round_count(challenger_counts.predicted_positive_count)
    return messages.format(
        "answer",
        "level" if champion_alerts == challenger_alerts else "uneven",
        champion_counts=build_counts_variable(champion_counts),
        challenger_counts=build_counts_variable(challenger_counts),
        span=context.span.label,
    )


def _describe_gain_interval(selection: ModelSelection, scale_factor: float, messages: MessageFormatter) -> str:
    """Return the confidence interval of the leading model's gain, or "" if it has no two distinct bounds."""
    gain = selection.gain.scale_by(scale_factor if (selection.gain.value or 0) >= 0 else -scale_factor)
    if gain.low is None or gain.high is None or not gain.value:
        return ""
    if selection.criterion is SelectionCriterion.COST:
        low, high = (messages.format_money(round_to_two_digits(bound)) for bound in (gain.low, gain.high))
    else:
        low, high = (format_rounded_count(round(bound)) for bound in (gain.low, gain.high))
    if low == high:
        return ""
    return messages.format("likely_gap", "clear" if gain.low > 0 else "open", low=low, high=high)


def _has_winner_lower_roc_auc(context: BinaryContext, selection: ModelSelection) -> bool:
    """Return whether the winner of `selection` has a significantly lower ROC AUC than the loser."""
    comparison = next(
        comparison
        for comparison in context.evaluation.comparisons
        if comparison.model_names[1] == selection.challenger_name
    )
    if not (comparison.roc_auc and comparison.is_roc_auc_significant) or selection.result not in _SIGNIFICANT_RESULTS:
        return False
    has_champion_higher_auc = comparison.roc_auc.difference > 0
    return has_champion_higher_auc == (selection.result is ComparisonResult.CHALLENGER_BETTER)


def _build_ranking_tables(context: BinaryContext, messages: MessageFormatter) -> list[Table]:
    """Return the table of ROC AUC and average precision, or no table if no model has them."""
    metric_names = ("roc_auc", "average_precision")
    rows: list[Row] = [
        (messages.shorten_name(model.name), *(context.build_decimal_cell(model.metrics[name]) for name in metric_names))
        for model in context.evaluation.models
        if model.metrics["roc_auc"].value is not None
    ]
    return [Table.from_rows("", map(messages.format, ("model", *metric_names)), rows)] if rows else []


def _build_operating_points_table(
    context: BinaryContext, points: Mapping[str, OperatingPoint], title: str, messages: MessageFormatter
) -> Table:
    rows = []
    for model_name, point in zip(points, map(context.span.scale_point, points.values()), strict=True):
        counts = point.projected_counts
        row = [messages.shorten_name(model_name), *map(format_rounded_count, (counts.tp, counts.fn, counts.fp))]
        if point.projected_cost:
            row.append(messages.format_money(point.projected_cost.total))
        rows.append(row)
    heading_ids = ["cutoffs.caught", "cutoffs.missed", "cutoffs.false_alarms"]
    if context.settings.has_costs:
        heading_ids.append("cutoffs.cost")
    return Table.from_rows(title, [context.span.heading, *map(messages.format, heading_ids)], rows)
