"""Detection of a file's format, decompression, and the readers for workbooks and scientific formats."""

import bz2
import codecs
import csv
import gzip
import io
import lzma
import re
import struct
import sys
import warnings
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
lazy from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum
lazy from scipy.io import arff

from reportgen.errors import AmbiguousInputError, InputError, OptionError, format_list, quote_text
from reportgen.ingestion import limits
from reportgen.ingestion.parsing.column_names import normalize_column_name
from reportgen.ingestion.sources.arrow import ArrowSource, ParquetSource, convert_to_table
from reportgen.ingestion.sources.base import Source, TempFiles, make_numbered_names, translate_temp_write_errors
from reportgen.ingestion.sources.cells import Row, get_row_width
from reportgen.ingestion.sources.csv_layout import make_encoding_error
from reportgen.ingestion.sources.csv_source import CsvSource
from reportgen.ingestion.sources.header_detection import HEADER_SEARCH_ROWS, find_header_row
from reportgen.ingestion.sources.json_reader import read_json
from reportgen.ingestion.sources.paths import STDIN_PATH
from reportgen.ingestion.sources.sas_stata import read_sas_transport, read_stata
from reportgen.ingestion.sources.sparse_keys import SparseKeyFilter
from reportgen.settings import Settings

# Returns a table, or a NumPy array with unnamed columns.
type _Reader = Callable[[Path], Any]

_ZIP_MAGIC = b"PK\x03\x04"
_XLS_MAGIC = b"\xd0\xcf\x11\xe0"
_SAS_MAGIC = b"\xc2\xea\x81\x60\xb3\x14\x11\xcf"
_ARFF_PATTERN = re.compile(rb"(?:\s*%[^\n]*\n)*\s*@relation\b", re.IGNORECASE)
_UTF16_OR_UTF32_PATTERN = re.compile(rb"\xff\xfe|\xfe\xff|\0*(?:[\t-~]\0+){4}")
_BINARY_PATTERN = re.compile(rb"%PDF|\x80[\2-\5]|[^\n]{0,64}[\0-\6]|[^\0]*\0[^\0]*\0")


def open_file(
    path: Path, settings: Settings, header_hints: Collection[str], temp_files: TempFiles, use_small_sample: bool
) -> Source:
    """Open `path` as a Source, detecting compression from its suffix and the format mainly from its content.

    `header_hints` are the expected column names, normalized. `use_small_sample` is passed to `CsvSource`.
    """
    display_name = "standard input" if path == STDIN_PATH else path.name.encode(errors="replace").decode()
    try:
        # Standard input and pipes are not seekable, so they are copied first.
        stored_path = path
        if path == STDIN_PATH or not path.is_file():
            stream = sys.stdin.buffer if path == STDIN_PATH else path.open("rb")
            stored_path = _copy_to_temp_file(display_name, stream, temp_files)
        content_path = stored_path
        if open_compressed := _DECOMPRESSORS.get(path.suffix.lower()):
            content_path = _copy_to_temp_file(display_name, open_compressed(stored_path), temp_files)

        prefix = _read_prefix(content_path)
        if prefix.startswith(b"PAR1"):
            return ParquetSource(display_name, content_path, stored_path)
        if reader := _find_reader(path, content_path, prefix, settings):
            return _open_with_reader(reader, display_name, content_path, stored_path)
        if prefix.startswith((_ZIP_MAGIC, _XLS_MAGIC)):
            return _open_workbook(display_name, content_path, settings.sheet, header_hints, temp_files, stored_path)

        if settings.encoding:
            content_path = _transcode_to_utf8(display_name, content_path, settings.encoding, temp_files)
            prefix = _read_prefix(content_path)
        _validate_is_text(display_name, prefix)
        if _is_json(path, prefix):
            table = read_json(display_name, content_path, SparseKeyFilter(settings, header_hints))
            return ArrowSource(display_name, table, stored_path)
        return CsvSource(
            display_name, content_path, stored_path, header_hints, temp_files, use_small_sample=use_small_sample
        )
    except (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowException, RuntimeError) as error:
        raise InputError(f"{display_name} is corrupt or truncated: {quote_text(error, 200)}") from None
    except OSError as error:
        raise InputError(f"Could not read {display_name}: {error.strerror or error}.") from None


def _read_prefix(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(1024)


def _validate_is_text(display_name: str, prefix: bytes) -> None:
    """Raise InputError if `prefix`, the start of a file, is UTF-16, UTF-32 or binary data."""
    if _UTF16_OR_UTF32_PATTERN.match(prefix):
        raise make_encoding_error(display_name)
    if _BINARY_PATTERN.match(prefix):
        raise InputError(
            f"{display_name} is in an unsupported format. reportgen reads CSV and other delimited text, JSON, Parquet, "
            "Feather, Excel, OpenDocument, ARFF, .npy, .npz, SAS and Stata. It never opens a pickle."
        )


def _is_json(path: Path, prefix: bytes) -> bool:
    compact_prefix = b"".join(prefix.removeprefix(codecs.BOM_UTF8).split())
    has_json_suffix = any("json" in suffix.lower() for suffix in path.suffixes[-2:])
    return bool(compact_prefix) if has_json_suffix else compact_prefix.startswith((b'{"', b"[{", b"[["))


# Decompression and transcoding


def _open_single_zip_member(path: Path) -> AbstractContextManager[Any]:
    with zipfile.ZipFile(path) as archive:
        members = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX")]
        if len(members) != 1:
            raise InputError(
                f"{path.name} must contain exactly one file, but contains {format_list(members) or 'none'}. "
                "Extract the archive first."
            )
        return archive.open(members[0])


_DECOMPRESSORS: dict[str, Callable[[Path], AbstractContextManager[Any]]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda path: pa.input_stream(path, compression="zstd"),
    ".zip": _open_single_zip_member,
}


def _copy_to_temp_file(display_name: str, stream: AbstractContextManager[Any], temp_files: TempFiles) -> Path:
    """Copy `stream` to a temporary file, encoding text as UTF-8, and return the path of the copy."""
    path = temp_files.create_path()
    # Unbuffered, so that a full disk fails in `write`, where it can be told apart from a read error.
    with stream as input_file, path.open("wb", buffering=0) as output_file:
        while block := input_file.read(1 << 20):
            remaining = memoryview(block.encode() if isinstance(block, str) else block)
            with translate_temp_write_errors():
                while remaining:
                    remaining = remaining[output_file.write(remaining) :]
            if output_file.tell() > limits.MAX_DECOMPRESSED_BYTES:
                raise InputError(
                    f"{display_name} exceeds {limits.MAX_DECOMPRESSED_BYTES // 10**9} GB uncompressed. Use Parquet."
                )
    return path


def _transcode_to_utf8(display_name: str, path: Path, encoding: str, temp_files: TempFiles) -> Path:
    try:
        with path.open("rb") as file:
            return _copy_to_temp_file(display_name, io.TextIOWrapper(file, encoding), temp_files)
    except LookupError:
        raise OptionError(
            f"--encoding {quote_text(encoding)} is not a known text encoding. Try cp1252 or utf-16."
        ) from None
    except UnicodeError:
        raise make_encoding_error(display_name) from None


def _validate_archive_size(display_name: str, path: Path, format_name: str, alternative_format: str) -> None:
    """Raise InputError if `path` is a ZIP archive that is too large to decompress in memory."""
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > limits.MAX_WORKBOOK_BYTES:
            raise InputError(
                f"{display_name} exceeds {limits.MAX_WORKBOOK_BYTES // 10**9} GB uncompressed, the limit for "
                f"{format_name}. Save it as {alternative_format}."
            )


# Workbooks


def _open_workbook(
    display_name: str,
    path: Path,
    sheet_name: str | None,
    header_hints: Collection[str],
    temp_files: TempFiles,
    original_path: Path,
) -> CsvSource:
    """Convert one sheet of the workbook `path` to CSV, so that CSV layout detection applies to it."""
    _validate_archive_size(display_name, path, "workbooks", "CSV")
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
            sheets = {
                name: workbook.get_sheet_by_name(name, load_merged_cells=False)
                for name in _list_candidate_sheets(display_name, workbook, sheet_name)
            }
            first_rows = {
                name: [_format_sheet_row(row) for row in sheet.to_python(nrows=HEADER_SEARCH_ROWS)]
                for name, sheet in sheets.items()
            }
            selected_name = _choose_sheet(display_name, first_rows, header_hints)
            csv_path = temp_files.create_path()
            rows = sheets[selected_name].to_python(skip_empty_area=False, preserve_errors=True)
            with translate_temp_write_errors(), csv_path.open("w", encoding="utf-8", newline="") as csv_file:
                csv.writer(csv_file).writerows(map(_format_sheet_row, rows))
            should_name_sheet = len(workbook.sheet_names) > 1 or bool(sheet_name)
    except CalamineError as error:
        raise InputError(f"{display_name} could not be opened as a workbook: {quote_text(error, 200)}") from None
    if should_name_sheet:
        display_name = f"{display_name}, sheet {quote_text(selected_name)}"
    return CsvSource(display_name, csv_path, original_path, header_hints, temp_files, location_unit="row")


def _list_candidate_sheets(display_name: str, workbook: CalamineWorkbook, sheet_name: str | None) -> list[str]:
    """Return the sheets of `workbook` that match `sheet_name`, or the visible sheets if it is None."""
    if not sheet_name:
        names = [sheet.name for sheet in workbook.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
    elif sheet_name in workbook.sheet_names:
        names = [sheet_name]
    else:
        normalized_name = normalize_column_name(sheet_name)
        names = [name for name in workbook.sheet_names if normalize_column_name(name) == normalized_name]
    if not names:
        raise InputError(
            f"{display_name} has no sheet {quote_text(sheet_name)} (--sheet). "
            f"It has {format_list(workbook.sheet_names)}."
        )
    return names


def _choose_sheet(display_name: str, first_rows: dict[str, list[Row]], header_hints: Collection[str]) -> str:
    """Return the only sheet in `first_rows` with a recognized header or, failing that, the only non-empty sheet."""
    nonempty_names = [name for name, rows in first_rows.items() if any(map(get_row_width, rows))]
    names = nonempty_names or list(first_rows)[:1]
    candidates = [name for name in names if find_header_row(first_rows[name], header_hints)[1] > 0] or names
    if len(candidates) != 1:
        message = (
            f"{display_name} has several sheets that could contain the predictions: {format_list(candidates)}. "
            "Select one with --sheet."
        )
        raise AmbiguousInputError(message, "sheet", candidates)
    return candidates[0]


def _format_sheet_row(row: Collection[object]) -> Row:
    # A workbook stores 7 as 7.0. Line breaks are removed so that CSV line numbers equal the sheet's row numbers.
    return [
        repr(cell).removesuffix(".0") if isinstance(cell, float) else " ".join(str(cell).splitlines()) for cell in row
    ]


# Arrow IPC, NumPy, SAS, Stata and ARFF


def _find_reader(original_path: Path, content_path: Path, prefix: bytes, settings: Settings) -> _Reader | None:
    """Return the reader for the magic bytes in `prefix` or the suffixes of `original_path`, or None."""
    suffixes = {suffix.lower() for suffix in original_path.suffixes[-2:]}
    if prefix.startswith(b"ARROW1"):
        return _read_feather
    if prefix.startswith(b"\xff\xff\xff\xff") and suffixes & {".arrow", ".arrows"}:
        return lambda path: pa.ipc.open_stream(path).read_all()
    if prefix.startswith(b"\x93NUMPY"):
        return _read_npy
    if prefix.startswith(_ZIP_MAGIC) and _is_npz(content_path):
        return _read_npz
    if prefix[12:].startswith(_SAS_MAGIC):
        return lambda path: pd.read_sas(path, format="sas7bdat", encoding="infer")
    if prefix.startswith(b"HEADER RECORD*******LIB"):
        return lambda path: read_sas_transport(path, settings)
    if prefix.startswith(b"<stata_dta>") or ".dta" in suffixes:
        return lambda path: read_stata(path, settings)
    return _read_arff if _ARFF_PATTERN.match(prefix) or ".arff" in suffixes else None


def _open_with_reader(reader: _Reader, display_name: str, content_path: Path, stored_path: Path) -> ArrowSource:
    if reader is _read_npz:
        _validate_archive_size(display_name, content_path, ".npz files", "Parquet")
    try:
        with warnings.catch_warnings(action="ignore"):
            data = reader(content_path)
    except (ValueError, NotImplementedError, StopIteration, LookupError, TypeError, struct.error, OSError) as error:
        if "pickle" in str(error):
            raise InputError(
                f"{display_name} contains Python objects, and reportgen never opens a pickle. "
                "Save text arrays with .astype(str)."
            ) from None
        raise InputError(
            f"{display_name} could not be read: {quote_text(error, 200)}. Save it as CSV or Parquet."
        ) from None
    if not isinstance(data, np.ndarray):
        return ArrowSource(display_name, convert_to_table(data), stored_path)
    if data.ndim not in (1, 2):
        raise InputError(
            f"{display_name} contains an array of {data.ndim} dimensions. It must be 1-D or 2-D, one row per case."
        )
    columns = np.atleast_2d(data.T)
    table = convert_to_table(dict(zip(make_numbered_names(len(columns)), columns, strict=True)))
    return ArrowSource(display_name, table, stored_path, has_header=False)


def _is_npz(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return all(name.endswith(".npy") for name in archive.namelist())


def _read_feather(path: Path) -> pa.Table:
    with pa.OSFile(str(path)) as file:
        return pa.ipc.open_file(file).read_all()


def _read_npy(path: Path) -> Any:
    array = np.load(path, allow_pickle=False)
    return _split_structured_array(array) if array.dtype.names else array


def _read_npz(path: Path) -> dict[str, Any]:
    """Return the arrays in `path` that have the most common length. Others, such as class names, are not columns."""
    with np.load(path, allow_pickle=False) as archive:
        arrays = {name: array for name, array in archive.items() if array.ndim in (1, 2)}
    length_counts = Counter(map(len, arrays.values()))
    modal_length = max(length_counts, key=lambda length: (length_counts[length], length))
    return {name: array for name, array in arrays.items() if len(array) == modal_length}


def _split_structured_array(array: Any) -> dict[str, Any]:
    return {name: array[name] for name in array.dtype.names}


def _read_arff(path: Path) -> dict[str, Any]:
    # SciPy raises the process-wide CSV field size limit, so restore it afterwards.
    field_size_limit = csv.field_size_limit()
    try:
        with path.open(encoding="utf-8-sig") as file:
            return _split_structured_array(arff.loadarff(file)[0])
    finally:
        csv.field_size_limit(field_size_limit)
