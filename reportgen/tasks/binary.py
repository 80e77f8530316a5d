"""The binary task: one class against the rest."""

from collections.abc import Sequence
from typing import Any

from reportgen.aggregation.grouping import GroupKey
from reportgen.document.binary import ALERTS_ONLY_LAYOUT, BINARY_LAYOUT
from reportgen.document.context import Layout
from reportgen.evaluation.binary import BinaryEvaluator, count_confusion_matrices, create_binary_aggregator
from reportgen.evaluation.binary_result import BINARY_METRIC_SET, BinaryEvaluation, BinaryModel
from reportgen.evaluation.error_analysis import list_binary_example_queries
from reportgen.ingestion.predictions import Predictions
from reportgen.ingestion.task_plan import BinaryTask
from reportgen.recommendation.binary import assess_binary_models
from reportgen.serialization import serialize_binary_detail
from reportgen.stats.confusion_matrix import BinaryConfusionMatrix
from reportgen.tasks.definition import TaskDefinition


def _count_outcomes(model: BinaryModel, predictions: Predictions, keys: Sequence[GroupKey] = ()) -> list[Any]:
    assert model.decision_rule
    return count_confusion_matrices(create_binary_aggregator(predictions), model.decision_rule, keys)


def _select_layout(evaluation: BinaryEvaluation) -> Layout[Any]:
    return BINARY_LAYOUT if evaluation.metric_set.has_base_rate else ALERTS_ONLY_LAYOUT


def _get_case_weights(counts: BinaryConfusionMatrix) -> tuple[float, float]:
    positive_weight = counts.weight_per_positive * counts.compute_design_effect("recall")
    return positive_weight, counts.weight_per_negative * counts.compute_design_effect("false_positive_rate")


def _get_threshold_range(model: BinaryModel) -> tuple[float | None, float | None]:
    threshold = model.detail.operating_point.threshold
    return model.detail.threshold_range or (threshold, threshold)


BINARY_TASK: TaskDefinition = TaskDefinition(
    name=BinaryTask.name,
    metric_set=BINARY_METRIC_SET,
    create_evaluator=BinaryEvaluator,
    assess_models=assess_binary_models,
    count_outcomes=_count_outcomes,
    list_example_queries=list_binary_example_queries,
    select_layout=_select_layout,
    serialize_detail=serialize_binary_detail,
    get_case_weights=_get_case_weights,
    restore_outcomes=BinaryConfusionMatrix.from_class_weights,
    get_threshold_range=_get_threshold_range,
)
