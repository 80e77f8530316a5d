"""The result types of a binary classifier."""

from dataclasses import dataclass, field
from enum import Enum, auto

from reportgen.evaluation.calibration import Calibration
from reportgen.evaluation.result import Evaluation, Metrics, MetricSet, ModelEvaluation
from reportgen.stats.confusion_matrix import BinaryConfusionMatrix
from reportgen.stats.costs import CostBreakdown
from reportgen.stats.curves import Curve
from reportgen.stats.thresholds import OptimismCorrectedMetrics

BINARY_METRIC_SET = MetricSet(("recall", "precision", "false_positive_rate"), ("base_rate", "flagged_share"))
# For rows whose true label is known only where the model predicted positive.
ALERTS_ONLY_METRIC_SET = MetricSet(("precision",))

type BinaryModel = ModelEvaluation[BinaryConfusionMatrix, BinaryDetail]
type BinaryEvaluation = Evaluation[BinaryConfusionMatrix, BinaryDetail]


class ThresholdSource(Enum):
    """Where the threshold of an evaluated model came from."""

    OPTION = auto()
    DEFAULT = auto()
    # Implied by the file's predicted labels.
    FILE = auto()
    TUNED = auto()
    # The score below which no case was verified.
    CENSORING = auto()
    RECOMMENDED = auto()


class OperatingQuality(Enum):
    """How a model performs at its threshold: its `Skill`, unless the threshold defeats that skill."""

    BETTER_THAN_CHANCE = auto()
    CHANCE_LEVEL = auto()
    UNDETERMINED = auto()
    REVERSED = auto()
    SINGLE_CLASS = auto()
    NOTHING_FLAGGED = auto()
    EVERYTHING_FLAGGED = auto()
    POOR_THRESHOLD = auto()
    UNVERIFIED = auto()


@dataclass(frozen=True)
class OperatingPoint:
    """A model at one `threshold`. `counts` and `cost` are the file's; the projected ones are the population's."""

    threshold: float | None
    counts: BinaryConfusionMatrix
    projected_counts: BinaryConfusionMatrix
    cost: float | None = None
    projected_cost: CostBreakdown | None = None


@dataclass(frozen=True)
class CumulativeGain:
    """The positives among the `list_size` highest scores, as a count, as recall, and as lift."""

    list_size: float
    true_positive_count: float
    recall: float
    lift: float


@dataclass(frozen=True)
class ScoreAnalysis:
    """A model's score histogram and curves, on the user's scale. The curves need both classes."""

    is_probability: bool
    bin_edges: tuple[float, ...]
    positive_counts: tuple[float, ...]
    negative_counts: tuple[float, ...]
    # The one of `bin_edges` at which predicted positives begin.
    threshold_edge: float | None
    # Round thresholds spread over recall, with the current one; fewest predicted positives first.
    sample_points: tuple[OperatingPoint, ...]
    roc_curve: Curve | None = None
    precision_recall_curve: Curve | None = None
    recall_by_threshold: Curve | None = None
    precision_by_threshold: Curve | None = None
    max_recall_at_half_precision: float = 0.0
    cumulative_gains: tuple[CumulativeGain, ...] = ()
    gains_curve: Curve | None = None
    # The most that an engine's score bins can have changed ROC AUC and average precision.
    binning_error_bounds: tuple[float, float] | None = None


@dataclass(frozen=True)
class DecisionCurve:
    """Net benefit against the threshold probability, for the `model` and for flagging every case."""

    model: Curve
    flag_all: Curve


class VerificationSignal(Enum):
    """How it is known that only predicted positives were verified."""

    CODED_NEGATIVE = auto()
    MISSING_LABELS = auto()
    DECLARED = auto()


@dataclass(frozen=True)
class VerificationBias:
    """Labels exist only for predicted positives, and for `audited_count` of the predicted negatives."""

    signal: VerificationSignal
    predicted_positive_count: float
    predicted_negative_count: float
    audited_count: float
    # The size of a random audit of predicted negatives that would bound recall.
    required_audit_size: float


@dataclass(frozen=True)
class BinaryDetail:
    """What a binary model has beyond `ModelEvaluation`."""

    quality: OperatingQuality
    operating_point: OperatingPoint
    threshold_source: ThresholdSource
    # Every threshold in this range reproduces the file's predicted labels. None is unbounded.
    threshold_range: tuple[float | None, float | None] | None
    # By goal: the best point on these rows, or None.
    goal_points: dict[str, OperatingPoint | None]
    # By baseline (flag_nothing, flag_everything, guessing) and metric.
    baselines: dict[str, dict[str, float | None]] = field(default_factory=dict)
    # By goal that no threshold meets: the closest point.
    unreachable_goals: dict[str, OperatingPoint] = field(default_factory=dict)
    # Cases given a probability of 0 for their true class.
    certain_error_count: float = 0.0
    metrics_at_prevalence: Metrics | None = None
    # Cost against the number of predicted positives.
    cost_curve: Curve | None = None
    scores: ScoreAnalysis | None = None
    # For a threshold that was tuned on these rows.
    optimism_corrected: OptimismCorrectedMetrics | None = None
    calibration: Calibration | None = None
    decision_curve: DecisionCurve | None = None
    verification_bias: VerificationBias | None = None
