"""The records that a plan is made of. Each keeps its sub-plans, and only those, in `parts`."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from headrace._plan.functions import Passing, is_async, opens_async
from headrace._plan.record import Record
from headrace._values.errors import WiringError

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from headrace._plan.libraries import Trusted
    from headrace._values.errors import ErrorFilter
    from headrace._values.rate import RateLimit
    from headrace._values.retry import RetryConfig

MAX_DEPTH = 100
_ALL = 2**62

#: For each graph that is being built, the records that have been made from its wires, in order.
wired: dict[int, list[Plan]] = {}


class _Facts:
    """What holds for a whole subtree. It is worked out from `parts` at once, so needs no walk."""

    depth: int = 0
    takes_input: bool = False
    awaits: bool = False
    has_sink: bool = False
    replaced: str | None = None  # One of the targets that its sinks replace.
    wires: frozenset[int] = frozenset()  # The keys of the graphs whose input it needs.


class Plan(Record, _Facts):
    parts: tuple[Plan, ...]
    label: str | None

    kind: ClassVar[str]
    functions: ClassVar[int] = 0  # How many of its first parts are called per item of a stream.
    _given_input: ClassVar[int] = 1  # How many of its first parts are given its input.

    def __post_init__(self) -> None:
        depth, wires = 0, self.wires
        for index, part in enumerate(self.parts):
            if part.depth >= depth:
                depth = part.depth + self._nests(index)
            if part.takes_input and index < self._given_input:
                self.takes_input = True
            if part.awaits:
                self.awaits = True
            if part.has_sink:
                self.has_sink, self.replaced = True, self.replaced or part.replaced
            if (more := part.wires) and more is not wires:
                wires = wires | more if wires else more
        if depth > MAX_DEPTH:
            raise WiringError(
                f"a pipeline can nest at most {MAX_DEPTH} deep. Chains and groups of any length "
                "count once, so look for a loop that wraps a pipeline again and again."
            )
        self.depth, self.wires = depth, wires
        for key in wires:
            if key in wired:
                wired[key].append(self)

    def _nests(self, index: int) -> bool:
        return True

    def continues(self, index: int) -> bool:
        """Whether this part is more of the same chain or group, rather than a member of it."""
        return False


class Call(Plan):
    kind = "call"
    fn: Callable[..., Any]
    name: str
    passing: Passing = "value"
    is_sink: bool = False
    place: str | None = None
    replaces: object = False  # True, or what tells the target from others of the same place.
    is_load: bool = False  # The user has said that it delivers its input, though it stages nothing.

    def __post_init__(self) -> None:
        self.takes_input, self.awaits = self.passing != "nothing", is_async(self.fn)
        if self.is_sink:
            self.has_sink = True
            self.replaced = (self.place or self.name) if self.replaces else None


class Constant(Plan):
    kind = "constant"
    value: object


class Chain(Plan):
    """Linked as a tree and flattened once, since joining tuples at each `>>` is quadratic."""

    kind = "chain"

    def _nests(self, index: int) -> bool:
        return self.label is not None

    def continues(self, index: int) -> bool:
        return isinstance(self.parts[index], Chain) and self.parts[index].label is None


class Group(Plan):
    """Members that share one input. `flat` tells `combine` and `parallel` from the operators."""

    kind = "group"
    operator: Literal["&", "|", "then"]
    flat: bool = False
    executor: Executor | None = None
    fail_fast: bool = False
    _given_input = _ALL

    def _nests(self, index: int) -> bool:
        return self.flat or not self.continues(index)

    def continues(self, index: int) -> bool:
        left = self.parts[0]
        return (
            index == 0
            and isinstance(left, Group)
            and left.operator == self.operator
            and not (self.flat or left.flat or left.label)
        )


class Tap(Plan):
    kind = "tap"
    takes_input = True


class Bind(Plan):
    """Parts: the body, and the function that picks the next node from its result."""

    kind = "flat_map"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.takes_input = self.takes_input or not self.parts[0].wires


class Branch(Plan):
    """Parts: test, step, test, step, and so on; then the step for all other inputs."""

    kind = "when"
    _given_input = _ALL


class Ensure(Plan):
    kind = "ensure"


class Graph(Plan):
    """Parts: the definition of each wire that is used more than once, and then the result."""

    kind = "graph"
    key: int
    rereads_input: bool

    def __post_init__(self) -> None:
        super().__post_init__()
        self.takes_input, self.wires = self.key in self.wires, self.wires - {self.key}


class Input(Plan):
    """The wire that a graph's function is given."""

    kind = "input"
    key: int
    name: str

    def __post_init__(self) -> None:
        self.wires = frozenset({self.key})
        super().__post_init__()


class Shared(Plan):
    """A use of its part, which is a member of the graph `key`, at `index`, and not of this."""

    kind = "wire"
    key: int
    index: int


class Using(Plan):
    """Runs the node that `provide` makes of what `open` gives."""

    kind = "using"
    provide: Callable[[Any], Any]
    open: Callable[[], Any]
    name: str
    takes_input = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self.awaits = opens_async(self.open)


class Wrapper(Plan):
    """Written as a method of its first part."""


class Unnest(Wrapper):
    kind = "zip"
    width: int


class Retry(Wrapper):
    kind = "with_retry"
    config: RetryConfig
    delay: Callable[[Exception, int], Any] | None = None


class Recover(Wrapper):
    """Parts: the body and the handler."""

    kind = "on_failure"
    on: ErrorFilter


class OrElse(Recover):
    """Its second part is given the input, and not the error."""

    kind = "or_else"
    _given_input = _ALL


class Limited(Wrapper):
    kind = "with_rate"
    rate: RateLimit


class OnLoop(Wrapper):
    kind = "on_loop"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.awaits = True  # So that whatever starts it does so in a task.


class Timeout(Wrapper):
    kind = "with_timeout"
    seconds: float


class Atomic(Wrapper):
    kind = "atomic"


class Checkpoint(Wrapper):
    kind = "checkpoint"
    version: object
    package: str  # Of the code that made it, which is the user's own wherever it is installed.
    trust: Trusted


class Resumable(Atomic):
    kind = "resumable"
    journal: str
    max_age: float
    if_stale: Literal["refuse", "redo"]
    accept: str | None
    keep: bool


class Observed(Wrapper):
    kind = "observed"
    observers: tuple[Any, ...]

    def _nests(self, index: int) -> bool:
        # Any pipeline that can be built can also be traced.
        return isinstance(self.parts[0], Observed)


class Streaming(Plan):
    """A step that makes or reads a stream."""

    takes_input = True

    def __post_init__(self) -> None:
        super().__post_init__()
        for part in self.parts[: self.functions]:
            if part.replaced:
                raise WiringError(
                    f"{self.kind} would write {part.replaced} once for each item, and each would "
                    "replace the one before. Give the sink the whole stream, as in `rows >> sink`, "
                    "or each item its own place: each(lambda x: write_csv(path_for(x)).run(x))."
                )


class Rejecting(Streaming):
    """Its last part is the rejects sink, if it has one."""

    max_rejects: float | None

    @property
    def keeps_rejects(self) -> bool:
        return len(self.parts) > self.functions


class Source(Rejecting):
    kind = "source"
    fn: Callable[[Any], Any]
    name: str
    place: str | None
    allow_empty: bool
    takes_input, _given_input = False, 0


class RejectingSink(Call, Rejecting):  # type: ignore[misc]  # mypy puts the fields in another order.
    max_rejects: float | None = None

    def __post_init__(self) -> None:
        Plan.__post_init__(self)
        replaced = (self.place or self.name) if self.replaces else self.replaced
        self.awaits, self.has_sink, self.replaced = is_async(self.fn), True, replaced


class Each(Rejecting):
    kind = "each"
    functions = 1
    workers: int
    ordered: bool
    rate: float | RateLimit | None
    executor: Executor | None
    chunk_size: int
    reject_on: ErrorFilter


class Validate(Rejecting):
    kind = "validate"
    functions = 1


class Keep(Streaming):
    kind = "keep"
    functions = 1


class Fold(Streaming):
    kind = "fold"
    functions = 1
    factory: Callable[[], object]


class FoldBy(Fold):
    """Parts: the key and the step."""

    kind = "fold_by"
    functions = 2


class Take(Streaming):
    kind = "take"
    count: int


class Reshape(Streaming):
    """A lazy step that is written as `generate(reshaping, *inputs)`, a generator function.

    Its parts are the functions that it calls per item, and `options` its settings as text. Without
    `generate_async`, an `async for` over its stream takes a thread.
    """

    name: str
    generate: Callable[..., Iterator[Any]]
    options: tuple[str, ...] = ()
    takes_pair: bool = False
    takes_several: bool = False
    drops_rows: bool = False
    generate_async: Callable[..., AsyncIterator[Any]] | None = None

    def __post_init__(self) -> None:
        vars(self).update(kind=self.name, functions=len(self.parts))
        super().__post_init__()


class Fork(Streaming):
    kind = "fork"
