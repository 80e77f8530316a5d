"""The in-memory engine, on Arrow. Text is dictionary-encoded, so that only its distinct values are processed."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal

import narwhals as nw
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reportgen.ingestion.parsing.dates import INNER_TIME_PATTERN, TRAILING_TIME_PATTERN
from reportgen.ingestion.parsing.numbers import NumberFormat, add_element_columns
from reportgen.ingestion.sample import Sample
from reportgen.ingestion.selection import Column, ColumnFormat
from reportgen.ingestion.sources.arrow import cast_to_text, get_chunks, is_list_type
from reportgen.ingestion.sources.partitioned import PartitionedSource
from reportgen.ingestion.tables.engine import (
    Engine,
    get_stored_column_names,
    group_vector_elements,
    may_need_id_normalization,
    normalize_id,
)
from reportgen.ingestion.tables.frames import Frame
from reportgen.ingestion.tables.portable_parquet import convert_to_local_dates

_DICTIONARY_TEXT_TYPE = pa.dictionary(pa.int32(), pa.string())


class MemoryEngine(Engine):
    """An engine whose frames are Arrow tables."""

    name = "memory"

    def load_columns(
        self, dataset: PartitionedSource, frame_names: Mapping[Column, str], row_number_name: str | None
    ) -> Frame:
        """Read the columns in `frame_names` from all partitions of `dataset` into one Arrow table."""
        raw_arrays = _read_partitions(dataset, frame_names)
        arrays = {}
        for column, name in frame_names.items():
            if column.item_index is None:
                arrays[name] = _concatenate_arrays(
                    [_convert_array(array, column, dataset.sample) for array in raw_arrays[column.name]]
                )
        for vector_name, element_names in group_vector_elements(frame_names).items():
            element_tables = [_split_vector_array(array, element_names) for array in raw_arrays[vector_name]]
            for name in element_names:
                arrays[name] = _concatenate_arrays([table[name] for table in element_tables])
        frame = _wrap_table(pa.table(arrays))
        return frame.with_row_index(row_number_name) if row_number_name else frame

    def add_code_column(self, frame: Frame, column: str, values: pa.Array, codes: Sequence[int], name: str) -> Frame:
        """Map `values` to `codes` in the dictionary of `column`, and add the result as `name`."""
        table = frame.to_native()
        encoded = _concatenate_arrays([table[column]])
        code_array = pa.array(codes, pa.int8() if max(codes, default=0) < 100 else pa.int32())
        dictionary_codes = code_array.take(pc.index_in(encoded.dictionary, values.cast(pa.string()))).fill_null(-1)
        row_codes = pc.take(dictionary_codes, encoded.indices, boundscheck=False)
        return _wrap_table(table.append_column(name, row_codes))

    def add_dense_rank(self, frame: Frame, column: str, name: str) -> Frame:
        """Rank the dictionary of `column`, and add each row's rank as `name`."""
        table = frame.to_native()
        encoded = _concatenate_arrays([table[column].dictionary_encode()])
        dictionary_ranks = pc.subtract(pc.rank(encoded.dictionary).cast(pa.int64()), 1)
        return _wrap_table(table.append_column(name, dictionary_ranks.take(encoded.indices)))

    def create_frame(self, table: pa.Table) -> Frame:
        """Wrap `table` without copying it."""
        return _wrap_table(table)

    def join_frames(self, left: Frame, right: Frame, on: str, how: Literal["left", "inner"]) -> Frame:
        """Join `left` and `right` on the column `on`, preserving the row order of `left`."""
        # Arrow's multithreaded join reorders rows, which would make floating-point sums nondeterministic.
        assert isinstance(left, nw.DataFrame)
        return super().join_frames(left.with_row_index("order"), right, on, how).sort("order").drop("order")


def _read_partitions(dataset: PartitionedSource, columns: Collection[Column]) -> dict[str, list[Any]]:
    """Return the unconverted arrays of `columns` by input column name, with one array per partition of `dataset`."""
    names, numeric_names = get_stored_column_names(dataset, columns)
    arrays: dict[str, list[Any]] = {name: [] for name in (*names, *dataset.partition_values[0])}
    partitions = zip(dataset.sources, dataset.column_name_maps, dataset.partition_values, strict=True)
    for source, name_map, partition_values in partitions:
        table = source.read([name_map[name] for name in names], {name_map[name] for name in numeric_names})
        for name in names:
            arrays[name].append(table[name_map[name]])
        for name, value in partition_values.items():
            arrays[name].append(pa.repeat(value, table.num_rows))
    return arrays


def _concatenate_arrays(arrays: Sequence[Any]) -> pa.Array:
    chunks = [chunk for array in arrays for chunk in get_chunks(array)]
    if len(chunks) == 1:
        return chunks[0]
    chunked_array = pa.chunked_array(chunks, arrays[0].type)
    if chunks and chunked_array.type == pa.float64() and not chunked_array.null_count:
        # NumPy allocates a large buffer three times faster than Arrow does.
        return pa.array(np.concatenate(chunks))
    return chunked_array.combine_chunks()


def _convert_array(array: Any, column: Column, sample: Sample) -> Any:
    """Convert `array` to `column.format`."""
    match column.format:
        case ColumnFormat.NUMBER:
            return _convert_to_numbers(array, sample[column.name].number_format)
        case ColumnFormat.ID:
            return _convert_to_ids(array)
        case ColumnFormat.DAY if pa.types.is_timestamp(array.type):
            return _encode_as_text(convert_to_local_dates(array))
        case ColumnFormat.DAY if not pa.types.is_primitive(array.type):
            dates = pc.replace_substring_regex(cast_to_text(array), TRAILING_TIME_PATTERN, "")
            return _encode_as_text(pc.replace_substring_regex(dates, INNER_TIME_PATTERN, r"\1\2"))
        case _:
            return _encode_as_text(array)


def _convert_to_ids(array: Any) -> Any:
    if pa.types.is_floating(array.type):
        # Arrow would format a large integer-valued float with an exponent.
        numbers = array.cast(pa.float64())
        is_integer = pc.and_(pc.equal(numbers, pc.floor(numbers)), pc.less(pc.abs(numbers), 2.0**62))
        integers = numbers.cast(pa.int64(), safe=False)
        if pc.all(is_integer).as_py():
            array = integers
        else:
            array = pc.if_else(is_integer, integers.cast(pa.string()), cast_to_text(array))
    if pa.types.is_integer(array.type):
        return array.cast(pa.string())
    frame = _wrap_array(cast_to_text(array))
    if frame.select(may_need_id_normalization(nw.col("cell")).any()).item():
        frame = frame.select(normalize_id(nw.col("cell")))
    return frame.to_native()[0]


def _encode_as_text(array: Any) -> Any:
    """Return `array` as dictionary-encoded text, casting only its distinct values where possible."""
    data_type = array.type
    if data_type == _DICTIONARY_TEXT_TYPE:
        return array
    is_encodable = pa.types.is_dictionary(data_type) or pa.types.is_primitive(data_type)
    if not is_encodable or data_type in (pa.null(), pa.float16()):
        array = cast_to_text(array)
    encoded = _concatenate_arrays([array.dictionary_encode()])
    return pa.DictionaryArray.from_arrays(encoded.indices.cast(pa.int32()), cast_to_text(encoded.dictionary))


def _convert_to_numbers(array: Any, number_format: NumberFormat) -> Any:
    if pa.types.is_dictionary(array.type):
        encoded = _concatenate_arrays([array])
        return _convert_to_numbers(encoded.dictionary, number_format).take(encoded.indices)
    if pa.types.is_integer(array.type) or pa.types.is_floating(array.type):
        # A safe cast would raise on integers above 2^53, for which rounding is acceptable.
        array = array.cast(pa.float64(), safe=False)
        if not pc.any(pc.is_nan(array)).as_py():
            return array
    elif not pa.types.is_boolean(array.type):
        array = cast_to_text(array)
    frame = _wrap_array(array)
    return frame.select(number=number_format.convert_column(nw.col("cell"), frame.schema["cell"])).to_native()[0]


def _split_vector_array(array: Any, element_names: Sequence[str]) -> pa.Table:
    vectors = array.cast(pa.large_list(array.type.value_type)) if is_list_type(array.type) else cast_to_text(array)
    return add_element_columns(_wrap_array(vectors), "cell", element_names).to_native()


def _wrap_array(array: Any) -> nw.DataFrame[pa.Table]:
    """Return a frame with `array` as its only column, "cell"."""
    return _wrap_table(pa.table({"cell": array}))


def _wrap_table(table: pa.Table) -> nw.DataFrame[pa.Table]:
    frame: nw.DataFrame[pa.Table] = nw.from_native(table)
    return frame
