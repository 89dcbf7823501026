"""Row steps as async generators, for a stream that is read on the loop with no thread.

Steps with rejects or an executor, and those that are observed, have no such form.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple, cast

from headrace._core.handlers.call import settled
from headrace._core.handlers.sequence import checked
from headrace._core.plan import one_shot
from headrace._core.plan import records as r
from headrace._core.rules import cleanup
from headrace._core.rules.on_loop import stays_on_loop
from headrace._core.runtime import tasks
from headrace._core.runtime.effects import Job
from headrace._core.runtime.pacing import Pace
from headrace._core.site import Site
from headrace._publishing.commit import Scope
from headrace._streams import items, row_loop, waiting
from headrace._streams.async_reading import rows_of
from headrace._streams.open_stream import OpenStream
from headrace._streams.records import Keep, Take, Validate, is_loop
from headrace._streams.row_loop import Segment
from headrace._streams.workers import Workers
from headrace._values.generate import generate


def body(segment: Segment, source: Any, opened: OpenStream) -> AsyncIterator[Any]:
    plan = segment.sites[0].plan
    if isinstance(plan, Take):
        return _taken(segment, rows_of(source, opened), plan.count)
    if not is_loop(plan):
        workers = Workers(segment, source, opened)
        return waiting.on_loop(workers.steps(), workers.group)
    is_async = hasattr(source, "__aiter__")
    names: dict[str, Any] = {"driven": partial(_driven, opened)}
    names["rows"] = rows_of(source, opened) if is_async else opened.iterate(source)
    for n, (step, *_) in enumerate(site.children for site in segment.sites):
        names[f"function{n}"] = getattr(step, "function", None)
        names[f"job{n}"] = partial(_job, step, opened)
        names[f"settled{n}"] = partial(_settled, step, opened)
        names[f"failed{n}"] = partial(items.fail, step, opened.region, None)
    steps = tuple(
        _Step(site.plan.kind, _is_direct(site, opened), site.children[0].plan.awaits)
        for site in segment.sites
    )
    loop = _loop(steps, is_async, segment.numbered_in, segment.numbered_out, tuple(names))
    return cast(AsyncIterator[Any], loop(*names.values()))


class _Step(NamedTuple):
    """All that a loop's source depends on, of one of its steps."""

    kind: str
    is_direct: bool
    awaits: bool


async def _taken(segment: Segment, rows: AsyncIterator[Any], count: int) -> AsyncIterator[Any]:
    for position in range(count):
        if (row := await anext(rows, one_shot.END)) is one_shot.END:
            return
        pair = row if segment.numbered_in else (position, row)
        yield pair if segment.numbered_out else pair[1]


def _is_direct(site: Site, opened: OpenStream) -> bool:
    """Whether the step's function can be called here, with no handler or region around it."""
    (step,), provided = site.children, opened.region.provided
    if type(step.plan) is not r.Call or step.needs_handler or items.needs_handlers(step, opened):
        return False
    if step.plan.awaits:
        return not row_loop.needs_region(site, opened, is_lazy=True)
    return stays_on_loop(opened.home) and Scope not in provided and Pace not in provided


@lru_cache(128)  # A service may build its pipeline anew for each request.
def _loop(
    steps: tuple[_Step, ...],
    is_async: bool,
    numbered_in: bool,
    numbered_out: bool,
    parameters: tuple[str, ...],
) -> Callable[..., Any]:
    row, body = ("position, item", []) if numbered_in else ("item", ["position += 1"])
    before = ["position = -1"]
    if any(step.is_direct for step in steps):
        body += _lines(steps, "await driven(job{n}(item))", "continue")
    else:
        # As one job, so that its plain steps share a trip to a thread.
        lines = [*_lines(steps, "yield from job{n}(item)", "return END"), "return item"]
        before += ["def each_step(item, position):", *row_loop.indented(lines)]
        body += ["if (item := await driven(each_step(item, position))) is END: continue"]
    body.append(f"yield {'position, ' * numbered_out}item")
    lines = [*before, f"{'async ' * is_async}for {row} in rows:", *row_loop.indented(body)]
    source = [f"async def loop({', '.join(parameters)}):", *row_loop.indented(lines), ""]
    return generate("rows", "\n".join(source), _HELPERS)


def _lines(steps: tuple[_Step, ...], by_handlers: str, skip: str) -> list[str]:
    """Lines that take `item` through the steps, or do `skip` if one drops it."""
    lines = []
    for n, (kind, is_direct, awaits) in enumerate(steps):
        call = [f"result = {by_handlers.format(n=n)}"]
        if is_direct:
            call = [
                f"if type(item) not in PLAIN and iterators(item): {call[0]}",
                f"elif type(result := {'await ' * awaits}function{n}(item)) not in SETTLED:",
                f"    result = await settled{n}(item, result)",
            ]
        call += ["result = checked(result)"] * (kind == Validate.kind)
        call += [f"if not result: {skip}" if kind == Keep.kind else "item = result"]
        lines += ["try:", *row_loop.indented(call)]
        lines += [f"except Exception as error: failed{n}(error, item, position)"]
    return lines


def _job(site: Site, opened: OpenStream, item: Any) -> Job:
    return items.item_job(site, item, items.item_region(site, opened))


async def _driven(opened: OpenStream, job: Job) -> Any:
    return (await tasks.drive(job, opened.reader().token)).unwrap()


async def _settled(site: Site, opened: OpenStream, given: Any, result: Any) -> Any:
    if one_shot.usage(type(result)) in one_shot.REUSABLE:
        return result
    own = items.item_region(site, opened)
    job = settled(site, given, _returning(result) if site.plan.awaits else result, own)
    return await _driven(opened, cleanup.contained(job, own))


async def _returning(result: Any) -> Any:
    """Stands for the call that the loop has awaited already."""
    return result


_HELPERS = {
    "END": one_shot.END,
    "PLAIN": one_shot.PLAIN,
    "SETTLED": one_shot.SETTLED,
    "checked": checked,
    "iterators": one_shot.iterators,
}
