"""Execution of a SQL query through SQLAlchemy, streaming its rows to a CSV file."""

import csv
import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
lazy import sqlalchemy
lazy from sqlalchemy.exc import ArgumentError, NoSuchModuleError, NotSupportedError, ProgrammingError, SQLAlchemyError

from reportgen.environment import DATE_PLACEHOLDER, Environment, redact_secrets, resolve_date_placeholder
from reportgen.errors import InputError, OptionError, quote_text
from reportgen.ingestion.sources.base import translate_temp_write_errors
from reportgen.ingestion.sources.database_values import format_rows, register_psycopg_loaders
from reportgen.settings import Settings

_BATCH_SIZE = 20_000
# A date placeholder (optionally quoted), a comment, a string literal or a colon.
# Groups 2 and 3 are the name and the format of the placeholder.
_TOKEN_PATTERN = re.compile(rf"(')?{DATE_PLACEHOLDER.pattern}(?(1)')|--[^\n]*|/\*.*?\*/|'[^']*'|:", re.DOTALL)
# The keyword of a typed literal, as in DATE '2026-01-31', which cannot be followed by a parameter.
_TYPE_KEYWORD_PATTERN = re.compile(r"\b(?:date|timestamp(?:tz)?|time\s+zone)\s*\Z", re.IGNORECASE)
# Keyed by backend name. MySQL commits the transaction before DDL, and SQLite's driver runs DDL outside one,
# so the whole session is made read-only there.
_READ_ONLY_STATEMENTS = {
    **dict.fromkeys(["postgresql", "cockroachdb", "oracle"], "SET TRANSACTION READ ONLY"),
    **dict.fromkeys(["mysql", "mariadb"], "SET SESSION TRANSACTION READ ONLY"),
    "sqlite": "PRAGMA query_only = ON",
}


def get_database_url(settings: Settings) -> str:
    """Return `settings.database`, or else the database URL in the environment."""
    if settings.database:
        return settings.database
    return Environment(settings.variables).require_values("A query without --database", "DATABASE_URL")[0]


def run_query(query_path: Path, database_url: str, output_path: Path) -> str:
    """Write the rows of the query in `query_path` to `output_path` as CSV, and return a digest of them.

    The digest does not depend on row order. The transaction is read-only where possible, and never committed.
    """
    try:
        query = query_path.read_text(encoding="utf-8-sig")
    except OSError, UnicodeError:
        raise InputError(f"Could not read {query_path} as UTF-8 text.") from None
    lines: list[str] = []
    writer = csv.writer(SimpleNamespace(write=lines.append), lineterminator="\n")
    hash_sum, row_count = 0, 0
    with _open_connection(database_url, query_path.name) as connection:
        result = connection.execution_options(yield_per=_BATCH_SIZE).execute(_build_statement(query))
        if not result.returns_rows:
            raise InputError(f"{query_path.name} is not a statement that returns rows. Use a SELECT query.")
        writer.writerow(result.keys())
        with (
            translate_temp_write_errors(),
            output_path.open("w", encoding="utf-8", errors="replace", newline="") as file,
        ):
            for batch in result.partitions(_BATCH_SIZE):
                writer.writerows(format_rows(batch))
                hash_sum += int(pd.util.hash_array(np.array(lines, object), categorize=False).sum())
                row_count += len(batch)
                file.writelines(lines)
                lines.clear()
    if not row_count:
        raise InputError(f"{query_path.name} returned no rows.")
    return f"{row_count}:{hash_sum % 2**64:x}"


def _build_statement(query: str) -> sqlalchemy.TextClause:
    """Return `query` as a statement in which a date placeholder is a parameter, or a string literal if formatted."""
    parameters: list[Any] = []

    def replace_token(match: re.Match[str]) -> str:
        token, placeholder_name, date_format = match[0], match[2], match[3]
        if not placeholder_name:
            if token.startswith("'") and DATE_PLACEHOLDER.search(token):
                raise InputError(
                    f"In the query, the string {quote_text(token[1:-1])} combines a date placeholder with other text. "
                    "Move that text into the placeholder's format, as in {yesterday:%Y-%m-%d 00:00}."
                )
            # SQLAlchemy would read an unescaped colon as the start of a parameter.
            return token.replace(":", "\\:")
        timestamp = resolve_date_placeholder(placeholder_name)
        if date_format or _TYPE_KEYWORD_PATTERN.search(query, 0, match.start()):
            # The database infers a literal's type from its context, whereas a parameter would be VARCHAR.
            text = timestamp.strftime(date_format or "%Y-%m-%d")
            return "'" + re.sub("''?", "''", text).replace(":", "\\:") + "'"
        name = f"day{len(parameters)}"
        parameters.append(sqlalchemy.bindparam(name, timestamp.date()))
        return f"(:{name})"

    return sqlalchemy.text(_TOKEN_PATTERN.sub(replace_token, query)).bindparams(*parameters)


@contextmanager
def _open_connection(database_url: str, query_name: str) -> Iterator[Any]:
    """Yield a connection to `database_url`, and raise database errors as InputError with secrets redacted."""
    if find_spec("sqlalchemy") is None:
        raise OptionError("A query requires SQLAlchemy. Install reportgen with the [database] extra.")
    url = _parse_database_url(database_url)
    engine = _create_engine(url)
    try:
        with engine.connect() as connection:
            _set_read_only(connection, url.get_backend_name())
            if engine.driver == "psycopg":
                register_psycopg_loaders(connection.connection.driver_connection)
            yield connection
    except SQLAlchemyError as error:
        query_values = [value for values in url.normalized_query.values() for value in values if len(value) > 3]
        driver_message = " ".join(str(getattr(error, "orig", None) or error).split())
        cause = redact_secrets(driver_message, [url.password, *query_values])
        raise InputError(f"The database could not run {query_name}: {quote_text(cause, 400)}") from None


def _set_read_only(connection: sqlalchemy.Connection, backend_name: str) -> None:
    """Make `connection` read-only, if the database `backend_name` has such a mode."""
    if statement := _READ_ONLY_STATEMENTS.get(backend_name):
        try:
            connection.exec_driver_sql(statement)
        except NotSupportedError, ProgrammingError:
            # Other databases use the Postgres and MySQL protocols without implementing this statement.
            connection.rollback()


def _parse_database_url(database_url: str) -> sqlalchemy.URL:
    """Parse and validate `database_url`. Errors do not quote it, because it may contain a password."""
    try:
        url = sqlalchemy.make_url(re.sub("^postgres(?=[:+])", "postgresql", database_url))
    except ArgumentError, ValueError:
        raise OptionError("The database URL should look like postgresql://user:password@host/name.") from None
    if "@" in (url.host or ""):
        raise OptionError("In the database URL, write an @ in the password as %40.")
    if url.get_backend_name() == "sqlite" and not Path(url.database or "").is_file():
        raise InputError(f"There is no database file {quote_text(url.database)}.")
    return url


def _create_engine(url: sqlalchemy.URL) -> sqlalchemy.Engine:
    try:
        return sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)
    except (ImportError, NoSuchModuleError) as error:
        package = f"the Python package {error.name!r}" if isinstance(error, ImportError) else "its SQLAlchemy dialect"
        raise OptionError(f"There is no driver for {quote_text(url.drivername)}. Install {package}.") from None
    except ArgumentError, ValueError:
        raise OptionError("The database URL has a component or parameter that its driver does not accept.") from None
