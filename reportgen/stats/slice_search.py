"""Slice finding: the search for one or two column conditions under which the error rate is significantly higher."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
lazy from scipy.special import betainc, xlogy

from reportgen.stats.hypothesis_tests import SIGNIFICANCE_LEVEL, compute_g_test_z, compute_two_sided_p_value
from reportgen.stats.intervals import Proportion
from reportgen.stats.numeric import BoolArray, FloatArray, IntArray, divide_or_zero, find_shortest_decimal
from reportgen.stats.pair_counts import PairCounter

MIN_SLICE_SIZE = 10
_MAX_CATEGORIES = 25
# The search uses a few of a numeric column's quantile edges. A slice's bounds are then refined on all of them.
_EDGE_COUNT = 40
_SEARCHED_EDGE_COUNT = 7


@dataclass(frozen=True)
class SliceCondition:
    """The condition that the code in column `column_index` is in [`start_code`, `stop_code`)."""

    column_index: int
    start_code: int
    stop_code: int

    def match_codes(self, codes: IntArray) -> BoolArray:
        """Return whether each of `codes` satisfies the condition."""
        return (codes >= self.start_code) & (codes < self.stop_code)


# A conjunction of conditions on different columns.
type Slice = tuple[SliceCondition, ...]


@dataclass(frozen=True)
class EncodedColumn:
    """A categorical or numeric column as integer `codes`.

    A number's code is the count of `edges` at or below it. A missing number has the code `len(edges) + 1`.
    """

    codes: IntArray
    # None for a categorical column.
    edges: FloatArray | None = None
    is_integer: bool = False

    @classmethod
    def from_numbers(cls, values: FloatArray) -> EncodedColumn:
        """Return `values` binned at their quantiles, with each edge rounded to as few digits as possible."""
        finite_values = np.sort(values[np.isfinite(values)])
        quantiles = []
        if len(finite_values):
            quantile_indices = np.arange(_EDGE_COUNT) * len(finite_values) // _EDGE_COUNT
            quantiles = np.unique(np.append(finite_values[quantile_indices], finite_values[-1])).tolist()
        edges = np.array([find_shortest_decimal(lower, upper) for lower, upper in pairwise(quantiles)])
        codes = np.where(np.isfinite(values), edges.searchsorted(values, "right"), len(edges) + 1)
        return cls(codes, edges, bool((finite_values % 1 == 0).all()))

    def generate_conditions(self, column_index: int) -> Iterator[SliceCondition]:
        """Yield the candidate conditions on this column, whose index is `column_index`."""
        code_counts = np.bincount(self.codes)
        if self.edges is None:
            for code in np.argsort(-code_counts, kind="stable")[:_MAX_CATEGORIES].tolist():
                if code_counts[code] >= MIN_SLICE_SIZE:
                    yield SliceCondition(column_index, code, code + 1)
            return
        missing_code = len(self.edges) + 1
        even_codes = np.linspace(0, missing_code, _SEARCHED_EDGE_COUNT + 2).round().astype(int).tolist()
        split_codes = sorted({*even_codes, 1, missing_code - 1} - {0, missing_code})
        for split_code in split_codes:
            yield SliceCondition(column_index, 0, split_code)
            yield SliceCondition(column_index, split_code, missing_code)
        for start_code, stop_code in zip(split_codes, split_codes[2:], strict=False):
            yield SliceCondition(column_index, start_code, stop_code)
        if len(code_counts) > missing_code:
            yield SliceCondition(column_index, missing_code, missing_code + 1)


def compute_goodman_kruskal_tau(predictor_codes: IntArray, target_codes: IntArray) -> float:
    """Return the proportion of the variation in `target_codes` that `predictor_codes` explains, adjusted for chance."""
    row_count, group_sizes = len(target_codes), np.bincount(predictor_codes)
    target_code_count = target_codes.max() + 1
    cell_codes = predictor_codes.astype(np.int64) * target_code_count + target_codes
    cells, cell_counts = np.unique(cell_codes, return_counts=True)
    conditional_purity = float((cell_counts**2 / group_sizes[cells // target_code_count]).sum()) / row_count
    marginal_purity = float(((np.bincount(target_codes) / row_count) ** 2).sum())
    degrees_of_freedom = row_count - np.count_nonzero(group_sizes)
    if marginal_purity < 1 and degrees_of_freedom:
        return 1 - (1 - conditional_purity) / (1 - marginal_purity) * (row_count - 1) / degrees_of_freedom
    return 0.0


class SliceSearch:
    """A greedy search of `columns` for slices of the rows in `row_mask` with a high weighted rate of `is_error`."""

    def __init__(
        self, columns: Sequence[EncodedColumn], row_mask: BoolArray, is_error: BoolArray, weights: FloatArray
    ) -> None:
        self._columns = [replace(column, codes=column.codes[row_mask].astype(np.int32)) for column in columns]
        self._is_error, self._weights = is_error[row_mask], weights[row_mask]
        conditions = [list(column.generate_conditions(index)) for index, column in enumerate(self._columns)]
        self._conditions = [condition for group in conditions for condition in group]
        # The rows outside every slice found so far.
        self._is_remaining = np.ones(len(self._weights), bool)
        self._pair_counter = PairCounter(
            [column.codes for column, group in zip(self._columns, conditions, strict=True) if group],
            [np.array([(item.start_code, item.stop_code) for item in group]) for group in conditions if group],
            self._is_error,
            self._weights,
        )

    @cached_property
    def _pair_counts(self) -> list[FloatArray]:
        """The blocks of `PairCounter` for the remaining rows. A condition paired with itself is a single condition."""
        return list(self._pair_counter.iterate_blocks(self._is_remaining))

    @property
    def candidate_count(self) -> int:
        """The number of candidate slices that have at least `MIN_SLICE_SIZE` cases."""
        return sum(int((block.sum(axis=0) >= MIN_SLICE_SIZE).sum()) for block in self._pair_counts)

    def find_slices(self, hypothesis_count: int, max_slices: int) -> Iterator[Slice]:
        """Yield up to `max_slices` slices that are significant after Bonferroni correction for `hypothesis_count`.

        The strongest comes first, and each later one is searched for in the rows outside the earlier ones.
        """
        for _ in range(max_slices):
            candidate = self._find_best_candidate(SIGNIFICANCE_LEVEL / hypothesis_count)
            if candidate is None:
                return
            conditions = self._refine_bounds(self._drop_redundant_condition(candidate))
            yield conditions
            slice_mask = self._match_remaining_rows(conditions)
            for block, removed in zip(self._pair_counts, self._pair_counter.iterate_blocks(slice_mask), strict=True):
                block -= removed
            self._is_remaining = self._is_remaining & ~slice_mask

    def _find_best_candidate(self, alpha: float) -> Slice | None:
        """Return the candidate with the highest likelihood, if its one-sided binomial p-value is at most `alpha`."""
        total_correct, total_errors = self._count_outcomes(self._is_remaining)
        if not (total_correct and total_errors and self._conditions):
            return None
        total_size = total_correct + total_errors
        error_rate = total_errors / total_size
        null_likelihood = float(xlogy(total_errors, error_rate) + xlogy(total_correct, 1 - error_rate))
        best_likelihood, best_counts, best_indices = -math.inf, (0.0, 0.0), None
        for block in self._pair_counts:
            correct, errors = block.astype(np.float64)
            sizes = correct + errors
            excess_errors = errors - error_rate * sizes
            # Pearson's chi-squared statistic is an upper bound on the log-likelihood gain, and needs no logarithm.
            min_gain = max(best_likelihood - null_likelihood - 1, 0)
            can_improve = excess_errors**2 >= min_gain * error_rate * (1 - error_rate) * sizes * (
                1 - sizes / total_size
            )
            is_candidate = can_improve & (sizes >= MIN_SLICE_SIZE) & (excess_errors > 0)
            if not is_candidate.any():
                continue
            correct, errors = correct[is_candidate], errors[is_candidate]
            likelihoods = _compute_log_likelihood(correct, errors, total_correct, total_errors)
            index = int(likelihoods.argmax())
            if likelihoods[index] > best_likelihood:
                best_likelihood, best_counts = likelihoods[index], (errors[index], correct[index])
                best_indices = np.argwhere(is_candidate)[index] + len(self._conditions) - block.shape[2]
        if best_indices is None or betainc(best_counts[0], best_counts[1] + 1, error_rate) > alpha:
            return None
        first, second = (self._conditions[index] for index in best_indices)
        return (first,) if first == second else (first, second)

    def _drop_redundant_condition(self, conditions: Slice) -> Slice:
        """Return only one of two `conditions` if, among its rows, the other has no significant effect on errors."""
        if len(conditions) < 2:
            return conditions
        slice_mask, p_values = self._match_remaining_rows(conditions), {}
        for condition in conditions:
            complement_mask = self._match_remaining_rows([condition]) & ~slice_mask
            error_rates = [
                Proportion(errors / (correct + errors), correct + errors)
                for correct, errors in map(self._count_outcomes, (slice_mask, complement_mask))
                if correct + errors
            ]
            p_values[condition] = compute_two_sided_p_value(compute_g_test_z(*error_rates)) if error_rates[1:] else 1.0
        sufficient_condition = max(p_values, key=p_values.__getitem__)
        if p_values[sufficient_condition] > SIGNIFICANCE_LEVEL / 10 / len(self._conditions):
            return (sufficient_condition,)
        return conditions

    def _refine_bounds(self, conditions: Slice) -> Slice:
        """Return `conditions` with the bounds of each numeric range optimized in turn over all of its edges."""
        total_correct, total_errors = self._count_outcomes(self._is_remaining)
        refined = list(conditions)
        for index, condition in enumerate(conditions):
            column = self._columns[condition.column_index]
            if column.edges is None or condition.start_code > len(column.edges):
                continue
            bin_count = len(column.edges) + 1
            row_mask = self._match_remaining_rows([*refined[:index], *refined[index + 1 :]])
            cumulative_counts = (
                np.append(0, np.bincount(column.codes[mask], self._weights[mask], bin_count)[:bin_count].cumsum())
                for mask in (row_mask & ~self._is_error, row_mask & self._is_error)
            )
            starts, stops = np.triu_indices(bin_count + 1, 1)
            correct, errors = (sums[stops] - sums[starts] for sums in cumulative_counts)
            # Each bound is penalized, so that a second one must improve the fit substantially.
            bound_counts = (starts > 0).astype(int) + (stops < bin_count)
            penalties = math.log(100 * bin_count) * np.maximum(bound_counts, 1)
            scores = _compute_log_likelihood(correct, errors, total_correct, total_errors) - penalties
            is_elevated = errors * total_correct > correct * total_errors
            best_index = int(np.where(is_elevated, scores, -np.inf).argmax())
            refined[index] = SliceCondition(condition.column_index, int(starts[best_index]), int(stops[best_index]))
        return tuple(refined)

    def _match_remaining_rows(self, conditions: Sequence[SliceCondition]) -> BoolArray:
        row_mask = self._is_remaining.copy()
        for condition in conditions:
            row_mask &= condition.match_codes(self._columns[condition.column_index].codes)
        return row_mask

    def _count_outcomes(self, row_mask: BoolArray) -> tuple[float, float]:
        """Return the weighted counts of correct cases and of errors in `row_mask`."""
        correct, errors = self._weights[row_mask & ~self._is_error], self._weights[row_mask & self._is_error]
        return float(correct.sum()), float(errors.sum())


def _compute_log_likelihood(
    correct: FloatArray, errors: FloatArray, total_correct: float, total_errors: float
) -> FloatArray:
    """Return the binomial log-likelihood if each slice and its complement have separate error rates."""
    inside = correct, errors
    outside = (total_correct - correct).clip(min=0), (total_errors - errors).clip(min=0)
    terms = (xlogy(count, divide_or_zero(count, side[0] + side[1])) for side in (inside, outside) for count in side)
    return np.asarray(sum(terms))
