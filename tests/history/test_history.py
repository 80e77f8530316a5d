"""--history: stored entries, setup changes, and the detection of new cases in overlapping inputs."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import (
    get_first_screen_text,
    make_binary_predictions,
    make_predictions_from_counts,
    run_command,
    write_file,
)

import reportgen

WEEK_SECONDS = 7 * 86400
START_TIMESTAMP = 1767225600


def build_in_week(monkeypatch, week, data, **options):
    monkeypatch.setenv("SOURCE_DATE_EPOCH", str(START_TIMESTAMP + (week - 1) * WEEK_SECONDS))
    return reportgen.build(data, history="runs", **options)


@pytest.mark.slow
def test_a_recall_drop_in_week_nine_of_twelve_is_detected(monkeypatch):
    generator, first_screens = np.random.default_rng(0), {}
    for week in range(1, 13):
        true_positive_count, false_positive_count = generator.binomial([300, 2000], [0.8 if week < 9 else 0.6, 0.02])
        report = build_in_week(
            monkeypatch,
            week,
            make_predictions_from_counts(
                true_positive_count, false_positive_count, 300 - true_positive_count, 2000 - false_positive_count
            ),
            brief=week < 12,
        )
        first_screens[week] = get_first_screen_text(report)
    assert "first run" in first_screens[1]
    assert all("no clear change" in first_screens[week] for week in range(2, 9))
    assert all("worse since the run of 26 Feb 2026" in first_screens[week] for week in (9, 10, 11, 12))
    assert len(report.charts()["recall over runs"].to_dict()["layer"]) > 1
    assert [path.stat().st_size < 4000 for path in Path("runs").iterdir()] == [True] * 12


@pytest.mark.slow
def test_the_same_input_and_settings_make_no_second_entry(monkeypatch):
    build_in_week(monkeypatch, 1, make_binary_predictions(seed=1))
    first, repeated = (
        build_in_week(monkeypatch, week, make_binary_predictions(seed=2), title=str(week)) for week in (2, 3)
    )
    assert len(list(Path("runs").iterdir())) == 2
    assert repeated.to_dict()["history"] == first.to_dict()["history"]


@pytest.mark.parametrize(
    ("change", "cause"), [({"threshold": 0.9}, "cut-off"), ({"positive": 0}, "class that it looks for")]
)
@pytest.mark.slow
def test_a_setup_change_is_not_a_performance_change(monkeypatch, change, cause):
    build_in_week(monkeypatch, 1, make_binary_predictions())
    report = build_in_week(monkeypatch, 2, make_binary_predictions(), **change)
    assert report.to_dict()["history"]["verdict"] == "unclear"
    assert f"The {cause} has changed" in get_first_screen_text(report)
    assert "Set-up changed" in report.to_html()


@pytest.mark.slow
def test_an_inferred_threshold_is_a_setup_change_only_if_it_moves(monkeypatch):
    setup_changes = []
    for week, threshold in enumerate([0.3137, 0.3137, 0.6], 1):
        table = make_binary_predictions(seed=week).assign(
            pred=lambda table, threshold=threshold: table.score >= threshold
        )
        setup_changes.append(build_in_week(monkeypatch, week, table).to_dict()["history"]["runs"][-1]["break_before"])
    assert setup_changes == [None, None, "cutoff"]


def test_damaged_and_newer_files_are_reported_and_not_modified(monkeypatch):
    build_in_week(monkeypatch, 1, make_binary_predictions())
    [entry_path] = Path("runs").iterdir()
    files = {
        entry_path: "{ cut sho",
        Path("runs/run-next.json"): json.dumps({"format": 2}),
        Path("runs/notes.txt"): "mine",
    }
    for path, text in files.items():
        write_file(text, path)
    with pytest.warns(UserWarning) as warning_records:
        screen = get_first_screen_text(build_in_week(monkeypatch, 2, make_binary_predictions()))
    assert len(warning_records) == 2
    assert f"{entry_path.name} is damaged" in screen and "run-next.json is from a newer" in screen
    assert {path: path.read_text() for path in files} == files


@pytest.mark.slow
def test_a_new_filter_is_a_setup_change_and_repeated_input_is_reported(monkeypatch):
    table = make_binary_predictions().assign(g=["x", "y"] * 1000)
    build_in_week(monkeypatch, 1, table, where="g=x")
    assert "The choice of rows has changed" in get_first_screen_text(build_in_week(monkeypatch, 2, table, where="g=y"))
    assert "same data as in the run of 1 Jan 2026" in get_first_screen_text(
        build_in_week(monkeypatch, 3, table, where="g=x")
    )


@pytest.mark.slow
def test_a_new_champion_is_a_setup_change_and_the_original_series_resumes(monkeypatch):
    verdicts = []
    for week, names in enumerate([["score", "old"]] * 2 + [["old", "score"], ["score", "old"]], 1):
        table = make_binary_predictions(seed=week).assign(old=lambda table: table.score**3)
        verdicts.append(build_in_week(monkeypatch, week, table, score=names).to_dict()["history"]["verdict"])
    assert verdicts == ["unclear", "steady", "unclear", "steady"]


def test_a_run_is_recorded_only_once_its_report_is_written():
    write_file(make_binary_predictions().to_csv(index=False))
    write_file("", "file")
    assert run_command("build p.csv --history runs -o file/r.json").exit_code == 1
    assert not Path("runs").exists()
    assert run_command("build p.csv --history runs -o r.json").exit_code == 0
    assert len(list(Path("runs").iterdir())) == 1


def make_weekly_cases(week, columns):
    """Return the `columns` of the cases of `week`. Recall drops from week 6 on."""
    table = make_binary_predictions(1500, seed=week)
    table["score"] *= np.where(table.actual & (week >= 6), 0.6, 1)
    numbers = week * 1500 + np.arange(1500)
    table = table.assign(
        predicted=(table.score >= 0.5).astype(int),
        id=numbers,
        restarting_id=np.arange(1500),
        order_id=[f"{number * 2654435761 % 2**32:x}" for number in numbers],
        date=np.datetime64("2026-01-01") + np.asarray(numbers * 7 // 1500 + (numbers % 1500 > 1400), "timedelta64[D]"),
        born=np.datetime64("1990-01-01")
        + np.asarray(np.random.default_rng(week).integers(0, 20 + week, 1500), "timedelta64[D]"),
    )
    return table[["actual", *columns]]


def run_six_weeks(monkeypatch, columns, window, row_order, **options):
    """Run six weeks on inputs of the last `window` weeks. Return the last report, and the recall of week 6."""
    weeks = [make_weekly_cases(week, columns) for week in range(1, 7)]
    for week in range(1, 7):
        parts = weeks[:week][-window:]
        table = pd.concat(parts[::-1] if row_order == "newest first" else parts)
        report = build_in_week(
            monkeypatch, week, table.sample(frac=1, random_state=week) if row_order == "shuffled" else table, **options
        )
    last_positives = weeks[-1][weeks[-1].actual == 1]
    return report, (last_positives.score >= 0.5 if "score" in columns else last_positives.predicted).mean()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("columns", "window", "row_order", "options"),
    [
        (["predicted"], 1, "in order", {}),
        (["predicted", "restarting_id"], 1, "in order", {}),
        (["predicted", "born"], 1, "in order", {"date": "born"}),
        (["predicted"], 9, "in order", {}),
        (["predicted"], 3, "in order", {}),
        (["predicted"], 3, "newest first", {}),
        (["predicted", "date"], 9, "shuffled", {"date": "date"}),
        (["predicted", "date"], 3, "shuffled", {"date": "date", "engine": "duckdb"}),
        (["predicted", "id"], 3, "shuffled", {}),
        (["predicted", "order_id"], 9, "shuffled", {}),
        (["score"], 9, "shuffled", {"engine": "duckdb"}),
    ],
)
def test_each_run_is_assessed_on_its_new_cases(monkeypatch, columns, window, row_order, options):
    report, recall = run_six_weeks(monkeypatch, columns, window, row_order, **options)
    history = report.to_dict()["history"]
    assert (history["verdict"], history["since"]) == ("worse", "2026-02-05")
    assert history["runs"][-1]["metrics"]["recall"]["value"] == pytest.approx(recall)
    assert history["runs"][-1]["is_part_of_file"] == (window > 1)


@pytest.mark.slow
@pytest.mark.parametrize(("columns", "window"), [(["predicted", "order_id"], 3), (["predicted"], 9)])
def test_unresolved_overlap_gives_no_verdict(monkeypatch, columns, window):
    report, _ = run_six_weeks(monkeypatch, columns, window, "shuffled")
    assert report.to_dict()["history"]["verdict"] == "unclear"
    assert "that earlier runs counted" in get_first_screen_text(report)


def test_a_file_added_to_a_directory_is_detected_by_file_hashes(monkeypatch):
    monkeypatch.setattr("reportgen.history.new_cases.MAX_FINGERPRINTED_ROWS", 10)
    for week in (1, 2):
        write_file(
            make_predictions_from_counts(100 - 40 * week, 10, 40 * week, 200).to_csv(index=False), f"parts/{week}.csv"
        )
        runs = build_in_week(monkeypatch, week, "parts").to_dict()["history"]["runs"]
    assert [run["metrics"]["recall"]["value"] for run in runs] == [0.6, 0.2]


def test_a_corrected_file_replaces_the_last_run(monkeypatch):
    weeks = [make_predictions_from_counts(240, 40, 60, 700, date=f"2026-01-{day:02}") for day in (1, 8, 15)]
    corrupted = make_predictions_from_counts(30, 40, 270, 700, date="2026-01-15")
    files = [weeks[:1], weeks[:2], [*weeks[:2], corrupted], weeks]
    histories = [
        build_in_week(monkeypatch, week, pd.concat(parts).sample(frac=1, random_state=week), date="date").to_dict()[
            "history"
        ]
        for week, parts in enumerate(files, 1)
    ]
    assert [(history["verdict"], len(history["runs"])) for history in histories[2:]] == [("worse", 3), ("steady", 3)]


@pytest.mark.slow
def test_a_rescored_test_set_is_assessed_on_all_its_rows(monkeypatch):
    table = make_binary_predictions(3000).assign(
        id=range(3000), date=np.datetime64("2025-01-01") + np.asarray(np.arange(3000) % 90, "timedelta64[D]")
    )
    for week, power in enumerate([1, 1.01, 0.99, 2.5], 1):
        repeated = table.assign(score=table.score ** np.where(table.actual, power, 1 + week / 1000))
        history = build_in_week(monkeypatch, week, repeated, date="date").to_dict()["history"]
    assert (history["verdict"], [run["is_part_of_file"] for run in history["runs"]]) == ("worse", [False] * 4)


def get_verdict_in_week(monkeypatch, week, *tables):
    report = build_in_week(monkeypatch, week, pd.concat(tables), brief=True, checked="all")
    return report.to_dict()["history"]["verdict"], len(report.analysis.history.runs)


@pytest.mark.slow
def test_a_corrected_file_replaces_one_run_and_its_counts(monkeypatch):
    first, second, third = (make_binary_predictions(600, seed, separation=3) for seed in range(3))
    get_verdict_in_week(monkeypatch, 1, first)
    assert get_verdict_in_week(monkeypatch, 2, first, second.assign(actual=1 - second.actual)) == ("worse", 2)
    assert get_verdict_in_week(monkeypatch, 3, first, second) == ("steady", 2)
    assert get_verdict_in_week(monkeypatch, 4, first, second, third.assign(actual=1 - third.actual)) == ("worse", 3)


def test_a_rolling_file_sorted_by_group_is_not_assessed_on_its_last_group(monkeypatch):
    for week in (1, 2):
        parts = [make_binary_predictions(300, shop + offset) for shop in (10, 20) for offset in range(week, week + 3)]
        history = build_in_week(monkeypatch, week, pd.concat(parts), brief=True).analysis.history
    assert history.has_shared_cases and not history.runs[-1].is_incremental
