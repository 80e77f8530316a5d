"""Parsing reports.toml into jobs. The whole file is validated before any job runs."""

import glob
import os
import re
import tomllib
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import dropwhile
from pathlib import Path
from typing import Any
from urllib.parse import quote

from reportgen.batch.newest_file import find_newest_file
from reportgen.delivery.registry import create_channels
from reportgen.environment import DATE_PLACEHOLDER, resolve_date_placeholder
from reportgen.errors import InputError, OptionError, format_list, quote_text, suggest_name
from reportgen.evaluation.requirements import parse_requirements
from reportgen.filesystem import expand_home_directory, get_input_stem, parse_remote_url, validate_no_overwrite
from reportgen.ingestion.sources.downloads import DownloadCache, open_download_cache
from reportgen.renderers.registry import get_output_format
from reportgen.settings import OPTIONS, PATH_OPTIONS, Settings, format_flag

DEFAULT_CONFIG_NAME = "reports.toml"
INDEX_PAGE = "index.html"
# The files in each report's directory of the site, besides one page per build.
LATEST_PAGE, LATEST_JSON, DATES_PAGE = "latest.html", "latest.json", "dates.html"
MATCH_MODES = ("all", "newest", "each")
_REPORT_KEYS = (*OPTIONS, "input", "match", "output", "stale_after_days")
_REPORT_NAME_PATTERN = re.compile(r"\w[\w .-]{0,99}")
_WINDOWS_PATH_HINT = r" Write a Windows path with forward slashes, or in single quotes: 'C:\data\p.csv'."


@dataclass(frozen=True)
class Job:
    """One report to build. `outputs` are the files besides the site's pages, with placeholders unexpanded."""

    name: str
    inputs: tuple[str, ...]
    match_mode: str
    outputs: tuple[str, ...]
    stale_after_days: float | None
    settings: Settings
    config_directory: Path
    # The report's name in the config, if match = "each" expanded it into several jobs.
    parent_name: str = ""
    # The URL of the report's directory on the published site.
    url: str | None = None

    @property
    def title(self) -> str:
        """The report's title, which defaults to its name."""
        return self.settings.title or self.name

    @property
    def output_paths(self) -> list[Path]:
        """The paths of `outputs`, with their placeholders expanded."""
        return [
            self.config_directory / expand_home_directory(_expand_placeholders(output, self.name))
            for output in self.outputs
        ]

    def fetch_input_files(self, downloads: DownloadCache) -> list[Path]:
        """Return local paths of the files that `match_mode` selects, fetching remote ones into `downloads`."""
        if self.match_mode == "all":
            return downloads.fetch_partitions(self._input_locations)
        paths = downloads.list_files(self._input_locations)
        return downloads.fetch_files([find_newest_file(paths)] if self.match_mode == "newest" else paths)

    def list_matching_files(self, include_remote: bool = False) -> list[str]:
        """Return the paths, and with `include_remote` the URLs, that `inputs` match now, without fetching them."""
        locations = [location for location in self._input_locations if include_remote or not parse_remote_url(location)]
        with suppress(InputError), open_download_cache(self.settings) as downloads:
            paths = downloads.list_files(locations)
            has_remote_location = any(map(parse_remote_url, locations))
            return list(map(downloads.mirror.get_url if has_remote_location else str, paths))
        return []

    @property
    def _input_locations(self) -> list[str | Path]:
        return [parse_remote_url(pattern) or self._resolve_local_pattern(pattern) for pattern in self.inputs]

    def _resolve_local_pattern(self, pattern: str) -> Path:
        """Return `pattern` relative to the config's directory, in whose name wildcards are literal."""
        path = self.config_directory / expand_home_directory(pattern)
        if os.path.exists(path):  # noqa: PTH110
            return path
        return Path(glob.escape(str(self.config_directory))) / expand_home_directory(pattern)


@dataclass(frozen=True)
class BatchConfig:
    """A parsed config file. A report with match = "each" has several jobs in `jobs_by_report`."""

    site_directory: Path
    site_settings: Settings
    jobs_by_report: dict[str, list[Job]]

    @property
    def jobs(self) -> list[Job]:
        """All jobs, in the order of the file."""
        return [job for jobs in self.jobs_by_report.values() for job in jobs]


def find_config() -> Path:
    """Return the path of reports.toml in the working directory, or else in the nearest parent that has one."""
    candidates = (directory / DEFAULT_CONFIG_NAME for directory in (Path(), *Path.cwd().parents))
    return next(filter(Path.is_file, candidates), Path(DEFAULT_CONFIG_NAME))


def replace_flags_with_keys(message: str) -> str:
    """Return the error `message` with each command-line flag replaced by its config key."""
    keys_by_flag = {format_flag(name): name for name in OPTIONS} | {"(-o)": "(output)"}
    return re.sub(r"(?<![\w'-])--[a-z-]+|\(-o\)", lambda match: keys_by_flag.get(match[0], match[0]), message)


def read_config(path: Path) -> BatchConfig:
    """Parse and validate the config file at `path`."""
    root_table = _validate_table(_load_toml(path), ("site", "defaults", "reports"), str(path))
    site_table = _validate_table(root_table.get("site", {}), ("folder", "title", "url"), f"{path}, [site]")
    defaults = _validate_table(root_table.get("defaults", {}), _REPORT_KEYS, f"{path}, [defaults]")
    report_tables = root_table.get("reports")
    if not (report_tables and isinstance(report_tables, dict)):
        raise OptionError(f'{path} defines no report. Add a table such as [reports.fraud], with input = "FILE".')

    directory = path.absolute().parent
    jobs_by_report = {}
    for name, report_table in report_tables.items():
        location = f"{path}, [reports.{name}]"
        _validate_table(report_table, _REPORT_KEYS, location)
        try:
            jobs_by_report[name] = _expand_job(_parse_job(name, defaults, report_table, directory))
        except OptionError as error:
            raise OptionError(f"{location}: {replace_flags_with_keys(str(error))}") from None

    site_url = str(site_table["url"]).rstrip("/") if "url" in site_table else None
    if site_url is not None and not re.fullmatch(r"https?://\S+", site_url):
        raise OptionError(f"{path}, [site]: url must be the URL at which the site is served, such as https://...")
    jobs_by_report = {
        name: [_resolve_destinations(job, site_url) for job in jobs] for name, jobs in jobs_by_report.items()
    }
    [site_path] = _parse_path_list(str(site_table.get("folder", "site")) or ".", "[site] folder")
    site_directory = directory / expand_home_directory(site_path)
    _validate_destinations([job for jobs in jobs_by_report.values() for job in jobs], site_directory)
    site_options = _resolve_path_options(
        {"title": site_table.get("title"), "templates": defaults.get("templates")}, directory
    )
    return BatchConfig(site_directory, Settings.from_options(site_options), jobs_by_report)


def _load_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise OptionError(f"Could not read {path}: {error.strerror}. `reportgen init FILE` writes one.") from None
    except ValueError as error:
        hint = _WINDOWS_PATH_HINT if re.search("hex value|Unescaped|scalar", str(error)) else ""
        raise OptionError(f"{path} is not valid TOML: {error}.{hint}") from None


def _validate_table(table: object, allowed_keys: Collection[str], location: str) -> dict[str, Any]:
    """Return `table`, or raise an OptionError that names `location` unless it is a table of `allowed_keys`."""
    if not isinstance(table, dict):
        raise OptionError(f"{location} must be a table of keys and values.")
    for key in table:
        if key not in allowed_keys:
            hint = (
                suggest_name(key.replace("-", "_"), allowed_keys) or f" The keys are {format_list(allowed_keys, 60)}."
            )
            raise OptionError(f"{location}: there is no key {quote_text(key)}.{hint}")
    return table


def _parse_job(name: str, defaults: Mapping[str, Any], report_table: Mapping[str, Any], directory: Path) -> Job:
    """Return the job for `report_table` over `defaults`, with paths relative to `directory`."""
    if not _REPORT_NAME_PATTERN.fullmatch(name) or name == INDEX_PAGE:
        raise OptionError("a report's name is a directory name, so use only letters, digits, spaces, dots and hyphens.")
    options = {**defaults, **report_table}
    inputs = _parse_path_list(options.pop("input", []), "input")
    outputs = _parse_path_list(options.pop("output", []), "output")
    match_mode = options.pop("match", "all")
    stale_after_days = options.pop("stale_after_days", None)
    if not inputs:
        raise OptionError('the key input is missing. Add input = "FILE".')
    if match_mode not in MATCH_MODES:
        raise OptionError(f"match must be one of {format_list(MATCH_MODES)}.")
    if stale_after_days is not None and not (
        isinstance(stale_after_days, int | float) and 0 < stale_after_days < 10**5
    ):
        raise OptionError("stale_after_days must be a number above 0.")
    if "currency" not in report_table and not options.keys() & {"cost_false_alarm", "cost_action", "templates"}:
        # Settings refuses a currency without costs, but one in [defaults] is for the reports that have them.
        options.pop("currency", None)
    settings = Settings.from_options(_resolve_path_options({"title": name, **options}, directory))
    if settings.history and "history" not in report_table:
        # Reports that shared a history directory would be compared with each other.
        settings = replace(settings, history=settings.history / name)
    # These calls only validate.
    parse_requirements(settings)
    for output in outputs:
        get_output_format(Path(output))
    create_channels(_expand_publish_targets(settings, name))
    return Job(name, tuple(map(_expand_dates, inputs)), match_mode, outputs, stale_after_days, settings, directory)


def _expand_job(job: Job) -> list[Job]:
    """Return one job per matching file if `job` has match = "each". With no match, `job` stays, and fails visibly."""
    files = job.list_matching_files(include_remote=True) if job.match_mode == "each" else []
    # Names use the path components from the first wildcard on, so they do not depend on which other files match.
    component_count = max(
        len(list(dropwhile(lambda part: not glob.has_magic(part), Path(pattern).parts))) for pattern in job.inputs
    )
    expanded_jobs = []
    for file in files:
        path = Path(file)
        suffix = "-".join([*path.parts[-max(component_count, 1) : -1], get_input_stem(path)])
        name = f"{job.name}-" + re.sub(r"[^\w.-]+", "-", suffix)
        history = job.settings.history and job.settings.history / name
        settings = replace(job.settings, title=f"{job.title}: {suffix}", history=history)
        expanded_jobs.append(
            replace(job, name=name, inputs=(file,), match_mode="all", settings=settings, parent_name=job.name)
        )
    return expanded_jobs or [job]


def _resolve_destinations(job: Job, site_url: str | None) -> Job:
    """Return `job` with its URL under `site_url`, and with the placeholders in its publish targets expanded."""
    url = site_url and f"{site_url}/{quote(job.name)}"
    return replace(job, url=url, settings=_expand_publish_targets(job.settings, job.name))


def _parse_path_list(value: object, key: str) -> tuple[str, ...]:
    """Return the `value` of `key`, a path or a list of paths, as a tuple."""
    items = value if isinstance(value, list) else [value]
    if not all(isinstance(item, str) and item for item in items):
        raise OptionError(f"{key} must be a path in quotes, or a list of them.")
    if not all(str(item).isprintable() for item in items):
        # "data\new.csv" is valid TOML, but contains a newline.
        raise OptionError(f"{key} contains a control character.{_WINDOWS_PATH_HINT}")
    return tuple(map(str, items))


def _resolve_path_options(options: dict[str, Any], directory: Path) -> dict[str, Any]:
    """Return `options` with each path, including that of a SQLite URL, made relative to `directory`."""
    resolved_options = dict(options)
    for key in PATH_OPTIONS:
        if isinstance(options.get(key), str):
            path = _expand_dates(options[key])
            resolved_options[key] = parse_remote_url(path) or directory / expand_home_directory(path)
    database_url = options.get("database")
    if isinstance(database_url, str) and (match := re.fullmatch(r"sqlite:///(.+)", database_url)):
        resolved_options["database"] = f"sqlite:///{directory / expand_home_directory(match[1])}"
    return resolved_options


def _expand_publish_targets(settings: Settings, report_name: str) -> Settings:
    return replace(settings, publish=tuple(_expand_placeholders(target, report_name) for target in settings.publish))


def _expand_placeholders(text: str, report_name: str) -> str:
    return _expand_dates(text).replace("{name}", report_name)


def _expand_dates(text: str) -> str:
    """Return `text` with each {date} and {yesterday} placeholder replaced, by default as YYYY-MM-DD."""
    return DATE_PLACEHOLDER.sub(lambda match: resolve_date_placeholder(match[1]).strftime(match[2] or "%Y-%m-%d"), text)


def _validate_destinations(jobs: list[Job], site_directory: Path) -> None:
    """Raise OptionError if any of `jobs` would overwrite an input, a site page, or another job's output."""
    site_paths = [site_directory / INDEX_PAGE]
    site_paths += [site_directory / job.name / name for job in jobs for name in (LATEST_PAGE, LATEST_JSON, DATES_PAGE)]
    output_paths = [path for job in jobs for path in job.output_paths]
    input_paths = [Path(path) for job in jobs for path in (*job.list_matching_files(), job.settings.truth_file) if path]
    validate_no_overwrite([*site_paths, *output_paths], input_paths)
    if conflicts := set(map(os.path.abspath, site_paths)) & set(map(os.path.abspath, output_paths)):
        raise OptionError(f"The output {min(conflicts)} is one of the site's own pages. Choose another name.")

    jobs_by_destination: dict[str, Job] = {}
    for job in jobs:
        wikis = [channel for channel in create_channels(job.settings) if not channel.sends_notifications]
        wiki_pages = [page for wiki in wikis for page in wiki.recipients]
        for destination in filter(None, [job.name, *job.output_paths, job.settings.history, *wiki_pages]):
            other_job = jobs_by_destination.setdefault(str(destination).casefold(), job)
            if other_job is not job:
                raise OptionError(
                    f"The reports {quote_text(other_job.name)} and {quote_text(job.name)} would both write to "
                    f"{destination}. Give each its own name, history directory, wiki page and output "
                    "({name} expands to a report's name)."
                )
