"""What a change is attributed to: the model, the mix, delayed labels or run-to-run variation."""

import numpy as np
import pandas as pd
import pytest
from helpers import get_section_text, make_predictions_from_counts, simulate_scores
from scipy.special import expit, logit
from scipy.stats import norm

import reportgen
from reportgen.evaluation.binary_result import BINARY_METRIC_SET
from reportgen.evaluation.drift import add_prediction_drift
from reportgen.evaluation.mix_shift import Stratification
from reportgen.evaluation.trends import OutcomeSeries, assess_trend
from reportgen.stats.confusion_matrix import BinaryConfusionMatrix
from reportgen.stats.curves import PredictionDistribution
from reportgen.stats.standardization import StratifiedProportions

START_DATE = np.datetime64("2026-01-01")


def draw_counts(generator, case_count, base_rate, recall, false_positive_rate):
    positive_count = generator.binomial(case_count, base_rate)
    negative_count = case_count - positive_count
    tp, fp = generator.binomial(positive_count, recall), generator.binomial(negative_count, false_positive_rate)
    return BinaryConfusionMatrix(tp, fp, positive_count - tp, negative_count - fp)


def assess_counts(counts, stratifications=()):
    series = OutcomeSeries(list(map(str, range(len(counts)))), counts, stratifications=stratifications)
    distributions = [
        PredictionDistribution(item.total, item.predicted_positive_count / item.total, ()) for item in counts
    ]
    return add_prediction_drift(assess_trend(series, BINARY_METRIC_SET), series, distributions)


def simulate_stable_trend(generator, point_count, case_count, base_rate, recall, probit_deviation):
    recalls = norm.cdf(generator.normal(norm.ppf(recall), probit_deviation, point_count))
    return assess_counts([draw_counts(generator, case_count, base_rate, value, 0.03) for value in recalls])


def simulate_stratified_trend(generator, case_count, hard_shares, recall_factor):
    """Simulate 12 periods. In the last 4, the hard group's share changes and recall is scaled by `recall_factor`."""
    rows = [
        [
            draw_counts(generator, round(case_count * share), 0.1, recall * (recall_factor if is_late else 1), rate)
            for share, recall, rate in ((1 - hard_shares[is_late], 0.85, 0.02), (hard_shares[is_late], 0.45, 0.05))
        ]
        for is_late in [False] * 8 + [True] * 4
    ]
    pooled = [easy + hard for easy, hard in rows]
    cells = [cell for row in rows for cell in row]
    return assess_counts(pooled, [Stratification("channel", ("easy", "hard"), cells, pooled)])


def make_dated_predictions(row_count=12_000, base_rate=0.2):
    generator = np.random.default_rng(0)
    y_true, score = simulate_scores(generator, row_count, base_rate, 2)
    day = generator.integers(0, 365, row_count)
    return (
        pd.DataFrame({"actual": y_true.astype(int), "score": score, "date": START_DATE + day.astype("timedelta64[D]")}),
        day,
        generator,
    )


def make_monthly_channels(early_counts, late_counts):
    return pd.concat(
        make_predictions_from_counts(*counts, channel=channel, date=f"2026-0{month}-01")
        for month in range(1, 9)
        for channel, counts in (early_counts if month < 6 else late_counts).items()
    )


def list_finding_codes(report):
    return [finding.code for finding in report.analysis.findings]


def test_decomposition_matches_hand_arithmetic():
    # The rates are 0.9 and 0.5, then 0.8 and 0.4. The shares are 0.8 and 0.2, then 0.3 and 0.7.
    table = StratifiedProportions(np.array([[72.0, 10], [24, 28]]), np.array([[80.0, 20], [30, 70]]))
    parts = table.decompose_change(np.array([False, True]), np.array([True, False]))
    assert (parts.reference_rate, parts.mix_effect, parts.within_effect) == pytest.approx((0.82, -0.2, -0.1))
    assert parts.grown_stratum_index == 1


def test_standardized_rate_is_constant_under_a_pure_mix_shift():
    table = StratifiedProportions(np.array([[720.0, 100], [270, 350]]), np.array([[800.0, 200], [300, 700]]))
    assert [rate.value for rate in table.standardize_rates()] == pytest.approx([0.55 * 0.9 + 0.45 * 0.5] * 2, abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case_count", "hard_shares", "recall_factor", "expected"),
    [
        (2_000, (0.15, 0.65), 1, ("steady", True, False)),
        (30_000, (0.7, 0.3), 1, ("steady", True, False)),
        (3_000, (0.75, 0.1), 0.7, ("worse", True, True)),
        (30_000, (0.6, 0.2), 0.8, ("worse", True, True)),
        (3_000, (0.2, 0.6), 0.7, ("worse", False, True)),
        (2_000, (0.4, 0.4), 0.7, ("worse", False, True)),
        (2_000, (0.4, 0.4), 1, ("steady", False, False)),
        (3_000, (0, 0.6), 1, ("worse", False, True)),
    ],
)
def test_mix_shift_is_separated_from_degradation(case_count, hard_shares, recall_factor, expected):
    generator = np.random.default_rng(1)
    trends = [simulate_stratified_trend(generator, case_count, hard_shares, recall_factor) for _ in range(20)]
    results = [(trend.verdict, trend.mix_shift is not None, trend.needs_attention) for trend in trends]
    assert results.count(expected) >= 18


def test_pure_mix_shift_passes_steady_and_names_the_group():
    table = make_monthly_channels(
        {"store": (360, 40, 40, 760), "app": (50, 10, 50, 190)},
        {"store": (90, 10, 10, 190), "app": (200, 40, 200, 760)},
    )
    report = reportgen.build(table, date="date", by="channel", require="steady")
    assert report.targets_met
    assert "mix-shift" in list_finding_codes(report)
    assert not report.analysis.recommendation.excluded_periods
    text = get_section_text(report, "periods")
    assert "From Jun 2026 on, it caught 870 of 1,500" in text
    assert "app”, which accounts for that change." in text


def test_hidden_degradation_is_reported_like_for_like():
    # Pooled recall is 58% throughout.
    table = make_monthly_channels(
        {"store": (90, 10, 10, 190), "app": (200, 40, 200, 760)},
        {"store": (270, 40, 130, 760), "app": (20, 10, 80, 190)},
    )
    report = reportgen.build(table, date="date", by="channel")
    assert [report.to_dict()["over_time"][key] for key in ("verdict", "since")] == ["worse", "2026-06"]
    assert "on a like-for-like basis" in get_section_text(report, "periods")


@pytest.mark.parametrize(("late_accuracy_factor", "expected"), [(1, "steady"), (0.75, "worse")])
def test_class_mix_shift_is_separated_from_degradation(late_accuracy_factor, expected):
    generator = np.random.default_rng(2)
    day = generator.integers(0, 365, 9_000)
    is_late = day >= 273
    actual = np.where(is_late & (generator.random(len(day)) < 0.4), 0, generator.integers(0, 4, len(day)))
    recall = np.where(actual == 0, 0.5, 0.9) * np.where(is_late, late_accuracy_factor, 1)
    predicted = np.where(generator.random(len(day)) < recall, actual, (actual + 1) % 4)
    names = np.array(["billing", "login", "refund", "shipping"])
    table = pd.DataFrame(
        {"actual": names[actual], "predicted": names[predicted], "date": START_DATE + day.astype("timedelta64[D]")}
    )
    report = reportgen.build(table, date="date")
    assert report.to_dict()["over_time"]["verdict"] == expected
    assert ("The mix of classes moved toward" in get_section_text(report, "periods")) == (expected == "steady")


@pytest.mark.slow
@pytest.mark.parametrize("options", [(100, 0.3, 0.75, 0), (2_000, 0.1, 0.8, 0.1), (20_000, 0.05, 0.55, 0.15)])
def test_stable_model_is_steady_over_two_to_four_runs(options):
    generator = np.random.default_rng(3)
    trends = [simulate_stable_trend(generator, run_count, *options) for run_count in (2, 3, 4) * 70]
    assert np.mean([trend.verdict != "steady" for trend in trends]) <= 0.05


@pytest.mark.slow
def test_healthy_year_of_any_size_passes():
    generator = np.random.default_rng(4)
    trends = [simulate_stable_trend(generator, 12, size, 0.1, 0.75, 0.05) for size in (30, 200, 2_000, 50_000) * 40]
    assert np.mean([trend.needs_attention or trend.label_delay is not None for trend in trends]) < 0.04


@pytest.mark.parametrize(("case_count", "recalls"), [(600, (0.85, 0.3)), (3_000, (0.8, 0.5))])
def test_large_fall_is_detected_in_the_second_run(case_count, recalls):
    generator = np.random.default_rng(5)
    series = ([draw_counts(generator, case_count, 0.1, recall, 0.03) for recall in recalls] for _ in range(30))
    assert sum(assess_counts(counts).verdict == "worse" for counts in series) >= 28


def test_one_change_has_one_start_date():
    counts = [BinaryConfusionMatrix(800, 200, 200, 8800)] * 6 + [BinaryConfusionMatrix(400, 500, 600, 8500)]
    trend = assess_counts(counts + [BinaryConfusionMatrix(400, 1800, 600, 7200)] * 5)
    assert [item.since for item in (*trend.changes, *trend.drifts)] == ["6"] * 3


def test_base_rate_change_explains_drift():
    trend = assess_counts(
        [BinaryConfusionMatrix(400, 190, 100, 9310)] * 8 + [BinaryConfusionMatrix(1200, 170, 300, 8330)] * 4
    )
    assert trend.drifts
    assert not trend.needs_attention


@pytest.mark.parametrize("improvement", [0, 2])
@pytest.mark.parametrize("collapse", [0, 6])
def test_score_collapse_inside_outcome_delay_is_unexplained(improvement, collapse):
    table, day, _ = make_dated_predictions()
    table["score"] = expit(logit(table.score) + improvement * table.actual * (day >= 120) - collapse * (day >= 320))
    trend = reportgen.build(table, date="date", outcome_delay=90).analysis.evaluation.champion.breakdowns.trend
    assert trend.verdict == ("better" if improvement else "steady")
    assert trend.has_unexplained_drift == bool(collapse)


@pytest.mark.parametrize(("logit_offset", "expected"), [(0, False), (1.5, True), (-1.5, True)])
@pytest.mark.slow
def test_label_delay_neither_causes_nor_hides_miscalibration(logit_offset, expected):
    table, day, generator = make_dated_predictions(30_000)
    table["actual"] *= generator.lognormal(np.log(60), 0.6, len(day)) < 365 - day
    report = reportgen.build(table.assign(score=expit(logit(table.score) + logit_offset)), date="date")
    assert "outcomes-still-arriving" in list_finding_codes(report)
    assert ("miscalibrated" in list_finding_codes(report)) == expected
    assert ("No. Its scores differ" in get_section_text(report, "calibration")) == expected


def test_series_with_no_positive_case_is_steady():
    counts = [BinaryConfusionMatrix(0, fp, 0, 1000 - fp) for fp in (50, 50, 50, 50)]
    assert assess_counts(counts).verdict == "steady"
    assert assess_counts([*counts, BinaryConfusionMatrix(0, 400, 0, 600)]).verdict == "worse"
