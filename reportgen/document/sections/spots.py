"""The section "spots": slices of the data with a high error rate (--weak-spots)."""

from reportgen.document.blocks import Block, Note, Paragraph, Section
from reportgen.document.context import ReportContext, create_section
from reportgen.document.phrases import describe_slice_conditions, describe_slice_result

MAX_LISTED_COLUMNS = 12


def build_spots_section(context: ReportContext) -> Section | None:
    """Build a note for each error slice or, if there is none, the search's power. Return None without a search."""
    search = context.analysis.slice_search
    if search is None:
        return None
    messages = context.bind_messages(
        "spots",
        slice_count=len(search.slices),
        searched_columns=search.searched_columns,
        derived_columns=search.derived_columns[:MAX_LISTED_COLUMNS],
    )
    blocks: list[Block] = []
    for error_slice in search.slices:
        title = messages.format("title", conditions=describe_slice_conditions(error_slice, messages))
        blocks.append(Note(title, describe_slice_result(error_slice, messages)))
    if search.slices:
        blocks.append(Paragraph(messages.format("meaning")))
    elif (limit := search.minimum_detectable) and search.searched_columns:
        variant = "most" if limit.exceeds_sample else limit.metric
        blocks.append(Paragraph(messages.format("blind", variant, case_count=limit.case_count, value=limit.value)))
    scope = messages.format_parts(
        "scope",
        searched=0 < len(search.searched_columns) <= MAX_LISTED_COLUMNS,
        many=len(search.searched_columns) > MAX_LISTED_COLUMNS,
        derived=bool(search.derived_columns),
        skipped=True,
    )
    blocks.append(Paragraph(scope, is_small=True))
    answer_variant = "found" if search.slices else "none" if search.searched_columns else "no_columns"
    return create_section("spots", messages, messages.format("answer", answer_variant), blocks)
