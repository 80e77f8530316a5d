"""The section "groups": results by subgroup, and the disparities between subgroups."""

from collections.abc import Iterable, Sequence
from typing import Any

from reportgen.charts import theme
from reportgen.charts.chart_types import Axis, IntervalChart, IntervalRow
from reportgen.document.blocks import Block, Cell, Columns, Details, Figure, Paragraph, Row, Section, Table
from reportgen.document.chart_parts import METRIC_COLORS, build_percent_axis, describe_intervals
from reportgen.document.context import ReportContext, build_estimate_variable, create_section
from reportgen.document.phrases import describe_base_rate_effect, describe_disparity
from reportgen.evaluation.result import GroupDisparity, SliceResult
from reportgen.i18n.formatter import MessageFormatter
from reportgen.i18n.numbers import format_count, format_percent
from reportgen.stats.intervals import Estimate

MAX_CHARTED_GROUPS = 12
MAX_DESCRIBED_DISPARITIES = 4


def build_groups_section(context: ReportContext) -> Section | None:
    """Build the disparities, then the charts and tables of each group column. Return None if there is no column."""
    breakdowns, folds = context.model.breakdowns, context.evaluation.folds
    columns = [column for column in breakdowns.groups if not (folds and folds.column == column)]
    if not columns:
        return None
    subgroups = breakdowns.subgroup_analysis
    disparities = subgroups.disparities
    described_disparities = _select_disparities(disparities)
    columns_with_disparity = list(dict.fromkeys(disparity.column for disparity in disparities))
    omitted_count = len(disparities) - len(described_disparities)
    messages = context.bind_messages("groups", columns=columns_with_disparity, omitted_count=omitted_count)

    paragraphs = [describe_disparity(disparity, messages) for disparity in described_disparities]
    for disparity, confounder in subgroups.explained_by_column[:1]:
        explanation = messages.format("of_another_column", column=confounder)
        paragraphs.append(f"{describe_disparity(disparity, messages)} {explanation}")
    for disparity, base_rate_disparity in subgroups.explained_by_base_rate[:1]:
        paragraphs.append(describe_base_rate_effect(disparity, base_rate_disparity, messages))
    for disparity, base_rate_disparity in subgroups.consistent_with_base_rate[:1]:
        explanation = messages.format(
            "may_be_the_mix",
            base_rate=base_rate_disparity.value,
            reference_base_rate=base_rate_disparity.reference_value,
        )
        paragraphs.append(f"{describe_disparity(disparity, messages)} {explanation}")
    can_compare = any(len(breakdowns.groups[column]) > 1 for column in columns)
    if can_compare:
        interpretation = messages.format_parts(
            "meaning",
            unlisted=omitted_count > 0,
            gaps=bool(disparities),
            no_gap=not (disparities or subgroups.explained_by_base_rate or subgroups.consistent_with_base_rate),
            key=True,
        )
        paragraphs.append(interpretation)

    blocks: list[Block] = list(map(Paragraph, paragraphs))
    for column in columns:
        are_charts_visible = len(columns) == 1 or column in columns_with_disparity
        blocks += _build_column_blocks(context, column, are_charts_visible, messages)
    if disparities:
        answer_variant = "gaps"
    elif subgroups.consistent_with_base_rate:
        answer_variant = "unsettled"
    elif subgroups.explained_by_base_rate:
        answer_variant = "mix"
    else:
        answer_variant = "no_gap" if can_compare else "too_few"
    return create_section("groups", messages, messages.format("answer", answer_variant), blocks)


def _select_disparities(disparities: Sequence[GroupDisparity]) -> list[GroupDisparity]:
    """Return the `disparities` to describe, in order: the first of every column, and others up to the limit."""
    first_by_column = {disparity.column: disparity for disparity in reversed(disparities)}
    required = list(first_by_column.values())
    optional = [disparity for disparity in disparities if disparity not in required]
    selected = [*required, *optional][: max(MAX_DESCRIBED_DISPARITIES, len(required))]
    return [disparity for disparity in disparities if disparity in selected]


def _build_column_blocks(
    context: ReportContext, column: str, are_charts_visible: bool, messages: MessageFormatter
) -> list[Block]:
    """Build the charts and tables for `column`. The charts are collapsed unless `are_charts_visible`."""
    groups = context.model.breakdowns.groups[column]
    merged_count = context.evaluation.data.merged_group_counts[column]
    messages = messages.bind_values(column=column, merged_count=merged_count)
    charted_metrics = context.evaluation.metric_set.compared if len(groups) > 1 else ()
    figures = tuple(filter(None, (_build_figure(context, column, metric, messages) for metric in charted_metrics)))
    charts = [Columns(figures)] if figures else []

    labeled_groups = [(Cell(messages.shorten_name(name)), result) for name, result in groups.items()]
    legend = messages.format_parts("pooling", ranges=True, pooled=merged_count > 0)
    collapsed_blocks = (
        *([] if are_charts_visible else charts),
        build_slices_table(context, messages.format("group"), labeled_groups),
        Paragraph(legend, is_small=True),
        *_build_score_blocks(context, column, messages),
        *_build_model_tables(context, column, messages),
    )
    return [
        *(charts if are_charts_visible else []),
        *_build_reference_blocks(context, column, messages),
        Details(messages.format("numbers"), collapsed_blocks),
    ]


def build_slices_table(context: ReportContext, heading: str, slices: Iterable[tuple[Cell, SliceResult[Any]]]) -> Table:
    """Build a table of the size and rates of `slices` (groups or periods), whose labels go under `heading`."""
    messages, metric_set = context.bind_messages("groups"), context.evaluation.metric_set
    rows: list[Row] = [
        [
            label,
            format_count(result.outcomes.total),
            *(format_percent(result.metrics[metric].value or 0) for metric in metric_set.descriptive),
            *(context.build_percent_cell(result.metrics[metric]) for metric in metric_set.compared),
        ]
        for label, result in slices
    ]
    metric_headings = [messages.format(f"{metric}_head") for metric in (*metric_set.descriptive, *metric_set.compared)]
    return Table.from_rows("", [heading, messages.format("cases"), *metric_headings], rows)


def _build_figure(context: ReportContext, column: str, metric: str, messages: MessageFormatter) -> Figure | None:
    """Plot `metric` for the groups of `column`, preferring those with a disparity and then the largest."""
    breakdowns = context.model.breakdowns
    groups = breakdowns.groups[column]
    overall_value = context.model.metrics[metric].value
    estimates = {
        name: result.metrics[metric] for name, result in groups.items() if result.metrics[metric].value is not None
    }
    if overall_value is None or not estimates:
        return None
    highlighted_names = {
        disparity.group
        for disparity in breakdowns.subgroup_analysis.disparities
        if (disparity.column, disparity.metric) == (column, metric)
    }
    names_by_priority = sorted(
        estimates, key=lambda name: (name not in highlighted_names, -groups[name].outcomes.total)
    )
    rows = tuple(
        IntervalRow(
            messages.shorten_name(name),
            estimate.value or 0,
            estimate.low or 0,
            estimate.high or 0,
            is_highlighted=name in highlighted_names,
        )
        for name, estimate in estimates.items()
        if name in names_by_priority[:MAX_CHARTED_GROUPS]
    )
    uncharted_count = len(estimates) - len(rows)
    messages = messages.bind_values(metric_name=messages.format(f"metrics.{metric}"), uncharted_count=uncharted_count)
    maximum = build_percent_axis("", max(overall_value, *(row.upper_bound for row in rows))).maximum
    axis = Axis(messages.format(f"{metric}_head"), maximum=maximum, ticks=(0, maximum / 2, maximum))
    overall_label = messages.format("overall", overall=overall_value)
    chart = IntervalChart(axis, rows, overall_value, overall_label, METRIC_COLORS.get(metric, theme.MODEL))
    caption = messages.format_parts("caption", marked=bool(highlighted_names), left_out=uncharted_count > 0)
    return Figure(f"{metric} by {column}", messages.format("title"), chart, describe_intervals(rows, messages), caption)


def _build_reference_blocks(context: ReportContext, column: str, messages: MessageFormatter) -> list[Block]:
    """Build the table of each group's rates relative to the reference group of `column`, if it has one."""
    reference = context.model.breakdowns.reference_ratios.get(column)
    if not (reference and reference.ratios):
        return []
    messages = messages.bind_values(reference_group=reference.reference_group)
    rows: list[Row] = [
        [messages.shorten_name(name), *(_build_ratio_cell(ratio, messages) for ratio in ratios.values())]
        for name, ratios in reference.ratios.items()
    ]
    metrics = next(iter(reference.ratios.values()))
    head = [messages.format("group"), *(messages.format(f"{metric}_head") for metric in metrics)]
    return [
        Table.from_rows(messages.format("ratios_title"), head, rows),
        Paragraph(messages.format("ratios_key"), is_small=True),
    ]


def _build_ratio_cell(ratio: Estimate, messages: MessageFormatter) -> Cell:
    if ratio.value is None:
        return Cell(messages.format("common.undefined"))
    messages = messages.bind_values(ratio=build_estimate_variable(ratio))
    return Cell(messages.format("ratio"), messages.format("ratio_range"))


def _build_score_blocks(context: ReportContext, column: str, messages: MessageFormatter) -> list[Block]:
    """Build the table of ROC AUC and of predicted against observed rates by group, if the model has scores."""
    groups = context.model.breakdowns.groups[column]
    available_metrics = next(iter(groups.values())).metrics
    has_roc_auc, has_probabilities = "roc_auc" in available_metrics, "expected_rate" in available_metrics
    if not (has_roc_auc or has_probabilities):
        return []
    observed_metric = "base_rate" if "base_rate" in available_metrics else "accuracy"
    rows: list[Row] = []
    for name, result in groups.items():
        cells = [context.build_decimal_cell(result.metrics["roc_auc"])] if has_roc_auc else []
        if has_probabilities:
            cells.append(Cell(format_percent(result.metrics["expected_rate"].value or 0)))
            cells.append(context.build_percent_cell(result.metrics[observed_metric]))
        rows.append([messages.shorten_name(name), *cells])
    heading_ids = ["group"]
    if has_roc_auc:
        heading_ids.append("roc_auc_head")
    if has_probabilities:
        heading_ids += ["expected_head", "actual_head"]
    legend = messages.format_parts("scores_key", areas=has_roc_auc, **{observed_metric: has_probabilities})
    return [
        Table.from_rows(messages.format("scores_title"), map(messages.format, heading_ids), rows),
        Paragraph(legend, is_small=True),
    ]


def _build_model_tables(context: ReportContext, column: str, messages: MessageFormatter) -> list[Table]:
    """Build tables that compare the models by group, at their current thresholds, if there are several models."""
    if not context.evaluation.comparisons:
        return []
    models, metrics = context.evaluation.models, context.evaluation.metric_set.compared
    head = [messages.format("group"), *(messages.shorten_name(model.name) for model in models)]
    tables = []
    for metric in dict.fromkeys([metrics[0], metrics[-1]]):
        rows: list[Row] = []
        for name in models[0].breakdowns.groups[column]:
            estimates = [model.breakdowns.groups[column][name].metrics[metric] for model in models]
            rows.append([messages.shorten_name(name), *map(context.build_percent_cell, estimates)])
        title = messages.format("models_title", metric_name=messages.format(f"metrics.{metric}"))
        tables.append(Table.from_rows(title, head, rows))
    return tables
