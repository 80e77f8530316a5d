"""Resolution of input paths, globs and directories to files."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from reportgen.errors import InputError, MissingInputError
from reportgen.filesystem import compute_file_sha256, expand_home_directory

STDIN_PATH = Path("-")
# The glob that identifies each table format whose directory also keeps superseded data files.
VERSIONED_TABLE_MARKERS = {"_delta_log": "Delta", "metadata/*.metadata.json": "Iceberg", ".hoodie": "Hudi"}

_COMPRESSION_SUFFIX = r"(\.(gz|bz2|xz|zst|zip))?$"
_TABLE_SUFFIX_PATTERN = re.compile(
    r"\.(csv|tsv|tab|txt|parquet|pq|json|jsonl|ndjson|xls[xmb]?|ods|feather|arrow|arff|np[yz]|dta|xpt|sas7bdat)"
    + _COMPRESSION_SUFFIX,
    re.IGNORECASE,
)
# A partition without a format suffix, such as Hadoop's part-00000.
_PART_FILE_PATTERN = re.compile(r"part[\w-]*" + _COMPRESSION_SUFFIX)
# Lock files, hidden files, backups and incomplete downloads.
_IGNORED_FILE_PATTERN = re.compile(
    r"^(~\$|\.)|(~|\.(bak|backup|old|orig|save|swp|tmp|temp|part|partial|crdownload|crc)\d*)$", re.IGNORECASE
)
_COPY_AFFIX_PATTERN = re.compile(
    r"^copy of | ?\(\d+\)$|[ _.-]+(copy|kopie|copie|backup|bak|old|orig|original)( ?\(?\d+\)?)?$", re.IGNORECASE
)
_BACKUP_DIRECTORY_NAMES = {"backup", "backups", "bak", "old", "copy", "archive"}
# Smaller files can be identical by chance.
_MIN_DUPLICATE_BYTES = 32


def resolve_input_files(data: Any) -> list[Path]:
    """Return the files that `data` names, to be read as one table, or an empty list if `data` is in memory."""
    items = data if isinstance(data, list | tuple) else [data]
    return find_partition_files(items) if items and all(isinstance(item, str | os.PathLike) for item in items) else []


def find_partition_files(patterns: Sequence[str | os.PathLike[str]]) -> list[Path]:
    """Return `find_files(patterns)`, after checking that no glob or directory would load any row twice."""
    for pattern in patterns:
        if not os.path.isfile(expand_home_directory(pattern)):  # noqa: PTH113 (Path.is_file raises on long names)
            files = find_files([pattern])
            _validate_not_versioned_table(files)
            _validate_no_duplicate_files(files)
    return find_files(patterns)


def find_files(patterns: Iterable[str | os.PathLike[str]]) -> list[Path]:
    """Return the distinct files that match `patterns`, each of which is a path, a glob or a directory."""
    files_by_real_path: dict[Path, Path] = {}
    for pattern in patterns:
        path = expand_home_directory(pattern)
        exists = path == STDIN_PATH or os.path.exists(path)  # noqa: PTH110 (Path.exists raises on long names)
        matches = [path] if exists else _expand_glob(path)
        files = [file for match in matches for file in (_list_table_files(match) if match.is_dir() else [match])]
        if not files:
            raise MissingInputError(f"{path} contains no table files." if matches else f"There is no file {path}.")
        files_by_real_path |= {file.resolve(): file for file in files}
    return list(files_by_real_path.values())


def _expand_glob(pattern: Path) -> list[Path]:
    """Return the sorted matches of `pattern`, without backup and hidden files unless `pattern` asks for those."""
    matches = sorted(map(Path, glob.glob(str(pattern), recursive=True)))  # noqa: PTH207
    if _IGNORED_FILE_PATTERN.search(pattern.name):
        return matches
    return [path for path in matches if not _IGNORED_FILE_PATTERN.search(path.name)]


def _list_table_files(directory: Path) -> list[Path]:
    """Return the non-empty, non-hidden table files under `directory`, sorted."""

    def is_table_file(path: Path) -> bool:
        is_hidden = any(name.startswith((".", "_", "~$")) for name in path.relative_to(directory).parts)
        has_table_name = _TABLE_SUFFIX_PATTERN.search(path.name) or _PART_FILE_PATTERN.fullmatch(path.name)
        return bool(has_table_name) and not is_hidden and path.is_file() and path.stat().st_size > 0

    return sorted(filter(is_table_file, directory.rglob("*")))


def _validate_not_versioned_table(files: Sequence[Path]) -> None:
    """Raise InputError if any of `files` is inside a Delta, Iceberg or Hudi table."""
    for directory in sorted({parent for file in files for parent in file.absolute().parents}):
        for marker, table_format in VERSIONED_TABLE_MARKERS.items():
            if any(map(os.path.exists, glob.iglob(f"{glob.escape(str(directory))}/{marker}"))):  # noqa: PTH207
                raise InputError(
                    f"{directory.name} is a table in {table_format} format, whose directory also contains replaced "
                    "and deleted rows. Export its current rows, or load it with its own library and pass the result "
                    "to reportgen.build."
                )


def _validate_no_duplicate_files(files: Sequence[Path]) -> None:
    """Raise InputError if one of `files` is a copy of another, judging by name or by content."""
    files_by_base_name: dict[tuple[str, ...], Path] = {}
    files_by_size: dict[tuple[int, tuple[str, ...]], list[Path]] = defaultdict(list)
    for file in filter(Path.is_file, files):
        directories = tuple(name for name in file.parts[:-1] if name.lower() not in _BACKUP_DIRECTORY_NAMES)
        base_name = _COPY_AFFIX_PATTERN.sub("", _TABLE_SUFFIX_PATTERN.sub("", file.name))
        original = files_by_base_name.setdefault((*directories, base_name), file)
        if original != file:
            raise _make_duplicate_error(original, file, "look like two versions of one file")
        # Identical files in different Hive partitions describe different cases.
        partition = tuple(name for name in directories if "=" in name)
        files_by_size[file.stat().st_size, partition].append(file)
    for (size, _), same_size_files in files_by_size.items():
        if size < _MIN_DUPLICATE_BYTES or len(same_size_files) == 1:
            continue
        files_by_checksum: dict[str, Path] = {}
        for file in same_size_files:
            original = files_by_checksum.setdefault(compute_file_sha256(file), file)
            if original != file:
                raise _make_duplicate_error(original, file, "contain the same rows")


def _make_duplicate_error(original: Path, duplicate: Path, reason: str) -> InputError:
    return InputError(
        f"{original} and {duplicate} {reason}, so their rows would count twice. "
        "Move one elsewhere, or list each input file explicitly."
    )
