"""The email channel, and its SMTP retry policy. The server and credentials come only from the environment."""

import re
import smtplib
import ssl
import time
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from email.message import EmailMessage
from email.utils import formataddr, make_msgid, parseaddr
from typing import Self

from reportgen.delivery.channel import DeliveryCallback
from reportgen.delivery.tls import create_ssl_context
from reportgen.environment import Environment, redact_secrets
from reportgen.errors import OptionError, SendError, quote_text
from reportgen.renderers.message import (
    Message,
    build_message_link,
    build_message_notes,
    format_subject,
    parse_addresses,
)
lazy from reportgen.delivery.microsoft_oauth import ClientCredentials
lazy from reportgen.renderers.email import build_notification_email, build_report_email

# The delay before each retry of a transient failure.
RETRY_DELAYS_SECONDS = (2.0, 10.0)
_DEFAULT_TIMEOUT_SECONDS = 30
_MAX_TIMEOUT_SECONDS = 86400
_MAX_COMMAND_LENGTH = 512
_DEFAULT_PORTS = {"starttls": 587, "tls": 465, "none": 25}
_BASE64_TEXT = re.compile(r"[A-Za-z0-9+/]{8,}={0,2}")


class EmailChannel:
    """Sends email to the addresses in `entries`, through the SMTP server that `environment` configures."""

    success_verb = "mailed"
    sends_notifications = True

    def __init__(self, entries: Sequence[str], environment: Environment) -> None:
        self.recipients = parse_addresses(entries)
        self._environment = environment

    def validate_configuration(self) -> None:
        """Raise OptionError if a REPORTGEN_SMTP_* variable is missing or invalid."""
        SmtpServer.from_environment(self._environment)

    def send(self, message: Message, recipients: Sequence[str], on_delivery: DeliveryCallback) -> None:
        """Email `message` at most once to each of `recipients`, and report each status to `on_delivery`."""
        if message.content:
            message.content.prepare_document()
        subject, notes, link = format_subject(message), build_message_notes(message), build_message_link(message)
        if message.content:
            email = build_report_email(message.content, self.recipients or recipients, subject, notes, link)
        else:
            email = build_notification_email(subject, notes, recipients, link)
        _send_with_retries(SmtpServer.from_environment(self._environment), email, recipients, on_delivery)


@dataclass(frozen=True)
class SmtpServer:
    """The connection settings and credentials of an SMTP server. `security` is "starttls", "tls" or "none"."""

    host: str
    port: int
    security: str
    sender: str
    timeout_seconds: float
    user: str = field(repr=False)
    password: str = field(repr=False)
    token: str = field(repr=False)
    # If set, each delivery attempt calls this for its `token`.
    acquire_token: Callable[[], str] | None
    ssl_context: ssl.SSLContext | None

    @classmethod
    def from_environment(cls, environment: Environment) -> Self:
        """Read and validate the REPORTGEN_SMTP_* variables of `environment`."""
        host, port_text = environment["SMTP_HOST"], environment["SMTP_PORT"]
        user, password, token = environment["SMTP_USER"], environment["SMTP_PASSWORD"], environment["SMTP_TOKEN"]
        security = environment["SMTP_SECURITY"].lower() or ("tls" if port_text == "465" else "starttls")
        sender = environment["SMTP_FROM"] or (user if "@" in user else "")
        get_name = environment.get_variable_name
        if not (host and sender):
            raise OptionError(
                f"--email-to needs {get_name('SMTP_HOST')} and {get_name('SMTP_FROM')} in the environment."
            )
        if security not in _DEFAULT_PORTS:
            raise OptionError(f"{get_name('SMTP_SECURITY')} must be starttls, tls or none.")
        uses_client_credentials = any(
            environment[f"SMTP_{name}"] for name in ("TENANT_ID", "CLIENT_ID", "CLIENT_SECRET")
        )
        acquire_token = (
            ClientCredentials.from_environment(environment).acquire_token if uses_client_credentials else None
        )
        user_name, password_name, token_name, secret_name = (
            get_name(f"SMTP_{name}") for name in ("USER", "PASSWORD", "TOKEN", "CLIENT_SECRET")
        )
        if acquire_token and (password or token):
            raise OptionError(f"Set only one of {secret_name} and {token_name if token else password_name}.")
        if bool(user) != bool(password or token or acquire_token):
            raise OptionError(
                f"{user_name} must be set together with {password_name}, {token_name} or {secret_name}. "
                "Set both, or neither."
            )
        if user and security == "none":
            raise OptionError(
                f"Credentials are never sent unencrypted. Set {get_name('SMTP_SECURITY')} to starttls or tls."
            )
        if not (user + password + token).isascii():
            raise OptionError(f"{user_name}, {password_name} and {token_name} must be ASCII.")
        parse_addresses([sender], get_name("SMTP_FROM"))
        try:
            port = int(port_text or _DEFAULT_PORTS[security])
            timeout_seconds = float(environment["SMTP_TIMEOUT"] or _DEFAULT_TIMEOUT_SECONDS)
        except ValueError:
            port = timeout_seconds = 0
        if not (0 < port < 65536 and 0 < timeout_seconds < _MAX_TIMEOUT_SECONDS):
            raise OptionError(
                f"{get_name('SMTP_PORT')} must be a port number, and {get_name('SMTP_TIMEOUT')} a number of seconds."
            )
        ssl_context = None if security == "none" else create_ssl_context()
        return cls(host, port, security, sender, timeout_seconds, user, password, token, acquire_token, ssl_context)

    @contextmanager
    def open_connection(self) -> Iterator[smtplib.SMTP]:
        """Yield an authenticated connection, and close it afterwards."""
        # By default, smtplib verifies no certificate and has no timeout.
        connection: smtplib.SMTP
        if self.security == "tls":
            connection = smtplib.SMTP_SSL(self.host, self.port, timeout=self.timeout_seconds, context=self.ssl_context)
        else:
            connection = smtplib.SMTP(self.host, self.port, timeout=self.timeout_seconds)
        try:
            if self.security == "starttls":
                connection.starttls(context=self.ssl_context)
            connection.ehlo_or_helo_if_needed()
            self._authenticate_connection(connection)
            yield connection
            # Skipped after a failure: within DATA, the server would read QUIT as message text and never reply.
            with suppress(OSError):
                connection.quit()
        finally:
            connection.close()

    @property
    def _xoauth2_response(self) -> str:
        return f"user={self.user}\1auth=Bearer {self.token}\1\1"

    def _authenticate_connection(self, connection: smtplib.SMTP) -> None:
        if self.token:
            credentials = self._xoauth2_response
            # RFC 4954 forbids an initial response that, in base64, would exceed the command length limit.
            fits_in_command = len(credentials) * 4 / 3 < _MAX_COMMAND_LENGTH - len("AUTH XOAUTH2 ==\r\n")
            # A non-empty challenge reports a failure, and requires an empty response.
            connection.auth(
                "XOAUTH2", lambda challenge=None: "" if challenge else credentials, initial_response_ok=fits_in_command
            )
        elif self.user:
            connection.login(self.user, self.password)

    def redact_secrets(self, text: str) -> str:
        """Return `text` without the host name or the credentials, which a server may echo in base64."""
        credentials = [credential for credential in (self.password, self.token, self.user) if credential]
        responses = (*credentials, f"\0{self.user}\0{self.password}", self._xoauth2_response) if credentials else ()
        encoded_responses = [b64encode(response.encode()).decode() for response in responses]

        def redact_match(match: re.Match[str]) -> str:
            digits = match[0].rstrip("=")
            decoded_text = b64decode(digits[: len(digits) // 4 * 4]).decode("latin-1")
            # An echo may be truncated, and a CRAM-MD5 response is known only by the user name in it.
            is_secret = any(digits in secret for secret in (*encoded_responses, self.token)) or any(
                credential in decoded_text for credential in credentials
            )
            return "***" if is_secret else match[0]

        return _BASE64_TEXT.sub(redact_match, redact_secrets(text, (*credentials, *encoded_responses, self.host)))


@dataclass(frozen=True)
class _DeliveryFailure:
    """Why a recipient did not get an email. Only a transient failure is retried."""

    reason: str
    is_transient: bool = False
    # The complete message was sent, but the server did not reply.
    may_have_arrived: bool = False

    @classmethod
    def from_reply(cls, server: SmtpServer, code: int, reply: bytes | str) -> Self:
        """Return the failure for an SMTP reply. A 4xx `code` is transient."""
        text = reply.decode(errors="replace") if isinstance(reply, bytes) else reply
        # Quoting escapes and truncates, after which a secret would no longer match.
        text = " ".join(server.redact_secrets(text).split())
        return cls(f"{code} {quote_text(text, 1000)}", is_transient=400 <= code < 500)


def _send_with_retries(
    server: SmtpServer, email: EmailMessage, recipients: Sequence[str], on_delivery: DeliveryCallback
) -> None:
    """Send `email` at most once to each of `recipients`, and retry only those with a transient failure."""
    sender = parse_addresses([server.sender])[0]
    email["From"] = formataddr((parseaddr(server.sender)[0], sender))
    email["Message-ID"] = make_msgid(domain=sender.partition("@")[2])
    payload = email.as_bytes()
    pending = list(recipients)
    failures: dict[str, _DeliveryFailure] = {}
    for delay in (0, *RETRY_DELAYS_SECONDS):
        if not pending:
            break
        time.sleep(delay)
        failures = {address: failure for address, failure in failures.items() if address not in pending}
        failures |= _attempt_delivery(server, sender, pending, payload, on_delivery)
        delivered = [address for address in pending if address not in failures]
        rejected = [address for address in pending if address in failures and not failures[address].may_have_arrived]
        on_delivery(delivered, "delivered")
        on_delivery(rejected, "rejected")
        pending = [address for address, failure in failures.items() if failure.is_transient]
    if failures:
        details = "; ".join(f"{address} ({failure.reason})" for address, failure in failures.items())
        raise SendError(f"The email was not delivered to {details}.")


def _attempt_delivery(
    server: SmtpServer, sender: str, recipients: list[str], payload: bytes, on_delivery: DeliveryCallback
) -> dict[str, _DeliveryFailure]:
    """Send `payload` to `recipients` in one SMTP transaction, and return the failures by address."""
    recipient_failures: dict[str, _DeliveryFailure] = {}
    is_payload_sent = False
    if server.acquire_token:
        try:
            server = replace(server, token=server.acquire_token())
        except SendError as error:
            return dict.fromkeys(recipients, _DeliveryFailure(str(error)))
    try:
        with server.open_connection() as connection:
            _check_reply(connection.mail(sender, [f"SIZE={len(payload)}"] if connection.has_extn("size") else []))
            for address in recipients:
                code, reply = connection.rcpt(address)
                if code not in (250, 251):
                    recipient_failures[address] = _DeliveryFailure.from_reply(server, code, reply)
            if len(recipient_failures) < len(recipients):
                # Unlike SMTP.data, this separates the final dot, before which nothing can have been delivered.
                _check_reply(connection.docmd("DATA"), expected_code=354)
                connection.send(re.sub(rb"(?m)^\.", b"..", payload))
                accepted_recipients = [address for address in recipients if address not in recipient_failures]
                on_delivery(accepted_recipients, "sending")
                connection.send(b".\r\n")
                is_payload_sent = True
                on_delivery(accepted_recipients, "unconfirmed")
                _check_reply(connection.getreply())
        return recipient_failures
    except smtplib.SMTPResponseException as error:
        failure = _DeliveryFailure.from_reply(server, error.smtp_code, error.smtp_error)
        if isinstance(error, smtplib.SMTPAuthenticationError):
            failure = replace(failure, reason=f"authentication failed: {failure.reason}")
    except (OSError, UnicodeError) as error:
        failure = _classify_connection_error(error, is_payload_sent)
        failure = replace(failure, reason=server.redact_secrets(failure.reason))
    return dict.fromkeys(recipients, failure) | recipient_failures


def _classify_connection_error(error: Exception, is_payload_sent: bool) -> _DeliveryFailure:
    # A connection reset means that the server did not read the complete message.
    if is_payload_sent and not isinstance(error.__context__, ConnectionResetError | BrokenPipeError):
        reason = "the server did not confirm it; it may have arrived, so it was not retried"
        return _DeliveryFailure(reason, may_have_arrived=True)
    is_permanent = isinstance(error, ssl.SSLError | smtplib.SMTPException | UnicodeError)
    return _DeliveryFailure(
        str(error), is_transient=not is_permanent or isinstance(error, smtplib.SMTPServerDisconnected)
    )


def _check_reply(reply: tuple[int, bytes], expected_code: int = 250) -> None:
    if reply[0] != expected_code:
        raise smtplib.SMTPResponseException(*reply)
