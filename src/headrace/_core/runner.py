"""Running a node's plan: through its handlers, or as generated code if it is plain."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from headrace._core import handlers as handlers  # Importing them registers them.
from headrace._core.plan.build import outside_graph
from headrace._core.plan.records import ONE_THREAD, Plan
from headrace._core.rules import refusals, runs
from headrace._core.runtime.effects import Job
from headrace._core.runtime.region import Region
from headrace._core.site import Site


class Runner:
    _has_run = False
    _needs_a_run = False  # A step has asked for its region, which generated code does not enter.

    def __init__(self, plan: Plan) -> None:
        if plan.wires:
            raise outside_graph()
        self.site = Site(plan)

    def for_later_runs(self) -> Callable[[Any], Any] | None:
        """The function to run with from now on. None at first, since many plans run only once."""
        if not self._has_run:
            return None
        from headrace._core.compiler.whole import compile_run

        return (not self._needs_a_run and compile_run(self.site, self.run)) or self.run

    def run(self, value: Any) -> Any:
        region = runs.begin()
        result, error = runs.run_sync(self.site.execute(value, region), region)
        self._needs_a_run |= region.run.is_known_to_steps
        self._has_run = True
        if error is not None:
            raise error  # The notes below name the step.
        return result

    async def run_async(self, value: Any) -> Any:
        thread = None
        if ONE_THREAD in self.site.plan.traits:
            from headrace._core.runtime.dedicated_thread import DedicatedThread

            thread = DedicatedThread()
        try:
            result, error = await runs.run_async(partial(self._eagerly, value), thread)
        finally:
            if thread is not None:
                thread.finish()
        if error is not None:
            raise error  # The notes below name the step.
        return result

    def _eagerly(self, value: Any, region: Region) -> Job:
        result = yield from self.site.execute(value, region)
        refusals.refuse_lazy_result(result, "run_async", allow_async=True)
        return result
