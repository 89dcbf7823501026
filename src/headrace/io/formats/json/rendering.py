"""Rows as JSON, quickly: most have the keys of the row before, and values of everyday types."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from datetime import date, datetime
from decimal import Decimal
from enum import Enum
from json.encoder import encode_basestring
from numbers import Number
from operator import attrgetter
from typing import Any

from headrace import Rejected
from headrace.extend import generate
from headrace.io.records.render import as_json, field_names

# Writing the code for a shape takes as long as a few hundred rows do.
_MOST_SHAPES, _WIDEST = 64, 200

# A member is first tried as the type that it had in the first row of its shape.
_AS_TEXT = "text(c#) if type(c#) is str"
_AS_NUMBER: dict[type, str] = {
    int: "c# if type(c#) is int",
    float: "repr(c#) if type(c#) is float and c# - c# == 0.0",
}
_OTHERWISE = "'null' if c# is None else by_type(type(c#), other)(c#)"

_TO_JSON = """\
def to_json(row):
    {check}
    {cells}, = values(row)
    return f"{members}}}}}"
"""
_CHECK_KEYS = "if type(row) is not dict or [*row] != names: return other(row)"


def json_renderer(first: object = None) -> Callable[[Any], str]:
    """A function that gives the same as `as_json`, for the rows of one run.

    Dicts with the keys of `first` are written without looking their shape up.
    """
    known: dict[Any, Callable[[Any], str]] = {}

    def render(row: Any) -> str:
        shape = tuple(row) if type(row) is dict else type(row)
        if (found := known.get(shape)) is None:
            if len(known) >= _MOST_SHAPES:
                return as_json(row)
            found = known[shape] = _for_rows_like(row, by_type, render) or as_json
        return found(row)

    def render_list(items: list[Any]) -> str:
        return f"[{','.join([by_type(type(item), render)(item) for item in items])}]"

    by_type = {**_BY_TYPE, list: render_list}.get
    return (type(first) is dict and _for_rows_like(first, by_type, render, _CHECK_KEYS)) or render


def _for_rows_like(
    row: Any, by_type: object, other: Callable[[Any], str], check: str = ""
) -> Callable[[Any], str] | None:
    names = list(row if type(row) is dict else field_names(type(row)) or ())
    if not 1 < len(names) <= _WIDEST or set(map(type, names)) != {str}:
        return None
    if type(row) is not dict and isinstance(row, Rejected | Mapping | Enum | str | Number):
        return None  # which is not written by its fields
    values: Callable[[Any], Any] = dict.values if type(row) is dict else attrgetter(*names)
    places = range(len(names))
    members = (
        f"{{k#}}{{{_AS_NUMBER.get(type(value), _AS_TEXT)} else {_OTHERWISE}}}".replace("#", str(n))
        for n, value in enumerate(values(row))
    )
    cells = ", ".join(f"c{n}" for n in places)
    source = _TO_JSON.format(check=check, cells=cells, members="".join(members))
    keys = {f"k{n}": f"{',' if n else '{'}{encode_basestring(names[n])}:" for n in places}
    helpers = {"values": values, "text": encode_basestring, "by_type": by_type, "other": other}
    return generate("to_json", source, {**keys, **helpers, "names": names})


def _float(value: float) -> str:
    return repr(value) if value - value == 0 else as_json(value)


def _decimal(value: Decimal) -> str:
    text = str(value)
    return text if value.is_finite() and "E" not in text else as_json(value)


def _moment(value: date) -> str:
    return f'"{value.isoformat()}"'


_BY_TYPE: dict[type, Callable[[Any], str]] = {
    str: encode_basestring,
    int: repr,
    bool: ("false", "true").__getitem__,
    float: _float,
    Decimal: _decimal,
    date: _moment,
    datetime: _moment,
}
