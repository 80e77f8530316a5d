"""What one row is: a test case, a count, a total, a training row, or a repeat within a cluster or fold."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from reportgen.errors import InputError, format_list, quote_shell_argument, quote_text
from reportgen.ingestion.inference.column_roles import filter_by_name, resolve_column
from reportgen.ingestion.inference.labels import LabelIndex
from reportgen.ingestion.inference.pooled_models import has_same_cases_per_value
from reportgen.ingestion.inference.weights import is_measured_weight
from reportgen.ingestion.parsing import column_names
from reportgen.ingestion.parsing.column_names import (
    EntityType,
    has_word,
    infer_entity_type,
    normalize_column_name,
    split_words,
)
from reportgen.ingestion.parsing.labels import (
    casefold_label,
    find_subtotal_labels,
    get_binary_value,
    is_integer_text,
    is_total_label,
    normalize_label,
)
from reportgen.ingestion.parsing.numbers import is_missing
from reportgen.ingestion.plan import ClusterPlan, FoldPlan
from reportgen.ingestion.sample import ColumnType, Sample, SampledColumn
from reportgen.ingestion.selection import Column, ColumnFormat, TotalsFilter
from reportgen.ingestion.tables.table import InputTable, LabelEncoding
from reportgen.settings import Settings

# The values of a column are matched against split names only up to this cardinality.
_MAX_MARKER_VALUES = 12
_SPLIT_MARKERS = column_names.TRAINING_MARKERS | column_names.HELD_OUT_MARKERS
_COUNT_PATTERN = re.compile(r"\s*(\d+|[1-9]\d{0,2}(\D\d{3})+)([.,]0*)?\s*")
# A wider table lists cases with their features, and not counts.
_MAX_COUNT_TABLE_COLUMNS = 30
# With fewer distinct values, a column named "customer" may hold customer types and not individuals.
_MIN_CLUSTERS = 30
# The minimum for a column that is named like a person's id, such as "customer_id".
_MIN_PERSON_ID_CLUSTERS = 10
_MAX_ID_CANDIDATES = 4
_NON_ID_TYPES = (ColumnType.FLOAT, ColumnType.VECTOR)

# With more folds, each is too small for its metrics to be useful.
_MAX_FOLDS = 200
# The values that caret and tidymodels write: Fold1.Rep2, Fold01, Repeat2.
_FOLD_VALUE_PATTERN = re.compile(
    r"(fold|resample|bootstrap|split|cv)[ _-]?\d+(\W?rep(eat)?[ _-]?(?P<repeat>\d+))?", re.IGNORECASE
)
_REPEAT_VALUE_PATTERN = re.compile(r"rep(eat|etition)?[ _-]?\d+", re.IGNORECASE)


def _normalize_split_name(text: str) -> str:
    """Return `text` without digits and stop words: "training" for "1_Training", and "test" for "test set"."""
    return "".join(word for word in split_words(re.sub(r"\d", " ", text)) if word not in column_names.SPLIT_STOP_WORDS)


def _is_training_flag(name: str, values: Collection[str]) -> bool:
    """Return whether the column `name` is named like is_train, and all its `values` are Boolean."""
    return normalize_column_name(name) in column_names.TRAINING_FLAG_NAMES and all(map(get_binary_value, values))


def is_split_candidate(column: SampledColumn) -> bool:
    """Return whether the sampled `column` seems to assign rows to training and test splits."""
    if len(set(column.cells)) > _MAX_MARKER_VALUES:
        return False
    values = {cell for cell in column.cells if not is_missing(cell)}
    if _is_training_flag(column.name, values):
        return True
    return sum(_normalize_split_name(value) in _SPLIT_MARKERS for value in values) > len(values) / 2


def validate_no_training_rows(table: InputTable, name: str) -> None:
    """Raise `InputError` if the split column `name` marks any selected row as training data."""
    values = sorted({normalize_label(text) for text in table.count_values(Column(name)) if not is_missing(text)})
    held_out_values = [value for value in values if _normalize_split_name(value) not in column_names.TRAINING_MARKERS]
    max_value_count = 1 if _is_training_flag(name, values) else len(held_out_values)
    if len(values) > max_value_count:
        example_value = held_out_values[0] if held_out_values and held_out_values != values else "VALUE"
        raise InputError(
            f"{table.label}: column {quote_text(name)} marks training rows ({format_list(values)}), which inflate the "
            f"metrics. Select rows with --where {quote_shell_argument(f'{name}={example_value}')}, or compare the "
            f"splits with --by {quote_shell_argument(name)}."
        )


def build_totals_filters(
    sample: Sample, truth_column: str, names: Collection[str], grand_total_columns: Collection[str]
) -> list[TotalsFilter]:
    """Return a filter for each column in `names` that marks subtotal rows.

    `grand_total_columns` are the columns in which a trailing totals row has a marker such as "Total".
    """
    filters = []
    for name in names:
        drops_bare_totals = name in grand_total_columns or _has_consistent_totals(sample[name], sample[truth_column])
        if drops_bare_totals or find_subtotal_labels(set(sample[name].cells)):
            filters.append(TotalsFilter(Column(name), drops_bare_totals))
    return filters


def _has_consistent_totals(column: SampledColumn, truth: SampledColumn) -> bool:
    """Return whether `column` has "Total" rows in which `truth` is the sum of the rows above.

    The sum distinguishes a subtotal from, for example, a customer named Total.
    """
    if not any(map(is_total_label, set(column.cells))) or truth.inferred_type is not ColumnType.INTEGER:
        return False
    subtotal = grand_total = block_row_count = 0
    for cell, true_text in zip(column.cells, truth.cells, strict=False):
        true_label = casefold_label(true_text)
        value = int(true_label) if is_integer_text(true_label) else 0
        if not is_total_label(cell):
            subtotal += value
            grand_total += value
            block_row_count += 1
        elif value == subtotal and block_row_count > 1:
            subtotal = block_row_count = 0
        elif value != grand_total or not grand_total:
            return False
    return True


def validate_no_count_column(
    sample: Sample, used_columns: Sequence[str], unused_columns: Collection[str], has_folds: bool
) -> None:
    """Raise `InputError` if one of `unused_columns` seems to hold the number of cases that each row stands for.

    `used_columns` are the truth, the model outputs and the columns that options name.
    """
    names = [
        name
        for name in unused_columns
        if not name.startswith("Unnamed: ") and normalize_column_name(name) not in column_names.PROPORTION_NAMES
    ]
    if len(names) > _MAX_COUNT_TABLE_COLUMNS or any(map(_is_row_id_name, sample)):
        return
    # A fold column makes rows distinct by design, so with one, only the name is evidence of counts.
    candidates = [
        name
        for name in names
        if (_is_count_name(name) or not (has_folds or column_names.has_id_suffix(name)))
        and _has_count_values(sample[name])
    ]
    for candidate in sorted(candidates, key=lambda name: not _is_count_name(name)):
        has_count_name = _is_count_name(candidate)
        dimension_names = [
            name for name in names if name != candidate and not _is_aggregate_column(sample[name], name in candidates)
        ]
        key_columns = [sample[name] for name in (*used_columns, *dimension_names)]
        is_only_count_name = len(names) == 1 and has_count_name and not is_measured_weight(sample[candidate])
        if is_only_count_name or _is_group_by_key(key_columns, has_count_name):
            raise InputError(
                f"{sample.label}: column {quote_text(candidate)} looks like a count of cases per row. If so, pass "
                f"--count {quote_shell_argument(candidate)} (or --weight, for sampling weights). If each row is one "
                "case, pass --count none."
            )


def _is_row_id_name(name: str) -> bool:
    """Return whether `name` denotes a row id. An index does not, since pandas also writes one for a table of counts."""
    is_row_entity = column_names.infer_entity_type(name) is column_names.EntityType.ROW
    return is_row_entity and normalize_column_name(name).endswith("id")


def _is_count_name(name: str) -> bool:
    return normalize_column_name(name) in column_names.COUNT_NAMES or has_word(name, column_names.COUNT_WORDS)


def _has_count_values(column: SampledColumn) -> bool:
    """Return whether `column` holds non-negative integers. Flags and row numbers qualify only with a count's name."""
    values = [cell for cell in column.cells if cell]
    if not values or not all(map(_COUNT_PATTERN.fullmatch, values)):
        return False
    return _is_count_name(column.name) or not (column.normalized_labels <= {"0", "1"} or _is_row_number(column))


def _is_row_number(column: SampledColumn) -> bool:
    numbers = sorted(int(label) for label in column.normalized_labels if label.isdecimal())
    return len(numbers) == len(column.cells) and numbers[-1] - numbers[0] == len(numbers) - 1


def _is_aggregate_column(column: SampledColumn, has_count_values: bool) -> bool:
    """Return whether `column` looks like a sum or mean next to the count, and not like part of the group key."""
    is_mostly_unique = has_count_values and len(column.normalized_labels) > len(column.cells) / 2
    return column.inferred_type is ColumnType.FLOAT or is_mostly_unique


def _is_group_by_key(columns: Sequence[SampledColumn], has_count_name: bool) -> bool:
    """Return whether the rows of `columns` are all distinct, although independent cases would often collide.

    `has_count_name` lowers the number of expected collisions that is required.
    """
    rows = list(zip(*(column.cells for column in columns), strict=False))
    if len(rows) < 3 or len(set(rows)) < len(rows):
        return False
    ordered_pair_count = len(rows) * (len(rows) - 1)
    expected_collisions = ordered_pair_count / 2
    for cells in zip(*rows, strict=True):
        expected_collisions *= sum(count * (count - 1) for count in Counter(cells).values()) / ordered_pair_count
    if has_count_name:
        return expected_collisions >= min(len(rows) / 20, 1)
    # Scores rarely tie, so a few distinct rows of them are no evidence.
    if any(column.inferred_type is ColumnType.FLOAT for column in columns) and expected_collisions < 3:
        return False
    return expected_collisions >= min(len(rows) / 10, 7)


def _is_clustering_disabled(sample: Sample, settings: Settings) -> bool:
    return (settings.cluster or "").lower() == "none" and settings.cluster not in sample


def find_id_candidates(sample: Sample, settings: Settings, names: Sequence[str]) -> tuple[Column, ...]:
    """Return the possible cluster ids, best first: --cluster, id-like `names` from the coarsest entity, then --id."""
    entity_types = {
        name: entity_type
        for name in names
        if sample[name].inferred_type not in _NON_ID_TYPES and (entity_type := infer_entity_type(name))
    }
    candidates = sorted(entity_types, key=entity_types.__getitem__)[:_MAX_ID_CANDIDATES]
    if settings.id:
        candidates.append(resolve_column(sample, settings.id, "id"))
    if settings.cluster and not _is_clustering_disabled(sample, settings):
        candidates.insert(0, resolve_column(sample, settings.cluster, "cluster"))
    return tuple(Column(name, ColumnFormat.ID) for name in dict.fromkeys(candidates))


def infer_case_id(sample: Sample, names: Sequence[str]) -> Column | None:
    """Return the id-like column in `names` with the most distinct values, if they exceed half of the sampled rows."""
    candidates = [
        name
        for name in names
        if (infer_entity_type(name) or column_names.split_words(name)[-1:] == ["id"])
        and sample[name].inferred_type not in _NON_ID_TYPES
    ]
    best_name = max(candidates, key=lambda name: len(sample[name].normalized_labels), default=None)
    if best_name and len(sample[best_name].normalized_labels) > len(sample[best_name].cells) / 2:
        return Column(best_name, ColumnFormat.ID)
    return None


def plan_clusters(table: InputTable, id_candidates: Sequence[Column], settings: Settings) -> ClusterPlan | None:
    """Return the clustering by --cluster or by the first of `id_candidates` with enough repeated ids, or None."""
    if _is_clustering_disabled(table.sample, settings):
        return None
    for column in id_candidates:
        id_counts = table.count_ids(column)
        cluster_plan = ClusterPlan(column, has_missing_ids=id_counts.missing_count > 0)
        if settings.cluster:
            if id_counts.distinct_count < 2:
                raise InputError(
                    f"Column {quote_text(column.name)} has fewer than two distinct values, so --cluster cannot give "
                    "a confidence interval. Specify another column, or --cluster none."
                )
            return cluster_plan
        is_person_id = infer_entity_type(column.name) is EntityType.PERSON and column_names.has_id_suffix(column.name)
        min_cluster_count = _MIN_PERSON_ID_CLUSTERS if is_person_id else _MIN_CLUSTERS
        if id_counts.duplicate_count and id_counts.distinct_count >= min_cluster_count:
            return cluster_plan
    return None


@dataclass(frozen=True)
class FoldColumns:
    """The names of the cross-validation `fold` and `repeat` columns, where present."""

    fold: str | None
    repeat: str | None

    @property
    def names(self) -> list[str]:
        """The names of the columns that are present, the repeat column first."""
        return [name for name in (self.repeat, self.fold) if name]


def find_fold_columns(sample: Sample, names: Sequence[str]) -> FoldColumns:
    """Return the fold and repeat columns among `names`, recognized by name or by values such as Fold1."""

    def find_column(known_names: frozenset[str], value_pattern: re.Pattern[str]) -> str | None:
        for name in names:
            column = sample[name]
            if column_names.normalize_column_name(name) in known_names and column.inferred_type is ColumnType.INTEGER:
                return name
            cells = column.cells
            # Testing the first cell avoids building a set for most columns.
            if cells and value_pattern.fullmatch(cells[0]) and all(map(value_pattern.fullmatch, set(cells))):
                return name
        return None

    fold = find_column(column_names.FOLD_NAMES, _FOLD_VALUE_PATTERN) or next(
        iter(filter_by_name(names, {"fold"})), None
    )
    repeat_names = column_names.REPEAT_NAMES | (column_names.POSSIBLE_REPEAT_NAMES if fold else frozenset())
    return FoldColumns(fold, find_column(repeat_names, _REPEAT_VALUE_PATTERN))


def count_repeats(
    table: InputTable, fold_columns: FoldColumns, id_candidates: Sequence[Column], truth_column: str, labels: LabelIndex
) -> float:
    """Return the mean number of times that cross-validation tested each case, from `fold_columns` or repeated ids."""
    if fold_columns.repeat:
        repeat_count = len(table.count_values(Column(fold_columns.repeat)))
        if repeat_count > 1 and has_same_cases_per_value(table, fold_columns.repeat, truth_column, labels):
            return repeat_count
    elif not fold_columns.fold:
        return 1
    for column in id_candidates:
        if infer_entity_type(column.name) in (EntityType.ROW, None) and _has_repeated_cases(
            table, column, truth_column
        ):
            id_counts = table.count_ids(column)
            return 1 + id_counts.duplicate_count / (id_counts.distinct_count + id_counts.missing_count)
    fold_values = table.count_values(Column(fold_columns.fold)) if fold_columns.fold else ()
    repeat_numbers = {match and match["repeat"] for match in map(_FOLD_VALUE_PATTERN.fullmatch, fold_values)}
    return len(repeat_numbers) or 1


def _has_repeated_cases(table: InputTable, id_column: Column, truth_column: str) -> bool:
    """Return whether `id_column` has duplicates, and each id has one true label, unlike an index reset in each fold."""
    id_counts = table.count_ids(id_column)
    return (
        id_counts.duplicate_count > 0
        and table.count_distinct_pairs(id_column, Column(truth_column)) == id_counts.distinct_count
    )


def plan_folds(table: InputTable, fold_columns: FoldColumns) -> FoldPlan | None:
    """Return the encodings of `fold_columns`, or None unless they define 2 to `_MAX_FOLDS` folds."""
    if fold_columns.fold is None:
        return None
    encodings, fold_count = [], 1
    for name in fold_columns.names:
        values = [text for text in table.count_values(Column(name)) if not is_missing(text)]
        encodings.append(LabelEncoding(Column(name), {text: code for code, text in enumerate(values)}))
        fold_count *= len(values)
    return FoldPlan(fold_columns.fold, tuple(encodings)) if 1 < fold_count <= _MAX_FOLDS else None
