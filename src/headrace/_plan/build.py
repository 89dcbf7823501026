"""From what users pass to records, with their mistakes refused on the spot."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from headrace._plan import functions, one_shot, text
from headrace._plan import records as r
from headrace._plan.walk import members, walk
from headrace._values import checks
from headrace._values.errors import WiringError
from headrace._values.rate import RateLimit

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from headrace._values.errors import ErrorFilter

UNSET: Any = object()


class Planned:
    """Holds a plan. Lets this layer recognise a node without knowing the class."""

    _plan: r.Plan


def step(value: object, user: str, passing: functions.Passing = "value") -> r.Plan:
    """The plan of a node or callable that was handed to `user`, such as ">>" or "each"."""
    if isinstance(value, Planned):
        return value._plan
    if not callable(value):
        advice = getattr(type(value), "_advice", _advice_on_a_constant)(user)
        raise WiringError(
            f"{user} needs a node or a function, not a value of type {type(value).__name__}. "
            + advice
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


def _advice_on_a_constant(user: str) -> str:
    return "If you wrote `load(...)`, try `load`; to start from a constant, try `Extract(value)`."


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
    if isinstance(plan, r.Observed):
        return plan.__replace__(parts=(named(plan.parts[0], label),))
    return plan.__replace__(label=label)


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


AFTER_SINK = (
    "comes after a sink inside fork or atomic(), where the sink's output is not published yet. "
    "Move it after the fork or the atomic(). Sinks that should publish together go side by side, "
    "with & or in a fork. resumable() counts as an atomic()."
)


def after_sink(follower: r.Plan) -> WiringError:
    return WiringError(f"{text.subject(follower)!r} {AFTER_SINK}")


def outside_graph() -> WiringError:
    return WiringError(
        "a wire is used outside its graph, or where the graph cannot see it: in a step's own code, "
        "in a node that flat_map picks, or in another process. Pass the value there instead, as in "
        "combine(a, b) >> spread(step)."
    )


def scope(plan: r.Atomic | r.Fork) -> r.Plan:
    """Refuse steps after a declared sink. Users' own sinks are found out when they stage."""
    stages: set[r.Plan] = set()
    for current in walk(plan):
        # The sinks of `each` and of `rejects=` run only while a later step reads the stream.
        parts = () if isinstance(current, r.Rejecting) else current.parts
        if (isinstance(current, r.Call) and current.is_sink) or stages.intersection(parts):
            stages.add(current)
        if len(parts) > 1 and parts[0] in stages:
            match current:
                case r.Chain():
                    follower = parts[1]
                    raise after_sink(members(follower)[0] if current.continues(1) else follower)
                case r.Group(operator="then") if parts[1] not in stages:
                    raise after_sink(parts[1])
    return plan


def rejects_parts(sink: object, limit: float | None) -> tuple[r.Plan, ...]:
    """The parts that a `rejects=` option adds."""
    if isinstance(limit, float):
        if not 0 <= limit <= 1:
            raise ValueError(f"max_rejects is a count (int) or a share from 0 to 1, not {limit}")
    elif limit is not None:
        checks.whole("max_rejects", limit, least=0)
    if sink is None and limit is not None:
        raise ValueError("max_rejects needs rejects=, a sink for the rows that are set aside")
    return () if sink is None else (step(sink, "rejects="),)


def check_executor(value: Executor | None) -> None:
    if value is not None and (isinstance(value, type) or not hasattr(value, "submit")):
        raise TypeError(f"executor= takes a concurrent.futures.Executor, not {value!r}")


def each(
    fn: object,
    *,
    workers: int | None = None,
    ordered: bool = True,
    rate: float | RateLimit | None = None,
    executor: Executor | None = None,
    chunk_size: int = 1,
    rejects: object = None,
    max_rejects: float | None = None,
    reject_on: ErrorFilter = Exception,
) -> r.Plan:
    parts = (step(fn, "each"), *rejects_parts(rejects, max_rejects))
    checks.error_filter(reject_on, "reject_on")
    if rejects is None and reject_on is not Exception:
        raise ValueError("reject_on needs rejects=, a sink for the rows that are set aside")
    check_executor(executor)
    if workers is None:
        # With twice as many tasks as cores, an executor's workers never wait for the next.
        workers = 1 if executor is None else 2 * (os.cpu_count() or 1)
    checks.whole("workers", workers, least=1)
    if checks.whole("chunk_size", chunk_size, least=1) > 1:
        if executor is None:
            raise ValueError("chunk_size is the items per task of an executor=; else use batch(n)")
        if rate is not None:
            raise ValueError("rate= cannot space out the items of a chunk: leave chunk_size at 1")
    if rate is not None and not isinstance(rate, RateLimit):
        checks.number("rate", rate, least=0, strictly=True)
    return r.Each(parts, None, max_rejects, workers, ordered, rate, executor, chunk_size, reject_on)


def fold(arguments: Sequence[object], factory: Callable[[], object] | None, *key: object) -> r.Plan:
    """`arguments` is `(start, step)`, or `(step,)` where there is a factory."""
    if len(arguments) != (2 if factory is None else 1):
        raise TypeError("a fold takes a start value and a step, or a step and factory=")
    if factory is None:
        from copy import deepcopy

        try:
            start = deepcopy(arguments[0])
        except Exception as error:
            raise TypeError(
                f"a start value of type {type(arguments[0]).__name__} cannot be copied for each "
                "run. Leave it out, and pass factory=, a function that makes one."
            ) from error
        factory = partial(deepcopy, start)
    elif not callable(factory):
        raise TypeError("factory= takes a function that makes the start value")
    parts = (*(step(k, "fold_by") for k in key), step(arguments[-1], "fold", "spread"))
    return (r.FoldBy if key else r.Fold)(parts, None, factory)


def group(left: object, operator: Literal["&", "|", "then"], right: object) -> r.Plan:
    return r.Group((step(left, operator), step(right, operator)), None, operator)


def chain(left: object, right: object, user: str = ">>") -> r.Plan:
    return r.Chain((step(left, user), step(right, user)), None)
