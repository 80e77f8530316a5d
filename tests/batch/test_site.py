"""The site's index and navigation, and the selection of the newest input."""

import os
import re
from pathlib import Path

import pytest
from batch_helpers import ADDRESS_A, read_index, run_batch_on_day, write_config, write_predictions
from helpers import make_predictions_from_counts, run_command, write_file
from mail_server import run_mail_server

from reportgen.batch.builder import ReportBuilder
from reportgen.batch.newest_file import find_newest_file

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def read_badges():
    return re.findall('class="badge \\w+">([^<]+)', read_index())


@pytest.mark.parametrize("history", ["", 'history = "runs"'])
@pytest.mark.slow
def test_the_index_the_terminal_and_the_email_agree_on_a_degradation(monkeypatch, history):
    write_config(f'email_to = "{ADDRESS_A}"\nemail_when = "problem"\n{history}')
    with run_mail_server(monkeypatch) as inbox:
        for day, true_positive_count in enumerate([180, 177, 183]):
            write_predictions(true_positive_count, positive_count=200)
            assert "1 fine" in run_batch_on_day(monkeypatch, day).stderr
        assert (read_badges(), inbox.messages) == (["Steady"], [])
        write_predictions(130, positive_count=200)
        result = run_batch_on_day(monkeypatch, 3)
    assert (result.exit_code, read_badges()) == (0, ["Worse since 31 May 2026"])
    assert "worse since 2026-05-31" in result.stderr and "0 fine, 1 needing attention" in result.stderr
    assert "It catches 65%, down from 90%." in read_index() and "1 of 1 report needs attention" in read_index()
    [(_, message)] = inbox.messages
    assert message["Subject"].startswith("[Worse]") and "90%" in message.get_body(["plain"]).get_content()
    assert run_batch_on_day(monkeypatch, 3, "--quiet").output == ""


def test_reports_that_need_attention_are_listed_first():
    write_predictions()
    write_file(make_predictions_from_counts(0, 0, 40, 60).to_csv(index=False), "idle.csv")
    write_config('[reports.idle]\ninput = "idle.csv"')
    run_command("batch r.toml")
    assert read_badges() == ["Not recommended", "Serious problem", "Up to date"]


def test_an_old_or_stale_input_does_not_hide_an_unmet_requirement(monkeypatch):
    write_config('require = "recall>=0.7"\nstale_after_days = 7')
    for day, true_positive_count in enumerate([30, 20, 30]):
        write_predictions(true_positive_count)
        run_batch_on_day(monkeypatch, day)
    assert (
        read_badges() == ["Target missed", "Not recommended", "Old file"]
        and "50%, against a target of at least 70%" in read_index()
    )
    run_batch_on_day(monkeypatch, 9)
    assert read_badges() == ["Target missed", "Not recommended", "Old file", "Stale"]
    write_predictions(31)
    run_batch_on_day(monkeypatch, 10)
    assert read_badges() == ["Fell and recovered"] and "75%, 50%, 78%<" in read_index()


def test_a_report_being_built_is_not_shown_as_failed(monkeypatch):
    write_predictions()
    write_config()
    badges_during_build, build_report = [], ReportBuilder._build_report
    monkeypatch.setattr(
        ReportBuilder, "_build_report", lambda *args: (badges_during_build.append(read_badges()), build_report(*args))
    )
    run_command("batch r.toml")
    assert badges_during_build == [["Being built"]]


def test_only_site_pages_have_navigation_links(monkeypatch):
    write_predictions()
    write_config(f'output = "copy.html"\nemail_to = "{ADDRESS_A}"')
    with run_mail_server(monkeypatch) as inbox:
        run_batch_on_day(monkeypatch, 0)
    page = Path("site/one/2026-05-28.html").read_text(encoding="utf-8")
    links = re.findall('<a href="([^#"]+)"', page)
    assert "<b>28 May 2026</b>" in page and links == ["../index.html", "dates.html", "latest.html"]
    assert all(Path("site/one", link).exists() for link in links)
    attachment = next(inbox.messages[0][1].iter_attachments()).get_content()
    assert "index.html" not in attachment + Path("copy.html").read_text(encoding="utf-8")


def test_batch_finds_its_config_and_prints_the_index_path():
    write_predictions()
    write_config("threshold = 0.3", "reports.toml")
    write_file("", "deep/down/file")
    root_directory = Path.cwd()
    os.chdir("deep/down")
    output = run_command("batch").stderr
    assert f"The index is {root_directory / 'site' / 'index.html'}" in output
    assert "threshold" in output and "--threshold" not in output


@pytest.mark.parametrize(
    "names",
    [
        ["p-2025-12.csv", "p-2026-01.csv", "p-2026-02.csv"],
        ["p_2026_9_30.csv", "p_2026_10_1.csv"],
        ["20260131T2300.csv", "20260201T0100.csv", "20260201T0930.csv"],
        ["2026-W9.csv", "2026-W10.csv"],
        ["2025/12/p.csv", "2026/01/p.csv"],
        ["day=2026-01-09/p.csv", "day=2026-01-10/p.csv"],
        ["Dec 2025.csv", "January 2026.csv", "Feb-2026.csv"],
        ["31.12.2025.csv", "01.01.2026.csv"],
        ["template.csv", "p-2026-01.csv"],
    ],
)
def test_a_date_in_the_name_takes_precedence_over_mtime(names):
    paths = [write_file("", name) for name in names]
    for age_seconds, path in enumerate(paths):
        os.utime(path, (2e9 - age_seconds,) * 2)
    assert find_newest_file(paths) == paths[-1]


def test_a_file_with_no_date_is_newest_if_its_mtime_is_clearly_latest():
    archive, current = write_file("", "p-2026-01.csv"), write_file("", "p.csv")
    os.utime(archive, (1e9, 1e9))
    assert find_newest_file([archive, current]) == current


@pytest.mark.parametrize(
    ("expected_name", "copy_name"),
    [
        ("p_2026-09-08.csv", "p_backup.csv"),
        ("p_2026-09-08.csv", "p_saved_by_ann.csv"),
        ("p_2026-09-08.csv", "p_backup_2026-09-09.csv"),
        ("p_2026-09-08.csv", "p_2026-09-08 - Copy.csv"),
        ("p.csv", "p.old.csv"),
        ("old_model_2026-09-08.csv", "old_model_2026-09-01.csv"),
        ("gold_2026-09-08.csv", "template.csv"),
    ],
)
def test_a_recent_copy_is_not_the_newest_file(expected_name, copy_name):
    expected_path, copy_path = write_file("", expected_name), write_file("", copy_name)
    os.utime(expected_path, (1e9, 1e9))
    assert find_newest_file([copy_path, expected_path]) == expected_path


def test_a_default_currency_does_not_fail_a_report_without_costs():
    write_predictions()
    write_file('[defaults]\nbrief = true\ncurrency = "EUR"\n[reports.one]\ninput = "p.csv"', "r.toml")
    assert run_command("batch r.toml").exit_code == 0


def test_an_unchanged_batch_writes_only_the_index_and_only_once(monkeypatch):
    write_predictions()
    write_config("".join(f'[reports.r{number}]\ninput = "p.csv"\n' for number in range(3)))
    run_command("batch r.toml")
    writes = []
    monkeypatch.setattr(os, "fsync", writes.append)
    assert run_command("batch r.toml").stderr.count(": unchanged") == 4 and len(writes) == 1
