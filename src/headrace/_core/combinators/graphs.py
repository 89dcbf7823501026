"""Pipelines in which a step may use any earlier value."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from headrace._core.node import Node, Pipeline, holding
from headrace._core.plan import build, wires
from headrace._core.plan import records as r

if TYPE_CHECKING:
    from headrace._core.options import Member
    from headrace._values.validated import Validated

A = TypeVar("A")
B = TypeVar("B")

Wire: TypeAlias = Node[object, A]


def graph(join: Callable[[Wire[A]], Wire[B]], /) -> Pipeline[A, B]:
    """Build a pipeline in which a step can use any earlier value, and not only the last.

    >>> from headrace import combine, spread
    >>> @graph
    ... def longest(text):
    ...     words = text >> str.split
    ...     return combine(words >> len, words >> max) >> spread("{} words, up to {}".format)
    >>> longest.run("the water wheel")
    '3 words, up to wheel'

    Your function is called once, now, to draw the pipeline. So `text` and `words` are not values
    but wires: nodes that stand for the values of a later run. In that run, each wire is worked out
    when it is first needed, and only once. Steps overlap only where `parallel` or `|` says so.
    """
    build.step(join, "graph")
    node: Pipeline[A, B] = object.__new__(Pipeline)
    node._hold(wires.graph(lambda plan: join(holding(Node, plan)), join), join)
    return node


def identity(value: A, /) -> A:
    """Return `value`. In a group, it passes the input on beside the other results.

    >>> from headrace import combine
    >>> combine(identity, len).run("tea")
    ('tea', 3)
    """
    return value


def ensure(check: Member[A, Validated[Any, B]], /) -> Node[A, B]:
    """A step that passes on the value if `check` finds it valid, or raises `InvalidRow`.

    >>> from headrace import Validated
    >>> ensure(lambda n: Validated.invalid("too small", "odd")).safe_run(1)
    Failure(error=InvalidRow('too small', 'odd'))

    `check` returns a `Validated`. For each row of a stream, use `validate`.
    """
    return holding(Node, r.Ensure((build.step(check, "ensure"),), None))
