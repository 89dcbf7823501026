"""Letting a function that builds a node take readers of nodes, and then give a reader.

The node is built at once, around placeholders, so that its options are checked now. Each
configuration then only fills those in, and all the nodes that come of it share what was made with
it, such as a rate limit.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, wraps
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from headrace._core.node import Node, holding
from headrace._core.plan import build
from headrace._core.plan import records as r
from headrace._core.plan.build import is_reader

if TYPE_CHECKING:
    from headrace._core.combinators.reader import Reader

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])
#: What makes one record: of the configuration, or else of the last so many made and its fields.
_Step: TypeAlias = tuple[Callable[..., r.Plan], int, list[object]]

_UNFILLED = "unfilled"  # The trait of a placeholder.


class Placeholder(r.Plan):
    """Stands for a plan that is waiting for its configuration."""

    kind, is_step, is_leaf, takes_input = "reader", True, True, True
    traits = frozenset({_UNFILLED})
    name: str

    def title(self) -> str:
        return self.name

    written = title

    def filled(self, config: object) -> r.Plan:
        raise NotImplementedError


class NodeOfReader(Placeholder):
    reader: Reader[Any, Any]

    def filled(self, config: object) -> r.Plan:
        plan = build.step(self.reader.provide(config), f"as a step, {self.name}")
        return build.named(plan, self.label) if self.label else plan


class RequiringStep(Placeholder):
    """A function whose first parameter is the configuration."""

    step: Callable[[Any, Any], Any]

    def filled(self, config: object) -> r.Plan:
        return r.Call((), self.label, partial(self.step, config), self.name)


class Template:
    """A node with placeholders in it."""

    def __init__(self, node: Node[Any, Any]) -> None:
        self.node = node
        self._steps: list[_Step] = []

    def filled(self, config: object) -> Node[Any, Any]:
        self._steps = self._steps or _steps(self.node._plan)
        made: list[r.Plan] = []
        for make, parts, fields in self._steps:
            if parts:
                made[-parts:] = [make(tuple(made[-parts:]), *fields)]
            else:
                made.append(make(config))
        return holding(type(self.node), made[0])

    def __reduce__(self) -> tuple[Any, ...]:
        return Template, (self.node,)


def _steps(plan: r.Plan) -> list[_Step]:
    """Each record comes after its parts, as often as it stands in the plan."""
    steps, pending = list[_Step](), [plan]
    while pending:
        if not _is_unfilled(record := pending.pop()):
            steps.append((partial(_regardless, record), 0, []))
        elif isinstance(record, Placeholder):
            steps.append((record.filled, 0, []))
        else:
            # A chain is made in one piece, but for those inside it that `replace` may be given.
            parts = record.members(_is_unfilled) if isinstance(record, r.Chain) else record.parts
            _, *fields = record._values().values()
            steps.append((type(record), len(parts), fields))
            pending += parts
    return steps[::-1]


def _is_unfilled(record: r.Plan) -> bool:
    return _UNFILLED in record.traits


def _regardless(value: T, config: object) -> T:
    return value


def lifts(build_node: F) -> F:
    """Decorates a function that takes its steps by position."""

    @wraps(build_node)
    def lifted(*steps: Any, **options: Any) -> Any:
        if not any(map(is_reader, steps)):
            return build_node(*steps, **options)
        reader = type(next(filter(is_reader, steps)))
        return reader._of(build_node(*(_stand_in(step, reader) for step in steps), **options))

    return lifted  # type: ignore[return-value]


def _stand_in(step: Any, reader: type[Reader[Any, Any]]) -> Any:
    if isinstance(step, Node) and step._plan.wires:
        # Its graph would take a template that holds it for a wire that leads nowhere.
        step = reader(partial(_regardless, step))
    if not is_reader(step):
        return step
    if step._template:
        return step._template.node
    return holding(Node, NodeOfReader((), None, step._as_operand(), step))
