"""The stored state of each report in a batch. docs/scheduling.md specifies the keys, which must not change."""

from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Literal, Self

from msgspec import UNSET, Struct, UnsetType, field

from reportgen.environment import get_current_time
from reportgen.errors import WriteError
from reportgen.evaluation.requirements import STEADY
from reportgen.filesystem import load_record, save_record
from reportgen.history.entry import RunSetup, StoredCounts

FORMAT_VERSION = 1
STATE_DIRECTORY = ".reportgen"
# The failure that is stored during a build, and so remains if the process is killed.
UNFINISHED_FAILURE = "it has not finished"
UNREADABLE_RECORD_FAILURE = "its record cannot be read"
# The `text` of a pending "failure" for a stale input is this prefix and an ISO date.
STALE_INPUT_PREFIX = "its input has not changed since "


class BuildRecord(Struct):
    """One build of a report. `metric_value` is the value of its primary metric, `metric_name`."""

    day: str = field(name="day")
    page_name: str = field(name="page")
    verdict: str = field(name="verdict")
    metric_name: str = field(name="measure")
    metric_value: float | None = field(name="value")
    # Whether each --require rule was met; None if it could not be checked.
    requirements: dict[str, bool | None] = field(name="targets")
    setup: RunSetup = field(name="setup")
    # Records of release 1.0 lack the remaining keys.
    input_digest: str = field(name="input", default="")
    counts: StoredCounts | None = field(name="counts", default=None)
    # Whether the input had been used before, with a different one since.
    is_old_input: bool = field(name="is_old", default=False)
    # Stored only if the build was reported as a degradation.
    is_worse: bool | UnsetType = field(name="is_worse", default=UNSET)

    def has_same_input(self, other: BuildRecord) -> bool:
        """Return whether `other` is known to have been built from the same input."""
        return bool(self.input_digest) and self.input_digest == other.input_digest


class ReportStatus(Struct):
    """The assessment of a report's latest build, which the index, the terminal and notifications all show."""

    attention_reasons: list[str] = field(name="concerns")
    summary_lines: list[str] = field(name="lines")
    changed_since: str | None = field(name="since")
    # The primary metric over time, and its --require bound.
    metric_values: list[float] = field(name="values")
    required_value: float | None = field(name="bound", default=None)
    is_steady: bool = field(name="is_steady", default=False)
    # "recovered" or "better", if that describes a report that needs no attention.
    improvement: str | UnsetType = field(name="improvement", default=UNSET)
    # What the site knows about this result that the report's own text does not say.
    notice: str | UnsetType = field(name="notice", default=UNSET)


class StagedAlert(Struct):
    """A result that needs attention, stored before its pages are written so that a killed run cannot lose it."""

    input_digest: str = field(name="input")
    day: str = field(name="day")
    text: str = field(name="text")
    attention_reasons: list[str] = field(name="concerns")


class PendingMessage(Struct):
    """An outbox item that has not reached all its recipients, who are stored as digests.

    An unconfirmed recipient may have received it, so it is repeated only as part of their next message.
    A recipient in both lists was being sent an alert when the process was killed, and is sent it again.
    """

    kind: Literal["report", "failure"] = field(name="kind")
    day: str = field(name="day")
    text: str = field(name="text")
    unsent_recipients: list[str] = field(name="waiting")
    unconfirmed_recipients: list[str] = field(name="unconfirmed", default_factory=list)
    attention_reasons: list[str] = field(name="concerns", default_factory=list)
    revision: int = field(name="issue", default=0)

    @property
    def recipients(self) -> list[str]:
        """The digests of the unsent and the unconfirmed recipients."""
        return [*self.unsent_recipients, *self.unconfirmed_recipients]

    @property
    def is_alert(self) -> bool:
        """Whether this is a failure, a stale input, or a report that needs attention."""
        return self.kind == "failure" or bool(self.attention_reasons)

    def remove_recipient(self, recipient_digest: str) -> None:
        """Remove `recipient_digest` from both lists of recipients."""
        self.unsent_recipients = [digest for digest in self.unsent_recipients if digest != recipient_digest]
        self.unconfirmed_recipients = [digest for digest in self.unconfirmed_recipients if digest != recipient_digest]


class ReportState(Struct):
    """The site record of one report. The site may be public, so it holds no error messages and no addresses."""

    format_version: int = field(name="format", default=FORMAT_VERSION)
    # The report's name in the config, if match = "each" expanded it into several jobs.
    parent_name: str = field(name="fanned_from", default="")
    fingerprint: str = field(name="fingerprint", default="")
    input_digest: str = field(name="input_digest", default="")
    input_changed_at: str = field(name="input_changed", default="")
    builds: list[BuildRecord] = field(name="editions", default_factory=list)
    # Deduplication keys of the messages that have been added to the outbox for this revision.
    enqueued_report_keys: list[str] = field(name="mailed", default_factory=list)
    failure_kind: str = field(name="failure", default="")
    failure_day: str = field(name="failure_day", default="")
    enqueued_failure_keys: list[str] = field(name="failure_mailed", default_factory=list)
    status: ReportStatus | None = field(name="status", default=None)
    # The number of builds that had a new result to send.
    revision: int = field(name="issue", default=0)
    outbox: list[PendingMessage] = field(name="outbox", default_factory=list)
    staged_alert: StagedAlert | UnsetType = field(name="staged_alert", default=UNSET)
    # Stored only while a wiki page may show a notice.
    has_wiki_notice: bool | UnsetType = field(name="wiki_notice", default=UNSET)

    def __post_init__(self) -> None:
        # An invalid date raises ValueError, which marks the record as damaged.
        days = [self.failure_day, self.input_changed_at[:10], self.staged_alert.day if self.staged_alert else ""]
        days += [build.day for build in self.builds] + [message.day for message in self.outbox]
        for day in filter(None, days):
            date.fromisoformat(day)

    @classmethod
    def from_site(cls, site_directory: Path, report_name: str) -> Self:
        """Load the state of `report_name` from `site_directory`, or return an empty one if it has none."""
        path = _get_state_path(site_directory, report_name)
        if not path.exists():
            return cls()
        state = load_record(path, cls, FORMAT_VERSION)
        if state == "newer":
            raise WriteError(f"{path} was written by a newer reportgen, and was not modified. Upgrade reportgen.")
        if isinstance(state, str):
            raise WriteError(f"{path} is damaged, and was not modified. Restore it, or move it elsewhere.")
        return state

    def save_to_site(self, site_directory: Path, report_name: str) -> None:
        """Write this as the state of `report_name` in `site_directory`."""
        save_record(_get_state_path(site_directory, report_name), self)

    @property
    def unmet_rules(self) -> list[str]:
        """The --require rules that were missed or unchecked. An old input does not clear an earlier result."""
        results = self.builds[-1].requirements
        current_build = next((build for build in reversed(self.builds) if not build.is_old_input), self.builds[-1])
        reasons = self.latest_status.attention_reasons
        return [
            rule
            for rule, is_met in results.items()
            if not (is_met and current_build.requirements.get(rule, True)) or (rule == STEADY and "worse" in reasons)
        ]

    @property
    def latest_status(self) -> ReportStatus:
        """The stored status or, for a record of release 1.0, one derived from the last build's requirements."""
        last_build = self.builds[-1]
        if self.status:
            return self.status
        results = last_build.requirements.values()
        reasons = [reason for reason, is_met in (("missed", False), ("unchecked", None)) if is_met in results]
        values = [build.metric_value for build in self.builds if build.metric_value is not None]
        return ReportStatus(reasons, [last_build.verdict], None, values[-1:])

    def is_stale(self, max_age_days: float | None) -> bool:
        """Return whether the input last changed more than `max_age_days` ago."""
        if not (max_age_days and self.input_changed_at):
            return False
        return get_current_time() - datetime.fromisoformat(self.input_changed_at) > timedelta(days=max_age_days)


def list_stored_reports(site_directory: Path) -> list[str]:
    """Return the names of the reports that have a state file in `site_directory`."""
    return sorted(path.stem for path in (site_directory / STATE_DIRECTORY).glob("*.json"))


def get_fallback_path(site_directory: Path, report_name: str) -> Path:
    """Return the path of the state that records deliveries for `report_name` while its own record is unreadable."""
    return site_directory / STATE_DIRECTORY / "fallback" / f"{report_name}.json"


def load_fallback_state(site_directory: Path, report_name: str) -> ReportState:
    """Return the fallback state of `report_name`, or an empty one if it is missing or unreadable."""
    state = load_record(get_fallback_path(site_directory, report_name), ReportState, FORMAT_VERSION)
    return ReportState() if isinstance(state, str) else state


def _get_state_path(site_directory: Path, report_name: str) -> Path:
    return site_directory / STATE_DIRECTORY / f"{report_name}.json"
