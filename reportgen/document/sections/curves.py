"""The curves section: the precision-recall and ROC curves of binary models."""

from bisect import bisect_left

from reportgen.charts.chart_types import Axis, Line, LineChart, Marker
from reportgen.document.blocks import Block, Columns, Figure, Section, Table
from reportgen.document.chart_parts import build_series_lines
from reportgen.document.context import create_section
from reportgen.document.task_context import BinaryContext
from reportgen.evaluation.binary_result import ScoreAnalysis
from reportgen.i18n.formatter import MessageFormatter
from reportgen.i18n.numbers import format_percent
from reportgen.stats.curves import Curve

# Up to this base rate, the caption warns that the ROC curve ignores class imbalance.
_LOW_BASE_RATE = 0.2
_TABLE_RECALLS = (0.1, 0.25, 0.5, 0.75, 0.9, 1.0)


def build_curves_section(context: BinaryContext) -> Section | None:
    """Return the curves of every model in `context` with scores, or None if the reported model has no ROC curve."""
    scores = context.detail.scores
    if not (scores and scores.roc_curve):
        return None
    messages = context.bind_messages("curves")
    figures = _build_precision_recall_figure(context, messages), _build_roc_figure(context, messages)
    table = _build_points_table(context, scores.roc_curve, messages)
    blocks: list[Block] = [Columns(figures), context.build_numbers_details(table)]
    answer = messages.format(
        "answer",
        _select_answer_variant(context, scores),
        max_recall_at_half_precision=scores.max_recall_at_half_precision,
    )
    return create_section("curves", messages, answer, blocks)


def _select_answer_variant(context: BinaryContext, scores: ScoreAnalysis) -> str:
    roc_auc = context.model.metrics["roc_auc"]
    if not roc_auc.is_above(0.5):
        return "reversed" if roc_auc.is_below(0.5) else "no_order"
    if roc_auc.value == 1:
        return "perfect"
    if context.base_rate >= 0.5 or scores.max_recall_at_half_precision == 1:
        return "pairs"
    return "turning_point" if scores.max_recall_at_half_precision else "mostly_false"


def _build_points_table(context: BinaryContext, roc_curve: Curve, messages: MessageFormatter) -> Table:
    """Return the first points of `roc_curve` that reach each of `_TABLE_RECALLS`."""
    indices = {min(bisect_left(roc_curve.y, recall), len(roc_curve.y) - 1) for recall in _TABLE_RECALLS}
    rows = []
    for index in sorted(indices):
        recall, false_positive_rate = roc_curve.y[index], roc_curve.x[index]
        tp, fp = recall * context.counts.positives, false_positive_rate * context.counts.negatives
        rows.append((format_percent(recall), format_percent(tp / (tp + fp)), format_percent(false_positive_rate)))
    heading_ids = ("metrics.recall", "metrics.precision", "metrics.false_positive_rate")
    return Table.from_rows("", map(messages.format, heading_ids), rows)


def _get_scores_by_line_label(context: BinaryContext) -> dict[str, ScoreAnalysis]:
    """Return the score analysis of each model that has one. A single model's line has no label."""
    models = context.evaluation.models
    return {model.name if len(models) > 1 else "": model.detail.scores for model in models if model.detail.scores}


def _build_operating_point_marker(context: BinaryContext, x_metric: str, y_metric: str) -> Marker:
    label = context.messages.format("advice.advised" if context.basis.is_challenger else "advice.now")
    metrics = context.model.metrics
    return Marker(label, metrics[x_metric].value or 0, metrics[y_metric].value or 0)


def _build_precision_recall_figure(context: BinaryContext, messages: MessageFormatter) -> Figure:
    curves = {label: scores.precision_recall_curve for label, scores in _get_scores_by_line_label(context).items()}
    chance_line = Line.make_reference(messages.format("guessing"), (0, 1), (context.base_rate, context.base_rate))
    has_precision = context.model.metrics["precision"].value is not None
    chart = LineChart(
        Axis(messages.format("recall")),
        Axis(messages.format("precision")),
        (*build_series_lines(curves, "step-before"), chance_line),
        (_build_operating_point_marker(context, "recall", "precision"),) if has_precision else (),
    )
    title, alt_text, caption = map(messages.format, ("pr_title", "pr_alt", "pr_caption"))
    return Figure("precision_recall", title, chart, alt_text, caption)


def _build_roc_figure(context: BinaryContext, messages: MessageFormatter) -> Figure:
    curves = {label: scores.roc_curve for label, scores in _get_scores_by_line_label(context).items()}
    chart = LineChart(
        Axis(messages.format("false_positive_rate")),
        Axis(messages.format("recall")),
        (*build_series_lines(curves), Line.make_reference(messages.format("guessing"), (0, 1), (0, 1))),
        (_build_operating_point_marker(context, "false_positive_rate", "recall"),),
    )
    caption = messages.format_parts("roc_caption", area=True, rare=context.base_rate <= _LOW_BASE_RATE)
    return Figure("roc", messages.format("roc_title"), chart, messages.format("roc_alt"), caption)
