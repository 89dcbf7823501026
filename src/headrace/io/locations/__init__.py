"""Where bytes come from and go to. A new store is one module, and one line in `_STORES`."""

import os
import re
from collections.abc import Callable, Sequence
from typing import Protocol, TypeAlias

from headrace.io.locations.base import Location
from headrace.io.locations.http import Url
from headrace.io.locations.inbox import is_inbox
from headrace.io.locations.local import LocalFile
from headrace.io.locations.open_file import OpenFile
from headrace.io.locations.other_stores import StoreFile
from headrace.io.locations.s3 import S3Object
from headrace.io.locations.several import Several

__all__ = ["Glob", "Location", "Sources", "Url", "Where", "exists", "list_files", "locate"]


class _Readable(Protocol):
    def read(self, size: int, /) -> object: ...


Where: TypeAlias = str | os.PathLike[str] | Location | _Readable
Sources: TypeAlias = Where | Sequence[Where]

_STORES: dict[str, Callable[[str], Location]] = {
    "file": LocalFile.at_url,
    "http": Url,
    "https": Url,
    "s3": S3Object,
}


class Glob(Location):
    """A location that lets one source read all the files that match a pattern.

    >>> from headrace.io import read_lines, write_lines
    >>> _ = write_lines("in/a.txt").run(["tea"]), write_lines("in/B.TXT").run(["rye"])
    >>> (read_lines(Glob("in/*.txt")) >> list).run()
    ['rye', 'tea']

    The files are found afresh on every run and read in order of name. No match is an error,
    unless it or its reader has `allow_empty=True`, and its folder is there.
    Patterns are those of `list_files`, except that a suffix matches in any letter case.
    """

    def __init__(self, pattern: str | os.PathLike[str], *, allow_empty: bool = False) -> None:
        self._given, self._allows_empty = pattern, allow_empty
        self._pattern = locate(_with_any_case_of_suffix(pattern))
        self._shown = str(locate(pattern))
        if type(self._pattern).matches is Location.matches:
            self._pattern.matches()  # which says why not

    def __str__(self) -> str:
        return self._shown

    def files(self) -> list[Location]:
        # Office keeps a ~$ file beside each one that someone has open.
        names = {n for n in self._pattern.matches() if not os.path.basename(n).startswith("~$")}
        if not names and not (self._allows_empty and self._pattern.has_its_folder()):
            raise FileNotFoundError(f"no file matches {self._shown}")
        return list(map(locate, sorted(names)))

    def exists(self) -> bool:
        try:
            return bool(self.files())
        except FileNotFoundError:
            return False


def _with_any_case_of_suffix(pattern: str | os.PathLike[str]) -> str:
    """So that `*.csv` does not pass over a vendor's ORDERS.CSV."""
    if not re.search(r"[*?[][^/]*$", text := os.fspath(pattern)):
        return text
    return re.sub(
        r"(\.[A-Za-z0-9]+)+$",
        lambda suffix: "".join(f"[{c}{c.swapcase()}]" if c.isalpha() else c for c in suffix[0]),
        text,
    )


def locate(where: Sources, *, allow_empty: bool = False) -> Location:
    """The location that a path, a URL, an open file or a list of them names. Touches nothing."""
    if isinstance(where, Glob) and allow_empty:
        return Glob(where._given, allow_empty=True)
    if isinstance(where, Location):
        return where
    if isinstance(where, list | tuple):
        return Several([locate(each, allow_empty=allow_empty) for each in where])
    if not isinstance(where, str | os.PathLike):
        if hasattr(where, "read") or hasattr(where, "write"):
            return OpenFile(where)
        raise TypeError(
            f"a location is a path or a URL, not {type(where).__name__}; a list of them, a Glob "
            "or an open file such as io.BytesIO(data) will do too"
        )
    text = os.fspath(where)
    if not text:
        raise ValueError("a location cannot be empty")
    if re.match(r"(https?|s3):/(?!/)", text, re.IGNORECASE):
        raise ValueError("a URL needs two slashes: pass it as a string, since Path drops one")
    if not (url := re.match(r"\s*([a-z][a-z\d+.-]+)://", text, re.IGNORECASE)):
        return LocalFile(text)
    return _STORES.get(url[1].lower(), StoreFile)(text)


def exists(location: Where) -> bool:
    """Tell whether there is a file at a path or URL.

    >>> exists("missing.csv")
    False

    If the store cannot say, being down or refusing the credentials, that is an error.
    """
    return locate(location).exists()


def list_files(pattern: str | os.PathLike[str]) -> list[str]:
    """The files that match a pattern, sorted. No match is an error.

    >>> from pathlib import Path
    >>> for name in ("b.csv", "a.csv", "notes.txt"):
    ...     Path(name).touch()
    >>> list_files("*.csv")
    ['a.csv', 'b.csv']

    `*`, `?` and `[a-z]` match within one name, and `**` matches any number of folders.
    A name that starts with a dot matches only where the pattern has that dot.
    As the source of `read_new`, a folder that is there may be empty.
    """
    location = locate(pattern)
    if (found := sorted(set(location.matches()))) or (is_inbox.get() and location.has_its_folder()):
        return found
    raise FileNotFoundError(f"no file matches {location}")
