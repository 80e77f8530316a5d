"""No breakdown describes, or lets a reader compute, a cell of fewer than 10 cases or clusters."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

import reportgen
from reportgen.aggregation.suppression import CellSizes, merge_adjacent_cells
from tests.helpers import (
    build_model_result,
    get_confusion_counts,
    get_error_message,
    get_section_text,
    make_binary_predictions,
    write_file,
)


def make_table(**columns):
    return make_binary_predictions(len(next(iter(columns.values())))).assign(**columns)


def repeat_labels(**counts):
    return [label for label, count in counts.items() for _ in range(count)]


def make_days(daily_counts, undated_count=0):
    days = pd.date_range("2026-01-01", periods=len(daily_counts)).strftime("%Y-%m-%d")
    return [*np.repeat(days, daily_counts), *[None] * undated_count]


def get_sizes(slices):
    return {label: sum(get_confusion_counts(result)) for label, result in slices.items()}


def merge_counts(case_counts):
    sizes = CellSizes(np.array(case_counts, float), np.empty((len(case_counts), 0), np.int64), 0)
    return [sum(case_counts[a:b]) for a, b in pairwise(merge_adjacent_cells(sizes, range(len(case_counts) + 1)))]


@pytest.mark.parametrize(
    ("case_counts", "expected"),
    [
        ([10, 0, 10], [10, 0, 10]),
        ([1, 20, 30], [21, 30]),
        ([20, 30, 1], [20, 31]),
        ([20, 1, 2, 30], [23, 30]),
        ([20, 0, 0, 1, 30], [20, 0, 0, 31]),
        ([4, 4, 4, 4, 4, 4, 4], [12, 16]),
        ([20, 3, 0, 0], [23, 0, 0]),
    ],
)
def test_small_cells_merge_with_the_nearer_neighbor(case_counts, expected):
    assert merge_counts(case_counts) == expected


def test_merged_cells_keep_every_case_and_reach_the_minimum():
    generator = np.random.default_rng(0)
    for _ in range(300):
        case_counts = [*generator.choice([0, 1, 3, 9, 10, 40], generator.integers(1, 15)).tolist(), 9, 1]
        merged_counts = merge_counts(case_counts)
        assert sum(merged_counts) == sum(case_counts)
        assert not any(0 < count < 10 for count in merged_counts)


@pytest.mark.parametrize(
    ("counts", "reference", "expected"),
    [
        ({"a": 40, "b": 20, "c": 10}, None, {"a": 40, "b": 20, "c": 10}),
        ({"a": 40, "b": 20, "secret": 9}, None, {"b": 20, "a + (other)": 49}),
        ({"a": 40, "b": 20, "secret": 1}, "site=a", {"a": 40, "b + (other)": 21}),
        ({"a": 40, "secret": 1}, "site=a", {"a + (other)": 41}),
    ],
)
def test_small_group_is_not_the_total_minus_the_others(counts, reference, expected):
    report = reportgen.build(make_table(site=repeat_labels(**counts)), by="site", reference=reference)
    assert get_sizes(report.to_dict()["models"][0]["groups"]["site"]) == expected
    assert "secret" not in report.to_json() + get_section_text(report, "groups")


def test_crossed_group_is_not_its_parent_minus_its_siblings():
    table = make_table(
        site=repeat_labels(north=76, south=96, east=60),
        ward=repeat_labels(a=40, b=30, c=6) + repeat_labels(a=50, b=40, c=6) + repeat_labels(a=35, b=25),
    )
    crossed_alone, *_ = build_model_result(table, by="site+ward")["groups"].values()
    assert sorted(get_sizes(crossed_alone).values()) == [12, 25, 30, 35, 40, 40, 50]
    sites, crossed = build_model_result(table, by=["site", "site+ward"])["groups"].values()
    assert get_sizes(sites) == {"south": 96, "north": 76, "east": 60}
    assert sorted(get_sizes(crossed).values()) == [25, 35, 40, 50, 30 + 6 + 40 + 6]


@pytest.mark.parametrize("engine", ["memory", "duckdb"])
@pytest.mark.parametrize(
    ("patient_count", "expected"),
    [(1, {"b": 100, "a + (other)": 220}), (9, {"b": 100, "a + (other)": 220}), (10, {"a": 200, "b": 100, "c": 20})],
)
def test_group_needs_ten_clusters(patient_count, expected, engine):
    patients = [*(np.arange(300) // 2), *(1000 + np.arange(20) % patient_count)]
    table = make_table(site=repeat_labels(a=200, b=100, c=20), patient=patients)
    result = build_model_result(write_file(table.to_csv(index=False)), by="site", cluster="patient", engine=engine)
    assert get_sizes(result["groups"]["site"]) == expected


def test_small_groups_with_the_same_clusters_are_not_a_large_group():
    table = make_table(site=repeat_labels(a=60, b=40, c=12, d=12), patient=[*range(100), *[200, 201, 202] * 8])
    groups = build_model_result(table, by="site", cluster="patient")["groups"]["site"]
    assert get_sizes(groups) == {"b": 40, "a + (other)": 84}
    assert "10 cases in 10 clusters" in get_error_message(table, by="site", cluster="patient", reference="site=c")


@pytest.mark.parametrize(
    ("daily_counts", "undated_count", "expected"),
    [
        ([30, 10, 20], 0, {"2026-01-01": 30, "2026-01-02": 10, "2026-01-03": 20}),
        ([30, 1, 20], 0, {"2026-01-01": 31, "2026-01-03": 20}),
        ([30, 20], 9, {"2026-01-01": 39, "2026-01-02": 20}),
        ([30, 20], 10, {"2026-01-01": 30, "2026-01-02": 20}),
        ([2, 2], 30, {"2026-01-01": 34}),
        ([4, 5], 0, {"2026-01-01": 4, "2026-01-02": 5}),
    ],
)
def test_periods_and_undated_rows_reach_the_minimum(daily_counts, undated_count, expected):
    periods = build_model_result(make_table(day=make_days(daily_counts, undated_count)), date="day")["periods"]
    assert get_sizes(periods) == expected


def test_period_of_one_cluster_is_merged_and_marked():
    table = make_table(day=make_days([30, 20, 30], 1), patient=[*range(30), *[99] * 20, *range(31)])
    first, second = build_model_result(table, date="day", cluster="patient")["periods"].values()
    assert (sum(get_confusion_counts(first)), first["last_period"], first["includes_undated"]) == (
        51,
        "2026-01-02",
        True,
    )
    assert set(second) == {"counts", "metrics"}


def test_period_with_few_unlabeled_rows_is_merged():
    table = make_table(day=make_days([30, 30, 2]))
    periods = build_model_result(table.assign(actual=table.actual.where(table.index < 60)), date="day")["periods"]
    assert periods["2026-01-02"]["last_period"] == "2026-01-03"


@pytest.mark.parametrize(("has_collapse", "expected"), [(True, "worse"), (False, "steady")])
def test_trend_is_assessed_when_every_day_is_small(has_collapse, expected):
    table = make_binary_predictions(720, separation=3).assign(day=make_days([8] * 90))
    if has_collapse:
        table.loc[480:, "score"] /= 10
    assert reportgen.build(table, date="day", period="day").to_dict()["over_time"]["verdict"] == expected


@pytest.mark.parametrize(("patient_count", "expected_spot_count"), [(9, 0), (100, 1)])
def test_weak_spot_needs_ten_clusters(patient_count, expected_spot_count):
    table = make_binary_predictions(2000, separation=3).assign(
        device=repeat_labels(old=200, new=1800), patient=[*(np.arange(200) % patient_count), *range(200, 2000)]
    )
    table.loc[:199, "score"] = np.where(table.actual[:200], 0.1, table.score[:200])
    spots = reportgen.build(table, weak_spots=True, cluster="patient").to_dict()["weak_spots"]
    assert len(spots) == expected_spot_count
