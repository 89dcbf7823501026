"""What type checkers must infer, and what they must refuse. Never executed.

`cases.py` explains the marks.
"""

import time
from collections.abc import Generator, Iterable, Iterator, Sequence, Sized
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeVar, assert_never, assert_type

from typing_extensions import TypeIs

from headrace import (
    Extract,
    Failure,
    Invalid,
    Load,
    Node,
    Pipeline,
    Reader,
    Success,
    Transform,
    Valid,
    Validated,
    Writer,
    batch,
    combine,
    each,
    fold,
    keep,
    parallel,
    requires,
    spread,
    when,
    writes,
)

T = TypeVar("T")
Row = dict[str, Any]


@dataclass
class User:
    age: int
    name: str


class Point(NamedTuple):
    x: float
    y: float


class Db(Protocol):
    @property
    def dsn(self) -> str: ...


class Api(Protocol):
    @property
    def url(self) -> str: ...


class App(Db, Api, Protocol): ...


def size(text: str) -> int:
    return len(text)


def decode(raw: bytes) -> str:
    return raw.decode()


def inc(n: int) -> int:
    return n + 1


def add(a: int, b: int) -> int:
    return a + b


def positive(n: int) -> bool:
    return n > 0


def is_int(value: int | str) -> TypeIs[int]:
    return isinstance(value, int)


def first(items: Sequence[T]) -> T:
    return items[0]


def read_rows(path: str) -> list[Row]:
    return [{"path": path}]


def page(limit: int = 10) -> list[int]:
    return list(range(limit))


async def fetch(key: str) -> float:
    return float(key)


def connect(text: Node[bytes, str], count: Node[str, int]) -> None:
    assert_type(text >> count, Pipeline[bytes, int])
    assert_type(text >> size, Pipeline[bytes, int])
    assert_type(decode >> count, Pipeline[bytes, int])
    assert_type(text >> str.upper >> len >> str >> int >> print, Pipeline[bytes, None])
    # gap in ty: Generic functions
    assert_type(text >> sorted, Pipeline[bytes, list[str]])
    assert_type(text >> str.split >> first, Pipeline[bytes, str])
    assert_type(text >> Load(print), Pipeline[bytes, None])
    assert_type(text >> Transform[str, int](lambda s: len(s)), Pipeline[bytes, int])
    assert_type(text.map(lambda s: s.split()), Pipeline[bytes, list[str]])
    assert_type(text.map(count), Pipeline[bytes, int])
    assert_type(text.map(list), Pipeline[bytes, list[str]])
    count >> count  # type: ignore[operator]
    count >> size  # type: ignore[operator]
    size >> count  # type: ignore[operator]
    text.map(lambda s: s.nope())  # type: ignore[attr-defined]


def groups(
    count: Node[str, int],
    echo: Node[str, str],
    anything: Node[object, bool],
    point: Node[str, Point],
    other: Node[bytes, str],
    unit: Node[None, str],
) -> None:
    assert_type(count & echo & count, Pipeline[str, tuple[tuple[int, str], int]])
    assert_type(count & anything, Pipeline[str, tuple[int, bool]])
    assert_type(anything & count, Pipeline[str, tuple[bool, int]])
    assert_type(anything | unit, Pipeline[None, tuple[bool, str]])
    assert_type(anything | size, Pipeline[str, tuple[bool, int]])
    assert_type(anything & size, Pipeline[str, tuple[bool, int]])
    assert_type(count | size, Pipeline[str, tuple[int, int]])
    assert_type(count.or_else(anything), Pipeline[str, int | bool])
    assert_type(size | echo, Pipeline[str, tuple[int, str]])
    assert_type((count | echo | count).zip(), Pipeline[str, tuple[int, str, int]])
    # A first member that returns a pair looks like a group to a checker, so state the width.
    assert_type((point & echo & count).zip(3), Pipeline[str, tuple[Point, str, int]])
    assert_type((count & echo & count & echo).zip(), Pipeline[str, tuple[int, str, int, str]])
    assert_type(combine(anything, count, point), Pipeline[str, tuple[bool, int, Point]])
    # gap in ty: Narrower types
    assert_type(parallel(*[count, count]), Pipeline[str, tuple[int, ...]])
    assert_type((count & echo) >> spread(User), Pipeline[str, User])
    assert_type(count.then(Extract(time.time)), Pipeline[str, float])
    count & other  # type: ignore[operator]
    count.zip()  # type: ignore[misc]
    (echo & count) >> spread(User)  # type: ignore[arg-type]


def narrower_inputs(wide: Node[Sized, bool], count: Node[str, int]) -> None:
    assert_type(wide & count, Pipeline[str, tuple[bool, int]])
    assert_type(wide | count, Pipeline[str, tuple[bool, int]])
    assert_type(count | wide, Pipeline[str, tuple[int, bool]])
    assert_type(wide.then(count), Pipeline[str, int])
    assert_type(wide.or_else(count), Pipeline[str, bool | int])


def upcast(pair: Node[str, tuple[int, str]], count: Node[str, int]) -> None:
    assert_type((pair & count).zip(3), Pipeline[str, tuple[int, str, int]])


def sources(count: Node[str, int]) -> None:
    # gap in ty: Narrower types
    assert_type(Extract(5), Extract[object, int])
    assert_type(Extract(User(1, "a")), Extract[object, User])
    assert_type(Extract.constant(Exception()), Extract[object, Exception])
    # gap in ty: Narrower types
    assert_type(Extract(lambda: 5).run(), int)
    assert_type(Extract(read_rows), Extract[str, list[Row]])
    # gap in ty: Default arguments
    assert_type(Extract(page), Extract[int | None, list[int]])
    assert_type(Extract[str, int](lambda s: len(s)), Extract[str, int])
    # gap in ty: Narrower types
    assert_type(Extract(5) & Extract(size), Pipeline[str, tuple[int, int]])
    assert_type(count & Extract(time.time), Pipeline[str, tuple[int, float]])
    Extract(size).run()  # type: ignore[call-arg]
    Extract(page).run("ten")  # type: ignore[call-overload]
    Extract(add)  # type: ignore[arg-type]
    count >> Extract(size)  # type: ignore[arg-type]


async def coroutines(text: Node[bytes, str]) -> None:
    assert_type(Transform(fetch), Transform[str, float])
    assert_type(await (text >> fetch).run_async(b""), float)
    assert_type(text.map(lambda s: fetch(s)), Pipeline[bytes, float])
    assert_type(text >> (Transform(fetch) | fetch), Pipeline[bytes, tuple[float, float]])


def failures(count: Node[str, int], mixed: Node[str, int | str]) -> None:
    assert_type(count.on_failure(lambda e: str(e)), Pipeline[str, int | str])
    assert_type(count.on_failure(lambda e: e.errno, on=OSError), Pipeline[str, int | None])
    assert_type(Transform(size).with_retry(max_attempts=5), Transform[str, int])
    assert_type(count.flat_map(lambda n: Extract(str(n))), Pipeline[str, str])
    assert_type(mixed >> when(is_int, inc).otherwise(str), Pipeline[str, int | str])
    count.on_failure(lambda e: None) >> inc  # type: ignore[operator]
    count >> when(positive, inc)  # type: ignore[operator]
    match result := count.safe_run(""):
        case Success(value):
            assert_type(value, int)
        case Failure(error):
            assert_type(error, Exception)
        case _:
            assert_never(result)


def streams(numbers: Node[str, list[int]], mixed: Node[str, list[int | str]]) -> None:
    assert_type(
        numbers >> each(inc) >> keep(positive) >> batch(3), Pipeline[str, Iterator[list[int]]]
    )
    assert_type(each(inc) >> fold(0, add), Pipeline[Iterable[int], int])
    assert_type(numbers >> each(Node(inc) >> str), Pipeline[str, Iterator[str]])
    assert_type(mixed >> keep(is_int), Pipeline[str, Iterator[int]])
    # gap in ty: Lambdas in overloaded calls
    assert_type(numbers.keep(lambda n: n > 0).each(lambda n: n / 2), Pipeline[str, Iterator[float]])
    # gap in ty: Lambdas in overloaded calls
    assert_type(numbers.fold(0, lambda total, n: total + n), Pipeline[str, int])
    numbers >> each(size)  # type: ignore[operator]


@requires
def query(config: Db, sql: str) -> int:
    return len(config.dsn + sql)


@requires
async def post(config: Api, n: int) -> str:
    return config.url * n


@requires
def report(config: App, n: int) -> str:
    return config.dsn * n


def readers(text: Node[bytes, str], count: Node[str, int], app: App, db: Db) -> None:
    assert_type(text >> query >> inc, Reader[Db, Pipeline[bytes, int]])
    assert_type(query >> report, Reader[App, Pipeline[str, str]])
    assert_type(report >> query, Reader[App, Pipeline[int, int]])
    assert_type(count | query, Reader[Db, Pipeline[str, tuple[int, int]]])
    assert_type(query & count, Reader[Db, Pipeline[str, tuple[int, int]]])
    assert_type(query & query, Reader[Db, Pipeline[str, tuple[int, int]]])
    assert_type(query | query, Reader[Db, Pipeline[str, tuple[int, int]]])
    assert_type(query | count, Reader[Db, Pipeline[str, tuple[int, int]]])
    assert_type(query & (count >> report), Reader[App, Pipeline[str, tuple[int, str]]])
    assert_type(query | (count >> report), Reader[App, Pipeline[str, tuple[int, str]]])
    assert_type(query >> Node(inc), Reader[Db, Pipeline[str, int]])
    assert_type((query >> report).provide(app).run(""), str)
    query >> query  # type: ignore[operator]
    (query >> report).provide(db)  # type: ignore[arg-type]
    query >> post  # type: ignore[operator]


# Unrelated configuration protocols compose once the first step is declared with both.
query_app: Reader[App, Node[str, int]] = query


def unrelated_configs() -> None:
    assert_type(query_app >> post, Reader[App, Pipeline[str, str]])


def check_age(age: int) -> Validated[str, int]:
    return Validated.valid(age) if age >= 0 else Validated.invalid("negative")


def validation(name: Validated[str, str], code: Validated[int, bytes]) -> None:
    age = check_age(1)
    assert_type(age.zip(name).zip(code), Validated[str | int, tuple[tuple[int, str], bytes]])
    assert_type(age.zip(name).map(spread(User)), Validated[str, User])
    assert_type(Validated.map_n(age, name, User), Validated[str, User])
    Validated.map_n(name, age, User)  # type: ignore[arg-type]
    match result := age.result:
        case Valid(value):
            assert_type(value, int)
        case Invalid(errors):
            assert_type(errors, tuple[str, ...])
        case _:
            assert_never(result)


def forgets_a_case(age: Validated[str, int]) -> None:
    match result := age.result:
        case Valid():
            pass
        case _:
            assert_never(result)  # type: ignore[arg-type]


@writes
def audited(text: str) -> Generator[str, None, float]:
    yield "start"
    count = yield from Writer(("counted",), len(text))
    # gap in pyrefly: yield from
    assert_type(count, int)
    yield from Writer((404,), None)  # type: ignore[misc]
    return count / 2


def writers(text: Node[bytes, str]) -> None:
    assert_type(text >> audited, Pipeline[bytes, Writer[str, float]])


def annotations(count: Node[str, int]) -> None:
    _source: Extract[None, int] = Extract(5)
    _any_piece: Node[str, tuple[int, int]] = count & count
    _composed: Pipeline[str, int] = count >> inc
    _single: Pipeline[str, int] = Transform(size)  # type: ignore[assignment]


Ten = tuple[int, str, int, str, int, str, int, str, int, str]


def wide_groups(n: Node[str, int], s: Node[str, str], other: Node[bytes, str]) -> None:
    assert_type((n & s & n & s & n & s & n & s & n & s).zip(), Pipeline[str, Ten])
    assert_type(parallel(n, s, n, s, n, s, n, s, n, s), Pipeline[str, Ten])
    assert_type(combine(size, s), Pipeline[str, tuple[int, str]])
    assert_type(parallel(size, Node(fetch)), Pipeline[str, tuple[int, float]])
    (n | s | n).zip() >> spread(add)  # type: ignore[arg-type]
    combine(n, s) >> spread(add)  # type: ignore[arg-type]
    # gap in pyrefly: Different inputs
    combine(n, other).run("")  # type: ignore[arg-type]
    n.then(other)  # type: ignore[arg-type]


def methods(count: Node[str, int]) -> None:
    assert_type(count.tap(print), Pipeline[str, int])
    assert_type(count.then(fetch), Pipeline[str, float])
    assert_type(count.named("n").with_timeout(1).atomic(), Node[str, int])
    assert_type(count.on_failure(str, on=(OSError, KeyError)), Pipeline[str, int | str])
    assert_type(count.on_failure(str, on=lambda e: bool(e.args)), Pipeline[str, int | str])
    assert_type(count.unsafe_run(""), int)
    assert_type(count(""), int)
    assert_type(when(positive, inc).when(positive, str).otherwise(float).run(1), int | str | float)
    count.tap(size)  # type: ignore[arg-type]
    count.with_retry(attempts=2)  # type: ignore[call-overload]
    count.run(1)  # type: ignore[arg-type]
    when(positive, inc).when(positive, size)  # type: ignore[arg-type]


@Transform
def doubled(n: int) -> int:
    return n * 2


@Extract
def answer() -> int:
    return 42


def decorators() -> None:
    assert_type(answer >> doubled, Pipeline[object, int])
    assert_type(Validated.sequence([check_age(1)]), Validated[str, list[int]])
