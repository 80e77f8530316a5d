"""The calendar periods that the --date column spans, and the assignment of rows to days."""

from bisect import bisect_right
from collections.abc import Collection
from dataclasses import dataclass
from datetime import date
from typing import NamedTuple

import narwhals as nw
import pandas as pd

from reportgen.errors import InputError, OptionError, quote_text
from reportgen.ingestion import limits
from reportgen.ingestion.plan import DatePlan
from reportgen.ingestion.schema import DAY
from reportgen.ingestion.tables.table import MISSING_CODE, InputTable, LabelEncoding


class PeriodDefinition(NamedTuple):
    """A value of --period. It is the default for date ranges of up to `max_span_days`."""

    pandas_frequency: str
    label_format: str
    max_span_days: int


PERIOD_DEFINITIONS = {
    "day": PeriodDefinition("D", "%Y-%m-%d", 31),
    "week": PeriodDefinition("W-SUN", "%G-W%V", 140),
    "month": PeriodDefinition("M", "%Y-%m", 1100),
    "quarter": PeriodDefinition("Q", "%Y-Q%q", 3000),
    "year": PeriodDefinition("Y", "%Y", 10**7),
}
# An unlabeled row dated further after the last labeled row has a placeholder date, such as 9999-12-31.
_MAX_LABEL_DELAY_DAYS = 1100


@dataclass(frozen=True)
class Calendar:
    """The consecutive periods that cover `days`.

    `first_day` and `last_day` refer to the evaluated rows. `days` may also have later dates, from unlabeled rows.
    """

    column_name: str
    period: str
    labels: tuple[str, ...]
    # The first day of each period, followed by the day after the last period.
    period_starts: tuple[date, ...]
    first_day: date
    last_day: date
    has_one_date_per_period: bool
    is_utc: bool
    days: tuple[date, ...]

    @property
    def end_day(self) -> date:
        """The day after the last period that has evaluated rows."""
        return self.period_starts[self.get_period_index(self.last_day) + 1]

    def get_period_index(self, day: date) -> int:
        """Return the index into `labels` of the period that contains `day`."""
        return bisect_right(self.period_starts, day) - 1


def build_calendar(
    column_name: str, evaluated_days: Collection[date], other_days: Collection[date], period: str | None, is_utc: bool
) -> Calendar:
    """Return the calendar for `evaluated_days`, extended to later `other_days`. `period` defaults by date range."""
    first_day, last_day = min(evaluated_days), max(evaluated_days)
    span_days = (last_day - first_day).days
    period = period or next(
        name for name, definition in PERIOD_DEFINITIONS.items() if span_days <= definition.max_span_days
    )
    pandas_frequency, label_format, _ = PERIOD_DEFINITIONS[period]
    plausible_days = (day for day in other_days if first_day <= day and (day - last_day).days <= _MAX_LABEL_DELAY_DAYS)
    days = sorted({*evaluated_days, *plausible_days})
    periods = pd.period_range(first_day, days[-1], freq=pandas_frequency)
    if len(periods) > limits.MAX_PERIODS:
        raise OptionError(
            f"The dates in column {quote_text(column_name)} span {len(periods):,} {period}s; "
            f"the limit is {limits.MAX_PERIODS:,}. Use a longer --period."
        )
    period_starts = (*periods.start_time.date, (periods[-1] + 1).start_time.date())
    evaluated_periods = {bisect_right(period_starts, day) for day in evaluated_days}
    return Calendar(
        column_name=column_name,
        period=period,
        labels=tuple((periods.start_time if period == "week" else periods).strftime(label_format)),
        period_starts=period_starts,
        first_day=first_day,
        last_day=last_day,
        has_one_date_per_period=len(evaluated_periods) == len(evaluated_days),
        is_utc=is_utc,
        days=tuple(days),
    )


def build_table_calendar(evaluated_table: InputTable, date_plan: DatePlan) -> Calendar:
    """Return the calendar for the rows of `evaluated_table`, extended to the later dates in `date_plan`."""
    evaluated_days = set(_get_table_dates(evaluated_table, date_plan).values())
    all_days = set(date_plan.dates.by_text.values())
    is_utc = date_plan.dates.converted_to_utc
    return build_calendar(date_plan.column.name, evaluated_days, all_days, date_plan.period, is_utc)


def add_day_column(table: InputTable, date_plan: DatePlan, calendar: Calendar) -> InputTable:
    """Return `table` with the DAY column, which holds the index of each row's date in `calendar.days`."""
    day_indices = {day: index for index, day in enumerate(calendar.days)}
    codes = {text: day_indices[day] for text, day in date_plan.dates.by_text.items() if day in day_indices}
    return table.add_encoded_column(LabelEncoding(date_plan.column, codes), DAY)


def mark_immature_rows(table: InputTable, date_plan: DatePlan) -> tuple[InputTable, nw.Expr]:
    """Return `table` with a marker column, and the condition that a row is within --outcome-delay of the last date."""
    dates = _get_table_dates(table, date_plan)
    last_day = max(dates.values())
    immature_codes = {text: 1 for text, day in dates.items() if (last_day - day).days < date_plan.outcome_delay}
    if len(immature_codes) == len(dates):
        raise OptionError(
            f"--outcome-delay {date_plan.outcome_delay} excludes all rows: the dates range only from "
            f"{min(dates.values())} to {last_day}. Use an input with earlier dates, or a shorter delay."
        )
    table = table.add_encoded_column(LabelEncoding(date_plan.column, immature_codes), "immature")
    return table, nw.col("immature") != MISSING_CODE


def _get_table_dates(table: InputTable, date_plan: DatePlan) -> dict[str, date]:
    """Return the parsed date for each distinct value of the date column in `table`."""
    all_dates = date_plan.dates.by_text
    dates = {text: all_dates[text] for text in table.count_values(date_plan.column) if text in all_dates}
    if not dates:
        raise InputError(f"{table.label}: column {quote_text(date_plan.column.name)} contains no dates. Check --date.")
    return dates
