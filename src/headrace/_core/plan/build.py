"""From what users pass to records, with their mistakes refused on the spot."""

from __future__ import annotations

from typing import Any, Literal

from headrace._core.plan import functions, one_shot, text
from headrace._core.plan import records as r
from headrace._values import checks
from headrace._values.errors import WiringError

_ADVICE = "If you wrote `load(...)`, try `load`; to start from a constant, try `Extract(value)`."


class Planned:
    """Holds a plan. It lets the builders recognise a node, whose class imports them."""

    _plan: r.Plan


def is_reader(value: object) -> bool:
    """Whether it is a `Reader`, whose module imports this one."""
    return hasattr(type(value), "_is_reader")


def step(value: object, user: str, passing: functions.Passing = "value") -> r.Plan:
    """The plan of a node or callable that was handed to `user`, such as ">>" or "each"."""
    if isinstance(value, Planned):
        return value._plan
    if not callable(value):
        raise WiringError(
            f"{user} needs a node or a function, not a value of type {type(value).__name__}. "
            + getattr(type(value), "_advice", _ADVICE)
        )
    name = functions.name_of(value)
    if passing == "value" and (arity := functions.arity(value)):
        if arity[0] > 1:
            raise WiringError(
                f"{user} passes one value, but {name} needs {arity[0]}. {_for_more(value, user)}"
            )
        if arity[1] == 0:
            raise WiringError(
                f"{user} passes one value, but {name} takes none: use Extract({name})"
            )
    return r.Call((), None, value, name, passing)


def _for_more(fn: Any, user: str) -> str:
    """What to do about a function that needs several arguments."""
    name = functions.name_of(fn)
    if fn.__code__.co_varnames[0] in ("self", "cls"):
        return (
            f"It is a method: leave it undecorated, and make the step of a bound one, obj.{name}."
        )
    if user == "on_failure":
        return "A handler is given only the error. For a fallback on the input, use or_else."
    return f"Use spread({name}) to unpack a tuple, or functools.partial to fix the other arguments."


def source(value: object) -> r.Plan:
    if isinstance(value, Planned):
        return value._plan
    if callable(value):
        return step(value, "Extract", functions.source_passing(value))
    if hasattr(type(value), "_advice"):
        return step(value, "Extract")
    return constant(value)


def constant(value: object) -> r.Plan:
    for each in [value, *one_shot.iterators(value), *(value if isinstance(value, tuple) else ())]:
        if one_shot.usage(type(each)) not in (*one_shot.REUSABLE, "awaitable"):
            raise WiringError(
                f"a value of type {type(each).__name__} can be used only once, so a second run "
                "would find it empty. Give Extract the function that makes it, or a list."
            )
    return r.Constant((), None, value)


def named(plan: r.Plan, label: str) -> r.Plan:
    if not isinstance(label, str) or not label:
        raise TypeError(f"a name must be a non-empty str, not {label!r}")
    if plan.wires:  # A copy would be another wire, and be worked out again.
        return r.Chain((plan,), label)
    return plan.named(label)


def unnest(plan: r.Plan, width: int | None) -> r.Plan:
    if width is not None:
        return r.Unnest((plan,), None, checks.whole("the width of zip", width, least=2))
    inner = _look_through(plan)
    while isinstance(inner, r.Chain):
        inner = _look_through(inner.parts[-1])
    if isinstance(inner, r.Unnest) or (isinstance(inner, r.Group) and inner.flat):
        return plan
    width = 1
    while isinstance(inner, r.Group) and not inner.flat and inner.operator != "then":
        width, inner = width + 1, _look_through(inner.parts[0])
    if width == 1:
        raise WiringError(
            f"zip() flattens a group made with & or |, and {text.subject(plan)!r} is not one. "
            "If it returns nested pairs itself, state their number of members: zip(3)."
        )
    return r.Unnest((plan,), None, width)


def _look_through(plan: r.Plan) -> r.Plan:
    while isinstance(plan, r.Wrapper) and not isinstance(plan, r.Unnest | r.Recover):
        plan = plan.parts[0]
    return plan


def outside_graph() -> WiringError:
    return WiringError(
        "a wire is used outside its graph, or where the graph cannot see it: in a step's own code, "
        "in a node that flat_map picks, or in another process. Pass the value there instead, as in "
        "combine(a, b) >> spread(step)."
    )


def group(left: object, operator: Literal["&", "|", "then"], right: object) -> r.Plan:
    return r.Group((step(left, operator), step(right, operator)), None, operator)


def chain(left: object, right: object, user: str = ">>") -> r.Plan:
    return r.Chain((step(left, user), step(right, user)), None)


def check_plain_function(fn: object, option: str) -> None:
    """For an option that is called where nothing can be awaited."""
    if fn is not None and (not callable(fn) or step(fn, option).awaits):
        raise TypeError(f"{option} takes a plain function, not an async one or a value")
