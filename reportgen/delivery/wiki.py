"""The base class of wiki channels, which replace the report's fragment of a page and preserve the rest."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from reportgen.delivery.channel import DeliveryCallback
from reportgen.errors import ReportgenError, SendError, quote_text
lazy from reportgen.renderers.message import Message
lazy from reportgen.renderers.wiki import WikiFragment, WikiRenderer

# The retry limit for edit conflicts. Creating a page also takes one attempt.
_MAX_EDIT_ATTEMPTS = 4
# Confluence can return the previous version of a page for a short time after an edit conflict.
CONFLICT_DELAY_SECONDS = 1.0
# The digest of a page that was created to hold attachments, and has no report yet.
_PLACEHOLDER_DIGEST = "placeholder"
# Raised by indexing into JSON that lacks the documented structure.
_MALFORMED_RESPONSE_ERRORS = (KeyError, IndexError, TypeError)


@dataclass(frozen=True)
class WikiPage:
    """One version of a wiki page."""

    page_id: str
    version: int
    text: str
    url: str


class WikiChannel(ABC):
    """Publishes a report to the page `title`, with optimistic locking. `target` is the value of --publish."""

    success_verb = "published"
    sends_notifications = False
    # Whether images belong to a page, which must then exist before they are uploaded.
    attaches_images_to_page = False

    def __init__(self, target: str, title: str) -> None:
        self.recipients = [target]
        self.title = title
        # After a failure, the page does not have the current report, so chat must not link to it.
        self.has_failed = False

    @property
    @abstractmethod
    def renderer(self) -> WikiRenderer:
        """The renderer for this wiki's markup."""

    @abstractmethod
    def validate_configuration(self) -> None:
        """Raise OptionError if the URL or the credentials are missing or malformed."""

    @abstractmethod
    def fetch_page(self) -> WikiPage | None:
        """Return the current version of the page, or None if it does not exist."""

    @abstractmethod
    def save_page(self, text: str, base_page: WikiPage | None) -> bool:
        """Replace `base_page` with `text`, or create the page if it is None. Return False on an edit conflict."""

    @abstractmethod
    def upload_image(self, page: WikiPage | None, filename: str, image: bytes) -> None:
        """Upload `image` for `page`, unless the wiki has it intact. `filename` is content-addressed."""

    def send(self, message: Message, recipients: Sequence[str], on_delivery: DeliveryCallback) -> None:
        """Publish the report in `message`, and then report `recipients` to `on_delivery` as delivered."""
        assert message.content
        self.has_failed = True
        with self._translate_response_errors():
            self._publish_fragment(self.renderer.render_fragment(message.content))
        self.has_failed = False
        on_delivery(recipients, "delivered")

    def publish_notice(self, notice: str) -> None:
        """Show `notice` above the report, or remove the notice if it is empty. A page with no report is skipped."""
        with self._translate_response_errors():
            for attempt_index in range(_MAX_EDIT_ATTEMPTS):
                page = self.fetch_page()
                if page is None or not self._has_report(page):
                    return
                text = self.renderer.replace_notice(page.text, notice)
                if text == page.text or self._save_or_back_off(text, page, attempt_index):
                    return
        raise SendError(
            f"The page {quote_text(self.title)} had repeated edit conflicts, so its notice was not updated."
        )

    @contextmanager
    def _translate_response_errors(self) -> Iterator[None]:
        try:
            yield
        except _MALFORMED_RESPONSE_ERRORS:
            raise SendError(
                f"The wiki for {quote_text(self.title)} returned an unexpected API response. Check its URL."
            ) from None

    def fetch_page_url(self) -> str | None:
        """Return the URL of the page, or None if it cannot be read or holds no report."""
        try:
            page = self.fetch_page()
        except (ReportgenError, *_MALFORMED_RESPONSE_ERRORS):
            return None
        return page.url if page and self._has_report(page) else None

    def _has_report(self, page: WikiPage) -> bool:
        return self.renderer.extract_digest(page.text) not in (None, _PLACEHOLDER_DIGEST)

    def _save_or_back_off(self, text: str, base_page: WikiPage | None, attempt_index: int) -> bool:
        """Return the result of `save_page`, after an exponential backoff if a conflict is to be retried."""
        is_saved = self.save_page(text, base_page)
        if not is_saved and attempt_index + 1 < _MAX_EDIT_ATTEMPTS:
            time.sleep(CONFLICT_DELAY_SECONDS * 2**attempt_index)
        return is_saved

    def _upload_images(self, page: WikiPage | None, images: Mapping[str, bytes]) -> None:
        for filename, image in images.items():
            self.upload_image(page, filename, image)

    def _publish_fragment(self, fragment: WikiFragment) -> None:
        """Create or update the page unless it already has `fragment`, and retry after an edit conflict."""
        for attempt_index in range(_MAX_EDIT_ATTEMPTS):
            page = self.fetch_page()
            if page is None:
                if self.attaches_images_to_page and fragment.images:
                    # Confluence Cloud may never show an image that a page referenced before its upload.
                    initial_fragment = WikiFragment("", _PLACEHOLDER_DIGEST, {})
                else:
                    initial_fragment = fragment
                self._upload_images(None, initial_fragment.images)
                self._save_or_back_off(self.renderer.merge_fragment(initial_fragment), None, attempt_index)
                # The next iteration verifies the new page, and replaces a placeholder.
                continue
            digest = self.renderer.extract_digest(page.text)
            if digest is None:
                raise SendError(
                    f"The page {quote_text(self.title)} was not created by reportgen, or its markers were removed, "
                    "so it was not modified. Choose another title."
                )
            self._upload_images(page, fragment.images)
            text = self.renderer.merge_fragment(fragment, page.text)
            if digest == fragment.digest or self._save_or_back_off(text, page, attempt_index):
                return
        raise SendError(
            f"The page {quote_text(self.title)} had repeated edit conflicts, or cannot be read, so it was not updated."
        )
