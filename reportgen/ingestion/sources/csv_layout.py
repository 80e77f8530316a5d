"""Detection of the layout of a CSV file: its delimiter, header, units row, totals rows and footer notes.

The rows are parsed by the `csv` module, which tracks line numbers but is slow. It is used only on the start and
end of a file, to repair a malformed file, and to locate errors.
"""

import csv
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from reportgen.errors import InputError
from reportgen.ingestion import limits
from reportgen.ingestion.parsing.labels import MEAN_PATTERN, TOTALS_PATTERN
from reportgen.ingestion.parsing.numbers import is_missing, is_number
from reportgen.ingestion.sources.cells import (
    Row,
    get_column,
    get_nonempty_cells,
    get_present_values,
    get_row_width,
    is_integer_cell,
)
from reportgen.ingestion.sources.header_detection import HEADER_SEARCH_ROWS, find_header_row, is_data_row

_DELIMITERS = ",;\t| "
_UNIT_PATTERN = re.compile(
    r"[(\[][^\d]*[)\]]|[(\[]?\d+ ?(/|-|–|to|or|\.\.) ?\d+[)\]]?|[%$€£]|:?[-=+]{2,}:?|units?|percent|unitless"
    r"|(yes|y|true|t) ?(/|or) ?(no|n|false|f)|str|string|text|char|(int|float)\d*|integer|double|numeric|number"
    r"|bool|boolean|binary|category|categorical|nominal|factor|discrete|continuous|object|class|label|probability"
)
_FOOTER_NOTE_PATTERN = re.compile(
    r"#|```$|\(?\d+ rows?\b|(source|notes?|exported|generated|created|printed|end of)\b.", re.IGNORECASE
)

csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_CELL_LENGTH))


@dataclass(frozen=True)
class Record:
    """A row, the number of its first line, and the byte offsets of its start and end."""

    cells: Row
    line_number: int
    start_offset: int
    end_offset: int


@dataclass(frozen=True)
class CsvLayout:
    """The delimiter and column names of a file, and where its data starts. `header` is None if there is none."""

    delimiter: str
    header: Row | None
    column_count: int
    data_offset: int
    data_line_number: int


class _DelimiterRank(NamedTuple):
    """The criteria by which delimiters are compared, in order of precedence. Higher is better."""

    is_table: bool
    # A space is chosen only if no other delimiter produces a table.
    is_preferred: bool
    hint_count: int
    has_multiple_columns: bool
    matching_row_fraction: float
    header_width: int


@dataclass(frozen=True)
class _DelimiterCandidate:
    """The first row of the table and the rows after it, as parsed with `delimiter`."""

    delimiter: str
    rank: _DelimiterRank
    first_record: Record
    rows_below: list[Row]


def make_encoding_error(display_name: str) -> InputError:
    """Return the error for the file `display_name` that cannot be decoded."""
    return InputError(
        f"{display_name} cannot be decoded as text in this encoding. Specify its encoding with --encoding: "
        "cp1252 for CSV from Excel on Windows, or utf-16 for Excel's Unicode text."
    )


def read_records(
    path: Path, display_name: str, delimiter: str, start_offset: int = 0, start_line: int = 1, strict: bool = False
) -> Iterator[Record]:
    """Yield the rows of the UTF-8 file `path` from byte `start_offset`, which is on line `start_line`.

    If `strict`, a misplaced quotation mark that joins several lines raises InputError.
    """
    offset, line_count = start_offset, 0
    record_lines: list[str] = []

    def read_lines() -> Iterator[str]:
        nonlocal offset, line_count
        with path.open(encoding="utf-8", newline="") as file:
            file.seek(start_offset)
            while line := file.readline(limits.MAX_LINE_LENGTH):
                if len(line) == limits.MAX_LINE_LENGTH:
                    raise InputError(
                        f"{display_name}, line {start_line + line_count}: the line exceeds the limit of "
                        f"{limits.MAX_LINE_LENGTH:,} characters."
                    )
                offset += len(line.encode())
                line_count += 1
                # Strict parsing would reject a harmless space after a closing quotation mark.
                line = line.lstrip("\ufeff").replace(f'" {delimiter}', f'"{delimiter}').rstrip(" \r\n") + "\n"
                record_lines.append(line)
                yield line

    line_number, record_offset = start_line, start_offset
    try:
        for cells in csv.reader(read_lines(), delimiter=delimiter, skipinitialspace=True):
            # An unpaired quotation mark matters only if it makes a line break part of a cell.
            if strict and '"' in record_lines[0] and "\n" in "".join(cells):
                next(csv.reader(record_lines, delimiter=delimiter, skipinitialspace=True, strict=True))
                if _are_complete_rows(record_lines, cells, delimiter):
                    raise InputError(
                        f"{display_name}, line {line_number}: a quotation mark joins {len(record_lines)} lines that "
                        "look like separate rows. Remove it, or save the file with its text fields quoted."
                    )
            record_lines.clear()
            yield Record(cells, line_number, record_offset, offset)
            line_number, record_offset = start_line + line_count, offset
    except UnicodeDecodeError:
        raise make_encoding_error(display_name) from None
    except csv.Error as error:
        problem = "a quotation mark is not closed correctly. Check whether the file is truncated."
        if "field limit" in str(error):
            problem = f"a cell exceeds {limits.MAX_CELL_LENGTH:,} characters, or its quotation mark is never closed."
        raise InputError(f"{display_name}, line {line_number}: {problem}") from None


def _are_complete_rows(lines: list[str], cells: Row, delimiter: str) -> bool:
    """Return whether each of `lines`, which were parsed as the one row `cells`, is a valid row by itself."""
    numeric_indices = [index for index, cell in enumerate(cells) if is_number(cell)]
    rows = [line.strip("\n").split(delimiter) for line in lines]
    have_same_shape = all(
        len(row) == len(cells) and all(is_number(row[index]) for index in numeric_indices) for row in rows
    )
    return have_same_shape and (bool(numeric_indices) or delimiter == "\t")


def detect_layout(path: Path, display_name: str, header_hints: Collection[str]) -> CsvLayout:
    """Detect the delimiter and header of the file `path`. `header_hints` are the expected column names, normalized."""
    candidate = _detect_delimiter(path, display_name, header_hints)
    delimiter, record = candidate.delimiter, candidate.first_record
    if is_data_row(record.cells, candidate.rows_below, header_hints):
        return CsvLayout(delimiter, None, len(record.cells), record.start_offset, record.line_number)
    header = _align_header(record.cells, candidate.rows_below, delimiter, _is_quote_at(path, record.end_offset))
    header_line_count = 1 + "".join(record.cells).count("\n")
    return CsvLayout(delimiter, header, len(header), record.end_offset, record.line_number + header_line_count)


def _detect_delimiter(path: Path, display_name: str, header_hints: Collection[str]) -> _DelimiterCandidate:
    """Parse the start of `path` with each delimiter, and return the candidate with the highest rank."""
    candidates: list[_DelimiterCandidate] = []
    last_error = InputError(f"{display_name} is empty: it has no rows.")
    with path.open("rb") as file:
        prefix = file.read(1 << 16)
    for delimiter in _DELIMITERS:
        if delimiter.encode() not in prefix and any(candidate.rank.is_table for candidate in candidates):
            continue
        try:
            records = list(islice(read_records(path, display_name, delimiter), HEADER_SEARCH_ROWS + 20))
        except InputError as error:
            # With the wrong delimiter, a wide row can exceed the limit for one cell.
            last_error = error
            continue
        if not any(get_row_width(record.cells) for record in records):
            break
        candidates.append(_rank_delimiter(path, delimiter, records, header_hints))
    if not candidates:
        raise last_error
    return max(candidates, key=lambda candidate: candidate.rank)


def _rank_delimiter(
    path: Path, delimiter: str, records: Sequence[Record], header_hints: Collection[str]
) -> _DelimiterCandidate:
    """Rank `delimiter` by how closely the `records` parsed with it resemble a table."""
    rows = [record.cells for record in records]
    header_index, hint_count = find_header_row(rows, header_hints)
    header_record = records[header_index]
    rows_below = [row for row in rows[header_index + 1 :] if get_row_width(row)]
    is_quoted = _is_quote_at(path, header_record.end_offset)
    column_count = len(_align_header(header_record.cells, rows_below, delimiter, is_quoted))
    matching_row_count = sum(get_row_width(row) <= column_count <= len(row) for row in rows_below)
    matching_row_fraction = matching_row_count / max(len(rows_below), 1)
    header_width = get_row_width(header_record.cells)
    is_table = header_width > 1 and (matching_row_fraction >= 0.5 or not rows_below)
    rank = _DelimiterRank(
        is_table=is_table,
        is_preferred=delimiter != " " or not is_table,
        hint_count=hint_count,
        has_multiple_columns=header_width > 1,
        matching_row_fraction=matching_row_fraction,
        header_width=header_width,
    )
    return _DelimiterCandidate(delimiter, rank, header_record, rows_below)


def _is_quote_at(path: Path, offset: int) -> bool:
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(1) == b'"'


def _align_header(header: Row, rows_below: list[Row], delimiter: str, is_quoted: bool) -> Row:
    """Return `header` without NumPy's "#" cell, or with an empty name added for R's column of row names.

    `is_quoted` is whether the first data row starts with a quotation mark.
    """
    if not rows_below:
        return header
    if header[:1] == ["#"] and max(map(len, rows_below)) == len(header) - 1:
        return header[1:]
    has_extra_column = max(map(get_row_width, rows_below)) == len(header) + 1 and all(
        len(row) == len(header) + 1 for row in rows_below
    )
    # An unquoted decimal comma also produces an extra value, so require more evidence of row names.
    if has_extra_column and (is_quoted or delimiter in " \t"):
        has_unique_row_names = len({row[0] for row in rows_below}) == len(rows_below)
        if has_unique_row_names:
            return ["", *header]
    return header


def is_units_row(row: Row, rows_below: Sequence[Row]) -> bool:
    """Return whether `row`, which follows the header, contains units or types such as "(0/1)" and "%"."""
    cells = get_nonempty_cells(row)
    if not cells or not rows_below:
        return False
    if any(is_number(cell) or cell in get_column(index, rows_below) for index, cell in cells.items()):
        return False
    unit_indices = {index for index, cell in cells.items() if _UNIT_PATTERN.fullmatch(cell.lower())}
    return bool(unit_indices) and all(
        index in unit_indices or all(map(is_number, get_present_values(index, rows_below))) for index in cells
    )


def find_totals_cell(row: Row, rows_above: Sequence[Row]) -> int | None:
    """Return the index of the cell, such as "Total", that marks `row` as a totals row, or None if there is none."""
    cells = get_nonempty_cells(row)
    text_cells = [(index, cell) for index, cell in cells.items() if not (is_number(cell) or is_missing(cell))]
    if not text_cells:
        return None
    if not all(
        TOTALS_PATTERN.fullmatch(cell) and cell not in get_column(index, rows_above) for index, cell in text_cells
    ):
        return None
    resembles_data_row = len(cells) >= get_row_width(rows_above[-1]) and not any(
        _has_different_type(index, cell, rows_above) for index, cell in cells.items()
    )
    first_index, first_text = text_cells[0]
    # In a row that otherwise resembles data, "average" is more likely a rating than the label of a row of means.
    return None if resembles_data_row and MEAN_PATTERN.search(first_text) else first_index


def _has_different_type(index: int, cell: str, rows: Sequence[Row]) -> bool:
    """Return whether `cell` is text where column `index` of `rows` is numeric, or a float where it is integer."""
    values = get_present_values(index, rows)
    if not is_number(cell):
        return all(map(is_number, values))
    return not is_integer_cell(cell) and all(map(is_integer_cell, values))


def is_footer_note(row: Row, follows_blank_row: bool, rows_above: Sequence[Row]) -> bool:
    """Return whether `row`, at the end of a file, is a note such as "(500 rows)"."""
    cells = [cell.strip() for cell in row if cell.strip()]
    if not cells or row[0].strip() in get_column(0, rows_above):
        return False
    text, width = cells[0], get_row_width(row)
    if text.startswith("# ") and rows_above and width < get_row_width(rows_above[-1]):
        return True
    return width == 1 and bool(_FOOTER_NOTE_PATTERN.match(text) or (follows_blank_row and " " in text))
