"""Tables in memory, to and from Polars, DuckDB, pandas and whatever else speaks Arrow."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator, Sized
from contextlib import nullcontext
from functools import partial
from typing import Any, Protocol, TypeAlias, TypeVar, Unpack, overload

from headrace import Extract, Load
from headrace.extend import Reading, RejectsSink, Writing, require, sink, source
from headrace.io.formats.options import SourceOptions
from headrace.io.records.columns import Columns, column_names
from headrace.io.records.tabular import Rows

T = TypeVar("T")


class _Table(Protocol):
    def __arrow_c_stream__(self) -> object: ...


_Data: TypeAlias = _Table | Callable[[], _Table]


class _Options(SourceOptions, closed=True):
    pass


@overload
def from_arrow(
    table: _Data, into: None = None, **options: Unpack[_Options]
) -> Extract[object, Iterator[dict[str, Any]]]: ...
@overload
def from_arrow(
    table: _Data, into: type[T], **options: Unpack[_Options]
) -> Extract[object, Iterator[T]]: ...
def from_arrow(
    table: _Data,
    into: type | None = None,
    *,
    allow_empty: bool = False,
    rejects: RejectsSink | None = None,
    max_rejects: float | None = None,
) -> Extract[object, Iterator[Any]]:
    """Stream the rows of a data frame, a DuckDB relation or an Arrow table.

    >>> import pyarrow
    >>> (from_arrow(pyarrow.table({"item": ["Tea"]})) >> list).run()
    [{'item': 'Tea'}]

    A `RecordBatchReader` can be read only once, so a second run would find it empty. Pass the
    function that makes it instead, which is called on every run.
    """
    pyarrow = require("pyarrow", "parquet")
    if isinstance(table, pyarrow.RecordBatchReader | Iterator):
        raise TypeError(
            f"a {type(table).__name__} can be read only once, so a second run would find it "
            "empty. Give from_arrow the function that makes it."
        )
    if not callable(table):
        _check_is_table(table)
    return source(
        partial(_read, table, Rows.of(into)),
        name="from_arrow",
        rejects=rejects,
        max_rejects=max_rejects,
        allow_empty=allow_empty,
    )


def to_arrow(
    columns: Columns | None = None,
    *,
    rejects: RejectsSink | None = None,
    max_rejects: float | None = None,
) -> Load[Iterable[object], Any]:
    """Collect dicts or records in a `pyarrow.Table`, with the types that `write_parquet` gives.

    >>> to_arrow().run([{"item": "Tea", "on_hand": 12}]).to_pydict()
    {'item': ['Tea'], 'on_hand': [12]}
    """
    require("pyarrow", "parquet")
    if isinstance(columns, Iterator):
        raise TypeError("to_arrow makes a step: write `>> to_arrow()`, with brackets")
    if columns is not None:
        column_names(columns)
    collect = partial(_collect, columns)
    if rejects is None and max_rejects is None:  # It publishes nothing, so steps may follow it.
        return Load(collect).named("to_arrow")
    return sink(collect, name="to_arrow", rejects=rejects, max_rejects=max_rejects)


def _check_is_table(table: object) -> None:
    if not hasattr(table, "__arrow_c_stream__"):
        hint = "; collect() it first" if hasattr(table, "collect") else ""
        raise TypeError(
            "from_arrow takes a data frame or a table that has __arrow_c_stream__, not a "
            f"{type(table).__name__}{hint}"
        )


def _read(table: Any, rows: Rows, reading: Reading) -> Generator[Any, None, None]:
    import pyarrow

    from headrace.io.formats.arrow.reading import ArrowRows

    _check_is_table(table := table() if callable(table) else table)
    with pyarrow.RecordBatchReader.from_stream(table) as batches:
        found = ArrowRows(batches.schema, batches)
        count = len(table) if batches.schema.metadata and isinstance(table, Sized) else -1
        yield from found.with_pandas_index(count).read(rows, type(table).__name__, reading)


def _collect(
    columns: Columns | None, rows: Iterable[object], writing: Writing | None = None
) -> Any:
    import pyarrow

    from headrace.io.formats.arrow.writing import SchemaInference, as_batch, schema_of

    inference = SchemaInference(columns, "to_arrow", writing)
    with writing or nullcontext():
        examined = list(inference.blocks(rows))
    schema = schema_of(inference.types())
    return pyarrow.Table.from_batches([as_batch(block, schema) for block in examined], schema)
