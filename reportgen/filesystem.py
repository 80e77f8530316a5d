"""Path helpers, atomic file writes and versioned JSON records."""

import hashlib
import os
import re
import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal, TypedDict

lazy import msgspec

from reportgen.errors import InputError, OptionError, WriteError
from reportgen.temporary_paths import TemporaryPaths

type LoadFailure = Literal["damaged", "newer"]


class _RecordHeader(TypedDict):
    """The key that every stored record has: the version of its format."""

    format: int


def expand_home_directory(path: str | os.PathLike[str]) -> Path:
    """Return `path` with ~ expanded. Unlike Path.expanduser, this accepts a file name such as ~draft.csv."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def parse_remote_url(path: str | os.PathLike[str]) -> str | None:
    """Return `path` as an s3:// or gs:// URL, or None if it is local. Restores the slash that a Path drops."""
    match = re.fullmatch(r"(?is)(s3|gs)a?:[/\\]+(.*)", os.fspath(path))
    return f"{match[1].lower()}://{match[2].replace(os.sep, '/')}" if match else None


def is_query_file(path: str | os.PathLike[str]) -> bool:
    """Return whether `path` names a .sql file."""
    return os.fspath(path).lower().endswith(".sql")


def compute_file_sha256(path: Path) -> str:
    """Return the hexadecimal SHA-256 digest of the file at `path`."""
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"Could not read {path}: {error.strerror}.") from None


def get_input_stem(path: Path) -> str:
    """Return the name of `path` without its directory, extensions or wildcards."""
    name = re.sub(r"(?i)(\.[a-z]\w{1,6})?(\.(gz|bz2|xz|zst|zip))?$", "", path.absolute().name, count=1)
    return re.sub(r"[*?]", "", name).strip("-_. ")[:200] or "predictions"


def write_files_atomically(contents: Mapping[Path, bytes]) -> None:
    """Write all the files in `contents`, or none: a full disk or a locked file leaves existing files unchanged."""
    targets_by_staged_path: dict[Path, Path] = {}
    # The backup of a target that did not exist is never created.
    backups_by_target: dict[Path, Path] = {}
    # A rename is atomic only within one file system, so each file is staged in its target's directory.
    temporary_paths_by_directory: dict[Path, TemporaryPaths] = {}
    path = Path()
    try:
        for path, content in contents.items():
            if path.exists() and not path.is_file():
                # A device or pipe must be written to, not replaced.
                path.write_bytes(content)
                continue
            target = Path(os.path.realpath(path))
            target.parent.mkdir(parents=True, exist_ok=True)
            if target.parent not in temporary_paths_by_directory:
                temporary_paths_by_directory[target.parent] = TemporaryPaths(target.parent, is_hidden=True)
            staged_path = temporary_paths_by_directory[target.parent].allocate_path()
            targets_by_staged_path[staged_path] = target
            with staged_path.open("xb") as file:
                if target.exists():
                    shutil.copymode(target, staged_path)
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
        for staged_path, path in targets_by_staged_path.items():
            if len(targets_by_staged_path) > 1:
                backups_by_target[path] = temporary_paths_by_directory[path.parent].allocate_path()
                if path.exists():
                    shutil.copy2(path, backups_by_target[path])
            staged_path.replace(path)
    except OSError as error:
        # On Windows, a file that is open in a viewer cannot be replaced.
        _restore_backups({target: backup for target, backup in backups_by_target.items() if target != path})
        hint = " If it is open in another program, close it." if isinstance(error, PermissionError) else ""
        raise WriteError(f"Could not write {path}: {error.strerror or error}.{hint}") from error
    finally:
        for temporary_paths in temporary_paths_by_directory.values():
            temporary_paths.close()


def _restore_backups(backups_by_target: Mapping[Path, Path]) -> None:
    """Replace each target with its backup, or delete it if it has none."""
    for target, backup in backups_by_target.items():
        with suppress(OSError):
            if backup.exists():
                backup.replace(target)
            else:
                target.unlink()


def validate_no_overwrite(output_paths: Iterable[Path], input_paths: Iterable[Path]) -> None:
    """Raise OptionError if any of `output_paths` is the same file as one of `input_paths`, even through a link."""
    existing_paths = [path for path in output_paths if os.path.exists(path)]  # noqa: PTH110 (Path raises on long names)
    for input_path in input_paths:
        for path in existing_paths:
            if input_path.exists() and path.samefile(input_path):
                raise OptionError(f"{path} is an input and would be overwritten. Choose another output path.")


def load_record[R: msgspec.Struct](path: Path, record_type: type[R], max_format_version: int) -> R | LoadFailure:
    """Return the `record_type` stored at `path`, or "damaged", or "newer" if it exceeds `max_format_version`."""
    try:
        content = path.read_bytes()
        if msgspec.json.decode(content, type=_RecordHeader)["format"] > max_format_version:
            return "newer"
        return msgspec.json.decode(content, type=record_type)
    except OSError, ValueError, msgspec.DecodeError:
        return "damaged"


def save_record(path: Path, record: msgspec.Struct) -> None:
    """Write `record` to `path` as JSON, unless the file already has that content."""
    content = msgspec.json.format(msgspec.json.encode(record, enc_hook=float), indent=1) + b"\n"
    if not (path.is_file() and path.read_bytes() == content):
        write_files_atomically({path: content})
