"""A mapping job over many files. A worker reads, maps and writes a whole file by itself."""

import os
import re
import traceback
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from pathlib import PurePath

from headrace import Failure, Transform, combine, each
from headrace.extend import Reading, sink, source
from headrace.io import exists, list_files
from headrace.io.locations import locate
from headrace.jobs.assembly import AnyNode, Job
from headrace.jobs.errors import JobError, PartitionsFailed, describe
from headrace.jobs.mappings.job import MappingJob
from headrace.jobs.outcomes import Partition


def partitioned(
    job: MappingJob, workers: int | None, executor: Executor | None, skip_existing: bool
) -> Job:
    # Not atomic as a whole: what has been published need not be done again.
    plan = partial(_plan, job.source, job.destination, executor is not None)
    files = source(plan, name="list_files", place=str(locate(job.source)))
    run = Transform(partial(_run, job, skip_existing)).named("map_file")
    # Out of order, so that one large file does not keep the other workers waiting.
    spread: AnyNode = each(run, executor=executor, workers=workers, ordered=False)
    planned: AnyNode = Transform(list).named("planned")
    outputs: AnyNode = sink(_gather, name="gather", place=str(locate(job.destination)))
    return (files >> list >> combine(planned, spread) >> outputs).named(job.name)


def _plan(pattern: str, template: str, remote: bool, reading: Reading) -> list[Partition]:
    # A cluster's workers have working directories of their own.
    place: Callable[[str], str] = _absolute if remote else str
    partitions = [
        Partition(place(file), place(template.replace("{name}", _name(file))))
        for file in list_files(pattern)
    ]
    inputs = {_absolute(each.source) for each in partitions}
    writers = defaultdict(list)
    for partition in partitions:
        writers[_absolute(partition.destination)].append(partition)
    problems = []
    for target, (first, *others) in writers.items():
        if others:
            sources = " and ".join(each.source for each in (first, *others))
            problems.append(f"{sources} would write the same output, {first.destination}")
        elif target in inputs:
            problems.append(f"{first.source} would write {first.destination}, which is an input")
    if problems:
        raise JobError(*problems)
    return partitions


def _name(file: str) -> str:
    """`2031-04.tsv.gz` is named `2031-04`."""
    return PurePath(re.sub(r"\.(gz|bz2|xz|zst|zip)$", "", file, flags=re.IGNORECASE)).stem


def _absolute(location: str) -> str:
    return location if "://" in location else os.path.realpath(os.path.expanduser(location))


def _run(job: MappingJob, skip_existing: bool, partition: Partition) -> Partition:
    """A failure comes back as text, so that the other partitions go on."""
    try:
        if skip_existing and exists(partition.destination):
            return partition
        one = replace(job, source=partition.source, destination=partition.destination)
        trace = one.pipeline().trace()
        if isinstance(trace.result, Failure):
            raise trace.result.error
    except Exception as error:
        details = "".join(traceback.format_exception(error))
        return replace(partition, error=describe(error), traceback=details)
    skipped = sum((Counter(step.skipped) for step in trace.steps), Counter[str]())
    return replace(partition, written=trace.result.value, skipped=dict(skipped))


def _gather(both: Iterable[Iterable[Partition]]) -> list[Partition]:
    planned, finished = both
    outcomes = {each.source: replace(each, error="not known to have finished") for each in planned}
    try:
        for partition in finished:
            outcomes[partition.source] = partition
    except Exception as error:  # the executor's own, as when a worker is killed
        failure = PartitionsFailed(list(outcomes.values()))
        failure.add_note(f"because of {describe(error)}")
        raise failure from error
    if any(each.error for each in outcomes.values()):
        raise PartitionsFailed(list(outcomes.values()))
    return list(outcomes.values())
