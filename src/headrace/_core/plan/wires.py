"""From a function that joins wires to a `Graph`, in which what is used twice is defined once."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import count
from os import urandom

from headrace._core.plan import build, functions, text
from headrace._core.plan import records as r
from headrace._core.plan.record import wired
from headrace._values.errors import WiringError

_keys = count()


def graph(join: Callable[[r.Plan], object], function: object) -> r.Graph:
    """`join` calls the user's `function` with a node for the input."""
    # An inner graph has the higher key, and one that another process pickled has none of ours.
    name, key = functions.name_of(function), next(_keys) << 48 | int.from_bytes(urandom(6))
    parameters = getattr(getattr(function, "__code__", None), "co_varnames", ())
    wired[key] = made = list[r.Plan]()
    try:
        result = join(r.Input((), None, key, parameters[0] if parameters else "input"))
    finally:
        del wired[key]
    if not isinstance(result, build.Planned):
        advice = "To apply a step, write `wire >> step`. For several results, return combine(a, b)."
        raise WiringError(
            f"graph needs a function that returns a wire, but {name} returned a value of type "
            f"{type(result).__name__}. {getattr(type(result), '_advice', advice)}"
        )
    uses, shared = _uses(made, result._plan, key)
    if lost := [each for each in made[1:] if each not in uses and max(each.wires) == key]:
        raise WiringError(
            f"{text.subject(lost[-1])!r} is connected to a wire of {name}, but never reaches its "
            "result, so it would not run. To run it for its effect, return `that.then(result)`."
        )
    if result._plan.takes_input:
        from headrace._core.plan.inputs import needing_input  # It imports `inspect`.

        if loose := needing_input(result._plan):
            advice = f"write `wire >> {loose}`"
            raise WiringError(f"{loose!r} is connected to no wire of {name}: {advice}")
    parts = _defined_once(filter(uses.get, made), result._plan, shared, key)
    return r.Graph(parts, name, key, uses.get(made[0], 0) > 1)


def _uses(made: list[r.Plan], result: r.Plan, key: int) -> tuple[dict[r.Plan, int], set[r.Plan]]:
    """How often a run needs each record (1, or 2 for more), and the wires that must be shared."""
    uses, shared = {result: 1}, set()
    for record in filter(uses.get, reversed(made)):
        own = uses[record]
        if own > 1 and record.parts and not record.takes_input and max(record.wires) == key:
            shared.add(record)
            own = 1
        for part in record.parts:
            uses[part] = 2 if part in uses else own
        if record.functions:
            uses.update(dict.fromkeys(record.parts[: record.functions], 2))
    return uses, shared


def _defined_once(
    records: Iterable[r.Plan], result: r.Plan, shared: set[r.Plan], key: int
) -> tuple[r.Plan, ...]:
    """The definition of each shared wire, and then the result."""
    definitions: list[r.Plan] = []
    new: dict[r.Plan, r.Plan] = {}
    for old in records:
        if (parts := tuple(map(new.get, old.parts, old.parts))) != old.parts:
            new[old] = old.with_parts(parts)
        if old in shared:
            definitions.append(new.get(old, old))
            new[old] = r.Shared((definitions[-1],), None, key, len(definitions) - 1)
    return (*definitions, new.get(result, result))
