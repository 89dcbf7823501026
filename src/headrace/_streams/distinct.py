"""Dropping repeated rows."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Set
from functools import lru_cache
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Literal, TypeVar, overload

from headrace._core.node import StreamStep, holding
from headrace._streams.records import Reshape
from headrace._streams.snapshot import snapshot
from headrace._streams.sort import key_step

if TYPE_CHECKING:
    from headrace._streams.reshape import Reshaping
    from headrace._streams.steps import SameRows

A = TypeVar("A")


@overload
def distinct(key: None = None, *, keep: Literal["first", "last"] = "first") -> SameRows: ...
@overload
def distinct(
    key: Callable[[A], Hashable], *, keep: Literal["first", "last"] = "first"
) -> StreamStep[A, Iterator[A]]: ...
def distinct(key: object = None, *, keep: Literal["first", "last"] = "first") -> Any:
    """Pass on one row for each key. A trace counts the others as filtered.

    >>> list(distinct(key=len, keep="last").run(["weir", "dam", "leat"]))
    ['dam', 'leat']

    With no `key`, whole rows are compared, dicts and records too. The rows that stay keep their
    order. `keep="first"` holds every key in memory, and `keep="last"` a row for each.
    """
    if keep not in ("first", "last"):
        raise ValueError(f"keep is 'first' or 'last', not {keep!r}")
    parts = (key_step(whole_row if key is None else key, "distinct"),)
    generate, options = (_firsts, ()) if keep == "first" else (_lasts, ("keep='last'",))
    return holding(StreamStep, Reshape(parts, None, "distinct", generate, options, drops_rows=True))


def whole_row(row: Any) -> object:
    """A key that is equal for equal rows, also if they cannot be hashed."""
    kind: Any = type(row)
    if (get_fields := _getter_of_fields(kind)) is not None:
        return _hashable(get_fields(row))
    if isinstance(row, tuple):
        return _hashable(row)
    if isinstance(row, list):
        return list, _hashable(tuple(row))
    if kind is dict or isinstance(row, Mapping):
        return dict, frozenset(zip(row, _hashable(tuple(row.values())), strict=True))
    if isinstance(row, Set):
        return frozenset(row)
    try:
        hash(row)
    except TypeError:
        if (get_fields := _getter_of_fields(kind, is_hashable=False)) is None:
            raise TypeError(
                f"a value of type {kind.__name__} cannot be compared by its hash or its "
                "fields: give distinct a key="
            ) from None
        return _hashable(get_fields(row))
    return row


def _hashable(values: tuple[Any, ...]) -> tuple[object, ...]:
    try:
        hash(values)
    except TypeError:
        return tuple(map(whole_row, values))
    return values


@lru_cache(256)
def _getter_of_fields(kind: Any, is_hashable: bool = True) -> Callable[[Any], Any] | None:
    """Gives the class and compared fields of a dataclass, an attrs class or a pydantic model."""
    if is_hashable and kind.__hash__ is not None:
        return None
    if hasattr(kind, "__dataclass_fields__"):
        from dataclasses import fields

        names = [each.name for each in fields(kind) if each.compare]
    elif hasattr(kind, "__attrs_attrs__"):
        names = [each.name for each in kind.__attrs_attrs__ if each.eq]
    else:
        return (lambda row: (kind, dict(row))) if hasattr(kind, "model_fields") else None
    return attrgetter("__class__", *names or ["__class__"])


def _firsts(step: Reshaping, source: Any) -> Iterator[Any]:
    seen = set()
    for key, row in step.keyed(source):
        if key in seen:
            step.drop()
        else:
            seen.add(key)
            yield row


def _lasts(step: Reshaping, source: Any) -> Iterator[Any]:
    latest: dict[Any, Any] = {}
    for key, row in step.keyed(source):
        if key in latest:
            step.drop()
            del latest[key]  # so that it takes the later row's place in the order
        latest[key] = snapshot(row)
    yield from latest.values()
