"""Access to the text cells of rows that the `csv` module has parsed."""

from collections.abc import Sequence

from reportgen.ingestion.parsing.labels import is_integer_text, normalize_label
from reportgen.ingestion.parsing.numbers import is_missing

type Row = list[str]


def get_row_width(row: Row) -> int:
    """Return the number of cells in `row`, excluding trailing empty cells."""
    if row and row[-1].strip():
        return len(row)
    return next((width for width in range(len(row), 0, -1) if row[width - 1].strip()), 0)


def get_nonempty_cells(row: Row) -> dict[int, str]:
    """Return the stripped, non-empty cells of `row`, keyed by column index."""
    return {index: cell.strip() for index, cell in enumerate(row) if cell.strip()}


def get_column(index: int, rows: Sequence[Row]) -> list[str]:
    """Return the stripped cells of `rows` in column `index`."""
    return [row[index].strip() for row in rows if index < len(row)]


def get_present_values(index: int, rows: Sequence[Row]) -> list[str]:
    """Return the cells of `rows` in column `index` that are not missing values."""
    return [value for value in get_column(index, rows) if not is_missing(value)]


def is_integer_cell(cell: str) -> bool:
    """Return whether `cell` is an integer, such as "7" or "7.0"."""
    return is_integer_text(normalize_label(cell))
