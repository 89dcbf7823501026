"""Write lines of text to a location, to be published only on success."""

import codecs
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from headrace import Load
from headrace.extend import discard_on_failure, sink, stage
from headrace.io.errors import DataError, naming, refuse_emptying, temporary_file_for
from headrace.io.locations import Location
from headrace.io.locations.base import Draft
from headrace.io.unpack import check_suffix, has_suffix

T = TypeVar("T")
U = TypeVar("U")

_BLOCK = 32 * 1024


@dataclass(frozen=True)
class Written:
    """What a sink did: where it wrote, and how many rows."""

    location: str
    rows: int


@dataclass(frozen=True)
class TextOutput:
    """A location, and how to write it as text."""

    location: Location
    encoding: str = "utf-8"

    def __post_init__(self) -> None:
        "".encode(self.encoding)  # refuses an unknown name while the pipeline is built
        if not self.location.writable:
            self.location.draft()  # which says why not
        check_suffix(self.location)
        if has_suffix(self.location, ".zip"):
            raise ValueError(f"{self.location}: a .zip can only be read; write a .gz instead")

    def sink(
        self, write: Callable[[Iterable[T]], Written], name: str
    ) -> Load[Iterable[T], Written]:
        """The node for a function that writes here."""
        location = self.location
        return sink(write, name=name, place=str(location), replaces=not location.is_device)

    def write(self, lines: Iterable[str], *, end: str = "\n", header_lines: int = 0) -> Written:
        """Write every line followed by `end`, and stage the result with the commit scope.

        The first `header_lines` are not counted as rows.
        """
        with naming(str(self.location)):
            draft = self.location.draft()
        with discard_on_failure(draft.discard):
            count, start = self._fill(draft, lines, end)
            if count <= header_lines and not self.location.is_device:
                refuse_emptying(self.location, partial(self._holds_other_than, start))

        def publish() -> None:
            with naming(str(self.location)):
                draft.publish()

        stage(
            prepare=draft.prepare, publish=publish, discard=draft.discard, name=str(self.location)
        )
        return Written(str(self.location), max(0, count - header_lines))

    def _holds_other_than(self, empty: bytes) -> bool:
        try:
            with self.location.open() as content:
                return content.stream.read(len(empty) + 1) not in (b"", empty)
        except FileNotFoundError:
            return False
        except PermissionError:
            return True

    def _fill(self, draft: Draft, lines: Iterable[str], end: str) -> tuple[int, bytes]:
        """Gives the number of lines and, if there is at most one, all that was written."""
        encode = codecs.getincrementalencoder(self.encoding)().encode
        # zlib's gzip header holds no name or time, so the same rows give the same bytes.
        gzip = zlib.compressobj(wbits=31) if has_suffix(self.location, ".gz") else None
        file = str(self.location) if draft.is_in_place else temporary_file_for(self.location)
        count, first = 0, b""
        for block in _blocks(lines):
            try:
                data = encode(end.join(block) + end)
            except UnicodeEncodeError as error:
                character = error.object[error.start]
                line = count + next(n for n, text in enumerate(block, 1) if character in text)
                raise DataError(
                    f"{self.location}, line {line}",
                    f"{character!r} cannot be written as {self.encoding}",
                ) from None
            with naming(file):
                draft.file.write(data := gzip.compress(data) if gzip else data)
            count += len(block)
            first = data if count == 1 else b""
        with naming(file):
            data = encode("", True) if count else b""
            draft.file.write(data := gzip.compress(data) + gzip.flush() if gzip else data)
            draft.finish()
        return count, first + data


def _blocks(lines: Iterable[str]) -> Iterator[list[str]]:
    block: list[str] = []
    size = 0
    for line in lines:
        block.append(line)
        size += len(line) + 1
        if size > _BLOCK:
            yield block
            block, size = [], 0
    if block:
        yield block


def each_row(rows: Iterable[T], place: object) -> Iterator[T]:
    """A sink's rows, having caught the slip of handing it a single one."""
    if isinstance(rows, str | bytes | Mapping):
        way_out = "pass [row] or, for all of its entries, .items() or .values()"
        raise TypeError(
            f"the sink for {place} takes an iterable of rows, not a {type(rows).__name__}: "
            + (way_out if isinstance(rows, Mapping) else "pass [text] or text.splitlines()")
        )
    return iter(rows)


def rendered(rows: Iterable[T], render: Callable[[T], U], place: object) -> Iterator[U]:
    """Apply `render` to a sink's rows, and say which row it refuses."""
    for number, row in enumerate(each_row(rows, place), 1):
        try:
            result = render(row)
        except ValueError as error:
            raise DataError(f"{place}, row {number}", str(error)) from None
        except RecursionError:
            raise DataError(f"{place}, row {number}", "the value is nested too deeply") from None
        yield result
