"""Where a plain step runs under `run_async`: on a thread, or inside `on_loop` on the loop."""

from __future__ import annotations

from headrace._core.plan import one_shot
from headrace._core.plan.records import Plan
from headrace._core.runtime.effects import Await, Job
from headrace._core.runtime.region import Region, Run


class StayOnLoop:
    """Provided inside `on_loop`. It does not hold for the pipelines that a step runs."""

    def __init__(self, run: Run) -> None:
        self.run = run


def stays_on_loop(region: Region) -> bool:
    return (found := region.provided.get(StayOnLoop)) is not None and found.run is region.run


def prefers_loop(plan: Plan, region: Region) -> bool:
    """Whether this is better started as a task than on a thread."""
    return (plan.awaits or stays_on_loop(region)) and not region.run.blocks_a_loop


def is_called_there(value: object, region: Region) -> bool:
    """Whether a plain step that is given `value` is to be called on the loop.

    It is not if reading `value` could run a stream step, which may itself wait for the loop.
    """
    run = region.run
    return stays_on_loop(region) and not any(
        isinstance(each, one_shot.Lazy) or (run.wraps_lazy_input and not one_shot.is_async(each))
        for each in one_shot.iterators(value)
    )


def there(job: Job, region: Region) -> Job:
    """Run `job` on the run's loop, from any thread."""
    from headrace._core.runtime import tasks

    return (yield Await(tasks.drive(job, region.token), region)).unwrap()
