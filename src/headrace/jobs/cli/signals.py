"""Stopping a run as Ctrl-C does. By default SIGTERM would leave staged files and workers behind."""

import _thread
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Terminated(SystemExit):
    pass


class TimedOut(Terminated):
    pass


@contextmanager
def terminating_cleanly(timeout: float | None) -> Iterator[None]:
    """The run stays on the main thread, where the job's module may have opened a connection."""
    kind = Terminated

    def terminate(number: int, frame: object) -> None:
        raise kind(128 + number)

    def time_out() -> None:
        nonlocal kind
        kind = TimedOut
        if hasattr(signal, "pthread_kill"):  # A real signal also ends a system call.
            signal.pthread_kill(main, signal.SIGTERM)
        else:
            _thread.interrupt_main(signal.SIGTERM)

    main, previous = threading.get_ident(), signal.signal(signal.SIGTERM, terminate)
    timer = threading.Timer(timeout or 0, time_out)
    try:
        if timeout:
            timer.start()
        yield
    finally:
        timer.cancel()
        signal.signal(signal.SIGTERM, previous)
