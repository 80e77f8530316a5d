"""`reportgen build`: outputs, exit codes, signals, prompts and lazy imports."""

import gzip
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
from click.testing import CliRunner
from helpers import SAMPLES, build_model_result, get_confusion_counts, run_command, write_file

from reportgen.cli import main

TWO_ROW_CSV = "label,score\n1,0.8\n0,0.3\n"


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("wide_net", (4, 6, 0, 80)),
        ("strict", (2, 0, 2, 86)),
        ("flags_nothing_rare", (0, 0, 4, 86)),
        ("flags_nothing_balanced", (0, 0, 45, 45)),
    ],
)
def test_the_sample_files_have_the_expected_counts(name, counts):
    assert get_confusion_counts(build_model_result(SAMPLES / f"ninety_{name}.csv")) == counts


@pytest.mark.slow
def test_the_default_output_path_and_the_terminal_summary():
    write_file(TWO_ROW_CSV + "1,\n", "in/q1.v2.csv")
    result = run_command("build in/q1.v2.csv")
    assert (result.exit_code, result.stdout) == (0, "")
    assert Path("q1.v2-report.html").exists()
    for expected_text in (
        "3 read and 2 used",
        "truth “label”; score “score”",
        "too small to tell",
        "Wrote q1.v2-report.html",
    ):
        assert expected_text in result.stderr


def test_standard_input_to_standard_output_quietly():
    result = CliRunner().invoke(main, ["build", "-", "-o", "-", "--quiet"], input=TWO_ROW_CSV)
    assert (get_confusion_counts(json.loads(result.stdout)["models"][0]), result.stderr, list(Path().iterdir())) == (
        (1, 0, 0, 1),
        "",
        [],
    )


@pytest.mark.parametrize(
    ("arguments", "expected_code", "expected_text"),
    [
        ("none.csv", 2, "There is no file none.csv"),
        ("p.csv -o r.xlsx", 2, ".html, .json"),
        ("p.csv --threshold nan", 2, "--threshold must be a number"),
        ("p.csv --cost-miss -1 --cost-false-alarm 1", 2, "not negative"),
        ("p.csv --cost-miss 1", 2, "also needs --cost-false-alarm"),
        ("p.csv --prevalence 1.5", 2, "between 0 and 1"),
        ("p.csv --capacity 0.5", 2, "integer number of alerts"),
        ("p.csv --require recall>=80", 2, "0.8 or 80%"),
        ("p.csv --encoding klingon", 2, "not a known text encoding"),
        ("p.csv --logo p.csv", 2, "not a PNG"),
        ("p.csv -o p.csv/r.json", 1, "Could not write"),
        ("p.csv --require recall>1 -o r.json --quiet", 3, "recall>1 was missed"),
    ],
)
def test_exit_codes_and_messages(arguments, expected_code, expected_text):
    write_file(TWO_ROW_CSV)
    result = run_command(f"build {arguments}")
    assert result.exit_code == expected_code and expected_text in result.stderr
    assert Path("r.json").exists() == (expected_code == 3)


def test_an_output_never_overwrites_an_input():
    path = write_file('[{"label": 1, "score": 0.5}]', "p.json")
    Path("link.json").symlink_to(path)
    for output in ("p.json", "./link.json"):
        assert "is an input" in run_command(f"build p.json -o {output}").stderr
    assert path.read_text().startswith("[")


@pytest.mark.slow
def test_a_failure_leaves_existing_outputs_unchanged():
    write_file(TWO_ROW_CSV)
    write_file("earlier", "r.json")
    Path("taken.html").mkdir()
    assert run_command("build p.csv -o r.json -o taken.html").exit_code == 1
    assert (Path("r.json").read_text(), len(list(Path().iterdir()))) == ("earlier", 3)


def test_a_read_only_directory_error_names_the_output(monkeypatch):
    def raise_permission_error(*_, **__):
        raise PermissionError(13, "Permission denied")

    write_file(TWO_ROW_CSV)
    monkeypatch.setattr(Path, "mkdir", raise_permission_error)
    monkeypatch.setattr(Path, "unlink", raise_permission_error)
    result = run_command("build p.csv -o r.json")
    assert (result.exit_code, "Errno" in result.output, "r.json" in result.output) == (1, False, True)


def test_a_failed_temporary_copy_is_a_write_error(monkeypatch):
    write_file(gzip.compress(TWO_ROW_CSV.encode()), "p.csv.gz")
    monkeypatch.setattr(tempfile, "tempdir", "missing")
    result = run_command("build p.csv.gz")
    assert (result.exit_code, "TMPDIR" in result.output) == (1, True)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="has no such signals")
@pytest.mark.parametrize("name", ["SIGHUP", "SIGTERM"])
def test_a_signal_leaves_no_copy_of_piped_data(name):
    temporary_directory, signal_number = Path("tmp").absolute(), getattr(signal, name)
    temporary_directory.mkdir()
    with subprocess.Popen(
        [sys.executable, "-m", "reportgen", "build", "-"],
        stdin=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env={**os.environ, "TMPDIR": str(temporary_directory)},
        preexec_fn=lambda: signal.signal(signal_number, signal.SIG_DFL),
    ) as process:
        while not list(temporary_directory.glob("*/*")) and process.poll() is None:
            time.sleep(0.02)
        process.send_signal(signal_number)
        process.stdin.close()
        assert process.wait(30) not in (0, 2)
    assert not list(temporary_directory.iterdir())


def test_a_replaced_file_keeps_its_permissions():
    write_file(TWO_ROW_CSV)
    write_file("earlier", "r.json").chmod(0o600)
    run_command("build p.csv -o r.json")
    assert Path("r.json").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("arguments", "forbidden_modules"),
    [("build --help", "numpy pandas jinja2"), ("build p.csv -o r.json", "altair vl_convert duckdb typst")],
)
@pytest.mark.slow
def test_heavy_libraries_load_only_when_needed(arguments, forbidden_modules):
    write_file(TWO_ROW_CSV)
    command = [sys.executable, "-X", "importtime", "-m", "reportgen", *arguments.split()]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported_modules = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "click" in imported_modules and not imported_modules & set(forbidden_modules.split())


@pytest.mark.slow
def test_a_script_needs_no_main_guard():
    write_file(
        "import reportgen\nprint('ran')\nreportgen.build(truth=[1, 0], score=[0.9, 0.1]).save('r.html')", "script.py"
    )
    result = subprocess.run([sys.executable, "-W", "error", "script.py"], capture_output=True, text=True, check=True)
    assert (result.stdout, result.stderr, Path("r.html").exists()) == ("ran\n", "", True)


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="needs a pseudo-terminal")
@pytest.mark.slow
def test_a_terminal_prompts_for_ambiguous_options_and_prints_them():
    write_file("result,score\nchurn,0.9\nstay,0.6\n")
    controller_fd, terminal_fd = os.openpty()
    os.write(controller_fd, b"1\n2\n")
    subprocess.run(
        [sys.executable, "-m", "reportgen", "build", "p.csv", "-o", "r.json"],
        stdin=terminal_fd,
        stderr=terminal_fd,
        stdout=terminal_fd,
        check=True,
        timeout=60,
    )
    terminal_output = b""
    while b"Wrote" not in terminal_output:
        terminal_output += os.read(controller_fd, 1 << 16)
    os.close(controller_fd)
    os.close(terminal_fd)
    assert b"Next time, add: --truth result --positive stay" in terminal_output


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_reports_can_be_saved_from_a_forked_child_and_after_the_main_thread_exits():
    script = """
import os, threading, time, reportgen
report = reportgen.build(truth=[1, 0], score=[0.9, 0.1], brief=True)
report.save("parent.pdf")
if not os.fork():
    report.save("child.pdf")
    os._exit(0)
os.wait()
threading.Thread(target=lambda: time.sleep(0.2) or reportgen.build(truth=[1], predicted=[1]).save("late.html")).start()
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=90)
    assert Path("child.pdf").read_bytes() == Path("parent.pdf").read_bytes()
    assert Path("late.html").exists()
