"""The detection rate and false positive rate of each trend verdict, by simulation."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
from helpers import (
    build_json_result,
    get_error_message,
    get_finding_codes,
    get_first_screen_text,
    get_section_text,
    make_binary_predictions,
    make_predictions_from_counts,
    run_command,
    simulate_scores,
    write_file,
)
from scipy.special import expit, logit
from scipy.stats import norm

import reportgen
from reportgen.evaluation.binary_result import BINARY_METRIC_SET
from reportgen.evaluation.trends import OutcomeSeries, assess_trend
from reportgen.stats.change_points import detect_change_points
from reportgen.stats.confusion_matrix import BinaryConfusionMatrix
from reportgen.stats.intervals import Proportion

START_DATE = np.datetime64("2026-01-01")


def simulate_period_counts(generator, recalls, false_positive_rates=0.02, positive_count=200, negative_count=4000):
    parameters = np.broadcast_arrays(recalls, false_positive_rates, positive_count)
    sizes = generator.poisson(parameters[2])
    period_counts = zip(
        generator.binomial(sizes, parameters[0]), generator.binomial(negative_count, parameters[1]), sizes, strict=True
    )
    return [BinaryConfusionMatrix(tp, fp, size - tp, negative_count - fp) for tp, fp, size in period_counts]


def get_trend_verdict(counts):
    trend = assess_trend(OutcomeSeries(list(map(str, range(len(counts)))), counts), BINARY_METRIC_SET)
    return trend.verdict.value, trend.since


@pytest.mark.slow
@pytest.mark.parametrize(
    ("series_options", "expected"),
    [
        ({"recalls": [0.8] * 12}, ("steady", None)),
        ({"recalls": [0.83] * 6 + [0.27] * 6}, ("worse", "6")),
        ({"recalls": [0.8, 0.2] + [0.8] * 6 + [0.55] * 4}, ("worse", "8")),
        ({"recalls": 0.8, "false_positive_rates": [0.02] * 9 + [0.05] * 3}, ("worse", "9")),
        ({"recalls": [0.8] * 5 + [0.5] * 3 + [0.8] * 3}, ("recovered", "5")),
        ({"recalls": [0.5] * 8 + [0.8] * 4, "false_positive_rates": [0.03] * 8 + [0.02] * 4}, ("better", "8")),
        ({"recalls": [0.8] * 8 + [0.62] * 4, "false_positive_rates": [0.03] * 8 + [0.01] * 4}, ("traded", "8")),
        ({"recalls": [0.8] * 8 + [0.1] * 4, "false_positive_rates": [0.02] * 8 + [0.002] * 4}, ("worse", "8")),
        ({"recalls": 0.8, "positive_count": [200] * 9 + [100] * 3}, ("steady", None)),
    ],
)
def test_each_verdict_and_its_date(series_options, expected):
    generator = np.random.default_rng(1)
    assert (
        Counter(get_trend_verdict(simulate_period_counts(generator, **series_options)) for _ in range(60))[expected]
        >= 52
    )


def test_continuing_decline_is_dated_from_its_start():
    generator = np.random.default_rng(1)
    verdict_counts = Counter(
        get_trend_verdict(simulate_period_counts(generator, [0.8] * 6 + [0.62, 0.5, 0.4], positive_count=400))
        for _ in range(60)
    )
    assert verdict_counts["worse", "6"] >= 45
    assert verdict_counts["worse", "5"] + verdict_counts["worse", "6"] >= 57


@pytest.mark.slow
def test_overdispersion_in_large_weeks_is_steady():
    generator = np.random.default_rng(2)
    weekly_series = (
        simulate_period_counts(generator, norm.cdf(generator.normal(0, 0.16, 30)), positive_count=5000)
        for _ in range(40)
    )
    assert Counter(get_trend_verdict(counts)[0] for counts in weekly_series)["steady"] >= 37


@pytest.mark.slow
def test_steady_year_of_weekly_runs_has_few_false_alarms():
    generator, alarm_count = np.random.default_rng(3), 0
    for _ in range(15):
        weekly_counts = simulate_period_counts(generator, [0.8] * 52)
        alarm_count += any(get_trend_verdict(weekly_counts[:week])[0] in ("worse", "traded") for week in range(2, 53))
    assert alarm_count <= 3


@pytest.mark.parametrize("weeks_before", [4, 30])
@pytest.mark.slow
def test_15_point_drop_on_200_positives_is_detected_within_three_runs(weeks_before):
    generator = np.random.default_rng(4)
    weekly_series = [simulate_period_counts(generator, [0.8] * weeks_before + [0.65] * 3) for _ in range(60)]
    assert (
        sum(
            any(get_trend_verdict(counts[: weeks_before + run_count])[0] == "worse" for run_count in (1, 2, 3))
            for counts in weekly_series
        )
        >= 54
    )


def test_degenerate_series_has_no_change_point():
    assert detect_change_points([None, Proportion(0.5, 100), None]).ongoing is None
    assert detect_change_points([Proportion(0, 100)] * 5).ongoing is None


def make_year_of_predictions(seed, row_count=60_000):
    generator = np.random.default_rng(seed)
    y_true, score = simulate_scores(generator, row_count, 0.05, 2.5)
    day = generator.integers(0, 365, row_count)
    return (
        pd.DataFrame(
            {"actual": y_true.astype(int), "score": score, "date": START_DATE + np.asarray(day, "timedelta64[D]")}
        ),
        day,
        generator,
    )


def make_delayed_labels(seed, are_alerts_labeled_immediately, is_pending_label_missing=False):
    table, day, generator = make_year_of_predictions(seed)
    is_known = (generator.exponential(30, len(day)) < 365 - day) | (
        are_alerts_labeled_immediately & (table.score >= 0.5)
    )
    return table.assign(actual=table.actual.where(is_known, np.nan if is_pending_label_missing else 0))


@pytest.mark.slow
def test_drop_is_reported_from_its_start_and_changes_the_recommendation():
    table, day, _ = make_year_of_predictions(0)
    table["score"] = expit(logit(table.score) - 2.5 * table.actual * (day >= 181))
    report, positives_since_drop = (
        reportgen.build(table, date="date", require="steady"),
        table[(day >= 181) & (table.actual == 1)],
    )
    assert report.to_dict()["over_time"]["since"] == "2026-07"
    assert (
        f"From Jul 2026 on, it caught {(positives_since_drop.score >= 0.5).sum()} of {len(positives_since_drop):,}"
        in get_first_screen_text(report)
    )
    assert (report.recommendation.action, report.targets_met) == ("check-data", False)
    # A threshold tuned on both halves of the year would not meet min_recall on new cases.
    tuned = reportgen.build(table, date="date", min_recall=0.6, cost_miss=50, cost_false_alarm=1)
    assert (tuned.recommendation.action, tuned.recommendation.threshold) == ("check-data", 0.5)
    assert "Advised" not in tuned.to_html()


@pytest.mark.slow
@pytest.mark.parametrize("delay_options", [(False, False), (True, False), (True, True)])
def test_label_delay_is_reported_and_not_attributed_to_the_model(delay_options):
    results = [build_json_result(make_delayed_labels(seed, *delay_options), date="date") for seed in range(5)]
    assert not {result["over_time"]["verdict"] for result in results} & {"worse", "better", "traded"}
    assert all("outcomes-still-arriving" in str(result["findings"]) for result in results)
    assert "truth-only-for-alerts" not in str(results)


@pytest.mark.slow
def test_real_prevalence_drop_is_not_label_delay():
    for seed in range(5):
        table, day, generator = make_year_of_predictions(seed)
        table = table[(table.actual == 0) | (day < 300) | (generator.random(len(day)) < 0.4)]
        assert "outcomes-still-arriving" not in get_finding_codes(table, date="date")


def test_label_delay_cannot_satisfy_a_requirement():
    months = [make_predictions_from_counts(680, 200, 320, 8800, date=f"2026-0{month}-01") for month in (1, 2, 3)]
    table = pd.concat([*months, make_predictions_from_counts(680, 200, 0, 9120, date="2026-04-01")])
    report = reportgen.build(table, date="date", require="recall>=0.7")
    assert not report.targets_met
    assert report.to_dict()["requirements"][0]["value"] == 0.68
    mature_result = build_json_result(table, date="date", require="recall>=0.7", outcome_delay=30)
    assert (mature_result["requirements"][0]["value"], mature_result["over_time"]["verdict"]) == (0.68, "steady")


@pytest.mark.parametrize("engine", ["memory", "duckdb"])
def test_outcome_delay_counts_from_the_newest_date_labeled_or_not(engine):
    text = "actual,score,date\n1,0.9,2026-01-01\n0,0.2,2026-01-07\n1,0.2,2026-01-08\n,0.7,2026-01-10\n1,0.1,\n"
    report = reportgen.build(write_file(text), date="date", outcome_delay=3, engine=engine)
    result = report.to_dict()
    assert result["models"][0]["counts"] == {"tp": 1, "fp": 0, "fn": 1, "tn": 1}
    assert [result["data"][key] for key in ("rows_read", "rows_used", "left_out")] == [5, 3, {}]
    assert report.analysis.evaluation.data.provenance.immature_row_count == 2
    assert "excludes all rows" in get_error_message(text, date="date", outcome_delay=10, engine=engine)


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["memory", "duckdb"])
def test_drift_detection_requires_no_labels(engine):
    table, day, _ = make_year_of_predictions(1, 20_000)
    table["actual"] = table.actual.where(day < 304)
    assert "outputs-moved" not in get_finding_codes(table, date="date", engine=engine)
    table["score"] = expit(logit(table.score) + 1.5 * (day >= 304))
    report, positive_rate = reportgen.build(table, date="date", engine=engine), (table.score[day >= 304] >= 0.5).mean()
    text = get_section_text(report, "periods")
    assert f"From Nov 2026 on, it flagged {positive_rate:.0%}" in text
    assert "From Nov 2026 on, its scores were higher than before." in text
    median_score = report.analysis.evaluation.champion.breakdowns.prediction_distributions["2026-12"].get_quantile(0.5)
    assert median_score == pytest.approx(table.score[day >= 334].median(), rel=0.05)


def test_empty_period_is_a_gap_in_charts():
    table = make_binary_predictions(900).assign(date=np.repeat(["2026-01-05", "2026-02-05", "2026-04-05"], 300))
    report = reportgen.build(table, date="date", period="month")
    charts = {figure.name: figure.chart for figure in report.document.figures}
    assert charts["volume"].lines[0].y == (300, 300, 0, 300)
    assert [line.x for line in charts["recall over time"].lines] == [(0, 1), (3,)]
    assert "no cases for one month: Mar 2026" in get_section_text(report, "periods")


def test_require_steady_sets_the_exit_code():
    for true_positive_count, expected_exit_code in ((400, 0), (200, 3)):
        months = (
            make_predictions_from_counts(400, 50, 100, 450, date="2026-01-01"),
            make_predictions_from_counts(true_positive_count, 50, 500 - true_positive_count, 450, date="2026-03-01"),
        )
        write_file(pd.concat(months).to_csv(index=False))
        assert run_command("build p.csv --date date --require steady -o r.json").exit_code == expected_exit_code
    assert "needs --date or --history" in get_error_message(make_binary_predictions(), require="steady")


@pytest.mark.parametrize("runs_before", [1, 2, 3])
@pytest.mark.parametrize("true_positive_count", [0, 10, 60, 120])
def test_larger_drop_never_gets_a_milder_verdict(runs_before, true_positive_count):
    assert (
        get_trend_verdict(
            [BinaryConfusionMatrix(209, 26, 14, 351)] * runs_before
            + [BinaryConfusionMatrix(true_positive_count, 26, 223 - true_positive_count, 351)]
        )[0]
        == "worse"
    )
