"""Selects the columns to load, the truth file join and the row filters, from the sample alone."""

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from datetime import date

from reportgen.errors import AmbiguousInputError, OptionError, format_list, quote_text
from reportgen.ingestion.inference import groups, pooled_models, row_validation, weights
from reportgen.ingestion.inference.class_columns import guess_class_columns
from reportgen.ingestion.inference.column_roles import (
    ColumnRoles,
    find_only_data_column,
    infer_column_roles,
    infer_truth_column,
    resolve_column,
)
from reportgen.ingestion.inference.encoded_truth import find_encoded_truth_candidates
from reportgen.ingestion.parsing import column_names
from reportgen.ingestion.parsing.column_names import normalize_column_name
from reportgen.ingestion.parsing.dates import has_time_directive
from reportgen.ingestion.parsing.numbers import POINT_FORMAT
from reportgen.ingestion.sample import ColumnType, Sample
from reportgen.ingestion.schema import AMOUNT, COUNT, WEIGHT
from reportgen.ingestion.selection import (
    ROW_NUMBER,
    TRUTH_FILE_SUFFIX,
    Column,
    ColumnFormat,
    DateFilter,
    NumberFilter,
    RowFilter,
    Selection,
    TruthJoin,
    ValueFilter,
    make_number_column,
    make_vector_columns,
)
from reportgen.ingestion.tables.inputs import join_samples
from reportgen.settings import Settings

_OPTION_COLUMN_FORMATS = {
    COUNT: ColumnFormat.NUMBER,
    WEIGHT: ColumnFormat.NUMBER,
    AMOUNT: ColumnFormat.NUMBER,
    "date": ColumnFormat.DAY,
    "id": ColumnFormat.ID,
    "model_column": ColumnFormat.TEXT,
}
_WHERE_PATTERN = re.compile(r"(.+?)\s*(!=|==?|<=?|>=?)(.*)", re.DOTALL)


@dataclass(frozen=True)
class ColumnChoices:
    """The columns chosen for each purpose, and the `selection` that loads all of them."""

    roles: ColumnRoles
    # Keyed by the option names in `_OPTION_COLUMN_FORMATS`.
    option_columns: dict[str, Column]
    # For each --by value, its column, or the columns that it crosses.
    group_columns: tuple[tuple[str, ...], ...]
    # Columns that may identify a row's train/test split, model or entity. The planner checks them on all rows.
    split_candidates: tuple[str, ...]
    model_candidates: tuple[str, ...]
    id_candidates: tuple[Column, ...]
    # Columns that are named like a weight, if --weight is not given.
    weight_candidates: tuple[str, ...]
    # Columns that may contain the true labels in the encoding that the model predicts.
    encoded_truth_candidates: tuple[str, ...]
    fold_columns: row_validation.FoldColumns
    case_id: Column | None
    slice_columns: tuple[Column, ...]
    example_columns: tuple[Column, ...]
    selection: Selection


def select_columns(
    prediction_sample: Sample,
    truth_sample: Sample | None,
    settings: Settings,
    grand_total_columns: Collection[str] = (),
) -> ColumnChoices:
    """Return the columns to load from `prediction_sample` and, if there is a truth file, `truth_sample`.

    `grand_total_columns` are the columns in which a trailing totals row has a marker such as "Total".
    """
    prediction_names = list(prediction_sample)
    sample, join, only_output = prediction_sample, None, None
    if truth_sample is None:
        truth_column = infer_truth_column(prediction_sample, settings, prediction_names)
    else:
        truth_column, join = _plan_truth_join(prediction_sample, truth_sample, settings)
        sample = join_samples(prediction_sample, truth_sample, dict(join.column_names))
        only_output = find_only_data_column(prediction_sample, join.left_key.name)
    roles = infer_column_roles(sample, settings, truth_column, prediction_names, only_output)
    option_columns = _resolve_option_columns(sample, prediction_sample, settings)
    if join and not join.is_positional:
        option_columns["id"] = join.left_key
    where_filters = _parse_where_filters(sample, settings)
    group_columns = tuple(groups.resolve_group_columns(sample, option_value) for option_value in settings.by)
    group_names = [name for crossed_names in group_columns for name in crossed_names]

    role_names = {truth_column, *roles.predicted, *roles.scores}
    totals_candidates = [
        name
        for name in prediction_names
        if name not in role_names and sample[name].inferred_type is not ColumnType.FLOAT
    ]
    totals_filters = row_validation.build_totals_filters(sample, truth_column, totals_candidates, grand_total_columns)
    filters = (*totals_filters, *where_filters)

    reserved_names = {column.name for option, column in option_columns.items() if option != "id" or settings.id}
    reserved_names.update(settings.argument_columns)
    unassigned_names = [name for name in sample if name not in role_names and name not in reserved_names]
    fold_columns = row_validation.find_fold_columns(sample, unassigned_names)
    if "id" in option_columns and option_columns["id"].name in fold_columns.names:
        del option_columns["id"]
    id_candidates = row_validation.find_id_candidates(
        sample, settings, [name for name in unassigned_names if name not in (*group_names, *fold_columns.names)]
    )

    # A column that the user filters or groups by is exempt from the checks for training rows and pooled models.
    exempt_names = {*role_names, *group_names, *fold_columns.names}
    exempt_names.update(column.name for column in option_columns.values())
    exempt_names.update(
        row_filter.column.name
        for row_filter in where_filters
        if isinstance(row_filter, ValueFilter) and row_filter.keeps_matches
    )
    checked_names = [name for name in sample if name not in exempt_names]
    split_candidates = tuple(name for name in checked_names if row_validation.is_split_candidate(sample[name]))
    model_candidates: tuple[str, ...] = ()
    if not settings.model_column:
        model_candidates = tuple(name for name in checked_names if pooled_models.is_model_candidate(sample[name]))

    case_id = None
    if settings.history:
        case_id = option_columns.get("id") or row_validation.infer_case_id(sample, unassigned_names)
    score_columns = _guess_score_columns(sample, settings, roles)
    weight_candidates = weights.find_weight_candidates(sample, settings, unassigned_names)
    encoded_truth_candidates = find_encoded_truth_candidates(sample, settings, roles, unassigned_names)
    example_columns = tuple(Column(resolve_column(sample, name, "show")) for name in settings.show)
    slice_columns: tuple[Column, ...] = ()
    if settings.weak_spots:
        # The error rate may depend on the --amount column, so it is a feature too.
        amount_names = [option_columns[AMOUNT].name] if AMOUNT in option_columns else []
        non_feature_names = {*fold_columns.names, *(column.name for column in score_columns)}
        feature_names = [name for name in (*unassigned_names, *amount_names) if name not in non_feature_names]
        slice_columns = groups.select_slice_columns(sample, settings, feature_names)

    columns = [
        *slice_columns,
        *example_columns,
        *([case_id] if case_id else []),
        *map(Column, (truth_column, *roles.predicted, *split_candidates, *model_candidates, *fold_columns.names)),
        *id_candidates,
        *map(Column, encoded_truth_candidates),
        *(Column(name) for name in weight_candidates if weights.needs_all_rows(sample[name])),
        *(row_filter.column for row_filter in filters),
        *option_columns.values(),
        *(column for name in group_names for column in groups.list_grouping_formats(sample[name])),
        *score_columns,
    ]
    if settings.model_column or settings.weak_spots or settings.examples or (join and join.is_positional):
        columns.append(ROW_NUMBER)
    return ColumnChoices(
        roles=roles,
        option_columns=option_columns,
        group_columns=group_columns,
        split_candidates=split_candidates,
        model_candidates=model_candidates,
        id_candidates=id_candidates,
        weight_candidates=weight_candidates,
        encoded_truth_candidates=encoded_truth_candidates,
        fold_columns=fold_columns,
        case_id=case_id,
        slice_columns=slice_columns,
        example_columns=example_columns,
        selection=Selection(tuple(dict.fromkeys(columns)), join, filters),
    )


def _plan_truth_join(prediction_sample: Sample, truth_sample: Sample, settings: Settings) -> tuple[str, TruthJoin]:
    """Return the name of the truth column after the join, and the join of the two files, by id or by position."""
    left_key = right_key = ROW_NUMBER
    id_name = settings.id or find_shared_id(prediction_sample, truth_sample)
    if id_name and not settings.is_joined_by_position:
        left_key = Column(resolve_column(prediction_sample, id_name, "id"), ColumnFormat.ID)
        right_key = Column(_resolve_truth_file_id(truth_sample, id_name, settings.truth_file_id), ColumnFormat.ID)
    only_column = None if settings.truth else find_only_data_column(truth_sample, right_key.name)
    truth_column = only_column or infer_truth_column(truth_sample, settings, list(truth_sample))
    if truth_column == right_key.name:
        raise OptionError(f"--truth and --id cannot be the same column, {quote_text(truth_column)}.")
    joined_names = {
        name: name + TRUTH_FILE_SUFFIX if name in prediction_sample else name
        for name in truth_sample
        if name != right_key.name
    }
    name_pairs = tuple((joined_name, original_name) for original_name, joined_name in joined_names.items())
    return joined_names[truth_column], TruthJoin(left_key, right_key, name_pairs)


def _resolve_truth_file_id(truth_sample: Sample, left_name: str, right_name: str | None) -> str:
    """Return the id column of `truth_sample` for --id `left_name`=`right_name`. The two are equal by default."""
    try:
        return resolve_column(truth_sample, right_name or left_name, "id")
    except AmbiguousInputError as error:
        choices = [f"{left_name}={name}" for name in error.choices]
        message = f"{error} To name the id column of each file, use --id LEFT=RIGHT: {format_list(choices, 3)}."
        raise AmbiguousInputError(message, "id", choices) from None


def find_shared_id(prediction_sample: Sample, truth_sample: Sample) -> str | None:
    """Return the best join key among the columns of both samples, or None if rows must be joined by position."""
    if not (prediction_sample.has_header and truth_sample.has_header):
        return None
    truth_file_columns = {
        normalize_column_name(name): truth_sample[name] for name in truth_sample if not name.startswith("Unnamed: ")
    }
    shared_columns = {
        name: truth_file_columns[normalize_column_name(name)]
        for name in prediction_sample
        if normalize_column_name(name) in truth_file_columns and not column_names.is_outcome_name(name)
    }
    unique_names = [
        name for name, column in shared_columns.items() if len(column.normalized_labels) == len(column.cells)
    ]
    id_names = [
        name
        for name in shared_columns
        if column_names.split_words(name)[-1:] == ["id"] or normalize_column_name(name) in column_names.ID_NAMES
    ]
    candidates = (
        [name for name in id_names if name in unique_names]
        or [name for name in unique_names if prediction_sample[name].inferred_type is not ColumnType.FLOAT]
        or id_names
    )
    return candidates[0] if candidates else None


def _resolve_option_columns(sample: Sample, prediction_sample: Sample, settings: Settings) -> dict[str, Column]:
    """Return the column of each given option in `_OPTION_COLUMN_FORMATS`. "id" defaults to a column named id."""
    formats = _OPTION_COLUMN_FORMATS | {"date": _get_date_column_format(settings)}
    requested_names = {option: name for option in formats if (name := getattr(settings, option))}
    if requested_names.get(COUNT, "").lower() == "none" and requested_names[COUNT] not in sample:
        del requested_names[COUNT]
    option_columns = {
        option: Column(resolve_column(sample, name, option), formats[option])
        for option, name in requested_names.items()
    }
    id_names = [
        name
        for name in prediction_sample
        if normalize_column_name(name) in column_names.ID_NAMES and name not in settings.argument_columns
    ]
    if id_names and "id" not in option_columns and COUNT not in option_columns:
        option_columns["id"] = Column(id_names[0], ColumnFormat.ID)
    return option_columns


def _get_date_column_format(settings: Settings) -> ColumnFormat:
    """Return the format for a date column: the time of day is stripped, unless --date-format parses it."""
    return ColumnFormat.TEXT if has_time_directive(settings.date_format) else ColumnFormat.DAY


def _guess_score_columns(sample: Sample, settings: Settings, roles: ColumnRoles) -> list[Column]:
    """Return the likely score columns, before the classes are known. A missed one costs a second pass over the file."""
    names = list(roles.scores)
    if settings.confidence:
        names.append(resolve_column(sample, settings.confidence, "confidence"))
    elif settings.probabilities in sample:
        names.append(str(settings.probabilities))
    elif not settings.score:
        names += guess_class_columns(sample, roles.unused, roles.truth)
    columns: list[Column] = []
    for name in names:
        columns += make_vector_columns(name, sample[name].vector_size) or [make_number_column(name)]
    return columns


def _parse_where_filters(sample: Sample, settings: Settings) -> tuple[RowFilter, ...]:
    """Return the row filters of --where. Values for one column are combined with OR, and filters with AND."""
    values_by_filter: dict[tuple[str, bool], list[str]] = defaultdict(list)
    comparison_filters: list[RowFilter] = []
    for condition in settings.where:
        match = _WHERE_PATTERN.fullmatch(condition.replace("≥", ">=").replace("≤", "<="))
        if not match:
            raise OptionError(
                f"--where must have a form such as split=test, region!=North or age>=18, not {quote_text(condition)}."
            )
        name = resolve_column(sample, match[1].strip(), "where")
        operator, value = match[2], match[3].strip().strip("'\"")
        if operator[0] in "<>":
            comparison_filters.append(_build_comparison_filter(sample, settings, name, operator, value))
        else:
            values_by_filter[name, operator != "!="].append(value)
    value_filters = [
        ValueFilter(Column(name), keeps_matches, tuple(values))
        for (name, keeps_matches), values in values_by_filter.items()
    ]
    return (*value_filters, *comparison_filters)


def _build_comparison_filter(sample: Sample, settings: Settings, name: str, operator: str, value: str) -> RowFilter:
    """Return the filter that compares column `name` with `value`, which is an ISO date or a number."""
    if re.fullmatch(r"\d{4}-\d\d-\d\d", value):
        try:
            day = date.fromisoformat(value)
        except ValueError:
            raise OptionError(f"--where: {quote_text(value)} is not a valid date.") from None
        return DateFilter(Column(name, _get_date_column_format(settings)), operator, day, settings.date_format)
    if not POINT_FORMAT.can_parse(value) or sample[name].inferred_type in (ColumnType.TEXT, ColumnType.VECTOR):
        raise OptionError(
            f"--where cannot compare column {quote_text(name)} with {quote_text(value)}. Compare a numeric column "
            "with a number, or a date column with a date such as 2026-01-31."
        )
    return NumberFilter(make_number_column(name), operator, POINT_FORMAT.parse_cells([value])[0] or 0.0)
