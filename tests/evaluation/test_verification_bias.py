"""True labels known only for predicted positives. Run with -s to see the figures that docs/methods.md quotes."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from helpers import (
    build_json_result,
    get_finding_codes,
    get_first_screen_text,
    get_metric_value,
    get_report_prose,
    make_binary_predictions,
    make_predictions_from_counts,
    make_score_histogram,
    simulate_scores,
)
from scipy.special import logit
from scipy.stats import rankdata

import reportgen
from reportgen.stats.thresholds import find_censoring_index

FINDING_CODE = "truth-only-for-alerts"


def make_censored_predictions(threshold=0.5, unverified_label=0, seed=0):
    table = make_binary_predictions(20_000, seed, prevalence=0.05, separation=2)
    return table.assign(actual=table.actual.where(table.score >= threshold, unverified_label))


@pytest.mark.slow
def test_censoring_is_detected_with_a_low_false_positive_rate():
    generator, is_detected, is_false_detection = np.random.default_rng(0), [], []
    for row_count, threshold, _ in product([5000, 20_000], [0.05, 0.3, 0.5], range(25)):
        y_true, score = simulate_scores(generator, row_count, 0.05, 2)
        is_detected.append(
            find_censoring_index(make_score_histogram(y_true & (score >= threshold), score), 0) is not None
        )
    for row_count, separation, prevalence, _ in product([500, 2000, 20_000], [1, 3, 5.5, 8], [0.05, 0.4], range(12)):
        y_true, score = simulate_scores(generator, row_count, prevalence, separation)
        scales = [(score, 0), (score.round(1), 0), (logit(score.clip(1e-15, 1 - 1e-15)), None), (rankdata(score), None)]
        is_false_detection += [
            find_censoring_index(make_score_histogram(y_true, scaled_score), offset) is not None
            for scaled_score, offset in scales
        ]
    print(np.mean(is_detected), np.mean(is_false_detection), np.reshape(is_false_detection, (-1, 4)).mean(axis=0))
    assert np.mean(is_detected) >= 0.93
    assert np.mean(is_false_detection) <= 0.02


@pytest.mark.parametrize("overlap", [0, 0.2])
def test_synthetic_scores_with_hard_bounds_are_not_censoring(overlap):
    generator = np.random.default_rng(0)
    y_true = generator.random(2000) < 0.3
    assert FINDING_CODE not in get_finding_codes(
        truth=y_true, score=(0.5 - overlap) * y_true + (0.5 + overlap) * generator.random(2000)
    )


@pytest.mark.parametrize("unverified_label", [0, np.nan])
def test_only_alerts_and_precision_are_reported(unverified_label):
    table = make_censored_predictions(unverified_label=unverified_label)
    alerts = table[table.score >= 0.5]
    report = reportgen.build(table, require=["recall>=0.8", "precision>=0.6"], cost_miss=9, cost_false_alarm=1)
    result = report.to_dict()
    defined_metrics = {
        name for name, estimate in result["models"][0]["metrics"].items() if estimate["value"] is not None
    }
    assert defined_metrics == {"precision"}
    assert get_metric_value(result["models"][0], "precision") == pytest.approx(alerts.actual.mean())
    assert [requirement["met"] for requirement in result["requirements"]] == [None, True]
    assert "cannot show what the model misses" in report.verdict
    assert not any(phrase in " ".join(get_report_prose(report)) for phrase in ("100%", "flags every", "saves"))
    # By the rule of three, an audit of this size with no false negative bounds FN at TP / 4.
    predicted_negative_count = len(table) - len(alerts)
    audit_size = report.analysis.evaluation.champion.detail.verification_bias.required_audit_size
    assert 0.2 < 3 / audit_size * predicted_negative_count / alerts.actual.sum() <= 0.25
    assert f"Check about {audit_size:,.0f} unflagged cases" in get_first_screen_text(report)


@pytest.mark.parametrize(("unverified_label", "threshold"), list(product([0, np.nan], [0.2, 0.7])))
def test_verification_may_stop_at_another_threshold(unverified_label, threshold):
    table = make_censored_predictions(threshold, unverified_label)
    result = build_json_result(table)
    assert result["findings"][0]["code"] == FINDING_CODE
    true_precision = table.actual[table.score >= max(threshold, 0.5)].mean()
    assert get_metric_value(result["models"][0], "precision") == pytest.approx(true_precision, abs=0.02)


def test_random_audit_of_predicted_negatives_requires_weights():
    table = make_binary_predictions(20_000, prevalence=0.05, separation=2)
    is_known = (table.score >= 0.5) | (table.index % 20 == 0)
    table = table.assign(actual=table.actual.where(is_known), w=np.where(table.score >= 0.5, 1, 20))
    assert FINDING_CODE in get_finding_codes(table, weight="none")
    assert FINDING_CODE not in get_finding_codes(table, weight="w")


def test_labels_missing_at_random_are_only_excluded():
    table = make_binary_predictions(5000)
    assert get_finding_codes(table.assign(actual=table.actual.where(table.index % 3 == 0))) == ["rows-left-out"]


def test_checked_option_declares_verification_for_label_only_input():
    table = make_predictions_from_counts(300, 150, 0, 19_000)
    assert "no-misses" in get_finding_codes(table)
    assert "no-misses" not in get_finding_codes(make_predictions_from_counts(300, 5, 0, 19_000)) + get_finding_codes(
        table, checked="all"
    )
    assert get_finding_codes(table, checked="alerts") == [FINDING_CODE]
    assert FINDING_CODE not in get_finding_codes(make_censored_predictions(), checked="all")


def test_missing_labels_in_a_table_of_counts():
    table = pd.DataFrame({"actual": [1, 0, None], "predicted": [1, 1, 0], "n": [30, 10, 5000]})
    assert "among 5,040 cases" in get_first_screen_text(reportgen.build(table, count="n"))


def test_models_are_not_compared_on_one_models_alerts():
    table = make_censored_predictions().assign(
        challenger=lambda table: np.sqrt(table.score) * np.random.default_rng(0).random(len(table))
    )
    result = build_json_result(table, score=["challenger", "score"])
    assert (result["comparisons"], get_metric_value(result["models"][0], "precision")) == ([], None)
    assert result["findings"][0]["code"] == FINDING_CODE


@pytest.mark.parametrize("sampling_rates", [(0.01, 0.2, 1), (0.002, 0.3, 1), (0.2, 0.2, 1)])
def test_stratified_audit_is_censored_only_if_its_labels_are(sampling_rates):
    generator, detections = np.random.default_rng(0), []
    for _ in range(30):
        y_true, score = simulate_scores(generator, 40_000, 0.08, 2)
        inclusion = np.array(sampling_rates)[np.digitize(score, [0.1, 0.4])]
        is_sampled = generator.random(len(score)) < inclusion
        histograms = (
            make_score_histogram(labels[is_sampled], score[is_sampled], 1 / inclusion[is_sampled])
            for labels in (y_true, y_true & (score >= 0.4))
        )
        detections.append([find_censoring_index(histogram, 0) is not None for histogram in histograms])
    false_detection_count, detection_count = np.sum(detections, axis=0)
    assert false_detection_count <= 1
    assert detection_count >= 27


def test_false_negatives_of_the_files_own_labels_rule_out_censoring():
    table = make_censored_predictions(threshold=0.3)
    for threshold, is_expected in ((0.3, True), (0.5, False)):
        codes = get_finding_codes(table.assign(predicted=(table.score >= threshold).astype(int)))
        assert (FINDING_CODE in codes) == is_expected


def test_score_floor_of_the_positives_far_below_the_threshold_is_not_censoring():
    generator = np.random.default_rng(0)
    y_true = generator.random(5000) < 0.3
    scores = np.where(y_true, generator.uniform(0.15, 1, 5000), generator.beta(1.5, 4, 5000))
    assert FINDING_CODE not in get_finding_codes(truth=y_true, score=scores)
