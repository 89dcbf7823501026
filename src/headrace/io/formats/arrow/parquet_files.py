"""The rows of one Parquet file, a batch at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from datetime import timedelta
from functools import partial
from itertools import groupby, repeat
from struct import unpack
from typing import IO, Any

import pyarrow as pa
from pyarrow import compute
from pyarrow.parquet import ParquetFile

from headrace.extend import Reading
from headrace.io.errors import DataError, translated
from headrace.io.formats.arrow.reading import BATCH_ROWS, ArrowRows
from headrace.io.records.tabular import Rows

_BATCH_BYTES = 4 * 2**20
_OPTIONS = {
    "pre_buffer": False,  # With these two, memory does not grow with the file.
    "buffer_size": 2**16,
    "page_checksum_verification": True,
}


def read_file(
    content: IO[bytes], place: str, partition: Mapping[str, Any], rows: Rows, reading: Reading
) -> Iterator[Any]:
    """`partition` gives the type and the value of each column that the file's path holds."""
    with translated(partial(damage, place)):
        file = _opened(content, "us")  # INT96 in nanoseconds would end in the year 2262.
        schema = file.schema_arrow
    # A rejected row keeps all of its columns, and a misfit header is shown whole.
    needed = list(filter(rows.needs, schema.names))
    is_whole = reading.keeps_rejects or not rows.schema or len(needed) < len(rows.schema.fields)
    columns = None if is_whole or needed == schema.names else needed
    batches = _batches(content, file, columns, place)
    if any(leaf.physical_type == "INT96" for leaf in file.schema):
        fine = _batches(content, _opened(content, "ns"), columns, place)
        batches = _with_nanoseconds(batches, fine)
    if columns is not None:
        schema = pa.schema(map(schema.field, columns), schema.metadata)
    found = ArrowRows(schema, batches).with_pandas_index(file.metadata.num_rows)
    for name, (kind, value) in partition.items():
        if name not in schema.names:
            field = pa.field(name, pa.int64() if kind is int else pa.string())
            found = found.with_column(len(found.schema), field, repeat(value))
    return found.read(rows, place, reading, _intervals(file))


def _opened(content: IO[bytes], int96_unit: str) -> Any:
    return ParquetFile(content, coerce_int96_timestamp_unit=int96_unit, **_OPTIONS)


def _batches(content: IO[bytes], file: Any, columns: list[str] | None, place: str) -> Iterator[Any]:
    with translated(partial(damage, place)):
        for number in range(file.num_row_groups):
            group = file.metadata.row_group(number)
            per_row = group.total_byte_size // max(1, group.num_rows)
            per_row += _longest_repeated(content, file.metadata, number, columns)
            size = max(1, min(BATCH_ROWS, _BATCH_BYTES // max(1, per_row)))
            for batch in file.iter_batches(size, [number], columns, use_threads=False):
                yield batch if columns is None else batch.select(columns)


def _longest_repeated(content: IO[bytes], metadata: Any, number: int, wanted: Any) -> int:
    """The bytes that a row may take from dictionaries, which a group's size counts only once."""
    group = metadata.row_group(number)
    names = [
        chunk.path_in_schema
        for chunk in map(group.column, range(group.num_columns))
        if chunk.physical_type == "BYTE_ARRAY" and chunk.has_dictionary_page
        if chunk.total_uncompressed_size > 2**15 and "." not in chunk.path_in_schema
        if wanted is None or chunk.path_in_schema in wanted
    ]
    if not names:
        return 0
    file = ParquetFile(content, metadata=metadata, read_dictionary=names, **_OPTIONS)
    first_row = next(file.iter_batches(1, [number], names, use_threads=False))
    texts = (each.dictionary for each in first_row.columns if pa.types.is_dictionary(each.type))
    return sum(compute.max(compute.binary_length(each)).as_py() or 0 for each in texts)


def _with_nanoseconds(coarse: Iterator[Any], fine: Iterator[Any]) -> Iterator[Any]:
    """Take each row from the second reading if the first has cut a time, to make it a bad one."""
    for batch, other in zip(coarse, fine, strict=True):
        is_cut = pa.array([False] * len(batch))
        for us, ns in zip(batch.columns, other.columns, strict=True):
            if pa.types.is_timestamp(us.type) and us.type != ns.type:
                # Past the year 2262 both sides overflow alike.
                whole = compute.multiply(us.cast(pa.int64()), 1000)
                differs = compute.not_equal(whole, ns.cast(pa.int64())).fill_null(False)
                is_cut = compute.or_(is_cut, differs)
        start = 0
        for was_cut, run in groupby(is_cut.to_pylist()):
            yield (other if was_cut else batch).slice(start, count := len(list(run)))
            start += count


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


def damage(place: str, error: Exception) -> Exception | None:
    is_theirs = isinstance(error, pa.ArrowException | UnicodeError) or (
        type(error) is OSError and error.errno is None
    )
    if not is_theirs or isinstance(error, MemoryError):
        return None
    return DataError(place, f"this is not a Parquet file, or it is damaged or cut short ({error})")
