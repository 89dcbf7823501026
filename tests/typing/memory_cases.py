# pyright: reportUnnecessaryTypeIgnoreComment=true, reportUnusedExpression=false
"""Typing cases for checkpoints, journals and failed inputs. Never executed."""

from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import assert_type

from headrace import Extract, JournalError, Node, Pipeline, Transform, each, failed_input


def size(text: str) -> int:
    return len(text)


async def size_later(text: str) -> int:
    return len(text)


def texts() -> list[str]:
    return []


ask = Node(size).with_retry().checkpoint(version=("model", 2))
assert_type(ask, Node[str, int])
assert_type(Transform(size).checkpoint(), Transform[str, int])
assert_type(Node(size_later).checkpoint().run("a"), int)
assert_type((Extract(texts) >> each(ask, workers=8)).run(), Iterator[int])
Node(size) >> ask  # type: ignore[operator]  # int cannot feed str
ask.checkpoint("v2")  # type: ignore[call-arg]

job = Node(size) >> str
assert_type(job.resumable("job.journal"), Pipeline[str, str])
assert_type(
    job.resumable(Path("job.journal"), max_age=timedelta(days=2), if_stale="redo", accept=None),
    Pipeline[str, str],
)
job.resumable(3)  # type: ignore[arg-type]
job.resumable("job.journal", if_stale="reuse")  # type: ignore[arg-type]
job.resumable("job.journal", max_age="12h")  # type: ignore[arg-type]
job.resumable("job.journal", accept=True)  # type: ignore[arg-type]


def after(error: Exception, refusal: JournalError) -> None:
    assert_type(failed_input(error, size), str)
    assert_type(failed_input("job.journal", ask), str)
    assert_type(failed_input(Path("job.journal"), size_later), str)
    failed_input(error, "size")  # type: ignore[arg-type]
    abs(failed_input(error, size))  # type: ignore[arg-type]
    assert_type(job.resumable("job.journal", accept=refusal.token).trace("a").root.reused, int)
