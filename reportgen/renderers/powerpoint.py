"""The PowerPoint renderer. Text that overflows is shrunk, then truncated; the speaker notes hold all of it."""

import io
from collections.abc import Sequence
from typing import Any, NamedTuple

import pptx
from pptx.dml.color import RGBColor
from pptx.enum.text import MSO_ANCHOR, MSO_AUTO_SIZE, PP_ALIGN
from pptx.opc.constants import RELATIONSHIP_TYPE
from pptx.oxml import parse_xml
from pptx.oxml.ns import nsdecls
from pptx.util import Pt

from reportgen.charts import theme
from reportgen.charts.labels import wrap_text
from reportgen.document.blocks import Cell, Figure, Table
from reportgen.document.variants import Passage, Slide, build_slides
from reportgen.i18n.names import truncate_text
from reportgen.renderers.content import Assets, ReportContent
from reportgen.renderers.office import (
    CELL_COLORS,
    FONT,
    MUTED_COLOR,
    NOTE_COLORS,
    TEXT_COLOR,
    compute_column_fractions,
    compute_height_to_width_ratio,
    compute_logo_size,
    get_table_rows,
    serialize_office_file,
)


class _Box(NamedTuple):
    """A rectangle on a slide, in points."""

    left: float
    top: float
    width: float
    height: float

    def to_lengths(self) -> list[Any]:
        """Return the four fields as python-pptx lengths."""
        return [Pt(points) for points in self]

    def trim_top(self, points: float) -> _Box:
        """Return this box without its top `points`."""
        return self._replace(top=self.top + points, height=self.height - points)


_LABEL_BOX = _Box(44, 22, 720, 22)
_TITLE_BOX = _Box(44, 46, 872, 78)
_BODY_BOX = _Box(44, 132, 872, 368)
_LEFT_BOX = _Box(44, 132, 410, 368)
_RIGHT_BOX = _Box(480, 132, 436, 368)
_FOOTER_BOX = _Box(44, 508, 872, 22)
# Multiples of the font size.
_LINE_SPACING = 1.2
_PARAGRAPH_SPACING = 0.6
_SMALL_TEXT_SCALE = 0.75
_TITLE_ONLY_LAYOUT_INDEX = 5
# PowerPoint's built-in "No Style, No Grid".
_TABLE_STYLE_ID = "{2D5ABB26-0587-4C30-8999-92F81FD0307C}"


def render_pptx(content: ReportContent) -> bytes:
    """Return `content` as a .pptx file."""
    document, assets = content.prepare_document(), content.assets
    presentation = _create_presentation()
    footer = Passage("", truncate_text(f"{document.title} · {document.scope}", 170), "small")
    for slide in build_slides(document, assets.messages):
        pptx_slide = presentation.slides.add_slide(presentation.slide_layouts[_TITLE_ONLY_LAYOUT_INDEX])
        _populate_slide(pptx_slide, slide, assets)
        _add_text_box(pptx_slide, _FOOTER_BOX, [footer], font_sizes=(12,))
        if assets.logo:
            width, height = compute_logo_size(assets.logo, Pt(130), Pt(28))
            logo = pptx_slide.shapes.add_picture(io.BytesIO(assets.logo.data), Pt(916) - width, Pt(14), width, height)
            logo._element.nvPicPr.cNvPr.set("descr", document.title)
    return serialize_office_file(presentation, document)


def _create_presentation() -> Any:
    """Return an empty 16:9 presentation."""
    presentation: Any = pptx.Presentation()
    presentation.slide_width, presentation.slide_height = Pt(960), Pt(540)
    # The default template is 4:3, so its placeholders must be widened.
    for layout in (presentation.slide_master, *presentation.slide_layouts):
        for shape in layout.placeholders:
            if shape._element.spPr.xfrm is not None:
                shape.left, shape.width = shape.left * 4 // 3, shape.width * 4 // 3
    # The template's "screen4x3" contradicts the size. PowerPoint's own widescreen size has no type.
    presentation.element.sldSz.attrib.pop("type", None)
    _declare_notes_master(presentation)
    return presentation


def _declare_notes_master(presentation: Any) -> None:
    """Add the notesMasterIdLst element, which python-pptx omits and Keynote is reported to require."""
    relationship_id = presentation.part.relate_to(presentation.part.notes_master_part, RELATIONSHIP_TYPE.NOTES_MASTER)
    id_list = parse_xml(
        f'<p:notesMasterIdLst {nsdecls("p", "r")}><p:notesMasterId r:id="{relationship_id}"/></p:notesMasterIdLst>'
    )
    # The schema fixes the order of the elements.
    presentation.element.sldMasterIdLst.addnext(id_list)


def _populate_slide(pptx_slide: Any, slide: Slide, assets: Assets) -> None:
    title, exhibit = pptx_slide.shapes.title, slide.exhibit
    title.left, title.top, title.width, title.height = _TITLE_BOX.to_lengths()
    _fit_text(title, _TITLE_BOX, [Passage(slide.title, "")], font_sizes=(30, 26, 22, 18, 14))
    _add_text_box(pptx_slide, _LABEL_BOX, [Passage(slide.label, "", "choice")], font_sizes=(15, 12, 9))
    text_box, exhibit_box = _divide_body(slide)
    if slide.passages:
        _add_text_box(pptx_slide, text_box, slide.passages, font_sizes=(22, 20, 18, 16, 14))
    if exhibit and exhibit.title:
        _add_text_box(pptx_slide, exhibit_box._replace(height=24), [Passage(exhibit.title, "")], font_sizes=(16, 12, 9))
        exhibit_box = exhibit_box.trim_top(26)
    if isinstance(exhibit, Figure):
        _add_figure(pptx_slide, exhibit, exhibit_box, assets)
    elif exhibit and exhibit.rows:
        _add_table(pptx_slide, exhibit, exhibit_box, assets)
    speaker_notes = "\n".join(f"{passage.lead} {passage.text}".strip() for passage in slide.passages)
    pptx_slide.notes_slide.notes_text_frame.text = speaker_notes


def _divide_body(slide: Slide) -> tuple[_Box, _Box]:
    """Return the boxes for the text and the exhibit of `slide`: side by side, or stacked for a wide table."""
    if not (slide.exhibit and slide.passages):
        return _BODY_BOX, _BODY_BOX
    if isinstance(slide.exhibit, Table) and len(slide.exhibit.head) > 4:
        return _BODY_BOX._replace(height=84), _BODY_BOX.trim_top(90)
    return _LEFT_BOX, _RIGHT_BOX


def _add_figure(pptx_slide: Any, figure: Figure, box: _Box, assets: Assets) -> None:
    image = assets.get_png(figure, scale=4)
    assets.check_png_glyphs([figure])
    width = min(box.width, box.height / compute_height_to_width_ratio(image))
    picture = pptx_slide.shapes.add_picture(io.BytesIO(image), Pt(box.left), Pt(box.top), Pt(width))
    picture._element.nvPicPr.cNvPr.set("descr", figure.alt)


def _add_text_box(pptx_slide: Any, box: _Box, passages: Sequence[Passage], font_sizes: Sequence[float]) -> None:
    _fit_text(pptx_slide.shapes.add_textbox(*box.to_lengths()), box, passages, font_sizes)


def _estimate_text_height(text: str, font_size: float, width: float) -> float:
    return len(wrap_text(text, width * theme.FONT_SIZE / font_size)) * font_size * _LINE_SPACING


def _scale_font_size(passage: Passage, font_size: float) -> float:
    return round(font_size * _SMALL_TEXT_SCALE) if passage.tone == "small" else font_size


def _fits_in_box(passages: Sequence[Passage], font_size: float, box: _Box) -> bool:
    text_height = sum(
        _estimate_text_height(f"{passage.lead} {passage.text}", _scale_font_size(passage, font_size), box.width)
        for passage in passages
    )
    return text_height + font_size * _PARAGRAPH_SPACING * (len(passages) - 1) <= box.height


def _fit_text(shape: Any, box: _Box, passages: Sequence[Passage], font_sizes: Sequence[float]) -> None:
    """Write `passages` into `shape` at the first of `font_sizes` that fits `box`, else truncated at the last."""
    font_size = next((size for size in font_sizes if _fits_in_box(passages, size, box)), font_sizes[-1])
    visible_count = max(
        (count for count in range(1, len(passages) + 1) if _fits_in_box(passages[:count], font_size, box)), default=1
    )
    frame = shape.text_frame
    frame.word_wrap, frame.auto_size, frame.vertical_anchor = True, MSO_AUTO_SIZE.NONE, MSO_ANCHOR.TOP
    frame.margin_left = frame.margin_right = frame.margin_top = frame.margin_bottom = 0
    for index, passage in enumerate(passages[:visible_count]):
        while not _fits_in_box([passage], font_size, box):
            full_text = f"{passage.lead} {passage.text}".strip()
            passage = Passage("", truncate_text(full_text, len(full_text) * 9 // 10), passage.tone)
        is_small = passage.tone == "small"
        paragraph = frame.add_paragraph() if index else frame.paragraphs[0]
        paragraph.alignment = PP_ALIGN.LEFT
        paragraph.space_before = Pt(font_size * (0.15 if is_small else _PARAGRAPH_SPACING) if index else 0)
        lead_text = f"{passage.lead} " if passage.lead and passage.text else passage.lead
        lead_color = NOTE_COLORS[passage.tone].accent if passage.tone in NOTE_COLORS else TEXT_COLOR
        _add_run(paragraph, lead_text, font_size, lead_color, is_bold=True)
        _add_run(paragraph, passage.text, _scale_font_size(passage, font_size), MUTED_COLOR if is_small else TEXT_COLOR)


def _add_run(paragraph: Any, text: str, font_size: float, color: str, is_bold: bool = False) -> None:
    if text:
        run = paragraph.add_run()
        run.text, run.font.name, run.font.size, run.font.bold = text, FONT, Pt(font_size), is_bold
        run.font.color.rgb = _parse_color(color)


def _parse_color(hex_digits: str) -> RGBColor:
    return RGBColor(*bytes.fromhex(hex_digits))  # type: ignore[no-untyped-call]


def _estimate_row_height(row: Sequence[Cell], font_size: float, column_widths: Sequence[float]) -> float:
    cell_heights = []
    for cell, column_width in zip(row, column_widths, strict=True):
        text_width = column_width - 12
        height = _estimate_text_height(cell.text, font_size, text_width)
        if cell.small:
            height += _estimate_text_height(cell.small, font_size * _SMALL_TEXT_SCALE, text_width)
        cell_heights.append(height)
    return 8 + max(cell_heights)


def _add_table(pptx_slide: Any, table: Table, box: _Box, assets: Assets) -> None:
    """Add as many rows of `table` as fit in `box`, and a note with the number of omitted rows."""
    rows = get_table_rows(table)
    widths = [box.width * fraction for fraction in compute_column_fractions(table)]
    for font_size in (18, 16, 14, 12):
        row_heights = [_estimate_row_height(row, font_size, widths) for row in rows]
        if sum(row_heights) <= box.height:
            break
    visible_count = len(rows)
    available_height = box.height
    while visible_count > 1 and sum(row_heights[:visible_count]) > available_height:
        visible_count -= 1
        # Reserve space for the note.
        available_height = box.height - 20

    pptx_table = pptx_slide.shapes.add_table(visible_count, len(widths), *box.to_lengths()).table
    pptx_table._tbl.tblPr[0].text = _TABLE_STYLE_ID
    pptx_table.first_row, pptx_table.horz_banding = bool(table.head), False
    for column, width in zip(pptx_table.columns, widths, strict=True):
        column.width = Pt(width)
    for row_index, row in enumerate(rows[:visible_count]):
        pptx_table.rows[row_index].height = Pt(row_heights[row_index])
        is_header = row_index == 0 and bool(table.head)
        for column_index, cell in enumerate(row):
            pptx_cell = pptx_table.cell(row_index, column_index)
            frame = pptx_cell.text_frame
            pptx_cell.margin_left = pptx_cell.margin_right = Pt(5)
            if row_index % 2:
                pptx_cell.fill.solid()
                pptx_cell.fill.fore_color.rgb = _parse_color(NOTE_COLORS["note"].background)
            color = MUTED_COLOR if is_header else CELL_COLORS.get(cell.tone, TEXT_COLOR)
            _add_run(frame.paragraphs[0], cell.text or " ", font_size, color, is_bold=is_header or bool(cell.tone))
            if cell.small:
                _add_run(frame.add_paragraph(), cell.small, font_size * _SMALL_TEXT_SCALE, MUTED_COLOR)
            for paragraph in frame.paragraphs:
                paragraph.alignment = PP_ALIGN.RIGHT if column_index and not table.is_prose else PP_ALIGN.LEFT
    if visible_count < len(rows):
        note = Passage("", assets.messages.format("deck.more_rows", more=len(rows) - visible_count), "small")
        _add_text_box(pptx_slide, box._replace(top=box.top + box.height - 16, height=16), [note], font_sizes=(14,))
