"""A real Dask scheduler and workers, each a process of its own, on the loopback address."""

import contextlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from distributed import Client

from tests.support import PATIENCE, ROOT


class Cluster(NamedTuple):
    client: Client
    workers: dict[int, subprocess.Popen]


@contextlib.contextmanager
def running_cluster(workers=2):
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        address = ["--host", "127.0.0.1", "--scheduler-file", str(folder / "scheduler.json")]
        # Even with no dashboard each serves a few HTTP routes, by default on every address.
        no_dashboard = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        environment = os.environ | {
            "PYTHONPATH": str(ROOT),
            "DASK_TEMPORARY_DIRECTORY": str(folder),
        }

        def start(*arguments):
            command = [sys.executable, "-m", "dask", *arguments, *address, *no_dashboard]
            process = subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL)
            stack.callback(process.wait)
            stack.callback(process.kill)
            return process

        start("scheduler", "--port", "0")
        started = [start("worker", "--nthreads", "1", "--no-nanny") for _ in range(workers)]
        client = stack.enter_context(
            Client(scheduler_file=address[-1], timeout=PATIENCE * 2, set_as_default=False)
        )
        client.wait_for_workers(workers, timeout=PATIENCE * 2)
        yield Cluster(client, {process.pid: process for process in started})
