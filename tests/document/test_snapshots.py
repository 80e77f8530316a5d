"""Snapshot tests of the text and layout of each sample report. `make snapshots` updates them."""

import os
from pathlib import Path

import pytest
from sample_reports import REPORTS, format_document

SNAPSHOT_DIRECTORY = Path(__file__).parent / "snapshots"


@pytest.mark.slow
@pytest.mark.parametrize("name", REPORTS)
def test_document_matches_snapshot(name):
    text, path = format_document(REPORTS[name]().document), SNAPSHOT_DIRECTORY / f"{name}.txt"
    if os.environ.get("UPDATE_SNAPSHOTS"):
        path.write_text(text, encoding="utf-8")
    assert text == path.read_text(encoding="utf-8")
