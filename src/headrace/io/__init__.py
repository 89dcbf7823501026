"""Sources and sinks for files, HTTP, S3 and SQL. A sink publishes only on success."""

from headrace.io.errors import DataError, StoreError, is_transient
from headrace.io.formats.arrow.parquet import read_parquet, write_parquet
from headrace.io.formats.arrow.tables import from_arrow, to_arrow
from headrace.io.formats.csv.nodes import read_csv, write_csv
from headrace.io.formats.excel.nodes import read_excel, write_excel
from headrace.io.formats.json.appending import append_jsonl
from headrace.io.formats.json.documents import read_json, write_json
from headrace.io.formats.json.lines import read_jsonl, write_jsonl
from headrace.io.formats.lines import read_lines, write_lines
from headrace.io.formats.rejects import write_rejects
from headrace.io.incremental.read import read_new
from headrace.io.locations import Glob, Url, exists, list_files
from headrace.io.output import Written
from headrace.io.records.exact import JSON_NULL
from headrace.io.sql.read.node import read_sql
from headrace.io.sql.write.node import write_sql

__all__ = [
    "JSON_NULL",
    "DataError",
    "Glob",
    "StoreError",
    "Url",
    "Written",
    "append_jsonl",
    "exists",
    "from_arrow",
    "is_transient",
    "list_files",
    "read_csv",
    "read_excel",
    "read_json",
    "read_jsonl",
    "read_lines",
    "read_new",
    "read_parquet",
    "read_sql",
    "to_arrow",
    "write_csv",
    "write_excel",
    "write_json",
    "write_jsonl",
    "write_lines",
    "write_parquet",
    "write_rejects",
    "write_sql",
]
