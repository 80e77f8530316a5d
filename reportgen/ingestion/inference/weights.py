"""Detects a column of sampling weights that no option names, and tells it from a measurement such as body weight."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean

from reportgen.errors import AmbiguousInputError, quote_shell_argument, quote_text
from reportgen.ingestion.parsing import column_names
from reportgen.ingestion.parsing.numbers import POINT_FORMAT, infer_number_format
from reportgen.ingestion.sample import ColumnType, Sample, SampledColumn
from reportgen.ingestion.selection import Column
from reportgen.ingestion.tables.table import InputTable
from reportgen.settings import Settings

# A stratified sample has one weight per stratum. The limit is higher if one stratum has the weight 1.
_MAX_STRATA = 4
_MAX_STRATA_WITH_UNIT_WEIGHT = 12
_MIN_ROWS_PER_STRATUM = 10
# Normalized weights have a mean of 1.
_NORMALIZED_MEAN_TOLERANCE = 0.02
_MIN_MEASUREMENT_ROWS = 20
_MAX_MEASUREMENT_RATIO = 20


def find_weight_candidates(sample: Sample, settings: Settings, names: Iterable[str]) -> tuple[str, ...]:
    """Return the non-text columns in `names` that are named like a weight, or none if --weight is given."""
    if settings.weight or settings.is_unweighted:
        return ()
    return tuple(
        name
        for name in names
        if column_names.is_weight_name(name) and sample[name].inferred_type not in (ColumnType.TEXT, ColumnType.VECTOR)
    )


def needs_all_rows(column: SampledColumn) -> bool:
    """Return whether the sample of `column` has so few values that the file may be sorted by stratum."""
    return len(column.normalized_labels) <= _MAX_STRATA_WITH_UNIT_WEIGHT


def validate_no_sampling_weights(table: InputTable, candidates: Sequence[str]) -> None:
    """Raise `AmbiguousInputError` if one of the columns `candidates` holds unequal sampling weights.

    They are not applied by default, because the class weights used in training have the same names.
    """
    for name in candidates:
        column = table.sample[name]
        cell_counts = table.count_values(Column(name)) if needs_all_rows(column) else Counter(column.cells)
        row_counts = _parse_value_counts(cell_counts)
        if len(row_counts) < 2 or min(row_counts) < 0:
            continue
        if column_names.is_sampling_weight_name(name) or _has_sampling_weight_values(row_counts):
            raise AmbiguousInputError(
                f"{table.sample.label}: column {quote_text(name)} looks like a sampling weight. To apply it, pass "
                f"--weight {quote_shell_argument(name)}. If all rows count equally, pass --weight none.",
                "weight",
                [name, "none"],
            )


def is_measured_weight(column: SampledColumn) -> bool:
    """Return whether `column` is named like a weight, and has many values in a narrow range, as body weights do."""
    if not column_names.is_weight_name(column.name) or len(column.cells) < _MIN_MEASUREMENT_ROWS:
        return False
    values = _parse_value_counts(Counter(column.cells))
    return len(values) > _MAX_STRATA_WITH_UNIT_WEIGHT and min(values) > max(max(values) / _MAX_MEASUREMENT_RATIO, 1)


def _parse_value_counts(cell_counts: Mapping[str, int]) -> Counter[float]:
    """Return the row count of each number in `cell_counts`, without the cells that are not numbers."""
    row_counts = Counter[float]()
    # `SampledColumn.number_format` raises for an ambiguous separator, which an unused column must not cause.
    number_format = infer_number_format(list(cell_counts)) or POINT_FORMAT
    cells = [cell for cell in cell_counts if number_format.can_parse(cell)]
    for cell, value in zip(cells, number_format.parse_cells(cells), strict=True):
        if value is not None:
            row_counts[value] += cell_counts[cell]
    return row_counts


def _has_sampling_weight_values(row_counts: Counter[float]) -> bool:
    """Return whether the values in `row_counts` are one per stratum, or are normalized to a mean of 1."""
    # A column of 0 and 1 is a flag.
    if row_counts.keys() == {0, 1}:
        return False
    max_strata = _MAX_STRATA_WITH_UNIT_WEIGHT if min(row_counts) == 1 else _MAX_STRATA
    if len(row_counts) <= min(max_strata, row_counts.total() / _MIN_ROWS_PER_STRATUM):
        return True
    return abs(fmean(row_counts, list(row_counts.values())) - 1) <= _NORMALIZED_MEAN_TOLERANCE
