"""What each of the core's records does. A module that `handles` one is imported here."""

from headrace._core.handlers import call, fallback, graph, groups, rate, retry, sequence, timeout

__all__ = ["call", "fallback", "graph", "groups", "rate", "retry", "sequence", "timeout"]
