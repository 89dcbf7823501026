"""Putting a stream in order."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from operator import itemgetter, lt
from typing import TYPE_CHECKING, Any, TypeVar, overload

from headrace._core.combinators.graphs import identity
from headrace._core.node import StreamStep, holding
from headrace._core.plan import build
from headrace._core.plan import records as r
from headrace._streams.records import Reshape

if TYPE_CHECKING:
    from _typeshed import SupportsRichComparison

    from headrace._streams.reshape import Reshaping
    from headrace._streams.steps import SameRows

A = TypeVar("A")


@overload
def sort(key: None = None, *, reverse: bool = False) -> SameRows: ...
@overload
def sort(
    key: Callable[[A], SupportsRichComparison], *, reverse: bool = False
) -> StreamStep[A, Iterator[A]]: ...
def sort(key: object = None, *, reverse: bool = False) -> Any:
    """Pass on the rows as `sorted` would, however many there are.

    >>> list(sort(key=len).run(["weir", "dam", "leat"]))
    ['dam', 'weir', 'leat']

    Rows with equal keys keep their order. The dicts and lists in a row are copied, so a source may
    reuse them. Past some 64 MB, rows and keys are pickled to the temporary folder.
    """
    parts = (key_step(identity if key is None else key, "sort"),)
    options = ("reverse=True",) if reverse else ()
    return holding(StreamStep, Reshape(parts, None, "sort", partial(_sorted, reverse), options))


def key_step(key: object, user: str) -> r.Plan:
    if not callable(key):
        raise TypeError(
            f"{user}'s key is a function, such as operator.itemgetter('id'), not a value of type "
            f"{type(key).__name__}. With no key, write `>> {user}()`, with brackets."
        )
    return build.step(key, user)


def _sorted(reverse: bool, step: Reshaping, source: Any) -> Iterator[Any]:
    from headrace._streams.spill import Sorter

    with closing(Sorter(reverse=reverse)) as sorter:
        sorter.add(step.keyed(source, check=partial(_check_key, [])))
        yield from map(itemgetter(1), sorter)


def _check_key(previous: list[Any], key: Any) -> None:
    if previous and type(previous[0]) is type(key) in (str, int):
        return
    if key is None:
        raise ValueError("the key is None; to put such rows last, make it (value is None, value)")
    _refuse_nan(key)
    for other in previous:  # Here, a key of the wrong kind can be blamed on its row.
        lt(key, other)
    previous[:] = [key]


def _refuse_nan(key: object) -> None:
    """Refuse NaN, which is neither less nor more than anything, and so would spoil the order."""
    if isinstance(key, tuple | list):
        for part in key:
            _refuse_nan(part)
    elif key != key:
        raise ValueError("the key is NaN, which has no place in an order: filter or replace it")
