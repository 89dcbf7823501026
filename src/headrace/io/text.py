"""Read a location as text, a block of whole lines at a time."""

from __future__ import annotations

import codecs
import io
import re
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain

from headrace.extend import Reading
from headrace.io.compression import without_codec
from headrace.io.errors import DataError, Terms
from headrace.io.locations import Location
from headrace.io.locations.pages import linked
from headrace.io.locations.several import Several
from headrace.io.replacing import FileRead, Headers
from headrace.io.unpack import Members, Read, check_suffix, unpack

MAX_LINE = 64 * 2**20

# A lone tag may be a column's name, and so may one before a separator: `<TITLE>,<DATE>`.
_WHOLE_PAGE = re.compile(
    r"\s*<(!doctype\s|!--|\?xml\s|(html|head|body)(\s[^<>]*)?>(?![,;\t|]))", re.IGNORECASE
)
MARKUP = re.compile(
    rf"{_WHOLE_PAGE.pattern}"
    r"|\s*<[a-z][\w:-]*(\s[^<>]*=[^<>]*>|\s*/?>(?![,;\t|])[^<]*<[a-z/])",
    re.IGNORECASE,
)
A_PAGE = "this is an HTML or XML page, not the data; it may be a sign-in or error page"


@dataclass(frozen=True)
class TextInput:
    """A location, and how to read it as text."""

    location: Location
    encoding: str = "utf-8"
    password: str | None = field(default=None, repr=False)
    max_line: int = MAX_LINE
    members: Members = field(default_factory=Members)
    terms: Terms = field(default_factory=Terms)
    takes_html: bool = False  # from a file whose name does not promise data
    block_scale: int = 1  # for a format with long lines, since a block has a cost of its own

    def __post_init__(self) -> None:
        "".encode(self.encoding)  # refuses an unknown name while the pipeline is built
        for part in self.location.parts if isinstance(self.location, Several) else [self.location]:
            check_suffix(part)

    def open(self, reading: Reading) -> closing[Generator[Text, None, None]]:
        """A context manager that gives the text of each file, or of each member of a zip."""
        return closing(self._texts(reading))

    def _texts(self, reading: Reading) -> Generator[Text, None, None]:
        share: list[float] = []
        files = self.location.files()
        reading.note(FileRead())

        def advance(done: int, now: float) -> None:
            is_first = not share
            share[:] = [(done + now) / len(files)]
            if is_first:
                reading.measure(lambda: share[0])

        choose = partial(self.members.choose, reading, self.terms)
        pages = (
            (done, page)
            for done, file in enumerate(files)
            for page in ([file] if self.takes_html else linked(file, reading))
        )
        for done, file in pages:
            origin = replace(
                self, location=file, encoding="utf-8" if file.is_text else self.encoding
            )
            progress = partial(advance, done)
            streams = unpack(file, self.password, choose, self.terms, progress, self.block_scale)
            with closing(streams):
                for place, read in streams:
                    yield Text(place, read, origin)
        Headers.of(reading).check()


@dataclass(frozen=True)
class Text:
    """One open file or member of a zip. It can be read once."""

    place: str
    _read: Read
    _origin: TextInput

    @property
    def max_line(self) -> int:
        return self._origin.max_line

    def advice(self, option: str, *value: object) -> str:
        return self._origin.terms.advice(option, *value)

    def at(self, line: int) -> str:
        return f"{self.place}, line {line}"

    def lines(self, *, only_lf: bool = False) -> Iterator[str]:
        """The lines, with their ends: LF, CRLF or, unless `only_lf`, CR."""
        newline = "\n" if only_lf else ""
        blocks = self.blocks(only_lf=only_lf)
        return chain.from_iterable(io.StringIO(block, newline=newline) for block in blocks)

    def whole(self, max_size: int) -> str:
        """All of the text, unless it has more bytes than `max_size`."""
        size = 0

        def read() -> bytes:
            nonlocal size
            size += len(data := self._read())
            if size > max_size:
                raise DataError(
                    self.place,
                    f"the document is larger than {max_size:,} bytes, and is read whole; if that "
                    f"is expected, {self.advice('max_size')}",
                )
            return data

        origin = replace(self._origin, max_line=max_size)
        return "".join(Text(self.place, read, origin).blocks(only_lf=True))

    def blocks(self, *, only_lf: bool = False, refuses_pages: bool = True) -> Iterator[str]:
        """The text in blocks of whole lines, with no byte order mark."""
        decoder = codecs.getincrementaldecoder(self._origin.encoding)()
        ends = "\n" if only_lf else "\n\r"
        line = 1
        begun: list[str] = []  # the pieces of a line that has not ended yet
        begun_length = 0
        held = ""  # a final CR, which may be half of a CRLF
        at_start = more = True
        wants_a_page = self._origin.takes_html and _may_be_a_page(self._origin.location)
        may_be_a_page = refuses_pages and not wants_a_page
        while more:
            try:
                data = self._read()
                more = bool(data)
                text = held + decoder.decode(data, final=not more)
            except DataError as error:
                raise DataError(self.at(line), *error.problems) from None
            except UnicodeError as error:
                raise self._undecodable(error, line, held, only_lf) from None
            if at_start and text:
                text, at_start = text.removeprefix("\ufeff"), False
            held = "\r" if more and text.endswith("\r") else ""
            text = text.removesuffix(held)
            if begun_length + len(text) > self.max_line:
                self._check_lengths(text, begun_length, line, only_lf)
            cut = max(map(text.rfind, ends)) + 1 if more else len(text)
            if cut or not more:
                block, begun, begun_length = "".join((*begun, text[:cut])), [], 0
                if may_be_a_page and block and not block.isspace():
                    # Lines of text may well start with a tag, as those of a chat do.
                    if not self._origin.takes_html or _WHOLE_PAGE.match(block):
                        refuse_a_page(self.place, block)
                    may_be_a_page = False
                if block:
                    yield block
                line += count_lines(block, only_lf)
            begun.append(text[cut:])
            begun_length += len(text) - cut

    def _check_lengths(self, text: str, begun: int, line: int, only_lf: bool) -> None:
        for number, piece in enumerate(io.StringIO(text, newline="\n" if only_lf else ""), line):
            if begun + len(piece.rstrip("\r\n")) > self.max_line:
                raise DataError(
                    self.at(number),
                    f"the line is longer than {self.max_line:,} characters; "
                    f"if that is expected, {self.advice('max_line')}",
                )
            begun = 0

    def _undecodable(self, error: UnicodeError, line: int, held: str, only_lf: bool) -> DataError:
        if isinstance(error, UnicodeDecodeError):
            before = error.object[: error.start].decode(self._origin.encoding, "replace")
            line += count_lines(held + before, only_lf)
        return DataError(
            self.at(line),
            f"the text is not valid {self._origin.encoding}; {self.advice('encoding')}, "
            "such as 'cp1252' or 'utf-16', or save it as UTF-8",
        )


def _may_be_a_page(location: Location) -> bool:
    """The lines of a web page can be just what is wanted, but not if its name promises data."""
    return not re.search(r"\.(txt|log|dat|csv|tsv|jsonl?|ndjson)$", without_codec(location))


def refuse_a_page(place: str, start: str) -> None:
    if MARKUP.match(start):
        raise DataError(place, A_PAGE)


def count_lines(text: str, only_lf: bool) -> int:
    if only_lf or "\r" not in text:
        return text.count("\n")
    return text.count("\n") + text.count("\r") - text.count("\r\n")
