"""Validation that reports every error at once."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, Generic, Never, TypeVar, final, overload

from headrace._values.errors import InvalidRow
from headrace._values.frozen import Value
from headrace._values.joined import Joined, items_of, join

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
K = TypeVar("K")
X = TypeVar("X")
Err = TypeVar("Err", covariant=True)
Out = TypeVar("Out", covariant=True)


@final
class Valid(Value, Generic[Out]):
    """The `result` of a check that passed."""

    value: Out


@final
class Invalid(Value, Generic[Err]):
    """The `result` of a check that failed."""

    errors: tuple[Err, ...]


@final
class Validated(Generic[Err, Out]):
    """The outcome of a check: a valid value, or every error that was found.

    >>> def positive(n):
    ...     return Validated.valid(n) if n > 0 else Validated.invalid(f"{n} is not positive")
    >>> positive(-1).zip(positive(0)).errors
    ('-1 is not positive', '0 is not positive')
    >>> Validated.map_n(positive(2), positive(3), pow).result
    Valid(value=8)

    In an `if`, it is true when it is valid.
    """

    __slots__ = ("_errors", "_value")

    def __init__(self, _errors: Joined, _value: Any, /) -> None:
        self._errors = _errors
        self._value = _value

    @staticmethod
    def valid(value: A, /) -> Validated[Never, A]:
        """The outcome of a check that passed, holding `value`."""
        return Validated((), value)

    @staticmethod
    def invalid(error: E, /, *more: E) -> Validated[E, Never]:
        """The outcome of a check that failed, holding one or more errors."""
        return Validated((error, *more), None)

    @property
    def errors(self) -> tuple[Err, ...]:
        """Every reason, in order; empty when valid."""
        return items_of(self._errors)

    @property
    def is_valid(self) -> bool:
        """Whether there is a value."""
        return not self._errors

    @property
    def result(self) -> Valid[Out] | Invalid[Err]:
        """`Valid(value)` or `Invalid(errors)`, for `match`."""
        return Invalid(self.errors) if self._errors else Valid(self._value)

    def get_or_raise(self) -> Out:
        """Return the value if it is valid, or raise an `InvalidRow` that holds every error."""
        if self._errors:
            raise InvalidRow(*self.errors)
        value: Out = self._value
        return value

    def map(self, fn: Callable[[Out], B], /) -> Validated[Err, B]:
        """Apply `fn` to the value if it is valid. Errors are kept as they are."""
        return Validated(self._errors, None if self._errors else fn(self._value))

    def flat_map(self, fn: Callable[[Out], Validated[E, B]], /) -> Validated[Err | E, B]:
        """Check the value again with `fn`, if it is valid. If not, `fn` is not called."""
        if self._errors:
            return Validated(self._errors, None)
        after = fn(self._value)
        if not isinstance(after, Validated):
            raise TypeError(f"flat_map needs a Validated, not {type(after).__name__}: try map")
        return after

    def zip(self, other: Validated[E, B], /) -> Validated[Err | E, tuple[Out, B]]:
        """Both values as a pair, or the errors of both."""
        errors = join(self._errors, other._errors)
        return Validated(errors, None if errors else (self._value, other._value))

    @staticmethod
    def sequence(checks: Iterable[Validated[E, A]], /) -> Validated[E, list[A]]:
        """Turn many outcomes into one: a list of all their values, or else all their errors.

        >>> Validated.sequence([Validated.valid(1), Validated.valid(2)])
        Validated.valid([1, 2])
        """
        errors: list[E] = []
        values = []
        for check in checks:
            if check._errors:
                errors += check.errors
            values.append(check._value)
        return Validated(tuple(errors), None if errors else values)

    @overload
    @staticmethod
    def map_n(a: Validated[E, A], fn: Callable[[A], X], /) -> Validated[E, X]: ...
    @overload
    @staticmethod
    def map_n(
        a: Validated[E, A], b: Validated[E, B], fn: Callable[[A, B], X], /
    ) -> Validated[E, X]: ...
    @overload
    @staticmethod
    def map_n(
        a: Validated[E, A], b: Validated[E, B], c: Validated[E, C], fn: Callable[[A, B, C], X], /
    ) -> Validated[E, X]: ...
    @overload
    @staticmethod
    def map_n(
        a: Validated[E, A],
        b: Validated[E, B],
        c: Validated[E, C],
        d: Validated[E, D],
        fn: Callable[[A, B, C, D], X],
        /,
    ) -> Validated[E, X]: ...
    @overload
    @staticmethod
    def map_n(
        a: Validated[E, A],
        b: Validated[E, B],
        c: Validated[E, C],
        d: Validated[E, D],
        f: Validated[E, F],
        fn: Callable[[A, B, C, D, F], X],
        /,
    ) -> Validated[E, X]: ...
    @overload
    @staticmethod
    def map_n(
        a: Validated[E, A],
        b: Validated[E, B],
        c: Validated[E, C],
        d: Validated[E, D],
        f: Validated[E, F],
        g: Validated[E, G],
        fn: Callable[[A, B, C, D, F, G], X],
        /,
    ) -> Validated[E, X]: ...
    @overload
    @staticmethod
    def map_n(
        a: Validated[E, A],
        b: Validated[E, B],
        c: Validated[E, C],
        d: Validated[E, D],
        f: Validated[E, F],
        g: Validated[E, G],
        h: Validated[E, H],
        fn: Callable[[A, B, C, D, F, G, H], X],
        /,
    ) -> Validated[E, X]: ...
    @overload
    @staticmethod
    def map_n(
        a: Validated[E, A],
        b: Validated[E, B],
        c: Validated[E, C],
        d: Validated[E, D],
        f: Validated[E, F],
        g: Validated[E, G],
        h: Validated[E, H],
        e: Validated[E, L],
        fn: Callable[[A, B, C, D, F, G, H, L], X],
        /,
    ) -> Validated[E, X]: ...
    @overload
    @staticmethod
    def map_n(
        a: Validated[E, A],
        b: Validated[E, B],
        c: Validated[E, C],
        d: Validated[E, D],
        f: Validated[E, F],
        g: Validated[E, G],
        h: Validated[E, H],
        e: Validated[E, L],
        j: Validated[E, J],
        fn: Callable[[A, B, C, D, F, G, H, L, J], X],
        /,
    ) -> Validated[E, X]: ...
    @overload
    @staticmethod
    def map_n(
        a: Validated[E, A],
        b: Validated[E, B],
        c: Validated[E, C],
        d: Validated[E, D],
        f: Validated[E, F],
        g: Validated[E, G],
        h: Validated[E, H],
        e: Validated[E, L],
        j: Validated[E, J],
        k: Validated[E, K],
        fn: Callable[[A, B, C, D, F, G, H, L, J, K], X],
        /,
    ) -> Validated[E, X]: ...
    @staticmethod
    def map_n(*arguments: Any) -> Validated[Any, Any]:
        """Call the last argument with the values of the others, or give all their errors."""
        *checks, fn = arguments
        if not callable(fn):
            raise TypeError("map_n takes its function last: map_n(a, b, fn)")
        return Validated.sequence(checks).map(lambda values: fn(*values))

    def __getstate__(self) -> object:
        return None, {"_errors": self.errors, "_value": self._value}

    def __bool__(self) -> bool:
        return not self._errors

    def __eq__(self, other: object) -> bool:
        return self.result == other.result if isinstance(other, Validated) else NotImplemented

    def __hash__(self) -> int:
        return hash(self.result)

    def __repr__(self) -> str:
        if self._errors:
            return f"Validated.invalid({', '.join(map(repr, self.errors))})"
        return f"Validated.valid({self._value!r})"
