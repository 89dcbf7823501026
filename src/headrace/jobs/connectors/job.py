"""The vocabulary of a connector job, checked and turned into steps."""

import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import chain, islice
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from headrace import Transform, each
from headrace.extend import require, sink
from headrace.io import Written, read_lines, read_sql, write_csv, write_lines, write_sql
from headrace.io.locations import locate
from headrace.io.output import TextOutput
from headrace.io.records.render import as_mapping
from headrace.jobs.assembly import AnyNode, Job, Outlet, assemble
from headrace.jobs.connectors import jdbc
from headrace.jobs.connectors.transforms import WordCount, to_upper, unique_word_count
from headrace.jobs.custom import Custom
from headrace.jobs.documents.document import Document, Path
from headrace.jobs.documents.schema import Schema, check, choice
from headrace.jobs.errors import describe
from headrace.jobs.transforms.rows import list_of

_TRANSFORMS: dict[str, AnyNode] = {
    "TO_UPPER": each(to_upper),
    "UNIQUE_WORD_COUNT": Transform(unique_word_count),
}
_CONNECTORS = "file", "jdbc", "custom"

#: Gives the steps that write the output of the transform with this name.
Writer = Callable[[str], list[AnyNode]]


class _Job(Schema):
    reader: Any
    transform: list[Any] = Field(min_length=1)
    writer: Any


class _End(Schema):
    connector: Any


class _Typed(Schema):
    type: str
    config: dict[str, Any] | None = None


class _Files(Schema):
    path: Annotated[list[str], BeforeValidator(list_of)] = Field(min_length=1)
    encoding: str = "utf-8"
    allow_empty: bool = False


class _Folder(Schema):
    path: str = Field(min_length=1)


class _Jdbc(Schema):
    url: str
    tablename: str = Field(min_length=1)
    database: str | None = None
    user: str | None = None
    password: str | None = None
    driver: str | None = None  # a Java class, of no use here: the URL says which database it is
    where: str | None = None


class _Custom(Schema, extra="allow"):
    import_path: str = Field(alias="import")


def from_file(document: Document, name: str) -> Job:
    document.expand()
    check(document, (), _Job)
    listed = document.get(("transform",))
    count = len(listed) if isinstance(listed, list) else 0
    reader = _connector(document, "reader", _reader)
    transforms = [_attempt(document, ("transform", index), _transform) for index in range(count)]
    writer = _connector(document, "writer", partial(_writer, several=count > 1))
    if count > 1 and str(document.get(("writer", "connector", "type"))).lower() == "jdbc":
        for label, times in Counter(made[0].lower() for made in transforms if made).items():
            if times > 1:
                document.report(("transform",), f"{label} would be added to one table twice")
    document.finish()
    forks = []
    for label, transform in transforms:
        *steps, last = writer(label)
        forks.append([*transform, *steps, Outlet(last)])
    return assemble(name, [reader], forks)


def _connector(document: Document, end: str, make: Callable[[Document, Path, str], Any]) -> Any:
    check(document, (end,), _End)
    return _attempt(document, (end, "connector"), make, _CONNECTORS)


def _attempt(
    document: Document,
    at: Path,
    make: Callable[[Document, Path, str], Any],
    types: Sequence[str] = (*_TRANSFORMS, "custom"),
) -> Any:
    """What `make` builds from a `type` and its `config`, or `None` once mistakes are reported."""
    check(document, at, _Typed)
    kind = choice(document, (*at, "type"), types)
    if kind in _CONNECTORS and "config" not in document.get(at):
        document.report((*at, "config"), "missing")
    try:
        return kind and make(document, (*at, "config"), kind)
    except ImportError:  # a missing extra, which is no mistake in the job
        raise
    except Exception as error:  # a class or a Reader runs the user's code on its config
        is_plain = type(error) in (ValueError, LookupError)
        document.report((*at, "config"), error if is_plain else describe(error))
    return None


def _custom(document: Document, at: Path, takes: int) -> Custom | None:
    config = check(document, at, _Custom)
    return (
        Custom.load(config.import_path, config.model_extra or {}, takes=takes) if config else None
    )


def _transform(document: Document, at: Path, kind: str) -> tuple[str, list[AnyNode]] | None:
    if kind == "custom":
        custom = _custom(document, at, takes=1)
        return (custom.name, custom.as_transform()) if custom else None
    check(document, at, Schema)
    return kind, [_TRANSFORMS[kind]]


def _reader(document: Document, at: Path, kind: str) -> AnyNode | None:
    if kind == "custom":
        custom = _custom(document, at, takes=0)
        return custom.as_source() if custom else None
    if kind == "jdbc":
        table = check(document, at, _Jdbc)
        return read_sql(_url(table), _query(table)) if table else None
    if files := check(document, at, _Files):
        return read_lines(files.path, encoding=files.encoding, allow_empty=files.allow_empty)
    return None


def _writer(document: Document, at: Path, kind: str, several: bool) -> Writer | None:
    if kind == "custom":
        custom = _custom(document, at, takes=1)
        return (lambda label: [custom.as_sink()]) if custom else None
    if kind == "jdbc":
        table = check(document, at, _Jdbc)
        if table and table.where:
            raise ValueError("`where` is for a reader; a writer appends every row")
        return partial(_to_table, _url(table), table.tablename, several) if table else None
    if folder := check(document, at, _Folder):
        TextOutput(locate(f"{folder.path.rstrip('/')}/x"))  # refuses a place that can't be written
        return partial(_to_folder, folder.path)
    return None


def _url(table: _Jdbc) -> Any:
    return jdbc.translate(table.url, table.database, table.user, table.password)


def _query(table: _Jdbc) -> Any:
    if not table.where:
        return table.tablename
    sql = require("sqlalchemy", "sql")
    schema, _, name = table.tablename.rpartition(".")
    # A literal, since text() would take the :30 of a time for a parameter.
    condition = sql.literal_column(f"({table.where}\n)")
    return (
        sql.select(sql.text("*"))
        .select_from(sql.table(name, schema=schema or None))
        .where(condition)
    )


def _to_table(url: Any, table: str, several: bool, label: str) -> list[AnyNode]:
    return [each(as_row), write_sql(url, f"{table}_{label.lower()}" if several else table)]


def as_row(record: object) -> object:
    return {"line": record} if as_mapping(record) is None else record


def _to_folder(folder: str, label: str) -> list[AnyNode]:
    write = partial(_write_new_file, folder, label)
    return [sink(write, name="write_file", place=str(locate(folder)))]


def _write_new_file(folder: str, label: str, records: Iterable[Any]) -> Written:
    """Every run has a file of its own. The first record shows what kind it is."""
    location = f"{folder.rstrip('/')}/{label}{uuid.uuid4().hex}.txt"
    records = iter(records)
    first = list(islice(records, 1))
    records = chain(first, records)
    if first and isinstance(first[0], WordCount):
        return write_lines(location).run(f"{word}\t{count}" for word, count in records)
    is_row = first and as_mapping(first[0]) is not None
    return (write_csv if is_row else write_lines)(location).run(records)
