"""The records for `checkpoint` and `resumable`, and their builders."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from datetime import timedelta
from typing import Literal, TypedDict

from headrace._core.plan import records as r
from headrace._core.plan import text
from headrace._core.plan.walk import walk
from headrace._publishing.records import REJECTS, SINK, Atomic, checked_scope
from headrace._resuming.keys import CanonicalRepr, NoKey
from headrace._resuming.libraries import Trusted
from headrace._values import checks
from headrace._values.errors import WiringError


class Checkpoint(r.Wrapper):
    kind, is_framed = "checkpoint", True
    version: object
    package: str  # Of the code that made it, which is the user's own wherever it is installed.
    trust: Trusted


class Resumable(Atomic):
    kind = "resumable"
    journal: str
    max_age: float
    if_stale: Literal["refuse", "redo"]
    accept: str | None
    keep: bool

    def options(self) -> list[str]:
        return [repr(self.journal)]


class Preview(Resumable):
    """Uses what results it can, and leaves the journal as it was."""


class ResumeOptions(TypedDict, total=False):
    max_age: float | timedelta
    if_stale: Literal["refuse", "redo"]
    accept: str | None
    keep: bool


def checkpoint(plan: r.Plan, version: object, trust: Sequence[object]) -> r.Plan:
    if not isinstance(trust, list | tuple):
        raise TypeError("trust= takes a list of objects or classes, as in trust=[client]")
    if plan.wires:
        raise WiringError(
            "a checkpoint finds its results by its input, which a wire would bypass. Write "
            "`wire >> step.checkpoint()`, and not `(wire >> step).checkpoint()`."
        )
    if any(isinstance(record, Resumable) for record in walk(plan)):
        raise WiringError("resumable() goes around the checkpoints, and not inside one")
    if plan.traits & {SINK, REJECTS}:
        raise WiringError(sink_inside(text.subject(plan)))
    try:
        CanonicalRepr().of(version)
    except NoKey as error:
        raise TypeError(f"version= takes data, such as a str or a tuple, but {error}") from None
    return Checkpoint((plan,), None, version, _callers_package(), Trusted(trust))


def resumable(
    plan: r.Plan,
    journal: str | os.PathLike[str],
    *,
    max_age: float | timedelta = timedelta(hours=12),
    if_stale: Literal["refuse", "redo"] = "refuse",
    accept: str | None = None,
    keep: bool = False,
) -> r.Plan:
    path = os.fsdecode(journal)
    if not path or "://" in path:
        raise ValueError("a journal is a file on this machine: give a path such as 'job.journal'")
    if if_stale not in ("refuse", "redo"):
        raise ValueError(f'if_stale is "refuse" or "redo", not {if_stale!r}')
    if not isinstance(accept, str | None):
        raise TypeError(f"accept= takes the token that a refusal gave, not {accept!r}")
    if any(isinstance(record, Resumable) for record in walk(plan)):
        raise inside_scope()
    checkpoints(plan)
    seconds = checks.seconds("max_age", max_age, positive=True)
    return checked_scope(Resumable((plan,), None, path, seconds, if_stale, accept, keep))


def checkpoints(plan: r.Plan) -> dict[str, Checkpoint]:
    """The checkpoints that can be seen before a run, by name. One may stand at many places."""
    found: dict[str, Checkpoint] = {}
    for record in (each for each in walk(plan) if isinstance(each, Checkpoint)):
        if found.setdefault(name := text.subject(record), record) is not record:
            raise one_name(name)
    return found


def _callers_package() -> str:
    frame = sys._getframe()
    while (package := _package(frame.f_globals)) == "headrace" and frame.f_back:
        frame = frame.f_back
    return package


def _package(namespace: dict[str, object]) -> str:
    return str(namespace.get("__name__")).partition(".")[0]


def sink_inside(name: str) -> str:
    return (
        f"the checkpoint {name!r} holds a sink, whose output would be missing whenever a result "
        "was reused. Move the sink, or the step with rejects=, out of the checkpoint."
    )


def one_name(name: str) -> WiringError:
    return WiringError(
        f"two checkpoints are named {name!r}, and would get each other's results. Give each a name "
        'of its own, as in step.checkpoint().named("first"), or pass what differs as the input.'
    )


def inside_scope() -> WiringError:
    return WiringError(
        "resumable() is inside a fork, an atomic() or another resumable(), which would publish "
        "after its journal was gone. Move resumable() to the outside; it does what atomic() does."
    )
