"""The one place where source is generated."""

from __future__ import annotations

import linecache
from collections.abc import Callable, Mapping
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any
from zlib import crc32


def generate(title: str, source: str, names: Mapping[str, object]) -> Callable[..., Any]:
    """The function that `source` defines, with `names` as its globals.

    `source` must hold no text of a user's: bind values by name.
    """
    template = _compile(title, source)
    # Its own copy of the code, since CPython tunes each code object to the functions it calls.
    code = template.__code__.replace()
    return FunctionType(code, {"__name__": __name__, **names}, None, template.__defaults__)


@lru_cache(maxsize=512)
def _compile(title: str, source: str) -> FunctionType:
    filename = f"<headrace {title} {crc32(source.encode()):08x}>"
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    module: CodeType = compile(source, filename, "exec")
    defined: dict[str, FunctionType] = {}
    exec(module, {}, defined)
    (function,) = defined.values()
    return function
