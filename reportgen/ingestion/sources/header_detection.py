"""Detection of the header among the first rows of a file, from its names and from its contrast with other rows."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from reportgen.ingestion.parsing.column_names import AMBIGUOUS_TRUTH_NAMES, HEADER_HINTS, normalize_column_name
from reportgen.ingestion.parsing.numbers import is_missing, is_number
from reportgen.ingestion.sources.cells import (
    Row,
    get_column,
    get_nonempty_cells,
    get_present_values,
    get_row_width,
    is_integer_cell,
)

HEADER_SEARCH_ROWS = 60
# Header hints that are class labels too often to identify a header alone.
_AMBIGUOUS_HINTS = {"y", "true"}
_NUMERIC_NAME_PATTERN = re.compile(r"-?\.?\d[\d.e-]*")
_PROBABILITY_PATTERN = re.compile(r"0?[.,]\d+|[01]([.,]0*)?|\d([.,]\d+)?[eE]-\d+")
# A numeric column may also contain its header, a units row, a totals row or an invalid cell.
_MIN_NUMERIC_FRACTION = 0.6
_MIN_PROBABILITY_COUNT = 5


def build_header_hints(requested_names: Iterable[str | None]) -> frozenset[str]:
    """Return the conventional column names and `requested_names`, normalized. A numeric name is left unchanged."""
    return HEADER_HINTS | {
        name if _NUMERIC_NAME_PATTERN.fullmatch(name) else normalize_column_name(name)
        for name in filter(None, requested_names)
    }


def find_header_row(rows: Sequence[Row], header_hints: Collection[str]) -> tuple[int, int]:
    """Return the index of the row in `rows` that matches the most `header_hints`, and the number of matches."""
    width_counts = Counter(filter(None, map(get_row_width, rows)))
    modal_width = width_counts.most_common(1)[0][0] if width_counts else 0
    # The index is negated so that the first row wins a tie.
    best_rank = (-1, False, False, 0)
    for index, row in enumerate(rows[:HEADER_SEARCH_ROWS]):
        cell_count = len(get_nonempty_cells(row))
        if not cell_count:
            continue
        is_full_width = get_row_width(row) >= modal_width and (
            cell_count > 1 or _is_series_header(row, rows[index + 1 :], header_hints)
        )
        matches = set(_match_hints(row, header_hints).values())
        # A single match counts only in a full-width row, and only if it cannot be a class label.
        is_reliable = len(matches) > 1 or (is_full_width and bool(matches - _AMBIGUOUS_HINTS))
        hint_count = len(matches) if is_reliable else 0
        # A header of names outranks a note above it, such as "Target,1".
        rank = (hint_count, is_full_width, bool(hint_count) and not any(map(is_number, row)), -index)
        if hint_count and rank > best_rank and _are_hints_values(row, rows[:index], rows[index + 1 :], header_hints):
            rank = (0, is_full_width, False, -index)
        best_rank = max(best_rank, rank)
    hint_count, _, _, negated_index = best_rank
    return -negated_index, hint_count


def is_data_row(row: Row, rows_below: Sequence[Row], header_hints: Collection[str]) -> bool:
    """Return whether `row`, the first row of a table, is data and not a header."""
    cells = [cell.strip() for cell in row]
    if not rows_below or not cells[0]:
        return False
    if set(_match_hints(row, header_hints).values()) - _AMBIGUOUS_HINTS:
        return _are_hints_values(row, [], rows_below, header_hints)
    if _has_numeric_names(row, rows_below, header_hints):
        return False
    columns = [get_present_values(index, rows_below) for index in range(len(cells))]
    cells_above_numbers = [
        cell for cell, column in zip(cells, columns, strict=True) if column and all(map(is_number, column))
    ]
    if cells_above_numbers:
        return all(is_number(cell) or is_missing(cell) for cell in cells_above_numbers)
    return len(set(cells)) < len(cells) or any(cell in column for cell in cells for column in columns)


def _match_hints(row: Row, header_hints: Collection[str]) -> dict[int, str]:
    """Return the normalized non-numeric cells of `row` that are in `header_hints`, keyed by column index."""
    names = {index: normalize_column_name(cell) for index, cell in enumerate(row) if cell.strip("0123456789.-e")}
    return {index: name for index, name in names.items() if name in header_hints and not name.isdigit()}


def _is_series_header(row: Row, rows_below: Sequence[Row], header_hints: Collection[str]) -> bool:
    """Return whether `row`, with one non-empty cell, is the header of a pandas Series: ",label" or ",0"."""
    name = row[get_row_width(row) - 1].strip()
    if row[0].strip() or (name != "0" and is_number(name)) or not rows_below:
        return False
    # A title in the last column is followed by a blank row or by the header.
    next_row, *other_rows = rows_below
    return len(get_nonempty_cells(next_row)) == get_row_width(row) and is_data_row(next_row, other_rows, header_hints)


def _are_hints_values(
    row: Row, rows_above: Sequence[Row], rows_below: Sequence[Row], header_hints: Collection[str]
) -> bool:
    """Return whether the cells of `row` that match `header_hints` are values, such as a merchant called Target."""
    cells, hints = get_nonempty_cells(row), _match_hints(row, header_hints)
    # Concatenated files repeat their header, which is no evidence of data.
    has_single_value = len(cells) > 1 and len(set(cells.values())) == 1
    other_rows = [other for other in (*rows_above, *rows_below) if has_single_value or other != row]
    texts = {index: cell for index, cell in cells.items() if not (is_number(cell) or is_missing(cell))}
    if len(cells) < 2 or any(_is_numeric_column(index, other_rows) for index in texts):
        return False
    if _has_numeric_names(row, rows_below, header_hints):
        return False

    occurrence_counts = {index: get_column(index, other_rows).count(cell) for index, cell in texts.items()}
    follows_full_row = bool(rows_above) and len(get_nonempty_cells(rows_above[-1])) >= len(cells)
    has_repeated_value = any(count > 1 for index, count in occurrence_counts.items() if index not in hints)
    if all(occurrence_counts.values()) or (has_repeated_value and (follows_full_row or len(hints) == 1)):
        return True
    numbers = {index: cell for index, cell in cells.items() if is_number(cell)}
    if follows_full_row and any(_has_column_type(cell, index, other_rows) for index, cell in numbers.items()):
        return True
    # "target,0.196" is a case of a rare class, but "label,0.5" may be a header.
    return set(hints.values()) <= AMBIGUOUS_TRUTH_NAMES and not all(map(is_integer_cell, numbers.values()))


def _has_numeric_names(row: Row, rows_below: Sequence[Row], header_hints: Collection[str]) -> bool:
    """Return whether the numbers in `row` are column names, such as class codes or training steps."""
    cells = [cell.strip() for cell in row]
    # pandas names unnamed columns 0, 1 and so on.
    if cells == list(map(str, range(len(cells)))) and not all(
        is_integer_cell(value) for index in range(len(cells)) for value in get_present_values(index, rows_below)
    ):
        return True
    numbers = {index: cell for index, cell in enumerate(cells) if is_number(cell)}
    # An option's value from 1 to the column count is a column number, not a name.
    is_requested = any(
        cell in header_hints and not (cell.isdecimal() and 1 <= int(cell) <= len(cells)) for cell in numbers.values()
    )
    if is_requested and not any(cell in get_column(index, rows_below) for index, cell in numbers.items()):
        return True
    if len(set(numbers.values())) < len(numbers) or not all(map(str.isdecimal, numbers.values())):
        return False
    return not all(map(_PROBABILITY_PATTERN.fullmatch, numbers.values())) and all(
        _is_probability_column(index, rows_below) for index in numbers
    )


def _is_numeric_column(index: int, rows: Sequence[Row]) -> bool:
    values = get_present_values(index, rows)
    return sum(map(is_number, values)) > _MIN_NUMERIC_FRACTION * len(values)


def _is_probability_column(index: int, rows: Sequence[Row]) -> bool:
    values = get_present_values(index, rows)
    are_probabilities = len(values) >= _MIN_PROBABILITY_COUNT and all(map(_PROBABILITY_PATTERN.fullmatch, values))
    return are_probabilities and not all(map(is_integer_cell, values))


def _has_column_type(number: str, index: int, rows: Sequence[Row]) -> bool:
    """Return whether most values in column `index` of `rows` have the type of `number`: integer or float."""
    values, is_integer = get_present_values(index, rows), is_integer_cell(number)
    return 2 * sum(is_number(value) and is_integer_cell(value) == is_integer for value in values) >= len(values) > 0
