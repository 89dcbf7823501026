"""The handler for the stream steps that are written as a generator function."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterator
from functools import partial
from itertools import chain
from typing import Any

from headrace._core.iterators import closing
from headrace._core.iterators.stopping import close
from headrace._core.plan import one_shot
from headrace._core.rules import notes
from headrace._core.runtime.effects import Job
from headrace._core.runtime.region import Region
from headrace._core.site import Site, handles
from headrace._observing.watch import step_of, watch_of
from headrace._streams import items, row_loop
from headrace._streams.open_stream import OpenStream, iterate
from headrace._streams.records import Reshape
from headrace._streams.stream import Stream, stream
from headrace._values.errors import WiringError


@handles(Reshape)
def reshape(site: Site[Reshape], value: Any, region: Region) -> Job:
    yield from ()
    plan = site.plan
    if plan.takes_pair:
        with notes.Blaming(site, region.run):
            _check_pair(value, plan.kind)
    sources = value if plan.takes_pair or plan.takes_several else (value,)
    body, body_async = (
        None if generate is None else partial(_generate, generate, site, sources)
        for generate in (plan.generate, None if watch_of(site) else plan.generate_async)
    )
    assert body is not None
    rows = stream(site, region, body, *sources, body_async=body_async)
    rows.opened.is_live |= plan.reads_ahead
    rows.opened.prefetches = plan.reads_ahead
    rows.opened.is_async_only = plan.calls_nothing
    return rows


def passed_on(site: Site, region: Region, source: Any) -> Stream:
    """A stream of the rows of any iterable, for whoever must know when they end."""

    def body(opened: OpenStream) -> Iterator[Any]:
        if isinstance(source, Stream):
            source.opened.takes_blocks = opened.takes_blocks
        # Not the generator itself, to which `yield from` would hand a request to stop.
        return chain(opened.stoppable(opened.iterate(source)))

    return stream(site, region, body, source, body_async=partial(_async_rows, source))


def _async_rows(source: Any, opened: OpenStream) -> AsyncIterator[Any]:
    from headrace._streams.async_reading import rows_of

    return rows_of(source, opened)


def _check_pair(value: Any, name: str) -> None:
    if not (isinstance(value, tuple) and len(value) == 2):
        raise WiringError(
            f"{name} needs a pair of iterables, as `left & right` gives, not a value of type "
            f"{type(value).__name__}"
        )
    if value[0] is value[1] and isinstance(value[0], Iterator):
        raise WiringError(f"both sides of {name} are the same iterator: put `>> list` before it")


def _generate(generate: Any, site: Site, sources: tuple[Any, ...], opened: OpenStream) -> Any:
    return generate(Reshaping(site, opened), *sources)


class Reshaping:
    """Through this a step reads its input, so that it is counted, can be stopped, and is closed."""

    def __init__(self, site: Site, opened: OpenStream) -> None:
        self.site, self.opened, self._step = site, opened, step_of(site)
        self._inner: tuple[Any, ...] = ()
        opened.at_end(self._close_inner)

    @property
    def is_counted(self) -> bool:
        return self._step is not None

    def drop(self, count: int = 1) -> None:
        """Account for rows that are not passed on."""
        if self._step is not None:
            self._step.filtered += count

    def expect_batches_of(self, size: int) -> None:
        """Each row that it gives takes this many of its input."""
        if wanted := self.opened.wanted:
            self.opened.wanted = wanted._replace(rows=wanted.rows * size)

    def rows(self, source: Any) -> Iterator[Any]:
        return self.opened.stoppable(items.rows_of(source, self.site, self.opened))

    def rows_inside(self, item: Any, position: int) -> Iterator[Any]:
        """The rows of an item that is itself an iterable."""
        self._inner = (item,)
        try:
            self._inner = (inner := iterate(item, self.opened.region)), item
            # Not `yield from`, which would close it without saying why.
            for row in self.opened.stoppable(inner):  # noqa: UP028
                yield row
        except Exception as error:
            items.fail(self.site, self.opened.region, None, error, item, position)
        self._close_inner(None)

    def async_rows(self, source: Any) -> AsyncIterator[Any]:
        return _async_rows(source, self.opened)

    async def async_rows_inside(self, item: Any, position: int) -> AsyncIterator[Any]:
        from headrace._streams.async_reading import rows_inside

        self._inner = (item,)
        try:
            async for row in rows_inside(item, self.opened):
                yield row
        except Exception as error:
            items.fail(self.site, self.opened.region, None, error, item, position)
        self._close_inner(None)

    def keyed(
        self, source: Any, function: int = 0, check: Callable[[Any], object] = hash
    ) -> Iterator[tuple[Any, Any]]:
        """Each row after its key, from one of the step's functions. `check` refuses a bad key."""
        site, region = self.site.children[function], self.opened.region
        key_of = row_loop.one_call(site, self.opened)
        for position, row in enumerate(self.rows(source)):
            try:
                check(key := key_of(row))
            except Exception as error:
                items.fail(site, region, None, error, row, position)
            yield key, row

    def _close_inner(self, reason: BaseException | None) -> None:
        held, self._inner = self._inner, ()
        for each in held:
            close(each, reason)
            if one_shot.is_async(each) and self.opened.home.run.on_loop():
                closing.aclose_soon(each, self.opened.home)
