"""`python -m tests.benchmarks [topic ...]` prints each figure.

On Python 3.11, for which the targets are stated, it fails if one is missed.
"""

import importlib
import os
import platform
import sys
from pathlib import Path


def main() -> int:
    every = sorted(p.stem.removeprefix("bench_") for p in Path(__file__).parent.glob("bench_*.py"))
    print(f"Python {platform.python_version()}, {platform.machine()}, {os.cpu_count()} cores")
    missed = 0
    for topic in sys.argv[1:] or every:
        print(f"\n{topic}")
        for figure in importlib.import_module(f"tests.benchmarks.bench_{topic}").measure():
            verdict = figure.target and f"{figure.target} {'met' if figure.met else 'MISSED'}"
            print(
                f"  {figure.work:68} {figure.ratio:6.2f}  {verdict:14} {figure.detail}", flush=True
            )
            missed += not figure.met
    return bool(missed) and sys.version_info < (3, 12)


if __name__ == "__main__":
    sys.exit(main())
