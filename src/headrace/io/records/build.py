"""Turn many rows into records, converting their values a column at a time."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import date, datetime
from decimal import Decimal
from enum import Enum
from itertools import chain, compress, starmap
from operator import itemgetter
from types import NoneType
from typing import Any, Literal, NamedTuple, TypeAlias, get_origin

from headrace.io.errors import excerpt
from headrace.io.records.schema import Field, Schema, reasons
from headrace.io.records.values import CURRENCY, JsonNumber, Notation

Batch: TypeAlias = tuple[Sequence[int], Sequence[Sequence[Any]]]  # line numbers, and columns
Refuse: TypeAlias = Callable[[int, Sequence[Any], Sequence[str]], None]

Bad: TypeAlias = dict[int, list[str]]  # The problems of each bad row, by its place in its batch.

_MOST_KNOWN = 5000


class UniformColumn(list[Any]):
    """A column whose values are known to be all of one class, or None."""

    def __init__(self, values: list[Any], *, has_gaps: bool) -> None:
        super().__init__(values)
        first = next((value for value in values if value is not None), None)
        self.kinds = {type(first), NoneType} if has_gaps else {type(first)}


def records(
    schema: Schema,
    header: Sequence[str],
    positions: Sequence[int | None],
    batches: Iterable[Batch],
    refuse: Refuse,
    *,
    is_text: bool = True,
) -> Iterator[Any]:
    """Each row of text, or else of typed values, as a record.

    Cells are converted a column at a time, so that the loops run in C. Whatever is unusual
    is left to the schema, which decides what is valid and words the errors.
    """
    kind = _TextColumn if is_text else _TypedColumn
    readers = [
        None if position is None else kind(schema, field, header[position])
        for field, position in zip(schema.fields, positions, strict=True)
    ]
    currencies = _Currencies(schema, header, positions)

    def of_batch(lines: Sequence[int], columns: Sequence[Sequence[str]]) -> Iterator[Any]:
        bad: Bad = {}
        values = [
            read(columns[position or 0], bad)
            if read
            else [field.default() for _ in lines if field.default]
            for field, position, read in zip(schema.fields, positions, readers, strict=True)
        ]

        def refuse_row(n: int, problems: Sequence[str]) -> None:
            refuse(lines[n], [column[n] for column in columns], problems)

        return _made(schema.make, values, currencies.foreign(columns) | bad, refuse_row)

    return chain.from_iterable(starmap(of_batch, batches))


def records_from_dicts(
    schema: Schema, rows: Sequence[dict[str, Any]], refuse: Callable[[int, Sequence[str]], None]
) -> Iterator[Any]:
    """Each JSON object as a record. `refuse` is given a bad row's place among them."""
    bad: Bad = {}
    if len(rows) == 1 or (values := _by_column(schema, rows, bad)) is None:
        return _made(schema.from_mapping, [rows], {}, refuse)
    return _made(schema.make, values, bad, refuse)


def _made(
    make: Callable[..., Any],
    values: Sequence[Sequence[Any]],
    bad: Bad,
    refuse: Callable[[int, Sequence[str]], None],
) -> Iterator[Any]:
    for n, row in enumerate(zip(*values, strict=True)):
        if bad and n in bad:
            refuse(n, bad[n])
            continue
        try:
            record = make(*row)
        except ValueError as error:
            refuse(n, reasons(error))
        else:
            yield record


def _by_column(
    schema: Schema, rows: Sequence[dict[str, Any]], bad: Bad
) -> list[Sequence[Any]] | None:
    """Each field's values, unless a row lacks a key that it needs, or rows may spell one apart."""
    columns = _transposed(rows)
    if (keys := schema.keys_among(frozenset(columns or set().union(*rows)))) is None:
        return None
    values = []
    for field, key in zip(schema.fields, keys, strict=True):
        read = _TypedColumn(schema, field, key)
        if key in columns:
            values.append(read(columns[key], bad))
            continue
        present, wrong = [n for n, row in enumerate(rows) if key in row], Bad()
        if len(present) < len(rows) and not (field.default or field.optional):
            return None
        found, default = (
            iter(read([rows[n][key] for n in present], wrong)),
            field.default or NoneType,
        )
        values.append([next(found) if key in row else default() for row in rows])
        for n, problems in wrong.items():
            bad.setdefault(present[n], []).extend(problems)
    return values


def _transposed(rows: Sequence[dict[str, Any]]) -> dict[str, Sequence[Any]]:
    """Each key's values, if all the rows have the same keys."""
    if len(keys := rows[0].keys()) < 2 or sum(map(len, rows)) != len(keys) * len(rows):
        return {}
    try:
        return dict(zip(keys, zip(*map(itemgetter(*keys), rows), strict=True), strict=True))
    except KeyError:
        return {}


class _Currencies:
    """Finds a second currency in a column. `thousands=` drops the signs, and would mix them."""

    def __init__(
        self, schema: Schema, header: Sequence[str], positions: Sequence[int | None]
    ) -> None:
        self._header = header
        self._signs: dict[int, str | None] = {
            position: None
            for field, position in zip(schema.fields, positions, strict=True)
            if schema.notation.thousands
            and position is not None
            and field.kind in (int, float, Decimal)
        }

    def foreign(self, columns: Sequence[Sequence[Any]]) -> Bad:
        """The problem of each row that has another sign than the column's first."""
        problems = {}
        for position in self._signs:
            for n, cell in enumerate(columns[position]):
                if found := isinstance(cell, str) and CURRENCY.search(cell):
                    usual = self._signs[position] = self._signs[position] or found[0].strip()
                    if found[0].strip() != usual:
                        problems[n] = [
                            f"column {self._header[position]!r}: {excerpt(found.string)} is not in "
                            f"{usual}, as the amounts above are; read it as str, to keep the sign"
                        ]
        return problems


class _Shortcut(NamedTuple):
    """`convert` gives what the field's parser would, or raises, for cells that `are_usual`."""

    convert: Callable[[Any], Any]
    are_usual: Callable[[Sequence[Any]], object] = bool


class _TextColumn:
    """Gives the values of a field's cells, and adds to `bad` the problems of those with none."""

    def __init__(self, schema: Schema, field: Field, name: str) -> None:
        self._schema, self._field, self._name = schema, field, name
        self._for_text = _shortcut(field, schema.notation)

    def __call__(self, cells: Sequence[Any], bad: Bad) -> Sequence[Any]:
        has_gaps = self._field.optional and not all(cells)
        if self._field.kind in (str, Any, object):
            return [cell or None for cell in cells] if has_gaps else cells
        present = list(compress(range(len(cells)), cells)) if has_gaps else None
        return self._converted(self._for_text, cells, present, bad)

    def _converted(
        self, shortcut: _Shortcut | None, cells: Sequence[Any], present: list[int] | None, bad: Bad
    ) -> list[Any]:
        """`present` gives the places of the cells that are not None, unless all are."""
        given = cells if present is None else [cells[n] for n in present]
        found, unusual = _quickly(shortcut, given)
        for n in unusual:
            try:
                found[n] = self._schema.value(self._field, given[n])
            except ValueError as error:
                problem = f"column {self._name!r}: {error}"
                bad.setdefault(present[n] if present else n, []).append(problem)
        if present is None:
            return found
        whole = [None] * len(cells)
        for n, value in zip(present, found, strict=True):
            whole[n] = value
        return whole


class _TypedColumn(_TextColumn):
    def __call__(self, cells: Sequence[Any], bad: Bad) -> Sequence[Any]:
        kind, cells = self._field.kind, cells if isinstance(cells, list | tuple) else list(cells)
        kinds = set(cells.kinds if type(cells) is UniformColumn else map(type, cells))
        if has_gaps := self._field.optional and NoneType in kinds:
            kinds.remove(NoneType)
        if kinds <= {kind} and kind in (str, int, bool, Decimal, date, datetime):
            return cells
        shortcut = self._for_text if kinds == {str} else None
        if kind in (float, Decimal) and kinds <= {JsonNumber, int, float, Decimal}:
            convert = _as_printed if kind is Decimal and float in kinds else kind
            shortcut = _Shortcut(convert, _are_finite)
        present = [n for n, cell in enumerate(cells) if cell is not None] if has_gaps else None
        return self._converted(shortcut, cells, present, bad)


def _quickly(shortcut: _Shortcut | None, cells: Sequence[Any]) -> tuple[list[Any], Iterable[int]]:
    """The values, and the places of the cells that are left to the field's parser."""
    if shortcut is None or not cells:
        return [None] * len(cells), range(len(cells))
    convert, are_usual = shortcut
    if not _holds(are_usual, cells):  # No shortcut takes empty text.
        cells = [cell if _holds(are_usual, [cell]) else "" for cell in cells]
    found, unusual, rest = list[Any](), list[int](), map(convert, cells)
    while len(found) < len(cells):
        try:
            found.extend(rest)
        except (ValueError, ArithmeticError, LookupError):
            unusual.append(len(found))
            found.append(None)
    return found, unusual


def _holds(test: Callable[[Sequence[Any]], object], cells: Sequence[Any]) -> object:
    try:
        return test(cells)
    except (ValueError, ArithmeticError, LookupError):
        return False


def _shortcut(field: Field, notation: Notation) -> _Shortcut | None:
    kind = field.kind
    if kind is int or (kind in (float, Decimal) and notation.decimal == "."):
        return _Shortcut(kind, _are_short_numbers if kind is float else _are_numbers)
    if kind in (date, datetime) and not notation.date_formats:
        return _Shortcut(kind.fromisoformat, _are_iso)
    is_enum = isinstance(kind, type) and issubclass(kind, Enum)
    if is_enum or kind in (bool, date, datetime) or get_origin(kind) is Literal:
        return _Shortcut(_Repeating(field.parse).__getitem__)
    return None


def _are_numbers(cells: Sequence[str]) -> bool:
    # Python would also read "1_000", "NaN" and "inf", and exponents that we refuse.
    return not any(map("".join(cells).__contains__, "_nNeE"))


def _are_short_numbers(cells: Sequence[str]) -> bool:
    return _are_numbers(cells) and max(map(len, cells)) < 300


def _are_finite(numbers: Sequence[Any]) -> bool:
    return all(map(math.isfinite, numbers))


def _as_printed(number: object) -> Decimal:
    return Decimal(str(number))


def _are_iso(cells: Sequence[str]) -> bool:
    # Python would also read a long number or a week, and take any mark for the T before a time.
    if len(cells[0]) <= 10:
        return set(map(itemgetter(7), cells)) == {"-"} and max(map(len, cells)) == 10
    text = "".join(cells)
    if not set(map(itemgetter(10), cells)) <= {"T", " "} or "W" in text:
        return False
    if "." not in text and "," not in text:
        return True
    has_seconds = set(map(itemgetter(13, 16), cells)) == {(":", ":")}  # which alone have fractions
    return has_seconds and not re.search(r"[.,]\d{7}", " ".join(cells))


class _Repeating(dict[str, Any]):
    """The shortcut for a column that has few texts, each of which is parsed once."""

    def __init__(self, parse: Callable[[str], Any]) -> None:
        self._parse = parse

    def __missing__(self, text: str) -> Any:
        if not text.strip():
            raise KeyError(text)
        if len(self) > _MOST_KNOWN:
            self.clear()
        return self.setdefault(text, self._parse(text))
