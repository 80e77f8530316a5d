"""Running a batch: the jobs run in order under a file lock, and one job's failure does not stop the others."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from filelock import FileLock, Timeout

from reportgen.batch.builder import ReportBuilder
from reportgen.batch.config import DATES_PAGE, INDEX_PAGE, BatchConfig, Job, replace_flags_with_keys
from reportgen.batch.outbox import Outbox
from reportgen.batch.site import (
    build_notice,
    list_attention_reasons,
    render_dates_page,
    update_latest_page,
    write_index,
)
from reportgen.batch.state import (
    STATE_DIRECTORY,
    UNREADABLE_RECORD_FAILURE,
    ReportState,
    get_fallback_path,
    list_stored_reports,
    load_fallback_state,
)
from reportgen.environment import get_current_time
from reportgen.errors import (
    EXIT_REQUIREMENT_NOT_MET,
    OptionError,
    ReportgenError,
    WriteError,
    format_list,
    quote_text,
    suggest_name,
)
from reportgen.filesystem import save_record, write_files_atomically
from reportgen.ingestion.sources.downloads import DownloadCache, open_download_cache
from reportgen.settings import Settings
from reportgen.temporary_paths import remove_abandoned_paths

LOCK_TIMEOUT_SECONDS = 600
_MIN_INDEX_INTERVAL_SECONDS = 5
_EXIT_CODES_BY_SEVERITY = (2, 1, EXIT_REQUIREMENT_NOT_MET, 0)
_REASON_DESCRIPTIONS = {
    "stale": "stale: no new input since {input_changed_day}",
    "worse": "worse since {changed_since}",
    "traded": "one kind of mistake traded for the other since {changed_since}",
    "serious": "it has a serious problem",
    "rejected": "it is not recommended for use",
    "old_input": "its input is an old file",
    "early_warning": "its answers have shifted",
    "unclear": "its runs cannot be compared",
    "unsent": "some news is still unsent",
}


@dataclass(frozen=True)
class JobResult:
    """The result of the job `name`, with a one-line `summary` for the terminal."""

    name: str
    summary: str
    exit_code: int = 0
    is_quiet: bool = False
    needs_attention: bool = False


def get_worst_exit_code(results: Sequence[JobResult]) -> int:
    """Return the most severe exit code of `results`."""
    return min((result.exit_code for result in results), key=_EXIT_CODES_BY_SEVERITY.index, default=0)


def run_batch(config: BatchConfig, selected_names: Sequence[str], dry_run: bool, force: bool) -> Iterator[JobResult]:
    """Run the jobs of `config`, or only those in `selected_names` if any are given, and yield each result."""
    selected_jobs = _select_jobs(config, selected_names)
    site_directory = config.site_directory
    if (site_directory / INDEX_PAGE).exists() and not (site_directory / STATE_DIRECTORY).is_dir():
        raise OptionError(f"{site_directory} already has an index.html that no batch wrote. Set another [site] folder.")
    if dry_run:
        yield from (_dry_run_job(job, site_directory, force) for job in selected_jobs)
        return
    with _lock_site(site_directory):
        runner = _BatchRunner(config, force)
        try:
            yield from map(runner.run_job, selected_jobs)
            report_names = [name for name in config.jobs_by_report if not selected_names or name in selected_names]
            yield from runner.flush_orphaned_outboxes(report_names)
        finally:
            runner.update_index()


def _select_jobs(config: BatchConfig, selected_names: Sequence[str]) -> list[Job]:
    """Return the jobs whose own name, or whose report's name, is in `selected_names`; all jobs if it is empty."""
    job_names = [job.name for job in config.jobs]
    for name in selected_names:
        if name not in {*config.jobs_by_report, *job_names}:
            raise OptionError(
                f"--only: there is no report {quote_text(name)}.{suggest_name(name, job_names)} "
                f"The reports are {format_list(job_names)}."
            )
    return [
        job
        for report_name, jobs in config.jobs_by_report.items()
        for job in jobs
        if not selected_names or report_name in selected_names or job.name in selected_names
    ]


@contextmanager
def _lock_site(site_directory: Path) -> Iterator[None]:
    """Hold the lock of `site_directory`, and delete any partial files that a killed run left there."""
    try:
        (site_directory / STATE_DIRECTORY).mkdir(parents=True, exist_ok=True)
        lock = FileLock(site_directory / STATE_DIRECTORY / "lock").acquire(timeout=LOCK_TIMEOUT_SECONDS)
    except Timeout:
        raise WriteError(
            f"Another run has locked {site_directory} for {LOCK_TIMEOUT_SECONDS // 60} minutes. Nothing was done."
        ) from None
    except OSError as error:
        raise WriteError(f"Could not write in {site_directory}: {error.strerror}.") from None
    with lock:
        for directory, _, _ in site_directory.walk():
            remove_abandoned_paths(directory)
        yield


def _dry_run_job(job: Job, site_directory: Path, force: bool) -> JobResult:
    """Return what running `job` would do, without writing or sending anything."""
    try:
        state = ReportState.from_site(site_directory, job.name)
        outbox = Outbox(job, state, save_state=lambda: None)
        for channel in outbox.channels:
            channel.validate_configuration()
        with open_download_cache(job.settings) as downloads:
            builder = ReportBuilder(job, state, site_directory, force, downloads)
    except ReportgenError as error:
        summary = f"would fail. {replace_flags_with_keys(str(error))}"
        return JobResult(job.name, summary, error.exit_code, needs_attention=True)
    outbox.enqueue_report()
    if builder.needs_build:
        summary = f"would be built from {format_list(path.name for path in builder.input_paths)}"
        recipients = [recipient for channel in outbox.channels for recipient in channel.recipients]
    else:
        summary = "unchanged"
        recipients = [recipient for channel in outbox.channels for recipient in outbox.get_pending_recipients(channel)]
    return JobResult(job.name, summary + (f"; it would be due to {', '.join(recipients)}" if recipients else ""))


class _BatchRunner:
    """Runs jobs against the stored states of a locked site, and keeps its index page current."""

    def __init__(self, config: BatchConfig, force: bool) -> None:
        self._config = config
        self._site_directory = config.site_directory
        self._force = force
        self._jobs = config.jobs
        self._states: dict[str, ReportState] = {}
        # A state file that cannot be loaded is never overwritten.
        self._load_errors: dict[str, WriteError] = {}
        self._index_written_at = -float(_MIN_INDEX_INTERVAL_SECONDS)
        self._load_states()
        self._add_orphaned_jobs()
        self._write_missing_dates_pages()

    def _load_states(self) -> None:
        for job in self._jobs:
            fallback_state = load_fallback_state(self._site_directory, job.name)
            try:
                state = ReportState.from_site(self._site_directory, job.name)
            except WriteError as error:
                self._load_errors[job.name] = error
                state = fallback_state
                state.failure_kind, state.failure_day = UNREADABLE_RECORD_FAILURE, str(get_current_time().date())
            else:
                state.outbox += [pending for pending in fallback_state.outbox if pending not in state.outbox]
                state.has_wiki_notice = state.has_wiki_notice or fallback_state.has_wiki_notice
            self._states[job.name] = state

    def _add_orphaned_jobs(self) -> None:
        """Keep each expanded report whose file no longer matches on the index, as a job with no inputs."""
        for name in sorted(set(list_stored_reports(self._site_directory)) - set(self._states)):
            with suppress(WriteError):
                state = ReportState.from_site(self._site_directory, name)
                if sibling_jobs := self._config.jobs_by_report.get(state.parent_name):
                    self._jobs.append(replace(sibling_jobs[0], name=name, inputs=(), settings=Settings()))
                    self._states[name] = state

    def _write_missing_dates_pages(self) -> None:
        """Add the dates pages that a site of release 1.0 lacks."""
        for job in self._jobs:
            builds, path = self._states[job.name].builds, self._site_directory / job.name / DATES_PAGE
            if builds and not path.exists():
                with suppress(ReportgenError):
                    write_files_atomically({path: render_dates_page(job, builds)})

    def flush_orphaned_outboxes(self, report_names: Sequence[str]) -> Iterator[JobResult]:
        """Deliver the pending messages of the orphaned jobs of `report_names`, with their siblings' settings."""
        for job in self._jobs:
            state = self._states[job.name]
            if job.inputs or state.parent_name not in report_names:
                continue
            with suppress(WriteError):
                update_latest_page(self._site_directory, job, state)
            if not state.outbox:
                continue
            settings = replace(self._config.jobs_by_report[state.parent_name][0].settings, title=job.name)
            save_state = partial(self._save_state, job)
            try:
                actions = Outbox(replace(job, settings=settings), state, save_state).deliver_messages(None)
                save_state()
            except ReportgenError as error:
                summary = f"gone, and: {replace_flags_with_keys(str(error))}"
                yield JobResult(job.name, summary, error.exit_code, needs_attention=True)
            else:
                yield JobResult(job.name, ", ".join(["gone", *actions]))

    def update_index(self, building_name: str | None = None) -> None:
        """Write the index page. `building_name` is the job that is being built, if any."""
        write_index(self._config, [(job, self._states[job.name]) for job in self._jobs], building_name)
        self._index_written_at = time.monotonic()

    def run_job(self, job: Job) -> JobResult:
        """Build `job` if necessary, deliver its pending messages, and save its state."""
        with open_download_cache(job.settings) as downloads:
            return self._build_and_deliver(job, downloads)

    def _build_and_deliver(self, job: Job, downloads: DownloadCache) -> JobResult:
        state = self._states[job.name]
        state.parent_name = job.parent_name
        actions: list[str] = []
        errors: list[Exception] = []
        builder = None
        save_state = partial(self._save_state, job)
        outbox = Outbox(job, state, save_state)
        # The previous build must be enqueued before this one replaces it.
        outbox.enqueue_report()
        try:
            if job.name in self._load_errors:
                raise self._load_errors[job.name]
            builder = ReportBuilder(job, state, self._site_directory, self._force, downloads)
            outbox.enqueue_staged_alert(builder.input_digest)
            actions.append(builder.update_report(partial(self._record_progress, job)))
        except Exception as error:  # No error may stop the other jobs.
            errors.append(downloads.restore_urls(error))
            if job.name not in self._load_errors:
                state.failure_kind = error.kind if isinstance(error, ReportgenError) else ReportgenError.kind
            state.failure_day = str(get_current_time().date())
            outbox.enqueue_staged_alert(builder.input_digest if builder else None)
        outbox.enqueue_report()
        outbox.enqueue_failure()
        load_content = (lambda: builder.report.content) if builder and not state.failure_kind else None

        def deliver_messages() -> None:
            actions.extend(outbox.deliver_messages(load_content, build_notice(job, state)))

        # Each step runs even if the one before it fails.
        for step in (
            save_state,
            partial(update_latest_page, self._site_directory, job, state),
            deliver_messages,
            save_state,
        ):
            try:
                step()
            except Exception as error:
                errors.append(error)
        return _summarize_errors(job, state, errors) if errors else _summarize_success(job, state, actions)

    def _save_state(self, job: Job) -> None:
        state, fallback_path = self._states[job.name], get_fallback_path(self._site_directory, job.name)
        if job.name in self._load_errors:
            save_record(fallback_path, state)
            return
        state.save_to_site(self._site_directory, job.name)
        with suppress(OSError):
            fallback_path.unlink()

    def _record_progress(self, job: Job) -> None:
        """Mark the build of `job` as unfinished in its state, on its latest page and on the index."""
        self._save_state(job)
        if time.monotonic() > self._index_written_at + _MIN_INDEX_INTERVAL_SECONDS:
            self.update_index(job.name)
        update_latest_page(self._site_directory, job, self._states[job.name])


def _summarize_errors(job: Job, state: ReportState, errors: Sequence[Exception]) -> JobResult:
    messages = dict.fromkeys(str(error) if isinstance(error, ReportgenError) else repr(error) for error in errors)
    summary = f"{'failed' if state.failure_kind else 'built, but'}: {replace_flags_with_keys(' '.join(messages))}"
    return JobResult(job.name, summary, getattr(errors[0], "exit_code", 1), needs_attention=True)


def _summarize_success(job: Job, state: ReportState, actions: Sequence[str]) -> JobResult:
    unmet_rules = [f"target {rule} not met" for rule in state.unmet_rules]
    reasons = list_attention_reasons(job, state)
    values = {"input_changed_day": state.input_changed_at[:10], "changed_since": state.latest_status.changed_since}
    descriptions = [
        _REASON_DESCRIPTIONS.get(reason, reason).format(**values)
        for reason in reasons
        if reason not in ("missed", "unchecked")
    ]
    summary = "; ".join([", ".join(actions), *unmet_rules, *descriptions])
    exit_code = EXIT_REQUIREMENT_NOT_MET if unmet_rules or "stale" in reasons else 0
    return JobResult(job.name, summary, exit_code, job.settings.quiet, needs_attention=bool(reasons))
