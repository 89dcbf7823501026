"""A stable sort in bounded memory: sorted runs go to a temporary file, and are merged."""

from __future__ import annotations

import gc
import heapq
import pickle
import sys
import tempfile
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain
from math import inf
from operator import itemgetter
from random import Random
from types import FunctionType, ModuleType
from typing import Any

from headrace._streams.snapshot import FIXED, snapshot

Entry = tuple[Any, ...]  # a key, its row, and whatever goes beside them

RUN_BYTES = 64 * 2**20
_PIECE_BYTES = 128 * 2**10  # The merge holds one piece of each run.
_BOOKKEEPING = 64  # bytes, for an entry's weight and its place in the order
_SHORT = FIXED - {str, bytes}
_SHARED = type, ModuleType, FunctionType


class Sorter:
    """Takes rows with their keys, and then iterates over them in that order. Close it afterwards.

    >>> sorter = Sorter()
    >>> sorter.add([(2, "rye")]), sorter.extend([2, 1], ["oats", "tea"])
    (None, None)
    >>> list(sorter), sorter.close()
    ([(1, 'tea'), (2, 'rye'), (2, 'oats')], None)

    Each of `beside` has one more value for each row, and every call must give as many of them.
    """

    def __init__(self, *, reverse: bool = False) -> None:
        self._reverse = reverse
        self._spill: _Spill | None = None
        self._runs: list[Iterator[Entry]] = []
        # By column, since the garbage collector would visit a tuple for each row again and again.
        self._columns: list[list[Any]] = [[], []]
        self._weights: list[int] = []
        self._weight, self._scales = 0, _Scales()

    def add(self, pairs: Iterable[tuple[Any, Any]], *beside: Iterable[Any]) -> None:
        """Take keys and rows. Their dicts and lists are copied, so the caller may change them."""
        (keys, rows), weights, scales = self._put_beside(beside), self._weights, self._scales
        for key, row in pairs:
            weight, is_flat = 0, type(row) is dict
            for part in row.values() if is_flat else (gc.get_referents(row) or [row]):
                if type(part) is str:
                    weight += len(part)
                elif type(part) not in _SHORT:
                    weight += len(part) if type(part) is bytes else 0
                    is_flat = False
            keys.append(key if type(key) in FIXED else snapshot(key))
            rows.append(row.copy() if is_flat else snapshot(row))
            scales.due -= 1
            if not scales.due:
                entry = [column[len(weights)] for column in self._columns]
                weight += scales.weigh(entry, without=weight)
            weights.append(weight)
            self._weight += weight
            if self._weight >= RUN_BYTES:
                self._put_aside()

    def extend(self, keys: list[Any], rows: list[Any], *beside: Iterable[Any]) -> None:
        """Take rows of much the same size, which nobody is going to change."""
        for column, more in zip(self._put_beside(beside), (keys, rows), strict=True):
            column += more
        if rows:
            weight = _weight([column[-len(rows) // 2] for column in self._columns]) + _BOOKKEEPING
            self._weights += [weight] * len(rows)
            self._weight += weight * len(rows)
        if self._weight >= RUN_BYTES:
            self._put_aside()

    def _put_beside(self, beside: Sequence[Iterable[Any]]) -> list[list[Any]]:
        """These columns are filled first, and so may run ahead. Gives those of keys and rows."""
        self._columns += [[] for _ in beside[len(self._columns) - 2 :]]
        for column, more in zip(self._columns[2:], beside, strict=True):
            column += more
        return self._columns[:2]

    def _order(self) -> list[int]:
        key = self._columns[0].__getitem__
        return sorted(range(len(self._weights)), key=key, reverse=self._reverse)

    def _entries(self, order: list[int]) -> Iterator[Entry]:
        def some(start: int) -> Iterator[Entry]:
            """Rows lie all over memory, and a tight loop for each column waits less for them."""
            places = order[start : start + 256]
            return zip(*[[column[n] for n in places] for column in self._columns], strict=True)

        return chain.from_iterable(map(some, range(0, len(order), 256)))

    def _put_aside(self) -> None:
        order, self._spill = self._order(), self._spill or _Spill()
        pieces = (list(self._entries(piece)) for piece in _pieces(order, self._weights))
        self._runs.append(self._spill.put(pieces))
        for column in *self._columns, self._weights:
            del column[: len(order)]
        self._weight = 0

    def __iter__(self) -> Iterator[Entry]:
        held = self._entries(self._order())
        if not self._runs:
            return held
        return iter(heapq.merge(*self._runs, held, key=itemgetter(0), reverse=self._reverse))

    def close(self) -> None:
        for column in *self._columns, self._weights:
            column.clear()
        if self._spill is not None:
            self._spill.file.close()


class _Scales:
    """Weighing a whole entry is slow, so one answers for those that came since the last."""

    def __init__(self) -> None:
        self.due = self._stride = 1
        self._longest_stride, self._lightest = 64, inf
        self._chance = Random(0)  # So that no pattern in the rows hides the large ones.

    def weigh(self, entry: list[Any], without: int) -> int:
        """The bytes of those entries, but for their texts, which are counted for each."""
        weight = max(_weight(entry) - without, 0) + _BOOKKEEPING
        self._lightest = min(self._lightest, weight)
        if weight > self._lightest + _PIECE_BYTES // 8:  # They are uneven, so weigh every one.
            self._longest_stride = 1
        # Strides grow slowly, since a first row, such as a heading, may be unlike the rest.
        count = self._stride
        longest = min(self._longest_stride, 2 * count, _PIECE_BYTES // weight + 1)
        self.due = self._stride = self._chance.randint(longest // 2 + 1, longest)
        return weight * count


def _weight(value: object) -> int:
    """The bytes of a value and of all that it holds."""
    total, seen, pending = 0, set(), [value]
    while pending:
        each = pending.pop()
        if id(each) not in seen and not isinstance(each, _SHARED):
            seen.add(id(each))
            total += sys.getsizeof(each)
            pending += gc.get_referents(each)
    return total


def _pieces(order: list[int], weights: list[int]) -> Iterator[list[int]]:
    """Cut a sorted run into pieces of about equal weight."""
    totals, start = list(accumulate(map(weights.__getitem__, order), initial=0)), 0
    while start < len(order):
        end = bisect_left(totals, totals[start] + _PIECE_BYTES)
        yield order[start:end]
        start = end


class _Spill:
    """Classes stay in memory, so that rows of one that was defined in a function can spill too."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile()  # noqa: SIM115
        self._classes: dict[int, type] = {}

    def put(self, pieces: Iterable[list[Entry]]) -> Iterator[Entry]:
        """Write a run now, and give an iterator that reads it back."""
        starts = []
        for piece in pieces:
            starts.append(self.file.tell())
            pickler = _Pickler(self.file, pickle.HIGHEST_PROTOCOL)
            pickler.classes = self._classes
            try:
                pickler.dump(piece)
            except (pickle.PicklingError, TypeError, AttributeError) as error:
                raise TypeError(
                    f"these rows are too many to hold in memory, and cannot go to disk: {error}"
                ) from error
        return chain.from_iterable(map(self._read, starts))

    def _read(self, start: int) -> list[Entry]:
        self.file.seek(start)
        unpickler = _Unpickler(self.file)
        unpickler.classes = self._classes
        piece: list[Entry] = unpickler.load()
        return piece


def _class_in_memory(number: int) -> type:
    raise pickle.UnpicklingError("only the sort that wrote these rows can read them")


class _Pickler(pickle.Pickler):
    classes: dict[int, type]

    def reducer_override(self, value: object) -> Any:
        if not isinstance(value, type):
            return NotImplemented
        self.classes[id(value)] = value
        return _class_in_memory, (id(value),)


class _Unpickler(pickle.Unpickler):
    classes: dict[int, type]

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == (__name__, _class_in_memory.__name__):
            return self.classes.__getitem__
        return super().find_class(module, name)
