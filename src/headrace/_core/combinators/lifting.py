"""Letting a function that builds a node take readers of nodes, and then give a reader."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, wraps
from typing import Any, TypeVar

from headrace._core.node import Node, holding
from headrace._core.plan import build
from headrace._core.plan import records as r
from headrace._core.plan.build import is_reader

F = TypeVar("F", bound=Callable[..., Any])


class Placeholder(r.Plan):
    """Stands for the node that a reader will give."""

    kind, is_step, is_leaf, takes_input = "reader", True, True, True
    number: int
    name: str

    def title(self) -> str:
        return self.name

    written = title


def lifts(build_node: F) -> F:
    """The node is built at once, around placeholders, so that its options are checked now.

    All the nodes that the reader gives then share what was made with it, such as a rate limit.
    """

    @wraps(build_node)
    def lifted(*steps: Any, **options: Any) -> Any:
        readers = [step for step in steps if is_reader(step)]
        if not readers:
            return build_node(*steps, **options)
        holes = (holding(Node, Placeholder((), None, n, e._name())) for n, e in enumerate(readers))
        template = build_node(*(next(holes) if is_reader(s) else s for s in steps), **options)
        return readers[0]._made_of(readers, partial(_filled, template, readers), template)

    return lifted  # type: ignore[return-value]


def _filled(template: Node[Any, Any], readers: list[Any], config: object) -> Node[Any, Any]:
    from headrace._core.plan.replace import rewrite

    def fill(hole: r.Plan) -> r.Plan | None:
        if not isinstance(hole, Placeholder):
            return None
        plan = build.step(readers[hole.number].provide(config), template._plan.kind)
        return build.named(plan, hole.label) if hole.label else plan

    return holding(type(template), rewrite(template._plan, fill))
