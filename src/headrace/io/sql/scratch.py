"""Temporary files that all waiting rows share, so that many sinks need few descriptors."""

from __future__ import annotations

import os
import tempfile
import threading
import weakref
from typing import NamedTuple

# A file's space comes back only when all who use it are done, so past this a new one is begun.
_FULL = 256 * 1024 * 1024


class _File:
    """It has no name, and is closed when its last piece is dropped."""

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


def put_aside(data: memoryview) -> Piece:
    file = _latest.get(os.getpid())
    if file is None or file.size >= _FULL:
        file = _latest[os.getpid()] = _File()
    with file.lock:
        piece = Piece(file, file.raw.seek(file.size), len(data))
        while data:
            data = data[file.raw.write(data) :]
        file.size += piece.size
    return piece
