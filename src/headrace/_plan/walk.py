"""Generic walks over a plan. None recurses, since a chain is a tree as deep as it is long."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from headrace._plan.records import Plan, Shared


def members(plan: Plan) -> list[Plan]:
    """The sub-plans as a user sees them: all the steps of a chain, all the members of a group."""
    found = []
    pending = [] if isinstance(plan, Shared) else [(plan, True)]
    while pending:
        current, opens = pending.pop()
        if opens:
            for index in reversed(range(len(current.parts))):
                pending.append((current.parts[index], current.continues(index)))
        else:
            found.append(current)
    return found


def walk(plan: Plan, *, through_wires: bool = True) -> Iterator[Plan]:
    """Every distinct record, each after its parts."""
    seen = set()
    pending = [(plan, False)]
    while pending:
        current, opened = pending.pop()
        if opened:
            yield current
        elif current not in seen:
            seen.add(current)
            pending.append((current, True))
            if through_wires or not isinstance(current, Shared):
                pending.extend((part, False) for part in reversed(current.parts))


def rewrite(plan: Plan, change: Callable[[Plan], Plan | None]) -> Plan:
    """Put `change(record)` in place of each record for which it is not None."""
    new: dict[Plan, Plan] = {}
    for old in walk(plan):
        parts = tuple(new[part] for part in old.parts)
        new[old] = change(old) or (old if parts == old.parts else old.__replace__(parts=parts))
    return new[plan]
