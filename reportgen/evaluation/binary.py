"""Evaluating binary classifiers."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from reportgen.aggregation.binary import BinaryAggregator, DecisionRule
from reportgen.aggregation.grouping import GroupKey
from reportgen.evaluation import binary_metrics
from reportgen.evaluation.binary_metrics import analyze_scores, compute_cost_curve, compute_decision_curve
from reportgen.evaluation.binary_result import (
    ALERTS_ONLY_METRIC_SET,
    BINARY_METRIC_SET,
    BinaryDetail,
    BinaryEvaluation,
    BinaryModel,
    OperatingPoint,
    OperatingQuality,
    ThresholdSource,
    VerificationBias,
)
from reportgen.evaluation.breakdowns import BreakdownSpec, compute_breakdowns
from reportgen.evaluation.findings import check_binary_model
from reportgen.evaluation.model_comparison import compare_models, summarize_folds
from reportgen.evaluation.operating_curve import GOALS, OperatingCurve, ThresholdedModel, apply_current_threshold
from reportgen.evaluation.population import Population, PopulationKind
from reportgen.evaluation.requirements import add_implied_goals, check_requirement, mark_unchecked, require_sample_size
from reportgen.evaluation.result import (
    Evaluation,
    FoldResults,
    Metrics,
    MetricSet,
    ModelEvaluation,
    PairedComparison,
    Requirement,
    Skill,
    UncheckedCause,
)
from reportgen.evaluation.scope import EvaluationScope
from reportgen.evaluation.skill import MIN_CASE_COUNT, classify_skill, get_minority_effective_size
from reportgen.evaluation.verification_bias import detect_verification_bias
from reportgen.ingestion.predictions import Predictions
from reportgen.ingestion.task_plan import BinaryTask
from reportgen.settings import Settings
from reportgen.stats.calibration import count_certain_errors
from reportgen.stats.confusion_matrix import BinaryConfusionMatrix
from reportgen.stats.costs import CostModel
from reportgen.stats.intervals import Estimate
from reportgen.stats.metrics import BINARY_METRICS, METRICS
from reportgen.stats.ranking import estimate_roc_auc

_BREAKDOWN_METRICS = (*BINARY_METRIC_SET.descriptive, *BINARY_METRIC_SET.compared, "accuracy", "f1")
_PROJECTED_METRICS = (*binary_metrics.COUNT_METRICS, "flagged_share")


class BinaryEvaluator:
    """Evaluates the models in `scope`, and keeps their aggregates for the threshold search.

    `operating_curves` is empty if only predicted positives were verified, since no other threshold can be evaluated.
    """

    def __init__(self, scope: EvaluationScope, settings: Settings, requirements: Sequence[Requirement]) -> None:
        self.aggregator, self.user_settings = create_binary_aggregator(scope.predictions), settings
        self._scope, self._requirements = scope, requirements
        self.operating_curves: list[OperatingCurve] = []
        model_count, has_label_delay = len(self.aggregator.task.models), scope.missing_label_surge is not None
        models = [apply_current_threshold(self.aggregator, index, settings) for index in range(model_count)]
        biases = [detect_verification_bias(self.aggregator, model, settings, has_label_delay) for model in models]
        if any(biases):
            verified_models = [bias or (model, None) for model, bias in zip(models, biases, strict=True)]
            self.evaluation = self._evaluate_alerts_only(verified_models)
        else:
            self.operating_curves = self._build_operating_curves(models)
            self.evaluation = self._evaluate_fully_labeled(models)

    def _build_operating_curves(self, models: Sequence[ThresholdedModel]) -> list[OperatingCurve]:
        champion, scope, settings = models[0], self._scope, self.user_settings
        if champion.score_histogram:
            settings = add_implied_goals(settings, self._requirements, champion.counts)
        population = Population.from_counts(champion.counts, scope.arrival_rate, settings, scope.scale_factor)
        cost_model = None
        if settings.has_costs:
            cost_model = CostModel(
                false_negative_cost=settings.cost_miss or 0.0,
                false_positive_cost=settings.cost_false_alarm or 0.0,
                action_cost=settings.cost_action or 0.0,
                success_rate=settings.success_rate or 1.0,
                max_amount=self.aggregator.max_amount,
            )
        return [OperatingCurve(model, settings, population, cost_model) for model in models]

    def _evaluate_fully_labeled(self, models: Sequence[ThresholdedModel]) -> BinaryEvaluation:
        results = tuple(map(self.evaluate_model, self.operating_curves))
        comparisons = compare_models(results, self.aggregator.aggregate_pairs([model.rule for model in models]))
        settings, population = self.operating_curves[0].settings, self.operating_curves[0].population
        folds = self.evaluate_folds(models)
        return self._build_evaluation(results, settings, BINARY_METRIC_SET, population, comparisons, folds)

    def evaluate_model(self, operating_curve: OperatingCurve) -> BinaryModel:
        """Return the results of the model of `operating_curve` at its current point."""
        model, beta, point = operating_curve.model, operating_curve.settings.beta, operating_curve.current_point
        counts, histogram, scale = model.counts, model.score_histogram, model.scale
        has_imputed_scores = self._scope.predictions.provenance.missing_as_wrong_count > 0
        metrics, calibration = binary_metrics.estimate_binary_metrics(model, beta, has_imputed_scores)
        skill = classify_skill(metrics, 0.5, get_minority_effective_size(counts) < MIN_CASE_COUNT)
        is_projected = operating_curve.population.kind is not PopulationKind.TEST
        is_tuned = model.source is ThresholdSource.TUNED
        detail = BinaryDetail(
            quality=binary_metrics.classify_operating_quality(skill, counts, metrics),
            operating_point=point,
            threshold_source=model.source,
            threshold_range=model.threshold_range,
            goal_points=operating_curve.goal_points,
            baselines=binary_metrics.compute_baseline_metrics(point.projected_counts, beta),
            unreachable_goals=operating_curve.find_unreachable_goals(),
            certain_error_count=(
                count_certain_errors(histogram, scale.probability_offset) if histogram and scale.is_probability else 0.0
            ),
            metrics_at_prevalence=(
                point.projected_counts.estimate_metrics(_PROJECTED_METRICS, beta) if is_projected else None
            ),
            cost_curve=compute_cost_curve(operating_curve),
            scores=analyze_scores(operating_curve),
            optimism_corrected=binary_metrics.correct_tuning_optimism(operating_curve) if is_tuned else None,
            calibration=calibration,
            decision_curve=compute_decision_curve(histogram, scale) if histogram and calibration else None,
        )
        score_metrics = partial(binary_metrics.estimate_group_score_metrics, self.aggregator, model, bool(calibration))
        spec = BreakdownSpec(
            model_index=model.rule.model_index,
            decision_rule=model.rule,
            count_outcomes=partial(count_confusion_matrices, self.aggregator, model.rule),
            metric_names=_BREAKDOWN_METRICS,
            metric_set=BINARY_METRIC_SET,
            compute_score_metrics=score_metrics if histogram else None,
            has_flipped_scores=self.user_settings.lower_is_positive,
        )
        breakdowns, plan = compute_breakdowns(self._scope, spec), self.aggregator.task.models[spec.model_index]
        result = ModelEvaluation(
            name=plan.name,
            index=spec.model_index,
            columns=dict(plan.source_columns),
            decision_rule=model.rule,
            outcomes=counts,
            metrics=metrics,
            skill=skill,
            breakdowns=breakdowns,
            detail=detail,
        )
        if not self._requirements:
            return result
        if is_projected:
            projected = replace(
                model,
                label_histogram=operating_curve.projected_labels,
                score_histogram=operating_curve.projected_scores,
            )
            metrics = binary_metrics.estimate_binary_metrics(projected, beta, has_imputed_scores)[0]
        return replace(result, requirements=self._check_requirements(result, metrics))

    def _check_requirements(self, model: BinaryModel, metrics: Metrics) -> tuple[Requirement, ...]:
        """Check each requirement on `metrics`. A pass needs enough cases, and labels that can show a miss."""
        may_be_unverified = any(
            finding.code == "no-misses" for finding in check_binary_model(model, self.user_settings)
        )
        results = []
        for requirement in self._requirements:
            result, metric = check_requirement(requirement, metrics), METRICS[requirement.metric]
            if result.met:
                proportion = model.outcomes.compute_proportion(metric.name) if metric.is_proportion else None
                sample_size = (
                    proportion.effective_sample_size if proportion else get_minority_effective_size(model.outcomes)
                )
                result = require_sample_size(result, sample_size)
            if result.met and may_be_unverified and metric.name not in ALERTS_ONLY_METRIC_SET.compared:
                result = mark_unchecked(result, UncheckedCause.UNVERIFIED_NEGATIVES)
            results.append(result)
        return tuple(results)

    def evaluate_folds(self, models: Sequence[ThresholdedModel]) -> FoldResults | None:
        """Return the results of `models` in each cross-validation fold, or None if the rows have no folds."""
        fold_column, keys = self._scope.fold_column, self._scope.fold_keys
        if fold_column is None:
            return None
        fold_values = {}
        for plan, model in zip(self.aggregator.task.models, models, strict=True):
            folds = [counts for counts in count_confusion_matrices(self.aggregator, model.rule, keys) if counts.total]
            metric_names = (*BINARY_METRIC_SET.compared, "accuracy")
            values = {name: [counts.compute_metric(name) for counts in folds] for name in metric_names}
            if model.score_histogram:
                histograms = filter(None, self.aggregator.aggregate_scores_by_keys(keys, model.rule.model_index))
                values["roc_auc"] = [estimate_roc_auc(histogram).value for histogram in histograms]
            fold_values[plan.name] = values
        return summarize_folds(fold_column, fold_values)

    def _evaluate_alerts_only(
        self, models: Sequence[tuple[ThresholdedModel, VerificationBias | None]]
    ) -> BinaryEvaluation:
        results = tuple(self._evaluate_precision_only(model, bias) for model, bias in models)
        population = Population(PopulationKind.TEST, results[0].outcomes.total, None)
        return self._build_evaluation(results, self.user_settings, ALERTS_ONLY_METRIC_SET, population)

    def _evaluate_precision_only(self, model: ThresholdedModel, bias: VerificationBias | None) -> BinaryModel:
        """Return the precision of `model`. Without `bias`, its alerts were not those verified, so it has none."""
        counts, index, metric_names = model.counts, model.rule.model_index, ("precision",) if bias else ()
        metrics = dict.fromkeys(BINARY_METRICS, Estimate.make_undefined("unchecked"))
        metrics |= counts.estimate_metrics(metric_names)
        detail = BinaryDetail(
            quality=OperatingQuality.UNVERIFIED,
            operating_point=OperatingPoint(model.threshold, counts, counts),
            threshold_source=model.source,
            threshold_range=model.threshold_range,
            goal_points=dict.fromkeys(GOALS),
            verification_bias=bias,
        )
        spec = BreakdownSpec(
            model_index=index,
            decision_rule=model.rule,
            count_outcomes=partial(count_confusion_matrices, self.aggregator, model.rule),
            metric_names=metric_names,
            metric_set=MetricSet(metric_names),
            has_flipped_scores=self.user_settings.lower_is_positive,
        )
        plan = self.aggregator.task.models[index]
        result = ModelEvaluation(
            name=plan.name,
            index=index,
            columns=dict(plan.source_columns),
            decision_rule=model.rule,
            outcomes=counts,
            metrics=metrics,
            skill=Skill.UNDETERMINED,
            breakdowns=compute_breakdowns(self._scope, spec),
            detail=detail,
        )
        return replace(result, requirements=self._check_requirements(result, metrics))

    def _build_evaluation(
        self,
        models: tuple[BinaryModel, ...],
        settings: Settings,
        metric_set: MetricSet,
        population: Population,
        comparisons: tuple[PairedComparison, ...] = (),
        folds: FoldResults | None = None,
    ) -> BinaryEvaluation:
        task, counts = self.aggregator.task, models[0].outcomes
        negative_labels = [label for label in task.classes if label != task.positive]
        negative_label = negative_labels[0] if len(negative_labels) == 1 else None
        class_counts = {task.positive: counts.positives, negative_label: counts.negatives}
        return Evaluation(
            task_name=task.name,
            settings=settings,
            metric_set=metric_set,
            data=self._scope.summarize_data(models[0], class_counts),
            population=population,
            models=models,
            comparisons=comparisons,
            folds=folds,
            class_labels=task.classes,
            user_names=self._scope.user_names,
        )


def create_binary_aggregator(predictions: Predictions) -> BinaryAggregator:
    """Return an aggregator for `predictions`, whose task must be binary."""
    assert isinstance(predictions.task, BinaryTask)
    return BinaryAggregator(predictions, predictions.task)


def count_confusion_matrices(
    aggregator: BinaryAggregator, rule: DecisionRule, keys: Sequence[GroupKey]
) -> list[BinaryConfusionMatrix]:
    """Return the confusion matrix of `rule` for each combination of `keys`."""
    histograms = aggregator.aggregate_by_keys(keys, rule)
    return [histograms[index].get_confusion_matrix(1) for index in range(len(histograms))]
