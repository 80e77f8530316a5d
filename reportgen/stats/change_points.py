"""Bayesian change-point detection in a series of proportions, such as recall by period or by run.

Proportions are arcsine-transformed. Each candidate segment is compared with the rest of the series by a Bayes factor,
which is averaged over the segments and over the overdispersion (the variation between periods beyond sampling error).
That allows both for the number of candidates and for the uncertainty of the overdispersion in a short series.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from reportgen.stats.intervals import Proportion
from reportgen.stats.numeric import BoolArray, FloatArray, IntArray, compute_cumulative_sum

# The Bayes factor that a change needs in order to be reported.
MIN_BAYES_FACTOR = 16
# The Bayes factors needed to move a change's start earlier, and for a change found after excluding other points.
_MIN_EXTENSION_BAYES_FACTOR = 10
_MIN_CONDITIONAL_BAYES_FACTOR = 200
# A grid of standard deviations and its prior. On the arcsine scale, 0.01 is one percentage point at 50%.
_OVERDISPERSION_GRID = np.append(0, np.geomspace(0.005, 0.4, 20))
# The prior's weight on no overdispersion, and its scale near a proportion of 0 or 1 and at 50%. A short series cannot
# estimate its overdispersion, so these set its false positive rate.
_NO_OVERDISPERSION_WEIGHT = 2.0
_MIN_OVERDISPERSION_SCALE, _MAX_OVERDISPERSION_SCALE = 0.025, 0.06
# The prior of a change's size is a mixture of two normals. The wide one stops a very large change from being
# attributed to overdispersion.
_TYPICAL_CHANGE_SCALE = 0.2
_LARGE_CHANGE_SCALE = 0.8
_LARGE_CHANGE_PROBABILITY = 0.02
# Adjacent periods are pooled until the rarer outcome has this expected count.
_MIN_EXPECTED_COUNT = 4
# The prior probabilities of the three shapes of change.
_ONGOING_STEP_PRIOR = 0.55
_RAMP_PRIOR = 0.2
_ENDED_STEP_PRIOR = 0.25
# The extra prior weight of an ongoing step at an expected start.
_EXPECTED_STEP_PRIOR = 1.0
_MIN_RAMP_LENGTH = 3
# Two estimates of one change's start differ by up to one period, or by this share of its length.
_ONSET_TOLERANCE = 0.25


@dataclass(frozen=True)
class ChangeSegment:
    """The periods [`start`, `stop`), in which the proportion was higher or lower than in the other periods."""

    start: int
    stop: int
    is_increase: bool
    log_bayes_factor: float


@dataclass(frozen=True)
class DetectedChanges:
    """An `ongoing` change, which reaches the end of the series, and an `ended` one, which does not."""

    ongoing: ChangeSegment | None = None
    ended: ChangeSegment | None = None


@dataclass(frozen=True)
class _Series:
    """Arcsine-transformed proportions and their sampling variances. A point pools the periods [start, stop)."""

    values: FloatArray
    variances: FloatArray
    starts: IntArray
    stops: IntArray
    expected_start: int | None = None

    def __len__(self) -> int:
        return len(self.values)

    def select_points(self, mask: BoolArray) -> _Series:
        """Return the points at which `mask` is true."""
        return _Series(
            self.values[mask], self.variances[mask], self.starts[mask], self.stops[mask], self.expected_start
        )

    def exclude_segment(self, segment: ChangeSegment) -> _Series:
        """Return the points outside `segment`."""
        return self.select_points((self.starts < segment.start) | (self.starts >= segment.stop))


class _Candidates(NamedTuple):
    """Candidate changes. `scores / information`, indexed by overdispersion and candidate, estimates their sizes."""

    starts: IntArray
    stops: IntArray
    priors: FloatArray
    information: FloatArray
    scores: FloatArray


def detect_change_points(
    proportions: Sequence[Proportion | None], higher_is_better: bool | None = None, expected_start: int | None = None
) -> DetectedChanges:
    """Return the ongoing and the ended change in `proportions`, which has None for a period without data.

    If `higher_is_better` is given, the end of a long improvement is reported as an ongoing degradation.
    `expected_start` is a period at which something else changed. An ongoing step there gets a higher prior.
    """
    series, period_count = replace(_build_pooled_series(proportions), expected_start=expected_start), len(proportions)
    primary = _find_best_segment(series)
    if primary is None:
        return DetectedChanges()
    series_stop = int(series.stops[-1])
    is_ended_improvement = primary.stop < series_stop and primary.is_increase == higher_is_better
    if is_ended_improvement and (degradation := _find_degradation_after(series, primary)):
        initial_segment = ChangeSegment(0, primary.start, not primary.is_increase, primary.log_bayes_factor)
        return DetectedChanges(replace(degradation, stop=period_count), initial_segment)

    remainder = series.exclude_segment(primary)
    secondary = _find_best_segment(remainder)
    if not _is_primary_supported(series, primary, secondary):
        return DetectedChanges()
    if secondary and not secondary.log_bayes_factor > math.log(MIN_BAYES_FACTOR):
        secondary = None

    if primary.stop == series_stop:
        ended = secondary if secondary and secondary.stop < remainder.stops[-1] else None
        ongoing = _extend_segment_start(series.exclude_segment(ended) if ended else series, primary)
        return DetectedChanges(replace(ongoing, stop=period_count), ended)
    if secondary and secondary.stop == series_stop:
        next_start = series.starts[series.starts >= primary.stop][0]
        if secondary.is_increase == primary.is_increase and secondary.start == next_start:
            # A partial recovery is reported as one change, from the start of the primary segment.
            return DetectedChanges(replace(secondary, start=primary.start, stop=period_count))
        return DetectedChanges(replace(secondary, stop=period_count), primary)
    return DetectedChanges(ended=primary)


def is_same_onset(first_start: int, second_start: int, stop: int) -> bool:
    """Return whether two segments that end at `stop` start closely enough to be estimates of one change."""
    return abs(first_start - second_start) <= max(1, _ONSET_TOLERANCE * (stop - min(first_start, second_start)))


def _is_primary_supported(series: _Series, primary: ChangeSegment, secondary: ChangeSegment | None) -> bool:
    """Return whether a change reaches `MIN_BAYES_FACTOR`, either in all of `series` or outside a strong `secondary`."""
    if not primary.log_bayes_factor < math.log(MIN_BAYES_FACTOR):
        return True
    # Two changes can mask each other, since each inflates the overdispersion against which the other is tested.
    if secondary and secondary.log_bayes_factor > math.log(_MIN_CONDITIONAL_BAYES_FACTOR):
        unmasked = _find_best_segment(series.exclude_segment(secondary))
        return unmasked is not None and not unmasked.log_bayes_factor < math.log(MIN_BAYES_FACTOR)
    return False


def _find_degradation_after(series: _Series, improvement: ChangeSegment) -> ChangeSegment | None:
    """Return the ongoing change that ends `improvement`, if that is long enough to be the baseline of `series`."""
    start, stop = series.starts.searchsorted([improvement.start, improvement.stop]).tolist()
    if stop - start < max(start + 1, _MIN_RAMP_LENGTH):
        return None
    change = _find_best_segment(series.select_points(series.starts >= improvement.start), only_ongoing=True)
    if change is None or change.is_increase == improvement.is_increase:
        return None
    return change if change.log_bayes_factor > math.log(_MIN_CONDITIONAL_BAYES_FACTOR) else None


def _extend_segment_start(series: _Series, segment: ChangeSegment) -> ChangeSegment:
    """Return `segment` extended over earlier changes in its direction, since a ramp starts before its best-fit step."""
    while earlier := _find_best_segment(series.select_points(series.starts < segment.start), only_ongoing=True):
        is_weak = earlier.log_bayes_factor < math.log(_MIN_EXTENSION_BAYES_FACTOR)
        if is_weak or earlier.is_increase != segment.is_increase:
            break
        segment = replace(segment, start=earlier.start)
    return segment


def _build_pooled_series(proportions: Sequence[Proportion | None]) -> _Series:
    """Return `proportions` after Anscombe's arcsine transform, pooling adjacent periods that are too small."""
    periods = [
        (index, proportion.value * proportion.effective_sample_size, proportion.effective_sample_size)
        for index, proportion in enumerate(proportions)
        if proportion and proportion.effective_sample_size > 0
    ]
    total_size = sum(size for _, _, size in periods) or 1.0
    overall_rate = sum(success_count for _, success_count, _ in periods) / total_size
    min_size = _MIN_EXPECTED_COUNT / max(min(overall_rate, 1 - overall_rate), 1e-12)
    # Each point is [successes, size, start, stop]. Pooling from the end keeps the latest point as short as possible.
    points: list[list[float]] = []
    for index, success_count, size in reversed(periods):
        if not points or points[-1][1] >= min_size:
            points.append([0.0, 0.0, index, index + 1])
        point = points[-1]
        point[:3] = point[0] + success_count, point[1] + size, index
    successes, sizes, starts, stops = np.array(points[::-1]).reshape(-1, 4).T
    values = np.arcsin(np.sqrt(((successes + 0.375) / (sizes + 0.75)).clip(0, 1)))
    return _Series(values, 1 / (4 * sizes + 2), starts.astype(int), stops.astype(int))


def _compute_overdispersion_prior(series: _Series) -> FloatArray:
    """Return the prior weight of each `_OVERDISPERSION_GRID` value, for variation that is constant in log odds."""
    # The factor sin(2x) is 2 * sqrt(p * (1 - p)) for the proportion p whose arcsine transform is x.
    scale = max(_MAX_OVERDISPERSION_SCALE * math.sin(2 * series.values.mean()), _MIN_OVERDISPERSION_SCALE)
    return np.append(_NO_OVERDISPERSION_WEIGHT, 1 / (1 + (_OVERDISPERSION_GRID[1:] / scale) ** 3))


def _find_best_segment(series: _Series, only_ongoing: bool = False) -> ChangeSegment | None:
    """Return the most probable change in `series`, with the Bayes factor of any change against none."""
    if len(series) < 2:
        return None
    # The first axis of these arrays is the overdispersion.
    weights = 1 / (series.variances + _OVERDISPERSION_GRID[:, None] ** 2)
    total_weights = weights.sum(axis=1, keepdims=True)
    residuals = series.values - (weights * series.values).sum(axis=1, keepdims=True) / total_weights
    log_likelihood = ((np.log(weights) - weights * residuals**2).sum(axis=1, keepdims=True) - np.log(total_weights)) / 2
    null_log_evidence = log_likelihood + np.log(_compute_overdispersion_prior(series)[:, None])

    candidate_sets = [_build_step_candidates(weights, residuals, only_ongoing)]
    if len(series) > _MIN_RAMP_LENGTH:
        candidate_sets.append(_build_ramp_candidates(weights, residuals))
    starts, stops, priors, information, scores = (
        np.concatenate(arrays, axis=-1) for arrays in zip(*candidate_sets, strict=True)
    )
    if series.expected_start is not None:
        # The first candidates are the ongoing steps, in order of their start.
        is_expected = (series.starts[1:] <= series.expected_start) & (series.expected_start < series.stops[1:])
        priors[: len(series) - 1] += _EXPECTED_STEP_PRIOR * is_expected
    typical_term, large_term = (
        (scores**2 / (information + scale**-2) - np.log1p(information * scale**2)) / 2 + math.log(probability)
        for scale, probability in (
            (_TYPICAL_CHANGE_SCALE, 1 - _LARGE_CHANGE_PROBABILITY),
            (_LARGE_CHANGE_SCALE, _LARGE_CHANGE_PROBABILITY),
        )
    )
    joint_log_evidence = null_log_evidence + np.logaddexp(typical_term, large_term)
    candidate_log_evidence = np.logaddexp.reduce(joint_log_evidence, axis=0) + np.log(priors / priors.sum())

    best_index = int(candidate_log_evidence.argmax())
    overdispersion_index = int(joint_log_evidence[:, best_index].argmax())
    log_bayes_factor = np.logaddexp.reduce(candidate_log_evidence) - np.logaddexp.reduce(null_log_evidence[:, 0])
    return ChangeSegment(
        start=int(series.starts[starts[best_index]]),
        stop=int(series.stops[stops[best_index] - 1]),
        is_increase=bool(scores[overdispersion_index, best_index] > 0),
        log_bayes_factor=float(log_bayes_factor),
    )


def _build_step_candidates(weights: FloatArray, residuals: FloatArray, only_ongoing: bool) -> _Candidates:
    """Return every ongoing step change and, unless `only_ongoing`, the ended ones of up to 40 different lengths."""
    point_count, total_weights = weights.shape[1], weights.sum(axis=1, keepdims=True)
    lengths = np.unique(np.geomspace(1, max(point_count - 2, 1), 0 if only_ongoing else 40).round().astype(int))
    ongoing_segments = [(start, point_count) for start in range(1, point_count)]
    ended_segments = [(start, start + length) for length in lengths for start in range(1, point_count - length)]
    starts, stops = np.array(ongoing_segments + ended_segments).T
    segment_weights, scores = (
        sums[:, stops] - sums[:, starts] for sums in map(compute_cumulative_sum, (weights, weights * residuals))
    )
    priors = np.where(
        stops == point_count,
        _ONGOING_STEP_PRIOR / len(ongoing_segments),
        _ENDED_STEP_PRIOR / max(len(ended_segments), 1),
    )
    information = segment_weights * (total_weights - segment_weights) / total_weights
    return _Candidates(starts, stops, priors, information, scores)


def _build_ramp_candidates(weights: FloatArray, residuals: FloatArray) -> _Candidates:
    """Return linear ramps that reach the end of the series, from up to 60 different starts."""
    point_count = weights.shape[1]
    starts = np.unique(np.linspace(1, point_count - _MIN_RAMP_LENGTH, 60).round().astype(int))
    ramps = ((np.arange(point_count)[:, None] - starts + 1) / (point_count - starts)).clip(min=0)
    first_moments, second_moments, scores = (
        np.einsum("wp,ps->ws", *operands)
        for operands in ((weights, ramps), (weights, ramps**2), (weights * residuals, ramps))
    )
    information = second_moments - first_moments**2 / weights.sum(axis=1, keepdims=True)
    stops, priors = np.full(len(starts), point_count), np.full(len(starts), _RAMP_PRIOR / len(starts))
    return _Candidates(starts, stops, priors, information, scores)
