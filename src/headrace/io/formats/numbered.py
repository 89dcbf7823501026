"""A text's lines with their numbers, for a reader that takes whole blocks where it can."""

import io
from collections import deque
from collections.abc import Iterator, Sequence


class NumberedLines:
    """Iterating takes one line at a time. While none is `waiting`, a block may be taken whole."""

    def __init__(self, blocks: Iterator[str]) -> None:
        self.blocks = blocks
        self.waiting: deque[tuple[int, str]] = deque()  # the rest of a block that was begun
        self._number = 1  # of the next block's first line

    def __iter__(self) -> Iterator[tuple[int, str]]:
        while self.waiting or self.begin(next(self.blocks, "")):
            yield self.waiting.popleft()

    def take(self, length: int) -> str:
        """The next block, made to be at least `length` long if the text goes on so far."""
        pieces = []
        while length > 0 and (piece := next(self.blocks, "")):
            pieces.append(piece)
            length -= len(piece)
        return "".join(pieces)

    def begin(self, block: str) -> bool:
        """Queue the lines of a block that was taken, and tell whether it has any."""
        self.waiting.extend(enumerate(io.StringIO(block, newline=""), self._number))
        self._number += len(self.waiting)
        return bool(block)

    def numbers(self, count: int) -> range:
        """The numbers of the `count` lines of a block that was taken and read whole."""
        self._number += count
        return range(self._number - count, self._number)

    def put_back(self, lines: Sequence[tuple[int, str]]) -> None:
        self.waiting.extendleft(reversed(lines))
