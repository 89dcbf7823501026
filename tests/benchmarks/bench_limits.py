"""Very large cells, an endless record and very wide rows, for every file source and sink."""

import gzip
import os
import tempfile
from collections.abc import Iterator
from dataclasses import make_dataclass
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from time import perf_counter
from unittest import mock

from headrace.io import read_csv, read_jsonl, write_csv, write_jsonl
from headrace.jobs import mapping
from tests import servers
from tests.benchmarks.harness import Figure, best, peak_memory

CAP = 600 * 2**20

# A process that passes the cap fails, and so does the benchmark.
START = f"""
import os, resource
from headrace import *
from headrace.io import *
from headrace.jobs import mapping
resource.setrlimit(resource.RLIMIT_AS, ({CAP}, {CAP}))
os.chdir({{folder!r}})
cells = lambda unit: Extract(lambda: (unit * (15_000_000 // len(unit)) for _ in range(45)))
docs = lambda unit: cells(unit) >> each(lambda text: dict(id=1, doc=text))
count = fold(0, lambda total, row: total + 1)
ends = lambda path, kind, **opts: dict(path=path, type=kind, opts=opts)
"""

COPIES = {
    "CSV": ("docs('x')", "write_csv('a.csv')", "read_csv('a.csv')"),
    "CSV, quoted, over many lines": (
        "docs('a \"line\", of some length, which runs on\\n')",
        "write_csv('b.csv.gz')",
        "read_csv('b.csv.gz')",
    ),
    "JSON Lines": ("docs('x')", "write_jsonl('a.jsonl')", "read_jsonl('a.jsonl')"),
    "lines": ("cells('x')", "write_lines('a.txt')", "read_lines('a.txt')"),
    "S3": ("docs('x')", "write_csv('s3://bench/a.csv')", "read_csv('s3://bench/a.csv')"),
}


def under_the_cap(work, code, folder):
    began = perf_counter()
    peak = peak_memory(START.format(folder=str(folder)) + code) * 1024
    return Figure(f"{work}: peak ÷ the cap", peak / CAP, "", f"{perf_counter() - began:.1f} s")


def large_cells(folder, web):
    for name, (rows, sink, source) in COPIES.items():
        code = f"({rows} >> {sink}).run(); assert ({source} >> count).run() == 45"
        yield under_the_cap(f"45 cells of 15 MB, {name}", code, folder)
    code = f"assert (read_csv('{web}/a.csv') >> count).run() == 45"
    yield under_the_cap("45 cells of 15 MB, HTTP", code, folder)
    for file in ("a.csv", "b.csv.gz"):
        job = f"mapping(source=ends('{file}', 'csv', headers=True), destination=ends('c', 'csv'))"
        code = f"assert {job}.run().rows == 45"
        yield under_the_cap(f"45 cells of 15 MB, a mapping job on {file}", code, folder)


def endless_records(folder):
    bodies = {"cells": (b'"' + b"x" * 10_000 + b'\n",') * 100, "one cell": b"x" * 99 + b"\n"}
    for name, body in bodies.items():
        with gzip.open(folder / "endless.csv.gz", "wb", 1) as file:
            file.write(b"a,b\n" + b'"' * (name == "one cell"))
            for _ in range(800):
                file.write(body * max(1, 10**6 // len(body)))
        code = "assert type((read_csv('endless.csv.gz') >> count).safe_run().error) is DataError"
        yield under_the_cap(f"refusing a record of 800 MB, in {name}", code, folder)


def wide(width, folder):
    names = [f"c{n}" for n in range(width)]
    rows = [dict.fromkeys(names, 1), *[dict.fromkeys(names[1:], 1)] * 200]
    record = make_dataclass("Wide", [(name, int | None) for name in names])
    csv, jsonl = folder / f"{width}.csv", folder / f"{width}.jsonl"
    source = {"path": csv, "type": "csv", "opts": {"headers": True}}
    job = mapping(source=source, destination={"path": folder / "out.csv", "type": "csv"})
    return {
        "write_csv": lambda: write_csv(csv).run(rows),
        "read_csv": lambda: (read_csv(csv) >> list).run(),
        "read_csv(into=)": lambda: (read_csv(csv, record) >> list).run(),
        "write_jsonl": lambda: write_jsonl(jsonl).run(rows),
        "read_jsonl(into=)": lambda: (read_jsonl(jsonl, record) >> list).run(),
        "a mapping job": job.run,
    }


class Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


def measure() -> Iterator[Figure]:
    import boto3

    with (
        tempfile.TemporaryDirectory() as name,
        servers.moto_server(folder := Path(name)) as s3,
        mock.patch.dict(os.environ, servers.aws_settings(s3)),
        ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=name)) as web,
    ):
        boto3.Session().client("s3").create_bucket(Bucket="bench")
        Thread(target=web.serve_forever, daemon=True).start()
        yield from large_cells(folder, f"http://127.0.0.1:{web.server_port}")
        web.shutdown()
        yield from endless_records(folder)
        narrow = wide(500, folder)
        for work, broad in wide(5000, folder).items():
            small, large = best(narrow[work], broad)
            yield Figure(f"5,000 ÷ 500 columns, {work}", large / small, "<= 15", f"{large:.2f} s")
