"""The memory and DuckDB engines must load every Arrow type that Parquet can store with the same result."""

from contextlib import closing
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reportgen.ingestion.selection import Column, ColumnFormat
from reportgen.ingestion.sources.arrow import ArrowSource, ParquetSource, cast_to_text
from reportgen.ingestion.sources.base import TempFiles
from reportgen.ingestion.sources.partitioned import PartitionedSource
from reportgen.ingestion.tables.duckdb_engine import DuckDBEngine
from reportgen.ingestion.tables.frames import collect_frame
from reportgen.ingestion.tables.memory_engine import MemoryEngine

UNITS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
TIME_ZONES = [None, "UTC", "Asia/Tokyo", "America/New_York", "-03:30"]
TEXTS = st.text("ab01. é", max_size=4)
# 00:30 on 1 February in Tokyo, and 10:30 on 31 January in New York.
INSTANT = datetime(2026, 1, 31, 15, 30, tzinfo=UTC)


def generate_timestamps(unit):
    """Generate integer timestamps in `unit` on, or one unit before, a half hour from 1960 to 2036."""
    half_hours = st.integers(-175_000, 1_170_000) | st.integers(-3650, 24_000).map(lambda day: day * 48)
    return st.builds(
        lambda count, offset: count * 1800 * UNITS_PER_SECOND[unit] + offset, half_hours, st.integers(-1, 0)
    )


def generate_decimals(precision, scale):
    """Generate decimals that fit `precision` and `scale`."""
    return st.integers(1 - 10**precision, 10**precision - 1).map(lambda digits: Decimal(f"{digits}E-{scale}"))


VALUE_STRATEGIES = {
    pa.null(): st.none(),
    pa.bool_(): st.booleans(),
    pa.int8(): st.integers(-128, 127),
    pa.uint32(): st.integers(0, 2**32 - 1),
    pa.int64(): st.integers(-(2**63), 2**63 - 1),
    pa.uint64(): st.integers(0, 2**64 - 1),
    pa.float16(): st.floats(width=16),
    pa.float32(): st.floats(width=32),
    pa.float64(): st.floats(),
    pa.decimal32(5, 2): generate_decimals(5, 2),
    pa.decimal64(12, 9): generate_decimals(12, 9),
    pa.decimal128(38, 0): generate_decimals(38, 0),
    pa.decimal128(38, 18): generate_decimals(38, 18),
    pa.decimal256(50, 20): generate_decimals(50, 20),
    **dict.fromkeys([pa.string(), pa.large_string(), pa.string_view(), pa.dictionary(pa.int8(), pa.string())], TEXTS),
    **dict.fromkeys([pa.binary(), pa.large_binary(), pa.binary_view()], st.binary(max_size=3)),
    **dict.fromkeys([pa.binary(16), pa.uuid()], st.binary(min_size=16, max_size=16)),
    pa.json_(): st.sampled_from(["1", '{"a": 1}']),
    **dict.fromkeys([pa.date32(), pa.date64()], st.dates(date(1900, 1, 1), date(2100, 1, 1))),
    **dict.fromkeys([pa.time32("ms"), pa.time64("ns"), pa.duration("s"), pa.duration("ns")], st.integers(0, 86_399)),
    **{pa.timestamp(unit, zone): generate_timestamps(unit) for unit in UNITS_PER_SECOND for zone in TIME_ZONES},
    pa.list_(pa.string()): st.lists(TEXTS, max_size=2),
    pa.large_list(pa.float32()): st.lists(st.floats(0, 1, width=32), max_size=2),
    pa.map_(pa.string(), pa.int8()): st.dictionaries(TEXTS, st.integers(0, 9), max_size=2),
}


@pytest.fixture(scope="module")
def duckdb_engine():
    with closing(TempFiles()) as temp_files, closing(DuckDBEngine(temp_files)) as engine:
        yield engine


def load_values(engine, sources, *columns):
    """Return the values of each of `columns` in row order, as `InputTable` would interpret them."""
    frame_names = {column: f"value{index}" for index, column in enumerate(columns)}
    table = collect_frame(engine.load_columns(PartitionedSource(sources), frame_names, "row")).sort("row").to_arrow()
    is_text = {column: column.format in (ColumnFormat.TEXT, ColumnFormat.DAY) for column in columns}
    return [
        (cast_to_text(table[name]) if is_text[column] else table[name]).to_pylist()
        for column, name in frame_names.items()
    ]


def write_source(name="p.parquet", **arrays):
    """Write `arrays` and a non-empty column to the Parquet file `name`, and return its source."""
    table = pa.table(arrays)
    pq.write_table(table.append_column("actual", pa.repeat(1, len(table))), name)
    return ParquetSource(name, Path(name), Path(name))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", VALUE_STRATEGIES, ids=str)
@settings(max_examples=max(settings().max_examples // 10, 2))
@given(data=st.data())
def test_engines_load_the_same_values(duckdb_engine, dtype, data):
    values = data.draw(st.lists(VALUE_STRATEGIES[dtype], min_size=20, max_size=20))
    source = write_source(x=pa.array([*values, None], dtype))
    for column_format in (ColumnFormat.TEXT, ColumnFormat.DAY, ColumnFormat.ID, ColumnFormat.NUMBER):
        if pa.types.is_nested(dtype) and column_format is ColumnFormat.NUMBER:
            continue
        column = Column("x", column_format)
        actual, expected = (load_values(engine, [source], column)[0] for engine in (duckdb_engine, MemoryEngine()))
        if pa.types.is_floating(dtype) and column_format is ColumnFormat.ID:
            # The engines format exponents differently (1e-7 and 1e-07), which does not affect the equality of ids.
            actual, expected = (pa.array(ids, pa.string()).cast(dtype).to_pylist() for ids in (actual, expected))
        assert actual == expected, column_format


@pytest.mark.parametrize("unit", UNITS_PER_SECOND)
def test_each_column_and_partition_uses_its_own_time_zone(duckdb_engine, unit):
    tokyo, new_york, utc = (pa.array([INSTANT], pa.timestamp(unit, zone)) for zone in (*TIME_ZONES[2:4], "UTC"))
    sources = [write_source("a.parquet", x=tokyo, y=new_york), write_source("b.parquet", x=utc, y=utc)]
    columns = Column("x", ColumnFormat.DAY), Column("y", ColumnFormat.DAY)
    for engine in (duckdb_engine, MemoryEngine()):
        assert load_values(engine, sources, *columns) == [["2026-02-01", "2026-01-31"], ["2026-01-31", "2026-01-31"]]


def test_categorical_timestamps_keep_their_time_zone(duckdb_engine):
    table = pa.table({"x": pa.array([INSTANT], pa.timestamp("ns", "Asia/Tokyo")).dictionary_encode()})
    assert load_values(duckdb_engine, [ArrowSource("table", table)], Column("x", ColumnFormat.DAY)) == [["2026-02-01"]]


@pytest.mark.parametrize(
    ("ids", "expected_ids"),
    [
        ([b"\xfe", b"\xff", "é".encode()], ["\\xfe", "\\xff", "é"]),
        ([1e22, 2e22, 1e16], ["1e+22", "2e+22", str(10**16)]),
    ],
)
def test_distinct_ids_are_not_merged(duckdb_engine, ids, expected_ids):
    for engine in (duckdb_engine, MemoryEngine()):
        assert load_values(engine, [write_source(x=ids)], Column("x", ColumnFormat.ID)) == [expected_ids]
