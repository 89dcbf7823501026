"""One pass over a stream for several readers."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, TypeVar, overload

from headrace._combinators.groups import members
from headrace._node.node import StreamStep, holding
from headrace._plan import build
from headrace._plan import records as r

if TYPE_CHECKING:
    from headrace._node.options import Member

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
    return holding(StreamStep, build.scope(r.Fork(members(steps, "fork"), None)))
