"""Number formats."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reportgen.i18n.numbers import format_decimal, format_money, format_percent, format_score


@pytest.mark.parametrize(
    ("proportion", "expected"),
    [
        (0, "0%"),
        (1, "100%"),
        (0.622, "62%"),
        (0.9993, "99.93%"),
        (0.0017, "0.17%"),
        (0.00008, "0.008%"),
        (0.996, "99.6%"),
    ],
)
def test_format_percent(proportion, expected):
    assert format_percent(proportion) == expected


@given(st.floats(1e-10, 1 - 1e-10), st.floats(1e-10, 1 - 1e-10))
def test_rounding_never_reaches_a_bound_or_merges_distinct_values(first, second):
    assert format_percent(first) not in ("0%", "100%")
    assert format_decimal(first) not in ("0", "1.00")
    if abs(first - second) > 1e-8:
        assert format_percent(first, second) != format_percent(second, first)


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_format_score_round_trips(threshold):
    assert float(format_score(threshold)) == threshold


def test_format_money():
    amounts = [(1234.5, "$"), (-0.5, "£"), (20, "EUR"), (0.004, None)]
    texts = [format_money(value, currency) for value, currency in amounts]
    assert texts == ["$1,234", "−£0.50", "20\u00a0EUR", "0.0040"]
