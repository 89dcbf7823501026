"""The input on which a step failed, to call it again in a REPL or a test."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar, cast

from headrace._plan import build, text
from headrace._plan import records as r
from headrace._plan.functions import name_of, underlying
from headrace._values.errors import failures

A = TypeVar("A")


def failed_input(failure: BaseException, step: Callable[[A], object], /) -> A:
    """The value that `step`, a function or a node, was given when it raised `failure`.

    >>> from headrace import each
    >>> error = (each(float) >> list).safe_run(["2.5", "n/a"]).error
    >>> failed_input(error, float)
    'n/a'

    It is the same object, so it shows what the step changed in it. Raises `LookupError` if
    another step failed, or if the input was an iterator, which cannot be read again.
    """
    from headrace._engine.rules import notes

    if not isinstance(failure, BaseException):
        raise TypeError(f"failed_input needs an exception, not a {type(failure).__name__}")
    blames = [note for error in failures(failure) for note in notes.blames(error)]
    name = text.subject(step._plan) if isinstance(step, build.Planned) else name_of(step)
    for note in blames:
        if not is_step(note.plan, step):
            continue
        if note.given is notes.UNKNOWN:
            raise LookupError(
                f"the input of {name!r} was not kept, as it was an iterator or the error came "
                "later, from a lazy result. To keep rows, put `>> list` before the step."
            )
        return cast(A, note.given)
    if not blames:
        raise LookupError("this error holds no input: no step raised it in this process")
    culprits = " and ".join(dict.fromkeys(repr(text.subject(note.plan)) for note in blames))
    raise LookupError(f"this error was raised in {culprits}, and not in {name!r}")


def is_step(failed: r.Plan, step: object) -> bool:
    """Whether `step` begins with what `failed` begins with, and so takes the same input."""
    first = _first(failed)
    if isinstance(step, build.Planned):
        wanted = _first(step._plan)
        if not isinstance(wanted, r.Call):
            return wanted.parts is first.parts
        step = wanted.fn
    return isinstance(first, r.Call) and step in (first.fn, underlying(first.fn))


def _first(plan: r.Plan) -> r.Plan:
    while isinstance(plan, r.Wrapper | r.Chain | r.Ensure):
        plan = plan.parts[0]
    return plan
