"""The handler for sources that are built with `headrace.extend.source`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, cast

from headrace._core.iterators.stopping import close
from headrace._core.rules import notes
from headrace._core.runtime.effects import Job, off_loop
from headrace._core.runtime.region import Region, Within
from headrace._core.site import Site, handles
from headrace._observing.watch import step_of
from headrace._publishing import inputs
from headrace._publishing.bookmarks import Bookmark, Request, kept_in
from headrace._streams import items
from headrace._streams.open_stream import OpenStream
from headrace._streams.records import Source
from headrace._streams.stream import stream
from headrace._values.block import Block
from headrace._values.errors import WiringError
from headrace._values.frozen import Frozen


class Reading:
    """Through this, a source accounts for the lines that it does not pass on.

    `request` is that of the `read_new` which it is read for, if any. `rows` counts those that it
    has given or rejected so far, and `shared` is a dict for the parts of one reading.
    """

    def __init__(self, site: Site, opened: OpenStream) -> None:
        self._step, self._opened = step_of(site), opened
        self.rows = 0
        self.shared: dict[Any, Any] = {}
        self._rejects = items.rejects_of(site, opened)
        self.request = None if site.repeats else opened.home.find(Request)

    @property
    def keeps_rejects(self) -> bool:
        """Whether there is a rejects sink. Without one, raise the error instead."""
        return self._rejects is not None

    def reject(self, item: object, *errors: object) -> None:
        """Send a row to the rejects sink."""
        if self._rejects is None:
            raise RuntimeError("this source has no rejects sink: check keeps_rejects first")
        self.rows += 1
        self._rejects.seen += 1
        self._rejects.add(item, self._rejects.seen - 1, errors)

    def skip(self, reason: str, count: int = 1) -> None:
        """Count a line that is not a row, such as a blank one."""
        if self._step is not None and count:
            self._step.skipped[reason] = self._step.skipped.get(reason, 0) + count

    def note(self, fact: object) -> None:
        """Leave a fact for the sinks of this run, which find it with `noted`."""
        inputs.note(fact, self._opened.item_region(), self._opened.home)

    def measure(self, share: Callable[[], float]) -> None:
        """Say how to find out, from any thread, what share of the input has been read."""
        if self._step is not None:
            self._step._share = share


class Bookmarked(Frozen):
    """Stands in for a source's function, and gives the bookmark that reads for one run."""

    begin: Callable[[], Bookmark[Any]]

    def __call__(self, region: Region) -> Bookmark[Any]:
        with Within(region):
            return self.begin()


@handles(Source)
def source(site: Site[Source], value: Any, region: Region) -> Job:
    plan = site.plan
    if not isinstance(plan.fn, Bookmarked):
        return stream(site, region, partial(_read, site, plan.fn))
    # Now, and not at the first row: a sink may ask for the bookmark before it reads.
    yield from off_loop(region)
    with notes.Blaming(site, region.run):
        region.token.check()
        site.emit("bookmark", region, plan.name)  # A checkpoint around it refuses.
        if (bookmarks := kept_in(region)) is None:
            raise WiringError(
                f"{plan.name} moves on only when the sinks have published, so it must be in a "
                "commit scope with them: (new >> ... >> sink).atomic(). To look at its rows "
                "without moving on, use head()."
            )
        bookmarks.add(bookmark := plan.fn(region), region)
    rows = stream(site, region, partial(_read, site, bookmark.read))
    rows.opened.hold_up(bookmarks)
    return rows


def _read(site: Site, read: Callable[[Reading], Any], opened: OpenStream) -> Iterator[Any]:
    plan, rows = cast(Source, site.plan), None
    opened.at_end(lambda reason: close(rows, reason))
    reading, token = Reading(site, opened), opened.region.token
    rows, rejects = iter(read(reading)), reading._rejects
    is_empty = True
    for item in rows:
        if token.cancelled:
            token.check()
        if type(item) is not Block:
            is_empty = False
            reading.rows += 1
            if rejects is not None:
                rejects.seen += 1
            yield item
            continue
        is_empty = is_empty and not item
        reading.rows += len(item)
        for part in (item,) if opened.takes_blocks else item:
            if token.cancelled:
                token.check()
            if rejects is not None:
                rejects.seen += len(item) if part is item else 1
            yield part
    if is_empty and not plan.allow_empty:
        reading.note(inputs.Empty(plan.place or plan.name))
