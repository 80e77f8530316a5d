"""The result types for change over a series of periods or runs."""

from dataclasses import dataclass
from enum import Enum, StrEnum, auto

from reportgen.stats.intervals import Proportion


class TrendVerdict(StrEnum):
    """How performance changed. The values are the JSON result's verdict codes."""

    STEADY = "steady"
    WORSE = "worse"
    BETTER = "better"
    TRADED = "traded"
    RECOVERED = "recovered"
    UNCLEAR = "unclear"


class UnclearCause(Enum):
    """Why a trend has the verdict UNCLEAR."""

    TOO_FEW_POINTS = auto()
    LABEL_DELAY = auto()
    OVERLAPPING_RUNS = auto()
    SETUP_CHANGED = auto()


@dataclass(frozen=True)
class MetricChange:
    """A `metric`'s value from the period or run `since` through `until` (None: through the latest).

    `reference_value` is its value at all other times, and `fraction` the numerator and denominator of `value`.
    """

    metric: str
    since: str
    until: str | None
    value: float
    reference_value: float
    is_worse: bool
    fraction: tuple[float, float]
    class_label: str | None = None
    # Whether the values are at a constant mix of strata, so that `fraction` is not an observed count.
    is_standardized: bool = False


@dataclass(frozen=True)
class MixShift:
    """A shift toward `grown_stratum`, which is a group of `column`, or a true class if `column` is None.

    `change` is the pooled change that the shift explains, or the standardized degradation that it hides.
    """

    column: str | None
    grown_stratum: str
    change: MetricChange


class DriftKind(Enum):
    """What changed in a model's predictions."""

    POSITIVE_RATE = auto()
    SCORES_HIGHER = auto()
    SCORES_LOWER = auto()
    SCORES_WIDER = auto()
    SCORES_NARROWER = auto()


@dataclass(frozen=True)
class PredictionDrift:
    """A persistent change in a model's predictions. For scores, the values are the first and third quartiles."""

    kind: DriftKind
    since: str
    current_values: tuple[float, ...]
    previous_values: tuple[float, ...]
    # Whether a change that the labeled cases show accounts for it.
    is_explained: bool = False


class LabelDelaySignal(Enum):
    """How labels that have not arrived yet show in the data."""

    FEWER_POSITIVES = auto()
    MISSING_LABELS = auto()


@dataclass(frozen=True)
class LabelDelay:
    """Evidence that recent labels are incomplete. `mature_value` is `metric` before `change` began."""

    signal: LabelDelaySignal
    change: MetricChange
    metric: str
    mature_value: float | None
    # In the earliest periods: the observed base rate, and the mean predicted probability if the model gives one.
    early_base_rate: Proportion | None = None
    early_expected_rate: float | None = None


@dataclass(frozen=True)
class Trend:
    """The verdict on a series, and the `changes` that it rests on, with degradations first."""

    verdict: TrendVerdict
    changes: tuple[MetricChange, ...] = ()
    unclear_cause: UnclearCause | None = None
    base_rate_change: MetricChange | None = None
    label_delay: LabelDelay | None = None
    # Unexplained drifts come first.
    drifts: tuple[PredictionDrift, ...] = ()
    mix_shift: MixShift | None = None

    @property
    def needs_attention(self) -> bool:
        return self.verdict in (TrendVerdict.WORSE, TrendVerdict.TRADED) or self.has_unexplained_drift

    @property
    def has_unexplained_drift(self) -> bool:
        """Whether predictions have drifted with no change in performance, base rate or mix that accounts for it."""
        is_degraded = self.verdict in (TrendVerdict.WORSE, TrendVerdict.TRADED)
        return not is_degraded and not all(drift.is_explained for drift in self.drifts)

    @property
    def is_obscured(self) -> bool:
        """Whether a defect of the data, rather than a short series, prevents a verdict."""
        return self.unclear_cause in (UnclearCause.LABEL_DELAY, UnclearCause.OVERLAPPING_RUNS)

    @property
    def since(self) -> str | None:
        return self.changes[0].since if self.changes else None


class ExclusionCause(Enum):
    """Why some periods do not represent how a model performs now."""

    TEMPORARY_DEGRADATION = auto()
    BEFORE_CHANGE = auto()
    LABEL_DELAY = auto()


@dataclass(frozen=True)
class ExcludedPeriods:
    """The periods from `first` through `last`, which a recommendation must not rest on."""

    cause: ExclusionCause
    first: str
    last: str
    degradation: MetricChange | None = None
