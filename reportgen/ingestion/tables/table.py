"""`InputTable`: an immutable view of the selected rows, with the queries that inference and execution need."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import narwhals as nw
import pyarrow as pa

from reportgen.errors import InputError, quote_text
from reportgen.ingestion import limits
from reportgen.ingestion.parsing.cell_error import CellError
from reportgen.ingestion.parsing.numbers import POINT_FORMAT, split_vectors
from reportgen.ingestion.sample import Sample, SampledColumn
from reportgen.ingestion.selection import ROW_NUMBER, Column
from reportgen.ingestion.sources.arrow import cast_to_text
from reportgen.ingestion.tables.engine import Engine
from reportgen.ingestion.tables.frames import Frame, collect_frame, compute_aggregates, count_true
from reportgen.settings import MAX_NUMBER

MISSING_CODE = -1


@dataclass(frozen=True)
class LabelEncoding:
    """An integer code for each text value of `column`. A value that is not in `codes` gets MISSING_CODE."""

    column: Column
    codes: Mapping[str, int]


@dataclass(frozen=True)
class ValueRange:
    """The minimum and maximum of a set of numbers."""

    minimum: float
    maximum: float


@dataclass(frozen=True)
class DroppedRowCounts:
    """The number of input rows that a `Selection` dropped, by reason."""

    filtered: int = 0
    totals: int = 0
    unmatched_truth: int = 0
    not_in_every_model: int = 0
    padding: int = 0


class ZeroCounts(NamedTuple):
    """How many cells of a numeric column are exactly 0, and how many are not missing."""

    zero_count: int
    number_count: int


@dataclass(frozen=True)
class IdCounts:
    """The numbers of distinct ids, of rows that repeat an earlier id, and of rows without an id."""

    distinct_count: int
    duplicate_count: int
    missing_count: int


@dataclass(frozen=True)
class _DistinctValues:
    """The distinct values of a column in their stored type and as text, and the row count for each text."""

    values: pa.Array
    texts: list[str]
    row_counts: Mapping[str, int]


@dataclass(frozen=True)
class InputTable:
    """The selected rows. `frame_names` maps each input column to its generated name in `frame`."""

    sample: Sample
    engine: Engine
    frame: Frame
    frame_names: Mapping[Column, str]
    dropped_rows: DroppedRowCounts = DroppedRowCounts()
    # Tables with the same rows share these caches.
    _distinct_value_cache: dict[Column, _DistinctValues] = field(default_factory=dict, repr=False)
    _id_count_cache: dict[Column, IdCounts] = field(default_factory=dict, repr=False)
    _zero_count_cache: dict[Column, ZeroCounts] = field(default_factory=dict, repr=False)

    @property
    def label(self) -> str:
        """The name of the table in error messages."""
        return self.sample.label

    def __getitem__(self, column: Column) -> nw.Expr:
        return nw.col(self.frame_names[column])

    def count_rows(self) -> int:
        """Return the number of rows."""
        return int(self.compute_aggregates(row_count=nw.len())["row_count"])

    def compute_aggregates(self, **aggregates: nw.Expr) -> dict[str, Any]:
        """Return the value of each of `aggregates` over all rows, or None for one that has no input."""
        return compute_aggregates(self.frame, **aggregates)

    def count_values(self, column: Column) -> Mapping[str, int]:
        """Return the row count for each text value of `column`, in sorted order, with "" for an empty cell."""
        return self._get_distinct_values(column).row_counts

    def count_ids(self, column: Column) -> IdCounts:
        """Return the numbers of distinct, duplicate and missing ids in `column`."""
        if column not in self._id_count_cache:
            ids = self.frame.select(id=self[column])
            counts = compute_aggregates(
                ids, total=nw.len(), missing=nw.col("id").null_count(), unique=nw.col("id").n_unique()
            )
            # n_unique counts null as a value.
            distinct_count = counts["unique"] - (counts["missing"] > 0)
            duplicate_count = counts["total"] - counts["missing"] - distinct_count
            self._id_count_cache[column] = IdCounts(distinct_count, duplicate_count, counts["missing"])
        return self._id_count_cache[column]

    def count_zeros(self, column: Column) -> ZeroCounts:
        """Return the numbers of zeros and of non-missing cells in the numeric `column`."""
        if column not in self._zero_count_cache:
            self.compute_aggregates_and_cache_zeros(column)
        return self._zero_count_cache[column]

    def compute_aggregates_and_cache_zeros(self, column: Column, **aggregates: nw.Expr) -> dict[str, Any]:
        """Return the value of each of `aggregates`, and cache `count_zeros(column)` from the same pass."""
        zero_count, number_count = count_true(self[column] == 0), self[column].count()
        values = self.compute_aggregates(**aggregates, zero_count=zero_count, number_count=number_count)
        self._zero_count_cache[column] = ZeroCounts(values.pop("zero_count") or 0, values.pop("number_count"))
        return values

    def count_distinct_pairs(self, first: Column, second: Column) -> int:
        """Return the number of distinct (`first`, `second`) pairs in the rows where `first` is not null."""
        pairs = self.frame.select(first=self[first], second=self[second]).drop_nulls("first")
        distinct_pairs = pairs.group_by("first", "second").agg(row_count=nw.len())
        return int(compute_aggregates(distinct_pairs, pair_count=nw.len())["pair_count"])

    def count_value_pairs(self, first: Column, second: Column) -> list[tuple[str, str, int]]:
        """Return each distinct pair of text values of `first` and `second`, with its row count."""
        grouped = self.frame.select(first=self[first], second=self[second]).group_by("first", "second")
        pair_counts = collect_frame(grouped.agg(row_count=nw.len())).to_arrow()
        first_texts, second_texts = (cast_to_text(pair_counts[name]).to_pylist() for name in ("first", "second"))
        return list(zip(first_texts, second_texts, pair_counts["row_count"].to_pylist(), strict=True))

    def list_values_in_row_order(self, column: Column) -> list[str]:
        """Return the distinct text values of `column` in order of first appearance."""
        numbered_values = self.frame.select(row=self[ROW_NUMBER], value=self[column])
        first_rows = collect_frame(numbered_values.group_by("value").agg(nw.col("row").min())).sort("row")
        return list(cast_to_text(first_rows.to_arrow()["value"]).to_pylist())

    def compute_ranges_by_value(self, column: Column, number: nw.Expr) -> list[tuple[str, ValueRange]]:
        """Return each text value of `column` with the range of `number` in its rows, unless those are all null."""
        grouped = self.frame.select(value=self[column], number=number).group_by("value")
        bounds = grouped.agg(minimum=nw.col("number").min(), maximum=nw.col("number").max())
        bounds = collect_frame(bounds).drop_nulls("minimum")
        texts = cast_to_text(bounds.to_arrow()["value"]).to_pylist()
        ranges = map(ValueRange, bounds["minimum"].to_list(), bounds["maximum"].to_list(), strict=True)
        return list(zip(texts, ranges, strict=True))

    def add_encoded_column(self, encoding: LabelEncoding, name: str) -> Self:
        """Return a copy with the frame column `name`, which holds each row's code under `encoding`."""
        distinct = self._get_distinct_values(encoding.column)
        codes = [encoding.codes.get(text, MISSING_CODE) for text in distinct.texts]
        frame = self.engine.add_code_column(self.frame, self.frame_names[encoding.column], distinct.values, codes, name)
        table = replace(self, frame=frame)
        if not distinct.values.null_count:
            return table
        return table.add_columns(**{name: nw.col(name).fill_null(encoding.codes.get("", MISSING_CODE))})

    def add_columns(self, **columns: nw.Expr) -> Self:
        """Return a copy with `columns` added to the frame, replacing any of the same name."""
        return replace(self, frame=self.frame.with_columns(**columns))

    def replace_frame(self, frame: Frame) -> Self:
        """Return a copy with the rows of `frame` and empty caches."""
        return replace(self, frame=frame, _distinct_value_cache={}, _id_count_cache={}, _zero_count_cache={})

    def filter_rows(self, condition: nw.Expr) -> Self:
        """Return a copy with only the rows in which `condition` is true."""
        return self.replace_frame(self.frame.filter(condition))

    def _get_distinct_values(self, column: Column) -> _DistinctValues:
        if column not in self._distinct_value_cache:
            self._distinct_value_cache[column] = self._query_distinct_values(column)
        return self._distinct_value_cache[column]

    def _query_distinct_values(self, column: Column) -> _DistinctValues:
        value_counts = self.frame.select(value=self[column]).group_by("value").agg(row_count=nw.len())
        if isinstance(value_counts, nw.LazyFrame):
            max_values = limits.MAX_ENGINE_DISTINCT_VALUES
            value_counts = collect_frame(value_counts.head(max_values + 1))
            if len(value_counts) > max_values:
                raise InputError(
                    f"Column {quote_text(column.name)} has over {max_values:,} distinct values, the limit for "
                    f"--engine {self.engine.name}. Reduce the number of values, or use --engine memory."
                )
        values = value_counts.to_arrow()["value"].combine_chunks()
        texts = cast_to_text(values).to_pylist()
        row_counts = Counter[str]()
        for text, row_count in zip(texts, value_counts["row_count"].to_list(), strict=True):
            row_counts[text] += row_count
        # An engine's group order is not deterministic.
        return _DistinctValues(values, texts, dict(sorted(row_counts.items())))


def compute_validated_range(table: InputTable, columns: Sequence[Column]) -> ValueRange:
    """Return the overall range of the numeric `columns`. Raises on an empty column or an invalid or infinite cell."""
    bounds = table.compute_aggregates_and_cache_zeros(
        columns[0],
        **{f"minimum{index}": table[column].min() for index, column in enumerate(columns)},
        **{f"maximum{index}": table[column].max() for index, column in enumerate(columns)},
    )
    for index, column in enumerate(columns):
        minimum, maximum = bounds[f"minimum{index}"], bounds[f"maximum{index}"]
        if minimum is None:
            raise InputError(
                f"{table.label} has no rows with a number in column {quote_text(column.name)}. "
                "If the model's output is in another column, specify it with --score or --predicted."
            )
        if max(-minimum, maximum) > MAX_NUMBER:
            raise _create_invalid_number_error(table.sample[column.name])
    return ValueRange(min(bounds.values()), max(bounds.values()))


def _create_invalid_number_error(column: SampledColumn) -> CellError:
    problem = "is not a valid finite number. Correct the value, or leave the cell empty."

    def is_invalid_vector(elements: list[str] | None) -> bool:
        if elements is None:
            return False
        return len(elements) != column.vector_size or not all(map(POINT_FORMAT.can_parse, elements))

    def is_invalid_number(value: float | None) -> bool:
        return abs(value or 0) > MAX_NUMBER

    if column.vector_size:
        return CellError(column.name, lambda cells: map(is_invalid_vector, split_vectors(cells)), problem)
    return CellError.from_number_predicate(column.name, column.number_format, is_invalid_number, problem)
