"""From the JOB on the command line to a pipeline."""

import os
from argparse import Namespace
from pathlib import PurePath
from typing import Any

from headrace import Extract, Node, Reader
from headrace.extend import step_needing_input
from headrace.jobs import load
from headrace.jobs.assembly import AnyNode
from headrace.jobs.cli.parameters import parameters, record_class
from headrace.jobs.errors import JobError
from headrace.jobs.imports import import_object, make_importable

_FOR_JOB_FILES = "name", "config", "config_dir", "at", "workers", "dask", "skip_existing"


def is_python(job: str) -> bool:
    module, _, attribute = job.rpartition(":")
    is_file = PurePath(job).suffix.lower() in (".json", ".yml", ".yaml", ".ingest")
    return bool(module) and not is_file and all(map(str.isidentifier, attribute.split(".")))


def file_and_name(arguments: Namespace) -> tuple[str, str | None]:
    job = arguments.job
    if (
        arguments.name
        or arguments.config_json
        or PurePath(job).suffix
        or os.sep in job
        or os.path.isfile(job)
    ):
        if arguments.config_dir:
            raise JobError(f"{job}: --config-dir is only for a job given by its name alone")
        return job, arguments.name
    file = os.path.join(arguments.config_dir or "config", "rhykane.yml")
    if not os.path.exists(file):
        raise JobError(
            f"{job}: not a job file or module:pipeline, and there is no {file} to find that name in"
        )
    return file, job


def pipeline(arguments: Namespace, **options: Any) -> AnyNode:
    if is_python(arguments.job):
        return _imported(arguments)
    if arguments.set:
        raise JobError(f"{arguments.job}: --set is only for jobs written in Python")
    file, name = file_and_name(arguments)
    return load(file, name, arguments.config, at=arguments.at, **options)


def _imported(arguments: Namespace) -> AnyNode:
    job = arguments.job
    if given := [name for name in _FOR_JOB_FILES if getattr(arguments, name, None)]:
        option = "NAME" if given[0] == "name" else f"--{given[0].replace('_', '-')}"
        raise JobError(f"{job}: {option} is only for job files")
    module, _, attribute = job.rpartition(":")
    make_importable(os.curdir)
    if module.endswith(".py"):
        make_importable(os.path.dirname(module))
        module = PurePath(module).stem
    try:
        found = import_object(f"{module}:{attribute}")
    except ValueError as error:
        raise JobError(str(error)) from error.__cause__
    if not isinstance(found, Node | Reader):
        raise JobError(f"{job} is a {type(found).__name__}, not a pipeline; wrap it in Extract")
    if (kind := record_class(found)) and (
        arguments.set or isinstance(found, Reader) or step_needing_input(found)
    ):
        record = parameters(job, kind, arguments.set)
        found = (
            found.provide(record)
            if isinstance(found, Reader)
            else Extract.constant(record) >> found
        )
    elif arguments.set or isinstance(found, Reader):
        raise JobError(
            f"{job}: cannot tell which record it takes. For --set, annotate the parameter that "
            "gets it, outside any using, with a dataclass, NamedTuple or TypedDict of a module"
            + "; or call .provide(config) on the Reader"
            * isinstance(found, Reader)
        )
    if not isinstance(found, Node):
        raise JobError(f"{job} gives a {type(found).__name__}, not a pipeline")
    if step := step_needing_input(found):
        raise JobError(
            f"{job}: the step {step!r} needs an input, and the command has none to give; start "
            "the pipeline with a source, such as Extract(value)"
        )
    return found
