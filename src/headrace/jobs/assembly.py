"""The one way from a checked job, whatever its format, to a pipeline."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, TypeAlias, cast

from headrace import Node, Pipeline, fork

AnyNode: TypeAlias = Node[Any, Any]
Job: TypeAlias = Pipeline[object, Any]


@dataclass(frozen=True)
class Outlet:
    """A step that reads the whole stream, which still goes on to any steps after it."""

    node: AnyNode


Steps: TypeAlias = Sequence[AnyNode | Outlet]


def assemble(name: str, trunk: Steps, forks: Sequence[Steps] = ()) -> Job:
    """A pipeline that reads its source once, and publishes all of its outputs or none."""
    branches = [branch for steps in forks for branch in _branches(steps, [])]
    [flow] = _branches(trunk, branches)
    return cast(Job, flow.atomic().named(name))


def _branches(steps: Steps, after: list[AnyNode]) -> list[AnyNode]:
    """The nodes that must each be given the stream that arrives at `steps`."""
    branches = after
    chain: list[AnyNode] = []
    for step in reversed(steps):
        if isinstance(step, Outlet):
            branches = [step.node, *_joined(chain, branches)]
            chain = []
        else:
            chain.insert(0, step)
    return _joined(chain, branches)


def _joined(chain: list[AnyNode], branches: list[AnyNode]) -> list[AnyNode]:
    if not chain:
        return branches
    ends = [fork(*branches)] if len(branches) > 1 else branches
    return [reduce(operator.rshift, [*chain, *ends])]
