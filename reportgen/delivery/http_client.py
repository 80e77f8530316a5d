"""The HTTP client and retry policy for wikis and chat. A URL may be a secret, so errors and logs never include it."""

import logging
import re
from collections.abc import Sequence
from http import HTTPStatus
from typing import Any, override
from urllib.parse import urlsplit

import requests
from requests.adapters import HTTPAdapter
from urllib3.exceptions import ProtocolError, ReadTimeoutError
from urllib3.util import Retry

from reportgen import __version__
from reportgen.delivery.tls import create_ssl_context
from reportgen.environment import Environment, redact_secrets
from reportgen.errors import OptionError, SendError, quote_text

RETRY_BACKOFF_FACTOR = 2.0
_MAX_RETRIES = 3
_MAX_RETRY_AFTER_SECONDS = 60
_DEFAULT_TIMEOUT_SECONDS = 30.0
_MAX_TIMEOUT_SECONDS = 86400
_URLLIB3_LOGGERS = [logging.getLogger(f"urllib3.{name}") for name in ("connection", "connectionpool", "util.retry")]


class NoResponseError(SendError):
    """The request was sent but got no response, so it may have taken effect."""


class _TlsAdapter(HTTPAdapter):
    """Verifies servers with `create_ssl_context`, because the `verify` argument of requests takes only one bundle."""

    def __init__(self, max_retries: Retry) -> None:
        super().__init__(max_retries=max_retries)
        self._ssl_context = create_ssl_context()

    @override
    def build_connection_pool_key_attributes(self, request: Any, verify: Any, cert: Any = None) -> Any:
        host_parameters, pool_options = super().build_connection_pool_key_attributes(request, verify, cert)
        return host_parameters, {**pool_options, "ssl_context": self._ssl_context}


class HttpClient:
    """A client for the service whose URL is in the variable `url_variable` of `environment`.

    `secrets` are redacted from errors and logs. If the service's requests are not idempotent, it is a webhook, and its
    URL is a secret too. The variable is required unless there is a `default_url`.
    """

    def __init__(
        self,
        service_name: str,
        environment: Environment,
        url_variable: str,
        secrets: Sequence[str],
        is_idempotent: bool,
        default_url: str = "",
    ) -> None:
        self.service_name = service_name
        if not default_url:
            environment.require_values(f"--publish {service_name.lower()}", url_variable)
        self.url = environment[url_variable].strip() or default_url
        host = _validate_url(self.url, environment.get_variable_name(url_variable))
        url_parts = urlsplit(self.url)
        self._secrets = list(secrets)
        if not is_idempotent:
            self._secrets += [self.url, url_parts.path.strip("/"), url_parts.query]
        self._timeout_seconds = _parse_timeout(environment)
        self._session = requests.Session()
        adapter_class = _TlsAdapter if url_parts.scheme == "https" else HTTPAdapter
        self._session.mount(f"{url_parts.scheme}://", adapter_class(max_retries=_create_retry_policy(is_idempotent)))
        self._session.headers["User-Agent"] = f"reportgen/{__version__}"
        # Loopback requests may be unencrypted, so they must not go through a proxy.
        self._session.trust_env = not _is_loopback_host(host)
        # A no-op handler stops .netrc from replacing the Authorization header.
        self._session.auth = lambda request: request

    def send_request(
        self, method: str, url: str, allowed_statuses: Sequence[int] = (), **options: Any
    ) -> requests.Response:
        """Return the response from `url`. Raise SendError unless its status is 2xx or in `allowed_statuses`."""
        for logger in _URLLIB3_LOGGERS:
            logger.addFilter(self._is_safe_to_log)
        try:
            with self._session as session:
                response = session.request(method, url, timeout=self._timeout_seconds, allow_redirects=False, **options)
        except (requests.RequestException, OSError) as error:
            raise self._convert_transport_error(error) from None
        finally:
            for logger in _URLLIB3_LOGGERS:
                logger.removeFilter(self._is_safe_to_log)
        if response.is_redirect:
            raise SendError(f"{self.service_name} returned a redirect, which is never followed. Set the final URL.")
        if response.status_code == HTTPStatus.GATEWAY_TIMEOUT:
            raise self._make_no_response_error()
        if response.status_code >= 300 and response.status_code not in allowed_statuses:
            raise self.make_rejection_error(f"{response.status_code} {response.text[:2000]}")
        return response

    def parse_json(self, response: requests.Response) -> Any:
        """Return the JSON body of `response`, or raise SendError."""
        try:
            return response.json()
        except ValueError:
            raise SendError(f"{self.service_name} returned a response that is not JSON. Check its URL.") from None

    def make_rejection_error(self, reason: str) -> SendError:
        """Return an error that quotes the server's `reason`, on one line and with secrets redacted."""
        redacted_reason = redact_secrets(" ".join(reason.split()), self._secrets)
        return SendError(f"{self.service_name} rejected the request: {quote_text(redacted_reason, 300)}")

    def _convert_transport_error(self, error: Exception) -> SendError:
        """Return a SendError for `error`, without its message, which includes the URL."""
        if isinstance(error, requests.exceptions.SSLError):
            return SendError(
                f"{self.service_name}'s certificate could not be verified. "
                "For a private certificate authority, set SSL_CERT_FILE."
            )
        is_interrupted = any(isinstance(cause, ProtocolError | ReadTimeoutError) for cause in error.args)
        if is_interrupted or isinstance(error, requests.ReadTimeout):
            return self._make_no_response_error()
        return SendError(f"The connection to {self.service_name} failed or timed out.")

    def _make_no_response_error(self) -> SendError:
        return NoResponseError(
            f"{self.service_name} did not respond. The message may have arrived, so it was not retried."
        )

    def _is_safe_to_log(self, record: logging.LogRecord) -> bool:
        return redact_secrets(record.getMessage(), self._secrets) == record.getMessage()


def _create_retry_policy(is_idempotent: bool) -> Retry:
    """Return the retry policy. Unless `is_idempotent`, a request is retried only if it cannot have taken effect."""
    return Retry(
        _MAX_RETRIES,
        read=None if is_idempotent else False,
        other=0,
        allowed_methods=None,
        status_forcelist=(429, 500, 502, 503, 504) if is_idempotent else (429, 503),
        backoff_factor=RETRY_BACKOFF_FACTOR,
        raise_on_status=False,
        retry_after_max=_MAX_RETRY_AFTER_SECONDS,
    )


def _is_loopback_host(host: str) -> bool:
    return bool(re.fullmatch(r"localhost|::1|127(\.\d+){3}", host))


def _validate_url(url: str, variable_name: str) -> str:
    """Return the host of `url`. Raise OptionError for `variable_name` unless `url` is HTTPS, or HTTP on loopback."""
    try:
        parts = urlsplit(url)
        host = parts.hostname if parts.port != 0 and not parts.username and url.isprintable() else None
    except ValueError:
        host = None
    if not (host and (parts.scheme == "https" or (parts.scheme == "http" and _is_loopback_host(host)))):
        raise OptionError(
            f"{variable_name} must be an https:// URL without credentials. http:// is allowed only for localhost."
        )
    return host


def _parse_timeout(environment: Environment) -> float:
    try:
        seconds = float(environment["HTTP_TIMEOUT"] or _DEFAULT_TIMEOUT_SECONDS)
    except ValueError:
        seconds = 0
    if not 0 < seconds < _MAX_TIMEOUT_SECONDS:
        raise OptionError(f"{environment.get_variable_name('HTTP_TIMEOUT')} must be a number of seconds.")
    return seconds
