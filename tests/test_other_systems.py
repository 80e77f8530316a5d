"""Simulated Windows behavior, and pickling a Report for another process."""

import os
import pickle
import tomllib
from pathlib import Path

import pytest
from helpers import (
    ALL_OPTIONS,
    FRAUD,
    get_error_message,
    make_multiclass_predictions,
    make_predictions_from_counts,
    run_command,
    write_file,
)

import reportgen
from reportgen.errors import quote_shell_argument


def test_a_locked_output_leaves_the_others_unchanged(monkeypatch):
    write_file("old", "r.html")
    write_file("old", "r.md")
    replace = Path.replace

    def replace_unless_locked(self, target):
        if Path(target).name == "r.md":
            raise PermissionError(13, "Access is denied")
        return replace(self, target)

    monkeypatch.setattr(Path, "replace", replace_unless_locked)
    with pytest.raises(reportgen.WriteError, match="open in another program"):
        reportgen.build(make_predictions_from_counts(3, 1, 1, 5), brief=True).save("r.html", "r.json", "r.md")
    assert {path.name: path.read_text() for path in Path().rglob("*") if path.is_file()} == {
        "r.html": "old",
        "r.md": "old",
    }


def test_init_across_drives(monkeypatch):
    def raise_drive_mismatch(*_):
        raise ValueError("path is on mount 'D:', start on mount 'C:'")

    path = write_file(make_predictions_from_counts(3, 1, 1, 5).to_csv(index=False))
    with monkeypatch.context() as patch:
        patch.setattr(os.path, "relpath", raise_drive_mismatch)
        assert run_command("init p.csv").exit_code == 0
    assert (
        tomllib.loads(Path("reports.toml").read_text(encoding="utf-8"))["reports"]["p"]["input"]
        == path.absolute().as_posix()
    )


@pytest.mark.parametrize("path", [r"C:\Users\me\p.csv", r"D:\data\p.csv", r"data\new.csv"])
def test_a_windows_path_in_double_quotes_is_explained(path):
    write_file(f'[reports.a]\ninput = "{path}"', "reports.toml")
    assert "forward slashes, or in single quotes" in run_command("batch").stderr


def test_suggested_options_are_quoted_for_any_shell():
    assert list(map(quote_shell_argument, ["split=test", "Data set=test", "a>b", "$"])) == [
        "split=test",
        '"Data set=test"',
        '"a>b"',
        '"$"',
    ]
    assert '--where "data split=test"' in get_error_message("data split,actual,score\ntrain,1,0.9\ntest,0,0.1\n")


@pytest.mark.parametrize("is_rendered", [False, True])
@pytest.mark.slow
def test_a_report_survives_pickling(is_rendered):
    write_file('title = "Ours"', "house/text/summary.toml")
    for report in (
        reportgen.build(FRAUD, **ALL_OPTIONS, brief=True),
        reportgen.build(make_multiclass_predictions(), templates="house", brief=True),
    ):
        if is_rendered:
            report.to_html()
        copy = pickle.loads(pickle.dumps(report))
        assert (copy.to_html(), copy.to_json()) == (report.to_html(), report.to_json())
