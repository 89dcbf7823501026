"""A folder of Parquet files as pandas, Spark and Hive write it, such as `harvest/year=2024/`."""

from __future__ import annotations

import glob
import os
import re
from typing import Any
from urllib.parse import unquote

from headrace.extend import Reading
from headrace.io.locations import Glob, Location
from headrace.io.locations.local import LocalFile
from headrace.io.locations.several import Several

_NULL = "__HIVE_DEFAULT_PARTITION__"
Partition = dict[str, tuple[type, Any]]  # By a column's name, its type and its value.


def partitioned_files(location: Location, reading: Reading) -> list[tuple[Location, Partition]]:
    """The files to read, each with the columns that the names of its folders hold."""
    found = {}
    for part in location.parts if isinstance(location, Several) else [location]:
        root, files = _listed(part)
        for file in files:
            *folders, name = re.split(r"[/\\]", str(file))[root:] or [""]
            if any(each.startswith("_") for each in [*folders, name]):  # as `_temporary` does
                reading.skip("hidden file")
            else:
                pairs = [each.split("=", 1) for each in folders if "=" in each]
                found[file.identity] = file, {unquote(key): unquote(text) for key, text in pairs}
    types: dict[str, type] = {}
    for _, texts in found.values():
        for key, text in texts.items():
            is_number = text == _NULL or re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text)
            types[key] = types.get(key, int) if is_number else str
    return [(file, _typed(texts, types)) for file, texts in found.values()]


def _listed(location: Location) -> tuple[int, list[Location]]:
    """How many parts of the path come before any wildcard, and the files that are found."""
    if isinstance(location, LocalFile) and os.path.isdir(location.path):
        location = Glob(glob.escape(str(location)).rstrip("/") + "/**")
    names = re.split(r"[/\\]", str(location))
    if not isinstance(location, Glob):
        return len(names), location.files()
    fixed = (n for n, name in enumerate(names) if re.search(r"[*?]|\[[^][*?]", name))
    return next(fixed, len(names)), location.files()


def _typed(texts: dict[str, str], types: dict[str, type]) -> Partition:
    return {
        key: (kind, None if texts.get(key, _NULL) == _NULL else kind(texts[key]))
        for key, kind in types.items()
    }
