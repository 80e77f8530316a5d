"""The cases that a recommendation is about: the evaluated rows, or deployment at another prevalence and volume."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Self

import numpy as np

from reportgen.errors import OptionError
from reportgen.ingestion.calendar import Calendar
from reportgen.settings import DAYS_PER_UNIT, Settings
from reportgen.stats.confusion_matrix import BinaryConfusionMatrix
from reportgen.stats.numeric import FloatArray, IntArray
from reportgen.stats.score_histogram import ScoreHistogram

_WEEK_DAYS = 7
# Dates that span fewer days say too little about a month.
_MIN_DAYS_FOR_MONTHLY_RATE = 7
# A deployment population is sized to hold at least this many cases of the minority class.
_MIN_MINORITY_CASES = 100
# Only the dates that hold this share of the cases, at either end, can be outliers.
_OUTLIER_TAIL_SHARE = 0.05
_MIN_GROWTH_FACTOR = 1.25
_MIN_GROWTH_Z_SCORE = 3
# A capacity per unit of time must hold at this quantile of the volume.
_PEAK_QUANTILE = 0.9
_MIN_DISPERSION_Z_SCORE = 3
# Dates that are several days apart, with this many cases each, are the dates of batches.
_MIN_BATCH_SIZE = 3


@dataclass(frozen=True)
class ArrivalRate:
    """The cases that arrive each day, estimated from dates that span `day_count` days."""

    cases_per_day: float
    day_count: int
    # For each unit of time, the volume of a busy one relative to `cases_per_day`; at least 1.
    peak_factors: Mapping[str, float] = field(default_factory=dict)


class PopulationKind(Enum):
    """What a population's cases are."""

    TEST = auto()
    # At --prevalence.
    DEPLOYMENT = auto()
    # One month of --volume, at --prevalence.
    MONTH = auto()


@dataclass(frozen=True)
class Population:
    """`case_count` cases that arrive over `day_count` days. The scale factors project each class onto them."""

    kind: PopulationKind
    case_count: float
    day_count: float | None
    # The most predicted positives that can be handled among these cases.
    capacity: float | None = None
    positive_scale_factor: float = 1.0
    negative_scale_factor: float = 1.0
    # Whether `day_count` supports monthly figures.
    has_arrival_rate: bool = True
    # `capacity` is the user's limit divided by this, so that the limit also holds in busy periods.
    peak_factor: float = 1.0

    @classmethod
    def from_counts(
        cls, counts: BinaryConfusionMatrix, arrival_rate: ArrivalRate | None, settings: Settings, scale_factor: float
    ) -> Self:
        """Return the population for `counts`, each case of which represents `scale_factor` cases of the file."""
        prevalence, capacity, file_case_count = settings.prevalence, settings.capacity, counts.total * scale_factor
        if not (prevalence and counts.positives and counts.negatives):
            population = cls._from_test_cases(file_case_count, arrival_rate, settings)
            return replace(population, positive_scale_factor=scale_factor, negative_scale_factor=scale_factor)
        day_count = file_case_count / settings.volume.per_day if settings.volume else None
        kind = PopulationKind.DEPLOYMENT
        if capacity and not (capacity.is_share or capacity.unit):
            # A plain number is a limit for as many cases as the file has.
            case_count = file_case_count
        elif settings.volume:
            kind, day_count = PopulationKind.MONTH, DAYS_PER_UNIT["month"]
            case_count = settings.volume.per_day * day_count
        else:
            case_count = 10.0 ** math.ceil(math.log10(_MIN_MINORITY_CASES / min(prevalence, 1 - prevalence)) - 1e-9)
        positive, negative = (item * case_count / counts.total for item in counts.get_prevalence_factors(prevalence))
        return cls(kind, case_count, day_count, _compute_capacity(settings, case_count, day_count), positive, negative)

    @classmethod
    def _from_test_cases(cls, case_count: float, arrival_rate: ArrivalRate | None, settings: Settings) -> Self:
        day_count, has_arrival_rate, peak_factor = None, False, 1.0
        if settings.volume:
            day_count, has_arrival_rate = case_count / settings.volume.per_day, True
        elif arrival_rate and not settings.prevalence:
            day_count = case_count / arrival_rate.cases_per_day
            has_arrival_rate = arrival_rate.day_count >= _MIN_DAYS_FOR_MONTHLY_RATE
            if settings.capacity and settings.capacity.unit:
                peak_factor = arrival_rate.peak_factors.get(settings.capacity.unit, 1.0)
        is_single_day = arrival_rate is not None and arrival_rate.day_count == 1
        capacity = _compute_capacity(settings, case_count, day_count, is_single_day)
        capacity = capacity and capacity / peak_factor
        return cls(
            PopulationKind.TEST,
            case_count,
            day_count,
            capacity,
            has_arrival_rate=has_arrival_rate,
            peak_factor=peak_factor,
        )

    @property
    def month_count(self) -> float | None:
        return self.day_count / DAYS_PER_UNIT["month"] if self.day_count and self.has_arrival_rate else None

    def project_counts(self, counts: BinaryConfusionMatrix) -> BinaryConfusionMatrix:
        """Return the evaluated `counts` as they would be in this population."""
        return counts.scale_classes(self.positive_scale_factor, self.negative_scale_factor)

    def project_histogram(self, histogram: ScoreHistogram) -> ScoreHistogram:
        """Return the evaluated `histogram` as it would be in this population."""
        return histogram.scale_classes(self.positive_scale_factor, self.negative_scale_factor)


def _compute_capacity(
    settings: Settings, case_count: float, day_count: float | None, is_single_day: bool = False
) -> float | None:
    """Return `--capacity` as a number of predicted positives among `case_count` cases over `day_count` days."""
    capacity = settings.capacity
    if capacity is None:
        return None
    if capacity.unit is None:
        return capacity.amount * case_count if capacity.is_share else capacity.amount
    if day_count is None or (is_single_day and DAYS_PER_UNIT[capacity.unit] > 1 and not settings.volume):
        raise OptionError(
            f"--capacity per {capacity.unit} needs the rate at which cases arrive. Give --volume, such as "
            "50000/month, or a --date column that spans that time (which is not enough with --prevalence)."
        )
    return capacity.amount * day_count / DAYS_PER_UNIT[capacity.unit]


def estimate_arrival_rate(calendar: Calendar, daily_weights: FloatArray, daily_counts: FloatArray) -> ArrivalRate:
    """Estimate the current cases per day. The arrays have an entry for each day of `calendar`, then one for no date."""
    ordinals = np.array([day.toordinal() for day in calendar.days])
    inliers = _find_inlier_days(ordinals, daily_weights[:-1])
    ordinals, weights, counts = ordinals[inliers], daily_weights[inliers], daily_counts[inliers]
    start, stop = int(ordinals[0]), int(ordinals[-1]) + 1
    if calendar.has_one_date_per_period and calendar.period != "day" and len(ordinals) > 1:
        # Each date represents its whole period, including the first and the last.
        period_starts = np.array([day.toordinal() for day in calendar.period_starts])
        start, stop = int(period_starts[period_starts <= start][-1]), int(period_starts[period_starts >= stop][0])
        growth_factor = 1.0
    else:
        growth_factor = _estimate_growth_factor(ordinals, weights, counts)
    peak_factors = {
        unit: max(_estimate_peak_factor(ordinals, weights, counts, round(unit_days)) / growth_factor, 1.0)
        for unit, unit_days in DAYS_PER_UNIT.items()
    }
    return ArrivalRate(float(daily_weights.sum()) / (stop - start) * growth_factor, stop - start, peak_factors)


def _estimate_peak_factor(ordinals: IntArray, weights: FloatArray, counts: FloatArray, window_days: int) -> float:
    """Return the `_PEAK_QUANTILE` of the volume in `window_days` consecutive days, relative to the mean volume.

    The volumes are shrunk towards the mean to remove their Poisson noise. The result is 1 if they vary only by that.
    """
    gap_days = int(np.median(np.diff(ordinals))) if len(ordinals) > 1 else 1
    if gap_days > 1 and counts.mean() >= _MIN_BATCH_SIZE:
        # Each batch is spread over the days until the next one.
        edges, window_days = np.append(ordinals, ordinals[-1] + gap_days), max(window_days, gap_days)
        cumulative = np.interp(np.arange(edges[0], edges[-1] + 1), edges, np.append(0, np.cumsum(weights)))
    else:
        cumulative = np.append(0, np.cumsum(np.bincount(ordinals - ordinals[0], weights)))
    window_count = (len(cumulative) - 1) / window_days
    if window_count < 2:
        return 1.0
    relative_volumes = (cumulative[window_days:] - cumulative[:-window_days]) * window_count / weights.sum()
    variance = np.mean((relative_volumes - 1) ** 2)
    noise_variance = window_count * np.sum(weights**2 / counts) / weights.sum() ** 2
    if variance <= noise_variance * (1 + _MIN_DISPERSION_Z_SCORE * math.sqrt(2 / (window_count - 1))):
        return 1.0
    excess = np.quantile(relative_volumes, _PEAK_QUANTILE) - 1
    return float(1 + excess * math.sqrt(1 - noise_variance / variance))


def _find_inlier_days(ordinals: IntArray, weights: FloatArray) -> IntArray:
    """Return the indices of the days with cases, without outliers, which are typos and would lower the rate."""
    indices = np.flatnonzero(weights)
    ordinals, cumulative_shares = ordinals[indices], np.cumsum(weights[indices]) / weights.sum()
    low, high = cumulative_shares.searchsorted([_OUTLIER_TAIL_SHARE, 1 - _OUTLIER_TAIL_SHARE])
    gaps = np.flatnonzero(np.diff(ordinals) > max((ordinals[high] - ordinals[low]) / 2, _WEEK_DAYS))
    start = max(gaps[gaps < low], default=-1) + 1
    stop = min(gaps[gaps >= high], default=len(ordinals) - 1) + 1
    return indices[start:stop]


def _estimate_growth_factor(ordinals: IntArray, weights: FloatArray, counts: FloatArray) -> float:
    """Return the rate in the last quarter of the days, in whole weeks, over the mean rate; 1 unless clearly higher."""
    day_count = int(ordinals[-1] - ordinals[0]) + 1
    window_days = day_count // 4 // _WEEK_DAYS * _WEEK_DAYS
    if not window_days:
        return 1.0
    is_recent, window_share = ordinals > ordinals[-1] - window_days, window_days / day_count
    growth_factor = float(weights[is_recent].sum() / weights.sum()) / window_share
    expected_count = counts.sum() * window_share
    standard_error = np.sqrt(expected_count * (1 - window_share))
    is_significant = (growth_factor - 1) * expected_count > _MIN_GROWTH_Z_SCORE * standard_error
    return growth_factor if growth_factor >= _MIN_GROWTH_FACTOR and is_significant else 1.0
