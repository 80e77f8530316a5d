"""The goals and requirements that a threshold must satisfy, and how confidently each threshold does."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from reportgen.evaluation.requirements import check_requirement, satisfies_bound
from reportgen.evaluation.result import Metrics, Requirement
from reportgen.settings import Settings
from reportgen.stats.confusion_matrix import BinaryConfusionMatrix
from reportgen.stats.intervals import Z_ONE_SIDED_95, Z_TWO_SIDED_95, compute_clopper_pearson_lower_bound
from reportgen.stats.metrics import METRICS, compute_fraction
from reportgen.stats.numeric import BoolArray, FloatArray
from reportgen.stats.score_histogram import ThresholdCounts
from reportgen.stats.thresholds import make_metric_objective


@dataclass(frozen=True)
class Constraint:
    """A goal or a `--require` rule, checked on the population.

    A rule that `is_already_satisfied` does not move the threshold; it only rules out those that would break it.
    """

    requirement: Requirement
    is_requirement: bool
    is_already_satisfied: bool

    @property
    def depends_on_threshold(self) -> bool:
        return METRICS[self.requirement.metric].formula is not None and self.requirement.metric != "net_benefit"


class ConstraintCheck(NamedTuple):
    """For each threshold: whether it satisfies a constraint, and how far its one-sided 95% bound falls short."""

    is_satisfied: BoolArray
    shortfalls: FloatArray


def list_constraints(settings: Settings, requirements: Sequence[Requirement], metrics: Metrics) -> list[Constraint]:
    """Return the goals in `settings`, and those of the champion's checked `requirements` that are among `metrics`."""
    goals = {"recall": settings.min_recall, "precision": settings.min_precision}
    return [
        *(Constraint(Requirement("", metric, ">=", bound), False, False) for metric, bound in goals.items() if bound),
        *(
            Constraint(item, True, item.met is not False and item.value is not None)
            for item in requirements
            if item.metric in metrics
        ),
    ]


def check_constraint(
    constraint: Constraint,
    counts: ThresholdCounts,
    get_confusion_matrix: Callable[[int], BinaryConfusionMatrix],
    metrics: Metrics,
    beta: float,
) -> ConstraintCheck:
    """Check `constraint` at each threshold in `counts`, or on `metrics` if no threshold affects it."""
    requirement, threshold_count = constraint.requirement, len(counts.tp)
    metric = requirement.metric
    if not constraint.depends_on_threshold:
        checked = check_requirement(requirement, metrics)
        shortfall = float(checked.too_close and not constraint.is_already_satisfied)
        return ConstraintCheck(np.full(threshold_count, bool(checked.met)), np.full(threshold_count, shortfall))
    denominators = compute_fraction(metric, counts.to_formula_inputs(beta))[1]
    values = make_metric_objective(metric, beta)(counts)
    is_satisfied = satisfies_bound(requirement, values) & (denominators > 0)
    if constraint.is_already_satisfied or not is_satisfied.any():
        return ConstraintCheck(is_satisfied, np.zeros(threshold_count))
    # The threshold nearest the bound gives the design effect of weights and clusters.
    nearest_index = int(np.where(is_satisfied, np.abs(values - requirement.bound), np.inf).argmin())
    nearest, sign = get_confusion_matrix(nearest_index), 1 if ">" in requirement.operator else -1
    if METRICS[metric].is_proportion and (proportion := nearest.compute_proportion(metric)):
        sample_sizes = denominators * proportion.effective_sample_size / denominators[nearest_index]
        if sign > 0:
            bounds = compute_clopper_pearson_lower_bound(values, sample_sizes)
        else:
            bounds = 1 - compute_clopper_pearson_lower_bound(1 - values, sample_sizes)
    else:
        estimate = nearest.estimate_metrics([metric], beta)[metric]
        bounds = values - sign * ((estimate.high or 0) - (estimate.low or 0)) / 2 * Z_ONE_SIDED_95 / Z_TWO_SIDED_95
    return ConstraintCheck(is_satisfied, (sign * (requirement.bound - bounds)).clip(min=0))
