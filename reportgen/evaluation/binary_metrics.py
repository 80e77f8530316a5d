"""A binary model's metrics with their confidence intervals, and its ROC, gains, cost and decision curves."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from reportgen.aggregation.binary import BinaryAggregator
from reportgen.aggregation.grouping import GroupKey
from reportgen.concurrency import run_in_background
from reportgen.evaluation.binary_result import CumulativeGain, DecisionCurve, OperatingQuality, ScoreAnalysis
from reportgen.evaluation.calibration import Calibration, assess_calibration
from reportgen.evaluation.operating_curve import OperatingCurve, ThresholdedModel
from reportgen.evaluation.result import Metrics, Skill
from reportgen.ingestion.task_plan import ScoreScale
from reportgen.stats import curves
from reportgen.stats.calibration import estimate_brier_and_log_loss
from reportgen.stats.confusion_matrix import BinaryConfusionMatrix
from reportgen.stats.curves import Curve
from reportgen.stats.intervals import Estimate
from reportgen.stats.metrics import BINARY_METRICS, METRICS, FormulaInputs, compute_fraction
from reportgen.stats.numeric import compute_weighted_sum, divide_or_zero
from reportgen.stats.ranking import compute_binning_error_bounds, estimate_average_precision, estimate_roc_auc
from reportgen.stats.score_histogram import ScoreHistogram
from reportgen.stats.thresholds import (
    BootstrapSamples,
    OptimismCorrectedMetrics,
    find_min_precision_index,
    make_metric_objective,
)

# The metrics that follow from the confusion matrix alone.
COUNT_METRICS = tuple(name for name in BINARY_METRICS if METRICS[name].formula and name != "net_benefit")
# The mean calibration error that matters, as a share of the minority class's rate: 5 points on balanced data.
_MIN_RELATIVE_CALIBRATION_ERROR = 0.1
_QUALITY_BY_SKILL = {
    Skill.BETTER_THAN_CHANCE: OperatingQuality.BETTER_THAN_CHANCE,
    Skill.CHANCE_LEVEL: OperatingQuality.CHANCE_LEVEL,
    Skill.UNDETERMINED: OperatingQuality.UNDETERMINED,
    Skill.REVERSED: OperatingQuality.REVERSED,
    Skill.SINGLE_CLASS: OperatingQuality.SINGLE_CLASS,
}
# As multiples of the number of positives.
_GAINS_LIST_SIZES = (0.2, 0.5, 1, 2, 5)
_CURVE_POINT_COUNT = 100
_COST_CURVE_POINT_COUNT = 150


def estimate_binary_metrics(
    model: ThresholdedModel, beta: float, has_imputed_scores: bool
) -> tuple[Metrics, Calibration | None]:
    """Return every binary metric of `model`, and its calibration if its scores are real probabilities."""
    histogram = model.score_histogram
    undefined = Estimate.make_undefined("no_scores" if histogram is None else "not_probabilities")
    metrics = dict.fromkeys(BINARY_METRICS, undefined) | model.counts.estimate_metrics(COUNT_METRICS, beta)
    if histogram is None:
        return metrics, None
    # With millions of scores, NumPy can run these two halves on two cores.
    ranking_metrics, calibration = run_in_background(_estimate_ranking_metrics, histogram), None
    if model.scale.is_probability:
        probability_metrics, calibration = _estimate_probability_metrics(model, histogram, has_imputed_scores)
        metrics |= probability_metrics
    return metrics | ranking_metrics.result(), calibration


def _estimate_ranking_metrics(histogram: ScoreHistogram) -> Metrics:
    return {
        "roc_auc": estimate_roc_auc(histogram),
        "average_precision": estimate_average_precision(histogram),
        "balanced_average_precision": estimate_average_precision(histogram, balanced=True),
    }


def _estimate_probability_metrics(
    model: ThresholdedModel, histogram: ScoreHistogram, has_imputed_scores: bool
) -> tuple[Metrics, Calibration | None]:
    counts, offset, index = model.counts, model.scale.probability_offset, model.threshold_index
    brier, log_loss = estimate_brier_and_log_loss(histogram, offset)
    metrics = {"brier": brier, "log_loss": log_loss, "net_benefit": _estimate_net_benefit(model)}
    if has_imputed_scores or not (counts.positives and counts.negatives):
        undefined = Estimate.make_undefined("unanswered" if has_imputed_scores else "one_class")
        return metrics | dict.fromkeys(("miscalibration", "discrimination"), undefined), None
    min_mean_error = _MIN_RELATIVE_CALIBRATION_ERROR * min(counts.positives, counts.negatives) / counts.total
    action_probability = histogram.scores[index - 1] + offset if index else 0.5
    calibration, parts = assess_calibration(histogram, offset, brier.value or 0.0, min_mean_error, action_probability)
    return metrics | parts, calibration


def _estimate_net_benefit(model: ThresholdedModel) -> Estimate:
    if model.threshold is not None:
        probability = model.scale.flip_sign(model.threshold) + model.scale.probability_offset
        if 0 <= probability < 1:
            return model.counts.estimate_metrics(["net_benefit"], odds=probability / (1 - probability))["net_benefit"]
    return Estimate.make_undefined("no_threshold")


def estimate_group_score_metrics(
    aggregator: BinaryAggregator,
    model: ThresholdedModel,
    has_probabilities: bool,
    key: GroupKey,
    group_counts: Sequence[BinaryConfusionMatrix],
) -> list[Metrics]:
    """Return ROC AUC for each group of `key` and, with `has_probabilities`, its mean predicted probability."""
    histograms, group_metrics = filter(None, aggregator.aggregate_scores_by_keys([key], model.rule.model_index)), []
    for histogram, counts in zip(histograms, group_counts, strict=True):
        # Scores are at least as correlated within a cluster as the predicted and true labels are.
        design_effects = (
            max(counts.compute_design_effect(name), counts.compute_design_effect("base_rate"))
            for name in ("recall", "false_positive_rate")
        )
        metrics = {"roc_auc": estimate_roc_auc(histogram.apply_design_effect(*design_effects))}
        if has_probabilities:
            score_sum = compute_weighted_sum(histogram.scores, histogram.positives + histogram.negatives)
            metrics["expected_rate"] = Estimate(score_sum / counts.total + model.scale.probability_offset)
        group_metrics.append(metrics)
    return group_metrics


def correct_tuning_optimism(operating_curve: OperatingCurve) -> OptimismCorrectedMetrics | None:
    """Return the bootstrap estimate of recall and precision on new cases, for a threshold tuned on these rows."""
    histogram, tuned_index = operating_curve.projected_scores, operating_curve.model.threshold_index
    if not (histogram and tuned_index):
        return None
    indices = np.unique([0, tuned_index, *histogram.coarse_indices])
    position = int(indices.searchsorted(tuned_index))
    samples = BootstrapSamples.from_histogram(histogram.merge_bins(indices[1:]).apply_design_effect_at(position))
    return samples.correct_optimism(make_metric_objective("f_beta", operating_curve.settings.beta), position, position)


def classify_operating_quality(skill: Skill, counts: BinaryConfusionMatrix, metrics: Metrics) -> OperatingQuality:
    """Return the quality of a model with `skill` at the threshold that gives `counts` and `metrics`."""
    if skill not in (Skill.SINGLE_CLASS, Skill.REVERSED):
        if not counts.predicted_positive_count:
            return OperatingQuality.NOTHING_FLAGGED
        if not counts.fn + counts.tn:
            return OperatingQuality.EVERYTHING_FLAGGED
    if skill is Skill.BETTER_THAN_CHANCE and not metrics["balanced_accuracy"].is_above(0.5):
        return OperatingQuality.POOR_THRESHOLD
    return _QUALITY_BY_SKILL[skill]


def compute_baseline_metrics(counts: BinaryConfusionMatrix, beta: float) -> dict[str, dict[str, float | None]]:
    """Return the metrics of flagging no case, every case, and as many random cases as `counts` flags."""
    shares = {"flag_nothing": 0.0, "flag_everything": 1.0, "guessing": counts.predicted_positive_count / counts.total}
    return {
        baseline: {name: counts.predict_at_random(share).compute_metric(name, beta) for name in COUNT_METRICS}
        for baseline, share in shares.items()
    }


def analyze_scores(operating_curve: OperatingCurve) -> ScoreAnalysis | None:
    """Return the score analysis of the model of `operating_curve`, or None if it has no scores.

    The curves that guide a decision are projected onto its population.
    """
    model, projected = operating_curve.model, operating_curve.projected_scores
    histogram, scale = model.score_histogram, model.scale
    if histogram is None or projected is None:
        return None
    offset = scale.probability_offset
    low, high = (-offset, 1 - offset) if scale.is_probability else curves.compute_score_axis_range(histogram)
    threshold = None if model.threshold is None else scale.flip_sign(model.threshold)
    edges, threshold_edge = curves.compute_histogram_edges(histogram, low, high, threshold)
    internal_edges = [scale.to_internal_threshold(scale.flip_sign(edge)) for edge in edges]
    positives, negatives = curves.count_between_edges(histogram, internal_edges)
    order = slice(None, None, -1 if scale.is_flipped else 1)
    analysis = ScoreAnalysis(
        is_probability=scale.is_probability,
        bin_edges=tuple(map(scale.flip_sign, edges[order].tolist())),
        positive_counts=tuple(positives[order].tolist()),
        negative_counts=tuple(negatives[order].tolist()),
        threshold_edge=None if threshold_edge is None else scale.flip_sign(threshold_edge),
        sample_points=operating_curve.sample_points,
        binning_error_bounds=None if histogram.max_scores is None else compute_binning_error_bounds(histogram),
    )
    if not (histogram.total_counts.positives and histogram.total_counts.negatives):
        return analysis
    sampled = [scale.flip_sign(point.threshold) for point in analysis.sample_points if point.threshold is not None]
    even_grid = curves.round_float_noise(np.linspace(low, high, _CURVE_POINT_COUNT + 1))
    grid = np.unique(np.clip([*even_grid, *sampled], low, high))
    indices = np.array(
        [histogram.find_threshold_index(scale.to_internal_threshold(scale.flip_sign(score))) for score in grid]
    )
    tp, fp, thresholds = projected.tp[indices], projected.fp[indices], -grid if scale.is_flipped else grid
    half_precision_index = find_min_precision_index(histogram, 0.5) or 0
    gains = _compute_cumulative_gains(projected)
    list_sizes = np.linspace(0, gains[-1].list_size if gains else 0, _CURVE_POINT_COUNT + 1)
    list_recalls = np.array([_count_top_positives(projected, size) for size in list_sizes]) / projected.tp[-1]
    return replace(
        analysis,
        roc_curve=curves.compute_roc_curve(histogram),
        precision_recall_curve=curves.compute_precision_recall_curve(histogram),
        recall_by_threshold=Curve.from_arrays(thresholds, tp / projected.total_counts.positives),
        precision_by_threshold=Curve.from_arrays(thresholds[indices > 0], divide_or_zero(tp, tp + fp)[indices > 0]),
        max_recall_at_half_precision=float(histogram.tp[half_precision_index] / histogram.total_counts.positives),
        cumulative_gains=gains,
        gains_curve=Curve.from_arrays(list_sizes, list_recalls),
    )


def compute_cost_curve(operating_curve: OperatingCurve) -> Curve | None:
    """Return the projected cost against the number of predicted positives, or None without scores and costs."""
    histogram, cost_model = operating_curve.projected_scores, operating_curve.cost_model
    if histogram is None or cost_model is None:
        return None
    coarse_indices = histogram.coarse_indices
    step = max(len(coarse_indices) // _COST_CURVE_POINT_COUNT, 1)
    special_indices = filter(None, [operating_curve.model.threshold_index, *operating_curve.goal_indices.values()])
    counts = histogram.get_threshold_counts(
        np.unique([0, *coarse_indices[::step], coarse_indices[-1], *special_indices])
    )
    return Curve.from_arrays(counts.predicted_positive_count, cost_model.compute_cost(counts).total)


def compute_decision_curve(histogram: ScoreHistogram, scale: ScoreScale) -> DecisionCurve:
    """Return the net benefit of `histogram`, and of flagging every case, at each threshold probability."""
    totals = histogram.total_counts
    probabilities = curves.round_float_noise(np.linspace(0, 0.98, _CURVE_POINT_COUNT // 2))
    indices = [histogram.find_threshold_index(value - scale.probability_offset) for value in probabilities]

    def compute_net_benefit(tp: Any, fp: Any) -> Curve:
        inputs = FormulaInputs(tp, fp, 0, 0, odds=probabilities / (1 - probabilities))
        return Curve.from_arrays(probabilities, compute_fraction("net_benefit", inputs)[0] / totals.total)

    model_curve = compute_net_benefit(histogram.tp[indices], histogram.fp[indices])
    return DecisionCurve(model_curve, compute_net_benefit(totals.tp, totals.fp))


def _count_top_positives(histogram: ScoreHistogram, list_size: float) -> float:
    """Return the positives among the `list_size` highest scores. A tie at the end counts in proportion."""
    index = histogram.find_capacity_index(list_size)
    if index == len(histogram):
        return float(histogram.tp[index])
    remaining_size = max(list_size - histogram.tp[index] - histogram.fp[index], 0)
    positives, negatives = histogram.positives[index], histogram.negatives[index]
    return float(histogram.tp[index] + positives * remaining_size / (positives + negatives))


def _compute_cumulative_gains(histogram: ScoreHistogram) -> tuple[CumulativeGain, ...]:
    """Return the gains at round list sizes near the number of positives."""
    totals, gains = histogram.total_counts, []
    sizes = {_round_to_1_2_5(min(totals.positives, totals.total / 4) * factor) for factor in _GAINS_LIST_SIZES}
    for size in sorted(size for size in sizes if 1 <= size < totals.total):
        positives = _count_top_positives(histogram, size)
        lift = positives / size / (totals.positives / totals.total)
        gains.append(CumulativeGain(size, positives, positives / totals.positives, lift))
    return tuple(gains)


def _round_to_1_2_5(value: float) -> float:
    power = 10.0 ** math.floor(math.log10(value))
    return min((step * power for step in (1, 2, 5, 10)), key=lambda rounded: abs(math.log(rounded / value)))
