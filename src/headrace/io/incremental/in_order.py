"""Rows that wait to be passed on in order of their cursors."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import is_dataclass
from itertools import compress, groupby, islice, repeat
from operator import itemgetter
from types import SimpleNamespace
from typing import Any

from headrace.extend import Block, Sorter

_LOOSE = -1  # in place of a layout's number, for a row that came in no block


class RowsInOrder:
    """Rows that came in blocks leave in blocks, which keeps their types and a sink's quick path."""

    def __init__(self, sorter: Sorter) -> None:
        self._sorter = sorter
        self._layouts: list[tuple[tuple[str, ...], Any]] = []
        self._longest = 1

    def add(self, cursor: int, key: object, row: Any) -> None:
        # The source may go on to change what it gave. The sorter copies dicts and lists.
        self._sorter.add(cursor, copy(row) if _is_record(type(row)) else row, _LOOSE, key)

    def add_block(
        self, cursors: list[int], keys: list[object], block: Block, wanted: Iterable[bool]
    ) -> None:
        if self._layouts[-1:] != [(block.names, block.types)]:
            self._layouts.append((block.names, block.types))
        self._longest = max(self._longest, len(block))
        entries = zip(cursors, keys, repeat(len(self._layouts) - 1), *block.columns, strict=False)
        self._sorter.extend(list(compress(entries, wanted)))

    def __iter__(self) -> Iterator[tuple[Sequence[int], Sequence[object], Block | list[Any]]]:
        """Each block, or each row in a list of one, after its cursors and keys."""
        for layout, entries in groupby(self._sorter, itemgetter(2)):
            if layout == _LOOSE:
                yield from (([cursor], [key], [row]) for cursor, row, _, key in entries)
                continue
            names, types = self._layouts[layout]
            while part := list(islice(entries, self._longest)):
                cursors, keys, _, *columns = zip(*part, strict=True)
                yield cursors, keys, Block(names, columns, types)


def _is_record(kind: type) -> bool:
    if kind is dict:  # The usual case, to be quick.
        return False
    is_model = hasattr(kind, "__attrs_attrs__") or hasattr(kind, "model_fields")
    return is_model or is_dataclass(kind) or kind is SimpleNamespace
