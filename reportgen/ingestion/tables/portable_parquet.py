"""Conversion of the Parquet column types that DuckDB or Spark would read differently from the memory engine."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
lazy import pyarrow.parquet

from reportgen.errors import InputError, quote_text
from reportgen.ingestion.selection import ColumnFormat
from reportgen.ingestion.sources.arrow import cast_to_text, is_list_type
from reportgen.ingestion.sources.base import translate_temp_write_errors

_BATCH_SIZE = 1 << 17
_MAX_DECIMAL_PRECISION = 38
_UTC_NAMES = ("UTC", "Etc/UTC", "+00:00")


class StoredColumn(NamedTuple):
    """A field of a Parquet file, and the format in which it is loaded."""

    field: pa.Field
    format: ColumnFormat


def is_portable_type(dtype: pa.DataType, column_format: ColumnFormat) -> bool:
    """Return whether every engine converts `dtype` to `column_format` with the same result."""
    if pa.types.is_dictionary(dtype):
        return is_portable_type(dtype.value_type, column_format)
    if is_list_type(dtype):
        return column_format is not ColumnFormat.ID and is_portable_type(dtype.value_type, ColumnFormat.TEXT)
    if pa.types.is_timestamp(dtype):
        # A session has one time zone for all columns, and Narwhals does not support DuckDB's zoned nanosecond type.
        return column_format is ColumnFormat.DAY and (not dtype.tz or (dtype.tz in _UTC_NAMES and dtype.unit != "ns"))
    if pa.types.is_decimal(dtype):
        return dtype.precision <= _MAX_DECIMAL_PRECISION and (column_format is not ColumnFormat.ID or not dtype.scale)
    if pa.types.is_integer(dtype) or dtype in (pa.string(), pa.large_string(), pa.string_view()):
        return True
    return dtype in (pa.float32(), pa.float64(), pa.bool_(), pa.date32())


def write_portable_copy(display_name: str, path: Path, columns: Sequence[StoredColumn], output_path: Path) -> None:
    """Stream `columns` from the Parquet file `path` to `output_path`, in that order and with portable types."""

    def convert_table(table: pa.Table) -> pa.Table:
        arrays = [_convert_array(table[column.field.name], column.format) for column in columns]
        return pa.table(arrays, names=[f"column{index}" for index in range(len(columns))])

    stored_names = list(dict.fromkeys(column.field.name for column in columns))
    try:
        with pyarrow.parquet.ParquetFile(path, pre_buffer=False, buffer_size=1 << 20) as file:
            schema = convert_table(pa.Table.from_batches([], file.schema_arrow)).schema
            with translate_temp_write_errors():
                writer = pyarrow.parquet.ParquetWriter(output_path, schema)
            with writer:
                for batch in file.iter_batches(_BATCH_SIZE, columns=stored_names):
                    table = convert_table(pa.table(batch))
                    with translate_temp_write_errors():
                        writer.write(table)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{display_name} is corrupt: {quote_text(error, 200)}") from None


def convert_to_local_dates(timestamps: Any) -> Any:
    """Return the date of each of `timestamps` in the time zone of their Arrow type."""
    return pc.local_timestamp(timestamps).cast(pa.date32())


def _convert_array(array: Any, column_format: ColumnFormat) -> Any:
    if column_format is ColumnFormat.DAY and pa.types.is_timestamp(array.type):
        return convert_to_local_dates(array)
    if is_portable_type(array.type, column_format):
        return array
    return array.cast(pa.float64()) if array.type == pa.float16() else cast_to_text(array)
