"""Gather a sink's rows into blocks of columns, so that each block is converted at once."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import date, time, timedelta
from enum import Enum
from functools import lru_cache, partial
from itertools import chain, islice
from numbers import Number
from operator import attrgetter, itemgetter, length_hint
from typing import Any, NamedTuple, TypeAlias, TypeVar

from headrace import Rejected
from headrace.extend import Block, Writing, blocks
from headrace.io.errors import DataError, refused_by_sink
from headrace.io.records.plain import PLAIN, plain
from headrace.io.records.render import field_names

T = TypeVar("T")
#: Gives a row's names and values, or raises a ValueError. Sinks differ in which they take.
TakeApart: TypeAlias = Callable[[Any], tuple[Sequence[Any], Sequence[Any]]]
Refuse: TypeAlias = Callable[[object, int, str], None]  # a row, its number, and why

_MOST_ROWS, _MOST_CELLS, _MOST_CHARACTERS = 500, 80_000, 2 * 2**20
_LEAST_ROWS = 64
_SHORT = {kind for kind in PLAIN if not issubclass(kind, str | bytes)}
_UNCHANGING = str, bytes, Number, date, time, timedelta, Enum


def first_and_all(rows: Iterable[T], place: object) -> tuple[list[Any], Iterator[T | Block]]:
    """A sink's first row in a list, if it has one, and then all of its input, with blocks whole."""
    if isinstance(rows, str | bytes | Mapping):
        way_out = "pass [row] or, for all of its entries, .items() or .values()"
        raise TypeError(
            f"the sink for {place} takes an iterable of rows, not a {type(rows).__name__}: "
            + (way_out if isinstance(rows, Mapping) else "pass [text] or text.splitlines()")
        )
    items, empty = blocks(rows), []
    for item in items:
        if first := list(islice(item, 1)) if type(item) is Block else [item]:
            return first, chain(iter([item]), items)
        empty = [item]  # It still tells the columns.
    return [], iter(empty)


def row_by_row(
    items: Iterable[Any], convert: Callable[[Any], T], place: object, writing: Writing | None = None
) -> Iterator[T]:
    """Apply `convert` to each row at once, for a format that has no columns."""
    number = 0
    for item in items:
        for row in item if type(item) is Block else (item,):
            number += 1
            try:
                result = convert(row)
            except (ValueError, RecursionError) as error:
                _refuse(place, writing, row, number, _why(error))
            else:
                if writing:
                    writing.accept()
                yield result


def block_by_block(
    items: Iterable[Any],
    take_apart: TakeApart,
    convert: Callable[[Block], T],
    place: object,
    writing: Writing | None = None,
) -> Iterator[T]:
    """Apply `convert` to blocks of rows. A row that it refuses is rejected, or ends the run."""

    def accepted(block: Block) -> T:
        result = convert(block)
        if writing:
            writing.accept(len(block))
        return result

    return converted(items, take_apart, accepted, partial(_refuse, place, writing))


def _refuse(place: object, writing: Writing | None, row: object, number: int, why: str) -> None:
    if writing is None:
        raise DataError(f"{place}, row {number}", why) from None
    writing.reject(row, refused_by_sink(f"{place}, row {number}", why))


def _why(error: Exception) -> str:
    return "the value is nested too deeply" if isinstance(error, RecursionError) else str(error)


class _BadRow(NamedTuple):
    row: object
    why: str


def converted(
    items: Iterable[Any], take_apart: TakeApart, convert: Callable[[Block], T], refuse: Refuse
) -> Iterator[T]:
    """Apply `convert` to blocks. One that it refuses is halved, until its bad rows stand alone."""
    seen = 0
    for gathered in _gathered(items, take_apart):
        pending = [gathered]
        while pending:
            if isinstance(block := pending.pop(), _BadRow):
                refuse(block.row, seen := seen + 1, block.why)
                continue
            try:
                result = convert(block)
            except (ValueError, RecursionError) as error:
                if len(block) == 1:
                    pending.append(_BadRow(next(iter(block)), _why(error)))
                else:
                    pending += reversed(_halves(block))
            else:
                seen += len(block)
                yield result


def _halves(block: Block) -> list[Block]:
    cut, columns = len(block) // 2, list(map(list, block.columns))
    halves = slice(cut), slice(cut, None)
    return [Block(block.names, [each[half] for each in columns], block.types) for half in halves]


def _gathered(items: Iterable[Any], take_apart: TakeApart) -> Iterator[Block | _BadRow]:
    """Blocks of the rows' values, copied at once, since a source may reuse a row that it gave."""
    names: Sequence[Any] = ()
    cells: list[Any] = []
    usual = keys = get = None  # The latest row's class and keys, and a getter for such rows.
    size = most = 0

    def flush() -> Iterator[Block]:
        nonlocal cells, size
        held, cells, size = cells, [], 0
        if held:
            yield Block(names, [held[n :: len(names)] for n in range(len(names))])

    try:
        for row in items:
            if type(row) is Block:
                whole = _selected(row, take_apart)
                yield from chain(flush(), [whole] if whole else _gathered(row, take_apart))
                continue
            try:
                if type(row) is usual and get and (keys is None or [*row] == keys):
                    values = get(row)
                else:
                    present, values = take_apart(row)
                    if present != names:
                        yield from flush()
                        names, most = present, _cells_in_a_block(len(present))
                    usual, keys = type(row), [*row] if type(row) is dict else None
                    get = _getter(row, names)
                for value in values:
                    if type(value) is str:
                        size += len(value)
                    elif type(value) in _SHORT:
                        continue
                    elif _is_unchanging(value.__class__):
                        size += length_hint(value)
                    else:
                        size += weight_inside(values := _copied(names, values))
                        break
            except (ValueError, RecursionError) as error:
                yield from chain(flush(), [_BadRow(row, _why(error))])
                continue
            cells += values
            if len(cells) >= most or size >= _MOST_CHARACTERS:
                yield from flush()
    except DataError:  # The rows held so far may have an error, which should be reported first.
        yield from flush()
        raise
    yield from flush()


def _cells_in_a_block(width: int) -> int:
    """Some work is done once for each column of a block, so a wide one needs its share of rows."""
    return min(_MOST_ROWS * width, max(_MOST_CELLS, _LEAST_ROWS * width))


@lru_cache(256)
def _is_unchanging(kind: type) -> bool:
    return kind in PLAIN or issubclass(kind, _UNCHANGING)


def _selected(block: Block, take_apart: TakeApart) -> Block | None:
    """The columns that the sink takes of a source's block; None if its rows need a closer look."""
    try:
        names, positions = take_apart({name: n for n, name in enumerate(block.names)})
    except ValueError:
        return None
    if None in positions:
        return None
    types = block.types and [block.types[n] for n in positions]
    return Block(names, [block.columns[n] for n in positions], types)


def _getter(row: Any, names: Sequence[Any]) -> Callable[[Any], Iterable[Any]] | None:
    is_dict = type(row) is dict
    if type(row) is Rejected or not {*names} <= {
        *(row if is_dict else field_names(type(row)) or ())
    }:
        return None
    if is_dict and [*row] == [*names]:
        return dict.values
    get: Callable[[Any], Any] = (itemgetter if is_dict else attrgetter)(*names)
    return get if len(names) > 1 else lambda row: (get(row),)


def _copied(names: Sequence[Any], values: Iterable[Any]) -> list[Any]:
    copies: list[Any] = []
    for value in values:
        try:
            copies.append(value if _is_unchanging(value.__class__) else plain(value))
        except ValueError as error:
            raise ValueError(f"column {names[len(copies)]!r}: {error}") from None
    return copies


def weight_inside(value: object) -> int:
    """About how many characters a list, a tuple or a dict holds."""
    if not isinstance(value, list | tuple | dict):
        return 0
    items = value.values() if isinstance(value, dict) else value
    return sum(8 + length_hint(item) + weight_inside(item) for item in items)
