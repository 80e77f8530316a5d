"""Whether a model performs better than chance, and whether the sample is large enough to tell."""

from reportgen.evaluation.result import Metrics, Skill
from reportgen.stats.confusion_matrix import BinaryConfusionMatrix
from reportgen.stats.intervals import Estimate

MIN_CASE_COUNT = 30
# Slightly below chance level is sampling error more often than swapped labels.
_REVERSED_BELOW_FRACTION = 0.9


def get_effective_class_sizes(counts: BinaryConfusionMatrix) -> tuple[float, float]:
    """Return the effective sample sizes of the positives and of the negatives in `counts`."""
    positives, negatives = counts.compute_proportion("recall"), counts.compute_proportion("false_positive_rate")
    return positives.effective_sample_size if positives else 0.0, negatives.effective_sample_size if negatives else 0.0


def get_minority_effective_size(counts: BinaryConfusionMatrix) -> float:
    """Return the effective sample size of the smaller true class in `counts`."""
    return min(get_effective_class_sizes(counts))


def get_skill_estimate(metrics: Metrics) -> Estimate:
    """Return ROC AUC from `metrics`, or balanced accuracy for a model without scores."""
    return metrics["balanced_accuracy" if metrics["roc_auc"].value is None else "roc_auc"]


def classify_skill(metrics: Metrics, chance_level: float, is_small_sample: bool) -> Skill:
    """Compare `metrics` with a random classifier, whose balanced accuracy is `chance_level`."""
    estimate = get_skill_estimate(metrics)
    null_value = chance_level if metrics["roc_auc"].value is None else 0.5
    if estimate.value is None:
        return Skill.SINGLE_CLASS
    if estimate.is_above(null_value):
        return Skill.BETTER_THAN_CHANCE
    if estimate.is_below(null_value) and estimate.value < _REVERSED_BELOW_FRACTION * null_value:
        return Skill.REVERSED
    return Skill.UNDETERMINED if is_small_sample else Skill.CHANCE_LEVEL
