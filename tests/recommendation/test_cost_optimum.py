"""The cheapest threshold, the minimum saving, and a capacity per period."""

import numpy as np
import pandas as pd
import pytest
from helpers import build_json_result, make_binary_predictions, make_predictions_from_counts, make_score_histogram
from scipy.special import expit, logit
from scipy.stats import norm
from statsmodels.discrete.discrete_model import Logit

import reportgen
from reportgen.stats.costs import CostModel
from reportgen.stats.platt_scaling import PlattScaling, compute_predictor
from reportgen.stats.score_histogram import RowWeights, ScoreHistogram, ThresholdCounts

START_DATE = np.datetime64("2026-01-01")


def get_recommendation(table, **options):
    return build_json_result(table, **options)["recommendation"]


def compute_binormal_rates(threshold, prevalence, separation):
    """Return the population's shares of true and false positives at `threshold`, for `make_binary_predictions`."""
    signal = (logit(threshold) - logit(prevalence)) / separation + separation / 2
    return prevalence * norm.sf(signal - separation), (1 - prevalence) * norm.sf(signal)


def fit_scaling(histogram):
    return PlattScaling.from_histogram(histogram, compute_predictor(histogram, np.arange(1, len(histogram) + 1), 0))


def test_platt_scaling_matches_statsmodels():
    table = make_binary_predictions(3000)
    histogram = make_score_histogram(table.actual, table.score**2)
    features = np.column_stack([np.ones(len(table)), logit(table.score**2)])
    intercept, slope = Logit(table.actual.to_numpy(), features).fit(disp=False).params
    expected = expit(intercept + slope * logit(histogram.scores))
    assert expit(fit_scaling(histogram).log_odds) == pytest.approx(expected, abs=0.003)


def test_spline_replaces_a_line_that_fits_poorly():
    generator = np.random.default_rng(0)
    scores = generator.random(20_000)
    histogram = make_score_histogram(generator.random(20_000) < np.maximum(scores, 0.5) - 0.4, scores)
    errors = expit(fit_scaling(histogram).log_odds) - (np.maximum(histogram.scores, 0.5) - 0.4)
    # The best straight line has a mean error of about 0.05.
    assert np.abs(errors).mean() < 0.025


@pytest.mark.parametrize("exponent", [0, 1])
def test_amounts_are_constant_unless_they_vary_with_the_score(exponent):
    table = make_binary_predictions(3000)
    amounts = np.random.default_rng(1).lognormal(4, 1.5, 3000) * table.score.to_numpy() ** exponent
    row_weights = RowWeights(None, None, amounts, amounts**2)
    histogram = ScoreHistogram.from_rows(table.score.to_numpy(), table.actual.to_numpy() == 1, row_weights)
    relative_amounts = fit_scaling(histogram).relative_amounts
    ratio = np.divide(*(relative_amounts[histogram.find_threshold_index(score)] for score in (0.8, 0.2)))
    assert ratio == pytest.approx(4**exponent, rel=0.35 * exponent)


@pytest.mark.parametrize(("action_cost", "expected"), [(15, 10 * (15 + 340)), (70, 10 * 400)])
def test_unavoidable_cost_is_that_of_a_perfect_classifier(action_cost, expected):
    cost_model = CostModel(400, 5, action_cost, success_rate=0.15)
    assert cost_model.compute_unavoidable_cost(ThresholdCounts(10, 90, 0, 0)) == pytest.approx(expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("row_count", "prevalence", "loss", "action_cost", "success_rate"),
    [(4000, 0.02, 300, 10, 1), (1500, 0.2, 60, 10, 1), (10_000, 0.15, 400, 15, 0.15), (10_000, 0.1, 2000, 8, 0.02)],
)
def test_recommended_threshold_attains_most_of_the_profit(row_count, prevalence, loss, action_cost, success_rate):
    def compute_profit(threshold):
        tp, fp = compute_binormal_rates(threshold, prevalence, 1.5)
        return tp * success_rate * loss - (tp + fp) * action_cost

    options = {"cost_miss": loss, "cost_action": action_cost, "success_rate": success_rate}
    tables = (make_binary_predictions(row_count, seed, prevalence=prevalence) for seed in range(8))
    profits = [compute_profit(get_recommendation(table, **options)["threshold"]) for table in tables]
    assert np.mean(profits) >= 0.97 * compute_profit(action_cost / (success_rate * loss))


@pytest.mark.slow
def test_optimal_threshold_set_by_the_user_is_kept():
    actions = [
        get_recommendation(
            make_binary_predictions(row_count, seed, prevalence=0.1),
            threshold=1 / (1 + ratio),
            cost_miss=ratio,
            cost_false_alarm=1,
        )["action"]
        for row_count, ratio in ((1000, 4), (4000, 9), (10_000, 19))
        for seed in range(8)
    ]
    assert actions.count("move-cutoff") <= 1


def test_only_a_threshold_set_by_the_user_needs_evidence_to_move():
    table, options = make_binary_predictions(300, 0), {"cost_miss": 1.6, "cost_false_alarm": 1}
    assert get_recommendation(table, **options)["action"] == "move-cutoff"
    assert get_recommendation(table, threshold=0.5, **options)["action"] == "keep"
    assert get_recommendation(table, threshold=0.9, **options)["action"] == "move-cutoff"


def test_empirical_optimum_is_used_where_no_smooth_curve_fits():
    generator = np.random.default_rng(0)
    scores = generator.random(40_000)
    table = pd.DataFrame({"actual": generator.random(40_000) < np.where(scores > 0.7, 0.6, 0.2), "score": scores})
    assert get_recommendation(table, cost_miss=1, cost_false_alarm=1)["threshold"] == pytest.approx(0.7, abs=0.005)


@pytest.mark.slow
def test_model_selection_ignores_the_unavoidable_cost():
    table = make_binary_predictions(20_000, prevalence=0.15, separation=1.8)
    table["old"] = expit(logit(table.score) + np.random.default_rng(1).normal(0, 1.2, len(table)))
    options = {"cost_miss": 2000, "cost_action": 10, "success_rate": 0.02}
    assert get_recommendation(table, score=["old", "score"], **options)["action"] == "switch-model"
    assert get_recommendation(table, score=["score", "old"], **options)["model"] == "score"


def test_goal_that_the_model_misses_does_not_bind_the_baseline():
    table = make_predictions_from_counts(73, 30, 27, 270)
    assert get_recommendation(table, cost_miss=20, cost_action=30, min_recall=0.93)["action"] == "do-not-use"


@pytest.mark.parametrize(
    ("daily_volume", "row_count", "unit", "expected"),
    [
        (np.ones(364), 20_000, "week", 1),
        (np.ones(364), 300, "day", 1),
        # The 90th percentile of a cosine is cos(0.1 pi).
        (1 - 0.5 * np.cos(np.arange(364) / 364 * 2 * np.pi), 20_000, "week", 1 + 0.5 * np.cos(0.1 * np.pi)),
        (np.arange(364) % 7 < 5, 20_000, "week", 1),
        (np.arange(364) % 7 < 5, 60_000, "day", 7 / 5),
        (np.arange(364) % 7 == 0, 20_000, "day", 1),
    ],
)
def test_capacity_is_sized_for_busy_periods(daily_volume, row_count, unit, expected):
    days = np.random.default_rng(0).choice(364, row_count, p=daily_volume / daily_volume.sum())
    table = make_binary_predictions(row_count).assign(date=START_DATE + days.astype("timedelta64[D]"))
    population = reportgen.build(table, date="date", capacity=f"10/{unit}").analysis.evaluation.population
    assert population.peak_factor == pytest.approx(expected, rel=0.08 * (expected > 1))
    assert population.capacity == pytest.approx(10 * 364 / {"day": 1, "week": 7}[unit] / expected, rel=0.08)
