"""What `run`, `check` and `graph` do."""

import sys
from argparse import Namespace
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from headrace import Failure
from headrace.jobs.assembly import AnyNode
from headrace.jobs.cli import log, pools, report, targets
from headrace.jobs.errors import JobError, PartitionsFailed
from headrace.jobs.imports import require_extra
from headrace.progress import Progress


def run(arguments: Namespace) -> None:
    if arguments.log_level:
        log.show_from(arguments.log_level)
    options: dict[str, Any] = {"skip_existing": arguments.skip_existing}
    workers = 1 if arguments.dask else arguments.workers
    # Loaded before any pool is started, so that a mistake in the job is found first.
    pipeline = targets.pipeline(arguments, **options, workers=workers)
    with ExitStack() as stack:
        if workers:
            pool = pools.cluster(arguments.dask) if arguments.dask else pools.processes(workers)
            pipeline = targets.pipeline(arguments, **options, **stack.enter_context(pool))
        _run(pipeline, arguments)


def _run(pipeline: AnyNode, arguments: Namespace) -> None:
    by_default = arguments.progress is None and sys.stderr.isatty() and find_spec("rich")
    if arguments.progress or by_default:
        pipeline = pipeline.observed(Progress())
    if arguments.trace:
        _write_trace(arguments.trace, "")  # fail now, not after the outputs are published
    narrator, trace = log.Narrator(has_a_log=bool(arguments.log_level)), None
    try:
        trace = pipeline.observed(narrator).trace()
        if isinstance(trace.result, Failure):
            raise trace.result.error
        report.results(trace.result.value, is_job=not targets.is_python(arguments.job))
        report.summary(trace.steps, trace.result.value)
    except PartitionsFailed as error:
        finished = [partition for partition in error.partitions if not partition.error]
        report.results(tuple(finished) or None, is_job=True)
        report.summary([], finished)
        raise
    except BaseException:
        report.so_far(narrator.first)
        raise
    finally:
        if arguments.trace and trace:
            _write_trace(arguments.trace, trace.to_json() + "\n")


def _write_trace(file: str, text: str) -> None:
    try:
        Path(file).parent.mkdir(parents=True, exist_ok=True)
        with open(file, "w" if text else "a", encoding="utf-8") as stream:
            stream.write(text)
    except OSError as error:
        raise JobError(f"--trace {file}: {error.strerror}") from None


def check(arguments: Namespace) -> None:
    """Without a name, every job in the file is checked."""
    jobs = [arguments]
    if not targets.is_python(arguments.job) and targets.file_and_name(arguments)[1] is None:
        require_extra()
        from headrace.jobs.formats import job_names

        if names := job_names(arguments.job):
            jobs = [Namespace(**vars(arguments) | {"name": name}) for name in names]
    errors = []
    for job in jobs:
        try:
            targets.pipeline(job)
        except JobError as error:
            errors.append(error)
        else:
            print(f"{job.job} {job.name}: ok" if job.name else f"{job.job}: ok")
    if errors:
        problems = dict.fromkeys(problem for error in errors for problem in error.problems)
        raise JobError(*problems) from errors[0].__cause__


def graph(arguments: Namespace) -> None:
    pipeline = targets.pipeline(arguments)
    print((pipeline.to_dot() if arguments.format == "dot" else pipeline.to_mermaid()).rstrip())
