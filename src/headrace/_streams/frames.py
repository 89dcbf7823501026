"""A data frame or an Arrow table where rows are expected."""

from __future__ import annotations

from typing import Any


def as_rows(value: Any) -> Any:
    """A frame's rows as dicts, where iterating over it would give its columns. Else `value`."""
    kind = type(value)
    if not (hasattr(kind, "columns") and hasattr(kind, "__arrow_c_stream__")):
        return value
    from headrace.io import from_arrow

    return from_arrow(value, allow_empty=True).run()
