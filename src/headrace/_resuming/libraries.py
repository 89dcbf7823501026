"""Whose code a module is, and whether it looks at nothing but its arguments."""

from __future__ import annotations

import os
import sys
from importlib.util import find_spec
from itertools import count

# Clocks and random numbers are here too: an earlier answer of theirs is as good as a new one.
_SELF_CONTAINED = """
    abc array ast asyncio base64 binascii bisect blake2 builtins calendar cmath collections
    contextlib copy copyreg csv dataclasses datetime decimal difflib enum fnmatch fractions
    functools hashlib heapq hmac html io itertools json logging math numbers operator pprint random
    re reprlib secrets statistics string struct sys textwrap thread threading time traceback types
    typing unicodedata urllib.parse uuid warnings zlib zoneinfo
    annotated_types attr attrs headrace loguru pydantic pydantic_core structlog typing_extensions
"""
_SELF_CONTAINED_MODULES = frozenset(_SELF_CONTAINED.split())

#: The ways in which those modules do look outside, as functions and as attributes.
OUTWARD_FUNCTIONS = frozenset(
    {"open", "FileIO", "input", "eval", "exec", "globals", "__import__"}
    | {"open_connection", "create_subprocess_exec", "create_subprocess_shell"}
)
OUTWARD_ATTRIBUTES = OUTWARD_FUNCTIONS | {"argv", "stdin", "modules"}
OUTWARD_METHODS = frozenset({"open", "read_text", "read_bytes"})

_INERT = ("logging", "loguru", "structlog", "threading", "_thread", "asyncio.locks", "random")
_INERT_OF_OURS = ("headrace._values.rate", "headrace._values.retry")


class Trusted(tuple[object, ...]):
    """The objects and classes that a checkpoint was told not to look into."""

    def covers(self, value: object) -> bool:
        kinds = type(value).__mro__
        return any(each is value or any(each is kind for kind in kinds) for each in self)

    def __reduce__(self) -> tuple[type, tuple[list[object]]]:
        """A client seldom pickles, and its copy in another process would not be the same one."""
        return Trusted, ([each for each in self if isinstance(each, type)],)


def is_self_contained(module: str) -> bool:
    if module.startswith(("headrace.io", "headrace.jobs")):
        return False
    return (
        module in _SELF_CONTAINED_MODULES
        or module.partition(".")[0].lstrip("_") in _SELF_CONTAINED_MODULES
    )


def is_inert(kind: type) -> bool:
    """Loggers, locks, counters and the like, whose state has no bearing on a result."""
    module = str(kind.__module__)
    is_listed = module in _INERT + _INERT_OF_OURS or module.partition(".")[0] in _INERT
    return (is_listed and kind.__name__ != "_local") or kind is count


def is_library(module: str) -> bool:
    """Whether it came with Python or was installed."""
    top = module.partition(".")[0]
    if top == "headrace":
        return True
    if top in sys.stdlib_module_names:  # Unless a file of the user's, such as secrets.py, hides it.
        file = str(getattr(sys.modules.get(top), "__file__", None))
        return file.startswith(os.path.dirname(os.__file__)) or not file.endswith(".py")
    if module in sys.modules:
        found = getattr(sys.modules[module], "__file__", None)
    elif top in sys.modules:
        found = getattr(sys.modules[top], "__file__", None)
    else:
        spec = find_spec(top) if top.isidentifier() else None
        found = spec and (spec.origin or next(iter(spec.submodule_search_locations or ()), None))
    return not {"site-packages", "dist-packages"}.isdisjoint(str(found).split(os.sep))
