"""Labels that resemble missing values, placeholders or other spellings, and labels without a score."""

import pytest
from helpers import (
    build_json_result,
    build_model_result,
    get_confusion_counts,
    get_error_message,
    get_finding_codes,
    get_metric_value,
    make_csv,
)

HEADER = "actual,predicted"


def make_label_csv(class_names, *extra_rows):
    """Return CSV text with 9 correct rows and 1 incorrect row for each of `class_names`, and `extra_rows`."""
    names = class_names.split()
    correct_rows = [(f"{name},{name}", 9) for name in names]
    incorrect_rows = [f"{name},{names[index - 1]}" for index, name in enumerate(names)]
    return make_csv(HEADER, *correct_rows, *incorrect_rows, *extra_rows)


def compute_accuracy(csv_text, **options):
    return get_metric_value(build_model_result(csv_text, **options), "accuracy")


@pytest.mark.parametrize(
    ("class_names", "marker", "rows"),
    [
        ("EU APAC LATAM", "NA", [("NA,EU", 5), ("NA,APAC", 5)]),
        ("Europe Asia Africa", "NA", [("NA,Europe", 10)]),
        ("low high severe", "null", [("null,low", 5), ("null,high", 5)]),
        ("Low High Severe", "None", [("None,Low", 5), ("None,High", 5)]),
    ],
)
def test_unpredicted_class_named_like_a_missing_value_requires_rename_label(class_names, marker, rows):
    csv_text = make_label_csv(class_names, *rows)
    assert f"--rename-label {marker}={marker}" in get_error_message(csv_text)
    assert compute_accuracy(csv_text, rename_label=f"{marker}={marker}") == 27 / 40
    assert compute_accuracy(csv_text, rename_label=f"{marker}=") == 0.9


def test_rare_na_among_country_codes_requires_rename_label():
    assert "NA=NA" in get_error_message(make_label_csv("ZA BW ZW", "NA,ZA"))


@pytest.mark.parametrize("marker", ["NA", "NULL"])
def test_true_labels_missing_at_random_are_excluded(marker):
    rows = [(f"{marker},{name}", 4) for name in ("cat", "dog", "fox")]
    assert compute_accuracy(make_label_csv("cat dog fox", *rows)) == 0.9


def test_na_for_every_predicted_negative_is_missing():
    csv_text = make_csv(HEADER, ("fraud,fraud", 15), ("legit,fraud", 5), ("NA,legit", 50))
    assert build_json_result(csv_text, positive="fraud")["data"]["rows_used"] == 20


UNSCORED_LABEL_CSVS = {
    "multiclass": make_csv(f"{HEADER},confidence", ("a,a,0.9", 3), ("b,b,0.8", 2), ("c,c,0.7", 2), ("a,b,", 3)),
    "binary": make_csv(f"{HEADER},score", ("1,1,0.9", 3), ("0,0,0.2", 4), ("1,0,", 3)),
    "class scores": make_csv(
        f"{HEADER},prob_a,prob_b,prob_c", ("a,a,.8,.1,.1", 3), ("b,b,.1,.8,.1", 2), ("c,c,.1,.1,.8", 2), ("a,b,,,", 3)
    ),
}


@pytest.mark.parametrize("layout", UNSCORED_LABEL_CSVS)
def test_label_without_a_score_is_excluded_only_on_request(layout):
    csv_text = UNSCORED_LABEL_CSVS[layout]
    assert "missing for 3 of the labels" in get_error_message(csv_text)
    assert compute_accuracy(csv_text, predicted="predicted") == 0.7
    assert compute_accuracy(csv_text, unanswered="skip") == 1


def test_label_without_a_confidence_is_detected_on_duckdb():
    message = get_error_message(UNSCORED_LABEL_CSVS["multiclass"], confidence="confidence", engine="duckdb")
    assert "without --confidence" in message


def test_missing_confidence_is_accepted_in_a_row_without_a_label():
    csv_text = make_csv(f"{HEADER},confidence", ("a,a,0.9", 2), "b,b,0.8", "c,a,0.7", "a,,", ",b,")
    assert compute_accuracy(csv_text) == 0.75


@pytest.mark.parametrize("extra_row", ["-,-", "------,---------", "===,===", ".,1", ".A,0", "._,0", "1,.", "—,1"])
def test_placeholder_among_binary_labels_is_missing(extra_row):
    assert get_confusion_counts(build_model_result(make_label_csv("1 0", extra_row))) == (9, 1, 1, 9)


def test_special_missing_value_is_a_missing_score():
    csv_text = make_csv("target,prob", ("1,0.8", 3), ("0,0.1", 2), "1,.A", ".z,0.3", "0,.")
    assert build_json_result(csv_text)["data"]["rows_used"] == 5


def test_dash_among_words_requires_rename_label():
    csv_text = make_label_csv("cat dog fox", ("-,-", 2))
    assert "line 32" in get_error_message(csv_text)
    assert compute_accuracy(csv_text, rename_label="-=") == 0.9
    assert compute_accuracy(csv_text, rename_label="-=-") == 29 / 32


@pytest.mark.parametrize(
    "class_names", ["+ - 0", "NN VB . :) $", ".c .h .py", "A A+ A- A*", "Inc Inc. Ltd", "a b unknown"]
)
def test_classes_with_symbols_or_marker_names_remain_separate(class_names):
    expected_counts = dict.fromkeys(class_names.split(), 10)
    assert build_json_result(make_label_csv(class_names))["data"]["class_counts"] == expected_counts


@pytest.mark.parametrize("marker", ["[EQ]", "<unk>", "ABSTAIN", "no_answer", "-", "---"])
def test_abstention_marker_requires_unanswered(marker):
    csv_text = make_label_csv("good poor", (f"good,{marker}", 4))
    assert "--unanswered skip" in get_error_message(csv_text)
    assert get_confusion_counts(build_model_result(csv_text, unanswered="skip", positive="good")) == (9, 1, 1, 9)


def test_abstention_marker_can_be_an_error_or_a_class():
    csv_text = make_label_csv("good poor", ("good,[EQ]", 4))
    assert get_confusion_counts(build_model_result(csv_text, unanswered="wrong", positive="good")) == (9, 1, 5, 9)
    assert compute_accuracy(csv_text, rename_label="[EQ]=[EQ]") == 18 / 24


def test_predicted_class_without_true_rows_is_not_an_abstention():
    assert compute_accuracy(make_label_csv("cat dog", ("cat,fox", 4))) == 18 / 24


def test_trailing_zero_in_a_code_requires_rename_label():
    csv_text = make_label_csv("1.2 2.1", ("1.1,1.10", 5))
    assert "--rename-label" in get_error_message(csv_text)
    assert compute_accuracy(csv_text, rename_label="1.1=1.1") == 18 / 25
    assert compute_accuracy(csv_text, rename_label="1.1=1.10") == 23 / 25


def test_fixed_point_labels_merge_with_unpadded_labels():
    assert compute_accuracy(make_csv(HEADER, ("0.5,0.50", 4), ("1.25,1.25", 3), ("2,2.00", 2), "2,0.50")) == 0.9


@pytest.mark.parametrize(("zero", "one"), [("0E-9", "1.000000000"), ("0e-18", "1E+0"), ("0.00E+000", "1.00E+000")])
def test_exponent_notation_is_an_integer_label(zero, one):
    csv_text = make_csv(HEADER, (f"{one},1", 5), (f"{zero},1", 2), f"{one},0", (f"{zero},0", 7))
    assert get_confusion_counts(build_model_result(csv_text)) == (5, 2, 1, 7)


@pytest.mark.parametrize("unanswered", [None, "wrong"])
def test_punctuated_answers_merge_with_their_class(unanswered):
    csv_text = make_label_csv("A B C", *(f"A,{answer}" for answer in ("A.", "(A)", "A)", "**A**", "'A'.", "a.", "B.")))
    assert compute_accuracy(csv_text, unanswered=unanswered) == 33 / 37
    assert "labels-merged" in get_finding_codes(csv_text, unanswered=unanswered)


def test_punctuated_binary_answers_match_numeric_labels():
    csv_text = make_csv(HEADER, ("1,Yes.", 5), ("0,yes", 2), "1,No!", ("0,No.", 7))
    assert get_confusion_counts(build_model_result(csv_text)) == (5, 2, 1, 7)


def test_punctuation_is_significant_on_request():
    assert compute_accuracy(make_label_csv("A B C", ("A,A.", 2)), rename_label="A.=A.") == 27 / 32


def test_two_punctuations_in_only_the_truth_require_rename_label():
    assert "--rename-label" in get_error_message(make_label_csv("A B C", ("A.,A", 2)))
