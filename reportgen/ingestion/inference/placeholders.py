"""Detects predictions that still hold their initial value, such as the unassigned rows of an out-of-fold array."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import narwhals as nw

from reportgen.errors import InputError, quote_shell_argument, quote_text
from reportgen.ingestion.inference.class_columns import SUM_TOLERANCE, are_logit_names
from reportgen.ingestion.inference.label_normalization import parse_literal_labels
from reportgen.ingestion.parsing.column_names import has_word
from reportgen.ingestion.parsing.labels import normalize_label
from reportgen.ingestion.parsing.numbers import is_missing
from reportgen.ingestion.plan import FoldPlan
from reportgen.ingestion.sample import ColumnType
from reportgen.ingestion.selection import Column
from reportgen.ingestion.tables.frames import count_true
from reportgen.ingestion.tables.table import MISSING_CODE, InputTable, LabelEncoding
from reportgen.ingestion.task_plan import BinaryModel, BinaryTask, ScorePlan, ScoreTarget, Task, is_zero_vector
from reportgen.settings import Settings

_MIN_ZERO_COUNT = 5
_MIN_ZERO_PROPORTION = 0.01
_MIN_Z_SCORE = 3
_MAX_CONSTANT_FOLD_P_VALUE = 1e-4
_OUT_OF_FOLD_WORDS = frozenset(["oof"])
_UNASSIGNED_FOLD_VALUES = frozenset(["-1", "-99", "-100", "-999"])


def _is_literal(value_text: str, column: Column, settings: Settings) -> bool:
    """Return whether --rename-label declares `value_text` to be a real prediction in `column`."""
    return value_text in parse_literal_labels(settings.rename_label, [column.name])


def _validate_unanswered_option(table: InputTable, settings: Settings, problem: str) -> None:
    """Raise `InputError` about `problem`, a description of placeholder zeros, unless --unanswered is given."""
    if settings.unanswered is None:
        raise InputError(
            f"{table.label}: {problem}, so these rows may never have been scored. If so, pass --unanswered skip or "
            "--unanswered wrong. If the zeros are scores, pass --rename-label 0=0."
        )


def has_zero_vector_placeholders(table: InputTable, columns: Sequence[Column], settings: Settings) -> bool:
    """Return whether some rows are 0 in all per-class `columns` because they have no prediction.

    Raises `InputError` if so, and --unanswered does not say how to treat them.
    """
    if len(columns) < 2 or not table.count_zeros(columns[0]).zero_count or _is_literal("0", columns[0], settings):
        return False
    is_zero = is_zero_vector(table, columns)
    zero_count = table.compute_aggregates(zero_count=count_true(is_zero))["zero_count"]
    if not zero_count or zero_count == table.count_zeros(columns[0]).number_count:
        return False
    row_sum = nw.when(~is_zero).then(nw.sum_horizontal(*(table[column] for column in columns)))
    row_sum = nw.when(~table[columns[0]].is_null()).then(row_sum)
    bounds = table.compute_aggregates(minimum=row_sum.min(), maximum=row_sum.max()).values()
    tolerance = SUM_TOLERANCE * max(1, math.sqrt(len(columns) / 3))
    is_normalized = any(all(abs(bound / total - 1) <= tolerance for bound in bounds) for total in (1, 100))
    # Unnormalized scores can all be 0 by rounding, and vote counts by design.
    is_continuous = are_logit_names(column.name for column in columns) or any(
        table.sample[column.name].inferred_type in (ColumnType.FLOAT, ColumnType.VECTOR) for column in columns
    )
    if not (is_normalized or (is_continuous and zero_count >= _MIN_ZERO_COUNT)):
        return False
    problem = f"all class scores, such as {quote_text(columns[0].name)}, are 0 in {zero_count:,} of the rows"
    _validate_unanswered_option(table, settings, problem)
    return True


@dataclass(frozen=True)
class PlaceholderDetector:
    """Checks the single scores and predicted labels in `table` against the `truth` and any `fold_plan`."""

    table: InputTable
    settings: Settings
    truth: LabelEncoding
    fold_plan: FoldPlan | None

    def mark_placeholders(self, task: Task) -> Task:
        """Return `task` with placeholder zeros read as missing. Raises `InputError` if that needs an option."""
        for model in task.models:
            if model.predicted:
                self._validate_fold_labels(model.predicted.column)
        if isinstance(task, BinaryTask):
            return replace(task, models=tuple(map(self._mark_zero_scores, task.models)))
        return task

    def _mark_zero_scores(self, model: BinaryModel) -> BinaryModel:
        score = model.score
        if score is None or score.other_logits or score.cleaning.zero_vector_columns:
            return model
        self._validate_fold_scores(score)
        if _is_literal("0", score.column, self.settings) or not self._are_zeros_placeholders(score):
            return model
        zero_count = self.table.count_zeros(score.column).zero_count
        problem = (
            f"{quote_text(score.column.name)} is exactly 0 in {zero_count:,} rows, which does not fit the other scores"
        )
        _validate_unanswered_option(self.table, self.settings, problem)
        cleaning = replace(score.cleaning, missing_markers=(*score.cleaning.missing_markers, 0.0))
        return replace(model, score=replace(score, cleaning=cleaning))

    def _are_zeros_placeholders(self, score: ScorePlan) -> bool:
        """Return whether the rows in which `score` is 0 resemble a random sample, and not the lowest-scored rows."""
        zero_count, number_count = self.table.count_zeros(score.column)
        if not max(_MIN_ZERO_COUNT, _MIN_ZERO_PROPORTION * number_count) <= zero_count < number_count:
            return False
        if score.target is ScoreTarget.PREDICTED_CLASS:
            return False
        # This query is much cheaper than the test below, and rules out most rounded probabilities.
        zero_rows = self.table.replace_frame(
            self.table.frame.select(self.table[self.truth.column], self.table[score.column])
        ).filter_rows(self.table[score.column] == 0)
        has_oof_name = has_word(score.column.name, _OUT_OF_FOLD_WORDS)
        if not has_oof_name and self._compute_positive_rate(zero_rows) < self._compute_positive_rate(self.table) / 2:
            return False
        value = score.cleaning.apply(self.table[score.column])
        nonzero_value = nw.when(value != 0).then(value)
        summary = self.table.compute_aggregates(minimum=nonzero_value.min(), mean=nonzero_value.mean())
        if summary["minimum"] is None:
            return False
        if summary["minimum"] < 0:
            # Mid-range zeros have an average positive rate in any case, so only the column name is evidence.
            return has_oof_name

        table, true_code = self.table.add_encoded_column(self.truth, "true_code"), nw.col("true_code")
        subsets = {"zero": value == 0, "low": nonzero_value < summary["mean"], "nonzero": value != 0}
        counts = table.compute_aggregates(
            **{name: count_true(subset & (true_code != MISSING_CODE)) for name, subset in subsets.items()},
            **{f"{name}_positive": count_true(subset & (true_code == 1)) for name, subset in subsets.items()},
        )
        if not (counts["zero"] and counts["low"]):
            return False
        zero_rate, low_rate, nonzero_rate = (counts[f"{name}_positive"] / counts[name] for name in subsets)
        pooled_rate = (counts["zero_positive"] + counts["low_positive"]) / (counts["zero"] + counts["low"])
        standard_error = math.sqrt(pooled_rate * (1 - pooled_rate) * (1 / counts["zero"] + 1 / counts["low"]))
        # Real zeros continue the trend of the low scores. Placeholders revert to the overall rate.
        trend = nonzero_rate - low_rate
        reversion = (zero_rate - low_rate) * math.copysign(1, trend)
        return bool(trend) and reversion > max(abs(trend) / 2, _MIN_Z_SCORE * standard_error)

    def _compute_positive_rate(self, table: InputTable) -> float:
        """Return the proportion of positives among the labeled rows of `table`, or 0 if it has none."""
        code_counts = Counter[int]()
        for text, row_count in table.count_values(self.truth.column).items():
            code_counts[self.truth.codes.get(text, MISSING_CODE)] += row_count
        return code_counts[1] / (code_counts[0] + code_counts[1] or 1)

    def _validate_fold_scores(self, score: ScorePlan) -> None:
        """Raise `InputError` if `score` is one placeholder value in all rows of a fold."""
        if self.fold_plan is None:
            return
        fold_column = Column(self.fold_plan.name)
        zero_count, number_count = self.table.count_zeros(score.column)
        if not (zero_count or any(map(_is_unassigned_fold, self.table.count_values(fold_column)))):
            return
        ranges = self.table.compute_ranges_by_value(fold_column, score.cleaning.apply(self.table[score.column]))
        constants = {fold: scores.minimum for fold, scores in ranges if scores.minimum == scores.maximum}
        if len(constants) == len(ranges):
            return
        fold_sizes = self.table.count_values(fold_column)
        zero_fold_size = sum(fold_sizes[fold] for fold, constant in constants.items() if constant == 0)
        zero_rate = (max(zero_count - zero_fold_size, 0) + 1) / (max(number_count - zero_fold_size, 0) + 2)
        for fold, constant in sorted(constants.items()):
            p_value = (zero_rate if constant == 0 else 1.0) ** fold_sizes[fold]
            self._validate_constant_fold(fold_column, fold, score.column, f"{constant:g}", p_value)

    def _validate_fold_labels(self, predicted: Column) -> None:
        """Raise `InputError` if the label in `predicted` is one placeholder value in all rows of a fold."""
        if self.fold_plan is None:
            return
        fold_column = Column(self.fold_plan.name)
        fold_sizes, label_counts = self.table.count_values(fold_column), self.table.count_values(predicted)
        zero_count = sum(count for text, count in label_counts.items() if normalize_label(text) == "0")
        if zero_count < min(fold_sizes.values()) and not any(map(_is_unassigned_fold, fold_sizes)):
            return
        counts_by_fold: dict[str, Counter[str]] = defaultdict(Counter)
        for fold, text, row_count in self.table.count_value_pairs(fold_column, predicted):
            counts_by_fold[fold][text] += row_count
        other_counts = sum((counts for counts in counts_by_fold.values() if len(counts) > 1), Counter[str]())
        for fold, counts in sorted(counts_by_fold.items()):
            text = next(iter(counts))
            if len(counts) == 1 and other_counts and not is_missing(text):
                label, label_rate = normalize_label(text), (other_counts[text] + 1) / (other_counts.total() + 2)
                p_value = (label_rate if label == "0" else 1.0) ** counts[text]
                self._validate_constant_fold(fold_column, fold, predicted, label, p_value)

    def _validate_constant_fold(
        self, fold_column: Column, fold: str, output: Column, value_text: str, p_value: float
    ) -> None:
        """Raise `InputError` if `value_text`, the only `output` in `fold`, is a placeholder.

        `p_value` is the probability of such a fold, given the predictions in the other folds.
        """
        if _is_literal(value_text, output, self.settings):
            return
        if not _is_unassigned_fold(fold):
            if p_value > _MAX_CONSTANT_FOLD_P_VALUE:
                return
            # A grouped fold with a single true class can have a single, correct prediction.
            pairs = self.table.count_value_pairs(fold_column, self.truth.column)
            true_codes = {self.truth.codes.get(text, MISSING_CODE) for value, text, _ in pairs if value == fold}
            if len(true_codes - {MISSING_CODE}) < 2:
                return
        condition = quote_shell_argument(f"{fold_column.name}!={normalize_label(fold)}")
        raise InputError(
            f"{self.table.label}: {quote_text(output.name)} is {value_text} in every row where "
            f"{quote_text(fold_column.name)} is {quote_text(fold)}, so these rows may never have been scored. If so, "
            f"exclude them with --where {condition}. If the values are predictions, pass "
            f"{quote_shell_argument(f'--rename-label={value_text}={value_text}')}."
        )


def _is_unassigned_fold(fold: str) -> bool:
    """Return whether the value `fold` of a fold column marks rows that were in no validation fold."""
    return is_missing(fold) or normalize_label(fold) in _UNASSIGNED_FOLD_VALUES
