"""The life of a stream: it starts on its first pull, and always closes what it holds."""

from __future__ import annotations

import weakref
from collections.abc import AsyncIterator, Callable, Generator, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any, Self

from headrace._engine import notes, oneshot
from headrace._engine.runtime import blocking
from headrace._engine.runtime.cancel import Token
from headrace._engine.runtime.region import OUTSIDE, Region, ambient
from headrace._engine.streams.stream import Stop, Stream, stop
from headrace._values.errors import StreamAborted

if TYPE_CHECKING:
    from headrace._engine.site import Site

END: Any = object()


class Flow:
    """What one stream step holds open. Each is told, in order, why the stream ended."""

    def __init__(self, site: Site, region: Region, sources: Sequence[object] = ()) -> None:
        self.site = site
        self.region = region
        self.dropped = False
        self._endings: list[Callable[[BaseException | None], object]] = [
            partial(close, source) for source in sources
        ]

    def at_end(self, ending: Callable[[BaseException | None], object]) -> None:
        self._endings.append(ending)

    def open(self, source: Any) -> Iterator[Any]:
        """An iterator over the step's input."""
        rows = iterate(source, self.region)
        if rows is not source and not isinstance(source, Stream):
            self._endings.insert(0, partial(close, rows))
        watch = self.site.watch
        return rows if watch is None else watch.count_input(source, rows, self.site)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.dropped = isinstance(error, GeneratorExit)
        self.end(None if self.dropped else error.reason if isinstance(error, Stop) else error)

    def end(self, cause: BaseException | None) -> None:
        reason = cause
        for ending in self._endings:
            try:
                ending(reason)
            except BaseException as problem:
                if reason is None or not isinstance(problem, Exception):
                    reason = problem
                else:
                    notes.also_failed(reason, [problem])
        self._endings.clear()
        if reason is not None and reason is not cause:
            raise reason


def close(source: Any, reason: BaseException | None) -> None:
    if isinstance(source, Stream):
        stop(source.guard, reason)
    elif hasattr(source, "__next__") and hasattr(source, "close"):
        source.close()


def iterate(source: Any, region: Region) -> Iterator[Any]:
    if hasattr(source, "__aiter__") and not isinstance(source, Iterable):
        return _pull_async(aiter(source), region)
    rows: Iterator[Any] = iter(source)
    return rows


def _pull_async(source: AsyncIterator[Any], region: Region) -> Iterator[Any]:
    try:
        while (item := blocking.wait_for(next_async(source), region)) is not END:
            yield item
    finally:
        if hasattr(source, "aclose") and not region.run.on_loop():
            # With a token of its own, so that a cancelled run still closes its source.
            blocking.wait_for(_close_async(source), region.child(token=Token()))


async def next_async(source: AsyncIterator[Any]) -> Any:
    return await anext(source, END)


async def _close_async(source: Any) -> None:
    if not getattr(source, "ag_running", False):
        await source.aclose()


def stream(
    site: Site,
    region: Region,
    body: Callable[[Flow], Iterable[Any]],
    *sources: object,
    chunked: bool = False,
) -> Stream:
    """A stream of what `body` gives, or with `chunked` of the rows in the lists that it gives."""
    key = object()
    guard = _guard(Flow(site, region, sources), body, key)
    region.run.streams[key] = weakref.ref(guard), region
    next(guard)  # Now even a stream that is never read cleans up after itself.
    return Stream(site.plan, guard, chain.from_iterable(guard) if chunked else guard)


def _guard(
    flow: Flow, body: Callable[[Flow], Iterable[Any]], key: object
) -> Generator[Any, None, None]:
    run, failed_with = flow.region.run, None
    try:
        with flow:
            yield None
            # The reader's timeout and commit scope are the ones that hold while it pulls.
            reader = ambient.get()
            if reader.run is not OUTSIDE.run:
                flow.region = Region(reader, run, reader.token, reader.scope)
            yield from body(flow)
    except Stop as request:
        failed_with = None if request.reason is None else type(request.reason).__name__
    except Exception as error:
        notes.blame(error, flow.site, run, reading=flow.site.plan.takes_input)
        if flow.dropped and not run.returned:
            run.late_errors.append(error)
        else:
            if run.returned:
                notes.hide_engine(error)
            raise
    finally:
        del run.streams[key]
        run.release()
    # Abandoned work may read on, and must not take a failure for the end of the data.
    while failed_with is not None:
        with suppress(Stop):
            yield None
            raise StreamAborted(f"the stream was closed by a failure elsewhere ({failed_with})")


def stop_within(region: Region, error: BaseException) -> None:
    """Close the streams made inside `region`, which the traceback would keep open."""
    for reference, made_in in reversed(list(region.run.streams.copy().values())):
        if region in made_in.lineage() and (guard := reference()) is not None:
            try:
                stop(guard, error)
            except Exception as problem:
                notes.also_failed(error, [problem])


def settle(site: Site, region: Region, given: Any, result: Any) -> tuple[Any, type | None]:
    """Finish a per-item call's result. Gives also its class, if others like it need nothing."""
    nature = oneshot.nature(type(result))
    if nature in ("plain", "tuple"):
        return result, type(result)
    while oneshot.nature(type(result)) == "coroutine":
        result = blocking.wait_for(result, region)
    if result is not given and site.function_is_direct:
        result = notes.remember_generator(result, site, region.run)
    return result, None
