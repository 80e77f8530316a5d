"""Email delivery, against a real SMTP server on loopback."""

import socket
import time
from pathlib import Path
from threading import Thread

import pytest
from aiosmtpd.smtp import SMTP
from helpers import make_predictions_from_counts, run_command, write_file
from mail_server import PASSWORD, TOKEN, USER, run_mail_server

# aiosmtpd warns about its own internals, and about the connections that these tests break.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::ResourceWarning")

ADDRESS_A, ADDRESS_B, ADDRESS_C = "a@example.com", "b@example.com", "c@example.com"


def send_report(*recipients, extra_flags=""):
    write_file(make_predictions_from_counts(30, 5, 10, 55).to_csv(index=False))
    recipient_flags = " ".join(f"--email-to {address}" for address in recipients or [ADDRESS_A])
    return run_command(f"build p.csv --brief -o r.html {recipient_flags} {extra_flags}")


def set_credentials(monkeypatch, **credentials):
    for name, value in {"USER": USER, **credentials}.items():
        monkeypatch.setenv(f"REPORTGEN_SMTP_{name}", value)


@pytest.mark.parametrize(
    ("security", "credentials"),
    [
        ("none", {}),
        ("starttls", {"PASSWORD": PASSWORD}),
        ("tls", {"PASSWORD": PASSWORD}),
        ("starttls", {"TOKEN": TOKEN}),
    ],
)
def test_each_security_mode_and_authentication_method_delivers(monkeypatch, security, credentials):
    if credentials:
        set_credentials(monkeypatch, **credentials)
    with run_mail_server(monkeypatch, security) as inbox:
        result = send_report(ADDRESS_A, ADDRESS_B)
    [(recipients, message)] = inbox.messages
    assert (result.exit_code, recipients) == (0, [ADDRESS_A, ADDRESS_B])
    assert message["Subject"] == "The model catches 75% of positive cases, and 86% of its alerts are right."
    assert message["X-Unsent"] is None and message["Message-ID"]
    assert "s3cret" not in result.output + message.as_string() + Path("r.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("security", ["starttls", "tls"])
def test_a_certificate_mismatch_prevents_delivery_and_keeps_the_output_files(monkeypatch, security):
    set_credentials(monkeypatch, PASSWORD=PASSWORD)
    with run_mail_server(monkeypatch, security, certificate_host="other.example.com") as inbox:
        result = send_report()
    assert (result.exit_code, inbox.messages) == (1, [])
    assert "certificate" in result.stderr and Path("r.html").exists()


def test_a_password_is_never_sent_unencrypted(monkeypatch):
    set_credentials(monkeypatch, PASSWORD=PASSWORD)
    with run_mail_server(monkeypatch) as inbox:
        assert "never sent unencrypted" in send_report().stderr
        monkeypatch.setenv("REPORTGEN_SMTP_SECURITY", "starttls")
        assert "STARTTLS" in send_report().stderr
    assert inbox.attempts == []


def test_an_authentication_error_does_not_reveal_the_password(monkeypatch):
    set_credentials(monkeypatch, PASSWORD="s3cret-but-wrong")
    with run_mail_server(monkeypatch, "starttls"):
        result = send_report()
    assert result.exit_code == 1 and "authentication failed" in result.stderr and "s3cret" not in result.output


def test_only_transient_failures_are_retried_without_duplicate_delivery(monkeypatch):
    with run_mail_server(monkeypatch) as inbox:
        inbox.replies = {ADDRESS_B: ["451 Try later"], ADDRESS_C: ["550 No such user"], "DATA": ["250 OK", "452 Busy"]}
        result = send_report(ADDRESS_A, ADDRESS_B, ADDRESS_C)
    assert (inbox.recipients, inbox.attempts) == (
        [ADDRESS_A, ADDRESS_B],
        [ADDRESS_A, ADDRESS_B, ADDRESS_C, ADDRESS_B, ADDRESS_B],
    )
    assert result.exit_code == 1
    assert f"not delivered to {ADDRESS_C} (550 'No such user')." in result.stderr


def test_an_unconfirmed_delivery_is_not_retried(monkeypatch):
    with run_mail_server(monkeypatch) as inbox:
        inbox.replies = {"DATA": ["hang up"]}
        result = send_report()
    assert (result.exit_code, inbox.recipients) == (1, [ADDRESS_A])
    assert "may have arrived" in result.stderr


def test_a_connection_lost_before_the_body_is_retried(monkeypatch):
    async def disconnect_once(server, argument):
        monkeypatch.setattr(SMTP, "smtp_DATA", original_handler)
        server.transport.abort()

    original_handler = SMTP.smtp_DATA
    monkeypatch.setattr(SMTP, "smtp_DATA", disconnect_once)
    with run_mail_server(monkeypatch) as inbox:
        assert send_report().exit_code == 0
    assert (inbox.attempts, inbox.recipients) == ([ADDRESS_A, ADDRESS_A], [ADDRESS_A])


def test_an_oversize_message_is_reported(monkeypatch):
    with run_mail_server(monkeypatch, data_size_limit=1000):
        assert "552" in send_report().stderr


@pytest.mark.slow
def test_an_unresponsive_server_times_out(monkeypatch):
    with run_mail_server(monkeypatch), socket.create_server(("127.0.0.1", 0)) as listener:
        monkeypatch.setenv("REPORTGEN_SMTP_PORT", str(listener.getsockname()[1]))
        monkeypatch.setenv("REPORTGEN_SMTP_TIMEOUT", "0.1")
        result = send_report()
    assert result.exit_code == 1 and "timed out" in result.stderr


def test_email_when_problem_sends_only_unmet_requirements_and_failures(monkeypatch):
    with run_mail_server(monkeypatch) as inbox:
        assert send_report(extra_flags="--email-when problem --require recall>=0.5").exit_code == 0
        assert send_report(extra_flags="--email-when problem --require recall>=0.9").exit_code == 3
        assert send_report(extra_flags="--email-when problem --truth secret").exit_code == 2
    assert [message["Subject"][:8] for _, message in inbox.messages] == ["[Target ", "[Failed]"]
    assert "secret" not in inbox.messages[1][1].as_string()


def test_configuration_is_validated_before_the_report_is_built():
    assert "REPORTGEN_SMTP_HOST" in send_report().stderr
    assert "not a valid email address" in send_report("'a@example.com\nBcc: b@example.com'").stderr
    assert not Path("r.html").exists()


@pytest.mark.parametrize(("padding_length", "expects_initial_response"), [(0, True), (400, False)])
def test_a_long_token_is_sent_after_the_server_challenge(monkeypatch, padding_length, expects_initial_response):
    set_credentials(monkeypatch, TOKEN=TOKEN + "x" * padding_length)
    with run_mail_server(monkeypatch, "starttls") as inbox:
        assert send_report().exit_code == 0
    assert inbox.had_initial_response == expects_initial_response


def test_an_internationalized_domain_is_idna_encoded(monkeypatch):
    with run_mail_server(monkeypatch) as inbox:
        assert send_report("a@münchen.de", "b@straße.de").exit_code == 0
    assert inbox.recipients == ["a@xn--mnchen-3ya.de", "b@xn--strae-oqa.de"]


@pytest.mark.parametrize("delay_seconds", [0, 0.2])
@pytest.mark.slow
def test_a_connection_reset_during_data_is_not_a_delivery(monkeypatch, delay_seconds):
    def reset_connections(listener):
        for _ in range(3):
            with listener.accept()[0] as peer, peer.makefile("rb", buffering=0) as reader:
                for reply in (b"220 Hello", b"250 OK", b"250 OK", b"250 OK"):
                    peer.sendall(reply + b"\r\n")
                    reader.readline()
                peer.sendall(b"354 Go on\r\n")
                reader.read(1000)
                time.sleep(delay_seconds)

    with run_mail_server(monkeypatch), socket.create_server(("127.0.0.1", 0)) as listener:
        monkeypatch.setenv("REPORTGEN_SMTP_PORT", str(listener.getsockname()[1]))
        (server := Thread(target=reset_connections, args=[listener], daemon=True)).start()
        result = send_report()
        server.join(5)
    assert result.exit_code == 1 and "may have arrived" not in result.stderr and not server.is_alive()


@pytest.mark.parametrize("echo_length", [0, 22, 1000])
@pytest.mark.parametrize("variable", ["PASSWORD", "TOKEN"])
def test_an_authentication_error_shows_the_reply_without_credentials(monkeypatch, variable, echo_length):
    reason = "5.7.139 SmtpClientAuthentication is disabled for the Tenant."

    async def reject_authentication(server, argument):
        await server.push(f"535-{reason}\r\n535 [{argument.partition(' ')[2][:echo_length]}] {secret}")

    secret = "s3cret\\value"
    set_credentials(monkeypatch, **{variable: secret})
    monkeypatch.setattr(SMTP, "smtp_AUTH", reject_authentication)
    with run_mail_server(monkeypatch, "starttls"):
        result = send_report()
    assert f"authentication failed: 535 '{reason} [{'***' if echo_length else ''}] ***'" in result.stderr


@pytest.mark.parametrize(
    ("variable", "value"),
    [("HOST", ""), ("FROM", "x"), ("SECURITY", "x"), ("PORT", "x"), ("TIMEOUT", "x"), ("USER", "x"), ("TOKEN", "x")],
)
def test_a_configuration_error_names_the_variable_in_use(monkeypatch, variable, value):
    monkeypatch.setenv("CUSTOM_NAME", value)
    with run_mail_server(monkeypatch):
        result = send_report(extra_flags=f"--variables REPORTGEN_SMTP_{variable}=CUSTOM_NAME")
    assert "CUSTOM_NAME" in result.stderr and f"REPORTGEN_SMTP_{variable}" not in result.stderr
