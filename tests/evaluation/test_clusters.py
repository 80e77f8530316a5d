"""Clustered rows and cross-validation. Run with -s to see the figures that docs/methods.md quotes."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from helpers import (
    build_json_result,
    build_model_result,
    compute_interval_coverage,
    get_confusion_counts,
    get_error_message,
    get_finding_codes,
    get_metric_value,
    get_section_text,
    make_binary_predictions,
    make_clustered_predictions,
    make_multiclass_predictions,
)
from sklearn.metrics import roc_auc_score

import reportgen


def get_interval_width(result, metric):
    return result["metrics"][metric]["high"] - result["metrics"][metric]["low"]


@pytest.mark.slow
@pytest.mark.parametrize(("cluster_count", "cluster_size"), [(200, 10), (25, 40)])
def test_binary_intervals_have_nominal_coverage(cluster_count, cluster_size):
    true_metrics = build_model_result(make_clustered_predictions(0, 500_000, 1))["metrics"] | {
        "miscalibration": {"value": 0}
    }
    coverage = compute_interval_coverage(
        [
            build_model_result(make_clustered_predictions(seed, cluster_count, cluster_size))["metrics"]
            for seed in range(1, 101)
        ],
        true_metrics,
    )
    print(coverage)
    assert min(coverage.values()) >= 0.89
    assert np.mean(list(coverage.values())) >= 0.93


def make_duplicated_multiclass_predictions(seed, cluster_count=150, cluster_size=8):
    table = make_multiclass_predictions(cluster_count, seed=seed, separation=1.2)
    return table.loc[table.index.repeat(cluster_size)].rename_axis("user_id").reset_index()


@pytest.mark.slow
def test_multiclass_intervals_have_nominal_coverage():
    true_metrics = build_model_result(make_multiclass_predictions(300_000, separation=1.2))["metrics"]
    coverage = compute_interval_coverage(
        [build_model_result(make_duplicated_multiclass_predictions(seed))["metrics"] for seed in range(1, 61)],
        true_metrics,
    )
    print(coverage)
    assert min(coverage.values()) >= 0.88


def test_jackknife_variance_matches_cluster_robust_errors():
    # With equal-sized clusters that each form one jackknife group, the jackknife is the sandwich estimator.
    table = make_clustered_predictions(3, cluster_count=50, cluster_size=40)
    is_correct = ((table.score >= 0.5) == table.actual).astype(float)
    fit = sm.OLS(is_correct, np.ones(len(table))).fit(
        cov_type="cluster", cov_kwds={"groups": table.patient_id}, use_t=True
    )
    low, high = fit.conf_int().iloc[0]
    assert get_interval_width(build_model_result(table), "accuracy") == pytest.approx(high - low, rel=0.04)
    assert get_interval_width(build_model_result(table, cluster="none"), "accuracy") < (high - low) / 3


@pytest.mark.slow
def test_clustered_tests_control_false_positives_and_detect_real_effects():
    def run_significance_tests(table):
        result = build_json_result(table, score=["score", "other"], by="site")
        finding_codes = {finding["code"] for finding in result["findings"]}
        is_significant = (result["comparisons"][0][name]["p_value"] < 0.05 for name in ("roc_auc", "decisions"))
        return *is_significant, "group-gap" in finding_codes, "miscalibrated" in finding_codes

    false_positive_rates = np.mean(
        [run_significance_tests(make_clustered_predictions(seed, separations=(1.5, 1.5))) for seed in range(60)], axis=0
    )
    print(false_positive_rates)
    assert max(false_positive_rates) <= 0.1
    table = make_clustered_predictions(0, cluster_count=600, separations=(1.5, 2.5))
    assert all(run_significance_tests(table)[:2])
    assert all(
        run_significance_tests(
            table.assign(other=table.other.where(table.site != "A", table.other / 5), score=table.score / 9)
        )[2:]
    )


@pytest.mark.slow
def test_duplicate_rows_do_not_inflate_confidence_in_threshold_or_saving():
    def make_duplicated_predictions(seed):
        return (
            make_binary_predictions(150, seed).rename_axis("account").reset_index().loc[np.repeat(np.arange(150), 20)]
        )

    # At equal costs the current threshold is optimal.
    reports = [
        reportgen.build(make_duplicated_predictions(seed), threshold=0.5, cost_miss=1, cost_false_alarm=1)
        for seed in range(30)
    ]
    assert sum(report.recommendation.action == "move-cutoff" for report in reports) <= 2
    original, duplicated = (
        report.analysis.basis.proposal.cost_saving.saving
        for report in (
            reportgen.build(make_binary_predictions(150, 0), threshold=0.5, cost_miss=1, cost_false_alarm=1),
            reports[0],
        )
    )
    assert duplicated.high - duplicated.low > 0.7 * 20 * (original.high - original.low)


@pytest.mark.slow
def test_clustering_independent_rows_widens_intervals_only_slightly():
    ratios = []
    for seed in range(20):
        table = make_binary_predictions(2000, seed).assign(customer_id=np.arange(2000) // 10)
        clustered, unclustered = build_model_result(table), build_model_result(table, cluster="none")
        ratios += [
            get_interval_width(clustered, name) / get_interval_width(unclustered, name)
            for name in ("recall", "precision", "f1", "roc_auc")
        ]
    print(np.mean(ratios))
    assert min(ratios) >= 1 - 1e-9
    assert np.mean(ratios) < 1.12


def test_perfect_result_on_few_clusters_has_a_wide_interval():
    table = make_clustered_predictions(0, cluster_count=40, cluster_size=50, separations=(12,))
    assert (
        build_model_result(table)["metrics"]["recall"]["low"]
        < 0.85
        < 0.99
        < build_model_result(table, cluster="none")["metrics"]["recall"]["low"]
    )
    multiclass_table = pd.DataFrame({"user_id": np.arange(2000) // 50, "actual": np.arange(2000) // 50 % 3})
    assert (
        build_model_result(multiclass_table.assign(predicted=multiclass_table.actual))["metrics"]["accuracy"]["low"]
        < 0.95
    )


@pytest.mark.parametrize(
    ("name", "scope"),
    [
        ("patient_id", "2,000 visits by 200 patients"),
        ("PatientID", "2,000 visits by 200 patients"),
        ("anon_person_key", "2,000 visits by 200 people"),
        ("acct_no", "2,000 visits by 200 accounts"),
        ("case", "2,000 visits from 200 cases"),
        ("id", "2,000 visits with 200 different values of “id”"),
    ],
)
def test_cluster_column_is_inferred_and_named(name, scope):
    report = reportgen.build(make_clustered_predictions(0).rename(columns={"patient_id": name}), subject="visit")
    assert report.to_dict()["data"]["cluster"] == {"column": name, "count": 200}
    assert scope in report.document.scope
    assert "emove" not in " ".join(finding["text"] for finding in report.to_dict()["findings"])


@pytest.mark.parametrize(
    ("name", "values"),
    [("patient_age", np.arange(2000) % 80), ("customer", np.arange(2000) % 3), ("user_id", np.arange(2000))],
)
def test_other_columns_are_not_inferred_as_clusters(name, values):
    assert build_json_result(make_binary_predictions().assign(**{name: values}))["data"]["cluster"] is None


def test_cluster_option_accepts_any_column():
    table = make_clustered_predictions(0).rename(columns={"patient_id": "ward"})
    assert build_json_result(table, cluster="ward")["data"]["cluster"] == {"column": "ward", "count": 200}
    assert "fewer than two" in get_error_message(table.assign(ward=1), cluster="ward")


def make_cross_validation_predictions(repeat_count=4):
    cases = make_binary_predictions(300).assign(case=np.arange(300))
    generator = np.random.default_rng(0)
    return pd.concat(
        cases.assign(round_=repeat_index, part=generator.permutation(300) % 5) for repeat_index in range(repeat_count)
    )


FOLD_FORMATS = {
    "openml": lambda table: table.rename(columns={"round_": "repeat", "part": "fold", "case": "row_id"}),
    "no id": lambda table: table.drop(columns="case").rename(columns={"round_": "seed", "part": "fold"}),
    "no repeat": lambda table: table.drop(columns="round_").rename(columns={"part": "fold", "case": "idx"}),
    "caret": lambda table: table[["actual", "score"]].assign(
        Resample="Fold" + table.part.astype(str) + ".Rep" + table.round_.astype(str)
    ),
    "tidymodels": lambda table: table[["actual", "score"]].assign(
        **{"id": "Repeat" + table.round_.astype(str), "id2": "Fold" + table.part.astype(str), ".row": table.case}
    ),
}


@pytest.mark.parametrize("fold_format", FOLD_FORMATS)
def test_repeated_folds_count_each_case_once(fold_format):
    result, single_repeat = (
        build_json_result(FOLD_FORMATS[fold_format](make_cross_validation_predictions()).reset_index(drop=True)),
        build_model_result(make_binary_predictions(300)),
    )
    assert get_confusion_counts(result["models"][0]) == pytest.approx(get_confusion_counts(single_repeat))
    assert (
        0.999 < get_interval_width(result["models"][0], "roc_auc") / get_interval_width(single_repeat, "roc_auc") < 1.25
    )
    assert [finding["code"] for finding in result["findings"]] == ["repeated-cases"]


def test_index_that_restarts_in_each_fold_is_not_a_repeat():
    table = make_binary_predictions(500).assign(fold=np.arange(500) // 100, index=np.arange(500) % 100)
    assert sum(get_confusion_counts(build_model_result(table))) == 500


@pytest.mark.slow
def test_folds_report_variation_and_winners_but_no_disparities():
    table = make_binary_predictions(1000).assign(fold=np.arange(1000) % 5)
    table["other"] = table.score.where(table.fold == 0, np.random.default_rng(0).random(1000))
    table["score"] = table.score.where(table.fold != 0, 0.1)
    report = reportgen.build(table, score=["score", "other"], by="fold")
    folds = report.analysis.evaluation.folds
    expected_aucs = [roc_auc_score(fold_rows.actual, fold_rows.score) for _, fold_rows in table.groupby("fold")]
    assert folds.values["score"]["roc_auc"] == pytest.approx(expected_aucs)
    assert "“score” in 4, and from “other” in 1" in get_section_text(report, "folds")
    assert "group-gap" not in get_finding_codes(table, score="score", by="fold")
    assert get_metric_value(report.to_dict()["models"][0]["groups"]["fold"]["0"], "recall") == 0
