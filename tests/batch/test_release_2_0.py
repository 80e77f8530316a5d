"""A site and a history written by release 2.0 load without loss, and send nothing again."""

import json
import re
import shutil
from pathlib import Path

import pytest
from helpers import ROOT, run_command
from mail_server import run_mail_server

LAST_RUN_TIME, WEEK_SECONDS = 1768435200, 7 * 86400
REPORT_NAMES = ("fraud", "router", "shop-north")


@pytest.fixture(autouse=True)
def release_site():
    shutil.copytree(ROOT / "tests/fixtures/release_2.0", ".", dirs_exist_ok=True)
    shutil.copytree("week3", "in")
    paths = [*Path("history").rglob("*.json"), *Path("site").rglob("2026-*.html")]
    contents = {path: path.read_bytes() for path in paths}
    yield
    assert {path: path.read_bytes() for path in paths} == contents


def test_nothing_is_built_or_mailed_again(monkeypatch):
    monkeypatch.setenv("SOURCE_DATE_EPOCH", str(LAST_RUN_TIME))
    with run_mail_server(monkeypatch) as inbox:
        output = run_command("batch reports.toml").stderr
    assert all(f"{name}: unchanged" in output for name in REPORT_NAMES)
    assert inbox.messages == []
    assert "Worse since 15 Jan 2026" in Path("site/index.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_the_next_run_keeps_every_page_and_recognizes_old_rows(monkeypatch):
    monkeypatch.setenv("SOURCE_DATE_EPOCH", str(LAST_RUN_TIME + WEEK_SECONDS))
    with Path("in/fraud.csv").open("a") as file:
        file.writelines(f"{9000 + index},2026-01-21,{index % 2},{0.9 if index < 10 else 0.1}\n" for index in range(40))
    with run_mail_server(monkeypatch):
        run_command("batch reports.toml")
    dates_page = Path("site/fraud/dates.html").read_text(encoding="utf-8")
    assert re.findall('href="2026-01-(..).html"', dates_page) == ["22", "15", "08", "01"]
    runs = json.loads(Path("site/fraud/latest.json").read_bytes())["history"]["runs"]
    assert [run["metrics"]["recall"]["value"] for run in runs] == pytest.approx([48 / 60, 47 / 60, 20 / 60, 5 / 20])
