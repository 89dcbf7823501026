"""The processes or the cluster on which a partitioned job runs."""

import multiprocessing
import os
import signal
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

from headrace.dask import executor
from headrace.extend import require


@contextmanager
def processes(count: int) -> Iterator[dict[str, Any]]:
    """`load`'s options for a pool. No task waits in its queue, so none starts after Ctrl-C."""
    spawn = multiprocessing.get_context("spawn")
    others = set(multiprocessing.active_children())
    with ProcessPoolExecutor(count, spawn, initializer=_stop_on_signals) as pool:
        try:
            yield {"executor": pool, "workers": count}
        except (KeyboardInterrupt, SystemExit):
            for worker in set(multiprocessing.active_children()) - others:
                with suppress(ProcessLookupError):
                    worker.terminate()
            raise


def _stop_on_signals() -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _stop)


def _stop(number: int, frame: object) -> None:
    """Unwind quietly, discarding the staged file, and let no second signal cut that short."""
    for each in (signal.SIGINT, signal.SIGTERM):
        signal.signal(each, signal.SIG_IGN)
    raise SystemExit(128 + number)


@contextmanager
def cluster(address: str) -> Iterator[dict[str, Any]]:
    """`load`'s options for a Dask cluster, with enough tasks in flight to keep it busy."""
    with require("distributed", "dask").Client(address) as client:
        threads = sum(client.nthreads().values())
        yield {"executor": executor(client), "workers": 2 * max(threads, os.cpu_count() or 1)}
