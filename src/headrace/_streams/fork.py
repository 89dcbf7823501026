"""One pass over a stream for several readers."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar, overload

from headrace._core.combinators.groups import members
from headrace._core.handlers import groups
from headrace._core.node import StreamStep, holding
from headrace._core.rules import notes, refusals
from headrace._core.runtime.effects import Job, Outcome, off_loop
from headrace._core.runtime.region import Region, Within
from headrace._core.site import Site, handles
from headrace._publishing.atomic import in_scope
from headrace._publishing.records import OpensScope, checked_scope
from headrace._streams import items
from headrace._streams.broadcast import Broadcast
from headrace._streams.open_stream import OpenStream, is_live
from headrace._streams.records import Streaming

if TYPE_CHECKING:
    from headrace._core.options import Member

A = TypeVar("A")
B = TypeVar("B")
C = TypeVar("C")
D = TypeVar("D")
E = TypeVar("E")
F = TypeVar("F")
G = TypeVar("G")
H = TypeVar("H")
L = TypeVar("L")
J = TypeVar("J")
X = TypeVar("X")


@overload
def fork(a: Member[Iterator[X], A], b: Member[Iterator[X], B], /) -> StreamStep[X, tuple[A, B]]: ...
@overload
def fork(
    a: Member[Iterator[X], A], b: Member[Iterator[X], B], c: Member[Iterator[X], C], /
) -> StreamStep[X, tuple[A, B, C]]: ...
@overload
def fork(
    a: Member[Iterator[X], A],
    b: Member[Iterator[X], B],
    c: Member[Iterator[X], C],
    d: Member[Iterator[X], D],
    /,
) -> StreamStep[X, tuple[A, B, C, D]]: ...
@overload
def fork(
    a: Member[Iterator[X], A],
    b: Member[Iterator[X], B],
    c: Member[Iterator[X], C],
    d: Member[Iterator[X], D],
    e: Member[Iterator[X], E],
    /,
) -> StreamStep[X, tuple[A, B, C, D, E]]: ...
@overload
def fork(
    a: Member[Iterator[X], A],
    b: Member[Iterator[X], B],
    c: Member[Iterator[X], C],
    d: Member[Iterator[X], D],
    e: Member[Iterator[X], E],
    f: Member[Iterator[X], F],
    /,
) -> StreamStep[X, tuple[A, B, C, D, E, F]]: ...
@overload
def fork(
    a: Member[Iterator[X], A],
    b: Member[Iterator[X], B],
    c: Member[Iterator[X], C],
    d: Member[Iterator[X], D],
    e: Member[Iterator[X], E],
    f: Member[Iterator[X], F],
    g: Member[Iterator[X], G],
    /,
) -> StreamStep[X, tuple[A, B, C, D, E, F, G]]: ...
@overload
def fork(
    a: Member[Iterator[X], A],
    b: Member[Iterator[X], B],
    c: Member[Iterator[X], C],
    d: Member[Iterator[X], D],
    e: Member[Iterator[X], E],
    f: Member[Iterator[X], F],
    g: Member[Iterator[X], G],
    h: Member[Iterator[X], H],
    /,
) -> StreamStep[X, tuple[A, B, C, D, E, F, G, H]]: ...
@overload
def fork(
    a: Member[Iterator[X], A],
    b: Member[Iterator[X], B],
    c: Member[Iterator[X], C],
    d: Member[Iterator[X], D],
    e: Member[Iterator[X], E],
    f: Member[Iterator[X], F],
    g: Member[Iterator[X], G],
    h: Member[Iterator[X], H],
    k: Member[Iterator[X], L],
    /,
) -> StreamStep[X, tuple[A, B, C, D, E, F, G, H, L]]: ...
@overload
def fork(
    a: Member[Iterator[X], A],
    b: Member[Iterator[X], B],
    c: Member[Iterator[X], C],
    d: Member[Iterator[X], D],
    e: Member[Iterator[X], E],
    f: Member[Iterator[X], F],
    g: Member[Iterator[X], G],
    h: Member[Iterator[X], H],
    k: Member[Iterator[X], L],
    j: Member[Iterator[X], J],
    /,
) -> StreamStep[X, tuple[A, B, C, D, E, F, G, H, L, J]]: ...
@overload
def fork(*steps: Member[Iterator[X], A]) -> StreamStep[X, tuple[A, ...]]: ...
def fork(*steps: object) -> Any:
    """Feed every row to each branch, from one pass, for a tuple of their results.

    >>> fork(sum, max).run(n * n for n in range(4))
    (14, 9)

    Each branch runs on a thread, and gets its own shallow copy of a dict or list row. The sinks
    inside publish together, once every branch has succeeded.
    """
    return holding(StreamStep, checked_scope(Fork(members(steps, "fork"), None)))


class Fork(Streaming, OpensScope):
    kind = "fork"

    def role(self, index: int, count: int) -> str:
        return f"branch {index + 1} of {count}"


@handles(Fork)
def _run(site: Site, value: Any, region: Region) -> Job:
    return in_scope(partial(_share, site, value), site, region)


def _share(site: Site, source: Any, region: Region) -> Job:
    if not any(branch.takes_input for branch in site.plan.parts):
        refusals.refuse_dropping(source, "no branch of this fork takes input")
    yield from off_loop(region)
    branches = Broadcast(site.children, region, "a branch of fork")
    branches.is_live = is_live(source)
    reading = Region(region).provide(branches.demand)
    try:
        # The source is closed before the branches hear of the end, since closing can fail.
        with Within(reading), OpenStream(site, reading, [source]) as opened:
            branches.start()
            branches.pump(items.rows_of(source, site, opened))
            if branches.failure is not None:
                opened.end(branches.failure)
    except Exception as error:
        notes.blame(error, site, region.run, reading=True)
        outcomes = [Outcome(None, error), *branches.finish(error)]
    except BaseException as error:
        branches.finish(error)
        raise
    else:
        outcomes = branches.finish(None)
    return tuple(groups.values(outcomes))
