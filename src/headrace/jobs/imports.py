"""Python objects that a job names by import path."""

import importlib
import os
import sys
from importlib.machinery import PathFinder
from os.path import realpath
from typing import Any

from headrace.extend import require
from headrace.jobs.errors import hint


def require_extra() -> None:
    for module in ("pydantic", "ruamel.yaml", "hocon", "dateutil"):
        require(module, "jobs")


def make_importable(*folders: str | os.PathLike[str]) -> None:
    """Add folders to `sys.path` for good, since worker processes and late imports need them too."""
    for folder in map(os.path.abspath, reversed(folders)):
        sys.path[:] = folder, *(other for other in sys.path if other != folder)
    importlib.invalidate_caches()


def import_object(path: str) -> Any:
    """The object at `package.module.name` or `package.module:name`, or else a `ValueError`."""
    module, colon, attribute = path.partition(":")
    parts = path.replace(":", ".", 1).split(".")
    if len(parts) < 2 or not all(part.isidentifier() for part in parts):
        raise ValueError(f"{path!r} is not an import path such as 'package.module.name'")
    names = module.split(".") if colon else parts[:-1]
    _refuse_a_namesake(names[0], path)
    found, depth = _deepest_module(names, path)
    if depth == 0 or (colon and depth < len(names)):
        missing = ".".join(names[: depth + 1])
        raise ValueError(f"cannot import {path!r}: there is no module {missing!r}")
    for index, attribute in enumerate(parts[depth:], depth):
        if not hasattr(found, attribute):
            public = [name for name in dir(found) if not name.startswith("_")]
            raise ValueError(
                f"cannot import {path!r}: {'.'.join(parts[:index])} has no {attribute!r}"
                + hint(attribute, getattr(found, "__all__", public))
            )
        found = getattr(found, attribute)
    return found


def _refuse_a_namesake(name: str, path: str) -> None:
    """Python would hand a job the module of that name which another job, elsewhere, imported."""
    loaded = getattr(sys.modules.get(name), "__file__", None)
    nearest = PathFinder.find_spec(name) if loaded else None
    if loaded and nearest and nearest.origin and realpath(nearest.origin) != realpath(loaded):
        raise ValueError(
            f"cannot import {path!r} from {nearest.origin}: "
            f"{loaded} is already imported under that name; rename one of them"
        )


def _deepest_module(names: list[str], path: str) -> tuple[object, int]:
    """Import as many leading names as are modules; the rest may be attributes, such as a class."""
    found = None
    for depth in range(len(names)):
        name = ".".join(names[: depth + 1])
        try:
            found = importlib.import_module(name)
        except Exception as error:
            if isinstance(error, ModuleNotFoundError) and error.name == name:
                return found, depth
            raise ValueError(
                f"cannot import {path!r}: importing {name} raised {type(error).__name__}: {error}"
            ) from error
    return found, len(names)
