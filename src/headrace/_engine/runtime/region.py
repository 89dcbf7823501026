"""The state of one run, and of each part of it that can fail or be cancelled on its own."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextvars import ContextVar
from threading import get_ident
from typing import TYPE_CHECKING, Any

from headrace._engine.runtime.cancel import ChildToken, Token
from headrace._values.errors import RunningLoopError

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop
    from types import CodeType
    from weakref import ref

    from headrace._engine.commit import Scope
    from headrace._engine.runtime.tasks import OwnLoop
    from headrace._engine.site import Site


_NEVER = Token()


class Run:
    """Outlives the call that started it for as long as one of its streams is open."""

    def __init__(self, outer: Region | None, loop: AbstractEventLoop | None = None) -> None:
        self.outer: Run | None = outer.run if outer else None
        self.token = ChildToken(outer.token if outer else _NEVER)
        # With no loop and no run around it, only Ctrl-C can end a run, and that needs no check.
        self.is_plain = loop is None and self.token.parent is _NEVER
        self.returned = False
        self.tasks: set[Any] = set()
        self.rejects_open: set[object] = set()
        self.rejects_written: dict[str, Region] = {}
        self.streams: dict[object, tuple[ref[Any], Region]] = {}
        # Raised by streams that were dropped half-read, where nobody could catch them.
        self.late_errors: list[Exception] = []
        self.blamed: dict[int, tuple[BaseException, Site]] = {}
        self.generators: dict[Site, tuple[ref[Any], CodeType, int]] = {}
        self.loop_thread = get_ident() if loop else None
        self.blocks_a_loop = loop is None and _loop_is_running()
        self._callers_loop = loop
        self._own: dict[str, OwnLoop] = {}

    def on_loop(self) -> bool:
        return self.loop_thread == get_ident()

    def loop(self) -> AbstractEventLoop:
        """The one loop on which every coroutine of this run is awaited."""
        if self._callers_loop is not None:
            return self._callers_loop
        if self.blocks_a_loop:
            raise RunningLoopError(
                "this pipeline has an async step, and run() would block the event loop that is "
                "running here. Use `await pipeline.run_async(...)`."
            )
        if (own := self._own.get("loop")) is None:
            from headrace._engine.runtime.tasks import OwnLoop

            # Branches may get here together; `setdefault` picks one winner without a lock.
            own = self._own.setdefault("loop", mine := OwnLoop())
            mine.start(self) if own is mine else mine.loop.close()
        return own.loop

    @property
    def is_async(self) -> bool:
        return self._callers_loop is not None

    @property
    def has_own_loop(self) -> bool:
        return bool(self._own)

    def release(self) -> None:
        """Stop the run's own loop once nothing can need it."""
        if self.returned and not self.streams and (own := self._own.pop("loop", None)):
            own.stop(0 if self.on_loop() else self.token.grace_left())

    def raise_late_error(self) -> None:
        if self.late_errors:
            raise self.late_errors.pop(0)


def _loop_is_running() -> bool:
    running = getattr(sys.modules.get("asyncio"), "_get_running_loop", None)
    return running is not None and running() is not None


class Region:
    """An attempt, a branch, an item or a commit scope. It inherits what it does not replace."""

    __slots__ = ("appended", "failed", "parent", "returned", "run", "scope", "staged", "token")

    def __init__(self, parent: Region | None, run: Run, token: Token, scope: Scope | None) -> None:
        self.parent = parent
        self.run = run
        self.token = token
        self.scope = scope
        self.staged = 0
        self.appended = False
        self.failed = False
        self.returned = False

    def child(self, *, token: Token | None = None, scope: Scope | None = None) -> Region:
        return Region(self, self.run, token or self.token, scope or self.scope)

    @property
    def open_scope(self) -> Scope | None:
        """A stream or a task can outlive the commit scope that it was made in."""
        return self.scope if self.scope is not None and self.scope.is_open else None

    @property
    def can_be_cancelled(self) -> bool:
        return not (self.run.is_plain and self.token in (self.run.token, _NEVER))

    def lineage(self) -> Iterator[Region]:
        region: Region | None = self
        while region is not None:
            yield region
            region = region.parent


OUTSIDE = Region(None, Run(None), _NEVER, None)


class FirstAttempt(Region):
    """The region of an inlined attempt, made without the cost of setting any field."""

    parent, run, token, scope, staged, appended = OUTSIDE, OUTSIDE.run, _NEVER, None, 0, False
    failed = returned = False
    __init__ = object.__init__


# Set around every call of a user's function, for `stage` and for runs inside that call.
ambient = ContextVar("headrace.region", default=OUTSIDE)


def current() -> Region:
    """The region of the calling step. A task that outlives the step that made it has none."""
    region = ambient.get()
    return OUTSIDE if region.returned else region
