"""Parsing of date columns: ISO 8601, regional formats, month names, serial day numbers and Unix time."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import date

import numpy as np
import pandas as pd

from reportgen.environment import get_current_time
from reportgen.errors import OptionError, quote_text
from reportgen.ingestion.parsing.cell_error import CellError
from reportgen.ingestion.parsing.numbers import NUMERIC_MISSING_MARKERS

# A trailing time of day with no time zone. Removing it cannot change the date.
TRAILING_TIME_PATTERN = r"[ T,]+[0-9]{1,2}:[0-9]{2}(?::[0-9]{2}(?:[.,][0-9]+)?)?(?: ?[AaPp][Mm])? *$"
# A time of day before the year, as in "Thu Jan 01 09:30:00 2026". The two groups capture the date.
INNER_TIME_PATTERN = r"^(\D+\d\d?) \d\d?:\d\d(?::\d\d(?:\.\d+)?)?( \d{4})$"
# Group 1 is the time of day, and group 2 is the UTC offset.
_ZONED_TIME_PATTERN = (
    r"(?P<time>\d:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AaPp][Mm])?) ?(?P<zone>Z|UTC|GMT|(?:UTC|GMT)?[-+]\d\d(?::?\d\d)?)$"
)
_YEAR_LAST_PATTERN = r"^(\d{1,2})[-/. ]+(\d{1,2})[-/. ]+(\d{4}|\d{2})\b"
_UNIX_EPOCH = date(1970, 1, 1)
_SECONDS_PER_DAY = 86_400
# The named values of --date-format: (epoch, seconds per unit).
_SERIAL_FORMATS = {
    "excel": (date(1899, 12, 30), _SECONDS_PER_DAY),
    "sas": (date(1960, 1, 1), _SECONDS_PER_DAY),
    "stata": (date(1960, 1, 1), _SECONDS_PER_DAY),
    "r": (_UNIX_EPOCH, _SECONDS_PER_DAY),
    "unix": (_UNIX_EPOCH, 1),
    "unix-ms": (_UNIX_EPOCH, 0.001),
    "sas-datetime": (date(1960, 1, 1), 1),
    "stata-datetime": (date(1960, 1, 1), 0.001),
    "spss": (date(1582, 10, 14), 1),
}
_MIN_INFERRED_SERIAL_YEAR = 2000
_DATE_FORMAT_HINT = 'Specify the format with --date-format, such as "%d/%m/%Y" or "%m/%d/%Y".'


@dataclass(frozen=True)
class ParsedDates:
    """The date of each distinct cell text, and whether times in several time zones were converted to UTC."""

    by_text: Mapping[str, date]
    converted_to_utc: bool


def has_time_directive(date_format: str | None) -> bool:
    """Return whether `date_format` contains a strptime directive for the time of day."""
    return re.search("%[HIMSTXcs]", date_format or "") is not None


def parse_dates(column: str, texts: Collection[str], date_format: str | None) -> ParsedDates:
    """Parse the distinct `texts` of `column` as dates, inferring the format if `date_format` is None.

    The texts are parsed together, because one date such as 25/01/2026 can disambiguate the others.
    Missing values are omitted from the result, and an invalid or ambiguous date raises CellError.
    """
    index = pd.Index(list(texts), dtype=str)
    stripped_texts = pd.Series(index.str.strip(), index=index)
    present_texts = stripped_texts[~stripped_texts.str.lower().isin(NUMERIC_MISSING_MARKERS | {"nat"})]
    if present_texts.empty:
        return ParsedDates({}, converted_to_utc=False)
    dates, converted_to_utc = _parse_series(present_texts, date_format, column)
    is_invalid = dates.isna() | (dates.dt.year < 1800) | (dates.dt.year > 2200)
    if is_invalid.any():
        raise _make_date_error(column, present_texts[is_invalid].iloc[0], "is not a date.")
    return ParsedDates(dict(zip(present_texts.index.tolist(), dates.dt.date.tolist(), strict=True)), converted_to_utc)


def _make_date_error(column: str, text: str, problem: str) -> CellError:
    """Return an error for the first cell of `column` that starts with `text`, which may lack the time of day."""

    def starts_with_text(cell: str) -> bool:
        return cell.strip().startswith(text) or re.sub(INNER_TIME_PATTERN, r"\1\2", cell).startswith(text)

    return CellError.from_text_predicate(column, starts_with_text, f"{problem} {_DATE_FORMAT_HINT}")


def _parse_series(texts: pd.Series[str], date_format: str | None, column: str) -> tuple[pd.Series[pd.Timestamp], bool]:
    """Return `texts` as midnight timestamps (NaT where invalid), and whether they were converted to UTC."""
    convert_to_utc = False
    if not date_format:
        texts = _move_time_to_end(texts)
    # pandas warns about capture groups in `contains`.
    has_offset = texts.str.contains(re.sub(r"\(\?P<\w+>", "(?:", _ZONED_TIME_PATTERN))
    if has_offset.any():
        convert_to_utc = _needs_utc_conversion(texts, has_offset)
        if not convert_to_utc:
            texts = texts.str.replace(_ZONED_TIME_PATTERN, r"\1", regex=True)
            date_format = date_format and re.sub(r" ?(%[zZ]|Z)$", "", date_format)
    if date_format and date_format.lower() in _SERIAL_FORMATS:
        timestamps = _convert_serial_dates(pd.to_numeric(texts, errors="coerce"), *_SERIAL_FORMATS[date_format.lower()])
    elif date_format:
        try:
            timestamps = pd.to_datetime(texts, format=date_format, errors="coerce", utc=True)
        except (ValueError, re.error) as error:
            raise OptionError(f"--date-format {quote_text(date_format)} is invalid: {error}.") from None
    elif texts.str.fullmatch(r"\d+(\.\d+)?(e\+\d+)?").all() and not texts.str.fullmatch(r"\d{4}\.\d\d?").all():
        timestamps = _parse_numeric_dates(texts, column)
    else:
        if not convert_to_utc:
            texts = texts.str.replace(TRAILING_TIME_PATTERN, "", regex=True)
        timestamps = _parse_text_dates(texts, column)
    return timestamps.dt.tz_localize(None).dt.normalize(), convert_to_utc


def _move_time_to_end(texts: pd.Series[str]) -> pd.Series[str]:
    """Move the time of day to the end of `texts` such as "Thu Jan 01 09:30:00 EST 2026".

    The time can then be removed, which leaves few distinct texts to parse.
    """
    time_pattern = r"\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AaPp][Mm])?"
    texts = texts.str.replace(
        rf"^(\D+\d\d?) ({time_pattern}(?: [A-Z]{{3,4}}| [-+]\d{{4}})?) (\d{{4}})$", r"\1 \3 \2", regex=True
    )
    texts = texts.str.replace(rf"^({time_pattern}),? (\D*\d.*\d\d)$", r"\2 \1", regex=True)
    zone_name_pattern = r" [A-Z]{3,4}$"
    zone_names = texts[texts.str.contains(time_pattern + zone_name_pattern)].str[-4:]
    # Two abbreviations are taken to be one time zone and its daylight saving time.
    if zone_names.nunique() <= 2:
        return texts.str.replace(f"({time_pattern}){zone_name_pattern}", r"\1", regex=True)
    return texts


def _needs_utc_conversion(texts: pd.Series[str], has_offset: pd.Series[bool]) -> bool:
    """Return whether the `texts` selected by `has_offset` are times in more than one time zone."""
    zones = texts[has_offset].str.replace(f"^.*{_ZONED_TIME_PATTERN}", r"\2", regex=True).unique()
    offsets = set(map(_parse_offset_minutes, zones))
    # Offsets one hour apart are one time zone and its daylight saving time.
    if max(offsets) - min(offsets) <= 60:
        return False
    # If every time is midnight, the values are plain dates that were exported as timestamps.
    return not texts.str.contains(r"[ T]00:00(?::00(?:\.0+)?)?[^:\d]").all()


def _parse_offset_minutes(zone: str) -> int:
    digits = re.sub(r"\D", "", zone).ljust(4, "0")
    return (int(digits[:2]) * 60 + int(digits[2:])) * (-1 if "-" in zone else 1)


def _convert_serial_dates(numbers: pd.Series[float], epoch: date, seconds_per_unit: float) -> pd.Series[pd.Timestamp]:
    """Convert `numbers` of units since `epoch` to timestamps, with NaT where they are out of range."""
    unix_seconds = numbers * seconds_per_unit + (epoch - _UNIX_EPOCH).days * _SECONDS_PER_DAY
    return pd.to_datetime(unix_seconds.where(unix_seconds.abs() < 8e9) // 1, unit="s", utc=True)


def _parse_numeric_dates(texts: pd.Series[str], column: str) -> pd.Series[pd.Timestamp]:
    """Parse `texts` as compact dates (2026, 20260131), Excel serial dates or Unix time, by their magnitude."""
    numbers = texts.astype(np.float64)
    median = float(numbers.median())
    for date_format in ("%Y", "%Y%m", "%Y%m%d", "%Y%m%d%H", "%Y%m%d%H%M", "%Y%m%d%H%M%S"):
        if 1900 <= median / 10 ** (len(date_format) - 2) <= 2100:
            timestamps = pd.to_datetime(numbers.map("{:.0f}".format), format=date_format, errors="coerce", utc=True)
            if len(date_format) != 10 or timestamps.notna().any():
                return timestamps
    if median < 1e6:
        timestamps = _convert_serial_dates(numbers, *_SERIAL_FORMATS["excel"])
    else:
        # The unit is seconds, milliseconds, microseconds or nanoseconds.
        seconds_per_unit = 1000.0 ** -max(int(np.log10(median / 1e8) // 3), 0)
        timestamps = _convert_serial_dates(numbers.where(numbers >= 1e8), _UNIX_EPOCH, seconds_per_unit)
    # Implausible years mean that the numbers use another program's epoch.
    years = timestamps.dt.year.dropna()
    if len(years) and not _MIN_INFERRED_SERIAL_YEAR <= years.median() <= get_current_time().year + 2:
        problem = f"is a serial date with an unknown epoch. Set --date-format to one of {', '.join(_SERIAL_FORMATS)}."
        raise CellError.from_text_predicate(column, lambda cell: cell.strip() == texts.iloc[0], problem)
    return timestamps


def _parse_text_dates(texts: pd.Series[str], column: str) -> pd.Series[pd.Timestamp]:
    """Parse `texts` as ISO 8601 dates or, failing that, as regional dates or dates with month names."""
    codes, uniques = pd.factorize(texts)
    unique_texts = pd.Series(uniques)
    iso_candidates = unique_texts.where(unique_texts.str.match(r"\d{4}"))
    timestamps = pd.to_datetime(iso_candidates, format="ISO8601", errors="coerce", utc=True)
    unparsed = unique_texts[timestamps.isna()]
    # A text without a year stays invalid, because pandas would substitute a default year.
    unparsed = unparsed[unparsed.str.contains(r"\d{4}|\d+\W+\w+\W+\d\d")]
    # Move a numeric date to the start of the text, so that pandas never guesses its field order.
    unparsed = unparsed.str.replace(r"^(.*?[\s,])(?<!\d{4} )(\d{1,2}[-/.]\d{1,2}[-/.]\d{2,4})\b", r"\2 \1", regex=True)
    _validate_year_is_last(unparsed, column)
    if len(unparsed):
        iso_order = r"\3-\2-\1" if _infer_day_first(unparsed, unique_texts, column) else r"\3-\1-\2"
        with_century = unparsed.str.replace(r"^(\d{1,2}[-/. ]+\d{1,2}[-/. ]+)(\d\d)\b", _add_century, regex=True)
        reordered = with_century.str.replace(_YEAR_LAST_PATTERN, iso_order, regex=True)
        timestamps = timestamps.combine_first(pd.to_datetime(reordered, format="mixed", errors="coerce", utc=True))
    return pd.Series(timestamps.array[codes], index=texts.index)


def _validate_year_is_last(texts: pd.Series[str], column: str) -> None:
    """Raise CellError if `texts` such as 26/01/13 could start with a two-digit year.

    Year-last order is accepted if the first field has at least three times the range of the last field.
    """
    fields = texts.str.extract(r"^(\d\d)[-/. ]+(0?\d|1[0-2]|[^\W\d]{3,9})[-/. ]+(\d\d)(?![\d:])").dropna()
    if len(fields) < len(texts) or fields.empty:
        return
    first, last = fields[0].astype(int), fields[2].astype(int)
    can_last_be_day = last.between(1, 31).all()
    if can_last_be_day and (last.max() - last.min() + 1) * 3 > first.max() - first.min() + 1:
        raise _make_date_error(column, texts.iloc[0], "could have the year first or last.")


def _infer_day_first(texts: pd.Series[str], original_texts: pd.Series[str], column: str) -> bool:
    """Return whether the day precedes the month in `texts`; raise CellError if that is ambiguous or inconsistent.

    The error names a value from `original_texts`, which shares the index of `texts`.
    """
    fields = texts.str.extract(_YEAR_LAST_PATTERN).dropna().astype(int)
    is_day_first, is_month_first = (fields[0] > 12).any(), (fields[1] > 12).any()
    ambiguous_indices = fields.index[(fields[0] != fields[1]) & ((fields[1] > 12) | (not is_month_first))]
    if len(ambiguous_indices) and is_day_first == is_month_first:
        problem = (
            "has the month first, but other dates have the day first."
            if is_day_first
            else "could be day or month first."
        )
        raise _make_date_error(column, original_texts[ambiguous_indices[0]], problem)
    return bool(is_day_first)


def _add_century(match: re.Match[str]) -> str:
    """Expand the two-digit year in group 2 of `match` to a year from 1969 to 2068, as POSIX does."""
    return match[1] + ("20" if int(match[2]) < 69 else "19") + match[2]
