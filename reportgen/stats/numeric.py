"""Array types and small numerical routines shared by the statistical methods."""

import math
from collections.abc import Callable
from decimal import ROUND_FLOOR, Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

type FloatArray = NDArray[np.floating[Any]]
type IntArray = NDArray[np.integer[Any]]
type BoolArray = NDArray[np.bool_]

# Sums of weights carry rounding error, so smaller differences are treated as 0.
TOLERANCE = 1e-12


def make_seeded_generator() -> np.random.Generator:
    """Return a random generator with a fixed seed, so that a report is reproducible byte for byte."""
    return np.random.default_rng(95)


def divide_or_zero(numerator: FloatArray | IntArray, denominator: FloatArray) -> FloatArray:
    """Return `numerator / denominator` elementwise, and 0 where `denominator` is not positive."""
    quotient = np.zeros(np.broadcast(numerator, denominator).shape)
    return np.asarray(np.divide(numerator, denominator, out=quotient, where=denominator > 0))


def compute_weighted_sum(values: FloatArray, weights: FloatArray) -> float:
    """Return the dot product of `values` and `weights`."""
    # Unlike a BLAS dot product, einsum gives the same digits on any number of threads.
    return float(np.einsum("i,i", values, weights))


def compute_cumulative_sum(values: FloatArray) -> FloatArray:
    """Return the cumulative sums of `values` along the last axis, with a leading 0."""
    sums = np.zeros((*values.shape[:-1], values.shape[-1] + 1))
    sums[..., 1:] = values
    np.cumsum(sums, axis=-1, out=sums)
    return sums


def find_root(function: Callable[[float], float], positive_at: float, negative_at: float) -> float:
    """Return a root of `function` by bisection, given points `positive_at` and `negative_at` that bracket it."""
    while abs(positive_at - negative_at) > TOLERANCE:
        midpoint = (positive_at + negative_at) / 2
        if function(midpoint) > 0:
            positive_at = midpoint
        else:
            negative_at = midpoint
    return (positive_at + negative_at) / 2


def find_shortest_decimal(above: float, at_most: float) -> float:
    """Return the number with the fewest significant digits in the interval (`above`, `at_most`]."""
    if math.isinf(at_most):
        at_most = 1.0 if 0 <= above < 1 else above + max(abs(above) / 10, 1)
    if math.isinf(above):
        above = at_most - max(abs(at_most) / 10, TOLERANCE)
    upper_bound = Decimal(repr(at_most))
    for exponent in range(upper_bound.adjusted() + 1, upper_bound.adjusted() - 17, -1):
        rounded = float(upper_bound.quantize(Decimal(1).scaleb(exponent), ROUND_FLOOR))
        if rounded > above:
            return rounded + 0.0  # Adding 0.0 turns -0.0 into 0.0.
    return at_most
