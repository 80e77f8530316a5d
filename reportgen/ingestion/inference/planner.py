"""Builds the `ReadPlan`: selects columns from the sample, then validates and encodes the selected rows."""

from collections.abc import Sequence
from dataclasses import replace

from reportgen.errors import InputError, OptionError, quote_text
from reportgen.ingestion.inference import groups, pooled_models, row_validation, score_meanings, weights
from reportgen.ingestion.inference.class_columns import extract_class_name
from reportgen.ingestion.inference.column_roles import ColumnRoles
from reportgen.ingestion.inference.column_selection import ColumnChoices, find_shared_id, select_columns
from reportgen.ingestion.inference.encoded_truth import validate_truth_encoding
from reportgen.ingestion.inference.join_keys import infer_join_keys, is_row_index
from reportgen.ingestion.inference.label_validation import validate_discrete_columns, validate_labels
from reportgen.ingestion.inference.labels import LabelIndex, build_label_index
from reportgen.ingestion.inference.missing_label_validation import validate_missing_true_labels
from reportgen.ingestion.inference.model_columns import ModelColumns, find_model_columns, validate_perfect_predictions
from reportgen.ingestion.inference.padding import add_padding_filter
from reportgen.ingestion.inference.placeholders import PlaceholderDetector
from reportgen.ingestion.inference.task_planners import BinaryPlanner, MulticlassPlanner, infer_positive_class
from reportgen.ingestion.parsing import column_names
from reportgen.ingestion.parsing.cell_error import CellError
from reportgen.ingestion.parsing.dates import parse_dates
from reportgen.ingestion.parsing.labels import canonicalize_label, casefold_label, get_binary_value, normalize_label
from reportgen.ingestion.parsing.numbers import MISSING_MARKERS
from reportgen.ingestion.plan import DatePlan, InputNotes, ReadPlan
from reportgen.ingestion.sample import Sample
from reportgen.ingestion.schema import AMOUNT, TRUTH
from reportgen.ingestion.selection import ROW_NUMBER, Column, ModelPivot, make_vector_columns
from reportgen.ingestion.tables.inputs import Inputs
from reportgen.ingestion.tables.table import InputTable, LabelEncoding
from reportgen.ingestion.task_plan import Task
from reportgen.settings import MAX_MODELS, Settings

_BINARY_ONLY_OPTIONS = (
    *("threshold", "lower_is_positive", "beta", "min_recall", "min_precision", "capacity"),
    *("cost_false_alarm", "cost_action", "prevalence", "volume"),
)


def build_read_plan(inputs: Inputs, settings: Settings) -> ReadPlan:
    """Return the plan for reading `inputs` under `settings`, or raise an error if the input is invalid or ambiguous."""
    choices = _select_input_columns(inputs, settings)
    truth_column = choices.roles.truth
    table = inputs.select_table(choices.selection)
    for name in choices.split_candidates:
        row_validation.validate_no_training_rows(table, name)
    _validate_truth_is_not_total(inputs, truth_column)
    for name in choices.encoded_truth_candidates:
        validate_truth_encoding(table, choices.roles, name)

    roles = _drop_unrelated_predicted_column(table, settings, choices.roles)
    labels = _index_labels(table, roles, settings)
    models = find_model_columns(table.sample, settings, roles, labels)
    labels = _add_score_only_classes(labels, models)
    validate_labels(table, labels, truth_column, roles.predicted, set(models[0].class_scores))

    for name in choices.model_candidates:
        pooled_models.validate_single_model(table, name, truth_column, labels, choices.id_candidates)
    if len(models) == 1:
        models = [_add_source_score(inputs, settings, choices, labels, models[0])]
    used_columns = _list_used_columns(choices, models)
    unused_columns = [name for name in roles.unused if name not in used_columns]
    weights.validate_no_sampling_weights(table, choices.weight_candidates)
    if not (settings.count or settings.weight):
        has_folds = bool(choices.fold_columns.names)
        count_candidates = [
            name for name in unused_columns if not (settings.is_unweighted and column_names.is_weight_name(name))
        ]
        row_validation.validate_no_count_column(table.sample, used_columns, count_candidates, has_folds)

    model_output_columns = [column for model in models for column in _list_columns_to_load(table.sample, model)]
    selected_columns = tuple(dict.fromkeys([*choices.selection.columns, *model_output_columns]))
    selection = replace(choices.selection, columns=selected_columns)
    if len(models) == 1:
        validate_perfect_predictions(inputs.select_table(selection), settings, roles, models[0], labels)
    if settings.model_column:
        pivot = _plan_model_pivot(inputs.select_table(selection), choices, models[0])
        selection = replace(selection, pivot=pivot)
        models = [models[0].bind_pivoted_model(name, index) for index, name in enumerate(pivot.model_names)]

    selection = add_padding_filter(inputs, selection, choices.id_candidates, models[0], settings)
    table = inputs.select_table(selection)
    repeat_count = row_validation.count_repeats(
        table, choices.fold_columns, choices.id_candidates, truth_column, labels
    )
    cluster_plan = row_validation.plan_clusters(table, choices.id_candidates, settings)
    if cluster_plan and cluster_plan.has_missing_ids and ROW_NUMBER not in selection.columns:
        selection = replace(selection, columns=(*selection.columns, ROW_NUMBER))
    truth_encoding, task = _plan_task(table, settings, labels, truth_column, models)
    fold_plan = row_validation.plan_folds(table, choices.fold_columns)
    task = PlaceholderDetector(table, settings, truth_encoding, fold_plan).mark_placeholders(task)
    groupings = [groups.plan_grouping(table, names) for names in choices.group_columns]
    date_column = choices.option_columns.get("date")
    model_output_names = {column.name for model in models for column in model.columns}
    return ReadPlan(
        selection=selection,
        roles={TRUTH: truth_column} | {option: column.name for option, column in choices.option_columns.items()},
        truth=truth_encoding,
        task=task,
        groupings=groups.set_reference_groups(groupings, settings.reference),
        date_plan=_plan_dates(table, date_column, settings) if date_column else None,
        counts_missing_as_wrong=settings.unanswered == "wrong",
        notes=InputNotes(
            merged_labels=labels.merged_labels,
            is_joined_by_position=selection.truth_join is not None and selection.truth_join.is_positional,
            unused_weight_column=_find_unused_weight(table.sample, choices.weight_candidates, used_columns),
            has_slice_candidates=groups.has_slice_candidates(table.sample, unused_columns),
        ),
        cluster_plan=cluster_plan,
        fold_plan=fold_plan,
        repeat_count=repeat_count,
        case_id=choices.case_id,
        slice_features=tuple(
            groups.plan_slice_feature(table, column)
            for column in choices.slice_columns
            if column.name not in model_output_names
        ),
        example_columns=choices.example_columns,
    )


def _select_input_columns(inputs: Inputs, settings: Settings) -> ColumnChoices:
    predictions, truth = inputs.prediction_dataset, inputs.truth_dataset
    if truth and not (settings.id or settings.is_joined_by_position):
        shared_id = find_shared_id(predictions.sample, truth.sample)
        # A join on each file's own row index is a join by row order.
        if (shared_id is None or is_row_index(predictions.sample[shared_id])) and (
            join_keys := infer_join_keys(inputs, settings)
        ):
            settings = replace(settings, id=join_keys[0], truth_file_id=join_keys[1])
    grand_total_columns = {name for source in predictions.sources for row in source.totals_rows for name in row}
    return select_columns(predictions.sample, truth.sample if truth else None, settings, grand_total_columns)


def _validate_truth_is_not_total(inputs: Inputs, truth_column: str) -> None:
    """Raise `InputError` if a trailing totals row has its marker, such as "Total", in `truth_column`."""
    totals_rows = (row for dataset in inputs.datasets for source in dataset.sources for row in source.totals_rows)
    for row in totals_rows:
        if cell := row.get(truth_column):
            raise InputError(
                f"{cell.location}: {quote_text(cell.text)} in column {quote_text(truth_column)} looks like a totals "
                "row, not a class. Remove that row."
            )


def _drop_unrelated_predicted_column(table: InputTable, settings: Settings, roles: ColumnRoles) -> ColumnRoles:
    """Return `roles` without an inferred predicted column whose labels are not the truth's, if --score is given.

    Such a column is the output of a different model.
    """
    if not settings.score or settings.predicted or not roles.predicted or settings.rename_label:
        return roles

    def collect_labels(name: str) -> set[str]:
        values = table.count_values(Column(name))
        return {get_binary_value(text) or canonicalize_label(text) for text in values} - MISSING_MARKERS

    true_labels, predicted_labels = collect_labels(roles.truth), collect_labels(roles.predicted[0])
    has_extra_labels = len(true_labels | predicted_labels) > max(len(true_labels), 2)
    return replace(roles, predicted=()) if has_extra_labels else roles


def _index_labels(table: InputTable, roles: ColumnRoles, settings: Settings) -> LabelIndex:
    """Return the classes of the truth and predicted columns in `roles`."""
    validate_discrete_columns(table, roles.truth, roles.predicted)
    value_counts = {name: table.count_values(Column(name)) for name in (roles.truth, *roles.predicted)}
    labels = build_label_index(value_counts, table.sample, settings)
    if not labels.true_counts:
        raise InputError(f"{table.label} has no rows with a true label in column {quote_text(roles.truth)} (--truth).")
    validate_missing_true_labels(table, labels, roles.truth, roles.predicted)
    return labels


def _add_score_only_classes(labels: LabelIndex, models: Sequence[ModelColumns]) -> LabelIndex:
    """Return `labels` plus the classes that have a score column in `models` but occur in no row."""
    score_columns = {key: column for model in models for key, column in model.class_scores.items()}
    new_classes = {
        key: extract_class_name(column.name, key, labels)
        for key, column in score_columns.items()
        if key not in labels.class_names
    }
    return labels.add_classes(new_classes)


def _add_source_score(
    inputs: Inputs, settings: Settings, choices: ColumnChoices, labels: LabelIndex, model: ModelColumns
) -> ModelColumns:
    """Return `model` with an unused column as its score, if it has only binary labels that a threshold on it gives."""
    if model.predicted is None or len(labels.class_names) != 2:
        return model
    table = inputs.select_table(choices.selection)
    used_columns = _list_used_columns(choices, [model])
    unused_columns = [name for name in choices.roles.unused if name not in used_columns]
    candidates = score_meanings.find_raw_score_candidates(table.sample, model, unused_columns)
    if not (candidates and (positive_class := infer_positive_class(labels, settings.positive, None))):
        return model
    columns = tuple(dict.fromkeys([*choices.selection.columns, *candidates]))
    table = inputs.select_table(replace(choices.selection, columns=columns))
    planner = BinaryPlanner(table, settings, labels, choices.roles.truth, positive_class[0])
    sign = -1 if settings.lower_is_positive else 1
    score = score_meanings.find_source_score(table, candidates, planner.build_encoding(model.predicted), sign)
    return replace(model, score=score) if score else model


def _list_used_columns(choices: ColumnChoices, models: Sequence[ModelColumns]) -> list[str]:
    """Return the names of the truth, model output, filter and option columns, except that of --amount."""
    names = [
        choices.roles.truth,
        *(column.name for model in models for column in model.columns),
        *(row_filter.column.name for row_filter in choices.selection.filters),
        *(name for crossed_names in choices.group_columns for name in crossed_names),
        *(column.name for option, column in choices.option_columns.items() if option != AMOUNT),
    ]
    return list(dict.fromkeys(names))


def _list_columns_to_load(sample: Sample, model: ModelColumns) -> list[Column]:
    """Return the columns of `model`, and all elements of any vector column among them."""
    vector_names = {column.name for column in model.columns if column.item_index is not None}
    elements = [element for name in vector_names for element in make_vector_columns(name, sample[name].vector_size)]
    return [*elements, *model.columns]


def _find_unused_weight(sample: Sample, candidates: Sequence[str], used_columns: Sequence[str]) -> str | None:
    """Return the first of the weight `candidates` that is not in `used_columns` and is not constant."""
    return next(
        (name for name in candidates if name not in used_columns and len(sample[name].normalized_labels) > 1), None
    )


def _plan_model_pivot(table: InputTable, choices: ColumnChoices, model: ModelColumns) -> ModelPivot:
    """Return the long-to-wide pivot that gives each model in --model-column its copy of the columns of `model`."""
    column = choices.option_columns["model_column"]
    names_by_key = {casefold_label(text): normalize_label(text) for text in table.list_values_in_row_order(column)}
    model_names = tuple(names_by_key.values())
    if "" in model_names:
        problem = "is empty, but --model-column requires a model name in every row."
        raise CellError.from_text_predicate(column.name, lambda text: not text.strip(), problem)
    if len(model_names) > MAX_MODELS:
        raise InputError(
            f"--model-column contains {len(model_names):,} models; the limit is {MAX_MODELS}. "
            "Select fewer with --where."
        )
    id_column = choices.option_columns["id"].name
    return ModelPivot(column.name, id_column, choices.roles.truth, model_names, tuple(model.columns))


def _plan_task(
    table: InputTable, settings: Settings, labels: LabelIndex, truth_column: str, models: Sequence[ModelColumns]
) -> tuple[LabelEncoding, Task]:
    """Choose the binary or the multiclass task, and return the encoding of `truth_column` and the task plan."""
    planner: BinaryPlanner | MulticlassPlanner
    if positive_class := infer_positive_class(labels, settings.positive, models[0].score_class):
        positive_key, fallback_name = positive_class
        labels = labels.add_classes({positive_key: fallback_name})
        planner = BinaryPlanner(table, settings, labels, truth_column, positive_key)
    elif binary_only_flags := _list_binary_only_flags(settings):
        raise OptionError(
            f"{binary_only_flags[0]} requires two classes, but there are {len(labels.class_names):,}. "
            "Select one with --positive."
        )
    else:
        planner = MulticlassPlanner(table, settings, labels, truth_column)
    task = planner.plan_task(models)
    return planner.build_encoding(Column(truth_column)), task


def _list_binary_only_flags(settings: Settings) -> list[str]:
    """Return the flags in `settings` that would have no effect on a multiclass task."""
    flags = settings.get_given_flags(*_BINARY_ONLY_OPTIONS)
    return [*flags, "--checked alerts"] if settings.checked == "alerts" else flags


def _plan_dates(table: InputTable, column: Column, settings: Settings) -> DatePlan:
    dates = parse_dates(column.name, table.count_values(column), settings.date_format)
    return DatePlan(column, dates, settings.period, int(settings.outcome_delay or 0))
