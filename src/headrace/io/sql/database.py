"""A database's URL, its connections, and its errors without their secrets."""

from __future__ import annotations

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from headrace.extend import require
from headrace.io.errors import DataError, StoreError, translated
from headrace.io.sql.exact_values import read_json

if TYPE_CHECKING:
    from sqlalchemy import URL, Connection

DatabaseUrl: TypeAlias = "str | os.PathLike[str] | URL"
Family: TypeAlias = Literal["sqlite", "postgresql", "mysql", "other"]

# For a URL that names no driver: SQLAlchemy's name for each, and its module.
_DRIVERS = {
    "postgresql": {"psycopg": "psycopg", "psycopg2": "psycopg2"},
    "mysql": {"pymysql": "pymysql", "mysqldb": "MySQLdb"},
}
_DRIVER_MODULES = "sqlite3", "psycopg", "psycopg2", "pymysql", "MySQLdb"
_FAMILIES: dict[str, Family] = {
    "sqlite": "sqlite",
    "postgresql": "postgresql",
    "mysql": "mysql",
    "mariadb": "mysql",
}
_MALFORMED = (
    "expected a database URL such as sqlite:///shop.db or postgresql://user:password@host/shop, "
    "or the Path of a SQLite file; an @ in a password is written %40"
)


class Database:
    """Where a database is. Its `str` and `repr` hold no user, password or query."""

    def __init__(self, url: DatabaseUrl) -> None:
        sqlalchemy = require("sqlalchemy", "sql")
        if isinstance(url, os.PathLike):
            if re.match(r"[\w+]{2,}:/", path := os.fspath(url)):
                raise ValueError("a database URL must be a string; a Path names a SQLite file")
            url = sqlalchemy.URL.create("sqlite", database=path)
        with translated(lambda _: ValueError(_MALFORMED)):
            self._url: URL = sqlalchemy.make_url(url)
            if self._url.drivername == "postgres":
                self._url = self._url.set(drivername="postgresql")
            self.family: Family = _FAMILIES.get(self._url.get_backend_name(), "other")
            # An @ in a password leaves the rest of it in the parts that we show.
            if self.family != "sqlite" and "@" in f"{self._url.host}{self._url.database}":
                raise ValueError
        if self.family == "sqlite" and self._url.database in (None, "", ":memory:"):
            raise ValueError(
                "a SQLite database in memory would be gone after each run: name a file"
            )

    def __str__(self) -> str:
        url = self._url
        port = f":{url.port}" if url.port else ""
        return f"{url.get_backend_name()}://{url.host or ''}{port}/{url.database or ''}"

    def __repr__(self) -> str:
        return f"Database({str(self)!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Database) and self.identity() == other.identity()

    def __hash__(self) -> int:
        return hash(self.family)  # since a relative path's identity follows the working folder

    def identity(self) -> object:
        """Equal for URLs that may share a transaction."""
        if path := self._path():
            return os.path.realpath(path)
        return self._with_driver()

    def in_utc(self) -> URL:
        """The URL of a connection on which times with no zone are compared as UTC."""
        if self.family != "mysql" or "init_command" in self._url.query:
            return self._url
        return self._url.update_query_dict({"init_command": "SET time_zone = '+00:00'"})

    def connect(self, *, to_write: bool) -> Connection:
        from sqlalchemy import NullPool, create_engine

        # Whatever the URL says, a write is one transaction and a read commits nothing.
        url = self._with_driver().difference_update_query(["autocommit"])
        options: dict[str, Any] = {}
        if path := self._path():
            url = url.set(database=path)
            if to_write:
                os.makedirs(os.path.dirname(os.path.realpath(path)), exist_ok=True)
            elif not os.path.exists(path):  # SQLite would make an empty one
                raise FileNotFoundError(errno.ENOENT, "No such database", path)
        if self.family == "sqlite":
            # We begin transactions ourselves, as the driver would leave CREATE TABLE outside.
            options["connect_args"] = {"isolation_level": None, "check_same_thread": False}
            url = url.update_query_dict({"timeout": url.query.get("timeout", "30")})
        elif self.family == "postgresql":
            options["json_deserializer"] = read_json
        try:
            engine = create_engine(url, poolclass=NullPool, hide_parameters=True, **options)
        except ImportError as error:
            raise ImportError(f"{self} needs a driver: {_install(url, error)}") from None
        with translated(self._connection_error):
            return engine.connect()

    @contextmanager
    def errors(self, place: str) -> Iterator[None]:
        """Turn a failed statement into a `StoreError`, whose cause is the driver's exception."""
        from sqlalchemy.exc import NoSuchTableError, StatementError

        try:
            yield
        except NoSuchTableError:
            raise StoreError(f"{place}: there is no such table") from None
        except UnicodeEncodeError as error:
            character = error.object[error.start]
            raise DataError(place, f"{character!r} cannot be written as {error.encoding}") from None
        except StatementError as error:
            lost = getattr(error, "connection_invalidated", False)
            transient = lost or may_pass(error.orig)
            raise StoreError(f"{place}: {reason(error.orig)}", transient=transient) from error.orig
        except Exception as error:
            if type(error).__module__.partition(".")[0] not in _DRIVER_MODULES:
                raise
            raise StoreError(f"{place}: {reason(error)}", transient=may_pass(error)) from error

    def _path(self) -> str | None:
        if self.family == "sqlite" and "uri" not in self._url.query:
            return os.path.expanduser(self._url.database or "")
        return None

    def _with_driver(self) -> URL:
        url = self._url
        if "+" in url.drivername or self.family not in _DRIVERS:
            return url
        drivers = _DRIVERS[self.family]
        name = next((name for name in drivers if find_spec(drivers[name])), next(iter(drivers)))
        return url.set(drivername=f"{url.drivername}+{name}")

    def _connection_error(self, error: Exception) -> Exception:
        cause = getattr(error, "orig", error)
        words = reason(cause)
        query = self._url.normalized_query
        secrets = [self._url.password, *query.get("password", ()), *query.get("passwd", ())]
        for user in filter(None, (self._url.username, *query.get("user", ()))):
            words = re.sub(rf"""(user|role) (['"]){re.escape(user)}\2""", r"\1 ***", words)
        for secret in filter(None, secrets):
            words = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", words)
        message = f"{self}: cannot connect: {words}"
        # libpq gives no code for a failure to connect, so its words have to do.
        if re.search("authentication failed|access denied|no password", words, re.IGNORECASE):
            return PermissionError(message)
        passing = "refused|timeout|timed out|reset|closed|starting up|shutting down|too many"
        return StoreError(message, transient=may_pass(cause) or bool(re.search(passing, words)))


def split_table(table: str) -> tuple[str | None, str]:
    """The schema, if any, and the table's own name."""
    schema, _, name = table.rpartition(".")
    if not name:
        raise ValueError(f"expected a table's name, not {table!r}")
    return schema or None, name


def quote(connection: Connection, *parts: str | None) -> str:
    """A name as SQL, for a statement that is run with parameters."""
    return ".".join(
        map(connection.dialect.identifier_preparer.quote_identifier, filter(None, parts))
    )


def _install(url: URL, error: ImportError) -> str:
    package = {"psycopg": "'psycopg[binary]'", "MySQLdb": "mysqlclient"}.get(error.name or "")
    return f"pip install {package or error.name or url.get_driver_name()}"


def sqlstate(error: BaseException | None) -> str:
    """PostgreSQL's code for an error, under either driver's name. Empty if it has none."""
    return getattr(error, "sqlstate", None) or getattr(error, "pgcode", None) or ""


def reason(error: BaseException | None, *, with_key: bool = False) -> str:
    """The driver's words, without the code that MySQL's put first or PostgreSQL's caret."""
    args: Any = getattr(error, "args", ())
    text = str(args[1] if len(args) == 2 and isinstance(args[0], int) else error)
    state = sqlstate(error)
    detail = getattr(getattr(error, "diag", None), "message_detail", None)
    if detail and state.startswith(("23", "44")):  # it shows cells, also those of stored rows
        key = re.fullmatch(r"(Key \(.*?\))=\(.*\)( .*)", detail, re.DOTALL)
        shown = f"\n{key[1]}{key[2]}" if key and state in ("23503", "23505") else ""
        if shown and with_key:
            shown = f"\n{detail}"
        text = re.sub(rf"\n[^\n]*?{re.escape(detail)}", lambda _: shown, text)
    return " ".join(re.split(r"\nLINE \d+:", text)[0].split())


def may_pass(error: BaseException | None) -> bool:
    """Whether the error is a deadlock, a lock held too long, or a lost or refused connection."""
    if (code := getattr(error, "sqlite_errorcode", None)) is not None:
        return code & 0xFF in (5, 6)
    if (args := getattr(error, "args", ())) and isinstance(args[0], int):
        return args[0] in (1040, 1205, 1213, 2002, 2003, 2006, 2013)
    state = sqlstate(error)
    if not state and type(error).__name__ == "OperationalError":  # libpq's own, about its socket
        return bool(re.search("closed|lost|reset|EOF|could not (send|receive)", str(error)))
    return state.startswith(("08", "40", "53300", "55P03", "57P"))
