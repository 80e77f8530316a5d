"""The opened inputs and their engine, and the application of a `Selection`: load, join, filter and pivot."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import narwhals as nw
import numpy as np

from reportgen.errors import InputError, OptionError, format_list, quote_text
from reportgen.ingestion.parsing.cell_error import CellError
from reportgen.ingestion.parsing.labels import casefold_label, normalize_label
from reportgen.ingestion.sample import Sample
from reportgen.ingestion.selection import (
    COMPARISON_OPERATORS,
    ROW_NUMBER,
    TRUTH_FILE_SUFFIX,
    Column,
    ColumnFormat,
    ModelPivot,
    NumberFilter,
    PaddingFilter,
    RowFilter,
    Selection,
    TotalsFilter,
    TruthJoin,
)
from reportgen.ingestion.sources.arrow import ArrowSource, convert_to_table
from reportgen.ingestion.sources.base import TempFiles
from reportgen.ingestion.sources.file_formats import open_file
from reportgen.ingestion.sources.header_detection import build_header_hints
from reportgen.ingestion.sources.partitioned import PartitionedSource
from reportgen.ingestion.sources.paths import resolve_input_files
from reportgen.ingestion.tables.duckdb_engine import DuckDBEngine
from reportgen.ingestion.tables.engine import Engine
from reportgen.ingestion.tables.frames import Frame, collect_frame, compute_aggregates
from reportgen.ingestion.tables.memory_engine import MemoryEngine
from reportgen.ingestion.tables.spark_engine import SparkEngine, SparkFrameSource, is_spark_frame
from reportgen.ingestion.tables.table import InputTable, LabelEncoding, compute_validated_range
from reportgen.settings import Settings

# The name of an in-memory input in error messages.
FRAME_LABEL = "the data"
# After the truth join, this frame column is null in the rows that have no match in the truth file.
HAS_TRUTH_MATCH = "has_truth_match"
_MAX_FULLY_SAMPLED_FILES = 20


class Inputs:
    """The predictions, any truth file, and their engine. `exit_stack` closes the engine and deletes temporary files."""

    def __init__(self, data: Any, settings: Settings, exit_stack: ExitStack) -> None:
        temp_files = TempFiles()
        exit_stack.callback(temp_files.close)
        self.prediction_dataset = _open_dataset(data, settings, temp_files)
        self.truth_dataset = _open_dataset(settings.truth_file, settings, temp_files) if settings.truth_file else None
        self.engine = _create_engine(data, self.prediction_dataset, settings, temp_files)
        exit_stack.callback(self.engine.close)
        self._table_cache: dict[Selection, InputTable] = {}

    @property
    def datasets(self) -> list[PartitionedSource]:
        """The predictions, followed by the truth file if there is one."""
        return [self.prediction_dataset, self.truth_dataset] if self.truth_dataset else [self.prediction_dataset]

    def select_table(self, selection: Selection) -> InputTable:
        """Return the rows and columns that `selection` specifies. The result is cached."""
        if selection not in self._table_cache:
            if selection.pivot:
                table = _pivot_models(self.select_table(replace(selection, pivot=None)), selection.pivot)
            else:
                table = _apply_filters(self._load_joined_table(selection), selection.filters)
            self._table_cache[selection] = table
        return self._table_cache[selection]

    def load_ids(self, prediction_column: str, truth_file_column: str) -> tuple[Frame, Frame]:
        """Return `prediction_column` and `truth_file_column` before any join, each as a frame with the column "id"."""
        left_ids, right_ids = (
            self.engine.materialize_frame(self._load_table(dataset, {Column(name, ColumnFormat.ID): "id"}).frame)
            for dataset, name in zip(self.datasets, (prediction_column, truth_file_column), strict=True)
        )
        return left_ids, right_ids

    def clear_cache(self) -> None:
        """Release the cached tables, which may be large."""
        self._table_cache.clear()

    def locate_error(self, error: CellError) -> InputError:
        """Return `error` with the file, line and text of the first invalid cell."""
        dataset = self.prediction_dataset
        if self.truth_dataset and error.column not in dataset.sample:
            dataset = self.truth_dataset
            error.column = error.column.removesuffix(TRUTH_FILE_SUFFIX)
        cell = dataset.find_cell(error.column, error.predicate)
        return error.add_location(cell.location, cell.text)

    def _load_joined_table(self, selection: Selection) -> InputTable:
        """Load `selection.columns` from the predictions and from any truth file, and join the two."""
        frame_names = {column: f"c{index}" for index, column in enumerate(selection.columns)}
        join = selection.truth_join
        if not (join and self.truth_dataset):
            return self._load_table(self.prediction_dataset, frame_names)
        if join.is_positional and isinstance(self.prediction_dataset.sources[0], SparkFrameSource):
            raise OptionError("The rows of a Spark DataFrame have no order. Join it to --truth-file with --id.")
        truth_file_names = dict(join.column_names)
        left_names, right_names = {}, {}
        for column, frame_name in frame_names.items():
            if column.name in truth_file_names:
                right_names[replace(column, name=truth_file_names[column.name])] = frame_name
            else:
                left_names[column] = frame_name
        right_names[join.right_key] = "right_key"
        left_table = self._load_table(self.prediction_dataset, left_names)
        right_table = self._load_table(self.truth_dataset, right_names)
        table = _join_truth(left_table, right_table, join)
        return replace(table, sample=join_samples(left_table.sample, right_table.sample, truth_file_names))

    def _load_table(self, dataset: PartitionedSource, frame_names: Mapping[Column, str]) -> InputTable:
        data_columns = {column: name for column, name in frame_names.items() if column != ROW_NUMBER}
        frame = self.engine.load_columns(dataset, data_columns, frame_names.get(ROW_NUMBER))
        return InputTable(dataset.sample, self.engine, frame, frame_names)


def join_samples(prediction_sample: Sample, truth_sample: Sample, truth_file_names: Mapping[str, str]) -> Sample:
    """Return `prediction_sample` plus columns of `truth_sample`. `truth_file_names` maps new to original names."""
    truth_columns = {name: replace(truth_sample[original], name=name) for name, original in truth_file_names.items()}
    return Sample(prediction_sample.label, {**prediction_sample, **truth_columns}, prediction_sample.has_header)


def _open_dataset(data: Any, settings: Settings, temp_files: TempFiles) -> PartitionedSource:
    if is_spark_frame(data):
        return PartitionedSource([SparkFrameSource(FRAME_LABEL, data)])
    column_options = [
        *(settings.truth, settings.confidence, settings.id, settings.truth_file_id, settings.date),
        *settings.score,
        *settings.predicted,
    ]
    header_hints = build_header_hints(column_options)
    sources = [
        open_file(path, settings, header_hints, temp_files, use_small_sample=index >= _MAX_FULLY_SAMPLED_FILES)
        for index, path in enumerate(resolve_input_files(data))
    ]
    return PartitionedSource(sources or [ArrowSource(FRAME_LABEL, convert_to_table(data))], settings.decimal)


def _create_engine(data: Any, dataset: PartitionedSource, settings: Settings, temp_files: TempFiles) -> Engine:
    if is_spark_frame(data):
        if settings.engine not in ("auto", "spark"):
            raise OptionError(f"A Spark DataFrame cannot be read with --engine {settings.engine}. Use --engine spark.")
        return SparkEngine(temp_files, data.sparkSession)
    if settings.engine == "spark":
        return SparkEngine(temp_files)
    exceeds_memory_limit = sum(source.relative_size for source in dataset.sources) > 1
    if settings.engine == "duckdb" or (settings.engine == "auto" and exceeds_memory_limit):
        return DuckDBEngine(temp_files)
    return MemoryEngine()


def _apply_filters(table: InputTable, filters: Sequence[RowFilter]) -> InputTable:
    """Apply `filters` to `table` in order, and count the dropped rows. Raises if a filter leaves no rows."""
    for index, row_filter in enumerate(filters):
        row_count = table.count_rows()
        filtered_table = _apply_filter(table, row_filter, f"passes_filter{index}")
        dropped_count = row_count - filtered_table.count_rows()
        if dropped_count == row_count:
            message = f"--where leaves no rows: no value matches in column {quote_text(row_filter.column.name)}"
            if not isinstance(row_filter, NumberFilter):
                values = map(normalize_label, table.count_values(row_filter.column))
                message += f", which contains {format_list(values, 10)}"
            raise InputError(f"{message}.")
        dropped_rows = table.dropped_rows
        if isinstance(row_filter, TotalsFilter):
            dropped_rows = replace(dropped_rows, totals=dropped_rows.totals + dropped_count)
        elif isinstance(row_filter, PaddingFilter):
            dropped_rows = replace(dropped_rows, padding=dropped_count)
        else:
            dropped_rows = replace(dropped_rows, filtered=dropped_rows.filtered + dropped_count)
        table = replace(filtered_table, dropped_rows=dropped_rows)
    return table


def _apply_filter(table: InputTable, row_filter: RowFilter, marker_name: str) -> InputTable:
    """Return the rows of `table` that pass `row_filter`. A text filter adds the frame column `marker_name`."""
    column = row_filter.column
    if isinstance(row_filter, PaddingFilter):
        return table.filter_rows(~table[column].is_in(row_filter.row_numbers))
    if isinstance(row_filter, NumberFilter):
        compute_validated_range(table, [column])
        value = row_filter.value
        if table.sample[column.name].is_single_precision and abs(value) < 1e38:
            value = float(np.float32(value))
        return table.filter_rows(COMPARISON_OPERATORS[row_filter.operator](table[column], value))
    passing_codes = dict.fromkeys(row_filter.filter_values(table.count_values(column)), 1)
    table = table.add_encoded_column(LabelEncoding(column, passing_codes), marker_name)
    return table.filter_rows(nw.col(marker_name) == 1)


def _join_truth(table: InputTable, truth_table: InputTable, join: TruthJoin) -> InputTable:
    """Left-join the predictions in `table` to `truth_table`. Raises on a duplicate truth id, or if no id matches."""
    key = table.frame_names[join.left_key]
    truth_frame = truth_table.frame.rename({truth_table.frame_names[join.right_key]: key})
    if join.is_positional:
        _validate_equal_row_counts(table, truth_table)
    elif duplicate_id := _find_duplicate_id(truth_frame, key):
        problem = "is an id that appears more than once. Keep one true label for each --id."
        raise _create_id_error(join.right_key.name + TRUTH_FILE_SUFFIX, duplicate_id, problem)

    marked_truth_frame = truth_frame.with_columns(nw.lit(True).alias(HAS_TRUTH_MATCH))
    joined_frame = table.engine.materialize_frame(
        table.engine.join_frames(table.frame, marked_truth_frame, key, "left")
    )
    matched_ids = joined_frame.filter(~nw.col(HAS_TRUTH_MATCH).is_null()).select(key).unique()
    matched_count = compute_aggregates(matched_ids, id_count=nw.len())["id_count"]
    if not matched_count:
        raise InputError(
            f"No --id in {table.label} ({format_list(_list_first_ids(table.frame, key, 3))}, ...) is in "
            f"{truth_table.label} ({format_list(_list_first_ids(truth_frame, key, 3))}, ...). Ids are compared as text."
        )

    joined_names = {original_name: joined_name for joined_name, original_name in join.column_names}
    truth_frame_names = {
        replace(column, name=joined_names[column.name]): frame_name
        for column, frame_name in truth_table.frame_names.items()
        if column != join.right_key
    }
    return replace(
        table.replace_frame(joined_frame),
        frame_names={**table.frame_names, **truth_frame_names},
        dropped_rows=replace(table.dropped_rows, unmatched_truth=truth_table.count_rows() - matched_count),
    )


def _validate_equal_row_counts(table: InputTable, truth_table: InputTable) -> None:
    row_count, truth_row_count = table.count_rows(), truth_table.count_rows()
    if row_count != truth_row_count:
        raise InputError(
            f"{table.label} has {row_count:,} rows and {truth_table.label} has {truth_row_count:,}, so they cannot be "
            "joined by row order. Use --id to specify a column that identifies each case in both, or --id LEFT=RIGHT "
            "if its names differ."
        )


def _pivot_models(table: InputTable, pivot: ModelPivot) -> InputTable:
    """Pivot `table` to one row for each id that all models scored."""
    key = table.frame_names[Column(pivot.id_column, ColumnFormat.ID)]
    long_frame = _encode_models_and_labels(table, pivot)
    frame_names = dict(table.frame_names)
    wide_frame = long_frame.filter(nw.col("model_index") == 0).drop("model_index")
    for model_index, model_name in enumerate(pivot.model_names):
        model_frame = long_frame.filter(nw.col("model_index") == model_index)
        if duplicate_id := _find_duplicate_id(model_frame, key):
            problem = (
                f"is an id that appears more than once for model {quote_text(model_name)}. "
                "Keep one row for each id and model."
            )
            raise _create_id_error(pivot.id_column, duplicate_id, problem)
        value_columns = {f"{table.frame_names[column]}_{model_index}": column for column in pivot.value_columns}
        frame_names |= {replace(column, model_index=model_index): name for name, column in value_columns.items()}
        values = [table[column].alias(name) for name, column in value_columns.items()]
        model_frame = model_frame.select(key, nw.col("label").alias(f"label{model_index}"), *values)
        wide_frame = table.engine.join_frames(wide_frame, model_frame, key, "inner")

    wide_table = table.replace_frame(table.engine.materialize_frame(wide_frame))
    case_count = wide_table.count_rows()
    if not case_count:
        raise InputError(
            f"{table.label}: no --id has a row for every model ({format_list(pivot.model_names)}), "
            "so there are no rows to evaluate."
        )
    _validate_consistent_labels(wide_table.frame, key, pivot)
    incomplete_row_count = table.count_rows() - case_count * len(pivot.model_names)
    dropped_rows = replace(table.dropped_rows, not_in_every_model=incomplete_row_count)
    return replace(wide_table, frame_names=frame_names, dropped_rows=dropped_rows)


def _encode_models_and_labels(table: InputTable, pivot: ModelPivot) -> Frame:
    """Return the frame of `table` with "model_index" and "label" columns, encoded case-insensitively."""
    model_column, truth_column = Column(pivot.model_column), Column(pivot.truth_column)
    model_indices = {casefold_label(name): index for index, name in enumerate(pivot.model_names)}
    model_codes = {text: model_indices[casefold_label(text)] for text in table.count_values(model_column)}
    truth_texts = table.count_values(truth_column)
    label_indices = {label: index for index, label in enumerate(dict.fromkeys(map(casefold_label, truth_texts)))}
    label_codes = {text: label_indices[casefold_label(text)] for text in truth_texts}
    table = table.add_encoded_column(LabelEncoding(model_column, model_codes), "model_index")
    return table.add_encoded_column(LabelEncoding(truth_column, label_codes), "label").frame


def _validate_consistent_labels(wide_frame: Frame, key: str, pivot: ModelPivot) -> None:
    """Raise if the models' rows for one id have different true labels."""
    mismatches = [nw.col(f"label{index}") != nw.col("label") for index in range(len(pivot.model_names))]
    conflicting_rows = wide_frame.filter(nw.any_horizontal(*mismatches, ignore_nulls=True))
    if conflicting_ids := _list_first_ids(conflicting_rows, key, 1):
        problem = (
            f"is an id whose {quote_text(pivot.truth_column)} differs between models. "
            "Use the same true label in all rows of an id."
        )
        raise _create_id_error(pivot.id_column, conflicting_ids[0], problem)


def _find_duplicate_id(frame: Frame, key: str) -> str | None:
    id_counts = frame.select(key).drop_nulls().group_by(key).agg(row_count=nw.len())
    return next(iter(_list_first_ids(id_counts.filter(nw.col("row_count") > 1), key, 1)), None)


def _list_first_ids(frame: Frame, key: str, max_count: int) -> list[str]:
    """Return up to `max_count` non-null values of the column `key`, in sorted order."""
    return list(collect_frame(frame.select(key).drop_nulls().sort(key).head(max_count))[key].to_list())


def _create_id_error(column_name: str, invalid_id: str, problem: str) -> CellError:
    spellings = (invalid_id, f"{invalid_id}.0")
    return CellError.from_text_predicate(column_name, lambda text: text.strip() in spellings, problem)
