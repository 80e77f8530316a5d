"""Finds the copies of rows that a distributed sampler or data loader adds to fill the last batch."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import narwhals as nw

from reportgen.ingestion.inference.model_columns import ModelColumns
from reportgen.ingestion.parsing.column_names import EntityType, has_word, infer_entity_type
from reportgen.ingestion.sample import ColumnType
from reportgen.ingestion.selection import ROW_NUMBER, Column, ColumnFormat, PaddingFilter, Selection
from reportgen.ingestion.tables.frames import collect_frame
from reportgen.ingestion.tables.inputs import Inputs
from reportgen.ingestion.tables.table import InputTable
from reportgen.settings import Settings

# Padding is less than one batch over all devices.
_MAX_PADDING_ROWS = 4096
_MAX_COMPARED_COLUMNS = 50
# The score of one case differs slightly between devices and batches.
_SCORE_TOLERANCE = 1e-4
# Columns that describe the inference run, and so differ between copies of one case.
_RUN_METADATA_WORDS = frozenset(["unnamed", "rank", "batch", "gpu", "shard", "worker", "process", "latency"])


def add_padding_filter(
    inputs: Inputs, selection: Selection, id_candidates: Sequence[Column], model: ModelColumns, settings: Settings
) -> Selection:
    """Return `selection` with a filter for padding, if one of `id_candidates` repeats only in a few identical rows."""
    if selection.pivot or settings.cluster or settings.count or settings.weight:
        return selection
    table = inputs.select_table(selection)
    score_columns = [column for column in model.columns if column.format is ColumnFormat.NUMBER]
    has_scores = any(table.sample[column.name].inferred_type is not ColumnType.INTEGER for column in score_columns)
    # Two visits of a person often agree in every column, and so do two items of an order that have no scores.
    case_types = {EntityType.ROW, None, *([EntityType.OBJECT] if has_scores else [])}
    id_column = next(
        (column for column in reversed(id_candidates) if infer_entity_type(column.name) in case_types), None
    )
    if id_column is None:
        return selection
    id_counts = table.count_ids(id_column)
    if not 0 < id_counts.duplicate_count <= min(_MAX_PADDING_ROWS, id_counts.distinct_count / 2):
        return selection

    loaded_names = {column.name for column in selection.columns}
    other_names = [name for name in table.sample if name not in loaded_names][:_MAX_COMPARED_COLUMNS]
    numbered_columns = tuple(dict.fromkeys([*selection.columns, ROW_NUMBER]))
    other_columns = [Column(name) for name in other_names if not has_word(name, _RUN_METADATA_WORDS)]
    wide_table = inputs.select_table(replace(selection, columns=(*numbered_columns, *other_columns)))
    if row_numbers := _find_copied_rows(wide_table, id_column, score_columns):
        padding_filter = PaddingFilter(ROW_NUMBER, row_numbers)
        return replace(selection, columns=numbered_columns, filters=(*selection.filters, padding_filter))
    return selection


def _find_copied_rows(table: InputTable, id_column: Column, score_columns: Sequence[Column]) -> tuple[int, ...]:
    """Return the numbers of the rows that repeat an id in `id_column`, or () unless each equals that id's first row."""
    id_name, row_name = table.frame_names[id_column], table.frame_names[ROW_NUMBER]
    id_counts = table.frame.select(id_name).drop_nulls().group_by(id_name).agg(row_count=nw.len())
    repeated_ids = collect_frame(id_counts.filter(nw.col("row_count") > 1))[id_name].to_list()
    rows = collect_frame(table.frame.filter(table[id_column].is_in(repeated_ids))).sort(row_name).rows(named=True)
    score_names = {table.frame_names[column] for column in score_columns}
    compared_names = [name for column, name in table.frame_names.items() if column != ROW_NUMBER]

    def is_equal(name: str, first: Any, second: Any) -> bool:
        if name in score_names and None not in (first, second):
            return math.isclose(first, second, rel_tol=_SCORE_TOLERANCE)
        return bool(first == second)

    first_rows: dict[str, dict[str, Any]] = {}
    row_numbers = []
    for row in rows:
        first_row = first_rows.setdefault(row[id_name], row)
        if first_row is not row:
            if not all(is_equal(name, first_row[name], row[name]) for name in compared_names):
                return ()
            row_numbers.append(row[row_name])
    return tuple(row_numbers)
