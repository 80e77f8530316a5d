"""Expressions and small queries on a Narwhals frame, which give the same result on every engine."""

from collections.abc import Sequence
from typing import Any

import narwhals as nw
import numpy as np

from reportgen.concurrency import run_in_background

type Frame = nw.DataFrame[Any] | nw.LazyFrame[Any]

_HASH_MODULUS = 1_000_000_007
_HASH_MULTIPLIER = 387_420_489
_BUCKETS_PER_LOG_UNIT = 128


def collect_frame(frame: Frame) -> nw.DataFrame[Any]:
    """Return `frame` as an in-memory DataFrame, running its query if it is lazy."""
    if isinstance(frame, nw.DataFrame):
        return frame
    # A running query ignores Ctrl-C, but a thread that waits for its result does not.
    return run_in_background(frame.collect, "pyarrow").result()


def compute_aggregates(frame: Frame, **aggregates: nw.Expr) -> dict[str, Any]:
    """Return the value of each of `aggregates` over all rows of `frame`, or None for one that has no input."""
    return dict(collect_frame(frame.select(**aggregates)).rows(named=True)[0])


def count_true(condition: nw.Expr) -> nw.Expr:
    """Return an aggregate that counts the rows in which `condition` is true."""
    return condition.cast(nw.Int8).sum().cast(nw.Int64)


def select_by_index(index: nw.Expr, values: Sequence[nw.Expr]) -> nw.Expr:
    """Return an expression for `values[index]` in each row, which is null if `index` is out of range."""
    return nw.max_horizontal(*(nw.when(index == position).then(value) for position, value in enumerate(values)))


def hash_integer(value: nw.Expr) -> nw.Expr:
    """Return a deterministic, non-negative hash of the non-negative integer `value`."""
    linear_hash = (value % _HASH_MODULUS * _HASH_MULTIPLIER + 1) % _HASH_MODULUS
    return linear_hash * linear_hash % _HASH_MODULUS


def compute_approximate_quantiles(frame: Frame, expression: nw.Expr, bin_count: int) -> list[float]:
    """Return the distinct edges of about `bin_count` equal-frequency bins of `expression`, from minimum to maximum.

    The edges come from a logarithmic histogram, so they do not depend on the row order of `frame`.
    """
    value = nw.col("value")
    values = frame.select(value=expression).drop_nulls()
    bounds = compute_aggregates(values, minimum=value.min(), maximum=value.max())
    # Bucket width grows with the distance from the origin, so an outlier does not reduce the resolution elsewhere.
    origin = min(max(bounds["minimum"], 0.0), bounds["maximum"])
    distance = value - origin
    log_distance = ((distance.abs() + 1e-300).log() + 700) * _BUCKETS_PER_LOG_UNIT
    bucketed = values.with_columns(bucket=nw.when(distance < 0).then(log_distance * -1).otherwise(log_distance).floor())
    histogram = collect_frame(bucketed.group_by("bucket").agg(value.min(), row_count=nw.len())).sort("bucket")
    row_counts = histogram["row_count"].to_numpy()
    preceding_counts = np.cumsum(row_counts) - row_counts
    target_ranks = np.arange(bin_count) / bin_count * histogram["row_count"].sum()
    bucket_indices = np.searchsorted(preceding_counts, target_ranks).clip(max=len(histogram) - 1)
    return sorted({*histogram["value"].to_numpy()[bucket_indices].tolist(), float(bounds["maximum"])})
