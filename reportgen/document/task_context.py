"""The report context of each task, which narrows `ReportContext` to that task's result types."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import override

from reportgen.document.context import ReportContext, build_answers_variable, build_counts_variable
from reportgen.evaluation.binary_result import BinaryDetail, BinaryEvaluation, BinaryModel, OperatingPoint
from reportgen.evaluation.multiclass_result import MulticlassDetail, MulticlassEvaluation, MulticlassModel
from reportgen.evaluation.population import Population, PopulationKind
from reportgen.evaluation.result import Metrics
from reportgen.i18n.formatter import MessageValue
from reportgen.recommendation.result import BinaryProposal, MulticlassProposal, Reason, ReportingBasis
from reportgen.settings import DAYS_PER_UNIT
from reportgen.stats.confusion_matrix import BinaryConfusionMatrix
from reportgen.stats.costs import CostBreakdown

# The variants of common.basis and common.span.
POPULATION_VARIANTS = {
    PopulationKind.TEST: "test",
    PopulationKind.DEPLOYMENT: "real_life",
    PopulationKind.MONTH: "month",
}
# Rounding would distort smaller counts per time unit.
_MIN_ALERTS_PER_TIME_UNIT, _MIN_POSITIVES_PER_TIME_UNIT = 2, 5


@dataclass(frozen=True)
class ReportingSpan:
    """A time unit or a number of cases, as a `label` in a sentence and as a table's `heading`."""

    # Converts a figure for the population to one for this span.
    scale_factor: float
    label: str
    heading: str

    def scale_point(self, point: OperatingPoint) -> OperatingPoint:
        """Return `point` with its projected counts and cost for this span."""
        factor, cost = self.scale_factor, point.projected_cost
        return replace(
            point,
            projected_counts=point.projected_counts.scale_classes(factor, factor),
            projected_cost=cost and CostBreakdown(cost.positive_loss * factor, cost.alert_cost * factor),
        )


@dataclass(frozen=True)
class BinaryContext(ReportContext):
    """The context of a report on a binary classifier."""

    @property
    @override
    def basis(self) -> ReportingBasis[BinaryProposal]:
        return self.analysis.basis

    @property
    @override
    def evaluation(self) -> BinaryEvaluation:
        return super().evaluation

    @property
    @override
    def model(self) -> BinaryModel:
        return super().model

    @property
    def detail(self) -> BinaryDetail:
        return self.model.detail

    @property
    def proposal(self) -> BinaryProposal:
        return self.basis.proposal

    @property
    def proposes_change(self) -> bool:
        """Whether the proposal is another model or another threshold."""
        return self.basis.reason in (Reason.BETTER_MODEL, Reason.BETTER_THRESHOLD)

    @property
    def counts(self) -> BinaryConfusionMatrix:
        """The reported model's counts on the evaluated rows."""
        return self.model.outcomes

    @property
    def base_rate(self) -> float:
        return self.counts.positives / self.counts.total

    @property
    def ranks_above_chance(self) -> bool:
        """Whether the confidence interval of ROC AUC lies above 0.5."""
        return self.model.metrics["roc_auc"].is_above(0.5)

    @property
    def population(self) -> Population:
        return self.basis.population

    @property
    def population_label(self) -> str:
        """The heading that says which cases the projected counts refer to, such as "In this test"."""
        return self.messages.format("common.basis", self._population_variant, cases=self.population.case_count)

    @property
    def _population_variant(self) -> str:
        if self.population.kind is PopulationKind.TEST and self.population.positive_scale_factor != 1:
            return "scaled"
        return POPULATION_VARIANTS[self.population.kind]

    @cached_property
    def span(self) -> ReportingSpan:
        """The one span of the recommendation, its table, the costs and the explorers.

        It is the time unit of --capacity or a month, unless no arrival rate is known or a count would be too small.
        """
        population, capacity, messages = self.population, self.settings.capacity, self.messages
        time_unit = (capacity and capacity.unit) or ("month" if population.month_count else None)
        if time_unit and population.day_count:
            factor = DAYS_PER_UNIT[time_unit] / population.day_count
            current, proposed = (
                self.proposal.current_point.projected_counts,
                self.proposal.proposed_point.projected_counts,
            )
            counts = [current.predicted_positive_count, proposed.predicted_positive_count]
            if self.proposes_change and not self.settings.has_costs:
                counts += [proposed.tp - current.tp, proposed.fp - current.fp]
            if current.positives * factor >= _MIN_POSITIVES_PER_TIME_UNIT and all(
                abs(count) * factor >= _MIN_ALERTS_PER_TIME_UNIT for count in counts if count
            ):
                label, heading = (messages.format(key, time_unit) for key in ("common.span", "common.typical"))
                return ReportingSpan(factor, label, heading)
        label = messages.format("common.span", self._population_variant, cases=population.case_count)
        return ReportingSpan(1, label, self.population_label)

    @property
    def projected_counts(self) -> BinaryConfusionMatrix:
        """The reported model's counts, scaled to the population."""
        return self.detail.operating_point.projected_counts

    @property
    def projected_metrics(self) -> Metrics:
        """The reported model's metrics, with those that depend on prevalence computed for the population."""
        return self.model.metrics | (self.detail.metrics_at_prevalence or {})

    @override
    def get_task_variables(self) -> dict[str, MessageValue]:
        return {"counts": build_counts_variable(self.counts), "base_rate": self.base_rate}


@dataclass(frozen=True)
class MulticlassContext(ReportContext):
    """The context of a report on a multiclass classifier."""

    @property
    @override
    def basis(self) -> ReportingBasis[MulticlassProposal]:
        return self.analysis.basis

    @property
    @override
    def evaluation(self) -> MulticlassEvaluation:
        return super().evaluation

    @property
    @override
    def model(self) -> MulticlassModel:
        return super().model

    @property
    def detail(self) -> MulticlassDetail:
        return self.model.detail

    @property
    def proposal(self) -> MulticlassProposal:
        return self.basis.proposal

    def get_predicted_name(self, predicted_label: str | None) -> str:
        """Return `predicted_label`, or the placeholder for a missing prediction if it is None."""
        return self.messages.format("common.no_answer") if predicted_label is None else predicted_label

    @override
    def get_task_variables(self) -> dict[str, MessageValue]:
        return {"answers": build_answers_variable(self.model.outcomes)}
