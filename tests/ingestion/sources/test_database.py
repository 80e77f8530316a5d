"""SQL queries as input, against a SQLite database."""

import sqlite3
import tracemalloc
from contextlib import closing
from pathlib import Path

import pytest
from helpers import build_json_result, get_confusion_counts, get_error_message, run_command, write_file

from reportgen.ingestion.sources.database import run_query

DATABASE_URL = "sqlite:///cases.db"


@pytest.fixture(autouse=True)
def sqlite_database(isolated_directory):
    """Create cases.db with four rows in the table `cases`."""
    rows = [
        (1, 1, "2026-05-27", "007"),
        (0, 0.25, "2026-05-27", 'a,"b\n'),
        (1, 0.4, "2026-05-27", "7"),
        (0, None, "2026-05-28", ""),
    ]
    with closing(sqlite3.connect("cases.db")) as connection, connection:
        connection.execute("create table cases (actual, score, day, code)")
        connection.executemany("insert into cases values (?, ?, ?, ?)", rows)


def test_date_placeholders_are_bound_and_text_values_are_unchanged():
    query = write_file(
        "select * from cases where day = {yesterday} and {date:%Y:%m} = '2026:05' and ':x' != '{day}'", "q.sql"
    )
    result = build_json_result(query, database=DATABASE_URL)
    assert (get_confusion_counts(result["models"][0]), result["data"]["source"]) == ((1, 0, 1, 1), "q.sql")
    assert build_json_result(query, database=DATABASE_URL, where="code=007", positive=1)["data"]["rows_used"] == 1


def test_sqlite_path_is_relative_to_the_config_file():
    write_file("select * from cases", "jobs/q.sql")
    Path("cases.db").rename("jobs/cases.db")
    write_file(f'[reports.a]\ninput = "q.sql"\nbrief = true\ndatabase = "{DATABASE_URL}"', "jobs/r.toml")
    assert run_command("batch jobs/r.toml").exit_code == 0


def test_nothing_is_committed():
    assert "readonly" in get_error_message(write_file("delete from cases", "q.sql"), database=DATABASE_URL)
    assert (
        build_json_result(write_file("select * from cases", "q.sql"), database=DATABASE_URL)["data"]["rows_read"] == 4
    )


@pytest.mark.parametrize(
    ("database_url", "expected_text"),
    [
        (None, "REPORTGEN_DATABASE_URL"),
        ("sqlite:///absent.db", "no database file"),
        ("s3cret", "should look like"),
        ("nosuch://user:s3cret@127.0.0.1/x", "no driver for 'nosuch'"),
        ("mysql+pymysql://user:s3cret@127.0.0.1/x", "package 'pymysql'"),
        ("nosuch://user:s3cret@s3cret@127.0.0.1/x", "write an @"),
    ],
)
def test_invalid_url_error_omits_the_password(database_url, expected_text):
    message = get_error_message(write_file("select 1", "q.sql"), database=database_url)
    assert expected_text in message and "s3cret" not in message and not Path("absent.db").exists()


def test_database_option_requires_a_query():
    assert "ends in .sql" in get_error_message("actual,score\n1,0.9\n", database=DATABASE_URL)


def test_peak_memory_is_independent_of_row_count(monkeypatch):
    monkeypatch.setattr("reportgen.ingestion.sources.database._BATCH_SIZE", 500)
    peak_bytes = []
    for row_count in (10, 2000, 20_000):
        query = f"with recursive n(i) as (select 1 union all select i + 1 from n where i < {row_count}) select i from n"
        tracemalloc.start()
        run_query(write_file(query, "q.sql"), DATABASE_URL, Path("out.csv"))
        peak_bytes.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peak_bytes[2] < peak_bytes[1] * 2


@pytest.mark.parametrize(
    "query", ["drop table cases", "with x as (select 1) delete from cases returning actual, score"]
)
def test_sqlite_is_never_written_to(query):
    assert "readonly" in get_error_message(write_file(query, "q.sql"), database=DATABASE_URL)
    assert (
        build_json_result(write_file("select * from cases", "q.sql"), database=DATABASE_URL)["data"]["rows_read"] == 4
    )


def test_placeholder_inside_a_string_is_rejected_and_the_suggested_fix_works():
    assert "placeholder's format" in get_error_message(
        write_file("select * from cases where day >= '{yesterday} 00:00'", "q.sql"), database=DATABASE_URL
    )
    query = write_file("select * from cases where day || ' 00:00' = {yesterday:%Y-%m-%d 00:00}", "q.sql")
    assert build_json_result(query, database=DATABASE_URL)["data"]["rows_read"] == 3


def test_invalid_driver_parameter_is_an_option_error():
    assert "does not accept" in get_error_message(
        write_file("select * from cases", "q.sql"), database=f"{DATABASE_URL}?timeout=abc"
    )


def test_row_order_does_not_change_the_history_entry():
    for order in ("asc", "desc"):
        build_json_result(
            write_file(f"select * from cases order by score {order}", "q.sql"), database=DATABASE_URL, history="runs"
        )
    assert len(list(Path("runs").iterdir())) == 1
