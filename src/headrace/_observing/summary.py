"""A step in a few words, for the trace's text and for every diagram."""

from __future__ import annotations

from headrace._core.plan import records as r
from headrace._observing.step import Step


def title(step: Step) -> str:
    """Its name and settings, after the name of the wire that it defines, if it does."""
    role = step.path.rpartition(" > ")[2]
    is_definition = (
        step.parent and step.parent.kind == "graph" and step.parent._members[-1] is not step
    )
    return f"{role} = {_title(step)}" if is_definition and step._members else _title(step)


def _title(step: Step) -> str:
    plan = step._plan
    options = ", ".join(plan.options())
    if not options or not plan.parts:
        return step.name
    if isinstance(plan, r.Wrapper):
        return f"{plan.label}: " * (plan.label is not None) + f"{plan.kind}({options})"
    return f"{step.name}, {options}"


def keeps_rejects(step: Step) -> bool:
    """Whether its last member is a rejects sink."""
    return bool(getattr(step._plan, "keeps_rejects", False))


def counts(step: Step) -> dict[str, int]:
    """The row counts that apply to this step."""
    found = {"rows_in": step.rows_in} if step._reads else {}
    if step._writes:
        found["rows_out"] = step.rows_out
    if step.filtered or getattr(step._plan, "drops_rows", False):
        found["filtered"] = step.filtered
    if step.rejected or keeps_rejects(step):
        found["rejected"] = step.rejected
    if step.kind == "checkpoint":
        found["reused"] = step.reused
    return found


def facts(step: Step) -> list[str]:
    """What happened, with no message or value in it."""
    if step.status == "not run":
        return ["not run"]
    found = [step.status, duration(step.seconds)]
    if step.attempts > 1:
        # Per item, a retry's attempts are worth the word only if some were second ones.
        calls = step.repeats and step.attempts == step._starts
        found.append(f"{step.attempts:,} {'calls' if calls else 'attempts'}")
    found += [f"{n:,} {name.removeprefix('rows_')}" for name, n in counts(step).items()]
    found += [f"{n:,} {reason} skipped" for reason, n in step.skipped.items()]
    if step.error_type and is_origin(step):
        error = step.error_type + (f" at {step.error_line}" if step.error_line else "")
        found.append(error if step.status == "failed" else f"had {error}")
    return found


def is_origin(step: Step) -> bool:
    """Whether its error, if any, is its own and not just passing through."""
    return not any(child.error_type and child.error is step.error for child in step.children)


def duration(seconds: float) -> str:
    return f"{seconds:,.2f} s" if seconds >= 1 else f"{seconds * 1000:.1f} ms"
