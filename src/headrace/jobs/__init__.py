"""Job files of three formats, loaded as ordinary pipelines.

The extra `jobs` is imported on use, so that the command works without it on Python pipelines.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from headrace.jobs.errors import JobError, PartitionsFailed
from headrace.jobs.imports import make_importable, require_extra

if TYPE_CHECKING:
    from concurrent.futures import Executor
    from datetime import date

    from headrace import Pipeline

__all__ = ["JobError", "PartitionsFailed", "load", "mapping", "transform"]


def load(
    path: str | os.PathLike[str],
    name: str | None = None,
    config: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    *,
    at: date | str | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
    skip_existing: bool = False,
) -> Pipeline[object, Any]:
    """The pipeline that a `.json`, `.yml`, `.yaml` or `.ingest` file describes.

    >>> from pathlib import Path
    >>> _ = Path("in.txt").write_text("tea\\n")
    >>> _ = Path("jobs.yml").write_text('''
    ... shout:
    ...   transforms: {row: upcase}
    ...   source: {path: in.txt, type: io}
    ...   destination: {path: out.txt, type: io}
    ... ''')
    >>> load("jobs.yml", "shout").with_retry(max_attempts=3).run()
    Written(location='out.txt', rows=1)

    Loading reads no data, and raises a `JobError` that lists every mistake in the job. A job can
    import code, so trust its file as you would a script.

    `name` picks one of a YAML file's jobs. An ingestion job takes its settings from `config`, and
    runs the period that holds `at`: a `datetime`, a `date`, or text such as "2031-04-05T06". A
    mapping job with a `glob` maps `workers` files at a time, on `executor` if there is one, and
    with `skip_existing` leaves out those whose output is there already.
    """
    require_extra()
    from headrace.jobs.formats import Request, load_file

    make_importable(os.path.dirname(path), os.curdir)
    return load_file(os.fspath(path), Request(name, config, at, workers, executor, skip_existing))


def mapping(
    *,
    source: Mapping[str, Any],
    destination: Mapping[str, Any],
    transforms: Mapping[str, Any] | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
    skip_existing: bool = False,
) -> Pipeline[object, Any]:
    """A mapping job from the values that its YAML would hold. A transform may be a function.

    >>> from pathlib import Path
    >>> _ = Path("in.csv").write_text("Item,On hand\\nTea,12\\n")
    >>> mapping(
    ...     transforms={"values": {"on_hand": "to_integer", "item": str.lower}},
    ...     source={"path": "in.csv", "type": "csv", "opts": {"headers": True}},
    ...     destination={"path": "out.jsonl", "type": "json"},
    ... ).run()
    Written(location='out.jsonl', rows=1)
    >>> print(Path("out.jsonl").read_text(), end="")
    {"item":"tea","on_hand":12}
    """
    require_extra()
    from headrace.jobs.formats import Request, mapping_pipeline
    from headrace.jobs.mappings.job import from_values

    job = from_values({"transforms": transforms, "source": source, "destination": destination})
    request = Request(workers=workers, executor=executor, skip_existing=skip_existing)
    return mapping_pipeline(job, request)


def transform(name: str, /, *args: Any) -> Callable[[Any], Any]:
    """A mapping transform as a function of one argument, for use in any pipeline.

    >>> transform("rename_keys", {"desc": "title"})({"id": "r1", "desc": "Tea"})
    {'id': 'r1', 'title': 'Tea'}
    >>> transform("to_date")("5 Apr 2031")
    datetime.date(2031, 4, 5)

    A value that cannot be converted without loss raises `ValueError`.
    """
    require_extra()
    from headrace.jobs.transforms.registry import bind

    try:
        return bind(name, args)
    except ValueError as error:
        raise JobError(str(error)) from error.__cause__
