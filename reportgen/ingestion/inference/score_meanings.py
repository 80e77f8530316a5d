"""Decides what a single score means where its name is not enough: a confidence, or the source of a predicted label."""

import math
from collections.abc import Iterable
from itertools import pairwise

import narwhals as nw

from reportgen.errors import AmbiguousInputError, format_list, quote_text
from reportgen.ingestion.inference.column_roles import has_truth_like_labels, list_reserved_columns
from reportgen.ingestion.inference.model_columns import ModelColumns
from reportgen.ingestion.parsing import column_names
from reportgen.ingestion.parsing.cell_error import CellError
from reportgen.ingestion.parsing.column_names import has_word, normalize_column_name
from reportgen.ingestion.parsing.labels import casefold_label
from reportgen.ingestion.parsing.numbers import is_missing
from reportgen.ingestion.sample import ColumnType, Sample
from reportgen.ingestion.selection import Column, make_number_column
from reportgen.ingestion.tables.frames import count_true
from reportgen.ingestion.tables.table import MISSING_CODE, InputTable, LabelEncoding
from reportgen.settings import MAX_NUMBER, Settings

_TOP_CLASS_WORDS = column_names.CONFIDENCE_NAMES | {
    *("max", "maximum", "top", "top1", "best", "highest", "winning", "winner", "argmax", "certainty", "msp")
}
_MIN_TESTED_ROW_COUNT = 30
_MIN_Z_SCORE = 2
_MIN_CALIBRATION_GAP = 0.15
# Words that name a model's output more often than an input feature.
_OUTPUT_WORDS = frozenset(["outlier", "anomaly", "novelty", "decision", "logit", "logits", "reconstruction"])
_RAW_SCORE_WORDS = (
    _OUTPUT_WORDS
    | column_names.SCORE_WORDS
    | {*("margin", "distance", "dist", "similarity", "risk", "energy", "error", "odds", "logodds", "lof", "zscore")}
)
_MAX_RAW_SCORE_CANDIDATES = 20
_MAX_SEPARATION_P_VALUE = 0.01


def is_top_class_name(name: str) -> bool:
    """Return whether `name`, such as max_prob or confidence_score, suggests the probability of the predicted class."""
    return has_word(name, _TOP_CLASS_WORDS)


def validate_not_confidence(
    table: InputTable, settings: Settings, truth: LabelEncoding, name: str, probability: nw.Expr, class_count: int
) -> None:
    """Raise `AmbiguousInputError` if column `name` may hold the probability of each row's most probable class.

    `probability` is its cleaned value, which is never below 1 / `class_count`. The model has no predicted column.
    """
    sample, truth_column = table.sample, truth.column.name
    assigned_names = [name, truth_column, *list_reserved_columns(settings), *settings.by]
    normalized_names = set(map(normalize_column_name, assigned_names))
    label_columns = [
        other_name
        for other_name in sample
        if normalize_column_name(other_name) not in normalized_names
        and has_truth_like_labels(sample, other_name, truth_column)
    ]
    if not (label_columns or is_top_class_name(name) or _is_unrelated_to_truth(table, truth, probability)):
        return
    if label_columns:
        remedy = f"specify which of {format_list([truth_column, *label_columns])} are --truth and --predicted"
    else:
        remedy = "add a column of predicted labels, and pass --predicted and --confidence"
    raise AmbiguousInputError(
        f"{sample.label}: {quote_text(name)} is never below {1 / class_count:.2g}, so it may be the confidence in a "
        f"predicted label. If so, {remedy}. If it is the probability of the positive class, specify it with --score."
    )


def _is_unrelated_to_truth(table: InputTable, truth: LabelEncoding, probability: nw.Expr) -> bool:
    """Return whether `probability` far exceeds the positive rate, and is not significantly higher for positives."""
    true_code = nw.col("true_code")
    table = table.add_encoded_column(truth, "true_code").add_columns(probability=probability)
    value = nw.col("probability")
    summary = table.filter_rows((true_code != MISSING_CODE) & ~value.is_null()).compute_aggregates(
        row_count=nw.len(),
        positive_count=count_true(true_code == 1),
        mean=value.mean(),
        deviation=value.std(),
        positive_mean=nw.when(true_code == 1).then(value).mean(),
    )
    row_count, positive_count = summary["row_count"], summary["positive_count"]
    if row_count < _MIN_TESTED_ROW_COUNT or not 0 < positive_count < row_count or summary["deviation"] < 1e-9:
        return False
    standard_error = summary["deviation"] * math.sqrt(1 / positive_count - 1 / row_count)
    is_higher_for_positives = summary["positive_mean"] - summary["mean"] >= _MIN_Z_SCORE * standard_error
    return not is_higher_for_positives and bool(summary["mean"] - positive_count / row_count > _MIN_CALIBRATION_GAP)


def find_raw_score_candidates(sample: Sample, model: ModelColumns, names: Iterable[str]) -> list[Column]:
    """Return the columns in `names` that may be the score of `model`, if it has predicted labels and nothing else."""
    if model.predicted is None or model.columns != [model.predicted]:
        return []
    label_cells = sample[model.predicted.name].cells
    matches = [
        name
        for name in names
        if has_word(name, _RAW_SCORE_WORDS)
        and sample[name].inferred_type in (ColumnType.FLOAT, ColumnType.INTEGER)
        and len(sample[name].normalized_labels) > 2
    ][:_MAX_RAW_SCORE_CANDIDATES]

    def is_separable_in_sample(name: str) -> bool:
        try:
            numbers = sample[name].number_format.parse_cells(sample[name].cells)
        except CellError:
            # An ambiguous number must not stop a run that does not need the column.
            return False
        pairs = zip(numbers, label_cells, strict=False)
        return _count_separable_labels(pairs) == 2 or (len(set(label_cells)) == 1 and has_word(name, _OUTPUT_WORDS))

    return [make_number_column(name) for name in matches if is_separable_in_sample(name)]


def _count_separable_labels(pairs: Iterable[tuple[float | None, str]]) -> int:
    """Return the number of labels in the (score, label) `pairs` if their score ranges do not overlap, or else 0."""
    scores_by_label: dict[str, list[float]] = {}
    for score, label in pairs:
        if score is not None and not is_missing(label):
            scores_by_label.setdefault(casefold_label(label), []).append(score)
    ranges = sorted((min(scores), max(scores)) for scores in scores_by_label.values())
    return len(ranges) if all(lower[1] <= upper[0] for lower, upper in pairwise(ranges)) else 0


def find_source_score(
    table: InputTable, candidates: Iterable[Column], predicted: LabelEncoding, sign: int
) -> Column | None:
    """Return the first of `candidates` on which a threshold gives the binary `predicted` labels, beyond chance.

    `sign` is -1 if low scores are positive, and otherwise 1.
    """
    table, code = table.add_encoded_column(predicted, "predicted_code"), nw.col("predicted_code")
    for column in candidates:
        score = table[column] * sign
        summary = table.compute_aggregates(
            positive_count=count_true(code == 1),
            negative_count=count_true(code == 0),
            missing_count=count_true((code != MISSING_CODE) & score.is_null()),
            min_positive=nw.when(code == 1).then(score).min(),
            max_negative=nw.when(code == 0).then(score).max(),
            minimum=table[column].min(),
            maximum=table[column].max(),
        )
        # A missing score would exclude a row that has a label, and so change the confusion matrix.
        if summary["missing_count"] or None in summary.values():
            continue
        row_count = summary["positive_count"] + summary["negative_count"]
        minority_count = min(summary["positive_count"], summary["negative_count"], 10)
        if (
            summary["max_negative"] <= summary["min_positive"]
            and 1 / math.comb(row_count, minority_count) <= _MAX_SEPARATION_P_VALUE
            and max(-summary["minimum"], summary["maximum"]) <= MAX_NUMBER
            # A score in this range could also be a confidence.
            and not 0.5 <= summary["minimum"] <= summary["maximum"] <= 1
        ):
            return column
    return None
