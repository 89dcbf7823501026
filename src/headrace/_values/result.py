"""What `safe_run` gives."""

from __future__ import annotations

from typing import Generic, TypeAlias, TypeVar, final

from headrace._values.frozen import Value

A = TypeVar("A")
Out = TypeVar("Out", covariant=True)


@final
class Success(Value, Generic[Out]):
    """A run that gave `value`."""

    value: Out


@final
class Failure(Value):
    """A run that raised `error`."""

    error: Exception


Result: TypeAlias = Success[A] | Failure
