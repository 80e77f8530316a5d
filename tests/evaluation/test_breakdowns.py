"""Results by group, by period and by model."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import (
    build_json_result,
    build_model_result,
    get_confusion_counts,
    get_finding_codes,
    get_first_screen_text,
    get_metric_value,
    get_section_text,
    make_binary_predictions,
    make_multiclass_predictions,
    make_predictions_from_counts,
    write_file,
)

import reportgen
from reportgen.recommendation.result import ComparisonResult


def make_breakdown_predictions(seed, row_count=1500):
    generator, table = np.random.default_rng([seed, 1]), make_binary_predictions(row_count, seed)
    return table.assign(
        predicted=(table.pop("score") >= 0.5).astype(int),
        region=generator.choice(list("abcde"), row_count, p=[0.5, 0.3, 0.1, 0.07, 0.03]),
        plan=generator.choice(["x", "y"], row_count),
        day=np.datetime64("2026-01-01") + np.asarray(generator.integers(0, 240, row_count), "timedelta64[D]"),
    )


@pytest.mark.slow
def test_disparity_and_trend_false_positive_rates_are_low():
    breakdowns = [
        reportgen.build(
            make_breakdown_predictions(seed), by=["region", "plan"], date="day"
        ).analysis.evaluation.champion.breakdowns
        for seed in range(100)
    ]
    rates = np.mean(
        [
            (bool(breakdown.subgroup_analysis.disparities), breakdown.trend.verdict != "steady")
            for breakdown in breakdowns
        ],
        axis=0,
    )
    print(rates)
    assert max(rates) <= 0.05


@pytest.mark.slow
def test_equal_models_rarely_have_a_winner():
    has_winner = []
    for seed in range(100):
        generator = np.random.default_rng(seed)
        y_true = generator.random(300) < 0.3
        shared_signal = generator.normal(size=300) + 1.5 * y_true
        scores = {name: shared_signal + generator.normal(size=300) for name in "ab"}
        selection = reportgen.build(truth=y_true, score=scores, threshold=1).analysis.basis.model_selection
        has_winner.append(selection.result is not ComparisonResult.INCONCLUSIVE)
    print(np.mean(has_winner))
    assert np.mean(has_winner) <= 0.07


def test_injected_disparity_is_reported_in_counts():
    table = pd.concat(
        [
            make_predictions_from_counts(54, 6, 6, 54, region="North"),
            make_predictions_from_counts(54, 30, 6, 30, region="South"),
        ]
    )
    text = get_section_text(reportgen.build(table, by="region"), "groups")
    assert "Where region is “South”, it wrongly flags 30 of 60 negative cases (50%), against 10% elsewhere." in text


def test_injected_drop_in_latest_month_is_detected():
    table = make_breakdown_predictions(0, 4000)
    table.loc[(table.day >= "2026-08-01") & (table.index % 2 == 0), "predicted"] = 0
    report = reportgen.build(table, date="day")
    assert report.to_dict()["over_time"]["since"] == "2026-08"
    assert get_section_text(report, "periods").startswith("Yes, since Aug 2026.")
    assert report.analysis.evaluation.data.dates.partial_periods == ("2026-08",)


def test_gradual_decline_is_detected():
    months = [
        make_predictions_from_counts(530 - 15 * index, 40, 470 + 15 * index, 960, day=f"2026-{index + 1:02}-01")
        for index in range(12)
    ]
    assert build_json_result(pd.concat(months), date="day")["over_time"]["verdict"] == "worse"


def test_base_rate_shift_is_not_attributed_to_the_model():
    table = pd.concat(
        [
            make_predictions_from_counts(400, 50, 100, 450, day="2026-01-01"),
            make_predictions_from_counts(80, 90, 20, 810, day="2026-06-01"),
        ]
    )
    assert "no clear sign that the model treats them differently" in get_section_text(
        reportgen.build(table, date="day"), "periods"
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("small_groups", "expected_pooled"),
    [(["secret"] * 3, {"large + (other)": 43}), (["secret"] * 6 + ["hidden"] * 5, {"large": 40, "(other)": 11})],
)
def test_small_groups_are_anonymous_and_leave_no_remainder(small_groups, expected_pooled):
    names = ["large"] * 40 + ["Middle"] * 12 + [""] * 15 + small_groups
    report = reportgen.build(make_binary_predictions(len(names)).assign(g=names), by="g")
    groups = report.to_dict()["models"][0]["groups"]["g"]
    sizes = {name: sum(get_confusion_counts(group)) for name, group in groups.items()}
    assert sizes == {"Middle": 12, "(empty)": 15, **expected_pooled}
    assert "secret" not in report.to_html() + report.to_json()


def test_group_spellings_are_merged_and_na_is_a_group():
    table = make_binary_predictions(60).assign(g=["North", "north ", "North", "NA"] * 15)
    assert list(build_model_result(table.to_csv(index=False), by="g")["groups"]["g"]) == ["North", "NA"]


def test_numeric_groups_are_binned_and_long_tail_is_pooled():
    table = make_binary_predictions(4000).assign(
        age=np.arange(4000) % 100, shop=[f"shop {row % 200}" for row in range(4000)]
    )
    groups = build_model_result(table, by=["age", "shop"])["groups"]
    assert list(groups["age"]) == ["under 20", "20 to under 40", "40 to under 60", "60 to under 80", "80 or more"]
    assert {sum(get_confusion_counts(group)) for group in groups["age"].values()} == {800}
    assert (len(groups["shop"]), sum(get_confusion_counts(groups["shop"]["(other)"]))) == (51, 3000)


@pytest.mark.parametrize(
    ("day_count", "expected_first_period"),
    [(20, "2026-01-01"), (100, "2026-W01"), (400, "2026-01"), (2000, "2026-Q1"), (5000, "2026")],
)
def test_period_depends_on_date_span(day_count, expected_first_period):
    table = make_binary_predictions(200).assign(
        day=np.datetime64("2026-01-01") + np.asarray(np.linspace(0, day_count, 200).astype(int), "timedelta64[D]")
    )
    assert next(iter(build_model_result(table, date="day")["periods"])) == expected_first_period


def test_comparison_verdict_names_the_better_model():
    table = make_binary_predictions(3000)
    table["old"] = (table.score + np.random.default_rng(1).normal(0, 0.3, 3000)).clip(0, 1)
    report = reportgen.build(table, score=["old", "score"])
    assert report.verdict == "The model “score” catches more positive cases than “old”, for the same effort."
    assert "The rest of this report is about “score”" in get_first_screen_text(report)
    operating_points = report.analysis.basis.model_selection.operating_points
    assert operating_points["score"].counts.tp == table.nlargest((table.old >= 0.5).sum(), "score").actual.sum()


def test_stacked_models_are_matched_by_id():
    text = "id,arm,gold,pred\n1,a,x,x\n2,a,y,x\n3,a,z,x\n3,b,z,z\n2,b,y,y\n1,b,x,y\n4,b,x,x\n"
    report = reportgen.build(write_file(text), model_column="arm", id="id")
    result = report.to_dict()
    assert [get_metric_value(model_result, "accuracy") for model_result in result["models"]] == pytest.approx(
        [1 / 3, 2 / 3]
    )
    assert report.analysis.evaluation.comparisons[0].discordant_counts == (1, 2)
    assert (result["data"]["rows_used"], result["data"]["left_out"]) == (6, {"not_in_every_model": 1})


def test_positive_option_makes_multiclass_one_vs_rest():
    table = make_multiclass_predictions()
    result = build_json_result(table, positive="b")
    assert result["data"]["class_counts"] == {"b": (table.truth == "b").sum(), "not b": (table.truth != "b").sum()}
    assert result["models"][0]["counts"]["tp"] == ((table.truth == "b") & (table.prob_b >= 0.5)).sum()


def test_coverage_point_accepts_only_confident_predictions():
    text = "truth,pred,confidence\na,a,0.95\nb,b,0.9\nc,a,0.92\na,b,0.4\nc,c,0.6\n"
    detail = reportgen.build(write_file(text)).analysis.evaluation.champion.detail
    point = next(point for point in detail.selective_classification.sample_points if point.min_confidence == 0.9)
    assert (point.coverage, point.accuracy.value) == pytest.approx((3 / 5, 2 / 3))


def test_the_result_is_strict_json():
    text = reportgen.build(make_predictions_from_counts(0, 0, 0, 5)).to_json()
    assert json.loads(text, parse_constant=pytest.fail)["models"][0]["metrics"]["recall"]["reason"]


def make_segment_predictions(seed, prevalences=(0.04, 0.12), separations=(2.5, 2.5), row_count=10_000):
    generator = np.random.default_rng(seed)
    is_new = generator.random(row_count) < 0.5
    y_true = generator.random(row_count) < np.where(is_new, *prevalences)
    is_predicted_positive = generator.normal(size=row_count) + np.where(is_new, *separations) * y_true > 1.7
    return pd.DataFrame(
        {"segment": np.where(is_new, "new", "old"), "actual": y_true, "predicted": is_predicted_positive}
    )


@pytest.mark.slow
def test_disparity_explained_by_base_rates_is_descriptive():
    codes_by_seed = [get_finding_codes(make_segment_predictions(seed), by="segment") for seed in range(60)]
    print(np.mean(["group-gap" in finding_codes for finding_codes in codes_by_seed]))
    assert sum("group-gap" in finding_codes for finding_codes in codes_by_seed) <= 4
    # With about 200 positives in one segment, equivalent recall is shown in about two runs of three.
    assert sum("groups-differ" in finding_codes for finding_codes in codes_by_seed) >= 34
    assert all(
        "group-gap" in get_finding_codes(make_segment_predictions(seed, separations=(1.8, 2.5)), by="segment")
        for seed in range(10)
    )


@pytest.mark.parametrize(("region_effect", "expected_columns"), [(0, {"channel"}), (0.8, {"channel", "region"})])
def test_one_column_can_explain_disparity_in_another(region_effect, expected_columns):
    generator = np.random.default_rng(0)
    is_south, y_true = generator.random((2, 20_000)) < [[0.5], [0.3]]
    is_phone = generator.random(20_000) < np.where(is_south, 0.7, 0.2)
    is_predicted_positive = (
        generator.normal(size=20_000) + y_true * (2.5 - 1.2 * is_phone - region_effect * is_south) > 1.5
    )
    table = pd.DataFrame({"actual": y_true, "predicted": is_predicted_positive})
    table = table.assign(region=np.where(is_south, "south", "north"), channel=np.where(is_phone, "phone", "web"))
    report = reportgen.build(table, by=["region", "channel"])
    disparities = report.analysis.evaluation.champion.breakdowns.subgroup_analysis.disparities
    assert {disparity.column for disparity in disparities if disparity.metric == "recall"} == expected_columns
    assert ("But that comes from channel" in get_section_text(report, "groups")) == (not region_effect)
