"""What one decision rule gains over another, or over having no model, on the same cases."""

import numpy as np

from reportgen.aggregation.binary import BinaryAggregator, DecisionRule
from reportgen.evaluation.binary_result import OperatingPoint
from reportgen.evaluation.operating_curve import OperatingCurve
from reportgen.evaluation.population import Population
from reportgen.recommendation.result import CostSaving, RandomBaseline
from reportgen.stats.costs import CostBreakdown, CostModel, ScoreRange, has_dominant_amounts
from reportgen.stats.intervals import Estimate
from reportgen.stats.numeric import TOLERANCE
from reportgen.stats.score_histogram import ThresholdCounts

# A smaller relative gain is not worth a change, however significant it is.
MIN_RELATIVE_GAIN = 0.02
# Under these costs, a saving is a number of true positives gained, or of false positives avoided.
TRUE_POSITIVE_UNITS = CostModel(false_negative_cost=1, false_positive_cost=0)
FALSE_POSITIVE_UNITS = CostModel(false_negative_cost=0, false_positive_cost=1)


def find_discordant_cases(
    aggregator: BinaryAggregator, population: Population, old_rule: DecisionRule, new_rule: DecisionRule
) -> tuple[ScoreRange, ScoreRange]:
    """Return the cases of `population` that only `new_rule` flags, and those that only `old_rule` does."""
    histograms = aggregator.aggregate_by_keys([old_rule.key], new_rule)
    added = ScoreRange(population.project_histogram(histograms[0]), 0, 1)
    return added, ScoreRange(population.project_histogram(histograms[1]), 1, 2)


def subtract_optimism(saving: Estimate, optimism: float, curve: OperatingCurve) -> Estimate:
    """Return `saving` less `optimism`, with no interval if a few large amounts in `curve` dominate it."""
    value = (saving.value or 0) - optimism
    if has_dominant_amounts(curve.projected_labels):
        return Estimate(value)
    return Estimate.from_bounds(value, (saving.low or 0) - optimism, (saving.high or 0) - optimism)


def estimate_cost_saving(
    aggregator: BinaryAggregator,
    curve: OperatingCurve,
    point: OperatingPoint,
    best_point: OperatingPoint,
    optimism: float,
) -> CostSaving | None:
    """Return the saving of `point` over having no model, or None without costs. `optimism` is that of `best_point`."""
    cost_model = curve.cost_model
    if cost_model is None or best_point.projected_cost is None:
        return None
    counts, settings = point.projected_counts, curve.settings
    # A goal that the model misses too does not bind the baseline, or it would make the model look profitable.
    min_recall, min_precision = (
        goal if goal and (counts.compute_metric(metric) or 0) >= goal * (1 - TOLERANCE) else 0.0
        for metric, goal in (("recall", settings.min_recall), ("precision", settings.min_precision))
    )
    baseline = _find_random_baseline(curve, cost_model, min_recall, min_precision)
    histogram, index = curve.projected_labels, curve.projected_labels.find_threshold_index(1)
    if point is not curve.current_point:
        histogram, index = (
            curve.population.project_histogram(aggregator.aggregate_by_keys([], curve.get_rule(point))[0]),
            1,
        )
    # The baseline flags the same share of the cases on both sides of the threshold.
    share = baseline.flagged_share
    added = ScoreRange(histogram.scale_classes(1 - share, 1 - share), 0, index) if share < 1 - TOLERANCE else None
    removed = ScoreRange(histogram.scale_classes(share, share), index, len(histogram)) if share > TOLERANCE else None
    saving = cost_model.estimate_saving(added, removed).shift_by(0 if point is curve.current_point else -optimism)
    is_best_point_profitable = best_point.projected_cost.total + optimism < baseline.cost.total
    return CostSaving(baseline, subtract_optimism(saving, 0, curve), saving.is_above(0), is_best_point_profitable)


def compute_min_saving(curve: OperatingCurve, cost_model: CostModel, current_cost: float, best_cost: float) -> float:
    """Return the smallest saving that is worth a change from `current_cost`, where `best_cost` is attainable.

    It is a share of the avoidable cost: the excess of `current_cost` over a perfect classifier's or, if that is less,
    what `best_cost` saves over having no model.
    """
    histogram = curve.projected_labels
    excess_cost = current_cost - cost_model.compute_unavoidable_cost(histogram.get_threshold_counts(len(histogram)))
    attainable_saving = _find_random_baseline(curve, cost_model).cost.total - best_cost
    return float(max(MIN_RELATIVE_GAIN * min(excess_cost, attainable_saving), TOLERANCE * current_cost, TOLERANCE))


def _find_random_baseline(
    curve: OperatingCurve, cost_model: CostModel, min_recall: float = 0.0, min_precision: float = 0.0
) -> RandomBaseline:
    """Return the cheapest share to flag at random within the capacity and goals. Cost is linear in that share."""
    histogram = curve.projected_labels
    totals, total_amount = histogram.total_counts, histogram.get_threshold_counts(len(histogram)).tp_amount
    min_share, max_share = min_recall, min((curve.population.capacity or np.inf) / totals.total, 1.0)
    meets_precision = totals.positives >= min_precision * totals.total
    meets_goals = min_share <= max_share and (meets_precision or not min_share)

    def compute_cost(share: float) -> CostBreakdown:
        counts = totals.predict_at_random(share).to_confusion_counts()
        return cost_model.compute_cost(ThresholdCounts(*counts, total_amount * share, total_amount * (1 - share)))

    shares = (min_share, max_share if meets_precision else 0.0) if meets_goals else (0.0, max_share)
    best, other = sorted(shares, key=lambda share: compute_cost(share).total)
    return RandomBaseline(best, totals.predict_at_random(best), compute_cost(best), compute_cost(other), meets_goals)
