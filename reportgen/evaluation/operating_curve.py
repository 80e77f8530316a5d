"""A binary model's operating points: the threshold in use, the best for each goal, and a sample of others."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from reportgen.aggregation.binary import BinaryAggregator, DecisionRule, ModelHistograms
from reportgen.errors import OptionError
from reportgen.evaluation.binary_result import OperatingPoint, ThresholdSource
from reportgen.evaluation.population import Population
from reportgen.ingestion.task_plan import ScoreScale
from reportgen.settings import Settings
from reportgen.stats.confusion_matrix import BinaryConfusionMatrix
from reportgen.stats.costs import CostModel
from reportgen.stats.numeric import TOLERANCE, IntArray, find_shortest_decimal
from reportgen.stats.score_histogram import ScoreHistogram
from reportgen.stats.thresholds import (
    find_min_precision_index,
    find_min_recall_index,
    find_optimal_threshold_index,
    make_cost_objective,
    make_metric_objective,
)

DEFAULT_THRESHOLD = 0.5
_UNSCORED_SCALE = ScoreScale(is_probability=False)
GOALS = ("best_f", "lowest_cost", "min_recall", "min_precision", "capacity")
_SAMPLE_RECALLS = (0.1, 0.3, 0.5, 0.65, 0.8, 0.9, 0.96)
_MAX_RECALL_STEPS = 2000


@dataclass(frozen=True)
class ThresholdedModel:
    """A binary model with its decision `rule`. `label_histogram` holds its predicted labels, as scores of 1 and 0.

    `threshold_index` is where those labels divide `score_histogram`, and `threshold` is the same on the user's scale.
    Both are None if no threshold reproduces the labels.
    """

    rule: DecisionRule
    label_histogram: ScoreHistogram
    source: ThresholdSource
    score_histogram: ScoreHistogram | None = None
    scale: ScoreScale = _UNSCORED_SCALE
    threshold_index: int | None = None
    threshold: float | None = None

    @property
    def counts(self) -> BinaryConfusionMatrix:
        return self.label_histogram.get_confusion_matrix(self.label_histogram.find_threshold_index(1))

    @property
    def threshold_range(self) -> tuple[float | None, float | None] | None:
        """The scores on either side of the threshold that the file's labels imply; None for an unbounded side."""
        if self.source is not ThresholdSource.FILE or self.score_histogram is None or self.threshold_index is None:
            return None
        scores = sorted(map(self.scale.flip_sign, self.score_histogram.get_adjacent_scores(self.threshold_index)))
        lower_bound, upper_bound = (None if math.isinf(score) else score for score in scores)
        return lower_bound, upper_bound


def apply_current_threshold(aggregator: BinaryAggregator, model_index: int, settings: Settings) -> ThresholdedModel:
    """Return the model at `model_index` as it is in use."""
    score_plan, given_threshold = aggregator.task.models[model_index].score, settings.threshold
    if score_plan and given_threshold is not None:
        given_threshold = score_plan.scale.normalize_percent_threshold(given_threshold)
    exact_threshold = DEFAULT_THRESHOLD if given_threshold is None else given_threshold
    histograms = aggregator.aggregate_model(model_index, exact_threshold)
    if histograms.label_histogram:
        rule = DecisionRule(model_index, None)
        labels = aggregator.add_jackknife_groups(histograms.label_histogram, rule)
        if score_plan is None:
            return ThresholdedModel(rule, labels, ThresholdSource.FILE)
        index, implied_threshold = _infer_threshold(histograms, score_plan.scale)
        return ThresholdedModel(
            rule, labels, ThresholdSource.FILE, histograms.score_histogram, score_plan.scale, index, implied_threshold
        )
    assert score_plan and histograms.score_histogram
    histogram, scale = histograms.score_histogram, score_plan.scale
    if given_threshold is not None:
        threshold, source = given_threshold, ThresholdSource.OPTION
    elif scale.is_probability:
        threshold, source = DEFAULT_THRESHOLD, ThresholdSource.DEFAULT
    else:
        threshold, source = _tune_threshold(histogram, scale, settings), ThresholdSource.TUNED
    return apply_threshold(aggregator, model_index, histogram, scale, threshold, source)


def _infer_threshold(histograms: ModelHistograms, scale: ScoreScale) -> tuple[int | None, float | None]:
    """Return the index and value of the threshold that reproduces the predicted labels, if one does."""
    assert histograms.score_histogram
    below, above = histograms.max_predicted_negative_score, histograms.min_predicted_positive_score
    if below >= above:
        return None, None
    is_default = scale.is_probability and below < scale.to_internal_threshold(DEFAULT_THRESHOLD) <= above
    threshold = DEFAULT_THRESHOLD if is_default else scale.flip_sign(find_shortest_decimal(below, above))
    return histograms.score_histogram.find_threshold_index(above), threshold


def _tune_threshold(histogram: ScoreHistogram, scale: ScoreScale, settings: Settings) -> float:
    """Return the threshold that maximizes F-beta on `histogram`, at `--prevalence` if it is given."""
    if flags := settings.get_given_flags("require", "history"):
        raise OptionError(
            f"{flags[0]} needs a fixed threshold, and these scores are not probabilities. A threshold tuned on each "
            "file would overstate performance and change from run to run. Give --threshold."
        )
    totals, factors = histogram.total_counts, (1.0, 1.0)
    if settings.prevalence and totals.positives and totals.negatives:
        factors = totals.get_prevalence_factors(settings.prevalence)
    objective = make_metric_objective("f_beta", settings.beta)
    return get_threshold_at(
        histogram, find_optimal_threshold_index(histogram.scale_classes(*factors), objective), scale
    )


def apply_threshold(
    aggregator: BinaryAggregator,
    model_index: int,
    histogram: ScoreHistogram,
    scale: ScoreScale,
    threshold: float,
    source: ThresholdSource,
) -> ThresholdedModel:
    """Return the model at `model_index`, whose scores are `histogram`, at `threshold` on the user's scale."""
    rule = DecisionRule(model_index, scale.to_internal_threshold(threshold))
    index = histogram.find_threshold_index(rule.effective_threshold)
    labels = aggregator.add_jackknife_groups(histogram.binarize_at(index), rule)
    return ThresholdedModel(rule, labels, source, histogram, scale, index, threshold)


def get_threshold_at(histogram: ScoreHistogram, threshold_index: int, scale: ScoreScale) -> float:
    """Return the shortest decimal, on the user's scale, that divides `histogram` at `threshold_index`."""
    below, above = histogram.get_adjacent_scores(threshold_index)
    if scale.is_single_precision and abs(below) < 1e38:
        below += abs(float(np.spacing(np.float32(below)))) / 2
    return scale.flip_sign(find_shortest_decimal(below, above))


@dataclass(frozen=True)
class OperatingCurve:
    """The counts and costs of `model` at any threshold, on the evaluated rows and projected onto `population`."""

    model: ThresholdedModel
    settings: Settings
    population: Population
    cost_model: CostModel | None

    @cached_property
    def projected_labels(self) -> ScoreHistogram:
        return self.population.project_histogram(self.model.label_histogram)

    @cached_property
    def projected_scores(self) -> ScoreHistogram | None:
        histogram = self.model.score_histogram
        return histogram and self.population.project_histogram(histogram)

    @cached_property
    def current_point(self) -> OperatingPoint:
        labels = self.model.label_histogram
        return self._build_point(labels, self.projected_labels, labels.find_threshold_index(1), self.model.threshold)

    def get_point(self, threshold_index: int, threshold: float | None = None) -> OperatingPoint:
        """Return the point at `threshold_index`. `threshold` defaults to the shortest decimal that gives it."""
        assert self.model.score_histogram and self.projected_scores
        if threshold_index == self.model.threshold_index:
            return self.current_point
        if threshold is None:
            threshold = get_threshold_at(self.model.score_histogram, threshold_index, self.model.scale)
        return self._build_point(self.model.score_histogram, self.projected_scores, threshold_index, threshold)

    def find_nearest_point(self, alert_count: float) -> OperatingPoint:
        """Return the point with about `alert_count` projected alerts; without scores, the current point."""
        if self.projected_scores is None:
            return self.current_point
        index = self.projected_scores.find_capacity_index(alert_count)
        points = map(self.get_point, sorted({max(index, 1), min(index + 1, len(self.projected_scores))}))
        return min(points, key=lambda point: abs(point.projected_counts.predicted_positive_count - alert_count))

    def get_rule(self, point: OperatingPoint) -> DecisionRule:
        """Return the decision rule that gives `point`."""
        if point is self.current_point or point.threshold is None:
            return self.model.rule
        return DecisionRule(self.model.rule.model_index, self.model.scale.to_internal_threshold(point.threshold))

    def _build_point(
        self, histogram: ScoreHistogram, projected: ScoreHistogram, index: int, threshold: float | None
    ) -> OperatingPoint:
        counts = histogram.get_confusion_matrix(index)
        projected_counts = self.population.project_counts(counts)
        if self.cost_model is None:
            return OperatingPoint(threshold, counts, projected_counts)
        cost = self.cost_model.compute_cost(histogram.get_threshold_counts(index))
        projected_cost = self.cost_model.compute_cost(projected.get_threshold_counts(index))
        return OperatingPoint(threshold, counts, projected_counts, float(cost.total), projected_cost)

    @cached_property
    def goal_indices(self) -> dict[str, int | None]:
        """For each goal that applies, the best threshold index on these rows; None if it is unreachable."""
        histogram, settings, counts = self.projected_scores, self.settings, self.model.counts
        indices: dict[str, int | None] = {}
        if histogram is None:
            return indices
        if counts.positives and counts.negatives:
            indices["best_f"] = find_optimal_threshold_index(histogram, make_metric_objective("f_beta", settings.beta))
        if self.cost_model:
            indices["lowest_cost"] = find_optimal_threshold_index(histogram, make_cost_objective(self.cost_model))
        if settings.min_recall and counts.positives:
            indices["min_recall"] = find_min_recall_index(histogram, settings.min_recall)
        if settings.min_precision:
            indices["min_precision"] = find_min_precision_index(histogram, settings.min_precision)
        if self.population.capacity:
            indices["capacity"] = histogram.find_capacity_index(self.population.capacity) or None
        return indices

    @cached_property
    def goal_points(self) -> dict[str, OperatingPoint | None]:
        points = {goal: self.get_point(index) for goal, index in self.goal_indices.items() if index is not None}
        return dict.fromkeys(GOALS) | points

    @cached_property
    def candidate_indices(self) -> IntArray:
        """The threshold indices to search, from 0 up: one at each positive, or a few thousand if there are more."""
        histogram = self.model.score_histogram
        assert histogram
        recall_steps = np.searchsorted(histogram.tp, np.linspace(0, 1, _MAX_RECALL_STEPS + 1) * histogram.tp[-1])
        special_indices = [0, self.model.threshold_index or 0, *filter(None, self.goal_indices.values())]
        return np.unique(np.concatenate([recall_steps, histogram.coarse_indices, special_indices]))

    def find_unreachable_goals(self) -> dict[str, OperatingPoint]:
        """Return the closest point for each goal that no threshold meets."""
        if self.projected_scores is None:
            return dict.fromkeys(self._list_goals_unmet_by_labels(), self.current_point)
        return {
            goal: self.get_point(_find_closest_index(goal, self.projected_scores))
            for goal, index in self.goal_indices.items()
            if index is None
        }

    def _list_goals_unmet_by_labels(self) -> list[str]:
        counts, settings, goals = self.current_point.projected_counts, self.settings, []
        alert_count = counts.predicted_positive_count
        if counts.tp < (settings.min_recall or 0) * counts.positives * (1 - TOLERANCE):
            goals.append("min_recall")
        if settings.min_precision and counts.tp <= settings.min_precision * alert_count * (1 - TOLERANCE):
            goals.append("min_precision")
        if alert_count > (self.population.capacity or np.inf) * (1 + TOLERANCE):
            goals.append("capacity")
        return goals

    @cached_property
    def sample_points(self) -> tuple[OperatingPoint, ...]:
        """Round thresholds spread over recall, with the current one; fewest predicted positives first."""
        histogram, scale, current_index = self.model.score_histogram, self.model.scale, self.model.threshold_index
        assert histogram
        points = {} if current_index is None else {current_index: self.current_point}
        cumulative = histogram.tp if histogram.total_counts.positives else histogram.fp
        # A round number may fall inside one of an engine's bins, where the counts are not known.
        is_exact = histogram.max_scores is None and not scale.is_single_precision
        for recall in _SAMPLE_RECALLS:
            margin = min(0.04, (1 - recall) / 2)
            recall_range = np.array([recall - margin, recall + margin])
            first, last = np.searchsorted(cumulative, cumulative[-1] * recall_range).tolist()
            if not any(first <= index <= last for index in points):
                below, above = histogram.get_adjacent_scores(last)[0], histogram.get_adjacent_scores(first)[1]
                threshold = find_shortest_decimal(below, above)
                index = histogram.find_threshold_index(threshold)
                points[index] = self.get_point(index, scale.flip_sign(threshold) if is_exact else None)
        return tuple(points[index] for index in sorted(points))


def _find_closest_index(goal: str, histogram: ScoreHistogram) -> int:
    if goal == "capacity" or not histogram.total_counts.positives:
        return 1
    max_precision = float(make_metric_objective("precision")(histogram.compacted.threshold_counts).max())
    return find_min_precision_index(histogram, max_precision) or 1
