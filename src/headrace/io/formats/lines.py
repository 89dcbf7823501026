"""Plain text, one row to a line."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator
from functools import partial

from headrace import Extract, Load
from headrace.extend import Reading, source
from headrace.io.batching import first_and_all, row_by_row
from headrace.io.locations import Sources, Where, locate
from headrace.io.option_types import checks_options
from headrace.io.output import TextOutput, Written
from headrace.io.records.render import as_text
from headrace.io.text import MAX_LINE, TextInput
from headrace.io.unpack import Members


@checks_options
def read_lines(
    location: Sources,
    *,
    encoding: str = "utf-8",
    password: str | None = None,
    members: str | None = None,
    max_line: int = MAX_LINE,
    allow_empty: bool = False,
) -> Extract[object, Iterator[str]]:
    """Stream a text's lines, blank ones included, without their ends.

    >>> _ = write_lines("notes.txt.gz").run(["one", "", "three"])
    >>> (read_lines("notes.txt.gz") >> list).run()
    ['one', '', 'three']
    """
    found = locate(location, allow_empty=allow_empty)
    origin = TextInput(found, encoding, password, max_line, Members(members), takes_html=True)
    return source(
        partial(_read, origin), name="read_lines", place=str(found), allow_empty=allow_empty
    )


@checks_options
def write_lines(location: Where, *, encoding: str = "utf-8") -> Load[Iterable[object], Written]:
    """Write each row as a line: text as it is, and a dict or a record as JSON.

    >>> write_lines("notes.txt").run(["one", 2])
    Written(location='notes.txt', rows=2)
    """
    output = TextOutput(locate(location), encoding)
    return output.sink(partial(_write, output), "write_lines")


def _read(origin: TextInput, reading: Reading) -> Generator[str, None, None]:
    with origin.open(reading) as texts:
        for text in texts:
            for line in text.lines():
                yield line.rstrip("\r\n")


def _write(output: TextOutput, rows: Iterable[object]) -> Written:
    def lines() -> Iterator[str]:
        yield from row_by_row(first_and_all(rows, output.location)[1], as_text, output.location)

    return output.write(lines())
