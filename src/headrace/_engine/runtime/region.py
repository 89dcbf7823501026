"""The state of one run, and of each part of it that can fail or be cancelled on its own."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar, copy_context
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from headrace._engine.runtime import shared_loop
from headrace._engine.runtime.cancel import ChildToken, Token
from headrace._values.errors import RunningLoopError

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

T = TypeVar("T")
ExitCallback: TypeAlias = Callable[[BaseException | None], object]

_NEVER = Token(shared=False)
_NOTHING: dict[type, Any] = {}


class Run:
    """One call of `run` or `run_async`. Its streams may outlive that call."""

    returned = interrupted = False
    is_streaming = False  # Its caller reads its result, and waits for that to close.
    wraps_streams = False  # A step has made an iterator of its own out of a stream.
    closing: Any = None  # The clean-up that had to be put off, if there has been any.
    has_stopped_short = False  # At `take` or a failure, which leave streams unread on purpose.
    inner_streams = 0  # How many have been made by the runs that its steps have started.
    since = 0  # What was noted on an error up to this tick of `notes.clock` is of another run.
    _loop_thread: int | None = None

    def __init__(self, outer: Region | None, loop: AbstractEventLoop | None = None) -> None:
        self.outer: Run | None = outer.run if outer else None
        parent = outer.token if outer else _NEVER
        # With no loop, only Ctrl-C can end a run from within, and that needs no check.
        self.token = ChildToken(parent, shared=parent.shared or loop is not None)
        self.tasks: dict[Any, Token] = {}
        # Raised by streams that were dropped half-read, where nobody could catch them.
        self.late_errors: list[Exception] = []
        self.unread: dict[str, Region] = {}  # Streams dropped with none of their work done.
        self.blamed: dict[int, tuple[BaseException, Any]] = {}
        self.shared_errors: set[int] = set()  # Each may be raised again once it is handled.
        self.generators: dict[Any, Any] = {}
        self.resources: list[Any] = []  # Streams that keep one open, until we know how we end.
        self.open_resources: dict[Any, None] = {}
        self.thread = threading.get_ident()
        self.is_async = loop is not None
        self._loop = loop
        self._blocks_shared_loop = False
        if loop is not None:
            self._loop_thread = self.thread
        elif self.outer is not None:
            self._blocks_shared_loop = self.outer._blocks_shared_loop or shared_loop.is_here()
        self.blocks_a_loop = loop is None and (self._blocks_shared_loop or _loop_is_running())

    def on_loop(self) -> bool:
        return self._loop_thread is not None and self._loop_thread == threading.get_ident()

    def loop(self) -> AbstractEventLoop:
        """The one loop on which every coroutine of this run is awaited."""
        if self.blocks_a_loop:
            raise RunningLoopError(
                "this pipeline has an async step, and run() would block the event loop that is "
                "running here. Use `await pipeline.run_async(...)`."
            )
        if not self.is_async:
            self._loop, self._loop_thread = shared_loop.get()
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
    return loop is not None and not shared_loop.is_this(loop)


class Region:
    """An attempt, a branch, an item or a commit scope. It inherits what it does not replace.

    Higher layers hang their own state on it: they `provide` an object, such as a commit scope, for
    everything inside to `find`, and ask to be called `on_exit`.
    """

    __slots__ = ("__weakref__", "exits", "failed", "parent", "provided", "returned", "run", "token")

    def __init__(
        self, parent: Region | None, run: Run | None = None, token: Token | None = None
    ) -> None:
        self.parent = parent
        self.run: Run = run or parent.run  # type: ignore[union-attr]
        self.token: Token = token or parent.token  # type: ignore[union-attr]
        self.provided: dict[type, Any] = parent.provided if parent else _NOTHING
        self.exits: dict[ExitCallback, bool] = {}
        self.failed = self.returned = False

    def provide(self, value: object) -> Region:
        """Call this before the region is used. Gives the region."""
        self.provided = {**self.provided, type(value): value}
        return self

    def find(self, kind: type[T]) -> T | None:
        return self.provided.get(kind)

    def on_exit(self, callback: ExitCallback, *, early: bool = False) -> None:
        """Call back once, with the error or None. It may block only if there is an error.

        The latest is called first, and those that are `early` before all others.
        """
        self.exits[callback] = early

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

    def lineage(self) -> Iterator[Region]:
        """This region and those around it, through the runs around its own."""
        region: Region | None = self
        while region is not None and region is not OUTSIDE:
            yield region
            region = region.parent


OUTSIDE = Region(None, Run(None), _NEVER)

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
        return region
    is_bound = region.provided or region.token.shared
    return Region(OUTSIDE).provide(Outlived(region)) if is_bound else OUTSIDE


class Within:
    """Makes a region the current one for a block, which must not yield."""

    __slots__ = ("_outer", "_region")

    def __init__(self, region: Region) -> None:
        self._region = region

    def __enter__(self) -> None:
        self._outer = ambient.set(self._region)

    def __exit__(self, *error: object) -> None:
        ambient.reset(self._outer)


def outlast_collection() -> None:
    """Call this first in code that the garbage collector may run, and that may enter a region.

    Python 3.11 can collect in the middle of a `ContextVar.set`, and crashes if another `set` then
    frees the context's old values (CPython's gh-148891). A cycle keeps them to the next collection.
    """
    if sys.version_info < (3, 12):
        cycle: list[object] = [copy_context()]
        cycle.append(cycle)


if hasattr(os, "register_at_fork"):
    # A forked process is on its own, as a spawned one is: nobody would end its copy of a scope.
    os.register_at_fork(after_in_child=lambda: ambient.set(OUTSIDE))
