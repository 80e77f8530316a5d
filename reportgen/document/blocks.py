"""The format-independent document model. All of its text is plain and on a single line.

Layout templates, which users can override, depend on the field names and the `kind` strings.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

from reportgen.charts.chart_types import Chart

# Limits above which a table does not fit on a phone screen.
_MAX_NARROW_COLUMNS = 4
_MAX_NARROW_CHARACTERS = 22


@dataclass(frozen=True)
class Paragraph:
    """A paragraph of body text, or of small print if `is_small`."""

    kind: ClassVar[str] = "paragraph"
    text: str
    is_small: bool = False


@dataclass(frozen=True)
class Fact:
    """A headline number (`figure`), its explanation (`text`) and its small print."""

    figure: str
    text: str
    small: str


@dataclass(frozen=True)
class Facts:
    """A list of headline numbers, with shared small print."""

    kind: ClassVar[str] = "facts"
    facts: tuple[Fact, ...]
    small: str


@dataclass(frozen=True)
class Note:
    """A callout whose `tone` is "serious", "warning", "note", "good" or "choice"."""

    kind: ClassVar[str] = "note"
    title: str
    text: str
    tone: str = "note"
    # These fields are set only for the recommendation, whose tone is "choice".
    label: str = ""
    small: str = ""
    table: Table | None = None


@dataclass(frozen=True)
class Cell:
    """A table cell with optional small print. `tone` is "strong", "positive", "negative" or empty."""

    text: str
    small: str = ""
    tone: str = ""


type Row = Sequence[Cell | str]


@dataclass(frozen=True)
class Table:
    """A table in which the first cell of each row is its header. `is_prose` marks text rather than numbers."""

    kind: ClassVar[str] = "table"
    title: str
    head: tuple[str, ...]
    rows: tuple[tuple[Cell, ...], ...]
    is_prose: bool = False

    @property
    def is_wide(self) -> bool:
        """Whether the data cells leave no room for the row headers on a phone screen."""
        columns = zip(*(row[1:] for row in self.rows), strict=True)
        column_widths = (max(len(cell.text) for cell in column) for column in columns)
        return len(self.head) > _MAX_NARROW_COLUMNS or sum(column_widths) > _MAX_NARROW_CHARACTERS

    @classmethod
    def from_rows(cls, title: str, head: Iterable[str], rows: Iterable[Row], is_prose: bool = False) -> Table:
        """Create a table with the column headers `head`, converting each string in `rows` to a Cell."""
        cells = tuple(tuple(Cell(cell) if isinstance(cell, str) else cell for cell in row) for row in rows)
        return cls(title, tuple(head), cells, is_prose)


@dataclass(frozen=True)
class Figure:
    """A chart with a title. `alt` is its text alternative, which includes the key numbers."""

    kind: ClassVar[str] = "figure"
    name: str
    title: str
    chart: Chart
    alt: str
    caption: str = ""


@dataclass(frozen=True)
class Bar:
    """A horizontal bar whose length is the fraction `share` of the available width."""

    label: str
    text: str
    share: float
    tone: str


@dataclass(frozen=True)
class Stop:
    """One selectable position of an Explorer. `is_chosen` marks the initial selection."""

    label: str
    text: str
    bars: tuple[Bar, ...]
    is_chosen: bool
    title: str = ""
    small: str = ""


@dataclass(frozen=True)
class Explorer:
    """An interactive selector over `stops`. Static formats show `table` instead."""

    kind: ClassVar[str] = "explorer"
    prompt: str
    stops: tuple[Stop, ...]
    table: Table
    name: str = "stop"


@dataclass(frozen=True)
class Columns:
    """Blocks that are laid out side by side if the width allows."""

    kind: ClassVar[str] = "columns"
    blocks: tuple[Block, ...]


@dataclass(frozen=True)
class Details:
    """Blocks that are collapsed under `summary` in formats that support it."""

    kind: ClassVar[str] = "details"
    summary: str
    blocks: tuple[Block, ...]


type Block = Paragraph | Facts | Note | Table | Figure | Explorer | Columns | Details


@dataclass(frozen=True)
class Section:
    """A section headed by `question` and `answer`. `anchor` is its name in --sections."""

    anchor: str
    question: str
    answer: str
    blocks: tuple[Block, ...]
    is_appendix: bool = False


@dataclass(frozen=True)
class Document:
    """A complete report. `lead` holds the blocks of the first screen, which follow the verdict."""

    title: str
    scope: str
    verdict: str
    lead: tuple[Block, ...]
    sections: tuple[Section, ...]
    contents: str
    footer: str

    @property
    def figures(self) -> list[Figure]:
        """Every figure, in document order."""
        return find_figures([*self.lead, *(block for section in self.sections for block in section.blocks)])


def iter_blocks(blocks: Iterable[Block]) -> Iterator[Block]:
    """Yield `blocks` and their nested blocks, depth first."""
    for block in blocks:
        yield block
        if isinstance(block, Columns | Details):
            yield from iter_blocks(block.blocks)


def find_figures(blocks: Iterable[Block]) -> list[Figure]:
    """Return the figures in `blocks`, including nested ones."""
    return [block for block in iter_blocks(blocks) if isinstance(block, Figure)]
