"""A run, and each part of it that can fail or be cancelled on its own."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Generator, Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Self, TypeAlias, TypeVar

from headrace._core.runtime import shared_loop
from headrace._core.runtime.cancel import CancelToken, ChildToken
from headrace._core.runtime.extension import NOTHING, Provided
from headrace._values.errors import RunningLoopError

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

T = TypeVar("T")
S = TypeVar("S", bound="RunState")
ExitCallback: TypeAlias = Callable[[BaseException | None], object]

_NEVER = CancelToken(shared=False)
_EMPTY: dict[Any, Any] = {}  # Never written to: most regions need no dict of their own.


class RunState:
    """What a layer keeps for one run. `run.state(Subclass)` makes it on first use."""

    def settle(self, region: Region, result: Any) -> Generator[Any, Any, Any]:
        """A job for when `region` has succeeded, before anything depends on that."""
        yield from ()

    def on_success(self, run: Run) -> None:
        """The run's steps have succeeded. Raising fails it."""

    def on_end(self, run: Run) -> None:
        """`run` or `run_async` is about to return or raise."""


class Lingering:
    """Something in `run.lingering`, such as a resource, that may outlast the wait for it."""

    def wait_if_abandoned(
        self, region: Region, error: BaseException | None, *, is_over: bool
    ) -> Generator[Any, Any, Any]:
        """A job that waits, if it was left behind in `region`. Gives a task's cancellation, if any.

        With `is_over`, nobody will read the lazy results that were made there.
        """
        raise NotImplementedError


class Run:
    """One call of `run` or `run_async`. Its lazy results may outlive that call."""

    returned = interrupted = False
    is_still_read = False  # Its caller reads its result in a `with` block, and waits for the end.
    is_known_to_steps = False  # One has asked for its region, as `stage` and an inner run do.
    has_failed_part = False
    wraps_lazy_input = False  # A step has made an iterator of its own out of one of ours.
    closing: Any = None  # The queue of the clean-up that had to be put off, if there has been any.
    since = 0  # What was noted on an error up to this tick of `notes.clock` is of another run.

    def __init__(self, outer: Region | None, loop: AbstractEventLoop | None = None) -> None:
        self.outer: Run | None = outer.run if outer else None
        self.is_async = loop is not None
        parent = outer.token if outer else _NEVER
        # With no loop, only Ctrl-C can end a run from within, and that needs no check.
        self.token = ChildToken(parent, parent.shared or self.is_async)
        self.tasks: dict[Any, CancelToken] = {}
        self.late_errors: list[Exception] = []  # Raised by clean-up, where nobody could catch them.
        self.blamed: dict[int, tuple[BaseException, Any]] = {}
        self.shared_errors: set[int] = set()  # Each may be raised again once it is handled.
        self.generators: dict[Any, Any] = {}
        self.states: dict[type, Any] = {}
        self.lingering: dict[Lingering, None] = {}
        self.thread = threading.get_ident()
        self._loop = loop
        self._blocks_shared_loop = False
        self.loop_thread = self.thread if self.is_async else None
        if loop is None and self.outer is not None:
            self._blocks_shared_loop = self.outer._blocks_shared_loop or shared_loop.is_here()
        self.blocks_a_loop = loop is None and (self._blocks_shared_loop or _loop_is_running())

    def state(self, kind: type[S]) -> S:
        found: S = self.states.get(kind) or self.states.setdefault(kind, kind())
        return found

    def on_loop(self) -> bool:
        return self.loop_thread is not None and self.loop_thread == threading.get_ident()

    def loop(self) -> AbstractEventLoop:
        """The one loop on which every coroutine of this run is awaited."""
        if self.blocks_a_loop:
            raise RunningLoopError(
                "this pipeline has an async step, and run() would block the event loop that is "
                "running here. Use `await pipeline.run_async(...)`."
            )
        if not self.is_async:
            self._loop, self.loop_thread = shared_loop.get()
        assert self._loop is not None
        return self._loop

    @property
    def used_shared_loop(self) -> bool:
        return self._loop is not None and not self.is_async

    def interrupt(self) -> None:
        """Ctrl-C has landed in this run, and holds even if a step catches it."""
        self.interrupted = True
        self.token.cancel()

    def raise_late_error(self) -> None:
        if self.late_errors:
            raise self.late_errors.pop(0)


def _loop_is_running() -> bool:
    running = getattr(sys.modules.get("asyncio"), "_get_running_loop", None)
    loop = running and running()
    # Under gevent, the shared loop seems to be running in every greenlet.
    return loop is not None and not shared_loop.is_this(loop) and not _is_a_notebook()


def _is_a_notebook() -> bool:
    """Every cell runs in a loop, which its other code blocks just as a run would."""
    app = getattr(sys.modules.get("ipykernel.kernelapp"), "IPKernelApp", None)
    return bool(app and app.initialized()) and threading.current_thread() is threading.main_thread()


class Region:
    """A part of a run, such as an attempt, a branch or a row. It inherits what it does not replace.

    What it `provide`s is seen from inside it. What is `mark`ed in it is seen from outside.
    """

    failed = returned = False
    exits: dict[ExitCallback, bool] = _EMPTY
    marks: dict[object, Any] = _EMPTY

    def __init__(
        self, parent: Region, run: Run | None = None, token: CancelToken | None = None
    ) -> None:
        self.parent = parent
        self.run: Run = run or parent.run
        self.token: CancelToken = token or parent.token
        self.provided: Provided = parent.provided

    def provide(self, value: object) -> Self:
        """Let all inside `find` it by its class. Call this before the region is used."""
        self.provided = self.provided.but(type(value), value)
        return self

    def withdraw(self, kind: type) -> Self:
        self.provided = self.provided.but(kind, None)
        return self

    def find(self, kind: type[T]) -> T | None:
        return self.provided.get(kind)

    def mark(self, key: object, value: T) -> T:
        """Keep `value` on this region, unless the key has one. Gives the one that stands."""
        found: T = vars(self).setdefault("marks", {}).setdefault(key, value)
        return found

    def forbid_repeat(self, reason: str, key: object = None) -> None:
        """Keep any retry around this region from trying again, until `allow_repeat(key)`."""
        for region in self.lineage():
            region.mark(key or reason, NoRepeat(reason))

    def allow_repeat(self, key: object) -> None:
        for region in self.lineage():
            region.marks.pop(key, None)

    def why_not_repeat(self) -> list[str]:
        return [mark for mark in self.marks.copy().values() if type(mark) is NoRepeat]

    def on_exit(self, callback: ExitCallback, *, early: bool = False) -> None:
        """Call back once, with the error or None. It may block only if there is an error.

        The latest is called first, and those that are `early` before all others.
        """
        vars(self).setdefault("exits", {})[callback] = early

    def exit(self, error: BaseException | None) -> list[BaseException]:
        """Make the calls, those that they add included. Gives what they raised."""
        self.failed = error is not None
        problems = []
        while waiting := self.exits.copy():
            for callback in sorted(waiting, key=waiting.__getitem__)[::-1]:
                # Of racing threads, one gets each.
                if self.exits.pop(callback, None) is not None:
                    try:
                        callback(error)
                    except BaseException as problem:
                        problems.append(problem)
        return problems

    def may_have_work_left(self) -> bool:
        """Whether a stream, or a call that was abandoned, may go on after this region has ended."""
        return self.exits is not _EMPTY or self.run.has_failed_part

    def lineage(self) -> Iterator[Region]:
        """This region and those around it, through the runs around its own."""
        region = self
        while region.parent is not region:
            yield region
            region = region.parent

    @property
    def is_outside(self) -> bool:
        """Whether it is in no run. Such a region is its own parent."""
        return self.parent is self

    @property
    def outside(self) -> Region:
        """The region, in no run, that is around all of this one's runs."""
        return [self, *self.lineage()][-1].parent

    def unstoppable(self) -> Region:
        """A region inside this one for clean-up, which a cancelled run must do too."""
        return Region(self, token=CancelToken())


class NoRepeat(str):
    """The mark that `forbid_repeat` leaves."""


class Attempt(Region):
    """A region whose failure somebody may answer: that of a retry, a fallback or a whole run."""

    was_retried = False


_NO_RUN = Run(None)


def outside(provided: Provided) -> Region:
    """A region in no run. The runs that begin there share what it provides, and nothing else."""
    region = object.__new__(Region)
    region.parent, region.run, region.token, region.provided = region, _NO_RUN, _NEVER, provided
    return region


OUTSIDE = outside(NOTHING)

# Set around every call of a user's function, for `stage` and for runs inside that call.
ambient = ContextVar("headrace.region", default=OUTSIDE)


class Outlived:
    """Provided to a task that goes on after the step that started it has returned."""

    def __init__(self, step: Region) -> None:
        self.step = step


def current() -> Region:
    """The region of the calling step. A task that outlives its step is no longer part of it."""
    region = ambient.get()
    if not region.returned:
        region.run.is_known_to_steps = True
        return region
    is_bound = region.provided or region.token.shared
    return Region(region.outside).provide(Outlived(region)) if is_bound else OUTSIDE


class Within:
    """Makes a region the current one for a block, which must not yield."""

    __slots__ = ("_outer", "_region")

    def __init__(self, region: Region) -> None:
        self._region = region

    def __enter__(self) -> None:
        self._outer = ambient.set(self._region)

    def __exit__(self, *error: object) -> None:
        ambient.reset(self._outer)


if hasattr(os, "register_at_fork"):
    # A forked process is on its own, as a spawned one is: nobody would end its copy of a scope.
    os.register_at_fork(after_in_child=lambda: ambient.set(OUTSIDE))
