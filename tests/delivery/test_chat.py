"""Slack and Teams delivery, against fake webhooks."""

import logging
import re
from pathlib import Path

import pytest
from batch_helpers import read_index, run_batch_on_day, write_config, write_predictions
from fake_servers import FakeSlack, FakeTeams, run_fake_confluence, run_fake_server
from helpers import MARKUP, make_predictions_from_counts, run_command

import reportgen


@pytest.fixture(params=["slack", "teams"])
def chat(request, monkeypatch):
    service = FakeSlack() if request.param == "slack" else FakeTeams()
    service.name = request.param
    with run_fake_server(monkeypatch, service, f"REPORTGEN_{request.param.upper()}_URL"):
        yield service


def test_a_post_has_the_verdict_recommendation_warnings_and_link(chat, monkeypatch):
    table = make_predictions_from_counts(30, 5, 10, 55, note="private row")
    report = reportgen.build(table, require="recall>=0.9", examples=2, show="note", sections="examples")
    with run_fake_confluence(monkeypatch) as site:
        report.publish(chat.name, "confluence:ML/T")
    [text] = chat.texts
    expected_phrases = (
        report.verdict,
        report.recommendation.title,
        "Target missed",
        f"{site.url}/wiki/spaces/ML/pages/1",
    )
    assert all(phrase in text for phrase in expected_phrases) and "private row" not in text


def test_user_text_triggers_no_mention_and_is_truncated(chat):
    reportgen.build(
        make_predictions_from_counts(30, 5, 10, 55), title=MARKUP * 9, event=MARKUP + "語" * 3000, brief=True
    ).publish(chat.name)
    assert not re.search(r"@channel|<!here|<at>|{{", chat.texts[0])


def test_rate_limiting_is_retried_and_the_url_is_redacted_from_errors_and_logs(chat, caplog):
    write_predictions()
    caplog.set_level(logging.DEBUG)
    chat.faults = {"POST": [429, 503, None, 404]}
    results = [run_command(f"build p.csv --brief -o r.json --publish {chat.name}") for _ in range(2)]
    assert ([result.exit_code for result in results], len(chat.posts)) == ([0, 1], 1)
    assert "404" in results[1].stderr and "s3cret" not in results[1].output + caplog.text


@pytest.mark.slow
def test_chat_uses_the_outbox_and_email_when(chat, monkeypatch):
    monkeypatch.setenv("OUR_HOOK", chat.url + chat.path)
    monkeypatch.delenv(f"REPORTGEN_{chat.name.upper()}_URL")
    monkeypatch.setenv("REPORTGEN_HTTP_TIMEOUT", "0.4")
    write_config(
        f'publish = "{chat.name}"\nemail_when = "problem"\nrequire = "recall>=0.7"\n'
        f'variables.REPORTGEN_{chat.name.upper()}_URL = "OUR_HOOK"\n[site]\nurl = "https://reports.example.com/"'
    )
    write_predictions(30)
    assert (run_batch_on_day(monkeypatch, 0).exit_code, chat.posts) == (0, [])
    write_predictions(20)
    assert f"due to {chat.name}" in run_batch_on_day(monkeypatch, 1, "--dry-run").stderr and not chat.requests
    chat.faults = {"POST": [400, "hang"]}
    assert run_batch_on_day(monkeypatch, 1).exit_code == 1 and "Not sent" in read_index()
    assert "may have arrived" in run_batch_on_day(monkeypatch, 2).stderr
    assert (run_batch_on_day(monkeypatch, 3).exit_code, len(chat.posts)) == (3, 1)
    assert "https://reports.example.com/one/2026-05-29.html" in chat.texts[0]
    Path("p.csv").unlink()
    run_batch_on_day(monkeypatch, 4)
    assert "input file is missing" in chat.texts[1] and "may not have reached you" in chat.texts[1]
    assert not any(b"s3cret" in path.read_bytes() for path in Path("site").rglob("*") if path.is_file())


def test_a_failed_channel_does_not_stop_the_next(chat, monkeypatch):
    write_predictions()
    with run_fake_confluence(monkeypatch) as site:
        site.save_page("T", "<p>Mine</p>")
        assert (
            run_command(f"build p.csv --brief -o r.json --publish confluence:ML/T --publish {chat.name}").exit_code == 1
        )
    assert "/spaces/" not in chat.texts[0]


@pytest.mark.parametrize(
    ("target", "url", "expected_text"),
    [
        ("slack", "", "needs REPORTGEN_SLACK_URL"),
        ("slack", "http://chat.invalid/s3cret", "must be an https:// URL"),
        ("slack", "http://127.0.0.1.invalid/s3cret", "must be an https:// URL"),
        ("slack:https://chat.invalid/s3cret", "", "Set URLs in environment variables"),
        ("slack --variables REPORTGEN_SLACK_URL=https://chat.invalid/s3cret", "", "names of two variables"),
        ("confluence:Title", "", "confluence:SPACE/Title"),
        ("'mediawiki:Model #2'", "", "none of #"),
    ],
)
def test_settings_are_checked_before_the_input_is_read(monkeypatch, target, url, expected_text):
    monkeypatch.setenv("REPORTGEN_SLACK_URL", url)
    result = run_command(f"build absent.csv -o r.json --publish {target}")
    assert result.exit_code == 2 and expected_text in result.stderr and "s3cret" not in result.output


def test_a_post_is_not_retried_after_a_gateway_timeout(chat, monkeypatch):
    write_predictions()
    write_config(f'publish = "{chat.name}"')
    chat.faults["POST"] = [504]
    assert "may have arrived" in run_batch_on_day(monkeypatch, 0).stderr
    assert (run_batch_on_day(monkeypatch, 0).exit_code, len(chat.requests)) == (0, 1)


def test_an_alert_is_still_sent_after_its_input_file_is_deleted(chat, monkeypatch):
    write_predictions(20, "in/a.csv")
    write_predictions(30, "in/b.csv")
    options = f'publish = "{chat.name}"\nemail_when = "problem"\nrequire = "recall>=0.7"\nbrief = true'
    Path("r.toml").write_text(f'[reports.shop]\ninput = "in/*.csv"\nmatch = "each"\n{options}', encoding="utf-8")
    chat.faults["POST"] = [400]
    run_batch_on_day(monkeypatch, 0)
    Path("in/a.csv").unlink()
    run_batch_on_day(monkeypatch, 1)
    run_batch_on_day(monkeypatch, 2)
    [text] = chat.texts
    assert "shop-a" in text and "50%" in text
