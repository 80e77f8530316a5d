"""--history: defects, false and unresolved overlap, small days in stored entries, and stable start dates."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import get_first_screen_text, make_binary_predictions, make_predictions_from_counts, write_file

import reportgen
from reportgen.evaluation.trends import OutcomeSeries, assess_trend
from reportgen.history.result import HistoryDefect
from reportgen.history.row_fingerprints import HashedRows
from reportgen.history.run_trend import assess_run_trend
from reportgen.stats.confusion_matrix import BinaryConfusionMatrix
from reportgen.tasks.registry import TASKS


@pytest.fixture
def build_run(monkeypatch):
    def build(week, table, directory="runs/a", path=None, **options):
        monkeypatch.setenv("SOURCE_DATE_EPOCH", str(1767225600 + int(week * 7 * 86400)))
        if path:
            write_file(table.to_csv(index=False), path)
        return reportgen.build(path or table, history=directory, require="steady", brief=True, **options)

    return build


def make_labels(hit_count):
    """Return shuffled labels with a recall of `hit_count` / 200."""
    return make_predictions_from_counts(hit_count, 40, 200 - hit_count, 760).sample(frac=1, random_state=hit_count)


def get_outcome(report):
    history = report.analysis.history
    assert bool(history.defect_hint) == bool(history.defect)
    assert not (history.defect and report.analysis.requirements[0].met)
    return history.trend.verdict, history.defect


@pytest.mark.parametrize(
    ("content", "defect"), [("{", HistoryDefect.DAMAGED_ENTRY), ('{"format": 2}', HistoryDefect.NEWER_ENTRY)]
)
def test_an_unreadable_entry_is_a_defect_until_it_is_deleted(build_run, content, defect):
    assert get_outcome(build_run(1, make_labels(170))) == ("unclear", None)
    [path] = Path("runs/a").iterdir()
    path.write_text(content)
    with pytest.warns(UserWarning):
        first, second = build_run(2, make_labels(60)), build_run(3, make_labels(61))
    assert [get_outcome(first), get_outcome(second)] == [("unclear", defect), ("steady", defect)]
    assert "cannot confirm" in get_first_screen_text(first) and "first run" not in get_first_screen_text(first)
    path.unlink()
    assert get_outcome(build_run(4, make_labels(62))) == ("steady", None)


def test_runs_are_compared_by_sequence_after_the_clock_goes_back(build_run):
    build_run(10, make_labels(170))
    assert get_outcome(build_run(9.9995, make_labels(171))) == ("steady", None)
    report = build_run(1, make_labels(60))
    assert get_outcome(report) == ("worse", HistoryDefect.CLOCK_REGRESSION)
    assert "one of the dates is wrong" in get_first_screen_text(report)
    assert get_outcome(build_run(2, make_labels(61))) == ("worse", None)


@pytest.mark.parametrize("path", ["p.csv", "p_2026-09-0{}.csv"])
def test_a_renamed_report_continues_its_history(build_run, path):
    build_run(1, make_labels(170), path=path.format(1))
    report = build_run(2, make_labels(60), "runs/b", path.format(2))
    assert get_outcome(report) == ("worse", HistoryDefect.ORPHANED_HISTORY)
    assert "another report name" in get_first_screen_text(report)
    assert get_outcome(build_run(3, make_labels(61), "runs/b", path.format(3))) == ("worse", None)
    assert len(build_run(4, make_labels(62), "runs/c", path.format(4)).analysis.history.runs) == 4


@pytest.mark.parametrize(
    ("first_path", "second_path", "hit_count", "directory"),
    [
        ("store1.csv", "store2.csv", 60, "runs/b"),
        ("p.csv", "p.csv", 170, "runs/b"),
        ("p_2026-01.csv", "p_2026-02.csv", 60, "runs/all-p_2026-02"),
    ],
)
def test_another_report_in_a_sibling_directory_is_a_first_run(build_run, first_path, second_path, hit_count, directory):
    build_run(1, make_labels(170), path=first_path)
    assert get_outcome(build_run(1, make_labels(hit_count), directory, second_path)) == ("unclear", None)


@pytest.mark.parametrize("change", ["copied", "shuffled", "truncated", "labels with an extra column"])
def test_an_old_input_is_recognized_under_another_name(build_run, change):
    old, latest = (make_binary_predictions(600, seed) for seed in (1, 2))
    if "labels" in change:
        old, latest = make_labels(170), make_labels(60)
    build_run(1, old, path="first.csv")
    assert build_run(2, latest, path="second.csv").analysis.history.defect is None
    copies = {"copied": old, "shuffled": old.sample(frac=1, random_state=0), "truncated": old[:-3]}
    report = build_run(3, copies.get(change, old.assign(note="x")), path="third.csv")
    assert get_outcome(report)[1] is HistoryDefect.OLD_INPUT
    assert len(list(Path("runs/a").iterdir())) == 2


def test_equal_counts_alone_do_not_make_an_old_input(build_run):
    for week, table in enumerate([make_labels(170), make_labels(171), make_labels(170).sample(frac=1, random_state=0)]):
        report = build_run(week, table, path="p.csv")
    assert get_outcome(report) == ("steady", None)


def draw_hashed_rows(generator, row_count, kind):
    """Return independent rows. `kind` is the number of decimals in their scores, or describes labels."""
    if isinstance(kind, int):
        return HashedRows(pd.util.hash_array(generator.beta(1, generator.uniform(1, 4), row_count).round(kind)), None)
    labels = (generator.random(row_count) < generator.uniform(0.1, 0.45)).astype(float)
    ids = np.arange(row_count).astype(str).astype(object) if "ids" in kind else None
    return HashedRows(pd.util.hash_array(np.sort(labels) if "sorted" in kind else labels), ids)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [1, 2, 3, 4, "labels", "restarting ids", "sorted with restarting ids"])
def test_distinct_inputs_are_not_called_overlapping(kind):
    generator, false_positive_count = np.random.default_rng(0), 0
    for row_count in [30, 100, 300, 1000, 3000] * 30:
        previous = draw_hashed_rows(generator, row_count, kind).compute_fingerprints()
        current = draw_hashed_rows(generator, int(row_count * generator.uniform(0.7, 1.5)), kind)
        false_positive_count += (
            current.estimate_overlap(previous) > 0 or current.find_new_rows_by_order(previous) is not None
        )
    assert false_positive_count <= 1


@pytest.mark.slow
def test_distinct_files_of_increasing_size_are_not_called_cumulative(build_run):
    for week in range(4):
        report = build_run(week, make_binary_predictions(400 * 2**week, week))
    assert get_outcome(report) == ("steady", None)


@pytest.mark.slow
@pytest.mark.parametrize("new_row_count", [100, 600, 1000])
def test_a_shuffled_rolling_file_is_steady_only_while_it_is_healthy(build_run, new_row_count):
    table, verdicts = make_binary_predictions(2000, separation=3), []
    for week in range(1, 6):
        new_rows = make_binary_predictions(new_row_count, week, separation=3)
        if week > 3:
            new_rows["score"] = np.random.default_rng(week).permutation(new_rows.score)
        table = pd.concat([table[new_row_count:], new_rows]).sample(frac=1, random_state=week)
        verdicts.append(get_outcome(build_run(week, table))[0])
    assert verdicts[1:3] == ["unclear" if new_row_count == 100 else "steady"] * 2
    assert set(verdicts[3:]) <= {"worse", "unclear"}


@pytest.mark.parametrize(
    ("day_sizes", "expected_sizes"),
    [([50, 50, 1], [50, 51]), ([3, 50, 50], [53, 50]), ([4] * 7, [16, 12]), ([9], []), ([10, 10], [10, 10])],
)
def test_stored_days_have_at_least_ten_cases(build_run, day_sizes, expected_sizes):
    dates = np.repeat([f"2026-01-{day + 1:02}" for day in range(len(day_sizes))], day_sizes)
    table = pd.DataFrame({"actual": np.arange(len(dates)) % 2, "predicted": np.arange(len(dates)) % 3 % 2})
    build_run(1, table.assign(date=dates), date="date")
    [path] = Path("runs/a").iterdir()
    stored_days = json.loads(path.read_bytes())["marks"]["last_days"].values()
    assert [sum(counts[key] for key in ("tp", "fp", "fn", "tn")) for counts in stored_days] == expected_sizes


def test_a_stored_day_has_at_least_ten_people(build_run):
    table = make_binary_predictions(600).assign(
        date=np.repeat(["2026-01-01", "2026-01-02"], [570, 30]), patient=np.arange(600).clip(max=570) // 3
    )
    build_run(1, table, date="date", cluster="patient")
    [path] = Path("runs/a").iterdir()
    assert json.loads(path.read_bytes())["marks"]["first_days"] == {"2026-01-02": "2026-01-01"}


@pytest.mark.parametrize("first_row", [0, 120])
def test_new_cases_are_found_although_every_day_is_small(build_run, first_row):
    dates = np.datetime64("2026-01-01") + (np.arange(600) // 4).astype("timedelta64[D]")
    table = make_labels(170)[:600].assign(date=dates)
    build_run(1, table[:402].sample(frac=1, random_state=1), date="date")
    run = build_run(2, table[first_row:].sample(frac=1, random_state=2), date="date").analysis.history.runs[-1]
    truth, predicted = table[402:].to_numpy()[:, :2].T
    assert run.is_incremental
    assert run.metrics["recall"].value == pytest.approx((predicted[truth == 1] == 1).mean())


@pytest.mark.slow
def test_a_change_keeps_the_start_date_with_which_it_was_first_reported():
    generator, metric_set = np.random.default_rng(0), TASKS["binary"].metric_set
    moved_counts = {assess_trend: 0, assess_run_trend: 0}
    for _ in range(6):
        recalls = [0.85] * 6 + list(np.linspace(0.8, 0.55, 6)) + [0.85] * 2
        outcomes = [BinaryConfusionMatrix(tp=tp, fp=50, fn=300 - tp, tn=950) for tp in generator.binomial(300, recalls)]
        labels = [f"2026-01-{day:02}" for day in range(1, 15)]
        for assess in moved_counts:
            trends = [assess(OutcomeSeries(labels[:stop], outcomes[:stop]), metric_set) for stop in range(7, 15)]
            moved_counts[assess] += len({trend.since for trend in trends if trend.since}) != 1
    assert moved_counts[assess_run_trend] == 0 < moved_counts[assess_trend]
