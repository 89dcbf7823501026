"""Turn rows of cells into dicts or records, with a loop that is generated for their header."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from enum import Enum
from typing import Any, Literal, TypeAlias, get_args, get_origin

from headrace.extend import generate
from headrace.io.records.render import as_text
from headrace.io.records.schema import Field, Schema, reasons
from headrace.io.records.values import TRUTHS, Notation

Rows: TypeAlias = Iterable[tuple[int, Sequence[Any]]]  # each with its line number
Refuse: TypeAlias = Callable[[int, Sequence[Any], Sequence[str]], None]


def dicts(header: Sequence[str], rows: Rows) -> Iterator[dict[str, Any]]:
    """Each row as a dict. A dict display is much quicker than `dict(zip(...))`."""
    cells = "".join(f"c{n}, " for n in range(len(header)))
    items = ", ".join(f"k{n}: c{n}" for n in range(len(header)))
    source = f"def to_dicts(rows):\n    for _, ({cells}) in rows:\n        yield {{{items}}}\n"
    keys = {f"k{n}": name for n, name in enumerate(header)}
    return generate("to_dicts", source, keys)(rows)  # type: ignore[no-any-return]


_LOOP = """\
def to_records(rows):
    for line, cells in rows:
        try:
            {reads}
            usual = {checks}
        except (ValueError, ArithmeticError, LookupError):
            usual = False
        try:
            record = make({values}) if usual else make(*carefully(cells))
        except ValueError as error:
            refuse(line, cells, reasons(error))
        else:
            yield record
"""


def records(schema: Schema, header: Sequence[str], rows: Rows, refuse: Refuse) -> Iterator[Any]:
    """Each row of text as a record.

    The loop reads cells of the usual form itself. For any other row it asks the schema, which
    decides what is valid and words the errors.
    """
    positions = schema.match(header)
    names: dict[str, Any] = {
        "make": schema.make,
        "carefully": lambda cells: schema.values(header, positions, cells),
        "refuse": refuse,
        "reasons": reasons,
    }
    reads, checks = [], []
    for n, (field, position) in enumerate(zip(schema.fields, positions, strict=True)):
        if position is None:
            names[f"read{n}"] = field.default
            reads.append(f"v{n} = read{n}()")
            continue
        names[f"read{n}"], value, check = _shortcut(field, schema.notation)
        if field.optional:
            value, check = f"{value} if {{c}} else None", check and f"not {{c}} or {check}"
        value, check = (text.format(c=f"c{n}", v=f"v{n}", f=f"read{n}") for text in (value, check))
        reads.append(f"c{n} = cells[{position}]; v{n} = {value}")
        checks += [f"({check})"] if check else []
    source = _LOOP.format(
        reads="\n            ".join(reads) or "pass",
        checks=" and ".join(checks) or "True",
        values=", ".join(f"v{n}" for n in range(len(positions))),
    )
    return generate("to_records", source, names)(rows)  # type: ignore[no-any-return]


# For a cell {c}, its value {v} and a helper {f}. The checks rule out what Python's own parsers
# accept and we do not: "1_000", NaN, infinity, and digits that only look like a date.
_CALL = "{f}({c})"
_NUMBERS: dict[object, tuple[object, str, str]] = {
    float: (float, _CALL, "{v} - {v} == 0.0 and '_' not in {c}"),
    Decimal: (Decimal, _CALL, "{v}.is_finite() and '_' not in {c}"),
}
_DATES: dict[object, tuple[object, str, str]] = {
    date: (date.fromisoformat, _CALL, "{c}[7] == '-'"),
    datetime: (datetime.fromisoformat, _CALL, "{c}[7] == '-' and {c}[10:11] in 'T '"),
}


def _shortcut(field: Field, notation: Notation) -> tuple[object, str, str]:
    """A helper, an expression for the value, and a check that the cell was of the usual form."""
    kind = field.kind
    if kind in (str, Any, object):
        return None, "{c}", ""
    if kind is int:
        return int, _CALL, "'_' not in {c}"
    if kind in _NUMBERS and notation.decimal == ".":
        return _NUMBERS[kind]
    if kind in _DATES and not notation.date_format:
        return _DATES[kind]
    if kind is bool:
        return _spellings(field, TRUTHS), "{f}[{c}]", ""
    if get_origin(kind) is Literal:
        return _spellings(field, map(as_text, get_args(kind))), "{f}[{c}]", ""
    if isinstance(kind, type) and issubclass(kind, Enum):
        return _spellings(field, map(as_text, kind)), "{f}[{c}]", ""
    return field.parse, _CALL, ""


def _spellings(field: Field, texts: Iterable[str]) -> dict[str, object]:
    known = {}
    for text in filter(str.strip, texts):
        for spelt in (text, text.lower(), text.upper(), text.title()):
            with suppress(ValueError):
                known[spelt] = field.parse(spelt)
    return known
