"""Detects a re-encoded copy of the truth column that the model predicts, such as Spark ML's `indexedLabel`."""

from collections.abc import Sequence

from reportgen.errors import quote_text
from reportgen.ingestion.inference.column_roles import ColumnRoles, is_output_name, make_ambiguous_column_error
from reportgen.ingestion.parsing import column_names
from reportgen.ingestion.parsing.labels import casefold_label, get_binary_value, is_integer_text
from reportgen.ingestion.parsing.numbers import is_missing
from reportgen.ingestion.sample import ColumnType, Sample
from reportgen.ingestion.selection import TRUTH_FILE_SUFFIX, Column
from reportgen.ingestion.tables.table import InputTable
from reportgen.settings import Settings

_ENCODING_WORDS = ("indexed", "index", "idx", "ix", "encoded", "enc", "coded", "code", "id", "num", "numeric", "int")
# In fewer rows, an unrelated column may map one-to-one to the truth by chance.
_MIN_ROW_COUNT = 30
_MAX_CANDIDATES = 3


def find_encoded_truth_candidates(
    sample: Sample, settings: Settings, roles: ColumnRoles, names: Sequence[str]
) -> tuple[str, ...]:
    """Return the `names` that may re-encode an inferred truth column, by their name or their sampled values."""
    if settings.truth or settings.rename_label:
        return ()
    true_cells = sample[roles.truth].cells
    class_count = len(set(true_cells))
    can_compare_values = bool(roles.predicted) and len(true_cells) >= _MIN_ROW_COUNT and class_count > 1

    def is_one_to_one(name: str) -> bool:
        cells = sample[name].cells
        return len(set(cells)) == class_count == len(set(zip(cells, true_cells, strict=False))) and cells != true_cells

    candidates = [
        name
        for name in names
        if (_is_encoding_name(name, roles.truth) or (can_compare_values and is_one_to_one(name)))
        and sample[name].inferred_type is ColumnType.INTEGER
        and not (is_output_name(name) or sample[name].is_identifier)
    ]
    return tuple(candidates[:_MAX_CANDIDATES])


def validate_truth_encoding(table: InputTable, roles: ColumnRoles, name: str) -> None:
    """Raise `AmbiguousInputError` if column `name` re-encodes the truth and the model's output may use its codes."""
    code_pairs = {(label, code) for label, code, _ in _count_label_pairs(table, roles.truth, name)}
    codes = dict(code_pairs)
    is_one_to_one = len(code_pairs) == len(codes) == len(set(codes.values()))
    if not is_one_to_one or all(label == code for label, code in code_pairs):
        return
    if roles.predicted:
        pair_counts = _count_label_pairs(table, roles.truth, roles.predicted[0])
        label_match_count = sum(count for label, predicted, count in pair_counts if predicted == label)
        code_match_count = sum(count for label, predicted, count in pair_counts if predicted == codes.get(label))
        is_ambiguous = code_match_count >= max(label_match_count, 1)
    elif all(map(is_integer_text, (*codes, *codes.values()))):
        # Scores are matched to numbered classes by their order.
        is_ambiguous = sorted(codes, key=int) != sorted(codes, key=lambda label: int(codes[label]))
    else:
        is_ambiguous = False
    if is_ambiguous:
        label, code = min(pair for pair in code_pairs if pair[0] != pair[1])
        problem = (
            f"{quote_text(name)} encodes the classes of {quote_text(roles.truth)} differently ({quote_text(label)} as "
            f"{quote_text(code)}), and the model's output may use that encoding."
        )
        choices = [column.removesuffix(TRUTH_FILE_SUFFIX) for column in (name, roles.truth)]
        raise make_ambiguous_column_error(table.sample, "truth", problem, choices)


def _is_encoding_name(name: str, truth_column: str) -> bool:
    """Return whether `name` is "label" or `truth_column` with an encoding word, as in indexedLabel or target_idx."""
    normalized_name = column_names.normalize_column_name(name)
    stems = ("label", column_names.normalize_column_name(truth_column.removesuffix(TRUTH_FILE_SUFFIX)))
    return any(stem in normalized_name and normalized_name.replace(stem, "", 1) in _ENCODING_WORDS for stem in stems)


def _count_label_pairs(table: InputTable, first_name: str, second_name: str) -> list[tuple[str, str, int]]:
    """Return the normalized pairs of non-missing labels in two columns, each with a row count."""
    return [
        (get_binary_value(first) or casefold_label(first), get_binary_value(second) or casefold_label(second), count)
        for first, second, count in table.count_value_pairs(Column(first_name), Column(second_name))
        if not (is_missing(first) or is_missing(second))
    ]
