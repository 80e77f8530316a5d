"""Readers for SAS transport and Stata files. Special missing values, such as .A, are null."""

import codecs
import mmap
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd
lazy import pyreadstat

from reportgen.ingestion.parsing.column_names import (
    PROBABILITY_WORDS,
    SCORE_WORDS,
    has_word,
    is_outcome_name,
    normalize_column_name,
)
from reportgen.settings import Settings

type _ValueLabels = Mapping[float, str]

_TRANSPORT_RECORD_BYTES = 80
_MEMBER_HEADER_PATTERN = re.compile(rb"HEADER RECORD\*{7}MEMB(?:ER|V8)  HEADER RECORD")
_ROW_COUNT_PATTERN = re.compile(rb"HEADER RECORD\*{7}OBSV8   HEADER RECORD!{7} *(\d{1,15}) ")


def read_sas_transport(path: Path, settings: Settings) -> Any:
    """Read the version 5 or 8 transport file `path`. Raises ValueError if it is truncated or has several data sets."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        # ReadStat detects neither fault.
        if len(content) % _TRANSPORT_RECORD_BYTES:
            raise ValueError(f"the file is truncated: its size is not a multiple of {_TRANSPORT_RECORD_BYTES} bytes")
        if (member_count := len(_MEMBER_HEADER_PATTERN.findall(content))) > 1:
            raise ValueError(f"the library contains {member_count} data sets, and must contain one")
        match = _ROW_COUNT_PATTERN.search(content)
        declared_row_count = int(match[1]) if match else 0
    # iconv does not know all of Python's aliases, such as latin-1.
    encoding = codecs.lookup(settings.encoding).name if settings.encoding else None
    # --date-format describes the stored numbers.
    options: dict[str, Any] = {"disable_datetime_conversion": bool(settings.date_format)}
    try:
        try:
            table, _ = pyreadstat.read_xport(path, encoding=encoding, **options)
        except UnicodeDecodeError:
            # The format declares no encoding, and SAS's default is Latin-1.
            table, _ = pyreadstat.read_xport(path, encoding="ISO-8859-1", **options)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
        raise ValueError(error) from None
    if len(table) < declared_row_count:
        raise ValueError(f"the file is truncated: it has {len(table):,} of {declared_row_count:,} rows")
    return table


def read_stata(path: Path, settings: Settings) -> pd.DataFrame:
    """Read the .dta file `path`, and replace codes with their value labels."""
    # pandas converts more date formats, but does not expose which value labels a column has.
    table = pd.read_stata(path, convert_categoricals=False)
    try:
        _, metadata = pyreadstat.read_dta(path, metadataonly=True)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
        raise ValueError(error) from None
    labels_by_column = {
        name: labels
        for name, all_labels in metadata.variable_value_labels.items()
        if (labels := _get_code_labels(all_labels)) and not _is_rating_scale(table[name], settings)
    }
    for name, labels in _align_outcome_labels(table, labels_by_column, settings).items():
        codes = table[name].astype("category")
        if any(code in labels for code in codes.cat.categories):
            texts = {code: labels.get(code, str(code).removesuffix(".0")) for code in codes.cat.categories}
            table[name] = codes.map(texts, na_action="ignore")
    return table


def _get_code_labels(labels: Mapping[Any, str]) -> _ValueLabels:
    """Return `labels` without those of special missing values, and with the code appended to a duplicate label."""
    code_labels = {code: label for code, label in labels.items() if not isinstance(code, str) and label.strip()}
    label_counts = Counter(code_labels.values())
    return {code: label if label_counts[label] == 1 else f"{label} ({code})" for code, label in code_labels.items()}


def _is_rating_scale(column: pd.Series[Any], settings: Settings) -> bool:
    """Return whether `column` is a score with consecutive codes. A separate code, such as -9, may mean no score."""
    name = str(column.name)
    if not _is_requested(name, settings.score) and (
        not has_word(name, SCORE_WORDS | PROBABILITY_WORDS) or _is_outcome_column(name, settings)
    ):
        return False
    codes = column.dropna().drop_duplicates().sort_values()
    return bool((codes >= 0).all() and (codes.diff().dropna() == 1).all())


def _align_outcome_labels(
    table: pd.DataFrame, labels_by_column: dict[str, _ValueLabels], settings: Settings
) -> dict[str, _ValueLabels]:
    """Return `labels_by_column`, changed so that true and predicted labels both use value labels or both use codes."""
    outcome_names = [name for name in table.select_dtypes("number") if _is_outcome_column(str(name), settings)]
    label_sets = [labels_by_column[str(name)] for name in outcome_names if name in labels_by_column]
    if not label_sets or any(labels != label_sets[0] for labels in label_sets):
        return labels_by_column
    labels = label_sets[0]
    if settings.positive in set(map(str, labels)) - set(labels.values()):
        return {name: labels for name, labels in labels_by_column.items() if name not in outcome_names}
    # Stata's `generate` copies codes without their value labels.
    valid_codes = set(labels).union(*(table[name].unique() for name in outcome_names if name in labels_by_column))
    return labels_by_column | {
        str(name): labels
        for name in outcome_names
        if not _is_requested(str(name), settings.score) and table[name].dropna().isin(valid_codes).all()
    }


def _is_outcome_column(name: str, settings: Settings) -> bool:
    is_inferred = is_outcome_name(name) and not has_word(name, SCORE_WORDS | PROBABILITY_WORDS)
    return is_inferred or _is_requested(name, [settings.truth, *settings.predicted])


def _is_requested(name: str, option_values: Iterable[str | None]) -> bool:
    return normalize_column_name(name) in map(normalize_column_name, filter(None, option_values))
