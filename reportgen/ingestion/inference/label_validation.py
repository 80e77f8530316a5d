"""Rejects labels that are not classes: continuous values, sentinels, totals, and mismatched label encodings."""

import re
from collections import Counter
from collections.abc import Sequence, Set
from itertools import islice

from reportgen.errors import InputError, format_list, quote_shell_argument, quote_text
from reportgen.ingestion import limits
from reportgen.ingestion.inference.label_normalization import infer_label_splitter, make_ambiguous_spelling_error
from reportgen.ingestion.inference.labels import LabelIndex
from reportgen.ingestion.parsing.cell_error import CellError
from reportgen.ingestion.parsing.labels import (
    BINARY_LABEL_PAIRS,
    TOTALS_PATTERN,
    canonicalize_label,
    casefold_label,
    find_binary_pair,
    is_integer_text,
    normalize_label,
)
from reportgen.ingestion.parsing.numbers import MISSING_MARKERS, is_number
from reportgen.ingestion.selection import Column
from reportgen.ingestion.tables.table import InputTable

# Row counts by (true class key, predicted class key).
type ClassPairCounts = Counter[tuple[str, str]]

# Values that tools write for a missing label. The ambiguous ones can also be classes.
_SENTINELS = {"-9", "-99", "-100", "-999", "-9999"}
_AMBIGUOUS_SENTINELS = {"-1", "99", "255", "999", "9999"}
_ERROR_VALUE_PATTERN = re.compile(r"[-+]?inf(inity)?|#[a-z/0]+[!?]")
# A class that occurs in only one column is evidence of an encoding mismatch from this row count.
_MIN_MISMATCH_ROWS = 3
_MIN_MISMATCH_PROPORTION = 0.1


def validate_discrete_columns(table: InputTable, truth_column: str, predicted_columns: Sequence[str]) -> None:
    """Raise `InputError` if `truth_column` or one of `predicted_columns` is continuous or has too many values."""
    for column in (truth_column, *predicted_columns):
        value_counts = table.count_values(Column(column))
        values = [
            text for text in islice(value_counts, limits.MAX_SAMPLE_ROWS) if casefold_label(text) not in MISSING_MARKERS
        ]
        is_numeric = sum(map(is_number, values)) > 0.9 * len(values)
        float_count = sum(is_number(text) and not is_integer_text(normalize_label(text)) for text in values)
        is_mostly_unique = len(value_counts) > sum(value_counts.values()) * 0.6
        if is_numeric and float_count > 1 and (float_count > 20 or is_mostly_unique):
            raise make_regression_error(column) if column == truth_column else _make_score_column_error(column)
        if len(value_counts) > 2 * limits.MAX_CLASSES and not infer_label_splitter(values):
            is_regression = is_numeric and column == truth_column
            raise make_regression_error(column) if is_regression else _make_class_limit_error(column)


def make_regression_error(truth_column: str) -> InputError:
    """Return the error for a `truth_column` of continuous values."""
    return InputError(
        f"Column {quote_text(truth_column)} contains continuous values, so this looks like regression, which is not "
        "supported. If the true classes are in another column, specify it with --truth."
    )


def _make_score_column_error(column: str) -> InputError:
    return InputError(f"Column {quote_text(column)} contains scores, not labels. Specify it with --score.")


def _make_class_limit_error(column: str) -> InputError:
    return InputError(
        f"Column {quote_text(column)} exceeds the limit of {limits.MAX_CLASSES:,} classes. "
        "Check --truth and --predicted."
    )


def validate_labels(
    table: InputTable, labels: LabelIndex, truth_column: str, predicted_columns: Sequence[str], scored_keys: set[str]
) -> None:
    """Raise `InputError` unless all `labels` are plausible classes. `scored_keys` have a class score column."""
    if len(labels.class_names) > limits.MAX_CLASSES:
        raise _make_class_limit_error(truth_column)
    true_keys, predicted_keys = set(labels.true_counts), set(labels.predicted_counts)
    # Integers that rarely repeat and are rarely predicted exactly are quantities, such as prices or ages.
    is_mostly_unique = len(true_keys) > max(20, labels.true_counts.total() * 0.6)
    is_rarely_predicted = len(true_keys & predicted_keys) < len(true_keys) / 2
    if predicted_keys and is_mostly_unique and is_rarely_predicted and all(map(is_integer_text, true_keys)):
        raise make_regression_error(truth_column)
    for column in predicted_columns:
        column_keys = labels.get_column_keys(column)
        if len(true_keys) == 2 and len(column_keys - true_keys) > 4 and all(map(is_number, column_keys)):
            raise _make_score_column_error(column)

    confirmed_keys = {*scored_keys, *map(labels.get_key, labels.literal_labels)}
    if sentinels := _find_sentinel_keys(labels) - confirmed_keys:
        sentinel = min(sentinels)
        problem = (
            f"looks like a marker for a missing label. To read it as missing, pass --rename-label={sentinel}= "
            f"(for a class, --rename-label={sentinel}={sentinel})."
        )
        _validate_keys_absent(labels, {sentinel}, problem)
    for column in predicted_columns:
        _validate_same_encoding(table, labels, truth_column, column, confirmed_keys)
    invalid_keys = (
        _find_artifact_keys(labels, truth_column, predicted_columns)
        | _find_non_binary_keys(labels)
        | _find_column_total_keys(table, labels, truth_column)
    ) - confirmed_keys
    if invalid_keys:
        valid_classes = format_list(name for key, name in labels.class_names.items() if key not in invalid_keys)
        problem = (
            f"is not one of the classes {valid_classes}. Correct or remove that row, or use --where COLUMN!=VALUE, "
            "--rename-label OLD=NEW (OLD=OLD if it is a class) or, for a prediction, --unanswered wrong."
        )
        _validate_keys_absent(labels, invalid_keys, problem)


def _validate_keys_absent(labels: LabelIndex, keys: set[str], problem: str) -> None:
    """Raise a `CellError` with `problem` for the first label column that contains one of the class `keys`."""
    for column, cell_labels in labels.cell_labels.items():
        invalid_values = {text.strip() for text in cell_labels if labels.get_cell_key(column, text) in keys}
        if invalid_values:
            raise CellError.from_text_predicate(column, lambda text: text.strip() in invalid_values, problem)  # noqa: B023


def _find_sentinel_keys(labels: LabelIndex) -> set[str]:
    """Return the class keys, such as -999, that look like markers for a missing label.

    An ambiguous sentinel counts only if it is far from the classes, and not both a true and a predicted label.
    """
    all_keys = labels.class_names.keys()
    regular_keys = all_keys - _SENTINELS - _AMBIGUOUS_SENTINELS
    class_numbers = [int(key) for key in regular_keys if is_integer_text(key)]
    has_signed_encoding = {"-1", "1"} in (set(labels.true_counts), set(labels.predicted_counts))
    if has_signed_encoding or any(number < 0 for number in class_numbers):
        return set()
    sentinels = _SENTINELS & all_keys
    if len(regular_keys) > 1 and labels.predicted_counts and not labels.is_multilabel:
        shared_keys = labels.true_counts.keys() & labels.predicted_counts.keys()
        candidates = (_AMBIGUOUS_SENTINELS & all_keys) - shared_keys
        return sentinels | {key for key in candidates if not 0 <= int(key) <= 2 * max(class_numbers, default=0)}
    return sentinels | ({"-1"} & all_keys if regular_keys == {"0", "1"} else set())


def _find_artifact_keys(labels: LabelIndex, truth_column: str, predicted_columns: Sequence[str]) -> set[str]:
    """Return the class keys that come from spreadsheet error values, a repeated header row or a summary row."""
    true_counts, predicted_counts = labels.true_counts, labels.predicted_counts
    unshared_keys = true_counts.keys() ^ predicted_counts.keys()
    artifacts = {key for key in unshared_keys if _ERROR_VALUE_PATTERN.fullmatch(key.lower())}
    artifacts |= {
        key
        for key in unshared_keys
        if true_counts[key] == 1 and TOTALS_PATTERN.fullmatch(key) and key.lower() != "average"
    }
    if (
        predicted_columns
        and labels.get_key(truth_column) in true_counts.keys() - predicted_counts
        and labels.get_key(predicted_columns[0]) in predicted_counts.keys() - true_counts
    ):
        artifacts.add(labels.get_key(truth_column))
    if not any(map(is_number, true_counts)):
        artifacts |= {
            key
            for key, row_count in predicted_counts.items()
            if row_count == 1 and is_number(key) and not is_integer_text(key)
        }
    return artifacts


def _find_non_binary_keys(labels: LabelIndex) -> set[str]:
    """Return the few non-integer class keys next to a pair such as yes/no, unless any is both true and predicted."""
    all_keys = labels.class_names.keys()
    binary_pair = next((set(pair) for pair in BINARY_LABEL_PAIRS[:6] if set(pair) <= all_keys), None)
    extra_keys = all_keys - binary_pair if binary_pair else set()
    if len(extra_keys) >= 10 or extra_keys & labels.true_counts.keys() & labels.predicted_counts.keys():
        return set()
    return {key for key in extra_keys if not is_integer_text(key)}


def _find_column_total_keys(table: InputTable, labels: LabelIndex, truth_column: str) -> set[str]:
    """Return the true labels that look like unmarked totals: far above the classes, or the sum of all other rows."""
    if not all(map(is_integer_text, labels.true_counts)):
        return set()
    row_counts = {int(key): row_count for key, row_count in labels.true_counts.items()}
    frequent_values = sorted(value for value, row_count in row_counts.items() if row_count > 2)
    totals = set()
    are_consecutive = (
        1 < len(frequent_values) < 20
        and frequent_values[0] <= 1
        and frequent_values[-1] - frequent_values[0] <= len(frequent_values)
    )
    if are_consecutive and sum(row_counts[value] for value in frequent_values) > 0.9 * sum(row_counts.values()):
        totals = {value for value in row_counts if value > 2 * frequent_values[-1] + 2}
    maximum = max(row_counts)
    column_sum = sum(value * row_count for value, row_count in row_counts.items())
    is_sum_of_others = row_counts[maximum] == 1 and column_sum == 2 * maximum and maximum > 1
    is_in_last_row = casefold_label(table.sample[truth_column].cells[-1]) == str(maximum)
    if is_sum_of_others and (maximum > 3 or (is_in_last_row and row_counts.get(0, 0) > 1)):
        totals.add(maximum)
    return set(map(str, totals))


def count_class_pairs(
    table: InputTable, labels: LabelIndex, truth_column: str, predicted_column: str
) -> ClassPairCounts:
    """Return the row count of each pair of classes in `truth_column` and `predicted_column`, without missing labels."""
    pair_counts: ClassPairCounts = Counter()
    for true_text, predicted_text, row_count in table.count_value_pairs(Column(truth_column), Column(predicted_column)):
        true_key = labels.get_cell_key(truth_column, true_text)
        predicted_key = labels.get_cell_key(predicted_column, predicted_text)
        if true_key and predicted_key:
            pair_counts[true_key, predicted_key] += row_count
    return pair_counts


def _validate_same_encoding(
    table: InputTable, labels: LabelIndex, truth_column: str, predicted_column: str, confirmed_keys: Set[str]
) -> None:
    """Raise `InputError` if the two columns seem to encode the classes differently. `confirmed_keys` are exempt."""
    true_keys, predicted_keys = set(labels.true_counts), labels.get_column_keys(predicted_column)
    truth_only_keys = true_keys - predicted_keys - confirmed_keys
    predicted_only_keys = predicted_keys - true_keys - confirmed_keys
    has_unmatched_keys = bool(truth_only_keys and predicted_only_keys)
    case_variant_groups = _group_case_variants(labels, confirmed_keys)
    if not (case_variant_groups or has_unmatched_keys):
        return
    pair_counts = count_class_pairs(table, labels, truth_column, predicted_column)
    for group in sorted(case_variant_groups, key=min):
        group_counts = {pair: row_count for pair, row_count in pair_counts.items() if group.issuperset(pair)}
        error_count = sum(
            row_count for (true_key, predicted_key), row_count in group_counts.items() if true_key != predicted_key
        )
        # A model confuses two real classes far less often than two randomly chosen spellings differ.
        if error_count > 0.25 * sum(group_counts.values()):
            raise make_ambiguous_spelling_error(group)
    if has_unmatched_keys and _is_encoding_mismatch(
        pair_counts, true_keys, predicted_keys, truth_only_keys, predicted_only_keys
    ):
        truth_only_names = format_list(labels.class_names[key] for key in sorted(truth_only_keys))
        predicted_only_names = format_list(labels.class_names[key] for key in sorted(predicted_only_keys))
        raise InputError(
            f"The labels do not match: only {quote_text(truth_column)} contains {truth_only_names}, and only "
            f"{quote_text(predicted_column)} contains {predicted_only_names}. Check --truth and --predicted, or map "
            f"each label with --rename-label {quote_shell_argument(predicted_column + ':OLD=NEW')}. "
            "If they are different classes, map one of them to itself."
        )


def _group_case_variants(labels: LabelIndex, confirmed_keys: Set[str]) -> list[set[str]]:
    """Return the groups of class keys that differ only in letter case, except groups with any of `confirmed_keys`."""
    groups: dict[str, set[str]] = {}
    for key in labels.class_names:
        if len(key) > 1 and key.casefold() != key.upper():
            groups.setdefault(canonicalize_label(key), set()).add(key)
    return [group for group in groups.values() if len(group) > 1 and not group & confirmed_keys]


def _is_encoding_mismatch(
    pair_counts: ClassPairCounts,
    true_keys: Set[str],
    predicted_keys: Set[str],
    truth_only_keys: Set[str],
    predicted_only_keys: Set[str],
) -> bool:
    """Return whether different encodings explain `truth_only_keys` and `predicted_only_keys` better than errors do."""
    if not true_keys & predicted_keys:
        return len(true_keys | predicted_keys) > 2
    if all(map(is_integer_text, true_keys | predicted_keys)):
        # 0/1 against -1/1, or against 1/2, is two encodings and not three classes.
        is_binary = len(true_keys) == len(predicted_keys) == 2
        if is_binary and (find_binary_pair(true_keys) or find_binary_pair(predicted_keys)):
            return True
        if _is_off_by_one(pair_counts):
            return True
    true_counts, predicted_counts = Counter[str](), Counter[str]()
    for (true_key, predicted_key), row_count in pair_counts.items():
        true_counts[true_key] += row_count
        predicted_counts[predicted_key] += row_count
    unmatched_row_counts = [
        sum(counts[key] for key in keys if counts[key] >= _MIN_MISMATCH_ROWS)
        for counts, keys in ((true_counts, truth_only_keys), (predicted_counts, predicted_only_keys))
    ]
    if min(unmatched_row_counts) >= _MIN_MISMATCH_PROPORTION * pair_counts.total():
        return True
    # One class among many may have a different name in each column.
    return any(
        row_count > _MIN_MISMATCH_ROWS and row_count * 2 > max(true_counts[true_key], predicted_counts[predicted_key])
        for (true_key, predicted_key), row_count in pair_counts.items()
        if true_key in truth_only_keys and predicted_key in predicted_only_keys
    )


def _is_off_by_one(pair_counts: ClassPairCounts) -> bool:
    """Return whether `pair_counts` suggests that one column numbers the classes from 0 and the other from 1."""
    offset_counts = Counter[int]()
    for (true_key, predicted_key), row_count in pair_counts.items():
        offset_counts[int(predicted_key) - int(true_key)] += row_count
    off_by_one_count = max(offset_counts[-1], offset_counts[1])
    return off_by_one_count > max(2 * offset_counts[0], 0.3 * pair_counts.total(), _MIN_MISMATCH_ROWS)
