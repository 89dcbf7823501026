"""Steps that wait for several things at once, written once for plain and for async readers.

Such a step is a generator that yields rows, and a `Wait` whenever it can do nothing until there is
news for its task group.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from typing import Any, NamedTuple

from headrace._core.iterators.stopping import Demand
from headrace._core.runtime.blocking import TaskGroup, refuse_on_loop
from headrace._core.runtime.cancel import Event


class Wait(NamedTuple):
    seconds: float | None = None
    is_for_a_row: bool = True  # Which may never come, unlike the end of a call.


def blocking(steps: Iterator[Any], group: TaskGroup) -> Iterator[Any]:
    demand, run = group.region.find(Demand) or Demand(), group.region.run
    demand.unwanted.listen(group.nudge)
    try:
        for step in steps:
            if type(step) is not Wait:
                yield step
            elif step.is_for_a_row and (objection := demand.objection(run)) is not None:
                raise objection
            else:
                refuse_on_loop(group.region)
                group.wait(step.seconds)
    finally:
        demand.unwanted.unlisten(group.nudge)


async def on_loop(steps: Iterator[Any], group: TaskGroup) -> AsyncIterator[Any]:
    for step in steps:
        if type(step) is Wait:
            await news(group, step.seconds)
        else:
            yield step


async def news(group: TaskGroup, seconds: float | None) -> None:
    from headrace._core.runtime.tasks import until

    group.on_news = (event := Event()).set
    if not group.has_news():
        await until(event, seconds)
