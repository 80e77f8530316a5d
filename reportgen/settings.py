"""Each option, defined once for the command line, TOML and Python."""

import math
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Self

from reportgen.errors import OptionError, quote_text, suggest_name
from reportgen.filesystem import expand_home_directory

DAYS_PER_UNIT = {"day": 1.0, "week": 7.0, "month": 365.25 / 12, "quarter": 365.25 / 4, "year": 365.25}
_AMOUNT_PER_UNIT = re.compile(rf"(.+?)\s*(?:/|\s(?:per|a)\s)\s*({'|'.join(DAYS_PER_UNIT)})s?", re.IGNORECASE)
_GROUPED_DIGITS = re.compile(r"\d{1,3}([, ]\d{3})+")
MAX_MODELS = 10
MAX_SHOWN_COLUMNS = 8
MAX_NUMBER = 1e100

SECTIONS = (
    *("comparison", "groups", "spots", "periods", "history", "folds", "money", "examples", "cutoffs", "outcomes"),
    *("baselines", "mixups", "classes", "certainty", "curves", "calibration", "methods"),
)

# A parser converts a raw value, or raises a ValueError whose message completes "--option must be ...".
type Parser[T] = Callable[[object], T]


@dataclass(frozen=True)
class Volume:
    """The value of --volume: `amount` cases per `unit` of time."""

    amount: float
    unit: str

    @property
    def per_day(self) -> float:
        """The number of cases per day."""
        return self.amount / DAYS_PER_UNIT[self.unit]


@dataclass(frozen=True)
class Capacity:
    """The value of --capacity: a number of alerts, in total or per `unit` of time, or a proportion of all cases."""

    amount: float
    is_share: bool
    unit: str | None = None


def split_time_unit(text: str) -> tuple[str, str | None]:
    """Split `text` into its amount, without thousands separators, and its unit of time, if it has one."""
    match = _AMOUNT_PER_UNIT.fullmatch(text.strip())
    amount, unit = (match[1], match[2].lower()) if match else (text.strip(), None)
    if _GROUPED_DIGITS.fullmatch(amount):
        amount = re.sub("[, ]", "", amount)
    return amount, unit


def _parse_text(value: object) -> str:
    if isinstance(value, list | tuple | dict | set):
        raise ValueError("a single value")
    # Replace the surrogates of undecodable shell arguments, which no output could encode.
    return str(value).encode(errors="replace").decode()


def _make_number_parser(expected: str, is_valid: Callable[[float], bool]) -> Parser[float]:
    """Return a parser for numbers or percentages that satisfy `is_valid`, which `expected` describes."""

    def parse_number(value: object) -> float:
        try:
            number = float(str(value).strip().replace("%", "e-2"))
        except ValueError:
            number = math.nan
        if not (abs(number) <= MAX_NUMBER and is_valid(number)):
            raise ValueError(expected)
        return number

    return parse_number


_parse_number = _make_number_parser("a number", lambda number: True)
_parse_cost = _make_number_parser("a number that is not negative", lambda number: number >= 0)
_parse_day_count = _make_number_parser(
    "an integer number of days", lambda number: 0 <= number <= 36_500 and number.is_integer()
)
_parse_example_count = _make_number_parser(
    "an integer from 1 to 50", lambda number: 1 <= number <= 50 and number.is_integer()
)
_parse_beta = _make_number_parser("a number from 0.001 to 1000", lambda number: 0.001 <= number <= 1000)
_parse_target_rate = _make_number_parser(
    "a rate above 0 and at most 1, such as 0.9 or 90%", lambda number: 0 < number <= 1
)
_parse_prevalence = _make_number_parser(
    "a rate between 0 and 1, such as 0.02 or 2%", lambda number: 1e-12 <= number < 1
)


def _parse_capacity(value: object) -> Capacity:
    amount, unit = split_time_unit(str(value))
    is_share = amount.endswith("%") and not unit
    parse_amount = _make_number_parser(
        "an integer number of alerts, such as 500 or 500/week, or a percentage of cases, such as 2%",
        lambda number: 0 < number <= 1 if is_share else number >= 1 and number.is_integer(),
    )
    return Capacity(parse_amount(amount), is_share, unit)


def _parse_volume(value: object) -> Volume:
    amount, unit = split_time_unit(str(value))
    expected = f"a number of cases per unit of time ({', '.join(DAYS_PER_UNIT)}), such as 50000/month"
    if unit is None:
        raise ValueError(expected)
    parse_amount = _make_number_parser(expected, lambda number: 1 <= number <= 1e15)
    return Volume(parse_amount(amount), unit)


def _parse_section(value: object) -> str:
    name = str(value).strip().lower()
    if name not in SECTIONS:
        raise ValueError("one of " + ", ".join(SECTIONS))
    return name


def _parse_boolean(value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError("true or false")
    return value


def _parse_path(value: object) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise ValueError("a path")
    return expand_home_directory(value)


@dataclass(frozen=True)
class Option:
    """The help text and parser of one `Settings` field."""

    group: str
    metavar: str
    help: str
    parser: Parser[object]
    choices: tuple[str, ...]
    is_repeatable: bool

    def parse_value(self, value: object) -> object:
        """Convert a raw `value` to the field's type, or raise a ValueError that describes the expected value."""
        if self.is_repeatable:
            items = value if isinstance(value, list | tuple) else [value]
            if isinstance(value, dict) and self.metavar == "OURS=YOURS":
                items = [f"{default_name}={custom_name}" for default_name, custom_name in value.items()]
            if self.parser is _parse_section:
                items = list(dict.fromkeys(name for item in items for name in str(item).split(",")))
            return tuple(map(self.parser, items))
        if self.choices:
            choice = str(value).lower()
            if choice not in self.choices:
                raise ValueError("one of " + ", ".join(self.choices))
            return choice
        return self.parser(value)


def _make_option(
    group: str,
    metavar: str,
    help_text: str,
    parser: Parser[object] = _parse_text,
    default: object = None,
    is_secret: bool = False,
) -> Any:
    """Return a dataclass field for an option. A `metavar` such as a|b lists choices; a `default` of () repeats."""
    choices = tuple(metavar.split("|")) if "|" in metavar else ()
    option = Option(group, metavar, help_text, parser, choices, is_repeatable=default == ())
    return field(default=default, repr=not is_secret, metadata={"option": option})


def _make_flag(group: str, help_text: str) -> Any:
    return _make_option(group, "", help_text, _parse_boolean, False)


@dataclass(frozen=True)
class Settings:
    """The options of one report. `Settings.from_options` parses and validates them."""

    truth: str | None = _make_option("Columns", "COLUMN", "What really happened.")
    score: tuple[str, ...] = _make_option(
        "Columns", "COLUMN", "The model's score. Repeat to compare models.", default=()
    )
    predicted: tuple[str, ...] = _make_option("Columns", "COLUMN", "The model's label. Repeat to compare.", default=())
    confidence: str | None = _make_option("Columns", "COLUMN", "How sure the model is of its own label.")
    probabilities: str | None = _make_option(
        "Columns", "PATTERN", 'A column per class ("prob_{class}"), or one of vectors.'
    )
    positive: str | None = _make_option("Columns", "LABEL", "The class that the model looks for.")
    lower_is_positive: bool = _make_flag("Columns", "Flag low scores, as with credit scores.")
    rename_label: tuple[str, ...] = _make_option(
        "Columns", "OLD=NEW", "Read one label as another. Repeats.", default=()
    )
    class_order: tuple[str, ...] = _make_option(
        "Columns", "A,B,C", "Graded classes, from lowest to highest.", default=()
    )
    unanswered: str | None = _make_option(
        "Columns", "skip|wrong", "Leave out rows with no answer, or count them as mistakes."
    )
    count: str | None = _make_option("Columns", "COLUMN", "How many cases each row stands for, or none.")
    weight: str | None = _make_option("Columns", "COLUMN", "Each row's sampling weight, or none.")
    cluster: str | None = _make_option("Columns", "COLUMN", "What ties rows together, such as a patient; or none.")
    checked: str | None = _make_option(
        "Columns", "all|alerts", "Whose truth is known. Default: judged from the scores."
    )

    truth_file: Path | None = _make_option(
        "Files", "FILE", "A second file with the truth, matched by --id or by order.", _parse_path
    )
    id: str | None = _make_option(
        "Files", "COLUMN", "What identifies a case. With --truth-file, also LEFT=RIGHT or none."
    )
    model_column: str | None = _make_option(
        "Files", "COLUMN", "The model's name, where models are stacked. Needs --id."
    )
    where: tuple[str, ...] = _make_option("Files", "RULE", 'Keep rows by a rule: split=test, "age>=18".', default=())
    database: str | None = _make_option(
        "Files", "URL", "Where to run a .sql file. Default: REPORTGEN_DATABASE_URL.", is_secret=True
    )
    sheet: str | None = _make_option("Files", "NAME", "The sheet of a workbook.")
    encoding: str | None = _make_option("Files", "NAME", "The text encoding, if not UTF-8, such as cp1252.")
    decimal: str | None = _make_option("Files", "point|comma", "The decimal mark, where the file does not show it.")
    engine: str = _make_option("Files", "auto|memory|duckdb|spark", "What adds up the rows.", default="auto")

    title: str | None = _make_option("Words", "TEXT", "The report's name.")
    subject: str | None = _make_option("Words", "NOUN", "What a row is: transaction, or person/people.")
    event: str | None = _make_option("Words", "NOUN", "What a positive case is: fraud, or relapse.")
    note: str | None = _make_option("Words", "TEXT", "A remark for the first screen.")
    terms: str = _make_option("Words", "plain|clinical", "Add sensitivity, specificity, PPV and NPV.", default="plain")
    currency: str | None = _make_option("Words", "SIGN", "The unit of costs: $, EUR.")

    threshold: float | None = _make_option("Cut-off", "SCORE", "The cut-off in use.", _parse_number)
    beta: float = _make_option(
        "Cut-off", "NUMBER", "How many times more recall counts than precision.", _parse_beta, 1.0
    )
    min_recall: float | None = _make_option(
        "Cut-off", "RATE", "Find the fewest alerts that catch this share.", _parse_target_rate
    )
    min_precision: float | None = _make_option(
        "Cut-off", "RATE", "Catch the most with this share of alerts right.", _parse_target_rate
    )
    min_accuracy: float | None = _make_option(
        "Cut-off", "RATE", "Automate the most cases at this accuracy.", _parse_target_rate
    )
    capacity: Capacity | None = _make_option(
        "Cut-off", "ALERTS", "The most alerts: 500, 500/week or 2%.", _parse_capacity
    )
    volume: Volume | None = _make_option("Cut-off", "CASES", "How many cases come in: 50000/month.", _parse_volume)
    cost_miss: float | None = _make_option("Cut-off", "COST", "What one miss costs.", _parse_cost)
    cost_false_alarm: float | None = _make_option("Cut-off", "COST", "What one false alarm costs.", _parse_cost)
    cost_action: float | None = _make_option(
        "Cut-off", "COST", "What acting on one alert costs, right or wrong.", _parse_cost
    )
    success_rate: float | None = _make_option(
        "Cut-off", "RATE", "The share of catches where acting works.", _parse_target_rate
    )
    amount: str | None = _make_option("Cut-off", "COLUMN", "What missing this row costs, on top of any --cost-miss.")
    prevalence: float | None = _make_option(
        "Cut-off", "RATE", "The share of positive cases in real life.", _parse_prevalence
    )

    by: tuple[str, ...] = _make_option(
        "Breakdowns", "COLUMN", "Compare this column's groups; a+b crosses two. Repeats.", default=()
    )
    reference: tuple[str, ...] = _make_option(
        "Breakdowns", "COLUMN=GROUP", "Compare each group with this one. Repeats.", default=()
    )
    date: str | None = _make_option("Breakdowns", "COLUMN", "Show results over time.")
    date_format: str | None = _make_option("Breakdowns", "FORMAT", "How dates are written, such as %d/%m/%Y or excel.")
    period: str | None = _make_option(
        "Breakdowns", "day|week|month|quarter|year", "The step in time. Default: by the span."
    )
    outcome_delay: float | None = _make_option(
        "Breakdowns", "DAYS", "Leave the newest days unjudged, as their outcomes are not in yet.", _parse_day_count
    )

    weak_spots: bool = _make_flag("Mistakes", "Search the other columns for where mistakes gather.")
    skip: tuple[str, ...] = _make_option("Mistakes", "COLUMN", "Leave this out of the search. Repeats.", default=())
    examples: float | None = _make_option(
        "Mistakes", "N", "List this many rows for each kind of mistake.", _parse_example_count
    )
    show: tuple[str, ...] = _make_option(
        "Mistakes", "COLUMN", "Show this column beside each example. Repeats.", default=()
    )

    brief: bool = _make_flag("Output", "Keep only the first screen.")
    sections: tuple[str, ...] = _make_option(
        "Output", "NAME", "Keep this section, in this order. Repeats.", _parse_section, ()
    )
    interactive: bool = _make_flag("Output", "Add tooltips and zoom to HTML charts (adds about 1 MB).")
    logo: Path | None = _make_option("Output", "FILE", "A PNG, JPEG or SVG for the top of the report.", _parse_path)
    templates: Path | None = _make_option("Output", "DIR", "Your own sentences, layouts or styles.", _parse_path)
    quiet: bool = _make_flag("Output", "Print nothing on success.")

    require: tuple[str, ...] = _make_option(
        "Scheduled", "RULE", 'A target: "recall>=0.8", or steady. Repeats.', default=()
    )
    history: Path | None = _make_option("Scheduled", "DIR", "Keep each run here, and report what changed.", _parse_path)
    email_to: tuple[str, ...] = _make_option("Scheduled", "ADDRESS", "Send the report by mail. Repeats.", default=())
    publish: tuple[str, ...] = _make_option(
        "Scheduled", "TARGET", "confluence:SPACE/Title, mediawiki:Title, slack or teams. Repeats.", default=()
    )
    variables: tuple[str, ...] = _make_option(
        "Scheduled", "OURS=YOURS", "Read another environment variable in place of ours. Repeats.", default=()
    )
    email_when: str = _make_option(
        "Scheduled", "always|problem", "Or mail and post only what needs attention.", default="always"
    )
    attach: str = _make_option("Scheduled", "html|pdf|both", "The full report's format in mail.", default="html")

    # Not an option: the columns made from arrays passed to `reportgen.build`. Their names imply no role or class.
    argument_columns: tuple[str, ...] = ()
    # Not an option: whether --weight is "none", which states that no column is a weight. `weight` is then None.
    is_unweighted: bool = False
    # Not an option: RIGHT in --id LEFT=RIGHT, the id column of the truth file. `id` is then LEFT.
    truth_file_id: str | None = None
    # Not an option: whether --id is "none", which joins the truth file by row order. `id` is then None.
    is_joined_by_position: bool = False

    @classmethod
    def from_options(cls, options: Mapping[str, object]) -> Self:
        """Return validated settings from the raw values in `options`, where None means not given."""
        parsed_values: dict[str, Any] = {}
        for name, value in options.items():
            if name not in OPTIONS:
                raise OptionError(f"There is no option {quote_text(name)}.{suggest_name(name, OPTIONS)}")
            try:
                if value is not None:
                    parsed_values[name] = OPTIONS[name].parse_value(value)
            except ValueError as expected:
                actual = "the given value" if name in _SECRET_OPTIONS else quote_text(value)
                raise OptionError(f"{format_flag(name)} must be {expected}, not {actual}.") from None
        if parsed_values.get("weight", "").lower() == "none":
            parsed_values |= {"weight": None, "is_unweighted": True}
        if parsed_values.get("truth_file") and "id" in parsed_values:
            parsed_values |= _parse_join_keys(parsed_values["id"])
        settings = cls(**parsed_values)
        settings._validate_combinations()
        return settings

    @property
    def has_costs(self) -> bool:
        """Whether cost options are given."""
        return self.cost_false_alarm is not None or self.cost_action is not None

    def get_given_flags(self, *names: str) -> list[str]:
        """Return the command-line flags of the options in `names` that differ from their defaults."""
        return [format_flag(name) for name in names if getattr(self, name) != getattr(Settings, name)]

    def _validate_combinations(self) -> None:
        """Raise OptionError if options conflict, or if one lacks an option that it depends on."""
        for name, dependencies in _OPTION_DEPENDENCIES.items():
            if self.get_given_flags(name) and not self.get_given_flags(*dependencies):
                raise OptionError(f"{format_flag(name)} also needs {' or '.join(map(format_flag, dependencies))}.")
        if len(conflicts := self.get_given_flags("score", "confidence", "probabilities")) > 1:
            raise OptionError(f"{' and '.join(conflicts)} are mutually exclusive. Give one of them.")
        if self.score and self.predicted and len(self.score) != len(self.predicted):
            raise OptionError("Give as many --predicted columns as --score columns, in the same order, or none.")
        model_count = max(len(self.score), len(self.predicted))
        if model_count > MAX_MODELS:
            raise OptionError(f"At most {MAX_MODELS} models can be compared, not {model_count}.")
        if model_count > 1 and (conflicts := self.get_given_flags("model_column", "confidence", "probabilities")):
            raise OptionError(f"{conflicts[0]} cannot be combined with repeated --score or --predicted.")
        for name in ("score", "predicted", "by"):
            columns = getattr(self, name)
            if len(set(columns)) < len(columns):
                raise OptionError(f"{format_flag(name)} names the same column twice.")
        if len(self.show) > MAX_SHOWN_COLUMNS:
            raise OptionError(f"--show takes at most {MAX_SHOWN_COLUMNS} columns.")
        # Custom templates may format amounts of their own.
        if self.currency and not (self.has_costs or self.templates):
            raise OptionError("--currency has no effect without costs. Add --cost-miss and --cost-false-alarm.")
        if self.has_costs and not (self.cost_false_alarm or self.cost_action or self.cost_miss or self.amount):
            raise OptionError("The costs (--cost-miss and the others) are all 0. Set at least one above 0.")


# Error messages never quote the values of these options.
_SECRET_OPTIONS = ("database", "publish", "variables")
# Each key requires at least one of its values.
_OPTION_DEPENDENCIES = {
    "model_column": ("id",),
    "cost_miss": ("cost_false_alarm", "cost_action"),
    "amount": ("cost_false_alarm", "cost_action"),
    "cost_false_alarm": ("cost_miss", "amount"),
    "cost_action": ("cost_miss", "amount"),
    "success_rate": ("cost_miss", "amount"),
    "reference": ("by",),
    "skip": ("weak_spots",),
    "show": ("examples",),
    "period": ("date",),
    "outcome_delay": ("date",),
    "date_format": ("date", "where"),
}

OPTIONS: dict[str, Option] = {
    setting.name: setting.metadata["option"] for setting in fields(Settings) if setting.metadata
}
PATH_OPTIONS = tuple(name for name, option in OPTIONS.items() if option.parser is _parse_path)


def _parse_join_keys(text: str) -> dict[str, object]:
    """Return the `Settings` fields for `text`, the value of --id with a truth file: COLUMN, LEFT=RIGHT or none."""
    if text.lower() == "none":
        return {"id": None, "is_joined_by_position": True}
    if "=" not in text:
        return {}
    left_name, _, right_name = (part.strip() for part in text.partition("="))
    if not (left_name and right_name):
        raise OptionError(f"--id must name a column on each side of =, as in image=filename, not {quote_text(text)}.")
    return {"id": left_name, "truth_file_id": right_name}


def format_flag(name: str) -> str:
    """Return the command-line flag of the option `name`: --min-recall for min_recall."""
    return "--" + name.replace("_", "-")
