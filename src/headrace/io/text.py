"""Read a location as text, a block of whole lines at a time."""

from __future__ import annotations

import codecs
import io
import re
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from itertools import chain

from headrace.extend import Reading
from headrace.io.errors import DataError, Terms
from headrace.io.locations import Location
from headrace.io.unpack import Members, Read, check_suffix, unpack

MAX_LINE = 64 * 2**20

# A lone tag may be a column's name, and so may one before a separator: `<TITLE>,<DATE>`.
_MARKUP = re.compile(
    r"\s*<(!doctype\s|!--|\?xml\s|(html|head|body)>(?![,;\t|])"
    r"|[a-z][\w:-]*(\s[^<>]*=[^<>]*>|\s*/?>(?![,;\t|])[^<]*<[a-z/]))",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class TextInput:
    """A location, and how to read it as text."""

    location: Location
    encoding: str = "utf-8"
    password: str | None = field(default=None, repr=False)
    max_line: int = MAX_LINE
    members: Members = field(default_factory=Members)
    terms: Terms = field(default_factory=Terms)
    takes_html: bool = False

    def __post_init__(self) -> None:
        "".encode(self.encoding)  # refuses an unknown name while the pipeline is built
        check_suffix(self.location)
        if self.max_line < 1:
            raise ValueError(f"max_line must be at least 1, not {self.max_line}")

    def open(self, reading: Reading) -> closing[Generator[Text, None, None]]:
        """A context manager that gives the location's texts: one, or a zip's members in turn."""
        return closing(self._texts(reading))

    def _texts(self, reading: Reading) -> Generator[Text, None, None]:
        share: list[float] = []

        def advance(now: float) -> None:
            is_first = not share
            share[:] = [now]
            if is_first:
                reading.measure(lambda: share[0])

        choose = partial(self.members.choose, reading, self.terms)
        with closing(unpack(self.location, self.password, choose, self.terms, advance)) as streams:
            for place, read in streams:
                yield Text(place, read, self)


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

    def blocks(self, *, only_lf: bool = False) -> Iterator[str]:
        """The text in blocks of whole lines, with no byte order mark."""
        decoder = codecs.getincrementaldecoder(self._origin.encoding)()
        ends = "\n" if only_lf else "\n\r"
        line = 1
        begun: list[str] = []  # the pieces of a line that has not ended yet
        begun_length = 0
        held = ""  # a final CR, which may be half of a CRLF
        at_start = more = True
        may_be_a_page = not self._origin.takes_html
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
                    self._refuse_a_page(block)
                    may_be_a_page = False
                if block:
                    yield block
                line += count_lines(block, only_lf)
            begun.append(text[cut:])
            begun_length += len(text) - cut

    def _refuse_a_page(self, start: str) -> None:
        if _MARKUP.match(start):
            raise DataError(
                self.place,
                "this is an HTML or XML page, not the data; it may be a sign-in or error page",
            )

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


def count_lines(text: str, only_lf: bool) -> int:
    if only_lf or "\r" not in text:
        return text.count("\n")
    return text.count("\n") + text.count("\r") - text.count("\r\n")
