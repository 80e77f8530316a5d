"""What a classification task supplies to the pipeline."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from reportgen.aggregation.grouping import GroupKey
from reportgen.document.context import Layout
from reportgen.evaluation.error_analysis import ExampleQuery
from reportgen.evaluation.result import AnyEvaluation, AnyModel, MetricSet, Requirement
from reportgen.evaluation.scope import EvaluationScope
from reportgen.ingestion.predictions import Predictions
from reportgen.recommendation.result import Assessment
from reportgen.serialization import DetailSerializer
from reportgen.settings import Settings
from reportgen.stats.confusion_matrix import ConfusionCounts


class Evaluator(Protocol):
    """An `evaluation`, with the aggregates that its task needs to assess the models."""

    @property
    def evaluation(self) -> AnyEvaluation: ...


class OutcomeCounter(Protocol):
    """Counts the outcomes of an evaluated `model` on `predictions`, for each combination of `keys`."""

    def __call__(self, model: AnyModel, predictions: Predictions, keys: Sequence[GroupKey] = (), /) -> list[Any]: ...


@dataclass(frozen=True)
class TaskDefinition:
    """One task's implementation of each stage. `name` is the `task` of the JSON result and of stored records."""

    name: str
    metric_set: MetricSet
    create_evaluator: Callable[[EvaluationScope, Settings, Sequence[Requirement]], Evaluator]
    # Takes the result of `create_evaluator`.
    assess_models: Callable[[Any], Assessment[Any]]
    count_outcomes: OutcomeCounter
    list_example_queries: Callable[[AnyEvaluation, AnyModel], list[ExampleQuery]]
    select_layout: Callable[[AnyEvaluation], Layout[Any]]
    serialize_detail: DetailSerializer
    # For stored records: the weight of one effective positive and negative case, the inverse, and the thresholds.
    get_case_weights: Callable[[Any], tuple[float, float]]
    restore_outcomes: Callable[[ConfusionCounts, float, float], Any]
    get_threshold_range: Callable[[AnyModel], tuple[float | None, float | None]]
