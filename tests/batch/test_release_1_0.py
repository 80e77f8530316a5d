"""A site and a history written by release 1.0 load without loss."""

import json
import re
import shutil
from pathlib import Path

import pytest
from helpers import ROOT, get_first_screen_text, make_predictions_from_counts, run_command, write_file
from mail_server import run_mail_server

import reportgen

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

LAST_RUN_TIME = 1768435200  # 15 January 2026
WEEK_SECONDS = 7 * 86400


@pytest.fixture(autouse=True)
def release_site(isolated_directory):
    shutil.copytree(ROOT / "tests/fixtures/release_1.0", ".", dirs_exist_ok=True)
    paths = [*Path("history").rglob("*.json"), *Path("site").rglob("2026-*.html")]
    contents = {path: path.read_bytes() for path in paths}
    yield
    assert {path: path.read_bytes() for path in paths} == contents


def test_nothing_is_built_or_mailed_again(monkeypatch):
    monkeypatch.setenv("SOURCE_DATE_EPOCH", str(LAST_RUN_TIME))
    with run_mail_server(monkeypatch) as inbox:
        output = run_command("batch reports.toml").stderr
    assert all(f"{name}: unchanged" in output for name in ("fraud", "router", "shop-north"))
    assert inbox.messages == []
    assert "Worse since 15 Jan 2026" in Path("site/index.html").read_text(encoding="utf-8")


def test_the_next_run_keeps_every_build_and_entry(monkeypatch):
    monkeypatch.setenv("SOURCE_DATE_EPOCH", str(LAST_RUN_TIME + WEEK_SECONDS))
    table = make_predictions_from_counts(15, 5, 25, 55)
    write_file(table.assign(score=table.pop("predicted") * 0.6 + 0.2).to_csv(index=False), "in/fraud.csv")
    with run_mail_server(monkeypatch):
        run_command("batch reports.toml")
    links = set(re.findall('href="([^"]+)"', Path("site/index.html").read_text(encoding="utf-8")))
    assert {"fraud/dates.html", "router/dates.html", "router/latest.html", "shop-north/latest.html"} <= links
    for name, days in {"fraud": ["22", "15", "08", "01"], "router": ["08", "01"]}.items():
        assert (
            re.findall('href="2026-01-(..).html"', Path(f"site/{name}/dates.html").read_text(encoding="utf-8")) == days
        )
    runs = json.loads(Path("site/fraud/latest.json").read_bytes())["history"]["runs"]
    assert [run["metrics"]["recall"]["value"] * 40 for run in runs] == pytest.approx([32, 31, 16, 15])
    assert [run["break_before"] for run in runs] == [None] * 4


def test_a_multiclass_history_continues(monkeypatch):
    monkeypatch.setenv("SOURCE_DATE_EPOCH", str(LAST_RUN_TIME + WEEK_SECONDS))
    write_file("queue,truth,pred\n" + "main,a,a\nmain,b,b\nmain,c,c\n" * 5 + "main,a,b\n" * 85, "in/router.csv")
    report = reportgen.build("in/router.csv", where="queue=main", history="history/router")
    assert [run["metrics"]["accuracy"]["value"] for run in report.to_dict()["history"]["runs"]] == [0.75, 0.6, 0.15]
    assert "15 of 100 cases right (15%)" in get_first_screen_text(report)


def test_the_same_input_makes_no_second_entry():
    reportgen.build("in/fraud.csv", history="history/fraud")
    reportgen.build("in/router.csv", where="queue=main", history="history/router")
    assert [len(list(Path("history", name).iterdir())) for name in ("fraud", "router")] == [3, 2]
