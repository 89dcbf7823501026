"""The input on which a step failed, to call it again in a REPL or a test."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

from headrace._core.plan import build, text
from headrace._core.plan import records as r
from headrace._core.plan.first_step import first_step
from headrace._core.plan.functions import name_of, underlying
from headrace._core.rules import notes
from headrace._values.errors import failures

A = TypeVar("A")

_NOT_KEPT = (
    "the input of {!r} was not kept, as it was an iterator, or could not be pickled, or the error "
    "came later, from a lazy result. To keep rows, put `>> list` before the step."
)


def failed_input(
    failure: BaseException | str | os.PathLike[str], step: Callable[[A], object], /
) -> A:
    """The value that `step`, a function or a node, was given when it raised `failure`.

    >>> from headrace import each
    >>> error = (each(float) >> list).safe_run(["2.5", "n/a"]).error
    >>> failed_input(error, float)
    'n/a'

    It is the same object, so it shows what the step changed in it. Raises `LookupError` if
    another step failed, or if the input was an iterator, which cannot be read again.

    `failure` may also be the path of the journal that a `resumable` run left, in any process.
    From there, as from a step that ran in another process, the value is a copy.
    """
    if not isinstance(failure, BaseException | str | os.PathLike):
        kind = type(failure).__name__
        raise TypeError(f"failed_input needs an exception or a journal's path, not a {kind}")
    if not isinstance(failure, BaseException):
        plan = build.step(step, "failed_input", "optional")
        return cast(A, _from_journal(os.fspath(failure), plan))
    blames = [note for error in failures(failure) for note in notes.blames(error)]
    name = text.subject(step._plan) if isinstance(step, build.Planned) else name_of(step)
    for note in blames:
        if not is_step(note.plan, step):
            continue
        if note.given is notes.UNKNOWN:
            raise LookupError(_NOT_KEPT.format(name))
        return cast(A, note.given)
    if not blames:
        raise LookupError("this error holds no input: no step raised it in this process")
    culprits = " and ".join(dict.fromkeys(repr(text.subject(note.plan)) for note in blames))
    raise LookupError(f"this error was raised in {culprits}, and not in {name!r}")


def is_step(failed: r.Plan, step: object) -> bool:
    """Whether `step` begins with what `failed` begins with, and so takes the same input."""
    first = first_step(failed)
    if isinstance(step, build.Planned):
        wanted = first_step(step._plan)
        if not isinstance(wanted, r.Call):
            return wanted.parts is first.parts
        step = wanted.fn
    return isinstance(first, r.Call) and step in (first.fn, underlying(first.fn))


def lasting_name(plan: r.Plan) -> str:
    """A name for the first step that is the same in every process.

    It leaves out the module, since a script is `__main__` only while it is the one being run.
    """
    if not isinstance(first := first_step(plan), r.Call):
        return text.name(first)
    name = str(getattr(underlying(first.fn), "__qualname__", None) or name_of(first.fn))
    return (first.label or name) if "<lambda>" in name else name.removesuffix(".__wrapped__")


def _from_journal(path: str, step: r.Plan) -> Any:
    from contextlib import closing

    from headrace._resuming.journal import Journal

    if not os.path.exists(path):
        raise LookupError(f"there is no journal at {path}: a run that succeeds deletes its own")
    with closing(Journal(path, create=False)) as journal:
        failed = journal.failures()
    if "<lambda>" in (name := lasting_name(step)):
        raise LookupError("a journal cannot tell lambdas apart: use def, or give it a name: .named")
    for stored in (stored for culprit, stored in failed if culprit == name):
        if stored is None:
            raise LookupError(_NOT_KEPT.format(name))
        return _load(stored, step)
    if not failed:
        raise LookupError(f"{path} holds no input: its last run did not end with a step's error")
    culprits = " and ".join(dict.fromkeys(repr(culprit) for culprit, _ in failed))
    raise LookupError(f"the last run of {path} failed in {culprits}, and not in {name!r}")


def _load(stored: bytes, step: r.Plan) -> Any:
    import io
    import pickle

    function = underlying(getattr(first_step(step), "fn", None))
    home = sys.modules.get(getattr(function, "__module__", None) or "")

    class Loader(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            # The script that failed as `__main__` has now been imported, under its own name.
            if module == "__main__" and home and hasattr(home, name.partition(".")[0]):
                module = home.__name__
            return super().find_class(module, name)

    return Loader(io.BytesIO(stored)).load()
