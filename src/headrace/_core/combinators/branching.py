"""Choosing a step by the input."""

# A reader is never also a step, which mypy cannot know.
# mypy: disable-error-code="overload-overlap"

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, NoReturn, TypeVar, overload

from headrace._core.combinators.lifting import lifts
from headrace._core.node import In, Node, Out, Pipeline, pipeline
from headrace._core.plan import build
from headrace._core.plan import records as r
from headrace._core.plan.build import is_reader
from headrace._values.errors import WiringError

if TYPE_CHECKING:
    from typing_extensions import TypeIs

    from headrace._core.combinators.groups import Configured
    from headrace._core.combinators.reader import Reader
    from headrace._core.options import Member

A = TypeVar("A")
B = TypeVar("B")
C = TypeVar("C")
Env = TypeVar("Env")
Config = TypeVar("Config", contravariant=True)


class When(Generic[In, Out]):
    """A branch that still lacks its `otherwise`, and so is not yet a node."""

    _advice = "Finish when(...) with .otherwise(step), for the inputs that pass no test."

    def __init__(self, cases: tuple[object, ...]) -> None:
        self._cases = cases

    @overload
    def when(self, test: Callable[[In], TypeIs[C]], step: Member[C, B], /) -> When[In, Out | B]: ...
    @overload
    def when(self, test: Member[In, bool], step: Member[In, B], /) -> When[In, Out | B]: ...
    @overload
    def when(
        self, test: Configured[Env, In, bool], step: Configured[Env, In, B], /
    ) -> ReaderWhen[Env, In, Out | B]: ...
    def when(self, test: object, step: object, /) -> Any:
        """Add a case, for inputs that have passed no earlier test."""
        added = (
            each if is_reader(each) else pipeline(build.step(each, "when")) for each in (test, step)
        )
        return When((*self._cases, *added))

    @overload
    def otherwise(self, step: Member[In, B], /) -> Pipeline[In, Out | B]: ...
    @overload
    def otherwise(
        self, step: Reader[Env, Node[In, B]], /
    ) -> Reader[Env, Pipeline[In, Out | B]]: ...
    def otherwise(self, step: object, /) -> Any:
        """The finished node, which gives every other input to `step`."""
        return _branch(*self._cases, step)

    def __repr__(self) -> str:
        return "<when(...), which still needs .otherwise(step)>"

    if not TYPE_CHECKING:
        # Hidden from type checkers, so that they go on refusing these uses.
        def _unfinished(self, *arguments: object) -> NoReturn:
            raise WiringError(self._advice)

        __rshift__ = __rrshift__ = __and__ = __rand__ = __or__ = __ror__ = run = _unfinished


if TYPE_CHECKING:

    class ReaderWhen(Generic[Config, In, Out]):
        """The same, once a reader is among its tests or steps."""

        def when(
            self, test: Configured[Config, In, bool], step: Configured[Config, In, B], /
        ) -> ReaderWhen[Config, In, Out | B]: ...
        def otherwise(
            self, step: Configured[Config, In, B], /
        ) -> Reader[Config, Pipeline[In, Out | B]]: ...


@lifts
def _branch(*steps: object) -> Pipeline[Any, Any]:
    return pipeline(r.Branch(tuple(build.step(step, "otherwise") for step in steps), None))


@overload
def when(test: Callable[[A], TypeIs[C]], step: Member[C, B], /) -> When[A, B]: ...
@overload
def when(test: Member[A, bool], step: Member[A, B], /) -> When[A, B]: ...
@overload
def when(
    test: Configured[Env, A, bool], step: Configured[Env, A, B], /
) -> ReaderWhen[Env, A, B]: ...
def when(test: Any, step: Any, /) -> Any:
    """Give the input to the first step whose test it passes.

    >>> sign = when(str.isdigit, int).when(str.isalpha, str.upper).otherwise(len)
    >>> sign.run("12"), sign.run("ab"), sign.run("a-b")
    (12, 'AB', 3)
    """
    return When(()).when(test, step)
