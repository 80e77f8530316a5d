"""The registry of metrics: each one's name, unit, direction, range and confusion-matrix formula."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple


class FormulaInputs(NamedTuple):
    """The arguments of a metric's formula, as scalars or arrays."""

    tp: Any
    fp: Any
    fn: Any
    tn: Any
    # For F-beta.
    beta: float = 1.0
    # For net benefit: the odds of the threshold probability.
    odds: Any = 1.0


# A numerator and a denominator.
type Fraction = tuple[Any, Any]
type Formula = Callable[[FormulaInputs], Fraction]


@dataclass(frozen=True)
class Metric:
    """A metric's definition. It has a `formula` only if a binary confusion matrix determines it."""

    name: str
    formula: Formula | None = None
    # The reason code that is reported if the denominator is 0.
    undefined_reason: str = "one_class"
    is_proportion: bool = False
    unit: Literal["percent", "decimal"] = "decimal"
    higher_is_better: bool = True
    min_value: float = 0.0
    max_value: float = 1.0


def _compute_f_beta(inputs: FormulaInputs) -> Fraction:
    """Return (1 + beta²) TP / ((1 + beta²) TP + beta² FN + FP)."""
    numerator = (1 + inputs.beta**2) * inputs.tp
    return numerator, numerator + inputs.beta**2 * inputs.fn + inputs.fp


def _compute_f1(inputs: FormulaInputs) -> Fraction:
    return _compute_f_beta(inputs._replace(beta=1.0))


def _compute_balanced_accuracy(inputs: FormulaInputs) -> Fraction:
    tp, fp, fn, tn = inputs[:4]
    return tp * (tn + fp) + tn * (tp + fn), 2 * (tp + fn) * (tn + fp)


def _compute_positive_likelihood_ratio(inputs: FormulaInputs) -> Fraction:
    """Return recall over the false positive rate."""
    tp, fp, fn, tn = inputs[:4]
    return tp * (fp + tn), fp * (tp + fn)


def _compute_negative_likelihood_ratio(inputs: FormulaInputs) -> Fraction:
    """Return the false negative rate over the true negative rate."""
    tp, fp, fn, tn = inputs[:4]
    return fn * (fp + tn), tn * (tp + fn)


def _compute_mcc(inputs: FormulaInputs) -> Fraction:
    """Return the Matthews correlation coefficient."""
    tp, fp, fn, tn = inputs[:4]
    return tp * tn - fp * fn, ((tp + fp) * (fn + tn)) ** 0.5 * ((tp + fn) * (fp + tn)) ** 0.5


def _compute_cohen_kappa(inputs: FormulaInputs) -> Fraction:
    tp, fp, fn, tn = inputs[:4]
    return 2 * (tp * tn - fp * fn), (tp + fp) * (fp + tn) + (tp + fn) * (fn + tn)


def _compute_net_benefit(inputs: FormulaInputs) -> Fraction:
    return inputs.tp - inputs.fp * inputs.odds, _sum_counts(inputs)


def _sum_counts(inputs: FormulaInputs) -> Any:
    return inputs.tp + inputs.fp + inputs.fn + inputs.tn


def _define_proportion(name: str, formula: Formula, undefined_reason: str, higher_is_better: bool = True) -> Metric:
    return Metric(name, formula, undefined_reason, True, "percent", higher_is_better)


_BINARY_DEFINITIONS = (
    _define_proportion("accuracy", lambda counts: (counts.tp + counts.tn, _sum_counts(counts)), "one_class"),
    Metric("balanced_accuracy", _compute_balanced_accuracy, unit="percent"),
    _define_proportion("precision", lambda counts: (counts.tp, counts.tp + counts.fp), "no_alerts"),
    _define_proportion("recall", lambda counts: (counts.tp, counts.tp + counts.fn), "no_positives"),
    _define_proportion(
        "false_positive_rate", lambda counts: (counts.fp, counts.fp + counts.tn), "no_negatives", higher_is_better=False
    ),
    _define_proportion("true_negative_rate", lambda counts: (counts.tn, counts.fp + counts.tn), "no_negatives"),
    _define_proportion("negative_predictive_value", lambda counts: (counts.tn, counts.tn + counts.fn), "all_flagged"),
    Metric("positive_likelihood_ratio", _compute_positive_likelihood_ratio, "no_false_alarms", max_value=math.inf),
    Metric(
        "negative_likelihood_ratio",
        _compute_negative_likelihood_ratio,
        "none_left_alone",
        higher_is_better=False,
        max_value=math.inf,
    ),
    Metric("f1", _compute_f1, "nothing_at_all"),
    Metric("f_beta", _compute_f_beta, "nothing_at_all"),
    Metric("mcc", _compute_mcc, "no_variation", min_value=-1),
    Metric("kappa", _compute_cohen_kappa, "no_variation", min_value=-1),
    Metric("roc_auc"),
    Metric("average_precision"),
    Metric("balanced_average_precision"),
    Metric("brier", higher_is_better=False),
    Metric("log_loss", higher_is_better=False, max_value=math.inf),
    Metric("miscalibration", higher_is_better=False),
    Metric("discrimination"),
    Metric("net_benefit", _compute_net_benefit, min_value=-math.inf),
)
_MULTICLASS_DEFINITIONS = (
    Metric("macro_precision", unit="percent"),
    Metric("macro_recall", unit="percent"),
    Metric("macro_f1"),
    Metric("weighted_precision", unit="percent"),
    Metric("weighted_recall", unit="percent"),
    Metric("weighted_f1"),
    Metric("top_k_accuracy", unit="percent"),
    Metric("roc_auc_pairwise"),
    Metric("weighted_kappa", min_value=-1),
)
# These describe a group or a period; they do not measure a model's performance.
_DESCRIPTIVE_DEFINITIONS = (
    _define_proportion("base_rate", lambda counts: (counts.tp + counts.fn, _sum_counts(counts)), "one_class"),
    _define_proportion("flagged_share", lambda counts: (counts.tp + counts.fp, _sum_counts(counts)), "one_class"),
)
METRICS = {
    metric.name: metric for metric in (*_BINARY_DEFINITIONS, *_MULTICLASS_DEFINITIONS, *_DESCRIPTIVE_DEFINITIONS)
}

# Alternative names that --require accepts.
METRIC_ALIASES = {
    "sensitivity": "recall",
    "specificity": "true_negative_rate",
    "ppv": "precision",
    "positive_predictive_value": "precision",
    "npv": "negative_predictive_value",
    "lr+": "positive_likelihood_ratio",
    "lr_": "negative_likelihood_ratio",
    "auc": "roc_auc",
}

# The metric names that every result of each task lists.
BINARY_METRICS = tuple(metric.name for metric in _BINARY_DEFINITIONS)
MULTICLASS_METRICS = (
    *("accuracy", "balanced_accuracy", "mcc", "kappa", "roc_auc", "log_loss"),
    *(metric.name for metric in _MULTICLASS_DEFINITIONS),
)


def compute_fraction(metric_name: str, inputs: FormulaInputs) -> Fraction:
    """Return the numerator and denominator of `metric_name`, which must have a formula, for `inputs`."""
    formula = METRICS[metric_name].formula
    assert formula is not None
    return formula(inputs)
