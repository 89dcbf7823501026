"""One pipeline over many files: here, on processes, or with `--dask ADDRESS` on a cluster.

Each task reads, changes and writes its own file, so no row passes through this process.

Prints:
    here: 4000 rows in 8 files
    in parallel: 4000 rows in 8 files
"""

import argparse
import multiprocessing
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import headrace.dask
from headrace import Extract, each, keep
from headrace.io import list_files, read_csv, write_csv


@dataclass
class Reading:
    gauge: int
    level: float


def is_high(reading: Reading) -> bool:
    return reading.level >= 5


def convert(path: str) -> int:
    high = write_csv(path.replace("/readings/", "/high/"))
    return (read_csv(path, into=Reading) >> keep(is_high) >> high).run().rows


def report(title: str, files: list[str], executor: Executor | None) -> None:
    counts = (Extract(files) >> each(convert, executor=executor) >> list).run()
    print(f"{title}: {sum(counts)} rows in {len(counts)} files")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dask", metavar="ADDRESS", help="its workers must see this folder")
    address = parser.parse_args().dask

    folder = Path("out/readings").resolve()
    for day in range(8):
        write_csv(folder / f"{day}.csv").run(Reading(n, n % 10) for n in range(1000))
    files = list_files(f"{folder}/*.csv")

    report("here", files, None)
    with ExitStack() as stack:
        if address is None:
            pool: Executor = ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn"))
        else:
            from distributed import Client

            pool = headrace.dask.executor(stack.enter_context(Client(address)))  # type: ignore[no-untyped-call]
        report("in parallel", files, stack.enter_context(pool))


if __name__ == "__main__":
    main()
