"""The result types of the recommendation, and `Analysis`, which holds all that a report is written from."""

from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto
from typing import Any

from reportgen.evaluation.binary_result import OperatingPoint
from reportgen.evaluation.multiclass_result import CoveragePoint
from reportgen.evaluation.population import Population
from reportgen.evaluation.result import (
    AnyEvaluation,
    AnyModel,
    ErrorSliceSearch,
    Example,
    Finding,
    FoldResults,
    Requirement,
)
from reportgen.evaluation.trend_result import ExcludedPeriods, Trend
from reportgen.history.result import RunHistory
from reportgen.recommendation.constraints import Constraint
from reportgen.settings import Settings
from reportgen.stats.confusion_matrix import BinaryConfusionMatrix
from reportgen.stats.costs import CostBreakdown
from reportgen.stats.intervals import Estimate


class Action(StrEnum):
    """What to do. The values are the JSON result's action codes."""

    CHECK_DATA = "check-data"
    TEST_MORE = "test-more"
    DO_NOT_USE = "do-not-use"
    SWITCH_MODEL = "switch-model"
    MOVE_THRESHOLD = "move-cutoff"
    KEEP = "keep"
    DEPENDS = "depends"


class Reason(Enum):
    """Why an action is recommended. `policy.PRECEDENCE` ranks them, and gives each one's action."""

    DATA_FAULT = auto()
    SKILL_UNDETERMINED = auto()
    NO_SKILL = auto()
    PERFORMANCE_DEGRADED = auto()
    OVER_CAPACITY = auto()
    UNPROFITABLE = auto()
    PROFIT_UNCERTAIN = auto()
    GOAL_TOO_CLOSE = auto()
    GOAL_UNREACHABLE = auto()
    GOALS_CONFLICT = auto()
    AUTOMATION_TOO_CLOSE = auto()
    CANNOT_AUTOMATE = auto()
    BETTER_MODEL = auto()
    BETTER_THRESHOLD = auto()
    AUTOMATE_CONFIDENT_CASES = auto()
    AUTOMATE_ALL_CASES = auto()
    TOO_FEW_CASES = auto()
    MODELS_TRADE_OFF = auto()
    COSTS_UNKNOWN = auto()
    MOSTLY_FALSE_POSITIVES = auto()
    REQUIREMENT_UNMET = auto()
    REQUIREMENT_NEEDS_DATA = auto()
    REQUIREMENT_UNVERIFIABLE = auto()
    NO_IMPROVEMENT = auto()


class ComparisonResult(Enum):
    """How a challenger compares with the champion, in order from most to least favourable to the challenger."""

    CHALLENGER_BETTER = auto()
    ONLY_CHALLENGER_FEASIBLE = auto()
    # Each is better on one metric.
    TRADE_OFF = auto()
    # The challenger is better only at a much higher number of predicted positives.
    CURVES_CROSS = auto()
    INCONCLUSIVE = auto()
    CHALLENGER_INFEASIBLE = auto()
    CHAMPION_BETTER = auto()


class SelectionCriterion(Enum):
    """What models are compared on, which is also the unit of `ModelSelection.gain`."""

    COST = auto()
    TRUE_POSITIVES_AT_EQUAL_ALERTS = auto()
    TRUE_POSITIVES_AS_LABELED = auto()
    BALANCED_ACCURACY = auto()
    WEIGHTED_KAPPA = auto()


@dataclass(frozen=True)
class ModelSelection:
    """The comparison of a challenger with the champion. `gain` is the challenger's."""

    criterion: SelectionCriterion
    challenger_name: str
    result: ComparisonResult
    gain: Estimate
    # By model name: the point at which each binary model was compared.
    operating_points: dict[str, OperatingPoint] = field(default_factory=dict)

    @property
    def is_switch(self) -> bool:
        return self.result in (ComparisonResult.CHALLENGER_BETTER, ComparisonResult.ONLY_CHALLENGER_FEASIBLE)


class ThresholdObjective(Enum):
    """What the threshold search optimizes."""

    MIN_COST = auto()
    MAX_TRUE_POSITIVES = auto()
    MIN_ALERTS = auto()
    MAX_F_BETA = auto()


@dataclass(frozen=True)
class ConstraintStatus:
    """The constraints that a point satisfies, that no threshold can, and that conflict with the satisfied ones."""

    satisfied: tuple[Constraint, ...] = ()
    unreachable: tuple[Constraint, ...] = ()
    conflicting: tuple[Constraint, ...] = ()
    # Whether the satisfied ones should also hold on new cases.
    is_confident: bool = True


@dataclass(frozen=True)
class RandomBaseline:
    """The cheapest way to work with no model: flagging `flagged_share` of the cases at random."""

    flagged_share: float
    counts: BinaryConfusionMatrix
    cost: CostBreakdown
    # The cost at the other end of the feasible shares, which other unit costs would favour.
    alternative_cost: CostBreakdown
    meets_goals: bool


@dataclass(frozen=True)
class CostSaving:
    """The `saving` of an operating point over `baseline`, corrected for optimism."""

    baseline: RandomBaseline
    saving: Estimate
    is_significant: bool
    # Whether the best point, significant or not, costs less than the baseline.
    is_best_point_profitable: bool


@dataclass(frozen=True)
class CostRatioOptimum:
    """The point to use if a false negative costs `cost_ratio` false positives."""

    cost_ratio: float
    point: OperatingPoint


@dataclass(frozen=True)
class AbstentionInterval:
    """The scores that go to a person. `thresholds` are those from which a case is flagged, and is reviewed."""

    automated_counts: BinaryConfusionMatrix
    reviewed_count: float
    thresholds: tuple[float, ...] | None


@dataclass(frozen=True)
class Proposal:
    """A way to run `model_name`. `current_threshold` is reported in place of `threshold` if nothing is settled."""

    model_name: str
    threshold: float | None
    current_threshold: float | None


@dataclass(frozen=True)
class BinaryProposal(Proposal):
    """A binary model at `proposed_point`, against the champion at `current_point`."""

    current_point: OperatingPoint
    proposed_point: OperatingPoint
    cost_saving: CostSaving | None = None
    objective: ThresholdObjective | None = None
    constraints: ConstraintStatus = field(default_factory=ConstraintStatus)
    # Over `current_point`: in money if costs were given, or else in true positives.
    gain: Estimate | None = None
    cost_ratio_optima: tuple[CostRatioOptimum, ...] = ()
    abstention: AbstentionInterval | None = None


@dataclass(frozen=True)
class MulticlassProposal(Proposal):
    """A multiclass model. With a `coverage_point`, only its confident predictions are accepted."""

    accuracy_goal: float | None = None
    # Whether accepting every prediction meets `accuracy_goal` with confidence.
    meets_goal_unaided: bool = False
    coverage_point: CoveragePoint | None = None
    # The first that the model fails.
    unmet_requirement: Requirement | None = None


@dataclass(frozen=True)
class Assessment[TaskProposal: Proposal]:
    """The facts that the policy decides on, for one evaluation.

    `incumbent` is the model in use, and `status_quo` leaves it as it is. `candidate` is the model of `proposal`: a
    challenger at its proposed operating point if one wins, or else the incumbent. `reasons` are all that apply.
    """

    evaluation: AnyEvaluation
    incumbent: AnyModel
    incumbent_findings: tuple[Finding, ...]
    status_quo: TaskProposal
    candidate: AnyModel
    candidate_findings: tuple[Finding, ...]
    proposal: TaskProposal
    reasons: frozenset[Reason] = frozenset()
    model_selection: ModelSelection | None = None
    # The cross-validation results at the threshold of `proposal`, if that differs from the current one.
    proposed_folds: FoldResults | None = None


@dataclass(frozen=True)
class Recommendation:
    """The one recommendation. `model_name` and `threshold` are those to use, changed or not; None if there is none."""

    action: Action
    reason: Reason
    model_name: str | None
    threshold: float | None
    # What it rests on: all rows or, with `excluded_periods`, the rows outside those periods.
    assessment: Assessment[Any]
    excluded_periods: tuple[ExcludedPeriods, ...] = ()
    # For DATA_FAULT, NO_SKILL and SKILL_UNDETERMINED: the finding that decided it, and the one that explains it best.
    blocking_finding: Finding | None = None
    quoted_finding: Finding | None = None


@dataclass(frozen=True)
class ReportingBasis[TaskProposal: Proposal]:
    """The rows, model, operating point, prevalence and time unit of the figures in every section."""

    evaluation: AnyEvaluation
    model: AnyModel
    findings: tuple[Finding, ...]
    proposal: TaskProposal
    # None if `proposal` is the status quo.
    reason: Reason | None
    model_selection: ModelSelection | None
    folds: FoldResults | None
    # The periods whose rows are not in `evaluation`.
    excluded_periods: tuple[ExcludedPeriods, ...]

    @property
    def population(self) -> Population:
        return self.evaluation.population

    @property
    def is_challenger(self) -> bool:
        """Whether `model` is a challenger at its recommended operating point."""
        return self.reason is Reason.BETTER_MODEL


@dataclass(frozen=True)
class Analysis:
    """All the results of one report. `evaluation` covers every row, and `findings` are about the basis's model."""

    evaluation: AnyEvaluation
    history: RunHistory | None
    recommendation: Recommendation
    basis: ReportingBasis[Any]
    # For the sections that need every row. It is `basis`, unless that excludes periods.
    overall_basis: ReportingBasis[Any]
    requirements: tuple[Requirement, ...]
    findings: tuple[Finding, ...]
    slice_search: ErrorSliceSearch | None
    # The user's rows. They must reach no output but the page.
    examples: tuple[Example, ...] | None

    @property
    def settings(self) -> Settings:
        return self.basis.evaluation.settings

    @property
    def trends(self) -> list[Trend]:
        return list_trends(self.evaluation, self.history)

    @property
    def requirements_met(self) -> bool:
        return all(requirement.met for requirement in self.requirements)


def list_trends(evaluation: AnyEvaluation, history: RunHistory | None) -> list[Trend]:
    """Return the champion's trend over the runs in `history` and over the periods of `evaluation`, where known."""
    trends = [history.trend if history else None, evaluation.champion.breakdowns.trend]
    return [trend for trend in trends if trend]
