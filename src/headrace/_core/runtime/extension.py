"""How a layer takes part in the running of the steps inside a region."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any


class Extension:
    """Override what you need, and install it with `Region(region).provide(extension)`.

    It holds for all inside that region, pipelines that steps run included, until another of its
    class is provided. Its methods are given sites and regions, and may be called on any thread.
    """

    def around(self, proceed: Callable[..., Any], site: Any, value: Any, region: Any) -> Any:
        """The job that runs a site. `proceed(site, value, region)` gives the usual one."""
        return proceed(site, value, region)

    def needs_handlers(self, plan: Any) -> bool:
        """Whether `around` must see a function that runs for each row, which is then slower."""
        return type(self).around is not Extension.around

    def on_event(self, event: str, site: Any, region: Any, *details: Any) -> None:
        """Hear of an event. Raising fails the step. Layers add to these, which are the core's:

        - "follows", with the value between them: a step is about to follow another.
        - "lazy_result", with the result: a step has given an iterator.
        - "retrying", with the error and the seconds: a retry is about to wait.
        - "recovered", with the error: a fallback is taken.
        """

    def hears_events(self) -> bool:
        """Whether `on_event` does anything. The steps of a row then need a region of their own."""
        return type(self).on_event is not Extension.on_event

    def saved_results(self, site: Any, region: Any) -> Callable[[Any], list[Any]] | None:
        """A function that gives a list of the site's result for an input, if that is known already.

        Such a result waits for no rate limit and no worker.
        """
        return None


class Provided(dict[type, Any]):
    """What a region provides, by class. It is never changed, so regions can share it."""

    __slots__ = ("around", "extensions")
    extensions: tuple[Extension, ...]  # The latest first, which is the innermost.
    around: Callable[..., Any] | None  # Runs a site inside all of their `around`s.

    def but(self, kind: type, value: object) -> Provided:
        """A copy, with another value for `kind`, or with none."""
        new = Provided(self)
        new.pop(kind, None)
        if value is not None:
            new[kind] = value
        if not issubclass(kind, Extension):
            new.extensions, new.around = self.extensions, self.around
            return new
        new.extensions, new.around = (), None
        for each in reversed(new.values()):
            if isinstance(each, Extension):
                new.extensions += (each,)
                if type(each).around is not Extension.around:
                    new.around = partial(each.around, new.around or handle)
        return new


def handle(site: Any, value: Any, region: Any) -> Any:
    return site.handler(site, value, region)


NOTHING = Provided()
NOTHING.extensions, NOTHING.around = (), None
