"""For writing sources and sinks that count, publish and draw as headrace's own do."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from importlib import import_module
from types import ModuleType
from typing import Any, TypeVar, get_args, get_origin, overload

from headrace._core.combinators.etl import Extract, Load
from headrace._core.combinators.reader import Reader
from headrace._core.node import Node, holding
from headrace._core.options import RejectsSink
from headrace._core.plan import records as r
from headrace._core.plan.first_step import first_step
from headrace._core.rules.catching import matches
from headrace._core.runtime.region import current
from headrace._publishing.bookmarks import Bookmark, Request, bookmarks, check_bookmarks
from headrace._publishing.commit import stage
from headrace._publishing.drafts import discard_on_failure
from headrace._publishing.inputs import all_noted, empty_source, noted
from headrace._publishing.records import Sink, UnstagedSink
from headrace._publishing.siblings import shared_by_split
from headrace._streams import records
from headrace._streams.frames import as_rows
from headrace._streams.records import RejectingSink, Source
from headrace._streams.rejects import may_be_a_rows_fault
from headrace._streams.sinks import Writing
from headrace._streams.sources import Bookmarked, Reading
from headrace._streams.spill import Sorter
from headrace._streams.stream import Stream
from headrace._values.block import Block
from headrace._values.errors import SharedTargetError
from headrace._values.generate import generate

__all__ = [
    "Block",
    "Bookmark",
    "Reading",
    "RejectsSink",
    "Request",
    "SharedTargetError",
    "Sorter",
    "Writing",
    "all_noted",
    "blocks",
    "bookmarked_source",
    "bookmarks",
    "check_bookmarks",
    "check_cancelled",
    "discard_on_failure",
    "empty_source",
    "generate",
    "input_types",
    "is_a_rows_fault",
    "noted",
    "require",
    "shared_by_split",
    "sink",
    "source",
    "source_place",
    "stage",
    "step_needing_input",
    "unstaged_sink",
]

A = TypeVar("A")
B = TypeVar("B")


def source(
    read: Callable[[Reading], Iterable[A | Block]],
    /,
    *,
    name: str,
    place: str | None = None,
    rejects: RejectsSink | None = None,
    max_rejects: float | None = None,
    allow_empty: bool = True,
) -> Extract[object, Iterator[A]]:
    """A node that streams what the generator function `read` yields, afresh on every run.

    >>> def lines(reading):
    ...     for line in ["a", "", "b"]:
    ...         if line:
    ...             yield line
    ...         else:
    ...             reading.skip("blank")
    >>> trace = (source(lines, name="lines") >> list).trace()
    >>> trace.result.value, trace["lines"].skipped
    (['a', 'b'], {'blank': 1})

    `place` is shown in `repr`, traces and diagrams, so keep secrets out of it. Say
    `allow_empty=False` if no rows may mean a failed export: see `empty_source`.
    """
    parts = records.rejects_parts(rejects, max_rejects)
    return holding(Extract, Source(parts, None, max_rejects, read, name, place, allow_empty))


def bookmarked_source(
    begin: Callable[[], Bookmark[A]], /, *, name: str, place: str | None = None
) -> Extract[object, Iterator[A]]:
    """A source that goes on where its last successful run ended, as `io.read_new` does.

    `begin` gives each run's `Bookmark`, when the node runs. That must be in a commit scope, which
    refuses to publish unless all the rows were read, and a declared sink has taken them.
    """
    return holding(Extract, Source((), None, None, Bookmarked(begin), name, place, True))


@overload
def sink(
    write: Callable[[Iterable[A]], B],
    /,
    *,
    name: str,
    place: str | None = None,
    replaces: Hashable = False,
) -> Load[Iterable[A], B]: ...
@overload
def sink(
    write: Callable[[Iterable[A], Writing], B],
    /,
    *,
    name: str,
    place: str | None = None,
    replaces: Hashable = False,
    rejects: RejectsSink | None,
    max_rejects: float | None = None,
) -> Load[Iterable[A], B]: ...
def sink(
    write: Callable[..., B],
    /,
    *,
    name: str,
    place: str | None = None,
    replaces: Hashable = False,
    rejects: RejectsSink | None = None,
    max_rejects: float | None = None,
) -> Load[Iterable[Any], B]:
    """A node for a function that writes rows somewhere unseen, and then calls `stage`.

    Any function may call `stage`. Declaring it a sink puts its place in traces and diagrams, and
    lets a step that wrongly follows it in a commit scope be refused before anything runs. Say
    `replaces=True` if each run takes the place of the last, so that `each(sink)` is refused too.
    Where different targets show the same `place`, give a value that tells them apart instead.

    If there is a `rejects` sink, and only then, `write` is given a `Writing` after the rows:

    >>> def shelve(rows, writing=None):
    ...     with writing:
    ...         for row in rows:
    ...             writing.accept() if row > 0 else writing.reject(row, "not positive")
    >>> sink(shelve, name="shelve", rejects=list).trace([3, -1])["shelve"].rejected
    1

    A sink that learns of bad rows only in its `prepare` opens the block there; see `stage`.
    """
    parts = records.rejects_parts(rejects, max_rejects)
    plan = Sink(parts, None, write, name, place=place, replaces=replaces)
    if parts:
        plan = RejectingSink(**plan._values(), max_rejects=max_rejects)
    return holding(Load, plan)


def unstaged_sink(
    write: Callable[[Iterable[A], Callable[[], None]], B], /, *, name: str, place: str | None = None
) -> Load[Iterable[A], B]:
    """A node for a function that appends each row as it comes, as to a log or a queue.

    `write` is given a function after the rows, which it calls before its first append. From then on
    no retry repeats it, unless it is a rejects sink. As one, it has dealt with each reject before
    the stream goes on.
    """
    return holding(Load, UnstagedSink((), None, write, name, place=place))


def blocks(rows: Iterable[A], /) -> Iterator[A | Block]:
    """A sink's input, with each `Block` of the source just before it left whole.

    A data frame or an Arrow table gives its rows.

    >>> stock = source(lambda reading: [Block(["n"], [[1, 2]]), {"n": 3}], name="stock")
    >>> (stock >> (lambda rows: list(blocks(rows)))).run()
    [<block of 2 rows and 1 columns>, {'n': 3}]
    """
    if isinstance(rows := as_rows(rows), Stream):
        rows.opened.takes_blocks = True
    return iter(rows)


def source_place(node: Node[Any, Any], /) -> str | None:
    """The place of the source that `node` begins with, or the name that it was given instead."""
    first = first_step(node._plan)
    return first.label or first.place if isinstance(first, Source) else None


def step_needing_input(node: Node[Any, Any], /) -> str | None:
    """The name of a step that would be given `None`, and cannot take it, if `node` got no input."""
    from headrace._core.plan.inputs import needing_input

    return needing_input(node._plan)


def input_types(taker: Node[Any, Any] | Reader[Any, Any], /) -> list[object]:
    """The annotated types of a node's input, or of a reader's configuration, in each taker."""
    from headrace._core.plan.inputs import first_annotation, receivers

    if isinstance(taker, Reader):
        functions = taker._functions()
    else:
        functions = [each.fn for each in receivers(taker._plan) if isinstance(each, r.Call)]
        functions += [vars(taker)["__wrapped__"]] if "__wrapped__" in vars(taker) else []
    found = filter(None, map(first_annotation, functions))
    return [get_args(kind)[-1] if get_origin(kind) is Node else kind for kind in found]


def check_cancelled() -> None:
    """Stop here if the run has timed out or been interrupted. For long loops inside one step."""
    current().token.check()


def is_a_rows_fault(error: Exception) -> bool:
    """Whether `each` would reject a row for this error of a user's function, or else fail."""
    return matches(may_be_a_rows_fault, error)


def require(module: str, extra: str) -> ModuleType:
    """Import `module`, or name the extra that installs it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        if error.name is None or not f"{module}.".startswith(f"{error.name}."):
            raise
        raise ModuleNotFoundError(
            f'{module} is missing: install headrace with its "{extra}" extra, headrace[{extra}]',
            name=error.name,
        ) from None
