"""Telling which step an input belongs to."""

from __future__ import annotations

from headrace._core.plan import records as r


def first_step(plan: r.Plan) -> r.Plan:
    """What `plan` begins with, and so hands its input to."""
    while isinstance(plan, r.Wrapper | r.Chain | r.Ensure):
        plan = plan.parts[0]
    return plan
