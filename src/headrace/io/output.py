"""Write bytes or lines of text to a location, to be published only on success."""

import codecs
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import IO, Any, TypeVar

from headrace import Load
from headrace.extend import RejectsSink, discard_on_failure, sink, stage
from headrace.io.compression import codec_of, compressor
from headrace.io.errors import DataError, naming, temporary_file_for
from headrace.io.incremental.batch_files import write_numbered
from headrace.io.locations import Location
from headrace.io.locations.base import Draft
from headrace.io.replacing import first_lines, refuse_emptying_file, refuse_unrelated
from headrace.io.temp_storage import StoredBatches
from headrace.io.unpack import check_suffix, has_suffix

T = TypeVar("T")

_BATCH = 32 * 1024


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
        check_writable(self.location)
        check_suffix(self.location)
        if self.location.is_text and not codecs.lookup(self.encoding).name.startswith("utf-8"):
            raise ValueError(f"{self.location} is open as text, and so has its own encoding")
        if has_suffix(self.location, ".zip"):
            raise ValueError(f"{self.location}: a .zip can only be read; write a .gz instead")

    def sink(
        self, write: Callable[[Iterable[T]], Written], name: str
    ) -> Load[Iterable[T], Written]:
        """The node for a function that writes here."""
        return file_sink(write, name, self.location)

    def write(
        self,
        lines: Iterable[str | list[str]],
        *,
        end: str = "\n",
        header_lines: int = 0,
        columns: Callable[[Sequence[str]], list[str]] | None = None,
    ) -> Written:
        """Write every line, alone or in a list, followed by `end`, and stage the result.

        The first `header_lines` are not counted as rows. `columns` finds the names of the columns
        in the first lines of a text of this format. With a generator for `lines`, a place that
        cannot be written is refused before a row is read.
        """
        with naming(str(self.location)):
            draft = self.location.draft()
        with discard_on_failure(draft.discard):
            count, first, start = self._fill(draft, _batches(lines), end)
            if count <= header_lines:
                refuse_emptying_file(self.location, start)
            elif columns:
                old_lines = partial(first_lines, self.location, self.encoding)
                refuse_unrelated(self.location, columns(first), lambda: columns(old_lines()))

        def publish() -> None:
            with naming(str(self.location)):
                draft.publish()

        stage(
            prepare=draft.prepare,
            publish=publish,
            discard=draft.discard,
            name=str(self.location),
            appends=self.location.appends,
        )
        return Written(str(self.location), max(0, count - header_lines))

    def _fill(
        self, draft: Draft, batches: Iterable[list[str]], end: str
    ) -> tuple[int, list[str], bytes]:
        """Write the lines, and give their count and the first of them.

        The third result is all the bytes that were written, if they hold at most one line.
        """
        encode = codecs.getincrementalencoder(self.encoding)().encode
        packer = compressor(codec) if (codec := codec_of(self.location)) else None
        file = _draft_name(self.location, draft)
        count, first, start = 0, list[str](), b""
        for batch in batches:
            if len(first) < 2:  # The first batch may hold only a header.
                first += batch[:100]
            try:
                data = encode(end.join(batch) + end)
            except UnicodeEncodeError as error:
                character = error.object[error.start]
                line = count + next(n for n, text in enumerate(batch, 1) if character in text)
                raise DataError(
                    f"{self.location}, line {line}",
                    f"{character!r} cannot be written as {self.encoding}",
                ) from None
            with naming(file):
                draft.file.write(data := packer.compress(data) if packer else data)
            count += len(batch)
            start = data if count == 1 else b""
        with naming(file):
            data = encode("", True) if count else b""
            draft.file.write(data := packer.compress(data) + packer.flush() if packer else data)
            draft.finish()
        return count, first, start + data


def check_writable(location: Location) -> None:
    if type(location).draft is Location.draft:
        location.draft()  # which says why not


def check_takes_bytes(location: Location, kind: str) -> None:
    """Refuse a location that cannot take a binary format, or whose name promises another."""
    check_writable(location)
    if location.is_text:
        raise ValueError(f"{location} is open as text, which {kind} is not: open it with 'wb'")
    codec = codec_of(location)
    for suffix in (codec, ".zip", ".csv", ".tsv", ".json", ".jsonl", ".xls", ".xlsm", ".ods"):
        if suffix and has_suffix(location, suffix):
            raise ValueError(f"{location}: {kind} is not a {suffix} file; give it another name")


def file_sink(
    write: Callable[..., Written],
    name: str,
    location: Location,
    rejects: RejectsSink | None = None,
    max_rejects: float | None = None,
    place: str | None = None,
) -> Load[Iterable[Any], Written]:
    """The node for a function that writes to `location`."""
    return sink(
        partial(write_numbered, write, location),
        name=name,
        place=place or str(location),
        replaces=not location.is_device,
        rejects=rejects,
        max_rejects=max_rejects,
    )


class LateDraft:
    """Rows that wait in `stored` for other sinks to finish, and become a draft in `prepare`."""

    def __init__(self, location: Location) -> None:
        self.stored = StoredBatches(location)
        self._location = location
        self._draft: Draft | None = None

    def prepare(self, fill: Callable[[IO[bytes]], object], shared: dict[Any, Any]) -> None:
        with naming(str(self._location)):
            self._draft = draft = self._location.draft()
        with discard_on_failure(draft.discard), naming(_draft_name(self._location, draft)):
            fill(draft.file)
            draft.finish()
        self.stored.discard()
        draft.prepare(shared)

    def publish(self) -> None:
        if self._draft is not None:
            with naming(str(self._location)):
                self._draft.publish()

    def discard(self) -> None:
        self.stored.discard()
        if self._draft is not None:
            self._draft.discard()


def _draft_name(location: Location, draft: Draft) -> str:
    """What to call a draft when its disk is full."""
    return str(location) if draft.is_in_place else temporary_file_for(location)


def _batches(lines: Iterable[str | list[str]]) -> Iterator[list[str]]:
    batch: list[str] = []
    size = 0
    for line in lines:
        if isinstance(line, str):
            batch.append(line)
            if (size := size + len(line) + 1) <= _BATCH:
                continue
        else:
            batch += line
        if batch:
            yield batch
        batch, size = [], 0
    if batch:
        yield batch
