"""One step of a pipeline, or its beginning, to be tried by itself."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from typing import NoReturn

from headrace._plan import build, text
from headrace._plan import records as r
from headrace._plan.replace import find
from headrace._plan.walk import is_member, members, rewrite, walk
from headrace._values.errors import WiringError


def step(plan: r.Plan, name: str) -> r.Plan:
    first, *others = find(plan, name, "step")
    # Each use of a plain function makes a record of its own.
    if any(other._values() != first._values() for other in others):
        raise _ambiguous(name)
    return rewrite(first, _without_journal)


def until(plan: r.Plan, name: str) -> r.Plan:
    targets = find(plan, name, "until")
    return rewrite(_up_to(plan, set(targets), name), _without_journal)


def _without_journal(plan: r.Plan) -> r.Plan | None:
    """An excerpt that succeeded would delete the journal of the whole."""
    if not isinstance(plan, r.Resumable):
        return None
    body = rewrite(plan.parts[0], _without_journal)
    if rewrite(body, _without_rejects_sink).has_sink:
        return r.Atomic((body,), plan.label)
    return body


def _ambiguous(name: str) -> LookupError:
    return LookupError(f"several steps are named {name!r}: give the one you mean a name of its own")


def _holds(plan: r.Plan, targets: set[r.Plan]) -> bool:
    return not targets.isdisjoint(walk(plan, is_member))


def _up_to(plan: r.Plan, targets: set[r.Plan], name: str) -> r.Plan:
    if plan in targets:
        return plan
    parts = members(plan)
    at, *others = [n for n, part in enumerate(parts) if _holds(part, targets)]
    if others:
        raise _ambiguous(name)
    inner = _up_to(parts[at], targets, name)
    match plan:
        case r.Chain() | r.Group(operator="then"):
            for before in reversed(parts[:at]):
                is_chain = isinstance(plan, r.Chain)
                inner = (
                    r.Chain((before, inner), None)
                    if is_chain
                    else r.Group((before, inner), None, "then")
                )
            return inner
        case r.Graph():
            used = set(walk(inner))
            shared = (part if part in used else build.constant(None) for part in plan.parts[:-1])
            return plan.__replace__(parts=(*shared, inner))
        case r.Fork():
            return inner
        case r.Streaming() if at < plan.functions:
            return plan.__replace__(parts=(*parts[:at], inner, *parts[at + 1 :]))
        case r.Tap() | r.Retry() | r.Limited() | r.OnLoop() | r.Observed():
            return plan.__replace__(parts=(inner,))
        case r.Atomic() if rewrite(inner, _without_rejects_sink).has_sink:
            return r.Atomic((inner,), None)
    if at == 0 or isinstance(plan, r.Group):
        return inner
    raise WiringError(
        f"{name!r} runs only if {text.subject(plan)!r} calls on it, so the pipeline cannot end "
        f"there. To try it by itself, use step({name!r})."
    )


class _Seen(Exception):
    """Carries the rows out of a commit scope, which therefore publishes nothing."""


def head(plan: r.Plan, count: int, run: Callable[[r.Plan], object]) -> list[object]:
    """The first rows that `plan` gives when it is `run`."""
    seen: list[object] = []

    def show(rows: Iterable[object]) -> NoReturn:
        seen.extend(rows)
        raise _Seen

    rows = r.Chain((_harmless(plan), r.Take((), "head", count)), None)
    try:
        run(r.Atomic((r.Chain((rows, r.Call((), None, show, "head")), None),), None))
    except _Seen:
        pass
    except WiringError as error:
        # A user's own sink shows itself only as it stages, and the scope that objects is ours.
        if str(error).endswith(build.AFTER_SINK):
            raise _would_run("a sink, as a step called stage(); that output is discarded") from None
        raise
    return seen


def _would_run(sink: str) -> WiringError:
    return WiringError(
        f"head would run {sink}. Name the step whose rows you want to see: "
        'pipeline.until("name").head(...).'
    )


def _harmless(plan: r.Plan) -> r.Plan:
    for change in (_without_journal, _without_rejects_sink, _with_harmless_steps):
        plan = rewrite(plan, change)
    for record in walk(plan) if plan.has_sink else ():
        if isinstance(record, r.Call) and record.is_sink:
            raise _would_run(f"the sink {text.name(record)!r}")
    return plan


def _with_harmless_steps(plan: r.Plan) -> r.Plan | None:
    if not isinstance(plan, r.Using):
        return None

    def provide(config: object) -> build.Planned:
        node = build.Planned()
        node._plan = _harmless(build.step(plan.provide(config), "using"))
        return node

    return plan.__replace__(provide=provide)


def _without_rejects_sink(plan: r.Plan) -> r.Plan | None:
    """A look at a few rows must not replace the rejects of a whole run."""
    if not (isinstance(plan, r.Rejecting) and plan.keeps_rejects):
        return None
    functions = (rewrite(part, _without_rejects_sink) for part in plan.parts[:-1])
    drop = build.step(partial(deque, maxlen=0), "head")
    return plan.__replace__(parts=(*functions, drop), max_rejects=1.0)
