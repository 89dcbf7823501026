"""Values as text and as JSON, with nothing rounded."""

import dataclasses
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence, Set
from datetime import date, datetime, time
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from json.encoder import encode_basestring
from numbers import Number
from typing import Any
from uuid import UUID

from headrace import Rejected
from headrace.io.records.exact import SpelledFloat
from headrace.io.records.models import dumped_fields


def as_text(value: Any) -> str:
    """A value as the text of one cell. Lists, dicts and records become JSON."""
    if render := _TEXT.get(type(value)):
        return render(value)
    if isinstance(value, Enum):
        return as_text(value.value)
    if is_missing(value):
        return ""
    if is_nested(value):
        return as_json(value)
    if hasattr(value, "lower_inc"):  # a PostgreSQL driver's range, whose str says "None"
        return _range(value)
    for kind, render in _TEXT.items():
        if isinstance(value, kind):
            return render(value)
    if isinstance(value, bytes | bytearray | memoryview):
        raise ValueError("bytes have no text form; decode them, or use .hex() or base64")
    if hasattr(value, "get_secret_value"):  # pydantic's, whose str is a row of stars
        raise ValueError(
            "a secret would be written as stars; leave it out, or pass its get_secret_value()"
        )
    # A repr is not data, and the str of a large array or frame leaves out its middle.
    has_str = any("__str__" in vars(kind) for kind in type(value).__mro__[:-1])
    if not (has_str or isinstance(value, Number)) or isinstance(value, Collection | Iterator):
        raise ValueError(
            f"a value of type {type(value).__name__} has no text form; "
            "make it text, a list or a dict first"
        )
    return str(value)


def as_texts(column: Collection[Any]) -> Sequence[str]:
    """`as_text` of each, which is quicker for values of one type."""
    kinds = set(map(type, column))
    if kinds == {str}:
        return column if isinstance(column, list | tuple) else list(column)
    kind, *others = kinds - {type(None)} or {str}
    render = as_text if others else _QUICKER.get(kind) or _TEXT.get(kind, as_text)
    if len(kinds) == 1 and type(None) not in kinds:
        return list(map(render, column))
    return ["" if value is None else render(value) for value in column]


def as_json(value: Any, *, allow_nan: bool = False) -> str:
    """A value as one line of JSON. A `Decimal` is a number with all of its digits."""
    if type(value) is str:
        return encode_basestring(value)
    if value is None:
        return "null"
    if isinstance(value, Enum):
        return as_json(value.value, allow_nan=allow_nan)
    if isinstance(value, int):
        return as_text(value)
    if isinstance(value, float | Decimal):
        if value.is_finite() if isinstance(value, Decimal) else math.isfinite(value):
            return as_text(value)
        if allow_nan:
            return str(Decimal(value))
        raise ValueError(f"JSON has no way to write {value}; use None for a missing number")
    if (fields := as_mapping(value)) is not None:
        if len(by_text := {as_text(key): item for key, item in fields.items()}) < len(fields):
            raise ValueError("a dict has two keys that are the same as text")
        members = (
            f"{encode_basestring(key)}:{as_json(item, allow_nan=allow_nan)}"
            for key, item in by_text.items()
        )
        return f"{{{','.join(members)}}}"
    if _is_list(value):
        return f"[{','.join([as_json(item, allow_nan=allow_nan) for item in value])}]"
    if is_missing(value):
        return "null"
    if hasattr(value, "tolist"):  # NumPy's numbers and arrays
        return as_json(from_numpy(value), allow_nan=allow_nan)
    return encode_basestring(as_text(value))


def is_missing(value: Any) -> bool:
    """Whether it is pandas' or NumPy's mark for no value. NaT would pass for a date."""
    name = type(value).__name__
    return name in _MARKS and (name == "NAType" or bool(value != value))


_MARKS = {"NAType", "NaTType", "datetime64", "timedelta64"}


def from_numpy(value: Any) -> object:
    """A NumPy value as Python's. By itself, `tolist` makes an int of a time in nanoseconds."""
    if getattr(getattr(value, "dtype", None), "kind", None) not in ("m", "M"):
        return value.tolist()
    if value.ndim:
        return list(value)
    if not isinstance(found := value.tolist(), int):
        return found
    coarse = value.astype(f"{value.dtype.kind}8[us]")
    return coarse.tolist() if coarse == value else str(value)


def is_nested(value: object) -> bool:
    return _is_list(value) or as_mapping(value) is not None


def _is_list(value: object) -> bool:
    return isinstance(value, list | tuple | Set) or type(value).__name__ == "Multirange"  # psycopg


def _field_names(kind: Any) -> tuple[str, ...] | None:
    """The fields of a record class whose instances are written as their attributes are."""
    if dataclasses.is_dataclass(kind):
        return tuple(field.name for field in dataclasses.fields(kind))
    if hasattr(kind, "__attrs_attrs__"):
        return tuple(field.name for field in kind.__attrs_attrs__)
    return getattr(kind, "_fields", None) if issubclass(kind, tuple) else dumped_fields(kind)


field_names: Callable[[type], tuple[str, ...] | None] = lru_cache(maxsize=256)(_field_names)


def as_mapping(row: Any) -> Mapping[Any, Any] | None:
    """A dict or a record by name; None for anything else."""
    if isinstance(row, dict | Mapping):
        return row
    if isinstance(row, Rejected):
        return {
            "item": _writable(row.item),
            "position": row.position,
            "step": row.step,
            "errors": [_reason(error) for error in row.errors],
        }
    if (names := field_names(type(row))) is not None:
        return {name: getattr(row, name) for name in names}
    return row.model_dump() if hasattr(type(row), "model_dump") else None  # pydantic's models


def _writable(item: object) -> object:
    """The item or, since it may be rejected for a value that no sink can write, its `ascii`."""
    try:
        as_json(item).encode()
    except (ValueError, RecursionError):
        return ascii(item)
    return ascii(item) if isinstance(item, str) and "\0" in item else item  # PostgreSQL has no NUL


def _reason(error: object) -> object:
    if isinstance(error, BaseException):
        error = f"{type(error).__name__}: {error}"
    return _writable(error)


def _decimal(value: Decimal) -> str:
    text = str(value)
    # People expect 100 rather than 1E+2, but not a million zeros.
    return format(value, "f") if "E" in text and abs(value.adjusted()) < 40 else text


def _range(value: Any) -> str:
    if value.isempty:
        return "empty"
    lower, upper = ("" if bound is None else bound for bound in (value.lower, value.upper))
    return f"{'(['[value.lower_inc]}{lower}, {upper}{')]'[value.upper_inc]}"


# A subclass comes before its base.
_TEXT: dict[type, Callable[[Any], str]] = {
    str: str.__str__,
    type(None): lambda _: "",
    bool: lambda value: "true" if value else "false",
    int: int.__repr__,
    SpelledFloat: lambda value: value.text,
    float: float.__repr__,
    Decimal: _decimal,
    datetime: lambda value: value.isoformat(),
    date: date.isoformat,
    time: time.isoformat,
    UUID: str,
}
# These give the same for the class itself, but a subclass may have changed them.
_QUICKER: dict[type, Callable[[Any], str]] = {str: str, int: repr, float: repr}
