"""Assigns output columns to each model, and rejects an assignment that makes a model suspiciously perfect."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

from reportgen.errors import InputError, format_list, quote_text
from reportgen.ingestion.inference import class_columns
from reportgen.ingestion.inference.column_roles import (
    ColumnRoles,
    find_predicted_by_keyword,
    find_scores_by_keyword,
    has_truth_like_labels,
    make_ambiguous_column_error,
    resolve_column,
)
from reportgen.ingestion.inference.label_validation import count_class_pairs
from reportgen.ingestion.inference.labels import LabelIndex
from reportgen.ingestion.inference.score_scales import is_always_argmax
from reportgen.ingestion.parsing import column_names
from reportgen.ingestion.parsing.column_names import has_word, normalize_column_name
from reportgen.ingestion.parsing.labels import find_binary_pair
from reportgen.ingestion.sample import ColumnType, Sample
from reportgen.ingestion.selection import Column, make_number_column, make_vector_columns
from reportgen.ingestion.tables.table import InputTable
from reportgen.settings import Settings

_MAX_ARGMAX_CHECK_COLUMNS = 50


@dataclass(frozen=True)
class ModelColumns:
    """The output columns of the model `name`."""

    name: str
    predicted: Column | None = None
    score: Column | None = None
    # The key of the class that `score` is named after.
    score_class: str | None = None
    confidence: Column | None = None
    # Keyed by class key.
    class_scores: Mapping[str, Column] = field(default_factory=dict)

    @property
    def columns(self) -> list[Column]:
        """All columns of this model."""
        return [*filter(None, [self.predicted, self.score, self.confidence]), *self.class_scores.values()]

    def bind_pivoted_model(self, name: str, model_index: int) -> ModelColumns:
        """Return these columns for the model `name`, which has `model_index` in the --model-column pivot."""

        def bind_column(column: Column | None) -> Column | None:
            return column and replace(column, model_index=model_index)

        return ModelColumns(
            name=name,
            predicted=bind_column(self.predicted),
            score=bind_column(self.score),
            score_class=self.score_class,
            confidence=bind_column(self.confidence),
            class_scores={key: replace(column, model_index=model_index) for key, column in self.class_scores.items()},
        )

    def format_column_name(self, column: Column) -> str:
        """Return the display name of `column`, which includes the model name if the column is pivoted."""
        return column.name if column.model_index is None else f"{column.name} [{self.name}]"


def find_model_columns(
    sample: Sample, settings: Settings, roles: ColumnRoles, labels: LabelIndex
) -> list[ModelColumns]:
    """Return the columns of each model whose output is in a row of `sample`."""
    if len(settings.score) > 1:
        return _build_score_models(sample, settings, roles, labels)
    if len(roles.predicted) > 1:
        return [ModelColumns(name, predicted=Column(name)) for name in roles.predicted]
    return [_build_single_model(sample, settings, roles, labels)]


def _build_score_models(
    sample: Sample, settings: Settings, roles: ColumnRoles, labels: LabelIndex
) -> list[ModelColumns]:
    """Return one model for each of several --score columns."""
    predicted_columns = [Column(name) for name in roles.predicted] or (None,) * len(roles.scores)
    models = []
    for name, predicted in zip(roles.scores, predicted_columns, strict=True):
        # Among several scores, a trailing digit numbers the model and not a class.
        is_model_name = name[-1:].isdigit() or name in settings.argument_columns
        score_class = None if is_model_name else class_columns.find_class_in_name(name, labels)
        models.append(replace(_build_score_model(sample, name, predicted, labels), score_class=score_class))
    return models


def _build_single_model(sample: Sample, settings: Settings, roles: ColumnRoles, labels: LabelIndex) -> ModelColumns:
    predicted_name = roles.predicted[0] if roles.predicted else ""
    predicted = Column(predicted_name) if roles.predicted else None
    if settings.confidence:
        confidence = make_number_column(resolve_column(sample, settings.confidence, "confidence"))
        return ModelColumns(predicted_name, predicted, confidence=confidence)
    if settings.probabilities and class_columns.CLASS_PLACEHOLDER not in settings.probabilities:
        vector_name = resolve_column(sample, settings.probabilities, "probabilities")
        return _build_vector_model(sample, vector_name, predicted, labels)
    if not sample.has_header and not (roles.scores or predicted_name) and len(roles.unused) > 1:
        return _build_matrix_model(sample, roles.unused, labels)

    names_by_class: dict[str, str] = {}
    if settings.probabilities:
        names_by_class = class_columns.match_class_columns(sample, settings.probabilities, roles.unused, labels)
    elif not settings.score and sample.has_header:
        names_by_class = class_columns.find_class_columns(sample, roles.unused, labels)
    if len(names_by_class) > 1:
        class_scores = {key: make_number_column(name) for key, name in names_by_class.items()}
        return ModelColumns(predicted_name or "model", predicted, class_scores=class_scores)

    score_names = list(dict.fromkeys([*names_by_class.values(), *roles.scores]))
    if len(score_names) > 1 and not settings.predicted:
        problem = f"any of {format_list(score_names)} could be the model's score."
        raise make_ambiguous_column_error(sample, "score", problem, score_names)
    if len(score_names) == 1:
        [score_name] = score_names
        model = _build_score_model(sample, score_name, predicted, labels)
        is_model_name = not sample.has_header or score_name in settings.argument_columns
        if is_model_name or class_columns.is_numbered_model(sample, score_name, roles.unused, labels):
            return model
        score_class = next(iter(names_by_class), None) or class_columns.find_class_in_name(score_name, labels)
        return replace(model, score_class=score_class)
    if predicted is None:
        problem = (
            "cannot infer the column of scores (for predicted labels, use --predicted). "
            f"Its columns are {format_list(sample)}."
        )
        raise make_ambiguous_column_error(sample, "score", problem, roles.unused)
    return ModelColumns(predicted_name, predicted)


def _build_score_model(sample: Sample, name: str, predicted: Column | None, labels: LabelIndex) -> ModelColumns:
    """Return the model whose scores are the numbers or vectors in column `name`."""
    if sample[name].vector_size:
        return _build_vector_model(sample, name, predicted, labels)
    return ModelColumns(name, predicted, score=make_number_column(name))


def _build_matrix_model(sample: Sample, names: Sequence[str], labels: LabelIndex) -> ModelColumns:
    """Return the model for the headerless columns `names`, which must sum to 1 like the output of `predict_proba`."""
    if not class_columns.rows_sum_to_one(sample, names):
        problem = "cannot infer the column of scores. It has no header, so its columns are numbered from 1."
        raise make_ambiguous_column_error(sample, "score", problem, names)
    keys = _list_positional_class_keys(sample, "each row", len(names), labels)
    return ModelColumns("model", class_scores=dict(zip(keys, map(make_number_column, names), strict=True)))


def _build_vector_model(sample: Sample, name: str, predicted: Column | None, labels: LabelIndex) -> ModelColumns:
    """Return the model whose class scores are the elements of the vector column `name`."""
    vector_size = sample[name].vector_size
    if not vector_size:
        raise InputError(
            f'--probabilities {quote_text(name)} must be a column of vectors, or a pattern such as "prob_{{class}}".'
        )
    elements = make_vector_columns(name, vector_size)
    if labels.is_multilabel:
        # The positive label is the index of its score in the vector.
        for key in labels.class_names:
            if key.isdigit() and int(key) < vector_size:
                return ModelColumns(name, predicted, score=elements[int(key)])
    keys = _list_positional_class_keys(sample, quote_text(name), vector_size, labels)
    return ModelColumns(name, predicted, class_scores=dict(zip(keys, elements, strict=True)))


def _list_positional_class_keys(sample: Sample, location: str, score_count: int, labels: LabelIndex) -> list[str]:
    """Return the class keys for `score_count` unnamed scores: 0, 1, ..., or the negative and then the positive class.

    `location` says where the scores are, for the error message.
    """
    binary_pair = find_binary_pair(labels.class_names)
    if binary_pair and score_count == 2:
        keys = list(binary_pair)
    else:
        keys = [labels.get_predicted_key(str(index)) for index in range(score_count)]
    if not set(labels.class_names) <= set(keys):
        raise InputError(
            f"{sample.label}: {location} contains {score_count} numbers, in the order of classes 0, 1, ..., but the "
            f"labels are {format_list(labels.class_names.values())}. Number them with --rename-label LABEL=0, give "
            "each class a column named after it (--probabilities), or pass the positive class's column as --score."
        )
    return keys


def validate_perfect_predictions(
    table: InputTable, settings: Settings, roles: ColumnRoles, model: ModelColumns, labels: LabelIndex
) -> None:
    """Raise `AmbiguousInputError` if `model` is perfect and another column could be the truth or the prediction.

    In that case, a wrongly inferred column is more likely than a perfect model.
    """
    sample, truth_column = table.sample, roles.truth
    label_columns = [
        name
        for name in roles.unused
        if name not in settings.by
        and (
            sample[name].inferred_type is not ColumnType.FLOAT or sample[truth_column].inferred_type is ColumnType.FLOAT
        )
        and len(sample[name].normalized_labels) <= 2 * len(labels.class_names)
        and has_truth_like_labels(sample, name, truth_column)
        and sample[name].cells != sample[truth_column].cells
    ]
    has_weak_truth_name = normalize_column_name(truth_column) not in column_names.TRUTH_NAME_TIERS[0]
    truth_words = column_names.TRUTH_WORDS | {"is", "has"}
    truth_alternatives = [name for name in label_columns if has_weak_truth_name or has_word(name, truth_words)]
    if (
        truth_alternatives
        and not settings.truth
        and len(labels.true_counts) > 1
        and _is_determined_by_model(table, truth_column, model, labels)
    ):
        problem = (
            f"{quote_text(truth_column)} is exactly determined by the model's output, so it may contain predicted "
            f"labels, and {format_list(truth_alternatives)} the true labels."
        )
        raise make_ambiguous_column_error(sample, "truth", problem, [*truth_alternatives, truth_column])

    if model.predicted is None or settings.predicted or model.score or model.class_scores:
        return
    predicted_column = model.predicted.name
    output_alternatives = [
        *find_predicted_by_keyword(sample, truth_column, roles.unused),
        *find_scores_by_keyword(sample, roles.unused, column_names.PROBABILITY_WORDS),
    ]
    has_weak_predicted_name = not (
        normalize_column_name(predicted_column) in column_names.PREDICTED_NAMES
        or has_word(predicted_column, column_names.PREDICTION_WORDS)
    )
    is_ambiguous = bool(output_alternatives) or has_weak_predicted_name
    if is_ambiguous and _have_equal_labels(table, truth_column, predicted_column, labels):
        problem = (
            f"{quote_text(predicted_column)} equals the truth column in every row, so it may be a copy of it. "
            "For a column of scores, use --score."
        )
        choices = dict.fromkeys([*output_alternatives, *label_columns, predicted_column])
        raise make_ambiguous_column_error(sample, "predicted", problem, choices)


def _have_equal_labels(table: InputTable, truth_column: str, predicted_column: str, labels: LabelIndex) -> bool:
    pair_counts = count_class_pairs(table, labels, truth_column, predicted_column)
    return all(true_key == predicted_key for true_key, predicted_key in pair_counts)


def _is_determined_by_model(table: InputTable, truth_column: str, model: ModelColumns, labels: LabelIndex) -> bool:
    """Return whether `truth_column` equals the label of `model`, a thresholding of its score, or its argmax class."""
    if model.predicted:
        return _have_equal_labels(table, truth_column, model.predicted.name, labels)
    if model.score:
        score_ranges = sorted(
            (score_range.minimum, score_range.maximum, key)
            for text, score_range in table.compute_ranges_by_value(Column(truth_column), table[model.score])
            if (key := labels.get_cell_key(truth_column, text))
        )
        return all(
            maximum <= next_minimum or key == next_key
            for (_, maximum, key), (next_minimum, _, next_key) in pairwise(score_ranges)
        )
    if not 1 < len(model.class_scores) <= _MAX_ARGMAX_CHECK_COLUMNS:
        return False
    # A class without a score column gets an index past the last column.
    score_indices = {key: [*model.class_scores, key].index(key) for key in labels.class_names}
    encoding = labels.build_encoding(Column(truth_column), score_indices)
    return is_always_argmax(table, encoding, [table[column] for column in model.class_scores.values()])
