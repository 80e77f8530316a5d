"""Infers the scale of score columns (probabilities, percentages or raw scores), and validates class scores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import narwhals as nw

from reportgen.errors import AmbiguousInputError, InputError, OptionError, format_list, quote_text
from reportgen.ingestion import limits
from reportgen.ingestion.inference.class_columns import SUM_TOLERANCE, are_logit_names
from reportgen.ingestion.inference.label_normalization import parse_literal_labels
from reportgen.ingestion.inference.label_validation import make_regression_error
from reportgen.ingestion.inference.labels import LabelIndex
from reportgen.ingestion.inference.placeholders import has_zero_vector_placeholders
from reportgen.ingestion.parsing import column_names
from reportgen.ingestion.parsing.cell_error import CellError
from reportgen.ingestion.parsing.numbers import is_number
from reportgen.ingestion.selection import Column
from reportgen.ingestion.tables.frames import collect_frame, count_true, select_by_index
from reportgen.ingestion.tables.table import InputTable, LabelEncoding, ValueRange, compute_validated_range
from reportgen.ingestion.task_plan import ScoreCleaning
from reportgen.settings import Settings

# How far rounding may move a probability outside 0..1: in any column, and in one that is named like a probability.
_ROUNDING_TOLERANCE = 0.001
_NAMED_ROUNDING_TOLERANCE = 0.011
_MAX_SENTINELS = 3
_MIN_IN_RANGE_SCORES = 3
_PROBABILITY_KEYWORDS = column_names.PROBABILITY_WORDS | column_names.PERCENT_WORDS | column_names.CONFIDENCE_NAMES


@dataclass(frozen=True)
class ScoreProfile:
    """The `cleaning` that score columns need, whether it yields probabilities, and the range of the scores."""

    cleaning: ScoreCleaning
    are_probabilities: bool
    value_range: ValueRange


def profile_scores(
    table: InputTable, columns: Sequence[Column], settings: Settings, expects_probabilities: bool = False
) -> ScoreProfile:
    """Infer the scale of `columns`. With `expects_probabilities`, treat them as named like probabilities."""
    value_range = compute_validated_range(table, columns)
    minimum, maximum = value_range.minimum, value_range.maximum
    if minimum >= 0 and maximum <= 1:
        return ScoreProfile(ScoreCleaning(), True, value_range)
    has_probability_names = expects_probabilities or all(_is_probability_name(column.name) for column in columns)
    tolerance = _NAMED_ROUNDING_TOLERANCE if has_probability_names else _ROUNDING_TOLERANCE
    if minimum >= -tolerance and maximum <= 1 + tolerance:
        return ScoreProfile(ScoreCleaning(is_clipped=True), True, ValueRange(max(minimum, 0), min(maximum, 1)))
    if sentinels := _find_sentinels(table, columns[0], 1, settings):
        return ScoreProfile(ScoreCleaning(missing_markers=sentinels), True, ValueRange(0, 1))
    if has_probability_names:
        if _are_percentages(table, columns[0], value_range):
            cleaning = ScoreCleaning(is_percent=True, is_clipped=True)
            return ScoreProfile(cleaning, True, ValueRange(minimum / 100, min(maximum / 100, 1)))
        if sentinels := _find_sentinels(table, columns[0], 100, settings):
            return ScoreProfile(ScoreCleaning(missing_markers=sentinels, is_percent=True), True, ValueRange(0, 1))
    return ScoreProfile(ScoreCleaning(), False, value_range)


def _is_probability_name(name: str) -> bool:
    return (
        "%" in name
        or column_names.normalize_column_name(name) in column_names.SCORE_NAME_TIERS[0]
        or (column_names.has_word(name, _PROBABILITY_KEYWORDS) and "log" not in column_names.split_words(name))
    )


def _are_percentages(table: InputTable, column: Column, value_range: ValueRange) -> bool:
    """Return whether `value_range` is within 0..100, and `column` is not a probability that slightly exceeds 1."""
    if not (value_range.minimum >= 0 and value_range.maximum <= 100 * (1 + _ROUNDING_TOLERANCE)):
        return False
    if value_range.maximum > 2:
        return True
    # The output of a linear probability model exceeds 1 in a minority of rows.
    return bool(table.compute_aggregates(above_one=(table[column] > 1).cast(nw.Int8).mean())["above_one"] > 0.5)


def _find_sentinels(table: InputTable, column: Column, upper_bound: int, settings: Settings) -> tuple[float, ...]:
    """Return the values in `column` that mark a missing prediction: a few integers outside 0..`upper_bound`.

    Raises `CellError` if there are any, and --unanswered does not say how to treat them.
    """
    score = table[column]
    is_out_of_range = (score < 0) | (score > upper_bound)
    is_integer = score == score.floor()
    counts = table.compute_aggregates(
        out_of_range=count_true(is_out_of_range),
        fractional_out_of_range=count_true(is_out_of_range & ~is_integer),
        in_range=count_true(~is_out_of_range if upper_bound > 1 else ~is_out_of_range & ~is_integer),
    )
    if (
        counts["fractional_out_of_range"]
        or not 0 < counts["out_of_range"] <= counts["in_range"]
        or counts["in_range"] < _MIN_IN_RANGE_SCORES
    ):
        return ()
    distinct_values = table.frame.filter(is_out_of_range).select(value=score).unique().head(_MAX_SENTINELS + 1)
    sentinels = tuple(sorted(collect_frame(distinct_values)["value"].to_list()))
    sentinel_texts = [f"{sentinel:.0f}" for sentinel in sentinels]
    literal_labels = parse_literal_labels(settings.rename_label, [column.name])
    if len(sentinels) > _MAX_SENTINELS or literal_labels.intersection(sentinel_texts):
        return ()
    if settings.unanswered is None:
        example = sentinel_texts[0]
        problem = (
            f"is outside 0..{upper_bound}, unlike the other scores, so it may mark a missing prediction. If so, pass "
            f"--unanswered skip or --unanswered wrong. If it is a score, pass --rename-label={example}={example}."
        )
        if column.item_index is not None:
            raise CellError.from_text_predicate(column.name, lambda text: example in text, problem)
        number_format = table.sample[column.name].number_format
        raise CellError.from_number_predicate(column.name, number_format, sentinels.__contains__, problem)
    return sentinels


def infer_confidence_cleaning(
    table: InputTable, column: Column, predicted: Column | None, settings: Settings
) -> ScoreCleaning:
    """Return the cleaning that turns `column`, the confidence in the `predicted` label, into probabilities."""
    if predicted is None:
        raise OptionError("--confidence requires a column of predicted labels. Specify it with --predicted.")
    profile = profile_scores(table, [column], settings, expects_probabilities=True)
    if not profile.are_probabilities:
        raise CellError.from_number_predicate(
            column.name,
            table.sample[column.name].number_format,
            lambda value: not 0 <= (value or 0) <= 1,
            "is outside 0..1, the range that --confidence requires.",
        )
    return profile.cleaning


def profile_class_scores(table: InputTable, columns: Sequence[Column], settings: Settings) -> ScoreProfile:
    """Infer the scale of the per-class `columns`. Scores that sum to 100 are percentages, whatever their names."""
    has_logit_names = are_logit_names(column.name for column in columns)
    if has_logit_names:
        profile = ScoreProfile(ScoreCleaning(), False, compute_validated_range(table, columns))
    else:
        profile = profile_scores(table, columns, settings)
    zero_vector_columns = tuple(columns) if has_zero_vector_placeholders(table, columns, settings) else ()
    if not (has_logit_names or profile.are_probabilities or profile.value_range.minimum < 0):
        scores = ScoreCleaning(zero_vector_columns=zero_vector_columns).apply_to_columns(table, columns)
        if compute_max_sum_error(table, [score / 100 for score in scores]) <= SUM_TOLERANCE:
            profile = replace(profile, cleaning=ScoreCleaning(is_percent=True, is_clipped=True), are_probabilities=True)
    return replace(profile, cleaning=replace(profile.cleaning, zero_vector_columns=zero_vector_columns))


def compute_max_sum_error(table: InputTable, scores: Sequence[nw.Expr]) -> float:
    """Return the largest absolute difference between 1 and the sum of `scores`, over rows with no missing score."""
    is_complete = ~nw.any_horizontal(*(score.is_null() for score in scores), ignore_nulls=True)
    sum_error = nw.when(is_complete).then((nw.sum_horizontal(*scores) - 1).abs())
    return float(table.compute_aggregates(max_error=sum_error.max())["max_error"] or 0)


def is_always_argmax(table: InputTable, encoding: LabelEncoding, scores: Sequence[nw.Expr]) -> bool:
    """Return whether, in every row, the label's code in `encoding` is the index of a maximum of `scores`."""
    score_gap = nw.max_horizontal(*scores) - select_by_index(nw.col("class_index"), scores)
    encoded_table = table.add_encoded_column(encoding, "class_index")
    return bool((encoded_table.compute_aggregates(max_gap=score_gap.max())["max_gap"] or 0) <= 1e-9)


def validate_class_scores(
    table: InputTable, class_scores: Mapping[str, Column], labels: LabelIndex, required_keys: Sequence[str]
) -> None:
    """Raise an error unless `class_scores` has a column for all `required_keys`, within the engine's column limit."""
    if missing_classes := [labels.class_names[key] for key in required_keys if key not in class_scores]:
        raise InputError(
            f"{table.label} has probability columns, but none for {format_list(missing_classes)}. "
            "Check the spelling of those labels, or specify the columns with --probabilities."
        )
    if table.engine.name != "memory" and len(required_keys) > limits.MAX_ENGINE_CLASS_COLUMNS:
        raise OptionError(
            f"--engine {table.engine.name} supports at most {limits.MAX_ENGINE_CLASS_COLUMNS} class columns. "
            "Use --engine memory."
        )


def make_single_score_error(
    table: InputTable, labels: LabelIndex, truth_column: str, score_column: str, is_probability: bool
) -> InputError:
    """Return the error for a table with more than two classes and only one `score_column`."""
    class_names = labels.list_class_names()
    if len(class_names) > 5 and all(map(is_number, class_names)) and not is_probability:
        return make_regression_error(truth_column)
    return AmbiguousInputError(
        f"{table.label} has {len(class_names):,} classes ({format_list(class_names, 10)}) but one score, "
        f"{quote_text(score_column)}. Specify the class that it scores with --positive, or use --confidence if it is "
        "the probability of the predicted label.",
        "positive",
        class_names,
    )
