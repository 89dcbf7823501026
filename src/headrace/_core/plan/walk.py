"""Generic walks over a plan. None recurses, since a chain is a tree as deep as it is long."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from headrace._core.plan.records import Plan, Shared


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
    """A filter with which `walk` meets a shared wire at its definition, and not at each use."""
    return not isinstance(plan, Shared)
