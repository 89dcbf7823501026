"""`{batch}` in a file's name: each run of `read_new` writes a new file, and a rerun the same."""

from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from functools import partial
from hashlib import sha256
from typing import Any, TypeVar

from headrace import WiringError
from headrace.extend import Bookmark, bookmarks, check_bookmarks
from headrace.io.locations import Location, locate

T = TypeVar("T")

_MARK = "{batch}"


def write_numbered(write: Callable[..., T], location: Location, *arguments: object) -> T:
    """Call the function of a sink for `location`, with the batch's number in its name."""
    if location.is_device:
        return write(*arguments)
    if _MARK not in str(location):
        check_bookmarks(partial(_refuse_replacing, location))
        return write(*arguments)
    if not (begun := [each for each in bookmarks() if hasattr(each, "number")]):
        raise WiringError(
            f"{location} has {_MARK} in its name, but no read_new has begun that could number it. "
            "Put one before this sink, in the same .atomic(), or give the file another name."
        )
    first: Any = begun[0]
    check_bookmarks(partial(_refuse_other_number, location, first))
    numbered = _numbered(location, first.number)
    first.outputs.add(output := sha256(ascii(location.identity).encode()).hexdigest()[:16])
    # A file that is there should be that of a run which died before its position moved.
    with suppress(PermissionError):
        if numbered.exists():
            if other := first.position.other_writer(output, first.number):
                raise _taken(numbered, first, f"the position {other!r}")
            if _numbered(location, first.number + 1).exists():
                raise _taken(numbered, first, "a load that has got further")
    # Each format keeps the location in its own way, and a copy finds it wherever it is.
    return deepcopy(write, {id(location): numbered})(*arguments)


def _numbered(location: Location, batch: int) -> Location:
    return locate(str(location).replace(_MARK, f"{batch:06}"))


def _taken(file: Location, bookmark: Bookmark[Any], writer: str) -> FileExistsError:
    return FileExistsError(
        f"{file} holds the rows of {writer}, and {bookmark.name} would replace them. Give these "
        "files another name, or move the old ones away."
    )


def _refuse_replacing(location: Location, bookmark: Bookmark[Any]) -> None:
    raise WiringError(
        f"each run would replace {location} with only the rows that are new since "
        f"{bookmark.name}. Put {_MARK} in its name or, if it holds other rows, write it outside "
        "this .atomic()."
    )


def _refuse_other_number(location: Location, first: Any, other: Bookmark[Any]) -> None:
    if (getattr(other, "number", None), other.transaction) != (first.number, first.transaction):
        raise WiringError(
            f"{_MARK} in {location} could be the number of {first.name} or of {other.name}, which "
            "do not move in step. Give each read_new an .atomic() of its own."
        )
