"""Access tokens for Microsoft 365 SMTP, from the OAuth 2.0 client-credentials flow."""

import re
from dataclasses import dataclass, field
from functools import cache
from importlib.util import find_spec
from typing import Any, Self

lazy import msal

from reportgen.delivery.http_client import HttpClient
from reportgen.environment import Environment
from reportgen.errors import OptionError, SendError

_DEFAULT_AUTHORITY_URL = "https://login.microsoftonline.com"
_DEFAULT_SCOPE = "https://outlook.office365.com/.default"
_TENANT_ID = re.compile(r"(?i)(?!(common|organizations|consumers)$)[a-z0-9][a-z0-9.-]*")


@dataclass(frozen=True)
class ClientCredentials:
    """An app registration in Microsoft Entra ID. Equal instances share a token cache."""

    authority_url: str
    client_id: str
    scope: str
    client_secret: str = field(repr=False)
    http_client: HttpClient = field(repr=False, compare=False)

    @classmethod
    def from_environment(cls, environment: Environment) -> Self:
        """Read and validate the OAuth variables of `environment`, without making a connection."""
        tenant_id, client_id, client_secret = environment.require_values(
            "Microsoft 365 authentication", "SMTP_TENANT_ID", "SMTP_CLIENT_ID", "SMTP_CLIENT_SECRET"
        )
        get_name = environment.get_variable_name
        if not _TENANT_ID.fullmatch(tenant_id):
            raise OptionError(f"{get_name('SMTP_TENANT_ID')} must be the ID or the domain name of one tenant.")
        if find_spec("msal") is None:
            raise OptionError(f"{get_name('SMTP_CLIENT_ID')} needs MSAL. Install reportgen with the extra [microsoft].")
        http_client = HttpClient(
            "Microsoft Entra ID",
            environment,
            "SMTP_AUTHORITY_URL",
            [client_secret],
            is_idempotent=True,
            default_url=_DEFAULT_AUTHORITY_URL,
        )
        if not http_client.url.startswith("https://"):
            raise OptionError(f"{get_name('SMTP_AUTHORITY_URL')} must be an https:// URL.")
        scope = environment["SMTP_SCOPE"].strip() or _DEFAULT_SCOPE
        return cls(f"{http_client.url.rstrip('/')}/{tenant_id}", client_id, scope, client_secret, http_client)

    def acquire_token(self) -> str:
        """Return an access token, or raise SendError. MSAL reuses a token until shortly before it expires."""
        try:
            result = _create_application(self).acquire_token_for_client([self.scope])
        except ValueError as error:
            # MSAL chains the server's response to a generic message.
            raise self.http_client.make_rejection_error(str(error.__context__ or error)) from None
        except KeyError, TypeError, AttributeError, RuntimeError:
            raise SendError("Microsoft Entra ID returned an unexpected response. Check its URL.") from None
        if not result.get("access_token"):
            raise self.http_client.make_rejection_error(f"{result.get('error')}: {result.get('error_description')}")
        return str(result["access_token"])


@dataclass(frozen=True)
class _MsalTransport:
    """MSAL's `http_client` interface, with the timeout, retries and certificate authorities of `client`."""

    client: HttpClient

    def get(self, url: str, **options: Any) -> Any:
        return self._send_request("GET", url, options)

    def post(self, url: str, **options: Any) -> Any:
        return self._send_request("POST", url, options)

    def close(self) -> None:
        """Do nothing, because `client` keeps no connection open."""

    def _send_request(self, method: str, url: str, options: dict[str, Any]) -> Any:
        options.pop("timeout", None)
        # MSAL parses the OAuth error in a response with status 400 or 401.
        return self.client.send_request(method, url, (400, 401), **options)


@cache
def _create_application(credentials: ClientCredentials) -> Any:
    # Without instance and region discovery, MSAL contacts only the configured authority.
    return msal.ConfidentialClientApplication(
        credentials.client_id,
        credentials.client_secret,
        authority=credentials.authority_url,
        http_client=_MsalTransport(credentials.http_client),
        instance_discovery=False,
        azure_region=False,
    )
