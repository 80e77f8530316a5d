"""The baselines section: a binary model's metrics against flagging nothing, everything, or at random."""

from reportgen.charts import theme
from reportgen.charts.chart_types import Axis, Line, LineChart, Marker
from reportgen.document.blocks import Block, Cell, Columns, Details, Figure, Paragraph, Row, Section, Table
from reportgen.document.context import build_counts_variable, build_metrics_variable, create_section
from reportgen.document.phrases import describe_break_even
from reportgen.document.task_context import BinaryContext
from reportgen.evaluation.binary_result import OperatingQuality
from reportgen.evaluation.findings import MAJORITY_SHARE_THRESHOLD
from reportgen.i18n.formatter import MessageFormatter
from reportgen.i18n.numbers import format_percent

_MAIN_METRICS = ("recall", "precision", "accuracy", "f1")
_COLLAPSED_METRICS = ("false_positive_rate", "true_negative_rate")
_BASELINES = ("flag_nothing", "flag_everything", "guessing")
# From this many negatives, a false positive rate of 1% is also given as a count.
_MIN_NEGATIVES_FOR_EXAMPLE = 1000
_F1_CURVE_SEGMENT_COUNT = 40
_ANSWER_IDS = {
    OperatingQuality.CHANCE_LEVEL: "answer_guessing",
    OperatingQuality.UNDETERMINED: "answer_unclear",
    OperatingQuality.REVERSED: "answer_reversed",
    OperatingQuality.NOTHING_FLAGGED: "answer_nothing_flagged",
    OperatingQuality.EVERYTHING_FLAGGED: "answer_everything_flagged",
    OperatingQuality.POOR_THRESHOLD: "answer_poor_cutoff",
}


def build_baselines_section(context: BinaryContext) -> Section | None:
    """Return the comparison of the model in `context` with the baselines, or None if there is only one class."""
    if context.detail.quality is OperatingQuality.SINGLE_CLASS:
        return None
    counts = context.projected_counts
    base_rate = counts.positives / counts.total
    messages = context.bind_messages(
        "baselines",
        counts=build_counts_variable(counts),
        metrics=build_metrics_variable(context.projected_metrics),
        base_rate=base_rate,
    )
    if base_rate <= 1 - MAJORITY_SHARE_THRESHOLD:
        has_many_negatives = counts.negatives >= _MIN_NEGATIVES_FOR_EXAMPLE
        imbalance_note = messages.format_parts("trust_rare", rows=True, one_percent=has_many_negatives)
    else:
        imbalance_note = messages.format("trust_common" if base_rate >= MAJORITY_SHARE_THRESHOLD else "trust_even")
    collapsed_blocks = (
        _build_metrics_table(context, messages, _COLLAPSED_METRICS),
        Paragraph(imbalance_note),
        Paragraph(messages.format("f1_intro")),
        Columns((_build_f1_figure(context, messages), Paragraph(messages.format("f_beta_intro")))),
    )
    metric_names = _MAIN_METRICS if context.settings.beta == 1 else (*_MAIN_METRICS, "f_beta")
    blocks: list[Block] = [
        _build_metrics_table(context, messages, metric_names),
        Paragraph(messages.format("guessing_means"), is_small=True),
        Details(messages.format("f1_summary"), collapsed_blocks),
    ]
    return create_section("baselines", messages, _describe_answer(context, messages), blocks)


def _describe_answer(context: BinaryContext, messages: MessageFormatter) -> str:
    """Return whether the model beats chance and, if it does, whether its alerts are worth their cost."""
    counts, cost_saving = context.projected_counts, context.proposal.cost_saving
    if context.detail.quality is not OperatingQuality.BETTER_THAN_CHANCE:
        return messages.format(_ANSWER_IDS[context.detail.quality])
    if cost_saving and (cost := context.detail.operating_point.projected_cost):
        is_profitable = cost.total < cost_saving.baseline.cost.total
        if is_profitable and not cost_saving.is_significant:
            return messages.format("answer_better", "may_not_pay")
        return messages.format("answer_better", "pays" if is_profitable else "does_not_pay")
    if not counts.fp:
        return messages.format("answer_better", "flawless")
    if counts.fp <= counts.tp:
        return messages.format("answer_better", "precise", precision=counts.tp / counts.predicted_positive_count)
    break_even = describe_break_even(counts.fp / counts.tp, True, messages)
    return messages.format("answer_better", "noisy", break_even=break_even)


def _build_metrics_table(context: BinaryContext, messages: MessageFormatter, metric_names: tuple[str, ...]) -> Table:
    def format_value(value: float | None, *compared_values: float | None) -> str:
        return messages.format("no_alerts") if value is None else format_percent(value, *compared_values)

    rows: list[Row] = []
    for name in metric_names:
        model_value = context.projected_metrics[name].value
        baseline_values = [context.detail.baselines[baseline][name] for baseline in _BASELINES]
        formula = messages.format(f"{name}_working", "undefined" if model_value is None else "defined")
        rows.append(
            [
                Cell(messages.format(f"metrics.{name}"), formula),
                Cell(format_value(model_value, *baseline_values), tone="strong"),
                *(format_value(value, model_value) for value in baseline_values),
            ]
        )
    return Table.from_rows("", [context.population_label, *map(messages.format, ("this_model", *_BASELINES))], rows)


def _build_f1_figure(context: BinaryContext, messages: MessageFormatter) -> Figure:
    """Return F1 and the arithmetic mean as the lower of precision and recall varies, with the higher one fixed."""
    metrics = context.projected_metrics
    lower_rate, higher_rate = sorted(metrics[name].value or 0 for name in ("precision", "recall"))
    fixed_rate = higher_rate or 1.0
    messages = messages.bind_values(lower_rate=lower_rate, fixed_rate=fixed_rate)
    rates = tuple(index / _F1_CURVE_SEGMENT_COUNT for index in range(_F1_CURVE_SEGMENT_COUNT + 1))
    arithmetic_means = tuple((rate + fixed_rate) / 2 for rate in rates)
    harmonic_means = tuple(2 * rate * fixed_rate / (rate + fixed_rate) for rate in rates)
    lines = (
        Line.make_reference(messages.format("average"), rates, arithmetic_means),
        Line(messages.format("f1"), rates, harmonic_means, theme.MODEL),
    )
    markers = (Marker(messages.format("this_model"), lower_rate, metrics["f1"].value or 0),) if higher_rate else ()
    chart = LineChart(Axis(messages.format("f1_x")), Axis(messages.format("f1_y")), lines, markers, height=240)
    caption = messages.format("f1_caption", "own" if higher_rate else "zero")
    return Figure("f1", messages.format("f1_title"), chart, messages.format("f1_alt"), caption)
