"""Re-encoded truth columns, column names without separators, and qualified scores that name a class."""

import pytest
from helpers import (
    SIX_ROW_COUNTS,
    build_json_result,
    build_model_result,
    get_confusion_counts,
    get_error_message,
    get_metric_value,
    make_csv,
    make_six_row_csv,
)

from reportgen.ingestion.parsing.column_names import split_words


@pytest.mark.parametrize("name", ["indexedLabel", "label_idx", "category"])
def test_prediction_of_a_reencoded_truth_requires_the_truth_option(name):
    text = make_csv(
        f"label,{name},prediction", ("1,0.0,0.0", 20), ("0,1.0,1.0", 10), ("2,2.0,2.0", 6), ("2,2.0,0.0", 4)
    )
    message = get_error_message(text)
    assert f"'{name}' encodes the classes of 'label'" in message and "--truth" in message
    assert get_metric_value(build_model_result(text, truth=name), "accuracy") == 36 / 40
    assert get_metric_value(build_model_result(text, truth="label"), "accuracy") == 6 / 40


def test_prediction_of_the_original_labels_ignores_a_reencoded_truth():
    text = make_csv("label,indexedLabel,prediction", ("1,0,1", 20), ("0,1,0", 10), ("2,2,2", 6), ("2,2,0", 4))
    assert get_metric_value(build_model_result(text), "accuracy") == 36 / 40


def test_scores_are_refused_only_if_the_encoding_reorders_the_classes():
    assert "--truth" in get_error_message(make_csv("label,labelIndex,score", "1,0,0.2", "0,1,0.9", "1,0,0.1"))
    text = make_csv("label,labelIndex,score", "-1,0,0.2", "1,1,0.9", "-1,0,0.1")
    assert get_confusion_counts(build_model_result(text)) == (1, 0, 0, 2)


@pytest.mark.parametrize(
    ("header", "row_format"),
    [
        ("actualgrades,predictedgrades", "{y},{predicted}"),
        ("CHURNTRUE,CHURNPRED", "{y},{predicted}"),
        ("trueincome,predincome", "{y},{predicted}"),
        ("isfraud,fraudprob", "{y},{p}"),
        ("churn,probchurn", "{y},{p}"),
        ("label,score,prediabetes,contractual,mispredicted", "{y},{p},1,0,1"),
    ],
)
def test_role_words_are_recognized_without_separators(header, row_format):
    assert get_confusion_counts(build_model_result(make_six_row_csv(header, row_format))) == SIX_ROW_COUNTS


@pytest.mark.parametrize(
    "word", ["actuality", "factual", "predator", "predictor", "predictions", "problem", "probation", "groundtruth"]
)
def test_ordinary_words_are_not_split(word):
    assert split_words(word) == [word]


def make_relapse_csv(score_name, other_class="Stable"):
    return make_csv(f"true_label,{score_name}", "Relapse,0.9", "Relapse,0.7", f"{other_class},0.2")


@pytest.mark.parametrize("name", ["avg_prob_relapse", "relapse_prob_mean", "xgb_relapse_risk_score", "probrelapse"])
def test_qualified_score_names_the_positive_class(name):
    result = build_json_result(make_relapse_csv(name))
    assert result["data"]["positive"] == "Relapse"
    assert get_confusion_counts(result["models"][0]) == (2, 0, 0, 1)


def test_longest_class_label_in_a_score_name_is_selected():
    assert build_json_result(make_relapse_csv("avg_prob_no_relapse", "No relapse"))["data"]["positive"] == "No relapse"


@pytest.mark.parametrize("name", ["prob_not_relapse", "prob_relapse_free", "stable_model_prob", "stable_prob_relapse"])
def test_negated_or_ambiguous_class_in_a_score_name_requires_the_positive_option(name):
    assert "--positive" in get_error_message(make_relapse_csv(name))


@pytest.mark.parametrize(
    ("name", "row_format"), [("avg_prob_0", "{y},{q}"), ("fold_0_prob", "{y},{p}"), ("no_show_prob", "{y},{p}")]
)
def test_binary_label_names_a_class_only_after_the_probability_word(name, row_format):
    assert get_confusion_counts(build_model_result(make_six_row_csv(f"actual,{name}", row_format))) == SIX_ROW_COUNTS
