"""Parameter types, value conversion and read-only transactions, against a real Postgres server on loopback."""

import csv
from pathlib import Path

import pytest
import servers
import sqlalchemy
from helpers import build_model_result, get_confusion_counts, get_error_message, write_file

from reportgen.ingestion.sources.database import run_query
from reportgen.ingestion.sources.database_values import format_rows

pytestmark = [pytest.mark.xdist_group("servers"), pytest.mark.slow]

# The tests run on 2026-05-28.
SETUP_SQL = """
create sequence counter;
create table cases (actual int, score numeric(12, 9), ts timestamp);
insert into cases values (1, 0.9, '2026-05-26 23:59'), (0, 0, '2026-05-27 00:00'), (1, 0.4, '2026-05-27 12:00'),
    (0, 0.6, '2026-05-28 01:00'), (1, 1, '2026-05-28 02:00');
"""


@pytest.fixture(scope="module")
def database_url():
    with servers.run_postgres() as url:
        with sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool).begin() as connection:
            connection.exec_driver_sql(SETUP_SQL)
        yield url


def fetch_rows(query, database_url):
    """Return the data rows of the CSV file that `query` produces."""
    run_query(write_file(query, "q.sql"), database_url, Path("out.csv"))
    return list(csv.reader(Path("out.csv").read_text().splitlines()))[1:]


@pytest.mark.parametrize(
    ("condition", "expected_count"),
    [
        ("ts >= '{yesterday:%Y-%m-%d 00:00}'", 4),
        ("ts >= {yesterday:%Y-%m-%d 06:00}", 3),
        ("ts >= '{yesterday:%Y-%m-%d 00:00}'::timestamp + interval '1 day'", 2),
        ("ts >= timestamp '{yesterday:%Y-%m-%d 06:00}'", 3),
        ("ts >= DATE '{yesterday}'", 4),
        ("ts::date = {date} - 1", 2),
        ("to_char(ts, 'YYYYMMDD')::int = {date:%Y%m%d}", 2),
        ("to_char(ts, 'YYYYMMDD') = {date:%Y%m%d}", 2),
        ("ts::text like {date:%Y-%m-%d%%}", 2),
        ("concat('d', {date:%d}) = 'd28'", 5),
        ("{date:%d'%m} = '28''05' and '{date:%d''%m}' = '28''05'", 5),
    ],
)
def test_placeholder_type_is_inferred_from_its_context(database_url, condition, expected_count):
    assert fetch_rows(f"select count(*) from cases where {condition}", database_url) == [[str(expected_count)]]


@pytest.mark.parametrize("array_type", ["numeric[]", "float8[]", "real[]"])
def test_array_of_probabilities_is_a_vector(database_url, array_type):
    query = write_file(f"select actual, array[1 - score, score]::{array_type} as probability from cases", "q.sql")
    assert get_confusion_counts(build_model_result(query, database=database_url)) == (2, 1, 1, 1)


@pytest.mark.parametrize(
    ("expression", "expected_text"),
    [
        ("'infinity'::timestamp", "infinity"),
        ("'-infinity'::timestamptz", "-infinity"),
        ("'infinity'::date", "infinity"),
        ("'0044-03-15 BC'::date", "0044-03-15 BC"),
        ("'10000-01-01'::date", "10000-01-01"),
        ("'24:00'::time", "24:00:00"),
        ("array['infinity'::date]", "['infinity']"),
        ("tsrange('2026-01-01', 'infinity')", "[2026-01-01 00:00:00, infinity)"),
        ("'2026-01-31 00:30'::timestamp", "2026-01-31 00:30:00"),
        ("'\\x00ff'::bytea", "\\x00ff"),
        ("'cat'::bytea", "cat"),
        ("array['a', 'b,c']", "['a', 'b,c']"),
    ],
)
def test_value_is_written_as_text(database_url, expression, expected_text):
    assert fetch_rows(f"select {expression}", database_url) == [[expected_text]]


def test_infinity_is_an_error_only_in_the_date_column(database_url):
    query = write_file("select actual, score, 'infinity'::timestamp as valid_to from cases", "q.sql")
    assert get_confusion_counts(build_model_result(query, database=database_url)) == (2, 1, 1, 1)
    assert "'infinity'" in get_error_message(query, database=database_url, date="valid_to")


def test_psycopg2_memoryview_is_formatted_by_content():
    assert list(format_rows([(memoryview(b"\xff"), [memoryview(b"a")], 1)])) == [["\\xff", "['a']", 1]]


def test_query_cannot_advance_a_sequence(database_url):
    query = write_file("select *, nextval('counter') from cases", "q.sql")
    assert "read-only transaction" in get_error_message(query, database=database_url)
    assert fetch_rows("select is_called from counter", database_url) == [["False"]]
