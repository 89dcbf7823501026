"""`python -m tests.benchmarks [topic ...]` prints each figure.

On Python 3.11, for which the targets are stated, it fails if one is missed.
"""

import importlib
import os
import platform
import subprocess
import sys
from pathlib import Path


def misses_a_target(topic: str) -> bool:
    print(f"\n{topic}: Python {platform.python_version()}, {platform.machine()}, ", end="")
    print(f"{os.cpu_count()} cores")
    missed = False
    for figure in importlib.import_module(f"tests.benchmarks.bench_{topic}").measure():
        verdict = figure.target and f"{figure.target} {'met' if figure.met else 'MISSED'}"
        print(f"  {figure.work:68} {figure.ratio:6.2f}  {verdict:14} {figure.detail}", flush=True)
        missed |= not figure.met
    return missed


def main() -> int:
    every = sorted(p.stem.removeprefix("bench_") for p in Path(__file__).parent.glob("bench_*.py"))
    topics = sys.argv[1:] or every
    if len(topics) == 1:
        return misses_a_target(*topics) and sys.version_info < (3, 12)
    # Each in a process of its own, or what earlier topics have imported would slow its collections.
    runs = [subprocess.run([sys.executable, "-m", __package__, topic]) for topic in topics]
    return any(run.returncode for run in runs)


if __name__ == "__main__":
    sys.exit(main())
