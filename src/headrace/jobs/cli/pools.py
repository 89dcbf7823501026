"""The processes or the cluster on which a partitioned job runs."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, wait
from contextlib import contextmanager, suppress
from typing import Any

from headrace.dask import executor
from headrace.extend import require

_CLEAN_UP_SECONDS = 1.0


@contextmanager
def processes(count: int) -> Iterator[dict[str, Any]]:
    """`load`'s options for a pool. No task waits in its queue, so none starts after Ctrl-C."""
    spawn = multiprocessing.get_context("spawn")
    others = set(multiprocessing.active_children())
    with ProcessPoolExecutor(count, spawn, initializer=_stop_on_signals) as pool:
        try:
            # A pool overlooks the death of its newest worker until some task ends.
            wait([pool.submit(int) for _ in range(count)])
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
    # A pool's worker survives SystemExit in a task, and a broken pool would wait for it for ever.
    deadline = threading.Timer(_CLEAN_UP_SECONDS, os._exit, [128 + number])
    deadline.daemon = True
    deadline.start()
    raise SystemExit(128 + number)


@contextmanager
def cluster(address: str) -> Iterator[dict[str, Any]]:
    """`load`'s options for a Dask cluster, with enough tasks in flight to keep it busy."""
    with require("distributed", "dask").Client(address) as client:
        threads = sum(client.nthreads().values())
        if not threads:
            print("headrace: the scheduler has no workers yet; waiting for one", file=sys.stderr)
        yield {"executor": executor(client), "workers": 2 * max(threads, os.cpu_count() or 1)}
