"""JDBC URLs as SQLAlchemy's. An option is translated or refused, and TLS is never weakened."""

from __future__ import annotations

import os
import ssl
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from typing import TYPE_CHECKING
from urllib.parse import parse_qsl, unquote, urlsplit

from headrace.extend import require
from headrace.jobs.errors import hint

if TYPE_CHECKING:
    from sqlalchemy import URL

_KINDS = "mysql", "mariadb", "postgresql", "sqlite"
_MYSQL_OPTIONS = (
    *("useSSL", "ssl", "requireSSL", "verifyServerCertificate", "sslMode", "serverSslCert"),
    # The Python driver always exchanges Unicode, and fetches the server's key when it needs it.
    *("useUnicode", "characterEncoding", "allowPublicKeyRetrieval"),
)
_POSTGRESQL_OPTIONS = "ssl", "useSSL", "sslmode", "sslrootcert", "currentSchema", "ApplicationName"
_MYSQL_MODES = {
    **dict.fromkeys(["disabled", "disable"], "disable"),
    "preferred": "prefer",
    **dict.fromkeys(["required", "trust"], "require"),
    "verify_ca": "verify-ca",
    **dict.fromkeys(["verify_identity", "verify_full"], "verify-full"),
}


def translate(url: str, database: str | None, user: str | None, password: str | None) -> URL:
    """The SQLAlchemy URL, or a `ValueError` whose message holds no secret."""
    prefix, kind, rest, *_ = *url.split(":", 2), "", ""
    if prefix.lower() != "jdbc" or kind.lower() not in _KINDS:
        known = ", ".join(f"jdbc:{kind}:" for kind in _KINDS)
        raise ValueError(f"expected a URL that starts with one of {known}")
    kind = kind.lower()
    require("sqlalchemy", "sql")
    from sqlalchemy import URL

    if kind == "sqlite":
        if "?" in rest or rest in ("", ":memory:"):
            raise ValueError("expected jdbc:sqlite: and the path of a file, with no options")
        return URL.create("sqlite", database=rest.removeprefix("file:"))
    try:
        parts = urlsplit(rest, allow_fragments=False)
        port = parts.port
    except ValueError:
        raise ValueError(f"expected jdbc:{kind}://host:port/database, with one host") from None
    known_options = _POSTGRESQL_OPTIONS if kind == "postgresql" else _MYSQL_OPTIONS
    options = _options(parts.query, (*known_options, "user", "password"))
    named = unquote(parts.path.removeprefix("/"))
    if database == "default":  # the original's default, which stands for no choice
        database = None
    if named and database and named != database:
        raise ValueError(f"the URL names the database {named!r}, but `database` is {database!r}")
    return URL.create(
        kind if kind == "postgresql" else f"{kind}+{_pymysql()}",
        username=user or options.get("user") or unquote(parts.username or "") or None,
        password=password or options.get("password") or unquote(parts.password or "") or None,
        host=parts.hostname or "localhost",
        port=port,
        database=named or database or None,
        query=_postgresql(options) if kind == "postgresql" else _mysql(kind, options),
    )


def _pymysql() -> str:
    """Earlier versions go on in the clear when a server offers no TLS, whatever was asked."""
    with suppress(PackageNotFoundError):
        if [int(part) for part in version("pymysql").split(".")[:2]] >= [1, 2]:
            return "pymysql"
    raise ValueError("MySQL and MariaDB need PyMySQL 1.2 or later: pip install -U pymysql")


def _options(query: str, known: tuple[str, ...]) -> dict[str, str]:
    spellings = {name.lower(): name for name in known}
    options = {}
    for name, value in parse_qsl(query, keep_blank_values=True):
        if name.lower() not in spellings:
            # Text without a value may be the rest of a password that holds an unescaped &.
            what = f"the URL option {name!r}" if value else "a URL option without a value"
            raise ValueError(f"{what} is not supported{hint(name, known)}")
        options[spellings[name.lower()]] = value
    return options


def _flag(options: dict[str, str], *names: str) -> bool | None:
    """Whether any of these options is on; `None` if none is given."""
    words = {"true": True, "": True, "1": True, "false": False, "0": False}
    values = [options[name].lower() for name in names if name in options]
    if not set(values) <= words.keys():
        raise ValueError(f"the URL option {names[0]} must be true or false")
    return any(words[value] for value in values) if values else None


def _postgresql(options: dict[str, str]) -> dict[str, str]:
    query = {name: value for name, value in options.items() if name in ("sslmode", "sslrootcert")}
    if _flag(options, "ssl", "useSSL"):
        query.setdefault("sslmode", "verify-full")  # as the JDBC driver takes ssl=true
    if "currentSchema" in options:
        escaped = options["currentSchema"].replace("\\", "\\\\").replace(" ", "\\ ")
        query["options"] = f"-csearch_path={escaped}"
    if "ApplicationName" in options:
        query["application_name"] = options["ApplicationName"]
    return query


def _mysql(kind: str, options: dict[str, str]) -> dict[str, str]:
    mode = _mysql_mode(kind, options)
    if mode in ("disable", "prefer"):
        return {"ssl_disabled": "true"} if mode == "disable" else {}
    # Any ssl_ setting makes PyMySQL insist on TLS, but it verifies only when given authorities.
    query = {"ssl_check_hostname": "true" if mode == "verify-full" else "false"}
    if mode == "require":
        return query
    system = ssl.get_default_verify_paths()
    if file := options.get("serverSslCert") or system.cafile:
        return query | {"ssl_ca": os.path.abspath(file)}
    if system.capath:
        return query | {"ssl_capath": system.capath}
    raise ValueError("to verify the server, name its certificate's file in serverSslCert")


def _mysql_mode(kind: str, options: dict[str, str]) -> str:
    if "sslMode" in options:
        mode = options["sslMode"].lower().replace("-", "_")
        if mode not in _MYSQL_MODES:
            raise ValueError(f"unknown sslMode {mode!r}{hint(mode, _MYSQL_MODES)}")
        return _MYSQL_MODES[mode]
    wanted = _flag(options, "useSSL", "ssl")
    verify = _flag(options, "verifyServerCertificate") or "serverSslCert" in options
    if not (wanted or verify or _flag(options, "requireSSL")):
        return "prefer" if wanted is None else "disable"
    if kind == "mariadb":  # whose driver takes useSSL=true to mean every check
        return "verify-full"
    return "verify-ca" if verify else "require"
