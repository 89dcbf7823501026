"""Cut many lines into columns at once, with a few string operations for all of them.

This takes only what `Splitter` would read in the same way, and gives up on the rest.
"""

from __future__ import annotations

from collections.abc import Sequence
from operator import itemgetter

from headrace.io.formats.splitting import QUOTED_EMPTY

# Stand-ins for a delimiter outside quotes, and for what is inside them.
_CUT, _HOLE = "\x1f", "\0"


def cut_into_columns(
    block: str, width: int, delimiter: str, quote: str | None, *, spaced: bool, ruby: bool
) -> list[list[str]] | None:
    """The columns, if each line of the block is a sound record of `width` cells."""
    if "\r" in block:
        block = block.replace("\r\n", "\n").replace("\r", "\n")
    count, has_quoted_empty = block.count("\n"), False
    # Each line's end becomes a cell, to check the widths by.
    if not spaced and (quote is None or quote not in block):
        cells = block.replace("\n", f"{delimiter}\n{delimiter}").split(delimiter)
    elif (text := _unquoted(block, delimiter, quote, spaced, ruby)) is not None:
        cells, has_quoted_empty = text.split(_CUT), _HOLE in text
        del cells[0]
    else:
        return None
    step = width + 1
    if cells.pop() or len(cells) != step * count:
        return None
    *columns, ends = (cells[n::step] for n in range(step))
    if ends.count("\n") != count:
        return None
    return list(map(_with_quoted_empty, columns)) if has_quoted_empty else columns


def _unquoted(
    block: str, delimiter: str, quote: str | None, spaced: bool, ruby: bool
) -> str | None:
    """The block's cells, each after a `_CUT`. With `ruby`, a cell written as "" is a `_HOLE`."""
    parts = block.split(quote) if quote else [block]
    if _CUT in block or _HOLE in block or len(parts) % 2 == 0:
        return None
    text = _HOLE.join(parts[::2])
    if text.count("\n") != block.count("\n"):
        return None
    text = _CUT + text.replace(delimiter, _CUT).replace("\n", f"{_CUT}\n{_CUT}")
    if spaced and f"{_CUT} " in (text := text.replace(f"{_CUT} ", _CUT)):
        return None
    outside = text.split(_HOLE)
    # A quote must open or close a whole cell, or else be doubled, with nothing between the two.
    if set(map(itemgetter(0, -1), filter(None, outside))) != {(_CUT, _CUT)}:
        return None
    if not all(outside):
        outside = [part or quote or "" for part in outside]
    if ruby and not all(inside := parts[1::2]):
        parts[1::2] = [
            part or _HOLE * (quote not in (outside[n], outside[n + 1]))
            for n, part in enumerate(inside)
        ]
    parts[::2] = outside
    return "".join(parts)


def _with_quoted_empty(column: list[str]) -> list[str]:
    return (
        [QUOTED_EMPTY if cell == _HOLE else cell for cell in column] if _HOLE in column else column
    )


def may_have_blank_rows(columns: Sequence[Sequence[str]]) -> bool:
    if all(map(str.strip, columns[0])):
        return False
    rows = list(range(len(columns[0])))
    for column in columns:
        rows = [n for n in rows if not column[n].strip()]
    return bool(rows)
