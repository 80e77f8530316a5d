"""`reportgen batch` and `reportgen init`: the config, incremental builds, failures and recovery."""

import errno
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest
from batch_helpers import (
    ADDRESS_A,
    ADDRESS_B,
    START_TIMESTAMP,
    read_index,
    run_batch_on_day,
    write_config,
    write_predictions,
)
from helpers import SAMPLES, run_command, write_file
from mail_server import run_mail_server

from reportgen.batch.newest_file import find_newest_file

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def read_all_files(*directories):
    """Return the content of every file under `directories`, by path."""
    return {
        path: path.read_bytes() for directory in directories for path in Path(directory).rglob("*") if path.is_file()
    }


def test_paths_are_relative_to_the_config_and_expand_globs_and_dates():
    write_predictions(10, "jobs [1]/in/2026-05-27.csv")
    write_predictions(name="jobs [1]/in/a.csv")
    write_predictions(20, "jobs [1]/in/b.csv")
    os.utime("jobs [1]/in/b.csv", (2e9, 2e9))
    write_file(
        """[defaults]
        brief = true
        history = "runs"
        [reports.dated]
        input = "in/{yesterday}.csv"
        output = "out/{name}-{date:%Y%m}.json"
        [reports.newest]
        input = "in/*.csv"
        match = "newest"
        [reports.shop]
        input = "in/[ab].csv"
        match = "each"
        """,
        "jobs [1]/r.toml",
    )
    assert run_command("batch 'jobs [1]/r.toml' --quiet").output == ""
    os.chdir("jobs [1]")
    assert sorted(path.parent.name for path in Path("runs").rglob("*.json")) == ["dated", "newest", "shop-a", "shop-b"]
    assert Path("out/dated-202605.json").exists()
    assert "catches 25%" in Path("site/newest/latest.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("line", "expected_text"),
    [
        ("treshold = 1", "Did you mean 'threshold'"),
        ("min-recall = 0.5", "Did you mean 'min_recall'"),
        ("min_recall = 90", "min_recall must be"),
        ("require = 'recal>0.5'", "Did you mean 'recall'"),
        ("[report.three]", "Did you mean 'reports'"),
        ('[reports."../up"]\ninput = "p.csv"', "is a directory name"),
        ('[reports.ONE]\ninput = "p.csv"', "would both write"),
        ("title = ", "not valid TOML"),
    ],
)
def test_an_invalid_config_is_rejected_before_any_job_runs(line, expected_text):
    write_predictions()
    write_config(f'[reports.two]\ninput = "p.csv"\n{line}')
    result = run_command("batch r.toml")
    assert result.exit_code == 2 and expected_text in result.stderr
    assert not Path("site").exists()


def test_a_failed_job_does_not_stop_others_and_sets_the_exit_code():
    write_predictions()
    write_file("label,score\n1,secret\n0,0.2\n", "bad.csv")
    write_config('require = "recall>0.9"\n[reports.bad]\ninput = "bad.csv"\n[reports.fine]\ninput = "p.csv"')
    result = run_command("batch r.toml")
    assert result.exit_code == 2 and "secret" in result.stderr and "1 fine, 2 needing attention" in result.stderr
    assert all(
        expected_text in read_index()
        for expected_text in ("Failed", "the input could not be read", "Target missed", "Up to date")
    )
    assert not any(b"secret" in content for content in read_all_files("site").values())
    assert [run_command(f"batch r.toml --only {name}").exit_code for name in ("one", "fine", "fnie")] == [3, 0, 2]
    assert "Failed" in read_index()


def test_dry_run_writes_nothing():
    write_predictions()
    write_config()
    assert "would be built from 'p.csv'" in run_command("batch r.toml --dry-run").stderr
    assert not Path("site").exists()


def test_only_changed_reports_are_rebuilt_and_earlier_builds_stay_linked(monkeypatch):
    write_predictions()
    write_config()
    assert "one: built" in run_batch_on_day(monkeypatch, 0).stderr
    assert "one: unchanged" in run_batch_on_day(monkeypatch, 1).stderr
    assert "one: built" in run_batch_on_day(monkeypatch, 1, "--force").stderr
    write_predictions(20)
    assert "one: built" in run_batch_on_day(monkeypatch, 2).stderr
    write_config('event = "fraud"')
    assert "one: built" in run_batch_on_day(monkeypatch, 2).stderr
    assert sorted(path.name for path in Path("site/one").glob("2*")) == [
        "2026-05-28.html",
        "2026-05-30-2.html",
        "2026-05-30.html",
    ]
    assert 'href="2026-05-28.html"' in Path("site/one/dates.html").read_text(encoding="utf-8")
    assert 'href="one/dates.html"' in read_index() and "oldest first: 75%, 50%<" in read_index()


def test_a_failed_or_stale_report_is_never_shown_as_healthy(monkeypatch):
    write_predictions()
    write_config('require = "recall>0.5"\nstale_after_days = 7')
    assert (run_batch_on_day(monkeypatch, 0).exit_code, "Targets met" in read_index()) == (0, True)
    write_predictions()
    assert (run_batch_on_day(monkeypatch, 8).exit_code, "Stale" in read_index(), "Targets met" in read_index()) == (
        3,
        True,
        False,
    )
    Path("p.csv").unlink()
    assert (
        run_batch_on_day(monkeypatch, 9).exit_code,
        "input file is missing" in read_index(),
        "Targets met" in read_index(),
    ) == (
        2,
        True,
        False,
    )
    write_predictions(31)
    assert (run_batch_on_day(monkeypatch, 10).exit_code, "Steady" in read_index()) == (0, True)


@pytest.mark.slow
def test_email_is_sent_once_and_retried_only_for_failed_recipients(monkeypatch):
    write_predictions()
    write_config(f'email_to = ["{ADDRESS_A}", "{ADDRESS_B}"]')
    with run_mail_server(monkeypatch) as inbox:
        inbox.replies = {ADDRESS_B: ["451 Later"] * 3}
        assert [run_batch_on_day(monkeypatch, day).exit_code for day in range(3)] == [1, 0, 0]
        assert inbox.recipients == [ADDRESS_A, ADDRESS_B]
        run_batch_on_day(monkeypatch, 3, "--force")
    assert inbox.recipients == [ADDRESS_A, ADDRESS_B, ADDRESS_A, ADDRESS_B]
    assert not any(b"example.com" in content for content in read_all_files("site").values())


def test_a_failure_email_gives_the_error_kind_once_a_day(monkeypatch):
    write_predictions()
    write_config(f'email_to = "{ADDRESS_A}"\nemail_when = "problem"')
    with run_mail_server(monkeypatch) as inbox:
        run_batch_on_day(monkeypatch, 0)
        write_file("label,score\n1,secret\n0,0.2\n")
        assert [run_batch_on_day(monkeypatch, day).exit_code for day in (1, 1, 2)] == [2, 2, 2]
    assert [message["Subject"] for _, message in inbox.messages] == ["[Failed] one: no report was made"] * 2
    assert "input could not be read" in inbox.messages[0][1].get_content()
    assert "secret" not in inbox.messages[0][1].as_string()


EXIT_DURING_WRITE_SCRIPT = """
import os, sys
from reportgen.cli import main
writes, fsync = [], os.fsync
os.fsync = lambda file: os._exit(9) if writes.append(file) or len(writes) == int(sys.argv[1]) else fsync(file)
main(["batch", "r.toml"])
"""


@pytest.mark.slow
@pytest.mark.parametrize("fatal_write_number", [3, 5, 7])
def test_a_kill_during_a_write_corrupts_nothing_and_the_next_run_recovers(monkeypatch, fatal_write_number):
    write_predictions()
    write_config('history = "runs"')
    run_batch_on_day(monkeypatch, 0)
    original_files = read_all_files("runs") | {path: path.read_bytes() for path in Path("site/one").glob("2*")}
    write_predictions(20)
    monkeypatch.setenv("SOURCE_DATE_EPOCH", str(START_TIMESTAMP + 86400))
    assert (
        subprocess.run(
            [sys.executable, "-c", EXIT_DURING_WRITE_SCRIPT, str(fatal_write_number)], check=False
        ).returncode
        == 9
    )
    assert original_files.items() <= read_all_files("runs", "site").items()
    assert all(path.read_text(encoding="utf-8").endswith("</html>\n") for path in Path("site").rglob("*.html"))
    assert "has not finished" in read_index()
    assert run_batch_on_day(monkeypatch, 1).exit_code == 0
    assert "catches 50%" in read_index() and len(list(Path("runs").glob("run-*"))) == 2
    assert not list(Path("site").rglob("*partial"))


def test_a_full_disk_changes_nothing(monkeypatch):
    write_predictions()
    write_config('history = "runs"')
    run_batch_on_day(monkeypatch, 0)
    original_files = read_all_files("runs", "site")
    write_predictions(20)

    def raise_disk_full(file):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", raise_disk_full)
        result = run_batch_on_day(monkeypatch, 1)
    assert result.exit_code == 1 and "No space left" in result.stderr
    assert read_all_files("runs", "site") == original_files
    assert run_batch_on_day(monkeypatch, 1).exit_code == 0


@pytest.mark.slow
def test_concurrent_runs_build_once():
    write_predictions()
    write_config()
    command = [sys.executable, "-m", "reportgen", "batch", "r.toml"]
    processes = [subprocess.Popen(command, stderr=subprocess.PIPE, text=True) for _ in range(2)]
    assert sorted(process.communicate()[1].splitlines()[0] for process in processes) == ["one: built", "one: unchanged"]


def test_unrelated_files_are_not_overwritten_or_deleted():
    write_predictions()
    write_config()
    write_file("mine", "site/index.html")
    assert run_command("batch r.toml").exit_code == 2 and Path("site/index.html").read_text() == "mine"
    Path("site/index.html").rename("site/mine.html")
    write_file("mine too", "site/one/notes.txt")
    original_files = read_all_files("site")
    assert run_command("batch r.toml").exit_code == 0 and original_files.items() <= read_all_files("site").items()


def test_a_damaged_site_record_is_not_modified():
    write_predictions()
    write_config()
    assert run_command("batch r.toml").exit_code == 0
    write_file("{", "site/.reportgen/one.json")
    assert "one.json is damaged" in run_command("batch r.toml").stderr
    assert Path("site/.reportgen/one.json").read_text() == "{"


def test_init_writes_a_working_config_and_never_overwrites_one():
    write_predictions(name='in/my "q1".csv')
    assert run_command("init 'in/my \"q1\".csv'").exit_code == 0
    config_text = Path("reports.toml").read_text(encoding="utf-8")
    assert tomllib.loads(config_text)["reports"] == {
        "my-q1": {"input": 'in/my "q1".csv', "truth": "actual", "predicted": "predicted", "positive": "1"}
    }
    assert run_command("batch reports.toml").exit_code == 0 and list(Path("history/my-q1").iterdir())
    assert run_command("init 'in/my \"q1\".csv'").exit_code == 2
    assert Path("reports.toml").read_text(encoding="utf-8") == config_text


def test_init_reports_an_ambiguous_input():
    write_file("label,score\nchurn,0.9\nstay,0.1\n")
    assert "--positive" in run_command("init p.csv").stderr
    assert "# To settle first" in Path("reports.toml").read_text(encoding="utf-8")


@pytest.mark.slow
def test_the_sample_config_works():
    shutil.copytree(SAMPLES, "samples", ignore=shutil.ignore_patterns("site", "fraud_full.csv"))
    assert run_command("batch samples/reports.toml").exit_code == 0
    assert "All 3 reports are up to date" in Path("samples/site/index.html").read_text(encoding="utf-8")


def test_one_report_cannot_overwrite_the_input_of_another():
    write_predictions()
    write_file('[{"label": 1, "pred": 1}]', "one.json")
    write_config('output = "{name}.json"\n[reports.two]\ninput = "one.json"')
    assert "is an input" in run_command("batch r.toml").stderr
    assert Path("one.json").read_text().startswith("[")


@pytest.mark.filterwarnings("default:The index page")
def test_an_invalid_override_is_shown_as_failed():
    write_predictions()
    write_file('title = "Ours"', "text/summary.toml")
    write_file('title = "Ours"', "text/site.toml")
    write_file('[defaults]\ntemplates = "."\n[reports.one]\ninput = "p.csv"\nbrief = true', "r.toml")
    assert [run_command("batch r.toml").stderr.splitlines()[0] for _ in range(2)] == ["one: built", "one: unchanged"]
    write_file('titel = "Ours"', "text/summary.toml")
    assert run_command("batch r.toml").exit_code == 2
    assert "Failed" in read_index()


def test_an_expanded_job_keeps_its_name_and_stays_listed_after_its_file_is_deleted():
    write_predictions(name="in/north/p.csv")
    write_file('[reports.shop]\ninput = "in/*/p.csv"\nmatch = "each"\nbrief = true', "r.toml")
    assert "shop-north-p: built" in run_command("batch r.toml").stderr
    write_predictions(name="in/south/p.csv")
    assert "shop-north-p: unchanged" in run_command("batch r.toml").stderr
    Path("in/north/p.csv").unlink()
    run_command("batch r.toml")
    assert "no longer there" in read_index() and "1 of 2 reports needs attention" in read_index()


def test_older_input_does_not_reset_staleness(monkeypatch):
    write_config(f'stale_after_days = 7\nemail_to = "{ADDRESS_A}"\nemail_when = "problem"')
    with run_mail_server(monkeypatch) as inbox:
        for true_positive_count, age_days in ((30, 30), (30, 30), (20, 60)):
            os.utime(write_predictions(true_positive_count), (START_TIMESTAMP - age_days * 86400,) * 2)
            assert run_batch_on_day(monkeypatch, 0).exit_code == 3
    assert ["has not changed since" in message.get_content() for _, message in inbox.messages] == [True, True]


def test_an_interrupt_between_retries_sends_no_duplicate(monkeypatch):
    write_predictions()
    write_config(f'email_to = ["{ADDRESS_A}", "{ADDRESS_B}"]')

    def interrupt_sleep(seconds):
        if seconds:
            raise KeyboardInterrupt

    with run_mail_server(monkeypatch) as inbox:
        inbox.replies = {ADDRESS_B: ["451 Later"]}
        with monkeypatch.context() as patch:
            patch.setattr("reportgen.delivery.smtp.RETRY_DELAYS_SECONDS", (1,))
            patch.setattr("reportgen.delivery.smtp.time", SimpleNamespace(sleep=interrupt_sleep))
            assert run_command("batch r.toml").exit_code == 130
        assert run_command("batch r.toml").exit_code == 0
    assert inbox.recipients == [ADDRESS_A, ADDRESS_B]


@pytest.mark.parametrize(
    "names",
    [
        ("market_2026-09-01.csv", "market_2026-01-01.csv"),
        ("p 12 Mar 2026.csv", "p 5 Mar 2026.csv"),
        ("March 12th, 2026.csv", "March 5th, 2026.csv"),
        ("sept-2026.csv", "july-2026.csv"),
    ],
)
def test_a_date_with_a_month_name_or_prefix_takes_precedence_over_mtime(names):
    paths = [Path(write_file("x", name)) for name in names]
    for path_index, path in enumerate(paths):
        os.utime(path, (1e9 + path_index,) * 2)
    assert find_newest_file(paths) == paths[0]
