"""Local copies of inputs that are elsewhere: s3:// and gs:// objects, and the rows of queries."""

import glob
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import Any

lazy import pyarrow as pa
lazy import pyarrow.fs
lazy from pyarrow.fs import FileSelector, FileType

from reportgen.errors import InputError, OptionError, quote_text
from reportgen.filesystem import compute_file_sha256, is_query_file, parse_remote_url
from reportgen.ingestion.sources.base import TempFiles, translate_temp_write_errors
from reportgen.ingestion.sources.paths import VERSIONED_TABLE_MARKERS, find_files, find_partition_files
from reportgen.settings import Settings
lazy from reportgen.ingestion.sources.database import get_database_url, run_query

MAX_OBJECTS = 100_000
_MAX_CONCURRENT_DOWNLOADS = 8
# A path, glob, directory, object store URL or .sql file.
type Location = str | os.PathLike[str]


class ObjectStoreMirror:
    """A local mirror of remote objects, at `directory`/scheme/bucket/key.

    A listing is first written as placeholder files, so that the rules for local globs and directories select
    among the objects. Only the selected objects are downloaded.
    """

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._filesystems: dict[tuple[str, str], Any] = {}
        # The pyarrow FileInfo for each placeholder that has not been downloaded.
        self._pending_objects: dict[Path, Any] = {}

    def create_placeholders(self, url: str) -> Path:
        """Create a placeholder file for each object that `url` may match, and return the local pattern for `url`."""
        scheme, _, remote_path = url.partition("://")
        parts = PurePosixPath(remote_path).parts
        if not parts or "@" in parts[0] or glob.has_magic(parts[0]) or ".." in parts:
            raise OptionError(f"An {scheme}:// URL must start with a bucket name, and contain no key or password.")
        prefix_parts = list(takewhile(lambda part: not glob.has_magic(part), parts))
        is_recursive = len(parts) != len(prefix_parts) + 1 or "**" in remote_path
        with _translate_read_errors(url):
            objects = _list_objects(self._get_filesystem(scheme, parts[0]), prefix_parts, is_recursive)
        if len(objects) > MAX_OBJECTS:
            raise InputError(f"{url} covers more than {MAX_OBJECTS:,} objects. Use a longer prefix.")
        with translate_temp_write_errors():
            for file_info in objects:
                if _is_safe_key(file_info.path):
                    self._create_placeholder(self._directory / scheme / file_info.path, file_info)
        is_glob = len(prefix_parts) < len(parts)
        root = Path(glob.escape(str(self._directory))) if is_glob else self._directory
        return root.joinpath(scheme, *parts)

    def download_files(self, paths: Sequence[Path]) -> None:
        """Replace each placeholder in `paths` with the content of its object, concurrently."""
        with ThreadPoolExecutor(_MAX_CONCURRENT_DOWNLOADS) as executor:
            list(executor.map(self._download_file, [path for path in paths if path in self._pending_objects]))

    def get_url(self, path: Path) -> str:
        """Return the URL of the object mirrored at `path`, or `path` itself if it is outside the mirror."""
        if not path.is_relative_to(self._directory):
            return str(path)
        return str(parse_remote_url(path.relative_to(self._directory).as_posix().replace("/", "://", 1)))

    def restore_urls(self, message: str) -> str:
        """Return `message` with the paths of mirrored objects replaced by their URLs."""
        for scheme, _ in self._filesystems:
            message = message.replace(f"{self._directory / scheme}{os.sep}", f"{scheme}://")
        return message

    def _get_filesystem(self, scheme: str, bucket: str) -> Any:
        if (scheme, bucket) not in self._filesystems:
            self._filesystems[scheme, bucket] = pyarrow.fs.FileSystem.from_uri(f"{scheme}://{bucket}")[0]
        return self._filesystems[scheme, bucket]

    def _create_placeholder(self, path: Path, file_info: Any) -> None:
        """Create a file at `path` with the modification time of `file_info`, empty only if the object is empty."""
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(b"\n" if file_info.size else b"")
            _copy_modification_time(file_info, path)
            self._pending_objects[path] = file_info

    def _download_file(self, path: Path) -> None:
        file_info = self._pending_objects.pop(path)
        scheme, bucket = path.relative_to(self._directory).parts[0], file_info.path.partition("/")[0]
        with _translate_read_errors(self.get_url(path)):
            pyarrow.fs.copy_files(
                file_info.path,
                str(path),
                source_filesystem=self._get_filesystem(scheme, bucket),
                destination_filesystem=pyarrow.fs.LocalFileSystem(),
            )
        _copy_modification_time(file_info, path)


def _list_objects(filesystem: Any, prefix_parts: Sequence[str], is_recursive: bool) -> list[Any]:
    """Return the FileInfo of each object at or under `prefix_parts`, and of any versioned table markers above it."""
    prefix_info = filesystem.get_file_info("/".join(prefix_parts))
    if prefix_info.type != FileType.Directory:
        return [prefix_info] if prefix_info.is_file else []
    entries = filesystem.get_file_info(FileSelector(prefix_info.path, recursive=is_recursive))
    # A one-level glob may match directories of partitions.
    if not is_recursive and any(not entry.is_file for entry in entries):
        entries += filesystem.get_file_info(FileSelector(prefix_info.path, recursive=True))
    for depth in range(1, len(prefix_parts)):
        for marker in VERSIONED_TABLE_MARKERS:
            marker_directory = "/".join([*prefix_parts[:depth], marker.partition("/")[0]])
            entries += filesystem.get_file_info(FileSelector(marker_directory, allow_not_found=True))[:50]
    return [entry for entry in entries if entry.is_file]


def _is_safe_key(key: str) -> bool:
    """Return whether the object `key`, which can be any text, maps to a path inside the mirror directory."""
    return {"..", "", "."}.isdisjoint(key.replace("\\", "/").split("/"))


def _copy_modification_time(file_info: Any, path: Path) -> None:
    timestamp = file_info.mtime.timestamp()
    os.utime(path, (timestamp, timestamp))


@contextmanager
def _translate_read_errors(url: str) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"Could not read {url}: {quote_text(error, 300)}") from None


class DownloadCache:
    """Temporary local copies of remote inputs, which last until the `open_download_cache` context exits."""

    def __init__(self, settings: Settings, temp_files: TempFiles) -> None:
        self._settings, self._temp_files = settings, temp_files
        self._query_digests: dict[Path, str] = {}

    @cached_property
    def mirror(self) -> ObjectStoreMirror:
        """The object store mirror, created on first use."""
        return ObjectStoreMirror(self._temp_files.create_path())

    @property
    def _has_mirror(self) -> bool:
        return "mirror" in vars(self)

    def list_files(self, locations: Sequence[Location]) -> list[Path]:
        """Return the files that match `locations`, without downloading any or running queries."""
        return find_files(self._get_local_patterns(locations))

    def fetch_partitions(self, locations: Sequence[Location]) -> list[Path]:
        """Fetch all files that match `locations`, to be read as one table, and return their local paths."""
        patterns = self._get_local_patterns(locations)
        # The check for duplicate files needs their content.
        if any(map(parse_remote_url, locations)):
            self.mirror.download_files(find_files(patterns))
        return self.fetch_files(find_partition_files(patterns))

    def fetch_files(self, files: Sequence[Path]) -> list[Path]:
        """Download the remote `files`, run those that are queries, and return the local paths of the data."""
        if self._has_mirror:
            self.mirror.download_files(files)
        return [
            self._fetch_query_result(file) if is_query_file(file) and file not in self._query_digests else file
            for file in files
        ]

    def localize_data(self, data: Any) -> Any:
        """Return local paths for `data` if it names a remote object or a query, or else `data` itself."""
        locations = _get_locations(data)
        if any(map(_needs_fetching, locations)):
            return self.fetch_partitions(locations)
        return data

    def localize_settings(self) -> Settings:
        """Return the settings with a local `truth_file`, and without `database`, which may contain a password."""
        truth_file, settings = self._settings.truth_file, replace(self._settings, database=None)
        if truth_file is None or not _needs_fetching(truth_file):
            return settings
        files = self.fetch_partitions([truth_file])
        local_path = files[0] if is_query_file(truth_file) else self._get_local_patterns([truth_file])[0]
        return replace(settings, truth_file=local_path)

    def compute_digest(self, path: Path) -> str:
        """Return the SHA-256 of `path` or, for a query result, a digest that does not depend on row order."""
        return self._query_digests.get(path) or compute_file_sha256(path)

    def restore_urls(self, error: Exception) -> Exception:
        """Replace the paths of local copies with their URLs in the message of `error`, and return `error`."""
        if self._has_mirror and isinstance(error, InputError):
            error.args = (self.mirror.restore_urls(str(error)),)
        return error

    def _get_local_patterns(self, locations: Sequence[Location]) -> list[Path]:
        return [
            self.mirror.create_placeholders(url) if (url := parse_remote_url(location)) else Path(location)
            for location in locations
        ]

    def _fetch_query_result(self, query_path: Path) -> Path:
        # The result has the query's file name, which errors and the report show. Its format is detected by content.
        result_path = self._temp_files.create_path() / query_path.name
        with translate_temp_write_errors():
            result_path.parent.mkdir()
        self._query_digests[result_path] = run_query(query_path, get_database_url(self._settings), result_path)
        return result_path


@contextmanager
def open_download_cache(settings: Settings) -> Iterator[DownloadCache]:
    """Yield a DownloadCache for `settings`, and delete its files on exit."""
    temp_files = TempFiles()
    cache = DownloadCache(settings, temp_files)
    try:
        yield cache
    except InputError as error:
        cache.restore_urls(error)
        raise
    finally:
        temp_files.close()


def find_local_files(data: Any) -> list[Path]:
    """Return the local files that `data` names, ignoring object store URLs."""
    return find_files([location for location in _get_locations(data) if not parse_remote_url(location)])


def validate_database_option(data: Any, settings: Settings) -> None:
    """Raise OptionError if `settings.database` is set but neither `data` nor the truth file is a query."""
    if not settings.database:
        return
    if not any(map(is_query_file, [*find_local_files(data), *find_local_files(settings.truth_file)])):
        raise OptionError("--database requires a query as input: a file whose name ends in .sql.")


def _get_locations(data: Any) -> Sequence[Location]:
    """Return the locations that `data` names, or an empty list if `data` is in memory."""
    items = data if isinstance(data, list | tuple) else [data]
    return items if all(isinstance(item, str | os.PathLike) for item in items) else []


def _needs_fetching(location: Location) -> bool:
    return bool(parse_remote_url(location)) or is_query_file(location)
