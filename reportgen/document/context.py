"""What every section is given: the analysis, the documented message variables, and the layout of its task."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from reportgen.document.blocks import Block, Cell, Details, Section, Table
from reportgen.document.phrases import describe_undefined_reason
from reportgen.evaluation.result import AnyEvaluation, AnyModel, DataSummary, Finding, Metrics
from reportgen.i18n.formatter import MessageFormatter, MessageValue
from reportgen.i18n.numbers import format_decimal, format_percent
from reportgen.recommendation.result import Analysis, ReportingBasis
from reportgen.settings import Settings
from reportgen.stats.confusion_matrix import AccuracyCounts, BinaryConfusionMatrix
from reportgen.stats.intervals import Estimate


def build_estimate_variable(estimate: Estimate) -> dict[str, float | None]:
    """Return the value and the confidence interval of `estimate`, for use in a message."""
    return {"value": estimate.value, "low": estimate.low, "high": estimate.high}


def build_metrics_variable(metrics: Metrics) -> dict[str, MessageValue]:
    """Return the variable `metrics`: each estimate in `metrics`, by metric name."""
    return {name: build_estimate_variable(estimate) for name, estimate in metrics.items()}


def build_counts_variable(counts: BinaryConfusionMatrix) -> dict[str, float]:
    """Return the variable `counts`: the cells and margins of the confusion matrix `counts`."""
    return {
        "tp": counts.tp,
        "fp": counts.fp,
        "fn": counts.fn,
        "tn": counts.tn,
        "positives": counts.positives,
        "negatives": counts.negatives,
        "alerts": counts.predicted_positive_count,
        "total": counts.total,
    }


def build_answers_variable(counts: AccuracyCounts) -> dict[str, float]:
    """Return the variable `answers`: the correct and incorrect predictions in `counts`."""
    return {"right": counts.correct, "wrong": counts.incorrect, "total": counts.total}


def build_data_variable(data: DataSummary, messages: MessageFormatter) -> dict[str, MessageValue]:
    """Return the variable `data`, with the keys of `data` in the JSON result. `messages` names a pooled class."""
    provenance = data.provenance
    cluster = provenance.cluster
    return {
        "rows_read": provenance.rows_read,
        "rows_used": provenance.rows_used,
        "left_out": provenance.excluded_row_counts,
        "positive": data.positive_label,
        "class_counts": {
            describe_pooled_negative(data, messages) if label is None else label: case_count
            for label, case_count in data.class_counts.items()
        },
        "columns": provenance.columns,
        "checksum": data.checksum,
        "engine": provenance.engine,
        "cluster": {"column": cluster.column, "count": cluster.count} if cluster else None,
    }


def describe_pooled_negative(data: DataSummary, messages: MessageFormatter) -> str:
    """Return the label for all the classes of `data` other than the positive one."""
    return messages.format("common.not_positive", positive=data.positive_label)


@dataclass(frozen=True)
class FindingText:
    """The wording of a finding."""

    title: str
    body: str

    @property
    def text(self) -> str:
        """The title followed by the body."""
        return f"{self.title} {self.body}"


# Takes a finding, the evaluation that produced it, and a formatter that is bound to findings.toml.
type FindingDescriber = Callable[[Finding, AnyEvaluation, MessageFormatter], FindingText]


@dataclass(frozen=True)
class RecommendationText:
    """The wording of the recommendation.

    `setting` is the small print that states the threshold to use. `finding_code` identifies a finding that `text`
    already quotes, which the first screen then omits.
    """

    title: str
    text: str
    setting: str = ""
    finding_code: str | None = None


@dataclass(frozen=True)
class TaskBlocks:
    """A task's part of the first screen. `change_table` compares the current and the recommended results."""

    change_table: Table | None
    facts: Sequence[Block]


@dataclass(frozen=True)
class ReportContext:
    """An analysis, with the formatter for its messages and the task's finding describers, by finding code."""

    analysis: Analysis
    messages: MessageFormatter
    finding_describers: Mapping[str, FindingDescriber]

    @property
    def settings(self) -> Settings:
        return self.messages.settings

    @property
    def basis(self) -> ReportingBasis[Any]:
        return self.analysis.basis

    @property
    def evaluation(self) -> AnyEvaluation:
        """The evaluation of the rows that the sections describe."""
        return self.basis.evaluation

    @property
    def model(self) -> AnyModel:
        """The model that the sections describe."""
        return self.basis.model

    def get_task_variables(self) -> dict[str, MessageValue]:
        """Return the message variables that only one task has. Subclasses override this."""
        return {}

    @cached_property
    def _variables(self) -> dict[str, MessageValue]:
        return {
            "model_name": self.model.name,
            "metrics": build_metrics_variable(self.model.metrics),
            "data": build_data_variable(self.evaluation.data, self.messages),
            **self.get_task_variables(),
        }

    def bind_messages(self, namespace: str, /, **values: MessageValue) -> MessageFormatter:
        """Return a formatter for `namespace`, with `values` and the variables of the model and the data bound."""
        return self.messages.bind_namespace(namespace, **self._variables | values)

    def build_percent_cell(self, estimate: Estimate, tone: str = "") -> Cell:
        """Build a cell that shows `estimate` as a percentage, above its confidence interval."""
        if estimate.value is None:
            return Cell(self.messages.format("common.undefined"))
        interval = self.messages.format("common.range", estimate=build_estimate_variable(estimate))
        return Cell(format_percent(estimate.value), interval, tone)

    def build_decimal_cell(self, estimate: Estimate) -> Cell:
        """Build a cell that shows `estimate` as a decimal above its confidence interval, or why it is undefined."""
        if estimate.value is None:
            reason = describe_undefined_reason(estimate.reason, self.messages)
            return Cell(self.messages.format("common.undefined"), reason)
        interval = self.messages.format("common.decimal_range", estimate=build_estimate_variable(estimate))
        return Cell(format_decimal(estimate.value, estimate.low, estimate.high), interval)

    def build_details(self, *blocks: Block | None) -> Details:
        """Collapse `blocks`, skipping None, as the body of a technical section."""
        return Details(self.messages.format("common.show"), tuple(filter(None, blocks)))

    def build_numbers_details(self, *blocks: Block) -> Details:
        """Collapse `blocks` as the supporting numbers of a section."""
        return Details(self.messages.format("common.numbers"), blocks)


@dataclass(frozen=True)
class Layout[TaskContext: ReportContext]:
    """The functions that write a task's part of a report.

    `section_builders` are keyed by the names that --sections accepts, in their default order. A builder returns None
    if its section does not apply. `finding_describers` are keyed by finding code.
    """

    context_class: type[TaskContext]
    describe_scope: Callable[[TaskContext], str]
    describe_verdict: Callable[[TaskContext], str]
    describe_recommendation: Callable[[TaskContext], RecommendationText]
    build_task_blocks: Callable[[TaskContext], TaskBlocks]
    section_builders: Mapping[str, Callable[[TaskContext], Section | None]]
    finding_describers: Mapping[str, FindingDescriber]

    def create_context(self, analysis: Analysis) -> TaskContext:
        """Create the context that this layout's functions take for `analysis`."""
        return self.context_class(analysis, create_message_formatter(analysis), self.finding_describers)


def create_message_formatter(analysis: Analysis) -> MessageFormatter:
    """Create a formatter with the nouns of `analysis`, and a distinct display name for each user-supplied name."""
    evaluation = analysis.evaluation
    messages = MessageFormatter(
        analysis.settings, evaluation.class_labels, evaluation.data.positive_label, evaluation.user_names
    )
    if analysis.examples:
        messages = messages.register_names(list(analysis.examples[0].cells))
    if search := analysis.slice_search:
        values = [condition.value or "" for error_slice in search.slices for condition in error_slice.conditions]
        messages = messages.register_names([*search.searched_columns, *values])
    return messages


def create_section(anchor: str, messages: MessageFormatter, answer: str, blocks: Iterable[Block | None]) -> Section:
    """Create the section `anchor` from `blocks`, skipping None. Its question is the one in `messages`' namespace."""
    return Section(anchor, messages.format("question"), answer, tuple(filter(None, blocks)))
