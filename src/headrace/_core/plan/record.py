"""The base of all records. Each kind says here how it is named, written and drawn."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar, Self

from headrace._values.errors import WiringError
from headrace._values.frozen import Frozen

MAX_DEPTH = 100

#: For each graph that is being built, the records that have been made from its wires, in order.
wired: dict[int, list[Plan]] = {}


class _Facts:
    """What holds for a whole subtree. It is worked out from `parts` at once, so needs no walk."""

    depth: int = 0
    takes_input: bool = False
    awaits: bool = False
    wires: frozenset[int] = frozenset()  # The keys of the graphs whose input it needs.
    traits: frozenset[str] = frozenset()  # Words that a record gives to all those around it.


class Plan(Frozen, _Facts):
    """A record, with the records inside it in `parts`. Annotate a subclass to give it fields.

    Only the type checker holds it frozen: `using` builds records for each run, and a guard is slow.
    """

    parts: tuple[Plan, ...]
    label: str | None

    kind: ClassVar[str]
    functions: ClassVar[int] = 0  # How many of its first parts are called for each row.
    takes_batches: ClassVar[bool] = False  # Its function maps a list of rows to a list of results.
    given_input: ClassVar[int] = 1  # How many of its first parts are given its input.
    is_step: ClassVar[bool] = False  # It does work of its own, and does not only run its parts.
    is_leaf: ClassVar[bool] = False  # A label is all that need be written of it.
    is_wrapper: ClassVar[bool] = False  # It goes by the name of its first part.
    is_framed: ClassVar[bool] = False  # A diagram draws it as a frame around its first part.
    hidden_steps: ClassVar[str] = ""  # Advice for one who looks for a step that it makes in a run.

    if not TYPE_CHECKING:
        __setattr__, __delattr__ = object.__setattr__, object.__delattr__

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.__init__ = _first_init  # type: ignore[method-assign, assignment]

    def __post_init__(self) -> None:
        depth, wires, parts = 0, self.wires, self.parts
        for part in parts[: self.given_input]:
            if part.takes_input:
                self.takes_input = True
        for part in parts:
            if part.depth > depth:
                depth = part.depth
            if part.awaits:
                self.awaits = True
            if part.traits:
                self.traits |= part.traits
            if (more := part.wires) and more is not wires:
                wires = wires | more if wires else more
        depth = self._depth(depth) if parts else 0
        if depth > MAX_DEPTH:
            raise WiringError(
                f"a pipeline can nest at most {MAX_DEPTH} deep. Chains and groups of any length "
                "count once, so look for a loop that wraps a pipeline again and again."
            )
        self.depth, self.wires = depth, wires
        for key in wires:
            if key in wired:
                wired[key].append(self)

    def _depth(self, deepest: int) -> int:
        """How deep it nests, given that of its deepest part."""
        return deepest + 1

    def members(self) -> list[Plan]:
        """Its parts as a user sees them: all the steps of a chain, all the members of a group."""
        return [*self.parts]

    def with_parts(self, parts: tuple[Plan, ...]) -> Self:
        return type(self)(parts, *[getattr(self, name) for name in self._fields[1:]])

    def named(self, label: str) -> Plan:
        return self.__replace__(label=label)

    def title(self) -> str:
        """A short name for notes, traces and diagrams, where the user has given none."""
        return self.kind

    def summary(self) -> str:
        """The same, for where it has to be told from the other steps."""
        return self.title()

    def role(self, index: int, count: int) -> str | None:
        """What the member at `index` is to it; None where that is simply the body."""
        return None

    def options(self) -> list[str]:
        """The settings worth showing, as they would be written. They must hold no secret."""
        return []

    def operator_text(self) -> str | None:
        """The operator, with its spaces, that needs brackets if this is an operand."""
        return None

    def written(self) -> str | None:
        """The expression that builds it, unless that is a call: `kind(members, options)`."""
        return None


def _first_init(record: Plan, *values: object, **named: object) -> None:
    """Write the class's `__init__` on first use. `dataclass` would do so as we are imported."""
    kind = type(record)
    parameters = (f"{name}=kind.{name}" if hasattr(kind, name) else name for name in kind._fields)
    lines = [f"def __init__(self, {', '.join(parameters)}):"]
    lines += [*(f"self.{name} = {name}" for name in kind._fields), "self.__post_init__()"]
    names: dict[str, Any] = {"kind": kind}
    exec("\n    ".join(lines), names)
    kind.__init__ = names["__init__"]  # type: ignore[method-assign]
    kind.__init__(record, *values, **named)
