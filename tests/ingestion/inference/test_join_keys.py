"""Joins to a truth file whose id column has another name."""

import pytest
from helpers import build_model_result, get_confusion_counts, get_error_message, make_csv, write_file

TRUE_LABELS = (1, 1, 1, 0, 0, 0)
ASCENDING, DESCENDING = range(6), range(5, -1, -1)
# The predictions are in reverse order, so every row is correct by id and incorrect by row order.
COUNTS_BY_ID, COUNTS_BY_POSITION = (3, 0, 0, 3), (0, 3, 3, 0)


def write_inputs(left_name, left_ids, right_name, right_ids):
    """Write the truth file, and return the arguments for building a report."""
    scores = (0.1, 0.2, 0.3, 0.7, 0.8, 0.9)
    truth_text = make_csv(f"{right_name},label", *map("{},{}".format, right_ids, TRUE_LABELS, strict=True))
    prediction_text = make_csv(f"{left_name},score", *map("{},{}".format, left_ids, scores, strict=True))
    return {"data": prediction_text, "truth_file": write_file(truth_text, "t.csv")}


def format_ids(id_format, numbers):
    return list(map(id_format.format, numbers))


@pytest.mark.parametrize("engine", ["memory", "duckdb"])
@pytest.mark.parametrize(
    ("left_name", "right_name", "id_format"), [("image", "filename", "f{}.jpg"), ("cust_no", "customer_id", "7{}3")]
)
def test_differently_named_ids_are_joined(left_name, right_name, id_format, engine):
    arguments = write_inputs(left_name, format_ids(id_format, DESCENDING), right_name, format_ids(id_format, ASCENDING))
    assert get_confusion_counts(build_model_result(**arguments, engine=engine)) == COUNTS_BY_ID


def test_permuted_row_index_requires_the_id_option():
    arguments = write_inputs("source", DESCENDING, "row", ASCENDING)
    assert "--id source=row, or join by row order with --id none" in get_error_message(**arguments)
    assert get_confusion_counts(build_model_result(**arguments, id="source=row")) == COUNTS_BY_ID
    assert get_confusion_counts(build_model_result(**arguments, id="none")) == COUNTS_BY_POSITION


@pytest.mark.parametrize("engine", ["memory", "duckdb"])
def test_reordered_ids_in_different_formats_are_refused(engine):
    arguments = write_inputs("path", format_ids("test/F{}.jpg", DESCENDING), "name", format_ids("f{}", ASCENDING))
    assert "'test/F5.jpg' and 'f0'" in get_error_message(**arguments, engine=engine)


@pytest.mark.parametrize(
    "columns",
    [
        ("index", ASCENDING, "source", (4, 17, 2, 0, 5, 3)),
        ("index", ASCENDING, "number", range(1, 7)),
        ("path", format_ids("test/f{}.jpg", ASCENDING), "name", format_ids("f{}", ASCENDING)),
        ("request", format_ids("r{}", DESCENDING), "name", format_ids("f{}", ASCENDING)),
    ],
)
def test_columns_that_do_not_contradict_row_order_keep_the_positional_join(columns):
    assert get_confusion_counts(build_model_result(**write_inputs(*columns))) == COUNTS_BY_POSITION


def test_ids_outside_the_sample_are_compared():
    truth_file = write_file(make_csv("name,label", *(f"f{index},{index % 2}" for index in range(2400))), "t.csv")
    text = make_csv("image,predicted", *(f"f{index},{index % 2}" for index in reversed(range(2400))))
    assert get_confusion_counts(build_model_result(text, truth_file=truth_file)) == (1200, 0, 0, 1200)


@pytest.mark.parametrize(("value", "expected"), [("image", "'image=filename'"), ("image=", "each side of =")])
def test_invalid_id_option_names_the_syntax(value, expected):
    assert expected in get_error_message(**write_inputs("image", "abcdef", "filename", "fedcba"), id=value)
