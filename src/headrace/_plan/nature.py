"""What a value's class says about how often it can be used."""

from collections.abc import Coroutine
from typing import Literal

Nature = Literal["plain", "tuple", "iterator", "coroutine"]


class _Natures(dict[type, Nature]):
    def __missing__(self, kind: type) -> Nature:
        if len(self) > 2048:  # Classes can be made without end, as mocks are.
            self.clear()
        found: Nature = "tuple" if kind is tuple else "plain"
        if issubclass(kind, Coroutine):
            found = "coroutine"
        elif hasattr(kind, "__next__") or hasattr(kind, "__anext__"):
            # A MagicMock has every special method, whatever it stands for.
            found = "plain" if kind.__module__ == "unittest.mock" else "iterator"
        self[kind] = found
        return found


nature = _Natures().__getitem__
