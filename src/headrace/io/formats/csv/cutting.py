"""Cut many lines into columns at once, with a few string operations for all of them.

This takes only what `Splitter` would read in the same way, and gives up on the rest.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress
from operator import itemgetter, not_

# Stand-ins for a delimiter outside quotes, and for what is inside them.
_CUT, _HOLE = "\x1f", "\0"


def cut_into_columns(
    block: str, width: int, delimiter: str, quote: str | None, *, spaced: bool, empty: str | None
) -> list[list[str]] | None:
    """The columns, if each line of the block is a sound record of `width` cells.

    `empty` stands for the cell `""`, if that is to be told from a cell with nothing in it.
    """
    if "\r" in block:
        block = block.replace("\r\n", "\n").replace("\r", "\n")
    if not block.endswith("\n"):
        return None
    if not spaced and (quote is None or quote not in block):
        return _columns(block, width, delimiter)
    if quote and block[0] == quote and (columns := _all_quoted(block, width, delimiter, quote)):
        return columns if empty is None else [_replaced(column, "", empty) for column in columns]
    if (found := _unquoted(block, delimiter, quote, spaced, empty is not None)) is None:
        return None
    text, cut = found
    if (columns := _columns(text, width, cut)) and empty is not None and _HOLE in text:
        return [_replaced(column, _HOLE, empty) for column in columns]
    return columns


def _columns(text: str, width: int, delimiter: str, quote: str = "") -> list[list[str]] | None:
    """One split for all the lines. Each line's end becomes a cell, to check the widths by."""
    end = f"{delimiter}{quote}\n{quote}{delimiter}"
    joined = text.replace("\n", end)
    count, step = (len(joined) - len(text)) // (len(end) - 1), width + 1
    cells = f"{quote}{delimiter}{joined}{quote}".split(f"{quote}{delimiter}{quote}")
    if cells[0] or cells[-1] or len(cells) != step * count + 2:
        return None
    *columns, ends = (cells[n:-1:step] for n in range(1, step + 1))
    return columns if ends.count("\n") == count else None


def _all_quoted(block: str, width: int, delimiter: str, quote: str) -> list[list[str]] | None:
    columns = _columns(block, width, delimiter, quote)
    for column in columns or ():
        if quote in "".join(column):
            for n, cell in enumerate(column):
                if quote in cell:
                    if quote in cell.replace(quote * 2, ""):
                        return None
                    column[n] = cell.replace(quote * 2, quote)
    return columns


def _unquoted(
    block: str, delimiter: str, quote: str | None, spaced: bool, has_holes: bool
) -> tuple[str, str] | None:
    """The lines without quotes, and what parts their cells. A `_HOLE` may stand for `""`."""
    parts = f"\n{block}".split(quote) if quote else [f"\n{block}"]
    quoted = "".join(parts[1::2])
    if _CUT in block or _HOLE in block or len(parts) % 2 == 0 or "\n" in quoted:
        return None
    outside, cut = parts[::2], _CUT if delimiter in quoted else delimiter
    if spaced or cut != delimiter:
        text = _HOLE.join(outside).replace(delimiter, cut)
        if spaced and (f"{cut} " in (text := text.replace(f"{cut} ", cut)) or "\n " in text):
            return None
        outside = text.split(_HOLE)
    # A quote must open or close a whole cell, or else be doubled, with nothing between the two.
    between = list(filter(None, outside))
    if not {*map(itemgetter(0), between), *map(itemgetter(-1), between)} <= {cut, "\n"}:
        return None
    if has_holes and not all(inside := parts[1::2]):
        for n in compress(range(len(inside)), map(not_, inside)):
            parts[2 * n + 1] = _HOLE if outside[n] and outside[n + 1] else ""
    parts[::2] = (
        outside if len(between) == len(outside) else [each or quote or "" for each in outside]
    )
    return "".join(parts)[1:], cut


def _replaced(column: list[str], mark: str, new: str) -> list[str]:
    return [new if cell == mark else cell for cell in column] if mark in column else column


def may_have_blank_rows(columns: Sequence[Sequence[str]]) -> bool:
    first = columns[0]
    has_spaces = any(map("".join(first).__contains__, " \t\xa0"))
    if all(map(str.strip, first) if has_spaces else first):
        return False
    rows = list(range(len(columns[0])))
    for column in columns:
        rows = [n for n in rows if not column[n].strip()]
    return bool(rows)
