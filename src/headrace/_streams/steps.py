"""Steps over any iterable. All but the folds are lazy."""

from __future__ import annotations

import itertools
from collections.abc import AsyncIterator, Callable, Collection, Hashable, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeVar, overload

from headrace._core.combinators.lifting import lifts
from headrace._core.node import Node, Pipeline, StreamStep, holding
from headrace._core.plan import build
from headrace._core.plan import records as r
from headrace._core.plan.functions import keywords
from headrace._streams import records
from headrace._streams.records import Keep, Reshape, Take, Validate
from headrace._values import checks

A = TypeVar("A")
B = TypeVar("B")
Env = TypeVar("Env")
K = TypeVar("K", bound=Hashable)

if TYPE_CHECKING:
    from concurrent.futures import Executor
    from datetime import timedelta
    from typing import TypeGuard, Unpack

    from typing_extensions import TypeIs

    from headrace._core.combinators.reader import Reader
    from headrace._core.node import Batches
    from headrace._core.options import BatchOptions, EachOptions, Member, RejectsSink, Rows
    from headrace._streams.reshape import Reshaping
    from headrace._values.errors import ErrorFilter
    from headrace._values.rate import RateLimit
    from headrace._values.validated import Validated

    # These are nodes, but a `Node[In, Out]` cannot say "whatever the row type is".
    class SameRows(Protocol):
        def __call__(self, rows: Rows[A], /) -> Iterator[A]: ...
        def run(self, rows: Rows[A], /) -> Iterator[A]: ...
        def __rshift__(self, other: Callable[[Iterator[A]], B], /) -> Pipeline[Iterable[A], B]: ...
        def __rrshift__(self, other: Member[B, Rows[A]], /) -> Pipeline[B, Iterator[A]]: ...

    class _Flatten(Protocol):
        def __call__(self, rows: Rows[Iterable[A]], /) -> Iterator[A]: ...
        def run(self, rows: Rows[Iterable[A]], /) -> Iterator[A]: ...
        def __rshift__(
            self, other: Callable[[Iterator[A]], B], /
        ) -> Pipeline[Iterable[Iterable[A]], B]: ...


def _step(plan: r.Plan) -> Any:
    return holding(StreamStep, plan)


@overload
def each(
    step: Member[A, B], /, **options: Unpack[EachOptions[A]]
) -> StreamStep[A, Iterator[B]]: ...
@overload
def each(
    step: Reader[Env, Node[A, B]], /, **options: Unpack[EachOptions[A]]
) -> Reader[Env, StreamStep[A, Iterator[B]]]: ...
@lifts
def each(
    step: object,
    /,
    *,
    workers: int | None = None,
    window: int | None = None,
    key: Callable[[A], Hashable] | None = None,
    ordered: bool | None = None,
    rate: float | RateLimit | None = None,
    executor: Executor | None = None,
    chunk_size: int = 1,
    rejects: RejectsSink[A] | None = None,
    max_rejects: float | None = None,
    reject_on: ErrorFilter = Exception,
) -> Any:
    """Apply a function, an async function or a whole pipeline to every item.

    >>> bad = []
    >>> (each(int, rejects=bad.extend) >> list).run(["1", "two", "3"])
    [1, 3]
    >>> bad[0].item, bad[0].position
    ('two', 1)

    - `workers`: how many items run at once, on threads or, if `step` is async, on the loop.
    - `window`: how many may be held behind a slow one. By default it is 64 times `workers`.
    - `key`: items with equal keys run one after another, and other keys overtake them.
    - `ordered`: whether results keep the items' order. By default they do, unless there is a `key`.
    - `rate`: the most items, and retries of them, to start in a second; or a shared `RateLimit`.
    - `executor`, `chunk_size`: run on a `concurrent.futures.Executor`, so many items to a task.
      `workers` is then the number of tasks in flight, by default twice this machine's cores.
    - `rejects`: a sink for the items that fail, as `Rejected` records. Without it, the first
      failure stops the run.
    - `reject_on`: which errors make a bad item: a type, a tuple of them, or a predicate. A
      `NameError`, `ImportError`, `SyntaxError` or `MemoryError` never does.
    - `max_rejects`: the number (an int) or share (a float) of rejects past which the run fails. By
      default it fails at 100 rejects in a row, or when there are more than ten and they are over a
      tenth of the items. It also fails if every item is rejected, unless `max_rejects` is 1.0.
    """
    return holding(StreamStep, records.each(step, **keywords(locals(), each)))


@overload
def each_batch(
    step: Member[list[A], Collection[B]], size: int, /, **options: Unpack[BatchOptions[A]]
) -> StreamStep[A, Iterator[B]]: ...
@overload
def each_batch(
    step: Reader[Env, Node[list[A], Collection[B]]],
    size: int,
    /,
    **options: Unpack[BatchOptions[A]],
) -> Reader[Env, StreamStep[A, Iterator[B]]]: ...
@lifts
def each_batch(
    step: object,
    size: int,
    /,
    *,
    within: float | timedelta | None = None,
    workers: int | None = None,
    window: int | None = None,
    key: Callable[[A], Hashable] | None = None,
    ordered: bool | None = None,
    rate: float | RateLimit | None = None,
    executor: Executor | None = None,
    rejects: RejectsSink[A] | None = None,
    max_rejects: float | None = None,
    reject_on: ErrorFilter = Exception,
) -> Any:
    """Give `step` lists of up to `size` rows, and pass on its results, one for each row.

    >>> list(each_batch(lambda words: [len(word) for word in words], 2).run(["weir", "a", "dam"]))
    [4, 1, 3]

    A list is given when it is full or, with `within`, that many seconds after its first row. A call
    that fails rejects each of its rows, and a checkpoint records each row's result by itself. The
    other options are those of `each`; `workers`, `window` and `rate` count calls.
    """
    return holding(StreamStep, records.each_batch(step, size, **keywords(locals(), each_batch)))


@overload
def keep(test: type[bool], /) -> SameRows: ...  # type: ignore[overload-overlap]
@overload
def keep(test: Callable[[A], TypeIs[B]], /) -> StreamStep[A, Iterator[B]]: ...
@overload
def keep(test: Callable[[A], TypeGuard[B]], /) -> StreamStep[A, Iterator[B]]: ...
@overload
def keep(test: Callable[[A], object], /) -> StreamStep[A, Iterator[A]]: ...
@overload
def keep(test: Reader[Env, Node[A, object]], /) -> Reader[Env, StreamStep[A, Iterator[A]]]: ...
@lifts
def keep(test: object, /) -> Any:
    """Pass on the items for which `test` is true. A trace counts the others as filtered.

    >>> list(keep(str.isdigit).run(["1", "x", "2"]))
    ['1', '2']
    """
    return _step(Keep((build.step(test, "keep"),), None))


@overload
def validate(
    check: Member[A, Validated[Any, B]],
    /,
    *,
    rejects: RejectsSink[A] | None = None,
    max_rejects: float | None = None,
) -> StreamStep[A, Iterator[B]]: ...
@overload
def validate(
    check: Reader[Env, Node[A, Validated[Any, B]]],
    /,
    *,
    rejects: RejectsSink[A] | None = None,
    max_rejects: float | None = None,
) -> Reader[Env, StreamStep[A, Iterator[B]]]: ...
@lifts
def validate(
    check: object, /, *, rejects: RejectsSink | None = None, max_rejects: float | None = None
) -> Any:
    """Pass on the values that `check` finds valid.

    >>> from headrace import Validated
    >>> def number(text):
    ...     return Validated.valid(int(text)) if text.isdigit() else Validated.invalid("no number")
    >>> (validate(number) >> list).safe_run(["1", "x"])
    Failure(error=InvalidRow('no number'))

    `rejects` and `max_rejects` are as for `each`.
    """
    parts = build.step(check, "validate"), *records.rejects_parts(rejects, max_rejects)
    return holding(StreamStep, Validate(parts, None, max_rejects))


def take(count: int, /) -> SameRows:
    """Pass on the first `count` items, then close the source.

    >>> import itertools
    >>> list(take(3).run(itertools.count()))
    [0, 1, 2]
    """
    return _step(Take((), None, checks.whole("take's count", count, least=0)))  # type: ignore[no-any-return]


def prefetch(count: int, /) -> SameRows:
    """Read the steps before it on a thread or task of their own, up to `count` rows ahead.

    >>> list(prefetch(2).run(range(3)))
    [0, 1, 2]

    A dict or list row is shallow-copied, since a source may reuse it.
    """
    from headrace._streams.ahead import prefetched

    checks.whole("prefetch's count", count, least=1)
    return _ahead("prefetch", partial(prefetched, count), str(count))  # type: ignore[no-any-return]


def batch(size: int, /, *, within: float | timedelta | None = None) -> Batches:
    """Group the items into lists of `size`; the last may be shorter.

    >>> list(batch(2).run("abc"))
    [['a', 'b'], ['c']]

    With `within`, a list is also given that many seconds after its first item. The steps before it
    are then read as by `prefetch`.
    """
    checks.whole("batch's size", size, least=1)
    if within is not None:
        from headrace._streams.ahead import timed_batches

        seconds = checks.seconds("within", within, positive=True)
        settings = str(size), *records.within_option(seconds)
        return _ahead("batch", partial(timed_batches, size, seconds), *settings)  # type: ignore[no-any-return]
    plain, later = partial(_batches, size), partial(_batches_async, size)
    plan = Reshape((), None, "batch", plain, (str(size),), generate_async=later, calls_nothing=True)
    return _step(plan)  # type: ignore[no-any-return]


def _ahead(name: str, policy: Any, *settings: str) -> Any:
    from headrace._streams import ahead

    plain, later = partial(ahead.plainly, policy), partial(ahead.on_loop, policy)
    plan = Reshape((), None, name, plain, settings, generate_async=later)
    return _step(plan.__replace__(calls_nothing=True, reads_ahead=True))


def _batches(size: int, step: Reshaping, source: Any) -> Iterator[list[Any]]:
    step.expect_batches_of(size)
    rows = step.rows(source)
    while chunk := list(islice(rows, size)):
        yield chunk


async def _batches_async(size: int, step: Reshaping, source: Any) -> AsyncIterator[list[Any]]:
    step.expect_batches_of(size)
    chunk = []
    async for row in step.async_rows(source):
        chunk.append(row)
        if len(chunk) == size:
            yield chunk
            chunk = []
    if chunk:
        yield chunk


async def _flattened_async(step: Reshaping, source: Any) -> AsyncIterator[Any]:
    positions = itertools.count()
    async for item in step.async_rows(source):
        async for row in step.async_rows_inside(item, next(positions)):
            yield row


def _flattened(step: Reshaping, source: Any) -> Iterator[Any]:
    for position, item in enumerate(step.rows(source)):
        yield from step.rows_inside(item, position)


flatten: _Flatten = _step(Reshape((), None, "flatten", _flattened, generate_async=_flattened_async))
flatten.__doc__ = """Pass on the items of each item. It is a node: write `>> flatten`.

    >>> list(flatten.run([[1, 2], [], [3]]))
    [1, 2, 3]
    """


@overload
def fold(start: B, step: Callable[[B, A], B], /) -> StreamStep[A, B]: ...
@overload
def fold(step: Callable[[B, A], B], /, *, factory: Callable[[], B]) -> StreamStep[A, B]: ...
def fold(*arguments: object, factory: Callable[[], object] | None = None) -> Any:
    """Reduce the items to one value: `step(total, item)` gives the next total.

    >>> fold(0, lambda total, word: total + len(word)).run(["mill", "race"])
    8

    `start` is deep-copied for each run, so `step` may change it. For a value that cannot be
    copied, write `fold(step, factory=make_start)`.
    """
    return _step(records.fold(arguments, factory))


@overload
def fold_by(
    key: Callable[[A], K], start: B, step: Callable[[B, A], B], /
) -> StreamStep[A, dict[K, B]]: ...
@overload
def fold_by(
    key: Callable[[A], K], step: Callable[[B, A], B], /, *, factory: Callable[[], B]
) -> StreamStep[A, dict[K, B]]: ...
def fold_by(key: object, /, *arguments: object, factory: Callable[[], object] | None = None) -> Any:
    """As `fold`, but with one total for each key, in a dict in first-seen order.

    >>> fold_by(len, [], lambda words, word: [*words, word]).run(["weir", "dam", "leat"])
    {4: ['weir', 'leat'], 3: ['dam']}
    """
    return _step(records.fold(arguments, factory, key))


@overload
def join(
    left_key: Callable[[A], object],
    right_key: Callable[[B], object],
    /,
    *,
    how: Literal["inner"] = "inner",
) -> Node[tuple[Rows[A], Rows[B]], Iterator[tuple[A, B]]]: ...
@overload
def join(
    left_key: Callable[[A], object], right_key: Callable[[B], object], /, *, how: Literal["left"]
) -> Node[tuple[Rows[A], Rows[B]], Iterator[tuple[A, B | None]]]: ...
@overload
def join(
    left_key: Callable[[A], object], right_key: Callable[[B], object], /, *, how: Literal["full"]
) -> Node[tuple[Rows[A], Rows[B]], Iterator[tuple[A | None, B | None]]]: ...
def join(left_key: object, right_key: object, /, *, how: str = "inner") -> Any:
    """Take a pair of iterables, and give `(left, right)` for each two rows with equal keys.

    >>> list(join(len, abs, how="left").run((["a", "bb"], [1, -1])))
    [('a', 1), ('a', -1), ('bb', None)]

    The right side is held in memory, and the left streams past it. As in SQL, every match of a
    repeated key is kept, and a key that is or holds `None` matches nothing. A "full" join ends
    with the right rows that nothing matched, each as `(None, right)`.
    """
    if how not in ("inner", "left", "full"):
        raise ValueError(
            f"how is 'inner', 'left' or 'full', not {how!r}; for a right join, swap the sides"
        )
    keys = build.step(left_key, "join"), build.step(right_key, "join")
    joined, options = partial(_joined, how), (f"how={how!r}",) * (how != "inner")
    plan = Reshape(keys, None, "join", joined, options, takes_pair=True, drops_rows=True)
    return holding(Node, plan)


def _joined(how: str, step: Reshaping, left: Any, right: Any) -> Iterator[tuple[Any, Any]]:
    index: dict[Any, list[Any]] = {}
    for key, row in step.keyed(right, 1):
        # As in SQL, a key that is unknown, or has an unknown part, equals no other.
        if key is None or (isinstance(key, tuple) and any(part is None for part in key)):
            key = _UNKNOWN
        if key is not _UNKNOWN or how == "full":
            index.setdefault(key, []).append(row)
        else:
            step.drop()
    matched, is_tracked = set(), how == "full" or step.is_counted
    for key, row in step.keyed(left, 0):
        if matches := index.get(key):
            if is_tracked:
                matched.add(key)
            for match in matches:
                yield row, match
        elif how == "inner":
            step.drop()
        else:
            yield row, None
    for key, rows in index.items() if is_tracked else ():
        if key in matched:
            continue
        if how == "full":
            yield from ((None, row) for row in rows)
        else:
            step.drop(len(rows))


_UNKNOWN = object()
