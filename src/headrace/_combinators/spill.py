"""A stable sort in bounded memory: sorted runs go to a temporary file, and are merged."""

from __future__ import annotations

import gc
import heapq
import pickle
import sys
import tempfile
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack
from operator import itemgetter
from random import Random
from types import FunctionType, ModuleType
from typing import IO, Any

from headrace._combinators.snapshot import snapshot

Pair = tuple[Any, Any]  # a key and its row

RUN_BYTES = 64 * 2**20
_PIECE_BYTES = 128 * 2**10  # The merge holds one piece of each run.
_LONG = 4096
_KEY = itemgetter(0)


def in_order(pairs: Iterable[Pair], *, reverse: bool = False) -> Generator[Pair, None, None]:
    with ExitStack() as stack:
        spill: _Spill | None = None
        runs: list[Iterator[Pair]] = []
        held: list[Pair] = []
        weight, weigh = 0, _scales()
        for key, row in pairs:
            held.append(pair := (snapshot(key), snapshot(row)))
            weight += weigh(pair)
            if weight >= RUN_BYTES:
                spill = spill or _Spill(stack.enter_context(tempfile.TemporaryFile()))
                held.sort(key=_KEY, reverse=reverse)
                runs.append(spill.put(held))
                held, weight = [], 0
        held.sort(key=_KEY, reverse=reverse)
        yield from heapq.merge(*runs, held, key=_KEY, reverse=reverse)


def _scales() -> Callable[[Pair], int]:
    """Weighing is slow, so one row answers for the few before it, unless it holds a long text."""
    chance, waiting, stride = Random(0), 0, 1

    def weigh(pair: Pair) -> int:
        nonlocal waiting, stride
        for part in (pair[1], *gc.get_referents(pair[1])):
            if (type(part) is str or type(part) is bytes) and len(part) > _LONG:
                return _weight(pair)
        if (waiting := waiting + 1) < stride:
            return 0
        size, count, waiting = _weight(pair), waiting, 0
        # Uneven, so that no pattern in the rows hides the large ones.
        stride = min(chance.randrange(1, 64), _PIECE_BYTES // size)
        return size * count

    return weigh


def _weight(value: object) -> int:
    """The bytes of a value and of all that it holds."""
    total, seen, pending = 0, set(), [value]
    while pending:
        each = pending.pop()
        if id(each) not in seen and not isinstance(each, type | ModuleType | FunctionType):
            seen.add(id(each))
            total += sys.getsizeof(each)
            pending += gc.get_referents(each)
    return total


def _pieces(pairs: list[Pair]) -> Iterator[list[Pair]]:
    """Weighed again, since sorting may have brought the large rows together."""
    start, weight, weigh = 0, 0, _scales()
    for end, pair in enumerate(pairs, 1):
        if (weight := weight + weigh(pair)) >= _PIECE_BYTES or end == len(pairs):
            yield pairs[start:end]
            start, weight = end, 0


class _Spill:
    """Classes stay in memory, so that rows of one that was defined in a function can spill too."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._classes: dict[int, type] = {}

    def put(self, pairs: list[Pair]) -> Iterator[Pair]:
        """Write a run now, and give an iterator that reads it back."""
        starts = []
        for piece in _pieces(pairs):
            starts.append(self._file.tell())
            pickler = _Pickler(self._file, pickle.HIGHEST_PROTOCOL)
            pickler.classes = self._classes
            try:
                pickler.dump(piece)
            except (pickle.PicklingError, TypeError, AttributeError) as error:
                raise TypeError(
                    f"these rows are too many to hold in memory, and cannot go to disk: {error}"
                ) from error
        return self._read(starts)

    def _read(self, starts: list[int]) -> Iterator[Pair]:
        for start in starts:
            self._file.seek(start)
            unpickler = _Unpickler(self._file)
            unpickler.classes = self._classes
            yield from unpickler.load()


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
