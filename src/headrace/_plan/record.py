"""A base for records that is quick to make, since `using` builds a pipeline for each run."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from headrace._values.frozen import Frozen


class Record(Frozen):
    """Only the type checker holds it frozen: a guard would cost each record a `__dict__`."""

    if not TYPE_CHECKING:
        __setattr__, __delattr__ = object.__setattr__, object.__delattr__

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.__init__ = _first_init  # type: ignore[method-assign, assignment]


def _first_init(record: Record, *values: object, **named: object) -> None:
    """Write the class's `__init__`. Doing that for every class would slow the import."""
    kind = type(record)
    parameters = (f"{name}=kind.{name}" if hasattr(kind, name) else name for name in kind._fields)
    lines = [f"def __init__(self, {', '.join(parameters)}):"]
    lines += [*(f"self.{name} = {name}" for name in kind._fields), "self.__post_init__()"]
    names: dict[str, Any] = {"kind": kind}
    exec("\n    ".join(lines), names)
    kind.__init__ = names["__init__"]  # type: ignore[method-assign]
    kind.__init__(record, *values, **named)
