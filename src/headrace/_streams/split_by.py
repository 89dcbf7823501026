"""A sink for each key."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import closing
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import TYPE_CHECKING, Any, TypeVar

from headrace._core.node import StreamStep, holding, pipeline
from headrace._core.plan import build, functions
from headrace._core.plan import records as r
from headrace._publishing.records import SINK, Atomic, Sink
from headrace._publishing.siblings import as_siblings
from headrace._streams.records import Reshape

if TYPE_CHECKING:
    from headrace._streams.reshape import Reshaping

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
    if SINK in build.step(sink_for, "split_by").traits:
        raise TypeError(
            "split_by needs a function that gives the sink for a key, not a sink: "
            'lambda key: write_csv(f"out/{key}.csv")'
        )
    grouping = Reshape((build.step(key, "split_by"),), None, "split_by", _grouped)
    writing = Sink((), None, partial(_write, sink_for), functions.name_of(sink_for))
    return holding(StreamStep, Atomic((r.Chain((grouping, writing), None),), None))


def _grouped(step: Reshaping, source: Any) -> Iterator[tuple[Any, Any]]:
    from headrace._streams.spill import Sorter

    # Sorted by number, since keys need not have an order.
    numbers: dict[Any, int] = {}
    numbered = ((numbers.setdefault(key, len(numbers)), row) for key, row in step.keyed(source))
    with closing(Sorter()) as sorter:
        sorter.add(numbered)
        keys = list(numbers)
        for number, row in sorter:
            yield keys[number], row


def _write(sink_for: Callable[[Any], Any], pairs: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    results = {}
    with as_siblings():
        for key, group in groupby(pairs, itemgetter(0)):
            sink = pipeline(build.step(sink_for(key), "split_by's sink_for"))
            # The scope refuses a lazy result, whose rows would be gone by the time it was read.
            results[key] = sink.atomic().run(row for _, row in group)
    return results
