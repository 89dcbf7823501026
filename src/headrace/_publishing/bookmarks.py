"""How far a source has read: state that a commit scope publishes only if no row was lost."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Set
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeVar

from headrace._core.plan import records as r
from headrace._core.plan import text
from headrace._core.plan.walk import walk
from headrace._core.rules import notes
from headrace._core.rules.undo import Cleanup
from headrace._core.runtime.effects import Job
from headrace._core.runtime.extension import Extension
from headrace._core.runtime.region import Attempt, Region, Run, Within, current
from headrace._core.site import Handler, Site
from headrace._publishing.records import SINK, Sink
from headrace._values.block import Block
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
_NO_SINK = (
    "no sink in this .atomic() has taken the rows, so {bookmark} would move past them. Put the "
    "sink inside: (new >> ... >> sink).atomic(). If it is a function of yours, declare it with "
    "Load(function). To look at the rows without moving on, use head()."
)


class Bookmark(ABC, Generic[Row]):
    """One run of a `bookmarked_source`: where it starts and, once read, where the next will.

    It is staged as an output is, but is no sink, so steps may follow it. It is prepared before
    all outputs and published after them, with those that share its `transaction`. `name` tells
    it from the others of its scope, and is shown in errors.
    """

    name: str
    transaction: Hashable
    has_rows = True  # False once it is known to have given none, so that it needs no sink.
    sinks: Set[str] = frozenset()  # By `prepare`, the steps of its scope that took its rows.

    def check_sink(self, name: str, upserts: bool) -> None:
        """Refuse, by raising, a sink that its rows do not suit."""

    def check_steps(self, names: Set[str]) -> None:
        """Called with the name or place of every step: before any sink runs, if all are known."""

    @abstractmethod
    def read(self, reading: Any) -> Iterable[Row | Block]:
        """Give the new rows, as the function of a `source` does."""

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
        return bool(failed) and (not isinstance(failed[-1], Attempt) or failed[-1].was_retried)


class _Branches(dict[object, int]):
    """Provided inside groups: for each, the index of the member that we are in.

    The members of a group share an input, but none is given the rows of a source in another.
    """


def _are_apart(one: Region, other: Region) -> bool:
    ours, theirs = one.find(_Branches) or _Branches(), other.find(_Branches) or _Branches()
    return any(theirs.get(group, index) != index for group, index in ours.items())


class _Taker(NamedTuple):
    """A sink or a `Load` that rows may reach."""

    name: str
    upserts: bool | None  # None if any rows suit it.
    is_step: bool  # Whether `name` is that of a step, and not of an output that one has staged.


class Bookmarks(Extension):
    """The bookmarks of one commit scope, and the sinks that their rows have reached.

    A region that fails takes along the bookmarks that began in it.
    """

    def __init__(self, scope: Any, plan: r.Plan) -> None:
        self.scope, self._plan = scope, plan
        self.begun: dict[Bookmark[Any], Cleanup] = {}
        self.runs: set[Run] = set()  # Those in which one began, and those around them.
        self._checks: list[tuple[Callable[[Bookmark[Any]], object], Region]] = []
        self._doubts: dict[object, _Doubt] = {}
        self._homes: dict[Bookmark[Any], Region] = {}
        self._sinks: dict[_Taker, Region] = {}
        self._fed: dict[Bookmark[Any], dict[_Taker, Region]] = {}

    def around(self, proceed: Handler, site: Site, value: Any, region: Region) -> Job:
        # Through a shared wire, the rows of one member do reach another.
        if site.parent and isinstance(group := site.parent.plan, r.Group) and not group.wires:
            branches = _Branches({**(region.find(_Branches) or {}), group: site.index or 0})
            region = Region(region).provide(branches)
        if site.parent and site.parent.plan.kind == "using" and region.run is self.scope.region.run:
            self._steps.update(() if site.repeats else _names(site.plan))
        if isinstance(site.plan, r.Call) and kept_in(region) is self:
            return self._call(proceed, site, value, Region(region))
        return proceed(site, value, region)

    def _call(self, proceed: Handler, site: Site[Any], value: Any, own: Region) -> Job:
        plan = site.plan
        try:
            if plan.is_load:  # It acts at once, so the bookmarks hear of it first.
                with notes.Blaming(site, own.run, value):
                    self.add_sink(_Taker(_name(plan), False, is_step=True), own)
            result = yield from proceed(site, value, own)
        except Exception:
            if delivers(plan):
                note_lost_sink(repr(text.name(plan)), own.parent)
            raise
        finally:
            own.returned = True
        if isinstance(plan, Sink) or self.scope.count(own):
            with notes.Blaming(site, own.run):
                self.add_sink(_Taker(_name(plan), None, is_step=True), own)
        return result

    def needs_handlers(self, plan: r.Plan) -> bool:
        return delivers(plan)

    def on_event(self, event: str, site: Site, region: Region, *details: Any) -> None:
        if event == "recovered" and delivers(body := site.plan.parts[0]):
            note_lost_sink(repr(text.subject(body)), region)

    def add(self, bookmark: Bookmark[Any], region: Region) -> None:
        self._homes[bookmark], self._fed[bookmark] = region, {}
        self.begun[bookmark] = Cleanup(region, lambda error: self.begun.pop(bookmark, None))
        self.runs.update(each.run for each in region.lineage())
        if [each.name for each in list(self.begun)].count(bookmark.name) > 1:
            raise WiringError(
                f"{bookmark.name} is read twice in one commit scope, and each would give the same "
                "rows. Read it once and fork the stream, or give each a name of its own."
            )
        for check, where in self._checks.copy():
            if not _has_failed(where):
                check(bookmark)
        for sink, where in self._sinks.copy().items():
            if not where.returned and not _are_apart(region, where):  # It is pulling our rows.
                self._feed(bookmark, sink, where)

    def feeding(self, region: Region) -> list[Bookmark[Any]]:
        """The bookmarks whose rows may reach a step in `region`."""
        return [each for each in list(self.begun) if not _are_apart(self._homes[each], region)]

    def add_sink(self, sink: _Taker, region: Region) -> None:
        self._sinks[sink] = region
        for bookmark in self.feeding(region):
            self._feed(bookmark, sink, region)

    def _feed(self, bookmark: Bookmark[Any], sink: _Taker, region: Region) -> None:
        fed = self._fed[bookmark]
        if sink not in fed:
            if sink.upserts is not None:
                bookmark.check_sink(sink.name, sink.upserts)
            if not self._has_later_steps:
                bookmark.check_steps(self._steps)
        if sink not in fed or _has_failed(fed[sink]):
            fed[sink] = region

    @cached_property
    def _steps(self) -> set[str]:
        return _names(self._plan)

    @cached_property
    def _has_later_steps(self) -> bool:
        """Whether some are made during the run, and so are all known only at its end."""
        return any(step.hidden_steps for step in walk(self._plan))

    def require(self, check: Callable[[Bookmark[Any]], object], sink: Region) -> None:
        self._checks.append((check, sink))
        for bookmark in list(self.begun):
            check(bookmark)

    def await_end(self, stream: object, step: str, region: Region) -> None:
        self._doubts[stream] = _Doubt(_STOPPED_EARLY, step, region, list(self.begun))

    def note_end(self, stream: object) -> None:
        self._doubts.pop(stream, None)

    def close(self) -> list[Bookmark[Any]]:
        """The bookmarks left to publish, sorted so that all runs take their locks in one order."""
        left = [each for each, cleanup in self.begun.copy().items() if cleanup.withdraw()]
        return sorted(left, key=lambda bookmark: bookmark.name)

    def refuse_losses(self) -> None:
        # The latest first, since the streams before it stopped only because it did.
        for doubt in reversed(self._doubts.copy().values()):
            at_stake = [each for each in doubt.bookmarks if each in self.begun]
            if at_stake and not doubt.is_made_good():
                raise WiringError(doubt.message.format(step=doubt.step, bookmark=at_stake[0].name))
        for bookmark in list(self.begun):
            fed = [sink for sink, where in self._fed[bookmark].items() if not _has_failed(where)]
            if bookmark.has_rows and not fed and not _has_sink_for_each_row(self._plan):
                raise WiringError(_NO_SINK.format(bookmark=bookmark.name))
            if fed and self._has_later_steps:
                bookmark.check_steps(self._steps)
            # What a step's own code runs may be another sink on every run.
            bookmark.sinks = self._steps.intersection(sink.name for sink in fed if sink.is_step)


def _has_failed(region: Region) -> bool:
    return any(each.failed for each in region.lineage())


def _names(plan: r.Plan) -> set[str]:
    return {_name(step) for step in walk(plan) if isinstance(step, r.Call)}


def _name(step: r.Call) -> str:
    """A name that the user has given comes first, since a place may have the date in it."""
    return step.label or text.place(step) or step.name


def delivers(plan: r.Plan) -> bool:
    return SINK in plan.traits or r.LOAD in plan.traits


def _has_sink_for_each_row(plan: r.Plan) -> bool:
    """Whether it has an `each(sink)`, which is never called if every row is filtered out."""
    return any(
        each.kind in ("each", "each_batch") and delivers(each.parts[0]) for each in walk(plan)
    )


def kept_in(region: Region) -> Bookmarks | None:
    """The bookmarks of the scope that `region` is in. The scope of a rejects sink has none."""
    found = region.find(Bookmarks)
    return found if found and region.find(type(found.scope)) is found.scope else None


def note_lost_sink(name: str, region: Region) -> None:
    """A failure in `region` has kept a sink from staging its output, or has discarded it."""
    if (found := kept_in(region)) and found.begun:
        found._doubts[object()] = _Doubt(_LOST_SINK, name, region, list(found.begun))


def note_output(name: str | None, upserts: bool | None, region: Region) -> None:
    """A step in `region` is about to stage an output."""
    if found := kept_in(region):
        found.add_sink(_Taker(name or "this sink", upserts, is_step=False), region)


def bookmarks() -> list[Bookmark[Any]]:
    """The bookmarks in the commit scope around the calling step whose rows may reach it."""
    return found.feeding(region) if (found := (region := current()).find(Bookmarks)) else []


def check_bookmarks(check: Callable[[Bookmark[Any]], object], /) -> None:
    """Call `check` with each bookmark of the commit scope, also those that begin later.

    It is for a sink that is not safe with only the new rows, and refuses by raising.
    """
    if found := (region := current()).find(Bookmarks):
        found.require(check, region)
