"""Turn many rows into records, converting their values a column at a time."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import date, datetime
from decimal import Decimal
from enum import Enum
from functools import partial
from itertools import chain, starmap
from operator import itemgetter
from types import NoneType
from typing import Any, Literal, NoReturn, TypeAlias, get_origin

from headrace.io.errors import excerpt
from headrace.io.records.schema import Field, Schema, reasons
from headrace.io.records.values import CURRENCY, JsonNumber, Notation

Batch: TypeAlias = tuple[Sequence[int], Sequence[Sequence[Any]]]  # line numbers, and columns
Refuse: TypeAlias = Callable[[int, Sequence[Any], Sequence[str]], None]

# Converts a whole column if every cell has its usual form. Otherwise it gives None or raises.
Shortcut: TypeAlias = Callable[[Sequence[str]], Sequence[Any] | None]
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
    shortcuts = [_shortcut(field, schema.notation) for field in schema.fields]
    currencies = _Currencies(schema, header, positions)

    def of_batch(lines: Sequence[int], columns: Sequence[Sequence[str]]) -> Iterator[Any]:
        foreign = currencies.foreign(columns)
        bad = set(foreign)
        values = [
            [field.default() for _ in lines if field.default]
            if position is None
            else _column(schema, field, shortcut, columns[position], bad)
            if is_text
            else _typed_column(schema, field, columns[position], bad)
            for field, position, shortcut in zip(schema.fields, positions, shortcuts, strict=True)
        ]

        def look_closer(n: int) -> NoReturn:
            schema.values(header, positions, [column[n] for column in columns])
            raise ValueError(foreign[n])

        def refuse_row(n: int, problems: Sequence[str]) -> None:
            refuse(lines[n], [column[n] for column in columns], problems)

        return _made(schema.make, values, bad, look_closer, refuse_row)

    return chain.from_iterable(starmap(of_batch, batches))


def records_from_dicts(
    schema: Schema, rows: Sequence[dict[str, Any]], refuse: Callable[[int, Sequence[str]], None]
) -> Iterator[Any]:
    """The same for rows of JSON's values. `refuse` is given a bad row's place among them."""
    bad: set[int] = set()
    if len(rows) == 1 or (values := _by_column(schema, rows, bad)) is None:
        values, bad = [rows], set(range(len(rows)))
    return _made(schema.make, values, bad, lambda n: schema.from_mapping(rows[n]), refuse)


def _made(
    make: Callable[..., Any],
    values: Sequence[Sequence[Any]],
    bad: set[int],
    look_closer: Callable[[int], Any],
    refuse: Callable[[int, Sequence[str]], None],
) -> Iterator[Any]:
    """A record from each row of `values`; for a `bad` one, what `look_closer` gives or raises."""
    for n, row in enumerate(zip(*values, strict=True)):
        try:
            record = look_closer(n) if bad and n in bad else make(*row)
        except ValueError as error:
            refuse(n, reasons(error))
        else:
            yield record


def _by_column(
    schema: Schema, rows: Sequence[dict[str, Any]], bad: set[int]
) -> list[Sequence[Any]] | None:
    """Each field's values, unless rows may differ in the key that they have for a field."""
    columns = _transposed(rows)
    if (keys := schema.keys_among(frozenset(columns or set().union(*rows)))) is None:
        return None
    values = []
    for field, key in zip(schema.fields, keys, strict=True):
        if key in columns:
            values.append(_typed_column(schema, field, columns[key], bad))
            continue
        present, wrong = [n for n, row in enumerate(rows) if key in row], set[int]()
        found = iter(_typed_column(schema, field, [rows[n][key] for n in present], wrong))
        default = field.default or NoneType
        values.append([next(found) if key in row else default() for row in rows])
        bad.update(present[n] for n in wrong)
        if not (field.default or field.optional):
            bad.update(set(range(len(rows))).difference(present))
    return values


def _transposed(rows: Sequence[dict[str, Any]]) -> dict[str, Sequence[Any]]:
    """Each key's values, if all the rows have the same keys."""
    if len(keys := rows[0].keys()) < 2 or sum(map(len, rows)) != len(keys) * len(rows):
        return {}
    try:
        return dict(zip(keys, zip(*map(itemgetter(*keys), rows), strict=True), strict=True))
    except KeyError:
        return {}


def _typed_column(
    schema: Schema, field: Field, cells: Sequence[Any], bad: set[int]
) -> Sequence[Any]:
    kinds, found = set(cells.kinds if type(cells) is UniformColumn else map(type, cells)), None
    if has_gaps := field.optional and NoneType in kinds:
        kinds.remove(NoneType)
    if field.kind in (str, int, bool, Decimal, date, datetime) and kinds <= {field.kind}:
        return cells
    given = [cell for cell in cells if cell is not None] if has_gaps else cells
    if kinds <= {JsonNumber, int} and field.kind in (float, Decimal):
        found = _tried(partial(_finite, field.kind), given)
    elif kinds == {float} and field.kind is float:
        found = _tried(partial(_finite, float), given)
    elif kinds == {str} and field.kind not in (Any, object):
        found = _tried(_shortcut(field, schema.notation), given)
    if found is None:
        return _one_by_one(schema, field, cells, bad)
    rest = iter(found)
    return [None if cell is None else next(rest) for cell in cells] if has_gaps else found


class _Currencies:
    """`thousands=` lets a currency sign pass, but not two in a column, where they tell a value."""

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

    def foreign(self, columns: Sequence[Sequence[Any]]) -> dict[int, str]:
        """The problem of each row that has another sign than the column's first."""
        problems = {}
        for position in self._signs:
            for n, cell in enumerate(columns[position]):
                if found := isinstance(cell, str) and CURRENCY.search(cell):
                    usual = self._signs[position] = self._signs[position] or found[0].strip()
                    if found[0].strip() != usual:
                        problems[n] = (
                            f"column {self._header[position]!r}: {excerpt(found.string)} is not in "
                            f"{usual}, as the amounts above are; read it as str, to keep the sign"
                        )
        return problems


def _column(
    schema: Schema, field: Field, shortcut: Shortcut, cells: Sequence[str], bad: set[int]
) -> Sequence[Any]:
    """A column's values. The places of cells that have none are added to `bad`."""
    has_gaps = field.optional and not all(cells)
    if has_gaps and field.kind is str:
        return [cell or None for cell in cells]
    found = _tried(shortcut, list(filter(None, cells)) if has_gaps else cells)
    if found is None:
        return _one_by_one(schema, field, cells, bad)
    rest = iter(found)
    return [next(rest) if cell else None for cell in cells] if has_gaps else found


def _tried(shortcut: Shortcut, cells: Sequence[Any]) -> Sequence[Any] | None:
    try:
        return shortcut(cells)
    except (ValueError, ArithmeticError, LookupError):
        return None


def _one_by_one(schema: Schema, field: Field, cells: Sequence[Any], bad: set[int]) -> list[Any]:
    values = []
    for n, cell in enumerate(cells):
        try:
            values.append(schema.value(field, cell))
        except ValueError:
            values.append(None)
            bad.add(n)
    return values


def _shortcut(field: Field, notation: Notation) -> Shortcut:
    kind = field.kind
    if kind in (str, Any, object):
        return lambda cells: cells
    if kind is int or (kind in (float, Decimal) and notation.decimal == "."):
        return partial(_numbers, kind)
    if kind in (date, datetime) and not notation.date_formats:
        return partial(_dates, kind)
    is_enum = isinstance(kind, type) and issubclass(kind, Enum)
    if is_enum or kind in (bool, date, datetime) or get_origin(kind) is Literal:
        return _Repeating(field.parse)
    return lambda cells: None


def _numbers(kind: Callable[[str], Any], cells: Sequence[str]) -> list[Any] | None:
    text = "".join(cells)
    # Python would also read "1_000", "NaN" and "inf", and exponents that we refuse.
    if any(mark in text for mark in "_nNeE"):
        return None
    return _finite(kind, cells)


def _finite(kind: Callable[[Any], Any], cells: Sequence[Any]) -> list[Any] | None:
    values = list(map(kind, cells))
    return None if kind is float and not math.isfinite(sum(values)) else values


def _dates(kind: type[date], cells: Sequence[str]) -> list[date] | None:
    # Python would also read a long number or a week, and take any mark for the T before a time.
    if len(cells[0]) > 10:
        text = "".join(cells)
        is_usual = set(map(itemgetter(10), cells)) <= {"T", " "} and "W" not in text
        if "." in text or "," in text:  # which only the seconds may have
            is_usual = is_usual and set(map(itemgetter(13, 16), cells)) == {(":", ":")}
            is_usual = is_usual and not re.search(r"[.,]\d{7}", " ".join(cells))
    else:
        is_usual = set(map(itemgetter(7), cells)) == {"-"} and max(map(len, cells)) == 10
    return list(map(kind.fromisoformat, cells)) if is_usual else None


class _Repeating(dict[str, Any]):
    """The shortcut for a column that has few texts, each of which is parsed once."""

    def __init__(self, parse: Callable[[str], Any]) -> None:
        self._parse = parse

    def __call__(self, cells: Sequence[str]) -> list[Any]:
        if len(self) > _MOST_KNOWN:
            self.clear()
        return list(map(self.__getitem__, cells))

    def __missing__(self, text: str) -> Any:
        if not text.strip():
            raise KeyError(text)
        return self.setdefault(text, self._parse(text))
