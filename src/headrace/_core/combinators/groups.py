"""Flat groups, and the way to take their tuples apart."""

# A reader is never also a step, which mypy cannot know.
# mypy: disable-error-code="overload-overlap"

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, TypeVarTuple, overload

from headrace._core.combinators.lifting import lifts
from headrace._core.node import Node, Pipeline, holding, pipeline
from headrace._core.plan import build
from headrace._core.plan import records as r
from headrace._values.errors import WiringError

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from headrace._core.combinators.group_types import (
        A,
        B,
        C,
        D,
        E,
        F,
        G,
        H,
        Hint,
        Input,
        J,
        L,
        S,
        T,
        Undecided,
        Unused,
        X,
    )
    from headrace._core.combinators.reader import Reader
    from headrace._core.options import Eventually, Member

    # Not beside `Hint`, where pyright would see both of its definitions.
    Grouped: TypeAlias = Member[S, T] | Hint[S, T]
    Env = TypeVar("Env")
    Configured: TypeAlias = Reader[Env, Node[S, T]] | Member[S, T]

Ts = TypeVarTuple("Ts")


@overload
def combine(a: Grouped[X, A], b: Grouped[X, B], /) -> Pipeline[X, tuple[A, B]]: ...
@overload
def combine(
    a: Grouped[X, A], b: Grouped[X, B], c: Grouped[X, C], /
) -> Pipeline[X, tuple[A, B, C]]: ...
@overload
def combine(
    a: Grouped[X, A], b: Grouped[X, B], c: Grouped[X, C], d: Grouped[X, D], /
) -> Pipeline[X, tuple[A, B, C, D]]: ...
@overload
def combine(
    a: Grouped[X, A], b: Grouped[X, B], c: Grouped[X, C], d: Grouped[X, D], e: Grouped[X, E], /
) -> Pipeline[X, tuple[A, B, C, D, E]]: ...
@overload
def combine(
    a: Grouped[X, A],
    b: Grouped[X, B],
    c: Grouped[X, C],
    d: Grouped[X, D],
    e: Grouped[X, E],
    f: Grouped[X, F],
    /,
) -> Pipeline[X, tuple[A, B, C, D, E, F]]: ...
@overload
def combine(
    a: Grouped[X, A],
    b: Grouped[X, B],
    c: Grouped[X, C],
    d: Grouped[X, D],
    e: Grouped[X, E],
    f: Grouped[X, F],
    g: Grouped[X, G],
    /,
) -> Pipeline[X, tuple[A, B, C, D, E, F, G]]: ...
@overload
def combine(
    a: Grouped[X, A],
    b: Grouped[X, B],
    c: Grouped[X, C],
    d: Grouped[X, D],
    e: Grouped[X, E],
    f: Grouped[X, F],
    g: Grouped[X, G],
    h: Grouped[X, H],
    /,
) -> Pipeline[X, tuple[A, B, C, D, E, F, G, H]]: ...
@overload
def combine(
    a: Grouped[X, A],
    b: Grouped[X, B],
    c: Grouped[X, C],
    d: Grouped[X, D],
    e: Grouped[X, E],
    f: Grouped[X, F],
    g: Grouped[X, G],
    h: Grouped[X, H],
    k: Grouped[X, L],
    /,
) -> Pipeline[X, tuple[A, B, C, D, E, F, G, H, L]]: ...
@overload
def combine(
    a: Grouped[X, A],
    b: Grouped[X, B],
    c: Grouped[X, C],
    d: Grouped[X, D],
    e: Grouped[X, E],
    f: Grouped[X, F],
    g: Grouped[X, G],
    h: Grouped[X, H],
    k: Grouped[X, L],
    j: Grouped[X, J],
    /,
) -> Pipeline[X, tuple[A, B, C, D, E, F, G, H, L, J]]: ...
@overload
def combine(*steps: Grouped[X, A]) -> Pipeline[X, tuple[A, ...]]: ...
@overload
def combine(*steps: Undecided[Input, Unused]) -> Pipeline[Input, tuple[object, ...]]: ...
@overload
def combine(
    a: Configured[Env, X, A], b: Configured[Env, X, B], /
) -> Reader[Env, Pipeline[X, tuple[A, B]]]: ...
@overload
def combine(
    a: Configured[Env, X, A], b: Configured[Env, X, B], c: Configured[Env, X, C], /
) -> Reader[Env, Pipeline[X, tuple[A, B, C]]]: ...
@overload
def combine(
    a: Configured[Env, X, A],
    b: Configured[Env, X, B],
    c: Configured[Env, X, C],
    d: Configured[Env, X, D],
    /,
) -> Reader[Env, Pipeline[X, tuple[A, B, C, D]]]: ...
@overload
def combine(
    a: Configured[Env, X, A],
    b: Configured[Env, X, B],
    c: Configured[Env, X, C],
    d: Configured[Env, X, D],
    e: Configured[Env, X, E],
    /,
) -> Reader[Env, Pipeline[X, tuple[A, B, C, D, E]]]: ...
@overload
def combine(
    a: Configured[Env, X, A],
    b: Configured[Env, X, B],
    c: Configured[Env, X, C],
    d: Configured[Env, X, D],
    e: Configured[Env, X, E],
    f: Configured[Env, X, F],
    /,
) -> Reader[Env, Pipeline[X, tuple[A, B, C, D, E, F]]]: ...
@overload
def combine(*steps: Reader[Env, Node[X, A]]) -> Reader[Env, Pipeline[X, tuple[A, ...]]]: ...
@lifts
def combine(*steps: object) -> Any:
    """Give every step the same input, in order, for a flat tuple of their results.

    >>> combine(min, max, len).run([3, 1, 2])
    (1, 3, 3)
    """
    return pipeline(r.Group(members(steps, "combine"), None, "&", True))


@overload
def parallel(
    a: Grouped[X, A],
    b: Grouped[X, B],
    /,
    *,
    executor: Executor | None = None,
    fail_fast: bool = False,
) -> Pipeline[X, tuple[A, B]]: ...
@overload
def parallel(
    a: Grouped[X, A],
    b: Grouped[X, B],
    c: Grouped[X, C],
    /,
    *,
    executor: Executor | None = None,
    fail_fast: bool = False,
) -> Pipeline[X, tuple[A, B, C]]: ...
@overload
def parallel(
    a: Grouped[X, A],
    b: Grouped[X, B],
    c: Grouped[X, C],
    d: Grouped[X, D],
    /,
    *,
    executor: Executor | None = None,
    fail_fast: bool = False,
) -> Pipeline[X, tuple[A, B, C, D]]: ...
@overload
def parallel(
    a: Grouped[X, A],
    b: Grouped[X, B],
    c: Grouped[X, C],
    d: Grouped[X, D],
    e: Grouped[X, E],
    /,
    *,
    executor: Executor | None = None,
    fail_fast: bool = False,
) -> Pipeline[X, tuple[A, B, C, D, E]]: ...
@overload
def parallel(
    a: Grouped[X, A],
    b: Grouped[X, B],
    c: Grouped[X, C],
    d: Grouped[X, D],
    e: Grouped[X, E],
    f: Grouped[X, F],
    /,
    *,
    executor: Executor | None = None,
    fail_fast: bool = False,
) -> Pipeline[X, tuple[A, B, C, D, E, F]]: ...
@overload
def parallel(
    a: Grouped[X, A],
    b: Grouped[X, B],
    c: Grouped[X, C],
    d: Grouped[X, D],
    e: Grouped[X, E],
    f: Grouped[X, F],
    g: Grouped[X, G],
    /,
    *,
    executor: Executor | None = None,
    fail_fast: bool = False,
) -> Pipeline[X, tuple[A, B, C, D, E, F, G]]: ...
@overload
def parallel(
    a: Grouped[X, A],
    b: Grouped[X, B],
    c: Grouped[X, C],
    d: Grouped[X, D],
    e: Grouped[X, E],
    f: Grouped[X, F],
    g: Grouped[X, G],
    h: Grouped[X, H],
    /,
    *,
    executor: Executor | None = None,
    fail_fast: bool = False,
) -> Pipeline[X, tuple[A, B, C, D, E, F, G, H]]: ...
@overload
def parallel(
    a: Grouped[X, A],
    b: Grouped[X, B],
    c: Grouped[X, C],
    d: Grouped[X, D],
    e: Grouped[X, E],
    f: Grouped[X, F],
    g: Grouped[X, G],
    h: Grouped[X, H],
    k: Grouped[X, L],
    /,
    *,
    executor: Executor | None = None,
    fail_fast: bool = False,
) -> Pipeline[X, tuple[A, B, C, D, E, F, G, H, L]]: ...
@overload
def parallel(
    a: Grouped[X, A],
    b: Grouped[X, B],
    c: Grouped[X, C],
    d: Grouped[X, D],
    e: Grouped[X, E],
    f: Grouped[X, F],
    g: Grouped[X, G],
    h: Grouped[X, H],
    k: Grouped[X, L],
    j: Grouped[X, J],
    /,
    *,
    executor: Executor | None = None,
    fail_fast: bool = False,
) -> Pipeline[X, tuple[A, B, C, D, E, F, G, H, L, J]]: ...
@overload
def parallel(
    *steps: Grouped[X, A], executor: Executor | None = None, fail_fast: bool = False
) -> Pipeline[X, tuple[A, ...]]: ...
@overload
def parallel(
    *steps: Undecided[Input, Unused], executor: Executor | None = None, fail_fast: bool = False
) -> Pipeline[Input, tuple[object, ...]]: ...
@overload
def parallel(
    a: Configured[Env, X, A],
    b: Configured[Env, X, B],
    /,
    *,
    executor: Executor | None = None,
    fail_fast: bool = False,
) -> Reader[Env, Pipeline[X, tuple[A, B]]]: ...
@overload
def parallel(
    a: Configured[Env, X, A],
    b: Configured[Env, X, B],
    c: Configured[Env, X, C],
    /,
    *,
    executor: Executor | None = None,
    fail_fast: bool = False,
) -> Reader[Env, Pipeline[X, tuple[A, B, C]]]: ...
@overload
def parallel(
    a: Configured[Env, X, A],
    b: Configured[Env, X, B],
    c: Configured[Env, X, C],
    d: Configured[Env, X, D],
    /,
    *,
    executor: Executor | None = None,
    fail_fast: bool = False,
) -> Reader[Env, Pipeline[X, tuple[A, B, C, D]]]: ...
@overload
def parallel(
    a: Configured[Env, X, A],
    b: Configured[Env, X, B],
    c: Configured[Env, X, C],
    d: Configured[Env, X, D],
    e: Configured[Env, X, E],
    /,
    *,
    executor: Executor | None = None,
    fail_fast: bool = False,
) -> Reader[Env, Pipeline[X, tuple[A, B, C, D, E]]]: ...
@overload
def parallel(
    a: Configured[Env, X, A],
    b: Configured[Env, X, B],
    c: Configured[Env, X, C],
    d: Configured[Env, X, D],
    e: Configured[Env, X, E],
    f: Configured[Env, X, F],
    /,
    *,
    executor: Executor | None = None,
    fail_fast: bool = False,
) -> Reader[Env, Pipeline[X, tuple[A, B, C, D, E, F]]]: ...
@overload
def parallel(
    *steps: Reader[Env, Node[X, A]], executor: Executor | None = None, fail_fast: bool = False
) -> Reader[Env, Pipeline[X, tuple[A, ...]]]: ...
@lifts
def parallel(*steps: object, executor: Executor | None = None, fail_fast: bool = False) -> Any:
    """Give every step the same input at the same time, for a flat tuple of their results.

    >>> parallel(min, max, len).run([3, 1, 2])
    (1, 3, 3)

    The steps run on threads, or on `executor`. All of them finish, even if one fails. If several
    fail, the leftmost error is raised, with the others in its `also_failed`. With `fail_fast`, the
    first failure is raised instead, and cancels the other steps as a timeout would.
    """
    if executor is None:
        return pipeline(r.Group(members(steps, "parallel"), None, "|", True, fail_fast))
    from headrace._remote.groups import parallel

    return pipeline(parallel(members(steps, "parallel"), executor, fail_fast))


def spread(fn: Callable[[*Ts], Eventually[T]], /) -> Node[tuple[*Ts], T]:
    """Call `fn` with the members of a tuple as its arguments.

    >>> (combine(sum, len) >> spread(divmod)).run([3, 4])
    (3, 1)
    """
    if isinstance(fn, Node):
        raise WiringError("spread takes a plain function; a node already takes the whole tuple")
    return holding(Node, build.step(fn, "spread", "spread"))


def members(steps: tuple[object, ...], user: str) -> tuple[r.Plan, ...]:
    if not steps:
        raise WiringError(f"{user} needs at least one step")
    if isinstance(steps[0], list | tuple):
        raise WiringError(f"{user} takes its steps one by one: write {user}(*steps)")
    return tuple([build.step(step, user) for step in steps])
