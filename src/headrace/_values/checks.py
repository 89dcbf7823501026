"""Checks of the options that users pass, made while a pipeline is built."""

from __future__ import annotations

from collections.abc import Mapping, Set, Sized
from math import inf
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from datetime import timedelta


def whole(name: str, value: int, *, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int):
        raise TypeError(f"{name} must be an int, not {type(value).__name__}")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return value


def number(name: str, value: float, *, least: float, strictly: bool = False) -> float:
    if isinstance(value, bool) or not isinstance(value, (int, float)):
        raise TypeError(f"{name} must be a number, not {type(value).__name__}")
    if not least <= value < inf or (strictly and value == least):
        bound = "above" if strictly else "at least"
        raise ValueError(f"{name} must be finite and {bound} {least}, not {value}")
    return value


def seconds(name: str, value: float | timedelta, *, positive: bool = False) -> float:
    total = value.total_seconds() if hasattr(value, "total_seconds") else value
    return number(name, total, least=0, strictly=positive)


def error_filter(on: object, name: str = "on") -> None:
    if callable(on) and not isinstance(on, type):
        return
    kinds = on if isinstance(on, tuple) else (on,)
    if not kinds or not all(isinstance(k, type) and issubclass(k, Exception) for k in kinds):
        raise TypeError(
            f"{name}= takes a subclass of Exception, a tuple of them, or a predicate, not {on!r}"
        )


def is_list_like(value: object) -> bool:
    """Whether it holds items in an order, as a list, a tuple or an array does."""
    return isinstance(value, Sized) and not isinstance(value, str | bytes | Mapping | Set)
