"""What to make of a file's first row."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import Literal

from headrace.io.records.values import MARKERS

_NUMBER = re.compile(r"\s*[+-]?(\d[\d.,]*|\.\d+)(e[+-]?\d+)?\s*", re.IGNORECASE)
_DATE = re.compile(r"\s*\d{1,4}([-/.])\d\d?\1\d{1,4}([T ]\d\d?:\d\d.*)?\s*")


def kind_of(cell: str) -> Literal["number", "date", "text"] | None:
    if not cell.strip():
        return None
    return "date" if _DATE.fullmatch(cell) else "number" if _NUMBER.fullmatch(cell) else "text"


def looks_like_data(first: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """Whether `first` is one more row like those below, judged by their numbers and dates."""
    alike = []
    for position, cell in enumerate(first):
        if cell.strip() in MARKERS:
            continue
        cells = {row[position].strip() for row in below if position < len(row)} - MARKERS
        kinds = set(map(kind_of, cells)) - {None}
        if kinds in ({"number"}, {"date"}):
            if kind_of(cell) == "text":
                return False
            if kind_of(cell) in kinds:
                alike.append(cell.strip())
    return bool(alike) and not _is_a_series(alike)


def _is_a_series(cells: Sequence[str]) -> bool:
    """Whether they are rising years or consecutive numbers, as the names of columns may be."""
    if len(cells) < 2 or not all(re.fullmatch(r"\d{1,9}", cell) for cell in cells):
        return False
    numbers = list(map(int, cells))
    steps = {later - earlier for earlier, later in pairwise(numbers)}
    are_years = min(numbers) >= 1000 and max(numbers) < 2200
    if len(cells) == 2:  # which may as well be the years of a birth and a death
        return are_years and steps <= {1, -1}
    return steps == {1} or (are_years and min(steps) > 0)


def repeated(names: Sequence[str]) -> list[str]:
    return [name for name, count in Counter(names).items() if count > 1]


def made_unique(names: Sequence[str]) -> list[str]:
    """A second `note` is `note_2`, and a third column with no name is `column_3`."""
    given, taken = set(names), dict[str, None]()
    latest: dict[str, int] = {}
    for position, name in enumerate(names, 1):
        stem = unique = name or f"column_{position}"
        while unique in taken or (unique != name and unique in given):
            latest[stem] = latest.get(stem, 1) + 1
            unique = f"{stem}_{latest[stem]}"
        taken[unique] = None
    return list(taken)
