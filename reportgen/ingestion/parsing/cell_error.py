"""The error for an invalid cell, raised by validation code that has no access to file names or line numbers."""

from collections.abc import Callable, Iterable, Sequence
from itertools import count
from typing import Self

from reportgen.errors import InputError, quote_text
from reportgen.ingestion.parsing.numbers import NumberFormat

# Maps a batch of cells to one flag per cell, which is true if the cell is invalid.
type CellPredicate = Callable[[Sequence[str]], Iterable[bool]]


class CellError(InputError):
    """An invalid cell in `column`. The loader reports the location of the first cell that matches `predicate`."""

    def __init__(self, column: str, predicate: CellPredicate, problem: str) -> None:
        super().__init__(f"A cell in column {quote_text(column)} {problem}")
        self.column = column
        self.predicate = predicate
        self.problem = problem

    @classmethod
    def from_text_predicate(cls, column: str, is_invalid: Callable[[str], bool], problem: str) -> Self:
        """Create the error for the first cell in `column` whose text satisfies `is_invalid`."""
        return cls(column, lambda cells: map(is_invalid, cells), problem)

    @classmethod
    def from_number_predicate(
        cls, column: str, number_format: NumberFormat, is_invalid: Callable[[float | None], bool], problem: str
    ) -> Self:
        """Create the error for the first cell in `column` that satisfies `is_invalid` when parsed as a number."""
        return cls(column, lambda cells: map(is_invalid, number_format.parse_cells(cells)), problem)

    @classmethod
    def from_row_index(cls, column: str, row_index: int, problem: str) -> Self:
        """Create the error for the cell of `column` in the data row with the zero-based `row_index`."""
        indices = count()
        return cls(column, lambda cells: [next(indices) == row_index for _ in cells], problem)

    def add_location(self, location: str, cell_text: str) -> InputError:
        """Return an `InputError` whose message includes the cell's `location` and `cell_text`."""
        value = quote_text(cell_text) if cell_text.strip() else "a cell"
        return InputError(f"{location}: {value} in column {quote_text(self.column)} {self.problem}")
