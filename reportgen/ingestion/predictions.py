"""`Predictions`, the output of ingestion: rows in a fixed schema, with their provenance."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import narwhals as nw

from reportgen.ingestion.calendar import Calendar
from reportgen.ingestion.plan import FoldPlan, Grouping, InputNotes, SliceFeature
from reportgen.ingestion.schema import DAY
from reportgen.ingestion.tables.engine import Engine
from reportgen.ingestion.tables.frames import Frame
from reportgen.ingestion.task_plan import Task


@dataclass(frozen=True)
class ClusterSummary:
    """The name of the cluster id column, and the number of clusters."""

    column: str
    count: int


@dataclass(frozen=True)
class Provenance:
    """The source of the data, and the number of rows that were used or excluded."""

    source: str | None
    engine: str
    # The input column for each role that all models share.
    columns: dict[str, str]
    rows_read: int
    rows_used: int
    notes: InputNotes
    rows_filtered: int = 0
    # The non-zero counts, by reason: no_partner, no_truth, no_prediction, not_in_every_model or duplicate.
    excluded_row_counts: dict[str, int] = field(default_factory=dict)
    # Rows of the truth file that match no prediction.
    unmatched_truth_count: int = 0
    totals_row_count: int = 0
    duplicate_id_count: int = 0
    # Cases without a prediction that count as errors because of --unanswered wrong.
    missing_as_wrong_count: int = 0
    cluster: ClusterSummary | None = None
    # The number of times that cross-validation tested each case. Each row counts as 1 / repeat_count cases.
    repeat_count: float = 1
    # Rows that --outcome-delay excludes.
    immature_row_count: int = 0


@dataclass(frozen=True)
class Predictions:
    """The rows to evaluate, with classes, groups and days encoded as integers. `schema` names the columns."""

    frame: Frame
    engine: Engine
    task: Task
    groupings: tuple[Grouping, ...]
    calendar: Calendar | None
    fold_plan: FoldPlan | None
    provenance: Provenance
    # Deferred because it is slow, so that the caller can run it concurrently with aggregation.
    compute_checksum: Callable[[], str | None]
    # The same data with missing predictions counted as errors. Set only if rows were excluded for a missing
    # prediction, and --require or the --date trend of a single model needs them.
    including_missing_predictions: Predictions | None = None
    # The rows with a prediction but no true label. None if no row is unlabeled or immature.
    unlabeled_frame: Frame | None = None
    # All rows with a prediction, where immature rows have no true label. None if no row is unlabeled or immature.
    predicted_frame: Frame | None = None
    slice_features: tuple[SliceFeature, ...] = ()
    example_column_names: tuple[str, ...] = ()

    @property
    def has_clusters(self) -> bool:
        """Whether the rows are grouped into clusters of correlated cases."""
        return self.provenance.cluster is not None

    def filter_days(self, days: Sequence[int]) -> Predictions:
        """Return only the evaluated rows whose index into `calendar.days` is in `days`."""
        frame = self.frame.filter(nw.col(DAY).is_in(days))
        return replace(self, frame=frame, predicted_frame=None, unlabeled_frame=None)
