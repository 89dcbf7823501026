"""The records for the steps that make or read a stream, and the builders that check options."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Callable, Hashable, Iterator, Sequence
from copy import deepcopy
from functools import partial
from typing import TYPE_CHECKING, Any

from headrace._core.plan import build, text
from headrace._core.plan.record import Plan
from headrace._core.plan.records import REPLACES, Call
from headrace._core.plan.walk import walk
from headrace._publishing.records import REJECTS, Sink
from headrace._values import checks
from headrace._values.errors import ErrorFilter, WiringError
from headrace._values.rate import RateLimit

if TYPE_CHECKING:
    from concurrent.futures import Executor
    from datetime import timedelta


class Streaming(Plan):
    """A step that makes or reads a stream."""

    is_step = takes_input = True
    drops_rows = False

    def __post_init__(self) -> None:
        super().__post_init__()
        for function in self.parts[: self.functions] if REPLACES in self.traits else ():
            for sink in (each for each in walk(function) if isinstance(each, Sink)):
                if sink.replaces:
                    raise WiringError(
                        f"{self.kind} would write {sink.place or sink.name} once for each item, "
                        "and each would replace the one before. Give the sink the whole stream, as "
                        "in `rows >> sink`, or each item its own place: "
                        "each(lambda x: write_csv(path_for(x)).run(x))."
                    )

    def title(self) -> str:
        shown = [*map(text.subject, self.parts[: self.functions])] or self.options()
        return f"{self.kind}({', '.join(shown)})" if shown else self.kind


class Rejecting(Streaming):
    """A step that can set rows aside. Its last part is the rejects sink, if it has one."""

    max_rejects: float | None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.keeps_rejects:
            self.traits |= {REJECTS}

    @property
    def keeps_rejects(self) -> bool:
        return len(self.parts) > self.functions

    def role(self, index: int, count: int) -> str | None:
        return "rejects" if index >= self.functions else None

    def written(self) -> str:
        arguments = [*map(text.expression, self.parts)]
        if self.keeps_rejects:
            arguments[-1] = f"rejects={arguments[-1]}"
        return text.call(self, arguments)


def keeps_rejects(plan: Plan) -> bool:
    return isinstance(plan, Rejecting) and plan.keeps_rejects


class Source(Rejecting):
    kind, is_leaf = "source", True
    fn: Callable[[Any], Any]
    name: str
    place: str | None
    allow_empty: bool
    takes_input, given_input = False, 0

    def title(self) -> str:
        return self.name


class RejectingSink(Sink, Rejecting):  # type: ignore[misc]  # mypy puts the fields in another order.
    max_rejects: float | None = None
    written = Rejecting.written

    def __post_init__(self) -> None:
        super().__post_init__()
        self.traits |= {REJECTS}


class Each(Rejecting):
    kind, functions = "each", 1
    workers: int
    ordered: bool
    rate: float | RateLimit | None
    executor: Executor | None
    chunk_size: int
    reject_on: ErrorFilter
    window: int | None = None
    key: Callable[[Any], Hashable] | None = None

    @property
    def rows_per_call(self) -> int:
        return self.chunk_size

    @property
    def within(self) -> float | None:
        return None

    def options(self) -> list[str]:
        return [f"workers={self.workers}"] * (self.workers > 1)


class EachBatch(Each):
    kind, takes_batches = "each_batch", True
    size: int = 1
    seconds: float | None = None

    @property
    def rows_per_call(self) -> int:
        return self.size

    @property
    def within(self) -> float | None:
        return self.seconds

    def options(self) -> list[str]:
        return [str(self.size), *within_option(self.seconds), *super().options()]


def within_option(seconds: float | None) -> list[str]:
    return [] if seconds is None else [f"within={seconds:g}"]


def is_loop(plan: Plan) -> bool:
    """Whether this row step simply takes one row after another."""
    if isinstance(plan, Each):
        return type(plan) is Each and plan.workers == 1 and plan.executor is None
    return not isinstance(plan, Take)


class Validate(Rejecting):
    kind, functions = "validate", 1


class Keep(Streaming):
    kind, functions, drops_rows = "keep", 1, True


class Fold(Streaming):
    kind, functions = "fold", 1
    factory: Callable[[], object]

    def written(self) -> str:
        *key, step = self.parts
        last = text.name(step) if isinstance(step, Call) else text.expression(step)
        return text.call(self, [*map(text.expression, key), last])


class FoldBy(Fold):
    """Parts: the key and the step."""

    kind, functions = "fold_by", 2


class Take(Streaming):
    kind = "take"
    count: int

    def options(self) -> list[str]:
        return [str(self.count)]


class Reshape(Streaming):
    """A lazy step that is written as `generate(reshaping, *inputs)`, a generator function.

    Its parts are the functions that it calls for each row, and `settings` its options as text.
    Without `generate_async`, an `async for` over its stream takes a thread.
    """

    name: str
    generate: Callable[..., Iterator[Any]]
    settings: tuple[str, ...] = ()
    takes_pair: bool = False
    takes_several: bool = False
    drops_rows: bool = False
    generate_async: Callable[..., AsyncIterator[Any]] | None = None
    calls_nothing: bool = False  # No code of the user's, not even a row's own iterator.
    reads_ahead: bool = False

    def __post_init__(self) -> None:
        vars(self).update(kind=self.name, functions=len(self.parts))
        super().__post_init__()

    def options(self) -> list[str]:
        return list(self.settings)

    def written(self) -> str | None:
        return None if self.parts or self.settings else self.name


def rejects_parts(sink: object, limit: float | None) -> tuple[Plan, ...]:
    """The parts that a `rejects=` option adds."""
    if isinstance(limit, float):
        if not 0 <= limit <= 1:
            raise ValueError(f"max_rejects is a count (int) or a share from 0 to 1, not {limit}")
    elif limit is not None:
        checks.whole("max_rejects", limit, least=0)
    if sink is None and limit is not None:
        raise ValueError("max_rejects needs rejects=, a sink for the rows that are set aside")
    return () if sink is None else (build.step(sink, "rejects="),)


def each(
    fn: object,
    *,
    workers: int | None = None,
    window: int | None = None,
    key: Callable[[Any], Hashable] | None = None,
    ordered: bool | None = None,
    rate: float | RateLimit | None = None,
    executor: Executor | None = None,
    chunk_size: int = 1,
    rejects: object = None,
    max_rejects: float | None = None,
    reject_on: ErrorFilter = Exception,
) -> Each:
    parts = (build.step(fn, "each"), *rejects_parts(rejects, max_rejects))
    checks.error_filter(reject_on, "reject_on")
    if rejects is None and reject_on is not Exception:
        raise ValueError("reject_on needs rejects=, a sink for the rows that are set aside")
    if executor is not None:
        from headrace._remote.groups import check_executor

        check_executor(executor)
    if workers is None:
        # With twice as many tasks as cores, an executor's workers never wait for the next.
        workers = 1 if executor is None else 2 * (os.cpu_count() or 1)
    checks.whole("workers", workers, least=1)
    if checks.whole("chunk_size", chunk_size, least=1) > 1:
        if executor is None:
            raise ValueError("chunk_size is the items per task of an executor=; else use batch(n)")
        if rate is not None:
            raise ValueError("rate= cannot space out the items of a chunk: leave chunk_size at 1")
    if rate is not None and not isinstance(rate, RateLimit):
        checks.number("rate", rate, least=0, strictly=True)
    if window is not None:
        checks.whole("window, which holds the calls of all the workers,", window, least=workers)
    build.check_plain_function(key, "key=")
    ordered = key is None if ordered is None else ordered
    settings = workers, ordered, rate, executor, chunk_size, reject_on, window, key
    return Each(parts, None, max_rejects, *settings)


def each_batch(fn: object, size: int, *, within: float | timedelta | None, **options: Any) -> Plan:
    checks.whole("each_batch's size", size, least=1)
    seconds = None if within is None else checks.seconds("within", within, positive=True)
    return EachBatch(**each(fn, **options)._values(), size=size, seconds=seconds)


def fold(arguments: Sequence[object], factory: Callable[[], object] | None, *key: object) -> Plan:
    """`arguments` is `(start, step)`, or `(step,)` where there is a factory."""
    if len(arguments) != (2 if factory is None else 1):
        raise TypeError("a fold takes a start value and a step, or a step and factory=")
    if factory is None:
        try:
            start = deepcopy(arguments[0])
        except Exception as error:
            raise TypeError(
                f"a start value of type {type(arguments[0]).__name__} cannot be copied for each "
                "run. Leave it out, and pass factory=, a function that makes one."
            ) from error
        factory = partial(deepcopy, start)
    elif not callable(factory):
        raise TypeError("factory= takes a function that makes the start value")
    parts = (*(build.step(k, "fold_by") for k in key), build.step(arguments[-1], "fold", "spread"))
    return (FoldBy if key else Fold)(parts, None, factory)
