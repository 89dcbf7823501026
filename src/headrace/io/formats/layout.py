"""How a delimited file is laid out: what the user says, and what its first line shows."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from headrace.io.compression import without_codec

MAX_FIELD = 16 * 2**20
DELIMITERS = ",;\t|"
CSV_SUFFIXES = ".csv", ".tsv", ".tab"


class _Unstated(str):
    __slots__ = ()


#: The default for `quote`. Unlike an explicit '"', it refuses a quote that joins whole rows.
USUAL_QUOTE: str = _Unstated('"')


@dataclass(frozen=True)
class Layout:
    """The options for reading a table.

    With no `delimiter`, the first line decides it. With no `header`, the first line is the header,
    and is refused if it looks like a row.
    """

    delimiter: str | None = None
    skip_rows: int = 0
    header: bool | Sequence[str] | None = None  # or the names, for a file with no header line
    quote: str | None = USUAL_QUOTE
    escape: str | None = None
    pad: bool = False
    unique_names: bool = False
    missing: Sequence[str] | None = None
    max_field: int = MAX_FIELD

    def __post_init__(self) -> None:
        marks = [mark for mark in (self.quote, self.escape) if mark is not None]
        if any(len(mark) != 1 or mark in f"\r\n{self.delimiter or ''}" for mark in marks):
            raise ValueError("quote and escape are each one character, and not the delimiter")
        if self.escape is not None and self.escape == self.quote:
            raise ValueError("a quote that is written twice needs no escape=")
        if self.skip_rows < 0:
            raise ValueError(f"skip_rows cannot be negative, as {self.skip_rows} is")
        if self.names is not None and not 0 < len(self.names) == len(set(self.names)):
            raise ValueError("header= needs at least one name, and none twice")

    @property
    def names(self) -> Sequence[str] | None:
        return None if isinstance(self.header, bool) else self.header

    @property
    def has_header_line(self) -> bool:
        return self.header is None or self.header is True

    @property
    def doubts_quotes(self) -> bool:
        return isinstance(self.quote, _Unstated)


def check_delimiter(delimiter: str) -> None:
    if len(delimiter) != 1 or delimiter in '"\r\n':
        raise ValueError(f"delimiter must be one character, such as ';', not {delimiter!r}")


def usual_delimiter(name: object) -> str:
    return "\t" if without_codec(name).endswith(".tsv") else ","


def outside_quotes(text: str, quote: str | None) -> str:
    """The first record of `text`, with each quoted cell as one plain character."""
    if quote is not None:
        q = re.escape(quote)
        text = re.sub(rf"(?:^|(?<=[{DELIMITERS} ])){q}(?:[^{q}]+|{q}{q})*+{q}?", "_", text)
    return re.split("[\r\n]", text, maxsplit=1)[0]


def likely_delimiters(line: str) -> list[str]:
    """The delimiter that `line` has most of; two if they tie, and none if it has none."""
    if "\t" in line.strip():  # names hold commas far more often than tabs
        return ["\t"]
    if ";" in line and all(cell.count(",") < 2 for cell in line.split(";")):
        line = re.sub(r"(?<=\d),(?=\d)", "", line)  # decimal commas
    (first, most), (second, fewer), _ = Counter({d: line.count(d) for d in ",;|"}).most_common()
    if not most:
        return ["\t"] * ("\t" in line)
    return [first, second] if most == fewer else [first]
