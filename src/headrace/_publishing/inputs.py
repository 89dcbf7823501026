"""What a run's sources have found, for a sink that is about to replace data to ask."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple, TypeVar

from headrace._core.rules.undo import Cleanup
from headrace._core.runtime.region import Region, current

T = TypeVar("T")


class OfRejects:
    """Provided to a rejects sink, whose rows are not those of the sources."""


class Empty(NamedTuple):
    """A source gave no rows, or a step rejected every one."""

    place: str


class _Note(Cleanup):
    """Held by the regions around the source, until one fails and so undoes the reading."""

    __slots__ = ("fact",)
    fact: object


def note(fact: object, *regions: Region) -> None:
    for region in regions:
        if fact not in _facts(region):  # A run may read files without end.
            _Note(region, lambda error: None).fact = fact


def _facts(region: Region) -> Iterator[object]:
    held = (each for outer in region.lineage() for each in outer.exits.copy())
    return (getattr(each, "fact", None) for each in held if type(each) is _Note)


def all_noted(kind: type[T], /) -> list[T]:
    """The facts of this class that the sources of the calling step's run gave to `Reading.note`."""
    facts = () if (region := current()).find(OfRejects) else _facts(region)
    return [fact for fact in facts if isinstance(fact, kind)]


def noted(kind: type[T], /) -> T | None:
    """One of those, if there is any."""
    return next(iter(all_noted(kind)), None)


def empty_source() -> str | None:
    """The place of a source of this run that gave no rows, and did not `allow_empty`.

    A sink that is about to replace data with no rows asks this, and refuses if there is one. It
    is also the name of a step that rejected every row.
    """
    return empty.place if (empty := noted(Empty)) else None
