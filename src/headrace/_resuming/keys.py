"""A value as text that is the same in every process.

A pickle is not: it depends on which strings are one object, and on the order of sets. Journals hold
digests of this text, so after a change to it the old text must be looked up too.
"""

from __future__ import annotations

import copyreg
from enum import Enum
from types import FunctionType
from typing import Any

SCALARS = frozenset({str, int, float, bool, type(None), bytes})
_are_scalars = SCALARS.issuperset


class NoKey(Exception):
    """A value cannot be written alike in every process. The message names only its type."""


class CanonicalRepr:
    """Tags types, sorts sets, keeps the order of dicts, and follows `__reduce_ex__`.

    >>> CanonicalRepr().of({"tags": {"b", "a"}, "at": [1, 1.0, True]})
    "dict('tags',set('a','b'),'at',[1, 1.0, True])"
    """

    has_left_out_a_cache = False

    def __init__(self) -> None:
        self.met: dict[Any, None] = {}  # The classes and functions, which are spelled by name.

    def of(self, value: object) -> str:
        try:
            return self._any(value)
        except RecursionError:
            raise NoKey("it contains itself, or is nested too deeply") from None

    def _any(self, value: Any) -> str:
        kind = type(value)
        try:
            if kind is dict:
                if _are_scalars(map(type, value.values())) and _are_scalars(map(type, value)):
                    return ascii(value)
            elif kind in SCALARS or (kind in (list, tuple) and _are_scalars(map(type, value))):
                return ascii(value)
        except ValueError:  # Python limits the digits of a decimal int.
            if kind is int:
                return hex(value)
        if kind is dict:
            return self._call("dict", [part for pair in value.items() for part in pair])
        if kind in (list, tuple):
            return self._call(kind.__name__, value)
        if kind in (set, frozenset):
            return f"{kind.__name__}({','.join(sorted(map(self._any, value)))})"
        return self._object(value)

    def _call(self, tag: str, parts: Any) -> str:
        return f"{tag}({','.join(map(self._any, parts))})"

    def _object(self, value: Any) -> str:
        kind = type(value)
        if isinstance(value, type | FunctionType):
            if kind is FunctionType and "<" in value.__qualname__:
                raise NoKey("it holds a lambda or a nested function")
            self.met[value] = None
            return f"<{value.__module__}:{value.__qualname__}>"
        if isinstance(value, Enum):
            return self._call("member", (kind, value.name, value.value))
        if isinstance(value, set | frozenset):
            return self._call("members", (kind, set(value), getattr(value, "__dict__", None)))
        try:
            reduce = copyreg.dispatch_table.get(kind)
            reduced = None if hasattr(kind, "__next__") else (reduce or _reduced)(value)
        except RecursionError:
            raise
        except Exception:
            reduced = None
        if reduced is None:
            raise NoKey(f"it is, or holds, a value of type {kind.__name__}")
        if isinstance(reduced, str):
            return f"<{getattr(value, '__module__', None)}:{reduced}>"
        items = [None if each is None else list(each) for each in reduced[3:5]]
        state = [self._state(kind, each) for each in reduced[2:3]] or [None]
        return self._call("object", (*reduced[:2], *state, *items))

    def _state(self, kind: type, state: object) -> object:
        """pandas pickles what it has cached, so merely reading a frame would change it."""
        if not kind.__module__.startswith("pandas."):
            return state
        if type(state) is tuple:
            return tuple(self._state(kind, part) for part in state)
        if type(state) is dict and "_cache" in state:
            self.has_left_out_a_cache = True
            return {name: value for name, value in state.items() if name != "_cache"}
        return state


class CanonicalReprOfVersion1(CanonicalRepr):
    """Writes a value as version 1 of the journal did, to find the results recorded there."""

    def _state(self, kind: type, state: object) -> object:
        return state


def _reduced(value: object) -> Any:
    return value.__reduce_ex__(4)
