"""The vocabulary of a mapping job, checked and turned into steps."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from pydantic import model_validator

from headrace.io.locations import locate
from headrace.jobs.assembly import Job, Outlet, assemble
from headrace.jobs.documents.document import MAX_DEPTH, Document, Path
from headrace.jobs.documents.schema import Name, Schema, check, choice
from headrace.jobs.errors import JobError, closest, hint
from headrace.jobs.mappings.options import CsvOptions, JsonOptions, TextOptions
from headrace.jobs.mappings.reading import read
from headrace.jobs.mappings.resolving import Transforms
from headrace.jobs.mappings.writing import write
from headrace.jobs.transforms.registry import Step, bind, calls

_ENDS = {"source", "destination"}
_TYPES: dict[str, type[TextOptions]] = {"csv": CsvOptions, "json": JsonOptions, "io": TextOptions}


class _Job(Schema):
    transforms: Any = None
    source: Any
    destination: Any


class _Transforms(Schema):
    row: Any = None
    values: dict[Name, Any] | None = None


class _Destination(Schema):
    type: str
    opts: Any = None
    bucket: str | None = None
    key: str | None = None
    path: str | None = None

    @property
    def location(self) -> str:
        names = [name for name in (self.key, self.path, getattr(self, "glob", None)) if name]
        if len(names) != 1 or (self.bucket and self.path) or (self.key and not self.bucket):
            or_glob = ", or glob" if hasattr(self, "glob") else ""
            raise ValueError(f"give either bucket and key, or path{or_glob}")
        return f"s3://{self.bucket}/{names[0]}" if self.bucket else names[0]

    @model_validator(mode="after")
    def _has_a_location(self) -> Self:
        locate(self.location)
        return self


class _Source(_Destination):
    glob: str | None = None
    password: str | None = None


@dataclass(frozen=True)
class MappingJob:
    """A checked job. If `partitioned`, its source is a pattern and its destination a template."""

    name: str
    source: str = field(repr=False)
    reading: TextOptions
    password: str | None = field(repr=False)
    transforms: Transforms
    destination: str
    writing: TextOptions
    partitioned: bool

    def pipeline(self) -> Job:
        reader = read(self.source, self.reading, self.password, self.transforms)
        writer = write(self.destination, self.writing)
        return assemble(self.name, [reader, Outlet(writer)])


def job_names(document: Document) -> list[str]:
    """The file's jobs. An entry with an anchor is a template, unless it is a whole job too."""
    if not isinstance(document.data, dict) or not document.data:
        raise JobError(
            f"{document.file}: expected named jobs, each with a source and a destination"
        )
    if "type" in (source if isinstance(source := document.data.get("source"), dict) else ()):
        raise JobError(f"{document.file}: the job needs a name; indent it under one, as `my_job:`")
    return [
        name
        for name, entry in document.data.items()
        if not any(path[:1] == (name,) for path in document.anchored)
        or (isinstance(entry, dict) and {closest(key, _ENDS) for key in entry} >= _ENDS)
    ]


def from_file(document: Document, name: str | None) -> MappingJob:
    names = job_names(document)
    if name is None and len(names) != 1:
        listed = ", ".join(names) or "it has none with both a source and a destination"
        raise JobError(f"{document.file}: name one of its jobs: {listed}")
    name = names[0] if name is None else name.removeprefix(":")
    if name not in document.data:
        raise JobError(f"{document.file}: there is no job {name!r}{hint(name, names)}")
    return _checked(document, (name,), name)


def from_values(values: Mapping[str, Any]) -> MappingJob:
    return _checked(Document("", _without_symbols(values, MAX_DEPTH)), (), "mapping")


def _without_symbols(value: Any, depth: int) -> Any:
    if depth and isinstance(value, Mapping):
        return {_without_symbols(k, 0): _without_symbols(v, depth - 1) for k, v in value.items()}
    if depth and isinstance(value, list | tuple):
        return [_without_symbols(item, depth - 1) for item in value]
    return value[1:] if isinstance(value, str) and re.fullmatch(r":[^\W\d]\w*", value) else value


def _checked(document: Document, at: Path, name: str) -> MappingJob:
    document.expand(at)
    check(document, at, _Job)
    transforms = _transforms(document, (*at, "transforms"))
    source = check(document, (*at, "source"), _Source)
    reading = _options(document, (*at, "source"))
    destination = check(document, (*at, "destination"), _Destination)
    writing = _options(document, (*at, "destination"))
    if source and destination and bool(source.glob) != ("{name}" in destination.location):
        problem = "a source with `glob` and a destination with {name} go together"
        document.report((*at, "destination"), problem)
    if destination:
        try:
            write(destination.location, writing or TextOptions())
        except ValueError as error:
            document.report((*at, "destination"), str(error))
    document.finish()
    assert source and reading and destination and writing  # noqa: PT018
    return MappingJob(
        name,
        source.location,
        reading,
        source.password,
        transforms,
        destination.location,
        writing,
        partitioned=bool(source.glob),
    )


def _options(document: Document, at: Path) -> TextOptions | None:
    kind = choice(document, (*at, "type"), _TYPES)
    return check(document, (*at, "opts"), _TYPES[kind]) if kind else None


def _transforms(document: Document, at: Path) -> Transforms:
    check(document, at, _Transforms)
    values = document.get((*at, "values"))
    keys = values if isinstance(values, dict) else ()
    return Transforms(
        _steps(document, (*at, "row")),
        tuple((str(key), _steps(document, (*at, "values", key))) for key in keys),
    )


def _steps(document: Document, at: Path) -> tuple[Step, ...]:
    steps = []
    for path, name, args in calls(document.get(at)):
        try:
            steps.append(bind(name, args))
        except ValueError as error:
            document.report((*at, *path), error)
    return tuple(steps)
