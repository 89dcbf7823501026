"""What a position knows of the job that it serves, so that no other job goes on from it."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable
from typing import NamedTuple

from headrace import WiringError
from headrace.io.incremental.digests import digest


class Job(NamedTuple):
    source: str | None = None  # The file, URL or database that the source read, if known.
    since: int = 0  # The cursor that the source was given, which may be part of its URL or path.
    sinks: Collection[str] = ()
    tables: Collection[str] = ()  # Those that have been given rows.


class Consent:
    """The tokens with which the user lets a run go on. Each holds for one doubt, and one run."""

    def __init__(self, position: str, state: object, accept: str | None) -> None:
        self._position, self._state = position, state
        # From the environment too, for a job that is started by a command or a scheduler.
        self._given = f"{accept},{os.environ.get('HEADRACE_ACCEPT')}".split(",")
        self._used: dict[str, None] = {}

    def ask(self, doubt: str, ways_on: Iterable[str], otherwise: str) -> str:
        """The way on that the user has chosen. If there is none, the run is refused."""
        tokens = {digest([self._state, doubt, way])[:10]: way for way in ways_on}
        for token in tokens.keys() & self._given:
            self._used[token] = None
            return tokens[token]
        offers = " ".join(
            f'To {way}, pass accept="{",".join([*self._used, token])}" to read_new.'
            for token, way in tokens.items()
        )
        raise WiringError(
            f"{self._position} {doubt}. {offers} A token may be set in HEADRACE_ACCEPT too. "
            f"{otherwise}"
        )
