"""How far a source has read: state that a commit scope publishes only if no row was lost."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any, Generic, NamedTuple, TypeVar

from headrace._engine.rules.block import Block
from headrace._engine.rules.cleanup import Cleanup
from headrace._engine.rules.ledger import Ledger
from headrace._engine.runtime.region import Region, Run, Within, current
from headrace._values.errors import WiringError

Row = TypeVar("Row", covariant=True)

_STOPPED_EARLY = (
    "the stream from {step!r} was not read to its end, so {bookmark} would move past rows that no "
    "sink got. Nothing is published. To load fewer rows, limit them in the source, in order of "
    "the cursor; to look at a few, use head()."
)
_LOST_SINK = (
    "a failure was recovered that cost {step} its output, so {bookmark} would move past rows that "
    "were not written. Nothing is published. Put on_failure or or_else around the .atomic(), use "
    "with_retry, or set bad items aside with rejects=."
)


class Bookmark(ABC, Generic[Row]):
    """One run of a `bookmarked_source`: where it starts and, once read, where the next will.

    It is staged as an output is, but is no sink, so steps may follow it. It is prepared before
    all outputs and published after them, with those that share its `transaction`. `name` tells
    it from the others of its scope, and is shown in errors.
    """

    name: str
    transaction: Hashable
    may_repeat = True  # Until a sink says that it would hold a row twice if given it again.

    @abstractmethod
    def read(self, reading: Any) -> Iterable[Row | Block]:
        """As the function of a `source`."""

    @abstractmethod
    def prepare(self, shared: dict[Any, Any]) -> None: ...

    @abstractmethod
    def publish(self) -> None: ...

    @abstractmethod
    def discard(self) -> None:
        """Undo `prepare`, which may not have been called."""


class Request:
    """What a bookmark asks of its source: every row from `since`, which is None for all.

    The streams that are made inside `with request.open():` say here if they gave fewer.
    """

    limit: str | None = None  # One that was reached, as the user wrote it.
    is_unordered = False  # Rows were left unread that came in no promised order.

    def __init__(self, since: object) -> None:
        self.since = since

    def open(self) -> AbstractContextManager[None]:
        return Within(Region(current()).provide(self))

    def note_limit(self, words: str, count: int) -> None:
        if count != 1:  # which is how the source looks something up
            self.limit = words

    def counted(self, taken: Iterable[Row], count: int) -> Iterator[Row]:
        """The rows of a `take(count)`."""
        given = 0
        for row in taken:
            given += 1
            yield row
        if given == count:
            self.note_limit(f"take({count})", count)


class _Doubt(NamedTuple):
    """Work in `region` that has not seen the rows of these bookmarks through."""

    message: str
    step: str
    region: Region
    bookmarks: list[Bookmark[Any]]

    def is_made_good(self) -> bool:
        """Whether the work was retried, or was an item's that went to the rejects."""
        failed = [each for each in self.region.lineage() if each.failed]
        return bool(failed) and (not isinstance(failed[-1], Ledger) or failed[-1].was_retried)


class Bookmarks:
    """Those of one commit scope. A region that fails takes the ones that began in it along."""

    def __init__(self, scope: object) -> None:
        self.scope = scope
        self.begun: dict[Bookmark[Any], Cleanup] = {}
        self.runs: set[Run] = set()  # Those in which one began, and those around them.
        self._checks: list[tuple[Callable[[Bookmark[Any]], object], Region]] = []
        self._doubts: dict[object, _Doubt] = {}

    def add(self, bookmark: Bookmark[Any], region: Region) -> None:
        self.begun[bookmark] = Cleanup(region, lambda error: self.begun.pop(bookmark, None))
        self.runs.update(each.run for each in region.lineage())
        if [each.name for each in list(self.begun)].count(bookmark.name) > 1:
            raise WiringError(
                f"{bookmark.name} is read twice in one commit scope, and each would give the same "
                "rows. Read it once and fork the stream, or give each a name of its own."
            )
        for check, sink in self._checks.copy():
            if not any(each.failed for each in sink.lineage()):
                check(bookmark)

    def require(self, check: Callable[[Bookmark[Any]], object], sink: Region) -> None:
        self._checks.append((check, sink))
        for bookmark in list(self.begun):
            check(bookmark)

    def await_end(self, stream: object, step: str, region: Region) -> None:
        self._doubts[stream] = _Doubt(_STOPPED_EARLY, step, region, list(self.begun))

    def note_end(self, stream: object) -> None:
        self._doubts.pop(stream, None)

    def close(self) -> list[Bookmark[Any]]:
        """Those that are left to publish, in an order that makes runs take their locks alike."""
        left = [each for each, cleanup in self.begun.copy().items() if cleanup.withdraw()]
        return sorted(left, key=lambda bookmark: bookmark.name)

    def refuse_losses(self) -> None:
        # The latest first, since the streams before it stopped only because it did.
        for doubt in reversed(self._doubts.copy().values()):
            at_stake = [each for each in doubt.bookmarks if each in self.begun]
            if at_stake and not doubt.is_made_good():
                raise WiringError(doubt.message.format(step=doubt.step, bookmark=at_stake[0].name))


def kept_in(region: Region) -> Bookmarks | None:
    """Those of the scope that `region` is in, unless that is the scope of a rejects sink."""
    found = region.find(Bookmarks)
    return found if found and region.find(type(found.scope)) is found.scope else None


def note_lost_sink(name: str, region: Region) -> None:
    """A failure in `region` has kept a sink from staging its output, or has discarded it."""
    if (found := kept_in(region)) and found.begun:
        found._doubts[object()] = _Doubt(_LOST_SINK, name, region, list(found.begun))


def bookmarks() -> list[Bookmark[Any]]:
    """Those that have begun in the commit scope around the calling step."""
    return list(found.begun) if (found := current().find(Bookmarks)) else []


def check_bookmarks(check: Callable[[Bookmark[Any]], object], /) -> None:
    """Call `check` with each bookmark of the commit scope, also those that begin later.

    It is for a sink that is not safe with only the new rows, and refuses by raising.
    """
    if found := (region := current()).find(Bookmarks):
        found.require(check, region)
