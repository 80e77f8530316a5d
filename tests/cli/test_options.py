"""Repeated options, options with no effect, and the terminal's message for a target that cannot be checked."""

import os
import subprocess
import sys

import pytest
from helpers import build_json_result, get_error_message, make_csv, run_command, write_file

from reportgen.cli.terminal import describe_unmet_requirement
from reportgen.evaluation.result import Requirement, UncheckedCause
from reportgen.settings import OPTIONS, format_flag

SINGLE_VALUED_FLAGS = [
    format_flag(name) for name, option in OPTIONS.items() if option.metavar and not option.is_repeatable
]
NO_MISSES_CSV = "actual,predicted,n\n1,1,500\n0,1,600\n0,0,4000\n"


@pytest.mark.parametrize("flag", SINGLE_VALUED_FLAGS)
def test_a_repeated_single_valued_option_is_refused(flag):
    result = run_command(f"build p.csv {flag} secret1 {flag}=secret2")
    assert result.exit_code == 2
    assert f"{flag} takes one value" in result.stderr and "secret" not in result.stderr


def test_a_repeated_option_of_another_command_is_refused():
    assert "--output takes one value" in run_command("init p.csv -o a.toml --output b.toml").stderr


def test_repeatable_options_flags_and_option_like_values_are_accepted():
    write_file(NO_MISSES_CSV)
    assert run_command("build p.csv --count n --quiet --quiet --title --title -o a.json -o b.json").exit_code == 0


@pytest.mark.parametrize("cause", UncheckedCause)
def test_every_unchecked_cause_has_a_hint(cause):
    message = describe_unmet_requirement(Requirement("steady", "steady", ">=", 0, unchecked_cause=cause), None)
    expected_flag = {
        UncheckedCause.UNVERIFIED_NEGATIVES: "--checked all",
        UncheckedCause.LABEL_DELAY: "--outcome-delay",
        UncheckedCause.OVERLAPPING_RUNS: "--id or --date",
        UncheckedCause.HISTORY_DEFECT: "--history",
    }.get(cause, "")
    prefix = "Target steady could not be checked. "
    assert message.startswith(prefix) and expected_flag in message and message.removeprefix(prefix).endswith(".")


def test_the_hint_is_printed_with_quiet_and_its_fix_passes():
    write_file(NO_MISSES_CSV)
    command = "build p.csv --count n --require recall>=0.95 --quiet -o r.json"
    result = run_command(command)
    assert result.exit_code == 3 and "--checked all" in result.stderr
    assert run_command(f"{command} --checked all").exit_code == 0


def test_dates_with_no_positive_case_give_a_report():
    alert_counts = enumerate([5, 5, 5, 40, 40], 1)
    rows = [row for day, n in alert_counts for row in ((f"2026-01-0{day},0,1", n), (f"2026-01-0{day},0,0", 100 - n))]
    findings = build_json_result(make_csv("date,actual,predicted", *rows), date="date")["findings"]
    assert "one-class" in [finding["code"] for finding in findings]


@pytest.mark.parametrize("rule", ["None=None", "actual:None=None", "ACTUAL:None=None"])
def test_an_identity_rename_marks_a_class_with_or_without_a_column(rule):
    csv_text = make_csv("actual,predicted", ("None,mild", 10), ("mild,mild", 20), ("bad,bad", 20), ("bad,mild", 5))
    assert "could be a class or a missing value" in get_error_message(csv_text)
    assert build_json_result(csv_text, rename_label=rule)["data"]["rows_used"] == 55


@pytest.mark.slow
def test_the_ambiguous_spelling_error_is_independent_of_the_hash_seed():
    script = (
        "from reportgen.ingestion.inference.label_normalization import assign_class_keys\n"
        "assign_class_keys({*'aAbBcCdDeE'}, [{*'abcde'}], set(), set())"
    )
    for seed in "123":
        environment = os.environ | {"PYTHONHASHSEED": seed}
        result = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
        assert '--rename-label "A=a"' in result.stderr
