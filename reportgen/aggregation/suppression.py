"""Small-cell suppression: which groups and periods to merge, so that none has under `MIN_GROUP_SIZE` cases or people.

Cells are merged instead of omitted, because an omitted cell equals the total minus the others.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import prod

import narwhals as nw
import numpy as np

from reportgen.aggregation.grouping import GroupKey, aggregate_by_keys, combine_group_codes
from reportgen.ingestion.predictions import Predictions
from reportgen.ingestion.schema import CLUSTER_INDEX
from reportgen.ingestion.tables.frames import collect_frame
from reportgen.stats.numeric import FloatArray, IntArray

MIN_GROUP_SIZE = 10
# Repeated cross-validation gives fractional case counts, whose sums have rounding errors.
_MIN_CASE_COUNT = MIN_GROUP_SIZE - 1e-6


@dataclass(frozen=True)
class CellSizes:
    """The cases and the clusters (people) in each cell of a group-by."""

    case_counts: FloatArray
    # For each cell, up to MIN_GROUP_SIZE distinct cluster indices, padded with -1. No columns without clusters.
    cluster_indices: IntArray
    # Below MIN_GROUP_SIZE if the whole input is: a cell with all its clusters singles out none of them.
    min_cluster_count: int

    @property
    def is_large(self) -> np.typing.NDArray[np.bool_]:
        """Whether each cell reaches the minimum size by itself."""
        has_enough_clusters = (self.cluster_indices >= 0).sum(axis=1) >= self.min_cluster_count
        return np.asarray((self.case_counts >= _MIN_CASE_COUNT) & has_enough_clusters)

    def is_too_small(self, cells: Sequence[int] | IntArray) -> bool:
        """Return whether the union of `cells` is below the minimum size. An empty union is not."""
        indices = np.asarray(cells, np.int64)
        case_count, clusters = self.case_counts[indices].sum(), self.cluster_indices[indices]
        cluster_count = len(np.unique(clusters[clusters >= 0]))
        return bool(case_count > 0 and (case_count < _MIN_CASE_COUNT or cluster_count < self.min_cluster_count))


def measure_cells(predictions: Predictions, keys: Sequence[GroupKey]) -> CellSizes:
    """Return the size of each row-major combination of `keys` in `predictions`, ignoring the sample weights."""
    case_counts = aggregate_by_keys(predictions, keys, keys[0].codes >= 0).case_counts_by_group
    if (cluster := predictions.provenance.cluster) is None:
        return CellSizes(case_counts, np.empty((len(case_counts), 0), np.int64), 0)
    return CellSizes(case_counts, _sample_cluster_indices(predictions, keys), min(cluster.count, MIN_GROUP_SIZE))


def _sample_cluster_indices(predictions: Predictions, keys: Sequence[GroupKey]) -> IntArray:
    """Return `CellSizes.cluster_indices` for `keys`."""
    key_codes = {f"key{index}": key.codes for index, key in enumerate(keys)}
    frame = predictions.frame.select(cluster=nw.col(CLUSTER_INDEX), **key_codes)
    if isinstance(frame, nw.LazyFrame):
        ranked = frame.unique().with_columns(rank=nw.col("cluster").rank("dense").over(*key_codes))
        frame = collect_frame(ranked.filter(nw.col("rank") <= MIN_GROUP_SIZE))
    mapped_codes = [key.map_codes(frame[name].to_numpy()) for name, key in zip(key_codes, keys, strict=True)]
    cells, clusters = combine_group_codes(mapped_codes, keys), frame["cluster"].to_numpy()
    stride = int(clusters.max(initial=0)) + 1
    cells, clusters = np.divmod(np.unique((cells * stride + clusters)[cells >= 0]), stride)
    ranks = np.arange(len(cells)) - np.searchsorted(cells, cells)
    is_sampled = ranks < MIN_GROUP_SIZE
    cluster_indices = np.full((prod(key.size for key in keys), MIN_GROUP_SIZE), -1, np.int64)
    cluster_indices[cells[is_sampled], ranks[is_sampled]] = clusters[is_sampled]
    return cluster_indices


def merge_adjacent_cells(sizes: CellSizes, boundaries: Sequence[int]) -> list[int]:
    """Return the subset of `boundaries` between which no range of consecutive cells is too small.

    `boundaries` holds the first cell of each range, and then the end of the last. A small range is extended over the
    small ones that follow it. If that is not enough, it joins its nearer non-empty neighbor, by default the earlier.
    """
    ranges: list[range] = []
    for cells in (range(*pair) for pair in pairwise(boundaries)):
        if not sizes.case_counts[cells.start : cells.stop].any():
            continue
        if ranges and sizes.is_too_small(ranges[-1]):
            small = ranges.pop()
            is_earlier_nearer = bool(ranges) and small.start - ranges[-1].stop <= cells.start - small.stop
            if is_earlier_nearer and not sizes.is_too_small(cells):
                ranges[-1] = range(ranges[-1].start, small.stop)
            else:
                cells = range(small.start, cells.stop)
        ranges.append(cells)
    if len(ranges) > 1 and sizes.is_too_small(ranges[-1]):
        ranges[-2:] = [range(ranges[-2].start, ranges[-1].stop)]
    removed = {cell for cells in ranges for cell in cells[1:]}
    return [boundary for boundary in boundaries if boundary not in removed]


def find_exposing_groups(sizes: CellSizes, outer_codes: IntArray, inner_codes: IntArray) -> list[int]:
    """Return inner groups that lie within one outer group and leave a too small remainder of it; empty if none do.

    Cell `i` of `sizes` is in the outer group `outer_codes[i]` and the inner group `inner_codes[i]`.
    """
    is_occupied = sizes.case_counts > 0
    for outer_code in np.unique(outer_codes):
        is_inside = is_occupied & (outer_codes == outer_code)
        contained = np.setdiff1d(inner_codes[is_inside], inner_codes[is_occupied & ~is_inside])
        if len(contained) and sizes.is_too_small(np.flatnonzero(is_inside & ~np.isin(inner_codes, contained))):
            return [int(code) for code in contained]
    return []
