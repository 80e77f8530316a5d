"""Parsing of the --date column."""

import pandas as pd
import pytest
from helpers import build_model_result, get_error_message, write_file

import reportgen


def make_dated_table(*dates):
    return pd.DataFrame({"label": 1, "pred": 1, "day": pd.Series(list(dates))})


def get_daily_periods(*dates, **options):
    return list(build_model_result(make_dated_table(*dates), date="day", period="day", **options)["periods"])


@pytest.mark.parametrize(
    "dates",
    [
        ("2026-01-25", "2026-02-03"),
        ("2026/1/25 23:59", "2026/2/3 00:00"),
        ("25/01/2026", "03/02/2026"),
        ("1/25/26 11:30 PM", "2/3/26 1:05 AM"),
        ("25.01.2026", " 3.2.2026 "),
        ("25 Jan 2026", "February 3, 2026"),
        ("25-Jan-26", "03-Feb-26"),
        ("2026-01-25", "03 Feb 2026"),
        ("Sun 25/01/2026", "10:00 03/02/2026"),
        (2026012510, 2026020323),
        (pd.Period("2026-01-25"), pd.Period("2026-02-03")),
        ("20260125", "20260203"),
        (46047, 46056.75),
        (1769342400, 1770120000),
        (1769342400000, 1770120000000),
        ("2026-01-25T23:30:00-05:00", "2026-02-03T00:30:00-05:00"),
        ("2026-01-24T23:30:00-05:00", "2026-02-03T10:00:00Z"),
        ("2026-01-25T00:00:00+01:00", "2026-02-03T00:00:00+02:00"),
        (pd.Timestamp("2026-01-25 00:10", tz="Asia/Tokyo"), pd.Timestamp("2026-02-03 23:50", tz="Asia/Tokyo")),
    ],
)
def test_date_formats_are_inferred(dates):
    assert get_daily_periods(*dates) == ["2026-01-25", "2026-02-03"]


def test_day_and_month_are_never_guessed():
    assert "--date-format" in get_error_message(make_dated_table("03/01/2026", "05/02/2026"), date="day")
    assert "year first or last" in get_error_message(make_dated_table("26-01-15", "26-02-20"), date="day")
    assert "month first" in get_error_message(make_dated_table("25/01/2026", "01/26/2026"), date="day")
    assert get_daily_periods("03/01/2026", "05/02/2026", date_format="%m/%d/%Y") == ["2026-03-01", "2026-05-02"]
    assert get_daily_periods("03/01/2026 10:00", date_format="%d/%m/%Y %H:%M") == ["2026-01-03"]


@pytest.mark.parametrize("text", ["soon", "2026-02-30", "March", "today", "31/02/2026", "7"])
def test_invalid_date_error_names_the_row(text):
    assert f"row 2: '{text}'" in get_error_message(make_dated_table("2026-01-25", text), date="day")


def test_rows_without_a_date_still_count_overall():
    report = reportgen.build(make_dated_table("2026-01-25", "", "NA"), date="day")
    assert report.to_dict()["data"]["rows_used"] == 3
    assert report.analysis.evaluation.data.dates.undated_count == 2


@pytest.mark.parametrize(
    ("program", "numbers"), [("sas", (24131, 24140)), ("r", (20478, 20487)), ("spss", (13988678400, 13989456000))]
)
def test_serial_dates_with_other_epochs_require_a_date_format(program, numbers):
    assert "--date-format" in get_error_message(make_dated_table(*numbers), date="day")
    assert get_daily_periods(*numbers, date_format=program) == ["2026-01-25", "2026-02-03"]


def test_two_digit_years_are_never_guessed():
    assert "--date-format" in get_error_message(make_dated_table("26/01/13", "26/01/14", "26/01/15"), date="day")
    assert get_daily_periods("26/01/13", date_format="%y/%m/%d") == ["2026-01-13"]


@pytest.mark.parametrize("name", ["p.csv", "p.jsonl"])
def test_daylight_saving_time_keeps_the_local_date(name):
    rows = make_dated_table("2026-01-31T21:00:00-05:00", "2026-03-31T21:00:00-04:00")
    text = rows.to_csv(index=False) if name == "p.csv" else rows.to_json(orient="records", lines=True)
    assert list(build_model_result(write_file(text, name), date="day", period="month")["periods"]) == [
        "2026-01",
        "2026-03",
    ]


@pytest.mark.parametrize(
    "text",
    ["Sat Jan 31 23:30:00 2026", "Sat Jan 31 23:30:00 EST 2026", "Sat Jan 31 23:30:00 -0500 2026", "23:30 31/01/2026"],
)
def test_time_before_the_year_keeps_the_local_date(text):
    assert list(build_model_result(f"actual,score,at\n1,0.9,{text}\n0,0.1,{text}\n", date="at")["periods"]) == [
        "2026-01-31"
    ]


def test_a_two_digit_year_is_in_the_nearer_century():
    assert get_daily_periods("25/01/98", "26/01/98") == ["1998-01-25", "1998-01-26"]


def test_placeholder_date_on_an_unlabeled_row_adds_no_periods():
    table = make_dated_table("2026-01-01", "2026-01-02", "2099-12-31").assign(label=[1, 1, None])
    assert list(build_model_result(table, date="day", period="day")["periods"]) == ["2026-01-01", "2026-01-02"]


def test_invalid_date_with_an_inner_time_error_names_the_line():
    text = "label,pred,day\n1,1,Thu Jan 01 09:30:00 2026\n0,0,Thu Jan 41 09:30:00 2026\n"
    assert "line 3: 'Thu Jan 41 09:30:00 2026'" in get_error_message(write_file(text), date="day")
