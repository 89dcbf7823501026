"""What the benchmarks share. Every figure is a ratio of two things measured in the same run."""

import operator
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
_COMPARISONS = {"<=": operator.le, "<": operator.lt, ">=": operator.ge, ">": operator.gt}


class Figure(NamedTuple):
    work: str
    ratio: float
    target: str = ""  # Such as "<= 1.6"; empty for a figure that is only recorded.
    detail: str = ""

    @property
    def met(self) -> bool:
        if not self.target:
            return True
        sign, bound = self.target.split()
        return _COMPARISONS[sign](self.ratio, float(bound))


def best(
    *works: Callable[[], object], rounds: int = 5, clock: Callable[[], float] = perf_counter
) -> list[float]:
    """The fastest time of each. They take turns, so that a slow spell hits all of them."""
    times = [float("inf")] * len(works)
    for _ in range(rounds):
        for index, work in enumerate(works):
            began = clock()
            work()
            times[index] = min(times[index], clock() - began)
    return times


def in_fresh_process(code: str) -> str:
    """What `code` prints, run from the repository's root."""
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, stdout=subprocess.PIPE, text=True)
    done.check_returncode()
    return done.stdout


def peak_memory(code: str) -> int:
    """The peak resident size, in kB, of a fresh process that runs `code`. Linux only."""
    # Not `ru_maxrss`, which a process inherits from the one that started it.
    report = "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    return int(in_fresh_process(f"{code}\n{report}").split()[-1])
