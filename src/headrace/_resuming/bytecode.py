"""What a function's code does, and the names it uses, apart from its lines and comments.

The source would not do: a REPL keeps none, and a file may have changed since it was imported.
"""

from __future__ import annotations

import dis
from bisect import bisect_left
from types import CodeType
from typing import Any, NamedTuple, cast

_JUMPS = frozenset(dis.hasjrel + dis.hasjabs)
_PADDING = ("NOP", "EXTENDED_ARG")
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM")
_CALLING = 0x2AC  # The flags for *args, **kwargs, generators and coroutines.


class Reading(NamedTuple):
    shape: tuple[Any, ...]
    globals: list[str]
    attributes: list[str]  # Those that it reads.
    assigned: list[str]  # Attributes and globals.
    handed_on: list[str]  # The variables that it uses for more than to reach an attribute.
    methods: list[str]  # The attributes that it calls.
    imports: list[tuple[str, tuple[str, ...] | None, int]]  # The module, the names and the level.


def read(code: CodeType) -> Reading:
    # Padding comes and goes with the layout of the lines, so jumps are counted in instructions.
    kept = [each for each in dis.get_instructions(code) if each.opname not in _PADDING]
    offsets = [each.offset for each in kept]
    found = Reading((), [], [], [], [], [], [])
    steps: list[tuple[str, object]] = []
    for index, each in enumerate(kept):
        operation, argument = each.opname, each.argval
        if operation == "KW_NAMES":  # Python 3.11 does not look these up.
            argument = code.co_consts[each.arg or 0]
        elif each.opcode in _JUMPS:
            argument = bisect_left(offsets, argument)
        elif isinstance(argument, CodeType):
            argument = (inner := read(argument)).shape
            for names, more in zip(found[1:], inner[1:], strict=True):
                cast(list[Any], names).extend(cast(list[Any], more))
        elif operation in ("STORE_ATTR", "STORE_GLOBAL"):
            found.assigned.append(argument)
        elif "LOAD_FAST" in operation or operation == "LOAD_DEREF":
            loaded = argument if isinstance(argument, tuple) else (argument,)
            use = kept[index + 1 + (kept[index + 1].opname == "COPY")].opname  # As `+=` has it.
            found.handed_on.extend(loaded[:-1] if use in (*_ATTRIBUTES, "STORE_ATTR") else loaded)
        elif operation in ("LOAD_GLOBAL", "LOAD_NAME"):
            found.globals.append(argument)
        elif operation in _ATTRIBUTES:
            found.attributes.append(argument)
            if operation == "LOAD_METHOD" or "NULL" in each.argrepr:
                found.methods.append(argument)
        elif operation == "IMPORT_NAME":
            found.imports.append((argument, kept[index - 1].argval, kept[index - 2].argval))
        elif operation == "STORE_NAME" and argument == "__firstlineno__":
            steps.pop()
        steps.append((operation, argument))
    handlers = [
        [bisect_left(offsets, offset) for offset in entry[:3]]
        for entry in dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    ]
    count = code.co_argcount + code.co_kwonlyargcount
    signature = code.co_argcount, code.co_varnames[:count], code.co_flags & _CALLING
    return found._replace(shape=(signature, steps, handlers))
