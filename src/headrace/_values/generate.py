"""The one place where the engine and the extras generate source."""

from __future__ import annotations

import linecache
from collections.abc import Callable, Mapping
from functools import lru_cache
from types import CodeType
from typing import Any
from zlib import crc32


def generate(title: str, source: str, names: Mapping[str, object]) -> Callable[..., Any]:
    """The function that `source` defines, with `names` as its globals.

    `source` must hold no text of a user's: bind values by name.
    """
    module = _compile(title, source)
    # CPython tunes each code object to the functions that it calls, so none may be shared.
    copies = [each.replace() if isinstance(each, CodeType) else each for each in module.co_consts]
    # By a `def`, since calls of a function that was made in any other way are not tuned.
    defined: dict[str, Callable[..., Any]] = {}
    exec(module.replace(co_consts=tuple(copies)), {"__name__": __name__, **names}, defined)
    (function,) = defined.values()
    return function


@lru_cache(maxsize=512)
def _compile(title: str, source: str) -> CodeType:
    filename = f"<headrace {title} {crc32(source.encode()):08x}>"
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    return compile(source, filename, "exec")
