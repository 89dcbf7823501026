"""A stable sort in bounded memory: sorted runs go to a temporary file, and are merged."""

from __future__ import annotations

import gc
import heapq
import pickle
import sys
import tempfile
from collections.abc import Iterable, Iterator
from itertools import chain, compress, islice
from operator import itemgetter
from random import Random
from types import FunctionType, ModuleType
from typing import Any

from headrace._streams.snapshot import FIXED, snapshot

Entry = tuple[Any, ...]  # a key, its row, and whatever else goes with them

RUN_BYTES = 64 * 2**20
_PIECE_BYTES = 128 * 2**10  # The merge holds one piece of each run.
_LONG = 4096
_KEY, _ROW = itemgetter(0), itemgetter(1)
_TEXTS, _SHARED = {str, bytes}, (type, ModuleType, FunctionType)


class Sorter:
    """Takes entries, and then iterates over them in order of their keys. Close it afterwards.

    >>> sorter = Sorter()
    >>> sorter.add(2, "rye"), sorter.extend([(2, "oats"), (1, "tea")])
    (None, None)
    >>> list(sorter), sorter.close()
    ([(1, 'tea'), (2, 'rye'), (2, 'oats')], None)
    """

    def __init__(self, *, reverse: bool = False) -> None:
        self._reverse = reverse
        self._spill: _Spill | None = None
        self._runs: list[Iterator[Entry]] = []
        self._held: list[Entry] = []
        self._weight, self._scales = 0, _Scales()
        self._unweighed = 0  # The last so many of those that are held.
        self._heaviest = 0  # Of the entries that came by `extend`, or -1 once one has been added.

    def add(self, key: Any, row: Any, *rest: Any) -> None:
        """Take an entry. Its dicts and lists are copied, so the caller may go on to change them."""
        self._held.append((key if type(key) in FIXED else snapshot(key), snapshot(row), *rest))
        self._unweighed += 1
        if self._unweighed >= self._scales.stride:
            self._weigh(self._held[-self._unweighed :])

    def add_pairs(self, pairs: Iterator[Entry]) -> None:
        """The same for many keys and rows."""
        while some := [
            (key if type(key) in FIXED else snapshot(key), snapshot(row))
            for key, row in islice(pairs, self._scales.stride)
        ]:
            self._held += some
            self._weigh(some)

    def _weigh(self, latest: list[Entry]) -> None:
        self._weight += self._scales.weigh(latest)
        self._heaviest, self._unweighed = -1, 0
        if self._weight >= RUN_BYTES:
            self._put_aside()

    def extend(self, entries: list[Entry]) -> None:
        """Take entries of much the same size, which nobody is going to change."""
        if entries:
            self._held += entries
            self._weight += (weight := _weight(entries[len(entries) // 2])) * len(entries)
            self._heaviest = -1 if self._heaviest < 0 else max(self._heaviest, weight)
        if self._weight >= RUN_BYTES:
            self._put_aside()

    def _put_aside(self) -> None:
        self._spill = self._spill or _Spill()
        self._held.sort(key=_KEY, reverse=self._reverse)
        self._runs.append(self._spill.put(_pieces(self._held, self._heaviest)))
        self._held, self._weight, self._unweighed = [], 0, 0

    def __iter__(self) -> Iterator[Entry]:
        self._held.sort(key=_KEY, reverse=self._reverse)
        if not self._runs:
            return iter(self._held)
        return iter(heapq.merge(*self._runs, self._held, key=_KEY, reverse=self._reverse))

    def close(self) -> None:
        self._held = []
        if self._spill is not None:
            self._spill.file.close()


class _Scales:
    """Weighing is slow, so one of a few entries answers for all, unless they hold a long text."""

    def __init__(self) -> None:
        self.stride = 1  # How many to bring next.
        self._most = 64
        self._chance = Random(0)  # So that no pattern in the rows hides the large ones.

    def weigh(self, entries: list[Entry]) -> int:
        rows = list(map(_ROW, entries))
        parts = [*rows, *gc.get_referents(*rows)]
        texts = compress(parts, map(_TEXTS.__contains__, map(type, parts)))
        if max(map(len, texts), default=0) > _LONG:
            weight, self._most = _weight(entries), 1
        else:
            weight = _weight(self._chance.choice(entries)) * len(entries)
        self.stride = min(self._most, 2 * len(entries), _PIECE_BYTES * len(entries) // weight + 1)
        return weight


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


def _pieces(pairs: list[Entry], heaviest: int) -> Iterator[list[Entry]]:
    """Cut a sorted run into pieces of about equal size.

    Unless the heaviest row is known, the rows are weighed again, since sorting may have brought
    large ones together.
    """
    if heaviest > 0:
        length = _PIECE_BYTES // heaviest + 1
        yield from (pairs[start : start + length] for start in range(0, len(pairs), length))
        return
    start, end, weight, scales = 0, 0, 0, _Scales()
    while end < len(pairs):
        weight += scales.weigh(pairs[end : (end := end + scales.stride)])
        if weight >= _PIECE_BYTES or end >= len(pairs):
            yield pairs[start:end]
            start, weight = end, 0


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
