"""What a run prints: its results on stdout, and a summary on stderr."""

import re
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from headrace import Step
from headrace.io import Written
from headrace.jobs.outcomes import Flagged, Partition


def results(value: Any, *, is_job: bool) -> None:
    """Outputs are shown by their locations, and a stream as its items, one to a line."""
    parts = list(_parts(value))
    if not is_job and not all(isinstance(part, Written | Flagged | Partition) for part in parts):
        parts = [value]
    for part in parts:
        if isinstance(part, Partition):
            part = part.written
        if isinstance(part, Iterator):
            for item in part:
                print(item)
        elif isinstance(part, Written):
            if part.location not in ("/dev/stdout", "/dev/fd/1"):  # it would join the data
                print(part.location)
        elif not isinstance(part, Flagged | None):
            print(part)


def _parts(value: Any) -> Iterator[Any]:
    if type(value) in (tuple, list) and value:
        for item in value:
            yield from _parts(item)
    else:
        yield value


def summary(steps: Sequence[Step], value: Any) -> None:
    parts = list(_parts(value))
    partitions = [part for part in parts if isinstance(part, Partition)]
    sys.stdout.flush()
    for line in _of_partitions(partitions) if partitions else _of_steps(steps, parts):
        print(line, file=sys.stderr)


def so_far(top: Step | None) -> None:
    """For a run that has failed. Its error says what was published."""
    steps = list(top.walk()) if top else []
    for step in (sources := _outermost(steps, "source")):
        if step.rows_out and step.name != "list_files":  # A job over many files counts those.
            print(f"so far: read {_count(step.rows_out)} from {_where(step)}", file=sys.stderr)
    counts = [count for step in steps if (count := step.rows_out or step.rows_in)]
    if counts and not sources:
        print(f"so far: read {_count(counts[0])}", file=sys.stderr)
    if rejected := sum(step.rejected for step in steps):
        print(f"so far: rejected {_count(rejected)}", file=sys.stderr)


def _of_steps(steps: Sequence[Step], parts: Sequence[Any]) -> Iterator[str]:
    ran = [step for step in steps if step.status in ("ok", "stopped")]
    sources = _outermost(ran, "source")
    for step in sources:
        yield f"read {_count(step.rows_out)} from {_where(step)}{_skipped(step.skipped)}"
    counts = [count for step in ran if (count := step.rows_out or step.rows_in)]
    if counts and not sources:
        yield f"read {_count(counts[0])}"
    if sources or counts:
        yield f"rejected {_count(sum(step.rejected for step in ran))}"
    if any(step.kind == "resumable" for step in ran):
        yield f"reused {_count(sum(step.reused for step in steps), 'result')}"
    for part in parts:
        if isinstance(part, Flagged):
            yield f"passed on {_count(part.rows)} that failed the optional {part.validator}"
    written = [part for part in parts if isinstance(part, Written)]
    for output in written:
        yield f"wrote {_count(output.rows)} to {output.location}"
    sinks = _outermost(ran, "sink")
    for output in written:
        # A sink that names its file as it runs has only the folder for its place, or nothing.
        if writers := [step for step in sinks if _may_write(step, output.location)]:
            sinks.remove(max(writers, key=lambda s: (s.place or "", s.rows_in == output.rows)))
    for step in sinks:
        if (rows := step.rows_in - step.discarded) or not step.discarded:
            yield f"wrote {_count(rows)} to {_where(step)}"


def _may_write(sink: Step, location: str) -> bool:
    return bool(re.match(re.escape(sink.place or "").replace(r"\{batch\}", r"\d+"), location))


def _outermost(steps: Sequence[Step], kind: str) -> list[Step]:
    """A source or sink may do its work by running another, whose rows are the same ones."""

    def is_inside_another(step: Step) -> bool:
        parent = step.parent
        return parent is not None and (parent.kind == kind or is_inside_another(parent))

    return [step for step in steps if step.kind == kind and not is_inside_another(step)]


def _of_partitions(partitions: Sequence[Partition]) -> Iterator[str]:
    done = [each.written for each in partitions if each.written]
    rows, files = _count(sum(each.rows for each in done)), _count(len(done), "file")
    skipped = sum((Counter(each.skipped) for each in partitions), Counter[str]())
    yield f"read {rows} from {files}{_skipped(skipped)}"
    yield "rejected 0 rows"  # a bad row fails its partition
    yield f"wrote {rows} to {files}"
    if existing := sum(not (each.written or each.error) for each in partitions):
        yield f"skipped {_count(existing, 'file')} whose output exists"


def _where(step: Step) -> str:
    return step.place or step.name


def _skipped(reasons: Mapping[str, int]) -> str:
    counts = ", ".join(f"{count:,} {reason}" for reason, count in reasons.items())
    return f" (lines skipped: {counts})" if counts else ""


def _count(number: int, thing: str = "row") -> str:
    return f"{number:,} {thing}{'' if number == 1 else 's'}"
