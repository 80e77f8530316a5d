"""Label normalization and validation: merged spellings, sentinels, label sets and missing predictions."""

import pytest
from helpers import (
    build_json_result,
    build_model_result,
    get_confusion_counts,
    get_error_message,
    get_finding_codes,
    get_first_screen_text,
    get_metric_value,
    make_csv,
    write_file,
)

import reportgen

HEADER = "actual,predicted"


def make_binary_csv(positive, negative, predicted_positive, predicted_negative):
    """Return CSV csv_text with (tp, fp, fn, tn) = (5, 2, 1, 7), using the given spellings of the labels."""
    return make_csv(
        HEADER,
        (f"{positive},{predicted_positive}", 5),
        (f"{negative},{predicted_positive}", 2),
        (f"{positive},{predicted_negative}", 1),
        (f"{negative},{predicted_negative}", 7),
    )


@pytest.mark.parametrize(
    "spellings",
    ["1 0 1.0 0.0", "True False 1 0", "Yes No 1 0", "t f t f", "1 0 LABEL_1 LABEL_0", "Y N true false", "1 -1 1 -1"],
)
def test_binary_label_pairs_match_each_other(spellings):
    assert get_confusion_counts(build_model_result(make_binary_csv(*spellings.split()))) == (5, 2, 1, 7)


@pytest.mark.parametrize("pair", [("038", "38"), ("401.1", "401.10"), ("250.0", "250.00"), ("a", "A"), ("1e3", "1000")])
def test_codes_that_differ_in_both_columns_remain_separate_classes(pair):
    first, second = pair
    rows = [(f"{first},{first}", 4), (f"{second},{second}", 3), f"{first},{second}", ("77,77", 2)]
    json_result = build_json_result(make_csv(HEADER, *rows))
    assert json_result["data"]["class_counts"] == {first: 5, second: 3, "77": 2}
    assert get_metric_value(json_result["models"][0], "accuracy") == 0.9


def test_spellings_in_different_columns_merge_with_a_finding():
    csv_text = make_csv(HEADER, ("038,38", 4), ("Cat,cat", 3), "dog,cat", ("dog,dog", 2))
    assert get_metric_value(build_model_result(csv_text), "accuracy") == 0.9
    assert "labels-merged" in get_finding_codes(csv_text)
    assert "labels-merged" not in get_finding_codes(make_binary_csv("1", "0", "1.0", "0.0"))


def test_ambiguous_spellings_require_rename_label():
    csv_text = make_csv(HEADER, ("038,38", 4), ("38,38", 4), ("77,77", 2))
    assert "--rename-label" in get_error_message(csv_text)
    assert get_metric_value(build_model_result(csv_text, rename_label="038=38", positive="77"), "accuracy") == 1
    assert get_metric_value(build_model_result(csv_text, rename_label="038=038"), "accuracy") == 0.6


@pytest.mark.parametrize("marker", ["none", "None", "NA", "null"])
def test_missing_marker_is_a_class_if_only_one_other_class_exists(marker):
    csv_text = make_csv("actual,prob_fraud", ("fraud,0.9", 5), (f"{marker},0.1", 8), (f"{marker},0.8", 3))
    assert get_confusion_counts(build_model_result(csv_text)) == (5, 3, 0, 8)


def test_na_is_missing_if_two_other_classes_exist():
    json_result = build_json_result(make_binary_csv("yes", "no", "yes", "no") + "NA,yes\n")
    assert (get_confusion_counts(json_result["models"][0]), json_result["data"]["rows_used"]) == ((5, 2, 1, 7), 15)


def test_mismatched_encodings_raise_until_renamed():
    csv_text = make_csv("label,prediction", ("World,politics", 9), ("Sport,Sport", 9), "Sport,politics", "World,Sport")
    assert all(fragment in get_error_message(csv_text) for fragment in ("'World'", "'politics'", "--rename-label"))
    assert (
        get_metric_value(build_model_result(csv_text, rename_label="politics=World", positive="World"), "accuracy")
        == 0.9
    )


def test_off_by_one_encodings_raise_until_renamed():
    csv_text = make_csv("y_true,y_pred", ("1,0", 10), ("2,1", 9), "2,2", ("3,2", 10))
    assert "--rename-label" in get_error_message(csv_text)
    assert get_metric_value(
        build_model_result(csv_text, rename_label=["0=1", "1=2", "2=3"]), "accuracy"
    ) == pytest.approx(29 / 30)


def test_never_predicted_class_counts_as_errors():
    csv_text = make_csv(HEADER, ("cat,cat", 10), ("dog,dog", 10), ("fox,dog", 5))
    assert get_metric_value(build_model_result(csv_text), "accuracy") == 0.8


@pytest.mark.parametrize("sentinel", ["-100", "-1", "-999", "255"])
def test_sentinel_among_labels_is_not_a_class(sentinel):
    csv_text = make_binary_csv("1", "0", "1", "0") + f"{sentinel},0\n" * 3
    assert f"--rename-label={sentinel}=" in get_error_message(csv_text)
    assert get_confusion_counts(build_model_result(csv_text, rename_label=f"{sentinel}=")) == (5, 2, 1, 7)
    assert build_json_result(csv_text, rename_label=f"{sentinel}={sentinel}")["data"]["class_counts"][sentinel] == 3


def test_minus_one_in_both_columns_is_a_class():
    assert (
        get_metric_value(build_model_result(make_csv(HEADER, ("-1,-1", 4), ("0,0", 3), ("1,1", 2), "1,-1")), "accuracy")
        == 0.9
    )


LABEL_SET_FORMATS = {
    "pipes": ("spam", lambda labels: "|".join(labels)),
    "semicolons": ("spam", lambda labels: "; ".join(labels)),
    "lists": ("spam", lambda labels: f'"{labels}"'),
    "multi-hot": ("1", lambda labels: f'"{[int(label in labels) for label in ("rude", "spam", "ad")]}"'),
}


@pytest.mark.parametrize("format_name", LABEL_SET_FORMATS)
def test_label_sets_require_a_positive_label(format_name):
    positive, format_set = LABEL_SET_FORMATS[format_name]
    rows = [
        (["rude", "spam"], ["spam", "rude"], 5),
        (["rude"], ["spam"], 2),
        (["spam", "ad"], ["ad"], 1),
        (["ad"], ["ad", "rude"], 7),
    ]
    csv_rows = [
        (f"{format_set(true_set)},{format_set(predicted_set)}", count) for true_set, predicted_set, count in rows
    ]
    csv_text = make_csv(HEADER, *csv_rows)
    assert "--positive" in get_error_message(csv_text)
    assert get_confusion_counts(build_model_result(csv_text, positive=positive)) == (5, 2, 1, 7)


@pytest.mark.parametrize("names", [("billing|refund", "billing|late", "tech|login"), ("Sci/Tech", "R&B", "Hip Hop")])
def test_separator_can_be_part_of_a_class_name(names):
    first, second, third = names
    csv_text = make_csv(
        HEADER, (f"{first},{first}", 4), (f"{second},{second}", 3), (f"{third},{third}", 2), f"{third},{first}"
    )
    assert get_metric_value(build_model_result(csv_text), "accuracy") == 0.9


MISSING_PREDICTIONS_CSV = make_csv(HEADER, ("a,a", 3), ("b,b", 2), "c,c", ("a,", 2), ("c,", 2))


def test_verdict_states_that_missing_predictions_are_excluded():
    assert "of those it answered" in get_first_screen_text(reportgen.build(write_file(MISSING_PREDICTIONS_CSV)))
    assert "answered" not in get_first_screen_text(reportgen.build(write_file(make_csv(HEADER, "a,a", "b,b", "c,a"))))


@pytest.mark.parametrize(("requirement", "is_met"), [("accuracy>=0.9", False), ("accuracy>=0.6", True)])
def test_missing_predictions_count_against_requirements(requirement, is_met):
    assert reportgen.build(write_file(MISSING_PREDICTIONS_CSV), require=requirement).targets_met is is_met


def test_unanswered_wrong_also_counts_predictions_outside_the_classes():
    json_result = build_json_result(MISSING_PREDICTIONS_CSV + "a,I cannot say\nb,maybe b\n", unanswered="wrong")
    assert get_metric_value(json_result["models"][0], "accuracy") == 0.5
    assert json_result["data"]["class_counts"] == {"a": 6, "b": 3, "c": 3}


def test_missing_binary_prediction_is_a_false_negative_or_false_positive():
    csv_text = make_binary_csv("yes", "no", "yes", "no") + "yes,\nno,\nno,unsure\n"
    assert get_confusion_counts(build_model_result(csv_text, unanswered="wrong")) == (5, 4, 2, 7)
