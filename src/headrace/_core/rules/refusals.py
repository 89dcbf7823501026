"""Refusing what would read an iterator twice, not cover its reading, or never read it."""

from __future__ import annotations

from io import BytesIO, StringIO
from typing import Any

from headrace._core.plan.one_shot import Lazy, is_async, iterators, usage
from headrace._values.errors import WiringError


def refuse_rereading(value: object, readers: str, way_out: str) -> None:
    for found in iterators(value):
        raise WiringError(
            f"{readers} would read the same {type(found).__name__}, which can be read only "
            f"once, so rows would go missing. {_for_a_handle(found) or way_out}"
        )


def refuse_sharing(value: object, readers: str) -> None:
    refuse_rereading(
        value, readers, "Use fork(a, b) to feed both from one pass, or put `>> list` before them."
    )


def refuse_lazy_result(value: object, wrapper: str, *, allow_async: bool = False) -> None:
    for found in iterators(value):
        if isinstance(found, BytesIO | StringIO) or (allow_async and is_async(found)):
            continue
        raise WiringError(
            f"{wrapper} would not cover the reading of the {type(found).__name__} that came out of "
            f"it, since that happens later. {_for_a_handle(found) or _how_to_end(found)}"
            + " Or read it yourself: `async with pipeline.stream(...) as rows`."
            * allow_async
        )


def refuse_dropping(value: object, dropper: str) -> None:
    """Refuse to let go of an unread iterator. `dropper` says how the combinator would."""
    for found in iterators(value):
        if usage(type(found)) != "handle" and not _has_ended(found):
            raise WiringError(
                f"{dropper}, so nothing would read the lazy {type(found).__name__}, and its work "
                f"would never be done. {_how_to_end(found)}"
            )


def _has_ended(iterator: Any) -> bool:
    if isinstance(iterator, Lazy):
        return iterator.has_ended()
    return getattr(iterator, "gi_frame", getattr(iterator, "ag_frame", True)) is None


def _how_to_end(iterator: object) -> str:
    ending = "`>> each(step) >> list`" if is_async(iterator) else "`>> list` or a sink"
    return f"End it with {ending}."


def _for_a_handle(iterator: object) -> str | None:
    """A list of its lines or rows is seldom what the holder of a buffer or a cursor wants."""
    if isinstance(iterator, BytesIO | StringIO):
        content = "getvalue()"
    elif hasattr(iterator, "fetchall"):
        content = "fetchall()"
    else:
        return None
    return (
        f"Pass on its {content} instead or, for steps that use the handle itself, put it in a "
        "dict or a dataclass, where headrace does not look."
    )
