"""The section "folds": how the results vary between cross-validation folds."""

from statistics import median

from reportgen.document.blocks import Block, Paragraph, Section, Table
from reportgen.document.context import ReportContext, create_section
from reportgen.document.requirements import get_metric_formatter


def build_folds_section(context: ReportContext) -> Section | None:
    """Build the range of each metric over the folds, and each model's wins. Return None if there are no folds."""
    folds = context.basis.folds
    if folds is None:
        return None
    values_by_metric = {metric: values for metric, values in folds.values[context.model.name].items() if values}
    preferred_metrics = (*context.evaluation.metric_set.compared, "accuracy")
    headline_metric = next(metric for metric in preferred_metrics if metric in values_by_metric)
    low, high = min(values_by_metric[headline_metric]), max(values_by_metric[headline_metric])
    messages = context.bind_messages("folds", fold_count=folds.fold_count, low=low, high=high)

    rows = []
    for metric, values in values_by_metric.items():
        statistics = min(values), median(values), max(values)
        rows.append([messages.format(f"metrics.{metric}"), *map(get_metric_formatter(metric), statistics)])
    head = map(messages.format, ("measure", "lowest", "middle", "highest"))
    blocks: list[Block] = [Paragraph(messages.format("intro")), Table.from_rows("", head, rows)]
    if folds is not context.evaluation.folds:
        blocks.append(Paragraph(messages.format("as_advised"), is_small=True))
    if len(folds.win_counts) > 1:
        wins = [
            messages.format("wins", name=messages.shorten_name(name), win_count=win_count)
            for name, win_count in sorted(folds.win_counts.items(), key=lambda item: -item[1])
        ]
        blocks.append(Paragraph(messages.format("race", folds.comparison_metric, wins=wins)))
    answer = messages.format(f"answer_{headline_metric}", "varied" if low < high else "level")
    return create_section("folds", messages, answer, blocks)
