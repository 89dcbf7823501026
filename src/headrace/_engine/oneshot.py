"""Finding values that can be read only once, also inside the tuples that groups make."""

from __future__ import annotations

from collections.abc import Mapping
from io import BytesIO, StringIO
from itertools import starmap
from types import AsyncGeneratorType, GeneratorType
from typing import Any

from headrace._engine.streams.stream import Stream
from headrace._plan.nature import nature
from headrace._values.errors import WiringError

# Iterators that call the user's functions, and leave no frame of their own in a traceback.
FRAMELESS = (map, filter, starmap)


def is_generator(value: object) -> bool:
    return type(value) in (GeneratorType, AsyncGeneratorType)


def iterators(value: Any) -> list[Any]:
    """The distinct iterators that `value` is or holds, from left to right."""
    if type(value) is not tuple:
        return [value] if nature(type(value)) == "iterator" else []
    found, seen, pending = [], set(), [value]
    while pending:
        current = pending.pop()
        if id(current) in seen:
            continue
        seen.add(id(current))
        if type(current) is not tuple:
            found.append(current)
        elif kinds := {k for k in set(map(type, current)) if nature(k) in ("tuple", "iterator")}:
            pending += [member for member in reversed(current) if type(member) in kinds]
    return found


def substitute(value: Any, new: Mapping[int, Any]) -> Any:
    """`value` with the iterators whose ids are in `new` replaced."""
    if not new:
        return value
    built = dict(new)
    pending = [value] if type(value) is tuple else []
    while pending:
        current = pending[-1]
        if inner := [m for m in current if type(m) is tuple and id(m) not in built]:
            pending += inner
        else:
            built[id(pending.pop())] = tuple(built.get(id(member), member) for member in current)
    return built.get(id(value), value)


def refuse_rereading(value: object, readers: str, way_out: str) -> None:
    if found := iterators(value):
        raise WiringError(
            f"{readers} would read the same {type(found[0]).__name__}, which can be read only "
            f"once, so rows would go missing. {way_out}"
        )


def refuse_sharing(value: object, readers: str) -> None:
    refuse_rereading(
        value, readers, "Use fork(a, b) to feed both from one pass, or put `>> list` before them."
    )


def refuse_lazy_result(value: object, wrapper: str, *, allow_async: bool = False) -> None:
    for iterator in iterators(value):
        if isinstance(iterator, BytesIO | StringIO) or (allow_async and is_async(iterator)):
            continue
        end = "`>> each(step) >> list`" if is_async(iterator) else "`>> list` or a sink"
        raise WiringError(
            f"{wrapper} would not cover the reading of the {type(iterator).__name__} that came "
            f"out of it, since that happens later. End it with {end}."
        )


def refuse_unread(value: object, dropper: str) -> None:
    """A lazy result that is dropped has done none of its work."""
    if any(is_lazy(iterator) for iterator in iterators(value)):
        raise WiringError(
            f"{dropper} drops this step's result, which is a lazy stream, so its work would never "
            "be done. End it with `>> list` or a sink."
        )


def is_lazy(value: object) -> bool:
    """Whether reading this runs a step's code, as reading a file or a cursor does not."""
    return is_generator(value) or isinstance(value, Stream)


def is_async(iterator: object) -> bool:
    return not hasattr(iterator, "__next__")


def is_blocking(value: object) -> bool:
    """Whether reading this runs a step's code on the reader's thread."""
    return is_lazy(value) and not is_async(value)
