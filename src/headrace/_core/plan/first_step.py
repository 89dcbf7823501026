"""Telling which step an input belongs to, in this process or in a later one."""

from __future__ import annotations

from headrace._core.plan import records as r
from headrace._core.plan import text
from headrace._core.plan.functions import name_of, underlying


def first_step(plan: r.Plan) -> r.Plan:
    """What `plan` begins with, and so hands its input to."""
    while isinstance(plan, r.Wrapper | r.Chain | r.Ensure):
        plan = plan.parts[0]
    return plan


def lasting_name(plan: r.Plan) -> str:
    """A name for the first step that is the same in every process.

    It leaves out the module, since a script is `__main__` only while it is the one being run.
    """
    if not isinstance(first := first_step(plan), r.Call):
        return text.name(first)
    name = str(getattr(underlying(first.fn), "__qualname__", None) or name_of(first.fn))
    return (first.label or name) if "<lambda>" in name else name.removesuffix(".__wrapped__")
