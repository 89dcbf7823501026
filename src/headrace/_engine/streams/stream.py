"""The iterator that stream steps give."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import suppress
from typing import Any

from headrace._plan import text
from headrace._plan.records import Plan
from headrace._values.errors import WiringError


class Stop(BaseException):
    """Thrown into a stream to end it: for the failure `reason`, or else because enough was read."""

    def __init__(self, reason: BaseException | None) -> None:
        self.reason = reason


def stop(guard: Generator[Any, None, None], reason: BaseException | None) -> None:
    # Abandoned work may be inside it on another thread. That work stops at its next item.
    if not guard.gi_running and guard.gi_frame is not None:  # type: ignore[attr-defined]
        with suppress(StopIteration):
            guard.throw(Stop(reason))


class Stream(Iterator[Any]):
    """Lazy rows that refuse a second reading, which would otherwise find nothing."""

    __slots__ = ("__weakref__", "_plan", "_taken", "guard", "rows")

    def __init__(self, plan: Plan, guard: Generator[Any, None, None], rows: Iterator[Any]) -> None:
        self._plan = plan
        self._taken = False
        self.guard = guard
        self.rows = rows

    def __iter__(self) -> Iterator[Any]:
        if self._taken:
            raise WiringError(
                f"the stream from {text.name(self._plan)!r} is being iterated a second time, but can be read "
                "only once. Use fork(a, b) to read it twice in one pass, `>> list` to keep its "
                "rows, or `rows = iter(rows)` to read on where a loop left off."
            )
        self._taken = True
        return self.rows

    def __next__(self) -> Any:
        return next(self.rows)

    def close(self) -> None:
        """Stop reading, and close the source."""
        stop(self.guard, None)

    def __repr__(self) -> str:
        return f"<lazy stream from {text.name(self._plan)}>"
