"""A stable sort in bounded memory: sorted runs go to a temporary file, and are merged."""

from __future__ import annotations

import gc
import heapq
import pickle
import sys
import tempfile
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack
from operator import itemgetter
from random import Random
from types import FunctionType, ModuleType
from typing import IO, Any

from headrace._engine.rules.stream import own_copy

Pair = tuple[Any, Any]  # a key and its row

RUN_BYTES = 64 * 2**20
_PIECE_BYTES = 128 * 2**10  # The merge holds one piece of each run.
_KEY = itemgetter(0)


def in_order(pairs: Iterable[Pair], *, reverse: bool = False) -> Generator[Pair, None, None]:
    with ExitStack() as stack:
        spill: _Spill | None = None
        runs: list[Iterator[Pair]] = []
        held: list[Pair] = []
        weight = unweighed = 0
        chance = Random(0)
        for key, row in pairs:
            held.append((key, own_copy(row)))
            if unweighed:
                unweighed -= 1
                continue
            # One row stands for the next few, at uneven steps so that no pattern hides large ones.
            size = _weight(held[-1])
            unweighed = min(chance.randrange(64), _PIECE_BYTES // size)
            weight += size * (unweighed + 1)
            if weight >= RUN_BYTES:
                spill = spill or _Spill(stack.enter_context(tempfile.TemporaryFile()))
                held.sort(key=_KEY, reverse=reverse)
                runs.append(spill.put(held, max(1, len(held) * _PIECE_BYTES // weight)))
                held, weight = [], 0
        held.sort(key=_KEY, reverse=reverse)
        yield from heapq.merge(*runs, held, key=_KEY, reverse=reverse)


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


class _Spill:
    """Classes stay in memory, so that rows of one that was defined in a function can spill too."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._classes: dict[int, type] = {}

    def put(self, pairs: list[Pair], piece: int) -> Iterator[Pair]:
        """Write a run now, and give an iterator that reads it back."""
        starts = []
        for first in range(0, len(pairs), piece):
            starts.append(self._file.tell())
            pickler = _Pickler(self._file, pickle.HIGHEST_PROTOCOL)
            pickler.classes = self._classes
            try:
                pickler.dump(pairs[first : first + piece])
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
