"""Rows held by column, which a source hands whole to a reader that asks for them so."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import lru_cache
from typing import Any

from headrace._values.generate import generate


class Block:
    """Stands for several dict rows with the same keys, and iterates as them.

    >>> list(Block(["item", "on_hand"], [["Tea", "Rye"], [12, 0]]))
    [{'item': 'Tea', 'on_hand': 12}, {'item': 'Rye', 'on_hand': 0}]

    A source may yield blocks among its rows. Steps see only rows, unless they call `blocks`.
    `types` is what the source knows of each column beyond its values, for a sink that can use it:
    `str` says that every cell is plain text.
    A reader may keep a block, so a source must not change one that it has yielded.
    """

    __slots__ = ("columns", "names", "types")

    def __init__(
        self,
        names: Sequence[str],
        columns: Sequence[Collection[Any]],
        types: Sequence[object] | None = None,
    ) -> None:
        if len(names) != len(columns) or len(set(map(len, columns))) != 1:
            raise ValueError(
                "a block needs at least one column, a name for each, and equal lengths"
            )
        self.names, self.columns, self.types = tuple(names), columns, types

    def __len__(self) -> int:
        return len(self.columns[0])

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return _to_dicts(len(self.names))(self.names, self.columns)

    def __repr__(self) -> str:
        return f"<block of {len(self)} rows and {len(self.names)} columns>"


@lru_cache(maxsize=32)
def _to_dicts(width: int) -> Callable[..., Iterator[dict[str, Any]]]:
    """A dict display is much quicker than `dict(zip(...))`."""
    keys, cells = ("".join(f"{letter}{n}, " for n in range(width)) for letter in "kc")
    items = ", ".join(f"k{n}: c{n}" for n in range(width))
    source = (
        "def to_dicts(names, columns):\n"
        f"    {keys} = names\n"
        f"    for {cells} in zip(*columns):\n"
        f"        yield {{{items}}}\n"
    )
    return generate("to_dicts", source, {})
