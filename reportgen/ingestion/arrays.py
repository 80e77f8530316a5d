"""Arrays passed in place of column names, as in `build(truth=y, score=p)`."""

import os
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from itertools import chain, count
from typing import Any

import pandas as pd
import pyarrow as pa

from reportgen.errors import OptionError
from reportgen.ingestion.parsing.column_names import normalize_column_name
from reportgen.ingestion.sources.arrow import convert_to_column, convert_to_table, validate_column_lengths
from reportgen.settings import MAX_MODELS, OPTIONS, Settings

_COLUMN_OPTIONS = [name for name, option in OPTIONS.items() if option.metavar in ("COLUMN", "PATTERN")]


def attach_array_arguments(data: Any, options: Mapping[str, Any]) -> tuple[Any, Settings]:
    """Append each array in `options` to `data` as a new column, and return the table and the settings that name them.

    Rows are matched by position. No array replaces a column of `data` or another array.
    """
    arrays = {option: options[option] for option in _COLUMN_OPTIONS if _is_array(option, options.get(option), data)}
    if not arrays:
        if data is None:
            raise OptionError("No input data. Pass a path or a table, or arrays as truth= and score= or predicted=.")
        return data, Settings.from_options(options)
    if isinstance(data, str | os.PathLike):
        raise OptionError("When data is a file path, column options must be column names; they cannot be arrays.")
    builder = _TableBuilder(pa.table({}) if data is None else convert_to_table(data))
    column_options = dict(options)
    class_scores = _pop_class_scores(arrays, options)
    for option, value in _align_model_order(arrays).items():
        if isinstance(value, Mapping) and OPTIONS[option].is_repeatable:
            column_options[option] = [builder.add_argument(str(name), option, array) for name, array in value.items()]
        else:
            series_name = getattr(value, "name", None) if option == "by" else None
            column_options[option] = builder.add_argument(str(series_name or option), option, value)
    if class_scores is not None:
        column_options |= {"score": None, "probabilities": builder.add_class_scores(class_scores)}
    settings = replace(Settings.from_options(column_options), argument_columns=tuple(builder.argument_names))
    return builder.build_table(), settings


def _is_array(option: str, value: Any, data: Any) -> bool:
    """Return whether `value` holds data for `option`, as opposed to names of columns in `data`."""
    if value is None or isinstance(value, str | int):
        return False
    is_string_list = isinstance(value, list | tuple) and all(isinstance(item, str) for item in value)
    if not (is_string_list and data is not None and OPTIONS[option].is_repeatable):
        return True
    # With more rows than there can be models, a list with one string per row holds labels, not column names.
    row_count = getattr(data, "shape", [None])[0]
    return isinstance(row_count, int) and row_count > MAX_MODELS and len(value) == row_count


def _pop_class_scores(arrays: dict[str, Any], options: Mapping[str, Any]) -> pd.DataFrame | None:
    """Remove and return the DataFrame with one column per class, if `score` or `probabilities` is one."""
    for option in ("score", "probabilities"):
        if isinstance(arrays.get(option), pd.DataFrame):
            if options.get("score") is not None and options.get("probabilities") is not None:
                raise OptionError("score= and probabilities= both give the model's scores. Pass only one of them.")
            class_scores: pd.DataFrame = arrays.pop(option)
            return class_scores
    return None


def _align_model_order(arrays: dict[str, Any]) -> dict[str, Any]:
    """Pair `predicted` with `score` by model name, if both are mappings with the same keys."""
    scores, labels = arrays.get("score"), arrays.get("predicted")
    if isinstance(scores, Mapping) and isinstance(labels, Mapping) and scores.keys() == labels.keys():
        return arrays | {"predicted": {name: labels[name] for name in scores}}
    return arrays


class _TableBuilder:
    """Appends columns to a table under names that differ from all its others, even after normalization."""

    def __init__(self, table: pa.Table) -> None:
        self._names: list[str] = table.column_names
        self._columns: list[Any] = table.columns
        self.argument_names: list[str] = []

    def add_argument(self, preferred_name: str, option: str, values: Any) -> str:
        """Append `values` for `option`, and return the column's name."""
        column = convert_to_column(values)
        if preferred_name in self._names and preferred_name not in self.argument_names:
            existing = self._columns[self._names.index(preferred_name)]
            # As in build(frame, by=frame["region"]), the argument is one of the table's own columns.
            if pa.chunked_array([column] if isinstance(column, pa.Array) else column).equals(existing):
                return preferred_name
        base_name = preferred_name.strip() or option
        numbered_names = (f"{base_name} ({option} {number})" for number in count(2))
        suffix = "argument" if base_name == option else option
        name = _find_unused_name(chain([base_name, f"{base_name} ({suffix})"], numbered_names), self._names)
        self._names.append(name)
        self._columns.append(column)
        self.argument_names.append(name)
        return name

    def add_class_scores(self, class_scores: pd.DataFrame) -> str:
        """Append a column per class, and return a `probabilities` pattern that matches only those."""
        prefixes = chain(["prob_"], (f"prob{number}_" for number in count(2)))
        prefix = next(text for text in prefixes if not any(name.lower().startswith(text) for name in self._names))
        for label, values in class_scores.items():
            self._names.append(f"{prefix}{label}")
            self._columns.append(convert_to_column(values))
        return prefix + "{class}"

    def build_table(self) -> pa.Table:
        """Return the table with all appended columns. Raises if their lengths differ."""
        validate_column_lengths(list(zip(self._names, self._columns, strict=True)))
        return pa.table(self._columns, names=self._names)


def _find_unused_name(candidates: Iterable[str], existing_names: Collection[str]) -> str:
    normalized_names = set(map(normalize_column_name, existing_names))
    return next(name for name in candidates if normalize_column_name(name) not in normalized_names)
