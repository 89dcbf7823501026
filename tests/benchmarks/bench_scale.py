"""What processes and Dask gain, and what headrace adds to them."""

import multiprocessing
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import headrace.dask
from headrace import each, jobs
from tests.benchmarks.harness import Figure, best, peak_memory
from tests.scaling.cluster import running_cluster


def crunch(n):
    return sum(k * k % 7 for k in range(n, n + 100_000))


def crunch_all(chunk):
    return [crunch(n) for n in chunk]


def processes(count):
    return ProcessPoolExecutor(count, multiprocessing.get_context("spawn"))


def cpu_bound(engine, executor, directly) -> Iterator[Figure]:
    items = range(400)
    alone, spread = each(crunch) >> list, each(crunch, executor=executor, chunk_size=20) >> list
    assert alone.run(items[:50]) == spread.run(items[:50])
    chunks = [items[at : at + 20] for at in range(0, len(items), 20)]
    one, two, direct = best(
        lambda: alone.run(items), lambda: spread.run(items), lambda: directly(crunch_all, chunks)
    )
    yield Figure(f"CPU-bound each, {engine}: one process / two", one / two)
    yield Figure(f"CPU-bound each, {engine}: headrace / written directly", two / direct, "<= 1.15")
    (tasks,) = best(lambda: (each(abs, executor=executor) >> list).run(range(500)))
    yield Figure(f"milliseconds for a task that does nothing, {engine}", tasks / 500 * 1000)


def write_partitions(folder, rows):
    Path(folder, "in").mkdir()
    lines = "".join(f"{n}\tname {n}\t{n % 500}.25\tnorth\t{n % 7}\n" for n in range(rows))
    for part in range(16):
        Path(folder, "in", f"{part}.tsv").write_text(f"id\tdesc\ttotal\tregion\tday\n{lines}")


def mapping_job(source, destination, **options):
    return jobs.mapping(
        transforms={
            "row": {"rename_keys": {"desc": "title"}, "accept_keys": ["id", "title", "total"]},
            "values": {"id": "to_integer", "total": "to_decimal"},
        },
        source={**source, "type": "csv", "opts": {"col_sep": "\t", "headers": True}},
        destination={"path": destination, "type": "csv"},
        **options,
    )


def all_partitions(folder, executor=None):
    return mapping_job(
        {"glob": f"{folder}/in/*.tsv"}, f"{folder}/out/{{name}}.csv", executor=executor
    )


def one_partition(path):
    return mapping_job({"path": str(path)}, f"{path.parents[1]}/out/{path.stem}.csv").run()


def partitions(engine, executor, directly) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        write_partitions(folder, 100_000)
        files = list(Path(folder, "in").iterdir())
        alone, spread = all_partitions(folder), all_partitions(folder, executor)
        one, two, direct = best(alone.run, spread.run, lambda: directly(one_partition, files))
    yield Figure(f"16-file mapping job, {engine}: one process / two", one / two)
    yield Figure(
        f"16-file mapping job, {engine}: headrace / written directly", two / direct, "<= 1.15"
    )


def driver_memory(rows):
    with tempfile.TemporaryDirectory() as folder:
        write_partitions(folder, rows)
        return peak_memory(
            "from tests.benchmarks.bench_scale import all_partitions, processes\n"
            f"with processes(2) as pool: all_partitions({folder!r}, pool).run()"
        )


def measure() -> Iterator[Figure]:
    with processes(2) as pool:
        for work in (cpu_bound, partitions):
            yield from work("processes", pool, lambda fn, tasks: list(pool.map(fn, tasks)))
    with running_cluster() as (client, _):
        for work in (cpu_bound, partitions):
            yield from work(
                "Dask",
                headrace.dask.executor(client),
                lambda fn, tasks: client.gather(client.map(fn, tasks, pure=False)),
            )
    small, large = driver_memory(20_000), driver_memory(200_000)
    yield Figure("the driver's peak memory at ten times the data", large / small, "<= 1.2")
