"""`Node`: operators and thin methods over a plan.

The order of overloads matters throughout: nodes, and then other callables. A method that belongs to
a layer imports it on use, so that a program loads only the layers that it needs.
"""

from __future__ import annotations

from collections.abc import (
    AsyncIterable,
    AsyncIterator,
    Awaitable,
    Callable,
    Hashable,
    Iterable,
    Iterator,
    Sequence,
)
from functools import cache, update_wrapper
from types import FunctionType, GenericAlias
from typing import TYPE_CHECKING, Any, Generic, Literal, NoReturn, Protocol, Self, TypeVar, overload

from headrace._core.plan import build, text
from headrace._core.plan import records as r
from headrace._core.plan.build import is_reader
from headrace._core.plan.functions import keywords
from headrace._values import checks
from headrace._values.errors import WiringError
from headrace._values.rate import RateLimit
from headrace._values.result import Failure, Result, Success
from headrace._values.retry import RetryConfig

if TYPE_CHECKING:
    from concurrent.futures import Executor
    from datetime import timedelta
    from os import PathLike
    from typing import SupportsAbs, TypeGuard, Unpack

    from typing_extensions import TypeIs

    from headrace._core.options import Delay, Member, RejectsSink, RetryOptions, Rows, Wrapped
    from headrace._core.runner import Runner
    from headrace._observing.observer import Observer
    from headrace._observing.trace import Trace
    from headrace._resuming.records import ResumeOptions
    from headrace._streams.open_rows import OpenRows
    from headrace._values.errors import ErrorFilter

A = TypeVar("A")
B = TypeVar("B")
C = TypeVar("C")
D = TypeVar("D")
E = TypeVar("E")
F = TypeVar("F")
G = TypeVar("G")
H = TypeVar("H")
L = TypeVar("L")
J = TypeVar("J")
X = TypeVar("X")
In = TypeVar("In", contravariant=True)
Out = TypeVar("Out", covariant=True)
Exc = TypeVar("Exc", bound=Exception)
Number = TypeVar("Number", bound="SupportsAbs[object]")
Bound = TypeVar("Bound", covariant=True)

_USUAL_RETRY = tuple(RetryConfig()._values().values())

if TYPE_CHECKING:

    class _NarrowerNode(Protocol[Bound, In, Out]):
        """A node whose input type is a subtype of `Bound`; lets `wide & narrow` check."""

        @property
        def _input(self) -> Bound: ...
        def __call__(self, value: In, /) -> Out: ...

    class _ExactNode(Protocol[A, B]):
        """Pins a node's types, which a checker would otherwise widen to fit any fake."""

        @property
        def _input(self) -> A: ...
        def _output(self, value: B, /) -> None: ...
        def __call__(self, value: A, /) -> B: ...

    class _Function(Protocol[In, Out]):
        """As `Callable`, but mypy settles its types before it looks at the next argument."""

        @property
        def __code__(self) -> object: ...
        def __call__(self, value: In, /) -> Out: ...

    class _Sink(Protocol[In, Out]):
        """A `Load` of rows, which may also follow a node that gives an async iterator."""

        @property
        def _is_load(self) -> bool: ...
        def __call__(self, rows: Iterable[In], /) -> Out: ...

    class Batches(Protocol):
        """The node that `batch` gives, whatever the row type is."""

        @property
        def _is_batch(self) -> bool: ...  # Or ty would take `take(n)` for one.
        def __call__(self, rows: Rows[A], /) -> Iterator[list[A]]: ...
        def run(self, rows: Rows[A], /) -> Iterator[list[A]]: ...
        def __rshift__(
            self, other: Callable[[Iterator[list[A]]], B], /
        ) -> Pipeline[Iterable[A], B]: ...


class Node(build.Planned, Generic[In, Out]):
    """A step, or a whole pipeline, from `In` to `Out`. It is immutable, and runs only when asked.

    >>> words = Node(str.split)
    >>> stats = words >> (Node(len) & max)
    >>> stats
    split >> (len & max)
    >>> stats.run("the water wheel")
    (3, 'wheel')

    `a >> b` connects, `a & b` gives both the same input in turn, and `a | b` does so at the same
    time. `>>` binds tighter than `&`, and `&` tighter than `|`.
    """

    __slots__ = ("_made_runner", "_run")  # A slot is the quickest to read.
    _made_runner: Runner | None
    _run: Callable[[Any], Any] | None  # How it runs from its second run on.

    if TYPE_CHECKING:

        @property
        def _input(self) -> In: ...  # type: ignore[misc]
        def _output(self, value: Out, /) -> None: ...  # type: ignore[misc]

    else:
        # Unlike Generic's, it accepts `Extract[None]`, whose second parameter has a default.
        __class_getitem__ = classmethod(GenericAlias)

    def __init__(self, fn: Wrapped[In, Out], /) -> None:
        self._hold(build.step(fn, type(self).__name__), fn)

    def _hold(self, plan: r.Plan, fn: object = None) -> None:
        if isinstance(fn, FunctionType):
            update_wrapper(self, fn, ("__module__", "__name__", "__doc__"), ())
        self._plan, self._made_runner, self._run = plan, None, None

    def _with(self, plan: r.Plan) -> Self:
        node = holding(type(self), plan)
        if len(own := vars(self)) > 1:
            vars(node).update(own, _plan=plan)
        return node

    # Running

    @property
    def _runner(self) -> Runner:
        if self._made_runner is None:
            self._made_runner = _runner_class()(self._plan)
        return self._made_runner

    def _choose_run(self) -> Callable[[Any], Any]:
        if not (runner := self._runner).has_run:
            return runner.run
        self._run = runner.for_later_runs()
        return self._run

    @overload
    def run(self: Node[None, A], /) -> A: ...
    @overload
    def run(self, value: In, /) -> Out: ...
    def run(self, value: Any = None, /) -> Any:
        """Run the pipeline on `value`, and return its result.

        >>> (Node(str.split) >> len).run("mill race")
        2

        Leave `value` out if the first step needs no input. A step's exception is raised as itself,
        with a note that names the step.
        """
        return (self._run or self._choose_run())(value)

    @overload
    def unsafe_run(self: Node[None, A], /) -> A: ...
    @overload
    def unsafe_run(self, value: In, /) -> Out: ...
    def unsafe_run(self, value: Any = None, /) -> Any:
        """The same as `run`."""
        return self.run(value)

    # One signature, since overloads would stop a node from passing as a `Callable`.
    if TYPE_CHECKING:

        def __call__(self, value: In, /) -> Out: ...

    else:

        def __call__(self, value=None, /):
            """The same as `run`."""
            if isinstance(value, Node) and value._plan.wires:
                raise WiringError("a wire has no value yet: write `wire >> step`, not `step(wire)`")
            return self.run(value)

    @overload
    def safe_run(self: Node[None, A], /) -> Result[A]: ...
    @overload
    def safe_run(self, value: In, /) -> Result[Out]: ...
    def safe_run(self, value: Any = None, /) -> Any:
        """Run, and return `Success(result)`, or `Failure(error)` if a step raises an `Exception`.

        >>> Node(int).safe_run("7")
        Success(value=7)
        """
        try:
            return Success(self.run(value))
        except Exception as error:
            return Failure(error)

    @overload
    async def run_async(self: Node[None, A], /) -> A: ...
    @overload
    async def run_async(self, value: In, /) -> Out: ...
    async def run_async(self, value: Any = None, /) -> Any:
        """Run the pipeline from async code, without blocking the event loop.

        >>> import asyncio
        >>> asyncio.run(Node(len).run_async("tea"))
        3

        Async steps are awaited on your loop. Plain steps run on a thread, unless marked `on_loop`.
        """
        return await self._runner.run_async(value)

    @overload
    async def safe_run_async(self: Node[None, A], /) -> Result[A]: ...
    @overload
    async def safe_run_async(self, value: In, /) -> Result[Out]: ...
    async def safe_run_async(self, value: Any = None, /) -> Any:
        """`safe_run` for async code."""
        try:
            return Success(await self.run_async(value))
        except Exception as error:
            return Failure(error)

    def on_loop(self) -> Self:
        """Have `run_async` call this node's plain steps on the event loop, and not on a thread.

        >>> import asyncio
        >>> where = Node(lambda _: asyncio.get_running_loop().is_running())
        >>> asyncio.run(where.on_loop().run_async())
        True

        Use it for a step that is too quick to be worth a thread, that calls asyncio, or that uses a
        connection opened on the loop's thread. While such a step runs, nothing else on the loop
        does, and no timeout can end it.
        """
        return self._with(r.OnLoop((self._plan,), None))

    @overload
    def stream(self: Node[None, Rows[A]], /) -> OpenRows[A]: ...
    @overload
    def stream(self: Node[X, Rows[A]], value: X, /) -> OpenRows[A]: ...
    def stream(self, value: Any = None, /) -> Any:
        """Run, and give the rows to a `with` or `async with` block, which reads them itself.

        >>> from headrace import each
        >>> with each(int).stream(["1", "2", "x"]) as numbers:
        ...     next(numbers)
        1

        Leaving the block closes the source, whether or not every row was read.
        """
        from headrace._streams.open_rows import OpenRows

        return OpenRows(self._runner.site, value)

    # Joining

    @overload
    def __rshift__(self, other: Node[Out, B], /) -> Pipeline[In, B]: ...  # type: ignore[overload-overlap]
    @overload
    def __rshift__(  # type: ignore[overload-overlap]
        self: Node[X, AsyncIterable[A]], other: StreamStep[A, B], /
    ) -> Pipeline[X, B]: ...
    # Left to themselves, pyright loses the type of the items in `>> list`, and ty in `>> batch(n)`.
    @overload
    def __rshift__(self: Node[X, Rows[A]], other: Batches, /) -> Pipeline[X, Iterator[list[A]]]: ...
    @overload
    def __rshift__(self: Node[X, Rows[A]], other: type[list[Any]], /) -> Pipeline[X, list[A]]: ...
    @overload
    def __rshift__(self, other: Member[Out, B], /) -> Pipeline[In, B]: ...
    @overload
    def __rshift__(  # type: ignore[overload-overlap]
        self: Node[X, AsyncIterator[A]], other: _Sink[A, B], /
    ) -> Pipeline[X, B]: ...
    # An async step may read the stream before it with `async for`.
    @overload
    def __rshift__(  # type: ignore[overload-overlap]
        self: Node[X, Iterator[A]], other: Member[AsyncIterator[A], B], /
    ) -> Pipeline[X, B]: ...
    # For `sum`, whose overloads mypy cannot match with `Member`.
    @overload
    def __rshift__(self, other: Callable[[Out], Number], /) -> Pipeline[In, Number]: ...  # type: ignore[overload-cannot-match]
    def __rshift__(self, other: object, /) -> Any:
        """Connect: this node's result is the input of `other`."""
        return NotImplemented if is_reader(other) else pipeline(build.chain(self, other))

    def __rrshift__(self, other: Member[A, In], /) -> Pipeline[A, Out]:
        return pipeline(build.chain(other, self))

    @overload
    def __and__(self, other: Node[In, B], /) -> Pipeline[In, tuple[Out, B]]: ...
    @overload
    def __and__(self, other: _NarrowerNode[In, X, B], /) -> Pipeline[X, tuple[Out, B]]: ...
    @overload
    def __and__(self, other: Member[In, B], /) -> Pipeline[In, tuple[Out, B]]: ...
    @overload
    def __and__(self: Node[object, A], other: Member[X, B], /) -> Pipeline[X, tuple[A, B]]: ...
    def __and__(self, other: object, /) -> Any:
        """Combine: give both the same input, one after the other, for a pair of results."""
        return NotImplemented if is_reader(other) else pipeline(build.group(self, "&", other))

    def __rand__(self, other: Member[In, A], /) -> Pipeline[In, tuple[A, Out]]:
        return pipeline(build.group(other, "&", self))

    @overload
    def __or__(self, other: Node[In, B], /) -> Pipeline[In, tuple[Out, B]]: ...
    @overload
    def __or__(self, other: _NarrowerNode[In, X, B], /) -> Pipeline[X, tuple[Out, B]]: ...
    @overload
    def __or__(self, other: Member[In, B], /) -> Pipeline[In, tuple[Out, B]]: ...
    @overload
    def __or__(self: Node[object, A], other: Member[X, B], /) -> Pipeline[X, tuple[A, B]]: ...
    def __or__(self, other: object, /) -> Any:
        """Parallel: as `&`, but at the same time, on threads."""
        return NotImplemented if is_reader(other) else pipeline(build.group(self, "|", other))

    def __ror__(self, other: Member[In, A], /) -> Pipeline[In, tuple[A, Out]]:
        return pipeline(build.group(other, "|", self))

    @overload
    def zip(  # type: ignore[overload-overlap]
        self: Node[
            X,
            tuple[
                tuple[tuple[tuple[tuple[tuple[tuple[tuple[tuple[A, B], C], D], E], F], G], H], L], J
            ],
        ],
        width: Literal[10] = ...,
        /,
    ) -> Pipeline[X, tuple[A, B, C, D, E, F, G, H, L, J]]: ...
    @overload
    def zip(  # type: ignore[overload-overlap]
        self: Node[
            X, tuple[tuple[tuple[tuple[tuple[tuple[tuple[tuple[A, B], C], D], E], F], G], H], L]
        ],
        width: Literal[9] = ...,
        /,
    ) -> Pipeline[X, tuple[A, B, C, D, E, F, G, H, L]]: ...
    @overload
    def zip(  # type: ignore[overload-overlap]
        self: Node[X, tuple[tuple[tuple[tuple[tuple[tuple[tuple[A, B], C], D], E], F], G], H]],
        width: Literal[8] = ...,
        /,
    ) -> Pipeline[X, tuple[A, B, C, D, E, F, G, H]]: ...
    @overload
    def zip(  # type: ignore[overload-overlap]
        self: Node[X, tuple[tuple[tuple[tuple[tuple[tuple[A, B], C], D], E], F], G]],
        width: Literal[7] = ...,
        /,
    ) -> Pipeline[X, tuple[A, B, C, D, E, F, G]]: ...
    @overload
    def zip(  # type: ignore[overload-overlap]
        self: Node[X, tuple[tuple[tuple[tuple[tuple[A, B], C], D], E], F]],
        width: Literal[6] = ...,
        /,
    ) -> Pipeline[X, tuple[A, B, C, D, E, F]]: ...
    @overload
    def zip(  # type: ignore[overload-overlap]
        self: Node[X, tuple[tuple[tuple[tuple[A, B], C], D], E]], width: Literal[5] = ..., /
    ) -> Pipeline[X, tuple[A, B, C, D, E]]: ...
    @overload
    def zip(  # type: ignore[overload-overlap]
        self: Node[X, tuple[tuple[tuple[A, B], C], D]], width: Literal[4] = ..., /
    ) -> Pipeline[X, tuple[A, B, C, D]]: ...
    @overload
    def zip(  # type: ignore[overload-overlap]
        self: Node[X, tuple[tuple[A, B], C]], width: Literal[3] = ..., /
    ) -> Pipeline[X, tuple[A, B, C]]: ...
    @overload
    def zip(self: Node[X, tuple[A, B]], width: Literal[2] = ..., /) -> Pipeline[X, tuple[A, B]]: ...
    def zip(self, width: int | None = None, /) -> Any:
        """Turn the `((a, b), c)` of `a & b & c` into `(a, b, c)`.

        >>> (Node(min) & max & len).zip().run([3, 1, 2])
        (1, 3, 3)

        A tuple that a member returns is left whole. But if the first member returns a pair, a type
        checker mistakes it for two members: then pass the real number of members, as in `zip(3)`.
        """
        return pipeline(build.unnest(self._plan, width))

    @overload
    def map(self, fn: Node[Out, B], /) -> Pipeline[In, B]: ...  # type: ignore[overload-overlap]
    @overload
    def map(self, fn: Member[Out, B], /) -> Pipeline[In, B]: ...
    @overload
    def map(self, fn: Callable[[Out], Number], /) -> Pipeline[In, Number]: ...  # type: ignore[overload-cannot-match]
    def map(self, fn: object, /) -> Any:
        """The same as `>> fn`, but every type checker infers a lambda's parameter here."""
        return pipeline(build.chain(self, fn, "map"))

    def flat_map(self, fn: Callable[[Out], Node[In, B]], /) -> Pipeline[In, B]:
        """Pick the next node from this one's result, and run it on the original input.

        >>> Node(len).flat_map(lambda n: Node(lambda text: text * n)).run("ab")
        'abab'
        """
        return pipeline(r.Bind((self._plan, build.step(fn, "flat_map")), None))

    @overload
    def then(self, other: Node[In, B], /) -> Pipeline[In, B]: ...
    @overload
    def then(self, other: _NarrowerNode[In, X, B], /) -> Pipeline[X, B]: ...
    @overload
    def then(self, other: Member[In, B], /) -> Pipeline[In, B]: ...
    def then(self, other: object, /) -> Any:
        """Run this node for its effect, then run `other` on the same input for the result.

        >>> Node(print).then(len).run("tea")
        tea
        3
        """
        return pipeline(build.group(self, "then", other))

    def tap(self, effect: Callable[[Out], object], /) -> Pipeline[In, Out]:
        """Call `effect` with this node's result, and pass that result on unchanged.

        >>> (Node(str.split).tap(print) >> len).run("mill race")
        ['mill', 'race']
        2
        """
        return pipeline(r.Chain((self._plan, r.Tap((build.step(effect, "tap"),), None)), None))

    def named(self, name: str, /) -> Self:
        """Give this node the name that errors, traces, diagrams and `replace` will use.

        >>> Node(lambda text: text[0]).named("initial") >> str.upper
        initial >> upper
        """
        return self._with(build.named(self._plan, name))

    # Streams

    def each(
        self: Node[X, Rows[A]],
        step: Member[A, B],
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
    ) -> Pipeline[X, Iterator[B]]:
        """The same as `>> each(step, ...)`, but a lambda's parameter is inferred."""
        options = keywords(locals(), Node.each)
        from headrace._streams.records import each

        return pipeline(r.Chain((self._plan, each(step, **options)), None))

    @overload
    def keep(
        self: Node[X, Rows[A]], test: Callable[[A], TypeIs[B]], /
    ) -> Pipeline[X, Iterator[B]]: ...
    @overload
    def keep(
        self: Node[X, Rows[A]], test: Callable[[A], TypeGuard[B]], /
    ) -> Pipeline[X, Iterator[B]]: ...
    @overload
    def keep(
        self: Node[X, Rows[A]], test: Callable[[A], object], /
    ) -> Pipeline[X, Iterator[A]]: ...
    def keep(self, test: Any, /) -> Any:
        """The same as `>> keep(test)`, but a lambda's parameter is inferred."""
        from headrace._streams.steps import keep

        return pipeline(build.chain(self, keep(test)))

    @overload
    def fold(self: Node[X, Rows[A]], start: B, step: Callable[[B, A], B], /) -> Pipeline[X, B]: ...
    @overload
    def fold(
        self: Node[X, Rows[A]], step: Callable[[B, A], B], /, *, factory: Callable[[], B]
    ) -> Pipeline[X, B]: ...
    def fold(self, *arguments: object, factory: Callable[[], object] | None = None) -> Any:
        """The same as `>> fold(start, step)`, but a lambda's parameters are inferred."""
        from headrace._streams.records import fold

        return pipeline(r.Chain((self._plan, fold(arguments, factory)), None))

    # Failure

    @overload
    def with_retry(self, config: RetryConfig, /, *, delay: Delay | None = None) -> Self: ...
    @overload
    def with_retry(
        self, /, *, delay: Delay | None = None, **options: Unpack[RetryOptions]
    ) -> Self: ...
    def with_retry(
        self,
        config: RetryConfig | None = None,
        /,
        *,
        max_attempts: int | None = 3,
        initial_delay: float | timedelta = 0.1,
        backoff_factor: float = 2.0,
        max_delay: float | timedelta | None = None,
        jitter: float = 0.0,
        on: ErrorFilter = Exception,
        delay: Delay | None = None,
    ) -> Self:
        """Run this node again when it fails. Takes a `RetryConfig`, or its fields as keywords.

        >>> answers = ["busy", "busy", "42"]
        >>> Node(lambda _: int(answers.pop(0))).with_retry(initial_delay=0.001).run()
        42

        If every attempt fails, the last error is raised. Each attempt repeats the node's own side
        effects. A node that gives a stream is retried only until its first row is out: to retry
        after a later failure, put `with_retry` on the whole flow, from source to sink.

        If the error has a `retry_after`, the wait is at least that long. To choose each wait
        yourself, pass `delay(error, attempt)`, which returns the seconds, or `None` for the usual.
        """
        if delay is not None and not callable(delay):
            raise TypeError("delay= takes a function; for a number of seconds, use initial_delay=")
        options = max_attempts, initial_delay, backoff_factor, max_delay, jitter, on
        if config is None:
            config = RetryConfig(*options)
        elif options != _USUAL_RETRY or not isinstance(config, RetryConfig):
            raise TypeError("with_retry takes a RetryConfig, or keywords such as max_attempts=5")
        return self._with(r.Retry((self._plan,), None, config, delay))

    @overload
    def on_failure(self, handler: Member[Exception, B], /) -> Pipeline[In, Out | B]: ...
    @overload
    def on_failure(self, handler: Member[Exc, B], /, *, on: type[Exc]) -> Pipeline[In, Out | B]: ...
    @overload
    def on_failure(
        self,
        handler: Member[Exception, B],
        /,
        *,
        on: tuple[type[Exception], ...] | Callable[[Exception], bool],
    ) -> Pipeline[In, Out | B]: ...
    def on_failure(self, handler: object, /, *, on: ErrorFilter = Exception) -> Any:
        """Answer with `handler(error)` when this node raises `on`: types, or a predicate.

        >>> parse = Node(float).on_failure(lambda error: 0.0, on=ValueError)
        >>> parse.run("2.5"), parse.run("n/a")
        (2.5, 0.0)

        Other exceptions propagate, as does anything that `handler` raises.
        """
        checks.error_filter(on)
        return pipeline(r.Recover((self._plan, build.step(handler, "on_failure")), None, on))

    @overload
    def or_else(self, other: Node[In, B], /, *, on: ErrorFilter = ...) -> Pipeline[In, Out | B]: ...
    @overload
    def or_else(
        self, other: _NarrowerNode[In, X, B], /, *, on: ErrorFilter = ...
    ) -> Pipeline[X, Out | B]: ...
    @overload
    def or_else(
        self, other: Member[In, B], /, *, on: ErrorFilter = ...
    ) -> Pipeline[In, Out | B]: ...
    def or_else(self, other: object, /, *, on: ErrorFilter = Exception) -> Any:
        """Run `other` on the same input when this node raises `on`: types, or a predicate.

        >>> Node(int).or_else(float, on=ValueError).run("2.5")
        2.5
        """
        checks.error_filter(on)
        return pipeline(r.OrElse((self._plan, build.step(other, "or_else")), None, on))

    def with_rate(
        self, limit: RateLimit | float, /, *, cost: Callable[[In], float] | None = None
    ) -> Self:
        """Start this node at most `limit` times a second, by waiting before each run.

        >>> Node(str.upper).with_rate(100).run("tea")
        'TEA'

        Retries inside it count as starts too. To share one limit between nodes, pass a `RateLimit`.
        With `cost`, a run counts as `cost(input)` starts, as for a limit on tokens.
        """
        build.check_plain_function(cost, "cost=")
        limit = limit if isinstance(limit, RateLimit) else RateLimit(limit)
        return self._with(r.Limited((self._plan,), None, limit, cost))

    def with_timeout(self, seconds: float | timedelta, /, *, abandon: bool = True) -> Self:
        """Raise `StepTimeout`, a `TimeoutError`, if this node takes longer than `seconds`.

        >>> import time
        >>> Node(time.sleep).with_timeout(0.01).on_failure(lambda error: "too slow").run(0.2)
        'too slow'

        The node runs on another thread. A call that is running cannot be killed, so it carries on
        there. But no further step starts, nothing is published, and the program is free to exit.

        With `abandon=False` it stays on the caller's thread, and so in that thread's transaction.
        A call that is running is then waited for, and the timeout is raised after it.
        """
        limit = checks.seconds("a timeout", seconds, positive=True)
        return self._with(r.Timeout((self._plan,), None, limit, abandon))

    def atomic(self) -> Self:
        """Hold back the output of every sink in this node, and publish it only if all succeeds.

        >>> from headrace.testing import MemorySink
        >>> out = MemorySink()
        >>> (out & max).atomic().safe_run([1, "two"]).error.__class__, out.rows
        (<class 'TypeError'>, [])

        Since the output cannot be seen until then, a step connected after a sink is refused inside
        the node. Connect it after `atomic()`.
        """
        from headrace._publishing.atomic import atomic

        return self._with(atomic(self._plan))

    # Resuming

    def checkpoint(self, *, version: object = None, trust: Sequence[object] = ()) -> Self:
        """Inside `resumable`, keep this node's results, so that a rerun does not repeat the work.

        `version` stands for what lies outside the program, such as the model behind a client.
        `trust` lists the objects, or their classes, that are not to be compared between runs.
        Outside `resumable`, a checkpoint does nothing.
        """
        from headrace._resuming import records as resuming

        return self._with(resuming.checkpoint(self._plan, version, trust))

    def resumable(self, journal: str | PathLike[str], /, **options: Unpack[ResumeOptions]) -> Self:
        """Record the checkpoints' results in the file `journal`, and reuse them after a failure.

        Sinks inside publish together, as in `atomic`, and the journal is then deleted. One that is
        older than `max_age`, or whose step has changed, is refused unless `if_stale` is "redo" or
        `accept` holds the token that the refusal gave. With `keep=True` it outlasts a success too,
        and the next run reuses it.
        """
        from headrace._resuming import records as resuming

        return self._with(resuming.resumable(self._plan, journal, **options))

    # Seeing and testing

    @overload
    def trace(self: Node[None, A], /) -> Trace[A]: ...
    @overload
    def trace(self, value: In, /) -> Trace[Out]: ...
    def trace(self, value: Any = None, /) -> Any:
        """Run, and give the result with each step's status, time and row counts.

        >>> trace = (Node(str.split) >> len).trace("mill race")
        >>> trace.result, trace["split"].status
        (Success(value=2), 'ok')

        If a step fails, nothing is raised: the trace's `result` is then a `Failure`.
        """
        from headrace._observing.trace import Recorder

        recorder = Recorder()
        return recorder.trace(self.observed(recorder).safe_run(value))

    @overload
    async def trace_async(self: Node[None, A], /) -> Trace[A]: ...
    @overload
    async def trace_async(self, value: In, /) -> Trace[Out]: ...
    async def trace_async(self, value: Any = None, /) -> Any:
        """`trace` for async code."""
        from headrace._observing.trace import Recorder

        recorder = Recorder()
        return recorder.trace(await self.observed(recorder).safe_run_async(value))

    def observed(self, *observers: Observer) -> Self:
        """Have this node report its steps to observers, such as `Progress()`, as it runs."""
        from headrace._observing.observed import observed

        return self._with(observed(self._plan, observers))

    def step(self, name: str | Callable[..., object], /) -> Node[Any, Any]:
        """Take out the step of this name or function, as a node that you can run by itself.

        >>> (Node(str.split) >> len).step("split").run("mill race")
        ['mill', 'race']
        """
        from headrace import _excerpts as excerpts

        return holding(Node, excerpts.step(self._plan, name))

    def until(self, name: str | Callable[..., object], /) -> Pipeline[In, Any]:
        """Cut the pipeline short after the step of this name or function, to see what it gives.

        >>> (Node(str.strip) >> str.split >> len).until("split")
        strip >> split

        If the step is in a group, the group's other members are left out. So are any timeouts and
        fallbacks around the step.
        """
        from headrace import _excerpts as excerpts

        return pipeline(excerpts.until(self._plan, name))

    @overload
    def head(self: Node[None, Rows[A]], count: int = ..., /) -> list[A]: ...
    @overload
    def head(self: Node[X, Rows[A]], count: int, value: X, /) -> list[A]: ...
    def head(self, count: int = 5, value: Any = None, /) -> Any:
        """Run for the first `count` rows only, and close the source. Nothing is published.

        >>> Node(range).head(3, 10**9)
        [0, 1, 2]

        Results that a journal holds are used, and the journal stays as it is.
        """
        from headrace import _excerpts as excerpts

        return excerpts.head(self._plan, count, lambda plan: pipeline(plan).run(value))

    def to_mermaid(self) -> str:
        """A Mermaid flowchart of this pipeline."""
        from headrace._observing import diagram

        return diagram.mermaid(diagram.unrun(self._plan))

    def to_dot(self) -> str:
        """A Graphviz graph of this pipeline."""
        from headrace._observing import diagram

        return diagram.dot(diagram.unrun(self._plan))

    def _repr_html_(self) -> str:
        from headrace._observing import diagram, html

        return html.boxes(diagram.unrun(self._plan))

    @overload
    def replace(self, step: _ExactNode[A, B], fake: Member[A, B], /) -> Self: ...
    @overload
    def replace(self, step: _ExactNode[object, B], fake: Callable[[], B], /) -> Self: ...
    @overload
    def replace(self, step: _Function[A, Awaitable[B]], fake: Callable[[A], B], /) -> Self: ...
    @overload
    def replace(self, step: _Function[A, B], fake: Member[A, B], /) -> Self: ...
    @overload
    def replace(self, step: str, fake: Callable[..., object], /) -> Self: ...
    def replace(self, step: object, fake: object, /) -> Self:
        """Return a copy of the pipeline that runs `fake` in place of `step`, wherever it occurs.

        >>> (Node(input) >> int).replace("input", lambda prompt: "7").run("How many? ")
        7

        `step` is a node, a function or a name. If nothing matches, `LookupError` is raised. Nodes
        that `flat_map` makes during a run cannot be replaced.
        """
        from headrace._core.plan.replace import replace

        return self._with(replace(self._plan, step, fake))

    def __repr__(self) -> str:
        written = text.expression(self._plan)
        is_function = isinstance(self._plan, r.Call) and written == self._plan.name
        return f"{type(self).__name__}({written})" if is_function else written

    def __bool__(self) -> NoReturn:
        raise WiringError(
            "a node is neither true nor false. Write `a & b` for `a and b`, `a | b` to run both at "
            "once, `a.or_else(b)` for a fallback, or `node is not None`."
        )

    def __reduce__(self) -> tuple[Any, ...]:
        from headrace._core.plan.pickling import pack

        return _unpickle, (type(self), pack(self._plan))

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self


class Pipeline(Node[In, Out]):
    """What joining nodes gives. It can also wrap a function, or decorate one."""


class StreamStep(Node[Iterable[In], Out]):
    """A step over any iterable, which may also follow a node that gives an async iterable."""

    if TYPE_CHECKING:

        def __rrshift__(self, other: Member[A, Rows[In]], /) -> Pipeline[A, Out]: ...


N = TypeVar("N", bound=Node[Any, Any])


@cache
def _runner_class() -> type[Runner]:
    from headrace._core.runner import Runner  # Only now, to keep `import headrace` quick.

    return Runner


def holding(kind: type[N], plan: r.Plan) -> N:
    node = object.__new__(kind)
    node._plan, node._made_runner, node._run = plan, None, None
    return node


def pipeline(plan: r.Plan) -> Pipeline[Any, Any]:
    return holding(Pipeline, plan)


def _unpickle(kind: type[N], packed: Any) -> N:
    from headrace._core.plan.pickling import unpack

    return holding(kind, unpack(packed))
