"""`ReadPlan`: the result of schema inference, which the executor applies to the input."""

from collections.abc import Mapping
from dataclasses import dataclass

from reportgen.ingestion.parsing.dates import ParsedDates
from reportgen.ingestion.selection import Column, Selection
from reportgen.ingestion.tables.table import LabelEncoding
from reportgen.ingestion.task_plan import Task


@dataclass(frozen=True)
class NumericBins:
    """A numeric column split into bins at `edges`. One extra, final bin holds the missing values."""

    column: Column
    edges: tuple[float, ...]


@dataclass(frozen=True)
class GroupProduct:
    """The Cartesian product of `groupings`, in which the last grouping varies fastest."""

    groupings: tuple[Grouping, ...]


@dataclass(frozen=True)
class Grouping:
    """A --by column. `encoding` maps each row to an index into `labels`."""

    name: str
    encoding: LabelEncoding | NumericBins | GroupProduct
    labels: tuple[str, ...]
    is_ordered: bool = False
    reference: str | None = None


@dataclass(frozen=True)
class SliceFeature:
    """A column that --weak-spots searches: categorical if it has an `encoding` and `labels`, otherwise numeric."""

    name: str
    column: Column
    encoding: LabelEncoding | None = None
    labels: tuple[str, ...] = ()


@dataclass(frozen=True)
class DatePlan:
    """The --date column. If `period` is None, it is chosen from the date range."""

    column: Column
    dates: ParsedDates
    period: str | None
    # The number of most recent days that are excluded because their labels are immature.
    outcome_delay: int = 0


@dataclass(frozen=True)
class ClusterPlan:
    """The id column whose equal values identify a cluster of correlated rows."""

    column: Column
    has_missing_ids: bool


@dataclass(frozen=True)
class FoldPlan:
    """The cross-validation fold column `name`. `encodings` has the repeat column, if any, and then the fold column."""

    name: str
    encodings: tuple[LabelEncoding, ...]


@dataclass(frozen=True)
class InputNotes:
    """Facts about how the input was interpreted, which the report discloses."""

    merged_labels: tuple[tuple[str, ...], ...] = ()
    is_joined_by_position: bool = False
    unused_weight_column: str | None = None
    has_slice_candidates: bool = False


@dataclass(frozen=True)
class ReadPlan:
    """All decisions about how to convert the input to `Predictions`."""

    selection: Selection
    # The input column for each role that all models share.
    roles: Mapping[str, str]
    truth: LabelEncoding
    task: Task
    groupings: tuple[Grouping, ...]
    date_plan: DatePlan | None
    counts_missing_as_wrong: bool
    notes: InputNotes
    cluster_plan: ClusterPlan | None = None
    fold_plan: FoldPlan | None = None
    # The number of times that repeated cross-validation tested each case.
    repeat_count: float = 1
    # Identifies a case across runs. Only --history needs it.
    case_id: Column | None = None
    slice_features: tuple[SliceFeature, ...] = ()
    # The --show columns.
    example_columns: tuple[Column, ...] = ()
