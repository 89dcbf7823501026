"""A text's lines with their numbers, for a reader that takes whole blocks where it can."""

import io
import re
from collections import deque
from collections.abc import Iterator, Sequence


class NumberedLines:
    """Iterating takes one line at a time. While none is `waiting`, a block may be taken whole."""

    def __init__(self, blocks: Iterator[str], newline: str = "") -> None:
        self.waiting: deque[tuple[int, str]] = deque()  # the rest of a block that was begun
        self._blocks, self._newline = blocks, newline
        self._pieces: deque[str] = deque()  # of a block that was taken, and divided
        self._number = 1  # of the next block's first line

    def __iter__(self) -> Iterator[tuple[int, str]]:
        while self.waiting or self.begin(self.take()):
            yield self.waiting.popleft()

    def take(self, length: int = 1) -> str:
        """The next block, made to be at least `length` long if the text goes on so far."""
        if self._pieces:
            return self._pieces.popleft()
        blocks = []
        while length > 0 and (block := next(self._blocks, "")):
            blocks.append(block)
            length -= len(block)
        return "".join(blocks)

    def divide(self, block: str) -> bool:
        """Put a block back in pieces if it has a few empty lines, so that only those go slowly."""
        pieces = list(filter(None, re.split(r"(?<=\n)(\r?\n)", block, maxsplit=5)))
        if is_worthwhile := 1 < len(pieces) < 10:
            self._pieces.extendleft(reversed(pieces))
        return is_worthwhile

    def begin(self, block: str) -> bool:
        """Queue the lines of a block that was taken, and tell whether it has any."""
        self.waiting.extend(enumerate(io.StringIO(block, newline=self._newline), self._number))
        self._number += len(self.waiting)
        return bool(block)

    def numbers(self, count: int) -> range:
        """The numbers of the `count` lines of a block that was taken and read whole."""
        self._number += count
        return range(self._number - count, self._number)

    @property
    def next_number(self) -> int:
        return self.waiting[0][0] if self.waiting else self._number

    def put_back(self, lines: Sequence[tuple[int, str]]) -> None:
        self.waiting.extendleft(reversed(lines))
