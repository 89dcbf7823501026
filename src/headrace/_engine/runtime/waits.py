"""The switch behind `headrace.testing.no_delays`. It is global so that it holds on any thread."""

recorders: list[list[float]] = []


def skipped(seconds: float) -> bool:
    """Whether this wait is to be recorded and passed over."""
    active = recorders.copy()
    for recorder in active:
        recorder.append(seconds)
    return bool(active)
