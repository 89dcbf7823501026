"""Waiting for the resources of `using` to be left, before whatever is around them returns."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from headrace._engine.rules import notes
from headrace._engine.rules.open_stream import Closer
from headrace._engine.runtime import calls, pool
from headrace._engine.runtime.cancel import TimeLimit, Token
from headrace._engine.runtime.effects import Endure, Job
from headrace._engine.runtime.region import OUTSIDE, Region
from headrace._values.errors import StepTimeout

_LOOK_AGAIN = 0.1  # seconds


class OpenResource:
    """From just before a resource is entered until it has been left."""

    def __init__(self, region: Region) -> None:
        self.region, self.left = region, Token()
        self.streams: list[Closer] = []  # Those of its result, which keep it open.
        self._end_call = calls.begin(region)  # A `using` around it waits for it.
        self._runs = {each.run for each in region.lineage()} - {OUTSIDE.run}
        for run in self._runs:
            run.open_resources[self] = None

    def end(self) -> None:
        for run in self._runs:
            run.open_resources.pop(self, None)
        self.left.cancel()
        self._end_call()

    def impatient_error(self) -> BaseException | None:
        """The error of a timeout around it that has passed, or of Ctrl-C. Neither waits for it."""
        for region in self.region.lineage():
            if isinstance(limit := region.token, TimeLimit) and limit.expired:
                return StepTimeout(f"the steps did not finish within {limit.seconds:g} s")
            if region.run.interrupted:
                return KeyboardInterrupt()
        return None

    def close_streams(self, reason: BaseException | None) -> None:
        """Once more, since a stream cannot be closed while abandoned work is inside it."""
        for stream in self.streams:
            pool.spawn(partial(self._close, stream, reason), bool, force=True)

    def _close(self, stream: Closer, reason: BaseException | None) -> None:
        try:
            stream.close(reason, "with its run")
        except Exception as error:
            self.region.run.late_errors.append(error)


def within(region: Region) -> list[OpenResource]:
    every: list[OpenResource] = list(region.run.open_resources.copy())
    return [each for each in every if region in each.region.lineage()]


def all_left(region: Region, reason: BaseException | None, *, streams_too: bool = True) -> Job:
    """Wait for those inside `region` that are on their way out. Gives a cancellation, if one came.

    Without `streams_too`, the caller's result holds streams, which may keep theirs open.
    """

    def is_due(resource: OpenResource) -> bool:
        is_ending = resource.region.token.cancelled or (streams_too and bool(resource.streams))
        return is_ending and not resource.left.cancelled and not resource.impatient_error()

    cancellation = None
    for resource in within(region):
        while is_due(resource):
            cancellation = (yield Endure(resource.left, region, _LOOK_AGAIN)) or cancellation
            if is_due(resource):
                resource.close_streams(notes.original(reason))
    return cancellation


def waited(
    signal_of: Callable[[], Token | None], region: Region, reason: BaseException | None
) -> Job:
    """Wait until `signal_of` gives no more signals. Gives a cancellation, if one came."""
    cancellation = None
    while (signal := signal_of()) is not None:
        cancellation = (yield Endure(signal, region, _LOOK_AGAIN)) or cancellation
        for resource in () if signal.cancelled else within(region):
            resource.close_streams(notes.original(reason))
    return cancellation
