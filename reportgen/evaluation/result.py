"""The result types that every task shares. `binary_result` and `multiclass_result` add each task's detail."""

from dataclasses import dataclass, field
from datetime import date
from enum import Enum, auto
from typing import Any, Literal

from reportgen.aggregation.binary import DecisionRule
from reportgen.evaluation.population import Population
from reportgen.evaluation.trend_result import Trend
from reportgen.ingestion.predictions import Provenance
from reportgen.settings import Settings
from reportgen.stats.confusion_matrix import AccuracyCounts, BinaryConfusionMatrix
from reportgen.stats.curves import PredictionDistribution
from reportgen.stats.hypothesis_tests import PairedTestResult
from reportgen.stats.intervals import Estimate

type Metrics = dict[str, Estimate]
type Severity = Literal["serious", "warning", "note"]
type AnyModel = ModelEvaluation[Any, Any]
type AnyEvaluation = Evaluation[Any, Any]


class Skill(Enum):
    """How a model compares with a random classifier."""

    BETTER_THAN_CHANCE = auto()
    CHANCE_LEVEL = auto()
    # At chance level, but on too few cases to conclude that.
    UNDETERMINED = auto()
    REVERSED = auto()
    SINGLE_CLASS = auto()


@dataclass(frozen=True)
class MetricSet:
    """The rates on which groups, periods and runs are `compared`, and the `descriptive` ones shown beside them."""

    compared: tuple[str, ...]
    descriptive: tuple[str, ...] = ()

    @property
    def primary(self) -> str:
        return self.compared[0]

    @property
    def base_rate_invariant(self) -> tuple[str, ...]:
        """The compared rates without precision, which moves with the base rate, unless nothing else is known."""
        return tuple(name for name in self.compared if name != "precision") or self.compared

    @property
    def has_base_rate(self) -> bool:
        """Whether the share of positives is known, and with it recall and the false positive rate."""
        return "base_rate" in self.descriptive


@dataclass(frozen=True)
class SliceResult[Outcomes: (BinaryConfusionMatrix, AccuracyCounts)]:
    """The counts and metrics of a group, a period, or one class against the rest."""

    outcomes: Outcomes
    metrics: Metrics


@dataclass(frozen=True)
class GroupDisparity:
    """The difference in `metric` between `group` of `column` and `reference_group` (None: all other groups)."""

    column: str
    group: str
    metric: str
    value: float
    reference_value: float
    p_value: float
    is_worse: bool
    # Unlike a p-value, which underflows, this still ranks very large differences.
    z_score: float
    # The numerator and denominator of `value`.
    fraction: tuple[float, float]
    reference_group: str | None = None


@dataclass(frozen=True)
class SubgroupAnalysis:
    """The significant `disparities` of a model, and those explained by a base rate difference or another column."""

    disparities: tuple[GroupDisparity, ...]
    explained_by_base_rate: tuple[tuple[GroupDisparity, GroupDisparity], ...]
    explained_by_column: tuple[tuple[GroupDisparity, str], ...]
    # As `explained_by_base_rate`, but recall and the false positive rate are not shown to be equivalent.
    consistent_with_base_rate: tuple[tuple[GroupDisparity, GroupDisparity], ...] = ()


@dataclass(frozen=True)
class ReferenceRatios:
    """Each group's rates divided by those of `reference_group`, by group and then by metric."""

    reference_group: str
    ratios: dict[str, Metrics]


@dataclass(frozen=True)
class Breakdowns[Outcomes: (BinaryConfusionMatrix, AccuracyCounts)]:
    """One model's results by group (column, then value) and by period.

    `periods` cover the labeled rows, and `prediction_distributions` every row with a prediction.
    """

    groups: dict[str, dict[str, SliceResult[Outcomes]]]
    subgroup_analysis: SubgroupAnalysis
    reference_ratios: dict[str, ReferenceRatios]
    periods: dict[str, SliceResult[Outcomes]]
    prediction_distributions: dict[str, PredictionDistribution]
    trend: Trend | None


class UncheckedCause(Enum):
    """Why a requirement could not be checked."""

    UNDEFINED_METRIC = auto()
    TOO_FEW_CASES = auto()
    UNVERIFIED_NEGATIVES = auto()
    LABEL_DELAY = auto()
    PREDICTION_DRIFT = auto()
    OVERLAPPING_RUNS = auto()
    TOO_FEW_PERIODS = auto()
    SETUP_CHANGED = auto()
    HISTORY_DEFECT = auto()


@dataclass(frozen=True)
class Requirement:
    """A `--require` rule, and its result once checked. `met` is None if it cannot be checked."""

    rule: str
    metric: str
    operator: str
    bound: float
    value: float | None = None
    met: bool | None = None
    too_close: bool = False
    # Set if it fails only when rows with no prediction count as errors.
    value_with_missing_predictions: float | None = None
    unchecked_cause: UncheckedCause | None = None
    # The confidence interval of `value`.
    lower_bound: float | None = None
    upper_bound: float | None = None


@dataclass(frozen=True)
class ModelEvaluation[Outcomes: (BinaryConfusionMatrix, AccuracyCounts), Detail]:
    """One model at one operating point. `columns` maps each role to the user's column."""

    name: str
    index: int
    columns: dict[str, str]
    # None if the predicted label is read from a column of class codes.
    decision_rule: DecisionRule | None
    outcomes: Outcomes
    metrics: Metrics
    skill: Skill
    breakdowns: Breakdowns[Outcomes]
    detail: Detail
    requirements: tuple[Requirement, ...] = ()


@dataclass(frozen=True)
class PairedComparison:
    """DeLong's test on ROC AUC and McNemar's test on decisions for two models, as first minus second."""

    model_names: tuple[str, str]
    roc_auc: PairedTestResult | None
    decisions: PairedTestResult
    # The cases that only the first model, and only the second, gets right.
    discordant_counts: tuple[float, float]
    # After Holm's correction over all pairs.
    is_roc_auc_significant: bool
    is_decisions_significant: bool


@dataclass(frozen=True)
class FoldResults:
    """Cross-validation `values` by model and metric, and the folds that each model wins on `comparison_metric`."""

    column: str
    fold_count: int
    values: dict[str, dict[str, tuple[float, ...]]]
    comparison_metric: str
    win_counts: dict[str, int]


@dataclass(frozen=True)
class DateRange:
    """The dates that the rows cover. `period_labels` lists every period in order, including empty ones."""

    period: str
    first_day: date
    last_day: date
    period_labels: tuple[str, ...]
    partial_periods: tuple[str, ...]
    undated_count: float
    is_utc: bool
    # For each period that stands for several small ones: the label of the last of those.
    merged_periods: dict[str, str] = field(default_factory=dict)
    # Whether the first period includes the undated rows, which are then not in `undated_count`.
    includes_undated: bool = False


@dataclass(frozen=True)
class DataSummary:
    """What an evaluation read. In `class_counts`, the key None stands for several classes pooled as the negative."""

    provenance: Provenance
    checksum: str | None
    positive_label: str | None
    class_counts: dict[str | None, float]
    # By column: how many small groups were merged.
    merged_group_counts: dict[str, int]
    dates: DateRange | None


@dataclass(frozen=True)
class Evaluation[Outcomes: (BinaryConfusionMatrix, AccuracyCounts), Detail]:
    """Every model as it is configured now, on one set of rows."""

    task_name: str
    # The user's, plus any goal that an unmet requirement implies.
    settings: Settings
    metric_set: MetricSet
    data: DataSummary
    population: Population
    models: tuple[ModelEvaluation[Outcomes, Detail], ...]
    comparisons: tuple[PairedComparison, ...]
    folds: FoldResults | None
    class_labels: tuple[str, ...]
    # The names of models, columns and groups, which must stay distinct when they are shortened.
    user_names: tuple[str, ...]

    @property
    def champion(self) -> ModelEvaluation[Outcomes, Detail]:
        """The first model named, which requirements, exit codes and history follow."""
        return self.models[0]

    def get_model(self, name: str) -> ModelEvaluation[Outcomes, Detail]:
        """Return the model called `name`."""
        return next(model for model in self.models if model.name == name)


@dataclass(frozen=True)
class SliceCondition:
    """`column` equals `value` or, without one, lies in [`lower_bound`, `upper_bound`), where None is unbounded."""

    column: str
    value: str | None = None
    lower_bound: float | None = None
    upper_bound: float | None = None
    is_integer: bool = False


@dataclass(frozen=True)
class ErrorSlice:
    """Rows that meet `conditions`, on which `metric` is `value`, against `reference_value` on the others."""

    conditions: tuple[SliceCondition, ...]
    outcomes: BinaryConfusionMatrix | AccuracyCounts
    metric: str
    value: float
    reference_value: float
    # Its share of all errors of this type.
    error_share: float
    # The cost of its excess errors: in money if costs were given, or else as a share of all errors of this type.
    excess_cost: float


@dataclass(frozen=True)
class MinimumDetectableSlice:
    """The search's power: a slice with `metric` at `value` and under `case_count` cases may go undetected."""

    metric: str
    case_count: float
    value: float
    exceeds_sample: bool


@dataclass(frozen=True)
class ErrorSliceSearch:
    """The result of `--weak-spots`. `derived_columns` follow from the label or the score, and were not searched."""

    slices: tuple[ErrorSlice, ...]
    searched_columns: tuple[str, ...]
    derived_columns: tuple[str, ...]
    minimum_detectable: MinimumDetectableSlice | None


class ErrorType(Enum):
    """The kind of error that an example shows."""

    FALSE_NEGATIVE = auto()
    FALSE_POSITIVE = auto()
    MISCLASSIFICATION = auto()


@dataclass(frozen=True)
class Example:
    """One of the user's rows, with its `--show` `cells`. A label of None is the pooled negative, or no prediction."""

    error_type: ErrorType
    true_label: str | None
    predicted_label: str | None
    score: float | None
    cells: dict[str, str]


@dataclass(frozen=True)
class Finding:
    """A rule with `code` that fired for `model`. `explained_by` is the code of a finding that accounts for it."""

    code: str
    severity: Severity
    model: AnyModel
    explained_by: str | None = None
    # Whether `model` is another than the one that the report describes.
    is_other_model: bool = False
    # For goal-out-of-reach: the goal's key.
    goal: str | None = None
    # For weak-spot.
    error_slice: ErrorSlice | None = None
