"""Several streams as one."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

from headrace._combinators.groups import members
from headrace._node.node import Pipeline, pipeline
from headrace._plan import records as r

if TYPE_CHECKING:
    from headrace._engine.handlers.reshape import Reshaping
    from headrace._node.options import Rows

A = TypeVar("A")
X = TypeVar("X")


def concat(*nodes: Callable[[X], Rows[A]]) -> Pipeline[X, Iterator[A]]:
    """Pass on the rows of each node in turn.

    >>> from headrace import Extract
    >>> (concat(Extract([1, 2]), Extract([3])) >> list).run()
    [1, 2, 3]

    As in `combine`, every node is called at once, with the same input. One that gives a lazy
    stream, as a source does, is read only when its turn comes.
    """
    group = r.Group(members(nodes, "concat"), None, "&", flat=True)
    in_turn = r.Reshape((), None, "concat", _in_turn, takes_several=True)
    return pipeline(r.Chain((group, in_turn), None))


def _in_turn(step: Reshaping, *sources: Any) -> Iterator[Any]:
    for source in sources:
        # Not `yield from`, which would close it without saying why.
        for row in step.rows(source):  # noqa: UP028
            yield row
