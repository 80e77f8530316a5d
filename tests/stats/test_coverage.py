"""Seeded simulations of the coverage of the 95% confidence intervals, and of the type I error rate of the tests.

docs/methods.md quotes these parameter grids. Run with -s to print the results.
"""

from collections import defaultdict
from itertools import product

import numpy as np
import pytest
from helpers import (
    build_model_result,
    compute_interval_coverage,
    make_multiclass_predictions,
    make_score_histogram,
    simulate_scores,
)
from scipy.stats import norm

from reportgen.evaluation.calibration import assess_calibration
from reportgen.stats.calibration import estimate_brier_and_log_loss
from reportgen.stats.costs import CostModel, ScoreRange, has_dominant_amounts
from reportgen.stats.intervals import Estimate
from reportgen.stats.metrics import BINARY_METRICS, METRICS
from reportgen.stats.multiclass import MulticlassConfusionMatrix, estimate_multiclass_metrics
from reportgen.stats.ranking import estimate_average_precision, estimate_roc_auc
from reportgen.stats.score_histogram import RowWeights, ScoreHistogram
from reportgen.stats.thresholds import BootstrapSamples, find_optimal_threshold_index, make_metric_objective

CONFUSION_MATRIX_METRICS = [name for name in BINARY_METRICS if METRICS[name].formula]

# Each gives a row's inclusion probability from its true label, its predicted label and a uniform random number.
SAMPLING_DESIGNS = {
    "all rows": lambda y_true, y_pred, uniform: np.ones(len(y_true)),
    "10% of negatives": lambda y_true, y_pred, uniform: np.where(y_true, 1, 0.1),
    "20% of predicted negatives": lambda y_true, y_pred, uniform: np.where(y_pred, 1, 0.2),
    "unequal probabilities": lambda y_true, y_pred, uniform: 0.2 + 0.8 * uniform,
}


def estimate_binary_metrics(histogram, threshold):
    """Return the estimates of the confusion matrix, ranking and loss metrics of `histogram` at `threshold`."""
    matrix = histogram.get_confusion_matrix(histogram.find_threshold_index(threshold))
    estimates = matrix.estimate_metrics(CONFUSION_MATRIX_METRICS, beta=2, odds=threshold / (1 - threshold))
    estimates["roc_auc"] = estimate_roc_auc(histogram)
    estimates["average_precision"] = estimate_average_precision(histogram)
    estimates["balanced_average_precision"] = estimate_average_precision(histogram, balanced=True)
    estimates["brier"], estimates["log_loss"] = estimate_brier_and_log_loss(histogram, 0)
    return estimates


def record_coverage(coverage_by_metric, estimates, true_estimates):
    """Append to `coverage_by_metric` whether each interval in `estimates` contains the value in `true_estimates`."""
    for name, estimate in estimates.items():
        if estimate.value is not None:
            coverage_by_metric[name].append(estimate.low <= true_estimates[name].value <= estimate.high)


def assert_nominal_coverage(coverage_by_metric):
    """Assert that every metric's coverage is at least 92% and below 99.7%."""
    rates = {name: round(float(np.mean(is_covered)), 3) for name, is_covered in coverage_by_metric.items()}
    print(rates)
    assert 0.92 <= min(rates.values()) <= max(rates.values()) < 0.997, rates


def evaluate_sample_calibration(y_true, scores, min_effect_size):
    """Return the calibration result and the Brier score components of `scores`."""
    histogram = make_score_histogram(y_true, scores)
    brier, _ = estimate_brier_and_log_loss(histogram, 0)
    return assess_calibration(histogram, 0, brier.value, min_effect_size, 0.5)


def is_reported_miscalibrated(y_true, scores):
    """Return whether `scores` are miscalibrated by at least 10% of the minority class's prevalence."""
    calibration, _ = evaluate_sample_calibration(y_true, scores, 0.1 * min(y_true.mean(), 1 - y_true.mean()))
    return calibration.is_miscalibrated


def make_confusion_matrix(counts):
    """Return the sparse confusion matrix of the dense array `counts`."""
    true_labels, predicted_labels = np.nonzero(counts)
    weights = counts[true_labels, predicted_labels].astype(float)
    return MulticlassConfusionMatrix(true_labels, predicted_labels, weights, np.ones(len(counts)))


@pytest.mark.slow
@pytest.mark.parametrize("design", SAMPLING_DESIGNS)
def test_binary_interval_coverage(design):
    generator, coverage_by_metric = np.random.default_rng(0), defaultdict(list)
    for prevalence, separation in product([0.02, 0.3], [1, 2.5]):
        threshold = min(prevalence * 3, 0.5)
        population = make_score_histogram(*simulate_scores(generator, 2_000_000, prevalence, separation))
        true_estimates = estimate_binary_metrics(population, threshold)
        for positive_count, _ in product([10, 30, 100], range(60)):
            y_true, scores = simulate_scores(generator, int(positive_count / prevalence), prevalence, separation)
            inclusion = SAMPLING_DESIGNS[design](y_true, scores >= threshold, generator.random(len(y_true)))
            is_sampled = generator.random(len(y_true)) < inclusion
            weights = None if design == "all rows" else 1 / inclusion[is_sampled]
            histogram = make_score_histogram(y_true[is_sampled], scores[is_sampled], weights)
            record_coverage(coverage_by_metric, estimate_binary_metrics(histogram, threshold), true_estimates)
    assert_nominal_coverage(coverage_by_metric)


@pytest.mark.slow
@pytest.mark.parametrize("exponent", [1, 0.6])
def test_brier_component_interval_coverage(exponent):
    generator, coverage_by_metric = np.random.default_rng(0), defaultdict(list)

    def simulate_components(row_count):
        y_true, scores = simulate_scores(generator, row_count)
        return evaluate_sample_calibration(y_true, scores**exponent, 1)[1]

    true_estimates = simulate_components(2_000_000)
    if exponent == 1:
        true_estimates["miscalibration"] = Estimate(0.0)
    for row_count, _ in product([200, 2000], range(50)):
        record_coverage(coverage_by_metric, simulate_components(row_count), true_estimates)
    rates = {name: np.mean(is_covered) for name, is_covered in coverage_by_metric.items()}
    print(rates)
    assert min(rates.values()) >= 0.93


@pytest.mark.slow
@pytest.mark.parametrize(("sigma", "sampling_rate"), [(0.5, 1), (2, 1), (0.5, 0.05)])
def test_saving_interval_covers_or_is_omitted(sigma, sampling_rate):
    generator, is_covered, widths, errors = np.random.default_rng(0), [], [], []
    recall, false_positive_rate = norm.sf(norm.isf(0.05) - 2.5), 0.05
    for row_count, _ in product([1000, 4000, 20_000], range(200)):
        y_true, noise = generator.random(row_count) < 0.05, generator.normal(size=row_count)
        y_pred = noise + 2.5 * y_true > norm.isf(false_positive_rate)
        amounts = generator.lognormal(4, sigma, row_count)
        weights = np.where(y_pred, 1, 1 / sampling_rate)
        is_sampled = generator.random(row_count) < 1 / weights
        columns = weights, weights**2, weights * amounts, weights * amounts**2
        row_weights = RowWeights(*(column[is_sampled] for column in columns))
        histogram = ScoreHistogram.from_rows(y_pred[is_sampled].astype(float), y_true[is_sampled], row_weights)
        cost_model = CostModel(0, 5, max_amount=amounts[is_sampled & y_true].max())
        saving = cost_model.estimate_saving(ScoreRange(histogram, 0, 1), None)
        true_saving = row_count * (0.05 * recall * np.exp(4 + sigma**2 / 2) - 0.95 * false_positive_rate * 5)
        if not has_dominant_amounts(histogram):
            is_covered.append(saving.low <= true_saving <= saving.high)
        if row_count == 20_000:
            widths.append(saving.high - saving.low)
            errors.append(saving.value - true_saving)
    ideal_width = 2 * 1.96 * np.std(errors)
    print(len(is_covered), np.mean(is_covered), np.median(widths) / ideal_width)
    assert np.mean(is_covered) >= 0.9
    assert len(is_covered) >= (590 if sigma < 1 else 380)
    assert np.median(widths) < 1.4 * ideal_width


@pytest.mark.slow
def test_multiclass_score_interval_coverage():
    def simulate_metrics(row_count, **options):
        return build_model_result(make_multiclass_predictions(row_count, separation=1.2, **options))["metrics"]

    metric_names = ("roc_auc", "roc_auc_pairwise", "top_k_accuracy", "log_loss")
    true_metrics = simulate_metrics(300_000)
    samples = [simulate_metrics(row_count, seed=seed) for row_count in (60, 400) for seed in range(50)]
    rates = compute_interval_coverage(samples, {name: true_metrics[name] for name in metric_names})
    print(rates)
    assert min(rates.values()) >= 0.92


@pytest.mark.slow
def test_multiclass_confusion_interval_coverage():
    generator, coverage_by_metric = np.random.default_rng(0), defaultdict(list)
    for class_count, diagonal_mass in product([3, 10, 30], [0.6, 0.9]):
        noise = generator.dirichlet(np.ones(class_count), class_count)
        conditional_probabilities = np.eye(class_count) * diagonal_mass + (1 - diagonal_mass) * noise
        class_sizes = np.linspace(1, 4, class_count)
        cell_probabilities = conditional_probabilities * (class_sizes / class_sizes.sum())[:, None]
        true_estimates = estimate_multiclass_metrics(make_confusion_matrix(cell_probabilities * 1e9))
        for mean_class_size, _ in product([15, 60], range(25)):
            counts = generator.multinomial(mean_class_size * class_count, cell_probabilities.ravel())
            matrix = make_confusion_matrix(counts.reshape(class_count, class_count))
            record_coverage(coverage_by_metric, estimate_multiclass_metrics(matrix), true_estimates)
    assert_nominal_coverage(coverage_by_metric)


@pytest.mark.slow
def test_calibration_test_controls_type_one_error_and_detects_distortion():
    generator = np.random.default_rng(0)
    grid = product([(100, 0.3), (1000, 0.3), (5000, 0.01)], range(40))
    rejections = [is_reported_miscalibrated(*simulate_scores(generator, *parameters)) for parameters, _ in grid]
    print(np.mean(rejections))
    assert np.mean(rejections) <= 0.05
    for row_count, prevalence in [(1000, 0.3), (20_000, 0.01)]:
        y_true, scores = simulate_scores(generator, row_count, prevalence)
        assert is_reported_miscalibrated(y_true, np.sqrt(scores))


@pytest.mark.slow
def test_optimism_correction_reduces_bias_and_error():
    generator, objective = np.random.default_rng(0), make_metric_objective("f1")
    population = make_score_histogram(*simulate_scores(generator, 1_000_000, 0.05))
    population_f1 = objective(population.threshold_counts)
    errors = []
    for positive_count, _ in product([10, 30, 100], range(50)):
        histogram = make_score_histogram(*simulate_scores(generator, positive_count * 20, 0.05))
        threshold_index = find_optimal_threshold_index(histogram, objective)
        true_f1 = population_f1[population.find_threshold_index(histogram.scores[threshold_index - 1])]
        apparent_f1 = objective(histogram.threshold_counts)[threshold_index]
        optimism = BootstrapSamples.from_histogram(histogram).correct_optimism(objective, threshold_index, 0).optimism
        errors.append((apparent_f1 - true_f1, apparent_f1 - optimism - true_f1))
    apparent_bias, corrected_bias = np.mean(errors, axis=0)
    apparent_error, corrected_error = np.abs(errors).mean(axis=0)
    print(apparent_bias, corrected_bias, apparent_error, corrected_error)
    assert abs(corrected_bias) < apparent_bias / 2
    assert corrected_error < apparent_error
