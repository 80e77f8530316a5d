"""Rearrangements of a Document for formats without collapsible blocks: print and slides."""

from dataclasses import dataclass, replace

from reportgen.document.blocks import (
    Block,
    Details,
    Document,
    Explorer,
    Facts,
    Figure,
    Note,
    Paragraph,
    Section,
    Table,
    iter_blocks,
)
from reportgen.i18n.formatter import MessageFormatter

MAX_SLIDE_SECTIONS = 4
_TECHNICAL_SECTIONS = ("curves", "calibration", "methods")


@dataclass(frozen=True)
class Passage:
    """A paragraph on a slide, whose `lead` is bold. `tone` is a Note's tone, "small" or empty."""

    lead: str
    text: str
    tone: str = ""


@dataclass(frozen=True)
class Slide:
    """A slide with `label` above its title, and at most one chart or table as its `exhibit`."""

    label: str
    title: str
    passages: tuple[Passage, ...]
    exhibit: Figure | Table | None


def build_print_document(document: Document, messages: MessageFormatter) -> Document:
    """Return `document` with its collapsed blocks moved into appendix sections."""
    main_sections, appendices = [], []
    for section in document.sections:
        visible_blocks = tuple(block for block in section.blocks if not isinstance(block, Details))
        collapsed_blocks = tuple(block for block in section.blocks if isinstance(block, Details))
        if visible_blocks:
            main_sections.append(replace(section, blocks=visible_blocks))
        if not collapsed_blocks:
            continue
        details = collapsed_blocks[0]
        if len(collapsed_blocks) > 1:
            details = Details(messages.format("common.numbers"), collapsed_blocks)
        question = messages.format("common.appendix", question=section.question)
        answer = details.summary if visible_blocks else section.answer
        appendices.append(replace(section, question=question, answer=answer, blocks=details.blocks, is_appendix=True))

    lead: list[Block] = []
    for block in document.lead:
        # Collapsed warnings stay on the first page.
        if document.sections and isinstance(block, Details) and _has_only_informational_notes(block):
            question = messages.format("common.appendix", question=document.title)
            appendices.insert(0, Section("notes", question, block.summary, block.blocks, is_appendix=True))
        else:
            lead.append(block)
    return replace(document, lead=tuple(lead), sections=(*main_sections, *appendices))


def _has_only_informational_notes(details: Details) -> bool:
    return all(isinstance(block, Note) and block.tone == "note" for block in details.blocks)


def build_slides(document: Document, messages: MessageFormatter) -> list[Slide]:
    """Convert `document` into slides: the recommendation, the result, any warnings, then one for each section."""
    recommendation, *notes = (block for block in iter_blocks(document.lead) if isinstance(block, Note))
    warnings = [note for note in notes if note.tone in ("serious", "warning")]
    has_warnings_slide = len(warnings) > 1

    passages = [Passage("", recommendation.text), Passage("", recommendation.small, "small")]
    passages += [Passage(note.title, "" if has_warnings_slide else note.text, note.tone) for note in warnings[:2]]
    result_blocks = [
        block for block in _get_visible_blocks(document.lead) if block is not recommendation and block not in warnings
    ]
    slides = [
        Slide(recommendation.label, recommendation.title, _drop_empty_passages(passages), recommendation.table),
        _build_slide(messages.format("deck.result"), document.verdict, result_blocks),
    ]
    if has_warnings_slide:
        passages = [
            Passage("", warnings[0].text),
            *(Passage(note.title, note.text, note.tone) for note in warnings[1:]),
        ]
        slides.append(Slide(messages.format("deck.worries"), warnings[0].title, tuple(passages), None))

    sections = list(document.sections)
    if not messages.settings.sections:
        sections = [section for section in sections if section.anchor not in _TECHNICAL_SECTIONS][:MAX_SLIDE_SECTIONS]
    for section in sections:
        slides.append(_build_slide(section.question, section.answer, _get_visible_blocks(section.blocks)))
    return slides


def _get_visible_blocks(blocks: tuple[Block, ...]) -> list[Block]:
    """Flatten `blocks`, omitting the top-level collapsed ones."""
    return list(iter_blocks(block for block in blocks if not isinstance(block, Details)))


def _drop_empty_passages(passages: list[Passage]) -> tuple[Passage, ...]:
    return tuple(passage for passage in passages if passage.lead or passage.text)


def _build_slide(label: str, title: str, blocks: list[Block]) -> Slide:
    """Build a slide from the text in `blocks` and the first chart or table among them."""
    static_blocks = [block.table if isinstance(block, Explorer) else block for block in blocks]
    exhibit = next((block for block in static_blocks if isinstance(block, Figure | Table)), None)
    passages: list[Passage] = []
    for block in blocks:
        match block:
            case Paragraph() if not block.is_small:
                passages.append(Passage("", block.text))
            case Note():
                passages.append(Passage(block.title, block.text))
            case Facts():
                for fact in block.facts:
                    passages += [Passage(fact.figure, fact.text), Passage("", fact.small, "small")]
            case Figure() if block is exhibit:
                passages.append(Passage("", block.caption, "small"))
    # The stable sort moves the caption to the end.
    passages.sort(key=lambda passage: isinstance(exhibit, Figure) and passage.text == exhibit.caption)
    return Slide(label, title, _drop_empty_passages(passages), exhibit)
