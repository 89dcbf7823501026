"""`each` with many rows in flight, on threads, on the event loop or on an executor."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import count
from time import monotonic
from typing import Any, cast

from headrace._core.iterators import closing
from headrace._core.plan import one_shot, text
from headrace._core.rules import cleanup, notes
from headrace._core.rules.on_loop import prefers_loop
from headrace._core.runtime import pool
from headrace._core.runtime.blocking import TaskGroup
from headrace._core.runtime.cancel import GRACE, Cancelled
from headrace._core.runtime.effects import Await, Job, Outcome
from headrace._core.runtime.region import Region
from headrace._streams import items, waiting
from headrace._streams.feed import Feed, InTurn
from headrace._streams.open_stream import OpenStream, is_live
from headrace._streams.records import Each, EachBatch
from headrace._streams.row_loop import Segment
from headrace._streams.snapshot import own_copy
from headrace._streams.window import Call, Row, Window
from headrace._values.checks import is_list_like
from headrace._values.errors import WiringError

_NO_KEY = object()  # For a row whose key could not be had.


class Workers:
    """Runs the calls that a `Window` asks for. `steps` is to be read as `waiting` describes."""

    def __init__(self, segment: Segment, source: Any, opened: OpenStream) -> None:
        self._segment, self._site, self._opened = segment, segment.sites[0], opened
        self._plan = plan = cast(Each, self._site.plan)
        self._step, self._is_batch = self._site.children[0], isinstance(plan, EachBatch)
        self._rejects = items.rejects_of(self._site, opened)
        self._saved = self._step.saved_results(opened.region)
        self._positions, self._numbers = count(), count()
        self._running: dict[int, Call] = {}
        self._unread: dict[Call, None] = {}
        # Which rows an unordered step will give first, nobody knows.
        if opened.wanted and not (plan.ordered or opened.wanted.any_will_do):
            opened.wanted = None
        self._window = Window(plan, opened.wanted and opened.wanted.rows)
        self.group = TaskGroup.under(opened.region)
        # A lone worker keeps to the reader's thread, as `each` with none does.
        self._runs_here = plan.workers == 1 and not (plan.executor or opened.is_on_loop)
        opened.reads_ahead = True
        opened.at_end(self._finish, first=opened.is_on_loop)
        self._input: Feed | InTurn
        is_awaited = opened.is_on_loop and hasattr(source, "__aiter__")
        if plan.within is not None or is_awaited or (is_live(source) and not self._runs_here):
            self._input = Feed(source, self._site, opened, self.group.nudge)
        else:
            self._input = InTurn(items.rows_of(source, self._site, opened))

    def steps(self) -> Iterator[Any]:
        window, source = self._window, self._input
        while window.held or not source.has_ended:
            self._collect()
            self._start_calls()
            if (row := window.next_result()) is not None:
                yield from self._passed_on(row)
            room = 0 if source.has_ended or self._is_held_up() else window.room()
            rows = self._read(room) if room else []
            self._start_calls()
            if not (row or rows or window.has_result) and (window.held or not source.has_ended):
                yield waiting.Wait(window.patience(), is_for_a_row=type(source) is Feed)
        if source.error is not None:
            raise source.error

    def _is_held_up(self) -> bool:
        return self._runs_here and (self._window.has_result or self.group.pending > 0)

    def _read(self, room: int) -> list[Any]:
        source, window = self._input, self._window
        if type(source) is InTurn:  # Results wait while it is read.
            room = min(room, window.lacking)
        for item in (rows := source.take(room)):
            pair = item if self._segment.numbered_in else (next(self._positions), item)
            window.add(self._row(*pair))
        return rows

    def _row(self, position: int, item: Any) -> Row:
        row = Row(position, item, self._input.since)
        if self._plan.key is not None:
            try:
                hash(key := self._plan.key(item))
                row.key = key
            except Exception as error:
                notes.blame(error, self._site, self._opened.region.run, item)
                row.key, row.outcome = _NO_KEY, Outcome(None, error)
                return row
        for result in self._saved([item] if self._is_batch else item) if self._saved else ():
            row.outcome = Outcome(result[0] if self._is_batch else result)
        return row

    def _start_calls(self) -> None:
        window, source = self._window, self._input
        while not self._is_held_up() and (call := window.next_call(is_last=source.has_ended)):
            self._start(call)

    def _start(self, call: Call) -> None:
        group, step, number = self.group, self._step, next(self._numbers)
        group.check()
        values = [row.item for row in call.rows]
        for row in call.rows if self._rejects else ():
            row.item = own_copy(row.item)
        if self._is_batch:
            values = [values]
        call.region = items.item_region(step, self._opened, group.region.token)
        self._running[number], own = call, Region(call.region)
        self._unread[call] = None
        if (executor := self._plan.executor) is not None:
            from headrace._remote import tasks as remote

            limit = items.deferred_limit(step, own)
            remote.submit(executor, step, values, own, group, number, not self._rejects, limit)
        elif self._runs_here:
            group.here(number, items.item_job(step, values[0], own))
        elif self._opened.is_on_loop or prefers_loop(step.plan, own):
            group.on_loop(number, items.item_job(step, values[0], own), pool.branch_context())
        else:
            group.on_thread(number, items.item_job(step, values[0], own), roam=True)

    def _collect(self) -> None:
        self.group.check()
        while self.group.has_news():
            if (arrived := self.group.next(0)) is not None:
                call = self._running.pop(arrived[0])
                self._window.end(call, self._outcomes(call, arrived[1]))
                if call.has_failed and self._rejects is None:
                    self._window.stop_at(call)

    def _outcomes(self, call: Call, outcome: Outcome) -> list[Outcome]:
        """The outcome of each row of a call, from that of the whole call."""
        outcomes = [outcome]
        if self._plan.executor is not None:
            from headrace._remote import tasks as remote

            try:
                outcomes = remote.receive(outcome, self._step, self.group.region)
            except Exception as error:
                notes.add_note(error, f"in the task that starts at item {call.rows[0].position}")
                raise
        if not self._is_batch:
            return outcomes
        (results, failure), size = outcomes[0], len(call.rows)
        if failure is None and (failure := self._mismatch(results, size)) is not None:
            cleanup.fail(call.region, failure)
        return [*map(Outcome, results)] if failure is None else [Outcome(None, failure)] * size

    def _mismatch(self, results: Any, size: int) -> Exception | None:
        rule = f"each_batch needs one result for each row, but {text.subject(self._step.plan)!r}"
        if not is_list_like(results):
            advice = " End it with `>> list`." * bool(one_shot.iterators(results))
            return WiringError(f"{rule} gave a {type(results).__name__}, and not a list.{advice}")
        if len(results) != size:
            return ValueError(f"{rule} gave {len(results)} for {size}")
        return None

    def _passed_on(self, row: Row) -> Iterator[Any]:
        (result, error), rejects = cast(Outcome, row.outcome), self._rejects
        call, row.call = row.call or Call(), None  # Without the cycle, they are freed at once.
        is_first, call.is_reported = not call.is_reported, True
        self._unread.pop(call, None)
        if rejects is not None:
            rejects.seen += 1
        if error is not None and rejects is not None and self._is_batch and not is_first:
            rejects.add_alike(row.item, row.position, notes.original(error))
        elif error is not None:
            failure, region = cast(Exception, error), self._opened.region
            items.fail(self._step, region, rejects, failure, row.item, row.position)
        if call.has_failed and is_first:
            self._window.release(call)
        if error is None:
            yield (row.position, result) if self._segment.numbered_out else result

    def _finish(self, reason: BaseException | None) -> None:
        if self._opened.is_on_loop:
            self.group.region.token.cancel()
            closing.soon(self._cancelled(), self._opened.home.run)
            return
        try:
            self.group.finish(reason)
        finally:
            self._undo_unread()

    def _cancelled(self) -> Job:
        group, deadline = self.group, monotonic() + GRACE
        while group.pending and (left := deadline - monotonic()) > 0:
            if not group.has_news():
                yield Await(waiting.news(group, left), self._opened.home.unstoppable())
            group.take(0)
        group.finish(Cancelled())
        self._undo_unread()

    def _undo_unread(self) -> None:
        """Discard what unread rows have staged, as one worker would not have run them."""
        for call in self._unread:
            cleanup.fail(call.region, Cancelled())
