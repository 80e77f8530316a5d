"""Placeholder, padding and stacked rows are not evaluated as cases, and a single score gets its true meaning."""

import numpy as np
import pandas as pd
import pytest
from helpers import (
    build_json_result,
    build_model_result,
    get_confusion_counts,
    get_error_message,
    get_metric_value,
    make_binary_predictions,
    make_csv,
    write_file,
)
from scipy.special import logit
from sklearn.metrics import roc_auc_score

PREDICTIONS = make_binary_predictions(300, prevalence=0.4, separation=2)
ACTUAL, SCORE = PREDICTIONS.actual, PREDICTIONS.score
ROW_INDEX = np.arange(300)
IS_SCORED = ROW_INDEX >= 60
FOLD = ROW_INDEX // 60
ROC_AUC = pytest.approx(roc_auc_score(ACTUAL, SCORE))
SCORED_ROC_AUC = pytest.approx(roc_auc_score(ACTUAL[IS_SCORED], SCORE[IS_SCORED]))
ENGINES = ["memory", "duckdb"]


def compute_roc_auc(table, **options):
    return get_metric_value(build_model_result(table, **options), "roc_auc")


@pytest.mark.parametrize(
    ("fold", "scores", "condition"),
    [
        (FOLD - 1, SCORE.where(IS_SCORED, 0), "fold!=-1"),
        (FOLD - 1, SCORE.where(IS_SCORED, 0.5), "fold!=-1"),
        (np.where(IS_SCORED, FOLD, np.nan), SCORE.where(IS_SCORED, 0), "fold!="),
        (FOLD, logit(SCORE).where(IS_SCORED, 0), "fold!=0"),
    ],
)
def test_unscored_fold_is_refused_until_excluded(fold, scores, condition):
    table = PREDICTIONS.assign(score=scores, fold=fold)
    assert condition in get_error_message(table)
    assert compute_roc_auc(table, where=condition) == SCORED_ROC_AUC


def test_unscored_fold_of_labels_is_refused():
    table = pd.DataFrame({"actual": ACTUAL, "predicted": ((SCORE > 0.5) & IS_SCORED).astype(int), "fold": FOLD})
    assert "fold!=0" in get_error_message(table)
    assert build_json_result(table, rename_label="0=0")["data"]["rows_used"] == 300


@pytest.mark.parametrize("engine", ENGINES)
def test_placeholder_zeros_require_an_option(engine):
    table = PREDICTIONS.assign(score=SCORE.where(IS_SCORED, 0))
    assert "--unanswered skip" in get_error_message(table, engine=engine)
    assert compute_roc_auc(table, unanswered="skip", engine=engine) == SCORED_ROC_AUC
    assert compute_roc_auc(table, rename_label="0=0") == pytest.approx(roc_auc_score(ACTUAL, table.score))


@pytest.mark.parametrize("scores", [SCORE.round(1), (1 - SCORE).round(1), logit(SCORE).round()])
def test_real_zeros_are_scores(scores):
    table = PREDICTIONS.assign(score=scores, fold=FOLD - 1)
    assert compute_roc_auc(table, unanswered="skip") == pytest.approx(roc_auc_score(ACTUAL, scores))


@pytest.mark.parametrize(
    ("prefix", "negative_scores", "positive_scores", "engine"),
    [
        ("prob", 1 - SCORE, SCORE, "duckdb"),
        ("score", 100 - 100 * SCORE, 100 * SCORE, "memory"),
        ("logit", -logit(SCORE) / 2, logit(SCORE) / 2, "memory"),
    ],
)
def test_binary_zero_vectors_require_an_option(prefix, negative_scores, positive_scores, engine):
    scores = {f"{prefix}_0": negative_scores * IS_SCORED, f"{prefix}_1": positive_scores * IS_SCORED}
    table = pd.DataFrame({"actual": ACTUAL, **scores})
    assert "--unanswered skip" in get_error_message(table, engine=engine)
    assert compute_roc_auc(table, unanswered="skip", engine=engine) == SCORED_ROC_AUC


@pytest.mark.parametrize(
    ("options", "expected_accuracy"), [({"unanswered": "skip"}, 1), ({"unanswered": "wrong"}, 0.6)]
)
def test_multiclass_zero_vectors_are_missing_predictions(options, expected_accuracy):
    rows = [("a,0.8,0.1,0.1", 4), ("b,0,0.9,0.1", 4), ("c,0,0,1", 4)]
    header = "label,prob_a,prob_b,prob_c"
    assert build_json_result(make_csv(header, *rows), **options)["data"]["rows_used"] == 12
    csv_text = make_csv(header, ("a,0,0,0", 8), *rows)
    assert "are 0 in 8 of the rows" in get_error_message(csv_text)
    assert get_metric_value(build_model_result(csv_text, **options), "accuracy") == pytest.approx(expected_accuracy)


@pytest.mark.parametrize(("id_name", "engine"), [("id", "memory"), ("image_id", "duckdb")])
def test_padding_rows_count_once(id_name, engine):
    table = PREDICTIONS.assign(**{id_name: ROW_INDEX}, rank=0)
    padding = table[:20].assign(rank=1, score=SCORE[:20] * (1 - 1e-7))
    result = build_json_result(pd.concat([table, padding], ignore_index=True), engine=engine)
    assert (result["data"]["rows_read"], result["data"]["left_out"]) == (320, {"duplicate": 20})
    assert result["data"]["cluster"] is None
    assert get_metric_value(result["models"][0], "roc_auc") == ROC_AUC


@pytest.mark.parametrize(
    ("id_name", "changes", "options"),
    [("id", {"visit": 2}, {}), ("id", {"score": 0.5}, {}), ("patient_id", {}, {}), ("id", {}, {"cluster": "id"})],
)
def test_repeated_measurements_are_not_padding(id_name, changes, options):
    table = PREDICTIONS.assign(**{id_name: ROW_INDEX}, visit=1)
    table = pd.concat([table, table[:20].assign(**changes)], ignore_index=True)
    assert build_json_result(table, **options)["data"]["rows_used"] == 320


@pytest.mark.parametrize(
    ("name", "values", "second_row_count"),
    [("filter", ("a", "b"), 300), ("answer_parser", ("a", "b"), 250), ("kind", ("strict-match", "maj@8"), 100)],
)
def test_stacked_answer_filters_are_refused(name, values, second_row_count):
    table = PREDICTIONS.assign(doc_id=ROW_INDEX)
    second_table = table[:second_row_count].assign(**{name: values[1]}, score=1 - SCORE)
    table = pd.concat([table.assign(**{name: values[0]}), second_table], ignore_index=True)
    assert f"--model-column {name}" in get_error_message(table)
    assert compute_roc_auc(table, where=f"{name}={values[0]}") == ROC_AUC


def test_filter_column_over_distinct_cases_is_accepted():
    table = pd.concat([PREDICTIONS.assign(filter="red"), PREDICTIONS.assign(filter="blue")], ignore_index=True)
    assert compute_roc_auc(table.assign(image_id=np.arange(600))) == ROC_AUC


@pytest.mark.parametrize("name", ["max_prob", "confidence_score", "probability"])
def test_top_class_probability_without_a_label_is_refused(name):
    table = pd.DataFrame({"actual": ACTUAL, name: np.maximum(SCORE, 1 - SCORE)})
    assert "never below 0.5" in get_error_message(table)
    assert compute_roc_auc(table, score=name) == pytest.approx(roc_auc_score(ACTUAL, table[name]))


def test_top_class_probability_of_three_classes_is_refused():
    csv_text = make_csv("label,top_prob", "a,0.4", "b,0.9", "c,0.35", "a,0.7")
    assert "never below 0.33" in get_error_message(csv_text, positive="a")


@pytest.mark.parametrize(("name", "scores"), [("max_prob", SCORE), ("probability", 0.5 + SCORE / 2)])
def test_positive_class_probability_is_not_a_confidence(name, scores):
    assert compute_roc_auc(pd.DataFrame({"actual": ACTUAL, name: scores})) == ROC_AUC


@pytest.mark.parametrize(
    ("name", "scores", "options"),
    [
        ("outlier_score", logit(SCORE), {"engine": "duckdb"}),
        ("reconstruction_error", 50 * SCORE, {}),
        ("distance", -logit(SCORE), {"lower_is_positive": True}),
    ],
)
def test_raw_score_is_paired_with_the_label_that_it_determines(name, scores, options):
    table = pd.DataFrame({"actual": ACTUAL, "predicted": (SCORE > 0.7).astype(int), name: scores})
    model = build_model_result(table, **options)
    assert get_metric_value(model, "roc_auc") == ROC_AUC
    assert get_confusion_counts(model) == get_confusion_counts(build_model_result(table.drop(columns=name)))


@pytest.mark.parametrize("scores", [logit(SCORE) + ROW_INDEX % 3, logit(SCORE).where(IS_SCORED)])
def test_feature_or_incomplete_score_is_not_paired_with_the_label(scores):
    table = pd.DataFrame({"actual": ACTUAL, "predicted": (SCORE > 0.7).astype(int), "credit_score": scores})
    assert build_model_result(table) == build_model_result(table.drop(columns="credit_score"))


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("weight", ["", "-1", "heavy"])
def test_weight_error_cites_an_evaluated_row(weight, engine):
    rows = [f"x,1,0.9,{weight}", f"y,,0.9,{weight}", "", ",,,", "y,1,0.8,2", "y,0,0.3,1", f"y,0,0.2,{weight}"]
    options = {"weight": "w", "where": "site=y", "engine": engine}
    assert "line 8:" in get_error_message(make_csv("site,label,score,w", *rows), **options)
    assert build_json_result(make_csv("site,label,score,w", *rows[:-1]), **options)["data"]["rows_used"] == 2


def test_weight_error_cites_an_evaluated_row_of_the_truth_file():
    truth_file = write_file(make_csv("id,label,w", "9,1,-1", "2,0,1", "3,1,1", "1,1,-1"), "truth.csv")
    csv_text = make_csv("id,score", "1,0.9", "2,0.2", "3,0.6")
    assert "truth.csv, line 5:" in get_error_message(csv_text, truth_file=truth_file, weight="w")
