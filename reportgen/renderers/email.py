"""The email renderer: the first screen is the body, and the full report is an attachment."""

import hashlib
import re
from collections.abc import Sequence
from email.header import Header
from email.message import EmailMessage
from email.policy import SMTP
from email.utils import format_datetime

from reportgen.document.blocks import Block, Columns, Details, Note, find_figures
from reportgen.environment import get_current_time
from reportgen.renderers.content import ReportContent
from reportgen.renderers.html import Link, render_page
from reportgen.renderers.message import Message, format_subject, parse_addresses
from reportgen.renderers.pdf import extract_visible_notes, render_pdf

_EMAIL_POLICY = SMTP.clone(cte_type="7bit", refold_source="none")
_MAX_ATTACHMENT_STEM_LENGTH = 60


def render_eml(content: ReportContent) -> bytes:
    """Return `content` as a deterministic .eml file, which email clients open as an unsent draft."""
    content.prepare_document()
    subject = format_subject(Message.from_content(content))
    email = build_report_email(content, parse_addresses(content.settings.email_to), subject)
    # The MIME boundaries and the Message-ID are random by default, so derive them from the content.
    hasher = hashlib.sha256()
    for part in email.walk():
        if not part.is_multipart():
            hasher.update(str(part.get_payload()).encode())
    hasher.update(f"{email['Date']}{email['To']}".encode())
    digest = hasher.hexdigest()
    for index, part in enumerate(part for part in email.walk() if part.is_multipart()):
        part.set_boundary(f"=_{index}_{digest[:24]}")
    email["Message-ID"] = f"<{digest[:32]}@reportgen.invalid>"
    email["X-Unsent"] = "1"
    return email.as_bytes()


def build_report_email(
    content: ReportContent,
    recipients: Sequence[str],
    subject: str,
    notes: Sequence[Note] = (),
    link: Link | None = None,
) -> EmailMessage:
    """Return an email of `content` for `recipients`, with `notes` above the first screen, `link` below, and no sender.

    Its MIME structure is mixed[alternative[plain, related[html, images]], attachments].
    """
    document, assets = content.prepare_document(), content.assets
    blocks: list[Block] = list(notes)
    for block in document.lead:
        blocks += _flatten_block(block)
    figures = find_figures(blocks)
    images = {f"chart{index}": (assets.get_png(figure), "png") for index, figure in enumerate(figures)}
    if assets.logo:
        images["logo"] = assets.logo.data, assets.logo.image_format
    assets.check_png_glyphs(figures)
    variables = {
        "document": document,
        "blocks": blocks,
        "link": link,
        "attached": assets.messages.format("mail.attached"),
        "images": {figure.name: f"cid:chart{index}@reportgen" for index, figure in enumerate(figures)},
        "logo": assets.logo and "cid:logo@reportgen",
    }
    email = _create_email(subject)
    email.set_content(assets.templates.render_template("email/body.txt", **variables))
    email.add_alternative(assets.templates.render_template("email/body.html", **variables), subtype="html")
    html_part = list(email.iter_parts())[-1]
    for name, (image, image_format) in images.items():
        html_part.add_related(
            image,
            "image",
            image_format,
            cid=f"<{name}@reportgen>",
            disposition="inline",
            filename=f"{name}.{image_format}",
        )
    _attach_report(email, content)
    if recipients:
        email["To"] = ", ".join(recipients)
    return email


def build_notification_email(
    subject: str, notes: Sequence[Note], recipients: Sequence[str], link: Link | None = None
) -> EmailMessage:
    """Return a plain-text email of `notes` and `link` for `recipients`, with no report and no sender."""
    email = _create_email(subject)
    email["To"] = ", ".join(recipients)
    paragraphs = [f"{note.title} {note.text}".strip() for note in notes]
    if link:
        paragraphs.append(f"{link.text}: {link.href}")
    email.set_content("\n\n".join(paragraphs))
    return email


def _create_email(subject: str) -> EmailMessage:
    email = EmailMessage(_EMAIL_POLICY)
    # "=?" would start an RFC 2047 encoded word, which can decode to a line break.
    subject = subject.replace("=?", "=\u2060?")
    # Header folds the subject, because EmailMessage can add a leading space to a long one.
    email.set_raw("Subject", Header(subject, header_name="Subject").encode())
    email["Date"] = format_datetime(get_current_time())
    return email


def _attach_report(email: EmailMessage, content: ReportContent) -> None:
    """Attach `content` to `email` in the formats that --attach selects."""
    settings = content.settings
    stem = re.sub(r"\W+", "-", settings.title or "").strip("-")[:_MAX_ATTACHMENT_STEM_LENGTH] or "report"
    if settings.attach != "pdf":
        # Spam filters reject attachments with scripts, so --interactive is ignored.
        page = render_page(content, interactive=False).encode()
        email.add_attachment(page, "text", "html", filename=f"{stem}.html", params={"charset": "utf-8"})
    if settings.attach != "html":
        email.add_attachment(render_pdf(content), "application", "pdf", filename=f"{stem}.pdf")


def _flatten_block(block: Block) -> Sequence[Block]:
    """Return `block` as a flat sequence, since email clients support neither columns nor collapsible blocks."""
    match block:
        case Columns():
            return block.blocks
        case Details():
            return extract_visible_notes(block)
        case Note() if block.table:
            return [block, block.table]
    return [block]
