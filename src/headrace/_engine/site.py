"""A record at its place in a pipeline. The same record may stand at many."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeAlias, TypeVar

from headrace._engine.observe.step import Step
from headrace._engine.observe.watch import Watch, watched
from headrace._engine.rules.bookmarks import call_load
from headrace._engine.runtime.cached import cached
from headrace._engine.runtime.effects import Job
from headrace._engine.runtime.region import Region
from headrace._plan import records as r
from headrace._plan import text
from headrace._plan.functions import adapt
from headrace._plan.walk import members

if TYPE_CHECKING:
    import typing_extensions

    P = typing_extensions.TypeVar("P", bound=r.Plan, default=r.Plan, covariant=True)
else:
    P = TypeVar("P")

T = TypeVar("T")
Handler: TypeAlias = Callable[["Site[Any]", Any, Region], Job]
H = TypeVar("H", bound=Handler)

_HANDLERS: dict[type[r.Plan], Handler] = {}


def handles(*kinds: type[r.Plan]) -> Callable[[H], H]:
    """Make `handler(site, value, region)` the job that runs records of these kinds."""

    def register(handler: H) -> H:
        _HANDLERS.update(dict.fromkeys(kinds, handler))
        return handler

    return register


def handler_of(plan: r.Plan) -> Callable[..., Job]:
    return _HANDLERS[type(plan)]


def _function_of(plan: r.Call) -> Callable[..., Any]:
    function = adapt(plan.fn, plan.passing)
    return partial(call_load, plan, function) if plan.is_load else function


class Site(Generic[P]):
    """Members are found on first use. Only in an observed run does a site have a `step`."""

    is_warm = False  # It has run before, so generating code for it may pay.
    gave: type | None = None  # The class of a call's last result, or of what else it made.
    #: Runs a warm site by its generated code, if it has any. A higher layer sets this.
    quickly: ClassVar[Handler]

    def __init__(
        self,
        plan: P,
        parent: Site | None = None,
        index: int | None = None,
        step: Step | None = None,
        watch: Watch | None = None,
        repeats: bool = False,
    ) -> None:
        self.plan = plan
        self.parent = parent
        self.index = index  # Among its parent's members, unless it is known only at run time.
        self.step = step
        self.watch = watch
        self.repeats = repeats
        self.prepared: dict[object, Any] = {}
        self._handler = _HANDLERS[type(plan)]
        if isinstance(plan, r.Call) and watch is None:
            self.function = _function_of(plan)
        if step is not None and not isinstance(plan, r.Observed):
            self._handler = partial(watched, self._handler)

    def execute(self, value: Any, region: Region) -> Job:
        if self.is_warm and self.watch is None and self.plan.parts:
            return Site.quickly(self, value, region)
        job, self.is_warm = self._handler(self, value, region), True
        return job

    def once(self, work_out: Callable[[Site], T]) -> T:
        """What a handler works out from the plan, kept for later runs."""
        if work_out not in self.prepared:
            self.prepared.setdefault(work_out, work_out(self))
        found: T = self.prepared[work_out]
        return found

    @property  # Not `cached`, which would cost most sites a `__dict__`, and slow every read.
    def children(self) -> list[Site]:
        found: list[Site] | None = self.prepared.get(members)
        if found is None:
            step, found = self.step, []
            for member in members(self.plan):
                repeats = (index := len(found)) < self.plan.functions or self.repeats
                own = step and step._members[index]
                found.append(Site(member, self, index, own, self.watch, repeats))
            found = self.prepared.setdefault(members, found)
        return found

    @children.setter
    def children(self, sites: list[Site]) -> None:
        self.prepared[members] = sites

    @cached
    def function(self) -> Callable[..., Any]:
        """A call's function, taking its input as exactly one argument."""
        assert isinstance(self.plan, r.Call)
        function = _function_of(self.plan)
        return function if self.watch is None else self.watch.surround(function, self)

    @cached
    def reported_step(self) -> Step:
        """What observers are shown, also where nothing is counted."""
        return self.step or Step(self.plan, None, self.path())

    def adopt(self, plan: r.Plan, step: Step | None, watch: Watch | None) -> Site:
        """A member that is known only at run time."""
        return Site(plan, self, step=step, watch=watch, repeats=self.repeats)

    def let_go(self) -> None:
        """Drop the members, whose references to us would keep all of it until a collection."""
        pending = [self]
        for site in pending:
            if prepared := site.prepared:
                site.prepared = {}
                pending += prepared.get(members, ())

    @cached
    def role(self) -> str | None:
        if (parent := self.parent) is None:
            return None
        if self.index is None:
            return parent.plan.kind if isinstance(parent.plan, r.Bind | r.Using) else None
        return text.role(parent.plan, self.index, len(parent.children))

    def lineage(self) -> Iterator[Site]:
        site: Site | None = self
        while site is not None:
            yield site
            site = site.parent

    def path(self) -> str:
        """Where this is, from the outside in."""
        parts = []
        for site in self.lineage():
            parts += [site is not self and site.plan.label and repr(site.plan.label), site.role]
        return " > ".join(part for part in reversed(parts) if part)
