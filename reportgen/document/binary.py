"""The layouts of a binary report: its first screen, and the order of its sections."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count

from reportgen.charts.chart_types import ICONS_PER_ROW, IconArray, IconGroup
from reportgen.document.blocks import Block, Cell, Columns, Fact, Facts, Figure, Paragraph, Row, Section, Table
from reportgen.document.context import Layout, TaskBlocks, build_counts_variable, build_metrics_variable
from reportgen.document.findings import BINARY_FINDING_DESCRIBERS
from reportgen.document.first_screen import describe_date_range, describe_reported_model, describe_sample_size
from reportgen.document.recommendation import describe_recommendation
from reportgen.document.recommendation_binary import describe_binary_recommendation
from reportgen.document.sections.baselines import build_baselines_section
from reportgen.document.sections.calibration import build_binary_calibration_section
from reportgen.document.sections.comparison import build_binary_comparison_section
from reportgen.document.sections.curves import build_curves_section
from reportgen.document.sections.cutoffs import build_cutoffs_section
from reportgen.document.sections.examples import build_examples_section
from reportgen.document.sections.folds import build_folds_section
from reportgen.document.sections.groups import build_groups_section
from reportgen.document.sections.history import build_history_section
from reportgen.document.sections.methods import build_methods_section, describe_binning, describe_log_loss
from reportgen.document.sections.money import build_money_section
from reportgen.document.sections.outcomes import build_outcomes_section
from reportgen.document.sections.periods import build_periods_section
from reportgen.document.sections.spots import build_spots_section
from reportgen.document.task_context import BinaryContext
from reportgen.document.tradeoffs import round_costs
from reportgen.evaluation.binary_result import OperatingQuality, ThresholdSource
from reportgen.evaluation.skill import MIN_CASE_COUNT
from reportgen.i18n.formatter import MessageFormatter
from reportgen.i18n.numbers import format_count, format_percent, format_rounded_count, round_count
from reportgen.stats.confusion_matrix import BinaryConfusionMatrix
from reportgen.stats.metrics import METRICS

# Up to this many cases, the icon array has one icon for each.
_MAX_UNSCALED_CASES = 200
# For true positives, false negatives and false positives together.
_MAX_SCALED_ICONS = 130
_VERDICT_IDS = {
    OperatingQuality.CHANCE_LEVEL: "verdict_guessing",
    OperatingQuality.UNDETERMINED: "verdict_unclear",
    OperatingQuality.REVERSED: "verdict_reversed",
    OperatingQuality.NOTHING_FLAGGED: "verdict_nothing_flagged",
    OperatingQuality.EVERYTHING_FLAGGED: "verdict_everything_flagged",
    OperatingQuality.POOR_THRESHOLD: "verdict_poor_cutoff",
}
_CLINICAL_METRICS = (
    *("recall", "true_negative_rate", "precision", "negative_predictive_value"),
    *("positive_likelihood_ratio", "negative_likelihood_ratio"),
)
_GLOSSARY_TERMS = (
    *("alert", "caught", "false_alarm", "recall", "precision", "false_positive_rate"),
    *("accuracy", "base_rate", "f1"),
)
_SCORE_GLOSSARY_TERMS = ("score", "cutoff", "roc_auc", "average_precision")
_ALERTS_ONLY_GLOSSARY_TERMS = ("alert", "caught", "false_alarm", "precision")


def _describe_scope(context: BinaryContext) -> str:
    variant = "both" if context.counts.positives and context.counts.negatives else "one_class"
    return context.bind_messages("summary").format(
        "scope", variant, dates=describe_date_range(context), cases=describe_sample_size(context)
    )


def _describe_verdict(context: BinaryContext) -> str:
    counts, quality, messages = context.counts, context.detail.quality, context.bind_messages("summary")
    if quality is OperatingQuality.SINGLE_CLASS:
        return messages.format("verdict_one_class", "no_negatives" if counts.positives else "no_positives")
    if quality is not OperatingQuality.BETTER_THAN_CHANCE:
        return messages.format(_VERDICT_IDS[quality])
    is_projected = bool(context.detail.metrics_at_prevalence)
    is_small_sample = counts.positives < MIN_CASE_COUNT and not is_projected
    return messages.format(
        "verdict_better",
        _select_verdict_variant(context.projected_counts),
        caught=messages.format("caught", "counted" if is_small_sample else "share"),
        the_model=messages.format("the_model", "in_real_life" if is_projected else "in_test"),
        precision=context.projected_counts.compute_metric("precision"),
    )


def _select_verdict_variant(counts: BinaryConfusionMatrix) -> str:
    if not counts.fp:
        return "no_false_alarms" if counts.fn else "flawless"
    if counts.tp >= counts.fp:
        return "mostly_right"
    return "wide_net" if counts.tp >= counts.fn else "weak"


def _build_task_blocks(context: BinaryContext) -> TaskBlocks:
    detail = context.detail
    messages = context.bind_messages(
        "summary",
        counts=build_counts_variable(context.projected_counts),
        metrics=build_metrics_variable(context.projected_metrics),
        basis=context.population_label,
    )
    # The facts are labeled where they are not the file's own counts, or where the table above is for a time unit.
    is_scaled = context.projected_counts.total != context.counts.total or bool(detail.metrics_at_prevalence)
    has_own_basis = is_scaled or (context.proposes_change and context.span.scale_factor != 1)
    heading = describe_reported_model(context, messages, has_basis=has_own_basis)
    blocks: list[Block] = [Paragraph(heading)] if heading else []
    facts = Facts(tuple(_generate_facts(context, messages)), _describe_terms(context, messages))
    blocks.append(Columns((facts, _build_icon_array_figure(context))))
    if context.settings.terms == "clinical":
        blocks.append(_build_clinical_table(context, messages))
    if detail.metrics_at_prevalence:
        blocks.append(Paragraph(messages.format("prevalence"), is_small=True))
    is_default_threshold = detail.threshold_source is ThresholdSource.DEFAULT
    if detail.scores and (is_default_threshold or not describe_recommendation(context, BINARY_LAYOUT).setting):
        blocks.append(Paragraph(_describe_threshold(context), is_small=True))
    return TaskBlocks(_build_change_table(context), blocks)


def _build_change_table(context: BinaryContext) -> Table | None:
    """Return the counts and costs at the current and proposed operating points, or None if nothing changes."""
    if not context.proposes_change:
        return None
    messages, span = context.bind_messages("advice"), context.span
    points = context.proposal.current_point, context.proposal.proposed_point
    current, proposed = (span.scale_point(point).projected_counts for point in points)
    count_pairs = {
        "row_caught": (current.tp, proposed.tp),
        "row_missed": (current.fn, proposed.fn),
        "row_false_alarms": (current.fp, proposed.fp),
    }
    text_pairs = {heading_id: tuple(map(format_rounded_count, pair)) for heading_id, pair in count_pairs.items()}
    if context.proposal.cost_saving:
        costs = round_costs(context)
        text_pairs["row_cost"] = messages.format_money(costs.current), messages.format_money(costs.proposed)
    rows: list[Row] = [
        (messages.format(heading_id), current_text, Cell(proposed_text, tone="strong"))
        for heading_id, (current_text, proposed_text) in text_pairs.items()
    ]
    return Table.from_rows("", [span.heading, messages.format("now"), messages.format("advised")], rows)


def _build_clinical_table(context: BinaryContext, messages: MessageFormatter) -> Table:
    rows = []
    for name in _CLINICAL_METRICS:
        build_cell = context.build_percent_cell if METRICS[name].unit == "percent" else context.build_decimal_cell
        heading = Cell(messages.format(f"clinical.{name}"), messages.format(f"metrics.{name}"))
        rows.append((heading, build_cell(context.projected_metrics[name])))
    return Table.from_rows("", map(messages.format, ("methods.measure", "methods.value")), rows)


def _generate_facts(context: BinaryContext, messages: MessageFormatter) -> Iterator[Fact]:
    """Yield the headline figures that are defined for the projected counts."""
    counts, metrics = context.projected_counts, context.projected_metrics

    def build_rate_fact(name: str) -> Fact:
        interval = messages.format(f"{name}_small", context.settings.terms)
        return Fact(format_percent(metrics[name].value or 0), messages.format(name), interval)

    if counts.positives:
        yield build_rate_fact("recall")
    if not counts.predicted_positive_count:
        yield Fact(format_count(0), messages.format("no_alerts"), "")
    elif counts.positives and counts.negatives:
        yield build_rate_fact("precision")
        chance_count = counts.predicted_positive_count * counts.positives / counts.total
        figure = messages.format("under_one") if chance_count < 0.95 else format_rounded_count(chance_count)
        yield Fact(figure, messages.format("by_chance", chance_count=max(round_count(chance_count), 1)), "")
    if not counts.positives:
        figure = format_percent(metrics["false_positive_rate"].value or 0)
        yield Fact(figure, messages.format("false_alarms"), messages.format("false_alarms_small"))


def _describe_terms(context: BinaryContext, messages: MessageFormatter) -> str:
    """Return the definitions of an alert and a confidence interval, with the alerts per time unit if known."""
    alert_count = context.projected_counts.predicted_positive_count
    span = context.span
    messages = messages.bind_values(span=span.label, alert_count=alert_count * span.scale_factor)
    return messages.format_parts("terms", alert=True, pace=alert_count > 0 and span.scale_factor != 1, range=True)


def _describe_threshold(context: BinaryContext) -> str:
    """Return the reported model's threshold, and where it came from."""
    threshold, source = context.detail.operating_point.threshold, context.detail.threshold_source
    messages = context.bind_messages("summary", threshold=threshold)
    if threshold is None:
        return messages.format("no_cutoff")
    return messages.format_parts(
        "cutoff",
        upward=not context.settings.lower_is_positive,
        downward=context.settings.lower_is_positive,
        assumed=source is ThresholdSource.DEFAULT,
        implied=source is ThresholdSource.FILE,
        checked=source is ThresholdSource.CENSORING,
        in_use=source is ThresholdSource.OPTION,
    )


def compute_cases_per_icon(counts: BinaryConfusionMatrix) -> int:
    """Return the smallest of 1, 2, 5, 10, ... at which all of `counts` but the true negatives fit the icon array."""
    if counts.total <= _MAX_UNSCALED_CASES:
        return 1
    scales = (multiple * 10**exponent for exponent in count() for multiple in (1, 2, 5))
    return int(next(scale for scale in scales if (counts.positives + counts.fp) / scale <= _MAX_SCALED_ICONS))


def _build_icon_array_figure(context: BinaryContext) -> Figure:
    counts = context.projected_counts
    cases_per_icon = compute_cases_per_icon(counts)
    # A count above 0 always gets an icon.
    icon_counts = [int(max(round(value / cases_per_icon), value > 0)) for value in counts.to_confusion_counts()]
    tp_icons, fp_icons, fn_icons, tn_icons = icon_counts
    is_truncated = sum(icon_counts) > _MAX_UNSCALED_CASES + 4 and tn_icons >= ICONS_PER_ROW
    messages = context.bind_messages("dots", cases_per_icon=cases_per_icon, counts=build_counts_variable(counts))
    chart = IconArray(
        false_negatives=IconGroup(messages.format("missed"), fn_icons),
        true_positives=IconGroup(messages.format("caught"), tp_icons),
        false_positives=IconGroup(messages.format("false_alarms"), fp_icons),
        true_negatives=IconGroup(
            messages.format("left_alone"), ICONS_PER_ROW - 1 if is_truncated else tn_icons, is_truncated
        ),
        box_label=messages.format("box"),
    )
    caption = messages.format_parts(
        "caption", one_for_one=cases_per_icon == 1, several=cases_per_icon > 1, key=True, cut_off=is_truncated
    )
    return Figure("outcomes", messages.format("title"), chart, messages.format("alt"), caption)


def _build_methods_section(context: BinaryContext) -> Section:
    detail, scores, messages = context.detail, context.detail.scores, context.bind_messages("methods")
    task_methods = [
        messages.format("about_ranking") if scores else "",
        describe_log_loss(context, detail.certain_error_count),
        messages.format("about_tuning") if scores else "",
        messages.format("about_money") if context.settings.has_costs else "",
        messages.format("about_prevalence") if detail.metrics_at_prevalence else "",
        messages.format("about_calibration") if detail.calibration else "",
    ]
    if scores is None:
        return build_methods_section(context, task_methods, _GLOSSARY_TERMS, describe_binning(context))
    binning_note = describe_binning(context, scores.binning_error_bounds, scores.is_probability)
    return build_methods_section(context, task_methods, _GLOSSARY_TERMS + _SCORE_GLOSSARY_TERMS, binning_note)


def _bind_alerts_only_messages(context: BinaryContext) -> MessageFormatter:
    bias = context.detail.verification_bias
    assert bias
    return context.bind_messages(
        "unchecked",
        alert_count=bias.predicted_positive_count,
        unflagged_count=bias.predicted_negative_count,
        case_count=bias.predicted_positive_count + bias.predicted_negative_count,
    )


def _describe_alerts_only_scope(context: BinaryContext) -> str:
    return _bind_alerts_only_messages(context).format("scope", dates=describe_date_range(context))


def _describe_alerts_only_verdict(context: BinaryContext) -> str:
    variant = "precision" if context.counts.predicted_positive_count else "no_alerts"
    return _bind_alerts_only_messages(context).format("verdict", variant)


def _build_alerts_only_task_blocks(context: BinaryContext) -> TaskBlocks:
    messages, bias = _bind_alerts_only_messages(context), context.detail.verification_bias
    assert bias
    facts = [Fact(format_count(bias.predicted_positive_count), messages.format("alerts"), "")]
    if (precision := context.model.metrics["precision"].value) is not None:
        interval = messages.format("summary.precision_small", context.settings.terms)
        facts.append(Fact(format_percent(precision), messages.format("precision"), interval))
    facts.append(Fact("?", messages.format("misses"), ""))
    blocks: list[Block] = [Facts(tuple(facts), messages.format("summary.terms_many"))]
    if len(context.evaluation.models) > 1:
        blocks.append(Paragraph(messages.format("other_models")))
    if context.detail.operating_point.threshold is not None:
        blocks.append(Paragraph(_describe_threshold(context), is_small=True))
    return TaskBlocks(None, blocks)


def _build_alerts_only_methods_section(context: BinaryContext) -> Section:
    messages = _bind_alerts_only_messages(context)
    section = build_methods_section(context, [messages.format("method")], _ALERTS_ONLY_GLOSSARY_TERMS, "")
    return replace(section, answer=messages.format("methods_answer"))


BINARY_LAYOUT: Layout[BinaryContext] = Layout(
    context_class=BinaryContext,
    describe_scope=_describe_scope,
    describe_verdict=_describe_verdict,
    describe_recommendation=describe_binary_recommendation,
    finding_describers=BINARY_FINDING_DESCRIBERS,
    build_task_blocks=_build_task_blocks,
    # Sections that an option requests come first, and technical ones last.
    section_builders={
        "comparison": build_binary_comparison_section,
        "groups": build_groups_section,
        "spots": build_spots_section,
        "periods": build_periods_section,
        "history": build_history_section,
        "folds": build_folds_section,
        "money": build_money_section,
        "examples": build_examples_section,
        "cutoffs": build_cutoffs_section,
        "outcomes": build_outcomes_section,
        "baselines": build_baselines_section,
        "curves": build_curves_section,
        "calibration": build_binary_calibration_section,
        "methods": _build_methods_section,
    },
)

# For data whose true labels are known only for predicted positives.
ALERTS_ONLY_LAYOUT: Layout[BinaryContext] = Layout(
    context_class=BinaryContext,
    describe_scope=_describe_alerts_only_scope,
    describe_verdict=_describe_alerts_only_verdict,
    describe_recommendation=describe_binary_recommendation,
    finding_describers=BINARY_FINDING_DESCRIBERS,
    build_task_blocks=_build_alerts_only_task_blocks,
    section_builders={
        "groups": build_groups_section,
        "spots": build_spots_section,
        "periods": build_periods_section,
        "history": build_history_section,
        "examples": build_examples_section,
        "methods": _build_alerts_only_methods_section,
    },
)
