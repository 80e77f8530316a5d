"""The message that a delivery channel sends: its subject, its notes and its recipients' addresses."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from email.utils import getaddresses
from typing import Literal, Self

lazy import idna

from reportgen.environment import get_current_time
from reportgen.errors import OptionError, quote_text
from reportgen.settings import Settings
lazy from reportgen.document.blocks import Note
lazy from reportgen.i18n.formatter import MessageFormatter
lazy from reportgen.recommendation.status import get_attention_reasons
lazy from reportgen.renderers.content import ReportContent
lazy from reportgen.renderers.html import Link

# @dataclass evaluates field annotations, which would resolve the lazy import. A type alias is evaluated on demand.
type OptionalContent = ReportContent | None

MAX_NOTIFICATIONS = 20
# The attention reasons that have their own subject tag, in order of precedence.
_TAGGED_REASONS = ("missed", "worse", "rejected", "unchecked")
_EMAIL_ADDRESS = re.compile(r"[A-Za-z0-9.!#$%&'*+/=?^_`{|}~-]+@[A-Za-z0-9.-]+")


@dataclass(frozen=True)
class Notification:
    """A summary of a report, a failure or a stale input.

    A failure's `text` is the error's `kind`, which holds no user data. A stale input's is the date of its last change.
    """

    kind: Literal["report", "failure", "stale"]
    day: date
    text: str
    attention_reasons: tuple[str, ...] = ()
    may_have_arrived: bool = False

    @property
    def is_alert(self) -> bool:
        """Whether this is a failure, a stale input, or a report that needs attention."""
        return self.kind != "report" or bool(self.attention_reasons)


@dataclass(frozen=True)
class Message:
    """A report's `content`, pending `notifications`, or both."""

    name: str
    notifications: tuple[Notification, ...]
    content: OptionalContent = None
    attention_reasons: tuple[str, ...] = ()
    # The report's status text and URL on a batch site.
    status_lines: tuple[str, ...] = ()
    link: str | None = None
    # The period or day in which a degradation began, as the site's index gives it.
    changed_since: str | None = None
    # Whether an earlier attempt to send `content` may have succeeded.
    may_have_arrived: bool = False

    @classmethod
    def from_content(cls, content: ReportContent) -> Self:
        """Return the message for a report's `content` outside a batch."""
        return cls(content.settings.title or "", (), content, tuple(get_attention_reasons(content.analysis)))


def format_subject(message: Message) -> str:
    """Return the subject line of `message`, prefixed with a tag if it needs attention."""
    formatter = get_message_formatter(message)
    if message.content is None:
        latest = message.notifications[-1]
        if latest.kind == "failure":
            return formatter.format("failed_subject")
        if latest.kind == "stale":
            return formatter.format("stale_subject", since=date.fromisoformat(latest.text))
        return f"{_format_tag(latest.attention_reasons, formatter)} {formatter.format('late_subject')}".strip()
    tag = _format_tag(message.attention_reasons, formatter)
    alert_kinds = {notification.kind for notification in message.notifications if notification.is_alert}
    if not tag and alert_kinds:
        tag = formatter.format("tag", "stale" if alert_kinds == {"stale"} else "earlier")
    document = message.content.document
    formatter = formatter.bind_values(title=document.title, verdict=document.verdict)
    subject = formatter.format_parts("subject", title=bool(formatter.settings.title), verdict=True)
    return f"{tag} {subject}".strip()


def build_message_notes(message: Message) -> list[Note]:
    """Return notes on the site status and notifications of `message`. Alerts come first, so truncation spares them."""
    formatter = get_message_formatter(message)
    notes = [Note("", formatter.format("repeated"))] if message.may_have_arrived else []
    if (
        message.content
        and (
            "old_input" in message.attention_reasons
            or not set(message.attention_reasons) <= set(get_attention_reasons(message.content.analysis))
        )
        and message.status_lines
    ):
        variant = "changed_since" if message.changed_since else "changed"
        variant = "old_input" if "old_input" in message.attention_reasons else variant
        title = formatter.format("from_site", variant, since=message.changed_since)
        notes.append(Note(title, " ".join(message.status_lines), "warning"))
    notifications = sorted(
        message.notifications, key=lambda notification: (notification.is_alert, notification.day), reverse=True
    )
    notes += [_build_notification_note(notification, formatter) for notification in notifications[:MAX_NOTIFICATIONS]]
    if len(notifications) > MAX_NOTIFICATIONS:
        notes.append(Note("", formatter.format("more", more=len(notifications) - MAX_NOTIFICATIONS)))
    return notes


def build_message_link(message: Message) -> Link | None:
    """Return the link to the report of `message` or, if it has none, to the site's index. None without a site URL."""
    if not message.link:
        return None
    return Link(get_message_formatter(message).format("open_report" if message.content else "open_site"), message.link)


def get_message_formatter(message: Message) -> MessageFormatter:
    """Return the formatter for `message`. Without a report it ignores --templates, a possible cause of failure."""
    formatter = message.content.assets.messages if message.content else MessageFormatter(Settings())
    return formatter.bind_namespace("mail", name=message.name)


def _format_tag(attention_reasons: tuple[str, ...], formatter: MessageFormatter) -> str:
    """Return the subject tag for the most severe of `attention_reasons`, or "" if there are none."""
    if not attention_reasons:
        return ""
    return formatter.format("tag", next((reason for reason in _TAGGED_REASONS if reason in attention_reasons), "other"))


def _build_notification_note(notification: Notification, formatter: MessageFormatter) -> Note:
    if notification.may_have_arrived:
        title = formatter.format("owed", "unconfirmed")
    elif notification.kind != "report" and notification.day == get_current_time().date():
        title = ""
    else:
        title = formatter.format("owed", "unsent")
    if notification.kind == "failure":
        text = formatter.format("failed", kind=notification.text, today=notification.day)
    elif notification.kind == "stale":
        text = formatter.format("stale", since=date.fromisoformat(notification.text))
    else:
        tag = _format_tag(notification.attention_reasons, formatter)
        text = formatter.format("result", day=notification.day, tag=tag, text=notification.text)
    return Note(title, text, "warning" if notification.is_alert else "note")


def parse_addresses(entries: Sequence[str], option: str = "--email-to") -> list[str]:
    """Return the distinct email addresses in `entries`, without display names. An error names `option`.

    An entry may hold several addresses, separated by commas or semicolons.
    """
    addresses = []
    for entry in entries:
        parsed = [_encode_domain(address) for _, address in getaddresses([entry.replace(";", ",").strip(", ")])]
        if not entry.isprintable() or not parsed or not all(map(_EMAIL_ADDRESS.fullmatch, parsed)):
            raise OptionError(f"{option}: {quote_text(entry)} is not a valid email address.")
        addresses += parsed
    return list({address.lower(): address for address in addresses}.values())


def _encode_domain(address: str) -> str:
    """Return `address` with its domain in IDNA encoding, or "" if the domain is invalid."""
    if address.isascii():
        return address
    local_part, _, domain = address.rpartition("@")
    try:
        return f"{local_part}@{idna.encode(domain, uts46=True).decode()}"
    except idna.IDNAError:
        return ""
