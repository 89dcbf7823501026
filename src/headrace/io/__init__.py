"""Sources and sinks for files, HTTP, S3 and SQL. A sink publishes only on success."""

from headrace.io.errors import DataError, StoreError, is_transient
from headrace.io.formats.csv import read_csv, write_csv
from headrace.io.formats.jsonl import read_jsonl, write_jsonl
from headrace.io.formats.lines import read_lines, write_lines
from headrace.io.locations import Url, exists, list_files
from headrace.io.output import Written
from headrace.io.records.render import JSON_NULL
from headrace.io.sql.read import read_sql
from headrace.io.sql.write import write_sql

__all__ = [
    "JSON_NULL",
    "DataError",
    "StoreError",
    "Url",
    "Written",
    "exists",
    "is_transient",
    "list_files",
    "read_csv",
    "read_jsonl",
    "read_lines",
    "read_sql",
    "write_csv",
    "write_jsonl",
    "write_lines",
    "write_sql",
]
