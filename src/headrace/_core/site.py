"""A record at its place in a pipeline, and the table of the handlers that run records."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypeVar

from headrace._core.plan import records as r
from headrace._core.plan.functions import adapt
from headrace._core.runtime.effects import Job
from headrace._core.runtime.region import Region

if TYPE_CHECKING:
    import typing_extensions

    P = typing_extensions.TypeVar("P", bound=r.Plan, default=r.Plan, covariant=True)
else:
    P = TypeVar("P")

T = TypeVar("T")
Handler: TypeAlias = Callable[["Site[Any]", Any, Region], Job]
Fuser: TypeAlias = Callable[[list["Site"]], list["Site"]]
H = TypeVar("H", bound=Handler)

_HANDLERS: dict[type[r.Plan], Handler] = {}
FUSERS: dict[type[r.Plan], Fuser] = {}


def handles(*kinds: type[r.Plan], fuse: Fuser | None = None) -> Callable[[H], H]:
    """Make `handler(site, value, region)` the job that runs records of these kinds.

    `fuse` is given the steps of a chain that holds such a record. It gives those that the chain is
    to run, without the ones that an earlier step's handler will do as well.
    """

    def register(handler: H) -> H:
        _HANDLERS.update(dict.fromkeys(kinds, handler))
        FUSERS.update(dict.fromkeys(kinds, fuse) if fuse else {})
        return handler

    return register


class Site(Generic[P]):
    """One record may stand at many sites. A site's members are made on first use."""

    needs_handler = False  # So generated code may stand in for it only inside `code_around`.
    origin: str | None = None  # For a root that is part of a pipeline elsewhere, its path there.
    function: Callable[..., Any]  # A call's, taking its input as exactly one argument.

    def __init__(
        self, plan: P, parent: Site | None = None, index: int | None = None, repeats: bool = False
    ) -> None:
        self.plan = plan
        self.parent = parent
        self.index = index  # Among its parent's members, unless it is known only at run time.
        self.repeats = repeats  # It runs for each row of a stream.
        self.prepared: dict[object, Any] = {}
        self.handler = _HANDLERS[type(plan)]
        if isinstance(plan, r.Call):
            self.function = plan.fn if plan.passing == "value" else adapt(plan.fn, plan.passing)

    def execute(self, value: Any, region: Region) -> Job:
        return (region.provided.around or self.handler)(self, value, region)

    def code_around(
        self, bind: Callable[[object], str], into: str, region: str
    ) -> tuple[list[str], list[str]] | None:
        """The lines before a `try` around its generated code, and those after that block.

        `bind` gives the name that a value has there.
        """
        return None

    def emit(self, event: str, region: Region, *details: object) -> None:
        for extension in region.provided.extensions:
            extension.on_event(event, self, region, *details)

    def saved_results(self, region: Region) -> Callable[[Any], list[Any]] | None:
        """See `Extension.saved_results`."""
        found = (extension.saved_results(self, region) for extension in region.provided.extensions)
        return next(filter(None, found), None)

    def once(self, work_out: Callable[[Site], T]) -> T:
        """What a handler works out from the plan, kept for later runs."""
        prepared: dict[object, T] = self.prepared
        if work_out in prepared:
            return prepared[work_out]
        return prepared.setdefault(work_out, work_out(self))

    @property
    def children(self) -> list[Site]:
        found: list[Site] | None = self.prepared.get(Site)
        if found is None:
            found, each_row = [], self.plan.functions
            for n, plan in enumerate(self.plan.members()):
                found.append(self.member(plan, n, n < each_row or self.repeats))
            found = self.prepared.setdefault(Site, found)
        return found

    def member(self, plan: r.Plan, index: int | None, repeats: bool) -> Site:
        return Site(plan, self, index, repeats)

    def adopt(self, plan: r.Plan) -> Site:
        """A site for a member that is known only at run time, as the one flat_map picks is."""
        return self.member(plan, None, self.repeats)

    def let_go(self) -> None:
        """Drop the members, whose references to us would keep all of it until a collection."""
        pending = [self]
        for site in pending:
            if prepared := site.prepared:
                site.prepared = {}
                pending += prepared.get(Site, ())

    def role(self) -> str | None:
        if (parent := self.parent) is None:
            return self.origin
        if self.index is None:
            return None if parent.plan.is_wrapper else parent.plan.kind
        return parent.plan.role(self.index, len(parent.children))

    def lineage(self) -> Iterator[Site]:
        site: Site | None = self
        while site is not None:
            yield site
            site = site.parent

    def path(self) -> str:
        """Where this is, from the outside in."""
        parts = []
        for site in self.lineage():
            parts += [site is not self and site.plan.label and repr(site.plan.label), site.role()]
        return " > ".join(part for part in reversed(parts) if part)
