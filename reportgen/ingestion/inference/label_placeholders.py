"""Distinguishes classes from placeholders: dashes, the missing values of SAS and Stata, and abstention markers."""

import re
from collections import Counter
from collections.abc import Mapping, Set

from reportgen.errors import quote_shell_argument
from reportgen.ingestion.parsing.cell_error import CellError
from reportgen.ingestion.parsing.labels import canonicalize_label, clean_label, get_binary_value, strip_punctuation
from reportgen.ingestion.parsing.numbers import MISSING_MARKERS, SAS_MISSING_MARKERS, is_number

# Column name -> label -> row count. The truth column is first.
type LabelCounts = Mapping[str, Counter[str]]

_DASHES_PATTERN = re.compile(r":?[-\u2010-\u2015−─_=.…]+:?")
# From this length, dashes are a horizontal rule, such as the one under the header of a Markdown table.
_MIN_RULE_LENGTH = 3
_SPECIAL_TOKEN_PATTERN = re.compile(r"\[[^\[\]]*\]|<[^<>]*>|\([^()]*\)|__\w+__|\?+")
_ABSTENTION_PATTERN = re.compile(
    r"abst(ain(ed)?|ention)|eq|equivocal|unk(nown)?|unsure|uncertain|unclear|undecided|undetermined|indeterminate"
    r"|inconclusive|unclassified|unassigned|unanswered|undefined|unpars(e?able|ed)|invalid|missing|idk|timeout"
    r"|refus(ed?|al)|reject(ed)?|defer(red)?|skip(ped)?|failed|(api|parse|parsing)?error|notsure|lowconfidence"
    r"|no(answer|prediction|response|decision|call)|i?do(not|nt)know"
)


def find_placeholders(label_counts: LabelCounts, known_classes: Set[str], unanswered: str | None) -> set[str]:
    """Return the labels in `label_counts` that stand for a missing value. `known_classes` are exempt.

    Raises `CellError` for a label that could be a class, and for an abstention marker if `unanswered` is None.
    """
    truth_column, *predicted_columns = label_counts
    true_counts = label_counts[truth_column]
    predicted_counts = [label_counts[column] for column in predicted_columns]
    labels = {label for counts in label_counts.values() for label in counts if label.casefold() not in MISSING_MARKERS}
    symbols = set(filter(_is_placeholder_symbol, labels))
    abstentions = _find_abstentions(labels - known_classes, true_counts.keys() & labels - symbols)
    regular_labels = labels - symbols - abstentions
    # Next to "+", "," or ".py", a symbol is a class. So is the only alternative to a single class.
    if len(regular_labels) < 2 or any(map(_is_symbolic_class, regular_labels)):
        symbols = set()
    are_classes_coded = bool(symbols) and all(get_binary_value(label) or is_number(label) for label in regular_labels)

    true_symbol_count = sum(true_counts[label] for label in symbols)
    placeholders = set()
    for label in sorted(symbols - known_classes):
        true_count, row_counts = true_counts[label], {counts[label] for counts in predicted_counts} - {0}
        # A rule spans the row, although its length may differ between columns.
        is_rule = len(label) >= _MIN_RULE_LENGTH and (true_count or max(row_counts) <= true_symbol_count)
        if is_rule or (are_classes_coded and label.casefold() in SAS_MISSING_MARKERS):
            placeholders.add(label)
        elif not true_count:
            abstentions.add(label)
        elif are_classes_coded and (not row_counts or true_count == 1):
            placeholders.add(label)
        # Placeholder rows have the symbol in every column, whereas a model makes errors on a class.
        elif are_classes_coded or row_counts <= {true_count}:
            problem = (
                f"could be a class or a placeholder. Pass {_format_rename(label, '')} to exclude its rows, "
                f"or {_format_rename(label, label)} if it is a class."
            )
            raise _make_label_error(truth_column, label, problem)
    if abstentions and unanswered is None:
        label = min(abstentions)
        problem = (
            "is never a true label, and looks like a marker for an abstention. Pass --unanswered skip to exclude its "
            "rows, or --unanswered wrong to count them as errors. "
            f"Pass {_format_rename(label, label)} if it is a class."
        )
        raise _make_label_error(next(name for name in predicted_columns if label_counts[name][label]), label, problem)
    return placeholders | abstentions


def _is_placeholder_symbol(label: str) -> bool:
    return label.casefold() in SAS_MISSING_MARKERS or _DASHES_PATTERN.fullmatch(label) is not None


def _is_symbolic_class(label: str) -> bool:
    return not any(map(str.isalnum, label)) or (label.startswith(".") and not is_number(label))


def _find_abstentions(labels: Set[str], true_labels: Set[str]) -> set[str]:
    """Return the `labels`, such as "[EQ]" or "abstain", that mean no prediction and match none of `true_labels`."""
    if len(true_labels) < 2:
        return set()
    has_token_classes = any(map(_SPECIAL_TOKEN_PATTERN.fullmatch, true_labels))
    markers = {
        label
        for label in labels - true_labels
        if _ABSTENTION_PATTERN.fullmatch(re.sub(r"[\W_]", "", label.casefold()))
        or (not has_token_classes and _SPECIAL_TOKEN_PATTERN.fullmatch(label))
    }
    if not markers:
        return markers
    true_stems = {canonicalize_label(strip_punctuation(label)) for label in true_labels}
    return {label for label in markers if canonicalize_label(strip_punctuation(label)) not in true_stems}


def _format_rename(old: str, new: str) -> str:
    # With a space after the option name, a value that starts with "-" would look like another option.
    return f"--rename-label={quote_shell_argument(f'{old}={new}')}"


def _make_label_error(column: str, label: str, problem: str) -> CellError:
    return CellError.from_text_predicate(column, lambda text: label in (clean_label(text), text.strip()), problem)
