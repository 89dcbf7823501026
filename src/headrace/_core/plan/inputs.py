"""What a plan wants as its input, as far as its functions' signatures tell."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterator
from typing import Any, get_type_hints

from headrace._core.plan import records as r
from headrace._core.plan import text
from headrace._core.plan.functions import underlying
from headrace._core.plan.walk import walk


def receivers(plan: r.Plan) -> Iterator[r.Plan]:
    """The steps that are given the plan's input, from left to right."""
    pending = [plan]
    while pending:
        if not (current := pending.pop()).takes_input:
            continue
        if current.is_step:
            yield current
        elif isinstance(current, r.Group | r.Branch | r.OrElse):
            pending += reversed(current.parts)
        elif isinstance(current, r.Graph):
            pending += [
                step
                for each in walk(current)
                if isinstance(each, r.Chain)
                and isinstance(each.parts[0], r.Input)
                and each.parts[0].key == current.key
                for step in each.parts[1:2]
            ][::-1]
        else:
            pending += current.parts[:1]


def needing_input(plan: r.Plan) -> str | None:
    """The name of a step that is given the plan's input, and does not admit `None`."""
    needy = (
        each for each in receivers(plan) if not (isinstance(each, r.Call) and _admits_none(each))
    )
    return next(map(text.name, needy), None)


def first_annotation(function: Any) -> object:
    """The type of its first parameter; None if that is not written, or cannot be resolved."""
    try:
        first = next(iter(inspect.signature(function).parameters))
        return get_type_hints(underlying(function)).get(first)
    except (ValueError, TypeError, NameError, StopIteration):
        return None


def _admits_none(call: r.Call) -> bool:
    if call.passing != "value" or type(call) is not r.Call:
        return call.passing == "optional"
    try:
        first = next(iter(inspect.signature(call.fn).parameters.values()))
    except (ValueError, StopIteration):
        return False
    if first.annotation is first.empty:
        return first.name.startswith("_") or first.default is None
    # As text, since annotations may be postponed, and need not resolve.
    written = inspect.formatannotation(first.annotation).strip("'")
    outermost = written
    while (shorter := re.sub(r"\[[^][]*\]", "", outermost)) != outermost:
        outermost = shorter
    is_union = outermost.endswith("Union") and re.search(r"None(Type)?\]$", written)
    return bool(is_union or re.search(r"\b(None|Optional|object|Any)\b", outermost))
