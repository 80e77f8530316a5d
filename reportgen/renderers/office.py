"""Colors and helpers shared by the Word and PowerPoint renderers."""

import io
import struct
import zipfile
from typing import Any, NamedTuple

lazy from PIL import Image

from reportgen.document.blocks import Cell, Document, Table
from reportgen.environment import get_current_time
from reportgen.errors import OptionError
from reportgen.renderers.content import Logo


class NoteColors(NamedTuple):
    """The hex colors of a note."""

    accent: str
    background: str


FONT = "Arial"
TEXT_COLOR = "1B2230"
MUTED_COLOR = "545E6E"
MODEL_COLOR = "6B3FA0"
BORDER_COLOR = "DDE1E7"
# Both are keyed by `tone`.
NOTE_COLORS = {
    "serious": NoteColors("8C1D18", "FDEEEC"),
    "warning": NoteColors("A86400", "FFF7E6"),
    "good": NoteColors("1F7A45", "ECF7F0"),
    "choice": NoteColors("6B3FA0", "F3EEFA"),
    "note": NoteColors("545E6E", "F5F6F8"),
}
CELL_COLORS = {"positive": "C3322B", "negative": "2A68AD"}


def serialize_office_file(office_file: Any, document: Document) -> bytes:
    """Return the python-docx or python-pptx `office_file` as deterministic bytes, with the title of `document`."""
    properties = office_file.core_properties
    properties.title = document.title[:255]
    properties.author = "reportgen"
    properties.last_modified_by = properties.comments = ""
    midnight = get_current_time().replace(hour=0, minute=0, second=0, microsecond=0, tzinfo=None)
    properties.created = properties.modified = midnight
    original, normalized = io.BytesIO(), io.BytesIO()
    office_file.save(original)
    # Rewrite the archive, because each entry has the current time as its timestamp.
    with zipfile.ZipFile(original) as source, zipfile.ZipFile(normalized, "w") as target:
        for name in source.namelist():
            target.writestr(zipfile.ZipInfo(name), source.read(name), zipfile.ZIP_DEFLATED)
    return normalized.getvalue()


def get_table_rows(table: Table) -> list[tuple[Cell, ...]]:
    """Return the rows of `table`, starting with its header row if it has one."""
    header_rows = [tuple(map(Cell, table.head))] if table.head else []
    return [*header_rows, *table.rows]


def compute_column_fractions(table: Table) -> list[float]:
    """Return the fraction of the width of `table` that each column takes."""
    column_count = len(table.rows[0])
    weights = [1.0, 4.0] if table.is_prose else [1.6 if column_count > 5 else 2.2, *[1.0] * (column_count - 1)]
    return [weight / sum(weights) for weight in weights]


def compute_height_to_width_ratio(png: bytes) -> float:
    """Return the height of `png` divided by its width, from its IHDR chunk."""
    width, height = struct.unpack(">II", png[16:24])
    return float(height / width)


def compute_logo_size(logo: Logo, max_width: float, max_height: float) -> tuple[int, int]:
    """Return the width and height of `logo`, scaled to fit `max_width` and `max_height`."""
    try:
        width, height = Image.open(io.BytesIO(logo.data)).size
    except OSError:
        raise OptionError("--logo: the image is corrupt. Use a valid PNG, JPEG or SVG file.") from None
    scale = min(max_width / width, max_height / height)
    return round(width * scale), round(height * scale)
