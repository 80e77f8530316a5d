"""Compact summaries of scores: downsampled ROC and precision-recall curves, plotted histograms, and quantiles.

The curves are only for plotting. No reported metric is computed from them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from reportgen.stats.intervals import Proportion
from reportgen.stats.numeric import FloatArray, compute_cumulative_sum, divide_or_zero
from reportgen.stats.score_histogram import ScoreHistogram

CURVE_POINT_COUNT = 300
HISTOGRAM_BIN_COUNT = 20
QUANTILE_LEVELS = np.linspace(0.05, 0.95, 19)


@dataclass(frozen=True)
class Curve:
    """The coordinates of a curve's points."""

    x: tuple[float, ...]
    y: tuple[float, ...]

    @classmethod
    def from_arrays(cls, x: FloatArray, y: FloatArray) -> Curve:
        """Return the curve with the coordinates `x` and `y`."""
        return cls(tuple(x.tolist()), tuple(y.tolist()))


@dataclass(frozen=True)
class PredictionDistribution:
    """A summary of one model's predictions in one period or run, for detecting prediction drift."""

    case_count: float
    # The proportion that is predicted positive; None for a multiclass model.
    positive_rate: float | None
    # The internal scores at QUANTILE_LEVELS; empty if the model has no scores.
    quantiles: tuple[float, ...]

    def get_quantile(self, level: float) -> float:
        """Return the score at quantile `level`, by linear interpolation."""
        return float(np.interp(level, QUANTILE_LEVELS, self.quantiles))

    def get_proportion_above(self, score: float) -> Proportion:
        """Return the proportion of cases above `score`, by linear interpolation."""
        return Proportion(1 - float(np.interp(score, self.quantiles, QUANTILE_LEVELS)), self.case_count)


def compute_roc_curve(histogram: ScoreHistogram) -> Curve:
    """Return the ROC curve of `histogram` at evenly spaced points along its path, to be joined by straight lines."""
    compacted = histogram.compacted
    fpr, tpr = compacted.fp / compacted.fp[-1], compacted.tp / compacted.tp[-1]
    path_length = fpr + tpr
    even_indices = np.searchsorted(path_length, np.linspace(0, 2, CURVE_POINT_COUNT)).clip(max=len(compacted))
    # A large group of tied scores is a long straight segment, which needs both of its endpoints.
    long_segments = np.flatnonzero(np.diff(path_length) > 2 / CURVE_POINT_COUNT)
    final_indices = np.array([np.searchsorted(tpr, 1), len(compacted)])
    indices = np.unique(np.concatenate([even_indices, long_segments, long_segments + 1, final_indices]))
    return Curve.from_arrays(fpr[indices], tpr[indices])


def compute_precision_recall_curve(histogram: ScoreHistogram) -> Curve:
    """Return the precision-recall curve of `histogram` as a step function whose area is the average precision.

    Each precision applies from the previous point's recall to its own.
    """
    compacted = histogram.compacted
    recall = compacted.tp / compacted.tp[-1]
    precision = divide_or_zero(compacted.tp, compacted.tp + compacted.fp)
    cumulative_area = compute_cumulative_sum(precision[1:] * np.diff(recall))
    even_indices = np.searchsorted(recall, np.linspace(0, 1, CURVE_POINT_COUNT // 2 + 1))
    indices = np.concatenate([even_indices, np.flatnonzero(np.diff(recall) > 2 / CURVE_POINT_COUNT)])
    step_recall, first_occurrences = np.unique(recall[indices], return_index=True)
    step_precision = (np.diff(cumulative_area[indices[first_occurrences]]) / np.diff(step_recall)).clip(0, 1)
    return Curve.from_arrays(step_recall, np.concatenate([step_precision[:1], step_precision]))


def compute_score_axis_range(histogram: ScoreHistogram) -> tuple[float, float]:
    """Return axis limits for the scores of `histogram`, excluding as outliers 0.5% at each end of each class."""
    levels = np.array([0.005, 0.995])
    indices = [np.searchsorted(sums, sums[-1] * levels) for sums in (histogram.tp, histogram.fp) if sums[-1]]
    scores = histogram.scores[np.concatenate(indices).clip(1, len(histogram)) - 1]
    min_score, max_score = float(scores.min()), float(scores.max())
    magnitude = max(abs(min_score), 1)
    if max_score - min_score > magnitude * 1e-9:
        return min_score, max_score
    return min_score - magnitude, max_score + magnitude


def round_float_noise(values: FloatArray) -> FloatArray:
    """Return `values` rounded to 13 significant digits, so that 0.7000000000000001 becomes 0.7."""
    return np.array([float(f"{value:.13g}") for value in values])


def compute_histogram_edges(
    histogram: ScoreHistogram, min_score: float, max_score: float, threshold: float | None
) -> tuple[FloatArray, float | None]:
    """Return bar edges from `min_score` to `max_score`, and the edge at `threshold` if it is within that range.

    If every score in `histogram` is an integer, so is every edge, and a score's bar starts at or below that score.
    """
    score_range = max_score - min_score
    if score_range > 1 and (histogram.scores % 1 == 0).all():
        bar_width = max(np.ceil(score_range / HISTOGRAM_BIN_COUNT), 1)
        edges = np.arange(min_score, max_score + bar_width + 0.5, bar_width)
        threshold = None if threshold is None else math.ceil(threshold)
    else:
        edges = round_float_noise(min_score + score_range * np.arange(HISTOGRAM_BIN_COUNT + 1) / HISTOGRAM_BIN_COUNT)
    if threshold is None or not edges[0] <= threshold <= edges[-1]:
        return edges, None
    if threshold not in edges:
        edges[1 + np.abs(edges[1:-1] - threshold).argmin()] = threshold
    return edges, threshold


def count_between_edges(histogram: ScoreHistogram, edges: Sequence[float]) -> tuple[FloatArray, FloatArray]:
    """Return the positives and negatives of `histogram` between consecutive `edges`; the end bins are unbounded."""
    indices = [len(histogram), *map(histogram.find_threshold_index, edges[1:-1]), 0]
    # Adding 0.0 turns -0.0 into 0.0.
    return -np.diff(histogram.tp[indices]) + 0.0, -np.diff(histogram.fp[indices]) + 0.0
