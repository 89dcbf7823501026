"""Three slow sources: in turn, at once, flattened, mixed, and feeding two sinks.

Prints:
    ((12, 'rye'), True)
    ((12, 'rye'), True)
    (12, 'rye', True)
    ((12, 'rye'), True)
    ['12 sacks of rye, milled'] ['12 sacks of rye, milled']
"""

import time
from typing import TypeVar

from headrace import Extract, Load, spread

T = TypeVar("T")


def slow_source(answer: T) -> Extract[object, T]:
    def ask() -> T:
        time.sleep(0.1)
        return answer

    return Extract(ask)


def label(sacks: int, grain: str, milled: bool) -> str:
    return f"{sacks} sacks of {grain}, {'milled' if milled else 'whole'}"


sacks, grain, milled = slow_source(12), slow_source("rye"), slow_source(True)

print((sacks & grain & milled).run())  # 0.3 s
print((sacks | grain | milled).run())  # 0.1 s
print((sacks | grain | milled).zip().run())
print(((sacks | grain) & milled).run())  # 0.2 s

board: list[str] = []
ledger: list[str] = []
((sacks | grain | milled).zip() >> spread(label) >> (Load(board.append) | ledger.append)).run()
print(board, ledger)
