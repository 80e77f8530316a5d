"""The earlier runs of a report, including those in a sibling directory from before it was renamed."""

import hashlib
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from reportgen.filesystem import LoadFailure
from reportgen.history.entry import HistoryEntry, load_entries

_DATE_PATTERN = re.compile(r"(?i)(?<!\d)20\d\d(?:[-_./T]?[WQ]?\d\d?)+|week[-_]?\d+")


@dataclass(frozen=True)
class Lineage:
    """A report's `entries`, oldest first, and its unreadable files by path relative to its directory."""

    entries: list[HistoryEntry]
    skipped_files: dict[str, LoadFailure]
    # The name of the sibling directory that holds the first of `entries`.
    predecessor_name: str | None = None
    # Whether that directory holds all of them, and has not recorded the current input.
    is_orphaned: bool = False


def compute_source_hash(files: Sequence[Path], truth_column: str | None, directory: Path) -> str | None:
    """Return a hash of `truth_column` and the paths of `files` that is equal for siblings of the history `directory`.

    Dates and partition numbers are ignored, since they change in every run. Returns None if there are no `files`.
    """
    if not files:
        return None
    directory = directory.resolve()

    def mask_date(match: re.Match[str]) -> str:
        # With match = "each", every dated file is a separate report, whose directory is named after it.
        return match[0] if match[0].replace("/", "-") in directory.name else "*"

    patterns = set()
    for file in files:
        path = file.parent.resolve() / file.name
        if path.drive == directory.drive:
            path = Path(os.path.relpath(path, directory.parent))
        if len(files) > 1:
            path = path.with_name(re.sub(r"\d+", "*", path.name))
        patterns.add(_DATE_PATTERN.sub(mask_date, path.as_posix()))
    return hashlib.sha256(repr((sorted(patterns), truth_column)).encode()).hexdigest()[:12]


def load_lineage(directory: Path, current: HistoryEntry) -> Lineage:
    """Return the runs in `directory` or, if it has none, those of a sibling with the input and setup of `current`."""
    lineage = _load_with_predecessors(directory)
    if lineage.entries or lineage.skipped_files:
        return lineage
    siblings = {path.parent for path in directory.resolve().parent.glob("*/run-*.json")}
    candidates = {sibling.name: _load_with_predecessors(sibling) for sibling in sorted(siblings)}
    matching_names = [name for name, sibling in candidates.items() if _has_same_input(sibling.entries, current)]
    if not matching_names:
        return lineage
    name = max(matching_names, key=lambda name: len(candidates[name].entries))
    entries = candidates[name].entries
    # A sibling that has just recorded this input is another report on it, and its entry is not an earlier run.
    is_active = entries[-1].fingerprint == current.fingerprint
    if is_active and len(entries) == 1:
        return lineage
    skipped_files = _prefix_paths(candidates[name].skipped_files, name)
    return Lineage(entries[:-1] if is_active else entries, skipped_files, name, is_orphaned=not is_active)


def _has_same_input(entries: Sequence[HistoryEntry], current: HistoryEntry) -> bool:
    """Return whether `entries` record `current`, or end with a comparable run of its source."""
    if any(entry.fingerprint == current.fingerprint for entry in entries):
        return True
    if not (entries and current.source_hash):
        return False
    return entries[-1].source_hash == current.source_hash and not current.setup.find_change(entries[-1].setup)


def _load_with_predecessors(directory: Path, visited_names: frozenset[str] = frozenset()) -> Lineage:
    """Return the entries in `directory`, after those of each predecessor that is not in `visited_names`."""
    entries, skipped_files = load_entries(directory)
    name = entries[0].predecessor_name if entries else None
    if name is None or name in visited_names or not (sibling := directory.resolve().parent / name).is_dir():
        return Lineage(entries, skipped_files)
    predecessor = _load_with_predecessors(sibling, visited_names | {name})
    earlier_entries = [entry for entry in predecessor.entries if entry.sequence_number < entries[0].sequence_number]
    return Lineage(earlier_entries + entries, skipped_files | _prefix_paths(predecessor.skipped_files, name), name)


def _prefix_paths(skipped_files: dict[str, LoadFailure], sibling_name: str) -> dict[str, LoadFailure]:
    return {path if "/" in path else f"../{sibling_name}/{path}": cause for path, cause in skipped_files.items()}
