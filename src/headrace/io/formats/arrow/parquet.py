"""Parquet, read and written a batch at a time."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import nullcontext
from datetime import timedelta
from functools import partial
from io import BytesIO
from struct import unpack
from typing import IO, TYPE_CHECKING, Any, TypeVar, Unpack, overload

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
from headrace.io.formats.options import FileOptions
from headrace.io.locations import Location, Sources, Where, locate
from headrace.io.output import (
    LateDraft,
    Written,
    check_takes_bytes,
    file_sink,
)
from headrace.io.records.columns import Columns, column_names
from headrace.io.records.tabular import Rows
from headrace.io.replacing import refuse_emptying_file, refuse_unrelated
from headrace.io.temp_storage import StoredBatches
from headrace.io.unpack import Members

if TYPE_CHECKING:
    from headrace.io.formats.arrow.types import Kind

T = TypeVar("T")

_BATCH_BYTES, _GROUP_BYTES = 4 * 2**20, 16 * 2**20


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
def read_parquet(
    location: Sources,
    into: type | None = None,
    *,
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
    one. If the location is a zip, `members` picks files from it and `password` opens it.
    """
    require("pyarrow", "parquet")
    found, rows = locate(location), Rows.of(into, file_column)
    return source(
        partial(_read, BinaryInput(found, Members(members, (".parquet",)), password), rows),
        name="read_parquet",
        place=str(found),
        rejects=rejects,
        max_rejects=max_rejects,
        allow_empty=allow_empty,
    )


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


def _read(origin: BinaryInput, rows: Rows, reading: Reading) -> Generator[Any, None, None]:
    from pyarrow.parquet import ParquetFile

    from headrace.io.formats.arrow.reading import rows_of, with_index

    with origin.open(reading) as files:
        for place, content in files:
            with translated(partial(_damage, place)):
                file = ParquetFile(
                    content,
                    pre_buffer=False,  # With these two, memory does not grow with the file.
                    buffer_size=2**16,
                    page_checksum_verification=True,
                    coerce_int96_timestamp_unit="us",  # Nanoseconds end in the year 2262.
                )
                names = file.schema_arrow.names
            # A rejected row keeps all of its columns, and a misfit header is shown whole.
            needed = list(filter(rows.needs, names))
            if reading.keeps_rejects or not rows.schema or len(needed) < len(rows.schema.fields):
                needed = names
            batches = _batches(file, None if needed == names else needed, place)
            table = with_index(file.schema_arrow, file.metadata.num_rows, needed, batches)
            yield from rows_of(*table, rows, place, reading, _intervals(file))


def _batches(file: Any, columns: list[str] | None, place: str) -> Iterator[Any]:
    from headrace.io.formats.arrow.reading import BATCH_ROWS

    with translated(partial(_damage, place)):
        for number in range(file.num_row_groups):
            group = file.metadata.row_group(number)
            fitting = group.num_rows * _BATCH_BYTES // max(1, group.total_byte_size)
            size = max(1, min(BATCH_ROWS, fitting))
            for batch in file.iter_batches(size, [number], columns, use_threads=False):
                yield batch if columns is None else batch.select(columns)


def _intervals(file: Any) -> dict[str, Callable[[Any], list[Any]]]:
    """How to read each column that holds Parquet's INTERVAL, which Arrow takes for bytes."""
    paths = [leaf.path for leaf in file.schema if leaf.converted_type == "INTERVAL"]
    return {
        name: _durations
        for path in paths
        for name in file.schema_arrow.names
        if path == name
        or (path.startswith(f"{name}.") and file.schema_arrow.field(name).type.num_fields)
    }


def _durations(column: Any) -> list[timedelta | None]:
    def duration(value: object) -> timedelta:
        if not isinstance(value, bytes):
            raise ValueError("it has an INTERVAL inside a list, struct or map; export that as text")
        months, days, milliseconds = unpack("<III", value)
        if months:
            raise ValueError("an INTERVAL of months has no fixed length; export it as text")
        return timedelta(days, milliseconds=milliseconds)

    return [None if value is None else duration(value) for value in column.to_pylist()]


def _damage(place: str, error: Exception) -> Exception | None:
    import pyarrow

    is_theirs = isinstance(error, pyarrow.ArrowException | UnicodeError) or (
        type(error) is OSError and error.errno is None
    )
    if not is_theirs or isinstance(error, MemoryError):
        return None
    return DataError(place, f"this is not a Parquet file, or it is damaged or cut short ({error})")


def _write(
    location: Location,
    columns: Columns | None,
    rows: Iterable[object],
    writing: Writing | None = None,
) -> Written:
    from headrace.io.formats.arrow.writing import SchemaInference, schema_of

    inference, stored, draft = (
        SchemaInference(columns, location, writing),
        StoredBatches(location),
        LateDraft(location),
    )
    with discard_on_failure(stored.discard):
        with writing or nullcontext():
            stored.fill(inference.pieces(rows))
        if not inference.count:
            _store(schema_of(inference.kinds()), (), empty := BytesIO())
            refuse_emptying_file(location, empty.getvalue())
        else:
            refuse_unrelated(location, inference.kinds(), partial(_columns_in, location))
        agreed = _agreed(inference.kinds(), takes_more=inference.takes_any_column)

    def prepare(shared: dict[Any, Any]) -> None:
        draft.prepare(partial(_store, schema_of(agreed()), stored), shared)
        stored.discard()

    def discard() -> None:
        stored.discard()
        draft.discard()

    name, appends = str(location), location.appends
    stage(prepare=prepare, publish=draft.publish, discard=discard, name=name, appends=appends)
    return Written(name, inference.count)


def _columns_in(location: Location) -> list[str]:
    from pyarrow.parquet import ParquetFile

    with BinaryInput(location).open() as files, translated(partial(_damage, str(location))):
        file = ParquetFile(next(files)[1])
        return list(file.schema_arrow.names) if file.metadata.num_rows else []


def _agreed(kinds: dict[str, Kind], *, takes_more: bool) -> Callable[[], dict[str, Kind]]:
    """Tell the other sinks of a `split_by` of our columns. The function gives what suits them all.

    DuckDB reads a set of files by the columns of the first. It would round 2.5 to fit its 1, and
    leave out a key that only later files have.
    """
    common: dict[str, Kind | None] = shared_by_split().setdefault(_agreed, {})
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
