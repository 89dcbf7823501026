"""Going on in the handlers from where generated code has stopped.

They start again from the top, over stand-ins for the sites on the way: one that has finished gives
its result at once, and the call that the code stopped at gives its outcome. So every rule is
applied, and no step is called twice.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from headrace._engine.rules.notes import UNKNOWN, Blaming
from headrace._engine.runtime.cancel import interrupts
from headrace._engine.runtime.effects import Job, Outcome
from headrace._engine.runtime.region import Region
from headrace._engine.shortcut.trial import Trial
from headrace._engine.site import Site, handler_of


class Unusual(Exception):
    """Raised by a check in generated code, which catches it too."""


class Point(NamedTuple):
    """How far the work has come at one line of generated code."""

    begun: tuple[Site, ...]  # From the outside in.
    finished: tuple[tuple[Site, str], ...]  # In order, each with the variable of its result.
    in_trial: bool
    calls: bool = False  # The line calls the innermost of `begun`,
    result: str | None = None  # or it checks what that call has put in this variable.
    asks: Site | None = None  # The line asks whether the result of this site is true.


class _Raised(Outcome):
    """An error that is raised again, without losing the ones that its step was handling."""

    def unwrap(self) -> Any:
        assert self.error is not None
        context, handled = self.error.__context__, sys.exception()
        try:
            raise self.error
        finally:
            if _follows_from(context, handled):  # Not by assignment, since it may be frozen.
                object.__setattr__(self.error, "__context__", context)


def _follows_from(error: BaseException | None, earlier: BaseException | None) -> bool:
    seen = set()
    while error is not None and error is not earlier and id(error) not in seen:
        seen.add(id(error))
        error = error.__context__
    return error is earlier


class Made(NamedTuple):
    """A call that generated code has made, and the region that it was made in, if any."""

    outcome: Outcome
    trial: Trial | None


class Handover:
    """What generated code gives in place of a result."""

    __slots__ = ("_begun", "_ends", "is_interrupted")

    def __init__(
        self, points: Mapping[int, Point], error: BaseException, variables: dict[str, Any]
    ) -> None:
        assert error.__traceback__ is not None
        point = points.get(error.__traceback__.tb_lineno)
        if point is None or isinstance(error, GeneratorExit):  # No step is left, or no runner.
            raise error
        self.is_interrupted = interrupts(error)
        self._begun, last = point.begun, point.begun[-1]
        trial = variables["trial"] if point.in_trial else None
        # A signal's handler or a debugger can raise at any line, and that must not be lost.
        raised = None if type(error) is Unusual else _Raised(None, error)
        # What each stand-in does. Each is taken out, so that a value does not outlast its use.
        self._ends: dict[Site, Callable[..., Job]] = {}
        if point.calls or point.result:
            given = variables.pop(point.result or "", None)
            made = Made(raised or Outcome(given), trial)
            self._ends[last] = partial(handler_of(last.plan), made=made)
        elif trial is not None:
            trial.returned = True
        # A chain keeps only its latest result, which is all that its next step needs.
        for site, name in reversed(point.finished):
            self._ends[site] = partial(_ended, Outcome(variables.pop(name, UNKNOWN)))
        if raised and last not in self._ends:
            self._ends[point.asks or last] = partial(_ended, raised)
        variables.clear()  # Python 3.11 keeps this dict on the frame.

    def execute(self, value: Any, region: Region) -> Job:
        """The rest of the work. `value` is what the generated code was given."""
        # In a new region, since this one has seen already what the last call staged.
        return self._stand_in(self._begun[0]).execute(value, Region(region))

    def _stand_in(self, site: Site) -> Site:
        if site in self._ends:
            return Once(site, self._ends.pop(site))
        if site not in self._begun:
            return site
        begun = Once(site, handler_of(site.plan))
        begun.children = [self._stand_in(child) for child in site.children]
        return begun


class Once(Site):
    """It stands in only once, since a retry must run the real site."""

    def __init__(self, real: Site, handler: Callable[..., Job]) -> None:
        super().__init__(real.plan, real.parent, real.index, repeats=real.repeats)
        self.is_warm = False
        self._real, self._first = real, [handler]

    def execute(self, value: Any, region: Region) -> Job:
        if self._first:
            return self._first.pop()(self, value, region)
        return self._real.execute(value, region)


def _ended(outcome: Outcome, site: Site, value: Any, region: Region) -> Job:
    yield from ()
    with Blaming(site, region.run):
        return outcome.unwrap()
