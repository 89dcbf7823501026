"""What steers each type checker through `combine` and `parallel`. Only checkers import this.

X is a group's input, and A, B and so on are its members' results. A member is a `Member` or a
`Hint`, which accepts nothing more but changes what is inferred.
"""

from collections.abc import Awaitable, Callable
from typing import Any, Final, Generic, Never, Protocol, TypeAlias, overload

from typing_extensions import TypeVar

from headrace._core.options import Eventually, In, Member, Out

S = TypeVar("S")
T = TypeVar("T")
X = TypeVar("X")

# The checker that each one names takes it to be true.
MYPY: Final = False
TYPE_CHECKING_WITH_PYREFLY: Final = False

if MYPY:
    # From a member that returns a bare type variable, mypy infers `Never` for the whole group.
    # Only such a member can return `_Unmade`. As it then fits two alternatives, mypy infers nothing
    # from it: the others give X, and its result defaults to X, which is right for `identity`. Where
    # that is wrong, the last overload takes it as `Undecided`. The aliases are recursive so that
    # they stay folded, since a lambda's parameter is inferred only from a single `Callable`.
    class _Unmade(Generic[T]): ...

    Hint: TypeAlias = Callable[[S], _Unmade[T]] | _Unmade["Hint[S, T]"]
    _Bare: TypeAlias = Callable[[T], Never] | _Unmade["_Bare[T]"]
    Undecided: TypeAlias = Callable[[S], object] | _Bare[T]

    Input = TypeVar("Input", default=object)
    Unused = TypeVar("Unused", default=Never)
    A = TypeVar("A", default=X)
    B = TypeVar("B", default=X)
    C = TypeVar("C", default=X)
    D = TypeVar("D", default=X)
    E = TypeVar("E", default=X)
    F = TypeVar("F", default=X)
    G = TypeVar("G", default=X)
    H = TypeVar("H", default=X)
    J = TypeVar("J", default=X)
    L = TypeVar("L", default=X)

else:
    # ty infers the union of an awaitable and its result unless an alternative is plainly async.
    # That one takes `_Anything`, or ty would conclude that `identity` needs an awaitable input.
    class _Anything(Any): ...

    class _Async(Protocol[In, Out]):
        @overload
        def __call__(self, value: In, /) -> Eventually[Out]: ...
        @overload
        def __call__(self, value: _Anything, /) -> Awaitable[Out]: ...

    if TYPE_CHECKING_WITH_PYREFLY:  # It needs no hint, and with one would not check a lambda.
        Hint: TypeAlias = Member[S, T]
    else:
        Hint: TypeAlias = _Async[S, T]

    Undecided: TypeAlias = Member[S, T]

    Input = TypeVar("Input")
    Unused = TypeVar("Unused")
    A = TypeVar("A")
    B = TypeVar("B")
    C = TypeVar("C")
    D = TypeVar("D")
    E = TypeVar("E")
    F = TypeVar("F")
    G = TypeVar("G")
    H = TypeVar("H")
    J = TypeVar("J")
    L = TypeVar("L")
