"""The records for sinks and for `atomic`, and the rule that no step follows a sink in a scope."""

from __future__ import annotations

from itertools import pairwise

from headrace._core.plan import records as r
from headrace._core.plan import text
from headrace._core.plan.walk import walk
from headrace._values.errors import WiringError

# Traits: it holds a declared sink; a step with a rejects sink; a sink that appends as rows come.
SINK, REJECTS, UNSTAGED = "sink", "rejects", "unstaged"


class Sink(r.Call):
    """A function that is declared to call `stage`."""

    kind = "sink"
    place: str | None = None
    replaces: object = False  # True, or what tells its target from others of the same place.

    def __post_init__(self) -> None:
        r.Plan.__post_init__(self)
        super().__post_init__()
        self.traits |= {SINK, r.REPLACES} if self.replaces else {SINK}

    def target(self) -> tuple[str, object] | None:
        return (self.place, self.replaces) if self.place and self.replaces else None

    def written(self) -> str | None:
        return None if self.place else self.name


class UnstagedSink(Sink):
    """One that appends each row as it comes, and so never calls `stage`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.traits |= {UNSTAGED}


class OpensScope(r.Plan):
    """A record whose sinks publish together."""


class Atomic(r.Wrapper, OpensScope):
    kind, is_framed = "atomic", True


def after_sink(follower: r.Plan) -> WiringError:
    error = WiringError(
        f"{text.subject(follower)!r} comes after a sink inside fork or atomic(), where the sink's "
        "output is not published yet. Move it after the fork or the atomic(). Sinks that should "
        "publish together go side by side, with & or in a fork. resumable() counts as an atomic()."
    )
    vars(error)["is_after_sink"] = True
    return error


def is_after_sink(error: BaseException) -> bool:
    return "is_after_sink" in vars(error)


def checked_scope(plan: OpensScope) -> r.Plan:
    """Refuse steps after a declared sink. Users' own sinks are found out when they stage."""
    stages: set[r.Plan] = set()
    for current in walk(plan):
        # The sinks of `each` and of `rejects=` run only while a later step reads the stream.
        parts = () if current.is_step and not isinstance(current, OpensScope) else current.parts
        is_staging = isinstance(current, Sink) and type(current) is not UnstagedSink
        if is_staging or stages.intersection(parts):
            stages.add(current)
        for after in (after for before, after in pairwise(parts) if before in stages):
            match current, after:
                case r.Chain(), r.Chain(label=None) as rest:
                    raise after_sink(rest.members()[0])
                case r.Chain(), follower:
                    raise after_sink(follower)
                case r.Group(operator="then"), follower if follower not in stages:
                    raise after_sink(follower)
    return plan
