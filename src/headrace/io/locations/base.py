"""What a store must provide: bytes in, and bytes out that stay unseen until published."""

from __future__ import annotations

import io
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from fnmatch import fnmatchcase
from typing import IO, Any, NamedTuple

from headrace.extend import SharedTargetError
from headrace.io.errors import StoreError, translated


class Content(NamedTuple):
    """An open location."""

    stream: io.BufferedReader[Any]
    size: int | None
    gzipped: bool = False  # for transport, whatever its name says


class Draft(ABC):
    """An output that is being written. Nobody sees it before `publish`."""

    file: IO[bytes]
    is_in_place = False  # on the target's own disk, rather than in the temporary folder

    @abstractmethod
    def finish(self) -> None:
        """Called once `file` has been written in full."""

    @abstractmethod
    def prepare(self, shared: dict[Any, Any]) -> None:
        """Do all that can fail, short of making the output visible."""

    @abstractmethod
    def publish(self) -> None: ...

    @abstractmethod
    def discard(self) -> None: ...


class CopiedDraft(Draft):
    """A temporary file, for a target that can only be written to, not replaced."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile()  # noqa: SIM115

    def finish(self) -> None:
        self.file.seek(0)

    def prepare(self, shared: dict[Any, Any]) -> None:
        pass

    def discard(self) -> None:
        with suppress(OSError):
            self.file.close()


class Location(ABC):
    """A place that holds bytes. Its `str` and `repr` hold no secret."""

    appends = False  # so that publishing twice would double its rows
    is_text = False  # It holds text rather than bytes, which then comes and goes as UTF-8.

    @abstractmethod
    def __str__(self) -> str: ...

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self)!r})"

    def open(self) -> AbstractContextManager[Content]:
        """Open it for reading. Each location that `files` gives must override this."""
        raise ValueError(f"{self}: expected one file here")

    @abstractmethod
    def exists(self) -> bool: ...

    def files(self) -> list[Location]:
        """The files to read, as they are now. Most locations are just one."""
        return [self]

    @property
    def identity(self) -> Hashable:
        """Equal for two locations that are one file. It may hold a secret."""
        return str(self)

    def draft(self) -> Draft:
        raise ValueError(f"{self} can only be read: write to a path or to s3://")

    def matches(self) -> Iterable[str]:
        """The files that this location stands for, taken as a pattern."""
        raise ValueError(f"{self} cannot be listed: give a path or s3://")

    def has_its_folder(self) -> bool:
        """Whether a pattern's folder exists. If not, it is mistyped, or its disk is unmounted."""
        return True

    @property
    def is_device(self) -> bool:
        """Whether what is written here follows what came before, as on stdout."""
        return False


def claim(shared: dict[Any, Any], target: str, folded: str | None = None) -> None:
    """Refuse a second output for `target` in one publication, as it would replace the first.

    `folded` is equal for the names that its disk does not tell apart.
    """
    if (key := ("claimed", folded or target)) in shared:
        same = "" if shared[key] == target else f", which on this disk is also {shared[key]}"
        raise SharedTargetError(f"two sinks write {target}{same}; give each a location of its own")
    shared[key] = target


def is_gzipped(place: object, coding: str) -> bool:
    """Whether a `Content-Encoding` is gzip. Other compressions are refused."""
    codings = {each.strip() for each in coding.lower().split(",")}
    if unknown := codings & {"br", "compress", "deflate", "zstd"}:
        raise StoreError(
            f"{place}: the content is encoded as {min(unknown)}, and only gzip is read"
        )
    return "gzip" in coding.lower()


def download(
    read: Callable[[int], bytes], translate: Callable[[Exception], Exception | None]
) -> io.BufferedReader:
    """A stream over a response body, whose errors are translated."""
    return io.BufferedReader(_Body(read, translate))


class _Body(io.RawIOBase):
    def __init__(
        self, read: Callable[[int], bytes], translate: Callable[[Exception], Exception | None]
    ) -> None:
        self._read = read
        self._translate = translate
        self._position = 0

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def readinto(self, buffer: Any) -> int:
        with translated(self._translate):
            data = self._read(len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


def fits(names: Sequence[str], pattern: Sequence[str]) -> bool:
    """Match the parts of a path to those of a pattern, as `glob` does."""
    if not names or not pattern:
        return not names and not pattern
    hidden = names[0].startswith(".")
    if pattern[0] == "**":
        return fits(names, pattern[1:] or ["*"]) or (not hidden and fits(names[1:], pattern))
    if hidden and not pattern[0].startswith("."):
        return False
    return fnmatchcase(names[0], pattern[0]) and fits(names[1:], pattern[1:])
