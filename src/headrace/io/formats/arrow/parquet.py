"""Parquet, read and written a batch at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from io import BytesIO
from typing import IO, Any, TypeVar, Unpack, overload

from headrace import Extract, Load
from headrace.extend import (
    Reading,
    RejectsSink,
    Writing,
    discard_on_failure,
    require,
    shared_by_split,
    source,
    stage,
)
from headrace.io.binary import BinaryInput
from headrace.io.errors import DataError, translated
from headrace.io.formats.arrow.folders import partitioned_files
from headrace.io.formats.options import FileOptions
from headrace.io.locations import Location, Sources, Where, locate
from headrace.io.option_types import checks_options
from headrace.io.output import LateDraft, Written, check_takes_bytes, file_sink
from headrace.io.records.columns import Columns, column_names
from headrace.io.records.converters import Converters
from headrace.io.records.tabular import Rows
from headrace.io.records.types import ColumnType
from headrace.io.replacing import refuse_emptying_file, refuse_unrelated
from headrace.io.unpack import Members

T = TypeVar("T")

_GROUP_BYTES = 16 * 2**20


class _Options(FileOptions, closed=True):
    pass


@overload
def read_parquet(
    location: Sources, into: None = None, **options: Unpack[_Options]
) -> Extract[object, Iterator[dict[str, Any]]]: ...
@overload
def read_parquet(
    location: Sources, into: type[T], **options: Unpack[_Options]
) -> Extract[object, Iterator[T]]: ...
@checks_options
def read_parquet(
    location: Sources,
    into: type | None = None,
    *,
    rename: Mapping[str, str] | None = None,
    converters: Converters | None = None,
    file_column: str | None = None,
    members: str | None = None,
    password: str | None = None,
    allow_empty: bool = False,
    rejects: RejectsSink | None = None,
    max_rejects: float | None = None,
) -> Extract[object, Iterator[Any]]:
    """Stream a Parquet file's rows as dicts, or as the record class `into`.

    >>> _ = write_parquet("stock.parquet").run([{"item": "Tea", "on_hand": 12}])
    >>> (read_parquet("stock.parquet") >> list).run()
    [{'item': 'Tea', 'on_hand': 12}]

    A value that Python cannot hold as it is, such as a time in nanoseconds, makes its row a bad
    one. A folder is read whole, with the columns that its subfolders name, as `year=2024` does.
    If the location is a zip, `members` picks files from it and `password` opens it.
    """
    require("pyarrow", "parquet")
    found = locate(location, allow_empty=allow_empty)
    rows = Rows.of(into, file_column, rename=rename, converters=converters)
    return source(
        partial(_read, BinaryInput(found, Members(members, (".parquet",)), password), rows),
        name="read_parquet",
        place=str(found),
        rejects=rejects,
        max_rejects=max_rejects,
        allow_empty=allow_empty,
    )


@checks_options
def write_parquet(
    location: Where,
    columns: Columns | None = None,
    *,
    rejects: RejectsSink | None = None,
    max_rejects: float | None = None,
) -> Load[Iterable[object], Written]:
    """Write dicts or records, each column with a type that holds all of its values exactly.

    >>> write_parquet("stock.parquet").run([{"price": 4}, {"price": 2.5, "item": "Rye"}])
    Written(location='stock.parquet', rows=2)

    Every row is seen before a type is picked, so here `price` is a float, and the first row's
    `item` is null. `columns`, a list of names or a record class, selects and orders the columns.
    A column that holds only None gets the type that the class declares.
    """
    require("pyarrow", "parquet")
    check_takes_bytes(found := locate(location), "Parquet")
    if columns is not None:
        column_names(columns)
    return file_sink(partial(_write, found, columns), "write_parquet", found, rejects, max_rejects)


def _read(origin: BinaryInput, rows: Rows, reading: Reading) -> Iterator[Any]:
    from headrace.io.formats.arrow.parquet_files import read_file

    for file, partition in partitioned_files(origin.location, reading):
        with replace(origin, location=file).open(reading) as contents:
            for place, content in contents:
                yield from read_file(content, place, partition, rows, reading)


def _write(
    location: Location,
    columns: Columns | None,
    rows: Iterable[object],
    writing: Writing | None = None,
) -> Written:
    from headrace.io.formats.arrow.writing import SchemaInference, schema_of

    inference, draft = SchemaInference(columns, location, writing), LateDraft(location)
    with discard_on_failure(draft.discard):
        with writing or nullcontext():
            draft.stored.fill(inference.blocks(rows))
        types = inference.types()
        if inference.count:
            refuse_unrelated(location, types, lambda: _old_types(location, if_it_has_rows=True))
        elif not (types or location.is_device or location.appends):
            # A file with no columns would stop DuckDB from reading those beside it.
            if not location.exists():
                return Written(str(location), 0)
            with suppress(DataError):
                types = _old_types(location, if_it_has_rows=False)
        if not inference.count:
            _store(schema_of(types), (), empty := BytesIO())
            refuse_emptying_file(location, empty.getvalue())
        agreed = _agreed(types, takes_more=inference.takes_any_column)

    def prepare(shared: dict[Any, Any]) -> None:
        draft.prepare(partial(_store, schema_of(agreed()), draft.stored), shared)

    name, appends = str(location), location.appends
    stage(prepare=prepare, publish=draft.publish, discard=draft.discard, name=name, appends=appends)
    return Written(name, inference.count)


def _old_types(location: Location, *, if_it_has_rows: bool) -> dict[str, ColumnType]:
    from pyarrow.parquet import ParquetFile

    from headrace.io.formats.arrow.parquet_files import damage
    from headrace.io.formats.arrow.types import from_arrow_type

    with BinaryInput(location).open() as files, translated(partial(damage, str(location))):
        file = ParquetFile(next(files)[1])
        fields = () if if_it_has_rows and not file.metadata.num_rows else file.schema_arrow
        return {field.name: from_arrow_type(field.type) for field in fields}


def _agreed(
    kinds: dict[str, ColumnType], *, takes_more: bool
) -> Callable[[], dict[str, ColumnType]]:
    """Tell the other sinks of a `split_by` of our columns. The function gives what suits them all.

    DuckDB reads a set of files by the columns of the first. It would round 2.5 to fit its 1, and
    leave out a key that only later files have.
    """
    common: dict[str, ColumnType | None] = shared_by_split().setdefault(_agreed, {})
    for name, kind in kinds.items():
        if (others := common.setdefault(name, kind)) is not None:
            try:
                common[name] = others.with_(kind)
            except ValueError:  # so the name means different things, and each file has its own
                common[name] = None
    names = shared_by_split().setdefault((_agreed, "names"), {}) if takes_more else {}
    names.update(dict.fromkeys(kinds))
    return lambda: {name: kind for name in names if (kind := common[name] or kinds.get(name))}


def _store(schema: Any, pieces: Iterable[Any], file: IO[bytes]) -> None:
    from pyarrow import Table
    from pyarrow.parquet import ParquetWriter

    from headrace.io.formats.arrow.writing import as_batch

    with ParquetWriter(file, schema, write_page_checksum=True) as writer:
        group, size = [], 0
        for piece in pieces:
            group.append(batch := as_batch(piece, schema))
            # Each array has a cost of its own, which tells where batches are short.
            if (size := size + batch.nbytes + 512 * len(schema)) >= _GROUP_BYTES:
                writer.write_table(Table.from_batches(group))
                group, size = [], 0
        if group:
            writer.write_table(Table.from_batches(group))
