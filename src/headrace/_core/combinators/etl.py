"""Nodes that state what a step is for."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, overload

from headrace._core.node import In, Node, Out, holding
from headrace._core.plan import build
from headrace._core.plan import records as r

if TYPE_CHECKING:
    from datetime import date
    from os import PathLike

    from typing_extensions import TypeVar

    from headrace._core.options import Eventually, Wrapped

    class _Dataclass(Protocol):
        __dataclass_fields__: ClassVar[dict[str, Any]]

    class _OptionalArgument(Protocol[In, Out]):
        def __call__(self, value: In = ..., /) -> Out: ...

    A = TypeVar("A")
    B = TypeVar("B")
    SourceIn = TypeVar("SourceIn", contravariant=True, default=object)
    SourceOut = TypeVar("SourceOut", covariant=True, default=object)
    # Bounded so that no function matches the overload for constants. If one did, mypy would
    # accept miswired functions as constants.
    Data = TypeVar("Data", bound=complex | Iterable[Any] | PathLike[str] | date | _Dataclass | None)
else:
    SourceIn, SourceOut = In, Out


class Extract(Node[SourceIn, SourceOut]):
    """A node that gets data: from a function of the input, a function of nothing, or a constant.

    >>> Extract("tea").run(), Extract(list).run(), Extract(len).run("tea")
    ('tea', [], 3)

    A constant is the same object on every run, and cannot be an iterator.
    """

    @overload
    def __init__(
        self: Extract[A | None, B], source: _OptionalArgument[A, Eventually[B]], /
    ) -> None: ...
    @overload
    def __init__(self, source: Callable[[], Eventually[SourceOut]], /) -> None: ...
    @overload
    def __init__(self, source: Wrapped[SourceIn, SourceOut], /) -> None: ...
    @overload
    def __init__(self: Extract[object, Data], source: Data, /) -> None: ...
    def __init__(self, source: object, /) -> None:
        self._hold(build.source(source), source)

    @staticmethod
    def constant(value: A, /) -> Extract[object, A]:
        """Give `value` itself, even if it is callable."""
        return holding(Extract, build.constant(value))


class Transform(Node[In, Out]):
    """A node that changes data.

    >>> @Transform
    ... def double(n):
    ...     return n * 2
    >>> double(4), (double >> double).run(4)
    (8, 16)
    """


class Load(Node[In, Out]):
    """A node that delivers data somewhere. A `read_new` takes such a function for a sink."""

    _is_load = True

    def __init__(self, fn: Wrapped[In, Out], /) -> None:
        plan = build.step(fn, "Load")
        if type(plan) is r.Call:
            plan = plan.__replace__(is_load=True)
        self._hold(plan, fn)
