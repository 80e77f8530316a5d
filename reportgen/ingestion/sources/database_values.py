"""Conversion of the values that database drivers return to the text of CSV cells."""

from collections.abc import Iterable, Sequence
from decimal import Decimal
from itertools import chain
from typing import Any

from reportgen.ingestion.sources.arrow import decode_bytes

_BINARY_TYPES = (bytes, bytearray, memoryview)
_POSTGRES_TEMPORAL_TYPES = ("date", "time", "timetz", "timestamp", "timestamptz", "interval")


def format_rows(rows: Sequence[Sequence[Any]]) -> Iterable[Sequence[Any]]:
    """Return `rows` with arrays and binary values as text, because their `str` holds type names or addresses."""
    cell_types = set(map(type, chain.from_iterable(rows)))
    if not any(issubclass(cell_type, (list, *_BINARY_TYPES)) for cell_type in cell_types):
        return rows
    return ([_format_cell(cell) for cell in row] for row in rows)


def _format_cell(cell: Any) -> Any:
    if isinstance(cell, list):
        return f"[{', '.join(map(_format_element, cell))}]"
    return decode_bytes(bytes(cell)) if isinstance(cell, _BINARY_TYPES) else cell


def _format_element(element: Any) -> str:
    return str(_format_cell(element)) if isinstance(element, list | Decimal) else repr(_format_cell(element))


def register_psycopg_loaders(connection: Any) -> None:
    """Make the psycopg `connection` return text for a date or time outside Python's range, such as infinity."""
    from psycopg import DataError
    from psycopg.adapt import Loader
    from psycopg.pq import Format

    adapters = connection.adapters
    type_oids = [adapters.types[name].oid for name in _POSTGRES_TEMPORAL_TYPES]
    default_loaders = {oid: adapters.get_loader(oid, Format.TEXT) for oid in type_oids}

    class TextFallbackLoader(Loader):  # type: ignore[misc]
        def __init__(self, oid: int, context: Any = None) -> None:
            super().__init__(oid, context)
            self._load_value = default_loaders[oid](oid, context).load

        def load(self, data: Any) -> Any:
            try:
                return self._load_value(data)
            # psycopg raises NotImplementedError for a DateStyle or IntervalStyle that it cannot parse.
            except DataError, NotImplementedError:
                return bytes(data).decode()

    for oid in type_oids:
        adapters.register_loader(oid, TextFallbackLoader)
