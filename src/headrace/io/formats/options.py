"""The keywords that readers share, for their overloads to unpack.

Each reader closes its own subclass, or ty would allow a misspelt keyword.
"""

from collections.abc import Mapping, Sequence

from typing_extensions import TypedDict

from headrace.extend import RejectsSink
from headrace.io.records.converters import Converters


class SourceOptions(TypedDict, total=False):
    allow_empty: bool
    rejects: RejectsSink | None
    max_rejects: float | None


class FileOptions(SourceOptions, total=False):
    rename: Mapping[str, str] | None
    converters: Converters | None
    file_column: str | None
    members: str | None
    password: str | None


class TableOptions(FileOptions, total=False):
    skip_rows: int
    header: bool | Sequence[str] | None
    unique_names: bool
    missing: Sequence[str] | None
