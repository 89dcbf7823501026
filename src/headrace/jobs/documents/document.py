"""A job's data, the line of each part, and the mistakes found in it so far."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from headrace.jobs.errors import JobError

Path: TypeAlias = tuple[str | int, ...]

MAX_BYTES = 2**20
MAX_DEPTH = 100
TOO_DEEP = f"nested more than {MAX_DEPTH} deep"
_VARIABLE = re.compile(r"\$(\$?)\{([A-Za-z_]\w*)\}")


def escape_variables(text: str) -> str:
    return re.sub(r"\$(?=\{[A-Za-z_]\w*\})", "$$", text)


def read_text(file: str) -> str:
    try:
        with open(file, encoding="utf-8-sig") as stream:
            if os.fstat(stream.fileno()).st_size <= MAX_BYTES:
                return stream.read(MAX_BYTES)
    except OSError as error:
        raise JobError(f"{file}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise JobError(f"{file}: not UTF-8 text; save it as UTF-8") from None
    raise JobError(f"{file}: larger than 1 MiB, the limit for a job file")


@dataclass
class Document:
    file: str
    data: Any
    lines: dict[Path, int] = field(default_factory=dict)
    anchored: set[Path] = field(default_factory=set)
    problems: dict[tuple[Path, str], Exception | None] = field(default_factory=dict)
    unset: set[Path] = field(default_factory=set)

    def get(self, path: Path) -> Any:
        """The value at `path`, or `None`."""
        value = self.data
        for key in path:
            try:
                value = None if isinstance(value, str) else value[key]
            except (LookupError, TypeError):
                return None
        return value

    def line(self, path: Path) -> int:
        """The line of `path` or of the nearest part that holds it; 0 where there are no lines."""
        while path and path not in self.lines:
            path = path[:-1]
        return self.lines.get(path, 0)

    def report(self, path: Path, problem: str | Exception) -> None:
        """Record a mistake, unless it merely follows from a variable that is not set."""
        if path not in self.unset:
            self.problems[path, str(problem)] = getattr(problem, "__cause__", None)

    def messages(self) -> list[str]:
        messages = []
        for path, message in sorted(self.problems, key=lambda problem: self.line(problem[0])):
            line = self.line(path)
            keys = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in path)
            parts = f"{self.file}:{line}" if line else self.file, keys.lstrip("."), message
            messages.append(": ".join(part for part in parts if part))
        return messages

    def finish(self) -> None:
        """Raise every mistake at once. A failed import stays reachable as the cause."""
        if self.problems:
            raise JobError(*self.messages()) from next(filter(None, self.problems.values()), None)

    def expand(self, path: Path = ()) -> None:
        """Replace `${VAR}` in the values under `path`, so that unused parts need no variables."""
        expanded = self._expanded(self.get(path), path)
        if not path:
            self.data = expanded
        elif expanded is not None:
            self.get(path[:-1])[path[-1]] = expanded

    def _expanded(self, value: Any, path: Path) -> Any:
        if len(path) > MAX_DEPTH:
            raise JobError(f"{self.file or 'the job'}: {TOO_DEEP}")
        if isinstance(value, Mapping):
            return {key: self._expanded(item, (*path, key)) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._expanded(item, (*path, index)) for index, item in enumerate(value)]
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if not isinstance(value, str):
            return value

        def lookup(match: re.Match[str]) -> str:
            escaped, name = match.groups()
            if escaped:
                return match[0][1:]
            if name not in os.environ:
                self.problems[path, f"the environment variable {name} is not set"] = None
                self.unset.add(path)
            return os.environ.get(name, match[0])

        return _VARIABLE.sub(lookup, value)
