"""The temporary paths of a killed run are removed, and no others."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from reportgen import temporary_paths
from reportgen.filesystem import write_files_atomically
from reportgen.ingestion.sources.base import TempFiles
from reportgen.temporary_paths import TemporaryPaths, remove_abandoned_paths

# Blocks in the middle of an atomic write, while it also holds a temporary copy of an input.
BLOCKED_WRITER_SCRIPT = """
import os, pathlib, tempfile
from reportgen.filesystem import write_files_atomically
from reportgen.ingestion.sources.base import TempFiles
tempfile.tempdir = "temporary"
temp_files = TempFiles()
temp_files.create_path(".csv").write_text("rows")
os.fsync = lambda descriptor: (print("blocked", flush=True), input())
write_files_atomically({pathlib.Path("output/killed.html"): b"partial"})
"""


def list_paths():
    return {path.as_posix() for path in Path().glob("*/**/*")}


def run_writer():
    write_files_atomically({Path("output/r.html"): b"page"})
    temp_files = TempFiles()
    temp_files.create_path()
    temp_files.close()


def test_the_paths_of_another_process_are_removed_only_after_it_is_killed(monkeypatch):
    Path("temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", "temporary")
    command = [sys.executable, "-c", BLOCKED_WRITER_SCRIPT]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "blocked\n"
            live_paths = list_paths()
            run_writer()
            # Two lock files, a staged file, a directory and the file in it.
            assert len(live_paths) == 5 and list_paths() == live_paths | {"output/r.html"}
        finally:
            process.kill()
    run_writer()
    assert list_paths() == {"output/r.html"}


def test_the_paths_of_the_same_process_are_kept_until_close():
    owner = TemporaryPaths(Path(), is_hidden=True)
    (path := owner.allocate_path()).touch()
    remove_abandoned_paths(Path())
    assert path.exists()
    owner.close()
    assert list(Path().iterdir()) == []


@pytest.mark.skipif(sys.platform == "win32", reason="needs symbolic links and user IDs")
def test_similar_names_symbolic_links_and_paths_of_other_users_are_kept(monkeypatch):
    monkeypatch.setattr(temporary_paths, "MIN_LEGACY_AGE_SECONDS", 0)
    Path("reportgen-checkout").mkdir()
    for name in ("reportgen-checkout/data.csv", ".notes.reportgen-partial", "a.reportgen-lock"):
        Path(name).touch()
    Path("reportgen-0123456789abcdef-01234567.reportgen-partial").symlink_to("reportgen-checkout")
    expected_paths = set(Path().rglob("*"))
    (abandoned_path := Path(".0123456789abcdef-01234567.reportgen-partial")).touch()
    with monkeypatch.context() as patch:
        patch.setattr(os, "geteuid", lambda: abandoned_path.stat().st_uid + 1)
        remove_abandoned_paths(Path())
    assert abandoned_path.exists()
    remove_abandoned_paths(Path())
    assert set(Path().rglob("*")) == expected_paths


def test_a_partial_file_of_release_2_0_is_removed_only_when_old(monkeypatch):
    (path := Path(".0123456789abcdef.reportgen-partial")).touch()
    remove_abandoned_paths(Path())
    assert path.exists()
    monkeypatch.setattr(temporary_paths, "MIN_LEGACY_AGE_SECONDS", 0)
    remove_abandoned_paths(Path())
    assert not path.exists()
