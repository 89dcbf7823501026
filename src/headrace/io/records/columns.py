"""Take rows of any kind apart into named cells, for sinks that have columns."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from operator import attrgetter, itemgetter
from typing import Any, TypeAlias

from typing_extensions import is_typeddict

from headrace import Rejected
from headrace.extend import Block
from headrace.io.errors import excerpt
from headrace.io.records.models import is_pydantic, written_names
from headrace.io.records.render import as_mapping, field_names

Columns: TypeAlias = Sequence[str] | type
Getter: TypeAlias = Callable[[Any], Sequence[Any]]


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


def cell_getter(names: Sequence[Any], *, selected: bool) -> Getter:
    """`cells_of` for row after row, which is quicker while they are of one type."""
    usual: type | None = None
    get: Getter | None = None

    def cells(row: Any) -> Sequence[Any]:
        nonlocal usual, get
        if type(row) is not usual:
            usual, get = type(row), quick_getter(row, names)
        if get and (usual is not dict or selected or len(row) == len(names)):
            try:
                return get(row)
            except KeyError:
                pass
        return cells_of(row, names, selected=selected)

    return cells


def columns_of(
    block: Block, names: Sequence[Any], *, selected: bool
) -> Sequence[Collection[Any]] | None:
    """A block's named columns; None if it lacks one, or has others that were not `selected` out."""
    if block.names == tuple(names):
        return block.columns
    columns = dict(zip(block.names, block.columns, strict=True))
    if columns.keys() >= set(names) and (selected or len(columns) == len(names)):
        return [columns[name] for name in names]
    return None


def listed(names: Sequence[object]) -> str:
    return ", ".join(map(excerpt, names[:20])) + (", ..." if len(names) > 20 else "") or "nothing"
