"""Selection of the JSON keys that become columns.

If each row has its own key, a column for each key takes quadratic time and memory.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatchcase
from itertools import chain
from typing import Any

from reportgen.ingestion.parsing.column_names import normalize_column_name
from reportgen.settings import Settings

_MAX_RARE_KEYS = 100
_MIN_ROW_FRACTION = 0.01


class SparseKeyFilter:
    """Omits the rare keys of an object that has over 100 of them, except `header_hints` and those in `settings`.

    A key is rare if it occurs in one row, or in under 1% of the rows of a batch.
    """

    def __init__(self, settings: Settings, header_hints: Collection[str]) -> None:
        column_options = (
            *(settings.truth, settings.confidence, settings.probabilities, settings.id, settings.model_column),
            *(settings.count, settings.weight, settings.cluster, settings.amount, settings.date),
            *(*settings.score, *settings.predicted, *settings.by, *settings.where, *settings.show),
        )
        # Searched by substring, because a value such as "a+b" or "age>=18" contains more than a name.
        self._option_text = " ".join(map(normalize_column_name, filter(None, column_options)))
        self._class_pattern = (settings.probabilities or "").replace("{class}", "*")
        self._header_hints = header_hints
        self._selected_keys: defaultdict[str, set[str]] = defaultdict(set)
        self._rare_keys: defaultdict[str, set[str]] = defaultdict(set)
        self._omitted_keys: defaultdict[str, set[str]] = defaultdict(set)

    @property
    def has_incomplete_columns(self) -> bool:
        """Whether a key was selected after an earlier batch omitted it. Reading the file again completes it."""
        return any(not keys.isdisjoint(self._selected_keys[prefix]) for prefix, keys in self._omitted_keys.items())

    def select_keys(self, prefix: str, keys: Collection[str], records: Sequence[Mapping[str, Any]]) -> list[str]:
        """Return the `keys` of `records` to convert. `prefix` is "outer." for the objects under the key "outer"."""
        selected_keys, rare_keys = self._selected_keys[prefix], self._rare_keys[prefix]
        new_keys = set(keys) - selected_keys
        if new_keys and len(new_keys) + len(selected_keys) + len(rare_keys) > _MAX_RARE_KEYS:
            row_counts = Counter(chain.from_iterable(records))
            min_row_count = max(2, _MIN_ROW_FRACTION * len(records))
            new_rare_keys = {
                key for key in new_keys if row_counts[key] < min_row_count and not self._is_requested(prefix + key)
            }
            rare_keys |= new_rare_keys
            if len(rare_keys) > _MAX_RARE_KEYS:
                self._omitted_keys[prefix] |= new_rare_keys
                new_keys -= new_rare_keys
        selected_keys |= new_keys
        return [key for key in keys if key in selected_keys]

    def _is_requested(self, column_name: str) -> bool:
        name = normalize_column_name(column_name)
        return name in self._header_hints or name in self._option_text or fnmatchcase(column_name, self._class_pattern)
