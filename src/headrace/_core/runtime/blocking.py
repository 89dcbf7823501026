"""The driver that performs effects by blocking its thread."""

from __future__ import annotations

import sys
from collections.abc import Callable, Coroutine, Sequence
from contextvars import Context, copy_context
from functools import partial
from math import inf
from time import monotonic
from typing import Any, Self

from headrace._core.runtime import pacing, pool
from headrace._core.runtime.calls import counted
from headrace._core.runtime.cancel import Cancelled, ChildToken, Event, interrupts
from headrace._core.runtime.effects import (
    START,
    Await,
    Effect,
    Endure,
    Job,
    Outcome,
    Sleep,
    Together,
    Until,
    ask,
    resume,
)
from headrace._core.runtime.mailbox import Mailbox
from headrace._core.runtime.region import Region
from headrace._values.errors import RunningLoopError

ON_LOOP = (
    "a `for` over this lazy stream would block the event loop. Read it with `async for`, or give "
    "the step lists: `>> list >> step`, or `>> batch(500) >> each(step) >> list`."
)


def drive(job: Job, outcome: Outcome = START) -> Outcome:
    while not isinstance(state := resume(job, outcome), Outcome):
        outcome = perform(state)
    return state


def drive_until_async(job: Job) -> Effect | Outcome:
    """Like `drive`, but stop at an effect that an event loop would do without a thread."""
    outcome = START
    while not isinstance(state := resume(job, outcome), Outcome):
        if isinstance(state, Await) or (isinstance(state, Together) and state.awaits):
            break
        outcome = perform(state)
    return state


def perform(effect: Effect) -> Outcome:
    try:
        match effect:
            case Await(coroutine, region):
                return Outcome(wait_for(coroutine, region))
            case Sleep(seconds, region) if not pacing.skipped(seconds):
                _until(Event(), region, seconds)
            case Until(event, region, patience):
                _until(event, region, patience)
            case Endure(event, region, patience):
                _until(event, region.unstoppable(), patience)
            case Together():
                return Outcome(_together(effect))
        return START
    except BaseException as error:
        return Outcome(None, error)


def _until(event: Event, region: Region, patience: float | None) -> None:
    with TaskGroup.under(region) as group:
        event.listen(group.nudge)
        if not event.is_set:
            group.next(patience)  # Only the event, or our own cancelling, nudges it.
        event.unlisten(group.nudge)


def start_apart(job: Job, region: Region, *, on_loop: bool) -> Event:
    """Start a job without waiting for it. Its region needs a token of its own. Gives its end."""
    ended = Event()
    if on_loop:
        from headrace._core.runtime.tasks import launch

        launch(counted(job, region), None, region, pool.branch_context(), lambda _: ended.set())
    else:
        group = TaskGroup(region)
        group.on_report = ended.set
        group.on_thread(0, job, force=True, roam=True)
    return ended


def wait_for(coroutine: Coroutine[Any, Any, Any], region: Region) -> Any:
    """Await `coroutine` on the run's loop."""
    try:
        region.token.check()
        region.run.loop()
        refuse_on_loop(region)
    except BaseException:
        coroutine.close()
        raise
    context = copy_context()
    with TaskGroup.under(region) as group:
        group.on_loop(0, ask(Await(coroutine, region)), context)
        outcome = group.gather()[0]
    pool.adopt_context(context)
    return outcome.unwrap()


def refuse_on_loop(region: Region) -> None:
    if region.run.on_loop():
        raise RunningLoopError(ON_LOOP)


def _together(effect: Together) -> list[Outcome] | None:
    with TaskGroup(effect.region) as group:
        *others, last = effect.jobs
        if effect.abandons:
            return _unless_abandoned(effect.jobs, group)
        for key, job in enumerate(others):
            group.on_thread(key, job)
        if (limit := effect.limit) is None:
            group.here(len(others), last)
            return group.gather()
        group.on_thread(len(others), last, force=True)
        try:
            if (arrived := group.next(limit.seconds)) is not None:
                return [arrived[1]]
            limit.expire()
        except Cancelled:
            if not limit.expired:
                raise
        return None


def _unless_abandoned(jobs: Sequence[Job], group: TaskGroup) -> list[Outcome] | None:
    """Every job gets a thread, since this one must be free to return while they still run."""
    for key, job in enumerate(jobs):
        group.on_thread(key, job, force=True)
    try:
        return group.gather()
    except Cancelled:
        return None


class TaskGroup:
    """Work in flight, whose outcomes all come to the one thread that started it."""

    on_report: Callable[[], object] = bool
    on_news: Callable[[], object] = bool  # Of a report or a nudge, for a task that waits for one.

    def __init__(self, region: Region) -> None:
        """`region` must have a token of its own, which is cancelled to stop the work."""
        self.region = region
        self.pending = 0
        self._inbox: Mailbox[tuple[int, Outcome] | None] = Mailbox()
        self._halt: BaseException | None = None
        self._own_token: ChildToken | None = None
        region.token.listen(self.nudge)

    @classmethod
    def under(cls, region: Region) -> Self:
        group = cls(Region(region, token=(token := ChildToken(region.token))))
        group._own_token = token
        return group

    def expect(self, key: int) -> Callable[[Outcome], None]:
        """The function through which one more piece of work will report."""
        self.pending += 1
        return partial(self._report, key)

    def _report(self, key: int, outcome: Outcome) -> None:
        # From here, since the thread that collects may be busy with a branch of its own.
        if interrupts(outcome.error) and not self.region.token.cancelled:
            self._halt = outcome.error
            self.region.token.cancel()
        self._inbox.put((key, outcome))
        self.on_report()
        self.on_news()

    def check(self) -> None:
        """Raise if the work has been stopped, from outside or by a piece of it."""
        if self.region.token.cancelled:
            raise Cancelled if self._halt is None else self._halt

    def here(self, key: int, job: Job) -> None:
        outcome = pool.branch_context().run(drive, job)
        if isinstance(outcome.error, KeyboardInterrupt):
            raise outcome.error
        self.expect(key)(outcome)

    def on_thread(self, key: int, job: Job, *, force: bool = False, roam: bool = False) -> None:
        """Start a job on a thread. With `roam`, it moves to the loop at its first coroutine."""
        job, context = counted(job, self.region), pool.branch_context()
        driver = drive_until_async if roam and not self.region.run.blocks_a_loop else drive
        done = partial(self._settle, key, job, context)
        # Counted first, so that Ctrl-C between two lines cannot leave work unawaited.
        self.pending += 1
        try:
            started = pool.spawn(partial(context.run, driver, job), done, force=force)
        except RuntimeError:
            self.pending -= 1
            raise
        if not started:
            self.pending -= 1
            self.here(key, job)

    def on_loop(self, key: int, job: Job, context: Context) -> None:
        self._launch(key, counted(job, self.region), context, None)
        self.pending += 1

    def _settle(self, key: int, job: Job, context: Context, state: Effect | Outcome) -> None:
        if not isinstance(state, Outcome):
            try:
                return self._launch(key, job, context, state)
            except RuntimeError:  # The caller's loop has closed, so the work was abandoned.
                state = drive(job, perform(state))
        self._report(key, state)

    def _launch(self, key: int, job: Job, context: Context, effect: Effect | None) -> None:
        from headrace._core.runtime import tasks

        tasks.launch(job, effect, self.region, context, partial(self._report, key))

    def nudge(self) -> None:
        """Make `next` return, from any thread."""
        self._inbox.put(None)
        self.on_news()

    def can_wait(self) -> bool:
        """Whether this thread may block. A collection can end a group on the loop's thread."""
        return not (self.region.run.on_loop() or sys.is_finalizing())

    def has_news(self) -> bool:
        return bool(self._inbox.items)

    def next(self, timeout: float | None = None) -> tuple[int, Outcome] | None:
        """The next outcome; None after a nudge or at the timeout. Raises on cancellation."""
        if timeout is None:
            refuse_on_loop(self.region)
        self.check()
        arrived = self.take(timeout)
        self.check()
        return arrived

    def gather(self) -> list[Outcome]:
        outcomes = [START] * self.pending
        while self.pending:
            if (arrived := self.next()) is not None:
                outcomes[arrived[0]] = arrived[1]
        return outcomes

    def wait(self, timeout: float | None) -> bool:
        """Wait for news, and tell whether there is any."""
        left = inf if timeout is None else timeout
        deadline = monotonic() + left
        # In slices, since a wait misses a Ctrl-C that comes as it begins, or on Windows.
        while not self._inbox.wait(min(left, 0.25)):
            if (left := deadline - monotonic()) <= 0:
                return False
        return True

    def take(self, timeout: float | None) -> tuple[int, Outcome] | None:
        """As `next`, whether or not the work has been stopped."""
        if not self.wait(timeout):
            return None
        arrived = self._inbox.items.popleft()
        self.pending -= arrived is not None
        return arrived

    def finish(self, reason: BaseException | None) -> None:
        """Stop what is still running, and wait for it: to the end, unless we were interrupted."""
        token, outer = self.region.token, self.region.parent
        try:
            if isinstance(reason, KeyboardInterrupt):
                self.region.run.interrupt()
            hurried = token.cancelled or interrupts(reason)
            if not self.pending and not hurried:
                return
            token.cancel()
            if not self.can_wait():
                return
            outer.token.listen(self.nudge)
            while self.pending and not (hurried or outer.token.cancelled):
                self.take(None)
            deadline = monotonic() + (token if hurried else outer.token).grace_left()
            while self.pending and (left := deadline - monotonic()) > 0:
                self.take(left)
        finally:
            token.unlisten(self.nudge)
            outer.token.unlisten(self.nudge)
            if self._own_token is not None:
                self._own_token.detach()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.finish(error)
