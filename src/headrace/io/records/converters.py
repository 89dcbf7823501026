"""A user's own function for the cells of a column."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from headrace.extend import is_a_rows_fault
from headrace.io.records.values import untyped

Converters: TypeAlias = Mapping[str, Callable[[Any], object]]


class Converted:
    """The kind of a field that has a converter, whatever its declared type."""


def convert(converter: Callable[[Any], object], cell: object) -> object:
    """Call a converter. Its error becomes a `ValueError`, worded to follow the cell's value."""
    try:
        return converter(untyped(cell))
    except Exception as error:
        if not is_a_rows_fault(error):
            raise
        raise ValueError(f"is refused by its converter ({type(error).__name__}: {error})") from None
