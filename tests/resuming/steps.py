"""Steps that pickle, and the halves of a job that fails once."""

import itertools
import os
from pathlib import Path

import pytest

from tests.support import run_sync

JOURNAL = Path("job.journal")
_tickets = itertools.count()


class Bug(Exception):
    pass


def bug(value):
    raise Bug


def stamped(item):
    """No two calls give the same result, so an equal one was reused."""
    if item == "bad":
        raise ValueError(item)
    return item, os.getpid(), next(_tickets)


async def stamped_later(item):
    return stamped(item)


def excuse(error):
    return stamped("excuse")


def fail_after(flow, value=None, run=run_sync, **options):
    """Run `flow` and then fail, which leaves a journal. Gives what `flow` gave."""
    seen = []
    with pytest.raises(Bug):
        run((flow.tap(seen.append) >> bug).resumable(JOURNAL, **options), value)
    return seen[0]


def finish(flow, value=None, run=run_sync, **options):
    result = run(flow.resumable(JOURNAL, **options), value)
    assert list(Path().glob("job.journal*")) == []
    return result
