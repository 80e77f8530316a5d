"""The multiclass task: one of three or more classes for each case."""

from collections.abc import Sequence
from typing import Any

from reportgen.aggregation.grouping import GroupKey
from reportgen.document.context import Layout
from reportgen.document.multiclass import MULTICLASS_LAYOUT
from reportgen.evaluation.error_analysis import list_multiclass_example_queries
from reportgen.evaluation.multiclass import MulticlassEvaluator, count_correct_predictions, create_multiclass_aggregator
from reportgen.evaluation.multiclass_result import MULTICLASS_METRIC_SET, MulticlassEvaluation, MulticlassModel
from reportgen.ingestion.predictions import Predictions
from reportgen.ingestion.task_plan import MulticlassTask
from reportgen.recommendation.multiclass import assess_multiclass_models
from reportgen.serialization import serialize_multiclass_detail
from reportgen.stats.confusion_matrix import AccuracyCounts, ConfusionCounts
from reportgen.tasks.definition import TaskDefinition


def _count_outcomes(model: MulticlassModel, predictions: Predictions, keys: Sequence[GroupKey] = ()) -> list[Any]:
    return count_correct_predictions(create_multiclass_aggregator(predictions), model.index, keys)


def _select_layout(evaluation: MulticlassEvaluation) -> Layout[Any]:
    return MULTICLASS_LAYOUT


def _get_case_weights(counts: AccuracyCounts) -> tuple[float, float]:
    return counts.case_weight * counts.compute_design_effect("accuracy"), 1.0


def _restore_outcomes(counts: ConfusionCounts, positive_weight: float, negative_weight: float) -> AccuracyCounts:
    correct, _, incorrect, _ = counts
    return AccuracyCounts(correct, incorrect, positive_weight)


def _get_threshold_range(model: MulticlassModel) -> tuple[float | None, float | None]:
    return None, None


MULTICLASS_TASK: TaskDefinition = TaskDefinition(
    name=MulticlassTask.name,
    metric_set=MULTICLASS_METRIC_SET,
    create_evaluator=MulticlassEvaluator,
    assess_models=assess_multiclass_models,
    count_outcomes=_count_outcomes,
    list_example_queries=list_multiclass_example_queries,
    select_layout=_select_layout,
    serialize_detail=serialize_multiclass_detail,
    get_case_weights=_get_case_weights,
    restore_outcomes=_restore_outcomes,
    get_threshold_range=_get_threshold_range,
)
