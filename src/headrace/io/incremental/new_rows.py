"""One run of `read_new`: which rows it gives, and where the next run starts."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from contextlib import ExitStack, closing, nullcontext, suppress
from itertools import chain, islice
from math import inf
from time import monotonic
from types import GeneratorType
from typing import Any, NamedTuple, NoReturn

from headrace import Node, WiringError
from headrace.extend import Block, Bookmark, Reading, Request, Sorter, blocks, source_place
from headrace.io.errors import DataError
from headrace.io.incremental.cursors import Scale
from headrace.io.incremental.digests import NoDigest
from headrace.io.incremental.in_order import RowsInOrder, in_parts
from headrace.io.incremental.inbox_files import Inbox
from headrace.io.incremental.job import Consent
from headrace.io.incremental.positions import Listed, Position, Seen, State
from headrace.io.incremental.window import Window
from headrace.io.locations.inbox import listing_an_inbox
from headrace.io.sql.write.load_tables import Target
from headrace.io.sql.write.transaction import Transaction

_OLD = "old"  # what a trace calls the rows that are not passed on
_GO_ON = "go on with only the rows that are new since then"
_DATED = ' (if its place changes from run to run, give it a name, as in .named("daily"))'
_AS_LOADED = "count the unknown rows there as loaded, as after an edit of key="
_AS_NEW = "load them as new, as after a row was deleted"


class Settings(NamedTuple):
    source: Callable[..., Any]
    cursor: Callable[[Any], Any] | None  # With none, every row is at 0, and stays listed for ever.
    key: Callable[[Any], object] | None
    scale: Scale
    position: Position
    accept: str | None


class NewRows(Bookmark[Any]):
    def __init__(self, settings: Settings) -> None:
        self._source, self._cursor, self._key, self._scale, self.position, accept = settings
        position, scale = self.position, self._scale
        self.name, self.transaction = str(position), Transaction.key(position.database)
        self._open: Transaction | None = None
        self._stored = position.load()
        self._seen = seen = self._starting_point()
        self.number = 1 + (self._stored.batch if self._stored else 0)
        self.outputs = set(self._stored.outputs if self._stored else ())
        self._consent = Consent(self.name, (position.name, self.number, seen.floor), accept)
        self._window = self._first_window()
        self._since = max(seen.floor, seen.start)
        self._request = Request(scale.cursor(self._since) if self._cursor else None)
        self._job, self._tables = seen.job, set(seen.job.tables)
        self._steps: Set[str] | None = None
        self._floor, self._files = seen.floor, seen.files
        self._rows, self._latest = 0, scale.latest()
        # Of the cursors that the source gives to this run.
        self._previous: float = -inf
        self._highest: float = -inf
        self._lowest_above_floor: float = inf
        self._is_ascending, self.has_rows = True, False

    def _starting_point(self) -> Seen:
        kind, start = self._scale.kind if self._cursor else "none", self._scale.start
        nothing = Seen(kind, start, start - 1)
        seen = self._stored.seen if self._stored else nothing
        if seen.kind != kind:
            raise ValueError(
                f"{self.position} was kept for a cursor of kind {seen.kind!r}, and this one is "
                f"{kind!r}; change it back or, {self.position.how_to_reset}"
            )
        # Until a row has been loaded, none can be doubled.
        return nothing if seen.highest is None and start < seen.start else seen

    def _first_window(self) -> Window | None:
        seen = self._seen
        if self._cursor and not self._key:
            return None
        was_keyed = not self._key and seen.by_key.cursors
        if was_keyed or (self._key and seen.highest is not None and not seen.lists_rows):
            self._ask(
                f"was kept {'with' if was_keyed else 'without'} key=, and so cannot tell which of "
                "the latest rows it has had",
                "give them all again",
            )
        if self._key:
            return Window(seen.by_key, seen.by_row)
        return Window(seen.by_row, Listed([], []), has_keys=False)

    def _ask(self, doubt: str, *ways_on: str) -> str:
        return self._consent.ask(doubt, ways_on, f"Or, {self.position.how_to_reset}.")

    # The job

    def check_sink(self, name: str, upserts: bool) -> None:
        if self._cursor and upserts and self._key:
            raise WiringError(
                f"with key=, {self.name} passes over a row that changes while its cursor stays "
                f"the same, so the upsert to {name} would keep the old values. Drop key=. A job "
                "that also appends needs a second read_new for that."
            )
        if self._cursor and not upserts and not self._key:
            raise WiringError(
                f"without key=, {self.name} gives the rows within lag again on every run, so "
                f"{name} would get them twice. Add key=, as in key=lambda row: row.id, or upsert. "
                "A job that also upserts needs a second read_new for that."
            )

    def check_steps(self, names: Set[str]) -> None:
        self._steps = steps = set(map(self._portable, names))
        if gone := sorted(set(self._seen.job.sinks) - steps):
            self._ask(f"has fed {', '.join(gone)}, which this job does not write{_DATED}", _GO_ON)

    def note_table(self, target: Target, *, has_rows: bool) -> None:
        name = self._portable(str(target))
        if name in self._seen.job.tables and not target.exists():
            self._ask(f"has loaded rows into {name}, which is no longer there", _GO_ON)
            self._tables.discard(name)
        if has_rows:
            self._tables.add(name)

    def _check_source(self, node: Node[Any, Any]) -> None:
        place, was = source_place(node), self._job.source
        if place is None:
            return
        self._job = self._job._replace(source=self._portable(place), since=self._since)
        if was in (None, self._job.source):
            return
        if self._cursor:  # A URL or a path may have `since` in it.
            earlier = self._source(self._scale.cursor(self._seen.job.since))
            if isinstance(earlier, Node) and self._portable(source_place(earlier) or "") == was:
                return
        now = self._job.source
        self._ask(f"was kept for the source {was}, and this one is {now}{_DATED}", _GO_ON)

    def _portable(self, place: str) -> str:
        """What is in the position's own database moves with it."""
        database = str(self.position.database)
        return "this database" if place == database else place.removeprefix(f"{database}, ")

    # The rows

    def read(self, reading: Reading) -> Iterator[Any]:
        try:
            with closing(Sorter()) as sorter:
                waiting, began = RowsInOrder(sorter), monotonic()
                with ExitStack() as stack:
                    self._gather(self._opened(stack), waiting, reading)
                self._raise_floor(monotonic() - began)
                loaded = self._resolve_doubts()
                for cursors, keys, rows in waiting:
                    if self._window and cursors[-1] > self._floor:
                        self._window.add(cursors, keys)
                    if loaded and not loaded.isdisjoint(cursors):
                        rows = [
                            row for at, row in zip(cursors, rows, strict=True) if at not in loaded
                        ]
                        reading.skip(_OLD, len(cursors) - len(rows))
                    yield from [rows] if type(rows) is Block else rows
        except NoDigest as error:
            problem = f"a {'key' if self._key else 'row'} cannot be compared with the next run's"
            raise DataError(f"read_new {self.position.name!r}", f"{problem}: {error}") from None

    def _opened(self, stack: ExitStack) -> Iterable[Any]:
        with self._request.open(), nullcontext() if self._cursor else listing_an_inbox():
            source = self._source
            rows = source if isinstance(source, Node) else source(self._request.since)
            if isinstance(rows, Node):
                self._check_source(rows)
                rows = rows.run(self._request.since if rows is source else None)
            rows = rows.run() if isinstance(rows, Node) else rows
            if not isinstance(rows, Iterable) or isinstance(rows, str | bytes | Mapping):
                raise TypeError(
                    f"the source of read_new gave a {type(rows).__name__}; it must give an "
                    "iterable of rows, or a node for one, such as read_sql(...)"
                )
            if isinstance(rows, Iterator) and hasattr(rows, "close"):
                stack.callback(rows.close)
            if isinstance(rows, GeneratorType):  # which makes its streams at its first row
                return chain(list(islice(rows, 1)), rows)
        return blocks(rows) if self._cursor else rows

    def _gather(self, rows: Iterable[Any], waiting: RowsInOrder, reading: Reading) -> None:
        """Read the source to its end, and keep the rows that are to be passed on."""
        if self._cursor is None:
            inbox = Inbox(self._files, rows := list(rows))
            self._files = inbox.files
        for part in in_parts(rows):
            if not (listed := list(part)):
                continue
            cursors = self._numbers(listed) if self._cursor else [self._number(0) for _ in listed]
            wanted = self._are_wanted(cursors, keys := self._keys(listed), listed)
            if self._cursor is None:
                wanted = [
                    not inbox.has_had(row) and is_new
                    for row, is_new in zip(listed, wanted, strict=True)
                ]
            waiting.add(cursors, keys, part, wanted)
            reading.skip(_OLD, wanted.count(False))
            self.has_rows |= any(wanted)

    def _keys(self, rows: list[Any]) -> list[object]:
        if self._key:
            return list(map(self._key, rows))
        return [None] * len(rows) if self._cursor else rows

    def _are_wanted(self, cursors: list[int], keys: list[object], rows: list[Any]) -> list[bool]:
        floor, window = self._seen.floor, self._window
        self._highest = max(self._highest, max(cursors))
        if self._is_ascending:  # Only a limit needs these, and it is refused otherwise.
            self._is_ascending = self._previous <= cursors[0] and cursors == sorted(cursors)
            lowest = next(filter(floor.__lt__, cursors), inf)
            self._previous = cursors[-1]
            self._lowest_above_floor = min(self._lowest_above_floor, lowest)
        if window is None or self._seen.highest is None:
            return list(map(floor.__lt__, cursors))
        given = zip(cursors, keys, rows, strict=True)
        return [at > floor and not window.has_had(at, key, row) for at, key, row in given]

    def _numbers(self, rows: list[Any]) -> list[int]:
        assert self._cursor is not None
        cursors = list(map(self._cursor, rows))
        with suppress(TypeError):
            if max(numbers := self._scale.numbers(cursors)) <= self._latest:
                self._rows += len(rows)
                return numbers
        return list(map(self._number, cursors))

    def _number(self, cursor: object) -> int:
        """The next row's cursor as a number. Refuses one of another kind, or in the future."""
        self._rows += 1
        try:
            number = self._scale.number(cursor)
        except TypeError:
            self._refuse_row(self._scale.why_not(cursor))
        if number > self._latest:
            self._latest = self._scale.latest()
        if number > self._latest:
            self._refuse_row(
                f"the cursor {cursor} is in the future, and would hide every row until then; "
                "correct the row or leave it out in the source or, if it is a time in another "
                "zone, give the cursor and start that zone"
            )
        return number

    def _refuse_row(self, problem: str) -> NoReturn:
        raise DataError(f"read_new {self.position.name!r}, row {self._rows}", problem) from None

    def _raise_floor(self, seconds: float) -> None:
        """A row that changed while the source was being read may have been passed already."""
        seen = self._seen
        reached = self._highest - self._scale.lag - self._scale.units_in(seconds)
        self._floor = int(max(seen.floor, reached))
        if not (limit := self._request.limit):
            return
        source = f"the source of read_new {self.position.name!r} stopped at its {limit}"
        if self._cursor and (self._request.is_unordered or not self._is_ascending):
            raise WiringError(
                f"{source}, and its rows are not in rising order of the cursor, so the position "
                "would move past some that it left out. ORDER BY the cursor, or drop the limit."
            )
        # A quicker read of the same rows raises the floor a little, which is no progress.
        has_got_further = seen.highest is None or self._highest > seen.highest
        has_passed_a_row = self._floor >= self._lowest_above_floor
        has_risen = self._floor > seen.floor and (has_got_further or has_passed_a_row)
        if has_risen if self._cursor else self.has_rows:
            return
        raise WiringError(
            f"{source} without getting past the rows that the next run is given again, and would "
            "do so on every run. Raise the limit well above their number, or drop it."
        )

    def _resolve_doubts(self) -> set[int]:
        """Gives the cursors at which the rows that seem new are to count as loaded."""
        if self._window is None or self._cursor is None:
            return set()
        # A limit may fall among the rows of its last cursor, and elsewhere on each run.
        doubtful = self._window.in_doubt() - {self._highest if self._request.limit else None}
        if not doubtful:
            return doubtful
        way_on = self._ask(
            f"has loaded a row at the cursor {self._scale.cursor(min(doubtful))} that the source "
            "no longer gives, and an unknown one has come there, so it cannot tell if that is new",
            _AS_LOADED,
            _AS_NEW,
        )
        self._window.forget_missing(doubtful)
        return doubtful if way_on == _AS_LOADED else set()

    # Publishing

    def _next_state(self) -> State:
        seen, nothing = self._seen, Listed([], [])
        by_key, by_row = self._window.above(self._floor) if self._window else (nothing, nothing)
        if not self._key:
            by_key, by_row = nothing, by_key
        highest = seen.highest
        if self._highest > (seen.floor if highest is None else highest):
            highest = int(self._highest)
        kept = {name for name in seen.job.sinks if self._steps is None or name in self._steps}
        sinks = sorted(kept.union(map(self._portable, self.sinks)))
        job = self._job._replace(sinks=sinks, tables=sorted(self._tables))
        lists_rows = self._window is not None
        seen = Seen(*seen[:2], self._floor, highest, lists_rows, by_key, by_row, self._files, job)
        shown = str(self._scale.cursor(highest)) if self._cursor and highest is not None else None
        return State(self.number, shown, sorted(self.outputs), seen)

    def prepare(self, shared: dict[Any, Any]) -> None:
        state = self._next_state()
        with self.position.table.errors():
            self._open = Transaction.of(self.position.database, shared)
            self.position.store(self._open, state, self._stored)

    def publish(self) -> None:
        assert self._open is not None
        with self.position.table.errors():
            self._open.commit()

    def discard(self) -> None:
        if self._open is not None:
            self._open.roll_back()
