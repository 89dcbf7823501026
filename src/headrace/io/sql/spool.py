"""Rows that wait in a temporary file, so that no transaction is open while a stream runs."""

import pickle
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple, get_type_hints

from headrace import Rejected
from headrace.io.errors import DataError, excerpt, naming, temporary_file_for
from headrace.io.records.columns import Getter, cells_of, names_of, quick_getter
from headrace.io.records.render import as_mapping, as_text
from headrace.io.records.schema import is_record, plain_type
from headrace.io.sql.column_types import PLAIN, kind_of_hint, kinds_of, plain

_BATCH = 500


class Batch(NamedTuple):
    """Consecutive rows that have the same columns."""

    first: int  # the number of its first row
    names: Sequence[str]
    kinds: list[set[str]]  # for each column
    cells: list[Any]  # row after row


class Spool:
    def __init__(self, columns: Sequence[str] | None, record: type | None, place: str) -> None:
        self.rows = 0
        self._columns = columns
        self._record = record
        self._place = place
        self._seen: dict[str, set[str]] = {name: set() for name in columns or ()}
        self._file = tempfile.TemporaryFile()  # noqa: SIM115

    def fill(self, rows: Iterable[Any]) -> None:
        rows = iter(rows)
        names: Sequence[str] = ()
        get: Getter | None = None
        usual = None  # the type of the rows that `get` takes apart
        keys = None  # how many keys such a row has, if it is a dict with no selection
        while True:
            cells: list[Any] = []
            before = self.rows
            for row in islice(rows, _BATCH):
                if type(row) is usual and (keys is None or len(row) == keys):
                    try:
                        cells += get(row)  # type: ignore[misc]
                        continue
                    except KeyError:
                        pass
                present, values = self._take_apart(row, len(cells) // (len(names) or 1))
                if present != names:
                    self._save(names, cells)
                    names, cells = present, []
                cells += values
                is_partial = self._columns is not None and names != self._columns
                get = None if is_partial else quick_getter(row, names)
                usual = type(row) if get else None
                keys = len(names) if usual is dict and self._columns is None else None
            self._save(names, cells)
            if self.rows - before < _BATCH:
                return

    def columns(self) -> dict[str, set[str]]:
        """Every column, with the kinds of its values."""
        hints = {}
        if self._record is not None and not all(self._seen.values()):
            with suppress(NameError):
                hints = get_type_hints(self._record)
        return {
            name: kinds or kind_of_hint(plain_type(hints.get(name, str))[0])
            for name, kinds in self._seen.items()
        }

    def batches(self) -> Iterator[Batch]:
        end = self._file.tell()
        self._file.seek(0)
        while self._file.tell() < end:
            yield Batch(*pickle.load(self._file))

    def close(self) -> None:
        with suppress(OSError):  # closing flushes, which fails again on a full disk
            self._file.close()

    def _take_apart(self, row: Any, pending: int) -> tuple[Sequence[str], Sequence[Any]]:
        """The columns that a row has, and its values. One that it lacks keeps its default."""
        if self._record is None and is_record(type(row)):
            self._record = type(row)
        try:
            names = self._columns or names_of(row)
            values = cells_of(row, names, selected=True)
            if not all(isinstance(name, str) and name for name in names):
                raise ValueError(f"a column's name must be text that is not empty: {names}")
        except ValueError as error:
            raise DataError(f"{self._place}, row {self.rows + pending + 1}", str(error)) from None
        if (fields := as_mapping(row)) is None:
            return names, values
        if isinstance(row, Rejected):  # whose item may be of another type each time
            fields = {**fields, "item": as_text(fields["item"])}
        names = tuple(name for name in names if name in fields)
        return names, [fields[name] for name in names]

    def _save(self, names: Sequence[str], cells: list[Any]) -> None:
        if not cells:
            return
        width, kinds = len(names), []
        for position, name in enumerate(names):
            values = cells[position::width]
            if not (types := set(map(type, values))) <= PLAIN:
                cells[position::width] = values = convert(
                    plain, values, self._place, self.rows + 1, name
                )
                types = set(map(type, values))
            kinds.append(kinds_of(values, types))
            self._seen.setdefault(name, set()).update(kinds[-1])
        pickler = pickle.Pickler(self._file, pickle.HIGHEST_PROTOCOL)
        pickler.fast = True  # plain values hold no cycles, so there is no need to track them
        with naming(temporary_file_for(self._place)):
            pickler.dump((self.rows + 1, names, kinds, cells))
            self._file.flush()
        self.rows += len(cells) // width


def convert(function: Any, values: list[Any], place: str, first: int, column: str) -> list[Any]:
    """Apply `function` to a column's values other than None, and say which it refuses."""
    converted = []
    for number, value in enumerate(values, first):
        try:
            converted.append(None if value is None else function(value))
        except ValueError as error:
            problem = f"column {column!r}: {excerpt(value)} {error}"
            raise DataError(f"{place}, row {number}", problem) from None
    return converted
