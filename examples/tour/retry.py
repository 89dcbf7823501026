"""A step that fails twice is tried until it works.

Prints:
    gate 4 opened on try 3
"""

from datetime import timedelta
from itertools import count

from headrace import Extract, RetryConfig, Transform

tries = count(1)


@Transform
def open_gate(gate: int) -> str:
    if (attempt := next(tries)) < 3:
        raise ConnectionError("the gate is stuck")
    return f"gate {gate} opened on try {attempt}"


patiently = RetryConfig(max_attempts=3, initial_delay=timedelta(milliseconds=10))
print((Extract(4) >> open_gate.with_retry(patiently)).run())
