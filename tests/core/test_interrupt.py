"""Ctrl-C, sent to a real process."""

import signal

import pytest

from tests.support import PATIENCE, python

PROGRAM = """
import asyncio, itertools, os, signal, threading, time
from headrace import *
from headrace.extend import check_cancelled

signal.signal(signal.SIGINT, signal.default_int_handler)

def say(word):
    os.write(1, word.encode() + b"\\n")

def until_cancelled(value):
    say("ready")
    try:
        while True:
            time.sleep(0.005)
            check_cancelled()
    except BaseException:
        time.sleep(0.05)
        say("cleaned")
        if threading.current_thread() is threading.main_thread():
            raise

async def awaits_for_ever(value):
    say("ready")
    try:
        await asyncio.Event().wait()
    finally:
        await asyncio.sleep(0.05)
        say("cleaned")

def stuck(value):
    while True:  # One long wait could miss a signal that comes just as it starts.
        time.sleep(0.01)

def endless():
    try:
        yield from itertools.count()
    finally:
        say("cleaned")

def ready_at_ten(n):
    if n == 10:
        say("ready")

def drain(rows):
    for _ in rows:
        pass
    stage(publish=lambda: say("published"), discard=int)

class Ready(Observer):
    def retrying(self, *details):
        say("ready")
    def finished(self, step):
        if step.kind == "with_retry":
            say("cleaned")

def after(value):
    say("another step")

async def main():
    # With any handler, a signal wakes the loop even if it comes just as the loop starts to wait.
    asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, int)
    await node.run_async(1)

node = {node}
{start}
"""

CASES = {
    "group": "parallel(Node(until_cancelled) >> after, abs, stuck) >> after",
    "stuck branch": "parallel(stuck, parallel(Node(until_cancelled) >> after, stuck))",
    "retry sleep": "parallel(Node(len).with_retry(initial_delay=999).observed(Ready()), abs)",
    "timeout": "(Node(until_cancelled) >> after).with_timeout(999)",
    "async step": "Node(awaits_for_ever).with_retry() >> after",
    "stream": "Extract(endless) >> each(ready_at_ten) >> drain >> after",
    "workers": "Extract(endless) >> each(ready_at_ten, workers=4) >> drain",
    "fork": "Extract(endless) >> fork(drain, each(ready_at_ten) >> drain)",
}


@pytest.mark.parametrize("start", ["node.run(1)", "asyncio.run(main())"])
@pytest.mark.parametrize("node", CASES.values(), ids=CASES)
def test_ctrl_c_starts_nothing_new_lets_steps_clean_up_and_propagates(node, start):
    with python(PROGRAM.format(node=node, start=start)) as process:
        try:
            assert process.stdout.readline() == "ready\n"
            process.send_signal(signal.SIGINT)
            process.wait(PATIENCE)
        finally:
            process.kill()
        assert process.stdout.read() == "cleaned\n"
        assert process.stderr.read().endswith("KeyboardInterrupt\n")
