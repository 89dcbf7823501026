"""What each record does. A handler says which records it `handles`, and is imported here."""

from headrace._engine.handlers import (
    call,
    failure,
    fork,
    groups,
    observed,
    reshape,
    rows,
    scope,
    sequence,
    sink,
    source,
)

__all__ = [
    "call",
    "failure",
    "fork",
    "groups",
    "observed",
    "reshape",
    "rows",
    "scope",
    "sequence",
    "sink",
    "source",
]
