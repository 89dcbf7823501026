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

_MEMBER = (
    "{k#}{text(c#) if type(c#) is str else c# if type(c#) is int "
    "else 'null' if c# is None else by_type(type(c#), other)(c#)}"
)


def json_renderer() -> Callable[[Any], str]:
    """A function that gives the same as `as_json`, for the rows of one run."""
    known: dict[Any, Callable[[Any], str]] = {}

    def render(row: Any) -> str:
        shape = tuple(row) if type(row) is dict else type(row)
        if (found := known.get(shape)) is None:
            if len(known) >= _MOST_SHAPES:
                return as_json(row)
            found = known[shape] = _for_shape(shape, by_type, render)
        return found(row)

    def render_list(items: list[Any]) -> str:
        return f"[{','.join([by_type(type(item), render)(item) for item in items])}]"

    by_type = {**_BY_TYPE, list: render_list}.get
    return render


def _for_shape(
    shape: tuple[Any, ...] | type, by_type: object, other: Callable[[Any], str]
) -> Callable[[Any], str]:
    names = shape if isinstance(shape, tuple) else field_names(shape)
    if not names or not 1 < len(names) <= _WIDEST or set(map(type, names)) != {str}:
        return as_json
    if isinstance(shape, type) and issubclass(shape, Rejected | Mapping | Enum | str | Number):
        return as_json  # which is not written by its fields
    places = range(len(names))
    cells = "".join(f"c{n}, " for n in places)
    members = "".join(_MEMBER.replace("#", str(n)) for n in places)
    source = f'def to_json(row):\n    {cells} = values(row)\n    return f"{members}}}}}"\n'
    keys = {f"k{n}": f"{',' if n else '{'}{encode_basestring(names[n])}:" for n in places}
    values = dict.values if isinstance(shape, tuple) else attrgetter(*names)
    helpers = {"values": values, "text": encode_basestring, "by_type": by_type, "other": other}
    return generate("to_json", source, keys | helpers)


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
