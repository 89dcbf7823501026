"""JSON Lines that grow a row at a time, for logs and dead letters."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from headrace import Load
from headrace.extend import unstaged_sink
from headrace.io.batching import first_and_all, row_by_row
from headrace.io.errors import naming
from headrace.io.locations import locate
from headrace.io.locations.local import LocalFile
from headrace.io.output import Written
from headrace.io.records.render import as_json
from headrace.io.unpack import check_suffix, is_packed


def append_jsonl(path: str | os.PathLike[str]) -> Load[Iterable[object], Written]:
    """Add each row to a file on this machine as it comes, as one line of JSON.

    >>> log = append_jsonl("log.jsonl")
    >>> log.run([{"gate": "open"}]), log.run([{"gate": "shut"}]).rows
    (Written(location='log.jsonl', rows=1), 1)

    What it has written stays, whatever becomes of the run. So no retry repeats it, unless it is a
    `rejects=` sink.
    """
    if not isinstance(file := locate(path), LocalFile) or is_packed(file):
        raise ValueError(f"append_jsonl needs an uncompressed file on this machine, not {file}")
    check_suffix(file)
    return unstaged_sink(partial(_append, file), name="append_jsonl", place=str(file))


def _append(file: LocalFile, rows: Iterable[object], before_first: Callable[[], None]) -> Written:
    path, count = Path(file.path), 0
    with naming(str(file)):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.open("ab").close()  # A path that will not do should fail now, and not at a bad row.
    for count, line in enumerate(row_by_row(first_and_all(rows, file)[1], _line, file), 1):
        if count == 1:
            before_first()
        # Opened for each row, so that the file can be moved away while a consumer runs.
        with naming(str(file)), path.open("ab") as end:
            end.write(b"\n" + line if count == 1 and _is_cut(path) else line)
    return Written(str(file), count)


def _line(row: object) -> bytes:
    return f"{as_json(row)}\n".encode()


def _is_cut(path: Path) -> bool:
    """Whether its last line has no end, as after a full disk."""
    if not (path.is_file() and path.stat().st_size):
        return False
    with path.open("rb") as old:
        old.seek(-1, os.SEEK_END)
        return old.read(1) != b"\n"
