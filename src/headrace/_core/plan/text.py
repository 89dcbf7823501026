"""A plan in words. Nothing here shows an input, a constant's value or configuration."""

from __future__ import annotations

from headrace._core.plan.record import Plan


def name(plan: Plan) -> str:
    """A short name, for notes, traces and diagrams."""
    return plan.label or plan.title()


def subject(plan: Plan) -> str:
    """The name that a user would know this by, looking through retries and the like."""
    return (plan := _unwrapped(plan)).label or plan.summary()


def brief(plan: Plan) -> str:
    """As `subject`, but with no step within the step, so that names stay short."""
    return (plan := _unwrapped(plan)).label or (plan.kind if plan.functions else plan.title())


def _unwrapped(plan: Plan) -> Plan:
    while plan.is_wrapper and plan.label is None:
        plan = plan.parts[0]
    return plan


def place(plan: Plan) -> str | None:
    """The file, URL or table that a source or sink touches."""
    return getattr(plan, "place", None)


def expression(plan: Plan) -> str:
    """The plan as the expression that builds it."""
    if plan.label and plan.is_leaf:
        return plan.label
    written = plan.written() or call(plan, list(map(expression, plan.members())))
    if plan.label is None or plan.kind == "graph":  # A graph writes its own.
        return written
    return f"{_bracket(plan, written)}.named({plan.label!r})"


def call(plan: Plan, arguments: list[str]) -> str:
    """The plan, written as a call of the function that builds it."""
    where = [repr(found)] if (found := place(plan)) else []
    return f"{plan.title().partition('(')[0]}({', '.join([*where, *arguments, *plan.options()])})"


def method_call(plan: Plan) -> str:
    """The plan, written as a call of a method of its first part."""
    arguments = [*map(expression, plan.parts[1:]), *plan.options()]
    return f"{operand(plan.parts[0])}.{plan.kind}({', '.join(arguments)})"


def operand(plan: Plan) -> str:
    return expression(plan) if plan.label else _bracket(plan, expression(plan))


def _bracket(plan: Plan, written: str) -> str:
    return f"({written})" if plan.operator_text() else written
