"""What has been published inside a part of a run, for the retry or the error that must know."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Literal, TypeAlias

from headrace._engine.rules import notes
from headrace._engine.runtime.cached import cached
from headrace._engine.runtime.region import Region

State: TypeAlias = Literal["published", "being published", "outcome unknown", "not published"]

_STATES: tuple[State, ...] = "published", "being published", "outcome unknown", "not published"
_MOST_NAMES = 20


class Receipt:
    """Where one output stands, once its publishing has begun."""

    def __init__(self, name: str | None) -> None:
        self.name = name or "output"
        self.state: State = "being published"


class Ledger(Region):
    """The region of a run, an attempt or a timeout."""

    appended = was_retried = has_rejects = False

    @cached
    def receipts(self) -> list[Receipt]:
        """Only the latest, since a run may publish without end."""
        return []

    @cached
    def remote_tasks(self) -> set[object]:
        """Those that another process may be running, and that have not said what they appended."""
        return set()

    @cached
    def before_retry(self) -> dict[Callable[[], object], None]:
        """To be called if this attempt is followed by another."""
        return {}

    @cached
    def rejects_written(self) -> set[str]:
        return set()


def ledgers(region: Region) -> list[Ledger]:
    return [outer for outer in region.lineage() if isinstance(outer, Ledger)]


def mark_appended(region: Region) -> None:
    for ledger in ledgers(region):
        ledger.appended = True


def record(receipts: list[Receipt], region: Region) -> None:
    for ledger in ledgers(region):
        ledger.receipts.extend(receipts)
        del ledger.receipts[: -max(len(receipts), _MOST_NAMES + 1)]


def note_receipts(error: BaseException, receipts: Iterable[Receipt]) -> None:
    """Say on `error` what was published, unless nothing can have been."""
    names: dict[State, dict[str, None]] = {state: {} for state in _STATES}
    for receipt in list(receipts):
        names[receipt.state][receipt.name] = None
    if any(names[state] for state in _STATES[:-1]):
        parts = [f"{state}: {_listed([*names[state]])}" for state in _STATES if names[state]]
        notes.add_note(error, "; ".join(parts))


def _listed(names: list[str]) -> str:
    return "..., " * (len(names) > _MOST_NAMES) + ", ".join(names[-_MOST_NAMES:])
