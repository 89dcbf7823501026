"""Map a block of CSV cells a column at a time, where only built-in transforms of values apply.

Those depend on nothing but their value, so they may run once for each distinct one, or run again.
"""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from headrace.extend import Block
from headrace.io.records.columns import UnparsedColumn
from headrace.jobs.transforms import scalars, times
from headrace.jobs.transforms.registry import Step, in_turn

# Fractions that are written as they were read, but for final zeros: a float keeps 15 digits, and
# is printed with no exponent down to 0.0001.
_FRACTIONS = re.compile(r"\n*+(?:-?+(?:[1-9][0-9]{0,10}+|0)\.[0-9]{1,4}+\n++)*+").fullmatch
_FINAL_ZEROS = re.compile(r"0(?<!\.0)0*+\n")
_INTEGERS = re.compile(r"(?:(?:-?[1-9][0-9]{0,99}+|0)?+\n)*+").fullmatch


def is_pure(step: Step) -> bool:
    return getattr(step.function, "__module__", None) in (scalars.__name__, times.__name__)


def block_of(
    columns: Sequence[Sequence[str]],
    positions: Mapping[str, int],
    chains: Mapping[str, Sequence[Step]],
    blank: Callable[[Any], Any],
) -> Block | None:
    """The mapped rows; None if a cell is bad, as only a loop over rows finds the first such."""
    try:
        values = [_mapped(columns[n], chains.get(name, ()), blank) for name, n in positions.items()]
    except Exception:
        return None
    return Block(list(positions), values)


def _mapped(
    cells: Sequence[str], steps: Sequence[Step], blank: Callable[[Any], Any]
) -> Collection[Any]:
    """One column's values. `blank` gives that of an empty cell."""
    is_full, nil = all(cells), blank("")
    only: Any = steps[0].function if len(steps) == 1 else None
    if (is_full or nil is None) and (texts := _numbers(cells, only)):
        return UnparsedColumn(texts, only)
    # A quoted empty cell has a type of its own, and another value than a bare one.
    if not is_full and (nil is not None or set(map(type, cells)) != {str}):
        values = [cell or blank(cell) for cell in cells]
        return [in_turn(value, steps) for value in values] if steps else values
    if not steps:
        return UnparsedColumn(cells, str)
    known = {cell: in_turn(cell or None, steps) for cell in set(cells)}
    return list(map(known.__getitem__, cells))


def _numbers(cells: Sequence[str], convert: object) -> Sequence[str] | None:
    """How the cells would be written after `convert`, if that is plain without converting them."""
    if convert not in (scalars.to_integer, scalars.to_float, scalars.to_decimal):
        return None
    # Whole numbers stay as they are, and often repeat.
    checked = set(cells) if convert is scalars.to_integer else cells
    text = "\n".join(checked) + "\n"
    if text.count("\n") != len(checked):
        return None
    if convert is scalars.to_integer:
        return cells if _INTEGERS(text) else None
    return _FINAL_ZEROS.sub("\n", text).split("\n")[:-1] if _FRACTIONS(text) else None
