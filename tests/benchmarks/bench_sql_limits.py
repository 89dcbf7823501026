"""Very large and very wide rows through `write_sql` and `read_sql`.

The figures for the servers need `.ci/services start postgresql mariadb`.
"""

import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from headrace.io import read_sql, write_sql
from tests import servers
from tests.benchmarks.harness import Figure, best, peak_memory

MOST_COLUMNS = {"sqlite": 2000, "postgresql": 1600, "mariadb": 1000}

# Small rows come first, so that a batch whose size is learned from them would be too large.
LARGE_CELLS = """
import itertools, resource
from headrace.io import read_sql, write_sql
resource.setrlimit(resource.RLIMIT_AS, (600 << 20,) * 2)
texts = itertools.chain("x" * 3000, (str(n % 10) * 15_000_000 for n in range(45)))
write_sql({url!r}, "a").run({{"doc": text}} for text in texts)
(read_sql({url!r}, "a") >> write_sql({url!r}, "b")).run()
assert sum(len(row["doc"]) for row in read_sql({url!r}, "b").run()) == 3000 + 45 * 15_000_000
"""
MANY_SINKS = """
import resource
from headrace import batch, each
from headrace.io import write_sql
resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
(batch(10) >> each(write_sql({url!r}, "many")) >> list).atomic().run([{{"n": 1}}] * 15_000)
"""


def passes(work, code):
    try:
        return Figure(work, 1, ">= 1", f"peak {peak_memory(code) / 1024:.0f} MiB")
    except subprocess.CalledProcessError:
        return Figure(work, 0, ">= 1")


def wide_rows(kind, url):
    def round_trip(width):
        rows = [dict.fromkeys((f"c{n}" for n in range(width)), True)] * 200
        sink = write_sql(url, f"wide{width}", "replace")
        return lambda: (sink.run(rows), (read_sql(url, f"wide{width}") >> list).run())

    most = MOST_COLUMNS[kind]
    wide, narrow = best(round_trip(most), round_trip(most // 10), rounds=3)
    return Figure(f"time for {most:,} ÷ {most // 10} columns, {kind}", wide / narrow, "<= 13")


def is_running(kind):
    with socket.socket() as probe:
        return kind == "sqlite" or not probe.connect_ex(("127.0.0.1", servers.PORTS[kind]))


def measure() -> Iterator[Figure]:
    for kind in MOST_COLUMNS:
        if not is_running(kind):
            print(f"no figures for {kind}: .ci/services start {kind}", file=sys.stderr)
            continue
        with tempfile.TemporaryDirectory() as name, servers.new_database(kind, Path(name)) as url:
            yield passes(f"45 cells of 15 MB in 600 MB, {kind}", LARGE_CELLS.format(url=url))
            yield passes(f"1,500 sinks with 1,024 descriptors, {kind}", MANY_SINKS.format(url=url))
            yield wide_rows(kind, url)
