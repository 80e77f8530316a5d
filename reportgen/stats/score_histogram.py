"""The score histogram: the positives and negatives at each score, from which every curve and threshold is computed.

Bins are in descending order of score. A threshold index is the number of leading bins that are predicted positive.
"""

import operator
from bisect import bisect_right
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from reportgen.stats.confusion_matrix import BinaryConfusionMatrix, to_confusion_tuple
from reportgen.stats.intervals import NEGATIVE, POSITIVE, JackknifeHistogram
from reportgen.stats.metrics import FormulaInputs
from reportgen.stats.numeric import TOLERANCE, BoolArray, FloatArray, IntArray, compute_cumulative_sum, divide_or_zero

_COARSE_QUANTILE_COUNT = 200


@dataclass(frozen=True)
class RowWeights:
    """The weights and weighted amounts of each row or aggregated row; None where the input has none."""

    weights: FloatArray | None = None
    squared_weights: FloatArray | None = None
    amounts: FloatArray | None = None
    squared_amounts: FloatArray | None = None


class AmountSums(NamedTuple):
    """The weighted sums of the amounts, and of their squares, over the positives in each bin."""

    sums: FloatArray
    squared_sums: FloatArray


class ThresholdCounts(NamedTuple):
    """Confusion counts and amounts: scalars for one threshold, or arrays whose last axis is the threshold."""

    tp: Any
    fp: Any
    fn: Any
    tn: Any
    tp_amount: Any = 0.0
    fn_amount: Any = 0.0

    @classmethod
    def from_bins(cls, positives: FloatArray, negatives: FloatArray, amounts: FloatArray | None) -> ThresholdCounts:
        """Return the counts at every threshold index, from the `positives`, `negatives` and `amounts` per bin."""
        tp, fp = compute_cumulative_sum(positives), compute_cumulative_sum(negatives)
        tp_amount = np.zeros(1) if amounts is None else compute_cumulative_sum(amounts)
        return cls(tp, fp, tp[..., -1:] - tp, fp[..., -1:] - fp, tp_amount, tp_amount[..., -1:] - tp_amount)

    @classmethod
    def append_counts(cls, existing: ThresholdCounts | None, appended: ThresholdCounts) -> ThresholdCounts:
        """Return the arrays of `existing`, if any, followed by the single threshold `appended`."""
        if existing is None:
            return cls(*map(np.atleast_1d, appended))
        fields = zip(existing, appended, strict=True)
        return cls(*(np.append(np.broadcast_to(values, existing.tp.shape), value) for values, value in fields))

    @property
    def predicted_positive_count(self) -> Any:
        """The weighted count of cases that are predicted positive."""
        return self.tp + self.fp

    def to_formula_inputs(self, beta: float = 1.0) -> FormulaInputs:
        """Return the counts and `beta` as the arguments of a metric's formula."""
        return FormulaInputs(self.tp, self.fp, self.fn, self.tn, beta)


@dataclass(frozen=True)
class ScoreHistogram:
    """The weighted `positives` and `negatives` in one bin for each distinct score, in descending order."""

    scores: FloatArray
    positives: FloatArray
    negatives: FloatArray
    # Indexed by true class and bin; None if every weight is 1.
    squared_weights: FloatArray | None = None
    amounts: AmountSums | None = None
    # If an engine binned the scores: the maximum of each bin, whose minimum is in `scores`.
    max_scores: FloatArray | None = None
    # The same cases for each jackknife group, in far fewer bins; None without clusters.
    jackknife_groups: JackknifeHistogram | None = None

    @classmethod
    def from_rows(
        cls, scores: FloatArray, is_positive: BoolArray, row_weights: RowWeights, max_scores: FloatArray | None = None
    ) -> ScoreHistogram:
        """Return the histogram of rows with `scores`, labels `is_positive` and `row_weights`. Ties share a bin."""
        if row_weights.weights is None and row_weights.amounts is None:
            return cls._from_unweighted_rows(scores, is_positive)
        order = np.argsort(scores)[::-1]
        sorted_scores, positive_mask = scores[order], is_positive[order]
        bin_starts = _find_run_starts(sorted_scores)

        def sum_by_class(values: FloatArray) -> FloatArray:
            sorted_values = values[order]
            class_masks = ~positive_mask, positive_mask
            return np.array([np.add.reduceat(sorted_values * mask, bin_starts) for mask in class_masks])

        def sum_positives(values: FloatArray) -> FloatArray:
            return np.add.reduceat(values[order] * positive_mask, bin_starts)

        weights = sum_by_class(np.ones(len(scores)) if row_weights.weights is None else row_weights.weights)
        amounts = None
        if row_weights.amounts is not None and row_weights.squared_amounts is not None:
            amounts = AmountSums(sum_positives(row_weights.amounts), sum_positives(row_weights.squared_amounts))
        return cls(
            sorted_scores[bin_starts],
            weights[POSITIVE],
            weights[NEGATIVE],
            None if row_weights.squared_weights is None else sum_by_class(row_weights.squared_weights),
            amounts,
            None if max_scores is None else np.maximum.reduceat(max_scores[order], bin_starts),
        )

    @classmethod
    def _from_unweighted_rows(cls, scores: FloatArray, is_positive: BoolArray) -> ScoreHistogram:
        # Two sorts and a binary search are several times faster than one argsort.
        negated_scores = np.negative(scores)
        negated_scores.sort()
        bin_sizes: Any = 1
        if (negated_scores[1:] == negated_scores[:-1]).any():
            bin_starts = _find_run_starts(negated_scores)
            bin_sizes = np.diff(bin_starts, append=len(negated_scores))
            negated_scores = negated_scores[bin_starts]
        positive_bins = np.searchsorted(negated_scores, np.sort(-scores[is_positive]))
        # With millions of bins, allocation is most of the cost, so use the smallest integer type.
        positives: Any = np.zeros(len(negated_scores), np.int8 if len(negated_scores) == len(scores) else np.int32)
        bin_indices, positive_counts = np.unique(positive_bins, return_counts=True)
        positives[bin_indices] = positive_counts
        return cls(np.subtract(0.0, negated_scores, out=negated_scores), positives, bin_sizes - positives)

    def __len__(self) -> int:
        return len(self.scores)

    @cached_property
    def tp(self) -> FloatArray:
        """The true positives at each threshold index, from 0 to the number of bins."""
        return compute_cumulative_sum(self.positives)

    @cached_property
    def fp(self) -> FloatArray:
        """The false positives at each threshold index."""
        return compute_cumulative_sum(self.negatives)

    @cached_property
    def tp_amounts(self) -> FloatArray:
        """The total amount of the true positives at each threshold index."""
        return compute_cumulative_sum(np.zeros(len(self)) if self.amounts is None else self.amounts.sums)

    @cached_property
    def total_counts(self) -> BinaryConfusionMatrix:
        """The confusion matrix with every case predicted positive, which gives the class totals."""
        return self.get_confusion_matrix(len(self))

    @property
    def threshold_counts(self) -> ThresholdCounts:
        """The counts at every threshold index."""
        return self.get_threshold_counts(slice(None))

    def get_threshold_counts(self, threshold_indices: Any) -> ThresholdCounts:
        """Return the counts at `threshold_indices`, which is one index, an array or a slice."""
        tp, fp = self.tp[threshold_indices], self.fp[threshold_indices]
        fn, tn = self.tp[-1] - tp, self.fp[-1] - fp
        if self.amounts is None:
            return ThresholdCounts(tp, fp, fn, tn)
        tp_amount = self.tp_amounts[threshold_indices]
        return ThresholdCounts(tp, fp, fn, tn, tp_amount, self.tp_amounts[-1] - tp_amount)

    @property
    def squared_weights_by_class(self) -> FloatArray:
        """The sums of squared weights by true class and bin, also for an unweighted histogram."""
        if self.squared_weights is None:
            return np.array([self.negatives, self.positives], np.float64)
        return self.squared_weights

    @cached_property
    def case_weights(self) -> FloatArray:
        """The weight of one independent case by true class and bin; 1 where the bin has no case of that class."""
        weights = divide_or_zero(self.squared_weights_by_class, np.array([self.negatives, self.positives], np.float64))
        return np.where(weights > 0, weights, 1.0)

    def get_confusion_matrix(self, threshold_index: int) -> BinaryConfusionMatrix:
        """Return the confusion matrix with the first `threshold_index` bins predicted positive."""
        tp, fp = float(self.tp[threshold_index]), float(self.fp[threshold_index])
        fn, tn = float(self.tp[-1]) - tp, float(self.fp[-1]) - fp
        squared_weights = group_counts = None
        if self.squared_weights is not None:
            above = self.squared_weights[:, :threshold_index].sum(axis=1)
            below = self.squared_weights[:, threshold_index:].sum(axis=1)
            squared_weights = to_confusion_tuple([above[POSITIVE], above[NEGATIVE], below[POSITIVE], below[NEGATIVE]])
        if self.jackknife_groups:
            group_counts = self.jackknife_groups.compute_confusion_counts(self.get_jackknife_index(threshold_index))
        return BinaryConfusionMatrix(tp, fp, fn, tn, squared_weights, group_counts)

    def get_range_confusion_matrix(self, start: int, stop: int) -> BinaryConfusionMatrix:
        """Return the confusion matrix with only the bins in [`start`, `stop`) predicted positive."""
        start_matrix, stop_matrix = self.get_confusion_matrix(start), self.get_confusion_matrix(stop)

        def compute_range_cells(start_cells: Any, stop_cells: Any) -> Any:
            start_cells, stop_cells = np.asarray(start_cells), np.asarray(stop_cells)
            inside = (stop_cells[..., :2] - start_cells[..., :2]).clip(min=0)
            outside = start_cells[..., :2] + stop_cells[..., 2:]
            return np.concatenate([inside, outside], axis=-1)

        counts = compute_range_cells(start_matrix.to_confusion_counts(), stop_matrix.to_confusion_counts())
        squared_weights = group_counts = None
        if self.squared_weights is not None:
            squared_weights = to_confusion_tuple(
                compute_range_cells(start_matrix.squared_weights, stop_matrix.squared_weights)
            )
        if self.jackknife_groups is not None:
            group_counts = compute_range_cells(start_matrix.jackknife_groups, stop_matrix.jackknife_groups)
        return BinaryConfusionMatrix(*to_confusion_tuple(counts), squared_weights, group_counts)

    def get_jackknife_index(self, threshold_index: int) -> int:
        """Return `threshold_index` as an index into the bins of `jackknife_groups`, rounded up."""
        assert self.jackknife_groups
        if not threshold_index:
            return 0
        return int(np.count_nonzero(self.jackknife_groups.scores > self.scores[threshold_index - 1])) + 1

    def find_threshold_index(self, threshold: float) -> int:
        """Return the threshold index that predicts positive for every score at or above `threshold`."""
        return bisect_right(self.scores, -threshold, key=operator.neg)

    def find_capacity_index(self, capacity: float) -> int:
        """Return the largest threshold index that predicts at most `capacity` cases positive."""
        indices = range(len(self) + 1)
        return bisect_right(indices, capacity * (1 + TOLERANCE), key=lambda index: self.tp[index] + self.fp[index]) - 1

    def get_adjacent_scores(self, threshold_index: int) -> tuple[float, float]:
        """Return the highest score below `threshold_index` and the lowest above it; infinite if there is none."""
        max_scores = self.scores if self.max_scores is None else self.max_scores
        max_negative_score = max_scores[threshold_index] if threshold_index < len(self) else -np.inf
        min_positive_score = self.scores[threshold_index - 1] if threshold_index else np.inf
        return float(max_negative_score), float(min_positive_score)

    def merge_bins(self, threshold_indices: IntArray) -> ScoreHistogram:
        """Return a histogram whose bins end at `threshold_indices`, which ascend from above 0 to `len(self)`."""
        bin_starts = np.concatenate([[0], threshold_indices[:-1]])
        if self.positives.dtype.kind == "i":
            # Differences of integer sums are exact, and avoid copying the counts as floats.
            positives, negatives = (np.diff(sums[threshold_indices], prepend=0) for sums in (self.tp, self.fp))
        else:
            positives, negatives = (np.add.reduceat(counts, bin_starts) for counts in (self.positives, self.negatives))
        squared_weights = self.squared_weights
        return replace(
            self,
            scores=self.scores[threshold_indices - 1],
            positives=positives,
            negatives=negatives,
            squared_weights=None if squared_weights is None else np.add.reduceat(squared_weights, bin_starts, axis=1),
            amounts=self.amounts and AmountSums(*(np.add.reduceat(sums, bin_starts) for sums in self.amounts)),
            max_scores=None,
        )

    def binarize_at(self, threshold_index: int) -> ScoreHistogram:
        """Return the histogram of the labels predicted at `threshold_index`, with the scores 1 and 0."""
        bin_stops = np.unique([threshold_index or len(self), len(self)])
        scores = (bin_stops <= threshold_index).astype(np.float64)
        return replace(self.merge_bins(bin_stops), scores=scores, jackknife_groups=None)

    @cached_property
    def compacted(self) -> ScoreHistogram:
        """The histogram with each run of bins without positives merged into one bin.

        Ranking metrics and optimal thresholds are unchanged, and are much faster to compute at a low prevalence.
        """
        is_boundary = self.positives > 0
        is_boundary[:-1] |= is_boundary[1:]
        is_boundary[-1] = True
        return self.merge_bins(np.flatnonzero(is_boundary) + 1)

    @cached_property
    def coarse_indices(self) -> IntArray:
        """At most about 1,000 threshold indices, at quantiles of both classes, for resampling and plotting."""
        if len(self) <= 5 * _COARSE_QUANTILE_COUNT:
            return np.arange(1, len(self) + 1)
        linear_levels = np.linspace(0, 1, _COARSE_QUANTILE_COUNT + 1)[1:]
        geometric_levels = np.geomspace(1e-7, 1, _COARSE_QUANTILE_COUNT)
        positive_indices = np.searchsorted(self.tp, linear_levels * self.tp[-1])
        negative_indices = np.searchsorted(self.fp, np.append(linear_levels, geometric_levels) * self.fp[-1])
        indices = np.concatenate([positive_indices - 1, positive_indices, negative_indices, [len(self)]])
        return np.unique(indices.clip(1, len(self)))

    @cached_property
    def coarsened(self) -> ScoreHistogram:
        """The histogram whose bins end at `coarse_indices`."""
        return self.merge_bins(self.coarse_indices)

    def scale_classes(self, positive_factor: float, negative_factor: float) -> ScoreHistogram:
        """Return the histogram with its classes multiplied by the two factors, at the same effective class sizes."""
        if positive_factor == negative_factor == 1:
            return self
        groups = self.jackknife_groups
        return replace(
            self,
            positives=self.positives * positive_factor,
            negatives=self.negatives * negative_factor,
            squared_weights=self.squared_weights_by_class * np.array([[negative_factor], [positive_factor]]) ** 2,
            amounts=self.amounts and AmountSums(*(sums * positive_factor for sums in self.amounts)),
            jackknife_groups=groups and groups.scale_classes(positive_factor, negative_factor),
        )

    def apply_design_effect(self, positive_effect: float, negative_effect: float) -> ScoreHistogram:
        """Return the histogram with its effective class sizes divided by `positive_effect` and `negative_effect`.

        The effects replace the jackknife groups, unless both are 1.
        """
        if positive_effect == negative_effect == 1:
            return self
        squared_weights = self.squared_weights_by_class * np.array([[negative_effect], [positive_effect]])
        return replace(self, squared_weights=squared_weights, jackknife_groups=None)

    def apply_design_effect_at(self, threshold_index: int) -> ScoreHistogram:
        """Return the histogram with the design effects of recall and false positive rate at `threshold_index`."""
        matrix = self.get_confusion_matrix(threshold_index)
        return self.apply_design_effect(
            matrix.compute_design_effect("recall"), matrix.compute_design_effect("false_positive_rate")
        )

    def draw_bootstrap_samples(
        self, generator: np.random.Generator, sample_count: int
    ) -> tuple[FloatArray, FloatArray]:
        """Return the positives and negatives of `sample_count` Poisson bootstrap samples, indexed by sample and bin."""
        positive_weights, negative_weights = self.case_weights[POSITIVE], self.case_weights[NEGATIVE]
        shape = sample_count, len(self)
        positives = generator.poisson(self.positives / positive_weights, shape) * positive_weights
        negatives = generator.poisson(self.negatives / negative_weights, shape) * negative_weights
        return positives, negatives


def _find_run_starts(sorted_values: FloatArray) -> IntArray:
    """Return the first index of each run of equal `sorted_values`."""
    return np.flatnonzero(np.concatenate([[True], sorted_values[1:] != sorted_values[:-1]]))
