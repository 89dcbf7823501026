"""Ready-made operators for ingestion jobs, as in `SOURCE USING "headrace.jobs.operators.read_tsv"`.

Each is a `Reader` of its section: sources read its `input` block, and sinks its `output` block.
"""

import math
import re
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BeforeValidator, Field, StrictBool

from headrace import Reader, io
from headrace.io.compression import without_codec
from headrace.io.sql.database import Database
from headrace.io.sql.read.parameters import parameter_names, utc_parameter
from headrace.jobs.assembly import AnyNode
from headrace.jobs.documents.document import Document
from headrace.jobs.documents.schema import Name, Schema, check
from headrace.jobs.errors import JobError
from headrace.jobs.ingestion.periods import PeriodFolder, Section
from headrace.jobs.transforms.rows import list_of

__all__ = [
    "Section",
    "read_csv",
    "read_excel",
    "read_json",
    "read_jsonl",
    "read_parquet",
    "read_sql",
    "read_tsv",
    "write_csv",
    "write_excel",
    "write_json",
    "write_jsonl",
    "write_parquet",
    "write_sql",
    "write_tsv",
]

S = TypeVar("S", bound=Schema)
_Names = Annotated[list[Name], BeforeValidator(list_of)]


class _Blocks(Schema):
    input: Any = None
    output: Any = None


class _BlocksWithRejects(_Blocks):
    rejects: Any = None
    max_rejects: Any = None


class _File(Schema):
    path: str = Field(min_length=1)
    frequency: Literal["hourly", "daily"] | None = None


class _FileIn(_File):
    glob: bool = False
    file_column: Name | None = None
    password: str | None = None
    members: str | None = None
    allow_empty: bool | None = None


class _TextIn(_FileIn):
    encoding: str | None = None
    max_line: int | None = None


class _NextPage(Schema):
    at: str = Field(min_length=1)
    parameter: str | None = None
    more: str | None = Field(None, min_length=1)
    last: str | None = Field(None, min_length=1)
    optional: bool = False


class _JsonIn(_FileIn):
    encoding: str | None = None
    at: str | None = None
    next_page: _NextPage | Literal[False] | None = None
    max_size: int | None = None


class _ExcelIn(_FileIn):
    sheet: Name | None = None
    skip_rows: int | None = None
    header: StrictBool | list[Name] | None = None
    unique_names: bool | None = None
    fill_merged: bool | None = None
    missing: _Names | None = None
    max_size: int | None = None


class _CsvIn(_TextIn):
    delimiter: str | None = None
    skip_rows: int | None = None
    header: StrictBool | list[Name] | None = None
    quote: str | None = None
    escape: str | None = None
    pad: bool | None = None
    unique_names: bool | None = None
    missing: _Names | None = None
    max_field: int | None = None


class _CsvOut(_File):
    delimiter: str | None = None
    columns: _Names | None = None
    encoding: str | None = None


class _ParquetOut(_File):
    columns: _Names | None = None


class _ExcelOut(_ParquetOut):
    sheet: Name | None = None
    drop_other_sheets: bool | None = None


class _SqlIn(Schema):
    path: str
    frequency: Literal["hourly", "daily"] | None = None
    table: str | None = None
    query: str | None = None


class _SqlOut(Schema):
    path: str
    table: str
    mode: Literal["append", "replace", "upsert"] = "append"
    key: _Names | None = None
    evolve: bool | None = None


def _block(section: Section, name: str, schema: type[S], blocks: type[Schema] = _Blocks) -> S:
    document = Document("", {name: {}, **section})
    block = check(document, (name,), schema)
    if name != "rejects":
        check(document, (), blocks)
    document.finish()
    assert block is not None
    return block


def _keywords(block: Schema) -> dict[str, Any]:
    given = block.model_dump(exclude={"path", "frequency", "glob"}, exclude_none=True)
    # For this one option, null is a choice.
    return {"quote": None, **given} if "quote" in block.model_fields_set else given


def _read(read: Callable[..., AnyNode], schema: type[_FileIn], section: Section) -> AnyNode:
    block = _block(section, "input", schema)
    path = section.path("input")
    if block.glob and block.frequency:
        raise ValueError("input: with a frequency, every file of the period is read; drop glob")
    location = PeriodFolder(path) if block.frequency else io.Glob(path) if block.glob else path
    return read(location, **_keywords(block))


def _read_json(location: Any, next_page: Any = None, **options: Any) -> AnyNode:
    if next_page:
        next_page = partial(_next_page, _NextPage(**next_page), location)
    return io.read_json(location, next_page=next_page, **options)


def _next_page(paging: _NextPage, first_url: object, body: Any, url: str) -> Any:
    """The link at `at`, or the cursor there as a query parameter."""

    def value_at(path: str) -> Any:
        found = body
        for key in path.split("."):
            if isinstance(found, dict) and key in found:
                found = found[key]
            elif found is None or paging.optional or url != first_url:
                return None
            else:  # A slip in the path would lose the other pages.
                raise JobError(
                    f"next_page: the page has no {path!r}; correct that or, if a last page omits "
                    "it, set optional = true"
                )
        return found

    if (paging.more and not value_at(paging.more)) or (paging.last and value_at(paging.last)):
        return None
    cursor = value_at(paging.at)
    return {paging.parameter: cursor} if paging.parameter else cursor


def _write(
    write: Callable[..., AnyNode],
    schema: type[_File],
    suffix: str,
    section: Section,
    name: str = "output",
) -> AnyNode:
    block = _block(section, name, schema)
    # A period is one file of a fixed name, so that running it again replaces it in one step.
    file = f"/data.{suffix}" if block.frequency else ""
    return write(section.path(name) + file, **_keywords(block))


def _read_sql(section: Section) -> AnyNode:
    block = _block(section, "input", _SqlIn)
    if not (what := block.table or block.query) or (block.table and block.query):
        raise ValueError("input: give either table or query")
    database, names = Database(block.path), ("period_start", "period_end")
    uses_period = not parameter_names(block.query or "", database.family).isdisjoint(names)
    if uses_period != bool(block.frequency):
        raise ValueError(
            "input: a frequency and a query with :period_start or :period_end need each other"
        )
    if not block.frequency:
        return io.read_sql(block.path, what)
    bounds = (utc_parameter(moment, database.family) for moment in section.period(block.frequency))
    return io.read_sql(database.in_utc(), what, dict(zip(names, bounds, strict=True)))


def _write_sql(section: Section) -> AnyNode:
    block = _block(section, "output", _SqlOut, _BlocksWithRejects)
    rejects = write_rejects(section) if "rejects" in section else None
    limit = max_rejects(section)
    return io.write_sql(block.path, **_keywords(block), rejects=rejects, max_rejects=limit)


def write_rejects(section: Section) -> AnyNode:
    block = _block(section, "rejects", _File)
    if not block.frequency and block.path.lower().endswith(".xlsx"):
        return _write(io.write_rejects, _File, "xlsx", section, "rejects")
    is_csv = not block.frequency and without_codec(block.path).endswith(".csv")
    return _write(io.write_csv if is_csv else io.write_jsonl, _File, "jsonl", section, "rejects")


def max_rejects(section: Section) -> float | None:
    limit = section.get("max_rejects")
    if isinstance(limit, str) and re.fullmatch(r"\d+(\.\d+)?", limit):  # as `${VAR}` gives it
        limit = float(limit) if "." in limit else int(limit)
    most = {int: math.inf, float: 1}.get(type(limit), -1)
    if limit is not None and not (most >= 0 and 0 <= limit <= most):
        raise JobError("max_rejects: expected a count, such as 100, or a share, such as 0.25")
    return limit


read_csv = Reader(partial(_read, io.read_csv, _CsvIn))
read_tsv = read_csv  # the header line shows the delimiter
read_jsonl = Reader(partial(_read, io.read_jsonl, _TextIn))
read_json = Reader(partial(_read, _read_json, _JsonIn))
read_excel = Reader(partial(_read, io.read_excel, _ExcelIn))
read_parquet = Reader(partial(_read, io.read_parquet, _FileIn))
read_sql = Reader(_read_sql)
write_csv = Reader(partial(_write, io.write_csv, _CsvOut, "csv"))
write_tsv = Reader(partial(_write, partial(io.write_csv, delimiter="\t"), _CsvOut, "tsv"))
write_jsonl = Reader(partial(_write, io.write_jsonl, _File, "jsonl"))
write_json = Reader(partial(_write, io.write_json, _File, "json"))
write_excel = Reader(partial(_write, io.write_excel, _ExcelOut, "xlsx"))
write_parquet = Reader(partial(_write, io.write_parquet, _ParquetOut, "parquet"))
write_sql = Reader(_write_sql)
