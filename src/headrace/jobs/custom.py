"""A user's function, node, `Reader` or class as a step of a job."""

import inspect
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from headrace import Extract, Node, Reader, Transform, each
from headrace.extend import Reading, sink, source
from headrace.jobs.assembly import AnyNode
from headrace.jobs.imports import import_object


@dataclass(frozen=True)
class Custom:
    """What an import path names. A class is built afresh for every run, so that what it
    remembers of one attempt cannot spoil the next.
    """

    name: str
    target: Any
    section: Mapping[str, Any] = field(repr=False)

    @classmethod
    def load(cls, path: str, section: Mapping[str, Any], *, takes: int) -> "Custom":
        """Import `path`, and check that it can be called with `takes` arguments."""
        target = import_object(path)
        if isinstance(target, Reader):
            target = target.provide(section)
        if isinstance(target, type):
            if not any("__call__" in vars(base) for base in target.__mro__):
                raise ValueError(f"the class {path} has no __call__ method")
            if not (_accepts(target, 1) or _accepts(target, 0)):
                raise ValueError(f"the class {path} must take one argument, its configuration")
        elif not callable(target):
            kind = type(target).__name__
            raise ValueError(f"{path} is a {kind}, not a function, a node, a Reader or a class")
        elif not isinstance(target, Node) and not _accepts(target, takes):
            raise ValueError(
                f"{path} must take {'one argument' if takes else 'no argument'} here; "
                "to be given its configuration, make it a class or a Reader"
            )
        return cls(path.replace(":", ".").rpartition(".")[2], target, section)

    def built(self) -> Any:
        if not isinstance(self.target, type):
            return self.target
        return self.target(deepcopy(self.section)) if _accepts(self.target, 1) else self.target()

    def as_source(self) -> AnyNode:
        if isinstance(self.target, Node):
            return self.target
        return source(partial(_read, self), name=self.name)

    def as_sink(self) -> AnyNode:
        if isinstance(self.target, Node):
            return self.target
        return sink(partial(_write, self), name=self.name)

    def per_record(self) -> tuple[list[AnyNode], Callable[[Any], Any]]:
        """Any step that must come first, and the function to call on each item that follows."""
        if not isinstance(self.target, type):
            return [], self.target
        self.built()  # so that a mistake in its section is found with the job's other mistakes
        return [Transform(partial(_bind, self)).named(f"build {self.name}")], Bound.call

    def as_transform(self, label: str | None = None) -> list[AnyNode]:
        first, function = self.per_record()
        if not isinstance(function, Node):
            function = Node(partial(_transformed, self.name, function)).named(self.name)
        return [*first, each(function).named(label or self.name)]


@dataclass(slots=True)
class Bound:
    """A record on its way to this run's instance of a class, which the plan itself cannot hold."""

    instance: Callable[[Any], Any]
    record: Any

    def call(self) -> Any:
        return self.instance(self.record)


def record_of(item: Any) -> Any:
    return item.record if type(item) is Bound else item


def _bind(custom: Custom, records: Iterable[Any]) -> Iterator[Bound]:
    return map(partial(Bound, custom.built()), records)


def _transformed(name: str, function: Callable[[Any], Any], item: Any) -> Any:
    result = function(item)
    if result is None and record_of(item) is not None:
        raise TypeError(f"{name} returned None, not the new record")
    return result


def _accepts(function: Callable[..., Any], count: int) -> bool:
    try:
        inspect.signature(function).bind(*[None] * count)
    except TypeError:
        return False
    except ValueError:  # some built-in functions have no signature
        pass
    return True


def _read(custom: Custom, reading: Reading) -> Generator[Any, None, None]:
    records = Extract(custom.built()).named(custom.name).run()
    if isinstance(records, str | bytes | Mapping) or not isinstance(records, Iterable):
        kind = type(records).__name__
        raise TypeError(f"the source {custom.name} must return an iterable of records, not {kind}")
    yield from records


def _write(custom: Custom, records: Iterable[Any]) -> Any:
    return custom.built()(records)
