"""What has been published inside a region, for the retry or the error that must know."""

from __future__ import annotations

from typing import Literal, TypeAlias

from headrace._core.rules import notes
from headrace._core.runtime.region import Region

State: TypeAlias = Literal["published", "being published", "outcome unknown", "not published"]

APPENDED = (
    "this attempt has published an append, or began to, and another would double those rows. "
    "With .atomic() around the attempt, it appends last."
)
_STATES: tuple[State, ...] = "published", "being published", "outcome unknown", "not published"
_MOST_NAMES = 20


class Receipt:
    """Where one output stands, once its publishing has begun."""

    def __init__(self, name: str | None) -> None:
        self.name = name or "output"
        self.state: State = "being published"


class Receipts(list[Receipt], notes.Progress):
    def note_on(self, error: BaseException) -> None:
        """Say what was published, unless nothing can have been."""
        names: dict[State, dict[str, None]] = {state: {} for state in _STATES}
        for receipt in self.copy():
            names[receipt.state][receipt.name] = None
        if any(names[state] for state in _STATES[:-1]):
            parts = [f"{state}: {_listed([*names[state]])}" for state in _STATES if names[state]]
            notes.add_note(error, "; ".join(parts))


def latest(region: Region) -> Receipts:
    """The latest receipts in a region. Older ones are dropped, as a run may publish without end."""
    return region.mark(Receipts, Receipts())


def record(receipts: Receipts, region: Region) -> None:
    for kept in map(latest, region.lineage()):
        kept.extend(receipts)
        del kept[: -max(len(receipts), _MOST_NAMES + 1)]


def mark_appended(region: Region) -> None:
    """Call this before an append is published. Extensions hear of it as the event "appending"."""
    region.forbid_repeat(APPENDED)
    # Also those that the region has shut out, as it does for a pipeline that `publish` runs.
    for extension in {each for outer in region.lineage() for each in outer.provided.extensions}:
        extension.on_event("appending", None, region)


def _listed(names: list[str]) -> str:
    return "..., " * (len(names) > _MOST_NAMES) + ", ".join(names[-_MOST_NAMES:])
