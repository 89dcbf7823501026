"""Generic walks over a plan. None recurses, since a chain is a tree as deep as it is long."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from headrace._plan.records import Chain, Group, Plan, Shared


def members(plan: Plan) -> list[Plan]:
    """The sub-plans as a user sees them: all the steps of a chain, all the members of a group."""
    if type(plan) is Chain:
        found, pending = [], [*reversed(plan.parts)]
        while pending:
            if type(part := pending.pop()) is Chain and part.label is None:
                pending += reversed(part.parts)
            else:
                found.append(part)
        return found
    if type(plan) is Group:
        rights: list[Plan] = []
        while plan.continues(0):
            rights += reversed(plan.parts[1:])
            plan = plan.parts[0]
        return [*plan.parts, *reversed(rights)]
    return [] if type(plan) is Shared else [*plan.parts]


def walk(plan: Plan, only: Callable[[Plan], object] | None = None) -> Iterator[Plan]:
    """Every distinct record, each after its parts. It goes into `only` the parts that pass."""
    seen = {plan}
    pending = [(plan, iter(plan.parts))]
    while pending:
        for part in pending[-1][1]:
            if part not in seen and (only is None or only(part)):
                seen.add(part)
                pending.append((part, iter(part.parts)))
                break
        else:
            yield pending.pop()[0]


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
