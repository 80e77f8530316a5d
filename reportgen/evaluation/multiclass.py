"""Evaluating multiclass classifiers: metrics, confused pairs, ordinal errors, and accuracy against coverage."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache, partial

import numpy as np

from reportgen.aggregation.grouping import GroupKey
from reportgen.aggregation.multiclass import ClassScoreSums, MulticlassAggregator
from reportgen.evaluation.breakdowns import BreakdownSpec, compute_breakdowns
from reportgen.evaluation.calibration import Calibration, assess_calibration
from reportgen.evaluation.drift import detect_class_degradations
from reportgen.evaluation.model_comparison import compare_models, summarize_folds
from reportgen.evaluation.multiclass_result import (
    MAX_MATRIX_CLASSES,
    MULTICLASS_METRIC_SET,
    ConfusionPair,
    CoveragePoint,
    MulticlassDetail,
    MulticlassEvaluation,
    MulticlassModel,
    OrdinalErrors,
    SelectiveClassification,
)
from reportgen.evaluation.population import Population, PopulationKind
from reportgen.evaluation.requirements import check_requirement, get_accuracy_goal, require_sample_size
from reportgen.evaluation.result import (
    Evaluation,
    FoldResults,
    Metrics,
    ModelEvaluation,
    Requirement,
    Skill,
    SliceResult,
)
from reportgen.evaluation.scope import EvaluationScope
from reportgen.evaluation.skill import MIN_CASE_COUNT, classify_skill
from reportgen.ingestion.predictions import Predictions
from reportgen.ingestion.task_plan import MulticlassTask
from reportgen.settings import Settings
from reportgen.stats import ranking
from reportgen.stats.calibration import estimate_brier_and_log_loss
from reportgen.stats.confusion_matrix import AccuracyCounts, BinaryConfusionMatrix
from reportgen.stats.curves import Curve, compute_precision_recall_curve
from reportgen.stats.intervals import (
    Estimate,
    compute_gamma_interval,
    compute_wilson_interval,
    estimate_variance_from_deltas,
    widen_interval,
)
from reportgen.stats.metrics import MULTICLASS_METRICS
from reportgen.stats.multiclass import MulticlassConfusionMatrix, estimate_multiclass_metrics, estimate_weighted_kappa
from reportgen.stats.numeric import FloatArray, find_shortest_decimal
from reportgen.stats.score_histogram import ScoreHistogram
from reportgen.stats.thresholds import find_max_coverage_index, find_youden_index, make_metric_objective

type _ClassResults = Mapping[str, SliceResult[BinaryConfusionMatrix]]

_CLASS_METRICS = ("precision", "recall", "false_positive_rate", "true_negative_rate")
# The mean difference between confidence and accuracy that matters.
_MIN_CALIBRATION_ERROR = 0.05
_MAX_CONFUSION_PAIRS = 30
_MAX_WEAKEST_CLASSES = 20
_MAX_CLASS_CURVES = 5
# Above this many classes, the confusion matrix lists only the cells that hold cases.
_MAX_DENSE_CLASSES = 100
_MAX_CONFUSED_CLASSES_SHOWN = 20
_SAMPLE_COVERAGES = (0.25, 0.5, 0.75, 0.9)
# A knee must reject this much more of the errors than of the correct predictions.
_MIN_YOUDEN_INDEX = 0.3
_MIN_ERRORS_FOR_KNEE = 10


class MulticlassEvaluator:
    """Evaluates the models in `scope`, and keeps their aggregates for model selection."""

    def __init__(self, scope: EvaluationScope, settings: Settings, requirements: Sequence[Requirement]) -> None:
        self.aggregator = create_multiclass_aggregator(scope.predictions)
        self._scope, self._settings, self._requirements = scope, settings, requirements
        task, champion = self.aggregator.task, self._evaluate_model(0, None)
        models = (champion, *(self._evaluate_model(index, champion) for index in range(1, len(task.models))))
        classes = champion.detail.classes
        self.evaluation: MulticlassEvaluation = Evaluation(
            task_name=task.name,
            settings=settings,
            metric_set=MULTICLASS_METRIC_SET,
            data=scope.summarize_data(champion, {label: item.outcomes.positives for label, item in classes.items()}),
            population=Population(PopulationKind.TEST, champion.outcomes.total, None),
            models=models,
            comparisons=compare_models(models, self.aggregator.aggregate_pairs()),
            folds=self._evaluate_folds(),
            class_labels=task.classes,
            user_names=scope.user_names,
        )

    def _evaluate_model(self, index: int, champion: MulticlassModel | None) -> MulticlassModel:
        """Return the results of the model at `index`. The requirements of `champion` set every model's goal."""
        aggregator, task = self.aggregator, self.aggregator.task
        matrix = aggregator.compute_confusion_matrix(index).apply_design_effect_if_perfect()
        counts, score_sums = matrix.accuracy_counts, aggregator.aggregate_class_scores(index, matrix)
        classes = {
            task.classes[class_index]: _evaluate_class(class_counts, class_index, score_sums)
            for class_index, class_counts in enumerate(matrix.compute_one_vs_rest_counts())
        }
        metrics = dict.fromkeys(MULTICLASS_METRICS, Estimate.make_undefined("no_class_scores"))
        metrics |= estimate_multiclass_metrics(matrix)
        metrics["weighted_kappa"] = Estimate.make_undefined("no_order")
        if task.ordinal_ranks:
            metrics["weighted_kappa"] = estimate_weighted_kappa(aggregator.aggregate_ordinal_cells(index))
        if score_sums:
            metrics |= _estimate_score_metrics(score_sums, classes, matrix.margins[1] / matrix.case_weights, counts)
        sample_size = counts.total / counts.case_weight / counts.compute_design_effect("accuracy")
        requirements = tuple(
            require_sample_size(check_requirement(item, metrics), sample_size) for item in self._requirements
        )
        goal = get_accuracy_goal(self._settings, champion.requirements if champion else requirements)
        detail = self._build_detail(index, matrix, classes, score_sums, goal)
        count_outcomes = partial(count_correct_predictions, aggregator, index)
        spec = BreakdownSpec(
            model_index=index,
            decision_rule=None,
            count_outcomes=count_outcomes,
            metric_names=MULTICLASS_METRIC_SET.compared,
            metric_set=MULTICLASS_METRIC_SET,
            compute_score_metrics=partial(self._compute_group_confidences, index) if detail.calibration else None,
            detect_degradations=partial(detect_class_degradations, task, index, count_outcomes),
            class_strata=task.classes,
        )
        breakdowns = compute_breakdowns(self._scope, spec)
        return ModelEvaluation(
            name=task.models[index].name,
            index=index,
            columns=dict(task.models[index].source_columns),
            decision_rule=None,
            outcomes=counts,
            metrics=metrics,
            skill=_classify_multiclass_skill(metrics, counts, np.count_nonzero(matrix.margins[1]).item()),
            breakdowns=breakdowns,
            detail=detail,
            requirements=requirements,
        )

    def _build_detail(
        self,
        index: int,
        matrix: MulticlassConfusionMatrix,
        classes: _ClassResults,
        score_sums: ClassScoreSums | None,
        accuracy_goal: float | None,
    ) -> MulticlassDetail:
        task, supports = self.aggregator.task, matrix.margins[1]
        labels, results = task.classes, list(classes.values())
        present_indices = np.flatnonzero(supports).tolist()
        # By the upper confidence bound, so that one error in a tiny class does not make it the weakest.
        weakest_indices = sorted(
            present_indices, key=lambda item: (not results[item].outcomes.fn, results[item].metrics["recall"].high)
        )
        sizes = {label: item.outcomes.positives / item.outcomes.weight_per_positive for label, item in classes.items()}
        small_classes = [label for label, size in sizes.items() if 0 < size < MIN_CASE_COUNT]
        pairs = list_confusion_pairs(matrix, labels)
        histograms = score_sums.one_vs_rest if score_sums else {}
        confidences, selective, calibration = self.aggregator.aggregate_by_confidence(index), None, None
        if confidences:
            selective = analyze_selective_classification(confidences, accuracy_goal)
            calibration = None if task.has_missing_prediction_class else _assess_confidence_calibration(confidences)
        ranks = task.ordinal_ranks
        return MulticlassDetail(
            confusion=label_confusion_matrix(matrix, labels),
            classes=dict(classes),
            majority_class=labels[int(supports.argmax())],
            majority_share=float(supports.max() / supports.sum()),
            chance_level=1 / len(present_indices),
            weakest_classes=tuple(labels[item] for item in weakest_indices[:_MAX_WEAKEST_CLASSES]),
            small_classes=tuple(sorted(small_classes, key=sizes.__getitem__)),
            confusion_pairs=pairs[:_MAX_CONFUSION_PAIRS],
            top_confusions={pair.true_label: pair for pair in reversed(pairs)},
            matrix_classes=tuple(labels[item] for item in order_matrix_classes(matrix, task.sort_keys)),
            ordinal_errors=count_ordinal_errors(matrix, ranks) if ranks else None,
            certain_error_count=score_sums.certain_error_count if score_sums else 0.0,
            top_k=score_sums.top_k if score_sums and histograms else None,
            precision_recall_curves={
                labels[item]: compute_precision_recall_curve(histograms[item])
                for item in weakest_indices[:_MAX_CLASS_CURVES]
                if histograms
            },
            selective_classification=selective,
            calibration=calibration,
        )

    def _compute_group_confidences(self, index: int, key: GroupKey, _: Sequence[AccuracyCounts]) -> list[Metrics]:
        means = self.aggregator.compute_mean_confidences(key, index).tolist()
        return [{"expected_rate": Estimate(mean)} for mean in means]

    def _evaluate_folds(self) -> FoldResults | None:
        if self._scope.fold_column is None:
            return None
        fold_values = {}
        for index, plan in enumerate(self.aggregator.task.models):
            folds = count_correct_predictions(self.aggregator, index, self._scope.fold_keys)
            fold_values[plan.name] = {"accuracy": [counts.correct / counts.total for counts in folds if counts.total]}
        return summarize_folds(self._scope.fold_column, fold_values)


def create_multiclass_aggregator(predictions: Predictions) -> MulticlassAggregator:
    """Return an aggregator for `predictions`, whose task must be multiclass."""
    assert isinstance(predictions.task, MulticlassTask)
    return MulticlassAggregator(predictions, predictions.task)


def count_correct_predictions(
    aggregator: MulticlassAggregator, model_index: int, keys: Sequence[GroupKey]
) -> list[AccuracyCounts]:
    """Return the accuracy counts of the model at `model_index` for each combination of `keys`."""
    histograms = aggregator.aggregate_by_keys(keys, model_index)
    return [histograms.get_accuracy_counts(index) for index in range(len(histograms))]


def _assess_confidence_calibration(confidences: ScoreHistogram) -> Calibration:
    brier = estimate_brier_and_log_loss(confidences, 0)[0].value or 0.0
    return assess_calibration(confidences, 0, brier, _MIN_CALIBRATION_ERROR, action_probability=0)[0]


def _classify_multiclass_skill(metrics: Metrics, counts: AccuracyCounts, class_count: int) -> Skill:
    accuracy = counts.compute_proportion("accuracy")
    if class_count < 2 or accuracy is None:
        return Skill.SINGLE_CLASS
    return classify_skill(metrics, 1 / class_count, accuracy.effective_sample_size < 2 * MIN_CASE_COUNT)


def _evaluate_class(
    counts: BinaryConfusionMatrix, class_index: int, score_sums: ClassScoreSums | None
) -> SliceResult[BinaryConfusionMatrix]:
    histogram = score_sums.one_vs_rest.get(class_index) if score_sums else None
    undefined = Estimate.make_undefined("one_class" if score_sums else "no_class_scores")
    metrics = counts.estimate_metrics(_CLASS_METRICS)
    if counts.squared_weights is None and counts.jackknife_groups is None:
        metrics["f1"] = _estimate_unweighted_f1(counts.tp, counts.fp, counts.fn)
    else:
        metrics |= counts.estimate_metrics(["f1"])
    metrics["roc_auc"] = ranking.estimate_roc_auc(histogram) if histogram else undefined
    metrics["average_precision"] = ranking.estimate_average_precision(histogram) if histogram else undefined
    return SliceResult(counts, metrics)


# Its interval takes random draws, and thousands of small classes have only a few distinct counts.
@lru_cache(4096)
def _estimate_unweighted_f1(tp: float, fp: float, fn: float) -> Estimate:
    return BinaryConfusionMatrix(tp, fp, fn, 0).estimate_metrics(["f1"])["f1"]


def _estimate_score_metrics(
    sums: ClassScoreSums, classes: _ClassResults, class_sizes: FloatArray, counts: AccuracyCounts
) -> Metrics:
    """Return the macro ROC AUCs, top-k accuracy and log loss. `class_sizes` are effective sample sizes."""
    sample_size = counts.total / counts.case_weight
    inverse_size_sum, pairwise_aucs = float((1 / class_sizes[class_sizes > 0]).sum()), []
    for class_index, auc in sums.pairwise_aucs.items():
        # Every other class counts equally, so the small ones set their effective size.
        rest_size = (len(sums.pairwise_aucs) - 1) ** 2 / (inverse_size_sum - 1 / class_sizes[class_index])
        pairwise_aucs.append(
            ranking.compute_newcombe_interval(min(max(auc, 0), 1), class_sizes[class_index], rest_size)
        )
    deltas = [ranking.compute_area_jackknife_deltas(histogram) for histogram in sums.one_vs_rest.values()]
    # A class that lies in one jackknife group has no delta. The pairwise mean varies much as the one-vs-rest mean.
    variance = estimate_variance_from_deltas(np.nan_to_num(np.array(deltas)).mean(axis=0)) if deltas else None
    one_vs_rest_aucs = [result.metrics["roc_auc"] for result in classes.values()]
    top_k_accuracy = compute_wilson_interval(sums.top_k_count / counts.total, sample_size)
    return {
        "roc_auc": widen_interval(ranking.estimate_macro_average(one_vs_rest_aucs), variance),
        "roc_auc_pairwise": widen_interval(ranking.estimate_macro_average(pairwise_aucs), variance),
        "top_k_accuracy": widen_interval(top_k_accuracy, sums.top_k_variance),
        "log_loss": _estimate_log_loss(sums, counts.total, sample_size),
    }


def _estimate_log_loss(sums: ClassScoreSums, total_weight: float, sample_size: float) -> Estimate:
    if not sums.log_loss:
        return Estimate.make_undefined("not_probabilities")
    mean, mean_square = (value / total_weight for value in sums.log_loss)
    variance, design_effect = max(mean_square - mean**2, 0) / sample_size, 1.0
    if sums.log_loss_variance and variance:
        design_effect = max(sums.log_loss_variance.t_adjusted_variance / variance, 1)
    return compute_gamma_interval(mean, variance * design_effect, design_effect / sample_size)


def label_confusion_matrix(
    matrix: MulticlassConfusionMatrix, labels: Sequence[str]
) -> dict[str, dict[str | None, float]]:
    """Return `matrix` by true and predicted label, where None is a missing prediction."""
    predicted_labels, dense_labels = (*labels, None), labels if len(labels) <= _MAX_DENSE_CLASSES else ()
    cells: dict[str, dict[str | None, float]] = {label: dict.fromkeys(dense_labels, 0.0) for label in labels}
    for true_index, predicted_index, case_count in matrix.cells:
        cells[labels[true_index]][predicted_labels[predicted_index]] = case_count
    return cells


def list_confusion_pairs(matrix: MulticlassConfusionMatrix, labels: Sequence[str]) -> tuple[ConfusionPair, ...]:
    """Return the off-diagonal cells of `matrix`, largest first."""
    predicted_labels, supports = (*labels, None), matrix.margins[1].tolist()
    pairs = (
        ConfusionPair(labels[true_index], predicted_labels[predicted_index], count, count / supports[true_index])
        for true_index, predicted_index, count in matrix.cells
        if true_index != predicted_index
    )
    return tuple(sorted(pairs, key=lambda pair: -pair.case_count))


def order_matrix_classes(matrix: MulticlassConfusionMatrix, sort_keys: Sequence[float] | None) -> list[int]:
    """Return the classes to draw: by `sort_keys`, or with confused classes adjacent. Of many, the most confused."""
    strengths, supports = defaultdict[tuple[int, int], float](float), matrix.margins[1]
    shows_all = matrix.class_count <= MAX_MATRIX_CLASSES
    for true_index, predicted_index, count in matrix.cells:
        if true_index != predicted_index and predicted_index < matrix.class_count:
            pair = min(true_index, predicted_index), max(true_index, predicted_index)
            # Shares put a rare class beside its partner. Among many classes, a single case must not.
            strengths[pair] += count / supports[true_index] if shows_all else count
    pairs = sorted(strengths, key=lambda pair: -strengths[pair])
    classes = dict.fromkeys(range(matrix.class_count)) if shows_all else {}
    for pair in () if shows_all else pairs:
        if len(classes.keys() | pair) > _MAX_CONFUSED_CLASSES_SHOWN:
            break
        classes |= dict.fromkeys(pair)
    if sort_keys and shows_all:
        return sorted(classes, key=sort_keys.__getitem__)
    return _seriate_classes(list(classes), [pair for pair in pairs if set(pair) <= classes.keys()])


def _seriate_classes(classes: Sequence[int], pairs: Sequence[tuple[int, int]]) -> list[int]:
    """Order `classes` greedily: each of `pairs` joins two chains, oriented to keep that pair close."""
    chains = {index: [index] for index in classes}
    for first, second in pairs:
        left, right = chains[first], chains[second]
        if left is not right:
            left = left if left.index(first) * 2 >= len(left) - 1 else left[::-1]
            right = right if right.index(second) * 2 <= len(right) - 1 else right[::-1]
            chains |= dict.fromkeys(left + right, left + right)
    return list(dict.fromkeys(member for index in classes for member in chains[index]))


def count_ordinal_errors(matrix: MulticlassConfusionMatrix, ordinal_ranks: Sequence[int]) -> OrdinalErrors:
    """Count the errors in `matrix` by their distance and direction in `ordinal_ranks`."""
    has_prediction = matrix.predicted_labels < matrix.class_count
    ranks, weights = np.array(ordinal_ranks), matrix.weights[has_prediction]
    offsets = ranks[matrix.predicted_labels[has_prediction]] - ranks[matrix.true_labels[has_prediction]]
    return OrdinalErrors(
        adjacent_count=float(weights[abs(offsets) == 1].sum()),
        distant_count=float(weights[abs(offsets) > 1].sum()),
        too_high_count=float(weights[offsets > 0].sum()),
        too_low_count=float(weights[offsets < 0].sum()),
    )


def analyze_selective_classification(confidences: ScoreHistogram, goal: float | None) -> SelectiveClassification:
    """Return accuracy against coverage for `confidences`, whose positives are correct, and the point for `goal`."""
    case_count = confidences.total_counts.total
    indices = sorted({confidences.find_capacity_index(share * case_count) for share in _SAMPLE_COVERAGES} - {0})
    best_index = find_max_coverage_index(confidences, goal) if goal else _find_knee_index(confidences)
    return SelectiveClassification(
        sample_points=tuple(_build_coverage_point(confidences, index) for index in indices),
        curve=_compute_coverage_curve(confidences),
        best_point=_build_coverage_point(confidences, best_index) if best_index else None,
    )


def _find_knee_index(confidences: ScoreHistogram) -> int | None:
    (index, youden_index), totals = find_youden_index(confidences), confidences.total_counts
    errors = totals.compute_proportion("false_positive_rate")
    if youden_index < _MIN_YOUDEN_INDEX or errors is None or errors.effective_sample_size < _MIN_ERRORS_FOR_KNEE:
        return None
    return (
        index if _build_coverage_point(confidences, index).accuracy.is_above(totals.positives / totals.total) else None
    )


def _build_coverage_point(confidences: ScoreHistogram, index: int) -> CoveragePoint:
    counts = confidences.get_confusion_matrix(index)
    min_confidence = (
        0.0 if index == len(confidences) else find_shortest_decimal(*confidences.get_adjacent_scores(index))
    )
    accepted_count, accuracy = counts.predicted_positive_count, counts.estimate_metrics(["precision"])["precision"]
    return CoveragePoint(min_confidence, accepted_count, accepted_count / counts.total, counts.fp, accuracy)


def _compute_coverage_curve(confidences: ScoreHistogram) -> Curve:
    counts = confidences.coarsened.threshold_counts
    coverages = counts.predicted_positive_count / confidences.total_counts.total
    indices = np.unique(np.searchsorted(coverages, np.linspace(0.01, 1, 100)).clip(max=len(coverages) - 1))
    return Curve.from_arrays(coverages[indices], make_metric_objective("precision")(counts)[indices])
