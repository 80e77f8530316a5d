"""Metrics, intervals and hypothesis tests, compared with scikit-learn, statsmodels and SciPy."""

import warnings

import numpy as np
import pandas as pd
import pytest
from helpers import (
    build_model_result,
    generate_small_tables,
    get_confusion_counts,
    get_metric_value,
    make_binary_predictions,
    make_multiclass_predictions,
    make_predictions_from_counts,
)
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.optimize import isotonic_regression
from sklearn import metrics as sk
from sklearn.isotonic import IsotonicRegression
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.proportion import proportion_confint

import reportgen
from reportgen.stats.calibration import fit_isotonic_regression
from reportgen.stats.hypothesis_tests import apply_holm_correction, compute_g_test_z, compute_two_sided_p_value
from reportgen.stats.intervals import Proportion


def match_closely(expected):
    """Return a matcher for `expected` that tolerates only rounding error."""
    return pytest.approx(expected, abs=1e-9, rel=1e-9)


def get_interval(estimate):
    """Return the bounds of `estimate`, a metric of the JSON result."""
    return estimate["low"], estimate["high"]


def compute_placement_values(y_true, scores):
    """Return DeLong's placement values of the positives and the negatives, by comparing every pair."""
    pair_outcomes = np.sign(scores[y_true][:, None] - scores[~y_true]) / 2 + 0.5
    return pair_outcomes.mean(axis=1), pair_outcomes.mean(axis=0)


@pytest.mark.slow
@given(generate_small_tables(), st.booleans(), st.randoms())
def test_binary_metrics_match_scikit_learn(table, is_weighted, random):
    shuffled = table.sample(frac=1, random_state=random.randrange(100))
    model = build_model_result(shuffled, beta=2, weight="w" if is_weighted else None)
    y_true, scores, y_pred = table.actual, table.score, table.score >= 0.5
    weights = table.w if is_weighted else pd.Series(np.ones(len(table)))
    fitted = IsotonicRegression().fit_transform(scores, y_true, sample_weight=weights)
    kwargs = {"sample_weight": weights}
    with warnings.catch_warnings(action="ignore"):
        likelihood_ratios = sk.class_likelihood_ratios(y_true, y_pred, **kwargs)
    expected = {
        "accuracy": sk.accuracy_score(y_true, y_pred, **kwargs),
        "balanced_accuracy": sk.balanced_accuracy_score(y_true, y_pred, **kwargs),
        "precision": sk.precision_score(y_true, y_pred, zero_division=np.nan, **kwargs),
        "recall": sk.recall_score(y_true, y_pred, **kwargs),
        "true_negative_rate": sk.recall_score(y_true, y_pred, pos_label=0, **kwargs),
        "false_positive_rate": 1 - sk.recall_score(y_true, y_pred, pos_label=0, **kwargs),
        "negative_predictive_value": sk.precision_score(y_true, y_pred, pos_label=0, zero_division=np.nan, **kwargs),
        "positive_likelihood_ratio": likelihood_ratios[0],
        "negative_likelihood_ratio": likelihood_ratios[1],
        "f1": sk.f1_score(y_true, y_pred, **kwargs),
        "f_beta": sk.fbeta_score(y_true, y_pred, beta=2, **kwargs),
        "mcc": sk.matthews_corrcoef(y_true, y_pred, **kwargs) if y_pred.nunique() == 2 else np.nan,
        "kappa": sk.cohen_kappa_score(y_true, y_pred, **kwargs),
        "roc_auc": sk.roc_auc_score(y_true, scores, **kwargs),
        "average_precision": sk.average_precision_score(y_true, scores, **kwargs),
        "balanced_average_precision": sk.average_precision_score(
            y_true, scores, sample_weight=weights / weights.groupby(y_true).transform("sum")
        ),
        "brier": sk.brier_score_loss(y_true, scores, **kwargs),
        "log_loss": sk.log_loss(y_true, scores, **kwargs),
        "miscalibration": np.average((scores - y_true) ** 2 - (fitted - y_true) ** 2, weights=weights),
        "discrimination": np.cov(fitted, aweights=weights, ddof=0).item(),
        "net_benefit": np.average(y_pred * (2 * y_true - 1), weights=weights),
    }
    assert set(model["metrics"]) == set(expected)
    for name, expected_value in expected.items():
        metric = model["metrics"][name]
        if np.isnan(expected_value):
            assert metric["value"] is None and metric["reason"], name
        else:
            assert metric["value"] == match_closely(expected_value), name
            assert metric["low"] <= metric["value"] <= metric["high"], name


@pytest.mark.slow
@given(st.integers(0, 10**6), st.integers(3, 6), st.booleans())
def test_multiclass_metrics_match_scikit_learn(seed, class_count, is_weighted):
    labels = list("abcdef"[:class_count])
    table = make_multiclass_predictions(80, labels, seed, separation=1)
    table["w"] = np.random.default_rng(seed).uniform(0.2, 4, 80)
    table.loc[: class_count - 1, "truth"] = labels
    model = build_model_result(table, weight="w" if is_weighted else None)
    y_true, probabilities = table.truth.to_numpy(str), table.filter(like="prob_").to_numpy()
    y_pred = np.array(labels)[probabilities.argmax(axis=1)]
    kwargs = {"sample_weight": table.w if is_weighted else None}
    expected = {
        "accuracy": sk.accuracy_score(y_true, y_pred, **kwargs),
        "balanced_accuracy": sk.balanced_accuracy_score(y_true, y_pred, **kwargs),
        "mcc": sk.matthews_corrcoef(y_true, y_pred, **kwargs),
        "kappa": sk.cohen_kappa_score(y_true, y_pred, **kwargs),
        "log_loss": sk.log_loss(y_true, probabilities, **kwargs),
        "top_k_accuracy": sk.top_k_accuracy_score(y_true, probabilities, k=2, **kwargs),
        "roc_auc": sk.roc_auc_score(y_true, probabilities, multi_class="ovr", **kwargs),
    }
    if not is_weighted:
        expected["roc_auc_pairwise"] = sk.roc_auc_score(y_true, probabilities, multi_class="ovo")
    for average in ("macro", "weighted"):
        values = sk.precision_recall_fscore_support(y_true, y_pred, average=average, zero_division=0, **kwargs)
        expected |= dict(zip((f"{average}_precision", f"{average}_recall", f"{average}_f1"), values, strict=False))
    assert {name: get_metric_value(model, name) for name in expected} == match_closely(expected)
    matrix = [[model["confusion"][true_label][predicted_label] for predicted_label in labels] for true_label in labels]
    assert np.array(matrix) == match_closely(sk.confusion_matrix(y_true, y_pred, **kwargs))


@given(st.lists(st.tuples(st.sampled_from("abcd"), st.sampled_from("abcde")), max_size=20))
@pytest.mark.slow
def test_macro_averages_count_an_undefined_class_as_zero(label_pairs):
    y_true, y_pred = zip(("a", "a"), ("b", "c"), *label_pairs, strict=True)
    # Mapping each label to itself confirms that one which occurs in only one column is a class.
    identity_renames = [f"{label}={label}" for label in sorted({*y_true, *y_pred})]
    model = build_model_result(truth=y_true, predicted=y_pred, rename_label=identity_renames)
    with warnings.catch_warnings(action="ignore"):
        expected = sk.precision_recall_fscore_support(y_true, y_pred, average="macro")[:3]
    actual = [get_metric_value(model, f"macro_{name}") for name in ("precision", "recall", "f1")]
    assert actual == match_closely(list(expected))


@pytest.mark.slow
@given(generate_small_tables())
def test_count_column_is_equivalent_to_repeated_rows(table):
    table["times"] = table.size_of_loss % 4 + 1
    counted = build_model_result(table, count="times")
    repeated = build_model_result(table.loc[table.index.repeat(table.times)], score="score")
    assert get_confusion_counts(counted) == get_confusion_counts(repeated)
    for name, metric in repeated["metrics"].items():
        assert counted["metrics"][name] == pytest.approx(metric), name


@pytest.mark.parametrize("counts", [(4, 6, 0, 80), (306, 24, 186, 2000), (0, 3, 9, 50)])
def test_proportions_have_wilson_intervals(counts):
    tp, fp, fn, tn = counts
    metrics = build_model_result(make_predictions_from_counts(*counts))["metrics"]
    fractions = {"recall": (tp, tp + fn), "precision": (tp, tp + fp), "accuracy": (tp + tn, sum(counts))}
    for name, fraction in fractions.items():
        assert get_interval(metrics[name]) == match_closely(proportion_confint(*fraction, method="wilson"))


def test_weighted_intervals_use_the_effective_size_of_each_cell():
    # Four positives of weight 7 have an effective size of 4.
    table = make_predictions_from_counts(3, 1, 1, 1, w=[7, 7, 7, 50, 7, 50])
    recall = build_model_result(table, weight="w")["metrics"]["recall"]
    assert get_interval(recall) == match_closely(proportion_confint(3, 4, method="wilson"))
    # Downsampling only the predicted negatives does not affect precision.
    table = make_predictions_from_counts(30, 10, 2, 50, w=[1] * 40 + [20] * 52)
    precision = build_model_result(table, weight="w")["metrics"]["precision"]
    assert get_interval(precision) == match_closely(proportion_confint(30, 40, method="wilson"))


def test_auc_interval_is_the_union_of_delong_and_newcombe():
    table = make_binary_predictions(60, prevalence=0.2, separation=2)
    positives, negatives = compute_placement_values(table.actual.to_numpy(bool), table.score.to_numpy())
    auc, m, n, z = positives.mean(), len(positives), len(negatives), stats.norm.ppf(0.975)
    logit_standard_error = np.sqrt(positives.var(ddof=1) / m + negatives.var(ddof=1) / n) / (auc * (1 - auc))
    delong = stats.logistic.cdf(stats.logistic.ppf(auc) + np.array([-z, z]) * logit_standard_error)
    x = np.linspace(0, 1, 10**6)
    variances = x * (1 - x) * (1 + ((m + n) / 2 - 1) * ((1 - x) / (2 - x) + x / (1 + x))) / (m * n)
    newcombe = x[(auc - x) ** 2 <= z**2 * variances]
    expected = min(delong[0], newcombe[0]), max(delong[1], newcombe[-1])
    assert get_interval(build_model_result(table)["metrics"]["roc_auc"]) == pytest.approx(expected, abs=1e-5)


def test_two_models_are_compared_by_delong_and_mid_p_mcnemar():
    table, score_columns = make_binary_predictions(300), ["score", "other"]
    table["other"] = (table.score + np.random.default_rng(1).normal(0, 0.2, 300)).clip(0, 1).round(1)
    report = reportgen.build(table, score=score_columns)
    comparison = report.to_dict()["comparisons"][0]
    y_true = table.actual.to_numpy(bool)

    placements = [compute_placement_values(y_true, table[column].to_numpy()) for column in score_columns]
    class_differences = [first - second for first, second in zip(*placements, strict=True)]
    auc_difference = class_differences[0].mean()
    standard_error = np.sqrt(sum(differences.var(ddof=1) / len(differences) for differences in class_differences))
    assert comparison["roc_auc"]["difference"] == match_closely(auc_difference)
    assert comparison["roc_auc"]["high"] == match_closely(auc_difference + stats.norm.ppf(0.975) * standard_error)
    assert comparison["roc_auc"]["p_value"] == match_closely(2 * stats.norm.sf(abs(auc_difference) / standard_error))

    first_correct, second_correct = ((table[column] >= 0.5) == y_true for column in score_columns)
    discordant_counts = int((first_correct & ~second_correct).sum()), int((second_correct & ~first_correct).sum())
    null_distribution, min_count = stats.binom(sum(discordant_counts), 0.5), min(discordant_counts)
    mid_p_value = 2 * null_distribution.cdf(min_count) - null_distribution.pmf(min_count)
    assert report.analysis.evaluation.comparisons[0].discordant_counts == discordant_counts
    assert comparison["decisions"]["p_value"] == match_closely(mid_p_value)


def test_g_test_matches_scipy():
    expected = stats.chi2_contingency([[30, 20], [45, 75]], lambda_="log-likelihood").pvalue
    z_score = compute_g_test_z(Proportion(30 / 50, 50), Proportion(45 / 120, 120))
    assert compute_two_sided_p_value(z_score) == match_closely(expected)


@pytest.mark.slow
@given(st.lists(st.floats(0, 1), min_size=1, max_size=8))
def test_holm_correction_matches_statsmodels(p_values):
    assert apply_holm_correction(p_values) == match_closely(list(multipletests(p_values, method="holm")[1]))


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)).filter(any), min_size=1, max_size=40))
def test_isotonic_regression_matches_scipy(bins):
    positives, negatives = np.array(bins, float).T
    expected = isotonic_regression(positives / (positives + negatives), weights=positives + negatives, increasing=False)
    assert fit_isotonic_regression(positives, negatives) == pytest.approx(expected.x)
