"""SSL_CERT_FILE adds to the public certificate authorities. A temporary authority substitutes for certifi's."""

from pathlib import Path

import certifi
import pytest
import trustme
from fake_servers import FakeSlack, run_fake_confluence, run_fake_server
from helpers import make_predictions_from_counts, run_command, write_file
from mail_server import PASSWORD, USER, run_mail_server

# aiosmtpd warns about its own internals, and about failed handshakes.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::ResourceWarning")


def deliver_report(flags):
    write_file(make_predictions_from_counts(30, 5, 10, 55).to_csv(index=False))
    return run_command(f"build p.csv --brief -o r.json {flags}")


@pytest.mark.parametrize("is_public", [True, False])
def test_a_private_wiki_and_public_services_are_trusted_in_one_run(monkeypatch, is_public):
    monkeypatch.setenv("REPORTGEN_SMTP_USER", USER)
    monkeypatch.setenv("REPORTGEN_SMTP_PASSWORD", PASSWORD)
    with run_fake_server(monkeypatch, FakeSlack(), "REPORTGEN_SLACK_URL", "127.0.0.1") as slack:
        public_authorities = Path("authority.pem").read_bytes()
        with run_mail_server(monkeypatch, "starttls") as inbox:
            public_authorities += Path("authority.pem").read_bytes()
            Path("public.pem").write_bytes(public_authorities if is_public else trustme.CA().cert_pem.bytes())
            monkeypatch.setattr(certifi, "where", lambda: "public.pem")
            with run_fake_confluence(monkeypatch, certificate_host="127.0.0.1") as site:
                result = deliver_report("--publish confluence:ML/T --publish slack --email-to a@example.com")
    assert list(site.pages) == ["T"]
    assert (result.exit_code, len(slack.posts), len(inbox.messages)) == ((0, 1, 1) if is_public else (1, 0, 0))


@pytest.mark.parametrize("path", ["missing.pem", "p.csv"])
def test_an_invalid_ssl_cert_file_is_an_option_error(monkeypatch, path):
    with run_fake_server(monkeypatch, FakeSlack(), "REPORTGEN_SLACK_URL", "127.0.0.1"):
        monkeypatch.setenv("SSL_CERT_FILE", path)
        result = deliver_report("--publish slack")
    assert result.exit_code == 2 and f"SSL_CERT_FILE is '{path}'" in result.stderr
