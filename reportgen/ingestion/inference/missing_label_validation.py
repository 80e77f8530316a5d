"""Rejects a true label such as NA or None that was read as missing, if the data suggests that it is a class."""

import math
from collections import Counter
from collections.abc import Collection, Sequence

from reportgen.errors import InputError, quote_text
from reportgen.ingestion.inference.labels import LabelIndex
from reportgen.ingestion.parsing.labels import clean_label, get_binary_value, strip_punctuation
from reportgen.ingestion.parsing.numbers import is_number
from reportgen.ingestion.selection import Column
from reportgen.ingestion.tables.table import InputTable

# A marker that is spelled like a class, and is in a larger proportion of the rows, may be a class.
_MAX_MARKER_PROPORTION = 0.05
_MIN_Z_SCORE = 3.5
# If fewer labeled rows of a binary task have some prediction, only the other prediction's rows were labeled.
_MIN_LABELED_PROPORTION = 0.1


def validate_missing_true_labels(
    table: InputTable, labels: LabelIndex, truth_column: str, predicted_columns: Sequence[str]
) -> None:
    """Raise `InputError` if a missing-value marker in `truth_column` could be a class that is never predicted."""
    if not labels.ambiguous_missing_texts:
        return
    class_names = [strip_punctuation(name) for name in labels.class_names.values()]
    if all(map(get_binary_value, class_names)) or any(map(is_number, class_names)):
        return
    value_counts = table.count_values(Column(truth_column))
    for marker in sorted(set(map(clean_label, labels.ambiguous_missing_texts))):
        texts = {text for text in labels.ambiguous_missing_texts if clean_label(text) == marker}
        is_frequent = sum(value_counts[text] for text in texts) > _MAX_MARKER_PROPORTION * sum(value_counts.values())
        # NA is the ISO code of Namibia, which may be rare.
        is_two_letter_code = marker == "NA" and all(len(name) == 2 and name.isupper() for name in class_names)
        if (
            is_two_letter_code
            or (is_frequent and _is_spelled_like_class(marker, class_names))
            or any(_has_distinct_predictions(table, labels, truth_column, name, texts) for name in predicted_columns)
        ):
            raise InputError(
                f"{quote_text(marker)} in column {quote_text(truth_column)} could be a class or a missing value. Pass "
                f"--rename-label {marker}={marker} for a class, or --rename-label {marker}= to exclude those rows."
            )


def _is_spelled_like_class(marker: str, class_names: Collection[str]) -> bool:
    """Return whether `marker` could be one of `class_names`. R's NA and SQL's NULL must match their letter case."""
    if marker in ("NA", "NULL"):
        return all(len(name) > 1 and name.isupper() for name in class_names)
    return True


def _has_distinct_predictions(
    table: InputTable, labels: LabelIndex, truth_column: str, predicted_column: str, marker_texts: Collection[str]
) -> bool:
    """Return whether the rows with `marker_texts` are mostly predicted as one class, unlike the labeled rows.

    Rows whose label is missing at random have the same distribution of predictions as the others.
    """
    marker_counts, labeled_counts = Counter[str](), Counter[str]()
    for true_text, predicted_text, row_count in table.count_value_pairs(Column(truth_column), Column(predicted_column)):
        if predicted_key := labels.get_cell_key(predicted_column, predicted_text):
            if true_text in marker_texts:
                marker_counts[predicted_key] += row_count
            elif labels.get_cell_key(truth_column, true_text):
                labeled_counts[predicted_key] += row_count
    if not (marker_counts and labeled_counts):
        return False
    top_key = max(sorted(marker_counts), key=marker_counts.__getitem__)
    marker_proportion = marker_counts[top_key] / marker_counts.total()
    labeled_proportion = labeled_counts[top_key] / labeled_counts.total()
    if len(labels.class_names) == 2 and labeled_proportion < _MIN_LABELED_PROPORTION:
        return False
    # A two-proportion z-test. The effect size must also be half of its maximum, because large tables drift.
    pooled = (marker_counts[top_key] + labeled_counts[top_key]) / (marker_counts.total() + labeled_counts.total())
    standard_error = math.sqrt(pooled * (1 - pooled) * (1 / marker_counts.total() + 1 / labeled_counts.total()))
    return marker_proportion - labeled_proportion > max(_MIN_Z_SCORE * standard_error, (1 - labeled_proportion) / 2)
