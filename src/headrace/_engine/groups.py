"""Handlers for members that share an input."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

from headrace._engine import notes, oneshot
from headrace._engine.runtime.cancel import Cancelled, ChildToken, interrupts
from headrace._engine.runtime.effects import Job, Outcome, Together, off_loop
from headrace._engine.runtime.region import Region
from headrace._plan import build
from headrace._plan import records as r
from headrace._values.errors import StreamAborted, WiringError

if TYPE_CHECKING:
    from headrace._engine.site import Site


def group(site: Site, value: Any, region: Region) -> Job:
    plan, members = cast(r.Group, site.plan), site.children
    if oneshot.iterators(value) and sum(member.plan.takes_input for member in members) > 1:
        with notes.Blaming(site, region.run):
            oneshot.refuse_sharing(value, f"two members of `{plan.operator}`")
    if plan.operator == "then":
        return (yield from _in_turn(members, value, region))
    if plan.operator == "&":
        results = []
        for member in members:
            results.append((yield from member.execute(value, region)))
    elif plan.executor is None:
        results = values((yield from together(members, value, region)))
    else:
        from headrace._engine import remote

        yield from off_loop(region)
        results = values(remote.run_all(plan.executor, members, value, region))
    if plan.flat:
        return tuple(results)
    pair = results[0]
    for result in results[1:]:
        pair = pair, result
    return pair


def _in_turn(members: Sequence[Site], value: Any, region: Region) -> Job:
    staged = region.staged
    for member in members:
        with notes.Blaming(member, region.run):
            if region.staged != staged and not member.plan.has_sink:
                raise build.after_sink(member.plan)
            result = yield from member.execute(value, region)
            if member is not members[-1]:
                oneshot.refuse_unread(result, "then")
    return result


def together(
    sites: Sequence[Site], value: Any, region: Region, timeout: float | None = None
) -> Job:
    """Run `sites` at once, and give their outcomes; or None, if the timeout passes first."""
    awaits = any(site.plan.awaits for site in sites)
    if not awaits and timeout is None:
        yield from off_loop(region)
    token = ChildToken(region.token)
    try:
        shared = region.child(token=token)
        jobs = [site.execute(value, shared.child()) for site in sites]
        return (yield Together(jobs, shared, awaits, timeout))
    finally:
        token.detach()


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


def unnest(site: Site, value: Any, region: Region) -> Job:
    width = cast(r.Unnest, site.plan).width
    rest = yield from site.children[0].execute(value, region)
    flat = []
    for found in range(1, width):
        if not (isinstance(rest, tuple) and len(rest) == 2):
            with notes.Blaming(site, region.run):
                raise WiringError(f"zip({width}) found nested pairs of only {found} member(s)")
        rest, last = rest
        flat.append(last)
    return (rest, *reversed(flat))
