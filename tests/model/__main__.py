"""`python -m tests.model FIRST LAST` checks those seeds, and lists every one that fails."""

import sys
import tempfile
import traceback
from collections import Counter
from pathlib import Path

from tests.model.check import check_seed
from tests.support import busy_threads


def main():
    seen = Counter()
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(*map(int, sys.argv[1:])):
            try:
                seen += check_seed(seed, Path(folder))
            except AssertionError as error:
                seen["failed"] += 1
                print(*traceback.format_exception(error, limit=-1), sep="", flush=True)
                if busy_threads():  # Every later plan would wait for that thread too.
                    break
    print(dict(sorted(seen.items())))
    return bool(seen["failed"])


if __name__ == "__main__":
    sys.exit(main())
