"""Handlers for the stream steps that change what an item is."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, cast

from headrace._engine import notes
from headrace._engine.runtime.effects import Job
from headrace._engine.runtime.region import Region
from headrace._engine.streams import items
from headrace._engine.streams.flow import Flow, close, iterate, stream
from headrace._plan import records as r
from headrace._values.errors import WiringError

if TYPE_CHECKING:
    from headrace._engine.site import Site


def batch(site: Site, value: Any, region: Region) -> Job:
    yield from ()
    return stream(site, region, partial(_batches, value), value)


def _batches(source: Any, flow: Flow) -> Iterator[list[Any]]:
    rows, size = flow.open(source), cast(r.Batch, flow.site.plan).count
    while chunk := list(islice(rows, size)):
        flow.region.token.check()
        yield chunk


def flatten(site: Site, value: Any, region: Region) -> Job:
    yield from ()
    return stream(site, region, partial(_flattened, value), value)


def _flattened(source: Any, flow: Flow) -> Iterator[Any]:
    token = flow.region.token
    inner = rows = None
    flow.at_end(lambda reason: close(rows, reason))
    flow.at_end(lambda reason: close(inner, reason))
    for position, inner in enumerate(flow.open(source)):
        try:
            token.check()
            for item in (rows := iterate(inner, flow.region)):
                if token.cancelled:
                    token.check()
                yield item
        except Exception as error:
            items.fail(flow.site, flow.region, None, error, inner, position)
        close(inner, None)


def join(site: Site, value: Any, region: Region) -> Job:
    yield from ()
    with notes.Blaming(site, region.run):
        if not (isinstance(value, tuple) and len(value) == 2):
            raise WiringError(
                f"join needs a pair of iterables, as `left & right` gives, not a value of type "
                f"{type(value).__name__}"
            )
        if value[0] is value[1] and isinstance(value[0], Iterator):
            raise WiringError("both sides of join are the same iterator: put `>> list` before it")
    return stream(site, region, partial(_joined, *value), *value)


def _joined(left: Any, right: Any, flow: Flow) -> Iterator[tuple[Any, Any]]:
    step, keeps_all = flow.site.step, cast(r.Join, flow.site.plan).how == "left"
    left_key, right_key = flow.site.children
    index: dict[Any, list[Any]] = {}
    unmatched = 0
    for key, row in _keyed(right, right_key, flow):
        unmatched += 1
        if key is not None:
            index.setdefault(key, []).append(row)
    matched = set()
    for key, row in _keyed(left, left_key, flow):
        if matches := index.get(key):
            if step is not None:
                matched.add(key)
            for match in matches:
                yield row, match
        elif keeps_all:
            yield row, None
        elif step is not None:
            step.filtered += 1
    if step is not None:
        step.filtered += unmatched - sum(len(index[key]) for key in matched)


def _keyed(source: Any, key_site: Site, flow: Flow) -> Iterator[tuple[Any, Any]]:
    key_of, token = items.checked_function(key_site, flow), flow.region.token
    for position, row in enumerate(flow.open(source)):
        token.check()
        key = key_of(row, position)
        try:
            hash(key)
        except TypeError as error:
            items.fail(key_site, flow.region, None, error, row, position)
        # As in SQL, a key with an unknown part equals no other.
        unknown = isinstance(key, tuple) and any(part is None for part in key)
        yield None if unknown else key, row
