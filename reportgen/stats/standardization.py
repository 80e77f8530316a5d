"""A proportion by period and stratum, and how much of its change is due to the mix of strata."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from reportgen.stats.intervals import Proportion
from reportgen.stats.numeric import BoolArray, FloatArray, divide_or_zero

_FIT_ITERATION_COUNT = 40
# The precision of a normal prior on each log-odds effect. It keeps the effect of a rate of 0 or 1 finite.
_RIDGE_PENALTY = 0.01
# A stratum needs this many effective cases outside a segment to have a reference rate of its own.
_MIN_REFERENCE_SIZE = 10


class MixDecomposition(NamedTuple):
    """A segment's rate minus the reference rate, split into `mix_effect` and `within_effect`."""

    mix_effect: float
    within_effect: float
    within_standard_error: float
    reference_rate: float
    # The stratum whose share of the denominator is most increased in the segment.
    grown_stratum_index: int


@dataclass(frozen=True)
class StratifiedProportions:
    """The effective numerators and denominators of a proportion, with a row per period and a column per stratum."""

    successes: FloatArray
    sizes: FloatArray

    @cached_property
    def _fitted_rates(self) -> FloatArray:
        """Each cell's rate under a logistic model with a period effect and a stratum effect."""
        overall_rate = (self.successes.sum() + 0.5) / (self.sizes.sum() + 1)
        intercept = math.log(overall_rate / (1 - overall_rate))
        effects = np.zeros((1, self.sizes.shape[1])), np.zeros((self.sizes.shape[0], 1))

        def compute_rates() -> FloatArray:
            return 1 / (1 + np.exp(-(intercept + effects[0] + effects[1])))

        for _ in range(_FIT_ITERATION_COUNT):
            for axis, effect in enumerate(effects):
                rates = compute_rates()
                gradient = (self.successes - self.sizes * rates).sum(axis, keepdims=True) - _RIDGE_PENALTY * effect
                information = (self.sizes * rates * (1 - rates)).sum(axis, keepdims=True) + _RIDGE_PENALTY
                effect += (gradient / information).clip(-1, 1)
        return compute_rates()

    def standardize_rates(self) -> list[Proportion | None]:
        """Return each period's rate at the overall mix of strata; None for a period with no case."""
        rates, sizes = self._fitted_rates, self.sizes.sum(axis=1)
        shares = self.sizes.sum(axis=0) / (sizes.sum() or 1.0)
        values, slopes = rates @ shares, (rates * (1 - rates)) @ shares
        # The delta method gives the variance slope² / information.
        information = (self.sizes * rates * (1 - rates)).sum(axis=1)
        effective_sizes = np.minimum(divide_or_zero(values * (1 - values) * information, slopes**2), sizes)
        return _list_proportions(values, effective_sizes)

    def compute_mix_rates(self) -> list[Proportion | None]:
        """Return each period's rate if only the mix had changed, with the effective sample size of that rate."""
        sizes, total_size = self.sizes.sum(axis=1), self.sizes.sum() or 1.0
        stratum_rates, shares = sizes @ self._fitted_rates / total_size, self.sizes.sum(axis=0) / total_size
        mean_rate = float(stratum_rates @ shares)
        between_variance = max(float((stratum_rates - mean_rate) ** 2 @ shares), 1e-12)
        values = divide_or_zero(self.sizes @ stratum_rates, sizes)
        return _list_proportions(values, sizes * mean_rate * (1 - mean_rate) / between_variance)

    def decompose_change(self, is_inside: BoolArray, is_reference: BoolArray) -> MixDecomposition | None:
        """Compare the periods `is_inside` with the periods `is_reference`. Return None if either has no case.

        A stratum that is nearly absent from the reference gets the overall reference rate, so it explains nothing.
        """
        sizes, reference_sizes = self.sizes[is_inside].sum(axis=0), self.sizes[is_reference].sum(axis=0)
        size, reference_size = float(sizes.sum()), float(reference_sizes.sum())
        if not (size and reference_size):
            return None
        reference_successes = self.successes[is_reference].sum(axis=0)
        rate, reference_rate = float(self.successes[is_inside].sum() / size), reference_successes.sum() / reference_size
        has_reference = reference_sizes >= _MIN_REFERENCE_SIZE
        stratum_rates = np.where(has_reference, divide_or_zero(reference_successes, reference_sizes), reference_rate)
        shares = sizes / size
        expected_rate = float(shares @ stratum_rates)
        rate_variances = stratum_rates * (1 - stratum_rates) / np.where(has_reference, reference_sizes, reference_size)
        return MixDecomposition(
            mix_effect=float(expected_rate - reference_rate),
            within_effect=rate - expected_rate,
            within_standard_error=math.sqrt(max(rate * (1 - rate) / size + shares**2 @ rate_variances, 0)),
            reference_rate=float(reference_rate),
            grown_stratum_index=int((shares - reference_sizes / reference_size).argmax()),
        )


def _list_proportions(values: FloatArray, sizes: FloatArray) -> list[Proportion | None]:
    pairs = zip(values.tolist(), sizes.tolist(), strict=True)
    return [Proportion(value, size) if size > 0 else None for value, size in pairs]
