"""The CPU that a request to `examples/service` takes, beside the same written by hand.

Both are served by uvicorn. The callers and the upstreams run in another process.
"""

import ast
import asyncio
import json
import sqlite3
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import aclosing, asynccontextmanager, closing
from pathlib import Path
from statistics import median
from subprocess import PIPE
from time import process_time
from typing import Annotated

import httpx
from fastapi import Depends, FastAPI
from fastapi.responses import StreamingResponse

from tests.applications.upstream import served
from tests.benchmarks.harness import ROOT, Figure

sys.path.insert(0, str(ROOT / "examples/service"))

from app import STATUSES, create_app, refusal
from shop import Order, Receipt, Settings, Shop, check

from tests.benchmarks import service_by_hand


def app_by_hand(settings):
    app = FastAPI(exception_handlers=dict.fromkeys(STATUSES, refusal))

    @app.post("/orders")
    async def orders(order: Order) -> Receipt:
        async with settings.open() as shop:
            return await service_by_hand.place(shop, order)

    async def events(order: Order):
        async with settings.open() as shop:
            checked = check(order).get_or_raise()
            async with aclosing(service_by_hand.advise(shop, checked)) as rows:
                yield rows

    @app.post("/advice")
    async def advice(rows: Annotated[object, Depends(events)]):
        return StreamingResponse(rows, media_type="text/event-stream")

    return app


class Pooled:
    """Settings under which all requests share one client, and so its connections."""

    def __init__(self, settings, client):
        self._settings, self._client = settings, client

    @asynccontextmanager
    async def open(self):
        with closing(sqlite3.connect(self._settings.database)) as session, session:
            yield Shop(self._client, session)


async def compare(other, settings, work, callers, path, item, target=""):
    # The median of many short rounds, since the best of them moves by several points.
    rounds = [], []
    async with served(app_by_hand(settings)) as theirs, served(create_app(settings)) as ours:
        for _ in range(100 if target else 25):
            for spent, port in zip(rounds, (theirs, ours), strict=True):
                began = process_time()
                other.stdin.write(
                    json.dumps([callers, port, path, item, 20 // callers]).encode() + b"\n"
                )
                assert await other.stdout.readline() == b"done\n"
                spent.append((process_time() - began) / 20)
    times = [*map(median, rounds)]
    assert not [thread for thread in threading.enumerate() if thread.name == "headrace"]
    by_means = sum(rounds[1]) / sum(rounds[0])  # With the rounds that hold a full collection.
    detail = f"{times[1] * 1000:.2f} ms and {times[0] * 1000:.2f} ms; {by_means:.2f} by the means"
    return Figure(
        f"{work}, {callers} at a time: CPU ÷ that by hand", times[1] / times[0], target, detail
    )


async def figures(folder):
    other = await asyncio.create_subprocess_exec(
        sys.executable, "-m", "tests.benchmarks.service_callers", cwd=ROOT, stdin=PIPE, stdout=PIPE
    )
    settings = Settings((await other.stdout.readline()).decode().strip(), f"{folder}/orders.sqlite")
    try:
        async with httpx.AsyncClient(base_url=settings.upstream) as client:
            cases = [
                (settings, "an order", 10, "/orders", "tea", "<= 1.2"),
                (settings, "an order", 1, "/orders", "tea"),
                (Pooled(settings, client), "an order on a shared client", 1, "/orders", "tea"),
                (settings, "50 events", 10, "/advice", "50", "<= 1.2"),
                (settings, "50 events", 1, "/advice", "50"),
            ]
            return [await compare(other, *case) for case in cases]
    finally:
        other.stdin.close()
        await other.wait()


def lines(path):
    """Those with code on them, but for imports and docstrings."""
    text = Path(path).read_text()
    kept = [
        n for n in ast.parse(text).body if not isinstance(n, ast.Import | ast.ImportFrom | ast.Expr)
    ]
    return sum(bool(line.strip()) for line in text.splitlines()[kept[0].lineno - 1 :])


def measure() -> Iterator[Figure]:
    ours, theirs = lines(ROOT / "examples/service/flows.py"), lines(service_by_hand.__file__)
    yield Figure("lines of the flows ÷ those by hand", ours / theirs, "", f"{ours} and {theirs}")
    with tempfile.TemporaryDirectory() as folder:
        yield from asyncio.run(figures(folder))
