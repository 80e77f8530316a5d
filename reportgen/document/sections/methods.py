"""The section "methods": the input's provenance, every metric, the statistical methods and a glossary."""

from collections.abc import Sequence

from reportgen import __version__
from reportgen.document.blocks import Cell, Details, Paragraph, Row, Section, Table
from reportgen.document.context import ReportContext, create_section
from reportgen.document.phrases import describe_excluded_rows
from reportgen.i18n.formatter import MessageFormatter
from reportgen.i18n.names import to_single_line

MAX_LISTED_MODELS = 4
# The engines that aggregate scores into bins.
_BINNING_ENGINE_NAMES = {"duckdb": "DuckDB", "spark": "Spark"}


def build_methods_section(
    context: ReportContext, task_methods: Sequence[str], glossary_terms: Sequence[str], binning_note: str
) -> Section:
    """Build the section, adding the task's paragraphs `task_methods` and `binning_note`, of which any may be empty.

    `glossary_terms` are keys of glossary.toml.
    """
    cluster = context.evaluation.data.provenance.cluster
    messages = context.bind_messages("methods", version=__version__)
    paragraphs = [
        messages.format("about_advice"),
        messages.format("about_ranges"),
        messages.format("about_weights") if context.settings.weight else "",
        *task_methods,
        messages.format("about_clusters") if cluster else "",
        messages.format("about_gaps") if context.model.breakdowns.groups else "",
        messages.format("about_spots") if context.analysis.slice_search else "",
        messages.format("about_trends") if context.analysis.trends else "",
        binning_note,
    ]
    assumptions = Paragraph(messages.format("assumption", "clustered" if cluster else "independent"))
    glossary_rows = [messages.format(f"glossary.{term}").split(": ", 1) for term in (*glossary_terms, "range")]
    blocks = [
        Details(messages.format("sources"), (_build_provenance_table(context, messages), assumptions)),
        Details(messages.format("measures"), (_build_metrics_table(context, messages),)),
        Details(messages.format("methods"), tuple(Paragraph(text) for text in paragraphs if text)),
        Details(messages.format("glossary"), (Table.from_rows("", (), glossary_rows, is_prose=True),)),
    ]
    return create_section("methods", messages, messages.format("answer"), blocks)


def _build_provenance_table(context: ReportContext, messages: MessageFormatter) -> Table:
    data = context.evaluation.data
    source = to_single_line(data.provenance.source or messages.format("no_file"))
    rows: list[Row] = [
        (messages.format("file"), Cell(source, messages.format("checksum") if data.checksum else "")),
        (messages.format("rows"), describe_row_counts(context)),
        (messages.format("columns"), describe_column_roles(context)),
    ]
    if positive_class := describe_positive_class(context):
        rows.append((messages.format("positive"), positive_class))
    return Table.from_rows("", (), rows, is_prose=True)


def _build_metrics_table(context: ReportContext, messages: MessageFormatter) -> Table:
    models = context.evaluation.models[:MAX_LISTED_MODELS]
    head = [messages.format("measure")]
    for model in models:
        head.append(messages.shorten_name(model.name) if context.evaluation.comparisons else messages.format("value"))
    rows = [
        (
            Cell(messages.format(f"metrics.{metric}"), metric),
            *(context.build_decimal_cell(model.metrics[metric]) for model in models),
        )
        for metric in context.model.metrics
        if metric != "weighted_kappa" or context.settings.class_order
    ]
    return Table.from_rows("", head, rows)


def describe_log_loss(context: ReportContext, certain_error_count: float) -> str:
    """Describe how log loss is computed, or return "" if it is undefined.

    `certain_error_count` is the number of cases whose true class was given a probability of 0.
    """
    if context.model.metrics["log_loss"].value is None:
        return ""
    messages = context.bind_messages("methods", certain_error_count=certain_error_count)
    return messages.format_parts("about_log_loss", clipped=True, certain=certain_error_count > 0, range=True)


def describe_binning(
    context: ReportContext, error_bounds: tuple[float, float] | None = None, are_probabilities: bool = False
) -> str:
    """Describe the error from an engine's score bins, or return "" if scores were not binned.

    `error_bounds` are the largest possible errors in ROC AUC and in average precision.
    """
    engine_name = _BINNING_ENGINE_NAMES.get(context.evaluation.data.provenance.engine)
    if engine_name is None:
        return ""
    messages = context.bind_messages("methods", engine=engine_name, error_bounds=error_bounds)
    has_bounds = bool(error_bounds)
    return messages.format_parts(
        "about_bins", engine=True, areas=has_bounds, losses=are_probabilities, cutoffs=has_bounds
    )


def describe_row_counts(context: ReportContext) -> str:
    """Describe how many rows were read, used and excluded, and why."""
    data = context.evaluation.data
    provenance = data.provenance
    messages = context.bind_messages(
        "methods",
        filtered_count=provenance.rows_filtered,
        immature_count=provenance.immature_row_count,
        excluded_count=sum(provenance.excluded_row_counts.values()),
        causes=describe_excluded_rows(data, context.messages),
        totals_count=provenance.totals_row_count,
        repeat_count=provenance.repeat_count,
    )
    return messages.format_parts(
        "rows_used",
        read=True,
        filtered=provenance.rows_filtered > 0,
        held_back=provenance.immature_row_count > 0,
        left_out=bool(provenance.excluded_row_counts),
        why=True,
        totals=provenance.totals_row_count > 0,
        repeats=provenance.repeat_count > 1,
        by_order=provenance.notes.is_joined_by_position,
    )


def describe_column_roles(context: ReportContext) -> str:
    """List the input columns that were used, each with its role."""
    messages, provenance = context.bind_messages("methods"), context.evaluation.data.provenance
    shared_roles = list(provenance.columns.items())
    if provenance.cluster:
        shared_roles.append(("cluster", provenance.cluster.column))
    model_roles = [item for model in context.evaluation.models for item in model.columns.items()]
    # The truth column comes first.
    roles = [*shared_roles[:1], *model_roles, *shared_roles[1:]]
    return "; ".join(messages.format("column", role=messages.format(f"role_{role}"), name=name) for role, name in roles)


def describe_positive_class(context: ReportContext) -> str | None:
    """Name the positive class and the direction of its scores, or return None if the task has none."""
    if context.evaluation.data.positive_label is None:
        return None
    variant = "downward" if context.settings.lower_is_positive else "upward"
    return context.bind_messages("methods").format("positive_is", variant)
