"""The result of comparing a run with the stored history."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from enum import Enum
from typing import Literal

from reportgen.evaluation.result import Metrics
from reportgen.evaluation.trend_result import Trend
from reportgen.filesystem import LoadFailure
from reportgen.stats.curves import PredictionDistribution

# What makes two runs incomparable: the positive class, the threshold, the --where rules or the model.
# The values appear in the JSON result.
type SetupChange = Literal["positive", "cutoff", "rows", "model"]


class HistoryDefect(Enum):
    """Why a history with earlier runs is no evidence that the current run is steady."""

    # An entry that may have changed the verdict is damaged.
    DAMAGED_ENTRY = "damaged"
    # An entry that may have changed the verdict has a newer format.
    NEWER_ENTRY = "newer"
    # The previous run is dated after the current one.
    CLOCK_REGRESSION = "clock"
    # The directory has no earlier run, but a sibling directory has runs of the same input.
    ORPHANED_HISTORY = "orphaned"
    # The input was recorded before, with other runs since.
    OLD_INPUT = "old_input"


_DEFECT_HINTS = {
    HistoryDefect.DAMAGED_ENTRY: "Restore the damaged files in the --history directory, or delete them.",
    HistoryDefect.NEWER_ENTRY: "Upgrade reportgen, because a newer version wrote files in the --history directory.",
    HistoryDefect.CLOCK_REGRESSION: (
        "The previous run in --history is dated after this one. Correct the system clock or SOURCE_DATE_EPOCH."
    ),
    HistoryDefect.ORPHANED_HISTORY: (
        "The sibling directory {directory} has earlier runs of this input. Move its files into the --history "
        "directory to continue them, or move it elsewhere to start again."
    ),
    HistoryDefect.OLD_INPUT: "The input repeats that of an older run in --history. Give the latest predictions.",
}


@dataclass(frozen=True)
class PastRun:
    """One run. If `is_incremental`, its input also held earlier runs' cases, and `metrics` cover only the new ones."""

    day: date
    metrics: Metrics
    is_incremental: bool
    prediction_distribution: PredictionDistribution | None
    # Set if the run cannot be compared with the one before it.
    setup_change: SetupChange | None


@dataclass(frozen=True)
class RunHistory:
    """The recent `runs`, ending with the current one, and the `trend` over those that are comparable with it."""

    runs: tuple[PastRun, ...]
    trend: Trend
    # The files in the history directory that could not be loaded, by name.
    skipped_files: Mapping[str, LoadFailure]
    defect: HistoryDefect | None = None
    # The name of the sibling directory that holds the first of `runs`, if the report was renamed.
    predecessor_name: str | None = None
    # Whether the current input shares cases with the previous one, and was compared whole.
    has_shared_cases: bool = False

    @property
    def is_old_input(self) -> bool:
        """Whether the current input was recorded before, with other runs since."""
        return self.defect is HistoryDefect.OLD_INPUT

    @property
    def defect_hint(self) -> str:
        """The terminal's sentence that names the fix for `defect`, or "" without one."""
        return _DEFECT_HINTS[self.defect].format(directory=self.predecessor_name) if self.defect else ""
