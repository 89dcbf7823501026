"""Where a row came from: `file_column=`, and the columns that `write_rejects` adds."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import Any

from headrace.io.errors import DataError

REJECT_COLUMNS = "_file", "_line", "_errors"
#: Holds a rejected row that did not fit its header. Until it is emptied, the row stays bad.
UNPARSED = "_unparsed"
STILL_UNPARSED = f"this row did not fit its columns; put it right, and then empty {UNPARSED!r}"
ERROR_CELL, UNSAVED_FORMULA = "holds the error", "holds a formula with no saved value"


class Misfit(list[Any]):
    """The cells of a row that has more or fewer of them than `header`."""

    def __init__(self, cells: Iterable[Any], header: Sequence[str]) -> None:
        super().__init__(cells)
        self.header = header


def holds_rejects(header: Sequence[str]) -> bool:
    return set(REJECT_COLUMNS) <= set(header)


def unmended(cell: object, errors: object) -> str | None:
    """The problem among a rejected row's `errors` that this cell still has, if any."""
    if not isinstance(cell, str) or not cell.startswith(("=", "#")):
        return None
    problem = UNSAVED_FORMULA if cell.startswith("=") else f"{ERROR_CELL} {cell}"
    return problem if f"{problem};" in f"{errors};" else None


def file_and_line(place: str) -> tuple[str, int | None]:
    """The two parts of a place that one of our sources has named."""
    found = re.fullmatch(r"(.*), (?:line|row|item) (\d+)", place, re.DOTALL)
    return (found[1], int(found[2])) if found else (place, None)


def refuse_overwriting(file_column: str, names: Iterable[str], place: str) -> None:
    if file_column in names:
        problem = f"there is a column {file_column!r} already; give file_column= another name"
        raise DataError(place, problem)
