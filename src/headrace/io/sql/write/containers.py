"""PostgreSQL's arrays and ranges as its text, with every value inside them checked."""

import json
import re
from typing import Any

from headrace.io.records.render import as_json
from headrace.io.records.values import Parse, json_float
from headrace.io.sql.tables import SqlType

_QUOTED = r'"(?:[^"\\]|\\.|"")*"'
_BOUND = rf'\s*({_QUOTED}|[^"\\,()\[\]]*)\s*'
_RANGE = re.compile(rf"([\[(]){_BOUND},{_BOUND}([\])])", re.DOTALL)
_BOUNDS = re.compile(r"(\[-?\d+:-?\d+\])+=")


def array_text(kind: SqlType, fit: Parse, value: Any) -> str:
    """From a list, from PostgreSQL's text, or from JSON, as which a list is written to a file."""
    assert kind.item is not None
    bounds, is_literal = "", False
    if isinstance(value, str):
        text = value.strip()
        bounds = found[0] if (found := _BOUNDS.match(text)) else ""
        is_literal = text[len(bounds) :].startswith("{")
        value = (
            _parse_array(text[len(bounds) :], kind.item.delimiter) if is_literal else _json(text)
        )
    if not isinstance(value, list):
        raise ValueError("is not a list")
    return bounds + _braced(value, kind.item, fit, is_literal)


def _braced(items: list[Any], kind: SqlType, fit: Parse, is_literal: bool) -> str:
    texts = []
    for item in items:
        if isinstance(item, list) and (is_literal or _is_dimension(item, kind)):
            texts.append(_braced(item, kind, fit, is_literal))
        else:
            is_json = kind.holds == "json" and type(item) is str and not is_literal
            texts.append("NULL" if item is None else _item(fit, as_json(item) if is_json else item))
    return f"{{{kind.delimiter.join(texts)}}}"


def _is_dimension(items: list[Any], kind: SqlType) -> bool:
    """Whether a list inside a list is a further dimension, rather than one value."""
    if kind.holds == "multirange":
        return any(isinstance(item, list) for item in items)
    return kind.holds not in ("json", "array")


def range_text(kind: SqlType, fit: Parse, value: Any) -> str:
    assert kind.item is not None
    text = value.strip() if isinstance(value, str) else ""
    if text.lower() == "empty":
        return text
    if not (found := _RANGE.fullmatch(text)):
        raise ValueError("is not a range, such as '[1, 5)'")
    opening, lower, upper, closing = found.groups()
    lower, upper = (bound and _item(fit, _unquoted(bound)) for bound in (lower, upper))
    return f"{opening}{lower},{upper}{closing}"


def multirange_text(kind: SqlType, fit: Parse, value: Any) -> str:
    if isinstance(value, str) and (text := value.strip()).startswith("{"):
        if re.fullmatch(r"\{[\s,]*\}", _RANGE.sub("", text)):
            value = [found[0] for found in _RANGE.finditer(text)]
    elif isinstance(value, str):
        value = _json(value)
    if not isinstance(value, list):
        raise ValueError("is not a list of ranges")
    return f"{{{','.join(str(fit(item)) for item in value)}}}"


def _item(fit: Parse, item: Any) -> str:
    try:
        fitted = fit(item)
    except ValueError as error:
        raise ValueError(f"holds a value that {error}") from None
    text = f"\\x{fitted.hex()}" if isinstance(fitted, bytes) else str(fitted)
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _unquoted(text: str) -> str:
    if not text.startswith('"'):
        return text.strip()
    return re.sub(r'\\(.)|"(")', lambda found: found[1] or found[2], text[1:-1], flags=re.DOTALL)


def _parse_array(text: str, delimiter: str) -> object:
    """Nested lists of text and None; None if it is no array."""
    item = rf'{_QUOTED}|[^"\\{{}}{re.escape(delimiter)}]+'
    tokens = [t for t in re.findall(rf"{item}|.", text, re.DOTALL) if not t.isspace()]
    shape = "".join(
        t if t in ("{", "}", '"', "\\") else "," if t == delimiter else "x" for t in tokens
    )
    if re.search(r'["\\]|[{,],|,}|[x}][x{]', shape):
        return None
    open_lists: list[list[Any]] = [[]]
    for token in tokens:
        if token == "{":
            open_lists[-1].append(inner := [])  # type: ignore[var-annotated]
            open_lists.append(inner)
        elif token == "}" and len(open_lists) > 1:
            open_lists.pop()
        elif token != delimiter:
            open_lists[-1].append(None if token.strip().upper() == "NULL" else _unquoted(token))
    return open_lists[0][0] if len(open_lists) == len(open_lists[0]) == 1 else None


def _json(text: str) -> object:
    try:
        return json.loads(text, parse_float=json_float)
    except (ValueError, ArithmeticError, RecursionError):
        return None
