"""Formatting of the messages in templates/text, with the user's nouns and display names."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from datetime import date
from functools import cache, partial
from typing import Any, Self

import jinja2
from jinja2.runtime import Context

from reportgen.i18n import numbers
from reportgen.i18n.catalog import get_template_loader
from reportgen.i18n.names import MAX_NAME_LENGTH, Noun, shorten_names, to_single_line, truncate_text
from reportgen.settings import Settings

# Domain objects are excluded, because mypy cannot check an attribute path inside a message.
type MessageValue = str | float | date | Noun | Sequence[MessageValue] | Mapping[str, MessageValue] | None

# Positive labels that make no sense as an adjective, as in "“1” cases".
_BOOLEAN_TRUE_LABELS = {"1", "true", "yes", "y"}
_FORMATTER_VARIABLE = "_formatter"


@jinja2.pass_context
def _quote_name(context: Context, name: str) -> str:
    formatter: MessageFormatter = context[_FORMATTER_VARIABLE]
    return formatter.quote_name(name)


@jinja2.pass_context
def _shorten_name(context: Context, name: str, max_length: int = MAX_NAME_LENGTH) -> str:
    formatter: MessageFormatter = context[_FORMATTER_VARIABLE]
    return truncate_text(formatter.shorten_name(name), max_length)


def _lowercase_first_letter(text: str) -> str:
    """Lowercase the first letter of `text`, unless it starts an acronym."""
    return text[:1].lower() + text[1:] if text[1:2].islower() else text


def _uppercase_first_letter(text: str) -> str:
    return text[:1].upper() + text[1:]


# The keys are documented in docs/sharing.md.
FILTERS: dict[str, Callable[..., Any]] = {
    "pct": numbers.format_percent,
    "dec": numbers.format_decimal,
    "num": numbers.format_count,
    "about": numbers.round_to_three_digits,
    "whole": numbers.round_count,
    "two_digits": numbers.round_to_two_digits,
    "rough": numbers.format_approximate,
    "points": numbers.format_percentage_points,
    "score": numbers.format_score,
    "brief_score": numbers.format_short_score,
    "day": numbers.format_day,
    "period": numbers.format_period,
    "agree": numbers.select_plural_form,
    "quote": _quote_name,
    "short": _shorten_name,
    "uncap": _lowercase_first_letter,
    "cap": _uppercase_first_letter,
}
_ENVIRONMENT = jinja2.Environment(undefined=jinja2.StrictUndefined, optimized=False)
_ENVIRONMENT.filters |= FILTERS


@cache
def _compile_message(source: str) -> jinja2.Template:
    return _ENVIRONMENT.from_string(source)


class MessageFormatter:
    """Formats messages as single lines of plain text. User-supplied text is only ever a value, never a template.

    A message id is "namespace.name", where the namespace is a file in templates/text, or a name in the bound namespace.
    A message includes another with `{{ message('id', name=value) }}`.
    """

    def __init__(
        self,
        settings: Settings,
        classes: Sequence[str] = (),
        positive_class: str | None = None,
        names: Sequence[str] = (),
    ) -> None:
        """Create a formatter that keeps `classes` and `names` (of models, columns and groups) distinct on display."""
        self.settings = settings
        self.templates = get_template_loader(settings.templates)
        self._display_names = shorten_names([*classes, *names])
        self._namespace = "common"
        self._values: dict[str, object] = {}
        self.subject = Noun.parse((settings.subject or "").strip() or self.format("case"))
        self.event, self.other = self._build_class_nouns(classes, positive_class)
        self._values = {
            **{name: Noun.parse(self.format(name)) for name in ("alert", "false_alarm", "row", "mistake")},
            "subject": self.subject,
            "event": self.event,
            "other": self.other,
            "settings": settings,
            "money": partial(numbers.format_money, currency=settings.currency),
        }

    def _build_class_nouns(self, classes: Sequence[str], positive_class: str | None) -> tuple[Noun, Noun]:
        """Return the nouns for a positive case and for a negative case."""
        qualify_subject = self.subject.add_adjective
        if (self.settings.event or "").strip():
            return Noun.parse(str(self.settings.event)), qualify_subject(self.format("other"))
        negative_classes = [label for label in classes if label != positive_class]
        if positive_class is None or (positive_class.lower() in _BOOLEAN_TRUE_LABELS and len(negative_classes) <= 1):
            return qualify_subject(self.format("positive")), qualify_subject(self.format("negative"))
        negative_name = self.quote_name(negative_classes[0]) if len(negative_classes) == 1 else self.format("other")
        return qualify_subject(self.quote_name(positive_class)), qualify_subject(negative_name)

    def bind_namespace(self, namespace: str, /, **values: MessageValue) -> Self:
        """Return a copy that looks up unqualified message ids in `namespace`, and passes `values` to every message."""
        formatter = copy(self)
        formatter._namespace = namespace
        formatter._values = self._values | values
        return formatter

    def bind_values(self, /, **values: MessageValue) -> Self:
        """Return a copy that passes `values` to every message."""
        return self.bind_namespace(self._namespace, **values)

    def register_names(self, names: Sequence[str]) -> Self:
        """Return a copy that also keeps `names` distinct on display. Existing display names do not change."""
        formatter = copy(self)
        formatter._display_names = shorten_names([*self._display_names, *names]) | self._display_names
        return formatter

    def format(self, message_id: str, variant: str | None = None, /, **values: MessageValue) -> str:
        """Format `message_id`, or its `variant`, with `values` and the bound values."""
        return self._render_message(message_id, [variant], values)

    def format_parts(self, message_id: str, /, **is_included: bool) -> str:
        """Format and join the variants of `message_id` whose keyword in `is_included` is true, in keyword order."""
        return self._render_message(message_id, [variant for variant in is_included if is_included[variant]], {})

    def shorten_name(self, name: str) -> str:
        """Return the display form of the user-supplied `name`."""
        return self._display_names.get(name) or truncate_text(to_single_line(name))

    def quote_name(self, name: str) -> str:
        """Return the display form of `name` in quotation marks."""
        return f"“{self.shorten_name(name)}”"

    def format_money(self, value: float) -> str:
        """Format `value` in the currency of --currency."""
        return numbers.format_money(value, self.settings.currency)

    def _render_message(self, message_id: str, variants: Sequence[str | None], values: dict[str, MessageValue]) -> str:
        if "." not in message_id:
            message_id = f"{self._namespace}.{message_id}"
        source = self.templates.get_message_source(message_id, variants)
        if "{" not in source:
            return to_single_line(source)
        variables = {**self._values, **values, "message": self.format, _FORMATTER_VARIABLE: self}
        with self.templates.locate_errors(message_id):
            return to_single_line(_compile_message(source).render(variables))
