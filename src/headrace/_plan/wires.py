"""From a function that joins wires to a `Graph`, in which what is used twice is defined once."""

from __future__ import annotations

from collections.abc import Callable
from itertools import count
from operator import attrgetter

from headrace._plan import build, functions, text
from headrace._plan import records as r
from headrace._plan.inputs import needing_input
from headrace._plan.walk import walk
from headrace._values.errors import WiringError

_keys = count()


def graph(join: Callable[[r.Plan], object], function: object) -> r.Graph:
    """`join` calls the user's `function` with a node for the input."""
    name, key = functions.name_of(function), next(_keys)
    parameters = getattr(getattr(function, "__code__", None), "co_varnames", ())
    r.wired[key] = made = list[r.Plan]()
    try:
        result = join(r.Input((), None, key, parameters[0] if parameters else "input"))
    finally:
        del r.wired[key]
    if not isinstance(result, build.Planned):
        advice = (
            "Build the graph inside a Reader's function, and provide its steps there."
            if hasattr(result, "provide")
            else "For several results, return combine(a, b)."
        )
        raise WiringError(
            f"graph needs a function that returns a wire, but {name} returned a value of type "
            f"{type(result).__name__}. {advice}"
        )
    records = list(walk(result._plan, attrgetter("wires")))
    if lost := set(made[1:]).difference(records):
        last = next(record for record in reversed(made) if record in lost)
        raise WiringError(
            f"{text.subject(last)!r} is connected to a wire of {name}, but never reaches its "
            "result, so it would not run. To run it for its effect, return `that.then(result)`."
        )
    if loose := needing_input(result._plan):
        raise WiringError(f"{loose!r} is connected to no wire of {name}: write `wire >> {loose}`")
    uses, shared = _uses(records, key)
    parts = _defined_once(records, shared, key)
    return r.Graph(parts, name, key, uses.get(made[0], 0) > 1)


def _uses(records: list[r.Plan], key: int) -> tuple[dict[r.Plan, int], set[r.Plan]]:
    """For each record, 1 if a run needs it at most once, or else more; and the wires to share."""
    uses, shared = {records[-1]: 1}, set()
    for record in reversed(records):
        own = min(uses[record], 2)
        if own > 1 and record.parts and not record.takes_input and max(record.wires) == key:
            shared.add(record)
            own = 1
        per_item = record.functions if isinstance(record, r.Streaming) else 0
        for index, part in enumerate(record.parts):
            uses[part] = uses.get(part, 0) + (2 if index < per_item else own)
    return uses, shared


def _defined_once(records: list[r.Plan], shared: set[r.Plan], key: int) -> tuple[r.Plan, ...]:
    """The definition of each shared wire, and then the result."""
    definitions: list[r.Plan] = []
    new: dict[r.Plan, r.Plan] = {}
    for old in records:
        parts = tuple([new.get(part, part) for part in old.parts])
        new[old] = record = old if parts == old.parts else old.__replace__(parts=parts)
        if old in shared:
            new[old] = r.Shared((record,), None, key, len(definitions))
            definitions.append(record)
    return (*definitions, new[records[-1]])
