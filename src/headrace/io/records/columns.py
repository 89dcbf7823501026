"""Take rows of any kind apart into named cells, for sinks that have columns."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from typing_extensions import is_typeddict

from headrace.io.errors import DataError, excerpt
from headrace.io.records.models import is_pydantic, written_names
from headrace.io.records.render import as_mapping, field_names

Columns: TypeAlias = Sequence[str] | type


class UnparsedColumn(Collection[Any]):
    """A column whose values are written as `texts`, and are made only if someone looks at them.

    Empty text stands for None.
    """

    def __init__(self, texts: Sequence[str], parse: Callable[[str], Any]) -> None:
        self.texts, self.parse = texts, parse

    def __iter__(self) -> Iterator[Any]:
        parse = self.parse
        if all(self.texts):
            return map(parse, self.texts)
        return iter([parse(text) if text else None for text in self.texts])

    def __len__(self) -> int:
        return len(self.texts)

    def __getitem__(self, n: int) -> Any:
        return self.parse(self.texts[n]) if self.texts[n] else None

    def __contains__(self, value: object) -> bool:
        return value in iter(self)


def column_names(columns: Columns) -> tuple[str, ...]:
    """The names that a `columns` argument stands for."""
    names: tuple[str, ...] | None
    if isinstance(columns, type) and is_pydantic(columns):
        names = written_names(columns)
    elif isinstance(columns, type):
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


def fixed_columns(
    columns: Sequence[Any] | None, first: Sequence[object], place: object
) -> tuple[Sequence[Any], Callable[[Any], tuple[Sequence[Any], Sequence[Any]]]]:
    """For a sink with a header: the `columns` or else the first row's, and how to get them."""
    try:
        names = columns or (names_of(first[0]) if first else ())
    except ValueError as error:
        raise DataError(f"{place}, row 1", str(error)) from None
    return names, lambda row: (names, cells_of(row, names, selected=columns is not None))


def listed(names: Sequence[object]) -> str:
    return ", ".join(map(excerpt, names[:20])) + (", ..." if len(names) > 20 else "") or "nothing"
