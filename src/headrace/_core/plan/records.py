"""The core's kinds of record."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal

from headrace._core.plan import text
from headrace._core.plan.functions import Passing, is_async
from headrace._core.plan.record import Plan as Plan

if TYPE_CHECKING:
    from headrace._values.errors import ErrorFilter
    from headrace._values.rate import RateLimit
    from headrace._values.retry import RetryConfig

_ALL = 2**62

# The traits that the core knows of.
LOAD = "load"  # The user has said that it delivers its input somewhere.
REPLACES = "replaces"  # It has a target that no other member of a group may have.
ONE_THREAD = "one thread"  # Under `run_async`, the run's plain steps must share a thread.


_BUILT_IN = type, type(sum)  # Any other callable may have an `==` of its own.


class Call(Plan):
    kind, is_step, is_leaf = "call", True, True
    fn: Callable[..., Any]
    name: str
    passing: Passing = "value"
    is_load: bool = False

    def __post_init__(self) -> None:
        self.takes_input, self.awaits = self.passing != "nothing", is_async(self.fn)
        if self.is_load:
            self.traits = frozenset({LOAD})

    @property
    def keeps_rows(self) -> bool:
        """Whether it holds every row, so that it may as well be given a list of them."""
        return type(self.fn) in _BUILT_IN and self.fn in (list, tuple, set, frozenset, dict, sorted)

    @property
    def reads_rows(self) -> bool:
        """Whether it is known to read its input with `for`."""
        is_total = type(self.fn) in _BUILT_IN and self.fn in (sum, min, max, any, all)
        return is_total or self.keeps_rows or (bool(self.traits) and not self.awaits)

    def target(self) -> tuple[str, object] | None:
        """What it replaces: a place, and a value that tells it from others of that place."""
        return None

    def title(self) -> str:
        return self.name

    def written(self) -> str | None:
        return f"spread({self.name})" if self.passing == "spread" else self.name


class Constant(Plan):
    kind, is_step, is_leaf = "constant", True, True
    value: object

    def title(self) -> str:
        return f"Extract(<{type(self.value).__name__}>)"

    written = title


class Chain(Plan):
    """Linked as a tree and flattened once, since joining tuples at each `>>` is quadratic."""

    kind = "chain"

    def _depth(self, deepest: int) -> int:
        return deepest + (self.label is not None)

    def members(self, only: Callable[[Plan], bool] | None = None) -> list[Plan]:
        """Its steps, with those of the chains inside it that have no name, and pass `only`."""
        found, pending = [], [*self.parts[::-1]]
        while pending:
            part = pending.pop()
            if type(part) is Chain and part.label is None and (only is None or only(part)):
                pending += part.parts[::-1]
            else:
                found.append(part)
        return found

    def summary(self) -> str:
        first, *between, last = self.members()
        return f"{text.brief(first)} >> {'... >> ' * bool(between)}{text.brief(last)}"

    def role(self, index: int, count: int) -> str:
        return f"step {index + 1} of {count}"

    def operator_text(self) -> str:
        return " >> "

    def written(self) -> str:
        first, *rest = self.members()
        links = (("." if isinstance(part, Tap) else " >> ") + text.operand(part) for part in rest)
        return text.operand(first) + "".join(links)


class Group(Plan):
    """Members that share one input. `flat` tells `combine` and `parallel` from the operators."""

    kind, given_input = "group", _ALL
    operator: Literal["&", "|", "then"]
    flat: bool = False
    fail_fast: bool = False

    def _continues(self) -> bool:
        """Whether its first part is more of the same group, as in `a & b & c`."""
        left = self.parts[0]
        is_alike = isinstance(left, Group) and left.operator == self.operator and not left.flat
        return is_alike and not (self.flat or left.label)

    def _depth(self, deepest: int) -> int:
        if not self._continues():
            return deepest + 1
        return max(self.parts[0].depth, *(part.depth + 1 for part in self.parts[1:]))

    def members(self) -> list[Plan]:
        group: Any = self
        rights: list[Plan] = []
        while group._continues():
            rights += reversed(group.parts[1:])
            group = group.parts[0]
        return [*group.parts, *reversed(rights)]

    def title(self) -> str:
        return {"&": "combine", "|": "parallel", "then": "then"}[self.operator]

    def role(self, index: int, count: int) -> str:
        return f"{'step' if self.operator == 'then' else 'branch'} {index + 1} of {count}"

    def options(self) -> list[str]:
        return ["fail_fast=True"] * self.fail_fast

    def operator_text(self) -> str | None:
        return None if self.flat or self.operator == "then" else f" {self.operator} "

    def written(self) -> str | None:
        first, *rest = members = self.members()
        if self.operator == "then":
            return text.operand(first) + "".join(f".then({text.expression(p)})" for p in rest)
        return None if self.flat else f" {self.operator} ".join(map(text.operand, members))


class Tap(Plan):
    kind, takes_input = "tap", True

    def role(self, index: int, count: int) -> str:
        return "tap"


class Bind(Plan):
    """Parts: the body, and the function that picks the next node from its result."""

    kind = "flat_map"
    written = text.method_call

    def __post_init__(self) -> None:
        super().__post_init__()
        self.takes_input = self.takes_input or not self.parts[0].wires

    def role(self, index: int, count: int) -> str | None:
        return "flat_map" if index else None


class Branch(Plan):
    """Parts: test, step, test, step, and so on; then the step for all other inputs."""

    kind, given_input = "when", _ALL

    def role(self, index: int, count: int) -> str:
        if index == count - 1:
            return "otherwise"
        return f"{'case' if index % 2 else 'test'} {index // 2 + 1}"

    def written(self) -> str:
        *cases, otherwise = map(text.expression, self.parts)
        pairs = zip(cases[::2], cases[1::2], strict=True)
        return "".join(f"when({test}, {step})." for test, step in pairs) + f"otherwise({otherwise})"


class Ensure(Plan):
    kind = "ensure"

    def title(self) -> str:
        return f"ensure({text.subject(self.parts[0])})"


class Graph(Plan):
    """Parts: the definition of each wire that is used more than once, and then the result."""

    kind = "graph"
    key: int
    rereads_input: bool

    def __post_init__(self) -> None:
        super().__post_init__()
        self.takes_input, self.wires = self.key in self.wires, self.wires - {self.key}

    def role(self, index: int, count: int) -> str | None:
        return f"wire{index + 1}" if index < count - 1 else None

    def written(self) -> str:
        *shared, result = map(text.expression, self.parts)
        lines = [f"wire{number} = {written}" for number, written in enumerate(shared, 1)]
        return f"graph({self.label}: {'; '.join([*lines, result])})"


class Input(Plan):
    """The wire that a graph's function is given."""

    kind = "input"
    key: int
    name: str

    def __post_init__(self) -> None:
        self.wires = frozenset({self.key})
        super().__post_init__()

    def title(self) -> str:
        return self.name

    written = title


class Shared(Plan):
    """A use of its part, which is a member of the graph `key`, at `index`, and not of this."""

    kind = "wire"
    key: int
    index: int

    def members(self) -> list[Plan]:
        return []

    def title(self) -> str:
        return f"wire{self.index + 1}"

    written = title


class Wrapper(Plan):
    """Written as a method of its first part, whose name it goes by."""

    is_wrapper = True
    written = text.method_call


class Unnest(Wrapper):
    kind = "zip"
    width: int

    def options(self) -> list[str]:
        return [str(self.width)]


class Retry(Wrapper):
    kind, is_framed = "with_retry", True
    config: RetryConfig
    delay: Callable[[Exception, int], Any] | None = None

    def options(self) -> list[str]:
        return [f"max_attempts={self.config.max_attempts}"]


class Recover(Wrapper):
    """Parts: the body and the handler."""

    kind = "on_failure"
    on: ErrorFilter

    def role(self, index: int, count: int) -> str | None:
        return "fallback" if index else None


class OrElse(Recover):
    """A fallback that is given the input, and not the error."""

    kind, given_input = "or_else", _ALL


class Limited(Wrapper):
    kind, is_framed = "with_rate", True
    rate: RateLimit
    cost: Callable[[Any], float] | None = None

    def options(self) -> list[str]:
        return [f"{getattr(self.rate, 'per_second', self.rate):g}"]  # An outline has the number.


class OnLoop(Wrapper):
    kind = "on_loop"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.awaits = True  # So that whatever starts it does so in a task.


class Timeout(Wrapper):
    kind, is_framed = "with_timeout", True
    seconds: float
    abandons: bool = True

    def options(self) -> list[str]:
        return [f"{self.seconds:g}", *["abandon=False"] * (not self.abandons)]
