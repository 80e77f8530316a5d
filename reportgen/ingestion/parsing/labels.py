"""Normalization of class labels, and detection of the labels that mark a totals row.

There are four levels of normalization, and each includes the previous one: `clean_label`, `normalize_label`,
`casefold_label` and `canonicalize_label`.
"""

import re
import unicodedata
from collections.abc import Collection, Iterable
from functools import lru_cache

from reportgen.ingestion.parsing.numbers import unwrap_repr

# (negative, positive), as returned by `casefold_label`, which maps true and false to 1 and 0.
BINARY_LABEL_PAIRS = (
    *(("0", "1"), ("-1", "1"), ("no", "yes"), ("n", "y"), ("f", "t"), ("label_0", "label_1")),
    *(("negative", "positive"), ("neg", "pos"), ("falsch", "wahr"), ("nein", "ja"), ("faux", "vrai"), ("non", "oui")),
)
# -1 is excluded, because some tools use it for the positive class.
_BINARY_VALUES = {
    label: value for pair in BINARY_LABEL_PAIRS for label, value in zip(pair, "01", strict=True) if label != "-1"
}
# The decimal types of Python and Java write a zero with 9 decimal places as 0E-9.
_FLOAT_REPR_PATTERN = re.compile(r"-?(0|[1-9]\d{0,29})\.0|-?\d\.\d+e\+\d\d|-?0(\.0+)?e[-+]\d+", re.IGNORECASE)
# Terminal color codes, and the NUL padding of fixed-width exports.
_CONTROL_SEQUENCE_PATTERN = re.compile(r"\x1b\[[\d;]*m|\x00")
_BYTES_REPR_PATTERN = re.compile(r"b'(.*)'")
_INTEGER_PATTERN = re.compile(r"[-+]?\d{1,30}(?:[.,]0{0,2}|\.0+)?|[-+]?\d(?:\.\d+)?e\+0?\d\d?", re.IGNORECASE)
_DECIMAL_PATTERN = re.compile(r"(-?)0*(\d*)[.,](\d*?)0*")
# "+", "-", "#", "?", and an unpaired "*" or "'" are excluded, because they distinguish classes such as A+ and A*.
_PUNCTUATED_PATTERN = re.compile(
    r"<\w+>(.+)</\w+>|(.+)&nbsp;|"
    r"(.+)(?:[.,;:!。]|</s>|<\|\w+\|>)|([^()]+)\)|\((.+)\)|\[(.+)\]|\*(.+)\*|`(.+)`|[\"'“\u2018](.+)[\"'”’]"
)
# Bounds the work for a cell of free text.
_MAX_PUNCTUATION_DEPTH = 6
# Inference normalizes each label many times, and there may be thousands of labels.
_CACHE_SIZE = 1 << 15

TOTALS_PATTERN = re.compile(
    r"\W*(grand |sub[- ]?|overall )?(totals?|totale|sum|summe|gesamt|gesamtergebnis|average|avg|mean)\b"
    r"[\s:]*(\(.*\))?\W*",
    re.IGNORECASE,
)
MEAN_PATTERN = re.compile("average|avg|mean", re.IGNORECASE)
_GROUP_TOTAL_PATTERN = re.compile(
    r"(.+?)[\s:-]+(?:(?:sub[- ]?)?total|sum|summe|ergebnis|average|count)|(?:sub[- ]?)?total(?: for| of)?[\s:-]+(.+)",
    re.IGNORECASE,
)


@lru_cache(_CACHE_SIZE)
def clean_label(text: str) -> str:
    """Return `text` in Unicode form NFC, without surrounding whitespace or repr syntax: b'a' is a, and 1.0 is 1."""
    text = _CONTROL_SEQUENCE_PATTERN.sub("", text)
    label = unwrap_repr(unicodedata.normalize("NFC", text).strip().strip("\u200b\ufeff"))
    if match := _BYTES_REPR_PATTERN.fullmatch(label):
        return match[1]
    return _normalize_integer(label) if _FLOAT_REPR_PATTERN.fullmatch(label) else label


def normalize_label(text: str) -> str:
    """Return `clean_label(text)` with an integer in canonical form: 007 and +7 are both 7."""
    label = clean_label(text)
    digits = unicodedata.normalize("NFKC", label).replace("−", "-")
    return _normalize_integer(digits) if _INTEGER_PATTERN.fullmatch(digits) else label


@lru_cache(_CACHE_SIZE)
def casefold_label(text: str) -> str:
    """Return `normalize_label(text)` case-folded, with true and false as 1 and 0."""
    label = normalize_label(text).casefold()
    return {"true": "1", "false": "0"}.get(label, label)


def canonicalize_label(text: str) -> str:
    """Return `casefold_label(text)` with a decimal number in canonical form: 0,50 and .5 are both 0.5."""
    label = casefold_label(text)
    match = _DECIMAL_PATTERN.fullmatch(label)
    return f"{match[1]}{match[2] or 0}.{match[3]}" if match and match[3] else label


@lru_cache(_CACHE_SIZE)
def strip_punctuation(label: str) -> str:
    """Return `label` without the punctuation around an answer: "A.", "(A)" and "**A**" are all "A"."""
    stem = label
    for _ in range(_MAX_PUNCTUATION_DEPTH):
        if not (match := _PUNCTUATED_PATTERN.fullmatch(stem)):
            break
        stem = "".join(match.groups("")).strip()
    return stem if any(map(str.isalnum, stem)) else label


def _normalize_integer(digits: str) -> str:
    if "e" in digits.lower():
        return str(int(float(digits))) if float(digits).is_integer() else digits
    return str(int(re.split("[.,]", digits)[0]))


def get_binary_value(text: str) -> str | None:
    """Return "1" if `text` is a known positive label (yes, true), "0" if a known negative label, or else None."""
    return _BINARY_VALUES.get(casefold_label(text))


def find_binary_pair(labels: Iterable[str]) -> tuple[str, str] | None:
    """Return the first known (negative, positive) pair that contains all the case-folded `labels`, or None."""
    label_set = set(labels)
    return next((pair for pair in BINARY_LABEL_PAIRS if label_set <= set(pair)), None)


def is_integer_text(label: str) -> bool:
    """Return whether the normalized `label` is an integer."""
    return re.fullmatch(r"-?[0-9]{1,30}", label) is not None


def is_total_label(text: str) -> bool:
    """Return whether `text` is only a word for a sum, such as "Grand total:". Words for a mean do not count."""
    return TOTALS_PATTERN.fullmatch(text) is not None and not MEAN_PATTERN.search(text)


def find_subtotal_labels(texts: Collection[str]) -> set[str]:
    """Return the `texts` that mark a subtotal: "Subtotal", or "North Total" if "North" is also in `texts`."""
    candidates = [text for text in texts if re.search("total|sum|ergebnis|average|count", text, re.IGNORECASE)]
    subtotals = {text for text in candidates if is_total_label(text) and re.search("sub|grand", text, re.IGNORECASE)}
    # "North Average" is too ambiguous to drop unless some label names a sum.
    if any(re.search("total|ergebnis|sum", text, re.IGNORECASE) for text in candidates):
        group_names = set(map(str.strip, texts))
        for text in candidates:
            match = _GROUP_TOTAL_PATTERN.fullmatch(text.strip())
            if match and (match[1] or match[2]) in group_names:
                subtotals.add(text)
    return subtotals
