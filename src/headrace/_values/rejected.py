"""What a rejects sink receives."""

from typing import Any, NamedTuple


class Rejected(NamedTuple):
    """A row that `step` set aside, with its zero-based position and every reason."""

    item: Any
    position: int
    step: str
    errors: tuple[Any, ...]
