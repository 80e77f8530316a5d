"""Error analysis: high-error slices for `--weak-spots`, and the most confident errors for `--examples`."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import narwhals as nw
import numpy as np

from reportgen.aggregation.grouping import GroupKey
from reportgen.aggregation.rows import sample_rows, select_top_rows
from reportgen.aggregation.suppression import measure_cells
from reportgen.evaluation.binary_result import BinaryModel
from reportgen.evaluation.multiclass_result import MulticlassModel
from reportgen.evaluation.result import (
    AnyEvaluation,
    AnyModel,
    ErrorSlice,
    ErrorSliceSearch,
    ErrorType,
    Example,
    MetricSet,
    MinimumDetectableSlice,
    SliceCondition,
)
from reportgen.evaluation.subgroups import measure_disparity
from reportgen.ingestion.inference.groups import EMPTY_GROUP_LABEL
from reportgen.ingestion.predictions import Predictions
from reportgen.ingestion.schema import (
    AMOUNT,
    COUNT,
    TRUTH,
    get_example_column,
    get_predicted_column,
    get_score_column,
    get_slice_feature_column,
)
from reportgen.ingestion.tables.frames import compute_aggregates
from reportgen.settings import Settings
from reportgen.stats.hypothesis_tests import MIN_EFFECT_SIZE, SIGNIFICANCE_LEVEL, is_practically_significant
from reportgen.stats.metrics import METRICS
from reportgen.stats.numeric import IntArray
from reportgen.stats.slice_search import EncodedColumn, SliceSearch, compute_goodman_kruskal_tau
from reportgen.stats.slice_search import SliceCondition as CodeRange

# Given keys: one model's outcomes for each combination of them.
type OutcomeCounter = Callable[[Sequence[GroupKey]], list[Any]]
# By index into the slice features.
type _EncodedColumns = dict[int, EncodedColumn]

_MAX_SLICES = 5
_MIN_SLICE_CASES = 30
_MAX_STRATUM_ROWS = 40_000
# A column is derived if the labels and the score explain this much of it, or it explains this much of them.
_MIN_DERIVED_ASSOCIATION = 0.8
_SCORE_BIN_COUNT = 20
_POWER = 0.8
# A value is tied to alerts if this share of its rows is flagged.
_MIN_FLAGGED_SHARE = 0.99
# It causes them if its odds of being positive are under this ratio to the other rows'.
_MAX_CAUSE_ODDS_RATIO = 1.5
# It follows from them if its precision is at least this ratio to that of the other alerts.
_MIN_EFFECT_PRECISION_RATIO = 0.75
_MAX_CONFUSION_PAIRS = 3


def search_error_slices(
    evaluation: AnyEvaluation, model: AnyModel, predictions: Predictions, count_outcomes: OutcomeCounter
) -> ErrorSliceSearch:
    """Return the slices of `predictions` on which `model`, whose outcomes `count_outcomes` gives, errs more often."""
    rule = model.decision_rule
    predicted = nw.col(get_predicted_column(model.index))
    if rule:
        predicted = (nw.col(rule.column) >= rule.effective_threshold).cast(nw.Int32)
    is_error, row_masks = predicted != nw.col(TRUTH), _build_row_masks(evaluation.metric_set, predicted)
    strata = [mask & side for mask in row_masks.values() for side in (is_error, ~is_error)]
    sample = sample_rows(predictions, strata, _MAX_STRATUM_ROWS)
    sample = sample.with_columns(predicted_label=predicted, is_error=is_error, **row_masks)
    all_columns = _encode_columns(predictions, sample)
    derived = _find_derived_columns(all_columns, sample, get_score_column(model.index))
    causes: set[int] = set()
    if evaluation.metric_set.has_base_rate:
        is_flagged = sample["predicted_label"].to_numpy()
        causes, effects = _find_columns_tied_to_alerts(all_columns, is_flagged, predictions, count_outcomes)
        derived = sorted({*derived, *effects} - causes)
    columns = {index: column for index, column in all_columns.items() if index not in derived}
    weights = sample[COUNT].to_numpy() if COUNT in sample.columns else np.ones(len(sample))
    searches = {
        metric: SliceSearch(list(columns.values()), row_mask, sample["is_error"].to_numpy(), weights)
        for metric in row_masks
        if (row_mask := sample[metric].to_numpy()).any()
    }
    hypothesis_count = max(sum(search.candidate_count for search in searches.values()), 1)
    validator = _SliceValidator(
        predictions, count_outcomes, list(columns.items()), hypothesis_count, evaluation.settings
    )
    names, slices = [feature.name for feature in predictions.slice_features], []
    for metric, search in searches.items():
        validated = validator.validate_slices(metric, list(search.find_slices(hypothesis_count, _MAX_SLICES + 2)))
        # Beside a value that is always flagged, every other value of its column seems to have low recall.
        ignored = {names[index] for index in causes} if metric == "recall" else set()
        slices += [item for item in validated if ignored.isdisjoint(part.column for part in item.conditions)]
    return ErrorSliceSearch(
        slices=tuple(sorted(slices, key=lambda item: -item.excess_cost)[:_MAX_SLICES]),
        searched_columns=tuple(names[index] for index in columns),
        derived_columns=tuple(names[index] for index in derived),
        minimum_detectable=_compute_minimum_detectable_slice(model, next(iter(row_masks)), hypothesis_count),
    )


def _build_row_masks(metric_set: MetricSet, predicted: nw.Expr) -> dict[str, nw.Expr]:
    """Return the metrics to search on, each with the rows in its denominator."""
    masks = {
        "recall": nw.col(TRUTH) == 1,
        "false_positive_rate": nw.col(TRUTH) == 0,
        "precision": predicted == 1,
        "accuracy": nw.col(TRUTH) >= 0,
    }
    return {metric: masks[metric] for metric in metric_set.base_rate_invariant}


def _encode_columns(predictions: Predictions, sample: nw.DataFrame[Any]) -> _EncodedColumns:
    columns = {}
    for index, feature in enumerate(predictions.slice_features if len(sample) else ()):
        values = sample[get_slice_feature_column(index)].to_numpy()
        if feature.labels:
            columns[index] = EncodedColumn(values.astype(np.int64))
        else:
            columns[index] = EncodedColumn.from_numbers(values.astype(np.float64))
    return columns


def _find_derived_columns(columns: _EncodedColumns, sample: nw.DataFrame[Any], score_column: str) -> list[int]:
    """Return the `columns` that are almost a function of the labels and the score in `sample`, or the reverse."""
    if not len(sample):
        return []
    step = len(sample) // _MAX_STRATUM_ROWS + 1
    sample = sample.gather_every(step)
    y_true, y_pred, is_error = (
        sample[name].to_numpy().astype(np.int64) for name in (TRUTH, "predicted_label", "is_error")
    )
    score_bins = np.zeros(len(y_true), np.int64)
    if score_column in sample.columns:
        scores = sample[score_column].to_numpy()
        score_bins = np.quantile(scores, np.linspace(0, 1, _SCORE_BIN_COUNT + 1)[1:-1]).searchsorted(scores, "right")
    joint_values = (y_true * (y_pred.max(initial=0) + 1) + y_pred) * _SCORE_BIN_COUNT + score_bins
    joint_codes, derived = np.unique(joint_values, return_inverse=True)[1], []
    for index, column in columns.items():
        codes = column.codes[::step]
        coarse_codes = codes if column.edges is None else codes * 4 // (len(column.edges) + 2)
        association = max(
            compute_goodman_kruskal_tau(joint_codes, coarse_codes),
            compute_goodman_kruskal_tau(is_error * _SCORE_BIN_COUNT + score_bins, coarse_codes),
            compute_goodman_kruskal_tau(codes, y_true),
            compute_goodman_kruskal_tau(codes, y_pred),
        )
        if association >= _MIN_DERIVED_ASSOCIATION:
            derived.append(index)
    return derived


def _find_columns_tied_to_alerts(
    columns: _EncodedColumns, is_flagged: IntArray, predictions: Predictions, count_outcomes: OutcomeCounter
) -> tuple[set[int], set[int]]:
    """Return the `columns` with a value that is always flagged: those that cause alerts, and those that follow them."""
    causes, effects = set(), set()
    for index, column in columns.items():
        sizes, flagged_sizes = np.bincount(column.codes), np.bincount(column.codes, is_flagged)
        flagged_codes = np.flatnonzero((sizes >= _MIN_SLICE_CASES) & (flagged_sizes >= _MIN_FLAGGED_SHARE * sizes))
        if len(flagged_codes) != 1 or (column.edges is not None and np.count_nonzero(sizes) > 2):
            continue
        code = int(flagged_codes[0])
        has_value = _build_row_filter(predictions, index, column, CodeRange(index, code, code + 1))
        outside, inside = count_outcomes([GroupKey(has_value.fill_null(False).cast(nw.Int8), 2)])
        inside_precision, outside_precision = (counts.compute_metric("precision") or 0 for counts in (inside, outside))
        if inside.positives * outside.negatives < _MAX_CAUSE_ODDS_RATIO * outside.positives * inside.negatives:
            causes.add(index)
        elif inside_precision >= _MIN_EFFECT_PRECISION_RATIO * outside_precision:
            effects.add(index)
    return causes, effects


@dataclass(frozen=True)
class _SliceValidator:
    """Tests candidate slices on all rows, with weights, clusters and a Bonferroni correction for the whole search."""

    predictions: Predictions
    count_outcomes: OutcomeCounter
    columns: Sequence[tuple[int, EncodedColumn]]
    hypothesis_count: int
    settings: Settings

    def validate_slices(self, metric: str, candidates: Sequence[Sequence[CodeRange]]) -> list[ErrorSlice]:
        """Return the `candidates` that are significantly worse on `metric` and mostly outside earlier ones."""
        slices, is_covered = [], nw.col(TRUTH) < 0
        for code_ranges in candidates:
            parts = [(self.predictions, *self.columns[item.column_index], item) for item in code_ranges]
            filters = [_build_row_filter(*part) for part in parts]
            is_inside = nw.all_horizontal(*filters, ignore_nulls=False).fill_null(False)
            key = GroupKey(is_inside.cast(nw.Int8), 2)
            outside_new, outside_covered, inside_new, inside_covered = self.count_outcomes(
                [key, GroupKey(is_covered.cast(nw.Int8), 2)]
            )
            inside, outside = inside_new + inside_covered, outside_new + outside_covered
            disparity = measure_disparity("", "", metric, inside, outside)
            if disparity is None or not disparity.is_worse:
                continue
            value, reference_value = disparity.value, disparity.reference_value
            if (
                is_practically_significant(metric, value, reference_value)
                and disparity.p_value / 2 * self.hypothesis_count < SIGNIFICANCE_LEVEL
                and _count_errors(inside_covered, metric) <= _count_errors(inside_new, metric)
                and self._has_reportable_size(key)
            ):
                excess_errors = abs(value - reference_value) * disparity.fraction[1]
                error_count = _count_errors(inside + outside, metric)
                excess_cost = excess_errors / error_count
                if self.settings.has_costs:
                    excess_cost = excess_errors * self._compute_error_cost(metric, key)
                conditions = tuple(_decode_condition(*part) for part in parts)
                error_share = _count_errors(inside, metric) / error_count
                slices.append(ErrorSlice(conditions, inside, metric, value, reference_value, error_share, excess_cost))
                is_covered = is_covered | is_inside
        return slices

    def _has_reportable_size(self, key: GroupKey) -> bool:
        """Return whether the slice `key` has enough cases, and neither it nor its complement is a small cell."""
        sizes = measure_cells(self.predictions, [key])
        return bool(sizes.case_counts[1] >= _MIN_SLICE_CASES and sizes.is_large.all())

    def _compute_error_cost(self, metric: str, key: GroupKey) -> float:
        """Return what one error on `metric` in the slice `key` costs beyond a correct prediction."""
        settings, frame = self.settings, self.predictions.frame
        if metric != "recall":
            return (settings.cost_false_alarm or 0) + (settings.cost_action or 0)
        mean_amount = 0.0
        if AMOUNT in frame.columns:
            positives = frame.filter((key.codes == 1) & (nw.col(TRUTH) == 1))
            mean_amount = compute_aggregates(positives, mean=nw.col(AMOUNT).mean())["mean"]
        return ((settings.cost_miss or 0) + mean_amount) * (settings.success_rate or 1) - (settings.cost_action or 0)


def _build_row_filter(predictions: Predictions, index: int, column: EncodedColumn, codes: CodeRange) -> nw.Expr:
    values, condition = nw.col(get_slice_feature_column(index)), _decode_condition(predictions, index, column, codes)
    if column.edges is None:
        return values == codes.start_code
    if condition.value:
        return values.is_null()
    lower_bound = -math.inf if condition.lower_bound is None else condition.lower_bound
    upper_bound = math.inf if condition.upper_bound is None else condition.upper_bound
    return (values >= lower_bound) & (values < upper_bound)


def _decode_condition(predictions: Predictions, index: int, column: EncodedColumn, codes: CodeRange) -> SliceCondition:
    feature = predictions.slice_features[index]
    if column.edges is None:
        return SliceCondition(feature.name, feature.labels[codes.start_code])
    if codes.start_code > len(column.edges):
        return SliceCondition(feature.name, EMPTY_GROUP_LABEL)
    bounds = [None, *column.edges.tolist(), None]
    return SliceCondition(feature.name, None, bounds[codes.start_code], bounds[codes.stop_code], column.is_integer)


def _count_errors(outcomes: Any, metric: str) -> float:
    numerator, denominator = outcomes.compute_fraction(metric)
    return float(denominator - numerator if METRICS[metric].higher_is_better else numerator)


def _compute_minimum_detectable_slice(
    model: AnyModel, metric: str, hypothesis_count: int
) -> MinimumDetectableSlice | None:
    """Return the size at which a slice with twice the error rate, or half the success rate, has 80% power."""
    rate = model.outcomes.compute_proportion(metric)
    if rate is None or not 0 < rate.value < 1:
        return None
    degraded_value = min(max(2 * rate.value - 1, rate.value / 2), rate.value - MIN_EFFECT_SIZE * (rate.value > 0.5))
    z_sum = sum(map(NormalDist().inv_cdf, (1 - SIGNIFICANCE_LEVEL / hypothesis_count, _POWER)))
    # Cohen's h is twice this difference.
    arcsine_difference = math.asin(math.sqrt(rate.value)) - math.asin(math.sqrt(degraded_value))
    required_share = (z_sum / 2 / arcsine_difference) ** 2 / rate.effective_sample_size
    slice_share = (1 - math.sqrt(1 - 4 * required_share)) / 2 if required_share < 0.25 else 1.0
    case_count = slice_share * model.outcomes.compute_fraction(metric)[1]
    return MinimumDetectableSlice(metric, case_count, degraded_value, exceeds_sample=slice_share == 1)


@dataclass(frozen=True)
class ExampleQuery:
    """The rows that meet `condition`, which are errors of `error_type`, by ascending or descending score."""

    error_type: ErrorType
    true_label: str | None
    predicted_label: str | None
    condition: nw.Expr
    is_descending: bool = True


def list_binary_example_queries(evaluation: AnyEvaluation, model: BinaryModel) -> list[ExampleQuery]:
    """Return the queries for the false negatives and the false positives of `model`."""
    (positive, negative), rule = evaluation.data.class_counts, model.decision_rule
    assert rule
    is_flagged = nw.col(rule.column) >= rule.effective_threshold
    return [
        ExampleQuery(ErrorType.FALSE_NEGATIVE, positive, negative, (nw.col(TRUTH) == 1) & ~is_flagged, False),
        ExampleQuery(ErrorType.FALSE_POSITIVE, negative, positive, (nw.col(TRUTH) == 0) & is_flagged),
    ]


def list_multiclass_example_queries(evaluation: AnyEvaluation, model: MulticlassModel) -> list[ExampleQuery]:
    """Return a query for each of the largest confusion pairs of `model`."""
    codes = {label: code for code, label in enumerate((*evaluation.class_labels, None))}
    predicted, queries = nw.col(get_predicted_column(model.index)), []
    for pair in model.detail.confusion_pairs[:_MAX_CONFUSION_PAIRS]:
        condition = (nw.col(TRUTH) == codes[pair.true_label]) & (predicted == codes[pair.predicted_label])
        queries.append(ExampleQuery(ErrorType.MISCLASSIFICATION, pair.true_label, pair.predicted_label, condition))
    return queries


def select_examples(
    model: AnyModel, predictions: Predictions, queries: Sequence[ExampleQuery], max_rows: int, is_flipped: bool
) -> tuple[Example, ...]:
    """Return up to `max_rows` rows for each of `queries`. With `is_flipped`, internal scores are negated."""
    score_column = get_score_column(model.index)
    has_scores = score_column in predictions.frame.columns
    cell_columns = {get_example_column(index): name for index, name in enumerate(predictions.example_column_names)}
    columns, examples = [*cell_columns, score_column] if has_scores else list(cell_columns), []
    for query in queries:
        rank = nw.col(score_column) * (-1 if query.is_descending else 1) if has_scores else None
        for row in select_top_rows(predictions, query.condition, rank, columns, max_rows):
            score = row[score_column] * (-1 if is_flipped else 1) if has_scores else None
            cells = {name: row[column] or "" for column, name in cell_columns.items()}
            examples.append(Example(query.error_type, query.true_label, query.predicted_label, score, cells))
    return tuple(examples)
