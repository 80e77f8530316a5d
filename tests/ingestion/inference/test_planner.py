"""The `ReadPlan` is an immutable value that is built separately from its execution."""

import dataclasses
from contextlib import ExitStack

import narwhals as nw
import pytest

from reportgen.ingestion.inference.column_selection import select_columns
from reportgen.ingestion.inference.planner import build_read_plan
from reportgen.ingestion.plan import NumericBins
from reportgen.ingestion.sample import Sample, SampledColumn
from reportgen.ingestion.selection import Column, Selection, make_number_column
from reportgen.ingestion.tables.inputs import Inputs
from reportgen.ingestion.tables.table import LabelEncoding
from reportgen.ingestion.task_plan import MulticlassTask, ScoreTarget
from reportgen.settings import Settings


def build_plan(columns, **options):
    settings = Settings.from_options(options)
    with ExitStack() as exit_stack:
        return build_read_plan(Inputs(columns, settings, exit_stack), settings)


def test_columns_are_selected_from_the_sample_alone():
    columns = {"note": ["a", "b"], "Actual": ["1", "0"], "proba": ["0.9", "0.2"], "age": ["30", "40"]}
    sample = Sample("a table", {name: SampledColumn(name, cells) for name, cells in columns.items()})
    assert select_columns(sample, None, Settings()).selection == Selection(
        (Column("Actual"), make_number_column("proba"))
    )


def test_plan_has_the_label_encoding_and_score_target():
    plan = build_plan({"truth": ["Yes", "no", "NA", "yes "], "prob_no": [0.1, 0.8, 0.5, 0.3]})
    assert plan.truth == LabelEncoding(Column("truth"), {"Yes": 1, "yes ": 1, "no": 0})
    score = plan.task.models[0].score
    assert (plan.task.positive, score.target, score.scale.is_probability) == ("Yes", ScoreTarget.NEGATIVE_CLASS, True)


def test_three_classes_give_a_multiclass_task():
    plan = build_plan({"truth": list("abc" * 20), "pred": list("abb" * 20), "age": list(range(60))}, by="age")
    assert isinstance(plan.task, MulticlassTask) and plan.task.classes == ("a", "b", "c")
    assert plan.groupings[0].encoding == NumericBins(make_number_column("age"), (12, 24, 36, 48))


def test_plan_is_immutable_and_deterministic():
    columns = {"actual": [1, 0, 1], "score": [0.9, 0.2, 0.4], "day": ["2026-01-05", "", "6 Jan 2026"]}
    plan = build_plan(columns, date="day")
    assert plan == build_plan(columns, date="day")
    with pytest.raises(dataclasses.FrozenInstanceError):
        plan.truth = None


@pytest.mark.parametrize("engine", ["memory", "duckdb"])
def test_filtering_a_table_does_not_change_the_original(engine):
    column = Column("g")
    with ExitStack() as exit_stack:
        table = Inputs({"g": list("aab")}, Settings(engine=engine), exit_stack).select_table(Selection((column,)))
        filtered_table = table.add_encoded_column(LabelEncoding(column, {"b": 1}), "code").filter_rows(
            nw.col("code") == 1
        )
        assert (filtered_table.count_values(column), table.count_values(column)) == ({"b": 1}, {"a": 2, "b": 1})
