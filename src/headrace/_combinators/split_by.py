"""A sink for each key."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import TYPE_CHECKING, Any, TypeVar

from headrace._node.node import StreamStep, holding, pipeline
from headrace._plan import build, functions
from headrace._plan import records as r

if TYPE_CHECKING:
    from headrace._engine.handlers.reshape import Reshaping

A = TypeVar("A")
B = TypeVar("B")
K = TypeVar("K", bound=Hashable)


def split_by(
    key: Callable[[A], K], sink_for: Callable[[K], Callable[[Iterator[A]], B]]
) -> StreamStep[A, dict[K, B]]:
    """Send the rows of each key to a sink of their own, and return a dict of the sinks' results.

    >>> split_by(len, lambda size: list).run(["weir", "dam", "leat"])
    {4: ['weir', 'leat'], 3: ['dam']}

    `sink_for(key)` makes each sink. The rows are first grouped, on disk if they are many. Then the
    sinks run one at a time, in the order in which their keys were first seen, and publish together
    once all have succeeded.
    """
    if build.step(sink_for, "split_by").has_sink:
        raise TypeError(
            "split_by needs a function that gives the sink for a key, not a sink: "
            'lambda key: write_csv(f"out/{key}.csv")'
        )
    grouping = r.Reshape((build.step(key, "split_by"),), None, "split_by", _grouped)
    writing = r.Call((), None, partial(_write, sink_for), functions.name_of(sink_for), is_sink=True)
    return holding(StreamStep, r.Atomic((r.Chain((grouping, writing), None),), None))


def _grouped(step: Reshaping, source: Any) -> Iterator[tuple[Any, Any]]:
    from headrace._combinators.spill import in_order

    # Sorted by number, since keys need not have an order.
    numbers: dict[Any, int] = {}
    numbered = ((numbers.setdefault(key, len(numbers)), row) for key, row in step.keyed(source))
    keys: list[Any] = []
    for number, row in in_order(numbered):
        keys = keys or list(numbers)
        yield keys[number], row


def _write(sink_for: Callable[[Any], Any], pairs: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    from headrace._engine.rules.siblings import as_siblings

    results = {}
    with as_siblings():
        for key, group in groupby(pairs, itemgetter(0)):
            sink = pipeline(build.step(sink_for(key), "split_by's sink_for"))
            # The scope refuses a lazy result, whose rows would be gone by the time it was read.
            results[key] = sink.atomic().run(row for _, row in group)
    return results
