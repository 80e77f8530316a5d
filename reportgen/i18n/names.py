"""Display forms of user-supplied text: shortened names that stay distinct, and nouns with plurals."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

lazy import inflect

from reportgen.i18n.numbers import format_count, select_plural_form

MAX_NAME_LENGTH = 60
# Up to 12 characters of a word, with the separators that follow.
_TOKEN_PATTERN = re.compile(r"[^\s_/.]{1,12}[\s_/.]*|[\s_/.]+")
# Spaces, line breaks, control characters and bidirectional overrides.
_UNPRINTABLE_PATTERN = re.compile("[ \x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ufffe\uffff]+")
# Bounds the time spent on a very long name.
_MAX_TOKENS = 400
_MAX_PREFIX_TOKENS = 8
# Importing inflect takes about a second, so it gets only a last word whose ending may have an irregular plural.
_IRREGULAR_WORD_PATTERN = re.compile(
    r"\b[a-z]*(?:[sx]is|(?:ul|ill|cle|cc|loc|mn|gen)us|(?:dat|rat|teri|ov|nd)um|(?:ri|men)on|(?<!hu)man|child|[lmg]o[ou]se"
    r"|foot|tooth|ife|(?:ea|oa|[aeo]l)f|(?:at|her|ech|vet)o|[ei]ries|species|sheep|deer|craft|quiz)$",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Noun:
    """A noun's singular (`one`) and plural (`many`). In a message, `{{ event(3) }}` gives "3 frauds"."""

    one: str
    many: str

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse `text`, which is a singular such as "fraud", or both forms, such as "person/people"."""
        singular, _, plural = (part.strip() for part in text.partition("/"))
        if plural:
            return cls(singular or plural, plural)
        return cls(singular, pluralize_noun(singular))

    def __call__(self, count: float, adjective: str = "") -> str:
        """Return `count`, then `adjective`, then the form of the noun that agrees with `count`."""
        return " ".join(filter(None, [format_count(count), adjective, select_plural_form(count, self.one, self.many)]))

    def add_adjective(self, adjective: str) -> Noun:
        """Return this noun with `adjective` before both forms."""
        return Noun(f"{adjective} {self.one}", f"{adjective} {self.many}")


def pluralize_noun(singular: str) -> str:
    """Return the English plural of `singular`, a noun or a phrase that ends in one."""
    if (match := _IRREGULAR_WORD_PATTERN.search(singular)) and not match[0].isupper():
        engine = inflect.engine()
        # A capitalized word is not a proper name here.
        engine.classical(names=False)
        return singular[: match.start()] + engine.plural_noun(match[0])
    if re.search(r"(s|x|z|ch|sh)$", singular):
        return singular + "es"
    return re.sub(r"(?<=[^aeiou])y$", "ie", singular) + "s"


def to_single_line(text: str) -> str:
    """Return `text` stripped, with each run of spaces and unprintable characters replaced by one space."""
    return _UNPRINTABLE_PATTERN.sub(" ", text).strip()


def truncate_text(text: str, max_length: int = MAX_NAME_LENGTH) -> str:
    """Truncate `text` to `max_length` with an ellipsis. Use `shorten_names` for names that must stay distinct."""
    return text if len(text) <= max_length else text[: max_length - 1].rstrip() + "…"


def shorten_names(names: Iterable[str], max_length: int = MAX_NAME_LENGTH) -> dict[str, str]:
    """Map each of `names` to a unique display name of about `max_length` characters or fewer.

    A long name loses the tokens that are most frequent among `names`. Remaining duplicates get a numeric suffix.
    """
    display_names = {name: to_single_line(name) for name in names}
    long_name_tokens = {
        name: _TOKEN_PATTERN.findall(text)[:_MAX_TOKENS]
        for name, text in display_names.items()
        if len(text) > max_length
    }
    if long_name_tokens:
        token_frequencies = Counter[str]()
        for text in display_names.values():
            token_frequencies.update({token.strip() for token in _TOKEN_PATTERN.findall(text)})
        for name, tokens in long_name_tokens.items():
            display_names[name] = _drop_frequent_tokens(tokens, token_frequencies, max_length)
    occurrence_counts = Counter(display_names.values())
    suffixes = Counter[str]()
    for name, text in display_names.items():
        if occurrence_counts[text] > 1:
            suffixes[text] += 1
            display_names[name] = f"{truncate_text(text, max_length - 4)} ({suffixes[text]})"
    return display_names


def _drop_frequent_tokens(tokens: list[str], token_frequencies: Counter[str], max_length: int) -> str:
    """Join the rarest `tokens` that fit in `max_length`, in their original order. Earlier tokens win ties."""
    # Up to half of `max_length` is reserved for the prefix, even if its tokens are frequent.
    prefix_indices = [
        index
        for index in range(min(len(tokens), _MAX_PREFIX_TOKENS))
        if sum(map(len, tokens[: index + 1])) <= max_length / 2
    ]
    indices_by_rarity = sorted(range(len(tokens)), key=lambda index: token_frequencies[tokens[index].strip()])
    selected_indices: list[int] = []
    for index in dict.fromkeys([indices_by_rarity[0], *prefix_indices, *indices_by_rarity]):
        if len(_join_tokens(tokens, sorted([*selected_indices, index]))) <= max_length:
            selected_indices.append(index)
        elif index not in prefix_indices:
            break
    if not selected_indices:
        return truncate_text("".join(tokens), max_length)
    return _join_tokens(tokens, sorted(selected_indices))


def _join_tokens(tokens: list[str], indices: list[int]) -> str:
    """Join the `tokens` at the sorted `indices`, with an ellipsis for each omitted run."""
    text, next_index = "", 0
    for index in indices:
        if index != next_index:
            text += "… " if text.endswith(" ") else "…"
        text += tokens[index]
        next_index = index + 1
    return text if next_index == len(tokens) else text.rstrip() + "…"
