"""Batches put aside on disk, for a sink that must see all of its rows before it can write one."""

import os
import pickle
import tempfile
from collections.abc import Generator, Iterable
from pathlib import Path
from typing import Any

from headrace.extend import check_cancelled
from headrace.io.errors import naming, temporary_file_for


class Spooled:
    """It holds no file open between calls, since a scope may have thousands of these."""

    def __init__(self, place: object) -> None:
        self._name = temporary_file_for(place)
        with naming(self._name):
            descriptor, path = tempfile.mkstemp(prefix="headrace-")
        os.close(descriptor)
        self._path = Path(path)

    def fill(self, batches: Iterable[object]) -> None:
        with self._path.open("r+b") as file:
            for batch in batches:
                with naming(self._name):
                    pickle.dump(batch, file, pickle.HIGHEST_PROTOCOL)
                    file.flush()

    def __iter__(self) -> Generator[Any, None, None]:
        with self._path.open("rb") as file:
            while file.peek(1):
                check_cancelled()
                yield pickle.load(file)

    def discard(self) -> None:
        self._path.unlink(missing_ok=True)
