"""What a job's result holds, besides the `Written` of each output."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from headrace.io import Written


@dataclass(frozen=True)
class Flagged:
    """How many records failed an `OPTIONAL` validator, and went on."""

    validator: str
    rows: int


@dataclass(frozen=True)
class Partition:
    """One input file of a job with a `glob`, and what became of it.

    It has `written` if it was mapped, `error` if that failed, and neither if its output existed.
    `skipped` counts the lines that were not rows, by reason.
    """

    source: str
    destination: str
    written: Written | None = None
    skipped: dict[str, int] = field(default_factory=dict)
    error: str | None = None
    traceback: str | None = field(default=None, repr=False)
