"""The Confluence channels, for the REST APIs of Cloud (user and token) and Data Center (token only)."""

import base64
from functools import cached_property
from http import HTTPStatus
from typing import Any, override

from reportgen.delivery.http_client import HttpClient
from reportgen.delivery.wiki import WikiChannel, WikiPage
from reportgen.environment import Environment
from reportgen.errors import OptionError, SendError, quote_text
lazy from reportgen.renderers.wiki import ConfluenceRenderer, WikiRenderer

_MAX_TITLE_LENGTH = 255
_ACCESS_ERRORS: dict[int, str] = {
    HTTPStatus.UNAUTHORIZED: "Confluence authentication failed.",
    HTTPStatus.NOT_FOUND: "Confluence did not find the resource, or the user has no permission to view it.",
}


def create_confluence_channel(target: str, page_path: str, environment: Environment) -> WikiChannel:
    """Return the channel for `page_path` (SPACE/Title): Cloud if `environment` has a user, else Data Center."""
    space_key, _, title = (part.strip() for part in page_path.partition("/"))
    if not (space_key and 0 < len(title) <= _MAX_TITLE_LENGTH):
        raise OptionError(
            f"--publish {quote_text(target)} must be confluence:SPACE/Title, "
            f"with a title of at most {_MAX_TITLE_LENGTH} characters."
        )
    channel_class = _CloudChannel if environment["CONFLUENCE_USER"].strip() else _DataCenterChannel
    return channel_class(target, space_key, title, environment)


def _get_file_size(attachment: Any) -> Any:
    """Return the byte count of `attachment`, or None. Data Center nests it under "extensions"."""
    return attachment.get("fileSize", attachment.get("extensions", {}).get("fileSize"))


class _ConfluenceChannel(WikiChannel):
    """The behavior that both APIs share."""

    # The endpoint that lists the attachments of `page_id`.
    _attachments_path: str
    attaches_images_to_page = True

    def __init__(self, target: str, space_key: str, title: str, environment: Environment) -> None:
        super().__init__(target, title)
        self._space_key = space_key
        self._environment = environment
        # The page ID and file name of each upload that the server has confirmed.
        self._confirmed_uploads: set[tuple[str, str]] = set()

    @property
    @override
    def renderer(self) -> WikiRenderer:
        return ConfluenceRenderer()

    @override
    def validate_configuration(self) -> None:
        _ = self._client

    @override
    def upload_image(self, page: WikiPage | None, filename: str, image: bytes) -> None:
        assert page
        if (page.page_id, filename) in self._confirmed_uploads:
            return
        attachment = self._fetch_attachment(page, filename)
        # Confluence can store corrupt data and respond with 503, so existence proves nothing. A reference in the page
        # does, because the page is saved only after every upload is confirmed.
        if attachment and filename in page.text and _get_file_size(attachment) in (None, len(image)):
            return
        path = f"/rest/api/content/{page.page_id}/child/attachment"
        form = {
            "files": {"file": (filename, image, f"image/{filename.rpartition('.')[2]}")},
            "data": {"minorEdit": "true"},
        }
        if attachment is None:
            # If a failed request created the attachment, its automatic retry is rejected as a duplicate.
            response = self._send_request("POST", path, HTTPStatus.BAD_REQUEST, HTTPStatus.CONFLICT, **form)
            if not response.ok and (attachment := self._fetch_attachment(page, filename)) is None:
                raise self._client.make_rejection_error(f"{response.status_code} {response.text[:2000]}")
        if attachment:
            self._send_request("POST", f"{path}/{attachment['id']}/data", **form)
        self._confirmed_uploads.add((page.page_id, filename))

    def _fetch_attachment(self, page: WikiPage, filename: str) -> Any:
        """Return the metadata of the attachment `filename` of `page`, or None."""
        results = self._fetch_json(self._attachments_path.format(page_id=page.page_id), filename=filename)["results"]
        return results[0] if results else None

    @cached_property
    def _client(self) -> HttpClient:
        _, token = self._environment.require_values("--publish confluence", "CONFLUENCE_URL", "CONFLUENCE_TOKEN")
        if not (token.isascii() and token.isprintable()):
            variable_name = self._environment.get_variable_name("CONFLUENCE_TOKEN")
            raise OptionError(f"{variable_name} must contain only printable ASCII characters.")
        secrets = token, self._authorization_header.partition(" ")[2]
        return HttpClient("Confluence", self._environment, "CONFLUENCE_URL", secrets, is_idempotent=True)

    @property
    def _authorization_header(self) -> str:
        user, token = (self._environment[name].strip() for name in ("CONFLUENCE_USER", "CONFLUENCE_TOKEN"))
        return f"Basic {base64.b64encode(f'{user}:{token}'.encode()).decode()}" if user else f"Bearer {token}"

    @property
    def _base_url(self) -> str:
        return self._client.url.rstrip("/")

    def _send_request(self, method: str, path: str, *allowed_statuses: int, **options: Any) -> Any:
        headers = {
            "Authorization": self._authorization_header,
            "Accept": "application/json",
            "X-Atlassian-Token": "no-check",
        }
        response = self._client.send_request(
            method, self._base_url + path, (*_ACCESS_ERRORS, *allowed_statuses), headers=headers, **options
        )
        if response.status_code in _ACCESS_ERRORS:
            raise SendError(
                f"{_ACCESS_ERRORS[response.status_code]} Check the URL, user, token, token scopes and space key."
            )
        return response

    def _fetch_json(self, path: str, **query: str) -> Any:
        return self._client.parse_json(self._send_request("GET", path, params=query))

    def _parse_page(self, search_response: Any) -> WikiPage | None:
        """Return the first page in `search_response`, or None. Raise SendError if it is archived or in the trash."""
        for page in search_response["results"]:
            if page["status"] != "current":
                raise SendError(
                    f"The page {quote_text(self.title)} has the status {page['status']}. Choose another title."
                )
            url = search_response.get("_links", {}).get("base", self._base_url) + page["_links"]["webui"]
            return WikiPage(str(page["id"]), page["version"]["number"], page["body"]["storage"]["value"], url)
        return None

    def _submit_page(self, path: str, body: dict[str, Any], base_page: WikiPage | None) -> bool:
        """Send `body` to `path` as an update of `base_page`, or as a new page. Return False on an edit conflict."""
        body |= {"title": self.title, "status": "current"}
        if base_page:
            body |= {"id": base_page.page_id, "version": {"number": base_page.version + 1, "message": "reportgen"}}
            response = self._send_request("PUT", f"{path}/{base_page.page_id}", HTTPStatus.CONFLICT, json=body)
            return bool(response.status_code != HTTPStatus.CONFLICT)
        response = self._send_request("POST", path, HTTPStatus.BAD_REQUEST, json=body)
        # Status 400 is a conflict only if the page now exists.
        if response.status_code == HTTPStatus.BAD_REQUEST and self.fetch_page() is None:
            raise self._client.make_rejection_error(f"400 {response.text[:2000]}")
        return bool(response.ok)


class _CloudChannel(_ConfluenceChannel):
    """Confluence Cloud, through version 2 of the REST API."""

    _attachments_path = "/api/v2/pages/{page_id}/attachments"

    @property
    @override
    def _base_url(self) -> str:
        return super()._base_url.removesuffix("/wiki") + "/wiki"

    @cached_property
    def _space_id(self) -> str:
        for space in self._fetch_json("/api/v2/spaces", keys=self._space_key)["results"]:
            return str(space["id"])
        raise SendError(
            f"Confluence has no space {quote_text(self._space_key)}, or the user has no permission to view it."
        )

    @override
    def fetch_page(self) -> WikiPage | None:
        query = {"space-id": self._space_id, "title": self.title, "body-format": "storage"}
        return self._parse_page(self._fetch_json("/api/v2/pages", **query))

    @override
    def save_page(self, text: str, base_page: WikiPage | None) -> bool:
        body = {"spaceId": self._space_id, "body": {"representation": "storage", "value": text}}
        return self._submit_page("/api/v2/pages", body, base_page)


class _DataCenterChannel(_ConfluenceChannel):
    """Confluence Data Center."""

    _attachments_path = "/rest/api/content/{page_id}/child/attachment"

    @override
    def fetch_page(self) -> WikiPage | None:
        query = {"spaceKey": self._space_key, "title": self.title, "type": "page", "expand": "body.storage,version"}
        return self._parse_page(self._fetch_json("/rest/api/content", **query))

    @override
    def save_page(self, text: str, base_page: WikiPage | None) -> bool:
        body = {
            "type": "page",
            "space": {"key": self._space_key},
            "body": {"storage": {"representation": "storage", "value": text}},
        }
        return self._submit_page("/rest/api/content", body, base_page)
