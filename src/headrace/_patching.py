"""`testing.patched`: a fake in place of a step, in pipelines that have been built already."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, TypeVar, overload
from weakref import WeakKeyDictionary

from headrace._core.plan import build, text
from headrace._core.plan import records as r
from headrace._core.plan.functions import name_of
from headrace._core.plan.replace import matching, rewrite, stand_in
from headrace._core.plan.walk import walk
from headrace._core.runtime.effects import Job
from headrace._core.runtime.extension import Extension
from headrace._core.runtime.region import Region, Within, current, outside
from headrace._core.site import Handler, Site
from headrace._observing.watch import Observed
from headrace._values.errors import WiringError

if TYPE_CHECKING:
    from headrace._core.combinators.reader import Reader
    from headrace._core.node import Node, _ExactNode, _Function
    from headrace._core.options import Member

A = TypeVar("A")
B = TypeVar("B")


class patched:
    """Run `fake` in place of `step` in every pipeline that is run inside the `with` block.

    >>> from headrace import Node
    >>> ask = Node(input) >> int
    >>> with patched(input, lambda prompt: "7"):
    ...     ask.run("How many? ")
    7

    `step` is a node, a function, a method or a name, as for `Node.replace`. If no pipeline had it,
    the end of the block raises `LookupError`.
    """

    @overload
    def __init__(self, step: _ExactNode[A, B], fake: Member[A, B], /) -> None: ...
    @overload
    def __init__(self, step: _ExactNode[object, B], fake: Callable[[], B], /) -> None: ...
    @overload
    def __init__(self, step: _Function[A, Awaitable[B]], fake: Callable[[A], B], /) -> None: ...
    @overload
    def __init__(self, step: _Function[A, B], fake: Member[A, B], /) -> None: ...
    @overload
    def __init__(self, step: Reader[Any, Node[A, B]], fake: Member[A, B], /) -> None: ...
    @overload
    def __init__(self, step: str, fake: Callable[..., object], /) -> None: ...
    def __init__(self, step: object, fake: object, /) -> None:
        build.step(fake, "patched", "spread")  # To refuse what is no step.
        self.step, self.fake, self.has_matched = step, fake, False

    def __enter__(self) -> None:
        self.has_matched, around = False, current()
        region = outside(around.provided) if around.is_outside else Region(around)
        earlier = around.find(_Patches)
        self._within = Within(region.provide(_Patches([*(earlier.all if earlier else ()), self])))
        self._within.__enter__()

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self._within.__exit__()
        if kind is None and not self.has_matched:
            wanted = self.step if isinstance(self.step, str | build.Planned) else name_of(self.step)
            raise LookupError(
                f"patched found no {wanted!r} in the pipelines that ran inside its block. It does "
                "not reach a function that a step calls, or a run on a thread of your own."
            )


class _Patches(Extension):
    """Rewrites a plan as it is about to run: a whole pipeline, or one that a step has made."""

    def __init__(self, patches: list[patched]) -> None:
        self.all = patches
        self._fakes: WeakKeyDictionary[r.Plan, str] = WeakKeyDictionary()

    def around(self, proceed: Handler, site: Site, value: Any, region: Region) -> Job:
        if _is_new(site) and (plan := self._with_fakes(site.plan)) is not site.plan:
            site = site.parent.adopt(plan) if site.parent else Site(plan)
        return proceed(site, value, region)

    def needs_handlers(self, plan: r.Plan) -> bool:
        return False

    def _with_fakes(self, plan: r.Plan) -> r.Plan:
        fakes = {}
        for patch in self.all:  # The innermost block comes last, and so wins.
            for record in matching(plan, patch.step):
                patch.has_matched, fakes[record] = True, stand_in(record, patch.fake)
                self._fakes[fakes[record]] = text.subject(record)
        return rewrite(plan, fakes.get) if fakes else plan

    def on_event(self, event: str, site: Site, region: Region, *details: Any) -> None:
        for record in walk(site.plan) if event == "sent" else ():
            if record in self._fakes or record.hidden_steps or isinstance(record, r.Bind):
                raise WiringError(
                    f"patched cannot reach {self._fakes.get(record, 'a step')!r} in another "
                    "process. For the executor=, use a ThreadPoolExecutor."
                )


def _is_new(site: Site) -> bool:
    """Whether its plan was no part of one that has been rewritten."""
    if (parent := site.parent) is None or site.index is None:
        return parent is None or not isinstance(parent.plan, Observed)
    # A flat_map that another has picked is never run whole, but only by its parts.
    is_picked = parent.index is None and parent.parent and isinstance(parent.parent.plan, r.Bind)
    return bool(is_picked) and isinstance(parent.plan, r.Bind)
