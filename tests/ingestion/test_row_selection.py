"""Aggregated, stacked, training, duplicate and subtotal rows are not evaluated as individual cases."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import (
    SIX_ROW_COUNTS,
    build_json_result,
    build_model_result,
    get_confusion_counts,
    get_error_message,
    get_finding_codes,
    make_binary_predictions,
    make_csv,
    make_six_row_csv,
    write_file,
)

VALID_CSV = make_six_row_csv("actual,score", "{y},{p}")
AGGREGATED_ROWS = [(1, 1, 40), (1, 0, 10), (0, 1, 25), (0, 0, 925)]


@pytest.mark.parametrize("name", ["count", "customers", "Freq", "visits"])
@pytest.mark.parametrize("groups", [["all"], ["north", "south", "east"]])
def test_aggregated_rows_require_the_count_option(name, groups):
    rows = [(group, *row) for group in groups for row in AGGREGATED_ROWS]
    table = pd.DataFrame(rows, columns=["region", "actual", "predicted", name])
    assert "--count" in get_error_message(table)
    assert get_confusion_counts(build_model_result(table, count=name)) == tuple(
        size * len(groups) for size in (40, 25, 10, 925)
    )
    assert get_confusion_counts(build_model_result(table, count="none")) == (len(groups),) * 4


@pytest.mark.parametrize("name", ["age", "count", "n"])
def test_an_integer_feature_is_not_inferred_as_a_count(name):
    generator, table = np.random.default_rng(0), make_binary_predictions(200)
    table = table.assign(region=generator.choice(["north", "south"], 200), **{name: generator.integers(1, 70, 200)})
    assert sum(get_confusion_counts(build_model_result(table))) == 200


@pytest.mark.parametrize(
    ("name", "model_ids"),
    [
        ("model_id", [1, 2]),
        (".config", ["Model1", "Model2", "Model3"]),
        ("penalty", [0.01, 0.1, 1.0]),
        ("param_max_depth", [3, 5]),
        ("source", ["xgboost", "random forest"]),
        ("epoch", [1, 2, 3]),
    ],
)
def test_stacked_models_and_tuning_grids_are_not_pooled(name, model_ids):
    cases = make_binary_predictions(60)
    table = pd.concat(
        cases.assign(score=cases.score ** (index + 1), **{name: model_id}) for index, model_id in enumerate(model_ids)
    )
    assert name in get_error_message(table)
    assert get_confusion_counts(build_model_result(table, where=f"{name}={model_ids[0]}")) == get_confusion_counts(
        build_model_result(cases)
    )


def test_a_feature_named_model_does_not_identify_classifiers():
    table = make_binary_predictions(600).assign(model=np.random.default_rng(0).choice(["Corolla", "Golf", "Clio"], 600))
    assert sum(get_confusion_counts(build_model_result(table))) == 600


@pytest.mark.parametrize(
    ("name", "training_value", "test_value"),
    [("Partition", "1_Training", "2_Testing"), ("set", "Train set", "Holdout set"), ("is_train", "1", "0")],
)
def test_training_rows_are_rejected(name, training_value, test_value):
    text = (
        make_six_row_csv(f"{name},actual,score", test_value + ",{y},{p}")
        + f"{training_value},1,0.99\n{training_value},0,0.01\n"
    )
    assert "--where" in get_error_message(text)
    assert get_confusion_counts(build_model_result(text, where=f"{name}={test_value}")) == SIX_ROW_COUNTS


def test_train_as_a_category_value_is_not_a_split_marker():
    table = make_binary_predictions(90).assign(travel=["train", "bus", "car"] * 30)
    assert sum(get_confusion_counts(build_model_result(table))) == 90


@pytest.mark.parametrize("names", [("train.csv", "test.csv"), ("preds_train.csv", "preds_valid.csv")])
def test_training_files_in_a_directory_are_rejected(names):
    write_file("actual,score\n1,0.99\n0,0.01\n", f"t/{names[0]}")
    assert "train" in get_error_message(write_file(VALID_CSV, f"t/{names[1]}").parent)


@pytest.mark.parametrize("name", ["part-0.csv.bak", "part-0.csv~", "~$part-0.csv", ".part-0.csv.crc", "part-0.csv.tmp"])
def test_backups_and_lock_files_are_not_partitions(name):
    write_file(VALID_CSV, f"t/{name}")
    directory = write_file(VALID_CSV, "t/part-0.csv").parent
    assert (
        get_confusion_counts(build_model_result(directory))
        == get_confusion_counts(build_model_result(directory / "*"))
        == SIX_ROW_COUNTS
    )


@pytest.mark.parametrize(
    ("name", "text"),
    [("p (1).csv", VALID_CSV + "1,0.3\n"), ("backup/p.csv", VALID_CSV + "1,0.3\n"), ("q.csv", VALID_CSV)],
)
def test_a_duplicate_file_is_rejected_unless_listed_explicitly(name, text):
    first, second = write_file(VALID_CSV, "t/p.csv"), write_file(text, f"t/{name}")
    assert "count twice" in get_error_message(first.parent)
    assert sum(get_confusion_counts(build_model_result([first, second]))) >= 12


@pytest.mark.parametrize(
    ("metadata_path", "table_format"), [("_delta_log/0.json", "Delta"), ("metadata/v1.metadata.json", "Iceberg")]
)
def test_a_versioned_table_error_names_the_format(metadata_path, table_format):
    write_file(json.dumps({"remove": {"path": "part-0.csv"}}), f"t/{metadata_path}")
    directory = write_file(VALID_CSV, "t/part-0.csv").parent
    assert table_format in get_error_message(directory)
    assert table_format in get_error_message(directory / "*.csv")


@pytest.mark.parametrize("subtotal", ["{} Total", "Subtotal", "Total {}", "Total"])
def test_subtotal_rows_are_excluded(subtotal):
    north, south = ["N,1,1", "N,0,0", "N,0,0"], ["S,1,0", "S,0,1", "S,0,0"]
    rows = [*north, subtotal.format("N") + ",1,1", *south, subtotal.format("S") + ",1,1", "Grand Total,2,2"]
    assert get_confusion_counts(build_model_result(make_csv("region,actual,predicted", *rows))) == (1, 1, 1, 3)


def test_an_unlabeled_totals_row_is_reported_with_its_line_number():
    assert "line 17" in get_error_message(make_csv("actual,predicted", ("0,0", 5), ("1,1", 5), ("2,2", 5), "15,15"))


@pytest.mark.parametrize("name", ["average", "total", "mean"])
def test_a_class_named_like_an_aggregate_is_kept(name):
    text = make_csv("actual,predicted", ("good,good", 600), ("poor,good", 500), (f"{name},{name}", 200))
    assert build_json_result(text)["data"]["class_counts"] == {"good": 600, "poor": 500, name: 200}


def test_a_customer_named_total_is_kept():
    text = make_csv("customer,actual,predicted", "Shell,1,1", "Total,0,1", "Esso,1,0", "Agip,0,0")
    assert get_confusion_counts(build_model_result(text)) == (1, 1, 1, 1)


@pytest.mark.parametrize(
    ("condition", "expected_row_count"),
    [("n>4", 2), ("n>=4", 3), ("n<10", 6), ("day<2026-01-03", 2), ("day<=2026-01-03", 3), (["n>1", "n<=3"], 2)],
)
def test_where_compares_numbers_and_dates(condition, expected_row_count):
    text = make_six_row_csv("id,n,day,actual,score", "{id},{id},2026-01-0{id}T12:00,{y},{p}")
    assert build_json_result(text, where=condition)["data"]["rows_used"] == expected_row_count


def test_files_without_ids_are_joined_by_position():
    truth, predicted = write_file("1\n0\n1\n0\n0\n1\n", "truth.txt"), write_file("1\n0\n0\n1\n0\n1\n", "predicted.txt")
    assert get_confusion_counts(build_model_result(predicted, truth_file=truth)) == SIX_ROW_COUNTS
    assert "paired-by-order" in get_finding_codes(predicted, truth_file=truth)
    message = get_error_message(predicted, truth_file=write_file("1\n0\n1\n0\n0\n1\n1\n", "longer.txt"))
    assert all(row_count in message for row_count in "67")


def test_a_shared_id_overrides_row_order_and_may_be_a_float():
    header, *rows = make_six_row_csv("id,actual", "{id}.0,{y}").splitlines()
    truth, text = write_file(make_csv(header, *reversed(rows)), "truth.csv"), make_six_row_csv("id,score", "{id},{p}")
    assert get_confusion_counts(build_model_result(text, truth_file=truth)) == SIX_ROW_COUNTS
    assert "paired-by-order" not in get_finding_codes(text, truth_file=truth)
