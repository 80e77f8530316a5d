"""The `Engine` interface for operations that Narwhals does not cover, and the base class for DuckDB and Spark."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import narwhals as nw
import pyarrow as pa
lazy import pyarrow.parquet

from reportgen.ingestion.parsing.dates import TRAILING_TIME_PATTERN
from reportgen.ingestion.parsing.numbers import add_element_columns
from reportgen.ingestion.sample import Sample
from reportgen.ingestion.selection import Column, ColumnFormat
from reportgen.ingestion.sources.base import ParquetColumns, TempFiles
from reportgen.ingestion.sources.partitioned import PartitionedSource
from reportgen.ingestion.tables.frames import Frame
from reportgen.ingestion.tables.portable_parquet import StoredColumn, is_portable_type, write_portable_copy

_MISSING_ID_MARKERS = ["", "NA", "NaN", "nan", "NULL", "null", "None", "#N/A", "<NA>"]
# Up to this many distinct values, a CASE expression is faster than a join.
_MAX_CASE_BRANCHES = 32


class Engine(ABC):
    """A backend that holds the rows. Frame columns have generated names, so user input never reaches a query."""

    name: str
    # The exceptions that a failed query raises.
    error_types: tuple[type[Exception], ...] = ()

    @abstractmethod
    def load_columns(
        self, dataset: PartitionedSource, frame_names: Mapping[Column, str], row_number_name: str | None
    ) -> Frame:
        """Load the columns in `frame_names` from `dataset`, and a row number as `row_number_name` if that is set."""

    @abstractmethod
    def add_code_column(self, frame: Frame, column: str, values: pa.Array, codes: Sequence[int], name: str) -> Frame:
        """Add the column `name`, which maps each of `values` in `column` to its entry in `codes`, and null to null."""

    @abstractmethod
    def add_dense_rank(self, frame: Frame, column: str, name: str) -> Frame:
        """Add the column `name` with the zero-based dense rank of the text in `column`, or null for null."""

    @abstractmethod
    def create_frame(self, table: pa.Table) -> Frame:
        """Return the small `table` as a frame that can be joined to this engine's other frames."""

    def join_frames(self, left: Frame, right: Frame, on: str, how: Literal["left", "inner"]) -> Frame:
        """Join `left` and `right` on the column `on`."""
        # mypy cannot infer that both frames are eager or both are lazy.
        untyped_right: Any = right
        return left.join(untyped_right, on=on, how=how)

    def materialize_frame(self, frame: Frame) -> Frame:
        """Return `frame` with its rows computed once, for use by many queries."""
        return frame

    def close(self) -> None:  # noqa: B027 (the memory engine has no resources)
        """Cancel any running query and release the engine's resources."""


@dataclass(frozen=True)
class Scan:
    """A lazy frame over partitions with the same layout. `frame_names` has the raw column for each `Column`."""

    frame: nw.LazyFrame[Any]
    frame_names: Mapping[Column, str]


class _PartitionLayout(NamedTuple):
    """The properties that partitions must share to be read in one scan."""

    schema: pa.Schema
    column_indices: tuple[int, ...]
    partition_values: tuple[str, ...]
    row_offset: int


class LazyEngine(Engine):
    """An engine that runs queries on Parquet files without loading the rows into Python."""

    def __init__(self, temp_files: TempFiles) -> None:
        self._temp_files = temp_files

    @abstractmethod
    def scan_parquet(self, paths: Sequence[Path], has_row_numbers: bool) -> nw.LazyFrame[Any]:
        """Scan `paths` as columns raw0, raw1 and so on. `has_row_numbers` adds "row", the index within each file."""

    def use_utc(self) -> None:
        """Convert zoned timestamps to dates in UTC until the engine is closed, if that is not its default."""

    @abstractmethod
    def can_scan(self, path: Path) -> bool:
        """Return whether the engine reads the Parquet file `path` correctly, without a copy with portable types."""

    def load_columns(
        self, dataset: PartitionedSource, frame_names: Mapping[Column, str], row_number_name: str | None
    ) -> Frame:
        """Return a lazy union of all partitions of `dataset`, with the columns in `frame_names`."""
        scans = self.create_scans(dataset, frame_names, has_row_numbers=row_number_name is not None)
        frames = [self._convert_columns(scan, dataset.sample, frame_names, row_number_name) for scan in scans]
        # By default, an engine would cast all partitions to the types of the first.
        schemas = [frame.collect_schema() for frame in frames]
        mixed_type_names = [name for name in frame_names.values() if len({schema[name] for schema in schemas}) > 1]
        if mixed_type_names:
            frames = [frame.with_columns(nw.col(*mixed_type_names).cast(nw.String)) for frame in frames]
        return nw.concat(frames)

    def create_scans(
        self, dataset: PartitionedSource, columns: Collection[Column], has_row_numbers: bool
    ) -> list[Scan]:
        """Return one scan of `columns` for each partition layout in `dataset`.

        Other formats are converted to Parquet by the memory engine's readers, so that all engines parse them alike.
        """
        names, numeric_names = get_stored_column_names(dataset, columns)
        stored_columns = [column for column in columns if column.name in names]
        paths_by_layout: dict[_PartitionLayout, list[Path]] = defaultdict(list)
        row_offset = 0
        partitions = zip(dataset.sources, dataset.column_name_maps, dataset.partition_values, strict=True)
        for source, name_map, partition_values in partitions:
            source_names = [name_map[name] for name in names]
            parquet = source.to_parquet(source_names, {name_map[name] for name in numeric_names}, self._temp_files)
            source_columns = [(name_map[column.name], column.format) for column in stored_columns]
            path, schema, column_indices = self._prepare_file(source.display_name, parquet, source_columns)
            layout = _PartitionLayout(
                schema=schema,
                column_indices=column_indices,
                partition_values=tuple(partition_values.values()),
                row_offset=row_offset,
            )
            paths_by_layout[layout].append(path)
            if has_row_numbers:
                row_offset += pyarrow.parquet.read_metadata(path).num_rows

        partition_names = {key: f"partition{index}" for index, key in enumerate(dataset.partition_values[0])}
        scans = []
        for layout, paths in paths_by_layout.items():
            frame = self.scan_parquet(paths, has_row_numbers)
            if has_row_numbers:
                frame = frame.with_columns(nw.col("row") + layout.row_offset)
            for name, value in zip(partition_names.values(), layout.partition_values, strict=True):
                frame = frame.with_columns(nw.lit(value).alias(name))
            indices = dict(zip(stored_columns, layout.column_indices, strict=True))
            raw_names = {
                column: f"raw{indices[column]}" if column in indices else partition_names[column.name]
                for column in columns
            }
            scans.append(Scan(frame, raw_names))
        return scans

    def _prepare_file(
        self, display_name: str, parquet: ParquetColumns, columns: Sequence[tuple[str, ColumnFormat]]
    ) -> tuple[Path, pa.Schema, tuple[int, ...]]:
        """Return the path and schema of `parquet`, or of a copy with portable types, and the indices of `columns`."""
        schema = pyarrow.parquet.read_schema(parquet.path).remove_metadata()
        indices = tuple(parquet.column_indices[name] for name, _ in columns)
        stored_columns = [
            StoredColumn(schema.field(parquet.column_indices[name]), column_format) for name, column_format in columns
        ]
        are_portable = all(is_portable_type(column.field.type, column.format) for column in stored_columns)
        if are_portable and self.can_scan(parquet.path):
            if any(getattr(column.field.type, "tz", None) for column in stored_columns):
                self.use_utc()
            return parquet.path, schema, indices
        copy_path = self._temp_files.create_path(".parquet")
        write_portable_copy(display_name, parquet.path, stored_columns, copy_path)
        return copy_path, pyarrow.parquet.read_schema(copy_path), tuple(range(len(columns)))

    def add_code_column(self, frame: Frame, column: str, values: pa.Array, codes: Sequence[int], name: str) -> Frame:
        """Map `values` in `column` to `codes` with a CASE expression if there are few, otherwise with a join."""
        first_values = values[: _MAX_CASE_BRANCHES + 1].to_pylist()
        are_literals = all(isinstance(value, str | int | None) for value in first_values)
        if len(first_values) > _MAX_CASE_BRANCHES or not are_literals:
            lookup_table = pa.table({column: values, name: pa.array(codes, pa.int32())})
            return self.join_frames(frame, self.create_frame(lookup_table), column, "left")
        expression = nw.lit(None, nw.Int32)
        for value, code in zip(first_values, codes, strict=True):
            if value is not None:
                expression = nw.when(nw.col(column) == nw.lit(value)).then(nw.lit(code)).otherwise(expression)
        return frame.with_columns(expression.alias(name))

    def add_dense_rank(self, frame: Frame, column: str, name: str) -> Frame:
        """Rank the distinct values of `column`, and join the ranks to `frame` as `name`."""
        ranks = frame.select(column).drop_nulls().unique().with_row_index(name, order_by=column)
        ranks = self.materialize_frame(ranks.with_columns(nw.col(name).cast(nw.Int64)))
        return self.join_frames(frame, ranks, column, "left")

    def _convert_columns(
        self, scan: Scan, sample: Sample, frame_names: Mapping[Column, str], row_number_name: str | None
    ) -> nw.LazyFrame[Any]:
        """Select each column in `frame_names` from `scan`, converted to its `ColumnFormat`."""
        frame, schema = scan.frame, scan.frame.collect_schema()
        vector_names = {column.name: name for column, name in scan.frame_names.items() if column.item_index is not None}
        for vector_name, element_names in group_vector_elements(frame_names).items():
            frame = add_element_columns(frame, vector_names[vector_name], element_names)
        expressions = [nw.col("row").alias(row_number_name)] if row_number_name else []
        for column, name in frame_names.items():
            raw_name = scan.frame_names[column]
            raw_value, dtype = nw.col(raw_name), schema[raw_name]
            if column.item_index is not None:
                value = nw.col(name)
            elif column.format is ColumnFormat.NUMBER:
                value = sample[column.name].number_format.convert_column(raw_value, dtype)
            elif column.format is ColumnFormat.DAY and dtype == nw.Datetime:
                value = raw_value.cast(nw.Date)
            else:
                value = _convert_categorical(raw_value, dtype, column.format)
            expressions.append(value.alias(name))
        return frame.select(expressions)


def normalize_id(text: nw.Expr) -> nw.Expr:
    """Return the id `text` without surrounding whitespace or a ".0" suffix, and null for a missing id.

    Leading zeros are significant, so 007 differs from 7. But 7.0 equals 7, because some tools store ids as floats.
    """
    stripped = text.str.strip_chars()
    is_float = stripped.str.contains(r"^[0-9]+\.0$")
    stripped = nw.when(is_float).then(stripped.str.replace_all(".0", "", literal=True)).otherwise(stripped)
    normalized = nw.when(~stripped.is_in(_MISSING_ID_MARKERS)).then(stripped)
    # The condition lets an engine skip the normalization for most ids.
    return nw.when(may_need_id_normalization(text)).then(normalized).otherwise(text)


def may_need_id_normalization(text: nw.Expr) -> nw.Expr:
    """Return a fast condition that is true for every `text` that `normalize_id` would change."""
    return text.str.contains(r"^[^!-~]|[^!-~]$") | text.str.ends_with(".0") | text.is_in(_MISSING_ID_MARKERS)


def get_stored_column_names(dataset: PartitionedSource, columns: Collection[Column]) -> tuple[list[str], set[str]]:
    """Return the names of the `columns` stored in the files of `dataset`, and the subset needed only as numbers."""
    partition_keys = dataset.partition_values[0]
    names = list(dict.fromkeys(column.name for column in columns if column.name not in partition_keys))
    text_names = {
        column.name for column in columns if column.format is not ColumnFormat.NUMBER or column.item_index is not None
    }
    return names, set(names) - text_names


def group_vector_elements(frame_names: Mapping[Column, str]) -> dict[str, list[str]]:
    """Return the frame names of the elements of each vector column in `frame_names`, by input column name."""
    element_names: dict[str, list[str]] = {}
    for column, name in frame_names.items():
        if column.item_index is not None:
            element_names.setdefault(column.name, []).append(name)
    return element_names


def _convert_categorical(value: nw.Expr, dtype: nw.dtypes.DType, column_format: ColumnFormat) -> nw.Expr:
    """Convert `value` to the TEXT, DAY or ID `column_format`.

    Only ids are cast to text here. Other columns keep `dtype`, and their distinct values are cast later in Python.
    """
    if dtype.is_float():
        value = nw.when(~value.is_nan()).then(value)
    if column_format is ColumnFormat.ID:
        if dtype.is_float():
            # Spark would format ten million as 1.0E7.
            is_integer = (value == value.floor()) & (value.abs() < 2**62)
            integer_text = value.clip(-(2.0**62), 2.0**62).cast(nw.Int64).cast(nw.String)
            value = nw.when(is_integer).then(integer_text).otherwise(value.cast(nw.String))
        return normalize_id(value.cast(nw.String))
    if column_format is ColumnFormat.DAY and dtype == nw.String:
        return value.str.replace_all(TRAILING_TIME_PATTERN, "")
    return value
