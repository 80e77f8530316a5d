"""Weighted counts of the correct cases and the errors that satisfy each pair of range conditions on coded columns."""

from collections.abc import Iterator, Sequence

import numpy as np

from reportgen.stats.numeric import BoolArray, FloatArray, IntArray

_MAX_EXACT_FLOAT32 = 2**24


class PairCounter:
    """Counts condition pairs from the joint histogram of each two columns.

    `code_ranges[i]` has one row (start, stop) for each condition on `column_codes[i]`, and is not empty.
    """

    def __init__(
        self,
        column_codes: Sequence[IntArray],
        code_ranges: Sequence[IntArray],
        is_error: BoolArray,
        weights: FloatArray,
    ) -> None:
        self._is_error, self._weights = is_error, weights
        self._is_unweighted = bool((weights == 1).all())
        is_float32_exact = (weights % 1 == 0).all() and weights.sum() < _MAX_EXACT_FLOAT32
        self._dtype: type[np.floating] = np.float32 if is_float32_exact else np.float64
        # Codes that no condition distinguishes share a bin, which bounds the size of a histogram.
        self._bins, self._bin_ranges, self._bin_counts = [], [], []
        for codes, ranges in zip(column_codes, code_ranges, strict=True):
            edges = np.unique(ranges)
            self._bins.append(edges.searchsorted(codes, "right").astype(np.min_scalar_type(len(edges))))
            self._bin_ranges.append(edges.searchsorted(ranges))
            self._bin_counts.append(len(edges) + 1)

    def iterate_blocks(self, row_mask: BoolArray) -> Iterator[FloatArray]:
        """Yield each column's counts in `row_mask`, indexed by outcome (correct, error) and by two conditions.

        The first condition is on that column. The second is on that column or a later one, in order. Two different
        conditions on one column have a count of 0.
        """
        bins = [column_bins[row_mask] for column_bins in self._bins]
        weights = None if self._is_unweighted else self._weights[row_mask]
        is_error = self._is_error[row_mask].astype(np.intp)
        stride = max(self._bin_counts, default=0)
        for index, (ranges, bin_count) in enumerate(zip(self._bin_ranges, self._bin_counts, strict=True)):
            cell_offsets = (is_error * bin_count + bins[index]) * stride
            histograms = np.array(
                [np.bincount(cell_offsets + other, weights, 2 * bin_count * stride) for other in bins[index:]],
                np.float64,
            ).reshape(-1, 2, bin_count, stride)
            # The axes become: outcome, bin of this column, and other column by its bin.
            sums = histograms.cumsum(axis=3).transpose(1, 2, 0, 3).reshape(2, bin_count, -1).cumsum(axis=1)
            sums = sums[:, ranges[:, 1]] - sums[:, ranges[:, 0]]
            starts, stops = np.concatenate(
                [other + offset * stride for offset, other in enumerate(self._bin_ranges[index:])]
            ).T
            counts = (sums.take(stops, axis=2) - sums.take(starts, axis=2)).round(2).astype(self._dtype)
            counts[:, :, : len(ranges)] *= np.eye(len(ranges), dtype=bool)
            yield counts
