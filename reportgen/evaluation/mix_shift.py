"""Outcomes by period and by group or true class, which separate a change of mix from a change in the model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from reportgen.stats.change_points import ChangeSegment, detect_change_points
from reportgen.stats.hypothesis_tests import is_practically_significant
from reportgen.stats.intervals import Proportion
from reportgen.stats.standardization import MixDecomposition, StratifiedProportions

# The mix has shifted if it alone moves a rate by this difference, or by this share of the rate.
_MIN_MIX_EFFECT, _MIN_RELATIVE_MIX_EFFECT = 0.02, 0.15
# The z-scores at which the change within strata counts as moderate and as strong evidence.
_MODERATE_Z_SCORE, _STRONG_Z_SCORE = 2, 3
# The mix must account for this share of a change, even if the remainder is within sampling error.
_MIN_EXPLAINED_SHARE = 0.25


@dataclass(frozen=True)
class StandardizedOutcomes:
    """Rates at a constant mix of strata: by metric, the numerator, the denominator and the effective sample size."""

    sums: Mapping[str, tuple[float, float, float]]

    def __add__(self, other: Self) -> StandardizedOutcomes:
        """Return the rates of these cases together with the disjoint cases of `other`."""
        return StandardizedOutcomes(
            {metric: tuple(np.add(sums, other.sums[metric]).tolist()) for metric, sums in self.sums.items()}
        )

    def compute_fraction(self, metric: str) -> tuple[float, float]:
        """Return the standardized numerator and the denominator of `metric`."""
        return self.sums[metric][:2]

    def compute_proportion(self, metric: str) -> Proportion | None:
        """Return the standardized proportion `metric`, or None if it is undefined."""
        numerator, denominator, effective_size = self.sums[metric]
        return Proportion(numerator / denominator, effective_size) if denominator else None


class Stratification:
    """The outcomes in `cells`, by period and then by stratum. `pooled_outcomes` has each period's total, or None.

    The strata are the groups `labels` of `column`, or the true classes if `column` is None.
    """

    def __init__(
        self, column: str | None, labels: Sequence[str], cells: Sequence[Any], pooled_outcomes: Sequence[Any]
    ) -> None:
        self.column, self.labels = column, labels
        self._cells, self._pooled_outcomes = cells, pooled_outcomes
        self._tables: dict[str, StratifiedProportions] = {}

    def _get_table(self, metric: str) -> StratifiedProportions:
        if metric not in self._tables:
            fractions = np.array([cell.compute_fraction(metric) for cell in self._cells], dtype=float)
            fractions = fractions.reshape(-1, len(self.labels), 2)
            # Each period's weights and clusters reduce the effective size of all its strata equally.
            for period_fractions, outcomes in zip(fractions, self._pooled_outcomes, strict=True):
                pooled = outcomes and outcomes.compute_proportion(metric)
                period_fractions *= pooled.effective_sample_size / outcomes.compute_fraction(metric)[1] if pooled else 0
            self._tables[metric] = StratifiedProportions(fractions[..., 0], fractions[..., 1])
        return self._tables[metric]

    def standardize_outcomes(self, metrics: Sequence[str]) -> list[StandardizedOutcomes | None]:
        """Return each period's `metrics` at the overall mix of strata; None for a period with no case."""
        rates = {metric: self._get_table(metric).standardize_rates() for metric in metrics}

        def compute_sums(index: int, metric: str) -> tuple[float, float, float]:
            rate, denominator = rates[metric][index], self._pooled_outcomes[index].compute_fraction(metric)[1]
            return (rate.value * denominator, denominator, rate.effective_sample_size) if rate else (0.0, 0.0, 0.0)

        return [
            outcomes and StandardizedOutcomes({metric: compute_sums(index, metric) for metric in metrics})
            for index, outcomes in enumerate(self._pooled_outcomes)
        ]

    def decompose_change(self, metric: str, segment: ChangeSegment, outcomes: Sequence[Any]) -> MixDecomposition | None:
        """Decompose `metric` in `segment` against the other periods in which `outcomes` is not None."""
        indices = np.arange(len(outcomes))
        is_inside = (indices >= segment.start) & (indices < segment.stop)
        return self._get_table(metric).decompose_change(is_inside, ~is_inside & np.array(list(map(bool, outcomes))))

    def find_shifted_segments(self, metric: str) -> list[ChangeSegment]:
        """Return the segments in which the mix alone moves `metric` materially."""
        changes, segments = detect_change_points(self._get_table(metric).compute_mix_rates()), []
        for segment in filter(None, (changes.ongoing, changes.ended)):
            parts = self.decompose_change(metric, segment, self._pooled_outcomes)
            if parts and abs(parts.mix_effect) > min(_MIN_MIX_EFFECT, _MIN_RELATIVE_MIX_EFFECT * parts.reference_rate):
                segments.append(segment)
        return segments

    def is_change_explained(self, metric: str, segment: ChangeSegment, outcomes: Sequence[Any]) -> bool:
        """Return whether the mix accounts for the change of `metric` in `segment`, against the rest of `outcomes`."""
        parts = self.decompose_change(metric, segment, outcomes)
        if parts is None or not (total_effect := parts.mix_effect + parts.within_effect):
            return False
        explained_share, residual = parts.mix_effect / total_effect, abs(parts.within_effect)
        if explained_share >= 1 or residual < _MODERATE_Z_SCORE * parts.within_standard_error:
            return explained_share >= _MIN_EXPLAINED_SHARE
        expected_rate = parts.reference_rate + parts.mix_effect
        is_material = is_practically_significant(metric, expected_rate, expected_rate + parts.within_effect)
        is_strong = residual > _STRONG_Z_SCORE * parts.within_standard_error
        return explained_share >= 0.5 and not (is_material and is_strong)
