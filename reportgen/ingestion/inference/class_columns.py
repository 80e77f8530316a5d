"""Matches per-class score columns, such as `prob_cat` and `prob_dog`, to classes by column name."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from itertools import combinations
from typing import NamedTuple

from reportgen.errors import InputError, OptionError, format_list, quote_text
from reportgen.ingestion.inference.labels import LabelIndex
from reportgen.ingestion.parsing import column_names
from reportgen.ingestion.parsing.column_names import normalize_column_name
from reportgen.ingestion.parsing.labels import casefold_label, find_binary_pair, get_binary_value, normalize_label
from reportgen.ingestion.sample import ColumnType, Sample

CLASS_PLACEHOLDER = "{class}"
# Rounded probabilities sum to 1 only approximately.
SUM_TOLERANCE = 0.02
_LABEL_PADDING = " _.:=()[]\"'"
_WORD_BOUNDARY_PATTERN = re.compile(
    r"(?<=[\W_])(?=[\w-])|(?<=[^\W_])(?=[\W_])|(?<=[^\W\d_])(?=\d)|(?<=[a-z])(?=[A-Z])|(?<=[_.])"
)
# Affixes that are recognized without a separator, as in probcat.
_UNSEPARATED_AFFIXES = ("probability", "proba", "prob", "score", "logit")
_OUTPUT_WORDS = column_names.PROBABILITY_WORDS | column_names.SCORE_WORDS | {"logit", "pred", "predicted"}
# These may separate a class label from an output word, as in relapse_risk_score.
_CONNECTING_WORDS = frozenset(["of", "for", "is", "class", "label", "risk"])
# With one of these, a score that names a class may be that of its complement.
_NEGATING_WORDS = frozenset(
    ["no", "non", "not", "neg", "negative", "anti", "free", "without", "inv", "inverse", "minus", "from", "to", "vs"]
)
_MAX_SPLIT_LENGTH = 200
_MAX_TYPE_CHECKED_COLUMNS = 50

# The normalized text before and after the class label in a column name.
type Affixes = tuple[str, str]
# Columns with the same affixes, keyed by the class label as the column name spells it.
type ColumnFamily = dict[str, str]


def _iterate_name_splits(name: str) -> Iterator[tuple[Affixes, str]]:
    """Yield each way to split the column `name` into a class label and a prefix or suffix."""
    yield ("", ""), name
    if name.isalpha() and normalize_column_name(name) not in column_names.CLASS_AFFIXES:
        for affix in _UNSEPARATED_AFFIXES:
            if len(name) > len(affix) + 1 and name.lower().startswith(affix):
                yield (affix, ""), name[len(affix) :]
            if len(name) > len(affix) + 1 and name.lower().endswith(affix):
                yield ("", affix), name[: -len(affix)]
    for boundary in _WORD_BOUNDARY_PATTERN.finditer(name[:_MAX_SPLIT_LENGTH]):
        left, right = name[: boundary.start()], name[boundary.start() :]
        # The minus sign in "prob_-1" is part of the label.
        if not (left.endswith(("_-", " -", ".-")) and right[:1].isdigit()):
            yield (normalize_column_name(left), ""), right.strip(_LABEL_PADDING)
            yield ("", normalize_column_name(right)), left.strip(_LABEL_PADDING)


class _ClassMatcher:
    """Looks up the class for a label that is part of a column name."""

    def __init__(self, labels: LabelIndex) -> None:
        self._labels = labels
        # Some tools replace the spaces and hyphens in a column name with dots.
        keys_by_name = defaultdict(set)
        for key, class_name in labels.class_names.items():
            keys_by_name[normalize_column_name(class_name)].add(key)
        self._key_by_normalized_name = {
            name: keys.pop() for name, keys in keys_by_name.items() if len(keys) == 1 and not name.isdigit()
        }

    def find_key(self, label: str, has_affix: bool = True) -> str | None:
        """Return the class key for `label`, or None. `has_affix` is false if `label` is the entire column name."""
        class_names = self._labels.class_names
        key = self._labels.get_predicted_key(label)
        # A column named t or y is not named after the class 1.
        if (
            not has_affix
            and key != casefold_label(label)
            and casefold_label(label) not in map(casefold_label, class_names.values())
            and get_binary_value(label)
        ):
            return None
        if key in class_names or (len(class_names) == 1 and find_binary_pair([key, *class_names])):
            return key
        normalized_name = normalize_column_name(label)
        return self._key_by_normalized_name.get(normalized_name) if normalized_name else None

    def match_family(self, family: ColumnFamily, has_affix: bool = True) -> dict[str, str]:
        """Return the columns of `family` that are named after a known class, by class key."""
        return {key: name for label, name in family.items() if (key := self.find_key(label, has_affix))}


def are_logit_names(names: Iterable[str]) -> bool:
    """Return whether all column `names` denote logits or log probabilities."""
    return all(
        column_names.has_word(name, column_names.LOGIT_WORDS) or "logprob" in normalize_column_name(name)
        for name in names
    )


def find_class_in_name(name: str, labels: LabelIndex) -> str | None:
    """Return the key of the class that the column `name` is named after, as in `prob_yes` or `Churn`, or None."""
    matcher = _ClassMatcher(labels)
    for affixes, label in _iterate_name_splits(name):
        affix = "".join(affixes)
        if (not affix or affix in column_names.CLASS_AFFIXES) and (key := matcher.find_key(label, bool(affix))):
            return key
    return _find_class_in_qualified_name(name, matcher)


def _find_class_in_qualified_name(name: str, matcher: _ClassMatcher) -> str | None:
    """Return the key of the only class next to an output word in `name`, as in `avg_prob_relapse`, or None."""
    words = column_names.split_words(name[:_MAX_SPLIT_LENGTH])
    spans = {
        (start, stop): key
        for start, stop in combinations(range(len(words) + 1), 2)
        if (key := matcher.find_key(" ".join(words[start:stop])))
    }
    if not spans:
        return None
    # The longest label wins, so that "no relapse" is not read as "relapse".
    start, stop = max(spans, key=lambda span: (span[1] - span[0], span[0]))
    label = "".join(words[start:stop])
    before, after = ([word for word in part if word not in _CONNECTING_WORDS] for part in (words[:start], words[stop:]))
    if label.isdigit() or len(label) == 1 or get_binary_value(label):
        # Elsewhere such a label is a qualifier, as in model_1_prob and no_show_prob.
        is_class_label = not after and not column_names.PROBABILITY_WORDS.isdisjoint(before[-1:])
        is_class_label = is_class_label and not re.search(r"[\W_]-\d+$", name)
    else:
        is_only_class = all(start <= other_start and other_stop <= stop for other_start, other_stop in spans)
        is_class_label = is_only_class and not _OUTPUT_WORDS.isdisjoint([*before[-1:], *after[:1]])
    return spans[start, stop] if is_class_label and _NEGATING_WORDS.isdisjoint([*before, *after]) else None


def extract_class_name(name: str, key: str, labels: LabelIndex) -> str:
    """Return the spelling of class `key` in the column `name`, for a class that occurs in no row."""
    for _, label in _iterate_name_splits(name):
        if labels.get_predicted_key(label) == key:
            return normalize_label(label)
    return key


def guess_class_columns(sample: Sample, names: Iterable[str], truth_column: str) -> list[str]:
    """Return the `names` that `find_class_columns` is likely to select, so that the first pass loads them too."""
    true_values = set(sample[truth_column].cells)
    true_labels = {*map(normalize_column_name, true_values), *map(casefold_label, true_values)}

    def is_class_column_name(name: str) -> bool:
        return any(
            "".join(affixes) in column_names.CLASS_AFFIXES
            or (not any(affixes) and normalize_column_name(label) in true_labels)
            for affixes, label in _iterate_name_splits(name)
        )

    return [name for name in names if is_class_column_name(name) and sample[name].inferred_type is ColumnType.FLOAT]


def match_class_columns(sample: Sample, pattern: str, names: Collection[str], labels: LabelIndex) -> dict[str, str]:
    """Return the column `names` that match `pattern`, the value of --probabilities, by class key."""
    if pattern.count(CLASS_PLACEHOLDER) != 1:
        raise OptionError(
            f"--probabilities {quote_text(pattern)} must contain {CLASS_PLACEHOLDER} exactly once, "
            f'as in "prob_{CLASS_PLACEHOLDER}".'
        )
    name_pattern = re.compile("(.+)".join(map(re.escape, pattern.split(CLASS_PLACEHOLDER))), re.IGNORECASE)
    family = {
        match[1]: name
        for name in names
        if (match := name_pattern.fullmatch(name)) and sample[name].inferred_type is not ColumnType.TEXT
    }
    class_columns = _ClassMatcher(labels).match_family(family)
    if not class_columns:
        raise InputError(
            f"{sample.label}: --probabilities {quote_text(pattern)} matches no column for the classes "
            f"{format_list(labels.class_names.values())}. Its columns are {format_list(names)}."
        )
    return _add_unobserved_classes(sample, class_columns, family, labels)


class _FamilyCandidate(NamedTuple):
    """A column family that may hold class probabilities. `class_columns` are its columns for known classes, by key."""

    class_columns: dict[str, str]
    family: ColumnFamily
    sums_to_one: bool
    has_known_affix: bool

    @property
    def priority(self) -> tuple[bool, bool, bool]:
        """The sort key of this candidate; higher is better."""
        return len(self.class_columns) > 1, self.sums_to_one, self.has_known_affix


def _iterate_family_candidates(
    sample: Sample, names: Collection[str], labels: LabelIndex
) -> Iterator[_FamilyCandidate]:
    families: dict[Affixes, ColumnFamily] = defaultdict(dict)
    for name in names:
        for affixes, label in _iterate_name_splits(name):
            if label and (any(affixes) or label == name):
                families[affixes].setdefault(label, name)
    matcher = _ClassMatcher(labels)
    for affixes, family in families.items():
        class_columns = matcher.match_family(family, has_affix=any(affixes))
        matched_names = list(class_columns.values())
        column_types = {sample[name].inferred_type for name in matched_names[:_MAX_TYPE_CHECKED_COLUMNS]}
        has_known_affix = "".join(affixes) in column_names.CLASS_AFFIXES
        if not class_columns or column_types & {ColumnType.TEXT, ColumnType.VECTOR}:
            continue
        if not (has_known_affix or ColumnType.FLOAT in column_types):
            continue
        sums_to_one = rows_sum_to_one(sample, matched_names) or rows_sum_to_one(
            sample, sample.filter_unit_interval_columns(family.values())
        )
        has_bare_class_names = not any(affixes) and (
            len(class_columns) > 1 or sample.filter_unit_interval_columns(matched_names)
        )
        if sums_to_one or has_known_affix or has_bare_class_names:
            yield _FamilyCandidate(class_columns, family, sums_to_one, has_known_affix)


def find_class_columns(sample: Sample, names: Collection[str], labels: LabelIndex) -> dict[str, str]:
    """Return the class probability columns among `names` by class key: a full set, a single column, or none."""
    candidates = list(_iterate_family_candidates(sample, names, labels))
    if not candidates:
        return {}
    top_priority = max(candidate.priority for candidate in candidates)
    best_candidates = {
        tuple(candidate.class_columns.values()): candidate
        for candidate in candidates
        if candidate.priority == top_priority
    }
    if len(best_candidates) > 1:
        first_names = [matched_names[0] for matched_names in best_candidates]
        raise InputError(
            f"{sample.label} has several sets of class probabilities, such as {format_list(first_names)}. "
            f'Specify one with --score, or with --probabilities "prob_{CLASS_PLACEHOLDER}".'
        )
    [(matched_names, candidate)] = best_candidates.items()
    is_binary_pair = len(matched_names) == 2 == len(labels.class_names)
    if is_binary_pair and not (candidate.sums_to_one or are_logit_names(matched_names)):
        raise InputError(
            f"{sample.label}: {format_list(matched_names)} are named like class probabilities but do not sum to 1. "
            "If they are one model's scores for each class, pass their pattern to --probabilities, such as "
            f'"score_{CLASS_PLACEHOLDER}". If they are two models, specify each with --score.'
        )
    return _add_unobserved_classes(sample, candidate.class_columns, candidate.family, labels)


def _add_unobserved_classes(
    sample: Sample, class_columns: dict[str, str], family: ColumnFamily, labels: LabelIndex
) -> dict[str, str]:
    """Return `class_columns` plus the columns of `family` for classes in no row, if rows sum to 1 only with them."""
    matched_names = set(class_columns.values())
    extra_names = set(
        sample.filter_unit_interval_columns(name for name in family.values() if name not in matched_names)
    )
    if (
        not extra_names
        or rows_sum_to_one(sample, matched_names, tolerance=1e-6)
        or not rows_sum_to_one(sample, [*matched_names, *extra_names])
    ):
        return class_columns
    extra_columns = {labels.get_predicted_key(label): name for label, name in family.items() if name in extra_names}
    return class_columns | extra_columns


def is_numbered_model(sample: Sample, name: str, names: Collection[str], labels: LabelIndex) -> bool:
    """Return whether the digit in the column `name`, such as `score_0`, numbers a model and not a class.

    It does if `names` has a sibling column, such as `score_1`, that is not its complement.
    """

    def strip_digits(column_name: str) -> str:
        return normalize_column_name(column_name).rstrip("0123456789")

    stem = strip_digits(name)
    siblings = [
        other for other in names if other != name and strip_digits(other) == stem and find_class_in_name(other, labels)
    ]
    return bool(siblings) and not rows_sum_to_one(sample, [name, *siblings])


def rows_sum_to_one(sample: Sample, names: Iterable[str], tolerance: float = SUM_TOLERANCE) -> bool:
    """Return whether the columns `names` sum to 1, or to 100%, in the first rows, within the relative `tolerance`."""
    names = list(names)
    rows = [row for row in zip(*sample.parse_first_numbers(names).values(), strict=False) if None not in row]
    # A zero vector is a placeholder for an unscored row, and these often come first.
    if rows and len(names) > 1 and not any(map(any, rows)):
        numbers = sample.parse_first_numbers(names, len(sample[names[0]].cells))
        rows = [row for row in zip(*numbers.values(), strict=False) if None not in row]
        if not any(map(any, rows)):
            return True
    row_sums = [sum(filter(None, row)) for row in rows if any(row)]
    return bool(row_sums) and any(
        all(abs(row_sum / expected_sum - 1) <= tolerance for row_sum in row_sums) for expected_sum in (1, 100)
    )
