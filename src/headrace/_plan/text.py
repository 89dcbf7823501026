"""A plan in words. Nothing here shows an input, a constant's value or configuration."""

from __future__ import annotations

from headrace._plan import records as r
from headrace._plan.walk import members


def name(plan: r.Plan) -> str:
    """A short name, for notes, traces and diagrams."""
    if plan.label is not None:
        return plan.label
    match plan:
        case r.Call() | r.Source() | r.Input():
            return plan.name
        case r.Shared():
            return wire(plan.index)
        case r.Ensure():
            return f"ensure({subject(plan.parts[0])})"
        case r.Constant():
            return f"Extract(<{type(plan.value).__name__}>)"
        case r.Group():
            return {"&": "combine", "|": "parallel", "then": "then"}[plan.operator]
        case r.Take() | r.Reshape(parts=(), options=[_, *_]):
            return f"{plan.kind}({', '.join(options(plan))})"
        case r.Streaming() if plan.functions:
            return f"{plan.kind}({', '.join(map(subject, plan.parts[: plan.functions]))})"
    return plan.kind


def wire(index: int) -> str:
    return f"wire{index + 1}"


def subject(plan: r.Plan) -> str:
    """The name that a user would know this by, looking through retries and the like."""
    plan = _unwrapped(plan)
    if isinstance(plan, r.Chain) and plan.label is None:
        first, *between, last = members(plan)
        return f"{_brief(first)} >> {'... >> ' * bool(between)}{_brief(last)}"
    return name(plan)


def _brief(plan: r.Plan) -> str:
    """As `subject`, but with no step within the step, so that names stay short."""
    plan = _unwrapped(plan)
    has_inner = isinstance(plan, r.Streaming) and plan.functions and plan.label is None
    return plan.kind if has_inner else name(plan)


def _unwrapped(plan: r.Plan) -> r.Plan:
    while isinstance(plan, r.Wrapper) and plan.label is None:
        plan = plan.parts[0]
    return plan


def place(plan: r.Plan) -> str | None:
    """The file, URL or table that a source or sink touches."""
    return plan.place if isinstance(plan, r.Call | r.Source) else None


def role(plan: r.Plan, index: int, count: int) -> str | None:
    """What the member at `index` is to `plan`; None where it is simply the body."""
    match plan:
        case r.Chain() | r.Group(operator="then"):
            return f"step {index + 1} of {count}"
        case r.Group() | r.Fork():
            return f"branch {index + 1} of {count}"
        case r.Branch() if index == count - 1:
            return "otherwise"
        case r.Branch():
            return f"{'case' if index % 2 else 'test'} {index // 2 + 1}"
        case r.Graph() if index < count - 1:
            return wire(index)
        case r.Recover() if index:
            return "fallback"
        case r.Bind() if index:
            return "flat_map"
        case r.Rejecting() if index >= plan.functions:
            return "rejects"
        case r.Tap():
            return "tap"
    return None


def expression(plan: r.Plan) -> str:
    """The plan as the expression that builds it."""
    if plan.label is None:
        return _unlabelled(plan)
    if isinstance(plan, r.Call | r.Constant | r.Source):
        return plan.label
    if isinstance(plan, r.Graph):
        *shared, result = map(expression, plan.parts)
        lines = [f"{wire(index)} = {written}" for index, written in enumerate(shared)]
        return f"graph({plan.label}: {'; '.join([*lines, result])})"
    return f"{_bracket(plan, _unlabelled(plan))}.named({plan.label!r})"


def _unlabelled(plan: r.Plan) -> str:
    parts = members(plan)
    match plan:
        case r.Chain():
            links = [(".", " >> ")[not isinstance(p, r.Tap)] + _operand(p) for p in parts[1:]]
            return _operand(parts[0]) + "".join(links)
        case r.Group(operator="then"):
            return _operand(parts[0]) + "".join(f".then({expression(p)})" for p in parts[1:])
        case r.Group(flat=False):
            return f" {plan.operator} ".join(map(_operand, parts))
        case r.Branch():
            *cases, otherwise = map(expression, parts)
            pairs = zip(cases[::2], cases[1::2], strict=True)
            return "".join(f"when({t}, {s})." for t, s in pairs) + f"otherwise({otherwise})"
        case r.Wrapper() | r.Bind():
            arguments = [*map(expression, parts[1:]), *options(plan)]
            return f"{_operand(parts[0])}.{plan.kind}({', '.join(arguments)})"
        case r.Call(passing="spread"):
            return f"spread({plan.name})"
        case r.Call(place=None, parts=()) | r.Constant() | r.Reshape(parts=(), options=()):
            return name(plan)
        case r.Input() | r.Shared():
            return name(plan)
        case r.Using():
            return plan.name
    arguments = list(map(expression, parts))
    if isinstance(plan, r.Fold) and isinstance(parts[-1], r.Call):
        arguments[-1] = name(parts[-1])
    if isinstance(plan, r.Rejecting) and plan.keeps_rejects:
        arguments[-1] = f"rejects={arguments[-1]}"
    if where := place(plan):
        arguments.insert(0, repr(where))
    title = name(plan.__replace__(label=None)).partition("(")[0]
    return f"{title}({', '.join([*arguments, *options(plan)])})"


def options(plan: r.Plan) -> list[str]:
    """The settings worth showing, as they would be written."""
    match plan:
        case r.Retry():
            return [f"max_attempts={plan.config.max_attempts}"]
        case r.Timeout():
            return [f"{plan.seconds:g}"]
        case r.Limited():
            return [f"{getattr(plan.rate, 'per_second', plan.rate):g}"]
        case r.Resumable():
            return [repr(plan.journal)]
        case r.Group(fail_fast=True):
            return ["fail_fast=True"]
        case r.Take():
            return [str(plan.count)]
        case r.Unnest():
            return [str(plan.width)]
        case r.Reshape():
            return list(plan.options)
        case r.Each() if plan.workers > 1:
            return [f"workers={plan.workers}"]
    return []


def _operand(plan: r.Plan) -> str:
    text = expression(plan)
    return text if plan.label else _bracket(plan, text)


def _bracket(plan: r.Plan, text: str) -> str:
    return f"({text})" if _joined_with(plan) else text


def operator(plan: r.Plan) -> str | None:
    """The operator, with its spaces, that would need brackets were the plan an operand."""
    return None if plan.label else _joined_with(plan)


def _joined_with(plan: r.Plan) -> str | None:
    match plan:
        case r.Chain():
            return " >> "
        case r.Group(operator="&" | "|", flat=False):
            return f" {plan.operator} "
    return None
