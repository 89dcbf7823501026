"""Letting a sink know that a source of its run gave no rows, which may be a failed export."""

from __future__ import annotations

from headrace._engine.rules.cleanup import Cleanup
from headrace._engine.runtime.region import Region, current


class MayBeEmpty:
    """Provided to a rejects sink, for which no rows is the good case."""


class _Empty(Cleanup):
    """Held by the regions around the source, until one fails and so undoes the reading."""

    __slots__ = ("place",)
    place: str


def note_empty(place: str, *regions: Region) -> None:
    for region in regions:
        _Empty(region, lambda error: None).place = place


def empty_source() -> str | None:
    """The place of a source of this run that gave no rows, and did not `allow_empty`.

    A sink that is about to replace data with no rows asks this, and refuses if there is one.
    """
    if (region := current()).find(MayBeEmpty):
        return None
    held = (each for outer in region.lineage() for each in outer.exits.copy())
    return next((getattr(each, "place", "a source") for each in held if type(each) is _Empty), None)
