"""Builds the index of classes from the distinct values of the truth and predicted columns."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Self

from reportgen.errors import AmbiguousInputError, format_list, quote_text
from reportgen.ingestion import limits
from reportgen.ingestion.inference.label_normalization import (
    RenameMap,
    assign_class_keys,
    build_rename_maps,
    find_punctuation_aliases,
    infer_label_splitter,
    parse_literal_labels,
)
from reportgen.ingestion.inference.label_placeholders import find_placeholders
from reportgen.ingestion.parsing.column_names import get_last_words
from reportgen.ingestion.parsing.labels import (
    canonicalize_label,
    casefold_label,
    clean_label,
    get_binary_value,
    is_integer_text,
    normalize_label,
    strip_punctuation,
)
from reportgen.ingestion.parsing.numbers import AMBIGUOUS_MISSING_MARKERS, MISSING_MARKERS, is_number
from reportgen.ingestion.selection import Column
from reportgen.ingestion.tables.table import LabelEncoding
from reportgen.settings import Settings

# Column name -> cell text -> row count. The truth column is first.
type ValueCounts = Mapping[str, Mapping[str, int]]
# Column name -> cell text -> label, or "" for a missing value. The truth column is first.
type CellLabels = dict[str, dict[str, str]]


@dataclass(frozen=True)
class LabelIndex:
    """Maps cell text to a label, a label to a class key, and a class key to its display name."""

    cell_labels: CellLabels
    key_by_label: Mapping[str, str]
    class_names: Mapping[str, str]
    # Row counts by class key.
    true_counts: Counter[str]
    predicted_counts: Counter[str]
    # The --rename-label rules for the predictions, which also apply to the names of class score columns.
    prediction_renames: RenameMap
    # Labels that --rename-label maps to themselves.
    literal_labels: frozenset[str]
    # Whether cells hold label sets, which were binarized by membership of --positive.
    is_multilabel: bool
    # The cell texts of the truth column, such as "NA", that were read as missing but could name a class.
    ambiguous_missing_texts: frozenset[str] = frozenset()

    @property
    def merged_labels(self) -> tuple[tuple[str, ...], ...]:
        """The groups of different labels that were merged into one class."""
        labels_by_key: dict[str, list[str]] = {}
        for label in sorted(self.key_by_label):
            labels_by_key.setdefault(self.key_by_label[label], []).append(label)
        return tuple(tuple(group) for group in labels_by_key.values() if len(group) > 1)

    @property
    def is_boolean(self) -> bool:
        """Whether every label is a spelling of true or false, with the key "1" or "0"."""
        return all(get_binary_value(strip_punctuation(label)) == key for label, key in self.key_by_label.items())

    @cached_property
    def _key_by_canonical_label(self) -> dict[str, str]:
        return {
            canonicalize_label(label): key
            for label, key in self.key_by_label.items()
            if key != label or key == canonicalize_label(label)
        }

    def get_cell_key(self, column_name: str, text: str) -> str | None:
        """Return the class key of the cell `text` in column `column_name`, or None for a missing value."""
        return self.key_by_label.get(self.cell_labels[column_name].get(text, ""))

    def get_column_keys(self, column_name: str) -> set[str]:
        """Return the keys of the classes that occur in column `column_name`."""
        return {self.key_by_label[label] for label in self.cell_labels[column_name].values() if label}

    def get_key(self, text: str) -> str:
        """Return the class key for `text`, a label in an option or a column name. The class may be in no row."""
        label = clean_label(text)
        if label in self.key_by_label:
            return self.key_by_label[label]
        if self.is_boolean and (binary_value := get_binary_value(label)):
            return binary_value
        canonical_label = canonicalize_label(label)
        return self._key_by_canonical_label.get(canonical_label, canonical_label)

    def get_predicted_key(self, text: str) -> str:
        """Return the class key for `text`, a label as the model spells it before --rename-label."""
        return self.get_key(self.prediction_renames.get(clean_label(text)) or text)

    def add_classes(self, class_names: Mapping[str, str]) -> Self:
        """Return a copy that also has `class_names`, by key. An existing class keeps its name."""
        return replace(self, class_names={**class_names, **self.class_names})

    def list_keys(self) -> list[str]:
        """Return the class keys in display order: integers by value, then the others alphabetically."""
        return sorted(self.class_names, key=lambda key: (0, int(key), key) if is_integer_text(key) else (1, 0, key))

    def list_class_names(self) -> list[str]:
        """Return the display names of the classes, in the order of `list_keys`."""
        return [self.class_names[key] for key in self.list_keys()]

    def build_encoding(self, column: Column, code_by_key: Mapping[str, int]) -> LabelEncoding:
        """Return the encoding that maps each non-missing cell of `column` to the code of its class in `code_by_key`."""
        cell_labels = self.cell_labels[column.name]
        codes = {text: code_by_key[self.key_by_label[label]] for text, label in cell_labels.items() if label}
        return LabelEncoding(column, codes)


def build_label_index(value_counts: ValueCounts, column_names: Collection[str], settings: Settings) -> LabelIndex:
    """Return the classes in `value_counts`. A label that ends one of the table's `column_names` is likely a class."""
    truth_column, *predicted_columns = value_counts
    literal_labels = parse_literal_labels(settings.rename_label, value_counts)
    cell_labels = {column: {text: clean_label(text) for text in counts} for column, counts in value_counts.items()}
    cell_labels, is_multilabel = _resolve_label_sets(cell_labels, literal_labels, settings.positive)

    rename_maps = build_rename_maps(
        settings.rename_label, {column: set(labels.values()) for column, labels in cell_labels.items()}
    )
    cell_labels = {
        column: {text: rename_maps[column].get(label, label) for text, label in labels.items()}
        for column, labels in cell_labels.items()
    }
    header_words = {word for name in column_names for word in get_last_words(name)}
    extra_classes = {*header_words, *literal_labels, settings.positive or ""}
    cell_labels = _clear_placeholders(cell_labels, value_counts, extra_classes, settings.unanswered)
    marker_texts = [
        text for text, label in cell_labels[truth_column].items() if casefold_label(label) in AMBIGUOUS_MISSING_MARKERS
    ]
    cell_labels = _clear_missing_markers(cell_labels, header_words, literal_labels)
    true_labels, *predicted_label_sets = (set(labels.values()) - {""} for labels in cell_labels.values())
    aliases = find_punctuation_aliases(true_labels, set().union(*predicted_label_sets), literal_labels)
    if settings.unanswered == "wrong":
        cell_labels = _clear_unknown_predictions(cell_labels, {*extra_classes, *aliases, *aliases.values()})

    key_by_label = _assign_aliased_keys(cell_labels, aliases, header_words, literal_labels)
    class_counts = {column: Counter[str]() for column in value_counts}
    class_names: dict[str, str] = {}
    # Next to the class 250.00, the class 250.0 is displayed with its trailing zero.
    colliding_numbers = {
        canonicalize_label(key) for key in key_by_label.values() if is_number(key) and canonicalize_label(key) != key
    }
    for column, counts in value_counts.items():
        # A class is named by its most frequent spelling, in the truth column if it occurs there.
        for text, row_count in sorted(counts.items(), key=lambda item: (-item[1], item[0])):
            if label := cell_labels[column][text]:
                key = key_by_label[label]
                class_counts[column][key] += row_count
                if key not in class_names:
                    class_names[key] = _choose_class_name(text, label, key, colliding_numbers)
    return LabelIndex(
        cell_labels=cell_labels,
        key_by_label=key_by_label,
        class_names=class_names,
        true_counts=class_counts[truth_column],
        predicted_counts=sum((class_counts[column] for column in predicted_columns), Counter[str]()),
        prediction_renames=rename_maps[list(value_counts)[-1]],
        literal_labels=literal_labels,
        is_multilabel=is_multilabel,
        ambiguous_missing_texts=frozenset(text for text in marker_texts if not cell_labels[truth_column][text]),
    )


def _assign_aliased_keys(
    cell_labels: CellLabels, aliases: Mapping[str, str], header_words: set[str], literal_labels: frozenset[str]
) -> dict[str, str]:
    """Return the class key of each label in `cell_labels`. A label in `aliases` gets the key of its alias."""
    label_sets = [set(labels.values()) - {""} for labels in cell_labels.values()]
    true_labels, *predicted_label_sets = ({aliases.get(label, label) for label in labels} for labels in label_sets)
    keys = assign_class_keys(true_labels, predicted_label_sets, header_words, literal_labels)
    return {label: keys[aliases.get(label, label)] for labels in label_sets for label in labels}


def _choose_class_name(text: str, label: str, key: str, colliding_numbers: Collection[str]) -> str:
    """Return the display name of class `key`, given its cell `text` and the `label` that was read from it."""
    if label in colliding_numbers and clean_label(text) == label:
        return text.strip()
    is_code = key == label or (label.startswith("0") and not get_binary_value(label))
    return label if is_code else normalize_label(label)


def _resolve_label_sets(
    cell_labels: CellLabels, literal_labels: frozenset[str], positive: str | None
) -> tuple[CellLabels, bool]:
    """Return `cell_labels` with each label set reduced to one label, and whether the data is multi-label.

    If all sets have one element, each becomes that element. Otherwise each becomes `positive` or its negation.
    """
    all_labels = list(
        dict.fromkeys(label for labels in cell_labels.values() for label in islice(labels.values(), limits.MAX_CLASSES))
    )
    if literal_labels.intersection(all_labels) and infer_label_splitter(all_labels):
        return cell_labels, False
    splitters = {
        column: infer_label_splitter(set(labels.values())) or infer_label_splitter(all_labels)
        for column, labels in cell_labels.items()
    }
    if not any(splitters.values()):
        return cell_labels, False
    cell_sets: dict[str, dict[str, list[str] | None]] = {}
    for column, labels in cell_labels.items():
        splitter = splitters[column]
        cell_sets[column] = {text: splitter(label) if splitter else [label] for text, label in labels.items()}
    label_sets = [
        (text, members) for sets in cell_sets.values() for text, members in sets.items() if members is not None
    ]
    if all(len(members) == 1 for _, members in label_sets):
        single_labels = {
            column: {text: members[0] if members else "" for text, members in sets.items()}
            for column, sets in cell_sets.items()
        }
        return single_labels, False
    all_members = sorted({label for _, members in label_sets for label in members})
    if positive is None or canonicalize_label(positive) not in map(canonicalize_label, all_members):
        example = next((text for text, members in label_sets if len(members) > 1), "[]")
        raise AmbiguousInputError(
            f"The labels are sets, such as {quote_text(example)}, but a report evaluates one label at a time. Specify "
            f"one of {format_list(all_members)} with --positive. If the value is the name of a single class, map it "
            "to itself with --rename-label.",
            "positive",
            all_members,
        )

    def binarize_set(members: list[str] | None) -> str:
        if members is None:
            return ""
        is_positive = canonicalize_label(positive) in map(canonicalize_label, members)
        return clean_label(positive) if is_positive else f"not {clean_label(positive)}"

    binary_labels = {
        column: {text: binarize_set(members) for text, members in sets.items()} for column, sets in cell_sets.items()
    }
    return binary_labels, True


def _clear_placeholders(
    cell_labels: CellLabels, value_counts: ValueCounts, extra_classes: set[str], unanswered: str | None
) -> CellLabels:
    """Return `cell_labels` with "" for each placeholder, such as "---" or "[EQ]", that is not in `extra_classes`."""
    label_counts = {column: Counter[str]() for column in cell_labels}
    for column, labels in cell_labels.items():
        for text, label in labels.items():
            label_counts[column][label] += value_counts[column][text]
    known_classes = {
        label for counts in label_counts.values() for label in counts if {label, label.casefold()} & extra_classes
    }
    placeholders = find_placeholders(label_counts, known_classes, unanswered)
    return {
        column: {text: "" if label in placeholders else label for text, label in labels.items()}
        for column, labels in cell_labels.items()
    }


def _clear_missing_markers(
    cell_labels: CellLabels, header_words: set[str], literal_labels: frozenset[str]
) -> CellLabels:
    """Return `cell_labels` with "" for each missing-value marker, such as NA, that is not evidently a class."""
    truth_column, *predicted_columns = cell_labels
    true_labels = cell_labels[truth_column]
    ambiguous_markers = AMBIGUOUS_MISSING_MARKERS.intersection(map(casefold_label, true_labels.values()))
    regular_labels = {
        casefold_label(strip_punctuation(label)) for labels in cell_labels.values() for label in labels.values()
    }
    regular_labels -= MISSING_MARKERS
    class_markers = set(map(casefold_label, literal_labels))
    if len(regular_labels) == 1:
        class_markers |= ambiguous_markers
    elif not (all(map(get_binary_value, regular_labels)) or any(map(is_number, regular_labels))):
        # NA is a class (North America) only if the model predicts it, or a column is named after it.
        predicted_labels = [label for column in predicted_columns for label in cell_labels[column].values()]
        class_markers |= ambiguous_markers.intersection(map(casefold_label, [*header_words, *predicted_labels]))
        # No tool writes a missing value as lowercase "none".
        class_markers |= {"none"} & set(true_labels.values())
    missing_markers = MISSING_MARKERS - class_markers
    return {
        column: {text: "" if casefold_label(label) in missing_markers else label for text, label in labels.items()}
        for column, labels in cell_labels.items()
    }


def _clear_unknown_predictions(cell_labels: CellLabels, extra_classes: Iterable[str]) -> CellLabels:
    """Return `cell_labels` with "" for each predicted label that is neither a true label nor in `extra_classes`."""
    truth_column, *predicted_columns = cell_labels
    true_labels = set(cell_labels[truth_column].values()) - {""}
    known_labels = set(map(canonicalize_label, [*true_labels, *extra_classes]))
    is_boolean = all(get_binary_value(strip_punctuation(label)) for label in true_labels)

    def is_known_class(label: str) -> bool:
        canonical_label = canonicalize_label(label)
        return (
            canonical_label.removeprefix("label_") in known_labels
            or canonical_label in known_labels
            or bool(is_boolean and get_binary_value(label))
        )

    predicted_labels = {
        column: {text: label if is_known_class(label) else "" for text, label in cell_labels[column].items()}
        for column in predicted_columns
    }
    return {truth_column: cell_labels[truth_column], **predicted_labels}
