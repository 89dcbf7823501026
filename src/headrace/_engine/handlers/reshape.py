"""The handler for the stream steps that are written as a generator function."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any, cast

from headrace._engine.handlers import items, rows
from headrace._engine.rules import notes
from headrace._engine.rules.open_stream import OpenStream, close, iterate, stream
from headrace._engine.runtime.effects import Job
from headrace._engine.runtime.region import Region
from headrace._engine.site import Site, handles
from headrace._plan import records as r
from headrace._values.errors import WiringError


@handles(r.Reshape)
def reshape(site: Site, value: Any, region: Region) -> Job:
    yield from ()
    plan = cast(r.Reshape, site.plan)
    if plan.takes_pair:
        with notes.Blaming(site, region.run):
            _check_pair(value, plan.kind)
    sources = value if plan.takes_pair else (value,)
    return stream(site, region, partial(_generate, site, sources), *sources)


def _check_pair(value: Any, name: str) -> None:
    if not (isinstance(value, tuple) and len(value) == 2):
        raise WiringError(
            f"{name} needs a pair of iterables, as `left & right` gives, not a value of type "
            f"{type(value).__name__}"
        )
    if value[0] is value[1] and isinstance(value[0], Iterator):
        raise WiringError(f"both sides of {name} are the same iterator: put `>> list` before it")


def _generate(site: Site, sources: tuple[Any, ...], opened: OpenStream) -> Iterator[Any]:
    return cast(r.Reshape, site.plan).generate(Reshaping(site, opened), *sources)


class Reshaping:
    """Through this a step reads its input, so that it is counted, can be stopped, and is closed."""

    def __init__(self, site: Site, opened: OpenStream) -> None:
        self._site, self._opened = site, opened
        self._inner: tuple[Any, ...] = ()
        opened.at_end(self._close_inner)

    @property
    def is_counted(self) -> bool:
        return self._site.step is not None

    def drop(self, count: int = 1) -> None:
        """Account for rows that are not passed on."""
        if self._site.step is not None:
            self._site.step.filtered += count

    def rows(self, source: Any) -> Iterator[Any]:
        return self._opened.stoppable(items.rows_of(source, self._site, self._opened))

    def rows_inside(self, item: Any, position: int) -> Iterator[Any]:
        """The rows of an item that is itself an iterable."""
        self._inner = (item,)
        try:
            self._inner = (inner := iterate(item, self._opened.region)), item
            # Not `yield from`, which would close it without saying why.
            for row in self._opened.stoppable(inner):  # noqa: UP028
                yield row
        except Exception as error:
            items.fail(self._site, self._opened.region, None, error, item, position)
        self._close_inner(None)

    def keyed(self, source: Any, function: int = 0) -> Iterator[tuple[Any, Any]]:
        """Each row after its key, which must be hashable, from one of the step's functions."""
        site, region = self._site.children[function], self._opened.region
        key_of = rows.one_call(site, self._opened)
        for position, row in enumerate(self.rows(source)):
            try:
                hash(key := key_of(row))
            except Exception as error:
                items.fail(site, region, None, error, row, position)
            yield key, row

    def _close_inner(self, reason: BaseException | None) -> None:
        held, self._inner = self._inner, ()
        for each in held:
            close(each, reason)
