"""The Slack and Teams webhook channels. User text goes only into payload fields that are not parsed as markup."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from html import escape
from typing import Any
from urllib.parse import quote

from reportgen.delivery.channel import DeliveryCallback
from reportgen.delivery.http_client import HttpClient, NoResponseError
from reportgen.delivery.wiki import WikiChannel
from reportgen.environment import Environment
from reportgen.errors import SendError
lazy from reportgen.document.blocks import Note, iter_blocks
lazy from reportgen.i18n.names import truncate_text
lazy from reportgen.renderers.message import Message, build_message_notes, format_subject, get_message_formatter

CHAT_SERVICES = ("slack", "teams")
_MAX_NOTES = 24
_MAX_TEXT_LENGTH = 900
_MAX_HEADING_LENGTH = 150
_MAX_TEAMS_BODY_BYTES = 26_000
_TONE_EMOJI = {"serious": "🔴 ", "warning": "🟠 "}
# These start a mention or a template expression. A word joiner after them disables both.
_SPECIAL_PREFIXES = re.compile(r"[@<{]")


class ChatChannel:
    """Posts to `service`, one of CHAT_SERVICES. A post links to the first of `wikis` that has the report."""

    success_verb = "posted"
    sends_notifications = True

    def __init__(self, service: str, environment: Environment, wikis: Sequence[WikiChannel]) -> None:
        self.recipients = [service]
        self._service = service
        self._environment = environment
        self._wikis = wikis

    @cached_property
    def _client(self) -> HttpClient:
        url_variable = f"{self._service.upper()}_URL"
        return HttpClient(self._service.title(), self._environment, url_variable, secrets=(), is_idempotent=False)

    def validate_configuration(self) -> None:
        """Raise OptionError if the webhook URL or the timeout is missing or invalid."""
        _ = self._client

    def send(self, message: Message, recipients: Sequence[str], on_delivery: DeliveryCallback) -> None:
        """Post `message` at most once, and report the status of `recipients` to `on_delivery`."""
        wiki_urls = (wiki.fetch_page_url() for wiki in self._wikis if message.content and not wiki.has_failed)
        report_url = next(filter(None, wiki_urls), message.link)
        build_payload = build_slack_payload if self._service == "slack" else build_teams_payload
        payload = build_payload(message, report_url)
        client = self._client
        on_delivery(recipients, "sending")
        try:
            client.send_request("POST", client.url, json=payload)
        except NoResponseError:
            on_delivery(recipients, "unconfirmed")
            raise
        except SendError:
            on_delivery(recipients, "rejected")
            raise
        on_delivery(recipients, "delivered")


@dataclass(frozen=True)
class _Post:
    """The text of a chat post, independent of the service. `summary` is for push notifications."""

    heading: str
    summary: str
    notes: list[Note]
    scope: str
    link_text: str


def _build_post(message: Message) -> _Post:
    formatter = get_message_formatter(message)
    message_notes = build_message_notes(message)
    subject = format_subject(message)
    if message.content is None:
        return _Post(subject, subject, message_notes[:_MAX_NOTES], "", formatter.format("open_site"))
    document = message.content.document
    recommendation, *other_notes = (block for block in iter_blocks(document.lead) if isinstance(block, Note))
    notes = [
        Note(document.verdict, ""),
        Note(f"{recommendation.label}: {recommendation.title}", recommendation.text),
        *(note for note in other_notes if note.tone in _TONE_EMOJI),
        *message_notes,
    ]
    return _Post(document.title, subject, notes[:_MAX_NOTES], document.scope, formatter.format("open_report"))


def build_slack_payload(message: Message, report_url: str | None) -> dict[str, Any]:
    """Return `message` as a Slack Block Kit payload, with a link to `report_url` if there is one."""
    post = _build_post(message)
    blocks: list[dict[str, Any]] = [
        {"type": "header", "text": _make_slack_plain_text(post.heading, _MAX_HEADING_LENGTH)}
    ]
    for note in post.notes:
        title = {"type": "text", "text": _format_note_title(note), "style": {"bold": True}}
        blocks.append(
            _make_slack_rich_text(*_drop_blank_runs(title, {"type": "text", "text": _sanitize_text(note.text)}))
        )
    if report_url:
        blocks.append(_make_slack_rich_text({"type": "link", "url": _encode_url(report_url), "text": post.link_text}))
    if post.scope:
        blocks.append({"type": "context", "elements": [_make_slack_plain_text(post.scope)]})
    summary = escape(_sanitize_text(post.summary), quote=False)
    return {"text": summary, "mrkdwn": False, "unfurl_links": False, "blocks": blocks}


def _make_slack_plain_text(text: str, max_length: int = _MAX_TEXT_LENGTH) -> dict[str, Any]:
    return {"type": "plain_text", "text": _sanitize_text(text, max_length), "emoji": False}


def _make_slack_rich_text(*runs: dict[str, Any]) -> dict[str, Any]:
    return {"type": "rich_text", "elements": [{"type": "rich_text_section", "elements": list(runs)}]}


def build_teams_payload(message: Message, report_url: str | None) -> dict[str, Any]:
    """Return `message` as a Teams Adaptive Card payload, with a link to `report_url` if there is one."""
    post = _build_post(message)
    heading = _sanitize_text(post.heading, _MAX_HEADING_LENGTH)
    body = [_make_teams_rich_text({"text": heading, "size": "Large", "weight": "Bolder"})]
    if post.scope:
        body.append(_make_teams_rich_text({"text": _sanitize_text(post.scope), "size": "Small", "isSubtle": True}))
    for note in post.notes:
        title = {"text": _format_note_title(note), "weight": "Bolder"}
        body.append(_make_teams_rich_text(title, {"text": _sanitize_text(note.text)}))
    while len(json.dumps(body)) > _MAX_TEAMS_BODY_BYTES:
        body.pop()
    card: dict[str, Any] = {"type": "AdaptiveCard", "version": "1.4", "body": body, "msteams": {"width": "Full"}}
    if report_url:
        card["actions"] = [{"type": "Action.OpenUrl", "title": post.link_text, "url": _encode_url(report_url)}]
    return {
        "type": "message",
        "attachments": [{"contentType": "application/vnd.microsoft.card.adaptive", "content": card}],
    }


def _make_teams_rich_text(*runs: dict[str, Any]) -> dict[str, Any]:
    # Teams parses Markdown in a TextBlock, but not in a TextRun.
    return {"type": "RichTextBlock", "inlines": [{"type": "TextRun", **run} for run in _drop_blank_runs(*runs)]}


def _drop_blank_runs(*runs: dict[str, Any]) -> list[dict[str, Any]]:
    return [run for run in runs if run["text"].strip()]


def _sanitize_text(text: str, max_length: int = _MAX_TEXT_LENGTH) -> str:
    """Return `text` with mentions and template expressions disabled, truncated to `max_length`."""
    return truncate_text(_SPECIAL_PREFIXES.sub("\\g<0>\u2060", text), max_length)


def _format_note_title(note: Note) -> str:
    """Return the title of `note` with the emoji for its tone, and a trailing space."""
    return _sanitize_text(_TONE_EMOJI.get(note.tone, "") + note.title) + " "


def _encode_url(url: str) -> str:
    return quote(url, safe="%/:=&?~#+!$,;'@()*")
