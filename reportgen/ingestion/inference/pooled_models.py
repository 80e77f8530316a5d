"""Detects a table that stacks the predictions of several models, prompts or answer filters for the same cases."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from reportgen.errors import InputError, format_list, quote_shell_argument, quote_text
from reportgen.ingestion.inference.labels import LabelIndex
from reportgen.ingestion.parsing import column_names
from reportgen.ingestion.parsing.column_names import (
    EntityType,
    has_word,
    infer_entity_type,
    normalize_column_name,
    split_words,
)
from reportgen.ingestion.parsing.labels import normalize_label
from reportgen.ingestion.sample import SampledColumn
from reportgen.ingestion.selection import Column
from reportgen.ingestion.tables.table import InputTable

# The values of a column are matched against model names only up to this cardinality.
_MAX_MARKER_VALUES = 12
_MAX_POOLED_MODELS = 1000
# The last word in the name of a setting of an evaluation harness, which writes one row per case and value.
_HARNESS_SETTING_PATTERN = re.compile(
    r"(.* )?(filter|extractor|extraction|parser|parsing|post ?process(or|ing)|normali[sz](er|ation)|scorer|grader|judge"
    r"|metric|template|prompt|decoding|decoder|strategy|temperature|(few ?|n)?shot)s?( (name|id|type|method|mode))?"
)
# The answer filters of lm-evaluation-harness.
_ANSWER_FILTER_PATTERN = re.compile(
    r"(strict|flexible|custom)[ _-](match|extract)|(get|extract)[_-](answer|response)|(take|score)[_-]first|maj@\d+"
    r"|remove_whitespace",
    re.IGNORECASE,
)
_MIN_ROWS_PER_STACKED_CASE = 1.5


def _is_harness_setting_name(name: str) -> bool:
    return _HARNESS_SETTING_PATTERN.fullmatch(" ".join(split_words(name))) is not None


def _is_model_name(value: str) -> bool:
    has_model_word = column_names.MODEL_VALUE_PATTERN.search(" ".join(split_words(value)))
    return bool(has_model_word or _ANSWER_FILTER_PATTERN.fullmatch(value))


def is_model_candidate(column: SampledColumn) -> bool:
    """Return whether the name or the sampled values of `column` suggest models or hyperparameter settings."""
    values = set(column.cells)
    if len(values) > max(len(column.cells) / 2, 1):
        return False
    return (
        normalize_column_name(column.name) in column_names.MODEL_NAMES | column_names.POSSIBLE_MODEL_NAMES
        or has_word(column.name, column_names.MODEL_WORDS)
        or _is_harness_setting_name(column.name)
        or (len(values) <= _MAX_MARKER_VALUES and any(map(_is_model_name, values)))
    )


def validate_single_model(
    table: InputTable, name: str, truth_column: str, labels: LabelIndex, id_candidates: Sequence[Column]
) -> None:
    """Raise `InputError` if column `name` shows that the selected rows pool the predictions of several models."""
    values = sorted({normalize_label(text) for text in table.count_values(Column(name))} - {""})
    if not 1 < len(values) <= _MAX_POOLED_MODELS:
        return
    is_model_column = normalize_column_name(name) in column_names.MODEL_NAMES or (
        has_word(name, column_names.MODEL_WORDS) and all(map(_is_model_name, values))
    )
    if is_model_column or any(map(_ANSWER_FILTER_PATTERN.fullmatch, values)):
        is_pooled = True
    elif _is_harness_setting_name(name):
        is_pooled = _has_stacked_cases(table, name, truth_column, labels, id_candidates)
    else:
        is_pooled = has_same_cases_per_value(table, name, truth_column, labels)
    if is_pooled:
        argument = quote_shell_argument(name)
        raise InputError(
            f"{table.label}: column {quote_text(name)} seems to identify several models or settings "
            f"({format_list(values, 6)}), whose rows must not be pooled. Select one with --where "
            f"{quote_shell_argument(f'{name}={values[0]}')}, compare them with --model-column {argument} and --id or, "
            f"if they are groups of cases, pass --by {argument}."
        )


def has_same_cases_per_value(table: InputTable, name: str, truth_column: str, labels: LabelIndex) -> bool:
    """Return whether each value of column `name` has almost the same class counts, as copies of one test set do.

    The counts of independent groups would differ by about their square root.
    """
    counts_by_class: dict[str | None, Counter[str]] = defaultdict(Counter)
    for value, true_text, row_count in table.count_value_pairs(Column(name), Column(truth_column)):
        counts_by_class[labels.get_cell_key(truth_column, true_text)][value] += row_count
    values = table.count_values(Column(name))
    for value_counts in counts_by_class.values():
        mean_count = value_counts.total() / len(values)
        if any(abs(value_counts[value] - mean_count) > 0.1 * math.sqrt(mean_count) for value in values):
            return False
    return True


def _has_stacked_cases(
    table: InputTable, name: str, truth_column: str, labels: LabelIndex, id_candidates: Sequence[Column]
) -> bool:
    """Return whether the values of the harness setting `name` cover the same cases, by id or else by class counts."""
    for id_column in id_candidates:
        id_counts = table.count_ids(id_column)
        if not id_counts.duplicate_count:
            # A row id may number the stacked rows and not the cases.
            if infer_entity_type(id_column.name) is not EntityType.ROW:
                return False
        elif (
            infer_entity_type(id_column.name) is not EntityType.PERSON
            and table.count_distinct_pairs(id_column, Column(truth_column)) == id_counts.distinct_count
            and table.count_distinct_pairs(id_column, Column(name))
            >= _MIN_ROWS_PER_STACKED_CASE * id_counts.distinct_count
        ):
            return True
    return has_same_cases_per_value(table, name, truth_column, labels)
