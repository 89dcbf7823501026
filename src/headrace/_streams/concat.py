"""Several streams as one."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

from headrace._core.combinators.groups import members
from headrace._core.node import Pipeline, pipeline
from headrace._core.plan import records as r
from headrace._streams.records import Reshape

if TYPE_CHECKING:
    from headrace._core.options import Rows
    from headrace._streams.reshape import Reshaping

A = TypeVar("A")
X = TypeVar("X")


def concat(*nodes: Callable[[X], Rows[A]]) -> Pipeline[X, Iterator[A]]:
    """Pass on the rows of each node in turn.

    >>> from headrace import Extract
    >>> (concat(Extract([1, 2]), Extract([3])) >> list).run()
    [1, 2, 3]

    Every node gets the same input, and is called before any row is passed on. But a node that gives
    a lazy stream, as `read_csv` does, is not read until its turn comes.
    """
    group = r.Group(members(nodes, "concat"), None, "&", flat=True)
    in_turn = Reshape((), None, "concat", _in_turn, takes_several=True)
    return pipeline(r.Chain((group, in_turn), None))


def _in_turn(step: Reshaping, *sources: Any) -> Iterator[Any]:
    for source in sources:
        # Not `yield from`, which would close it without saying why.
        for row in step.rows(source):  # noqa: UP028
            yield row
