"""What comes from the environment: server addresses, secrets, and the time of a run."""

import os
import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from urllib.parse import quote, quote_plus

from reportgen.errors import OptionError

PREFIX = "REPORTGEN_"
VARIABLES = (
    *(f"SMTP_{name}" for name in ("HOST", "PORT", "SECURITY", "FROM", "TIMEOUT", "USER", "PASSWORD", "TOKEN")),
    *(f"SMTP_{name}" for name in ("TENANT_ID", "CLIENT_ID", "CLIENT_SECRET", "AUTHORITY_URL", "SCOPE")),
    *(f"CONFLUENCE_{name}" for name in ("URL", "USER", "TOKEN")),
    *(f"MEDIAWIKI_{name}" for name in ("URL", "USER", "PASSWORD")),
    *("SLACK_URL", "TEAMS_URL", "DATABASE_URL", "HTTP_TIMEOUT"),
)


class Environment:
    """Reads the `VARIABLES`, which are given without their prefix.

    `overrides` are the values of --variables: REPORTGEN_SLACK_URL=FRAUD_SLACK reads the second instead of the first.
    """

    def __init__(self, overrides: Sequence[str] = ()) -> None:
        self._custom_names = {}
        for override in overrides:
            default_name, _, custom_name = (part.strip() for part in override.partition("="))
            variable = default_name.upper().removeprefix(PREFIX)
            # The message omits the value, which may be the secret itself.
            if variable not in VARIABLES or not re.fullmatch(r"[A-Za-z_]\w*", custom_name):
                raise OptionError("--variables takes the names of two variables, as in REPORTGEN_SLACK_URL=OUR_SLACK.")
            self._custom_names[variable] = custom_name

    def get_variable_name(self, variable: str) -> str:
        """Return the name of the environment variable that is read for `variable`."""
        return self._custom_names.get(variable, PREFIX + variable)

    def __getitem__(self, variable: str) -> str:
        return os.environ.get(self.get_variable_name(variable), "")

    def require_values(self, purpose: str, *variables: str) -> list[str]:
        """Return the stripped values of `variables`, or raise an OptionError that names `purpose` if any is blank."""
        if missing := [self.get_variable_name(variable) for variable in variables if not self[variable].strip()]:
            raise OptionError(f"{purpose} needs {' and '.join(missing)} in the environment.")
        return [self[variable].strip() for variable in variables]


def redact_secrets(text: str, secrets: Iterable[str | None]) -> str:
    """Return `text` with each of `secrets`, plain or URL-encoded, replaced by asterisks."""
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        for encoded_secret in (secret, quote(secret, safe=""), quote_plus(secret)):
            text = text.replace(encoded_secret, "***")
    return text


# The groups are the placeholder's name and its optional strftime format.
DATE_PLACEHOLDER = re.compile(r"\{(date|yesterday)(?::([^}]*))?\}")


def get_current_time() -> datetime:
    """Return the local time, or the time in SOURCE_DATE_EPOCH if that is set."""
    timestamp = os.environ.get("SOURCE_DATE_EPOCH")
    try:
        return datetime.fromtimestamp(int(timestamp), UTC) if timestamp else datetime.now().astimezone()
    except ValueError, OverflowError, OSError:
        raise OptionError("SOURCE_DATE_EPOCH must be an integer number of seconds since 1970.") from None


def resolve_date_placeholder(name: str) -> datetime:
    """Return the time that the placeholder `name`, "date" or "yesterday", stands for."""
    return get_current_time() - timedelta(days=1 if name == "yesterday" else 0)
