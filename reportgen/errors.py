"""The public exception classes, and helpers that format their messages."""

import re
from collections.abc import Iterable, Sequence
from difflib import get_close_matches

EXIT_REQUIREMENT_NOT_MET = 3


class ReportgenError(Exception):
    """Base class of all reportgen errors. `kind` is safe to publish; the message may quote the user's data."""

    exit_code = 2
    kind = "an unexpected error"


class OptionError(ReportgenError):
    """An option, config key or template override is invalid."""

    kind = "a setting is wrong"


class InputError(ReportgenError):
    """The predictions are invalid, or cannot be read without guessing."""

    kind = "the input could not be read"


class MissingInputError(InputError):
    """An input file does not exist."""

    kind = "the input file is missing"


class AmbiguousInputError(InputError):
    """The input is ambiguous until `option` is set to one of `choices`. An interactive terminal prompts for it."""

    def __init__(self, message: str, option: str = "", choices: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.option = option
        self.choices = tuple(choices)


class WriteError(ReportgenError):
    """An output could not be rendered or written."""

    exit_code = 1
    kind = "an output could not be written"


class SendError(ReportgenError):
    """An email, wiki page or chat message could not be delivered."""

    exit_code = 1
    kind = "it could not be sent"


def quote_text(text: object, max_length: int = 60) -> str:
    """Return `text` in quotes, truncated to `max_length`, with control characters escaped for a terminal."""
    full_text = str(text)
    return repr(full_text if len(full_text) <= max_length else full_text[:max_length] + "…")


def format_list(items: Iterable[object], max_items: int = 25) -> str:
    """Return the first `max_items` of `items`, quoted and comma-separated, and the number omitted."""
    all_items = list(items)
    suffix = f" and {len(all_items) - max_items:,} more" if len(all_items) > max_items else ""
    return ", ".join(map(quote_text, all_items[:max_items])) + suffix


def suggest_name(name: str, known_names: Iterable[str]) -> str:
    """Return a "Did you mean" sentence with the closest of `known_names` to `name`, or "" if none is close."""
    matches = get_close_matches(name, list(known_names), n=1)
    return f" Did you mean {quote_text(matches[0])}?" if matches else ""


def quote_shell_argument(argument: str) -> str:
    """Return `argument` quoted for a command line, in double quotes since cmd.exe accepts no others."""
    if re.fullmatch(r"[\w.=/:+-]+", argument):
        return argument
    has_special_characters = not argument.isprintable() or re.search(r'["`!]|\$.|\\$', argument)
    return quote_text(argument) if has_special_characters or len(argument) > 100 else f'"{argument}"'
