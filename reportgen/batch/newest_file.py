"""Selecting the newest of several files, for match = "newest"."""

import re
from collections.abc import Sequence
from pathlib import Path

from reportgen.errors import ReportgenError
from reportgen.filesystem import get_input_stem
from reportgen.ingestion.parsing.dates import parse_dates

# The year, the month (or week, or quarter), and any smaller units.
type _DateKey = tuple[int, ...]

_MONTH_NAMES = "january february march april may june july august september october november december".split()  # noqa: SIM905
_MONTH_NUMBERS = {name[:length]: number for number, name in enumerate(_MONTH_NAMES, 1) for length in (3, 9)} | {
    "sept": 9
}
_YEAR = r"(?:19|20)\d\d"
_DAY = r"(?<!\d)(\d\d?)(?:st|nd|rd|th)?(?!\d)"
_YEAR_LAST_DATE = re.compile(rf"(?<!\d)\d\d?[-_.]\d\d?[-_.]{_YEAR}(?!\d)")
# The groups are the year; the month, week or quarter; and any day and time.
_YEAR_FIRST_DATE = re.compile(
    rf"(?<![\da-f]{{2}}\d)(?<!\d)({_YEAR})[-_./]?(?:month=)?[wq]?(\d\d?)((?:[-_./t :]?(?:day=)?\d\d?){{0,4}})(?!\d)"
)
_NAMED_MONTH_DATE = re.compile(rf"(?:{_DAY}[-_. ]?)?(?<![a-z])({'|'.join(_MONTH_NUMBERS)})(?![a-z])(?:[-_. ]?{_DAY})?")
_BACKUP_MARKER = re.compile(r"(?<![a-z])(?:backups?|bak|bkp|copy|old|orig|original|prev|previous|te?mp)(?![a-z])|^~|~$")
_CURRENT_WORDS = frozenset({"latest", "current", "newest", "today"})
# The modification times of the files of one checkout differ by at most this much.
_MTIME_TOLERANCE_SECONDS = 60


def find_newest_file(paths: Sequence[Path]) -> Path:
    """Return the newest of `paths`, by the date in its name, and then by modification time.

    Names take precedence because a checkout, a restore or a copy resets modification times. Backups are ignored. A file
    with no date is selected over dated ones only if it is named like them and was modified clearly later.
    """
    # A marker that every name has, as in "old_model_2026.csv", does not denote a backup.
    marker_counts = {path: len(_BACKUP_MARKER.findall(path.name.lower())) for path in paths}
    min_marker_count = min(marker_counts.values())
    paths = [path for path in paths if marker_counts[path] == min_marker_count]
    mtimes = {path: path.stat().st_mtime for path in paths}
    dates = _parse_path_dates(paths)
    undated_paths = [path for path in paths if path not in dates]
    if dates:
        min_mtime = max(mtimes[path] for path in dates) + _MTIME_TOLERANCE_SECONDS
        dated_words = _CURRENT_WORDS.union(*map(_extract_name_words, dates))
        undated_paths = [
            path for path in undated_paths if mtimes[path] > min_mtime and _extract_name_words(path) <= dated_words
        ]
    if undated_paths:
        return max(undated_paths, key=lambda path: (mtimes[path], path))
    return max(dates, key=lambda path: (dates[path], mtimes[path], path))


def _extract_name_words(path: Path) -> set[str]:
    """Return the lowercase alphabetic words in the name of `path`, without its extensions."""
    return set(re.findall(r"[^\W\d_]+", get_input_stem(path).lower()))


def _parse_path_dates(paths: Sequence[Path]) -> dict[Path, _DateKey]:
    """Return a sort key for each of `paths` that contains a date."""
    year_last_texts = {
        path: re.sub("[_.]", "-", match[0]) for path in paths if (match := _YEAR_LAST_DATE.search(path.name))
    }
    if not year_last_texts:
        return {path: date_key for path in paths if (date_key := _parse_path_date(path))}
    try:
        # These are parsed together, since the order of day and month may be ambiguous in any one of them.
        dates = parse_dates("", set(year_last_texts.values()), None).by_text
    except ReportgenError:
        return {}
    return {path: dates[text].timetuple()[:3] for path, text in year_last_texts.items() if text in dates}


def _parse_path_date(path: Path) -> _DateKey | None:
    """Return the date in `path` that has a month name, or else the last one that starts with the year."""
    month_match = _NAMED_MONTH_DATE.search(path.name.lower())
    year_match = re.search(rf"(?<!\d){_YEAR}(?!\d)", path.name)
    if month_match and year_match:
        day_before, month_name, day_after = month_match.groups()
        return int(year_match[0]), _MONTH_NUMBERS[month_name], int(day_before or day_after or 0)
    if matches := _YEAR_FIRST_DATE.findall(path.as_posix().lower()):
        year, period, day_and_time = matches[-1]
        return int(year), int(period), *map(int, re.findall(r"\d\d?", day_and_time))
    return None
