"""The MediaWiki channel, for the Action API, which returns its errors with HTTP status 200."""

import re
import time
from collections.abc import Collection
from functools import cached_property
from typing import Any, override

from reportgen.delivery.http_client import HttpClient
from reportgen.delivery.wiki import WikiChannel, WikiPage
from reportgen.environment import Environment
from reportgen.errors import OptionError, SendError, quote_text
lazy from reportgen.renderers.wiki import MediaWikiRenderer, WikiRenderer

# The delay before each retry after one of _RETRYABLE_ERROR_CODES.
RETRY_DELAYS_SECONDS = (10.0, 30.0, 30.0)
_RETRYABLE_ERROR_CODES = ("ratelimited", "maxlag", "readonly")
_CONFLICT_ERROR_CODES = ("editconflict", "articleexists", "missingtitle", "pagedeleted")
_MAX_TITLE_BYTES = 255
# MediaWiki rejects these, except "#", at which it silently truncates the title.
_INVALID_TITLE_SYNTAX = re.compile(r"[#<>\[\]|{}]|%[0-9A-Fa-f]{2}|&\w+;|~~~")


class MediaWikiChannel(WikiChannel):
    """Publishes to the MediaWiki page `title`, with the URL and bot password in `environment`."""

    def __init__(self, target: str, title: str, environment: Environment) -> None:
        if not title or _INVALID_TITLE_SYNTAX.search(title) or len(title.encode()) > _MAX_TITLE_BYTES:
            raise OptionError(
                f"--publish {quote_text(target)} needs a title of at most {_MAX_TITLE_BYTES} bytes, "
                "with none of # < > [ ] | { }."
            )
        super().__init__(target, title)
        self._environment = environment

    @property
    @override
    def renderer(self) -> WikiRenderer:
        return MediaWikiRenderer()

    @override
    def validate_configuration(self) -> None:
        _ = self._client

    @override
    def fetch_page(self) -> WikiPage | None:
        # Log in first, since a private wiki requires it for reading too.
        _ = self._csrf_token
        result = self._call_api(
            action="query", titles=self.title, prop="revisions|info", rvprop="ids|content", rvslots="main", inprop="url"
        )
        page = result["query"].get("pages", [{"invalid": True}])[0]
        if page.get("invalid") or page.get("special") or page["contentmodel"] != "wikitext":
            raise SendError(
                f"The MediaWiki title {quote_text(self.title)} is not a wikitext page. Choose another title."
            )
        if page.get("missing"):
            return None
        revision = page["revisions"][0]
        return WikiPage(str(page["pageid"]), revision["revid"], revision["slots"]["main"]["content"], page["fullurl"])

    @override
    def save_page(self, text: str, base_page: WikiPage | None) -> bool:
        preconditions = {"baserevid": base_page.version, "nocreate": 1} if base_page else {"createonly": 1}
        result = self._call_api(
            _CONFLICT_ERROR_CODES,
            action="edit",
            title=self.title,
            text=text,
            summary="reportgen",
            **preconditions,
            token=self._csrf_token,
        )
        if "error" in result:
            return False
        if result["edit"]["result"] != "Success":
            raise self._client.make_rejection_error(str(result["edit"]))
        return True

    @override
    def upload_image(self, page: WikiPage | None, filename: str, image: bytes) -> None:
        file_page = self._call_api(action="query", titles=f"File:{filename}", prop="imageinfo")["query"]["pages"][0]
        if not file_page.get("imageinfo"):
            self._call_api(
                ["fileexists-no-change"],
                files={"file": (filename, image)},
                action="upload",
                filename=filename,
                ignorewarnings=1,
                token=self._csrf_token,
            )

    @cached_property
    def _client(self) -> HttpClient:
        _, _, password = self._environment.require_values(
            "--publish mediawiki", "MEDIAWIKI_URL", "MEDIAWIKI_USER", "MEDIAWIKI_PASSWORD"
        )
        return HttpClient("MediaWiki", self._environment, "MEDIAWIKI_URL", [password], is_idempotent=True)

    @cached_property
    def _csrf_token(self) -> str:
        """The token for edits and uploads. The first access logs in."""
        user, password = (self._environment[name].strip() for name in ("MEDIAWIKI_USER", "MEDIAWIKI_PASSWORD"))
        login_token = self._call_api(action="query", meta="tokens", type="login")["query"]["tokens"]["logintoken"]
        login = self._call_api(action="login", lgname=user, lgpassword=password, lgtoken=login_token)["login"]
        if login["result"] != "Success":
            raise SendError("MediaWiki authentication failed. Use a bot password, with a user such as Name@bot.")
        return str(self._call_api(action="query", meta="tokens")["query"]["tokens"]["csrftoken"])

    def _call_api(self, allowed_error_codes: Collection[str] = (), files: Any = None, **parameters: Any) -> Any:
        """Return the JSON result for `parameters`, with retries. Raise for an error not in `allowed_error_codes`."""
        # Without this assertion, an edit would be saved anonymously after the session has expired.
        assertion = {"assert": "user"} if "token" in parameters else {}
        form_data = {"format": "json", "formatversion": 2, **assertion, **parameters}
        for delay in (0, *RETRY_DELAYS_SECONDS):
            time.sleep(delay)
            response = self._client.send_request("POST", self._client.url, data=form_data, files=files)
            result = self._client.parse_json(response)
            error = result["error"] if "error" in result else None  # noqa: SIM401 (result may not be a dict)
            if error is None or error["code"] not in _RETRYABLE_ERROR_CODES:
                break
        if error and error["code"] not in allowed_error_codes:
            raise self._client.make_rejection_error(f"{error['code']}: {error['info']}")
        return result
