"""What a rejects sink receives."""

from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

if TYPE_CHECKING:
    import typing_extensions

    Item = typing_extensions.TypeVar("Item", covariant=True, default=Any)
else:
    Item = TypeVar("Item", covariant=True)


class Rejected(NamedTuple, Generic[Item]):
    """A row that `step` set aside, with its zero-based position and every reason."""

    item: Item
    position: int
    step: str
    errors: tuple[Any, ...]
