"""Whether a value can be read twice. Every check of that kind asks here."""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Generator, Iterator, Mapping
from types import AsyncGeneratorType, GeneratorType
from typing import Any, Literal, TypeAlias

# The last three are iterators. Reading a "lazy" one runs a step's code. A "handle", such as a file
# or a cursor, has done its work already. Of any other "iterator" we know nothing.
Usage: TypeAlias = Literal["plain", "tuple", "coroutine", "awaitable", "lazy", "handle", "iterator"]

REUSABLE = ("plain", "tuple")
AWAITED = ("coroutine", "awaitable")
_NO_ITERATOR = frozenset({"plain", *AWAITED})
END: Any = object()  # For `next` to give at the end.

# The classes that `usage` has met so far, for checks that must be quick: those whose values hold no
# iterator, and those whose values need nothing done to them as a step's result.
PLAIN: set[type] = set()
SETTLED: set[type] = set()


class Lazy:
    """An iterator of headrace's own, such as a layer's stream. Reading it runs steps."""

    __slots__ = ()

    def has_ended(self) -> bool:
        raise NotImplementedError

    def stop(self, reason: BaseException | None) -> None:
        """Close it: for the failure `reason`, or because enough has been read."""
        raise NotImplementedError

    def as_input_of(self, call: Any, region: Any) -> Generator[Any, Any, Any]:
        """A job that gives what a step's function is called with in its place."""
        yield from ()
        return self

    def note_wrapped(self, result: object) -> None:
        """A step that was given this has returned an iterator, which may be reading it."""

    def started(self, site: Any, region: Any) -> Lazy | None:
        """The same rows, with the first pulled already. None leaves that to the core."""
        return None

    def intercept(self, wrap: Callable[[Iterator[Any]], Iterator[Any]]) -> bool:
        """Pass its rows through `wrap` from now on, if it can."""
        return False


class _Usages(dict[type, Usage]):
    def __missing__(self, kind: type) -> Usage:
        if len(self) > 2048:  # Classes can be made without end, as mocks are.
            for known in self, PLAIN, SETTLED:
                known.clear()
        if (found := _classify(kind)) in REUSABLE:
            SETTLED.add(kind)
        if found == "plain":
            PLAIN.add(kind)
        self[kind] = found
        return found


def _classify(kind: type) -> Usage:
    if issubclass(kind, Coroutine):
        return "coroutine"
    if issubclass(kind, Lazy | GeneratorType | AsyncGeneratorType):
        return "lazy"
    # A MagicMock has every special method, whatever it stands for.
    if kind.__module__ != "unittest.mock" and (
        hasattr(kind, "__next__") or hasattr(kind, "__anext__")
    ):
        return "handle" if hasattr(kind, "read") or hasattr(kind, "fetchone") else "iterator"
    if hasattr(kind, "__await__"):
        return "awaitable"
    return "tuple" if issubclass(kind, tuple) else "plain"


usage = _Usages().__getitem__


def iterators(value: Any) -> list[Any]:
    """The distinct iterators that `value` is, or holds in tuples, from left to right."""
    if (found := usage(type(value))) != "tuple":
        return [] if found in _NO_ITERATOR else [value]
    if _NO_ITERATOR.issuperset(map(usage, map(type, value))):
        return []
    held, seen, pending = [], set(), [value]
    while pending:
        current = pending.pop()
        if id(current) in seen:
            continue
        seen.add(id(current))
        if usage(type(current)) != "tuple":
            held.append(current)
        elif kinds := {k for k in set(map(type, current)) if usage(k) not in _NO_ITERATOR}:
            pending += [member for member in reversed(current) if type(member) in kinds]
    return held


def substitute(value: Any, new: Mapping[int, Any]) -> Any:
    """`value` with the iterators whose ids are in `new` replaced."""
    if not new:
        return value
    built = dict(new)
    pending = [value] if usage(type(value)) == "tuple" else []
    while pending:
        current = pending[-1]
        if inner := [m for m in current if usage(type(m)) == "tuple" and id(m) not in built]:
            pending += inner
        else:
            built[id(pending.pop())] = _rebuilt(current, [built.get(id(m), m) for m in current])
    return built.get(id(value), value)


def _rebuilt(old: Any, members: list[Any]) -> Any:
    if all(one is other for one, other in zip(old, members, strict=True)):
        return old
    # Not through the class's own constructor, whose parameters we cannot know.
    new: Any = tuple.__new__(type(old), members)
    if hasattr(old, "__dict__"):
        vars(new).update(vars(old))
    return new


def is_lazy(value: object) -> bool:
    return usage(type(value)) == "lazy"


def is_async(iterator: object) -> bool:
    return not hasattr(iterator, "__next__")


def is_blocking(value: object) -> bool:
    """Whether reading this runs a step's code on the reader's thread."""
    return is_lazy(value) and not is_async(value)
