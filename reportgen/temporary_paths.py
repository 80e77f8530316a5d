"""Temporary paths whose owner holds a lock file, so that a later run can remove those of a killed run."""

import os
import re
import secrets
import shutil
import sys
import time
import weakref
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

if sys.platform != "win32":
    import fcntl

# Every name is PREFIX + OWNER_ID + ".reportgen-lock", or PREFIX + OWNER_ID + "-" + RANDOM + ".reportgen-partial".
_OWNED_NAME = re.compile(r"((?:\.|reportgen-)[0-9a-f]{16})(?:\.reportgen-lock|-[0-9a-f]{8}\.reportgen-partial)")
_LOCK_SUFFIX = ".reportgen-lock"
# Releases up to 2.0 took no lock, so only its age shows that such a file is abandoned.
_LEGACY_NAME = re.compile(r"\.[0-9a-f]{16}\.reportgen-partial")
MIN_LEGACY_AGE_SECONDS = 3600


class TemporaryPaths:
    """Allocates paths in `directory`, and removes them on `close`. Their names start with a dot if `is_hidden`.

    Construction first removes the abandoned paths in `directory`. It raises OSError if that is not writable.
    """

    def __init__(self, directory: Path, is_hidden: bool) -> None:
        remove_abandoned_paths(directory)
        self._lock_path, descriptor = _create_lock_file(directory, "." if is_hidden else "reportgen-")
        self._paths: list[Path] = []
        self._finalizer = weakref.finalize(self, _release_paths, self._paths, self._lock_path, descriptor)

    def allocate_path(self) -> Path:
        """Return an unused path, at which the caller may create a file or a directory."""
        path = self._lock_path.with_name(f"{self._lock_path.stem}-{secrets.token_hex(4)}.reportgen-partial")
        self._paths.append(path)
        return path

    def close(self) -> None:
        """Remove every allocated path, and then the lock file."""
        self._finalizer()


def remove_abandoned_paths(directory: Path) -> None:
    """Remove the current user's temporary paths in `directory` whose owning process has exited. Never raises."""
    paths_by_owner: dict[str, list[Path]] = defaultdict(list)
    with suppress(OSError), os.scandir(directory) as entries:
        for entry in entries:
            with suppress(OSError):
                if (match := _OWNED_NAME.fullmatch(entry.name)) and _is_owned_by_current_user(entry):
                    paths_by_owner[match[1]].append(Path(entry))
                elif _LEGACY_NAME.fullmatch(entry.name) and _is_owned_by_current_user(entry):
                    # A backup keeps its original's st_mtime.
                    age_seconds = time.time() - max(entry.stat().st_mtime, entry.stat().st_ctime)
                    if age_seconds >= MIN_LEGACY_AGE_SECONDS:
                        Path(entry).unlink()
    for owner_name, paths in paths_by_owner.items():
        if _remove_unheld_lock(directory / f"{owner_name}{_LOCK_SUFFIX}"):
            for path in paths:
                _remove_path(path)


def _is_owned_by_current_user(entry: os.DirEntry[str]) -> bool:
    is_file_or_directory = entry.is_file(follow_symlinks=False) or entry.is_dir(follow_symlinks=False)
    return is_file_or_directory and (sys.platform == "win32" or entry.stat().st_uid == os.geteuid())


def _create_lock_file(directory: Path, prefix: str) -> tuple[Path, int]:
    """Return the path and descriptor of a new, held lock file. The filelock package would slow every start-up."""
    while True:
        lock_path = directory.absolute() / f"{prefix}{secrets.token_hex(8)}{_LOCK_SUFFIX}"
        descriptor = os.open(lock_path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        if sys.platform != "win32":
            # On a file system without locks, _remove_unheld_lock fails too, so nothing is removed.
            with suppress(OSError):
                fcntl.flock(descriptor, fcntl.LOCK_EX)
        # Another run may have removed the file before it was locked.
        if lock_path.exists():
            return lock_path, descriptor
        os.close(descriptor)


def _remove_unheld_lock(lock_path: Path) -> bool:
    """Remove `lock_path` unless a process holds it. Return whether it is now absent."""
    try:
        if sys.platform == "win32":
            # Windows cannot delete a file that is open.
            lock_path.unlink()
        else:
            with lock_path.open("r+b", buffering=0) as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                lock_path.unlink()
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return True


def _release_paths(paths: list[Path], lock_path: Path, descriptor: int) -> None:
    for path in paths:
        _remove_path(path)
    os.close(descriptor)
    _remove_path(lock_path)


def _remove_path(path: Path) -> None:
    # On a read-only disk, unlink fails even for a file that does not exist.
    with suppress(OSError):
        if path.is_dir(follow_symlinks=False):
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink()
