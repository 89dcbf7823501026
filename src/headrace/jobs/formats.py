"""Which format a job file is in, and which of the caller's options that format takes."""

import os
from collections.abc import Mapping
from concurrent.futures import Executor
from datetime import date
from pathlib import PurePath
from typing import Any, NamedTuple

from headrace.jobs.assembly import Job
from headrace.jobs.connectors import job as connectors
from headrace.jobs.documents.json_file import read_json
from headrace.jobs.documents.yaml_file import read_yaml
from headrace.jobs.errors import JobError
from headrace.jobs.ingestion import job as ingestion
from headrace.jobs.ingestion.periods import as_datetime
from headrace.jobs.mappings import job as mappings
from headrace.jobs.mappings.partitions import partitioned

_YAML = ".yml", ".yaml"
_REFUSALS = {
    "name": "a connector job has no name",
    "config": "a configuration file is only for an ingestion job",
    "at": "a period is only for an ingestion job",
    "workers": "workers are only for a mapping job with a `glob`",
    "executor": "an executor is only for a mapping job with a `glob`",
    "skip_existing": "skipping existing outputs is only for a mapping job with a `glob`",
}


class Request(NamedTuple):
    """What the caller asked for, beyond the file."""

    name: str | None = None
    config: str | os.PathLike[str] | Mapping[str, Any] | None = None
    at: date | str | None = None
    workers: int | None = None
    executor: Executor | None = None
    skip_existing: bool = False

    def allow(self, job: str, *options: str) -> None:
        """Refuse the other options, rather than run without what was asked for."""
        given = (
            name for name, default in self._field_defaults.items() if getattr(self, name) != default
        )
        if refused := [name for name in given if name not in options]:
            raise JobError(f"{job}: {_REFUSALS[refused[0]]}")


def mapping_pipeline(job: mappings.MappingJob, request: Request) -> Job:
    if not job.partitioned:
        request.allow(job.name, "name")
        return job.pipeline()
    request.allow(job.name, "name", "workers", "executor", "skip_existing")
    return partitioned(job, request.workers, request.executor, request.skip_existing)


def load_file(file: str, request: Request) -> Job:
    suffix = PurePath(file).suffix.lower()
    if suffix == ".json":
        request.allow(file)
        return connectors.from_file(read_json(file), PurePath(file).stem)
    if suffix in _YAML:
        return mapping_pipeline(mappings.from_file(read_yaml(file), request.name), request)
    if suffix == ".ingest":
        request.allow(file, "name", "config", "at")
        return ingestion.from_file(file, request.name, request.config, as_datetime(request.at))
    raise JobError(f"{file}: a job file's name ends in one of .json, .yml, .yaml, .ingest")


def job_names(file: str) -> list[str]:
    """The names of a YAML file's jobs. The other formats hold one job, which needs no name."""
    return mappings.job_names(read_yaml(file)) if PurePath(file).suffix.lower() in _YAML else []
