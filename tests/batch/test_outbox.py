"""The outbox loses no notification, and repeats one only after a kill, with a note that says so."""

import os
import re
import tempfile
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest
from batch_helpers import ADDRESS_A, ADDRESS_B, read_index, run_batch_on_day, write_config, write_predictions
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test
from mail_server import run_mail_server

from reportgen.batch.state import ReportState
from reportgen.renderers.content import Assets

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::ResourceWarning")

NOTIFY_ON_PROBLEM_CONFIG = (
    f'email_to = ["{ADDRESS_A}", "{ADDRESS_B}"]\nemail_when = "problem"\nrequire = "recall>=0.7"\n'
)


def get_plain_text(message):
    return message.get_body(["plain"]).get_content()


def set_unreachable(inbox, *recipients):
    """Make the server reject `recipients` with a temporary error, and accept all others."""
    inbox.replies = {recipient: ["451 Down"] * 99 for recipient in recipients}


def test_pending_notifications_survive_an_outage_and_new_input(monkeypatch):
    write_predictions(20)
    write_config(NOTIFY_ON_PROBLEM_CONFIG)
    with run_mail_server(monkeypatch) as inbox:
        set_unreachable(inbox, ADDRESS_A, ADDRESS_B)
        assert run_batch_on_day(monkeypatch, 0).exit_code == 1 and "Not sent" in read_index()
        Path("p.csv").unlink()
        run_batch_on_day(monkeypatch, 1)
        set_unreachable(inbox)
        write_predictions(30)
        assert [run_batch_on_day(monkeypatch, day).exit_code for day in (2, 3)] == [0, 0]
    [(recipients, message)] = inbox.messages
    assert recipients == [ADDRESS_A, ADDRESS_B] and "Not sent" not in read_index()
    assert "[Target missed] The report of 28 May 2026: The model catches 50%" in get_plain_text(message)
    assert "could not be made on 29 May 2026: the input file is missing" in get_plain_text(message)


def test_an_unsent_report_is_summarized_in_the_next_message(monkeypatch):
    write_predictions(20)
    write_config(f'email_to = ["{ADDRESS_A}", "{ADDRESS_B}"]\nrequire = "recall>=0.7"')
    with run_mail_server(monkeypatch) as inbox:
        set_unreachable(inbox, ADDRESS_B)
        run_batch_on_day(monkeypatch, 0)
        set_unreachable(inbox)
        write_predictions(30)
        run_batch_on_day(monkeypatch, 1)
    summary_by_recipient = {
        recipients[0]: (message["Subject"][:8], "catches 50%" in get_plain_text(message))
        for recipients, message in inbox.messages[1:]
    }
    assert summary_by_recipient == {ADDRESS_A: ("one: The", False), ADDRESS_B: ("[Earlier", True)}


@pytest.mark.slow
def test_a_wording_change_is_not_sent_but_a_newly_unmet_requirement_is(monkeypatch):
    write_predictions()
    with run_mail_server(monkeypatch) as inbox:
        for line in ("", 'title = "Fraud"', 'event = "fraud"', 'require = "recall>=0.9"'):
            write_config(f'email_to = "{ADDRESS_A}"\n{line}')
            assert "built" in run_batch_on_day(monkeypatch, 0).stderr
    assert [message["Subject"][:7] for _, message in inbox.messages] == ["one: Th", "[Target"]


def count_matches(pattern, lines):
    return Counter(match for line in lines for match in re.findall(pattern, line))


class SimulatedKill(BaseException):
    """Stands in for SIGKILL: no `except Exception` catches it."""


@pytest.mark.slow
def test_random_sequences_of_runs_outages_kills_and_edits(monkeypatch):
    # Chart rendering takes most of a run's time, and is irrelevant here.
    monkeypatch.setattr(Assets, "submit_figure", lambda self, figure: None)
    monkeypatch.setattr(Assets, "get_svg", lambda self, figure: "")
    monkeypatch.setattr(Assets, "get_png", lambda self, figure: b"")
    root_directory = Path.cwd()

    class BatchStateMachine(RuleBasedStateMachine):
        """Each input has a unique recall, which identifies its notification."""

        def __init__(self):
            super().__init__()
            os.chdir(tempfile.mkdtemp(dir=root_directory))
            inbox.messages.clear()
            set_unreachable(inbox)
            write_config(NOTIFY_ON_PROBLEM_CONFIG)
            self.day, self.input_count, self.failed_days = 0, 0, set()

        @rule(
            change=st.sampled_from(["bad", "bad", "good", "none", "missing", "title"]),
            unreachable=st.sampled_from([(), (), (ADDRESS_A,), (ADDRESS_A, ADDRESS_B)]),
            disconnects=st.sampled_from([False, False, False, True]),
            fatal_write_number=st.none() | st.integers(1, 12),
        )
        def run_next_day(self, change, unreachable=(), disconnects=False, fatal_write_number=None):
            self.day += 1
            if change in ("bad", "good"):
                self.input_count += 1
                write_predictions(self.input_count + (30 if change == "bad" else 75), positive_count=100)
            elif change == "missing":
                Path("p.csv").unlink(missing_ok=True)
            elif change == "title":
                write_config(f'{NOTIFY_ON_PROBLEM_CONFIG}title = "Model {self.day}"')
            set_unreachable(inbox, *unreachable)
            inbox.replies["DATA"] = ["hang up"] * disconnects
            writes = []

            def fsync_or_kill(file):
                writes.append(file)
                if fatal_write_number and len(writes) >= fatal_write_number:
                    raise SimulatedKill

            with monkeypatch.context() as patch, suppress(SimulatedKill):
                patch.setattr(os, "fsync", fsync_or_kill)
                run_batch_on_day(patch, self.day)
            state = ReportState.from_site(Path("site"), "one")
            if state.failure_kind == "the input file is missing":
                self.failed_days.add(state.failure_day)

        def teardown(self):
            self.run_next_day("bad")
            state = ReportState.from_site(Path("site"), "one")
            failing_recalls = {
                f"{build.metric_value:.0%}" for build in state.builds if not all(build.requirements.values())
            }
            for recipient in (ADDRESS_A, ADDRESS_B):
                texts = [get_plain_text(message) for recipients, message in inbox.messages if recipient in recipients]
                lines = [line for text in texts for line in text.splitlines()]
                first_attempts = [text for text in texts if "may already have sent you" not in text]
                confirmed_lines = [
                    line
                    for text in first_attempts
                    for line in text.splitlines()
                    if "may not have reached you" not in line
                ]
                result_pattern, failure_pattern = r"The model catches (\d+%)", "made on (.*?):"
                assert failing_recalls <= set(count_matches(result_pattern, lines))
                assert len(count_matches(failure_pattern, lines)) == len(self.failed_days)
                assert (
                    max(
                        (
                            count_matches(result_pattern, confirmed_lines)
                            + count_matches(failure_pattern, confirmed_lines)
                        ).values()
                    )
                    == 1
                )
            assert state.outbox == []

    with run_mail_server(monkeypatch) as inbox:
        machine_settings = settings(max_examples=settings().max_examples // 2, stateful_step_count=8)
        run_state_machine_as_test(BatchStateMachine, settings=machine_settings)
