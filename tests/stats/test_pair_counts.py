"""Condition pair counts, compared with a direct count over the rows."""

import numpy as np
import pytest

from reportgen.stats.pair_counts import PairCounter


@pytest.mark.parametrize("weight_values", [[1.0], [1.0, 3.0], [0.25, 2.0**25]])
def test_pair_counts_equal_a_direct_count(weight_values):
    generator = np.random.default_rng(0)
    column_codes = [generator.integers(0, code_count, 300) for code_count in (3, 12, 40)]
    code_ranges = [np.array(ranges) for ranges in ([(2, 3), (0, 1)], [(0, 5), (3, 9), (11, 12)], [(7, 30)])]
    is_error, row_mask = generator.random((2, 300)) < 0.6
    weights = generator.choice(weight_values, 300)
    conditions = [
        (index, (codes >= start) & (codes < stop))
        for index, codes in enumerate(column_codes)
        for start, stop in code_ranges[index]
    ]
    blocks = list(PairCounter(column_codes, code_ranges, is_error, weights).iterate_blocks(row_mask))
    assert [block.shape for block in blocks] == [(2, 2, 6), (2, 3, 4), (2, 1, 1)]
    for block in blocks:
        block_conditions = conditions[-block.shape[2] :]
        for (outcome, first, second), count in np.ndenumerate(block):
            (first_column, first_mask), (second_column, second_mask) = block_conditions[first], block_conditions[second]
            is_candidate = first == second or first_column != second_column
            assert count == is_candidate * weights[row_mask & first_mask & second_mask & (is_error == outcome)].sum()
