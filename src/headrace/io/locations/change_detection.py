"""Reading a local file that something else may be writing."""

import io
import os
import stat
import time
import zlib
from typing import Any

from headrace.io.errors import DataError

# A second change so soon after the first may leave the file's times as they were.
_COARSEST_TICK_NS = 2 * 10**9


class SteadyFile(io.FileIO):
    """Gives the bytes of one version of a file, or raises. A log may grow by whole lines."""

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self._opened = self._seen = os.fstat(self.fileno())
        self._is_checked = stat.S_ISREG(self._opened.st_mode) and self._opened.st_size > 0
        self._start = self._position = self.tell() if self._is_checked else 0
        self._is_fresh = time.time_ns() - self._opened.st_mtime_ns < _COARSEST_TICK_NS
        self._checksum, self._last = 0, b""

    def seek(self, *arguments: Any) -> int:
        self._is_checked = False  # Only archives are read so, and they have checksums of their own.
        return super().seek(*arguments)

    def readinto(self, buffer: Any) -> int:
        count = super().readinto(buffer) or 0
        if self._is_checked:
            now = os.fstat(self.fileno())
            if not (self._goes_on(now) if count else self._is_whole(now)):
                raise DataError(str(self.name), "the file was cut or rewritten while it was read")
            self._seen = now
            if count:
                self._last = bytes(buffer[:count])
                self._checksum = zlib.crc32(self._last, self._checksum)
                self._position += count
        return count

    def _goes_on(self, now: os.stat_result) -> bool:
        """Whether the last block is unchanged. A reader that stops early gets only this check."""
        size = len(self._last)
        is_unchanged = _version(now) == _version(self._seen)
        return is_unchanged or self._read_again(self._position - size, size) == self._last

    def _is_whole(self, now: os.stat_result) -> bool:
        if _version(now) == _version(self._opened) and not self._is_fresh:
            return True
        has_grown = self._position > self._opened.st_size
        if self._position < self._opened.st_size or (has_grown and self._last[-1:] not in b"\r\n"):
            return _version(now) == _version(self._opened)  # Its size was never true, as in /sys.
        checksum = 0
        for start in range(self._start, self._position, 2**20):
            size = min(2**20, self._position - start)
            checksum = zlib.crc32(self._read_again(start, size), checksum)
        return checksum == self._checksum

    def _read_again(self, start: int, size: int) -> bytes:
        here = self.tell()
        super().seek(start)
        data = super().read(size)
        super().seek(here)
        return data or b""


def _version(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns
