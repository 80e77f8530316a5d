"""The Spark engine, which uses the session of the user's DataFrame, the active session, or a new one."""

import re
from collections.abc import Collection, Sequence
from contextlib import ExitStack, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import narwhals as nw
import pyarrow as pa
lazy import pyarrow.parquet
lazy from pyspark.errors import PySparkException
lazy from pyspark.ml.functions import vector_to_array
lazy from pyspark.sql import SparkSession

from reportgen.errors import OptionError
from reportgen.ingestion import limits
from reportgen.ingestion.selection import Column
from reportgen.ingestion.sources.arrow import ArrowSource, cast_to_text
from reportgen.ingestion.sources.base import TempFiles
from reportgen.ingestion.sources.partitioned import PartitionedSource
from reportgen.ingestion.tables.engine import LazyEngine, Scan
from reportgen.ingestion.tables.frames import Frame, collect_frame

_TIME_ZONE_KEY = "spark.sql.session.timeZone"


class SparkFrameSource(ArrowSource):
    """The user's Spark DataFrame as a source. Only the sample rows are collected into memory."""

    def __init__(self, display_name: str, spark_frame: Any) -> None:
        self.spark_frame = spark_frame
        head = collect_frame(_wrap_spark_frame(spark_frame, None).head(limits.MAX_SAMPLE_ROWS)).to_arrow()
        columns = [cast_to_text(column) if pa.types.is_struct(column.type) else column for column in head.columns]
        super().__init__(display_name, pa.table(columns, names=spark_frame.columns))


class SparkEngine(LazyEngine):
    """An engine whose frames are Spark DataFrames."""

    name = "spark"

    def __init__(self, temp_files: TempFiles, session: Any = None) -> None:
        super().__init__(temp_files)
        if find_spec("pyspark") is None:
            raise OptionError("--engine spark requires PySpark: in reportgen's directory, run pip install '.[spark]'.")
        self.error_types = (PySparkException,)
        # A Spark Connect client (pyspark-client) has no py4j.
        with suppress(ImportError):
            from py4j.protocol import Py4JError

            self.error_types += (Py4JError,)
        self._session = session or SparkSession.getActiveSession()
        self._exit_stack = ExitStack()
        if self._session is None:
            builder = SparkSession.builder.appName("reportgen").config("spark.ui.showConsoleProgress", "false")
            try:
                self._session = builder.config(_TIME_ZONE_KEY, "UTC").getOrCreate()
            except PySparkException as error:
                raise OptionError(
                    "--engine spark could not start Spark. Check that Java is installed or, for Spark Connect, "
                    f"that SPARK_REMOTE is set. {error}"
                ) from None
            self._exit_stack.callback(self._session.stop)
            # A Spark Connect session has no SparkContext.
            if context := getattr(self._session, "sparkContext", None):
                context.setLogLevel("ERROR")

    def can_scan(self, path: Path) -> bool:
        """Return whether the Parquet file `path` has no column type on which Spark's schema inference fails."""
        logical_types = (str(column.logical_type) for column in pyarrow.parquet.read_metadata(path).schema)
        return not any(re.match(r"Float16|UUID|Time\(|Timestamp.*nanoseconds", name) for name in logical_types)

    def scan_parquet(self, paths: Sequence[Path], has_row_numbers: bool) -> nw.LazyFrame[Any]:
        """Return a DataFrame over `paths`, with its columns renamed by position."""
        patterns = [re.sub(r"[\[\]{}*?\\]", r"\\\g<0>", str(path.absolute())) for path in paths]
        spark_frame = self._session.read.option("recursiveFileLookup", "true").parquet(*patterns)
        return _wrap_spark_frame(spark_frame, "_metadata.row_index" if has_row_numbers else None)

    def create_scans(
        self, dataset: PartitionedSource, columns: Collection[Column], has_row_numbers: bool
    ) -> list[Scan]:
        """Return one scan if `dataset` is the user's DataFrame, otherwise scans of `columns` in its files."""
        source = dataset.sources[0]
        if not isinstance(source, SparkFrameSource):
            return super().create_scans(dataset, columns, has_row_numbers)
        frame = _wrap_spark_frame(source.spark_frame, "monotonically_increasing_id()" if has_row_numbers else None)
        raw_names = {name: f"raw{index}" for index, name in enumerate(source.sample_cells)}
        return [Scan(frame, {column: raw_names[column.name] for column in columns})]

    def create_frame(self, table: pa.Table) -> Frame:
        """Return `table` as a DataFrame that Spark broadcasts in joins."""
        frame: nw.LazyFrame[Any] = nw.from_native(self._session.createDataFrame(table).hint("broadcast"))
        return frame

    def materialize_frame(self, frame: Frame) -> Frame:
        """Return a local checkpoint of `frame`."""
        checkpoint: nw.LazyFrame[Any] = nw.from_native(frame.to_native().localCheckpoint())
        return checkpoint

    def use_utc(self) -> None:
        """Set the session's time zone to UTC until the engine is closed."""
        self._exit_stack.callback(self._session.conf.set, _TIME_ZONE_KEY, self._session.conf.get(_TIME_ZONE_KEY))
        self._session.conf.set(_TIME_ZONE_KEY, "UTC")

    def close(self) -> None:
        """Restore the session's time zone, and stop the session if this engine started it."""
        self._exit_stack.close()


def is_spark_frame(data: object) -> bool:
    """Return whether `data` is a Spark DataFrame, without importing PySpark."""
    return type(data).__module__.startswith("pyspark.") and hasattr(data, "sparkSession")


def _wrap_spark_frame(spark_frame: Any, row_number_sql: str | None) -> nw.LazyFrame[Any]:
    """Wrap `spark_frame` with columns named by position, ML vectors as arrays, and any `row_number_sql` as "row"."""
    names = [f"raw{index}" for index in range(len(spark_frame.columns))]
    if row_number_sql:
        spark_frame = spark_frame.selectExpr("*", row_number_sql)
        names.append("row")
    spark_frame = spark_frame.toDF(*names)
    for name, dtype in spark_frame.dtypes:
        if dtype == "vector":
            spark_frame = spark_frame.withColumn(name, vector_to_array(name))
    frame: nw.LazyFrame[Any] = nw.from_native(spark_frame)
    return frame
