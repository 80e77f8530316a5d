"""Normalizes labels: splits multi-label cells, applies --rename-label, and merges the spellings of one class."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence, Set
from typing import NamedTuple

from reportgen.errors import InputError, OptionError, format_list, quote_text
from reportgen.ingestion.parsing.labels import (
    canonicalize_label,
    casefold_label,
    clean_label,
    get_binary_value,
    is_integer_text,
    strip_punctuation,
)
from reportgen.ingestion.parsing.numbers import MISSING_MARKERS, is_number

# Returns the labels in a multi-label cell, or None for a missing value.
type LabelSplitter = Callable[[str], list[str] | None]
# Old label -> new label, both as `clean_label` returns them. An empty new label means a missing value.
type RenameMap = Mapping[str, str]

_COLLECTION_PATTERN = re.compile(r"\[(.*)\]|\{(.*)\}|\((['\"].*|)\)|set\(()\)", re.DOTALL)
_ELEMENT_PATTERN = re.compile(r"""'([^']*)'|"([^"]*)"|([^,;]+)""")
_SEPARATORS = "|;,"
# These also occur in class names, so they separate labels only if every part also occurs alone.
_AMBIGUOUS_SEPARATORS = "+/& "
# Hugging Face Transformers names class 2 LABEL_2 by default.
_DEFAULT_LABEL_PATTERN = re.compile(r"label_(\d+)")
_DECIMAL_LABEL_PATTERN = re.compile(r"-?\d*[.,](\d+)")


def infer_label_splitter(values: Collection[str]) -> LabelSplitter | None:
    """Return a function that splits `values` such as "a|b", lists or multi-hot vectors, or None for single labels."""
    present_values = [text for text in values if casefold_label(text) not in MISSING_MARKERS]
    if present_values and all(map(_COLLECTION_PATTERN.fullmatch, present_values)):
        element_lists = [_parse_collection(text) or [] for text in present_values]
        is_multi_hot = (
            len(set(map(len, element_lists))) == 1
            and len(element_lists[0]) > 1
            and {casefold_label(element) for elements in element_lists for element in elements} <= {"0", "1"}
        )
        return _parse_multi_hot if is_multi_hot else _parse_collection
    for separator in _SEPARATORS + _AMBIGUOUS_SEPARATORS:
        if _is_label_separator(separator, present_values):
            return _make_separator_splitter(separator)
    return None


def _parse_collection(text: str) -> list[str] | None:
    """Return the elements of the list, set or tuple literal `text`, or None if it is not one."""
    match = _COLLECTION_PATTERN.fullmatch(text)
    if not match:
        return None
    content = "".join(match.groups(""))
    # NumPy prints arrays without commas.
    if not re.search("[,;'\"]", content) and re.fullmatch(r"[\d.\s]*|(\s*(True|False))*\s*", content):
        return list(map(clean_label, content.split()))
    compact_content = re.sub(r"(^|[,;'\"])\s+", r"\1", content)
    elements = ("".join(groups) for groups in _ELEMENT_PATTERN.findall(compact_content))
    return [clean_label(element) for element in elements if element.strip()]


def _parse_multi_hot(text: str) -> list[str] | None:
    """Return the indices of the ones in the multi-hot vector `text` as labels, or None if it is not a vector."""
    elements = _parse_collection(text)
    if elements is None:
        return None
    return [str(index) for index, element in enumerate(elements) if casefold_label(element) == "1"]


def _make_separator_splitter(separator: str) -> LabelSplitter:
    def split_labels(text: str) -> list[str] | None:
        # An empty cell is the empty set, not a missing value.
        if text and casefold_label(text) in MISSING_MARKERS - {"none"}:
            return None
        return [clean_label(part) for part in text.split(separator) if part.strip()]

    return split_labels


def _is_label_separator(separator: str, values: list[str]) -> bool:
    """Return whether `separator` splits `values` into label sets.

    In a hierarchical name such as "billing|refund", each part has a fixed position. In a set, positions vary.
    """
    split_values = [[part.strip() for part in text.split(separator) if part.strip()] for text in values]
    multi_part_values = [parts for parts in split_values if len(parts) > 1]
    if not multi_part_values:
        return False
    # Decimal commas and fractions are numbers.
    if separator in ",/" and all(part.isdigit() for parts in multi_part_values for part in parts):
        return False
    if separator in _AMBIGUOUS_SEPARATORS:
        single_labels = {parts[0] for parts in split_values if len(parts) == 1}
        return all(single_labels.issuperset(parts) for parts in multi_part_values)
    first_parts = {parts[0] for parts in split_values if parts}
    reordered_count = sum(not first_parts.isdisjoint(parts[1:]) for parts in multi_part_values)
    return reordered_count * 2 >= len(multi_part_values)


class _RenameRule(NamedTuple):
    """A parsed --rename-label value. `column` is None if the rule is not limited to one column."""

    column: str | None
    old: str
    new: str


def _parse_rename_rule(rule: str, columns: Collection[str]) -> _RenameRule:
    """Parse `rule` as OLD=NEW, or as COLUMN:OLD=NEW where COLUMN is one of `columns`."""
    old, equals_sign, new = rule.partition("=")
    if not equals_sign or not old.strip():
        raise OptionError(f"--rename-label must have the form OLD=NEW or COLUMN:OLD=NEW, not {quote_text(rule)}.")
    column = next((name for name in columns if old.casefold().startswith(f"{name.casefold()}:")), None)
    return _RenameRule(column, clean_label(old[len(column) + 1 :] if column else old), clean_label(new))


def parse_literal_labels(rules: Sequence[str], columns: Collection[str]) -> frozenset[str]:
    """Return the labels that `rules` map to themselves, in any of `columns`. No heuristic may reinterpret them."""
    parsed_rules = (_parse_rename_rule(rule, columns) for rule in rules)
    return frozenset(rule.new for rule in parsed_rules if rule.old == rule.new)


def build_rename_maps(rules: Sequence[str], labels_by_column: Mapping[str, Collection[str]]) -> dict[str, RenameMap]:
    """Return the renames of the --rename-label `rules` for each column. `labels_by_column` has the truth first."""
    parsed_rules = [_parse_rename_rule(rule, labels_by_column) for rule in rules]
    shared_renames = {rule.old: rule.new for rule in parsed_rules if rule.column is None and rule.old != rule.new}
    chained_renames = {
        old: new for old, new in shared_renames.items() if new in shared_renames or old in shared_renames.values()
    }
    chain_columns = _select_chain_columns(chained_renames, labels_by_column)
    rename_maps: dict[str, RenameMap] = {}
    for column, labels in labels_by_column.items():
        renames = {
            old: new for old, new in shared_renames.items() if old not in chained_renames or column in chain_columns
        }
        renames |= {rule.old: rule.new for rule in parsed_rules if rule.column == column}
        # A rule that matches no label exactly applies to the labels with the same canonical form.
        canonical_renames = {canonicalize_label(old): new for old, new in renames.items() if old not in labels}
        inexact_renames = {
            label: canonical_renames[canonicalize_label(label)]
            for label in labels
            if canonicalize_label(label) in canonical_renames
        }
        rename_maps[column] = inexact_renames | renames
    return rename_maps


def _select_chain_columns(chained_renames: RenameMap, labels_by_column: Mapping[str, Collection[str]]) -> set[str]:
    """Return the columns that `chained_renames`, such as 0=1 and 1=2, apply to: those that match the most rules.

    Applied to both the truth and the predictions, such rules would not align them.
    """
    if not chained_renames or len(labels_by_column) == 1:
        return set(labels_by_column)
    truth_column, *predicted_columns = labels_by_column
    match_counts = {column: len(chained_renames.keys() & set(labels)) for column, labels in labels_by_column.items()}
    if match_counts[truth_column] > max(match_counts[column] for column in predicted_columns):
        return {truth_column}
    if len(predicted_columns) > 1 and len(set(match_counts.values())) == 1:
        raise OptionError(
            f"--rename-label could apply to any of {format_list(labels_by_column)}. "
            "Specify the column, as COLUMN:OLD=NEW."
        )
    return {column for column in predicted_columns if match_counts[column] == max(match_counts.values())}


def find_punctuation_aliases(
    true_labels: Set[str], predicted_labels: Set[str], literal_labels: Set[str]
) -> dict[str, str]:
    """Return an unpunctuated spelling for each label, such as "A.", that differs from a class only by punctuation.

    Raises `InputError` if `true_labels` have several such spellings, and `predicted_labels` do not.
    """
    all_labels = true_labels | predicted_labels
    if all(strip_punctuation(label) == label for label in all_labels):
        return {}
    labels_by_stem: dict[str, set[str]] = defaultdict(set)
    for label in all_labels:
        stem = strip_punctuation(label)
        labels_by_stem[get_binary_value(stem) or canonicalize_label(stem)].add(label)

    def count_spellings(labels: Set[str]) -> int:
        return len({casefold_label(label) if strip_punctuation(label) != label else "" for label in labels})

    groups = [group for group in labels_by_stem.values() if count_spellings(group) > 1 and group & true_labels]
    # If punctuation distinguishes two classes, it does for all labels.
    if any(group & literal_labels or count_spellings(group & true_labels & predicted_labels) > 1 for group in groups):
        return {}
    aliases = {}
    for group in sorted(groups, key=min):
        if count_spellings(group & true_labels) > 1:
            raise make_ambiguous_spelling_error(group & true_labels)
        true_stem = strip_punctuation(min(group & true_labels))
        for label in group:
            if (stem := strip_punctuation(label)) != label:
                aliases[label] = stem if stem in all_labels else true_stem
    return aliases


def assign_class_keys(
    true_labels: Set[str], predicted_label_sets: Collection[Set[str]], header_words: Set[str], literal_labels: Set[str]
) -> dict[str, str]:
    """Return a class key for each of `true_labels` and `predicted_label_sets`. Spellings of one class share a key.

    `header_words` are the last words of the column names, which include the labels of any class score columns.
    """
    all_labels = set(true_labels).union(*predicted_label_sets)
    binary_values = {label: get_binary_value(label) for label in all_labels}
    # If the only labels are 01 and 1, they must be two classes.
    are_distinct_codes = (
        len(set(binary_values.values())) == 1 and len(true_labels) > 1 and all(map(is_number, true_labels))
    )
    if all(binary_values.values()) and not are_distinct_codes and not literal_labels & all_labels:
        return {label: str(binary_value) for label, binary_value in binary_values.items()}

    key_by_label = {label: _strip_default_prefix(canonicalize_label(label), all_labels) for label in all_labels}
    labels_by_key: dict[str, set[str]] = defaultdict(set)
    for label, key in key_by_label.items():
        labels_by_key[key].add(label)
    label_sets = (true_labels, *predicted_label_sets)
    zero_suffixed_codes = set().union(*map(_find_zero_suffixed_codes, label_sets))
    # A group is ambiguous if one column has several of its spellings, or if a trailing zero is not padding.
    ambiguous_groups = [
        group
        for group in labels_by_key.values()
        if len(group) > 1 and (group & zero_suffixed_codes or any(len(group & labels) > 1 for labels in label_sets))
    ]
    word_group_count = sum(not _are_codes(group) for group in ambiguous_groups)
    # If most words occur in several spellings, the variation comes from manual entry.
    is_manual_entry = word_group_count > 1 and word_group_count * 2 >= len(labels_by_key)

    def has_distinct_classes(group: set[str]) -> bool:
        if group & literal_labels or len(labels_by_key) == 1:
            return True
        varies_on_both_sides = len(group & true_labels) > 1 and any(
            len(group & labels) > 1 for labels in (*predicted_label_sets, header_words)
        )
        return varies_on_both_sides and (_are_codes(group) or not is_manual_entry)

    # If spelling distinguishes two numeric classes, it does for all numeric labels, and likewise for non-numeric ones.
    # The set holds the results of `is_number` for which labels are compared exactly.
    exact_match_types = {is_number(min(group)) for group in ambiguous_groups if has_distinct_classes(group)}
    for group in sorted(ambiguous_groups, key=min):
        if _are_codes(group) and is_number(min(group)) not in exact_match_types:
            raise make_ambiguous_spelling_error(group)
    return {label: label if is_number(label) in exact_match_types else key for label, key in key_by_label.items()}


def make_ambiguous_spelling_error(labels: Collection[str]) -> InputError:
    """Return the error for `labels` that could be spellings of one class, or different classes."""
    first, second = sorted(labels)[:2]
    return InputError(
        f"The labels {format_list(sorted(labels))} could be one class or several. To merge them, pass "
        f'--rename-label "{first}={second}". To keep them separate, pass --rename-label "{first}={first}".'
    )


def _find_zero_suffixed_codes(labels: Set[str]) -> set[str]:
    """Return the `labels` such as 1.10 next to 1.2, whose trailing zero a fixed-point format does not explain."""
    fractions = {label: match[1] for label in labels if (match := _DECIMAL_LABEL_PATTERN.fullmatch(label))}
    if len(set(map(len, fractions.values()))) < 2:
        return set()
    return {label for label, fraction in fractions.items() if fraction.endswith("0")}


def _are_codes(labels: Set[str]) -> bool:
    """Return whether all `labels` are numbers or single characters, in which a zero or letter case is significant."""
    return all(is_number(label) or len(label) == 1 for label in labels)


def _strip_default_prefix(key: str, all_labels: Set[str]) -> str:
    """Return "2" for the `key` "label_2" if `all_labels` includes an integer, and otherwise `key`."""
    match = _DEFAULT_LABEL_PATTERN.fullmatch(key)
    return match[1] if match and any(is_integer_text(casefold_label(label)) for label in all_labels) else key
