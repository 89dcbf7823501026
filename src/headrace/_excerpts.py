"""One step of a pipeline, or its beginning, to be tried by itself."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from math import inf
from typing import NoReturn

from headrace._core.plan import build, text
from headrace._core.plan import records as r
from headrace._core.plan.functions import name_of
from headrace._core.plan.replace import find, rewrite
from headrace._core.plan.walk import is_member, walk
from headrace._core.runtime.effects import Job
from headrace._core.runtime.region import Region
from headrace._core.site import Site, handles
from headrace._observing.watch import Observed
from headrace._publishing.records import SINK, Atomic, Sink, is_after_sink
from headrace._resources.using import Using
from headrace._resuming.records import Preview, Resumable
from headrace._streams.fork import Fork
from headrace._streams.records import Streaming, Take, keeps_rejects
from headrace._values import checks
from headrace._values.errors import WiringError


def step(plan: r.Plan, name: object) -> r.Plan:
    first, *others = find(plan, name, "step")
    # Each use of a plain function makes a record of its own.
    if any(other._values() != first._values() for other in others):
        raise _ambiguous(_shown(name))
    return rewrite(first, _without_journal)


def until(plan: r.Plan, name: object) -> r.Plan:
    targets = find(plan, name, "until")
    excerpt = rewrite(_up_to(plan, set(targets), _shown(name)), _without_journal)
    whole = _resumable(plan)
    return _OfResumable((excerpt,), None, whole.journal, whole.keep) if whole else excerpt


def _shown(name: object) -> str:
    if isinstance(name, build.Planned):
        return text.subject(name._plan)
    return name if isinstance(name, str) else name_of(name)


class _OfResumable(r.Wrapper):
    """An excerpt that knows the journal of the whole, which only `head` uses."""

    kind = "until"
    journal: str
    keep: bool

    def written(self) -> str:
        return text.expression(self.parts[0])

    def operator_text(self) -> str | None:
        return self.parts[0].operator_text()


@handles(_OfResumable)
def _run(site: Site, value: object, region: Region) -> Job:
    return site.children[0].execute(value, region)


def _resumable(plan: r.Plan) -> Resumable | _OfResumable | None:
    return next((each for each in walk(plan) if isinstance(each, Resumable | _OfResumable)), None)


def _without_journal(plan: r.Plan) -> r.Plan | None:
    """An excerpt that succeeded would delete the journal of the whole."""
    if isinstance(plan, _OfResumable):
        return rewrite(plan.parts[0], _without_journal)
    if not isinstance(plan, Resumable):
        return None
    body = rewrite(plan.parts[0], _without_journal)
    if SINK in rewrite(body, _without_rejects_sink).traits:
        return Atomic((body,), plan.label)
    return body


def _ambiguous(name: str) -> LookupError:
    return LookupError(f"several steps are named {name!r}: give the one you mean a name of its own")


def _holds(plan: r.Plan, targets: set[r.Plan]) -> bool:
    return not targets.isdisjoint(walk(plan, is_member))


def _up_to(plan: r.Plan, targets: set[r.Plan], name: str) -> r.Plan:
    if plan in targets:
        return plan
    parts = plan.members()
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
            return plan.with_parts((*shared, inner))
        case Fork():
            return inner
        case Streaming() if at < plan.functions:
            return plan.with_parts((*parts[:at], inner, *parts[at + 1 :]))
        case r.Tap() | r.Retry() | r.Limited() | r.OnLoop() | Observed():
            return plan.with_parts((inner,))
        case Atomic() if SINK in rewrite(inner, _without_rejects_sink).traits:
            return Atomic((inner,), None)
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
    checks.whole("head's count", count, least=0)
    seen: list[object] = []

    def show(rows: Iterable[object]) -> NoReturn:
        seen.extend(rows)
        raise _Seen

    rows = r.Chain((_harmless(plan), Take((), "head", count)), None)
    body = (r.Chain((rows, r.Call((), None, show, "head")), None),)
    whole = _resumable(plan)
    try:
        if whole and os.path.exists(whole.journal):
            run(Preview(body, None, whole.journal, inf, "redo", None, whole.keep))
        else:
            run(Atomic(body, None))
    except _Seen:
        pass
    except WiringError as error:
        # A user's own sink shows itself only as it stages, and the scope that objects is ours.
        if is_after_sink(error):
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
    for record in walk(plan):
        if isinstance(record, Sink):
            raise _would_run(f"the sink {text.name(record)!r}")
    return plan


def _with_harmless_steps(plan: r.Plan) -> r.Plan | None:
    if not isinstance(plan, Using):
        return None

    def provide(config: object) -> build.Planned:
        node = build.Planned()
        node._plan = _harmless(build.step(plan.provide(config), "using"))
        return node

    return plan.__replace__(provide=provide)


def _without_rejects_sink(plan: r.Plan) -> r.Plan | None:
    """A look at a few rows must not replace the rejects of a whole run."""
    if not keeps_rejects(plan):
        return None
    functions = (rewrite(part, _without_rejects_sink) for part in plan.parts[:-1])
    drop = build.step(partial(deque, maxlen=0), "head")
    return plan.__replace__(parts=(*functions, drop), max_rejects=1.0)
