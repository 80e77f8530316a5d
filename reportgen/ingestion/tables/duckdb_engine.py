"""The DuckDB engine, which runs in this process with a fixed memory limit."""

import glob
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import narwhals as nw
import pyarrow as pa
lazy import duckdb
lazy import pyarrow.parquet

from reportgen.concurrency import run_in_background
from reportgen.ingestion.sources.base import TempFiles
from reportgen.ingestion.tables.engine import LazyEngine
from reportgen.ingestion.tables.frames import Frame

# Above this limit, DuckDB spills to the temporary directory.
DUCKDB_MEMORY_LIMIT = "400MB"
_MAX_CLOSE_ATTEMPTS = 200
_CLOSE_RETRY_SECONDS = 0.05


class DuckDBEngine(LazyEngine):
    """An engine whose frames are relations on a private DuckDB connection."""

    name = "duckdb"

    def __init__(self, temp_files: TempFiles) -> None:
        super().__init__(temp_files)
        self.error_types = (duckdb.Error,)
        self._connection = duckdb.connect(
            config={
                "memory_limit": DUCKDB_MEMORY_LIMIT,
                "temp_directory": str(temp_files.create_path()),
                "autoinstall_known_extensions": False,
                "preserve_insertion_order": False,
            }
        )
        self._connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")

    def scan_parquet(self, paths: Sequence[Path], has_row_numbers: bool) -> nw.LazyFrame[Any]:
        """Return a relation over `paths`, with its columns renamed by position."""
        patterns = [glob.escape(str(path)) for path in paths]
        relation = self._connection.read_parquet(patterns, hive_partitioning=False, file_row_number=has_row_numbers)
        names = [f"raw{index}" for index in range(len(relation.columns))]
        if has_row_numbers:
            names[-1] = "row"
        projection = ", ".join(f'#{position} AS "{name}"' for position, name in enumerate(names, 1))
        return nw.from_native(relation.project(projection))

    def can_scan(self, path: Path) -> bool:
        """Return False if `path` has nanosecond timestamps before 1970, which DuckDB can round up to the next day."""
        metadata = pyarrow.parquet.read_metadata(path)
        statistics = (
            metadata.row_group(group_index).column(column_index).statistics
            for column_index, column in enumerate(metadata.schema)
            if "nanoseconds" in str(column.logical_type)
            for group_index in range(metadata.num_row_groups)
        )
        return not any(chunk and chunk.has_min_max and chunk.min_raw < 0 for chunk in statistics)

    def create_frame(self, table: pa.Table) -> Frame:
        """Return a relation over the Arrow `table`."""
        return nw.from_native(self._connection.from_arrow(table))

    def materialize_frame(self, frame: Frame) -> Frame:
        """Write `frame` to a temporary Parquet file, and return a relation over that file."""
        path = self._temp_files.create_path(".parquet")
        run_in_background(frame.to_native().write_parquet, str(path)).result()
        return nw.from_native(self._connection.read_parquet(glob.escape(str(path)), hive_partitioning=False))

    def close(self) -> None:
        """Interrupt any running query and close the connection."""
        # After Ctrl-C a query may still be running, and closing a busy connection fails.
        for _ in range(_MAX_CLOSE_ATTEMPTS):
            with suppress(*self.error_types):
                self._connection.interrupt()
                self._connection.close()
                return
            time.sleep(_CLOSE_RETRY_SECONDS)
