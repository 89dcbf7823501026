"""What each record does. A handler says which records it `handles`, and is imported here."""

from headrace._engine.handlers import (
    call,
    failure,
    fork,
    graph,
    groups,
    observed,
    rate,
    reshape,
    resume,
    rows,
    scope,
    sequence,
    sink,
    source,
    using,
)

__all__ = [
    "call",
    "failure",
    "fork",
    "graph",
    "groups",
    "observed",
    "rate",
    "reshape",
    "resume",
    "rows",
    "scope",
    "sequence",
    "sink",
    "source",
    "using",
]
