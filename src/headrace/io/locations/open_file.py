"""A file that the caller has opened, such as an upload or a `StringIO`. It is never closed."""

from __future__ import annotations

import io
import shutil
import sys
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from inspect import iscoroutinefunction
from typing import Any, NoReturn
from weakref import WeakSet

from headrace import WiringError
from headrace.io.errors import DataError, StoreError
from headrace.io.locations.base import Content, CopiedDraft, Draft, Location, download

# Runs on several threads may share a file, so each seeks and reads in one turn.
_TURN = threading.Lock()
_SPENT: WeakSet[Any] = WeakSet()  # files that cannot be rewound, and that a run has begun to read


class OpenFile(Location):
    appends = True
    must_be_empty = False  # For output that cannot follow other content.

    def __init__(self, file: Any) -> None:
        self._name = _name(file)
        # Starlette's upload has async methods, around a plain file.
        self._file = file.file if iscoroutinefunction(getattr(file, "read", None)) else file
        has_encoding = isinstance(getattr(self._file, "encoding", None), str)
        self.is_text = has_encoding or isinstance(self._file, io.TextIOBase)

    def __str__(self) -> str:
        return self._name

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"{self} is an open file, which cannot go to another process: give a path")

    @property
    def identity(self) -> Hashable:
        return id(self._file)

    @property
    def is_device(self) -> bool:
        return True

    def exists(self) -> bool:
        return True

    @contextmanager
    def open(self) -> Iterator[Content]:
        if getattr(self._file, "closed", False):
            raise ValueError(f"{self} is closed: run the pipeline inside the file's `with` block")
        read = self._from_start() if getattr(self._file, "seekable", bool)() else self._once()
        yield Content(download(_as_bytes(read), self._translate), None)

    def _from_start(self) -> Callable[[int], Any]:
        position = 0

        def read(size: int) -> Any:
            nonlocal position
            with _TURN:
                self._file.seek(position)
                data = self._file.read(size)
                position = self._file.tell()
            return data

        return read

    def _once(self) -> Callable[[int], Any]:
        with _TURN:
            if self._file in _SPENT:
                raise ValueError(
                    f"{self} has been read already, and cannot be rewound. To read it again, as a "
                    "retry does, pass io.BytesIO(file.read())."
                )
            _SPENT.add(self._file)
        read_some = getattr(self._file, "read1", self._file.read)
        inner = getattr(self._file, "buffer", self._file)

        def read(size: int) -> Any:
            data = read_some(size)
            # What urlopen gives ends quietly where the connection does, with bytes still owed.
            if not data and hasattr(inner, "getheader") and getattr(inner, "length", None):
                raise StoreError(f"{self}: the download was cut short")
            return data

        return read

    def _translate(self, error: Exception) -> Exception | None:
        if isinstance(error, UnicodeDecodeError):
            problem = f"the text is not valid {error.encoding}; open it with its own encoding="
            return DataError(self._name, problem)
        return None

    def draft(self) -> Draft:
        return _Addition(self._file, self.is_text, self._name if self.must_be_empty else None)


def _name(file: Any) -> str:
    # Its suffix would have us decompress what the file itself does, so that name goes in brackets.
    unpacks = type(getattr(file, "buffer", file)).__name__ in ("GzipFile", "BZ2File", "LZMAFile")
    name = (not unpacks and getattr(file, "filename", None)) or getattr(file, "name", None)
    if not isinstance(name, str) or not name:
        return f"<{type(file).__name__}>"
    return f"<{name}>" if unpacks else name


def _as_bytes(read: Callable[[int], str | bytes]) -> Callable[[int], bytes]:
    held = b""  # Text may encode to more bytes than were asked for.

    def read_bytes(size: int) -> bytes:
        nonlocal held
        data = held or read(size)
        data = data.encode("utf-8", "surrogatepass") if isinstance(data, str) else data
        held = data[size:]
        return data[:size]

    return read_bytes


def _has_content(file: Any) -> bool:
    with suppress(AttributeError, OSError, ValueError):  # A pipe or a gzip cannot go to its end.
        file.seek(0, io.SEEK_END)
        return bool(file.tell())
    return False


class _Addition(CopiedDraft):
    """Added to the end of the file on publishing."""

    def __init__(self, target: Any, is_text: bool, alone_in: str | None) -> None:
        super().__init__()
        self._target, self._is_text, self._alone_in = target, is_text, alone_in

    def prepare(self, shared: dict[Any, Any]) -> None:
        self._target.write("" if self._is_text else b"")  # fails if it is closed or read-only
        if self._alone_in is None or self._target in (sys.stdout, sys.stderr):
            return
        is_first = shared.setdefault((_Addition, id(self._target)), self) is self
        if not is_first or _has_content(self._target):
            raise WiringError(
                f"{self._alone_in} has content already, and these rejects would put a second "
                "header after it. Give each step an empty file of its own."
            )

    def publish(self) -> None:
        with suppress(AttributeError, OSError, ValueError):  # A pipe or a gzip is there already.
            self._target.seek(0, io.SEEK_END)
        content: Any = self.file
        with io.TextIOWrapper(content, "utf-8", newline="") if self._is_text else content as rest:
            shutil.copyfileobj(rest, self._target)
        getattr(self._target, "flush", bool)()
