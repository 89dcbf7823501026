"""Several files as one location, which can only be read."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import NoReturn

from headrace.io.locations.base import Location


class Several(Location):
    """The files of each part in turn. One that two parts name is read once."""

    def __init__(self, parts: Sequence[Location]) -> None:
        if not parts:
            raise ValueError("a list of locations cannot be empty")
        self._parts = tuple(parts)

    def __str__(self) -> str:
        shown, more = self._parts[:3], len(self._parts) - 3
        return ", ".join(map(str, shown)) + (f" and {more} more" if more > 0 else "")

    def files(self) -> list[Location]:
        found = (file for part in self._parts for file in part.files())
        return list({file.identity: file for file in found}.values())

    def open(self) -> NoReturn:
        raise ValueError(f"{self}: expected one file here")

    def exists(self) -> bool:
        return all(part.exists() for part in self._parts)


class Matching(Location):
    """The files that match a pattern when a run begins to read them."""

    def __init__(self, pattern: Location, locate: Callable[[str], Location], shown: str) -> None:
        if type(pattern).matches is Location.matches:
            pattern.matches()  # which says why not
        self._pattern, self._locate, self._shown = pattern, locate, shown

    def __str__(self) -> str:
        return self._shown

    def files(self) -> list[Location]:
        # Office keeps a ~$ file beside each one that someone has open.
        names = {n for n in self._pattern.matches() if not os.path.basename(n).startswith("~$")}
        if not names:
            raise FileNotFoundError(f"no file matches {self}")
        return list(map(self._locate, sorted(names)))

    def open(self) -> NoReturn:
        raise ValueError(f"{self}: expected one file here")

    def exists(self) -> bool:
        try:
            return bool(self.files())
        except FileNotFoundError:
            return False
