"""Resolves column names given in options, and infers the truth, predicted and score columns from the sample."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from reportgen.errors import AmbiguousInputError, format_list, quote_text, suggest_name
from reportgen.ingestion.parsing import column_names
from reportgen.ingestion.parsing.column_names import has_word, have_same_stem, normalize_column_name
from reportgen.ingestion.sample import ColumnType, Sample
from reportgen.ingestion.selection import TRUTH_FILE_SUFFIX
from reportgen.settings import Settings, format_flag

_STRONG_TRUTH_NAMES, _WEAK_TRUTH_NAMES = column_names.TRUTH_NAME_TIERS
_PROBABILITY_NAMES, _SCORE_NAMES, _RAW_SCORE_NAMES = column_names.SCORE_NAME_TIERS
_OUTPUT_NAMES = column_names.PREDICTED_NAMES | _PROBABILITY_NAMES | _SCORE_NAMES
_OUTPUT_WORDS = column_names.PREDICTION_WORDS | column_names.PROBABILITY_WORDS | column_names.SCORE_WORDS
_SCORE_TYPES = (ColumnType.FLOAT, ColumnType.VECTOR)
_COMPARED_ROW_COUNT = 200
_NONZERO_FRACTION_PATTERN = re.compile(r"\.\d*[1-9]")


@dataclass(frozen=True)
class ColumnRoles:
    """Column names by role. `scores` holds the --score columns or, without that option, all equally good candidates."""

    truth: str
    predicted: tuple[str, ...]
    scores: tuple[str, ...]
    unused: tuple[str, ...]


def resolve_column(sample: Sample, requested: str, option: str, candidates: Collection[str] | None = None) -> str:
    """Return the column that `requested`, the value of `option`, refers to among `candidates` (default: all).

    Matching ignores case, spaces and punctuation. A number that matches no name is a 1-based column index.
    """
    names = list(sample if candidates is None else candidates)
    if requested in names:
        return requested
    matches = _drop_redundant_columns(sample, filter_by_name(names, {normalize_column_name(requested)} - {""}))
    if len(matches) == 1:
        return matches[0]
    if matches:
        problem = f"{format_flag(option)} {quote_text(requested)} matches several columns: {format_list(matches)}."
        raise make_ambiguous_column_error(sample, option, problem, matches)
    if requested.isdecimal() and 1 <= int(requested) <= len(names):
        return names[int(requested) - 1]
    raise AmbiguousInputError(
        f"{sample.label} has no column {quote_text(requested)} ({format_flag(option)})."
        f"{suggest_name(requested, names)} Its columns are {format_list(names)}.",
        option,
        names,
    )


def make_ambiguous_column_error(
    sample: Sample, option: str, problem: str, choices: Iterable[str]
) -> AmbiguousInputError:
    """Return an error that states `problem` and asks for one of `choices` as the value of `option`."""
    message = f"{sample.label}: {problem} Specify the column with {format_flag(option)}."
    return AmbiguousInputError(message, option, list(choices))


def list_reserved_columns(settings: Settings) -> list[str]:
    """Return the column names, as given, that options other than --truth assign to a role."""
    optional_names = [
        *(settings.confidence, settings.count, settings.weight, settings.amount, settings.date, settings.id),
        *(settings.model_column, settings.probabilities, settings.cluster),
    ]
    return [*settings.score, *settings.predicted, *settings.argument_columns, *filter(None, optional_names)]


def filter_by_name(names: Iterable[str], normalized_names: Collection[str]) -> list[str]:
    """Return the column `names` whose normalized form is in `normalized_names`."""
    return [name for name in names if normalize_column_name(name) in normalized_names]


def is_output_name(name: str) -> bool:
    """Return whether the column `name` suggests a model's predicted labels or scores."""
    return normalize_column_name(name) in _OUTPUT_NAMES or has_word(name, _OUTPUT_WORDS)


def has_truth_like_labels(sample: Sample, name: str, truth_column: str) -> bool:
    """Return whether the sampled values of column `name` look like labels of `truth_column`."""
    labels, true_labels = sample[name].normalized_labels, sample[truth_column].normalized_labels
    if not labels:
        return False
    if labels | true_labels <= {"0", "1"} or labels <= true_labels:
        return True
    return sample[name].inferred_type is ColumnType.TEXT and len(labels & true_labels) > len(labels) / 2


def find_only_data_column(sample: Sample, key_column: str) -> str | None:
    """Return the only column of `sample` besides `key_column` and unnamed indexes, or None unless there is just one."""
    names = [name for name in sample if name != key_column and not name.startswith("Unnamed: ")]
    return names[0] if len(names) == 1 else None


def _drop_redundant_columns(sample: Sample, names: list[str]) -> list[str]:
    """Return `names` without empty columns (unless all are) and duplicates of an earlier column's name and cells."""
    non_empty_names = [name for name in names if any(sample[name].cells)] or names
    first_names = {(normalize_column_name(name), tuple(sample[name].cells)): name for name in reversed(non_empty_names)}
    return list(reversed(first_names.values()))


def drop_reserved_columns(sample: Sample, settings: Settings, names: Collection[str]) -> list[str]:
    """Return the `names` that no option refers to, by name or by 1-based index."""
    reserved_names = list_reserved_columns(settings)
    reserved_indices = {int(name) for name in reserved_names if name.isdecimal() and name not in sample}
    normalized_names = set(map(normalize_column_name, reserved_names))
    return [
        name
        for index, name in enumerate(names, 1)
        if index not in reserved_indices and normalize_column_name(name) not in normalized_names
    ]


def infer_truth_column(sample: Sample, settings: Settings, names: Collection[str]) -> str:
    """Return the one of `names` that holds the true labels, or raise `AmbiguousInputError`."""
    if settings.truth is not None:
        return resolve_column(sample, settings.truth, "truth", names)
    candidates = _find_truth_candidates(sample, drop_reserved_columns(sample, settings, names), names)
    if len(candidates) == 1:
        return candidates[0]
    if candidates:
        problem = f"any of {format_list(candidates)} could contain the true labels."
        raise make_ambiguous_column_error(sample, "truth", problem, candidates)
    if sample.has_header:
        hint = f"Its columns are {format_list(names)}."
    else:
        hint = "It has no header, so its columns are numbered from 1."
    raise make_ambiguous_column_error(sample, "truth", f"cannot infer the column of true labels. {hint}", names)


def _find_truth_candidates(sample: Sample, unassigned_names: list[str], all_names: Collection[str]) -> list[str]:
    """Return the `unassigned_names` that are equally likely to be the truth column."""

    def keep_discrete(names: list[str]) -> list[str]:
        distinct_names = _drop_redundant_columns(sample, names)
        return [name for name in distinct_names if sample[name].inferred_type is not ColumnType.FLOAT]

    def is_ambiguous(name: str) -> bool:
        return normalize_column_name(name) in column_names.AMBIGUOUS_TRUTH_NAMES

    def drop_copies(names: list[str], original: str) -> list[str]:
        return [name for name in names if sample[name].cells != sample[original].cells]

    exact_matches = filter_by_name(unassigned_names, _STRONG_TRUTH_NAMES)
    strong_matches = [name for name in exact_matches if not (is_ambiguous(name) and sample[name].is_identifier)]
    strong_candidates = keep_discrete(strong_matches)
    if not all(map(is_ambiguous, strong_candidates)):
        return strong_candidates

    weak_matches = filter_by_name(unassigned_names, _WEAK_TRUTH_NAMES)
    matched_names = {*weak_matches, *exact_matches}
    other_names = keep_discrete(
        [name for name in unassigned_names if not has_word(name, _OUTPUT_WORDS) and name not in matched_names]
    )
    # A column such as is_spam is the truth if the model's output is named after it, as spam_probability is.
    has_standard_output = bool(filter_by_name(all_names, _OUTPUT_NAMES))
    output_names = [] if has_standard_output else [name for name in all_names if has_word(name, _OUTPUT_WORDS)]
    stem_matches = [name for name in other_names if any(have_same_stem(name, output) for output in output_names)]
    word_matches = [
        name for name in other_names if has_word(name, column_names.TRUTH_WORDS) and not sample[name].is_identifier
    ]
    if strong_candidates:
        best_name = strong_candidates[0]
        alternatives = list(stem_matches)
        # Without a separate predicted column, "label" next to "target" is the prediction, so it is no alternative.
        predicted_names = filter_by_name(all_names, column_names.PREDICTED_NAMES)
        if any(sample[name].inferred_type not in _SCORE_TYPES for name in predicted_names):
            alternatives += [name for name in weak_matches if has_truth_like_labels(sample, best_name, name)]
        return [*strong_candidates, *drop_copies(alternatives, best_name)]
    if weak_candidates := keep_discrete(weak_matches):
        best_name = weak_candidates[0]
        alternatives = stem_matches + [name for name in word_matches if has_truth_like_labels(sample, name, best_name)]
        return [*weak_candidates, *dict.fromkeys(drop_copies(alternatives, best_name))]
    return (
        _drop_redundant_columns(sample, strong_matches or weak_matches)
        or [name for name in word_matches if name in stem_matches]
        or [*word_matches, *stem_matches]
        or _find_fallback_truth_candidates(sample, other_names, all_names)
        or _drop_redundant_columns(sample, exact_matches)
    )


def _find_fallback_truth_candidates(sample: Sample, names: list[str], all_names: Collection[str]) -> list[str]:
    """Return the `names` that contain a weak truth word and have the same labels as a predicted column."""
    predicted_names = filter_by_name(all_names, column_names.PREDICTED_NAMES)
    candidates = []
    for name in names:
        if not has_word(name, column_names.WEAK_TRUTH_WORDS) or sample[name].is_identifier:
            continue
        # A 0/1 column named "correct" says whether the prediction was right.
        if has_word(name, frozenset(["correct"])) and sample[name].normalized_labels <= {"0", "1"}:
            continue
        if any(has_truth_like_labels(sample, predicted, name) for predicted in predicted_names):
            candidates.append(name)
    return candidates


def infer_column_roles(
    sample: Sample, settings: Settings, truth_column: str, names: Collection[str], only_output: str | None
) -> ColumnRoles:
    """Return the predicted and score columns among `names`, the columns of the predictions file.

    `only_output` is that file's single data column, if it has just one and the truth is in a separate file.
    """
    predicted = tuple(resolve_column(sample, name, "predicted", names) for name in settings.predicted)
    scores = tuple(resolve_column(sample, name, "score", names) for name in settings.score)
    for option, option_names in (("predicted", predicted), ("score", scores)):
        if truth_column in option_names:
            problem = f"{quote_text(truth_column)} cannot be both the truth column and {format_flag(option)}."
            raise make_ambiguous_column_error(sample, "truth", problem, names)
    unassigned_names = [name for name in drop_reserved_columns(sample, settings, names) if name != truth_column]
    if only_output in unassigned_names and not (predicted or scores or settings.probabilities):
        if sample[only_output].inferred_type in _SCORE_TYPES:
            return ColumnRoles(truth_column, predicted=(), scores=(only_output,), unused=())
        return ColumnRoles(truth_column, predicted=(only_output,), scores=(), unused=())
    if not predicted and len(scores) < 2:
        predicted = _infer_predicted_column(sample, settings, truth_column, unassigned_names)
    unused_names = [name for name in unassigned_names if name not in predicted]
    if not (scores or settings.confidence or settings.probabilities or len(predicted) > 1):
        scores = _find_score_candidates(sample, unused_names, truth_column, predicted)
    return ColumnRoles(truth_column, predicted, scores, tuple(unused_names))


def find_predicted_by_keyword(sample: Sample, truth_column: str, names: Sequence[str]) -> list[str]:
    """Return the `names`, such as `ensemble_prediction`, that have a prediction word and match `truth_column`."""
    truth_stem = column_names.get_name_stem(truth_column)
    return [
        name
        for name in names
        if (
            has_word(name, column_names.PREDICTION_WORDS)
            and (has_truth_like_labels(sample, name, truth_column) or have_same_stem(name, truth_column))
        )
        or normalize_column_name(name) == f"pred{truth_stem}"
    ]


def _infer_predicted_column(sample: Sample, settings: Settings, truth_column: str, names: list[str]) -> tuple[str, ...]:
    """Return the one of `names` that holds the predicted labels, as a tuple that is empty if there is none."""

    def has_label_type(name: str) -> bool:
        column_type = sample[name].inferred_type
        if column_type not in _SCORE_TYPES:
            return True
        if column_type is not sample[truth_column].inferred_type:
            return False
        return column_type is ColumnType.FLOAT or not any(map(_NONZERO_FRACTION_PATTERN.search, sample[name].cells))

    def keep_label_columns(matches: list[str]) -> list[str]:
        return list(filter(has_label_type, _drop_redundant_columns(sample, matches)))

    candidates = keep_label_columns(filter_by_name(names, column_names.PREDICTED_NAMES))
    if not candidates:
        fallback_names = set(column_names.FALLBACK_PREDICTED_NAMES)
        # With a truth file, a column named like the truth is the prediction, unless the name can only mean the truth.
        truth_name = normalize_column_name(truth_column.removesuffix(TRUTH_FILE_SUFFIX))
        if truth_name not in _STRONG_TRUTH_NAMES or truth_name.startswith("target"):
            fallback_names.add(truth_name)
        fallback_matches = [
            name
            for name in keep_label_columns(filter_by_name(names, fallback_names))
            if sample[name].inferred_type is not ColumnType.EMPTY
        ]
        keyword_matches = [
            name
            for name in keep_label_columns(find_predicted_by_keyword(sample, truth_column, names))
            if all(sample[name].cells != sample[other].cells for other in fallback_matches)
        ]
        candidates = fallback_matches + keyword_matches
    if len(candidates) > 1 and not settings.score:
        problem = f"any of {format_list(candidates)} could contain the predicted labels."
        raise make_ambiguous_column_error(sample, "predicted", problem, candidates)
    return tuple(candidates) if len(candidates) == 1 else ()


def find_scores_by_keyword(sample: Sample, names: Sequence[str], keywords: frozenset[str]) -> list[str]:
    """Return the numeric columns among `names`, such as `default_prob`, that have one of `keywords` and more words."""
    matches = [
        name
        for name in names
        if len(column_names.split_words(name)) > 1
        and has_word(name, keywords)
        and sample[name].inferred_type not in (ColumnType.TEXT, ColumnType.EMPTY)
    ]
    return _drop_redundant_columns(sample, matches)


def _find_score_candidates(
    sample: Sample, names: list[str], truth_column: str, predicted_columns: Sequence[str]
) -> tuple[str, ...]:
    """Return the `names` that could be the model's score, best first."""

    def find_numeric(normalized_names: Collection[str]) -> list[str]:
        matches = filter_by_name(names, normalized_names)
        numeric_matches = [name for name in matches if sample[name].inferred_type is not ColumnType.TEXT]
        return _drop_redundant_columns(sample, numeric_matches)

    def keep_score_types(matches: list[str]) -> list[str]:
        return [name for name in matches if sample[name].inferred_type in _SCORE_TYPES]

    def has_label_stem(name: str) -> bool:
        return any(have_same_stem(name, label_column) for label_column in (truth_column, *predicted_columns))

    probability_matches = find_numeric(_PROBABILITY_NAMES)
    prediction_matches = keep_score_types(filter_by_name(names, column_names.PREDICTED_NAMES))
    prediction_matches = _drop_redundant_columns(sample, prediction_matches)
    score_matches = find_numeric(_SCORE_NAMES)
    keyword_matches = find_scores_by_keyword(sample, names, column_names.PROBABILITY_WORDS)
    keyword_matches += keep_score_types(find_scores_by_keyword(sample, names, column_names.PREDICTION_WORDS))
    keyword_matches = list(dict.fromkeys(keyword_matches))

    if best_matches := probability_matches or prediction_matches or score_matches:
        best_name = best_matches[0]
        alternatives = [
            name
            for name in (*probability_matches, *prediction_matches, *score_matches)
            if normalize_column_name(name) not in column_names.CONFIDENCE_NAMES
        ]
        # A column named "score" that is not a probability may be an input feature.
        may_be_feature = best_matches is score_matches and not _has_probabilities(sample, best_name)
        alternatives += [name for name in keyword_matches if may_be_feature or has_label_stem(name)]
        conflicting_names = [
            name
            for name in dict.fromkeys(alternatives)
            if name not in best_matches
            and _has_probabilities(sample, name)
            and not _have_same_ranking(sample, best_name, name)
        ]
        return (*best_matches, *conflicting_names)

    # Next to a predicted column, "credit_score" is more likely an input feature than the model's output.
    score_word_matches = [
        name
        for name in find_scores_by_keyword(sample, names, column_names.SCORE_WORDS)
        if not predicted_columns or has_label_stem(name)
    ]
    best_matches = list(filter(has_label_stem, keyword_matches)) or keyword_matches or score_word_matches
    raw_score_matches = [
        name
        for name in find_numeric(_RAW_SCORE_NAMES)
        if not (best_matches and _have_same_ranking(sample, best_matches[0], name))
    ]
    if best_matches or raw_score_matches:
        return tuple(dict.fromkeys([*best_matches, *raw_score_matches]))
    # Select a score column that is mostly unparsable, so that the error is about its cells.
    return () if predicted_columns else tuple(filter_by_name(names, _PROBABILITY_NAMES | _SCORE_NAMES)[:1])


def _has_probabilities(sample: Sample, name: str) -> bool:
    """Return whether the first values of column `name` are floats from 0 to 1."""
    is_float = sample[name].inferred_type is ColumnType.FLOAT
    return is_float and bool(sample.filter_unit_interval_columns([name], _COMPARED_ROW_COUNT))


def _have_same_ranking(sample: Sample, first_name: str, second_name: str) -> bool:
    """Return whether two columns order the first rows identically, as a logit and its probability do."""
    if ColumnType.VECTOR in (sample[first_name].inferred_type, sample[second_name].inferred_type):
        return True
    rows = zip(*sample.parse_first_numbers([first_name, second_name], _COMPARED_ROW_COUNT).values(), strict=False)
    sorted_rows = sorted((first, second) for first, second in rows if first is not None and second is not None)
    second_values = [second for _, second in sorted_rows]
    return second_values == sorted(second_values)
