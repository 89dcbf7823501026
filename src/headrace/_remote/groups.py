"""`parallel` on an executor."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import Executor
from typing import Any

from headrace._core.handlers import groups
from headrace._core.plan import records as r
from headrace._core.runtime.effects import Job, off_loop
from headrace._core.runtime.region import Region
from headrace._core.site import Site, handles
from headrace._remote import tasks


class RemoteGroup(r.Group):
    executor: Any = None


def parallel(members: tuple[r.Plan, ...], executor: Executor, fail_fast: bool) -> r.Plan:
    check_executor(executor)
    return RemoteGroup(members, None, "|", True, fail_fast, executor)


def check_executor(value: object) -> None:
    if isinstance(value, type) or not hasattr(value, "submit"):
        raise TypeError(f"executor= takes a concurrent.futures.Executor, not {value!r}")


@handles(RemoteGroup)
def _run(site: Site[RemoteGroup], value: Any, region: Region) -> Job:
    def results(members: Sequence[Site], region: Region) -> Job:
        yield from off_loop(region)
        return groups.values(tasks.run_all(site.plan.executor, members, value, region))

    def result(member: Site, value: Any, region: Region) -> Job:
        return (yield from results([member], region))[0]

    groups.refuse_conflicts(site, value, region)
    if site.plan.fail_fast:
        return tuple((yield from groups.until_one_fails(site.children, value, region, result)))
    return tuple((yield from results(site.children, region)))
