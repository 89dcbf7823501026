"""Whether a plan can be run with no input."""

from __future__ import annotations

import inspect
import re

from headrace._plan import records as r
from headrace._plan import text
from headrace._plan.walk import members, walk


def needing_input(plan: r.Plan) -> str | None:
    """The name of a step that is given the plan's input, and does not admit `None`."""
    pending = [plan]
    while pending:
        if not (current := pending.pop()).takes_input:
            continue
        if isinstance(current, r.Group | r.Branch | r.OrElse):
            pending += reversed(current.parts)
        elif isinstance(current, r.Graph):
            chains = (members(each) for each in walk(current) if isinstance(each, r.Chain))
            pending += [steps[1] for steps in chains if isinstance(steps[0], r.Input) and steps[1:]]
        elif isinstance(current, r.Using):
            continue  # Its steps are known only when it runs.
        elif not isinstance(current, r.Call | r.Streaming):
            pending.append(current.parts[0])
        elif not (isinstance(current, r.Call) and _admits_none(current)):
            return text.name(current)
    return None


def _admits_none(call: r.Call) -> bool:
    if call.passing != "value" or call.is_sink:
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
