"""Handlers for members that share an input."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import pairwise
from operator import attrgetter
from typing import Any

from headrace._core.handlers.sequence import drop
from headrace._core.plan import one_shot
from headrace._core.plan import records as r
from headrace._core.plan.walk import is_member, walk
from headrace._core.rules import cleanup, notes, refusals
from headrace._core.rules.cleanup import contained
from headrace._core.rules.on_loop import prefers_loop
from headrace._core.runtime.cancel import Cancelled, ChildToken, interrupts
from headrace._core.runtime.effects import Job, Outcome, Together, off_loop
from headrace._core.runtime.region import Region
from headrace._core.site import Site, handles
from headrace._values.errors import SharedTargetError, StreamAborted, WiringError


@handles(r.Group)
def group(site: Site[r.Group], value: Any, region: Region) -> Job:
    plan, members = site.plan, site.children
    refuse_conflicts(site, value, region)
    if plan.operator == "then":
        return (yield from _in_turn(members, value, region))
    if plan.operator == "&":
        results: list[Any] = [None] * len(members)
        for index in site.once(_order) if plan.wires else range(len(members)):
            results[index] = yield from members[index].execute(value, region)
    elif plan.fail_fast:
        results = yield from until_one_fails(members, value, region, _contained)
    else:
        results = values((yield from _together(members, value, region)))
    return tuple(results) if plan.flat else reduce(lambda left, right: (left, right), results)


def refuse_conflicts(site: Site[r.Group], value: Any, region: Region) -> None:
    plan = site.plan
    if one_shot.iterators(value) and sum(each.plan.takes_input for each in site.children) > 1:
        with notes.Blaming(site, region.run):
            refusals.refuse_sharing(value, f"two members of `{plan.operator}`")
    if r.REPLACES in plan.traits and plan.operator != "then" and (place := site.once(_taken_twice)):
        with notes.Blaming(site, region.run):
            raise SharedTargetError(f"two sinks write {place}; give each a location of its own")


def _taken_twice(site: Site) -> str | None:
    counts = Counter(
        target
        for member in site.children
        for target in {p.target() for p in walk(member.plan, is_member) if isinstance(p, r.Call)}
    )
    return next((target[0] for target, count in counts.items() if target and count > 1), None)


def _order(site: Site) -> list[int]:
    """The order in which to run the members of an `&` inside a graph.

    That is the order written, except that a shared wire goes last if a later member would work it
    out in parallel with others.
    """
    first, last, overlapped = list[int](), list[int](), set[r.Plan]()
    for index, member in reversed([*enumerate(site.children)]):
        if type(plan := member.plan) is r.Shared and plan in overlapped:
            last.append(index)
            continue
        first.append(index)
        for each in walk(plan, attrgetter("wires")) if index else ():
            if isinstance(each, r.Group) and each.operator == "|":
                overlapped.update(each.parts)
    return [*reversed(first), *reversed(last)]


def _in_turn(members: Sequence[Site], value: Any, region: Region) -> Job:
    for member, follower in pairwise(members):
        result = yield from member.execute(value, region)
        drop(member, result, region, "then drops this step's result")
        follower.emit("follows", region, None)
    return (yield from members[-1].execute(value, region))


def _together(members: Sequence[Site], value: Any, region: Region) -> Job:
    """Run them at once, and give their outcomes."""
    if not (awaits := any(prefers_loop(member.plan, region) for member in members)):
        yield from off_loop(region)
    shared = Region(region, token=(token := ChildToken(region.token)))
    try:
        jobs = [member.execute(value, Region(shared)) for member in members]
        return (yield Together(jobs, shared, awaits))
    finally:
        token.detach()


def _contained(member: Site, value: Any, region: Region) -> Job:
    return contained(member.execute(value, region), region)


def until_one_fails(
    members: Sequence[Site], value: Any, region: Region, start: Callable[[Site, Any, Region], Job]
) -> Job:
    """Run a job for each member at once, and abandon the others at the first failure."""
    inside, errors = Region(region), list[BaseException]()
    shared = Region(inside, token=(token := ChildToken(region.token)))

    def branch(member: Site) -> Job:
        try:
            return (yield from start(member, value, Region(shared)))
        except BaseException as error:
            if not (token.cancelled and _only_follows(error)):
                errors.append(error)
            token.cancel(grace=0)
            raise

    def whole() -> Job:
        awaits = any(prefers_loop(member.plan, region) for member in members)
        try:
            outcomes = yield Together([*map(branch, members)], shared, awaits, abandons=True)
        finally:
            token.detach()
        for first in errors[:1]:
            if stop := (yield from cleanup.wait_for_abandoned(shared, first, is_over=False)):
                raise stop
            notes.note_progress(first, inside)
        region.token.check()
        return values([Outcome(None, error) for error in errors.copy()] or outcomes)

    return contained(whole(), inside)


def values(outcomes: Sequence[Outcome]) -> list[Any]:
    """Every value, or the leftmost error with the others on it."""
    errors = [outcome.error for outcome in outcomes if outcome.error is not None]
    if not errors:
        return [outcome.value for outcome in outcomes]
    if stops := [error for error in errors if interrupts(error)]:
        raise min(stops, key=_only_follows)
    first, *others = [error for error in errors if not _only_follows(error)] or errors[:1]
    notes.also_failed(first, others)
    raise first


def _only_follows(error: BaseException) -> bool:
    """Whether this is just how a branch learned of another's failure."""
    return isinstance(error, Cancelled | StreamAborted) or type(error).__name__ == "CancelledError"


@handles(r.Unnest)
def unnest(site: Site[r.Unnest], value: Any, region: Region) -> Job:
    pairs = yield from site.children[0].execute(value, region)
    with notes.Blaming(site, region.run):
        return flattened(pairs, site.plan.width)


def flattened(pairs: Any, width: int) -> tuple[Any, ...]:
    flat = []
    for found in range(1, width):
        if not (isinstance(pairs, tuple) and len(pairs) == 2):
            raise WiringError(f"zip({width}) found nested pairs of only {found} member(s)")
        pairs, last = pairs
        flat.append(last)
    return (pairs, *reversed(flat))
