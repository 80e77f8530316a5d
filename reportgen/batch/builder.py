"""Rebuilding one report's pages when the fingerprint of its input and settings changes."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime
from functools import cached_property
from itertools import count
from pathlib import Path

from msgspec import UNSET

from reportgen.api import Report, list_input_files
from reportgen.batch.config import DATES_PAGE, LATEST_JSON, LATEST_PAGE, Job
from reportgen.batch.site import render_dates_page, render_report_page
from reportgen.batch.state import UNFINISHED_FAILURE, BuildRecord, ReportState, StagedAlert
from reportgen.batch.status import compute_status, summarize_result
from reportgen.environment import get_current_time
from reportgen.filesystem import compute_file_sha256
from reportgen.history.entry import RunSetup, StoredCounts
from reportgen.i18n.catalog import list_override_files
from reportgen.ingestion.sources.downloads import DownloadCache
from reportgen.ingestion.sources.paths import resolve_input_files
from reportgen.renderers.html import replace_notice
from reportgen.settings import OPTIONS, Capacity, Settings, Volume
from reportgen.tasks.registry import TASKS

_FINGERPRINT_VERSION = "1.0.0"
# These options are always hashed, in this order. Any other is hashed only if it is given.
_ALWAYS_HASHED_OPTIONS = """truth score predicted confidence probabilities positive lower_is_positive count weight
    truth_file id model_column where sheet encoding engine title subject event note currency threshold beta min_recall
    min_precision capacity cost_miss cost_false_alarm amount prevalence by date date_format period brief interactive
    logo templates quiet require history email_to email_when attach"""


def compute_digest(*parts: str) -> str:
    """Return a short hash of the sequence `parts`."""
    return _hash_text(repr(parts))


def compute_report_fingerprint(input_digest: str, settings: Settings, outputs: Sequence[str]) -> str:
    """Return a hash of all that determines a report: its input, `settings`, `outputs`, logo and template overrides."""
    asset_paths = [settings.logo] if settings.logo else []
    if settings.templates:
        asset_paths += list_override_files(settings.templates)
    assets_digest = compute_digest(*map(compute_file_sha256, filter(Path.is_file, asset_paths)))
    parts = (
        repr(_FINGERPRINT_VERSION),
        repr(input_digest),
        _serialize_settings(settings, outputs),
        repr(bool(settings.history)),
        repr(tuple(outputs)),
        repr(assets_digest),
    )
    return _hash_text(f"({', '.join(parts)})")


def _serialize_settings(settings: Settings, outputs: Sequence[str]) -> str:
    """Return the hashed text for `settings`, with the options that do not affect `outputs` reset."""
    # File locations do not affect a report. Nor do its recipients, unless an email draft is written.
    settings = replace(settings, truth_file=None, logo=None, templates=None, history=None, database=None)
    settings = replace(settings, quiet=False, publish=(), variables=())
    if not any(output.lower().endswith(".eml") for output in outputs):
        settings = replace(settings, email_to=(), email_when="", attach="")
    given_names = [name for name in OPTIONS if settings.get_given_flags(name)]
    names = dict.fromkeys([*_ALWAYS_HASHED_OPTIONS.split(), *given_names])
    return f"Settings({', '.join(f'{name}={_serialize_value(getattr(settings, name))}' for name in names)})"


def _serialize_value(value: Capacity | Volume | str | float | tuple[str, ...] | None) -> str:
    """Return the hashed text for an option's `value`, independent of the names of any class or attribute."""
    match value:
        case Capacity():
            unit = f", unit={value.unit}" if value.unit else ""
            return f"Capacity(amount={value.amount!r}, is_share={value.is_share}{unit})"
        case Volume():
            return f"Volume(amount={value.amount!r}, unit={value.unit!r})"
        case _:
            return repr(value)


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:24]


class ReportBuilder:
    """Builds `job` if its input or settings have changed, or if `force` is set, and updates `state` in memory."""

    def __init__(
        self, job: Job, state: ReportState, site_directory: Path, force: bool, downloads: DownloadCache
    ) -> None:
        self._job = job
        self._state = state
        self._directory = site_directory / job.name
        self._force = force
        self.input_paths = job.fetch_input_files(downloads)
        self._local_settings = downloads.localize_settings()
        truth_paths = resolve_input_files(self._local_settings.truth_file)
        self.input_digest = compute_digest(*map(downloads.compute_digest, [*self.input_paths, *truth_paths]))
        self._fingerprint = compute_report_fingerprint(self.input_digest, job.settings, job.outputs)

    @cached_property
    def report(self) -> Report:
        """The evaluated report. The input is read on first access."""
        protected_paths = list_input_files(self.input_paths, self._local_settings)
        return Report.from_local_data(self.input_paths, self._local_settings, protected_paths)

    @property
    def needs_build(self) -> bool:
        """Whether the build is forced, the fingerprint has changed, or an output is missing."""
        # An output with a date in its name is missing on every new day, which is no reason to build.
        undated_paths = [
            path
            for path, template in zip(self._job.output_paths, self._job.outputs, strict=True)
            if "{date" not in template and "{yesterday" not in template
        ]
        has_all_outputs = all(path.exists() for path in (self._directory / LATEST_PAGE, *undated_paths))
        return self._force or self._fingerprint != self._state.fingerprint or not has_all_outputs

    def update_report(self, save_progress: Callable[[], None]) -> str:
        """Build the report if necessary, and return "built" or "unchanged".

        `save_progress` must save the state, so that a killed build is recorded as unfinished.
        """
        state, action = self._state, "unchanged"
        if self.needs_build:
            state.failure_kind, state.failure_day = UNFINISHED_FAILURE, get_current_time().date().isoformat()
            save_progress()
            self._build_report(save_progress)
            action = "built"
        elif state.status is None:
            # Records of release 1.0 have no status.
            state.builds[-1] = self._create_build_record(state.builds[-1].day, state.builds[-1].page_name)
            state.status = compute_status(self.report.content, state.builds, None)
        state.failure_kind, state.failure_day, state.staged_alert = "", "", UNSET
        return action

    def _build_report(self, save_progress: Callable[[], None]) -> None:
        state = self._state
        if self._fingerprint != state.fingerprint or not state.builds:
            today = get_current_time().date().isoformat()
            build = self._create_build_record(today, self._choose_page_name(today))
            builds = [*state.builds, build]
        else:
            build = self._create_build_record(state.builds[-1].day, state.builds[-1].page_name)
            builds = [*state.builds[:-1], build]

        status = compute_status(self.report.content, builds, state.latest_status if state.builds else None)
        build.is_old_input |= "old_input" in status.attention_reasons and len(builds) > 1
        if "worse" in status.attention_reasons:
            build.is_worse = True
        has_new_result = self._force or self._has_new_result(build, status.attention_reasons)
        if has_new_result and status.attention_reasons:
            text = summarize_result(build, status)
            state.staged_alert = StagedAlert(self.input_digest, build.day, text, status.attention_reasons)
            save_progress()

        report_page = replace_notice(render_report_page(self.report.content, build.day), status.notice or "")
        pages = {
            self._directory / build.page_name: report_page,
            self._directory / LATEST_PAGE: report_page,
            self._directory / DATES_PAGE: render_dates_page(self._job, builds),
        }
        self.report.save_with_pages(pages, [self._directory / LATEST_JSON, *self._job.output_paths])
        self.report.record_history()

        if has_new_result:
            state.enqueued_report_keys, state.enqueued_failure_keys = [], []
            state.revision += 1
        if self.input_digest != state.input_digest and not build.is_old_input:
            modified_at = datetime.fromtimestamp(max(path.stat().st_mtime for path in self.input_paths)).astimezone()
            state.input_changed_at = min(modified_at, get_current_time()).isoformat(timespec="seconds")
        state.builds, state.status = builds, status
        state.fingerprint, state.input_digest = self._fingerprint, self.input_digest

    def _choose_page_name(self, day: str) -> str:
        """Return the first unused page name for `day`: DAY.html, DAY-2.html and so on."""
        used_names = {build.page_name for build in self._state.builds}
        used_names |= {path.name for path in self._directory.glob("*.html")}
        candidates = (f"{day}.html" if number == 1 else f"{day}-{number}.html" for number in count(1))
        return next(name for name in candidates if name not in used_names)

    def _has_new_result(self, build: BuildRecord, attention_reasons: list[str]) -> bool:
        """Return whether `build` should be sent: it differs from the previous one in more than wording or style."""
        state = self._state
        if self.input_digest != state.input_digest or not state.builds:
            return True
        previous = state.builds[-1]
        has_new_failure = any(
            not is_met and previous.requirements.get(rule, True) for rule, is_met in build.requirements.items()
        )
        has_new_reason = state.status is not None and not set(attention_reasons) <= set(state.status.attention_reasons)
        return has_new_failure or has_new_reason or build.metric_value != previous.metric_value

    def _create_build_record(self, day: str, page_name: str) -> BuildRecord:
        analysis = self.report.analysis
        evaluation = analysis.evaluation
        task, metric_name = TASKS[evaluation.task_name], evaluation.metric_set.primary
        earlier_digests = [build.input_digest for build in self._state.builds if not build.is_old_input]
        return BuildRecord(
            day=day,
            page_name=page_name,
            verdict=self.report.verdict,
            metric_name=metric_name,
            metric_value=evaluation.champion.metrics[metric_name].value,
            requirements={requirement.rule: requirement.met for requirement in analysis.requirements},
            setup=RunSetup.from_evaluation(evaluation, self.report.settings, task),
            input_digest=self.input_digest,
            counts=StoredCounts.from_outcomes(evaluation.champion.outcomes, task),
            is_old_input=self.input_digest in earlier_digests and self.input_digest != earlier_digests[-1],
        )
