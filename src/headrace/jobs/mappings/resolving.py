"""A job's transforms as one loop over a file's records, resolved once against the header.

Transforms that only move columns about are applied to the header's positions instead of to each
row. From the first transform that looks at values, the rest run on the row itself.
"""

import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any

from headrace.extend import generate
from headrace.io import DataError
from headrace.io.errors import excerpt
from headrace.io.records.build import Batch
from headrace.jobs.errors import Unfit, hint
from headrace.jobs.mappings import by_column
from headrace.jobs.transforms import rows, scalars
from headrace.jobs.transforms.registry import TRANSFORMS, Step, in_turn

_NAME_COLUMNS = rows.rename_keys, rows.copy_keys, rows.accept_keys, rows.reject_keys
_MOVE_COLUMNS = (
    *_NAME_COLUMNS,
    *(rows.map_keys, rows.stringify_keys, rows.deep_stringify_keys, scalars.identity),
)

#: From records (a line's number, and its cells or its value) to mapped rows.
Loop = Callable[[Iterable[tuple[int, Any]]], Iterator[Any]]

_LOOP = """\
def mapped(records):
    for line, record in records:
        try:
            {body}
        except Exception as error:
            locate(error, line, call)
            raise
        yield row
"""


@dataclass(frozen=True)
class Transforms:
    row: tuple[Step, ...] = ()
    values: tuple[tuple[str, tuple[Step, ...]], ...] = ()

    def resolve(
        self,
        place: str,
        header: Sequence[str] | None,
        blank: Callable[[Any], Any] = scalars.identity,
    ) -> Loop:
        """The loop for the records of one file, or a `DataError` if its header doesn't fit.

        With a header, `blank` gives the value of each empty cell that is used.
        """
        code = _Code(place)
        steps = list(self.row)
        if header is None:
            self._on_rows(code, steps, "record", has_header=False)
            return code.function()
        cell = f"(record[{{0}}] or {code.name(blank)}(record[{{0}}]))"
        columns = {name: cell.format(index) for index, name in enumerate(header)}
        try:
            while steps and steps[0].function in _MOVE_COLUMNS:
                _check_spelling(columns, steps[0])
                columns = _matching(columns, steps.pop(0))
            if steps:
                self._on_rows(code, steps, code.row(columns), has_header=True)
            else:
                self._on_columns(code, columns)
        except Unfit as error:
            title = "; if the first line is a title, set opts.skip_rows" * (len(header) == 1)
            raise DataError(
                place, f"{error}{title if 'skip_rows' not in str(error) else ''}"
            ) from None
        return code.function()

    def resolve_blocks(
        self, place: str, header: Sequence[str], blank: Callable[[Any], Any]
    ) -> Callable[[Iterable[Batch]], Iterator[Any]]:
        """The same for batches of cells, which are mapped by column if the transforms allow."""
        by_row = self.resolve(place, header, blank)
        chains = dict(self.values)
        positions: dict[str, int] = {}
        if all(step.function in _MOVE_COLUMNS for step in self.row) and all(
            map(by_column.is_pure, chain.from_iterable(chains.values()))
        ):
            positions = in_turn({name: n for n, name in enumerate(header)}, self.row)

        def mapped(batches: Iterable[Batch]) -> Iterator[Any]:
            for lines, columns in batches:
                if positions and (whole := by_column.block_of(columns, positions, chains, blank)):
                    yield whole
                else:
                    yield from by_row(zip(lines, zip(*columns, strict=True), strict=True))

        return mapped

    def _on_columns(self, code: "_Code", columns: dict[str, str]) -> None:
        for index, (key, steps) in enumerate(self.values):
            value = _column(columns, key)
            for step in steps:
                value = code.call(f"value{index}", step, value, column=key)
            columns[key] = value
        code.lines.append(f"row = {code.row(columns)}")

    def _on_rows(self, code: "_Code", steps: list[Step], row: str, *, has_header: bool) -> None:
        for step in steps:
            if has_header and step.function is rows.accept_keys:
                step = Step(step.name, _matching, (step,))
            elif step.function not in TRANSFORMS.values():
                step = Step(step.name, _answering, (step,))
            row = code.call("row", step, row)
        if self.values:
            row = code.call("row", Step("values", _own_copy), row)
        for key, on_value in self.values:
            value = code.call(
                "value", Step("values", _column if has_header else _cell, (key,)), row
            )
            for step in on_value:
                value = code.call("value", step, value, column=key)
            code.lines.append(f"row[{code.name(_position)}(row, {code.name(key)})] = {value}")
        code.lines.append(f"row = {row}")


def symbol(header: str) -> str:
    """`Order ID` is `order_id`. Marks are kept, as many scripts write their vowels with them."""
    text = unicodedata.normalize("NFC", header.lower())
    kept = (c for c in text if c == "_" or c.isspace() or unicodedata.category(c)[0] in "LMN")
    return "_".join("".join(kept).split())


def _check_spelling(columns: dict[str, str], step: Step) -> None:
    """An absent key is allowed, but `Order ID` for `order_id` would quietly pass a column by."""
    keys = step.args[0] if step.function in _NAME_COLUMNS else ()
    named = [*keys, *(keys.values() if isinstance(keys, dict) else ())]
    for key in keys:
        if key not in columns and (name := symbol(key)) in columns and name not in named:
            raise Unfit(f"{step.name} names {key!r}, but that column is called {name!r}")


def _answering(row: Any, step: Step) -> Any:
    result = step(row)
    if result is None and row is not None:
        raise Unfit("it returned None, not the new row")
    return result


def _matching(row: Any, step: Step) -> Any:
    result = step(row)
    if step.function is rows.accept_keys and not result:
        raise Unfit(
            f"accept_keys matches none of the columns, which are {excerpt(list(row))}; "
            "check the names and col_sep, and set skip_rows if a title comes first"
        )
    return result


def _column(row: dict[str, str], key: str) -> str:
    if key not in row:
        raise Unfit(f"`values` names {key!r}, which is not a column{hint(key, row)}")
    return row[key]


def _own_copy(row: Any) -> Any:
    return row.copy() if isinstance(row, list) else rows.row_of(row).copy()


def _position(row: Any, key: str) -> Any:
    """Where `key` is kept: the cells of a file without headers go by number, from 0."""
    if not isinstance(row, list):
        return key
    if not (key.isdecimal() and int(key) < len(row)):
        raise Unfit(f"a row of {len(row)} unnamed cells has no column {key!r}; set `headers`")
    return int(key)


def _cell(row: Any, key: str) -> Any:
    return row[_position(row, key)] if isinstance(row, list) else row.get(key)


class _Code:
    """The body of a `Loop`. Names and arguments are bound as globals, never written into it."""

    def __init__(self, place: str) -> None:
        self.place = place
        self.lines: list[str] = []
        self.names: dict[str, Any] = {}
        self.calls: list[str] = []

    def name(self, value: Any) -> str:
        name = f"_{len(self.names)}"
        self.names[name] = value
        return name

    def row(self, columns: dict[str, str]) -> str:
        return "{" + ", ".join(f"{self.name(key)}: {cell}" for key, cell in columns.items()) + "}"

    def call(self, target: str, step: Step, value: str, column: str | None = None) -> str:
        arguments = ", ".join([str(value), *map(self.name, step.args)])
        self.lines.append(f"call = {len(self.calls)}")
        self.lines.append(f"{target} = {self.name(step.function)}({arguments})")
        self.calls.append(step.name if column is None else f"column {column!r}, {step.name}")
        return target

    def function(self) -> Loop:
        source = _LOOP.format(body="\n            ".join(self.lines))
        return generate("mapping", source, {**self.names, "locate": self.locate})

    def locate(self, error: Exception, line: int, call: int) -> None:
        where = f"{self.place}, line {line}, {self.calls[call]}"
        if isinstance(error, Unfit):
            raise DataError(where, str(error)) from None
        with suppress(Exception):  # a frozen exception takes no note
            error.add_note(f"while mapping {where}")
