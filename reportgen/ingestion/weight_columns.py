"""Adds the --count, --weight and --amount columns, validated in the rows that are evaluated."""

import narwhals as nw

from reportgen.errors import InputError
from reportgen.ingestion import limits
from reportgen.ingestion.parsing.cell_error import CellError
from reportgen.ingestion.plan import ReadPlan
from reportgen.ingestion.schema import AMOUNT, COUNT, TRUTH, WEIGHT
from reportgen.ingestion.selection import ROW_NUMBER, make_number_column
from reportgen.ingestion.sources.partitioned import PartitionedSource
from reportgen.ingestion.tables.frames import collect_frame, count_true
from reportgen.ingestion.tables.inputs import Inputs
from reportgen.ingestion.tables.table import InputTable
from reportgen.settings import MAX_NUMBER

_WEIGHT_REQUIREMENTS = {
    COUNT: "a non-negative integer (--count). For fractional weights, use --weight",
    WEIGHT: f"a valid --weight: 0, or a number from {limits.MIN_WEIGHT} to {limits.MAX_WEIGHT:.0e}",
    AMOUNT: "a valid --amount: each positive case requires a non-negative number",
}


class MissingRowNumbersError(Exception):
    """A weight is invalid, and the plan must be executed again with `ROW_NUMBER` to locate it."""


def add_weight_columns(table: InputTable, plan: ReadPlan, inputs: Inputs, is_usable: nw.Expr) -> InputTable:
    """Add the count, weight and amount columns that `plan` has, and drop the rows with a zero count or weight."""
    required_rows = {COUNT: is_usable, WEIGHT: is_usable, AMOUNT: is_usable & (nw.col(TRUTH) == 1)}
    weights = {}
    for role, is_required in required_rows.items():
        if role in plan.roles:
            _validate_weight(table, plan, inputs, role, is_required)
            weights[role] = (
                nw.when(is_required).then(table[make_number_column(plan.roles[role])]).otherwise(nw.lit(0.0))
            )
    if plan.repeat_count > 1:
        weights[COUNT] = weights.get(COUNT, nw.lit(1.0)) / plan.repeat_count
    if not weights:
        return table
    table = table.add_columns(**weights)
    if nonzero_conditions := [nw.col(role) > 0 for role in weights if role != AMOUNT]:
        table = table.filter_rows(nw.all_horizontal(*nonzero_conditions, ignore_nulls=False))
        if not table.count_rows():
            raise InputError(f"{table.label} has no rows with a --count or --weight above 0.")
    return table


def _validate_weight(table: InputTable, plan: ReadPlan, inputs: Inputs, role: str, is_required: nw.Expr) -> None:
    """Raise `CellError` for the first row in which `is_required` is true and the column for `role` is invalid."""
    column_name = plan.roles[role]
    value = table[make_number_column(column_name)]
    is_invalid = is_required & (value.is_null() | _is_invalid_weight(role, value).fill_null(False))
    if not table.compute_aggregates(invalid_count=count_true(is_invalid))["invalid_count"]:
        return
    if ROW_NUMBER not in table.frame_names:
        raise MissingRowNumbersError
    first_row = collect_frame(table.frame.filter(is_invalid).sort(table.frame_names[ROW_NUMBER]).head(1))
    row = {column: first_row[name].item() for column, name in table.frame_names.items() if name in first_row.columns}
    row_index, number, join = row[ROW_NUMBER], row[make_number_column(column_name)], plan.selection.truth_join
    if join and inputs.truth_dataset and not join.is_positional and column_name in dict(join.column_names):
        row_index = _find_id_index(inputs.truth_dataset, join.right_key.name, row[join.left_key])
    if number is None:
        problem = f"is empty, but must be {_WEIGHT_REQUIREMENTS[role]}."
    elif abs(number) > MAX_NUMBER:
        problem = f"is not a valid finite number. It must be {_WEIGHT_REQUIREMENTS[role]}."
    else:
        problem = f"is not {_WEIGHT_REQUIREMENTS[role]}."
    raise CellError.from_row_index(column_name, row_index, problem)


def _find_id_index(dataset: PartitionedSource, column_name: str, case_id: str) -> int:
    """Return the index of the row of `dataset` that has `case_id` in `column_name`, or -1 if there is none."""
    partitions = zip(dataset.sources, dataset.column_name_maps, strict=True)
    texts = (text for source, name_map in partitions for _, text in source.iterate_cells(name_map[column_name]))
    return next((index for index, text in enumerate(texts) if text.strip() in (case_id, f"{case_id}.0")), -1)


def _is_invalid_weight(role: str, value: nw.Expr) -> nw.Expr:
    """Return the condition that `value` is invalid for `role`."""
    is_out_of_range = (value < 0) | (value > limits.MAX_WEIGHT)
    if role == COUNT:
        return is_out_of_range | (value.clip(0, limits.MAX_WEIGHT) % 1 != 0)
    if role == WEIGHT:
        return is_out_of_range | ((value > 0) & (value < limits.MIN_WEIGHT))
    return is_out_of_range
