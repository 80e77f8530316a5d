"""Handles rows that have a predicted label but no score or confidence. Excluding them would bias the metrics."""

from dataclasses import replace

import narwhals as nw

from reportgen.errors import InputError, format_list, quote_shell_argument, quote_text
from reportgen.ingestion.plan import ReadPlan
from reportgen.ingestion.selection import Column
from reportgen.ingestion.tables.frames import count_true
from reportgen.ingestion.tables.table import MISSING_CODE, InputTable, LabelEncoding
from reportgen.ingestion.task_plan import BinaryModel, BinaryTask, MulticlassModel, Task
from reportgen.settings import Settings

_SCORE_OPTIONS = ("score", "confidence", "probabilities", "lower_is_positive")


def resolve_unscored_labels(table: InputTable, plan: ReadPlan, settings: Settings) -> ReadPlan:
    """Return `plan`, or a copy without scores if some labels in --predicted have none and no option requests them.

    Otherwise, such labels raise `InputError`, unless --unanswered applies to them.
    """
    score_flags = settings.get_given_flags(*_SCORE_OPTIONS)
    models: tuple[BinaryModel | MulticlassModel, ...] = plan.task.models
    for model in models:
        score_columns = _list_score_columns(model)
        if not (model.predicted and score_columns):
            continue
        row_count = _count_unscored_labels(table, plan.truth, model.predicted, score_columns)
        if row_count and settings.predicted and not score_flags:
            return replace(plan, task=_remove_scores(plan.task))
        if row_count and settings.unanswered is None:
            label_name = model.predicted.column.name
            score_names = format_list(dict.fromkeys(column.name for column in score_columns))
            omitted_flags = f" without {' or '.join(score_flags)}" if score_flags else ""
            raise InputError(
                f"{table.label}: the score or confidence in {score_names} is missing for {row_count:,} of the labels "
                f"in {quote_text(label_name)}. To evaluate all labels and ignore the scores, pass --predicted "
                f"{quote_shell_argument(label_name)}{omitted_flags}. To exclude those rows, pass --unanswered skip, or "
                "to count them as errors, --unanswered wrong."
            )
    return plan


def _list_score_columns(model: BinaryModel | MulticlassModel) -> list[Column]:
    if isinstance(model, BinaryModel):
        return [model.score.column, *model.score.other_logits] if model.score else []
    return [model.confidence] if model.confidence else list(model.class_scores)


def _count_unscored_labels(
    table: InputTable, truth: LabelEncoding, predicted: LabelEncoding, score_columns: list[Column]
) -> int:
    """Return the number of rows with `truth` and `predicted` labels, and a null in one of `score_columns`."""
    table = table.add_encoded_column(truth, "true_code").add_encoded_column(predicted, "predicted_code")
    has_labels = (nw.col("true_code") != MISSING_CODE) & (nw.col("predicted_code") != MISSING_CODE)
    is_unscored = nw.any_horizontal(*(table[column].is_null() for column in score_columns), ignore_nulls=True)
    return int(table.compute_aggregates(row_count=count_true(has_labels & is_unscored))["row_count"] or 0)


def _remove_scores(task: Task) -> Task:
    """Return `task` with only the predicted labels of each model."""
    if isinstance(task, BinaryTask):
        return replace(task, models=tuple(_keep_labels(model) for model in task.models))
    return replace(task, models=tuple(_keep_labels(model) for model in task.models))


def _keep_labels[Model: (BinaryModel, MulticlassModel)](model: Model) -> Model:
    return type(model)(model.name, {"predicted": model.source_columns["predicted"]}, model.predicted)
