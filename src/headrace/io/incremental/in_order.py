"""Rows that wait to be passed on in order of their cursors."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import is_dataclass
from functools import lru_cache
from itertools import compress, groupby, islice
from operator import itemgetter
from types import SimpleNamespace
from typing import Any

from headrace.extend import Block, Sorter

_LOOSE = -1  # in place of a layout's number, for a row that came in no block
_LOOSE_AT_ONCE = 16  # Few, since each may be large.


class RowsInOrder:
    """Rows that came in blocks leave in blocks, which keeps their types and a sink's quick path."""

    def __init__(self, sorter: Sorter) -> None:
        self._sorter = sorter
        self._layouts: list[tuple[tuple[str, ...], Any]] = []
        self._longest = 1

    def add(
        self, cursors: list[int], keys: list[object], block: Block | list[Any], wanted: list[bool]
    ) -> None:
        cursors, keys = list(compress(cursors, wanted)), list(compress(keys, wanted))
        if isinstance(block, list):
            pairs = zip(cursors, compress(block, wanted), strict=True)
            self._sorter.add(pairs, keys, [_LOOSE] * len(keys))
            return
        if self._layouts[-1:] != [(block.names, block.types)]:
            self._layouts.append((block.names, block.types))
        self._longest = max(self._longest, len(block))
        rows = list(compress(zip(*block.columns, strict=True), wanted))
        self._sorter.extend(cursors, rows, keys, [len(self._layouts) - 1] * len(keys))

    def __iter__(self) -> Iterator[tuple[Sequence[int], Sequence[object], Block | list[Any]]]:
        """Each block, or list of other rows, after its cursors and keys."""
        for layout, entries in groupby(self._sorter, itemgetter(3)):
            most = _LOOSE_AT_ONCE if layout == _LOOSE else self._longest
            while part := list(islice(entries, most)):
                cursors, rows, keys, _ = zip(*part, strict=True)
                if layout == _LOOSE:
                    yield cursors, keys, list(rows)
                else:
                    names, types = self._layouts[layout]
                    yield cursors, keys, Block(names, list(zip(*rows, strict=True)), types)


def in_parts(rows: Iterable[Any]) -> Iterator[Block | list[Any]]:
    """The source may go on to change what it gave, so only copies of rows wait for the next."""
    kind: Any
    for kind, run in groupby(rows, type):
        if (copier := _copier(kind)) is None:
            yield from run if kind is Block else ([row] for row in run)
        else:
            copies = map(copier, run)
            while part := list(islice(copies, _LOOSE_AT_ONCE)):
                yield part


@lru_cache(256)
def _copier(kind: Any) -> Callable[[Any], Any] | None:
    """For a record. The sorter copies dicts and lists."""
    is_model = hasattr(kind, "__attrs_attrs__") or hasattr(kind, "model_fields")
    if kind is Block or not (is_model or is_dataclass(kind) or kind is SimpleNamespace):
        return None
    has_own_way = kind.__getstate__ is not object.__getstate__ or hasattr(kind, "__copy__")
    is_plain = kind.__new__ is object.__new__ and not hasattr(kind, "__slots__")
    return _with_its_dict if is_plain and not has_own_way else copy


def _with_its_dict(row: Any) -> Any:
    """What `copy` does, in a quarter of the time."""
    new = object.__new__(type(row))
    object.__setattr__(new, "__dict__", row.__dict__.copy())
    return new
