"""The column names of `Predictions.frame`. Only TRUTH is always present."""

import re

TRUTH = "truth"
# These three names are also keys of `ReadPlan.roles`.
COUNT = "count"
WEIGHT = "weight"
AMOUNT = "amount"
# An index into `Calendar.days`, or -1 for a row without a date.
DAY = "day"
CASE_ID = "case_id"
# Increases from row to row. Present only with --weak-spots or --examples.
ROW_INDEX = "row"
# A distinct integer for each cluster.
CLUSTER_INDEX = "cluster_index"
# The hash group of the row's cluster, for the delete-a-group jackknife.
JACKKNIFE_GROUP = "bucket"
JACKKNIFE_GROUP_COUNT = 53

_SCHEMA_COLUMN_PATTERN = re.compile(
    rf"{TRUTH}|{COUNT}|{WEIGHT}|{AMOUNT}|{DAY}|{CASE_ID}|{ROW_INDEX}|{CLUSTER_INDEX}|{JACKKNIFE_GROUP}"
    r"|(predicted|score|class|group|fold|slice_feature|example_value)[\d_]+"
)


def is_schema_column(name: str) -> bool:
    """Return whether `name` is a column of `Predictions.frame`, as opposed to an intermediate column."""
    return _SCHEMA_COLUMN_PATTERN.fullmatch(name) is not None


def is_class_score_column(name: str) -> bool:
    """Return whether the schema column `name` holds a model's score for one class."""
    return name.startswith("class")


def get_predicted_column(model_index: int) -> str:
    """Return the name of the column with the predicted class codes of the model at `model_index`."""
    return f"predicted{model_index}"


def get_score_column(model_index: int) -> str:
    """Return the name of the column with the internal score (binary) or confidence (multiclass) for `model_index`."""
    return f"score{model_index}"


def get_class_score_column(model_index: int, class_code: int) -> str:
    """Return the name of the column with the scores for `class_code` of the model at `model_index`."""
    return f"class{model_index}_{class_code}"


def get_group_column(grouping_index: int) -> str:
    """Return the name of the column with the group codes of the --by column at `grouping_index`."""
    return f"group{grouping_index}"


def get_slice_feature_column(feature_index: int) -> str:
    """Return the name of the column with the --weak-spots feature at `feature_index`."""
    return f"slice_feature{feature_index}"


def get_example_column(column_index: int) -> str:
    """Return the name of the column with the values of the --show column at `column_index`."""
    return f"example_value{column_index}"


def get_fold_column(encoding_index: int) -> str:
    """Return the name of the column with the codes of `FoldPlan.encodings[encoding_index]`."""
    return f"fold{encoding_index}"
