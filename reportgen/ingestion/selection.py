"""The specification of which columns to load, and of the join, row filters and pivot to apply to them."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from datetime import date
from enum import Enum, auto
from operator import ge, gt, le, lt

from reportgen.ingestion.parsing.dates import parse_dates
from reportgen.ingestion.parsing.labels import casefold_label, clean_label, find_subtotal_labels, is_total_label

# Appended to the name of a truth file column if the predictions have a column of the same name.
TRUTH_FILE_SUFFIX = " (truth file)"
COMPARISON_OPERATORS = {"<": lt, "<=": le, ">": gt, ">=": ge}


class ColumnFormat(Enum):
    """The representation in which a column is loaded."""

    TEXT = auto()
    # Text without the time of day, which reduces the number of distinct values.
    DAY = auto()
    # High-cardinality text, with null for an empty cell.
    ID = auto()
    # A float, with null for a missing value and infinity for an unparsable one.
    NUMBER = auto()
    # A generated number that increases from row to row.
    ROW_NUMBER = auto()


@dataclass(frozen=True)
class Column:
    """A reference to an input column in one format."""

    name: str
    format: ColumnFormat = ColumnFormat.TEXT
    # Selects one element of a vector column.
    item_index: int | None = None
    # Selects one model's values after a `ModelPivot`.
    model_index: int | None = None


ROW_NUMBER = Column("", ColumnFormat.ROW_NUMBER)


def make_number_column(name: str) -> Column:
    """Return a reference to the column `name`, parsed as numbers."""
    return Column(name, ColumnFormat.NUMBER)


def make_vector_columns(name: str, size: int) -> tuple[Column, ...]:
    """Return a reference to each of the `size` elements of the vector column `name`."""
    return tuple(Column(name, ColumnFormat.NUMBER, item_index) for item_index in range(size))


@dataclass(frozen=True)
class ValueFilter:
    """Keeps the rows whose cell is one of `values`, or drops them if `keeps_matches` is false."""

    column: Column
    keeps_matches: bool
    values: tuple[str, ...]

    def filter_values(self, values: Collection[str]) -> set[str]:
        """Return the cell `values` whose rows pass the filter."""
        requested_values = set(map(_normalize_filter_value, self.values))
        return {value for value in values if (_normalize_filter_value(value) in requested_values) == self.keeps_matches}


@dataclass(frozen=True)
class DateFilter:
    """Keeps the rows whose date satisfies `operator` (a key of COMPARISON_OPERATORS) against `day`."""

    column: Column
    operator: str
    day: date
    date_format: str | None

    def filter_values(self, values: Collection[str]) -> set[str]:
        """Return the cell `values` whose rows pass the filter. A missing date does not pass."""
        compare = COMPARISON_OPERATORS[self.operator]
        dates = parse_dates(self.column.name, values, self.date_format).by_text
        return {value for value, day in dates.items() if compare(day, self.day)}


@dataclass(frozen=True)
class NumberFilter:
    """Keeps the rows whose number satisfies `operator` (a key of COMPARISON_OPERATORS) against `value`."""

    column: Column
    operator: str
    value: float


@dataclass(frozen=True)
class TotalsFilter:
    """Drops subtotal rows. A cell that reads only "Total" marks one only if `drops_bare_totals` is true."""

    column: Column
    drops_bare_totals: bool

    def filter_values(self, values: Collection[str]) -> set[str]:
        """Return the cell `values` that do not mark a total or subtotal."""
        subtotal_labels = find_subtotal_labels(values)
        return {
            value
            for value in values
            if value not in subtotal_labels and not (self.drops_bare_totals and is_total_label(value))
        }


@dataclass(frozen=True)
class PaddingFilter:
    """Drops the rows whose number in `column` is one of `row_numbers`, because they are copies of earlier rows."""

    column: Column
    row_numbers: tuple[int, ...]


type RowFilter = ValueFilter | DateFilter | NumberFilter | TotalsFilter | PaddingFilter


def _normalize_filter_value(value: str) -> str:
    """Normalize `value` like a class label, but keep leading zeros so that 007 differs from 7."""
    return clean_label(value) if re.fullmatch(r"\s*0\d.*", value) else casefold_label(value)


@dataclass(frozen=True)
class TruthJoin:
    """A left join of the predictions to the truth file, on an id column or on the row number."""

    left_key: Column
    right_key: Column
    # For each truth file column: its name in the joined table, and its name in the file.
    column_names: tuple[tuple[str, str], ...]

    @property
    def is_positional(self) -> bool:
        """Whether rows are matched by position instead of by id."""
        return self.left_key == ROW_NUMBER


@dataclass(frozen=True)
class ModelPivot:
    """A pivot from one row per id and model to one row per id, with a copy of `value_columns` for each model."""

    model_column: str
    id_column: str
    truth_column: str
    model_names: tuple[str, ...]
    value_columns: tuple[Column, ...]


@dataclass(frozen=True)
class Selection:
    """The columns to load and the transformations to apply, in the order of the fields."""

    columns: tuple[Column, ...]
    truth_join: TruthJoin | None = None
    filters: tuple[RowFilter, ...] = ()
    pivot: ModelPivot | None = None
