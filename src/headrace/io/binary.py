"""Read a location as files that can be read in any order, as Parquet and workbooks must be."""

import os
import tempfile
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import IO

from headrace.extend import Reading, check_cancelled
from headrace.io.errors import DataError, Terms, naming, temporary_file_for
from headrace.io.locations import Location
from headrace.io.locations.local import LocalFile
from headrace.io.replacing import FileRead, Headers
from headrace.io.text import refuse_a_page
from headrace.io.unpack import Members, Read, is_packed, unpack

_TERMS = Terms()


@dataclass(frozen=True)
class BinaryInput:
    """A location, and which files to take from a zip. One that is remote or packed is copied."""

    location: Location
    members: Members = field(default_factory=Members)
    password: str | None = field(default=None, repr=False)
    max_size: int | None = None

    def __post_init__(self) -> None:
        if self.location.is_text:
            raise ValueError(f"{self.location} is open as text: open it with 'rb'")

    def open(
        self, reading: Reading | None = None
    ) -> closing[Generator[tuple[str, IO[bytes]], None, None]]:
        """A context manager that gives each file's place and content."""
        return closing(self._files(reading))

    def _files(self, reading: Reading | None) -> Generator[tuple[str, IO[bytes]], None, None]:
        choose = partial(self.members.choose, reading, _TERMS)
        if reading is not None:
            reading.note(FileRead())
        for file in self.location.files():
            if isinstance(file, LocalFile) and not (is_packed(file) or file.is_device):
                with _unchanged(file) as content:
                    yield str(file), _checked(str(file), content)
                continue
            with closing(unpack(file, self.password, choose, _TERMS, lambda _: None)) as streams:
                for place, read in streams:
                    with tempfile.TemporaryFile() as copy:
                        self._copy(read, copy, place)
                        yield place, _checked(place, copy)
        if reading is not None:
            Headers.of(reading).check()

    def _copy(self, read: Read, copy: IO[bytes], place: str) -> None:
        while block := read():
            check_cancelled()
            with naming(temporary_file_for(place)):
                copy.write(block)
            if self.max_size is not None and copy.tell() > self.max_size:
                raise DataError(
                    place,
                    f"the file is larger than {self.max_size:,} bytes; if that is expected, "
                    f"{_TERMS.advice('max_size')}",
                )


@contextmanager
def _unchanged(file: LocalFile) -> Iterator[IO[bytes]]:
    with open(file.path, "rb") as content:
        before = os.fstat(content.fileno())
        yield content
        after = os.fstat(content.fileno())
    if (before.st_size, before.st_mtime_ns) != (after.st_size, after.st_mtime_ns):
        raise DataError(str(file), "the file was cut or rewritten while it was read")


def _checked(place: str, content: IO[bytes]) -> IO[bytes]:
    content.seek(0)
    if not (start := content.read(1024)):
        raise DataError(place, "the file has zero bytes, as after a failed export")
    refuse_a_page(place, start.decode("utf-8-sig", "replace"))
    content.seek(0)
    return content
