"""Swap steps for fakes."""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType

from headrace._core.plan import build, text
from headrace._core.plan import records as r
from headrace._core.plan.functions import name_of, underlying
from headrace._core.plan.walk import walk


def replace(plan: r.Plan, target: object, fake: object) -> r.Plan:
    """Put `fake` wherever `target`, a node, function or name, stands in `plan`."""
    matches = set(find(plan, target, "replace"))
    return rewrite(
        plan, lambda record: stand_in(record, fake, "replace") if record in matches else None
    )


def find(plan: r.Plan, target: object, user: str) -> list[r.Plan]:
    """The records that `target` stands for, of which there must be one at least."""
    if not (matches := matching(plan, target)):
        names = dict.fromkeys(text.name(p) for p in walk(plan) if _has_name(p))
        wanted = target if isinstance(target, str | build.Planned) else name_of(target)
        listed = f", whose steps are {', '.join(names)}" if names else ""
        advice = max(record.hidden_steps for record in walk(plan))
        raise LookupError(f"{user} found no {wanted!r} in this pipeline{listed}{advice}")
    return matches


def matching(plan: r.Plan, target: object) -> list[r.Plan]:
    if found := [record for record in walk(plan) if _is(record, target)]:
        return found
    # A cell of a notebook has been run again, and the pipeline has the function from before.
    step = target._plan if isinstance(target, build.Planned) else None
    fn = step.fn if isinstance(step, r.Call) else None if step else _function(target)
    calls = (each for each in walk(plan) if isinstance(each, r.Call))
    name = _full_name(fn)
    return [call for call in calls if name and _full_name(underlying(call.fn)) == name]


def _full_name(fn: object) -> tuple[str, str] | None:
    """None for a lambda or a closure, of which many may have one name."""
    if not isinstance(fn, FunctionType) or "<" in fn.__qualname__:
        return None
    return fn.__module__, fn.__qualname__


def _function(target: object) -> object:
    """The function that `target` stands for: for a `@requires` reader, the one that it wraps."""
    return target if callable(target) else getattr(target, "__wrapped__", target)


def _has_name(record: r.Plan) -> bool:
    return record.label is not None or (record.is_step and not isinstance(record, r.Constant))


def _is(record: r.Plan, target: object) -> bool:
    if isinstance(target, str):
        return _has_name(record) and text.name(record) == target
    if isinstance(target, build.Planned):
        return _same(record, target._plan)
    if not isinstance(record, r.Call):
        return False
    fn = underlying(record.fn)
    return _function(target) in (record.fn, fn, getattr(fn, "__func__", fn))


def _same(record: r.Plan, wanted: r.Plan) -> bool:
    """`named` copies a record, and the copy still counts as the step."""
    if type(record) is not type(wanted) or wanted.label not in (None, record.label):
        return False
    ours, theirs = record._values(), wanted._values()
    return all(ours[field] is theirs[field] for field in ours if field not in ("label", "is_load"))


def stand_in(record: r.Plan, fake: object, user: str) -> r.Plan:
    if isinstance(record, r.Call) and record.passing == "spread":
        plan = build.step(fake, user, "spread")
    elif record.takes_input and not (isinstance(record, r.Call) and record.passing == "optional"):
        plan = build.step(fake, user)
    else:
        plan = build.source(fake)
    if isinstance(record, r.Call) and record.is_load and type(plan) is r.Call:
        plan = plan.__replace__(is_load=True)
    return build.named(plan, record.label) if record.label else plan


def rewrite(plan: r.Plan, change: Callable[[r.Plan], r.Plan | None]) -> r.Plan:
    """Put `change(record)` in place of each record for which it is not None."""
    new: dict[r.Plan, r.Plan] = {}
    for old in walk(plan):
        parts = tuple(new[part] for part in old.parts)
        new[old] = change(old) or (old if parts == old.parts else old.with_parts(parts))
    return new[plan]
