"""Handlers for members that share an input."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import partial, reduce
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from headrace._engine.handlers.scope import SinkWatch
from headrace._engine.rules import notes, refusals, resources
from headrace._engine.rules.bookmarks import for_member
from headrace._engine.rules.cleanup import contained
from headrace._engine.rules.ledger import Ledger, note_receipts
from headrace._engine.rules.on_loop import prefers_loop
from headrace._engine.runtime.cancel import Cancelled, ChildToken, interrupts
from headrace._engine.runtime.effects import Job, Outcome, Together, off_loop
from headrace._engine.runtime.region import Region
from headrace._engine.shortcut.code import Code, NeedsHandlers, writes
from headrace._engine.shortcut.functions import shortcut_for
from headrace._engine.shortcut.handover import Made
from headrace._engine.site import Site, handles
from headrace._plan import one_shot
from headrace._plan import records as r
from headrace._plan.walk import is_member, walk
from headrace._values.errors import SharedTargetError, StreamAborted, WiringError

if TYPE_CHECKING:
    from concurrent.futures import Executor

_WIDEST = 50  # Python's parser takes only so many nested brackets.


@handles(r.Group)
def group(site: Site[r.Group], value: Any, region: Region, made: Made | None = None) -> Job:
    plan, members = site.plan, site.children
    if made is not None and made.trial is not None:
        made.trial.moved_into(region).returned = True
        members = made.outcome.unwrap().stand_ins(members)
    if one_shot.iterators(value) and sum(member.plan.takes_input for member in members) > 1:
        with notes.Blaming(site, region.run):
            refusals.refuse_sharing(value, f"two members of `{plan.operator}`")
    if plan.operator == "then":
        return (yield from _in_turn(site, members, value, region))
    if plan.replaced and (target := site.once(_replaced_twice)):
        with notes.Blaming(site, region.run):
            raise SharedTargetError(f"two sinks write {target}; give each a location of its own")
    if plan.operator == "&":
        results: list[Any] = [None] * len(members)
        for index in site.once(_order) if plan.wires else range(len(members)):
            own = _for_member(site, region, index) if region.provided else region
            results[index] = yield from members[index].execute(value, own)
    elif plan.fail_fast:
        inside = Ledger(region)
        results = yield from contained(_until_one_fails(site, value, inside), inside)
    elif plan.executor is None:
        results = values((yield from _together(site, members, value, region)))
    else:
        results = yield from _remotely(plan.executor, members, value, region)
    if plan.flat:
        return tuple(results)
    pair = results[0]
    for result in results[1:]:
        pair = pair, result
    return pair


@writes(r.Group)
def _write_group(code: Code, site: Site[r.Group], given: str, into: str) -> None:
    plan = site.plan
    if plan.executor or plan.fail_fast:
        raise NeedsHandlers
    code.expect_reusable(given)
    results = [code.variable() for _ in site.children]
    if plan.operator == "|":
        code.line(f"{', '.join(results)}, = {_write_branches(code, site, given)}.results()")
    else:
        for member, result in zip(site.children, results, strict=True):
            code.expect_reusable(code.part(member, given, result))
    if plan.operator == "then":
        whole = results[-1]
    else:
        whole = f"({', '.join(results)},)" if plan.flat else _nested(results)
    code.assign(into, whole, is_reusable=True)


def _write_branches(code: Code, site: Site, given: str) -> str:
    members = [shortcut_for(member, code.place) for member in site.children if code.is_on_loop]
    functions = [member.function for member in members if member and member.awaits]
    if len(functions) < len(site.children):
        raise NeedsHandlers
    from headrace._engine.shortcut.branches import Branches

    start = code.bind(partial(Branches, functions))
    return code.start(f"{start}({given}, trial).ended()", "all_finished")


def _order(site: Site) -> list[int]:
    """As written, but a wire that a later member works out in `parallel` is left to that."""
    first, last, overlapped = list[int](), list[int](), set[r.Plan]()
    for index, member in reversed([*enumerate(site.children)]):
        if type(plan := member.plan) is r.Shared and plan in overlapped:
            last.append(index)
            continue
        first.append(index)
        for each in walk(plan, attrgetter("wires")) if index else ():
            if type(each) is r.Group and each.operator == "|":
                overlapped.update(each.parts)
    return [*reversed(first), *reversed(last)]


def _replaced_twice(site: Site) -> str | None:
    counts = Counter(
        target
        for member in site.children
        for target in {
            (p.place, p.replaces)
            for p in walk(member.plan, is_member)
            if isinstance(p, r.Call) and p.replaces
        }
    )
    return next((place for (place, _), count in counts.items() if place and count > 1), None)


def _for_member(site: Site, region: Region, index: int) -> Region:
    """Through a shared wire, the rows of one member do reach another."""
    return region if site.plan.wires else for_member(region, site.plan, index)


def _in_turn(site: Site, members: Sequence[Site], value: Any, region: Region) -> Job:
    sinks = SinkWatch(region)
    for index, member in enumerate(members):
        with notes.Blaming(member, region.run):
            if not member.plan.has_sink:
                sinks.admit(member)
            result = yield from member.execute(value, _for_member(site, region, index))
            if member is not members[-1]:
                refusals.refuse_dropping(result, "then drops this step's result")
    return result


def _together(group: Site, sites: Sequence[Site], value: Any, region: Region) -> Job:
    """Run `sites` at once, and give their outcomes."""
    if not (awaits := any(prefers_loop(site.plan, region) for site in sites)):
        yield from off_loop(region)
    shared = Region(region, token=(token := ChildToken(region.token)))
    try:
        jobs = [
            site.execute(value, _for_member(group, Region(shared), index))
            for index, site in enumerate(sites)
        ]
        return (yield Together(jobs, shared, awaits))
    finally:
        token.detach()


def _remotely(executor: Executor, sites: Sequence[Site], value: Any, region: Region) -> Job:
    from headrace._engine.handlers import remote

    yield from off_loop(region)
    return values(remote.run_all(executor, sites, value, region))


def _until_one_fails(site: Site[r.Group], value: Any, region: Ledger) -> Job:
    executor, errors = site.plan.executor, list[BaseException]()
    shared = Region(region, token=(token := ChildToken(region.token)))

    def branch(member: Site, own: Region) -> Job:
        try:
            if executor is not None:
                return (yield from _remotely(executor, [member], value, own))[0]
            return (yield from contained(member.execute(value, own), own))
        except BaseException as error:
            if not (token.cancelled and _only_follows(error)):
                errors.append(error)
            token.cancel(grace=0)
            raise

    awaits = any(prefers_loop(member.plan, region) for member in site.children)
    jobs = [
        branch(member, _for_member(site, Region(shared), index))
        for index, member in enumerate(site.children)
    ]
    try:
        outcomes = yield Together(jobs, shared, awaits, abandons=True)
    finally:
        token.detach()
    if errors and (stop := (yield from resources.all_left(shared, errors[0], streams_too=False))):
        raise stop
    region.token.check()
    if errors:
        note_receipts(errors[0], region.receipts)
    return values([Outcome(None, error) for error in errors.copy()] or outcomes)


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
    width = site.plan.width
    rest = yield from site.children[0].execute(value, region)
    flat = []
    for found in range(1, width):
        if not (isinstance(rest, tuple) and len(rest) == 2):
            with notes.Blaming(site, region.run):
                raise WiringError(f"zip({width}) found nested pairs of only {found} member(s)")
        rest, last = rest
        flat.append(last)
    return (rest, *reversed(flat))


@writes(r.Unnest)
def _write_unnest(code: Code, site: Site[r.Unnest], given: str, into: str) -> None:
    (body,), width = site.children, site.plan.width
    pairs, members = code.part(body, given), [code.variable() for _ in range(width)]
    is_group = type(plan := body.plan) is r.Group and plan.operator != "then" and not plan.flat
    for depth in range(len(body.children) - 1 if is_group else 0, width - 1):
        pair = pairs + "[0]" * depth
        code.expect(f"type({pair}) is tuple and len({pair}) == 2")
    code.line(f"{_nested(members)} = {pairs}")
    code.assign(into, f"({', '.join(members)})")


def _nested(variables: Sequence[str]) -> str:
    if len(variables) > _WIDEST:
        raise NeedsHandlers
    return reduce("({}, {})".format, variables)
