"""The documentation's examples run, its links resolve, and its option reference matches --help."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from fake_servers import run_fake_confluence
from helpers import ROOT, SAMPLES, run_command, write_file
from mail_server import run_mail_server

from reportgen.cli import main
from reportgen.evaluation.findings import FINDING_RULES
from reportgen.i18n.formatter import FILTERS
from reportgen.stats.metrics import METRICS

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def find_code_blocks(page):
    """Return the language, the rest of the info string, and the text of each fenced code block in `page`."""
    return re.findall(r"^```(\w+) ?(.*?)\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


RUNNABLE_PAGES = [
    page
    for page in PAGES
    if any(
        re.search(r"reportgen build|^csv|^python|reportgen batch", f"{language} {text}") and language != "text"
        for language, _, text in find_code_blocks(page)
    )
]


@pytest.mark.slow
@pytest.mark.parametrize("page", RUNNABLE_PAGES, ids=lambda page: page.name)
def test_examples_run(page, monkeypatch):
    """Save each csv or toml block under the name in its info string, build each csv, and run the other blocks."""
    shutil.copytree(SAMPLES, "sample_data", ignore=shutil.ignore_patterns("site", "fraud_full.csv"))
    commands, namespace = [], {}
    for language, info_string, text in find_code_blocks(page):
        if language in ("csv", "toml"):
            write_file(text, info_string.split()[0])
            commands += [f"build {info_string} -o -"] * (language == "csv" and not info_string.endswith(" -"))
        elif language == "sh":
            commands += re.findall(r"^(?:uv run )?reportgen (.*)", text, re.MULTILINE)
        elif language == "python":
            exec(text, namespace)
    with run_fake_confluence(monkeypatch):
        for command in commands:
            result = run_command(command)
            assert result.exit_code == 0, (command, result.stderr)
            # cmd.exe does not accept single quotes.
            assert "'" not in command
    assert commands or Path("q1.html").exists()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for target, _, anchor in re.findall(r"\]\(([^)#]*)(#([^)]+))?\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.+)", path.read_text(encoding="utf-8").lower(), re.MULTILINE)
            assert anchor in [heading.replace(" ", "-") for heading in headings], anchor


def test_the_option_reference_matches_help():
    text = "# Options\n\nIn TOML and Python, the same names are written with underscores.\n"
    for command in main.commands:
        help_text = CliRunner().invoke(main, [command, "--help"], prog_name="reportgen", terminal_width=110).output
        text += f"\n## {command}\n\n```text\n{help_text}```\n"
    if os.environ.get("UPDATE_SNAPSHOTS"):
        (ROOT / "docs/options.md").write_text(text, encoding="utf-8")
    assert (ROOT / "docs/options.md").read_text(encoding="utf-8") == text


def test_every_metric_and_finding_is_documented():
    text = (ROOT / "docs/methods.md").read_text(encoding="utf-8")
    assert [name for name in (*METRICS, *FINDING_RULES) if f"`{name}`" not in text] == []


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX shell")
def test_the_scheduler_examples_run(monkeypatch):
    blocks = [text for _, _, text in find_code_blocks(ROOT / "docs/scheduling.md")]
    cron, workflow, airflow = (
        next(block for block in blocks if word in block) for word in ("6 * * 1  ", "jobs:", "Bash")
    )
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")

    def run_shell(lines):
        lines = re.sub("/opt/reportgen/.venv/bin/|/srv/models/", "", lines).replace("/etc/", "./")
        return subprocess.run(["sh", "-ec", lines], capture_output=True, text=True, check=False)

    write_file("actual,predicted\n1,1\n0,0\n1,0\n")
    write_file('[reports.one]\ninput = "p.csv"\nbrief = true\nemail_to = "a@example.com"\n', "reports.toml")
    with run_mail_server(monkeypatch) as inbox:
        names = [name for name in os.environ if name.startswith("REPORTGEN_SMTP")]
        write_file("".join(f"{name}='{os.environ.pop(name)}'\n" for name in names), "reportgen.env")
        result = run_shell(cron.split(maxsplit=5)[5])
    assert (result.returncode, result.stdout + result.stderr, len(inbox.messages)) == (0, "", 1)

    write_file('[reports.one]\ninput = "p.csv"\nbrief = true\nrequire = "recall>0.9"\n', "reports.toml")
    assert run_shell(re.search('bash_command="(.*)"', airflow)[1]).returncode == 0
    run_shell("git init -q --bare remote; git init -q; git remote add origin remote; git config push.default current")
    assert [run_shell(workflow.partition("run: |")[2]).returncode for _ in range(2)] == [0, 0]
    assert "site/index.html" in run_shell("git -C remote log --all --name-only").stdout


def test_every_message_filter_is_documented():
    text = (ROOT / "docs/sharing.md").read_text(encoding="utf-8")
    assert [name for name in FILTERS if f"`{name}`" not in text] == []
