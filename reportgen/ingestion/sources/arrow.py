"""Sources with typed columns (Arrow tables and Parquet files), and conversion of Python data to Arrow."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
lazy import pyarrow.parquet

from reportgen.errors import InputError, quote_text
from reportgen.ingestion import limits
from reportgen.ingestion.sources.base import (
    ParquetColumns,
    SampleCells,
    Source,
    TempFiles,
    compute_sample_size,
    deduplicate_column_names,
    translate_temp_write_errors,
)
from reportgen.ingestion.sources.sparse_keys import SparseKeyFilter

_NULL_TYPES = {type(None), type(pd.NA), type(pd.NaT)}
_SPARK_VECTOR_FIELDS = {"type", "size", "indices", "values"}
_LIST_SAMPLE_SIZE = 60
_TEXT_BATCH_SIZE = 1 << 16


class ArrowSource(Source):
    """An Arrow table in memory."""

    def __init__(self, display_name: str, table: pa.Table, path: Path | None = None, has_header: bool = True) -> None:
        self._table = flatten_table(display_name, table)
        super().__init__(display_name, _get_sample_cells(self._table), path)
        self.float32_columns = _find_float32_columns(self._table)
        self.has_header = has_header

    def read(self, columns: Sequence[str], numeric_columns: Collection[str]) -> pa.Table:
        """Return `columns` with their existing types."""
        return self._table.select(columns)

    def iterate_cells(self, column: str) -> Iterator[tuple[str, str]]:
        """Yield ("row N", text) for each cell of `column`."""
        return _enumerate_cells(self._table[column].chunks)


class ParquetSource(Source):
    """A Parquet file, from which only the requested columns are read.

    `path` is the uncompressed file, and `original_path` determines the checksum and the partition values.
    """

    def __init__(self, display_name: str, path: Path, original_path: Path | None = None) -> None:
        self._file = pyarrow.parquet.ParquetFile(path, pre_buffer=False, buffer_size=1 << 20)
        self._path = path
        schema = self._file.schema_arrow
        first_batch = next(self._file.iter_batches(compute_sample_size(len(schema))), None)
        sample = flatten_table(display_name, schema.empty_table() if first_batch is None else pa.table(first_batch))
        super().__init__(display_name, _get_sample_cells(sample), original_path or path)
        self.float32_columns = _find_float32_columns(sample)
        self.relative_size = self._file.metadata.num_rows / limits.MAX_IN_MEMORY_ROWS
        # Maps each column name to its name in the file. None if the columns cannot be read individually.
        self._stored_names = dict(zip(sample.column_names, schema.names, strict=False)) if _is_flat(schema) else None

    def read(self, columns: Sequence[str], numeric_columns: Collection[str]) -> pa.Table:
        """Read `columns` with their stored types."""
        try:
            if self._stored_names is None:
                return flatten_table(self.display_name, self._file.read()).select(columns)
            stored_names = [self._stored_names[name] for name in columns]
            return self._file.read(stored_names).select(stored_names).rename_columns(columns)
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"{self.display_name} is corrupt: {quote_text(error, 200)}") from None

    def to_parquet(
        self, columns: Sequence[str], numeric_columns: Collection[str], temp_files: TempFiles
    ) -> ParquetColumns:
        """Return the file itself if its schema is flat, or else a flattened copy of `columns`."""
        if self._stored_names is None:
            return self._write_flat_copy(columns, temp_files.create_path(".parquet"))
        return ParquetColumns(self._path, {name: index for index, name in enumerate(self._stored_names)})

    def _write_flat_copy(self, columns: Sequence[str], path: Path) -> ParquetColumns:
        """Write `columns` to `path` flattened, because engines differ in how they read structs."""
        schema = flatten_table(self.display_name, self._file.schema_arrow.empty_table()).select(columns).schema
        with translate_temp_write_errors(), pyarrow.parquet.ParquetWriter(path, schema.remove_metadata()) as writer:
            for batch in self._file.iter_batches():
                writer.write(flatten_table(self.display_name, pa.table(batch)).select(columns))
        return ParquetColumns(path, {name: index for index, name in enumerate(columns)})

    def iterate_cells(self, column: str) -> Iterator[tuple[str, str]]:
        """Yield ("row N", text) for each cell of `column`."""
        if self._stored_names is None:
            return _enumerate_cells(self.read([column], [])[column].chunks)
        return _enumerate_cells(batch[0] for batch in self._file.iter_batches(columns=[self._stored_names[column]]))


def _is_flat(schema: pa.Schema) -> bool:
    """Return whether `schema` has neither structs nor duplicate names."""
    return len(set(schema.names)) == len(schema) and not any(map(pa.types.is_struct, schema.types))


def _enumerate_cells(chunks: Iterable[pa.Array]) -> Iterator[tuple[str, str]]:
    row_number = 0
    for chunk in chunks:
        for offset in range(0, len(chunk), _TEXT_BATCH_SIZE):
            for text in cast_to_text(chunk.slice(offset, _TEXT_BATCH_SIZE)).to_pylist():
                row_number += 1
                yield f"row {row_number}", text


def _get_sample_cells(table: pa.Table) -> SampleCells:
    row_count = compute_sample_size(table.num_columns)
    return {
        name: cast_to_text(column.slice(0, _LIST_SAMPLE_SIZE if is_list_type(column.type) else row_count)).to_pylist()
        for name, column in zip(table.column_names, table.columns, strict=True)
    }


def _find_float32_columns(table: pa.Table) -> frozenset[str]:
    """Return the names of the columns of `table` that contain 32-bit floats, or lists of them."""
    return frozenset(
        field.name
        for field in table.schema
        if (field.type.value_type if is_list_type(field.type) else field.type) == pa.float32()
    )


def flatten_table(display_name: str, table: pa.Table) -> pa.Table:
    """Return `table` with structs as `outer.inner` columns, Spark ML vectors as lists, and unique column names."""
    for index, field in enumerate(table.schema):
        if pa.types.is_struct(field.type) and set(field.type.names) == _SPARK_VECTOR_FIELDS:
            table = table.set_column(index, field.name, pc.struct_field(table.column(index), "values"))
    if any(map(pa.types.is_struct, table.schema.types)):
        return flatten_table(display_name, table.flatten())
    return table.rename_columns(deduplicate_column_names(display_name, table.column_names))


def is_list_type(dtype: pa.DataType) -> bool:
    """Return whether `dtype` is a list, large list or fixed-size list type."""
    return bool(pa.types.is_list(dtype) or pa.types.is_large_list(dtype) or pa.types.is_fixed_size_list(dtype))


def get_chunks(column: Any) -> list[pa.Array]:
    """Return the chunks of `column`, which is an Array or a ChunkedArray."""
    return list(column.chunks) if isinstance(column, pa.ChunkedArray) else [column]


def cast_to_text(column: Any) -> Any:
    """Cast the Arrow `column`, of any type, to strings. Null and NaN become ""."""
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_nan(column), None, column)
    dtype = column.type
    if pa.types.is_dictionary(dtype):
        chunks = [cast_to_text(chunk.dictionary).take(chunk.indices).fill_null("") for chunk in get_chunks(column)]
        return pa.chunked_array(chunks, pa.string()).combine_chunks()
    needs_python_conversion = (
        pa.types.is_nested(dtype)
        or isinstance(dtype, pa.BaseExtensionType)
        or "binary" in str(dtype)
        or pa.types.is_interval(dtype)
    )
    if needs_python_conversion:
        return pa.array([_encode_cell(cell) for cell in column.to_pylist()], pa.string())
    return column.cast(pa.string()).fill_null("")


def convert_to_table(data: object) -> pa.Table:
    """Convert `data` to Arrow: a pandas, Polars or Arrow table, a dict of columns, or a list of records."""
    if isinstance(data, list):
        data = pd.DataFrame(data, dtype=object)
    if isinstance(data, pd.DataFrame):
        if any(name is not None and name not in data.columns for name in data.index.names):
            data = data.reset_index(allow_duplicates=True)
        columns = [convert_to_column(values) for _, values in data.items()]
        return pa.table(columns, names=[str(name) for name in data.columns])
    if isinstance(data, Mapping):
        columns_by_name = {str(name): convert_to_column(values) for name, values in data.items()}
        validate_column_lengths(list(columns_by_name.items()))
        return pa.table(columns_by_name)
    if hasattr(data, "collect"):
        data = data.collect()
    if hasattr(data, "__arrow_c_stream__"):
        return pa.table(data)
    raise InputError(
        f"Predictions must be a path or a table, not {type(data).__name__}. Pass arrays as truth= and score=."
    )


def convert_records_to_table(
    records: Sequence[Mapping[Any, Any]], key_filter: SparseKeyFilter | None = None, prefix: str = ""
) -> pa.Table:
    """Convert `records` to an Arrow table with one column for each key that occurs in any record.

    `key_filter` may omit rare keys. `prefix` is the path of nested `records`, such as "outer.".
    """
    keys = list(dict.fromkeys(chain.from_iterable(records)))
    if key_filter:
        keys = key_filter.select_keys(prefix, keys, records)
    if len(keys) > limits.MAX_COLUMNS:
        raise InputError(f"The records have {len(keys):,} distinct keys; the limit is {limits.MAX_COLUMNS:,} columns.")
    columns = [_convert_objects([record.get(key) for record in records], key_filter, f"{prefix}{key}.") for key in keys]
    return pa.table(columns, list(map(str, keys)))


def validate_column_lengths(columns: Sequence[tuple[str, Any]]) -> None:
    """Raise InputError unless all `columns`, given as (name, values), have the same length."""
    if len({len(values) for _, values in columns}) > 1:
        lengths = ", ".join(f"{quote_text(name)} has {len(values):,}" for name, values in columns)
        raise InputError(f"The columns differ in length: {lengths}.")


def convert_to_column(values: Any) -> Any:
    """Convert `values` to an Arrow column. A matrix becomes one vector per row, and mixed types become text."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    dtype = getattr(values, "dtype", None)
    if isinstance(dtype, pd.CategoricalDtype):
        categorical = pd.Categorical(values)
        codes = pa.array(categorical.codes, mask=categorical.codes < 0)
        categories = _combine_chunks(convert_to_column(pd.Series(categorical.categories)))
        return pa.DictionaryArray.from_arrays(codes, categories)
    if isinstance(dtype, pd.PeriodDtype | pd.IntervalDtype):
        values = pd.Series(values).astype(str)
    if isinstance(dtype, pd.SparseDtype):
        values = np.asarray(values)
    if not isinstance(values, pd.Series | list | tuple):
        values = np.asarray(values)
        if values.ndim == 2 and values.shape[1] > 1:
            return pa.FixedSizeListArray.from_arrays(convert_to_column(values.ravel()), values.shape[1])
        if values.ndim == 0 or values.size != len(values):
            raise InputError(f"Each column must have one value, or one vector, per row, not the shape {values.shape}.")
        values = values.ravel()
    # The dtype characters are those of object, complex128 and complex64.
    if isinstance(values, list | tuple) or getattr(values.dtype, "char", "") in ("O", "D", "F"):
        return _convert_objects(list(values))
    return pa.array(values, from_pandas=True)


def _combine_chunks(column: Any) -> pa.Array:
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column


def _convert_objects(cells: Sequence[Any], key_filter: SparseKeyFilter | None = None, prefix: str = "") -> Any:
    """Convert `cells` to an Arrow array of booleans, numbers, vectors or structs if they are uniform, or else text."""
    cell_types = set(map(type, cells)) - _NULL_TYPES
    if cell_types == {bool} or (_are_numeric_types(cell_types) and _can_store_as_float(cells, cell_types)):
        return pa.array(cells, from_pandas=True)
    if cell_types and cell_types <= {list, tuple, np.ndarray}:
        elements = [element for cell in cells if type(cell) not in _NULL_TYPES for element in cell]
        if _are_numeric_types(set(map(type, elements))):
            offsets = np.cumsum([0, *(0 if type(cell) in _NULL_TYPES else len(cell) for cell in cells)])
            is_null = pa.array([type(cell) in _NULL_TYPES for cell in cells])
            return pa.LargeListArray.from_arrays(offsets, _combine_chunks(_convert_objects(elements)), mask=is_null)
    if cell_types == {dict} and any(cell for cell in cells if isinstance(cell, dict)):
        fields = convert_records_to_table(
            [cell if isinstance(cell, dict) else {} for cell in cells], key_filter, prefix
        )
        return _combine_chunks(fields.to_struct_array()) if fields.num_columns else pa.nulls(len(cells))
    return pa.array(list(map(_encode_cell, cells)), pa.string())


def _can_store_as_float(cells: Sequence[Any], cell_types: set[type]) -> bool:
    """Return False if `cells` has integers and a value beyond 2**53, where a float would lose digits of an ID."""
    has_integers = any(issubclass(cell_type, Integral) for cell_type in cell_types)
    return not has_integers or not any(abs(cell) > 2**53 for cell in set(cells) if type(cell) not in _NULL_TYPES)


def _are_numeric_types(cell_types: set[type]) -> bool:
    return bool(cell_types) and all(
        issubclass(cell_type, int | float | np.integer | np.floating) and cell_type is not bool
        for cell_type in cell_types
    )


def decode_bytes(value: bytes) -> str:
    """Return `value` as text if it is UTF-8 without control characters, or else in Postgres's hexadecimal format."""
    with suppress(UnicodeDecodeError):
        if not re.search(rb"[\x00-\x08\x0b\x0c\x0e-\x1f]", value):
            return value.decode()
    return f"\\x{value.hex()}"


def _encode_cell(cell: Any) -> bytes:
    """Return `str(cell)` as valid UTF-8, or empty bytes if `cell` is a missing value."""
    if isinstance(cell, bytes):
        cell = decode_bytes(cell)
    return b"" if not isinstance(cell, str) and pd.isna(cell) is True else str(cell).encode(errors="replace")
