"""Going on in the handlers from where generated code has stopped.

They start again from the top, over stand-ins for the sites on the way: one that has finished gives
its result at once, and the call that the code stopped at gives its outcome. So every rule is
applied, and no step is called twice.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from headrace._engine.rules.notes import UNKNOWN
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


class Made(NamedTuple):
    """A call that generated code has made, and the region that it was made in, if any."""

    outcome: Outcome
    trial: Trial | None


class Handover:
    """What generated code gives in place of a result."""

    __slots__ = ("_begun", "_made", "_results")

    def __init__(
        self, points: Mapping[int, Point], error: Exception, variables: dict[str, Any]
    ) -> None:
        assert error.__traceback__ is not None
        point = points[error.__traceback__.tb_lineno]
        self._begun, trial = point.begun, variables["trial"] if point.in_trial else None
        self._made: Made | None = None
        if point.calls:
            self._made = Made(Outcome(None, error), trial)
        elif point.result is not None:
            self._made = Made(Outcome(variables.pop(point.result)), trial)
        elif trial is not None:
            trial.returned = True
        # A chain keeps only its latest result, which is all that its next step needs.
        self._results = {
            site: variables.pop(name, UNKNOWN) for site, name in reversed(point.finished)
        }
        variables.clear()  # Python 3.11 keeps this dict on the frame.

    def execute(self, value: Any, region: Region) -> Job:
        """The rest of the work. `value` is what the generated code was given."""
        # In a new region, since this one has seen already what the last call staged.
        return self._stand_in(self._begun[0]).execute(value, Region(region))

    def _stand_in(self, site: Site) -> Site:
        if site in self._results:
            return Once(site, partial(_finished, self._results.pop(site)))
        if site not in self._begun:
            return site
        if self._made is not None and site is self._begun[-1]:
            return Once(site, partial(handler_of(site.plan), made=self._made))
        begun = Once(site, handler_of(site.plan))
        vars(begun)["children"] = [self._stand_in(child) for child in site.children]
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


def _finished(result: Any, site: Site, value: Any, region: Region) -> Job:
    yield from ()
    return result
