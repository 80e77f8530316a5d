"""Plans the subgroups of --by, and the features that --weak-spots searches for high-error slices."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise, product

import narwhals as nw
import numpy as np
import pandas as pd

from reportgen.errors import OptionError, format_list, quote_text
from reportgen.ingestion.inference.column_roles import filter_by_name, resolve_column
from reportgen.ingestion.parsing import column_names
from reportgen.ingestion.parsing.cell_error import CellError
from reportgen.ingestion.parsing.column_names import normalize_column_name
from reportgen.ingestion.parsing.labels import normalize_label
from reportgen.ingestion.parsing.numbers import is_missing, is_number
from reportgen.ingestion.plan import Grouping, GroupProduct, NumericBins, SliceFeature
from reportgen.ingestion.sample import ColumnType, Sample, SampledColumn
from reportgen.ingestion.selection import Column, ColumnFormat, make_number_column
from reportgen.ingestion.tables.frames import compute_approximate_quantiles
from reportgen.ingestion.tables.table import InputTable, LabelEncoding
from reportgen.settings import MAX_NUMBER, Settings

EMPTY_GROUP_LABEL = "(empty)"
# A numeric --by column with more distinct values is split into `BIN_COUNT` quantile bins.
MAX_UNBINNED_VALUES = 12
BIN_COUNT = 5
MAX_CROSSED_GROUPS = 1_000_000

MAX_SLICE_FEATURES = 200
# A numeric slice feature with at most this many distinct values is categorical.
_MAX_NUMERIC_CATEGORIES = 3
_HIGH_CARDINALITY = 25
_MAX_CATEGORY_LENGTH = 80
_MAX_HINT_COLUMNS = 50
_MODEL_OUTPUT_WORDS = (
    column_names.PREDICTION_WORDS
    | column_names.PROBABILITY_WORDS
    | column_names.LOGIT_WORDS
    | column_names.CONFIDENCE_NAMES
)


def _is_numeric_column(column: SampledColumn) -> bool:
    """Return whether `column` holds numbers, and no zero-padded codes such as 007."""
    values = {cell.strip() for cell in column.cells if not is_missing(cell)}
    return bool(values) and all(is_number(text) and not (text[0] == "0" and text[1:2].isdigit()) for text in values)


def list_grouping_formats(column: SampledColumn) -> list[Column]:
    """Return the formats in which to load the --by `column`: both text and number if it may or may not need bins."""
    text_column, number_column = Column(column.name), make_number_column(column.name)
    if not _is_numeric_column(column):
        return [text_column]
    needs_bins = len(set(column.cells)) > MAX_UNBINNED_VALUES + 1
    return [number_column] if needs_bins else [number_column, text_column]


def resolve_group_columns(sample: Sample, requested: str) -> tuple[str, ...]:
    """Return the column that the --by value `requested` names, or the columns that it crosses, as in race+sex."""
    parts = [] if requested in sample else [part.strip() for part in requested.split("+")]
    is_crossed = len(parts) > 1 and all(parts) and not filter_by_name(sample, {normalize_column_name(requested)})
    return tuple(dict.fromkeys(resolve_column(sample, name, "by") for name in (parts if is_crossed else [requested])))


def plan_grouping(table: InputTable, names: Sequence[str]) -> Grouping:
    """Return the grouping by the columns `names`. Several columns give the Cartesian product of their groups."""
    groupings = tuple(_plan_column_grouping(table, name) for name in names)
    if len(groupings) == 1:
        return groupings[0]
    crossed_name = "+".join(names)
    group_count = math.prod(len(grouping.labels) for grouping in groupings)
    if group_count > MAX_CROSSED_GROUPS:
        raise OptionError(
            f"--by {quote_text(crossed_name)} produces {group_count:,} groups; the limit is {MAX_CROSSED_GROUPS:,}. "
            "Cross fewer columns."
        )
    labels = tuple(map(" + ".join, product(*(grouping.labels for grouping in groupings))))
    return Grouping(crossed_name, GroupProduct(groupings), labels)


def set_reference_groups(groupings: Sequence[Grouping], references: Sequence[str]) -> tuple[Grouping, ...]:
    """Return `groupings` with the reference groups in `references`, the COLUMN=GROUP values of --reference."""
    groupings_by_name = {grouping.name: grouping for grouping in groupings}
    for reference in references:
        column_name, equals_sign, requested_label = reference.partition("=")
        normalized_name = normalize_column_name(column_name)
        matches = [grouping for grouping in groupings if normalize_column_name(grouping.name) == normalized_name]
        if not (matches and equals_sign):
            raise OptionError(
                f"--reference {quote_text(reference)} must be a --by column and one of its groups, as in race=White."
            )
        grouping, requested_key = matches[0], _normalize_group_label(requested_label)
        label = next((label for label in grouping.labels if _normalize_group_label(label) == requested_key), None)
        if label is None:
            raise OptionError(
                f"--reference: {quote_text(grouping.name)} has no group {quote_text(requested_label)}. "
                f"Its groups are {format_list(grouping.labels)}."
            )
        groupings_by_name[grouping.name] = replace(grouping, reference=label)
    return tuple(groupings_by_name.values())


def _normalize_group_label(label: str) -> str:
    return "".join(normalize_label(label).casefold().split())


def _plan_column_grouping(table: InputTable, name: str) -> Grouping:
    """Return the grouping by column `name`: quantile bins if it has many numbers, else one group per value."""
    formats = list_grouping_formats(table.sample[name])
    is_numeric = make_number_column(name) in formats
    if Column(name) not in formats or (
        is_numeric and len(table.count_values(Column(name)).keys() - {""}) > MAX_UNBINNED_VALUES
    ):
        return _plan_quantile_bins(table, name)
    encoding, labels = _encode_categories(table, name, is_numeric)
    return Grouping(name, encoding, labels, is_ordered=is_numeric)


def _encode_categories(table: InputTable, name: str, is_numeric: bool) -> tuple[LabelEncoding, tuple[str, ...]]:
    """Return the encoding and category labels of column `name`, sorted by value if `is_numeric`, else by count."""
    value_counts = table.count_values(Column(name))
    # The most frequent spelling of a category is first, so it becomes the label.
    values = sorted(value_counts, key=value_counts.__getitem__, reverse=True)
    if is_numeric:
        numbers = dict(zip(values, table.sample[name].number_format.parse_cells(values), strict=True))
        values.sort(key=lambda text: math.inf if (number := numbers[text]) is None else number)
    value_index = pd.Index(values, dtype=str)
    spellings = value_index.map(normalize_label) if is_numeric else value_index.str.normalize("NFC").str.strip()
    spellings = spellings.where(spellings != "", EMPTY_GROUP_LABEL)
    codes, _ = pd.factorize(spellings.str.normalize("NFKC").str.lower())
    _, first_indices = np.unique(codes, return_index=True)
    encoding = LabelEncoding(Column(name), dict(zip(values, codes.tolist(), strict=True)))
    return encoding, tuple(spellings[first_indices].tolist())


def _plan_quantile_bins(table: InputTable, name: str) -> Grouping:
    column = make_number_column(name)
    valid_values = nw.when(table[column].abs() <= MAX_NUMBER).then(table[column])
    if table.compute_aggregates(minimum=valid_values.min())["minimum"] is None:
        return Grouping(name, NumericBins(column, ()), ("", EMPTY_GROUP_LABEL), is_ordered=True)
    minimum, *quantiles, maximum = compute_approximate_quantiles(table.frame, valid_values, BIN_COUNT)
    bin_widths = [upper - lower for lower, upper in pairwise([minimum, *quantiles, maximum])]
    rounded_edges = {
        _round_bin_edge(quantile, min(adjacent_widths))
        for quantile, adjacent_widths in zip(quantiles, pairwise(bin_widths), strict=True)
    }
    edges = sorted(rounded_edges) or [maximum]
    edge_texts = [f"{edge:,.12g}" for edge in edges]
    labels = (
        f"under {edge_texts[0]}",
        *(f"{lower} to under {upper}" for lower, upper in pairwise(edge_texts)),
        f"{edge_texts[-1]} or more",
        EMPTY_GROUP_LABEL,
    )
    return Grouping(name, NumericBins(column, tuple(edges)), labels, is_ordered=True)


def _round_bin_edge(edge: float, bin_width: float) -> float:
    """Round `edge` to a precision that suits `bin_width`, so that it is readable and discloses no row's exact value."""
    exponent = math.ceil(math.log10(bin_width))
    return round(edge, 2 - exponent if bin_width < 10**exponent / 3 else 1 - exponent)


def select_slice_columns(sample: Sample, settings: Settings, names: Sequence[str]) -> tuple[Column, ...]:
    """Return the columns among `names` that --weak-spots searches, without those in --skip."""
    skipped_names = {resolve_column(sample, name, "skip") for name in settings.skip}
    columns = tuple(_iterate_slice_columns(sample, [name for name in names if name not in skipped_names]))
    if len(columns) > MAX_SLICE_FEATURES:
        raise OptionError(
            f"--weak-spots searches at most {MAX_SLICE_FEATURES} columns, but there are {len(columns):,}. "
            "Exclude some with --skip."
        )
    return columns


def has_slice_candidates(sample: Sample, names: Sequence[str]) -> bool:
    """Return whether --weak-spots could search any of the first `_MAX_HINT_COLUMNS` columns in `names`."""
    return any(_iterate_slice_columns(sample, names[:_MAX_HINT_COLUMNS]))


def plan_slice_feature(table: InputTable, column: Column) -> SliceFeature:
    """Return the slice feature for `column`: numeric if it is loaded as numbers, else categorical."""
    if column.format is ColumnFormat.NUMBER:
        return SliceFeature(column.name, column)
    encoding, labels = _encode_categories(table, column.name, is_numeric=False)
    return SliceFeature(column.name, column, encoding, labels)


def _iterate_slice_columns(sample: Sample, names: Sequence[str]) -> Iterator[Column]:
    """Yield the columns in `names` that look like input features, and not like model outputs, ids or free text."""
    for name in names:
        column, words = sample[name], column_names.split_words(name)
        cardinality = len(column.normalized_labels)
        if column.inferred_type in (ColumnType.EMPTY, ColumnType.VECTOR) or _MODEL_OUTPUT_WORDS.intersection(words):
            continue
        if cardinality > _HIGH_CARDINALITY and (column_names.infer_entity_type(name) or words[-1:] == ["id"]):
            continue
        if _is_numeric_column(column) and cardinality > _MAX_NUMERIC_CATEGORIES:
            if _is_numeric_feature(sample, column):
                yield make_number_column(name)
        elif (
            cardinality <= max(_HIGH_CARDINALITY, len(column.cells) / 2)
            and max(map(len, column.cells)) <= _MAX_CATEGORY_LENGTH
        ):
            yield Column(name)


def _is_numeric_feature(sample: Sample, column: SampledColumn) -> bool:
    """Return whether the numeric `column` is parsable, and is neither a row number nor another model's score."""
    try:
        first_numbers = sample.parse_first_numbers([column.name], 60)[column.name]
    except CellError:
        return False
    values = [value for value in first_numbers if value is not None]
    has_score_name = column_names.has_word(column.name, column_names.SCORE_WORDS | {"model"})
    if has_score_name and all(0 <= value <= 1 for value in values):
        return False
    is_increasing = all(current > previous for previous, current in pairwise(values))
    return not (column.inferred_type is ColumnType.INTEGER and is_increasing)
