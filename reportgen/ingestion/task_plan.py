"""The task and model parts of a `ReadPlan`, which convert each model's input columns to the frame schema."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import ClassVar, Self

import narwhals as nw
import numpy as np

from reportgen.ingestion.schema import TRUTH, get_class_score_column, get_predicted_column, get_score_column
from reportgen.ingestion.selection import Column
from reportgen.ingestion.tables.frames import select_by_index
from reportgen.ingestion.tables.table import MISSING_CODE, InputTable, LabelEncoding

# Keeps exp() below the float64 maximum.
_MAX_EXPONENT = 700.0


@dataclass(frozen=True)
class ScoreScale:
    """The mapping between the user's scores and internal scores, for which higher always means positive."""

    is_probability: bool
    is_flipped: bool = False
    is_single_precision: bool = False
    # Whether the input writes 0.9 as 90. Internal thresholds are probabilities in either case.
    is_percent: bool = False

    @property
    def probability_offset(self) -> float:
        """The value to add to an internal score to get the probability of the positive class."""
        return float(self.is_flipped)

    def normalize_percent_threshold(self, threshold: float) -> float:
        """Return `threshold` as a fraction if it is a probability written in percent, otherwise unchanged."""
        is_in_percent = threshold > 1 if self.is_percent else self.is_probability and 2 <= threshold <= 100
        return round(threshold / 100, 15) if is_in_percent else threshold

    def flip_sign(self, score: float) -> float:
        """Convert `score` from the user's scale to the internal scale, or back."""
        # Adding 0.0 turns -0.0 into 0.0.
        return (-score if self.is_flipped else score) + 0.0

    def to_internal_threshold(self, user_threshold: float) -> float:
        """Return `user_threshold` on the internal scale.

        A float32 score of 0.7 is slightly below 0.7 as a float64, but must still reach a threshold of 0.7.
        """
        threshold = self.flip_sign(user_threshold)
        if self.is_single_precision and abs(threshold) < 1e38:
            return min(threshold, float(np.float32(threshold)))
        return threshold


@dataclass(frozen=True)
class ScoreCleaning:
    """The preprocessing of a score column."""

    # Sentinel values, such as -1, that mean "no score".
    missing_markers: tuple[float, ...] = ()
    is_percent: bool = False
    is_clipped: bool = False
    # A row that is 0 in all of these per-class columns has no prediction.
    zero_vector_columns: tuple[Column, ...] = ()

    def apply_to_columns(self, table: InputTable, columns: Sequence[Column]) -> list[nw.Expr]:
        """Return the cleaned scores in `columns`. In a row with a zero vector, the first score is null."""
        scores = [self.apply(table[column]) for column in columns]
        if self.zero_vector_columns:
            # One null marks the row as missing, and keeps the expression size linear in the number of classes.
            scores[0] = nw.when(~is_zero_vector(table, self.zero_vector_columns)).then(scores[0])
        return scores

    def apply(self, score: nw.Expr) -> nw.Expr:
        """Return `score` with markers replaced by null, percentages divided by 100, and any clipping to [0, 1]."""
        if self.missing_markers:
            score = nw.when(~score.is_in(self.missing_markers)).then(score)
        if self.is_percent:
            # Rounding makes 57.3 / 100 exactly equal to 0.573.
            score = (score / 100).round(15)
        if self.is_clipped:
            # Some engines clip a null to a bound.
            score = nw.when(~score.is_null()).then(score.clip(0, 1))
        return score


_NO_CLEANING = ScoreCleaning()


def is_zero_vector(table: InputTable, columns: Sequence[Column]) -> nw.Expr:
    """Return the condition that all `columns` of `table` are 0, which is false if any is missing."""
    return nw.all_horizontal(*((table[column] == 0).fill_null(False) for column in columns), ignore_nulls=True)


class ScoreTarget(Enum):
    """The class that a score column refers to."""

    POSITIVE_CLASS = auto()
    NEGATIVE_CLASS = auto()
    PREDICTED_CLASS = auto()


@dataclass(frozen=True)
class ScorePlan:
    """The source of a binary model's score."""

    column: Column
    scale: ScoreScale
    cleaning: ScoreCleaning
    target: ScoreTarget = ScoreTarget.POSITIVE_CLASS
    # The logits of the other classes, if `column` is a logit.
    other_logits: tuple[Column, ...] = ()

    def build_expression(self, table: InputTable, is_predicted_positive: nw.Expr | None = None) -> nw.Expr:
        """Return the internal score of each row of `table`. A confidence requires `is_predicted_positive`."""
        [score] = self.cleaning.apply_to_columns(table, [self.column])
        if self.other_logits and self.scale.is_probability:
            log_odds = [table[logit] - score for logit in self.other_logits]
            odds = [
                nw.when(value > _MAX_EXPONENT).then(nw.lit(_MAX_EXPONENT)).otherwise(value).exp() for value in log_odds
            ]
            score = 1 / sum(odds, nw.lit(1.0))
        elif self.other_logits:
            score = score - table[self.other_logits[0]]
        # Without rounding, 1 - 0.55 is slightly below a threshold of 0.45.
        complement = (1 - score).round(15) if self.scale.is_probability else score * -1
        if self.target is ScoreTarget.NEGATIVE_CLASS:
            score = complement
        elif self.target is ScoreTarget.PREDICTED_CLASS:
            assert is_predicted_positive is not None
            score = nw.when(is_predicted_positive).then(score).otherwise(complement)
        return score * -1 if self.scale.is_flipped else score


@dataclass(frozen=True)
class BinaryModel:
    """The input columns of a binary model. `source_columns` maps each role to the user's column name."""

    name: str
    source_columns: Mapping[str, str]
    predicted: LabelEncoding | None = None
    score: ScorePlan | None = None
    # The predicted labels that the score refers to, if it is a confidence.
    confidence_labels: LabelEncoding | None = None

    def add_columns(self, table: InputTable, model_index: int) -> InputTable:
        """Return `table` with the predicted label and score columns for `model_index`."""
        if self.predicted:
            table = table.add_encoded_column(self.predicted, get_predicted_column(model_index))
        if self.score is None:
            return table
        if self.confidence_labels is None:
            score = self.score.build_expression(table)
        else:
            label_column = f"confidence_label{model_index}"
            table = table.add_encoded_column(self.confidence_labels, label_column)
            label = nw.col(label_column)
            score = nw.when(label != MISSING_CODE).then(self.score.build_expression(table, label == 1))
        return table.add_columns(**{get_score_column(model_index): score})

    def build_worst_predictions(self, table: InputTable, model_index: int) -> dict[str, nw.Expr]:
        """Return the wrong label and the worst score for each row of `table`, by column name for `model_index`."""
        worst_predictions = {get_predicted_column(model_index): 1 - nw.col(TRUTH)}
        if self.score:
            score_column, scale = get_score_column(model_index), self.score.scale
            if scale.is_probability:
                minimum, maximum = -scale.probability_offset, 1 - scale.probability_offset
            else:
                minimum, maximum = _compute_padded_range(table, [score_column])
            worst_predictions[score_column] = _build_worst_score(1, minimum, maximum)
        return worst_predictions


@dataclass(frozen=True)
class MulticlassModel:
    """The input columns of a multiclass model. Without `predicted`, the label is the argmax of `class_scores`."""

    name: str
    source_columns: Mapping[str, str]
    predicted: LabelEncoding | None = None
    confidence: Column | None = None
    class_scores: tuple[Column, ...] = ()
    are_probabilities: bool = False
    cleaning: ScoreCleaning = _NO_CLEANING
    are_logits: bool = False

    @property
    def has_confidence(self) -> bool:
        """Whether the model gives a probability for its predicted class."""
        return self.confidence is not None or self.are_probabilities

    def add_columns(self, table: InputTable, model_index: int) -> InputTable:
        """Return `table` with the predicted label, confidence and class score columns for `model_index`."""
        if self.predicted:
            table = table.add_encoded_column(self.predicted, get_predicted_column(model_index))
        if self.confidence:
            return table.add_columns(**{get_score_column(model_index): self.cleaning.apply(table[self.confidence])})
        if not self.class_scores:
            return table
        score_columns = self._get_class_score_columns(model_index)
        cleaned_scores = self.cleaning.apply_to_columns(table, self.class_scores)
        table = table.add_columns(**dict(zip(score_columns, cleaned_scores, strict=True)))
        if self.are_logits:
            table = _apply_softmax(table, score_columns)
        return self._add_label_and_confidence(table, model_index)

    def build_worst_predictions(self, table: InputTable, model_index: int, missing_code: int) -> dict[str, nw.Expr]:
        """Return the worst prediction for each row of `table`, by column name for `model_index`.

        The label is `missing_code`. The true class has the lowest score, and all other classes have equal scores.
        """
        worst_predictions = {
            get_predicted_column(model_index): nw.lit(missing_code),
            get_score_column(model_index): nw.lit(0.0),
        }
        if score_columns := self._get_class_score_columns(model_index):
            if self.are_probabilities:
                minimum, maximum = 0.0, 1 / (len(score_columns) - 1)
            else:
                minimum, maximum = _compute_padded_range(table, score_columns)
            for class_code, name in enumerate(score_columns):
                worst_predictions[name] = _build_worst_score(class_code, minimum, maximum)
        return worst_predictions

    def _get_class_score_columns(self, model_index: int) -> list[str]:
        return [get_class_score_column(model_index, class_code) for class_code in range(len(self.class_scores))]

    def _add_label_and_confidence(self, table: InputTable, model_index: int) -> InputTable:
        """Derive both from the class scores in `table`. A row that lacks any class score has no label."""
        predicted_column = get_predicted_column(model_index)
        scores = [nw.col(name) for name in self._get_class_score_columns(model_index)]
        table = table.add_columns(
            max_score=nw.max_horizontal(*scores),
            has_missing_score=nw.any_horizontal(*(score.is_null() for score in scores), ignore_nulls=True),
        )
        if self.predicted:
            label = nw.col(predicted_column)
            confidence = select_by_index(label, scores)
        else:
            confidence = nw.col("max_score")
            argmax_codes = (nw.when(score == confidence).then(nw.lit(float(code))) for code, score in enumerate(scores))
            label = nw.min_horizontal(*argmax_codes)
        missing_label = nw.lit(MISSING_CODE, nw.Int32)
        columns = {
            predicted_column: nw.when(nw.col("has_missing_score")).then(missing_label).otherwise(label.cast(nw.Int32))
        }
        if self.are_probabilities:
            columns[get_score_column(model_index)] = confidence
        return table.add_columns(**columns)


@dataclass(frozen=True)
class BinaryTask:
    """One-vs-rest classification: the `positive` class has code 1, and all other classes have code 0."""

    name: ClassVar[str] = "binary"

    classes: tuple[str, ...]
    positive: str
    models: tuple[BinaryModel, ...]

    @property
    def positive_class(self) -> str | None:
        """The label of the positive class."""
        return self.positive

    def fill_missing_predictions(self, table: InputTable) -> tuple[InputTable, Self]:
        """Return `table` with the worst prediction in place of each missing one, and the task that describes it."""
        for model_index, model in enumerate(self.models):
            table = _fill_missing_rows(table, model_index, model.build_worst_predictions(table, model_index))
        return table, self


@dataclass(frozen=True)
class MulticlassTask:
    """Multiclass classification: the code of a class is its index in `classes`."""

    name: ClassVar[str] = "multiclass"

    classes: tuple[str, ...]
    models: tuple[MulticlassModel, ...]
    # Whether the extra code len(classes) represents a missing prediction.
    has_missing_prediction_class: bool = False
    # A sort key for each class, if the classes are ordered.
    sort_keys: tuple[float, ...] | None = None
    # The index of each class in --class-order.
    ordinal_ranks: tuple[int, ...] | None = None

    @property
    def positive_class(self) -> str | None:
        """None, because a multiclass task has no positive class."""
        return None

    def fill_missing_predictions(self, table: InputTable) -> tuple[InputTable, Self]:
        """Return `table` with the worst prediction in place of each missing one, and the task that describes it."""
        for model_index, model in enumerate(self.models):
            worst_predictions = model.build_worst_predictions(table, model_index, missing_code=len(self.classes))
            table = _fill_missing_rows(table, model_index, worst_predictions)
        return table, replace(self, has_missing_prediction_class=True)


type Task = BinaryTask | MulticlassTask


def is_prediction_missing(table: InputTable, model_index: int) -> nw.Expr:
    """Return the condition that a row of `table` lacks the label or the score of the model at `model_index`."""
    predicted_column, score_column = get_predicted_column(model_index), get_score_column(model_index)
    conditions = {
        predicted_column: nw.col(predicted_column) == MISSING_CODE,
        score_column: nw.col(score_column).is_null(),
    }
    existing_columns = set(table.frame.columns)
    return nw.any_horizontal(*(conditions[name] for name in conditions if name in existing_columns), ignore_nulls=True)


def _fill_missing_rows(table: InputTable, model_index: int, replacements: Mapping[str, nw.Expr]) -> InputTable:
    """Apply `replacements` to the existing columns of `table`, in the rows with no prediction for `model_index`."""
    table = table.add_columns(is_missing=is_prediction_missing(table, model_index))
    existing_columns = set(table.frame.columns)
    filled_columns = {
        name: nw.when(nw.col("is_missing")).then(replacement).otherwise(nw.col(name))
        for name, replacement in replacements.items()
        if name in existing_columns
    }
    return table.add_columns(**filled_columns)


def _build_worst_score(class_code: int, minimum: float, maximum: float) -> nw.Expr:
    """Return `minimum` for the rows whose true class is `class_code`, and `maximum` for the other rows."""
    return nw.when(nw.col(TRUTH) == class_code).then(nw.lit(minimum)).otherwise(nw.lit(maximum))


def _compute_padded_range(table: InputTable, score_columns: Sequence[str]) -> tuple[float, float]:
    """Return a lower and an upper bound that lie strictly outside all values of `score_columns`."""
    bounds = table.compute_aggregates(
        minimum=nw.min_horizontal(*score_columns).min(), maximum=nw.max_horizontal(*score_columns).max()
    )
    padding = (bounds["maximum"] - bounds["minimum"]) / 100 or 1.0
    return float(bounds["minimum"] - padding), float(bounds["maximum"] + padding)


def _apply_softmax(table: InputTable, logit_columns: Sequence[str]) -> InputTable:
    table = table.add_columns(max_logit=nw.max_horizontal(*logit_columns))
    table = table.add_columns(**{name: (nw.col(name) - nw.col("max_logit")).exp() for name in logit_columns})
    table = table.add_columns(exponential_sum=nw.sum_horizontal(*logit_columns))
    return table.add_columns(**{name: nw.col(name) / nw.col("exponential_sum") for name in logit_columns})
