"""Reading of JSON and JSON Lines, in the layouts that pandas and logging code write."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

import pandas as pd
import pyarrow as pa

from reportgen.errors import InputError
from reportgen.ingestion import limits
from reportgen.ingestion.sources.arrow import (
    cast_to_text,
    convert_records_to_table,
    convert_to_table,
    flatten_table,
    get_chunks,
)
from reportgen.ingestion.sources.csv_layout import make_encoding_error
from reportgen.ingestion.sources.sparse_keys import SparseKeyFilter

_BATCH_CHARACTERS = 1 << 22
_JSON_LINES_PATTERN = re.compile(r"[ \t]*\{.*\}[ \t]*\n\s*\S")
_RECORD_END_PATTERN = re.compile(r"\}(?=[ \t]*\n)")


def read_json(display_name: str, path: Path, key_filter: SparseKeyFilter) -> pa.Table:
    """Read the JSON or JSON Lines file `path` as a table. Errors refer to it as `display_name`."""
    if path.stat().st_size > limits.MAX_JSON_BYTES:
        raise InputError(
            f"{display_name} exceeds {limits.MAX_JSON_BYTES // 10**9} GB, the limit for JSON. Use Parquet or CSV."
        )
    try:
        with path.open(encoding="utf-8-sig") as file:
            prefix = file.readline() + file.read(1024)
            file.seek(0)
            if _JSON_LINES_PATTERN.match(prefix):
                tables = list(_read_json_lines(display_name, file, key_filter))
                if key_filter.has_incomplete_columns:
                    file.seek(0)
                    tables = list(_read_json_lines(display_name, file, key_filter))
                return _concatenate_tables(tables)
            return _convert_json_to_table(
                display_name, _parse_json(display_name, file.read(), line_offset=0), key_filter
            )
    except UnicodeDecodeError:
        raise make_encoding_error(display_name) from None


def _read_json_lines(display_name: str, file: TextIO, key_filter: SparseKeyFilter) -> Iterator[pa.Table]:
    """Yield one table for each batch of lines in `file`."""
    line_offset = 0
    while text := file.read(_BATCH_CHARACTERS) + file.readline():
        # Parsing a batch as one array is several times faster than parsing each line, and preserves line numbers.
        array_text = "[" + _RECORD_END_PATTERN.sub("},", text.rstrip()) + "]"
        records = _parse_json(display_name, array_text, line_offset)
        yield flatten_table(display_name, _convert_json_to_table(display_name, records, key_filter))
        line_offset += text.count("\n")


def _concatenate_tables(tables: list[pa.Table]) -> pa.Table:
    """Concatenate `tables` by column name. A column whose type differs between tables becomes text."""
    columns = {}
    # `column_names` builds a new list on each access.
    name_sets = [set(table.column_names) for table in tables]
    for name in dict.fromkeys(name for table in tables for name in table.column_names):
        arrays = [
            table[name] if name in names else pa.nulls(len(table))
            for table, names in zip(tables, name_sets, strict=True)
        ]
        if len({array.type for array in arrays}) > 1:
            arrays = list(map(cast_to_text, arrays))
        columns[name] = pa.chunked_array([chunk for array in arrays for chunk in get_chunks(array)])
    return pa.table(columns)


def _parse_json(display_name: str, text: str, line_offset: int) -> Any:
    """Parse `text`, which follows `line_offset` earlier lines of the file."""
    try:
        return json.loads(text.rstrip())
    except json.JSONDecodeError as error:
        raise InputError(
            f"{display_name}, line {line_offset + error.lineno}: not valid JSON ({error.msg}). "
            "Check whether the file is truncated."
        ) from None
    except RecursionError, ValueError:
        raise InputError(
            f"{display_name} contains JSON that is nested too deeply, or a number that is too long."
        ) from None


def _convert_json_to_table(display_name: str, value: Any, key_filter: SparseKeyFilter) -> pa.Table:
    if isinstance(value, dict):
        value = _extract_table(value)
    if isinstance(value, dict):
        return convert_to_table(value)
    if not isinstance(value, list):
        raise InputError(
            f"{display_name} does not contain exactly one table. Use an array of objects, or one array per column."
        )
    if value and all(isinstance(row, list) and len(row) == len(value[0]) for row in value):
        return convert_to_table(pd.DataFrame(value[1:], columns=list(map(str, value[0])), dtype=object))
    if set(map(type, value)) - {dict}:
        raise InputError(f"{display_name} does not contain a table: every array element must be a JSON object.")
    table = convert_records_to_table(value, key_filter)
    if any(value) and not table.num_columns:
        raise InputError(f"{display_name} does not contain a table: its objects have no keys in common.")
    return table


def _extract_table(document: dict[str, Any]) -> list[Any] | dict[str, list[Any]] | None:
    """Return the table in `document` as a list of rows or a dict of columns, or None if there are several tables."""
    arrays = {key: value for key, value in document.items() if isinstance(value, list)}
    record_arrays = [array for array in arrays.values() if array and isinstance(array[0], dict)]
    if len(record_arrays) == 1:
        return record_arrays[0]
    if {"columns", "data"} <= set(arrays):
        return [arrays["columns"], *arrays["data"]]
    if arrays:
        return None if record_arrays else arrays
    if document and all(isinstance(value, dict) for value in document.values()):
        # pandas writes {column: {row number: value}}; other tools write {ID: {column: value}}.
        is_keyed_by_column = all(key.isdigit() for key in next(iter(document.values())))
        return pd.DataFrame(document).to_dict("records") if is_keyed_by_column else list(document.values())
    return [document]
