"""Small helpers for the tests of the core."""

import asyncio
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

from headrace._core.runtime import pool
from headrace._core.runtime.cancel import TimeLimit
from headrace._core.runtime.region import current

ROOT = Path(__file__).parents[1]
PATIENCE = 30  # Only a failing test ever waits this long.


def run_sync(node, value=None):
    return node.run(value)


def run_async(node, value=None):
    return asyncio.run(node.run_async(value))


def run_traced(node, value=None):
    result = node.trace(value).result
    if hasattr(result, "error"):
        raise result.error
    return result.value


every_way = pytest.mark.parametrize("run", [run_sync, run_async, run_traced])


def notes(error):
    return "\n".join(getattr(error, "__notes__", []))


def raises(error):
    def fail(value):
        raise error

    return fail


def same(value):
    return value


async def same_later(value):
    await asyncio.sleep(0)
    return value


def nearest_timeout():
    token = current().token
    while not isinstance(token, TimeLimit):
        token = token.parent
    return token


def time_out_now():
    """From inside a step, make the nearest timeout pass, so that no test need wait for a clock."""
    nearest_timeout().expire()


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.002)


def busy_threads():
    return len(pool._alive) - len(pool._idle)


def no_thread_is_left_working():
    eventually(lambda: busy_threads() == 0)


class Source:
    """An iterator that knows how far it was read, and whether it was closed."""

    def __init__(self, rows):
        self._rows = iter(rows)
        self.pulled = 0
        self.closed = False

    def __iter__(self):
        return self

    def __next__(self):
        row = next(self._rows)
        self.pulled += 1
        return row

    def close(self):
        self.closed = True


def python(code, **options):
    """A running Python process, with its input and output piped."""
    pipe = subprocess.PIPE
    command = [sys.executable, "-u", "-c", textwrap.dedent(code)]
    return subprocess.Popen(
        command, stdin=pipe, stdout=pipe, stderr=pipe, text=True, cwd=ROOT, **options
    )


def output_of(code, **options):
    with python(code, **options) as process:
        out, err = process.communicate(timeout=PATIENCE * 2)
    assert (process.returncode, err) == (0, "")
    return out
