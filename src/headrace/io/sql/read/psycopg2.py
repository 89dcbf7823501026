"""psycopg2, which by itself makes a month 30 days, infinity the year 9999 and 24:00 midnight."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any
from uuid import UUID

from headrace.io.records.exact import Verbatim
from headrace.io.records.values import Parse
from headrace.io.sql.exact_values import BEYOND_PYTHON, read_interval

_Load = Callable[[str, Callable[[], Any]], object]

# The numbers of the types, and of their arrays.
_MOMENTS = {1082: 1182, 1083: 1183, 1114: 1115, 1184: 1185, 1266: 1270}
_INTERVAL, _BYTEA, _UUID, _JSON_ARRAYS = (1186, 1187), (17, 1001), (2950, 2951), (199, 3807)


def adapt(connection: Any) -> None:
    """Have the driver's connection read every value exactly."""
    extensions = import_module("psycopg2.extensions")
    usual = {**extensions.string_types, **connection.string_types}

    def register(oid: int, load: _Load) -> Any:
        caster = extensions.new_type((oid,), f"EXACT_{oid}", partial(_cast, usual[oid], load))
        extensions.register_type(caster, connection)
        return caster

    loads: dict[tuple[int, int], _Load] = dict.fromkeys(_MOMENTS.items(), _moment)
    loads[_INTERVAL] = read_interval
    loads[_BYTEA] = lambda text, load: bytes(load())
    loads[_UUID] = lambda text, load: UUID(text)
    for (oid, array), load in loads.items():
        usual[array] = extensions.new_array_type((array,), "EXACT_ARRAY", register(oid, load))
    for oid, caster in usual.items():
        if caster.name.endswith("ARRAY"):
            register(oid, _json_array if oid in _JSON_ARRAYS else _array)


def restorers(cursor: Any) -> dict[str, Parse]:
    """For the types that it does not know, and gives as text."""
    known = {*import_module("psycopg2.extensions").string_types, *cursor.connection.string_types}
    return {name: _text for name, oid, *_ in cursor.description or () if oid not in known}


def _text(text: str) -> str:
    return text if text.strip() else Verbatim(text)


def _cast(usual: Any, load: _Load, text: str | None, cursor: Any) -> object:
    if text is None:
        return None
    try:
        return load(text, partial(usual, text, cursor))
    except OverflowError:  # more days than a timedelta holds
        return text


def _moment(text: str, load: Callable[[], Any]) -> object:
    return text if BEYOND_PYTHON.fullmatch(text) else load()


def _array(text: str, load: Callable[[], Any]) -> object:
    """A list does not know that it starts elsewhere than at 1."""
    return text if text.startswith("[") else load()


def _json_array(text: str, load: Callable[[], Any]) -> object:
    """A list in the list would be taken for one JSON value."""
    return text if text.startswith("{{") else _array(text, load)
