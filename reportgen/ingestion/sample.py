"""The first rows of a table as text, and the type and number format inferred for each column."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property
from itertools import islice, pairwise, tee

from reportgen.ingestion.parsing.cell_error import CellError
from reportgen.ingestion.parsing.labels import casefold_label, get_binary_value, is_integer_text, normalize_label
from reportgen.ingestion.parsing.numbers import (
    COMMA_FORMAT,
    POINT_FORMAT,
    NumberFormat,
    get_vector_size,
    infer_number_format,
    is_missing,
    is_number,
    is_wrapped,
)

_INFERENCE_CELL_COUNT = 40
_PARSED_ROW_COUNT = 12


class ColumnType(Enum):
    """The inferred type of a column's values."""

    EMPTY = auto()
    VECTOR = auto()
    FLOAT = auto()
    INTEGER = auto()
    TEXT = auto()


@dataclass(frozen=True)
class SampledColumn:
    """The first cells of one column, with "" for an empty cell."""

    name: str
    cells: Sequence[str]
    # The format inferred from all columns together, if it is unambiguous.
    table_number_format: NumberFormat | None = None
    is_single_precision: bool = False
    delimiter: str = ""
    # The format set by --decimal.
    explicit_number_format: NumberFormat | None = None

    @cached_property
    def inferred_type(self) -> ColumnType:
        """The type of the majority of the distinct, non-missing cells."""
        present_cells = (cell for cell in dict.fromkeys(self.cells) if not is_missing(cell))
        distinct_cells = list(islice(present_cells, _INFERENCE_CELL_COUNT))
        if not distinct_cells:
            return ColumnType.EMPTY
        if self.vector_size:
            return ColumnType.VECTOR
        # Iterators allow an early exit, which matters with thousands of columns.
        cells_to_count, numeric_cells = tee(filter(is_number, distinct_cells))
        is_mostly_numeric = next(islice(cells_to_count, len(distinct_cells) // 2, None), None) is not None
        if not is_mostly_numeric:
            return ColumnType.TEXT
        are_integers = all(normalize_label(cell).lstrip("-").isdigit() for cell in numeric_cells)
        return ColumnType.INTEGER if are_integers else ColumnType.FLOAT

    @cached_property
    def normalized_labels(self) -> frozenset[str]:
        """The distinct, non-missing values, normalized as for comparing class labels."""
        return frozenset(
            get_binary_value(cell) or casefold_label(cell) for cell in set(self.cells) if not is_missing(cell)
        )

    @cached_property
    def is_identifier(self) -> bool:
        """Whether the column is a row counter, or has unique text or integers in a large enough sample."""
        if len(self.normalized_labels) < len(self.cells):
            return False
        integers = [int(text) for text in map(normalize_label, self.cells) if is_integer_text(text)]
        if len(integers) > 3 and all(current == previous + 1 for previous, current in pairwise(integers)):
            return True
        return len(self.cells) >= _INFERENCE_CELL_COUNT and self.inferred_type in (ColumnType.TEXT, ColumnType.INTEGER)

    @cached_property
    def vector_size(self) -> int:
        """The number of elements in the first non-missing cell, or 0 if that is not a vector."""
        return get_vector_size(next((cell for cell in self.cells if not is_missing(cell)), ""))

    @cached_property
    def number_format(self) -> NumberFormat:
        """The column's number format. Raises `CellError` if a value such as "1,234" or "2.000" is ambiguous."""
        number_format = (
            self.explicit_number_format
            or infer_number_format(self.cells)
            or self.table_number_format
            or self._infer_format_from_delimiter()
        )
        return replace(number_format, is_wrapped=any(map(is_wrapped, self.cells[:_INFERENCE_CELL_COUNT])))

    def _infer_format_from_delimiter(self) -> NumberFormat:
        # A semicolon delimiter suggests a decimal comma, in which case a point separates thousands.
        number_format, thousands_separator = (COMMA_FORMAT, ".") if self.delimiter == ";" else (POINT_FORMAT, ",")
        ambiguous_cells = (cell for cell in self.cells if thousands_separator in cell and COMMA_FORMAT.can_parse(cell))
        if ambiguous_cell := next(ambiguous_cells, None):
            problem = "is an ambiguous number. Set the decimal separator with --decimal point or --decimal comma."
            raise CellError.from_text_predicate(self.name, ambiguous_cell.__eq__, problem)
        return number_format


@dataclass(frozen=True)
class Sample(Mapping[str, SampledColumn]):
    """The sampled columns of a table, by name. `label` identifies the table in error messages."""

    label: str
    columns: Mapping[str, SampledColumn]
    has_header: bool = True

    def __getitem__(self, name: str) -> SampledColumn:
        return self.columns[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.columns)

    def __len__(self) -> int:
        return len(self.columns)

    def filter_unit_interval_columns(self, names: Iterable[str], row_count: int = _PARSED_ROW_COUNT) -> list[str]:
        """Return the columns in `names` whose first `row_count` values are missing or in [0, 1]."""
        numeric_names = [name for name in names if self[name].inferred_type is not ColumnType.TEXT]
        numbers = self.parse_first_numbers(numeric_names, row_count)
        return [name for name in numeric_names if all(value is None or 0 <= value <= 1 for value in numbers[name])]

    def parse_first_numbers(
        self, names: Sequence[str], row_count: int = _PARSED_ROW_COUNT
    ) -> dict[str, list[float | None]]:
        """Return the first `row_count` cells of each column in `names`, parsed as numbers."""
        numbers: dict[str, list[float | None]] = {}
        # One batch per format, because there may be thousands of columns.
        for number_format in {self[name].number_format for name in names}:
            batch = {name: self[name].cells[:row_count] for name in names if self[name].number_format == number_format}
            values = iter(number_format.parse_cells([cell for cells in batch.values() for cell in cells]))
            numbers |= {name: list(islice(values, len(cells))) for name, cells in batch.items()}
        return numbers
