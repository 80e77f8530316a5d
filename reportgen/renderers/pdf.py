"""The PDF and PNG renderers, which share one Typst template."""

import json
from dataclasses import fields, is_dataclass, replace
from typing import Any, Literal

from reportgen.charts import theme
from reportgen.charts.worker_pool import get_worker_pool
from reportgen.document.blocks import Block, Details, Document, Note
from reportgen.document.variants import build_print_document
from reportgen.errors import OptionError, WriteError
from reportgen.renderers.content import Assets, ReportContent
from reportgen.renderers.typst_compiler import compile_template


def render_pdf(content: ReportContent) -> bytes:
    """Return the full report for `content` as a PDF."""
    document = build_print_document(content.prepare_document(), content.assets.messages)
    return _compile_document(document, content.assets, "pdf")


def render_png(content: ReportContent) -> bytes:
    """Return the first screen of `content` as one PNG image."""
    document = content.prepare_document()
    lead: list[Block] = []
    for block in document.lead:
        lead += extract_visible_notes(block) if isinstance(block, Details) else [block]
    return _compile_document(replace(document, lead=tuple(lead), sections=()), content.assets, "png")


def extract_visible_notes(details: Details) -> list[Block]:
    """Return the notes in `details` that a format without collapsible blocks must show: all but the neutral ones."""
    return [block for block in details.blocks if isinstance(block, Note) and block.tone != "note"]


def _compile_document(document: Document, assets: Assets, output_format: Literal["pdf", "png"]) -> bytes:
    """Compile `document` in the renderer process. An error in a user's template raises OptionError."""
    template_path = assets.templates.find_path("pdf/report.typ")
    inputs = {
        "report": json.dumps(_convert_to_json_value(document), ensure_ascii=False),
        "charts": json.dumps({figure.name: assets.get_svg(figure) for figure in document.figures}, ensure_ascii=False),
        # Typst has no generic font family, which is the last in the list.
        "fonts": json.dumps(theme.FONT.split(", ")[:-1]),
        "kind": output_format,
        "logo": json.dumps(list(assets.logo.data) if assets.logo else None),
    }
    assets.check_glyphs(inputs["report"] + inputs["charts"], f"the {output_format.upper()}")
    result = get_worker_pool().renderer.call_function(compile_template, template_path, inputs)
    if isinstance(result, bytes):
        return result
    override_directory = assets.templates.override_directory
    if override_directory and template_path.is_relative_to(override_directory):
        location = f"{template_path}, line {result.line_number}" if result.line_number else template_path
        raise OptionError(f"{location}: {result.message}")
    raise WriteError(f"The {output_format.upper()} could not be rendered: {result.message}")


def _convert_to_json_value(value: Any) -> Any:
    """Convert the document node `value` recursively. Charts are omitted, since the template receives them as SVG."""
    if is_dataclass(value):
        names = [field.name for field in fields(value) if field.name != "chart"]
        attributes = {name: _convert_to_json_value(getattr(value, name)) for name in names}
        return attributes | {"kind": getattr(value, "kind", None)}
    return [_convert_to_json_value(item) for item in value] if isinstance(value, tuple) else value
