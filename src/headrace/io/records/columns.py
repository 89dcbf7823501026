"""Take rows of any kind apart into named cells, for sinks that have columns."""

from collections.abc import Callable, Mapping, Sequence
from operator import attrgetter, itemgetter
from typing import Any, TypeAlias

from typing_extensions import is_typeddict

from headrace import Rejected
from headrace.io.errors import excerpt
from headrace.io.records.render import as_mapping, field_names

Columns: TypeAlias = Sequence[str] | type
Getter: TypeAlias = Callable[[Any], Sequence[Any]]


def column_names(columns: Columns) -> tuple[str, ...]:
    """The names that a `columns` argument stands for."""
    if isinstance(columns, type):
        names = tuple(columns.__annotations__) if is_typeddict(columns) else field_names(columns)
    else:
        names = None if isinstance(columns, str) else tuple(columns)
    if not names or not all(isinstance(name, str) for name in names):
        raise TypeError(f"columns must be a list of names or a record class, not {columns!r}")
    if len(set(names)) < len(names):
        raise ValueError(f"columns holds a name twice: {names}")
    return names


def names_of(row: object) -> tuple[Any, ...]:
    if not (fields := as_mapping(row)):
        raise ValueError(
            f"expected a dict or a record with at least one field, not {excerpt(row)}; "
            "to write lists or tuples, name their columns="
        )
    return tuple(fields)


def quick_getter(row: object, names: Sequence[Any]) -> Getter | None:
    """A function that gives the named cells of any row of this one's type, if there is one.

    For a dict it raises KeyError if a name is missing, and does not notice further keys.
    """
    if type(row) is dict:
        get: Getter = itemgetter(*names)
    elif type(row) is not Rejected and set(names) <= set(field_names(type(row)) or ()):
        get = attrgetter(*names)
    else:
        return None
    return get if len(names) > 1 else lambda row: (get(row),)


def cells_of(row: object, names: Sequence[Any], *, selected: bool) -> Sequence[Any]:
    """The named cells of any row. Unless the user `selected` them, none may be left over."""
    fields = as_mapping(row)
    if fields is None:
        if not selected or not isinstance(row, list | tuple):
            raise ValueError(f"expected a dict or a record, not {excerpt(row)}")
        if len(row) != len(names):
            raise ValueError(f"the row has {len(row)} values, but there are {len(names)} columns")
        return row
    known = () if selected else set(names)
    if not selected and (extra := [name for name in fields if name not in known]):
        raise ValueError(
            f"there is no column for {listed(extra)}, as the first row has only {listed(names)}; "
            "name the columns= to write"
        )
    # A dict may leave out a key. A record that lacks a field shows a mistake in `columns`.
    missing = [name for name in names if name not in fields]
    if selected and missing and (len(missing) == len(names) or not isinstance(row, Mapping)):
        raise ValueError(f"columns names {listed(missing)}, but the row has {listed(list(fields))}")
    return [fields.get(name) for name in names]


def listed(names: Sequence[object]) -> str:
    return ", ".join(map(excerpt, names[:20])) + (", ..." if len(names) > 20 else "") or "nothing"
