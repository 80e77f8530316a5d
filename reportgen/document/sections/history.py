"""The section "history" and its note on the first screen: this run compared with earlier ones (--history)."""

from dataclasses import replace

from reportgen.document.blocks import Block, Cell, Columns, Note, Paragraph, Row, Section, Table
from reportgen.document.chart_parts import build_drift_figures, build_metric_series_figure, build_time_axis
from reportgen.document.context import ReportContext, create_section
from reportgen.document.phrases import TrendDescriber, get_trend_variant
from reportgen.evaluation.trend_result import TrendVerdict, UnclearCause
from reportgen.history.result import PastRun, RunHistory
from reportgen.i18n.formatter import MessageFormatter
from reportgen.i18n.numbers import format_day
from reportgen.stats.intervals import Estimate

MAX_LISTED_SKIPPED_FILES = 3
_UNDEFINED_ESTIMATE = Estimate(None)


def build_history_note(context: ReportContext) -> Note | None:
    """Build the first screen's summary of the run history, or return None without --history."""
    history = context.analysis.history
    if history is None:
        return None
    trend, messages = history.trend, context.bind_messages("history")
    metrics = context.analysis.evaluation.metric_set.compared
    sentences = _explain_verdict(*_select_dated_changes(context, history, messages), metrics, messages)
    if history.defect and not history.is_old_input:
        sentences.append(messages.format("defect", history.defect.value))
    skipped_files = list(history.skipped_files.items())
    for name, cause in skipped_files[:MAX_LISTED_SKIPPED_FILES]:
        sentences.append(messages.format("skipped", cause, name=name))
    if unlisted_files := skipped_files[MAX_LISTED_SKIPPED_FILES:]:
        sentences.append(messages.format("skipped", "more", more=len(unlisted_files)))
    if trend.verdict is TrendVerdict.WORSE:
        tone = "serious"
    elif trend.needs_attention or trend.is_obscured or skipped_files or history.defect:
        tone = "warning"
    else:
        tone = "note"
    return Note(_describe_verdict(context, history, messages), " ".join(sentences), tone)


def build_history_section(context: ReportContext) -> Section | None:
    """Build the charts and the table of all runs, or return None if there are fewer than two."""
    history = context.analysis.history
    if history is None or len(history.runs) < 2:
        return None
    messages, runs, trend = context.bind_messages("history"), history.runs, history.trend
    metrics = context.analysis.evaluation.metric_set.compared
    x_axis = build_time_axis(messages.format("x"), [format_day(run.day) for run in runs])
    break_indices = [index for index, run in enumerate(runs) if run.setup_change]

    metrics_by_priority = dict.fromkeys([metrics[0], *(change.metric for change in trend.changes), *metrics])
    figures = []
    for metric in list(metrics_by_priority)[:2]:
        estimates = [run.metrics.get(metric) for run in runs]
        if figure := build_metric_series_figure(metric, "runs", x_axis, estimates, messages, break_indices):
            figures.append(figure)
    distributions = [run.prediction_distribution for run in runs]
    drift_figures = build_drift_figures("runs", x_axis, distributions, messages, break_indices)
    collapsed_blocks: list[Block] = []
    if trend.has_unexplained_drift:
        figures += drift_figures
    elif drift_figures:
        collapsed_blocks.append(Columns(drift_figures))

    head = [messages.format("x"), *(messages.format(f"groups.{metric}_head") for metric in metrics)]
    rows = [_build_run_row(context, run, metrics, messages) for run in reversed(runs)]
    legend = messages.format_parts(
        "key", points=True, new_cases=any(run.is_incremental for run in runs), breaks=bool(break_indices)
    )
    blocks = [
        Columns(tuple(figures)) if figures else None,
        Paragraph(legend, is_small=True),
        context.build_numbers_details(*collapsed_blocks, Table.from_rows("", head, rows)),
    ]
    answer = messages.format("answer", title=_describe_verdict(context, history, messages))
    return create_section("history", messages, answer, blocks)


def _build_run_row(context: ReportContext, run: PastRun, metrics: tuple[str, ...], messages: MessageFormatter) -> Row:
    setup_change = messages.format("cause", run.setup_change) if run.setup_change else ""
    cells = [context.build_percent_cell(run.metrics.get(metric, _UNDEFINED_ESTIMATE)) for metric in metrics]
    return [Cell(format_day(run.day), setup_change), *cells]


def _select_dated_changes(
    context: ReportContext, history: RunHistory, messages: MessageFormatter
) -> tuple[RunHistory, TrendDescriber]:
    """Return `history` and its describer. Where the periods show the same change, use their dates."""
    evaluation, trend = context.analysis.evaluation, history.trend
    dates, period_trend = evaluation.data.dates, evaluation.champion.breakdowns.trend
    if not (dates and period_trend and period_trend.changes and period_trend.verdict is trend.verdict):
        return history, TrendDescriber(messages, "run")
    # The period trend counts the cases of this input, whether or not they are new.
    runs = (*history.runs[:-1], replace(history.runs[-1], is_incremental=False))
    dated_trend = replace(trend, changes=period_trend.changes, label_delay=period_trend.label_delay)
    return replace(history, runs=runs, trend=dated_trend, has_shared_cases=False), TrendDescriber(
        messages, dates.period
    )


def _describe_verdict(context: ReportContext, history: RunHistory, messages: MessageFormatter) -> str:
    history, describer = _select_dated_changes(context, history, messages)
    trend = history.trend
    if history.is_old_input:
        variant = "old_input"
    elif history.defect and not trend.needs_attention:
        variant = "unverified"
    elif trend.verdict is TrendVerdict.STEADY and trend.drifts and not trend.unclear_cause:
        variant = "early_warning"
    else:
        variant = get_trend_variant(trend)
    since = trend.since and describer.describe_time(trend.since)
    return messages.format("title", variant, latest_day=history.runs[-1].day, since=since)


def _explain_verdict(
    history: RunHistory, describer: TrendDescriber, metrics: tuple[str, ...], messages: MessageFormatter
) -> list[str]:
    """Return the sentences that support the verdict on `history`. A steady one quotes the first two `metrics`."""
    trend = history.trend
    if history.is_old_input:
        return [messages.format("why", "old_input")]
    if trend.unclear_cause in (UnclearCause.TOO_FEW_POINTS, UnclearCause.OVERLAPPING_RUNS):
        return [] if history.defect else [messages.format("why", get_trend_variant(trend))]
    if trend.unclear_cause is UnclearCause.SETUP_CHANGED:
        return [messages.format("why", history.runs[-1].setup_change or "rows")]

    sentences = []
    if trend.changes:
        # The title for a trade-off gives no date.
        is_date_stated = trend.verdict is not TrendVerdict.TRADED
        sentences.append(describer.describe_changes(trend.changes, is_date_stated))
    if trend.label_delay:
        sentences.append(describer.describe_label_delay(trend.label_delay))
    if not sentences:
        sentences = [describer.describe_drift(drift) for drift in trend.drifts]
    previous_run, latest_run = history.runs[-2:]
    if not sentences:
        if not latest_run.setup_change:
            sentences = _compare_runs(previous_run, latest_run, metrics[:2], messages)
        if not history.defect:
            sentences.append(messages.format("why", "steady"))
    if latest_run.is_incremental:
        sentences.append(messages.format("new_cases"))
    if history.has_shared_cases:
        sentences.append(messages.format("shared_cases"))
    return sentences


def _compare_runs(
    previous_run: PastRun, latest_run: PastRun, metrics: tuple[str, ...], messages: MessageFormatter
) -> list[str]:
    """Return a sentence for each of `metrics` that is defined in both runs."""
    sentences = []
    for metric in metrics:
        previous_value = previous_run.metrics.get(metric, _UNDEFINED_ESTIMATE).value
        latest_value = latest_run.metrics.get(metric, _UNDEFINED_ESTIMATE).value
        if previous_value is not None and latest_value is not None:
            sentence = messages.format(
                "rate",
                metric_name=messages.format(f"metrics.{metric}"),
                latest_value=latest_value,
                previous_value=previous_value,
                previous_day=previous_run.day,
            )
            sentences.append(sentence)
    return sentences
