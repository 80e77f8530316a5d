"""Formulas that no library implements, compared with explicit arithmetic."""

import math
from types import SimpleNamespace

import pandas as pd
import pytest
from helpers import build_model_result, get_finding_codes, make_predictions_from_counts
from scipy.stats import gamma

import reportgen
from reportgen.aggregation.pairs import PairSums
from reportgen.evaluation.model_comparison import compare_models
from reportgen.stats.confusion_matrix import AccuracyCounts, BinaryConfusionMatrix
from reportgen.stats.intervals import Estimate

Z_SCORE = 1.959964


def test_perfect_auc_has_newcombe_interval():
    # With m = n = 2 and AUC = 1, the lower bound solves 1 - x = z² x (1 + (1 - x) / (2 - x) + x / (1 + x)) / 4.
    auc = build_model_result(truth=[1, 1, 0, 0], score=[0.9, 0.8, 0.2, 0.1])["metrics"]["roc_auc"]
    x = auc["low"]
    assert 1 - x == pytest.approx(Z_SCORE**2 * x * (1 + (1 - x) / (2 - x) + x / (1 + x)) / 4)
    assert 0 < x < 0.5
    assert auc["high"] == 1


def test_average_precision_has_boyd_logit_interval():
    # Precisions of 1 and 2/3 give 5/6, or odds of 5. The logit's standard error is 1 / sqrt(2 * 5/6 * 1/6).
    estimate = build_model_result(truth=[1, 0, 1, 0], score=[0.9, 0.8, 0.2, 0.1])["metrics"]["average_precision"]
    odds_bounds = [5 * math.exp(sign * Z_SCORE * math.sqrt(3.6)) for sign in (-1, 1)]
    assert [estimate["low"], estimate["high"]] == pytest.approx([odds / (1 + odds) for odds in odds_bounds], abs=1e-6)


def test_net_benefit_weights_false_positives_by_the_threshold_odds():
    model = build_model_result(truth=[1, 1, 0, 0, 0], score=[0.9, 0.3, 0.4, 0.25, 0.1], threshold=0.2)
    assert model["metrics"]["net_benefit"]["value"] == pytest.approx(2 / 5 - 2 / 5 * 0.2 / 0.8)


def test_baseline_metrics():
    model = reportgen.build(make_predictions_from_counts(6, 4, 14, 76)).analysis.evaluation.champion
    baselines = {
        name: [metrics[metric_name] for metric_name in ("recall", "precision", "accuracy")]
        for name, metrics in model.detail.baselines.items()
    }
    assert baselines["flag_nothing"] == [0, None, 0.8]
    assert baselines["flag_everything"] == [1, 0.2, 0.2]
    # Ten random positive predictions give 2 true positives of 20, and 72 true negatives of 80.
    assert baselines["guessing"] == pytest.approx([0.1, 0.2, 0.74])


def test_saving_interval_uses_the_individual_amounts():
    table = make_predictions_from_counts(2, 1, 1, 50, loss=[10, 30, 0, 7, *[0] * 50])
    report = reportgen.build(table, amount="loss", cost_miss=5, cost_false_alarm=4)
    saving = report.analysis.basis.proposal.cost_saving.saving
    # The gains are 15 and 35. The Fay-Feuer upper bound adds one more of the largest.
    mean, variance = 15 + 35 + 35, 15**2 + 35**2 + 35**2
    max_gain, min_loss = gamma.ppf(0.975, mean**2 / variance, scale=variance / mean), 4 * gamma.ppf(0.025, 1)
    # The tolerance allows for the Wilson-Hilferty approximation of SciPy's quantile.
    assert saving.high == pytest.approx(46 + math.hypot(max_gain - 50, 4 - min_loss), rel=1e-3)
    assert saving.value == pytest.approx(46)


def test_certain_errors_are_counted_at_probabilities_zero_and_one():
    report = reportgen.build(truth=[1, 1, 0, 1, 0], score=[0, 0, 1, 1, 0])
    assert report.analysis.evaluation.champion.detail.certain_error_count == 3


def test_accuracy_counts_map_correct_to_tp_and_incorrect_to_fn():
    assert AccuracyCounts(7, 3).to_confusion_counts() == (7, 0, 3, 0)


@pytest.mark.parametrize(("false_positive_count", "is_disparity"), [(1500, True), (1400, False)])
def test_small_false_positive_rates_differ_at_a_ratio_of_one_and_a_half(false_positive_count, is_disparity):
    group_counts = {
        "a": [9e5, 1000, 1e5, 99_000],
        "b": [9e5, false_positive_count, 1e5, 100_000 - false_positive_count],
    }
    table = pd.concat(
        make_predictions_from_counts(1, 1, 1, 1, g=group, n=counts) for group, counts in group_counts.items()
    )
    assert ("group-gap" in get_finding_codes(table, count="n", by="g")) == is_disparity


def test_holm_correction_applies_across_all_model_pairs():
    # A difference of 2.1 standard errors has p = 0.036, which is significant for one pair but not among three.
    aucs = {"a": 0.821, "b": 0.8, "c": 0.81}
    models = [
        SimpleNamespace(name=name, outcomes=BinaryConfusionMatrix(5, 5, 5, 5), metrics={"roc_auc": Estimate(auc)})
        for name, auc in aucs.items()
    ]
    pairs = [PairSums(first, second, 1, 1, 1, 0.01**2) for first, second in [(0, 1), (0, 2), (1, 2)]]
    assert compare_models(models, pairs[:1])[0].is_roc_auc_significant
    assert not compare_models(models, pairs)[0].is_roc_auc_significant
