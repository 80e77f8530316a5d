"""Loading predictions: opening the input, planning how to read it, and executing the ReadPlan."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import narwhals as nw
import pyarrow as pa

from reportgen.errors import InputError, quote_text
from reportgen.ingestion import limits, schema
from reportgen.ingestion.calendar import Calendar, add_day_column, build_table_calendar, mark_immature_rows
from reportgen.ingestion.inference.planner import build_read_plan
from reportgen.ingestion.inference.unscored_labels import resolve_unscored_labels
from reportgen.ingestion.parsing.cell_error import CellError
from reportgen.ingestion.plan import ClusterPlan, DatePlan, GroupProduct, NumericBins, ReadPlan
from reportgen.ingestion.predictions import ClusterSummary, Predictions, Provenance
from reportgen.ingestion.schema import COUNT, TRUTH
from reportgen.ingestion.selection import ROW_NUMBER, Column, ColumnFormat, make_number_column
from reportgen.ingestion.sources.partitioned import compute_checksum
from reportgen.ingestion.tables.frames import Frame, count_true, hash_integer
from reportgen.ingestion.tables.inputs import HAS_TRUTH_MATCH, Inputs
from reportgen.ingestion.tables.table import MISSING_CODE, InputTable, LabelEncoding
from reportgen.ingestion.task_plan import Task, is_prediction_missing
from reportgen.ingestion.weight_columns import MissingRowNumbersError, add_weight_columns
from reportgen.settings import MAX_NUMBER, Settings

# With an untyped literal, Arrow would first cast the whole column to int64.
_IS_UNLABELED = nw.col(TRUTH) == nw.lit(MISSING_CODE, nw.Int8)
_HAS_PREDICTION = nw.col("has_prediction")
_IS_MATURE = nw.col("is_mature")
_IS_USABLE = nw.col("is_usable")


@contextmanager
def load_predictions(data: Any, settings: Settings) -> Iterator[Predictions]:
    """Yield the `Predictions` in `data`. On exit, the engine stops and temporary files are deleted."""
    with ExitStack() as exit_stack:
        inputs = Inputs(data, settings, exit_stack)
        try:
            predictions = _build_predictions(inputs, settings)
            inputs.clear_cache()
            pa.default_memory_pool().release_unused()
            yield predictions
        except CellError as error:
            raise inputs.locate_error(error) from None
        except inputs.engine.error_types as error:
            raise InputError(
                f"The {inputs.engine.name} engine failed to process {inputs.prediction_dataset.display_name}: "
                f"{quote_text(error, 300)}"
            ) from error


def _build_predictions(inputs: Inputs, settings: Settings) -> Predictions:
    plan = build_read_plan(inputs, settings)
    predictions = execute_plan(plan, inputs)
    # Checked only after rows were excluded, so that complete input needs no extra pass.
    if "no_prediction" in predictions.provenance.excluded_row_counts:
        resolved_plan = resolve_unscored_labels(inputs.select_table(plan.selection), plan, settings)
        if resolved_plan is not plan:
            plan, predictions = resolved_plan, execute_plan(resolved_plan, inputs)
    has_missing_predictions = "no_prediction" in predictions.provenance.excluded_row_counts
    # With several models a row is excluded for all of them, so the missing rate has no trend per model.
    tracks_missing_rate = settings.date and len(plan.task.models) == 1
    if has_missing_predictions and (settings.require or tracks_missing_rate):
        strict_predictions = execute_plan(replace(plan, counts_missing_as_wrong=True), inputs)
        return replace(predictions, including_missing_predictions=strict_predictions)
    return predictions


class _CaseCounts(NamedTuple):
    """The numbers of mature and immature cases, and of the mature cases that are excluded, by reason."""

    mature: int
    immature: int
    excluded: dict[str, int]


def execute_plan(plan: ReadPlan, inputs: Inputs) -> Predictions:
    """Apply `plan` to `inputs`, and return the rows to evaluate with their provenance."""
    selected_table = inputs.select_table(plan.selection)
    table, task, missing_as_wrong_count = _add_prediction_columns(selected_table, plan)
    table = _add_metadata_columns(table, plan)
    unfiltered_table, immature_count = _mark_usable_rows(table, plan.date_plan)
    case_counts = _count_cases(unfiltered_table, immature_count)
    provenance = _build_provenance(plan, inputs, selected_table, case_counts, missing_as_wrong_count)

    try:
        table = add_weight_columns(unfiltered_table, plan, inputs, _IS_USABLE)
    except MissingRowNumbersError:
        selection = replace(plan.selection, columns=(*plan.selection.columns, ROW_NUMBER))
        return execute_plan(replace(plan, selection=selection), inputs)
    if immature_count or any(case_counts.excluded.values()):
        table = table.filter_rows(_IS_USABLE)

    calendar = None
    if plan.date_plan:
        calendar = build_table_calendar(table, plan.date_plan)
        table = add_day_column(table, plan.date_plan, calendar)

    unlabeled_frame = predicted_frame = None
    if immature_count or case_counts.excluded["no_truth"] or case_counts.excluded["no_partner"]:
        unlabeled_frame, predicted_frame = _build_unlabeled_frames(unfiltered_table, plan, calendar)

    if plan.cluster_plan:
        table, cluster_count = _add_jackknife_groups(table, plan.cluster_plan)
        provenance = replace(provenance, cluster=ClusterSummary(plan.cluster_plan.column.name, cluster_count))

    frame = _select_schema_columns(table)
    if plan.cluster_plan or any(map(schema.is_class_score_column, frame.columns)):
        frame = table.engine.materialize_frame(frame)
    return Predictions(
        frame=frame,
        engine=table.engine,
        task=task,
        groupings=plan.groupings,
        calendar=calendar,
        fold_plan=plan.fold_plan,
        provenance=provenance,
        compute_checksum=partial(compute_checksum, [dataset.paths for dataset in inputs.datasets]),
        unlabeled_frame=unlabeled_frame,
        predicted_frame=predicted_frame,
        slice_features=plan.slice_features,
        example_column_names=tuple(column.name for column in plan.example_columns),
    )


def _add_prediction_columns(table: InputTable, plan: ReadPlan) -> tuple[InputTable, Task, int]:
    """Add the truth, each model's columns and `has_prediction` to `table`.

    Also returns the resulting task, and the number of missing predictions that were replaced by wrong ones.
    """
    task = plan.task
    table = table.add_encoded_column(plan.truth, TRUTH)
    for model_index in range(len(task.models)):
        table = task.models[model_index].add_columns(table, model_index)
    missing_conditions = [is_prediction_missing(table, model_index) for model_index in range(len(task.models))]
    missing_as_wrong_count = 0
    if plan.counts_missing_as_wrong:
        is_any_missing = nw.any_horizontal(*missing_conditions, ignore_nulls=True)
        missing_as_wrong_count = _count_matching_rows(table, ~_IS_UNLABELED & is_any_missing)
        if missing_as_wrong_count:
            table, task = task.fill_missing_predictions(table)
            missing_conditions = []
    has_prediction = ~nw.any_horizontal(nw.lit(False), *missing_conditions, ignore_nulls=True)
    return table.add_columns(has_prediction=has_prediction), task, missing_as_wrong_count


def _add_metadata_columns(table: InputTable, plan: ReadPlan) -> InputTable:
    """Add the group, fold, example, slice feature, case id and row index columns that `plan` requests."""
    for index, grouping in enumerate(plan.groupings):
        table = _add_group_column(table, grouping.encoding, schema.get_group_column(index))
    for index, encoding in enumerate(plan.fold_plan.encodings if plan.fold_plan else ()):
        table = table.add_encoded_column(encoding, schema.get_fold_column(index))
    columns = {schema.get_example_column(index): table[column] for index, column in enumerate(plan.example_columns)}
    for index, feature in enumerate(plan.slice_features):
        name = schema.get_slice_feature_column(index)
        if feature.encoding:
            table = table.add_encoded_column(feature.encoding, name)
        else:
            value = table[feature.column]
            columns[name] = nw.when(value.abs() <= MAX_NUMBER).then(value)
    for name, column in ((schema.CASE_ID, plan.case_id), (schema.ROW_INDEX, ROW_NUMBER)):
        if column and column in table.frame_names:
            columns[name] = table[column]
    return table.add_columns(**columns) if columns else table


def _add_group_column(table: InputTable, encoding: LabelEncoding | NumericBins | GroupProduct, name: str) -> InputTable:
    """Add the column `name`, with each row's group code under `encoding`."""
    match encoding:
        case LabelEncoding():
            return table.add_encoded_column(encoding, name)
        case NumericBins(column, edges):
            value = table[column]
            bin_index = nw.sum_horizontal(nw.lit(0), *((value >= edge).cast(nw.Int32) for edge in edges))
            # Unparsable text, such as "unknown", goes into the bin for missing values.
            group_code = nw.when(value.abs() <= MAX_NUMBER).then(bin_index).otherwise(nw.lit(len(edges) + 1))
            return table.add_columns(**{name: group_code.cast(nw.Int32)})
        case GroupProduct(groupings):
            combined_code = nw.lit(0)
            for index, grouping in enumerate(groupings):
                factor_name = f"{name}_factor{index}"
                table = _add_group_column(table, grouping.encoding, factor_name)
                combined_code = combined_code * len(grouping.labels) + nw.col(factor_name).cast(nw.Int32)
            return table.add_columns(**{name: combined_code})


def _mark_usable_rows(table: InputTable, date_plan: DatePlan | None) -> tuple[InputTable, int]:
    """Return `table` with the `is_mature` and `is_usable` columns, and the number of immature rows."""
    is_mature, immature_count = nw.lit(True), 0
    if date_plan and date_plan.outcome_delay:
        table, is_immature = mark_immature_rows(table, date_plan)
        is_mature, immature_count = ~is_immature, _count_matching_rows(table, is_immature)
    table = table.add_columns(is_mature=is_mature)
    return table.add_columns(is_usable=_IS_MATURE & _HAS_PREDICTION & ~_IS_UNLABELED), immature_count


def _count_matching_rows(table: InputTable, condition: nw.Expr) -> int:
    return int(table.compute_aggregates(row_count=count_true(condition))["row_count"] or 0)


def _count_cases(table: InputTable, immature_count: int) -> _CaseCounts:
    """Count the mature cases in `table` and the reasons for excluding them. Raises if no case is usable."""
    is_unlabeled = _IS_MATURE & _IS_UNLABELED
    aggregates = {
        "mature": count_true(_IS_MATURE),
        "unusable": count_true(_IS_MATURE & ~_IS_USABLE),
        "unlabeled": count_true(is_unlabeled),
    }
    if HAS_TRUTH_MATCH in table.frame.columns:
        aggregates["unmatched"] = count_true(is_unlabeled & nw.col(HAS_TRUTH_MATCH).is_null())
    counts = table.compute_aggregates(**aggregates)
    if counts["unusable"] == counts["mature"]:
        raise InputError(
            f"{table.label} has no rows with both a true label and a prediction. Check --truth and --score."
        )
    unmatched_count = counts.get("unmatched", 0)
    excluded_counts = {
        "no_partner": unmatched_count,
        "no_truth": counts["unlabeled"] - unmatched_count,
        "no_prediction": counts["unusable"] - counts["unlabeled"],
    }
    return _CaseCounts(counts["mature"], immature_count, excluded_counts)


def _build_provenance(
    plan: ReadPlan, inputs: Inputs, selected_table: InputTable, case_counts: _CaseCounts, missing_as_wrong_count: int
) -> Provenance:
    pivot, dropped_rows = plan.selection.pivot, selected_table.dropped_rows
    rows_per_case = len(pivot.model_names) if pivot else 1
    selected_row_count = (case_counts.mature + case_counts.immature) * rows_per_case
    excluded_row_counts = {reason: count * rows_per_case for reason, count in case_counts.excluded.items()}
    excluded_row_counts["not_in_every_model"] = dropped_rows.not_in_every_model
    excluded_row_counts["duplicate"] = dropped_rows.padding
    parsed_totals_count = sum(len(source.totals_rows) for dataset in inputs.datasets for source in dataset.sources)
    duplicate_id_count = 0
    if "id" in plan.roles and not pivot and plan.repeat_count == 1:
        duplicate_id_count = selected_table.count_ids(Column(plan.roles["id"], ColumnFormat.ID)).duplicate_count
    return Provenance(
        source=" + ".join(dataset.display_name for dataset in inputs.datasets if dataset.paths) or None,
        engine=selected_table.engine.name,
        columns=dict(plan.roles),
        rows_read=selected_row_count + dropped_rows.not_in_every_model + dropped_rows.padding + dropped_rows.filtered,
        rows_used=(case_counts.mature - sum(case_counts.excluded.values())) * rows_per_case,
        notes=plan.notes,
        rows_filtered=dropped_rows.filtered,
        excluded_row_counts={reason: count for reason, count in excluded_row_counts.items() if count},
        unmatched_truth_count=dropped_rows.unmatched_truth,
        totals_row_count=dropped_rows.totals + parsed_totals_count,
        duplicate_id_count=duplicate_id_count,
        missing_as_wrong_count=missing_as_wrong_count,
        repeat_count=plan.repeat_count,
        immature_row_count=case_counts.immature * rows_per_case,
    )


def _build_unlabeled_frames(table: InputTable, plan: ReadPlan, calendar: Calendar | None) -> tuple[Frame, Frame]:
    """Return `Predictions.unlabeled_frame` and `Predictions.predicted_frame` from the unfiltered `table`."""
    if COUNT in plan.roles:
        # Counts are validated only in the evaluated rows.
        count = table[make_number_column(plan.roles[COUNT])]
        table = table.add_columns(**{COUNT: nw.when(count.is_between(0, limits.MAX_WEIGHT)).then(count).fill_null(0)})
    if plan.date_plan and calendar:
        table = add_day_column(table, plan.date_plan, calendar)
    table = table.filter_rows(_HAS_PREDICTION)
    unlabeled_table = table.filter_rows(_IS_MATURE & _IS_UNLABELED)
    mature_truth = nw.when(_IS_MATURE).then(nw.col(TRUTH)).otherwise(nw.lit(MISSING_CODE))
    return _select_schema_columns(unlabeled_table), _select_schema_columns(table.add_columns(**{TRUTH: mature_truth}))


def _add_jackknife_groups(table: InputTable, cluster_plan: ClusterPlan) -> tuple[InputTable, int]:
    """Return `table` with each cluster's index and jackknife group, and the number of clusters.

    The assignment is the same on every engine. A row without an id is a cluster of one.
    """
    id_counts = table.count_ids(cluster_plan.column)
    cluster_count = id_counts.distinct_count + id_counts.missing_count
    frame = table.engine.add_dense_rank(table.frame, table.frame_names[cluster_plan.column], "rank")
    cluster_index = nw.col("rank")
    if cluster_plan.has_missing_ids:
        cluster_index = nw.coalesce(cluster_index, table[ROW_NUMBER] + id_counts.distinct_count)
    frame = frame.with_columns(cluster_index.cast(nw.Int64).alias(schema.CLUSTER_INDEX))
    if cluster_count > schema.JACKKNIFE_GROUP_COUNT or id_counts.missing_count:
        # Id order may correlate with the label or the site, so round-robin groups would understate the variance.
        cluster_index = hash_integer(cluster_index)
    group = (cluster_index % schema.JACKKNIFE_GROUP_COUNT).cast(nw.Int8)
    return table.replace_frame(frame.with_columns(group.alias(schema.JACKKNIFE_GROUP))), cluster_count


def _select_schema_columns(table: InputTable) -> Frame:
    return table.frame.select([name for name in table.frame.columns if schema.is_schema_column(name)])
