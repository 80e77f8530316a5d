"""The result types of a multiclass classifier. A predicted label of None means that there was no prediction."""

from dataclasses import dataclass

from reportgen.evaluation.calibration import Calibration
from reportgen.evaluation.result import Evaluation, MetricSet, ModelEvaluation, SliceResult
from reportgen.stats.confusion_matrix import AccuracyCounts, BinaryConfusionMatrix
from reportgen.stats.curves import Curve
from reportgen.stats.intervals import Estimate

MULTICLASS_METRIC_SET = MetricSet(("accuracy",))
MAX_MATRIX_CLASSES = 40

type MulticlassModel = ModelEvaluation[AccuracyCounts, MulticlassDetail]
type MulticlassEvaluation = Evaluation[AccuracyCounts, MulticlassDetail]


@dataclass(frozen=True)
class ConfusionPair:
    """An off-diagonal cell of the confusion matrix. `share` is of the cases of `true_label`."""

    true_label: str
    predicted_label: str | None
    case_count: float
    share: float


@dataclass(frozen=True)
class OrdinalErrors:
    """The errors among ordinal classes, counted by distance in ranks and by direction."""

    adjacent_count: float
    distant_count: float
    too_high_count: float
    too_low_count: float


@dataclass(frozen=True)
class CoveragePoint:
    """The result of accepting only predictions with a confidence of at least `min_confidence`."""

    min_confidence: float
    accepted_count: float
    coverage: float
    error_count: float
    accuracy: Estimate


@dataclass(frozen=True)
class SelectiveClassification:
    """The accuracy of the most confident predictions against their coverage."""

    sample_points: tuple[CoveragePoint, ...]
    curve: Curve
    # The highest coverage that meets the accuracy goal with confidence or, without a goal, the curve's knee.
    best_point: CoveragePoint | None


@dataclass(frozen=True)
class MulticlassDetail:
    """What a multiclass model has beyond `ModelEvaluation`. `classes` holds one-vs-rest results."""

    # By true label, and then by predicted label.
    confusion: dict[str, dict[str | None, float]]
    classes: dict[str, SliceResult[BinaryConfusionMatrix]]
    majority_class: str
    majority_share: float
    # The balanced accuracy of a random classifier.
    chance_level: float
    weakest_classes: tuple[str, ...]
    # Those with too few cases for a reliable figure, smallest first.
    small_classes: tuple[str, ...]
    # Largest first.
    confusion_pairs: tuple[ConfusionPair, ...]
    # For each class with an error, its most frequent one.
    top_confusions: dict[str, ConfusionPair]
    # The classes that the matrix shows, in order.
    matrix_classes: tuple[str, ...]
    ordinal_errors: OrdinalErrors | None
    # The rest need scores.
    certain_error_count: float
    top_k: int | None
    # For the weakest classes.
    precision_recall_curves: dict[str, Curve]
    selective_classification: SelectiveClassification | None
    calibration: Calibration | None
