"""The CPU that a request to `examples/service` takes, beside the same written by hand.

Requests go straight to the ASGI application, and the upstreams run in another process, so that
neither a web server's work nor theirs hides the difference.
"""

import ast
import asyncio
import json
import sqlite3
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import aclosing, asynccontextmanager, closing
from pathlib import Path
from time import process_time
from typing import Annotated

import httpx
from fastapi import Depends, FastAPI
from fastapi.responses import StreamingResponse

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


async def post(app, path, item):
    body, sent = json.dumps({"customer": "ada", "item": item, "quantity": 2}).encode(), []
    scope = {"type": "http", "asgi": {"spec_version": "2.4"}, "method": "POST", "path": path}
    scope |= {"query_string": b"", "headers": [(b"content-type", b"application/json")]}

    async def receive():
        return {"type": "http.request", "body": body}

    async def send(message):
        sent.append(message)

    await app(scope, receive, send)
    assert sent[0]["status"] == 200
    return len(sent)


async def compare(work, settings, path, item, target):
    apps, times = (app_by_hand(settings), create_app(settings)), [float("inf")] * 2
    assert await post(apps[0], path, item) == await post(apps[1], path, item)
    for _ in range(15):
        for n, app in enumerate(apps):
            began = process_time()
            for _ in range(20):
                await post(app, path, item)
            times[n] = min(times[n], (process_time() - began) / 20)
    assert not [thread for thread in threading.enumerate() if thread.name == "headrace"]
    detail = f"{times[1] * 1000:.2f} ms and {times[0] * 1000:.2f} ms"
    return Figure(f"{work}: CPU ÷ that by hand", times[1] / times[0], target, detail)


async def figures(settings):
    async with httpx.AsyncClient(base_url=settings.upstream) as client:
        return [
            await compare("an order", settings, "/orders", "tea", "<= 1.15"),
            await compare("50 events", settings, "/advice", "50", "<= 1.15"),
            await compare(
                "an order, on a shared client", Pooled(settings, client), "/orders", "tea", ""
            ),
            await compare("1,000 events", settings, "/advice", "1000", ""),
        ]


def lines(path):
    """Those with code on them, but for imports and docstrings."""
    text = Path(path).read_text()
    kept = [
        n for n in ast.parse(text).body if not isinstance(n, ast.Import | ast.ImportFrom | ast.Expr)
    ]
    return sum(bool(line.strip()) for line in text.splitlines()[kept[0].lineno - 1 :])


def measure() -> Iterator[Figure]:
    ours, theirs = lines(ROOT / "examples/service/flows.py"), lines(service_by_hand.__file__)
    yield Figure(
        "lines of the flows ÷ those by hand", ours / theirs, "<= 1", f"{ours} and {theirs}"
    )
    command = [sys.executable, "-m", "tests.applications.upstream"]
    with (
        subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as upstream,
        tempfile.TemporaryDirectory() as folder,
    ):
        try:
            settings = Settings(upstream.stdout.readline().strip(), f"{folder}/orders.sqlite")
            yield from asyncio.run(figures(settings))
        finally:
            upstream.kill()
