"""The Word renderer: the full report, with native headings, styles and tables."""

import io
from collections.abc import Iterable
from typing import Any, NamedTuple

import docx
from docx.enum.style import WD_STYLE_TYPE
from docx.enum.text import WD_ALIGN_PARAGRAPH
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls, qn
from docx.shared import Mm, Pt, RGBColor

from reportgen.document.blocks import Block, Columns, Details, Explorer, Facts, Figure, Note, Paragraph, Table
from reportgen.document.variants import build_print_document
from reportgen.renderers.content import Assets, ReportContent
from reportgen.renderers.office import (
    BORDER_COLOR,
    CELL_COLORS,
    FONT,
    MODEL_COLOR,
    MUTED_COLOR,
    NOTE_COLORS,
    TEXT_COLOR,
    compute_column_fractions,
    compute_height_to_width_ratio,
    compute_logo_size,
    get_table_rows,
    serialize_office_file,
)


class _ParagraphStyle(NamedTuple):
    """A paragraph style. Sizes are in points."""

    font_size: float
    color: str
    is_bold: bool = False
    space_before: int = 0
    space_after: int = 6


_PAGE_WIDTH_MM, _PAGE_HEIGHT_MM = 210, 297
_TEXT_WIDTH_MM = 174
_MAX_CHART_WIDTH_MM, _MAX_CHART_HEIGHT_MM = 80, 200
# A table with more rows may break across pages.
_MAX_UNBROKEN_TABLE_ROWS = 12
_PARAGRAPH_STYLES = {
    "Normal": _ParagraphStyle(10, TEXT_COLOR),
    "Title": _ParagraphStyle(20, TEXT_COLOR, is_bold=True, space_before=4),
    "Heading 1": _ParagraphStyle(14, TEXT_COLOR, is_bold=True, space_before=2),
    "Heading 2": _ParagraphStyle(11, MODEL_COLOR, is_bold=True, space_before=12),
    "Question": _ParagraphStyle(9.5, MODEL_COLOR, is_bold=True, space_before=18, space_after=2),
    "Caption": _ParagraphStyle(10, TEXT_COLOR, is_bold=True, space_before=8),
    "Small": _ParagraphStyle(8.5, MUTED_COLOR),
    "Table Text": _ParagraphStyle(9, TEXT_COLOR, space_before=2, space_after=2),
}


def render_docx(content: ReportContent) -> bytes:
    """Return `content` as a .docx file."""
    assets = content.assets
    document = build_print_document(content.prepare_document(), assets.messages)
    word_file = _create_word_file()
    assets.check_png_glyphs(document.figures)
    if assets.logo:
        logo = word_file.add_picture(io.BytesIO(assets.logo.data), *compute_logo_size(assets.logo, Mm(58), Mm(11)))
        logo._inline.docPr.set("descr", document.title)
    word_file.add_paragraph(f"{document.title} · {document.scope}", "Small")
    word_file.add_paragraph(document.verdict, "Title")
    writer = _BlockWriter(word_file, assets)
    writer.add_blocks(document.lead)
    first_appendix = next((section for section in document.sections if section.is_appendix), None)
    for section in document.sections:
        question = word_file.add_paragraph(section.question, "Question")
        question.paragraph_format.page_break_before = section is first_appendix
        word_file.add_heading(section.answer, 1)
        writer.add_blocks(section.blocks)
    footer = word_file.sections[0].footer.paragraphs[0]
    footer.text, footer.style = document.footer, "Small"
    return serialize_office_file(word_file, document)


def _parse_element(xml: str) -> Any:
    """Parse `xml` in the WordprocessingML namespace. Its first tag name must be followed by a space."""
    tag, _, remainder = xml.partition(" ")
    return parse_xml(f"{tag} {nsdecls('w')} {remainder}")


def _create_word_file() -> Any:
    """Return an empty A4 document with the report's styles."""
    word_file: Any = docx.Document()
    page = word_file.sections[0]
    page.page_width, page.page_height = Mm(_PAGE_WIDTH_MM), Mm(_PAGE_HEIGHT_MM)
    margin = Mm((_PAGE_WIDTH_MM - _TEXT_WIDTH_MM) / 2)
    page.left_margin = page.right_margin = page.top_margin = page.bottom_margin = margin
    _define_paragraph_styles(word_file.styles)
    _define_note_styles(word_file.styles)
    return word_file


def _define_paragraph_styles(styles: Any) -> None:
    for name, definition in _PARAGRAPH_STYLES.items():
        style = styles[name] if name in styles else styles.add_style(name, WD_STYLE_TYPE.PARAGRAPH)
        # The default template's theme fonts would take precedence over FONT, and its title has a border.
        for element in style.element.xpath(".//w:rFonts | .//w:pBdr"):
            element.getparent().remove(element)
        style.font.name, style.font.size, style.font.bold = FONT, Pt(definition.font_size), definition.is_bold
        style.font.color.rgb = RGBColor.from_string(definition.color)
        paragraph_format = style.paragraph_format
        paragraph_format.space_before = Pt(definition.space_before)
        paragraph_format.space_after = Pt(definition.space_after)
        paragraph_format.keep_with_next = definition.is_bold
        paragraph_format.line_spacing = 1.05


def _define_note_styles(styles: Any) -> None:
    for tone, (accent, background) in NOTE_COLORS.items():
        style = styles.add_style(f"Note {tone}", WD_STYLE_TYPE.PARAGRAPH)
        style.base_style, style.paragraph_format.keep_together = styles["Normal"], True
        border_colors = {"top": background, "left": accent, "bottom": background, "right": background}
        borders = "".join(
            f'<w:{side} w:val="single" w:sz="18" w:space="4" w:color="{color}"/>'
            for side, color in border_colors.items()
        )
        style.element.pPr.append(_parse_element(f"<w:pBdr >{borders}</w:pBdr>"))
        style.element.pPr.append(_parse_element(f'<w:shd w:val="clear" w:fill="{background}"/>'))
        style.paragraph_format.space_before = style.paragraph_format.left_indent = Pt(6)


class _BlockWriter:
    """Appends blocks to the python-docx document `word_file`."""

    def __init__(self, word_file: Any, assets: Assets) -> None:
        self._word_file = word_file
        self._assets = assets
        # Cached, because a style lookup by name is slow.
        self._cell_style_id = word_file.styles["Table Text"].style_id

    def add_blocks(self, blocks: Iterable[Block]) -> None:
        """Append `blocks`, flattening columns and collapsible blocks."""
        for block in blocks:
            match block:
                case Paragraph():
                    self._word_file.add_paragraph(block.text, "Small" if block.is_small else "Normal")
                case Facts():
                    self._add_facts(block)
                case Note():
                    self._add_note(block)
                case Table():
                    self._add_table(block)
                case Explorer():
                    self._add_table(block.table)
                case Figure():
                    self._add_figure(block)
                case Columns():
                    self.add_blocks(block.blocks)
                case Details():
                    self._word_file.add_heading(block.summary, 2)
                    self.add_blocks(block.blocks)

    def _add_facts(self, facts: Facts) -> None:
        for fact in facts.facts:
            paragraph = self._word_file.add_paragraph()
            figure_run = paragraph.add_run(f"{fact.figure} ")
            figure_run.bold, figure_run.font.size = True, Pt(16)
            paragraph.add_run(fact.text)
            _add_small_text(paragraph, fact.small)
        self._word_file.add_paragraph(facts.small, "Small")

    def _add_note(self, note: Note) -> None:
        paragraph = self._word_file.add_paragraph(f"{note.label}\n" if note.label else "", f"Note {note.tone}")
        title_run = paragraph.add_run(note.title + ("\n" if note.label else " "))
        title_run.bold = True
        title_run.font.size = Pt(13) if note.label else None
        paragraph.add_run(note.text)
        _add_small_text(paragraph, note.small)
        if note.table:
            self._add_table(note.table)

    def _add_figure(self, figure: Figure) -> None:
        self._word_file.add_paragraph(figure.title, "Caption")
        image = self._assets.get_png(figure)
        width = Mm(min(_MAX_CHART_WIDTH_MM, _MAX_CHART_HEIGHT_MM / compute_height_to_width_ratio(image)))
        picture = self._word_file.add_picture(io.BytesIO(image), width)
        picture._inline.docPr.set("descr", figure.alt)
        if figure.caption:
            self._word_file.add_paragraph(figure.caption, "Small")

    def _add_table(self, table: Table) -> None:
        if not table.rows:
            return
        if table.title:
            self._word_file.add_paragraph(table.title, "Caption")
        rows = get_table_rows(table)
        widths = [Mm(_TEXT_WIDTH_MM * fraction) for fraction in compute_column_fractions(table)]
        word_table = self._word_file.add_table(len(rows), len(widths))
        borders = "".join(
            f'<w:{side} w:val="single" w:sz="4" w:color="{BORDER_COLOR}"/>' for side in ("bottom", "insideH")
        )
        word_table._tbl.tblPr.find(qn("w:tblW")).addnext(_parse_element(f"<w:tblBorders >{borders}</w:tblBorders>"))
        for column, width in zip(word_table.columns, widths, strict=True):
            column.width = width
        for row_index, (word_row, cells) in enumerate(zip(word_table.rows, rows, strict=True)):
            is_header = row_index == 0 and bool(table.head)
            keep_with_next = len(rows) <= _MAX_UNBROKEN_TABLE_ROWS and row_index < len(rows) - 1
            word_row._tr.get_or_add_trPr().append(_parse_element("<w:cantSplit />"))
            if is_header:
                word_row._tr.get_or_add_trPr().append(_parse_element("<w:tblHeader />"))
            for column_index, (word_cell, cell) in enumerate(zip(word_row.cells, cells, strict=True)):
                word_cell.width = widths[column_index]
                paragraph = word_cell.paragraphs[0]
                paragraph._p.style = self._cell_style_id
                paragraph.alignment = WD_ALIGN_PARAGRAPH.RIGHT if column_index and not table.is_prose else None
                paragraph.paragraph_format.keep_with_next = keep_with_next or None
                run = paragraph.add_run(cell.text)
                run.bold = is_header or column_index == 0 or bool(cell.tone)
                if color := MUTED_COLOR if is_header else CELL_COLORS.get(cell.tone):
                    run.font.color.rgb = RGBColor.from_string(color)
                _add_small_text(paragraph, cell.small)
        self._word_file.add_paragraph(style="Table Text")


def _add_small_text(paragraph: Any, text: str) -> None:
    """Append `text`, if any, to `paragraph` on a new line in a small, muted font."""
    if text:
        font = paragraph.add_run(f"\n{text}").font
        font.size, font.color.rgb = Pt(8), RGBColor.from_string(MUTED_COLOR)
