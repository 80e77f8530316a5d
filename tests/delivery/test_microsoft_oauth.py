"""The client-credentials flow, with the real MSAL against token and SMTP servers on loopback."""

import socket
import sys
from pathlib import Path
from urllib.parse import parse_qsl

import pytest
from fake_servers import FakeService, run_fake_server
from helpers import make_predictions_from_counts, run_command, write_file
from mail_server import TOKEN, USER, run_mail_server

# aiosmtpd warns about its own internals.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::ResourceWarning")

CLIENT_SECRET = "s3cret~client"


class FakeTokenServer(FakeService):
    """The discovery and token endpoints of the tenant "contoso"."""

    token_count = 0
    lifetime_seconds = 3599

    def build_response(self, method, path, query, headers, body):
        if (method, path) == ("GET", "/contoso/v2.0/.well-known/openid-configuration"):
            return 200, {
                "issuer": f"{self.url}/contoso/v2.0",
                "authorization_endpoint": f"{self.url}/contoso/oauth2/v2.0/authorize",
                "token_endpoint": f"{self.url}/contoso/oauth2/v2.0/token",
            }
        if (method, path) != ("POST", "/contoso/oauth2/v2.0/token"):
            return 400, {"error": "invalid_tenant", "error_description": "AADSTS90002: Tenant not found."}
        form = dict(parse_qsl(body.decode()))
        assert (form["grant_type"], form["client_id"]) == ("client_credentials", "app")
        assert form["scope"] == "https://outlook.office365.com/.default"
        if form["client_secret"] != CLIENT_SECRET:
            return 401, {"error": "invalid_client", "error_description": f"AADSTS7000215: {form['client_secret']}"}
        self.token_count += 1
        token = f"{TOKEN}-{self.token_count}"
        return 200, {"token_type": "Bearer", "expires_in": self.lifetime_seconds, "access_token": token}


@pytest.fixture
def servers(monkeypatch):
    """Yield the token server and the SMTP inbox. Resolving any host but loopback fails the test."""
    original_getaddrinfo = socket.getaddrinfo

    def resolve_loopback_only(host, *arguments, **options):
        if host not in ("127.0.0.1", "localhost", socket.gethostname()):
            pytest.fail(f"Unexpected connection to {host}.")
        return original_getaddrinfo(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", resolve_loopback_only)
    variables = {"USER": USER, "TENANT_ID": "contoso", "CLIENT_ID": "app", "CLIENT_SECRET": CLIENT_SECRET}
    for name, value in variables.items():
        monkeypatch.setenv(f"REPORTGEN_SMTP_{name}", value)
    with run_fake_server(monkeypatch, FakeTokenServer(), "REPORTGEN_SMTP_AUTHORITY_URL", "127.0.0.1") as token_server:
        authority_path = Path("authority.pem")
        token_server_authority = authority_path.read_bytes()
        with run_mail_server(monkeypatch, "starttls") as inbox:
            authority_path.write_bytes(authority_path.read_bytes() + token_server_authority)
            yield token_server, inbox


def send_report():
    write_file(make_predictions_from_counts(30, 5, 10, 55).to_csv(index=False))
    return run_command("build p.csv --brief -o r.json --email-to a@example.com")


@pytest.mark.parametrize(("lifetime_seconds", "expected_token_numbers"), [(3599, [1, 1]), (10, [1, 2])])
@pytest.mark.slow
def test_a_token_is_reused_until_it_is_about_to_expire(servers, lifetime_seconds, expected_token_numbers):
    token_server, inbox = servers
    token_server.lifetime_seconds, token_server.faults = lifetime_seconds, {"POST": [503]}
    assert [send_report().exit_code, send_report().exit_code] == [0, 0]
    assert inbox.xoauth2_responses == [
        f"user={USER}\1auth=Bearer {TOKEN}-{number}\1\1" for number in expected_token_numbers
    ]


@pytest.mark.parametrize(
    ("variable", "value", "expected_exit_code", "expected_text"),
    [
        ("CLIENT_SECRET", "s3cret-expired", 1, "AADSTS7000215"),
        ("TENANT_ID", "unknown", 1, "AADSTS90002"),
        ("TENANT_ID", "common", 2, "REPORTGEN_SMTP_TENANT_ID must be"),
        ("CLIENT_ID", "", 2, "needs REPORTGEN_SMTP_CLIENT_ID"),
        ("USER", "", 2, "REPORTGEN_SMTP_USER must be set"),
        ("PASSWORD", "s3cret", 2, "only one of"),
        ("SECURITY", "none", 2, "never sent unencrypted"),
    ],
)
def test_an_error_gives_its_cause_without_the_secret(
    monkeypatch, servers, variable, value, expected_exit_code, expected_text
):
    monkeypatch.setenv(f"REPORTGEN_SMTP_{variable}", value)
    result = send_report()
    assert (result.exit_code, servers[1].messages) == (expected_exit_code, [])
    assert expected_text in result.stderr and "s3cret" not in result.output


def test_a_missing_msal_package_names_the_extra(monkeypatch, servers):
    monkeypatch.setitem(sys.modules, "msal", None)
    assert "[microsoft]" in send_report().stderr and servers[0].requests == []
