"""Running a node's plan: through its handlers, or as generated code if it is plain."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from headrace._core import handlers as handlers  # Importing them registers them.
from headrace._core.plan.build import outside_graph
from headrace._core.plan.records import ONE_THREAD, Plan
from headrace._core.rules import refusals, runs
from headrace._core.runtime.cached import cached
from headrace._core.runtime.effects import Job
from headrace._core.runtime.region import Region
from headrace._core.site import Site


class Runner:
    def __init__(self, plan: Plan) -> None:
        if plan.wires:
            raise outside_graph()
        self._plan, self.has_run = plan, False
        self._needs_a_run = False  # A step has asked for its region, as generated code has none.

    @cached
    def site(self) -> Site:
        return Site(self._plan)

    def for_later_runs(self) -> Callable[[Any], Any]:
        """The function to run with once it `has_run`. Many plans run only once."""
        from headrace._core.compiler.whole import compile_run

        return (not self._needs_a_run and compile_run(self.site, self.run)) or self.run

    def run(self, value: Any) -> Any:
        # A first run has sites of its own. So if it is the only one, as for a request, it can free
        # them, and the steps' configuration with them, without waiting for a collection.
        is_first, region = not self.has_run, runs.begin()
        site = Site(self._plan) if is_first else self.site
        result, error = runs.run_sync(site.execute(value, region), region)
        if is_first and not region.may_have_work_left():
            site.let_go()
        if region.run.is_known_to_steps:
            self._needs_a_run = True
        self.has_run = True
        if error is not None:
            raise error  # The notes below name the step.
        return result

    async def run_async(self, value: Any) -> Any:
        thread = None
        if ONE_THREAD in self._plan.traits:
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
