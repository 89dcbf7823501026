"""A plan as a flat list, since pickle would recurse once for each step of a chain."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import FrameType, FunctionType
from typing import Any, TypeAlias

from headrace._core.plan import records as r
from headrace._core.plan import text
from headrace._core.plan.functions import underlying
from headrace._core.plan.walk import walk

Packed: TypeAlias = list[tuple[type[r.Plan], list[int], dict[str, Any]]]


def _whole(record: r.Plan, fields: dict[str, Any]) -> dict[str, Any]:
    functions = [record.config.on, record.delay] if isinstance(record, r.Retry) else fields.values()
    for value in functions:
        _prepare(value, record)
    return fields


def pack(plan: r.Plan, keep: Callable[[r.Plan, dict[str, Any]], dict[str, Any]] = _whole) -> Packed:
    """Each record, with the numbers of its parts, and the fields that `keep` gives for it."""
    numbers: dict[r.Plan, int] = {}
    packed: Packed = []
    for record in walk(plan):
        fields = record._values()
        parts = [numbers[part] for part in fields.pop("parts")]
        numbers[record] = len(packed)
        packed.append((type(record), parts, keep(record, fields)))
    return packed


def unpack(packed: Packed) -> r.Plan:
    records: list[r.Plan] = []
    for kind, parts, fields in packed:
        records.append(kind(tuple(records[part] for part in parts), **fields))
    return records[-1]


def make_findable(fn: object) -> None:
    """Point pickle past the node or reader that a decorator left under this function's name."""
    if isinstance(fn, FunctionType):
        found: object = sys.modules.get(fn.__module__)
        for name in fn.__qualname__.split("."):
            found = getattr(found, name, None)
        if getattr(found, "__dict__", {}).get("__wrapped__") == fn:
            fn.__qualname__ += ".__wrapped__"


def _prepare(value: object, record: r.Plan) -> None:
    fn = underlying(value)
    make_findable(fn)
    if isinstance(fn, FunctionType) and "<" in fn.__qualname__ and not _pickled_by_value():
        from pickle import PicklingError

        raise PicklingError(
            f"step {text.subject(record)!r} (line {fn.__code__.co_firstlineno} of {fn.__module__}) "
            "uses a lambda or a nested function, which pickle cannot carry. Define it with `def` "
            "at the top level of a module, or use cloudpickle, as Dask does."
        )


def _pickled_by_value() -> bool:
    # `__reduce__` is not told who asks, and pickle's own error cannot be caught from here.
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if {"cloudpickle", "dill"} & set(frame.f_globals.get("__name__", "").split(".")):
            return True
        frame = frame.f_back
    return False
