"""Formatting and rounding of numbers, money and dates for display."""

import math
from collections.abc import Iterable
from datetime import date
from decimal import Decimal

from babel import Locale
from babel.dates import format_date

# Fixed, so that the output does not depend on the system locale.
LOCALE = Locale("en")
MIN_WHOLE_MONEY_AMOUNT = 100
_MAX_PRECISION = 12


def _format_fixed_point(value: float, precision: int) -> str:
    """Format `value` with `precision` decimals, thousands separators and a typographic minus sign."""
    text = f"{value:,.{precision}f}"
    return "0" if not text.strip("-0.") else text.replace("-", "−")


def _strip_trailing_zeros(text: str) -> str:
    return text.rstrip("0").rstrip(".") if "." in text else text


def _compute_precision(value: float, significant_digits: int) -> int:
    """Return the number of decimals that shows `significant_digits` of `value`."""
    if not value:
        return 0
    exponent = math.floor(math.log10(abs(value)))
    return min(max(significant_digits - 1 - exponent, 0), _MAX_PRECISION)


def _increase_precision(value: float, distinct_from: Iterable[float | None], precision: int) -> int:
    """Increase `precision` until `value` is formatted differently from each unequal value in `distinct_from`."""
    for other in distinct_from:
        if other is None or math.isclose(value, other, rel_tol=1e-11):
            continue
        while precision < _MAX_PRECISION:
            if _format_fixed_point(value, precision) != _format_fixed_point(other, precision):
                break
            precision += 1
    return precision


def format_percent(proportion: float, *distinct_from: float | None) -> str:
    """Format `proportion` as an integer percentage, adding decimals near 0%, 100% or any of `distinct_from`."""
    percentage = proportion * 100
    distance_to_bound = min(abs(percentage), abs(100 - percentage))
    precision = 0
    if 1e-10 < distance_to_bound < 0.95:
        precision = _compute_precision(distance_to_bound, 2 if 0.1 <= distance_to_bound < 0.3 else 1)
    other_percentages = [other * 100 for other in distinct_from if other is not None]
    precision = _increase_precision(percentage, other_percentages, precision)
    return _strip_trailing_zeros(_format_fixed_point(percentage, precision)) + "%"


def format_percentage_points(difference: float) -> str:
    """Format `difference`, a difference of two proportions, in percentage points."""
    return format_percent(difference).removesuffix("%")


def format_decimal(value: float, *distinct_from: float | None) -> str:
    """Format `value` with two decimals, adding more near 0, 1 or any of `distinct_from`."""
    precision = max(2, _compute_precision(value, 2) if 1e-12 < abs(value) < 0.1 else 0)
    return _format_fixed_point(value, _increase_precision(value, (*distinct_from, 1.0), precision))


def format_count(value: float) -> str:
    """Format `value` as an integer. A small weighted count keeps two significant digits, so it never shows as 0."""
    precision = _compute_precision(value, 2) if abs(value) < 9.95 else 0
    return _strip_trailing_zeros(_format_fixed_point(value, precision))


def round_count(value: float) -> int:
    """Round `value` to the nearest integer, except that a nonzero value never becomes 0."""
    if abs(value) < 1e-9:
        return 0
    return round(value) or (1 if value > 0 else -1)


def round_to_three_digits(value: float) -> int:
    """Round `value` to three significant digits, and then as `round_count` does."""
    return round_count(float(f"{value:.3g}"))


def format_rounded_count(value: float) -> str:
    """Format `value` as an integer, or as "<1" if a scaled or weighted count would round to 0."""
    return "<1" if 1e-9 <= value <= 0.5 else format_count(round_count(value))


def round_to_two_digits(value: float) -> float:
    """Round `value` to two significant digits."""
    return float(f"{value:.2g}")


def format_approximate(value: float) -> str:
    """Format `value` with two significant digits, for use after "about"."""
    return format_count(round_to_two_digits(value))


def format_score(value: float) -> str:
    """Format the score or threshold `value` so that parsing the text gives exactly `value`."""
    text = repr(value + 0.0)  # Adding 0.0 normalizes negative zero.
    return f"{Decimal(text).normalize():f}" if value == 0 or 1e-20 <= abs(value) < 1e15 else text


def format_short_score(value: float) -> str:
    """Format `value` with two significant digits, or four where two would round it to 1 or lose integer digits."""
    significant_digits = 2 if abs(value) < 0.99 else 4
    return format_score(float(f"{value:.{significant_digits}g}"))


def format_money(value: float, currency: str | None) -> str:
    """Format `value` in `currency`, with decimals only below 100. A symbol precedes the number; a code follows it."""
    magnitude = abs(value)
    is_whole = magnitude >= MIN_WHOLE_MONEY_AMOUNT or magnitude == round(magnitude)
    precision = 0 if is_whole else max(2, _compute_precision(magnitude, 2))
    text = _format_fixed_point(magnitude, precision)
    if currency:
        text = f"{text}\u00a0{currency}" if currency[-1].isalpha() else currency + text
    return "−" + text if value < 0 else text


def format_day(value: date) -> str:
    """Format `value` like "1 Jan 2026"."""
    return format_date(value, "d MMM y", LOCALE)


def format_period(label: str) -> str:
    """Format the period `label`, such as 2026-01-31, 2026-W05, 2026-01, 2026-Q1 or 2026, for display."""
    year, _, suffix = label.partition("-")
    if len(suffix) == len("MM-DD"):
        return format_day(date.fromisoformat(label))
    if suffix.startswith("W"):
        return format_day(date.fromisocalendar(int(year), int(suffix[1:]), 1))
    if suffix.isdigit():
        return format_date(date(int(year), int(suffix), 1), "MMM y", LOCALE)
    return f"{suffix} {year}".strip()


def select_plural_form(count: float, singular: str, plural: str) -> str:
    """Return `singular` or `plural`, whichever agrees with `count` as `format_count` displays it."""
    displayed_count = Decimal(format_count(abs(count)).replace(",", ""))
    return singular if LOCALE.plural_form(displayed_count) == "one" else plural
