"""A whole plan as one function, which begins a run only if something asks for one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from headrace._core.compiler.steps import compile_steps
from headrace._core.rules import notes, runs
from headrace._core.runtime.effects import Outcome
from headrace._core.runtime.region import OUTSIDE, Region, ambient, current
from headrace._core.site import Site
from headrace._values.generate import generate

_SOURCE = """\
def run(value):
    if ambient() is not OUTSIDE and has_rules():
        return in_handlers(value)
    region, since = None, clock.now
    try:
{lines}
    except BaseException as error:
        result, failure = end({region}, None, error)
    else:
        if region is None:
            return result
        {variables} = None
        result, failure = end(region, result, None)
    if failure is None:
        return result
    {variables} = None
    raise failure  # The notes below name the step.
"""
_REGION = "(region := region or begin(since))"


def compile_run(site: Site, in_handlers: Callable[[Any], Any]) -> Callable[[Any], Any] | None:
    if (code := compile_steps(site, "value", "result", _REGION)) is None:
        return None
    lines = "\n".join(" " * 8 + line for line in code.lines)
    variables = " = ".join(["value", *code.variables])
    source = _SOURCE.format(lines=lines, region=_REGION, variables=variables)
    return generate("pipeline", source, {**code.names, **_NAMES, "in_handlers": in_handlers})


def _has_rules() -> bool:
    """Whether the step that runs this pipeline can be cancelled, or has a layer around it."""
    region = current()
    return region.token.shared or region.token.cancelled or bool(region.provided)


def _end(region: Region, value: Any, error: BaseException | None) -> Outcome:
    if error is not None:
        runs.adopt_inner_runs(region)
    return runs.run_sync(Outcome(value, error).replayed(), region)


_NAMES = {
    "OUTSIDE": OUTSIDE,
    "ambient": ambient.get,
    "begin": runs.begin,
    "clock": notes.clock,
    "end": _end,
    "has_rules": _has_rules,
}
