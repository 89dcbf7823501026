"""Arrow's batches as rows, with no value changed on the way."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, TypeAlias, get_args

import pyarrow as pa
from pyarrow.compute import binary_join_element_wise

from headrace.extend import Reading
from headrace.io.errors import DataError
from headrace.io.formats.arrow.types import from_arrow_type
from headrace.io.formats.header import repeated
from headrace.io.records.build import Batch, UniformColumn
from headrace.io.records.columns import listed
from headrace.io.records.tabular import BadCell, ColumnWithErrors, Rows
from headrace.io.records.types import ColumnType, declared

BATCH_ROWS = 2048
_UNNAMED_INDEX = "__index_level_0__"

Convert: TypeAlias = Callable[[Any], list[Any]]  # from an array; a ValueError makes a bad cell


class ArrowRows(NamedTuple):
    schema: Any
    batches: Iterable[Any]

    def with_column(self, at: int, field: Any, values: Iterator[Any]) -> ArrowRows:
        batches = (
            batch.add_column(at, field, pa.array(islice(values, len(batch)), field.type))
            for batch in self.batches
        )
        return ArrowRows(self.schema.insert(at, field), batches)

    def with_pandas_index(self, count: int) -> ArrowRows:
        """Keep an index that has a name, or that holds more than row numbers."""
        found, names = self, self.schema.names
        with suppress(LookupError, TypeError, ValueError):
            (index,) = self.schema.pandas_metadata["index_columns"]
            if index == _UNNAMED_INDEX and pa.types.is_integer(self.schema.field(index).type):
                at = names.index(index)
                return ArrowRows(
                    self.schema.remove(at), (b.remove_column(at) for b in self.batches)
                )
            # One that counts in even steps is saved only as a note. That outlives a filter, and
            # then no longer says which row is which.
            name, values = index["name"], range(index["start"], index["stop"], index["step"])
            if name is not None and str(name) not in names and len(values) == count:
                found = self.with_column(0, pa.field(str(name), pa.int64()), iter(values))
        return found

    def read(
        self, rows: Rows, place: str, reading: Reading, special: Mapping[str, Convert] = {}
    ) -> Iterator[Any]:
        """`special` is for the columns whose Arrow type does not tell what they hold."""
        if twice := repeated(names := self.schema.names):
            raise DataError(place, f"there is more than one column named {listed(twice)}")
        if not names:
            return iter(())
        for field in self.schema:
            if _is_period(field) and rows.needs(field.name):
                problem = "holds pandas' periods; make them text, or use .dt.to_timestamp()"
                raise DataError(place, f"column {field.name!r} {problem}")
        types = [from_arrow_type(field.type) for field in self.schema]
        converters = [special.get(name) or _converter(rows, name) for name in names]
        numbered = _numbered(names, converters, self.batches)
        return rows.of_table(
            names, numbered, place, lambda n: f"{place}, row {n}", reading, types=types
        )


def _is_period(field: Any) -> bool:
    """Whether it holds pandas' periods. Until pandas is imported, only its metadata says so."""
    noted = (field.metadata or {}).get(b"ARROW:extension:name", b"").decode()
    return str(getattr(field.type, "extension_name", noted)) == "pandas.period"


def _numbered(
    names: Sequence[str], converters: Sequence[Convert], batches: Iterable[Any]
) -> Iterator[Batch]:
    first = 1
    for whole in batches:
        for start in range(0, len(whole), BATCH_ROWS):
            batch = whole.slice(start, BATCH_ROWS)
            yield (
                range(first, first + len(batch)),
                list(map(_cells, names, converters, batch.columns)),
            )
            first += len(batch)


def _cells(name: str, convert: Convert, column: Any) -> list[Any]:
    try:
        return convert(column)
    except (ValueError, OverflowError, KeyError) as error:
        if len(column) > 1:
            half = len(column) // 2
            return ColumnWithErrors(
                _cells(name, convert, column[:half]) + _cells(name, convert, column[half:])
            )
        is_too_fine = "would lose data" in str(error)
        why = "has a finer fraction of a second than Python keeps" if is_too_fine else error
        text = column.cast(pa.string())[0].as_py() if pa.types.is_temporal(column.type) else None
        problem = f"column {name!r}: {text or 'the value'} cannot be read: {why}"
        return ColumnWithErrors([BadCell(text, problem)])


def _converter(rows: Rows, name: str) -> Convert:
    field = rows.field_for(name)
    hints = (field.kind, *get_args(field.kind)) if field else ()
    convert = _for_decimals if any(_has_decimals(declared(hint)) for hint in hints) else _values
    return partial(_marked, convert) if field else convert


def _marked(convert: Convert, column: Any) -> list[Any]:
    """The values, marked if all have one class, so that a record's field need not check each."""
    kind, is_a = column.type, pa.types
    kind = kind.value_type if is_a.is_dictionary(kind) else kind
    is_plain = is_a.is_primitive(kind) or is_a.is_string(kind) or is_a.is_decimal(kind)
    values = convert(column)
    return UniformColumn(values, has_gaps=column.null_count > 0) if is_plain else values


def _has_decimals(kind: ColumnType) -> bool:
    return kind.of is Decimal or any(map(_has_decimals, kind.inner.values()))


def _for_decimals(column: Any) -> list[Any]:
    """The float32 0.1 is the float 0.10000000149011612, unless it goes by way of its own text."""
    as_text, as_float = (
        _replaced(column.type, lambda kind, new=new: new if kind == pa.float32() else kind)
        for new in (pa.string(), pa.float64())
    )
    return _values(column if as_text == column.type else column.cast(as_text).cast(as_float))


def _values(column: Any) -> list[Any]:
    if pa.types.is_dictionary(column.type):
        # Rows share each value, of which a small file may hold a large one for every row.
        used = column.indices.unique().drop_null()
        texts = column.dictionary
        texts = texts.cast(pa.large_string()) if pa.types.is_string_view(texts.type) else texts
        known = dict(zip(used.to_pylist(), _values(texts.take(used)), strict=True))
        return list(map(known.get, column.indices.to_pylist()))
    # Nanoseconds would come as pandas' type, if it is there. The cast checks that none is lost.
    if (kind := _replaced(column.type, _in_microseconds)) != column.type:
        column = column.cast(kind)
    if pa.types.is_decimal(kind):
        return _through_text(column, Decimal)
    if pa.types.is_date32(kind):
        return _through_text(column, date.fromisoformat)
    if pa.types.is_timestamp(kind):
        if kind.tz is None:
            return _through_text(column, datetime.fromisoformat)
        in_utc = column.cast(pa.timestamp(kind.unit)).cast(pa.string())
        moments = _through_text(binary_join_element_wise(in_utc, "Z", ""), datetime.fromisoformat)
        if kind.tz == "UTC":
            return moments
        zone = pa.lib.string_to_tzinfo(kind.tz)
        return [moment and moment.astimezone(zone) for moment in moments]
    if pa.types.is_nested(kind):
        return column.to_pylist(maps_as_pydicts="strict")  # type: ignore[no-any-return]
    return column.to_pylist()  # type: ignore[no-any-return]


def _through_text(column: Any, parse: Callable[[str], Any]) -> list[Any]:
    """Several times quicker than Arrow's own conversion of these types."""
    texts = column.cast(pa.string()).to_pylist()
    if column.null_count:
        return [None if text is None else parse(text) for text in texts]
    return list(map(parse, texts))


def _in_microseconds(kind: Any) -> Any:
    if getattr(kind, "unit", None) != "ns":
        return kind
    if pa.types.is_timestamp(kind):
        return pa.timestamp("us", kind.tz)
    return pa.time64("us") if pa.types.is_time(kind) else pa.duration("us")


def _replaced(kind: Any, replace: Callable[..., Any]) -> Any:
    """A type with `replace` applied to each plain type in it."""
    if pa.types.is_dictionary(kind):
        plain = _replaced(kind.value_type, replace)
        return kind if plain == kind.value_type else plain
    if not kind.num_fields:
        return replace(kind)
    fields = list(map(kind.field, range(kind.num_fields)))
    changed = [field.with_type(_replaced(field.type, replace)) for field in fields]
    if changed == fields:
        return kind
    if pa.types.is_struct(kind):
        return pa.struct(changed)
    if pa.types.is_map(kind):
        return pa.map_(*changed[0].type)
    return pa.large_list(*changed) if hasattr(kind, "value_field") else kind
