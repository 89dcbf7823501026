"""What the service knows about orders. Nothing here retries, waits or runs two things at once."""

import sqlite3
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import httpx

from headrace import Validated

USUAL_TAX = Decimal("0.20")
_TLS = ssl.create_default_context()  # Making one takes longer than a whole request.


@dataclass(frozen=True)
class Order:
    customer: str
    item: str
    quantity: int


@dataclass(frozen=True)
class Customer:
    name: str
    discount: Decimal


@dataclass(frozen=True)
class Stock:
    on_hand: int
    price: Decimal


@dataclass(frozen=True)
class Receipt:
    number: int
    name: str
    total: Decimal


class Busy(Exception):
    """An upstream service has failed, and may well answer the next time."""

    def __init__(self, retry_after: float = 0) -> None:
        self.retry_after = retry_after


class SoldOut(Exception):
    pass


def check(order: Order) -> Validated[str, Order]:
    problems = [f"{name} is empty" for name in ("customer", "item") if not getattr(order, name)]
    if not 1 <= order.quantity <= 100:
        problems.append("quantity must be from 1 to 100")
    return Validated.invalid(*problems) if problems else Validated.valid(order)


def usual_tax(order: Order) -> Decimal:
    return USUAL_TAX


def price(order: Order, customer: Customer, stock: Stock, tax: Decimal) -> Decimal:
    if order.quantity > stock.on_hand:
        raise SoldOut(f"only {stock.on_hand} left")
    return round(order.quantity * stock.price * (1 - customer.discount) * (1 + tax), 2)


def as_event(word: str) -> str:
    return f"data: {word}\n\n"


@dataclass(frozen=True)
class Shop:
    """One request's connections."""

    client: httpx.AsyncClient
    session: sqlite3.Connection

    async def customer(self, order: Order) -> Customer:
        found = await self._get("/customer", order.customer)
        return Customer(found["name"], Decimal(found["discount"]))

    async def stock(self, order: Order) -> Stock:
        found = await self._get("/stock", order.item)
        return Stock(found["on_hand"], Decimal(found["price"]))

    async def tax(self, order: Order) -> Decimal:
        return Decimal((await self._get("/tax", order.item))["rate"])

    async def advice(self, order: Order) -> AsyncIterator[str]:
        """A writer's words on the item, as they come."""
        async with self.client.stream("GET", "/advice", params={"name": order.item}) as response:
            async for line in response.raise_for_status().aiter_lines():
                yield line

    def save(self, order: Order, customer: Customer, total: Decimal) -> Receipt:
        row = order.customer, order.item, order.quantity, str(total)
        [[number]] = self.session.execute(
            "INSERT INTO orders VALUES (?, ?, ?, ?) RETURNING rowid", row
        )
        return Receipt(number, customer.name, total)

    async def _get(self, path: str, name: str) -> Any:
        try:
            response = await self.client.get(path, params={"name": name})
        except httpx.TransportError as error:
            raise Busy from error
        if response.status_code == 429 or response.is_server_error:
            wait = response.headers.get("Retry-After", "")
            raise Busy(int(wait) if wait.isdecimal() else 0)
        return response.raise_for_status().json()


@dataclass(frozen=True)
class Settings:
    upstream: str
    database: str

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Shop]:
        """Commits if the block succeeds."""
        async with httpx.AsyncClient(base_url=self.upstream, verify=_TLS) as client:
            with closing(sqlite3.connect(self.database)) as session, session:
                session.execute(
                    "CREATE TABLE IF NOT EXISTS orders (customer, item, quantity, total)"
                )
                yield Shop(client, session)
