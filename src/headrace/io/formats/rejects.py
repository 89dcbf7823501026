"""Rejected rows as a file that a person can put right, and a reader can take back."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any

from headrace import Load, Rejected
from headrace.extend import discard_on_failure
from headrace.io.errors import DataError
from headrace.io.formats.csv.formulas import defused_reversibly
from headrace.io.formats.csv.joining import Joiner
from headrace.io.formats.excel.cells import Cell, as_cell
from headrace.io.formats.excel.nodes import sheet_output
from headrace.io.formats.layout import usual_delimiter
from headrace.io.locations import Where, locate
from headrace.io.locations.open_file import OpenFile
from headrace.io.option_types import checks_options
from headrace.io.output import TextOutput, Written, file_sink
from headrace.io.records.origin import REJECT_COLUMNS, UNPARSED, Misfit, file_and_line
from headrace.io.records.render import as_mapping, as_text
from headrace.io.records.schema import spelling
from headrace.io.temp_storage import StoredBatches
from headrace.io.unpack import has_suffix

if TYPE_CHECKING:
    from headrace.io.formats.excel.writing import SheetOutput

Store = Callable[[Sequence[str], Iterable[Sequence[Any]]], Written]


@checks_options
def write_rejects(
    location: Where, *, sheet: str | None = None
) -> Load[Iterable[Rejected], Written]:
    """Write the rows that `rejects=` is given, with where each came from and what is wrong.

    >>> from pathlib import Path
    >>> from typing import NamedTuple
    >>> from headrace.io import read_csv
    >>> class Stock(NamedTuple):
    ...     on_hand: int
    >>> _ = Path("stock.csv").write_text("on_hand\\n12\\nsome\\n")
    >>> _ = (read_csv("stock.csv", Stock, rejects=write_rejects("bad.csv")) >> list).run()
    >>> print(Path("bad.csv").read_text("utf-8-sig"), end="")
    on_hand,_file,_line,_errors
    some,stock.csv,3,column 'on_hand': 'some' is not a whole number

    The file is CSV, or a workbook if its name ends in `.xlsx` or there is a `sheet`. Once someone
    has put its rows right, `read_csv` or `read_excel` reads it as it would the original.
    """
    if isinstance(found := locate(location), OpenFile):
        found.must_be_empty = True
    if sheet is not None or has_suffix(found, ".xlsx"):
        output = sheet_output(found, sheet, drop_other_sheets=False)
        store, place = partial(_as_sheet, output), str(output)
    elif any(has_suffix(found, suffix) for suffix in (".json", ".jsonl", ".parquet")):
        raise ValueError(f"{found}: write_rejects writes CSV or .xlsx; for JSON, use write_jsonl")
    else:
        text = TextOutput(found, "utf-8" if found.is_text else "utf-8-sig")  # as Excel needs
        store, place = partial(_as_csv, text), str(found)
    return file_sink(partial(_write, store, place), "write_rejects", found, place=place)


def _write(store: Store, place: str, rejects: Iterable[Rejected]) -> Written:
    columns = _Columns()
    stored = StoredBatches(place)
    with discard_on_failure(stored.discard):
        stored.fill(map(columns.row, rejects))
        names = [*columns.names, *[UNPARSED] * columns.has_unparsed, *REJECT_COLUMNS]
        written = store(names, ([row.get(name) for name in names] for row in stored))
    stored.discard()
    return written


class _Columns:
    """Collects the columns of all rejected rows, and merges the spellings of each."""

    def __init__(self) -> None:
        self.names: dict[str, None] = {}
        self.has_unparsed = False
        self._by_spelling: dict[str, str] = {}

    def row(self, rejected: Rejected) -> dict[str, tuple[str, Cell | ValueError]]:
        """Each value both as text and as a cell, which unlike the value itself can be pickled."""
        if not isinstance(rejected, Rejected):
            raise TypeError(f"write_rejects is for rejects=, and got a {type(rejected).__name__}")
        item, row = rejected.item, dict[str, object]()
        fields: Mapping[Any, Any] | None = as_mapping(item)
        places = (e.place for e in rejected.errors if isinstance(e, DataError) and not e.in_output)
        file, line = file_and_line(next(places, ""))
        if fields is None and line is None:
            fields = {"item": item}
        elif fields is None:
            fields = dict(zip(item.header, item, strict=False)) if type(item) is Misfit else {}
            fields = {**fields, UNPARSED: _text(item) or repr(item)}
        for key, value in fields.items():
            if key == UNPARSED:
                self.has_unparsed = True
                row[key] = value
            elif key not in REJECT_COLUMNS:
                row[self._name(_text(key), fields, row)] = value
        row["_file"], row["_line"] = file, line
        row["_errors"] = "; ".join(map(_reason, rejected.errors))
        return {name: (_unambiguous(value), _cell(value)) for name, value in row.items()}

    def _name(self, key: str, fields: Mapping[Any, Any], taken: Mapping[str, object]) -> str:
        usual = self._by_spelling.setdefault(spelling(key), key)
        name = key if usual in taken or (usual in fields and usual != key) else usual
        self.names[name] = None
        return name


def _reason(error: object) -> str:
    if isinstance(error, DataError):
        return "; ".join(error.problems)
    return f"{type(error).__name__}: {error}" if isinstance(error, BaseException) else str(error)


def _unambiguous(value: object) -> str:
    """2.125 is written 2.1250, which a reader with `thousands="."` cannot take for 2125."""
    is_number = isinstance(value, float | Decimal)
    return (text := _text(value)) + "0" * (is_number and text[-4:-3] == "." and text[-3:].isdigit())


def _text(value: object) -> str:
    """The value's text or, since it may be rejected for having none, its `ascii`."""
    try:
        return as_text(value).encode().decode()
    except (ValueError, RecursionError):
        return ascii(value)


def _cell(value: object) -> Cell | ValueError:
    for form in (value, _text(value)):
        try:
            return as_cell(form)
        except (ValueError, RecursionError) as error:
            problem = ValueError(str(error))
    return problem


def _as_csv(output: TextOutput, names: Sequence[str], rows: Iterable[Sequence[Any]]) -> Written:
    joiner = Joiner(usual_delimiter(output.location))
    line = joiner.line
    lines = (line([defused_reversibly(cell[0]) if cell else "" for cell in row]) for row in rows)
    header = joiner.header(list(map(defused_reversibly, names)))
    return output.write(chain([header], lines), end="\r\n", header_lines=1)


def _as_sheet(output: SheetOutput, names: Sequence[str], rows: Iterable[Sequence[Any]]) -> Written:
    def cells() -> Iterator[list[Cell]]:
        for number, row in enumerate(rows, 1):
            found = [cell and cell[1] for cell in row]
            for name, cell in zip(names, found, strict=True):
                if isinstance(cell, ValueError):
                    problem = f"column {name!r}: {cell}; write these rejects as CSV"
                    raise DataError(f"{output}, row {number}", problem)
            yield found

    return output.write(names, cells())
