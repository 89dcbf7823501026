"""Joining tuples one after another in linear time. They are copied only when they are read."""

from typing import Any, TypeAlias

#: A tuple, or a list of the parts that make one. It is false only if it has no items.
Joined: TypeAlias = tuple[Any, ...] | list[Any]


def join(left: Joined, right: Joined) -> Joined:
    return [left, right] if left and right else left or right


def items_of(joined: Joined) -> tuple[Any, ...]:
    if isinstance(joined, tuple):
        return joined
    if len(joined) > 1:
        found, pending = list[Any](), joined[::-1]
        while pending:
            if isinstance(part := pending.pop(), tuple):
                found += part
            else:
                pending += part[::-1]
        joined[:] = [tuple(found)]
    whole: tuple[Any, ...] = joined[0]
    return whole
