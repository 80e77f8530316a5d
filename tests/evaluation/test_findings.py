"""Each finding, on inputs on either side of its rule."""

import numpy as np
import pandas as pd
import pytest
from helpers import (
    build_json_result,
    get_finding_codes,
    get_first_screen_text,
    get_section_text,
    make_binary_predictions,
    make_multiclass_predictions,
    make_predictions_from_counts,
)

import reportgen


def make_separable_predictions(positive_count, negative_count=200):
    return pd.DataFrame(
        {
            "actual": [1] * positive_count + [0] * negative_count,
            "score": [0.9] * positive_count + [0.1] * negative_count,
        }
    )


def make_two_group_predictions(column, first_counts, second_counts, names=("a", "b")):
    return pd.concat(
        [
            make_predictions_from_counts(*first_counts, **{column: names[0]}),
            make_predictions_from_counts(*second_counts, **{column: names[1]}),
        ]
    )


VALID_PREDICTIONS, MONTHS = make_binary_predictions(), ("2026-01-15", "2026-02-15")
CASES = {
    "one-class": (make_predictions_from_counts(0, 3, 0, 9), make_predictions_from_counts(1, 3, 0, 9), {}),
    "nothing-flagged": (make_predictions_from_counts(0, 0, 5, 9), make_predictions_from_counts(0, 1, 5, 9), {}),
    "scores-reversed": (
        VALID_PREDICTIONS.assign(score=1 - VALID_PREDICTIONS.score),
        make_binary_predictions(separation=0.01),
        {},
    ),
    "no-better-than-guessing": (
        make_predictions_from_counts(52, 48, 48, 52),
        make_predictions_from_counts(65, 35, 35, 65),
        {},
    ),
    "too-good-to-be-true": (make_separable_predictions(30), make_separable_predictions(29), {}),
    "accuracy-misleads": (make_predictions_from_counts(15, 5, 5, 75), make_predictions_from_counts(16, 5, 5, 74), {}),
    "few-positives": (make_predictions_from_counts(60, 9, 9, 20), make_predictions_from_counts(60, 9, 9, 21), {}),
    "cutoff-chosen-here": (VALID_PREDICTIONS.assign(score=VALID_PREDICTIONS.score * 10), VALID_PREDICTIONS, {}),
    "rows-left-out": (
        VALID_PREDICTIONS.assign(score=VALID_PREDICTIONS.score.where(VALID_PREDICTIONS.index > 0)),
        VALID_PREDICTIONS,
        {},
    ),
    "repeated-ids": (
        VALID_PREDICTIONS.assign(ID=VALID_PREDICTIONS.index.map(lambda row: max(row, 1))),
        VALID_PREDICTIONS.assign(ID=VALID_PREDICTIONS.index),
        {},
    ),
    "goal-out-of-reach": (make_separable_predictions(40), make_separable_predictions(30), {"capacity": 30}),
    "miscalibrated": (VALID_PREDICTIONS.assign(score=VALID_PREDICTIONS.score**0.4), VALID_PREDICTIONS, {}),
    "group-gap": (
        make_two_group_predictions("g", (54, 6, 6, 54), (24, 6, 36, 54)),
        make_two_group_predictions("g", (12, 3, 3, 12), (10, 3, 5, 12)),
        {"by": "g"},
    ),
    "changed-over-time": (
        make_two_group_predictions("day", (54, 6, 6, 54), (24, 6, 36, 54), MONTHS),
        make_two_group_predictions("day", (54, 6, 6, 54), (52, 6, 8, 54), MONTHS),
        {"date": "day"},
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("code", CASES)
def test_finding_fires_only_when_its_rule_applies(code):
    firing_table, non_firing_table, options = CASES[code]
    assert code in get_finding_codes(firing_table, **options)
    assert code not in get_finding_codes(non_firing_table, **options)


def test_valid_model_has_no_findings():
    assert get_finding_codes(VALID_PREDICTIONS) == []
    assert get_finding_codes(make_multiclass_predictions(sharpness=2)) == []


def test_leakage_finding_requires_roc_auc_of_0_999():
    # Each top-ranked negative lowers ROC AUC by 1 / 2,000.
    def make_top_ranked_negatives(negative_count):
        table = make_separable_predictions(50, 2000)
        table.loc[50 : 49 + negative_count, "score"] = 0.95
        return table

    assert "too-good-to-be-true" in get_finding_codes(make_top_ranked_negatives(1))
    assert "too-good-to-be-true" not in get_finding_codes(make_top_ranked_negatives(3))


def test_significant_but_negligible_differences_are_not_findings():
    table = pd.DataFrame({"actual": [1, 1, 0, 0] * 2, "predicted": [1, 0, 1, 0] * 2, "g": list("aaaabbbb")})
    table["n"] = [800_000, 200_000, 100_000, 900_000, 780_000, 220_000, 100_000, 900_000]
    assert "group-gap" not in get_finding_codes(table, count="n", by="g")
    large_table = make_binary_predictions(200_000)
    assert "miscalibrated" not in get_finding_codes(large_table.assign(score=large_table.score * 0.96))


def test_explained_finding_is_omitted_from_first_screen():
    report = reportgen.build(make_predictions_from_counts(0, 0, 40, 860))
    finding_codes = [finding["code"] for finding in report.to_dict()["findings"]]
    assert finding_codes == ["nothing-flagged", "no-better-than-guessing", "accuracy-misleads"]
    assert "raises no alerts" in get_first_screen_text(report)
    assert "guessing" not in get_first_screen_text(report)


def test_chance_level_on_few_cases_is_undetermined():
    assert "cannot tell yet" in get_first_screen_text(reportgen.build(make_predictions_from_counts(2, 1, 1, 2)))
    assert "Do not use it" in get_first_screen_text(reportgen.build(make_predictions_from_counts(50, 50, 50, 50)))


def test_reversed_scores_name_both_options():
    text = build_json_result(CASES["scores-reversed"][0])["findings"][0]["text"]
    assert "--positive" in text and "--lower-is-positive" in text


@pytest.mark.parametrize(("missing_count", "is_shown"), [(20, False), (21, True)])
def test_excluded_rows_reach_first_screen_above_one_percent(missing_count, is_shown):
    report = reportgen.build(
        VALID_PREDICTIONS.assign(score=VALID_PREDICTIONS.score.where(np.arange(2000) >= missing_count))
    )
    assert ("left out" in get_first_screen_text(report)) == is_shown


def test_finding_for_second_model_includes_its_name():
    findings = build_json_result(
        VALID_PREDICTIONS.assign(leaky=VALID_PREDICTIONS.actual * 0.8 + 0.1), score=["score", "leaky"]
    )["findings"]
    assert [finding["text"][:8] for finding in findings if finding["code"] == "too-good-to-be-true"] == ["“leaky”:"]


def test_single_miscalibrated_bin_is_detected_and_quoted():
    table = make_binary_predictions(40_000)
    # Of these 400 cases, given 95%, just 45% are positive.
    table.loc[:399, "score"], table.loc[:399, "actual"] = 0.95, (np.arange(400) % 20 < 9).astype(int)
    text = get_section_text(reportgen.build(table), "calibration")
    assert text.startswith("No.")
    assert "given a chance of about 95%" in text or "given a chance of about 94%" in text


@pytest.mark.parametrize(("sharpness", "expected_text"), [(0.7, "right more often"), (6, "right less often")])
def test_multiclass_miscalibration_is_detected(sharpness, expected_text):
    report = reportgen.build(make_multiclass_predictions(1500, sharpness=sharpness))
    assert expected_text in get_section_text(report, "calibration")
    assert "miscalibrated" in [finding.code for finding in report.analysis.findings]


@pytest.mark.slow
def test_multiclass_miscalibration_false_positive_rate_is_low():
    is_reported = [
        "miscalibrated" in get_finding_codes(make_multiclass_predictions(800, seed=seed, sharpness=2))
        for seed in range(40)
    ]
    assert sum(is_reported) <= 2


def test_multiclass_worse_than_chance_is_reported():
    y_true = np.arange(150) % 3
    report = reportgen.build(truth=y_true, predicted=np.where(np.arange(150) < 10, y_true, (y_true + 1) % 3))
    assert "worse than guesswork" in report.verdict
    assert [finding.code for finding in report.analysis.findings] == ["scores-reversed"]
