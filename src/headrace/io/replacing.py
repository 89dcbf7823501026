"""Keeping good data from being replaced by a failed export, or by an error message."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import closing, suppress
from typing import NamedTuple

from headrace import TooManyRejects
from headrace.extend import Reading, empty_source, noted
from headrace.io.errors import DataError, Terms
from headrace.io.locations import Location
from headrace.io.records.columns import listed
from headrace.io.records.schema import spelling
from headrace.io.unpack import unpack

SAMPLE = 256 * 1024  # the bytes of a text in which its columns are looked for


class FileRead(NamedTuple):
    """Noted by a source that reads a file or a URL, whose content may be an error message."""


class FileColumn(NamedTuple):
    """Noted by a source that adds its `file_column=`, which even an error message then has."""

    name: str


def refuse_emptying(target: object, holds_data: Callable[[], bool]) -> None:
    """Refuse to empty a `target` that holds data, if a source of this run gave no rows."""
    if (source := empty_source()) is None or not holds_data():
        return
    if (rejected := noted(TooManyRejects)) is not None:
        raise TooManyRejects(f"{target} is not emptied, since {rejected}")
    raise DataError(
        source,
        f"it gave no rows, as after a failed export, so {target} is not emptied; if it can "
        "really be empty, give that source allow_empty=True",
    )


def refuse_emptying_file(location: Location, empty: bytes = b"") -> None:
    """`refuse_emptying` for a file. `empty` is what the sink writes when it has no rows."""

    def holds_data() -> bool:
        try:
            with location.open() as content:
                return content.stream.read(len(empty) + 1) not in (b"", empty)
        except FileNotFoundError:
            return False
        except PermissionError:
            return True

    if not location.is_device:
        refuse_emptying(location, holds_data)


def refuse_unrelated(
    target: object, new: Collection[str], old_columns: Callable[[], Collection[str]]
) -> None:
    """Refuse to replace `target` if a file fed the run, and `new` has none of its columns."""
    is_added_to = isinstance(target, Location) and (target.is_device or target.appends)
    if not new or is_added_to or noted(FileRead) is None:
        return
    old: Collection[str] = ()
    with suppress(FileNotFoundError, PermissionError, DataError):  # Then it holds no table.
        old = old_columns()
    own = [name for name in new if (name,) != noted(FileColumn)] or new
    if old and not _share_a_name(old, own):
        raise DataError(
            str(target),
            f"it has the columns {listed(list(old))}, and the new rows have only "
            f"{listed(list(new))}, as when a file or URL gives an error message in place of "
            "data, so it is not replaced; to replace it on purpose, delete it first",
        )


def _share_a_name(some: Iterable[str], others: Iterable[str]) -> bool:
    return not set(map(spelling, some)).isdisjoint(map(spelling, others))


def first_lines(location: Location, encoding: str) -> list[str]:
    start = b""
    with closing(unpack(location, None, lambda *_: [], Terms(), lambda _: None)) as streams:
        _, read = next(streams)
        while len(start) < SAMPLE and (block := read()):
            start += block
    # Not splitlines(), which would also cut a JSON string at a character such as U+2028.
    return re.split(r"\r\n?|\n", start.decode(encoding, "replace").removeprefix("\ufeff"))


def csv_columns(delimiter: str, lines: Sequence[str]) -> list[str]:
    """The names in a header that has rows under it, whichever of the usual delimiters it has."""
    lines = [line for line in lines if line.strip()]
    names = re.split(rf"[,;\t|]|{re.escape(delimiter)}", lines[0]) if len(lines) > 1 else []
    return [name.strip("\"' ") for name in names]


def json_columns(lines: Sequence[str]) -> list[str]:
    """The keys of the objects that a list, or JSON Lines, begins with."""
    text, at, keys = "\n".join(lines), 0, dict[str, None]()
    decode, before = json.JSONDecoder().raw_decode, re.compile(r"[\s\[,]*(?={)")
    with suppress(ValueError, RecursionError):  # The last of them may be cut.
        for _ in range(100):
            if (gap := before.match(text, at)) is None:
                break
            row, at = decode(text, gap.end())
            keys |= dict.fromkeys(row)
    return list(keys)


class Headers:
    """Compares the headers of a source's files, to find one that is only an error message."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._latest: tuple[str, Sequence[str], int] | None = None
        self._with_rows: set[str] = set()
        self._without_rows: dict[tuple[str, ...], str] = {}

    @classmethod
    def of(cls, reading: Reading) -> Headers:
        found: Headers = reading.shared.setdefault(cls, cls(reading))
        return found

    def begin(self, place: str, names: Sequence[str]) -> None:
        self._end_latest()
        self._latest = place, names, self._reading.rows

    def _end_latest(self) -> None:
        if self._latest is not None:
            (place, names, rows_before), self._latest = self._latest, None
            if self._reading.rows > rows_before:
                self._with_rows.update(names)
            elif names:
                self._without_rows.setdefault(tuple(names), place)

    def check(self) -> None:
        """Call this after the last file."""
        self._end_latest()
        for names, place in self._without_rows.items():
            if self._with_rows and not _share_a_name(names, self._with_rows):
                raise DataError(
                    place,
                    f"it has no rows, and its header, {listed(list(names))}, shares no column "
                    "with the other files, so it may be an error message; fetch it again, or "
                    "move it away",
                )
