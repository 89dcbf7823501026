"""Rows put aside on disk, in temporary files that all share, so many sinks need few descriptors."""

from __future__ import annotations

import os
import pickle
import tempfile
import threading
import weakref
from collections.abc import Generator, Iterable
from io import BytesIO
from typing import Any, NamedTuple

from headrace.extend import check_cancelled
from headrace.io.errors import naming, temporary_file_for

# A file's space comes back only when all who use it are done, so past this a new one is begun.
_FULL = 256 * 1024 * 1024
_LEAST_PIECE = 64 * 1024  # so that tiny batches do not each cost an entry in memory


class _File:
    """A temporary file, which is closed when the last of its pieces is dropped."""

    def __init__(self) -> None:
        self.raw = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self.lock = threading.Lock()
        self.size = 0
        weakref.finalize(self, self.raw.close)


class Piece(NamedTuple):
    file: _File
    start: int
    size: int

    def read(self) -> bytearray:
        rest = memoryview(data := bytearray(self.size))
        with self.file.lock:
            self.file.raw.seek(self.start)
            while rest:
                if not (count := self.file.raw.readinto(rest)):
                    raise OSError("a temporary file that held rows was cut short")
                rest = rest[count:]
        return data


# By process, since a forked child shares its parent's position in a file.
_latest: weakref.WeakValueDictionary[int, _File] = weakref.WeakValueDictionary()


def put_aside(data: bytes | bytearray, place: object) -> Piece:
    """`place` is the target for which the data waits, to be named if the disk is full."""
    with naming(temporary_file_for(place)):
        file, rest = _latest.get(os.getpid()), memoryview(data)
        if file is None or file.size >= _FULL:
            file = _latest[os.getpid()] = _File()
        with file.lock:
            piece = Piece(file, file.raw.seek(file.size), len(data))
            while rest:
                rest = rest[file.raw.write(rest) :]
            file.size += piece.size
    return piece


class StoredBatches:
    """Batches, for a sink that must see all of its rows before it can write one."""

    def __init__(self, place: object) -> None:
        self._place = place
        self._pieces: list[Piece] = []

    def fill(self, batches: Iterable[object]) -> None:
        waiting = bytearray()
        for batch in batches:
            waiting += pickle.dumps(batch, pickle.HIGHEST_PROTOCOL)
            if len(waiting) >= _LEAST_PIECE:
                self._pieces.append(put_aside(waiting, self._place))
                waiting = bytearray()
        if waiting:
            self._pieces.append(put_aside(waiting, self._place))

    def __iter__(self) -> Generator[Any, None, None]:
        for piece in self._pieces:
            data = BytesIO(piece.read())
            while data.tell() < piece.size:
                check_cancelled()
                yield pickle.load(data)

    def discard(self) -> None:
        self._pieces = []
