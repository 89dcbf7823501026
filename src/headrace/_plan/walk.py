"""Generic walks over a plan. None recurses, since a chain is a tree as deep as it is long."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from headrace._plan.records import Chain, Group, Plan, Shared


def members(plan: Plan) -> list[Plan]:
    """The sub-plans as a user sees them: all the steps of a chain, all the members of a group."""
    if not isinstance(plan, Chain | Group):
        return [] if isinstance(plan, Shared) else list(plan.parts)
    found = []
    pending: list[tuple[Plan, bool]] = [(plan, True)]
    while pending:
        current, opens = pending.pop()
        if opens:
            for index in reversed(range(len(current.parts))):
                pending.append((current.parts[index], current.continues(index)))
        else:
            found.append(current)
    return found


def walk(plan: Plan, only: Callable[[Plan], object] | None = None) -> Iterator[Plan]:
    """Every distinct record, each after its parts. It goes into `only` the parts that pass."""
    seen = set()
    pending = [(plan, False)]
    while pending:
        current, opened = pending.pop()
        if opened:
            yield current
        elif current not in seen:
            seen.add(current)
            pending.append((current, True))
            for part in reversed(current.parts):
                if only is None or only(part):
                    pending.append((part, False))


def is_member(plan: Plan) -> bool:
    """For a walk that meets a shared wire where it is defined, and not at each use."""
    return not isinstance(plan, Shared)


def rewrite(plan: Plan, change: Callable[[Plan], Plan | None]) -> Plan:
    """Put `change(record)` in place of each record for which it is not None."""
    new: dict[Plan, Plan] = {}
    for old in walk(plan):
        parts = tuple(new[part] for part in old.parts)
        new[old] = change(old) or (old if parts == old.parts else old.__replace__(parts=parts))
    return new[plan]
