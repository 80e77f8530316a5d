"""Recommendations and trend verdicts when the cases, their volume or the model change within one file."""

import re

import numpy as np
import pandas as pd
import pytest
from helpers import get_first_screen_text, get_section_text, simulate_scores
from scipy.special import expit, logit

import reportgen

COSTS = {"cost_miss": 40, "cost_false_alarm": 10}
SEEDS = pytest.mark.parametrize("seed", range(2))


def make_dated_predictions(seed, row_count=30_000, day_count=364, skew=1):
    """Return a table, its day offsets and the generator.

    The scores are calibrated, so with COSTS the optimal threshold is 10 / (10 + 40).
    """
    generator = np.random.default_rng(seed)
    y_true, score = simulate_scores(generator, row_count, 0.1, 2)
    day = (day_count * generator.random(row_count) ** skew).astype(int)
    table = pd.DataFrame(
        {
            "actual": y_true.astype(int),
            "score": score,
            "date": np.datetime64("2025-01-06") + np.asarray(day, "timedelta64[D]"),
        }
    )
    return table, day, generator


def build_dated_report(table, **options):
    return reportgen.build(table, date="date", **options)


def get_trend_verdict(table, **options):
    return build_dated_report(table, brief=True, **options).to_dict()["over_time"]["verdict"]


@pytest.mark.slow
@SEEDS
@pytest.mark.parametrize(("shift", "start", "stop"), [(4, 25, 115), (-2.5, 0, 176), (-5, 25, 55)])
def test_temporary_degradation_does_not_move_the_threshold(seed, shift, start, stop):
    table, day, _ = make_dated_predictions(seed)
    table["score"] = expit(logit(table.score) + shift * ((start < day) & (day <= stop)))
    report = build_dated_report(table, threshold=0.2, **COSTS)
    assert (report.recommendation.action, report.recommendation.threshold) == ("keep", 0.2)
    assert "This advice " in get_first_screen_text(report)


def test_steady_data_excludes_no_period():
    report = build_dated_report(make_dated_predictions(0)[0], **COSTS)
    assert report.recommendation.threshold == pytest.approx(0.2, abs=0.05)
    assert "This advice " not in get_first_screen_text(report) and "an average" not in report.verdict


@pytest.mark.slow
@SEEDS
@pytest.mark.parametrize(("failure_day", "expected"), [(320, "score"), (999, "new")])
def test_challenger_is_recommended_only_if_it_has_not_degraded(seed, failure_day, expected):
    table, day, generator = make_dated_predictions(seed)
    signal = generator.normal(size=len(day)) + 3.2 * table.actual * (day < failure_day)
    table["new"] = expit(3.2 * signal - 3.2**2 / 2 + logit(0.1))
    report = build_dated_report(table, score=["score", "new"], **COSTS)
    assert report.recommendation.model == expected
    assert report.verdict.index(f"“{expected}”") < 15


@SEEDS
@pytest.mark.slow
def test_goal_holds_once_delayed_labels_arrive(seed):
    table, day, generator = make_dated_predictions(seed, day_count=180)
    is_known = (table.score >= 0.5) | (day + generator.exponential(30, len(day)) < 180)
    recommendation = build_dated_report(table.assign(actual=table.actual * is_known), min_recall=0.6).recommendation
    assert (table.score[table.actual == 1] >= recommendation.threshold).mean() >= 0.59


@pytest.mark.slow
@SEEDS
@pytest.mark.parametrize("case", ["baseline", "outlier date", "missing labels", "growth", "higher scores"])
def test_a_capacity_holds_in_the_latest_weeks(seed, case):
    table, day, generator = make_dated_predictions(seed, skew=0.33 if case == "growth" else 1)
    if case == "outlier date":
        table.loc[0, "date"] = pd.Timestamp("2023-01-01")
    if case == "missing labels":
        table["actual"] = table.actual.where(generator.random(len(day)) < 0.5)
    if case == "higher scores":
        table["score"] = expit(logit(table.score) + 1.5 * (day >= 268))
    threshold = build_dated_report(table, capacity="50/week", **COSTS).recommendation.threshold
    assert ((table.score >= threshold) & (day >= 364 - 91)).sum() / 13 == pytest.approx(50, rel=0.12)


@pytest.mark.slow
def test_requirement_constrains_the_threshold_at_the_deployment_prevalence():
    table = make_dated_predictions(0)[0]
    options = {"prevalence": 0.005, "require": "precision>=0.85", "threshold": 0.3}
    is_flagged = table.score >= reportgen.build(table, **options, **COSTS).recommendation.threshold
    true_positives, false_positives = (
        0.005 * is_flagged[table.actual == 1].mean(),
        0.995 * is_flagged[table.actual == 0].mean(),
    )
    assert true_positives / (true_positives + false_positives) >= 0.85


@SEEDS
@pytest.mark.parametrize(("first_day", "missing_rate", "expected"), [(300, 0.7, "worse"), (0, 0.2, "steady")])
def test_surge_in_missing_predictions_is_a_degradation(seed, first_day, missing_rate, expected):
    table, day, generator = make_dated_predictions(seed)
    table["score"] = table.score.mask((day >= first_day) & (generator.random(len(day)) < missing_rate))
    report = build_dated_report(table, require="steady")
    assert (report.to_dict()["over_time"]["verdict"], report.targets_met) == (expected, expected == "steady")


@SEEDS
@pytest.mark.parametrize(("first_day", "expected"), [(268, "worse"), (999, "steady")])
def test_rare_class_recall_drop_and_distant_ordinal_errors_are_degradations(seed, first_day, expected):
    table, day, generator = make_dated_predictions(seed)
    y_true, random_label = generator.choice(list("abc"), (2, len(day)), p=[0.6, 0.38, 0.02])
    y_pred = np.where(generator.random(len(day)) < 0.9, y_true, random_label)
    degraded_y_pred = np.where((day >= first_day) & (y_pred == "c"), "a", y_pred)
    assert get_trend_verdict(table[["date"]].assign(actual=y_true, predicted=degraded_y_pred)) == expected
    true_rank = generator.integers(0, 5, len(day))
    wrong_rank = np.where(day >= first_day, (true_rank + 2) % 5, np.where(true_rank == 4, 3, true_rank + 1))
    ordinal_table = table[["date"]].assign(
        actual=true_rank, predicted=np.where(generator.random(len(day)) < 0.7, true_rank, wrong_rank)
    )
    report = build_dated_report(ordinal_table, class_order="0,1,2,3,4")
    assert (
        "two grades or more off for" in get_first_screen_text(report) and "got worse" in get_first_screen_text(report)
    ) == (expected == "worse")


@pytest.mark.slow
@SEEDS
@pytest.mark.parametrize(("degraded_days", "expected"), [([5, 6, 12, 13], "steady"), ([12, 13], "worse")])
def test_weekly_seasonality_is_not_a_change(seed, degraded_days, expected):
    table, day, _ = make_dated_predictions(seed, day_count=14)
    table["score"] = expit(logit(table.score) - 2 * table.actual * np.isin(day, degraded_days))
    assert get_trend_verdict(table) == expected


@pytest.mark.slow
def test_slice_search_includes_causes_of_alerts_and_excludes_their_effects():
    table, day, generator = make_dated_predictions(0)
    table = table.drop(columns="date").assign(app=generator.choice(["ios", "web"], len(day), p=[0.3, 0.7]))
    reviewed = np.where((table.score >= 0.5) & (generator.random(len(day)) < 0.6), "y", "n")
    assert not reportgen.build(table.assign(reviewed=reviewed), weak_spots=True).to_dict()["weak_spots"]
    table["score"] = table.score.mask(table.app == "ios", generator.uniform(0.95, 1, len(day)))
    assert reportgen.build(table, weak_spots=True).to_dict()["weak_spots"][0]["where"] == {"app": "ios"}


@pytest.mark.parametrize(("repeat_count", "expected_daily_volume"), [(1, 32 / 28), (100, 1100 / 7)])
def test_last_week_sets_the_volume_only_if_significantly_higher(repeat_count, expected_daily_volume):
    day = np.tile([*range(28), 24, 25, 26, 27], repeat_count)
    table = pd.DataFrame(
        {
            "actual": day % 2,
            "predicted": day % 2,
            "date": np.datetime64("2025-01-06") + np.asarray(day, "timedelta64[D]"),
        }
    )
    assert build_dated_report(table).analysis.basis.population.day_count == pytest.approx(
        len(day) / expected_daily_volume
    )


def test_verdict_gives_the_metrics_since_a_change():
    table, day, _ = make_dated_predictions(0)
    table["score"] = expit(logit(table.score) + 1.5 * (day >= 268))
    rows_since_change = table[day >= 268]
    recall, precision = (
        (rows_since_change.score[rows_since_change.actual == 1] >= 0.5).mean(),
        rows_since_change.actual[rows_since_change.score >= 0.5].mean(),
    )
    verdict = build_dated_report(table).verdict
    assert f"catches {recall:.0%} of positive cases, and {precision:.0%} of its alerts" in verdict
    assert "since Oct 2025" in verdict


@SEEDS
@pytest.mark.parametrize(
    ("working_days", "action", "expected"),
    [((0, 330), "keep", "old"), ((0, 999), "switch-model", "new"), ((176, 999), "switch-model", "new")],
)
def test_multiclass_challenger_is_evaluated_on_current_periods(seed, working_days, action, expected):
    table, day, generator = make_dated_predictions(seed)
    y_true, random_label = generator.choice(list("abc"), (2, len(day)))
    champion_labels = np.where(generator.random(len(day)) < 0.7, y_true, random_label)
    challenger_labels = np.where(
        (generator.random(len(day)) < 0.95) & (working_days[0] <= day) & (day < working_days[1]), y_true, random_label
    )
    report = build_dated_report(
        table[["date"]].assign(actual=y_true, old=champion_labels, new=challenger_labels), predicted=["old", "new"]
    )
    assert (report.recommendation.action, report.recommendation.model) == (action, expected)
    assert report.verdict.index(f"“{expected}”") < 15
    # The comparison shows the current periods too: 0.95 + 0.05 / 3 right while it works, and 1 / 3 otherwise.
    challenger_accuracy = int(re.search(r"“new” gets (\d+)%", get_section_text(report, "comparison"))[1])
    assert challenger_accuracy == pytest.approx(96.7 if expected == "new" else 33.3, abs=4)
