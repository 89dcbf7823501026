"""Pipelines in which a step may use any earlier value."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from headrace._node.node import Node, Pipeline, holding
from headrace._plan import build
from headrace._plan import records as r

if TYPE_CHECKING:
    from headrace._node.options import Member
    from headrace._values.validated import Validated

A = TypeVar("A")
B = TypeVar("B")

Wire: TypeAlias = Node[object, A]


def graph(join: Callable[[Wire[A]], Wire[B]], /) -> Pipeline[A, B]:
    """Make a pipeline of a function that joins wires: nodes that stand for a run's values.

    >>> from headrace import combine, spread
    >>> @graph
    ... def longest(text):
    ...     words = text >> str.split
    ...     return combine(words >> len, words >> max) >> spread("{} words, up to {}".format)
    >>> longest.run("the water wheel")
    '3 words, up to wheel'

    The function is called once, now. In a run, each wire is worked out when it is first needed,
    and once however often it is used. Steps overlap only where `parallel` or `|` says so.
    """
    from headrace._plan import wires

    build.step(join, "graph")
    node: Pipeline[A, B] = object.__new__(Pipeline)
    node._hold(wires.graph(lambda plan: join(holding(Node, plan)), join), join)
    return node


def identity(value: A, /) -> A:
    """The value itself, for a group that should pass its input on beside other results."""
    return value


def ensure(check: Member[A, Validated[Any, B]], /) -> Node[A, B]:
    """The value that `check` finds valid, or else an `InvalidRow` with every reason.

    >>> from headrace import Validated
    >>> ensure(lambda n: Validated.invalid("too small", "odd")).safe_run(1)
    Failure(error=InvalidRow('too small', 'odd'))
    """
    return holding(Node, r.Ensure((build.step(check, "ensure"),), None))
