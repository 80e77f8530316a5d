"""One run as it is stored, and its directory. This is users' data: docs/scheduling.md fixes the format."""

import hashlib
import json
import math
from collections.abc import Callable, Mapping
from datetime import date, datetime
from pathlib import Path
from typing import Annotated, Any, Protocol, Self

import numpy as np
from msgspec import Meta, Struct, field

from reportgen.errors import OptionError
from reportgen.evaluation.result import AnyEvaluation, AnyModel, Metrics, MetricSet
from reportgen.filesystem import LoadFailure, is_query_file, load_record, save_record
from reportgen.history.result import SetupChange
from reportgen.history.row_fingerprints import RowFingerprints
from reportgen.settings import Settings
from reportgen.stats.confusion_matrix import AccuracyCounts, BinaryConfusionMatrix, ConfusionCounts, to_confusion_tuple
from reportgen.stats.curves import QUANTILE_LEVELS, PredictionDistribution
from reportgen.stats.intervals import Estimate

FORMAT_VERSION = 1

type Outcomes = BinaryConfusionMatrix | AccuracyCounts
_NonNegativeFloat = Annotated[float, Meta(ge=0)]
_PositiveFloat = Annotated[float, Meta(gt=0)]


class HistoryTask(Protocol):
    """The task-specific operations that the history needs. `tasks.definition.TaskDefinition` implements them."""

    @property
    def metric_set(self) -> MetricSet:
        """All the metrics on which runs of this task can be compared."""

    @property
    def count_outcomes(self) -> Callable[..., list[Any]]:
        """(model, predictions, keys) -> the model's outcomes for each combination of group keys."""

    @property
    def restore_outcomes(self) -> Callable[[ConfusionCounts, float, float], Any]:
        """(confusion_counts, positive_weight, negative_weight) -> outcomes."""

    @property
    def get_case_weights(self) -> Callable[[Any], tuple[float, float]]:
        """(outcomes) -> the weight of one independent positive case, and of one negative case."""

    @property
    def get_threshold_range(self) -> Callable[[AnyModel], tuple[float | None, float | None]]:
        """(model) -> the range of thresholds that give the model's decisions."""


class RunSetup(Struct, frozen=True):
    """The configuration that must match for two runs to be comparable. Site records store it too."""

    task_name: str = field(name="task")
    positive_label: str | None = field(name="positive")
    lower_is_positive: bool = field(name="lower_is_positive")
    # Every threshold in this range gives the run's decisions. None is unbounded.
    threshold_range: tuple[float | None, float | None] = field(name="cutoff")
    # The hash of the --where rules.
    filter_hash: str = field(name="rows")
    # Empty unless the options or the data name the model.
    model_name: str = field(name="model", default="")

    @classmethod
    def from_evaluation(cls, evaluation: AnyEvaluation, settings: Settings, task: HistoryTask) -> Self:
        """Return the setup of the champion model of `evaluation`."""
        rules = sorted("".join(rule.casefold().split()) for rule in settings.where)
        is_model_named = settings.score or settings.predicted or len(evaluation.models) > 1
        return cls(
            task_name=evaluation.task_name,
            positive_label=evaluation.data.positive_label,
            lower_is_positive=settings.lower_is_positive,
            threshold_range=task.get_threshold_range(evaluation.champion),
            filter_hash=hashlib.sha256(repr(rules).encode()).hexdigest()[:12] if rules else "",
            model_name=evaluation.champion.name if is_model_named else "",
        )

    def find_change(self, previous: RunSetup) -> SetupChange | None:
        """Return what has changed since `previous`, or None if the two runs are comparable."""
        is_same_label = (self.positive_label or "").casefold() == (previous.positive_label or "").casefold()
        if self.task_name != previous.task_name or not is_same_label:
            return "positive"
        if self.model_name and previous.model_name and self.model_name.casefold() != previous.model_name.casefold():
            return "model"
        ranges = self.threshold_range, previous.threshold_range
        lower_bound = max(-math.inf if bound is None else bound for bound, _ in ranges)
        upper_bound = min(math.inf if bound is None else bound for _, bound in ranges)
        if lower_bound > upper_bound or self.lower_is_positive != previous.lower_is_positive:
            return "cutoff"
        return "rows" if self.filter_hash != previous.filter_hash else None


class StoredCounts(Struct):
    """Confusion counts. For a multiclass task, `tp` counts the correct predictions and `fn` the incorrect ones."""

    tp: _NonNegativeFloat = field(name="tp")
    fp: _NonNegativeFloat = field(name="fp")
    fn: _NonNegativeFloat = field(name="fn")
    tn: _NonNegativeFloat = field(name="tn")
    # The weight of one independent case of each class, including the design effect.
    positive_weight: _PositiveFloat = field(name="positive_unit", default=1.0)
    negative_weight: _PositiveFloat = field(name="negative_unit", default=1.0)

    def __post_init__(self) -> None:
        if not self.total:
            raise ValueError("tp, fp, fn and tn are all 0")

    @classmethod
    def from_outcomes(cls, outcomes: Outcomes, task: HistoryTask) -> Self:
        """Return the stored form of `outcomes`."""
        return cls(*outcomes.to_confusion_counts(), *task.get_case_weights(outcomes))

    def to_outcomes(self, task: HistoryTask) -> Outcomes:
        """Return these counts as the outcomes type of `task`."""
        outcomes: Outcomes = task.restore_outcomes(self.confusion_counts, self.positive_weight, self.negative_weight)
        return outcomes

    @property
    def confusion_counts(self) -> ConfusionCounts:
        """The tuple (tp, fp, fn, tn)."""
        return self.tp, self.fp, self.fn, self.tn

    @property
    def total(self) -> float:
        """The sum of the four counts."""
        return sum(self.confusion_counts)

    def add_counts(self, other: StoredCounts) -> StoredCounts:
        """Return these counts plus `other`, with these weights."""
        sums = to_confusion_tuple(np.add(self.confusion_counts, other.confusion_counts))
        return StoredCounts(*sums, self.positive_weight, self.negative_weight)

    def subtract_counts(self, other: StoredCounts) -> StoredCounts | None:
        """Return these counts minus `other`, or None if any difference is negative or all are 0."""
        differences = to_confusion_tuple(np.subtract(self.confusion_counts, other.confusion_counts).round(6))
        if min(differences) >= 0 and max(differences) > 0:
            return StoredCounts(*differences, self.positive_weight, self.negative_weight)
        return None


class StoredEstimate(Struct):
    """A metric's value and 95% confidence interval."""

    value: float = field(name="value")
    lower_bound: float = field(name="low")
    upper_bound: float = field(name="high")


class StoredDistribution(Struct):
    """A PredictionDistribution, stored for drift detection."""

    case_count: _PositiveFloat = field(name="cases")
    positive_rate: float | None = field(name="flagged")
    quantiles: tuple[float, ...] = field(name="quantiles")

    def __post_init__(self) -> None:
        if len(self.quantiles) not in (0, len(QUANTILE_LEVELS)):
            raise ValueError(f"expected 0 or {len(QUANTILE_LEVELS)} quantiles, not {len(self.quantiles)}")

    @classmethod
    def from_distribution(cls, distribution: PredictionDistribution) -> Self:
        """Return `distribution` with its quantiles rounded to 6 significant digits."""
        quantiles = tuple(float(f"{quantile:.6g}") for quantile in distribution.quantiles)
        return cls(distribution.case_count, distribution.positive_rate, quantiles)


# The first and the last of some consecutive days.
type DateRange = tuple[date, date]


class InputSignature(Struct, omit_defaults=True):
    """A summary of a run's input, by which the next run determines which of its cases are new."""

    # The counts of each date range, by its last day.
    recent_day_counts: dict[date, StoredCounts] = field(name="last_days")
    row_fingerprints: RowFingerprints | None = field(name="rows")
    # Stored only if the rows have no fingerprints.
    file_hashes: list[str] = field(name="files")
    # The first day of each date range that is longer than one day, by its last day.
    first_days: dict[date, date] = field(name="first_days", default_factory=dict)

    @property
    def counts_by_range(self) -> dict[DateRange, StoredCounts]:
        """The counts of each recent date range."""
        return {(self.first_days.get(day, day), day): counts for day, counts in self.recent_day_counts.items()}


class HistoryEntry(Struct, omit_defaults=True):
    """The champion model's results in one run."""

    format_version: int = field(name="format")
    recorded_at: Annotated[datetime, Meta(tz=True)] = field(name="recorded")
    sequence_number: int = field(name="sequence")
    fingerprint: str = field(name="fingerprint")
    setup: RunSetup = field(name="setup")
    counts: StoredCounts = field(name="counts")
    metrics: dict[str, StoredEstimate] = field(name="metrics")
    # The counts of the new cases, if the input also held cases of earlier runs.
    new_counts: StoredCounts | None = field(name="new", default=None)
    # Whether it held cases of earlier runs that could not be separated from the new ones.
    has_unresolved_overlap: bool = field(name="overlaps", default=False)
    # Whether the input is a corrected version of the previous run's.
    replaces_previous: bool = field(name="replaces_last", default=False)
    distribution: StoredDistribution | None = field(name="outputs", default=None)
    # Entries of release 1.0 have none.
    signature: InputSignature | None = field(name="marks", default=None)
    # With `has_unresolved_overlap`: `counts` minus the retained proportion of the previous run's, if that is known.
    estimated_new_counts: StoredCounts | None = field(name="estimated_new", default=None)
    # The hash of the input's path, by which a renamed report finds its earlier runs.
    source_hash: str | None = field(name="source", default=None)
    # The name of the sibling directory with the runs before this one.
    predecessor_name: Annotated[str, Meta(pattern=r"^[^/\x00]+$")] | None = field(name="continues", default=None)

    @classmethod
    def from_evaluation(
        cls,
        evaluation: AnyEvaluation,
        settings: Settings,
        task: HistoryTask,
        recorded_at: datetime,
    ) -> Self:
        """Return the entry for `evaluation`, as a first run, without the optional fields."""
        setup = RunSetup.from_evaluation(evaluation, settings, task)
        counts = StoredCounts.from_outcomes(evaluation.champion.outcomes, task)
        metrics = {
            name: StoredEstimate(estimate.value, estimate.low, estimate.high)
            for name, estimate in evaluation.champion.metrics.items()
            if estimate.value is not None and estimate.low is not None and estimate.high is not None
        }
        fingerprint = _compute_entry_fingerprint(evaluation, setup, counts)
        return cls(FORMAT_VERSION, recorded_at, 1, fingerprint, setup, counts, metrics)

    @property
    def prediction_distribution(self) -> PredictionDistribution | None:
        """The distribution of the predictions for the run's new cases, if it was stored."""
        stored = self.distribution
        return PredictionDistribution(stored.case_count, stored.positive_rate, stored.quantiles) if stored else None

    def get_outcomes(self, tasks: Mapping[str, HistoryTask]) -> Outcomes:
        """Return the outcomes of the run's new cases, as the type of its task in the registry `tasks`."""
        return (self.new_counts or self.counts).to_outcomes(tasks[self.setup.task_name])

    def estimate_metrics(self, tasks: Mapping[str, HistoryTask]) -> Metrics:
        """Return the metrics of the run's new cases, for its task in the registry `tasks`."""
        if self.new_counts:
            compared_metrics = tasks[self.setup.task_name].metric_set.compared
            return self.get_outcomes(tasks).estimate_metrics(name for name in compared_metrics if name in self.metrics)
        return {
            name: Estimate(stored.value, stored.lower_bound, stored.upper_bound)
            for name, stored in self.metrics.items()
        }


def _compute_entry_fingerprint(evaluation: AnyEvaluation, setup: RunSetup, counts: StoredCounts) -> str:
    """Return the hash that identifies a repeated run. It is stored, so the hashed text must not change."""
    # A query has no stable checksum, since a database may return the same rows in another order.
    checksum = None if is_query_file(evaluation.data.provenance.source or "") else evaluation.data.checksum
    setup_values = {
        "task": setup.task_name,
        "positive": setup.positive_label,
        "lower_is_positive": setup.lower_is_positive,
        "cutoff": setup.threshold_range,
        "rows": setup.filter_hash,
    }
    # The results identify an input that has no checksum, such as a data frame.
    results = [
        f"{value or 0:.9g}" for value in (*counts.confusion_counts, evaluation.champion.metrics["roc_auc"].value)
    ]
    return hashlib.sha256(json.dumps([checksum, setup_values, results]).encode()).hexdigest()[:20]


def load_entries(directory: Path) -> tuple[list[HistoryEntry], dict[str, LoadFailure]]:
    """Return the entries in `directory`, oldest first, and the cause of failure for each unreadable file."""
    if directory.exists() and not directory.is_dir():
        raise OptionError(f"--history must be a directory, but {directory} is a file.")
    entries_by_fingerprint: dict[str, HistoryEntry] = {}
    skipped_files: dict[str, LoadFailure] = {}
    for path in sorted(directory.glob("run-*.json")):
        record = load_record(path, HistoryEntry, FORMAT_VERSION)
        if isinstance(record, HistoryEntry):
            entries_by_fingerprint[record.fingerprint] = record
        else:
            skipped_files[path.name] = record
    entries = sorted(entries_by_fingerprint.values(), key=lambda entry: (entry.recorded_at, entry.sequence_number))
    # Sequence numbers do not depend on the clock, but they repeat if two directories were merged.
    if len({entry.sequence_number for entry in entries}) == len(entries):
        entries.sort(key=lambda entry: entry.sequence_number)
    return entries, skipped_files


def save_entry(directory: Path, entry: HistoryEntry) -> None:
    """Write `entry` to a new file in `directory`. No existing file is overwritten."""
    # Concurrent identical runs have the same fingerprint, and so write one file.
    path = directory / f"run-{entry.fingerprint}.json"
    while path.exists():
        path = path.with_stem(path.stem + "-again")
    save_record(path, entry)
