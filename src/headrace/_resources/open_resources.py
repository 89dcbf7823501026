"""Waiting for the resources of `using` to be left, before whatever is around them returns."""

from __future__ import annotations

from functools import partial

from headrace._core.rules import notes
from headrace._core.runtime import calls, pool
from headrace._core.runtime.cancel import Event, TimeLimit
from headrace._core.runtime.effects import Endure, Job
from headrace._core.runtime.region import OUTSIDE, Lingering, Region
from headrace._streams.open_stream import Closer
from headrace._values.errors import StepTimeout

LOOK_AGAIN = 0.1  # seconds


class OpenResource(Lingering):
    """A resource, known to its run from just before it is entered until it has been left."""

    def __init__(self, region: Region) -> None:
        self.region, self.left = region, Event()
        self.streams: list[Closer] = []  # Those of its result, which keep it open.
        self._end_call = calls.begin(region)  # A `using` around it waits for it.
        self._runs = {each.run for each in region.lineage()} - {OUTSIDE.run}
        for run in self._runs:
            run.lingering[self] = None

    def end(self) -> None:
        for run in self._runs:
            run.lingering.pop(self, None)
        self.left.set()
        self._end_call()

    def wait_if_abandoned(
        self, region: Region, error: BaseException | None, *, is_over: bool
    ) -> Job:
        def is_due() -> bool:
            is_ending = self.region.token.cancelled or (is_over and bool(self.streams))
            return is_ending and not self.left.is_set and not self.impatient_error()

        cancellation = None
        while self.is_in(region) and is_due():
            cancellation = (yield Endure(self.left, region, LOOK_AGAIN)) or cancellation
            if is_due():
                self.close_streams(notes.original(error))
        return cancellation

    def is_in(self, region: Region) -> bool:
        return region in self.region.lineage()

    def impatient_error(self) -> BaseException | None:
        """The error of a timeout around it that has passed, or of Ctrl-C. Neither waits for it."""
        for region in self.region.lineage():
            if isinstance(limit := region.token, TimeLimit) and limit.expired:
                return StepTimeout(f"the steps did not finish within {limit.seconds:g} s")
            if region.run.interrupted:
                return KeyboardInterrupt()
        return None

    def close_streams(self, reason: BaseException | None) -> None:
        """Try again to close its streams, which fails while abandoned work is inside one."""
        for stream in self.streams:
            pool.spawn(partial(self._close, stream, reason), bool, force=True)

    def _close(self, stream: Closer, reason: BaseException | None) -> None:
        try:
            stream.close(reason, "with its run")
        except Exception as error:
            self.region.run.late_errors.append(error)


def calls_ended(inside: calls.Calls, region: Region, reason: BaseException | None) -> Job:
    """Wait until none is running. Gives a task's cancellation, if one came."""
    cancellation = None
    while (end := inside.next_end()) is not None:
        cancellation = (yield Endure(end, region, LOOK_AGAIN)) or cancellation
        for resource in () if end.is_set else region.run.lingering.copy():
            if isinstance(resource, OpenResource) and resource.is_in(region):
                resource.close_streams(notes.original(reason))
    return cancellation
