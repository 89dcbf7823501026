"""Values, and above all pipelines, that are waiting for their configuration."""

from __future__ import annotations

from collections.abc import Callable
from functools import update_wrapper
from typing import (
    TYPE_CHECKING,
    Any,
    Generic,
    Literal,
    NoReturn,
    Protocol,
    TypeVar,
    final,
    overload,
)

from headrace._core.combinators.lifting import NodeOfReader, RequiringStep, Template, lifts
from headrace._core.node import Node, Pipeline, holding, pipeline
from headrace._core.plan import build, functions, text
from headrace._core.plan.walk import walk
from headrace._values.errors import WiringError

if TYPE_CHECKING:
    from collections.abc import Sequence
    from contextlib import AbstractAsyncContextManager, AbstractContextManager
    from datetime import timedelta
    from typing import Unpack

    from headrace._core.options import Delay, Eventually, Member, RetryOptions
    from headrace._values.errors import ErrorFilter
    from headrace._values.rate import RateLimit
    from headrace._values.retry import RetryConfig

A = TypeVar("A")
B = TypeVar("B")
R = TypeVar("R")
S = TypeVar("S")
X = TypeVar("X")
Exc = TypeVar("Exc", bound=Exception)
Env = TypeVar("Env", contravariant=True)
Out = TypeVar("Out", covariant=True)
Bound = TypeVar("Bound", covariant=True)

if TYPE_CHECKING:

    class _NarrowerReader(Protocol[Bound, Env, Out]):
        """A reader whose configuration type is a subtype of `Bound`."""

        @property
        def _config(self) -> Bound: ...
        def provide(self, config: Env, /) -> Out: ...


@final
class Reader(Generic[Env, Out]):
    """A value that is made from a configuration.

    >>> url = Reader(lambda config: config["host"]).map(lambda host: f"https://{host}")
    >>> url.provide({"host": "example.org"})
    'https://example.org'

    When the value is a node, as with `@requires`, you can use `>>`, `&` and `|` on the reader, with
    nodes or other readers. That gives a reader of the whole pipeline. So do its wrappers, such as
    `with_retry`, and `each`, `keep`, `validate`, `combine`, `parallel` and `when`. For anything
    else, reach the node with `map`.
    """

    _is_reader = True
    # For someone who has put a reader where a node is needed.
    _advice = "Call .provide(config) on it first, or use its node in reader.map(lambda node: ...)."

    if TYPE_CHECKING:

        @property
        def _config(self) -> Env: ...  # type: ignore[misc]

    def __init__(self, fn: Callable[[Env], Out], /) -> None:
        if not callable(fn):
            raise TypeError(
                f"Reader needs a function of the configuration, not {type(fn).__name__}"
            )
        # With no `_source`, `_fn(config)` gives the value. With one, `_fn(its value)` gives the
        # next reader or, if `_maps` is set, this reader's value.
        self._fn: Callable[[Any], Any] = fn
        self._maps = False
        self._source: Reader[Any, Any] | None = None
        self._made_by: tuple[Reader[Any, Any], str] | None = None  # A method's call on a reader.
        self._template: Template | None = None

    @staticmethod
    def _of(node: Node[Any, Any]) -> Reader[Any, Any]:
        """The reader that fills in the placeholders of `node`."""
        reader: Reader[Any, Any] = Reader((template := Template(node)).filled)
        reader._template = template
        return reader

    def provide(self, config: Env, /) -> Out:
        """Make the value from `config`, and return it. `run` is the same method."""
        reader: Reader[Any, Any] = self
        pending: list[Reader[Any, Any]] = []
        while True:  # Not recursive, so that any number of readers can be joined.
            while reader._source is not None:
                pending.append(reader)
                reader = reader._source
            value: Out = reader._fn(config)
            while pending and pending[-1]._maps:
                value = pending.pop()._fn(value)
            if not pending:
                return value
            reader = pending.pop()._fn(value)
            if not isinstance(reader, Reader):
                raise TypeError(f"flat_map needs a Reader, not {type(reader).__name__}: try map")

    run = provide

    def map(self, fn: Callable[[Out], B], /) -> Reader[Env, B]:
        """A reader that gives `fn(value)` in place of this one's value."""
        return self._bind(fn, (self, _call("map", fn)), maps=True)

    def flat_map(self, fn: Callable[[Out], Reader[Env, B]], /) -> Reader[Env, B]:
        """Choose the next reader from this one's value. Both get the same configuration.

        >>> from operator import itemgetter
        >>> chosen = Reader(itemgetter("use")).flat_map(lambda name: Reader(itemgetter(name)))
        >>> chosen.provide({"use": "test", "test": "localhost"})
        'localhost'
        """
        return self._bind(fn, (self, _call("flat_map", fn)), maps=False)

    def _bind(
        self, fn: Callable[[Any], Any], made_by: tuple[Reader[Any, Any], str], *, maps: bool
    ) -> Reader[Any, Any]:
        reader: Reader[Any, Any] = Reader(fn)
        reader._source, reader._made_by, reader._maps = self, made_by, maps
        return reader

    def local(self, select: Callable[[S], Env], /) -> Reader[S, Out]:
        """Fit this reader to a larger configuration, from which `select` picks its part.

        >>> Reader(str.upper).local(lambda config: config["host"]).provide({"host": "mill"})
        'MILL'
        """
        return Reader(select)._bind(self.provide, (self, _call("local", select)), maps=True)

    def using(
        self: Reader[R, Node[A, B]],
        open: Callable[[], AbstractContextManager[R] | AbstractAsyncContextManager[R]],
        /,
    ) -> Pipeline[A, B]:
        """Return the pipeline, with a resource as its configuration that each run opens and closes.

        >>> import sqlite3, contextlib
        >>> @requires
        ... def doubled(database, n):
        ...     return database.execute("SELECT 2 * ?", [n]).fetchone()[0]
        >>> doubled.using(lambda: contextlib.closing(sqlite3.connect(":memory:"))).run(21)
        42

        `open` returns a context manager, plain or async. If the run fails, the manager sees the
        error, so that it can roll back, but cannot suppress it. If the run gives a stream, the
        resource stays open until that stream is closed.
        """
        from headrace._resources.using import using

        return pipeline(using(self.provide, open, self._as_operand() + _call("using", open)))

    @overload
    def __rshift__(
        self: Reader[Env, Node[X, A]], other: Reader[Env, Node[A, B]], /
    ) -> Reader[Env, Pipeline[X, B]]: ...
    @overload
    def __rshift__(
        self: Reader[Env, Node[X, A]], other: _NarrowerReader[Env, S, Node[A, B]], /
    ) -> Reader[S, Pipeline[X, B]]: ...
    @overload
    def __rshift__(
        self: Reader[Env, Node[X, A]], other: Node[A, B], /
    ) -> Reader[Env, Pipeline[X, B]]: ...
    @overload
    def __rshift__(
        self: Reader[Env, Node[X, A]], other: Member[A, B], /
    ) -> Reader[Env, Pipeline[X, B]]: ...
    def __rshift__(self, other: object, /) -> Any:
        return _joined(self, ">>", other)

    def __rrshift__(
        self: Reader[Env, Node[X, A]], other: Member[B, X], /
    ) -> Reader[Env, Pipeline[B, A]]:
        return _joined(other, ">>", self)

    @overload
    def __and__(
        self: Reader[Env, Node[X, A]], other: Reader[Env, Node[X, B]], /
    ) -> Reader[Env, Pipeline[X, tuple[A, B]]]: ...
    @overload
    def __and__(
        self: Reader[Env, Node[X, A]], other: _NarrowerReader[Env, S, Node[X, B]], /
    ) -> Reader[S, Pipeline[X, tuple[A, B]]]: ...
    @overload
    def __and__(
        self: Reader[Env, Node[X, A]], other: Member[X, B], /
    ) -> Reader[Env, Pipeline[X, tuple[A, B]]]: ...
    def __and__(self, other: object, /) -> Any:
        return _joined(self, "&", other)

    def __rand__(
        self: Reader[Env, Node[X, A]], other: Member[X, B], /
    ) -> Reader[Env, Pipeline[X, tuple[B, A]]]:
        return _joined(other, "&", self)

    @overload
    def __or__(
        self: Reader[Env, Node[X, A]], other: Reader[Env, Node[X, B]], /
    ) -> Reader[Env, Pipeline[X, tuple[A, B]]]: ...
    @overload
    def __or__(
        self: Reader[Env, Node[X, A]], other: _NarrowerReader[Env, S, Node[X, B]], /
    ) -> Reader[S, Pipeline[X, tuple[A, B]]]: ...
    @overload
    def __or__(
        self: Reader[Env, Node[X, A]], other: Member[X, B], /
    ) -> Reader[Env, Pipeline[X, tuple[A, B]]]: ...
    def __or__(self, other: object, /) -> Any:
        return _joined(self, "|", other)

    def __ror__(
        self: Reader[Env, Node[X, A]], other: Member[X, B], /
    ) -> Reader[Env, Pipeline[X, tuple[B, A]]]:
        return _joined(other, "|", self)

    # The wrappers of a node, each of which gives a reader of the wrapped node.

    if TYPE_CHECKING:

        @overload
        def with_retry(
            self: Reader[S, Node[X, A]], config: RetryConfig, /, *, delay: Delay | None = None
        ) -> Reader[S, Node[X, A]]: ...
        @overload
        def with_retry(
            self: Reader[S, Node[X, A]],
            /,
            *,
            delay: Delay | None = None,
            **options: Unpack[RetryOptions],
        ) -> Reader[S, Node[X, A]]: ...
        def with_retry(self, *config: Any, **options: Any) -> Any: ...

        def with_timeout(
            self: Reader[S, Node[X, A]], seconds: float | timedelta, /, *, abandon: bool = True
        ) -> Reader[S, Node[X, A]]: ...

        def with_rate(
            self: Reader[S, Node[X, A]],
            limit: RateLimit | float,
            /,
            *,
            cost: Callable[[X], float] | None = None,
        ) -> Reader[S, Node[X, A]]: ...

        @overload
        def on_failure(
            self: Reader[S, Node[X, A]], handler: Member[Exception, B], /
        ) -> Reader[S, Pipeline[X, A | B]]: ...
        @overload
        def on_failure(
            self: Reader[S, Node[X, A]], handler: Member[Exc, B], /, *, on: type[Exc]
        ) -> Reader[S, Pipeline[X, A | B]]: ...
        @overload
        def on_failure(
            self: Reader[S, Node[X, A]],
            handler: Member[Exception, B] | Reader[S, Node[Exception, B]],
            /,
            *,
            on: ErrorFilter = ...,
        ) -> Reader[S, Pipeline[X, A | B]]: ...
        def on_failure(self, handler: Any, /, *, on: Any = ...) -> Any: ...

        @overload
        def or_else(
            self: Reader[S, Node[X, A]], other: Reader[S, Node[X, B]], /, *, on: ErrorFilter = ...
        ) -> Reader[S, Pipeline[X, A | B]]: ...
        @overload
        def or_else(
            self: Reader[S, Node[X, A]], other: Member[X, B], /, *, on: ErrorFilter = ...
        ) -> Reader[S, Pipeline[X, A | B]]: ...
        def or_else(self, other: Any, /, *, on: Any = ...) -> Any: ...

        def named(self: Reader[S, Node[X, A]], name: str, /) -> Reader[S, Node[X, A]]: ...

        def checkpoint(
            self: Reader[S, Node[X, A]], *, version: object = None, trust: Sequence[object] = ()
        ) -> Reader[S, Node[X, A]]: ...

        def on_loop(self: Reader[S, Node[X, A]]) -> Reader[S, Node[X, A]]: ...

    else:
        with_retry = lifts(Node.with_retry)
        with_timeout = lifts(Node.with_timeout)
        with_rate = lifts(Node.with_rate)
        on_failure = lifts(Node.on_failure)
        or_else = lifts(Node.or_else)
        named = lifts(Node.named)
        checkpoint = lifts(Node.checkpoint)
        on_loop = lifts(Node.on_loop)

        def __getattr__(self, name):
            advice = f": use .map(lambda node: node.{name}(...)), or .provide(config) first"
            is_method = hasattr(Node, name) and not name.startswith("_")
            raise AttributeError(f"a Reader has no {name!r}" + advice * is_method)

    def __bool__(self) -> NoReturn:
        raise WiringError("a Reader is neither true nor false: write & or |, not `and` or `or`")

    def __repr__(self) -> str:
        if self._made_by:
            return self._as_operand()
        if self._template and "__wrapped__" not in vars(self):
            return text.expression(self._template.node._plan)
        return f"Reader({functions.name_of(vars(self).get('__wrapped__', self._fn))})"

    def _as_operand(self) -> str:
        """As it is written beside an operator, or before a method."""
        reader, calls = self, ""
        while reader._made_by:  # Not recursive, as in `provide`.
            reader, call = reader._made_by
            calls = call + calls
        if reader._template:
            return text.operand(reader._template.node._plan) + calls
        return repr(reader) + calls

    def _functions(self) -> list[Callable[..., Any]]:
        """The functions that get the configuration, as far as can be told without running any."""
        found: list[Callable[..., Any]] = []
        pending = [self]
        while pending:
            reader = pending.pop()
            if reader._source is not None:
                pending.append(reader._source)
            elif reader._template:
                records = list(walk(reader._template.node._plan))
                found += [each.step for each in records if isinstance(each, RequiringStep)]
                pending += [each.reader for each in records if isinstance(each, NodeOfReader)]
            else:
                found.append(reader._fn)
        return found

    def __getstate__(self) -> dict[str, Any]:
        from headrace._core.plan.pickling import make_findable

        make_findable(vars(self).get("__wrapped__"))
        return vars(self)


def requires(step: Callable[[R, A], Eventually[B]], /) -> Reader[R, Node[A, B]]:
    """Make a step of a function whose first parameter is the configuration.

    >>> @requires
    ... def scale(config, n):
    ...     return n * config["factor"]
    >>> (int >> scale >> str).provide({"factor": 3}).run("14")
    '42'
    """
    least, most = functions.arity(step) or (2, 2)
    if not callable(step) or not least <= 2 <= most:
        raise WiringError(
            "@requires needs a function of two parameters, (config, value). For a source, write "
            "Reader(lambda config: Extract(...))."
        )
    reader = Reader._of(holding(Node, RequiringStep((), None, functions.name_of(step), step)))
    update_wrapper(reader, step, ("__module__", "__name__", "__doc__"), ())  # type: ignore[arg-type]
    return reader


def _call(method: str, fn: object) -> str:
    return f".{method}({functions.name_of(fn)})"


def _join(left: object, operator: Literal[">>", "&", "|"], right: object) -> Any:
    if operator == ">>":
        return pipeline(build.chain(left, right))
    return pipeline(build.group(left, operator, right))


_joined: Callable[[object, Any, object], Reader[Any, Any]] = lifts(_join)
