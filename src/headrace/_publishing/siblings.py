"""Letting the sinks of one `split_by` agree, since together they write one set of data."""

from __future__ import annotations

from typing import Any

from headrace._core.runtime.region import Region, Within, current


class _Shared(dict[Any, Any]):
    pass


def as_siblings() -> Within:
    """A block whose sinks share one dict. A split within a split shares the outer one's."""
    region = current()
    return Within(region if region.find(_Shared) is not None else Region(region).provide(_Shared()))


def shared_by_split() -> dict[Any, Any]:
    """A dict that all the sinks of the current `split_by` share; outside one, a new dict.

    All of them have returned before the first `prepare`, so they can agree there on a schema.
    """
    shared = current().find(_Shared)
    return {} if shared is None else shared
