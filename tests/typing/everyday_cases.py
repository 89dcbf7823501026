"""Typing cases for the callables that applications have. Never executed."""

import functools
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, assert_type

from headrace import (
    Extract,
    Node,
    Pipeline,
    Reader,
    Transform,
    Wire,
    combine,
    each,
    fork,
    graph,
    identity,
    keep,
    parallel,
    requires,
    spread,
    when,
)

T = TypeVar("T")
P = ParamSpec("P")


@dataclass
class Order:
    cents: int

    @classmethod
    def parse(cls, line: str) -> Self:
        return cls(int(line))

    @staticmethod
    def euros(cents: int) -> float:
        return cents / 100

    def total(self) -> int:
        return self.cents

    def is_paid(self) -> bool:
        return self.cents == 0


class Shop:
    def order(self, number: int) -> Order:
        return Order(number)

    async def refund(self, order: Order) -> bool:
        return order.is_paid()

    def __call__(self, order: Order) -> str:
        return str(order)


def size(text: str) -> int:
    return len(text)


def half(n: int) -> float:
    return n / 2


def repeat(text: str, times: int) -> list[str]:
    return [text] * times


async def fetch(url: str, *, timeout: float) -> bytes:
    return url.encode()


async def label(text: str, n: int) -> bytes:
    return text.encode() * n


def first(items: Sequence[T]) -> T:
    return items[0]


def first_size(words: list[str]) -> int:
    return len(words[0])


def twice(value: T) -> tuple[T, T]:
    return value, value


def collect(rows: Iterable[T]) -> list[T]:
    return list(rows)


async def cached(value: T) -> T:
    return value


def generic_functions(text: Node[bytes, str], words: Node[bytes, list[str]]) -> None:
    assert_type(text >> twice, Pipeline[bytes, tuple[str, str]])
    assert_type(text >> cached, Pipeline[bytes, str])
    assert_type(words.map(first), Pipeline[bytes, str])
    # gap in ty: Generic functions
    assert_type(words >> each(size) >> collect, Pipeline[bytes, list[int]])
    assert_type(words.each(twice), Pipeline[bytes, Iterator[tuple[str, str]]])
    # gap in ty: Generic functions
    assert_type(words >> each(twice), Pipeline[bytes, Iterator[tuple[str, str]]])
    assert_type(text & twice, Pipeline[bytes, tuple[str, tuple[bytes, bytes]]])
    # gap in pyrefly, ty: Generic functions
    assert_type(words >> each(str.split) >> each(first), Pipeline[bytes, Iterator[str]])
    assert_type(words.each(identity), Pipeline[bytes, Iterator[str]])
    words >> first >> half  # type: ignore[operator]
    text >> size >> first  # type: ignore[operator]


def generic_members(text: Node[bytes, str], words: Node[bytes, list[str]]) -> None:
    # gap in pyrefly, ty: Generic functions
    assert_type(combine(identity, size), Pipeline[str, tuple[str, int]])
    # gap in pyrefly, ty: Generic functions
    assert_type(combine(size, identity), Pipeline[str, tuple[int, str]])
    assert_type(parallel(size, twice), Pipeline[str, tuple[int, tuple[str, str]]])
    # gap in pyrefly, ty: Generic functions
    assert_type(combine(size, identity, Order.parse), Pipeline[str, tuple[int, str, Order]])
    # gap in pyrefly, ty: Generic functions
    assert_type(combine(Node(size), identity), Pipeline[str, tuple[int, str]])
    assert_type(text >> combine(identity, size) >> spread(repeat), Pipeline[bytes, list[str]])
    # gap in pyrefly, ty: Generic functions
    assert_type(words >> combine(first, len), Pipeline[bytes, tuple[str, int]])
    # gap in ty: Generic functions
    # gap in pyright: Overloaded functions
    assert_type(words >> fork(collect, "".join), Pipeline[bytes, tuple[list[str], str]])
    # gap in pyrefly, ty: Generic functions
    assert_type(words.map(combine(first, len)), Pipeline[bytes, tuple[str, int]])
    # gap in pyrefly, ty: Generic functions
    assert_type(combine(identity, charge), Pipeline[Order, tuple[Order, int]])
    combine(size, identity) >> spread(repeat)  # type: ignore[arg-type]
    # gap in ty: Lambdas in overloaded calls
    words >> combine(lambda row: row.nope, first_size)  # type: ignore[attr-defined]


def generic_members_run() -> None:
    """What follows a group need not be precise, but the group must accept its input."""
    combine(identity, size).run("a")[0].upper()
    parallel(charge, identity).run(Order(1))[0].bit_length()
    combine(first, first_size).run(["a"])
    # gap in ty: Generic functions
    parallel(first, len).run(["a"])
    _annotated: Node[list[str], tuple[str, int]] = combine(first, first_size)
    combine(first, first_size).run(1)  # type: ignore[arg-type]


async def arriving() -> AsyncIterator[str]:
    yield "row"


def generic_nodes(
    count: Node[str, int], counts: Node[list[str], int], find: Reader[Shop, Node[int, Order]]
) -> None:
    """Each takes its types from the left, through the overload for a plain node."""
    # gap in pyrefly, ty: Generic functions
    assert_type(counts & each(identity), Pipeline[list[str], tuple[int, Iterator[str]]])
    # gap in pyrefly, ty: Generic functions
    assert_type(counts | each(identity), Pipeline[list[str], tuple[int, Iterator[str]]])
    # gap in pyrefly, ty: Generic functions
    assert_type(count.then(Node(identity)), Pipeline[str, str])
    # gap in pyrefly, ty: Generic functions
    assert_type(count.or_else(Node(identity)), Pipeline[str, int | str])
    # gap in pyrefly, ty: Generic functions
    assert_type(count.map(Node(identity)), Pipeline[str, int])
    # gap in pyrefly, ty: Generic functions
    assert_type(Extract(arriving) >> each(identity), Pipeline[object, Iterator[str]])
    # gap in pyrefly, ty: Generic functions
    assert_type(find >> Node(identity), Reader[Shop, Pipeline[int, Order]])


def methods(shop: Shop, lines: Node[None, list[str]]) -> None:
    assert_type(Node(size) >> shop.order >> Order.total >> Order.euros, Pipeline[str, float])
    assert_type(Node(shop.order) >> shop.refund, Pipeline[int, bool])
    assert_type(Node(Order.parse) >> shop, Pipeline[str, str])
    assert_type(Node(size) >> Order, Pipeline[str, Order])
    assert_type(combine(Order.total, shop.refund, shop), Pipeline[Order, tuple[int, bool, str]])
    assert_type(lines >> each(Order.parse) >> keep(Order.is_paid), Pipeline[None, Iterator[Order]])
    assert_type(when(Order.is_paid, shop.refund).otherwise(shop), Pipeline[Order, bool | str])
    Node(size) >> shop.refund  # type: ignore[operator]
    Node(size) >> shop  # type: ignore[operator]
    Node(size) >> Order.total  # type: ignore[operator]
    Node(Order.parse) >> Shop.refund  # type: ignore[operator]  # it needs a shop


def library_functions(path: Node[None, Path], numbers: Node[None, list[int]]) -> None:
    assert_type(numbers >> sum, Pipeline[None, int])
    assert_type(numbers.map(sum), Pipeline[None, int])
    # gap in mypy, pyright, pyrefly, ty: Overloaded functions
    numbers >> fork(sum, max)
    assert_type(path >> Path.read_text >> json.loads, Pipeline[None, Any])
    assert_type(path >> Path.read_text >> str.splitlines >> len, Pipeline[None, int])
    assert_type(path >> Path.read_text >> Decimal, Pipeline[None, Decimal])
    path >> json.loads  # type: ignore[operator]


def partials(text: Node[bytes, str], words: Node[bytes, list[str]]) -> None:
    assert_type(text >> partial(repeat, times=2), Pipeline[bytes, list[str]])
    assert_type(text >> size >> partial(repeat, "a"), Pipeline[bytes, list[str]])
    assert_type(text >> partial(fetch, timeout=1), Pipeline[bytes, bytes])
    assert_type(words >> each(partial(fetch, timeout=1)), Pipeline[bytes, Iterator[bytes]])
    text >> partial(repeat, times=2) >> half  # type: ignore[operator]
    # gap in mypy, pyrefly: partial
    text >> partial(repeat, "a")  # type: ignore[operator]
    text >> fetch  # type: ignore[operator]  # it needs a timeout


def logged(fn: Callable[P, T]) -> Callable[P, T]:
    return fn


def throttled(fn: Callable[P, Awaitable[T]]) -> Callable[P, Awaitable[T]]:
    return fn


def with_shop(fn: Callable[Concatenate[Shop, P], T]) -> Callable[P, T]:
    def call(*arguments: P.args, **named: P.kwargs) -> T:
        return fn(Shop(), *arguments, **named)

    return call


@logged
def parse(line: str) -> Order:
    return Order.parse(line)


@logged
async def charge(order: Order) -> int:
    return order.cents


@throttled
async def notify(order: Order) -> bool:
    return order.is_paid()


@functools.cache
def rate(currency: str) -> float:
    return len(currency)


@Transform
async def priced(order: Order) -> float:
    return order.cents


def decorated_functions(text: Node[bytes, str]) -> None:
    assert_type(text >> parse >> charge >> half, Pipeline[bytes, float])
    assert_type(text >> parse >> notify, Pipeline[bytes, bool])
    assert_type(text >> parse >> parallel(charge, notify), Pipeline[bytes, tuple[int, bool]])
    assert_type(text >> parse >> Node(notify), Pipeline[bytes, bool])
    assert_type(Node(str.split) >> each(parse) >> each(Node(notify)), Pipeline[str, Iterator[bool]])
    assert_type(text >> rate, Pipeline[bytes, float])
    assert_type(parse >> priced, Pipeline[str, float])
    assert_type(Extract(charge), Extract[Order, int])
    text >> charge  # type: ignore[operator]
    text >> parse >> notify >> size  # type: ignore[operator]
    # gap in mypy, pyright, pyrefly, ty: Cached functions
    text >> size >> rate  # type: ignore[operator]


@with_shop
def look_up(shop: Shop, number: int) -> Order:
    return shop.order(number)


@requires
def find(shop: Shop, number: int) -> Order:
    return shop.order(number)


@requires
@logged
async def refund(shop: Shop, order: Order) -> bool:
    return await shop.refund(order)


def injected_functions(shop: Shop) -> None:
    assert_type(Node(size) >> look_up, Pipeline[str, Order])
    assert_type(size >> find >> refund, Reader[Shop, Pipeline[str, bool]])
    assert_type(requires(Shop.order) >> requires(Shop.refund), Reader[Shop, Pipeline[int, bool]])
    assert_type((find >> (Node(Order.total) & notify)).provide(shop).run(1), tuple[int, bool])
    Node(parse) >> look_up  # type: ignore[operator]
    refund >> refund  # type: ignore[operator]
    find.provide("shop")  # type: ignore[arg-type]


def messages(text: Node[bytes, str], numbers: Node[bytes, list[int]]) -> None:
    # mypy names: Node[bytes, list[int]] and StreamStep[str,
    numbers >> each(size)  # type: ignore[operator]
    # mypy names: Callable[[str], int] and Callable[[float],
    numbers >> each(half) >> each(size)  # type: ignore[arg-type]
    # mypy names: Callable[[Order], and Callable[[float],
    numbers >> each(half) >> each(charge)  # type: ignore[arg-type]
    # mypy names: Callable[[str], int] and Callable[[int],
    numbers.each(size)  # type: ignore[arg-type]
    # mypy names: Callable[[str, int], and Callable[[int, str],
    (Node(size) & str.upper) >> spread(repeat)  # type: ignore[arg-type]
    # mypy names: Callable[[str, int], and Callable[[int, str],
    combine(size, Node(size) >> str) >> spread(label)  # type: ignore[arg-type]
    # mypy names: Node[bytes, str] and Node[tuple[str, int],
    text >> spread(repeat)  # type: ignore[operator]
    # mypy names: Node[bytes, list[int]] and StreamStep[tuple[str, int],
    numbers >> each(spread(repeat))  # type: ignore[operator]


@graph
def receipt(line: Wire[str]) -> Wire[list[str]]:
    order = line >> parse
    return combine(line >> identity, order >> charge) >> spread(repeat)
