"""A real SMTP server on loopback, with a certificate from a temporary certificate authority."""

import socket
import ssl
from base64 import b64decode
from contextlib import contextmanager
from email import message_from_bytes, policy

import trustme
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from reportgen.delivery import smtp

USER, PASSWORD, TOKEN = "robot", "s3cret-password", "s3cret-token"


class Inbox:
    """An aiosmtpd handler. `replies` maps a recipient, or "DATA", to a queue of replies that precede acceptance."""

    def __init__(self):
        self.messages, self.replies, self.attempts = [], {}, []
        self.xoauth2_responses = []

    @property
    def recipients(self):
        return [address for addresses, _ in self.messages for address in addresses]

    async def handle_RCPT(self, server, session, envelope, address, options):
        self.attempts.append(address)
        if self.replies.get(address):
            return self.replies[address].pop(0)
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        reply = self.replies["DATA"].pop(0) if self.replies.get("DATA") else "250 OK"
        if reply in ("250 OK", "hang up"):
            self.messages.append((envelope.rcpt_tos, message_from_bytes(envelope.content, policy=policy.default)))
        if reply == "hang up":
            server.transport.abort()
        return reply

    async def auth_XOAUTH2(self, server, arguments):
        self.had_initial_response = len(arguments) > 1
        credentials = b64decode(arguments[1]) if self.had_initial_response else await server.challenge_auth("")
        self.xoauth2_responses.append(credentials.decode())
        is_valid = credentials.decode().startswith(f"user={USER}\1auth=Bearer {TOKEN}")
        return AuthResult(success=is_valid, handled=False)


def _authenticate_login(server, session, envelope, mechanism, login):
    return AuthResult(success=(login.login.decode(), login.password.decode()) == (USER, PASSWORD), handled=False)


@contextmanager
def run_mail_server(monkeypatch, security="none", certificate_host="127.0.0.1", **server_options):
    """Yield the Inbox of a running server, and configure REPORTGEN_SMTP_* for it."""
    authority, ssl_context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(certificate_host).configure_cert(ssl_context)
    authority.cert_pem.write_to_path("authority.pem")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    security_options = {
        "starttls": {"tls_context": ssl_context, "authenticator": _authenticate_login, "auth_required": True},
        "tls": {"ssl_context": ssl_context, "authenticator": _authenticate_login, "auth_require_tls": False},
        "none": {},
    }
    inbox = Inbox()
    controller = Controller(
        inbox, hostname="127.0.0.1", port=port, ready_timeout=30, **security_options[security], **server_options
    )
    controller.start()
    for name, value in {
        "HOST": "127.0.0.1",
        "PORT": port,
        "SECURITY": security,
        "FROM": "Reports <r@example.com>",
    }.items():
        monkeypatch.setenv(f"REPORTGEN_SMTP_{name}", str(value))
    monkeypatch.setenv("SSL_CERT_FILE", "authority.pem")
    monkeypatch.setattr(smtp, "RETRY_DELAYS_SECONDS", (0, 0))
    try:
        yield inbox
    finally:
        controller.stop()
