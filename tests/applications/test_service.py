"""`examples/service`: its flows with no server, and the whole of it on loopback."""

import asyncio
import importlib
import sqlite3
import sys
from contextlib import asynccontextmanager, closing
from dataclasses import asdict
from decimal import Decimal
from types import SimpleNamespace

import httpx
import pytest

from headrace import InvalidRow
from headrace.testing import no_delays
from tests.applications.upstream import Upstream, served
from tests.support import PATIENCE, ROOT, raises


@pytest.fixture(scope="module")
def service():
    names = "shop", "flows", "app"
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT / "examples/service")
        yield SimpleNamespace(**{name: importlib.import_module(name) for name in names})
    for name in names:
        del sys.modules[name]


@pytest.fixture
def order(service):
    return service.shop.Order("ada", "tea", 2)


def test_the_flow_needs_no_server(service, order):
    shop = service.shop

    class FakeShop:
        def customer(self, order):
            return shop.Customer("Ada", Decimal(0))

        def stock(self, order):
            return shop.Stock(9, Decimal(5))

        def tax(self, order):
            return Decimal("0.5")

        def save(self, order, customer, total):
            return total

    flow = service.flows.place.provide(FakeShop())
    assert flow.run(order) == 15
    with no_delays() as waits:
        assert flow.replace("tax", raises(shop.Busy(retry_after=1))).run(order) == 12
    assert waits == [1, 1]
    with pytest.raises(InvalidRow, match="item is empty; quantity must be"):
        flow.run(shop.Order("ada", "", 0))


@pytest.fixture
def running(service, tmp_path, no_threads):
    """Runs a test's coroutine with a client, the upstreams, and the shops that were opened."""
    database = tmp_path / "orders.sqlite"

    async def main(test):
        upstream, shops = Upstream(), []
        async with upstream.serving() as url:
            real = service.shop.Settings(url, str(database))

            @asynccontextmanager
            async def recorded():
                async with real.open() as shop:
                    shops.append(shop)
                    yield shop

            app = service.app.create_app(SimpleNamespace(open=recorded))
            async with (
                served(app) as port,
                httpx.AsyncClient(base_url=f"http://127.0.0.1:{port}") as client,
            ):
                await test(client, upstream, shops)
                async with asyncio.timeout(PATIENCE):
                    while upstream.connections or not all(each.client.is_closed for each in shops):
                        await asyncio.sleep(0.002)
        for shop in shops:
            with pytest.raises(sqlite3.ProgrammingError, match="closed"):
                shop.session.execute("SELECT 1")
        with closing(sqlite3.connect(database)) as session:
            return session.execute("SELECT * FROM orders").fetchall()

    return lambda test: asyncio.run(main(test))


def test_an_order_is_saved_in_spite_of_busy_upstreams(running, order):
    async def test(client, upstream, shops):
        upstream.faults = {"/stock": [429, 500], "/tax": [503] * 3}
        with no_delays():
            response = await client.post("/orders", json=asdict(order))
        assert response.json() == {"number": 1, "name": "Ada", "total": "21.60"}
        assert upstream.calls == {"/customer": 1, "/stock": 3, "/tax": 3}

    assert running(test) == [("ada", "tea", 2, "21.60")]


def test_a_refused_order_saves_nothing_and_leaves_no_call_behind(running, order):
    async def test(client, upstream, shops):
        for path in ("/orders", "/advice"):
            bad = await client.post(path, json={"customer": "", "item": "", "quantity": 1})
            assert (bad.status_code, len(bad.json()["reasons"]), upstream.calls) == (422, 2, {})
        assert (
            await client.post("/orders", json=asdict(order) | {"quantity": 6})
        ).status_code == 409
        upstream.faults = {"/customer": ["hang"] * 3, "/stock": [500] * 3}
        with no_delays():
            assert (await client.post("/orders", json=asdict(order))).status_code == 503

    assert running(test) == []


def test_events_arrive_whole(running, order):
    async def test(client, upstream, shops):
        response = await client.post("/advice", json=asdict(order) | {"item": "3"})
        assert response.text == "data: word\n\n" * 3

    running(test)


def test_all_is_closed_when_the_caller_leaves_in_mid_stream(running, order):
    async def test(client, upstream, shops):
        async with client.stream("POST", "/advice", json=asdict(order)) as response:
            lines = response.aiter_lines()
            assert await anext(lines) == "data: word"
            assert (upstream.connections, shops[0].client.is_closed) == (1, False)

    running(test)
