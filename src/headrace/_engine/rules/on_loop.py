"""Where a plain step runs under `run_async`: on a thread, or inside `on_loop` on the loop."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from headrace._engine.rules import notes
from headrace._engine.runtime.effects import Await, Job, Outcome
from headrace._engine.runtime.region import Region, Run
from headrace._plan import one_shot
from headrace._plan.records import Plan


class StayOnLoop:
    """Provided inside `on_loop`. It does not hold for the pipelines that a step runs."""

    def __init__(self, run: Run) -> None:
        self.run = run


def stays_on_loop(region: Region) -> bool:
    return (found := region.provided.get(StayOnLoop)) is not None and found.run is region.run


def prefers_loop(plan: Plan, region: Region) -> bool:
    """Whether this is better started as a task than on a thread."""
    return (plan.awaits or stays_on_loop(region)) and not region.run.blocks_a_loop


def may_wait_for_loop(value: object, run: Run) -> bool:
    """Whether a plain step that reads `value` could run a stream step, which needs a thread."""
    return any(
        isinstance(each, one_shot.Lazy) or (run.wraps_streams and not one_shot.is_async(each))
        for each in one_shot.iterators(value)
    )


def called(region: Region, function: Callable[..., Any], *arguments: object) -> Job:
    """Call a plain function on the run's loop, from any thread."""

    async def call() -> Outcome:
        try:
            return Outcome(function(*arguments))
        except Exception as error:
            return Outcome(None, notes.carried(error))

    return (yield Await(call(), region)).unwrap()
