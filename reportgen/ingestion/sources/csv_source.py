"""CSV and other delimited text. Arrow parses a well-formed file directly; any other is validated and rewritten."""

import csv
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property
from itertools import islice, pairwise
from pathlib import Path
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
lazy import pyarrow.parquet

from reportgen.errors import InputError, quote_text
from reportgen.ingestion import limits
from reportgen.ingestion.parsing.column_names import is_outcome_name
from reportgen.ingestion.parsing.numbers import NUMERIC_MISSING_MARKERS, POINT_FORMAT, infer_number_format
from reportgen.ingestion.sources.base import (
    LocatedCell,
    ParquetColumns,
    Source,
    TempFiles,
    compute_sample_size,
    deduplicate_column_names,
    make_numbered_names,
    translate_temp_write_errors,
)
from reportgen.ingestion.sources.cells import Row, get_row_width
from reportgen.ingestion.sources.csv_layout import (
    Record,
    detect_layout,
    find_totals_cell,
    is_footer_note,
    is_units_row,
    read_records,
)

type ColumnTypes = dict[str, pa.DataType]

_NULL_VALUES = frozenset(
    variant for marker in NUMERIC_MISSING_MARKERS for variant in (marker, marker.upper(), marker.title())
) | {"NaN"}
_READ_BLOCK_BYTES = 1 << 22
# Small enough for a block to stay in the CPU cache while it is scanned.
_SCAN_BLOCK_BYTES = 1 << 17
_FOOTER_SEARCH_BYTES = 1 << 14
_BYTES_EXCEPT_QUOTE_AND_NEWLINE = bytes(set(range(256)) - set(b'"\r\n'))
_PLAIN_NUMBER_PATTERN = re.compile(r" *-?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][-+]?\d+)? *", re.ASCII)
# A column with a higher fraction of distinct values is not dictionary-encoded.
_MAX_DICTIONARY_CARDINALITY_RATIO = 0.7


class _Quoting(Enum):
    """How a file uses quotation marks."""

    NONE = auto()
    REGULAR = auto()
    # Arrow silently merges the rows after an unclosed quotation mark, and keeps one that follows a space.
    IRREGULAR = auto()


@dataclass(frozen=True)
class _CsvBody:
    """The byte range of a CSV file that contains its data rows, for Arrow to parse."""

    path: Path
    start_offset: int
    end_offset: int
    delimiter: str
    column_names: Sequence[str]
    # If true, `rewrite_rows` wrote the file, so every row is complete and correctly quoted.
    is_rewritten: bool = False

    @cached_property
    def quoting(self) -> _Quoting:
        """How the rows are quoted, found by scanning the file."""
        quoting = _Quoting.NONE
        for block in self._read_blocks(_SCAN_BLOCK_BYTES):
            if b'"' in block:
                # With all other bytes deleted, balanced quotation marks on a line are adjacent pairs.
                is_unbalanced = b'"' in block.translate(None, _BYTES_EXCEPT_QUOTE_AND_NEWLINE).replace(b'""', b"")
                if is_unbalanced or (quoting is _Quoting.NONE and f'{self.delimiter} "'.encode() in block):
                    return _Quoting.IRREGULAR
                quoting = _Quoting.REGULAR
        return quoting

    def rewrite_rows(self, rows: Iterable[Sequence[str]], path: Path) -> Self:
        """Write `rows` to `path` with standard quoting, and return the body of that file."""
        with translate_temp_write_errors(), path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, delimiter=self.delimiter).writerows(rows)
        return replace(self, path=path, start_offset=0, end_offset=path.stat().st_size, is_rewritten=True)

    def drop_blank_rows(self, path: Path) -> Self:
        """Return a copy at `path` without the rows that contain only delimiters, or `self` if there are none."""
        blank_row_pattern = re.compile(rb'\n(?:""|[ %b])+(?=[\r\n])' % re.escape(self.delimiter.encode()))
        if self.is_rewritten or not any(map(blank_row_pattern.search, self._read_newline_prefixed_blocks())):
            return self
        with translate_temp_write_errors(), path.open("wb") as file:
            for block in self._read_newline_prefixed_blocks():
                file.write(blank_row_pattern.sub(b"\n", block)[1:])
        return replace(self, path=path, start_offset=0, end_offset=path.stat().st_size)

    def _read_newline_prefixed_blocks(self) -> Iterator[bytes]:
        """Yield blocks in which LF precedes every line, converting CR line endings to LF."""
        for block in self._read_blocks(_READ_BLOCK_BYTES):
            yield b"\n" + (block if b"\n" in block[:-1] else block.replace(b"\r", b"\n"))

    def _read_blocks(self, block_size: int) -> Iterator[bytes]:
        """Yield blocks of `block_size` bytes, each extended to the end of a line."""
        with self.path.open("rb") as file:
            file.seek(self.start_offset)
            while block := file.read(min(block_size, self.end_offset - file.tell())):
                yield block + file.readline(self.end_offset - file.tell())

    def read_table(self, column_types: ColumnTypes, decimal_separator: str) -> pa.Table:
        """Parse the columns in `column_types` into a table."""
        return pyarrow.csv.read_csv(**self._build_arrow_options(column_types, decimal_separator))

    def write_parquet(self, column_types: ColumnTypes, decimal_separator: str, path: Path) -> Path:
        """Stream the columns in `column_types` to a Parquet file, and return its `path`."""
        with (
            translate_temp_write_errors(),
            pyarrow.csv.open_csv(**self._build_arrow_options(column_types, decimal_separator)) as reader,
            pyarrow.parquet.ParquetWriter(path, reader.schema, store_schema=False) as writer,
        ):
            for batch in reader:
                writer.write(batch)
        return path

    def _build_arrow_options(self, column_types: ColumnTypes, decimal_separator: str) -> dict[str, Any]:
        size = self.end_offset - self.start_offset
        stream = pa.OSFile(str(self.path)).get_stream(self.start_offset, size) if size else pa.BufferReader(b"\n")
        return {
            "input_file": stream,
            "read_options": pyarrow.csv.ReadOptions(column_names=self.column_names, block_size=_READ_BLOCK_BYTES),
            "parse_options": pyarrow.csv.ParseOptions(
                delimiter=self.delimiter,
                quote_char='"' if self.is_rewritten or self.quoting is not _Quoting.NONE else False,
                newlines_in_values=self.is_rewritten,
            ),
            "convert_options": pyarrow.csv.ConvertOptions(
                column_types=column_types,
                include_columns=list(column_types),
                null_values=sorted(_NULL_VALUES),
                decimal_point=decimal_separator,
            ),
        }


class CsvSource(Source):
    """A delimited text file.

    `text_path` is the uncompressed UTF-8 text, and `path` is the original file. `location_unit` is the word for a
    location in error messages. `use_small_sample` is for a partition whose predecessors have filled the sample.
    """

    def __init__(
        self,
        display_name: str,
        text_path: Path,
        path: Path | None,
        header_hints: Collection[str],
        temp_files: TempFiles,
        location_unit: str = "line",
        use_small_sample: bool = False,
    ) -> None:
        super().__init__(display_name, {}, path)
        self._text_path, self._temp_files, self._location_unit = text_path, temp_files, location_unit
        layout = detect_layout(text_path, display_name, header_hints)
        header = layout.header or make_numbered_names(layout.column_count)
        self._column_names = deduplicate_column_names(display_name, header)
        self.delimiter, self.has_header = layout.delimiter, layout.header is not None
        self._start_offset, self._start_line = layout.data_offset, layout.data_line_number
        self._end_offset = text_path.stat().st_size
        self.relative_size = self._end_offset / limits.MAX_IN_MEMORY_BYTES

        sample_size = limits.MIN_SAMPLE_ROWS if use_small_sample else compute_sample_size(len(self._column_names))
        first_records = list(islice(self._read_records(), sample_size))
        footer_bytes = _FOOTER_SEARCH_BYTES
        if use_small_sample and first_records:
            footer_bytes = min(first_records[-1].end_offset, footer_bytes)
        data_records = self._skip_units_row([record for record in first_records if get_row_width(record.cells)])
        self._skip_footer(data_records, footer_bytes)
        rows = list(islice(self._read_validated_rows(), sample_size))
        self.sample_cells = {name: [row[index] for row in rows] for index, name in enumerate(self._column_names)}

    def read(self, columns: Sequence[str], numeric_columns: Collection[str]) -> pa.Table:
        """Read `columns` as text, except for the `numeric_columns` that Arrow can parse as floats."""

        def read_table(body: _CsvBody, column_types: ColumnTypes, decimal_separator: str) -> pa.Table:
            table = body.read_table(column_types, decimal_separator)
            # A blank row would leave an empty cell in every column, so the scan for one is usually unnecessary.
            if all(map(_has_empty_cell, table.columns)):
                cleaned_body = body.drop_blank_rows(self._temp_files.create_path())
                if cleaned_body is not body:
                    return cleaned_body.read_table(column_types, decimal_separator)
            return table

        return self._parse_with_fallback(read_table, columns, numeric_columns)

    def to_parquet(
        self, columns: Sequence[str], numeric_columns: Collection[str], temp_files: TempFiles
    ) -> ParquetColumns:
        """Stream `columns` to a temporary Parquet file, without loading them into memory."""

        def write_parquet(body: _CsvBody, column_types: ColumnTypes, decimal_separator: str) -> Path:
            cleaned_body = body.drop_blank_rows(temp_files.create_path())
            return cleaned_body.write_parquet(column_types, decimal_separator, temp_files.create_path(".parquet"))

        path = self._parse_with_fallback(write_parquet, columns, numeric_columns)
        return ParquetColumns(path, {name: index for index, name in enumerate(columns)})

    def iterate_cells(self, column: str) -> Iterator[tuple[str, str]]:
        """Yield ("line N", text) for the cell of `column` in each non-blank row."""
        index = self._column_names.index(column)
        for record in self._read_records():
            if get_row_width(record.cells):
                text = record.cells[index] if index < len(record.cells) else ""
                yield f"{self._location_unit} {record.line_number}", text

    def _parse_with_fallback[T](
        self,
        parse: Callable[[_CsvBody, ColumnTypes, str], T],
        columns: Sequence[str],
        numeric_columns: Collection[str],
    ) -> T:
        """Call `parse` on the data rows; if Arrow rejects them, call it on a validated copy with text columns.

        The first call therefore also checks that the rest of the file is as well-formed as the sample.
        """
        text_types = {name: self._choose_text_type(name) for name in columns}
        separators = {name: separator for name in numeric_columns if (separator := self._infer_decimal_separator(name))}
        # Arrow accepts one decimal separator per file.
        decimal_separator = next(iter(separators.values()), POINT_FORMAT.decimal)
        float_types = {name: pa.float64() for name, separator in separators.items() if separator == decimal_separator}
        body = self._make_body()
        is_well_formed = self.delimiter != " " and body.quoting is not _Quoting.IRREGULAR
        try:
            return parse(body if is_well_formed else self._rewritten_body, text_types | float_types, decimal_separator)
        except pa.ArrowInvalid:
            return parse(self._rewritten_body, text_types, decimal_separator)

    def _make_body(self) -> _CsvBody:
        return _CsvBody(self._text_path, self._start_offset, self._end_offset, self.delimiter, self._column_names)

    @cached_property
    def _rewritten_body(self) -> _CsvBody:
        return self._make_body().rewrite_rows(self._read_validated_rows(), self._temp_files.create_path())

    def _infer_decimal_separator(self, column: str) -> str | None:
        """Return the decimal separator with which Arrow can parse the sample of `column`, or None if it cannot."""
        cells = [cell for cell in self.sample_cells[column] if cell not in _NULL_VALUES]
        number_format = infer_number_format(cells)
        if number_format is None:
            return POINT_FORMAT.decimal if self.delimiter != ";" and all(cell.isdigit() for cell in cells) else None
        are_plain = all(_PLAIN_NUMBER_PATTERN.fullmatch(cell) and number_format.thousands not in cell for cell in cells)
        return number_format.decimal if are_plain else None

    def _choose_text_type(self, column: str) -> pa.DataType:
        cells = self.sample_cells[column]
        is_high_cardinality = len(set(cells)) > len(cells) * _MAX_DICTIONARY_CARDINALITY_RATIO
        return pa.string() if is_high_cardinality else pa.dictionary(pa.int32(), pa.string())

    def _read_records(self, strict: bool = False) -> Iterator[Record]:
        """Yield the records between the header and the footer."""
        if self._start_offset >= self._end_offset:
            return
        for record in read_records(
            self._text_path, self.display_name, self.delimiter, self._start_offset, self._start_line, strict
        ):
            yield record
            if record.end_offset >= self._end_offset:
                return

    def _skip_units_row(self, records: list[Record]) -> list[Record]:
        """Move the start offset past the first of `records` if it is a units row, and return the data records."""
        if records and is_units_row(records[0].cells, [record.cells for record in records[1:]]):
            self._start_offset, self._start_line = records[0].end_offset, records[0].line_number + 1
            return records[1:]
        return records

    def _skip_footer(self, first_records: list[Record], footer_bytes: int) -> None:
        """Move the end offset before the totals rows, notes and blank rows in the last `footer_bytes` of the file."""
        with self._text_path.open("rb") as file:
            file.seek(max(self._start_offset, self._end_offset - footer_bytes))
            if file.tell() > self._start_offset:
                file.readline(_FOOTER_SEARCH_BYTES)
            tail_offset = file.tell()
        last_records = list(read_records(self._text_path, self.display_name, self.delimiter, tail_offset))
        known_records = [*first_records, *last_records]
        outcome_indices = {index for index, name in enumerate(self._column_names) if is_outcome_name(name)}
        # A non-blank predecessor for the first of `last_records`.
        sentinel = Record(["start"], 0, tail_offset, tail_offset)
        for previous, record in reversed(list(pairwise([sentinel, *last_records]))):
            rows_above = []
            if any(record.cells):
                rows_above = [other.cells for other in known_records if other.end_offset < record.end_offset]
            totals_index = find_totals_cell(record.cells, rows_above) if rows_above else None
            # In a label column, "average" may be a class. Label inference decides that, because it sees all rows.
            if totals_index in outcome_indices:
                break
            if totals_index is not None and totals_index < len(self._column_names):
                if tail_offset > self._start_offset:
                    location = f"last {self._location_unit}"
                else:
                    location = f"{self._location_unit} {self._start_line + record.line_number - 1}"
                cell = LocatedCell(f"{self.display_name}, {location}", record.cells[totals_index])
                self.totals_rows.append({self._column_names[totals_index]: cell})
            elif get_row_width(record.cells) and not is_footer_note(record.cells, not any(previous.cells), rows_above):
                break
            self._end_offset = previous.end_offset

    def _read_validated_rows(self) -> Iterator[Row]:
        """Yield non-blank rows, padded to the header's width. Extra values or a truncated last row raise InputError."""
        column_count, short_row_count = len(self._column_names), 0
        for record in self._read_records(strict=True):
            cells = record.cells
            width = get_row_width(cells)
            if not width:
                continue
            if width > column_count:
                raise InputError(
                    f"{self._format_location(record)}: {width} values under {column_count} column names, in "
                    f"{quote_text(self.delimiter.join(cells))}. Put quotation marks around any value that contains "
                    f"{quote_text(self.delimiter)}, or name every column."
                )
            if len(cells) < column_count:
                short_row_count += 1
                if record.end_offset >= self._end_offset and short_row_count == 1:
                    raise InputError(
                        f"{self._format_location(record)}: the last row has only {len(cells)} of {column_count} "
                        f"values, in {quote_text(self.delimiter.join(cells))}. The file appears to be truncated: "
                        "export it again."
                    )
            yield cells[:column_count] + [""] * (column_count - len(cells))

    def _format_location(self, record: Record) -> str:
        return f"{self.display_name}, {self._location_unit} {record.line_number}"


def _has_empty_cell(column: pa.ChunkedArray) -> bool:
    if pa.types.is_floating(column.type):
        return bool(column.null_count)
    arrays = [chunk.dictionary for chunk in column.chunks] if pa.types.is_dictionary(column.type) else [column]
    return any(pc.any(pc.equal(array, "")).as_py() for array in arrays)
