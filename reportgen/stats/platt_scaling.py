"""Platt scaling: the expected positives and amounts in each bin of a score histogram, without the sampling noise."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from reportgen.stats.intervals import NEGATIVE, POSITIVE
from reportgen.stats.numeric import FloatArray, IntArray, divide_or_zero
from reportgen.stats.score_histogram import ScoreHistogram, ThresholdCounts

# The spline's knots, as quantiles of the scores of the minority class.
_KNOT_QUANTILES = (0.1, 0.5, 0.9)
# The 95th percentile of chi-square with 4 degrees of freedom: one for the rank, and one for each knot.
_MAX_SPLINE_DEVIANCE = 9.49
# The 99th percentile of chi-square with 2 degrees of freedom.
_MAX_AMOUNT_CHI_SQUARE = 9.21
_MIN_AMOUNT_BIN_COUNT = 6
# A tie with this share of the cases has its own coefficient: it is often a floor, such as 0, that is off the line.
_MIN_TIE_SHARE = 0.2
_MIN_PROBABILITY = 1e-12
_MAX_LOG_ODDS = 40.0
_MAX_ITERATIONS = 50
_MIN_DEVIANCE_DECREASE = 1e-9


@dataclass(frozen=True)
class PlattScaling:
    """A logistic regression of the true label on `features`, which has a row for each bin of a histogram."""

    features: FloatArray
    log_odds: FloatArray
    # Maps the residuals of the bins to the Newton step of the coefficients.
    step_matrix: FloatArray
    # Proportional to the expected amount of a positive in each bin; None without amounts.
    relative_amounts: FloatArray | None

    @classmethod
    def from_histogram(cls, histogram: ScoreHistogram, predictor: FloatArray) -> Self:
        """Fit `histogram`, which must have both classes, on `predictor`, which has a value for each bin.

        If a likelihood-ratio test rejects a straight line, a linear spline in the rank of the score is added.
        """
        totals, sizes = histogram.total_counts, histogram.positives + histogram.negatives
        # Platt's smoothed targets keep the coefficients finite if the classes are separable.
        targets = histogram.positives * (1 - 1 / (totals.positives / totals.weight_per_positive + 2))
        targets = targets + histogram.negatives / (totals.negatives / totals.weight_per_negative + 2)
        rank_log_odds = -_compute_logit(_compute_midranks(sizes))
        minority = histogram.positives if totals.positives <= totals.negatives else histogram.negatives
        knots = np.interp(_KNOT_QUANTILES, _compute_midranks(minority), rank_log_odds)
        tie_bins = np.flatnonzero(sizes >= _MIN_TIE_SHARE * sizes.sum())
        columns = [predictor, *(np.equal(np.arange(len(sizes)), index).astype(np.float64) for index in tie_bins)]
        line = _build_features(columns)
        spline = _build_features([*columns, rank_log_odds, *(np.maximum(rank_log_odds - knot, 0) for knot in knots)])
        (line_log_odds, line_deviance), (spline_log_odds, spline_deviance) = (
            _fit_logistic_regression(features, targets, sizes) for features in (line, spline)
        )
        is_nonlinear = line_deviance - spline_deviance > _MAX_SPLINE_DEVIANCE * _compute_dispersion(
            histogram, _compute_expit(spline_log_odds)
        )
        features, log_odds = (spline, spline_log_odds) if is_nonlinear else (line, line_log_odds)
        step_matrix = _compute_step_matrix(features, log_odds, sizes)
        return cls(features, log_odds, step_matrix, _fit_relative_amounts(histogram, rank_log_odds))

    def smooth_counts(self, counts: ThresholdCounts, class_factors: tuple[float, float]) -> ThresholdCounts:
        """Return the expected value of `counts`, which are those of the fitted histogram or of bootstrap samples of it.

        The positives and negatives in `counts` and in the result are scaled by `class_factors`. Each sample is refitted
        by one Newton step.
        """
        positives, negatives = np.diff(counts.tp) / class_factors[0], np.diff(counts.fp) / class_factors[1]
        sizes = positives + negatives
        residuals = positives - sizes * _compute_expit(self.log_odds)
        rates = _compute_expit(self.log_odds + residuals @ self.step_matrix @ self.features.T)
        expected_positives, amounts = sizes * rates * class_factors[0], None
        if self.relative_amounts is not None:
            relative_total = np.asarray(np.diff(counts.tp) @ self.relative_amounts)[..., None]
            unit_amount = divide_or_zero(counts.tp_amount[..., -1:], relative_total)
            amounts = expected_positives * self.relative_amounts * unit_amount
        return ThresholdCounts.from_bins(expected_positives, sizes * (1 - rates) * class_factors[1], amounts)


def compute_predictor(histogram: ScoreHistogram, bin_stops: IntArray, probability_offset: float | None) -> FloatArray:
    """Return the median score of each bin of `histogram.merge_bins(bin_stops)`.

    It is in log-odds unless `probability_offset` is None, which means that the scores are not probabilities.
    """
    scores = histogram.scores[(np.append(0, bin_stops[:-1]) + bin_stops - 1) // 2].astype(np.float64)
    if probability_offset is None:
        finite_scores = scores[np.isfinite(scores)]
        return np.asarray(scores.clip(finite_scores.min(initial=0), finite_scores.max(initial=0)))
    probabilities = scores + probability_offset
    interior = probabilities[(probabilities > 0) & (probabilities < 1)]
    # Exactly 0 or 1 has infinite log-odds, so it is moved halfway to the nearest other probability.
    probabilities = probabilities.clip(interior.min(initial=0.5) / 2, (1 + interior.max(initial=0.5)) / 2)
    return _compute_logit(probabilities)


def _compute_logit(probabilities: FloatArray) -> FloatArray:
    clipped = probabilities.clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
    return np.asarray(np.log(clipped / (1 - clipped)))


def _compute_expit(log_odds: FloatArray) -> FloatArray:
    return np.asarray(1 / (1 + np.exp(-log_odds.clip(-_MAX_LOG_ODDS, _MAX_LOG_ODDS))))


def _compute_midranks(counts: FloatArray) -> FloatArray:
    """Return the share of `counts` that precedes the middle of each bin."""
    return np.asarray((np.cumsum(counts) - counts / 2) / counts.sum())


def _build_features(columns: list[FloatArray]) -> FloatArray:
    """Return a matrix of an intercept and `columns`, each scaled to the range from 0 to 1."""
    scaled = [(column - column.min()) / (np.ptp(column) or 1) for column in columns]
    return np.column_stack([np.ones(len(columns[0])), *scaled])


def _compute_step_matrix(features: FloatArray, log_odds: FloatArray, sizes: FloatArray) -> FloatArray:
    rates = _compute_expit(log_odds)
    # With few distinct scores the features are collinear, hence the pseudo-inverse.
    information = (features.T * (sizes * rates * (1 - rates))) @ features
    return np.asarray(features @ np.linalg.pinv(information, 1e-12, hermitian=True))


def _fit_logistic_regression(features: FloatArray, targets: FloatArray, sizes: FloatArray) -> tuple[FloatArray, float]:
    """Return the fitted log-odds and the deviance for `targets` positives among `sizes` cases, by Newton's method."""

    def compute_deviance(log_odds: FloatArray) -> float:
        return 2 * float(np.sum(sizes * np.logaddexp(0, log_odds) - targets * log_odds))

    log_odds = np.full(len(sizes), np.log(targets.sum() / (sizes - targets).sum()))
    deviance = compute_deviance(log_odds)
    for _ in range(_MAX_ITERATIONS):
        residuals = targets - sizes * _compute_expit(log_odds)
        step = features @ (residuals @ _compute_step_matrix(features, log_odds, sizes))
        for _ in range(_MAX_ITERATIONS):
            if (new_deviance := compute_deviance(log_odds + step)) <= deviance:
                break
            step = step / 2
        has_converged = deviance - new_deviance <= _MIN_DEVIANCE_DECREASE * deviance
        log_odds, deviance = log_odds + step, new_deviance
        if has_converged:
            break
    return log_odds, deviance


def _compute_dispersion(histogram: ScoreHistogram, rates: FloatArray) -> float:
    """Return the factor by which weights and clusters inflate the variance of the residuals from `rates`."""
    squared_weights, positive_terms, negative_terms = histogram.squared_weights_by_class, (1 - rates) ** 2, rates**2
    variance = squared_weights[POSITIVE] @ positive_terms + squared_weights[NEGATIVE] @ negative_terms
    return float(variance / (histogram.positives @ positive_terms + histogram.negatives @ negative_terms))


def _fit_relative_amounts(histogram: ScoreHistogram, rank_log_odds: FloatArray) -> FloatArray | None:
    """Return the relative amount of a positive in each bin: constant, unless it varies significantly with the score."""
    if histogram.amounts is None:
        return None
    mean_amounts = divide_or_zero(histogram.amounts.sums, histogram.positives)
    has_amount = mean_amounts > 0
    if has_amount.sum() < _MIN_AMOUNT_BIN_COUNT:
        return np.where(histogram.positives > 0, mean_amounts, histogram.amounts.sums.sum() / histogram.tp[-1])
    # The regression is on logarithms, which a heavy tail does not dominate, and it does not extrapolate.
    clipped_log_odds = rank_log_odds.clip(rank_log_odds[has_amount].min(), rank_log_odds[has_amount].max())
    features = _build_features([clipped_log_odds, _compute_midranks(histogram.positives)])
    log_amounts = np.log(mean_amounts[has_amount])
    weights = (histogram.positives / histogram.case_weights[POSITIVE])[has_amount]
    log_amounts -= np.average(log_amounts, weights=weights)
    root_weights = np.sqrt(weights)
    fitted = features @ np.linalg.lstsq(features[has_amount] * root_weights[:, None], log_amounts * root_weights)[0]
    residual_variance = weights @ (log_amounts - fitted[has_amount]) ** 2 / (len(weights) - features.shape[1])
    is_significant = weights @ fitted[has_amount] ** 2 > _MAX_AMOUNT_CHI_SQUARE * residual_variance
    return np.exp(fitted) if is_significant else np.ones(len(histogram))
