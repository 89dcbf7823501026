"""`testing.patched`: a fake in place of a step, in pipelines that have been built already."""

from __future__ import annotations

import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from inspect import isfunction
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, TypeVar, overload
from weakref import WeakKeyDictionary

from headrace._core.plan import build, text
from headrace._core.plan import records as r
from headrace._core.plan.build import is_reader
from headrace._core.plan.functions import name_of
from headrace._core.plan.replace import matching, rewrite, stand_in
from headrace._core.plan.walk import walk
from headrace._core.runtime.effects import Job
from headrace._core.runtime.extension import Extension
from headrace._core.runtime.region import Region, ambient, current, outside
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

    `step` is a node, a function, a method or a name, as for `Node.replace`, or a dotted path as for
    `mock.patch`. If no pipeline had it, the end of the block raises `LookupError`, unless
    `required` is false.
    """

    @overload
    def __init__(
        self, step: _ExactNode[A, B], fake: Member[A, B], /, *, required: bool = ...
    ) -> None: ...
    @overload
    def __init__(
        self, step: _ExactNode[object, B], fake: Callable[[], B], /, *, required: bool = ...
    ) -> None: ...
    @overload
    def __init__(
        self, step: _Function[A, Awaitable[B]], fake: Callable[[A], B], /, *, required: bool = ...
    ) -> None: ...
    @overload
    def __init__(
        self, step: _Function[A, B], fake: Member[A, B], /, *, required: bool = ...
    ) -> None: ...
    @overload
    def __init__(
        self, step: Reader[Any, Node[A, B]], fake: Member[A, B], /, *, required: bool = ...
    ) -> None: ...
    @overload
    def __init__(
        self, step: str, fake: Callable[..., object], /, *, required: bool = ...
    ) -> None: ...
    def __init__(self, step: object, fake: object, /, *, required: bool = True) -> None:
        if is_reader(fake) or (is_reader(step) and not hasattr(step, "__wrapped__")):
            raise WiringError(
                "of the readers, patched takes only a @requires function itself, unwrapped. Its "
                "fake is a plain step, which gets the input and not the configuration."
            )
        build.step(fake, "patched", "spread")  # To refuse what is no step.
        self.targets, self.fake, self._is_required = [step, *_imported(step)], fake, required
        self.is_open = self.has_matched = False

    def __enter__(self) -> Any:
        """Gives the fake."""
        self.is_open, self.has_matched, around = True, False, current()
        region = outside(around.provided) if around.is_outside else Region(around)
        ambient.set(region.provide(_Patches(self, around)))
        return self.fake

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        # Fixtures of different scopes end in any order, so this restores no earlier state.
        self.is_open = False
        if (patches := current().find(_Patches)) and not patches.open():
            ambient.set(patches.unpatched)
        if kind is None and self._is_required and not self.has_matched:
            step = self.targets[0]
            wanted = step if not isfunction(step) else name_of(step)
            raise LookupError(
                f"patched found no {wanted!r} in the pipelines that ran inside its block. It does "
                "not reach a function that a step calls, or a run on a thread of your own. If "
                "none need have it, pass required=False."
            )


def _imported(step: object) -> list[object]:
    """What a dotted path names, as for `mock.patch`. It may as well be the name of a step."""
    if isinstance(step, str) and "." in step and step.partition(".")[0] in sys.modules:
        with suppress(ValueError, AttributeError):
            return [resolve_name(step)]
    return []


class _Patches(Extension):
    """Rewrites a plan as it is about to run: a whole pipeline, or one that a step has made."""

    def __init__(self, patch: patched, around: Region) -> None:
        earlier = around.find(_Patches)
        self._all: list[patched] = [*(earlier.open() if earlier else ()), patch]
        self.unpatched: Region = earlier.unpatched if earlier else around
        self._fakes: WeakKeyDictionary[r.Plan, str] = WeakKeyDictionary()

    def open(self) -> list[patched]:
        return [patch for patch in self._all if patch.is_open]

    def around(self, proceed: Handler, site: Site, value: Any, region: Region) -> Job:
        if _is_new(site) and (plan := self._with_fakes(site.plan)) is not site.plan:
            site = site.parent.adopt(plan) if site.parent else Site(plan)
        return proceed(site, value, region)

    def needs_handlers(self, plan: r.Plan) -> bool:
        return False

    def _with_fakes(self, plan: r.Plan) -> r.Plan:
        fakes = {}
        for patch in self.open():  # The innermost block comes last, and so wins.
            for record in (found for target in patch.targets for found in matching(plan, target)):
                patch.has_matched, fakes[record] = True, stand_in(record, patch.fake, "patched")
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
