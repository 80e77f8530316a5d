"""The `Source` interface that every input format implements, and the temporary files that sources write."""

import tempfile
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

lazy import pyarrow as pa
lazy import pyarrow.parquet

from reportgen.errors import InputError, WriteError
from reportgen.ingestion import limits
from reportgen.temporary_paths import TemporaryPaths

# The first cells of each column as text, keyed by column name. An empty cell is "".
type SampleCells = dict[str, list[str]]


@contextmanager
def translate_temp_write_errors() -> Iterator[None]:
    """Raise an OSError as WriteError, so that a full or read-only temporary directory is not an input error."""
    try:
        yield
    except OSError as error:
        raise WriteError(
            f"Could not write a temporary copy of the input: {error.strerror or error}. "
            "Free space in the temporary directory, or set TMPDIR (on Windows, TEMP) to another directory."
        ) from None


class TempFiles:
    """A private temporary directory, created on first use and removed by `close`."""

    def __init__(self) -> None:
        self._temporary_paths: TemporaryPaths | None = None
        self._directory: Path | None = None
        self._path_count = 0

    def create_path(self, suffix: str = "") -> Path:
        """Return an unused path in the directory, ending in `suffix`. No file is created."""
        if self._directory is None:
            with translate_temp_write_errors():
                self._temporary_paths = TemporaryPaths(Path(tempfile.gettempdir()), is_hidden=False)
                directory = self._temporary_paths.allocate_path()
                directory.mkdir(mode=0o700)
            self._directory = directory
        self._path_count += 1
        return self._directory / f"{self._path_count}{suffix}"

    def close(self) -> None:
        """Remove the directory and its contents."""
        if self._temporary_paths:
            self._temporary_paths.close()


@dataclass(frozen=True)
class LocatedCell:
    """The text of a cell and its location ("p.csv, line 3"), for an error message."""

    location: str
    text: str


@dataclass(frozen=True)
class ParquetColumns:
    """A Parquet file, and the index in it of each requested column."""

    path: Path
    column_indices: Mapping[str, int]


class Source(ABC):
    """One opened file or table: named columns of unparsed cells."""

    def __init__(self, display_name: str, sample_cells: SampleCells, path: Path | None) -> None:
        self.display_name = display_name
        self.sample_cells = sample_cells
        self.path = path
        # The size as a fraction of the largest input that `--engine auto` reads into memory.
        self.relative_size = 0.0
        self.delimiter = ""
        # Without a header, the columns are named "1", "2" and so on.
        self.has_header = True
        self.float32_columns: frozenset[str] = frozenset()
        # For each skipped totals row, the cell that marks it, keyed by column name.
        self.totals_rows: list[dict[str, LocatedCell]] = []

    @abstractmethod
    def read(self, columns: Sequence[str], numeric_columns: Collection[str]) -> pa.Table:
        """Read `columns`. Text is unchanged, except that `numeric_columns` may be parsed as floats."""

    def to_parquet(
        self, columns: Sequence[str], numeric_columns: Collection[str], temp_files: TempFiles
    ) -> ParquetColumns:
        """Return a Parquet file with the result of `read(columns, numeric_columns)`, for a query engine."""
        path = temp_files.create_path(".parquet")
        table = self.read(columns, numeric_columns)
        for index, field in enumerate(table.schema):
            # Parquet does not restore the time zone of dictionary-encoded timestamps.
            if pa.types.is_dictionary(field.type) and pa.types.is_timestamp(field.type.value_type):
                table = table.set_column(index, field.name, table.column(index).cast(field.type.value_type))
        with translate_temp_write_errors():
            pyarrow.parquet.write_table(table, path)
        return ParquetColumns(path, {name: index for index, name in enumerate(columns)})

    @abstractmethod
    def iterate_cells(self, column: str) -> Iterator[tuple[str, str]]:
        """Yield (location, text) for each cell of `column`. This is slow, so use it only to locate an error."""


def compute_sample_size(column_count: int) -> int:
    """Return the number of rows to sample from a table with `column_count` columns."""
    max_row_count = min(limits.MAX_SAMPLE_ROWS, limits.MAX_SAMPLE_CELLS // max(column_count, 1))
    return max(max_row_count, limits.MIN_SAMPLE_ROWS)


def make_numbered_names(column_count: int) -> list[str]:
    """Return the names "1" to `column_count`, for a table without a header."""
    return [str(index + 1) for index in range(column_count)]


def deduplicate_column_names(display_name: str, header: Sequence[str]) -> list[str]:
    """Return the names in `header` with normalized whitespace, and with a column number if empty or duplicated."""
    if len(header) > limits.MAX_COLUMNS:
        raise InputError(f"{display_name} has {len(header):,} columns; the limit is {limits.MAX_COLUMNS:,}.")
    names = [" ".join(name.replace("\ufeff", "").split()) or f"Unnamed: {index}" for index, name in enumerate(header)]
    name_counts = Counter(names)
    return [name if name_counts[name] == 1 else f"{name} (#{number})" for number, name in enumerate(names, 1)]
