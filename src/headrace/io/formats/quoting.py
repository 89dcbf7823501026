"""Parse a record that holds quotes, and so may span lines."""

import io
from collections.abc import Callable, Iterator
from functools import cache, partial
from importlib.util import find_spec, module_from_spec
from types import ModuleType
from typing import Any, TypeAlias

# Given a record's first line and the lines after it, from which it takes what it needs, a
# splitter gives the record's cells, or None to drop it. It raises ValueError for bad syntax.
Splitter: TypeAlias = Callable[[str, Iterator[str]], list[Any] | None]


class CsvSplitter:
    """A splitter that keeps one `csv.reader`, which takes any further lines from `more`."""

    def __init__(self, more: Iterator[str], delimiter: str, limit: int, *, spaced: bool) -> None:
        self._limit = limit
        self._csv = csv = _csv_with_limit(limit)
        self._new = partial(csv.reader, delimiter=delimiter, skipinitialspace=spaced, strict=True)
        first: list[str] = []
        self._first = first
        self._reader = self._new(iter(lambda: first.pop() if first else next(more, None), None))

    def __call__(self, line: str, _: object) -> list[str]:
        self._first.append(line)
        try:
            return next(self._reader)  # type: ignore[no-any-return]
        except self._csv.Error as error:
            raise ValueError(_explain(str(error), self._limit)) from None

    def columns(self, block: str) -> list[tuple[str, ...]] | None:
        """A block's columns, if each of its lines is a sound record, and all are of one width."""
        reader = self._new(io.StringIO(block, newline=""))
        try:
            columns = list(zip(*reader, strict=True))
        except (self._csv.Error, ValueError):
            return None
        return columns if columns and len(columns[0]) == reader.line_num else None


def _explain(complaint: str, limit: int) -> str:
    if "field limit" in complaint:
        return (
            f"a cell is longer than {limit:,} characters; "
            "look for a quote that is never closed, or raise max_field="
        )
    if "end of data" in complaint:
        return "a quote is opened and never closed; the file may be cut short"
    if "expected after" in complaint:
        return 'text follows a closing quote; a quote inside a quoted cell is written twice ("")'
    return complaint


@cache
def _csv_with_limit(limit: int) -> ModuleType:
    """A private instance of the parser, as `csv.field_size_limit` would affect everyone."""
    spec = find_spec("_csv")
    assert spec is not None
    assert spec.loader is not None
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(limit)
    return module
