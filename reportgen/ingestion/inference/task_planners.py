"""What each model's columns mean for its task, and whether its label and scores belong together."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from reportgen.errors import AmbiguousInputError, OptionError, format_list, quote_text, suggest_name
from reportgen.ingestion.inference.class_columns import SUM_TOLERANCE, are_logit_names
from reportgen.ingestion.inference.labels import LabelIndex
from reportgen.ingestion.inference.model_columns import ModelColumns
from reportgen.ingestion.inference.score_meanings import is_top_class_name, validate_not_confidence
from reportgen.ingestion.inference.score_scales import (
    ScoreProfile,
    compute_max_sum_error,
    infer_confidence_cleaning,
    is_always_argmax,
    make_single_score_error,
    profile_class_scores,
    profile_scores,
    validate_class_scores,
)
from reportgen.ingestion.parsing import column_names
from reportgen.ingestion.parsing.column_names import normalize_column_name
from reportgen.ingestion.parsing.labels import casefold_label, find_binary_pair, normalize_label
from reportgen.ingestion.selection import Column
from reportgen.ingestion.tables.table import InputTable, LabelEncoding
from reportgen.ingestion.task_plan import (
    BinaryModel,
    BinaryTask,
    MulticlassModel,
    MulticlassTask,
    ScorePlan,
    ScoreScale,
    ScoreTarget,
)
from reportgen.settings import Settings

# From this logit difference, the softmax rounds to 1 and would tie rows that the model ranks differently.
_MAX_LOGIT_DIFFERENCE = 36
_SCORE_ROLES = {
    ScoreTarget.POSITIVE_CLASS: "score",
    ScoreTarget.NEGATIVE_CLASS: "complement",
    ScoreTarget.PREDICTED_CLASS: "confidence",
}
_ORDINAL_SCALES = (
    "none minimal verylow low lowmedium mild med medium moderate normal high veryhigh severe urgent critical extreme",
    "none normal minimal mild moderate severe verysevere proliferative critical",
    "low normal medium high urgent critical",
    "trivial minor moderate major critical blocker fatal",
    "verynegative negative neg neutral neu positive pos verypositive",
    "stronglydisagree disagree somewhatdisagree neutral neitheragreenordisagree somewhatagree agree stronglyagree",
    "verydissatisfied dissatisfied neutral satisfied verysatisfied",
    "terrible verypoor verybad poor bad fair ok average good verygood great excellent",
    "never rarely sometimes often usually always",
    "xs tiny s small m medium l large xl huge xxl",
    "easy medium hard",
    "cold cool mild warm hot",
    "bronze silver gold platinum",
    "beginner intermediate advanced expert",
    "aaa aa a bbb bb b ccc cc c d",
)
_ROMAN_NUMERALS = ("0", "i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix", "x")
_NUMBERED_NAME_PATTERN = re.compile(
    r"(?P<prefix>\D*?)(?P<number>(?<![a-z])-?\d+(?:\.\d+)?|\d+|\b[ivx]+\b)(?P<suffix>\D*?)s?"
)


def infer_positive_class(labels: LabelIndex, requested: str | None, score_class: str | None) -> tuple[str, str] | None:
    """Return the key of the positive class and a name to use if no row has it, or None for a multiclass task.

    `requested` is the value of --positive. `score_class` is the class that a single score column is named after.
    """
    class_names = labels.list_class_names()
    if requested is not None:
        suggestion = suggest_name(requested, class_names)
        key = labels.get_key(requested)
        if key not in labels.class_names:
            key = labels.get_predicted_key(requested)
        # A file with a single class may have no positive rows, so only a likely typo is an error there.
        if key not in labels.class_names and (len(class_names) > 1 or suggestion):
            raise AmbiguousInputError(
                f"--positive {quote_text(requested)} is not one of the labels: {format_list(class_names)}.{suggestion}",
                "positive",
                class_names,
            )
        return key, normalize_label(requested)
    if len(class_names) > 2:
        return None
    if find_binary_pair(labels.class_names):
        _, positive_name = find_binary_pair([casefold_label(class_names[0])]) or ("0", "1")
        return "1", "True" if "false" in map(str.lower, class_names) else positive_name
    if score_class is None:
        message = f"Cannot infer the positive class among {format_list(class_names)}. Specify it with --positive."
        raise AmbiguousInputError(message, "positive", class_names)
    return score_class, score_class


@dataclass(frozen=True)
class _OutputChoice:
    """Which outputs of a model to evaluate: its `score`, its predicted labels, or both."""

    score: ScorePlan | None
    uses_labels: bool = True


_LABELS_ONLY = _OutputChoice(score=None)


@dataclass(frozen=True)
class BinaryPlanner:
    """Plans the evaluation of the class `positive_key` against all other classes in `labels`."""

    table: InputTable
    settings: Settings
    labels: LabelIndex
    truth_column: str
    positive_key: str

    def build_encoding(self, column: Column) -> LabelEncoding:
        """Return the encoding of the labels in `column`: 1 for the positive class, and 0 for any other."""
        codes = {key: int(key == self.positive_key) for key in self.labels.class_names}
        return self.labels.build_encoding(column, codes)

    def plan_task(self, models: Sequence[ModelColumns]) -> BinaryTask:
        """Return the binary task with a plan for each of `models`."""
        positive_name = self.labels.class_names[self.positive_key]
        return BinaryTask(tuple(self.labels.list_class_names()), positive_name, tuple(map(self._plan_model, models)))

    def _plan_model(self, model: ModelColumns) -> BinaryModel:
        choice = self._choose_outputs(model)
        score = choice.score
        encoding = self.build_encoding(model.predicted) if model.predicted else None
        if score is None and (score_flags := self.settings.get_given_flags("threshold", "lower_is_positive")):
            raise OptionError(
                f"{score_flags[0]} requires scores, but only predicted labels were found. "
                "Specify the score column with --score."
            )
        predicted = encoding if choice.uses_labels and self.settings.threshold is None else None
        source_columns = {"predicted": model.format_column_name(predicted.column)} if predicted else {}
        if score:
            source_columns[_SCORE_ROLES[score.target]] = model.format_column_name(score.column)
            if score.other_logits:
                first_and_last = map(model.format_column_name, (score.other_logits[0], score.other_logits[-1]))
                source_columns["against"] = " … ".join(dict.fromkeys(first_and_last))
        confidence_labels = encoding if score and score.target is ScoreTarget.PREDICTED_CLASS else None
        return BinaryModel(model.name, source_columns, predicted, score, confidence_labels)

    def _choose_outputs(self, model: ModelColumns) -> _OutputChoice:
        if model.confidence:
            return self._choose_from_confidence(model, model.confidence)
        if model.class_scores:
            return self._choose_from_class_scores(model)
        return self._choose_from_score(model, model.score) if model.score else _LABELS_ONLY

    def _plan_score(self, column: Column, profile: ScoreProfile) -> ScorePlan:
        is_percent = profile.cleaning.is_percent
        scale = ScoreScale(
            is_probability=profile.are_probabilities,
            is_flipped=self.settings.lower_is_positive,
            is_single_precision=self.table.sample[column.name].is_single_precision and not is_percent,
            is_percent=is_percent,
        )
        return ScorePlan(column, scale, profile.cleaning)

    def _choose_from_confidence(self, model: ModelColumns, column: Column) -> _OutputChoice:
        cleaning = infer_confidence_cleaning(self.table, column, model.predicted, self.settings)
        # With more than two classes, the confidence in another class does not give the positive class's probability.
        if len(self.labels.class_names) > 2:
            return _LABELS_ONLY
        scale = ScoreScale(True, self.settings.lower_is_positive, is_percent=cleaning.is_percent)
        return _OutputChoice(ScorePlan(column, scale, cleaning, ScoreTarget.PREDICTED_CLASS))

    def _choose_from_score(self, model: ModelColumns, column: Column) -> _OutputChoice:
        profile = profile_scores(self.table, [column], self.settings)
        is_explicit = bool(self.settings.score)
        class_count = len(self.labels.class_names)
        if class_count > 2 and not is_explicit and model.score_class != self.positive_key:
            if model.predicted:
                return _LABELS_ONLY
            if model.score_class:
                raise make_single_score_error(
                    self.table, self.labels, self.truth_column, column.name, profile.are_probabilities
                )
        score = self._plan_score(column, profile)
        is_named_after_negative = class_count == 2 and model.score_class not in (None, self.positive_key)
        if is_named_after_negative and not self.settings.lower_is_positive:
            score = replace(score, target=ScoreTarget.NEGATIVE_CLASS)
        minimum, maximum = profile.value_range.minimum, profile.value_range.maximum
        # A constant score cannot be the source of the predicted labels.
        if minimum == maximum and model.predicted and not is_explicit:
            return _LABELS_ONLY
        # The largest of k probabilities is at least 1 / k, less any rounding.
        bound_class_count = max(class_count, 2) if is_top_class_name(column.name) else 2
        min_confidence = math.floor(100 / bound_class_count) / 100
        may_be_confidence = (
            not is_explicit and model.score_class is None and profile.are_probabilities and minimum >= min_confidence
        )
        if may_be_confidence and model.predicted is None:
            truth = self.build_encoding(Column(self.truth_column))
            probability = score.build_expression(self.table) + score.scale.probability_offset
            validate_not_confidence(self.table, self.settings, truth, column.name, probability, bound_class_count)
        return self._reconcile_with_labels(model, score, may_be_confidence)

    def _choose_from_class_scores(self, model: ModelColumns) -> _OutputChoice:
        validate_class_scores(self.table, model.class_scores, self.labels, [self.positive_key])
        columns = list(model.class_scores.values())
        profile = profile_class_scores(self.table, columns, self.settings)
        positive_column = model.class_scores[self.positive_key]
        score = self._plan_score(positive_column, profile)
        has_logit_name = are_logit_names([positive_column.name])
        # Raw class scores rank the rows only relative to each other.
        if not profile.are_probabilities and (len(columns) == 2 or has_logit_name):
            other_columns = tuple(column for column in columns if column != positive_column)
            uses_softmax = profile.value_range.minimum < 0 or has_logit_name
            if uses_softmax and len(other_columns) == 1:
                difference = self.table[positive_column] - self.table[other_columns[0]]
                max_difference = self.table.compute_aggregates(maximum=difference.max())["maximum"] or 0
                uses_softmax = max_difference < _MAX_LOGIT_DIFFERENCE
            scale = ScoreScale(uses_softmax, self.settings.lower_is_positive)
            score = ScorePlan(positive_column, scale, profile.cleaning, other_logits=other_columns)
        return _OutputChoice(score) if len(self.labels.class_names) > 2 else self._reconcile_with_labels(model, score)

    def _reconcile_with_labels(
        self, model: ModelColumns, score: ScorePlan, may_be_confidence: bool = False
    ) -> _OutputChoice:
        """Use both `score` and the predicted labels of `model` only if both are explicit, or a threshold links them.

        `may_be_confidence` means that `score` is an inferred column of probabilities that are all at least 0.5.
        """
        has_explicit_labels = bool(self.settings.predicted)
        has_explicit_score = bool(self.settings.score or self.settings.probabilities)
        if model.predicted is None or (has_explicit_labels and has_explicit_score):
            return _OutputChoice(score)
        min_positive, max_negative = self._compute_boundary_scores(model.predicted, score)
        is_separable = min_positive is None or max_negative is None or max_negative <= min_positive
        score_name = quote_text(model.format_column_name(score.column))
        if may_be_confidence and (min_positive is None or not is_separable or max_negative == min_positive):
            return self._choose_from_confidence(model, score.column)
        if may_be_confidence and max_negative is not None:
            raise AmbiguousInputError(
                f"{self.table.label}: {score_name} is never below 0.5. Specify it with --score if it is the "
                "probability of the positive class, or with --confidence if it is that of the predicted label."
            )
        # Any score is separable by a constant label, so that is no evidence of a link.
        is_label_constant = min_positive is None or max_negative is None
        if has_explicit_score and (not is_separable or is_label_constant):
            return _OutputChoice(score, uses_labels=False)
        if is_label_constant and not (has_explicit_labels or _are_linked_by_name(model.predicted, score.column)):
            is_separable = False
        if not (is_separable or has_explicit_labels):
            raise AmbiguousInputError(
                f"{self.table.label}: no threshold on {score_name} produces the labels in "
                f"{quote_text(model.format_column_name(model.predicted))}, so they may be from different models. "
                "Specify the one to evaluate with --score or --predicted, pass both if they are from one model, "
                "or use --confidence."
            )
        return _OutputChoice(score) if is_separable else _LABELS_ONLY

    def _compute_boundary_scores(self, predicted: Column, score: ScorePlan) -> tuple[float | None, float | None]:
        """Return the minimum `score` of the rows `predicted` positive, and the maximum of those predicted negative."""
        codes = self.build_encoding(predicted).codes
        ranges = self.table.compute_ranges_by_value(predicted, score.build_expression(self.table))
        min_positive = min((scores.minimum for text, scores in ranges if codes.get(text) == 1), default=None)
        max_negative = max((scores.maximum for text, scores in ranges if codes.get(text) == 0), default=None)
        return min_positive, max_negative


def _are_linked_by_name(predicted: Column, score: Column) -> bool:
    """Return whether `predicted` has a standard name for predictions, or the same stem as `score`."""
    has_standard_name = normalize_column_name(predicted.name) in column_names.PREDICTED_NAMES
    return has_standard_name or column_names.have_same_stem(predicted.name, score.name)


@dataclass(frozen=True)
class MulticlassPlanner:
    """Plans the evaluation of all classes in `labels`."""

    table: InputTable
    settings: Settings
    labels: LabelIndex
    truth_column: str

    def build_encoding(self, column: Column) -> LabelEncoding:
        """Return the encoding of the labels in `column` as class indices."""
        return self.labels.build_encoding(column, {key: index for index, key in enumerate(self.labels.list_keys())})

    def plan_task(self, models: Sequence[ModelColumns]) -> MulticlassTask:
        """Return the multiclass task with a plan for each of `models`."""
        class_names = tuple(self.labels.list_class_names())
        class_order = self.settings.class_order
        ordinal_ranks = _parse_ordinal_ranks(self.labels, class_order) if class_order else None
        return MulticlassTask(
            class_names,
            tuple(map(self._plan_model, models)),
            sort_keys=ordinal_ranks or infer_natural_sort_keys(class_names),
            ordinal_ranks=ordinal_ranks,
        )

    def _plan_model(self, model: ModelColumns) -> MulticlassModel:
        plan = MulticlassModel(model.name, {})
        if model.predicted:
            source_columns = {"predicted": model.format_column_name(model.predicted)}
            plan = MulticlassModel(model.name, source_columns, self.build_encoding(model.predicted))
        if model.class_scores:
            return self._add_class_scores(plan, model)
        if confidence := model.confidence or self._infer_confidence_column(model):
            cleaning = infer_confidence_cleaning(self.table, confidence, model.predicted, self.settings)
            source_columns = {**plan.source_columns, "confidence": model.format_column_name(confidence)}
            return replace(plan, confidence=confidence, cleaning=cleaning, source_columns=source_columns)
        return plan

    def _infer_confidence_column(self, model: ModelColumns) -> Column | None:
        """Return the single score of `model` if it can be the confidence in the predicted label, its only use here."""
        if model.score is None:
            return None
        is_probability = profile_scores(self.table, [model.score], self.settings).are_probabilities
        if self.settings.score or not model.predicted:
            raise make_single_score_error(self.table, self.labels, self.truth_column, model.score.name, is_probability)
        return model.score if is_probability and model.score_class is None else None

    def _add_class_scores(self, plan: MulticlassModel, model: ModelColumns) -> MulticlassModel:
        """Return `plan` with the class scores of `model`. Inferred predicted labels must be their argmax."""
        keys = self.labels.list_keys()
        validate_class_scores(self.table, model.class_scores, self.labels, keys)
        columns = tuple(model.class_scores[key] for key in keys)
        profile = profile_class_scores(self.table, columns, self.settings)
        scores = profile.cleaning.apply_to_columns(self.table, columns)
        if plan.predicted and not self.settings.predicted and not is_always_argmax(self.table, plan.predicted, scores):
            if not self.settings.probabilities:
                raise AmbiguousInputError(
                    f"{self.table.label}: {quote_text(plan.source_columns['predicted'])} is not always the most "
                    "probable class, so it may be from another model. If it is from the same model, specify it with "
                    "--predicted. To evaluate only the probabilities, specify them with --probabilities."
                )
            plan = MulticlassModel(model.name, {})
        tolerance = SUM_TOLERANCE * max(1, math.sqrt(len(scores) / 3))
        sums_to_one = profile.are_probabilities and compute_max_sum_error(self.table, scores) <= tolerance
        are_logits = are_logit_names(column.name for column in columns)
        first_name, last_name = model.format_column_name(columns[0]), model.format_column_name(columns[-1])
        column_range = first_name if first_name == last_name else f"{first_name} … {last_name}"
        return replace(
            plan,
            source_columns={**plan.source_columns, "probabilities": column_range},
            class_scores=columns,
            are_probabilities=sums_to_one or are_logits,
            cleaning=profile.cleaning,
            are_logits=are_logits,
        )


def _parse_ordinal_ranks(labels: LabelIndex, class_order: Sequence[str]) -> tuple[int, ...]:
    """Return the index of each class of `labels` in `class_order`, which may also list classes that are in no row."""
    ordered_labels = class_order[0].split(",") if len(class_order) == 1 else class_order
    ordered_keys = [labels.get_key(label.strip()) for label in ordered_labels]
    if len(set(ordered_keys)) < len(ordered_keys):
        raise OptionError("--class-order lists a class twice. List each class once.")
    if missing_classes := [labels.class_names[key] for key in labels.list_keys() if key not in ordered_keys]:
        raise OptionError(
            f"--class-order leaves out {format_list(missing_classes)}. List every class, from lowest to highest."
        )
    return tuple(ordered_keys.index(key) for key in labels.list_keys())


def infer_natural_sort_keys(class_names: Sequence[str]) -> tuple[float, ...] | None:
    """Return a sort key for each of `class_names` if they differ only by a number or are on one scale, else None."""
    matches = [match for name in class_names if (match := _NUMBERED_NAME_PATTERN.fullmatch(name.casefold()))]
    if len(matches) == len(class_names) and len({match.group("prefix", "suffix") for match in matches}) == 1:
        numbers = [match["number"] for match in matches]
        if all(number in _ROMAN_NUMERALS or number[-1].isdigit() for number in numbers):
            return tuple(
                _ROMAN_NUMERALS.index(number) if number in _ROMAN_NUMERALS else float(number) for number in numbers
            )
    normalized_names = [normalize_column_name(name) for name in class_names]
    for scale in _ORDINAL_SCALES:
        levels = scale.split()
        if set(normalized_names) <= set(levels):
            return tuple(map(levels.index, normalized_names))
    return None
