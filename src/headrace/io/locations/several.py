"""Several files as one location, which can only be read."""

from __future__ import annotations

from collections.abc import Sequence

from headrace.io.locations.base import Location


class Several(Location):
    """The files of each part in turn. One that two parts name is read once."""

    def __init__(self, parts: Sequence[Location]) -> None:
        if not parts:
            raise ValueError("a list of locations cannot be empty")
        self.parts = tuple(parts)

    def __str__(self) -> str:
        shown, more = self.parts[:3], len(self.parts) - 3
        return ", ".join(map(str, shown)) + (f" and {more} more" if more > 0 else "")

    def files(self) -> list[Location]:
        found = (file for part in self.parts for file in part.files())
        return list({file.identity: file for file in found}.values())

    def exists(self) -> bool:
        return all(part.exists() for part in self.parts)
