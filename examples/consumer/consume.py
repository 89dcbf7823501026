"""Post the payments in a Redis stream to a ledger: `python consume.py REDIS_URL LEDGER_URL`.

Each message has a field `body`, with JSON such as `{"account": "a", "amount": 5}`. Payments go in
batches, each account's in order, and are acknowledged once the ledger has them. A message that
cannot be read goes to `dead.jsonl`. While the ledger is down, the consumer waits. On SIGTERM it
finishes what it has taken. After `kill -9` the next run takes that again, so the ledger must ignore
an id that it has seen.
"""

import asyncio
import json
import signal
import sys
from collections import deque
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from typing import Any

import httpx
from redis import ResponseError
from redis.asyncio import Redis

from headrace import Extract, Node, Rejected, batch, each, each_batch, prefetch
from headrace.io import append_jsonl

STREAM, GROUP = "payments", "ledger"
Payment = dict[str, Any]


def parse(message: tuple[str, dict[str, str]]) -> Payment:
    body = json.loads(message[1]["body"])
    return {"id": message[0], "account": str(body["account"]), "amount": int(body["amount"])}


def drain(rows: Iterable[object]) -> None:
    deque(rows, maxlen=0)


def is_outage(error: Exception) -> bool:
    if isinstance(error, httpx.HTTPStatusError):
        return error.response.is_server_error
    return isinstance(error, httpx.TransportError)


async def consume(redis: Any, ledger: httpx.AsyncClient, stopping: asyncio.Event) -> None:
    async def messages() -> AsyncIterator[tuple[str, dict[str, str]]]:
        after = "0"  # First those that an earlier run took, and then with ">" the new ones.
        while not stopping.is_set():
            reply = await redis.xreadgroup(GROUP, "only", {STREAM: after}, count=100, block=200)
            taken = reply[0][1] if reply else []
            after = taken[-1][0] if taken and after != ">" else ">"
            for message in taken:
                yield message

    async def post(payments: list[Payment]) -> list[str]:
        (await ledger.post("/payments", json=payments)).raise_for_status()
        return [payment["id"] for payment in payments]

    async def acknowledge(ids: list[str]) -> list[str]:
        await redis.xack(STREAM, GROUP, *ids)
        return ids

    @Node
    async def acknowledge_dead(rejects: list[Rejected]) -> None:
        await acknowledge([reject.item[0] for reject in rejects])

    bury = batch(1) >> each(append_jsonl("dead.jsonl").then(acknowledge_dead)) >> drain
    deliver = Node(post).with_retry(max_attempts=None, on=is_outage) >> acknowledge
    flow = (
        Extract(messages)
        >> prefetch(100)
        >> each(parse, rejects=bury, max_rejects=1.0)
        >> each_batch(deliver, 50, within=0.05, workers=4, key=lambda payment: payment["account"])
        >> drain
    )
    await flow.run_async()


async def main(redis_url: str, ledger_url: str) -> None:
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, (stopping := asyncio.Event()).set)
    redis = Redis.from_url(redis_url, decode_responses=True)
    async with redis, httpx.AsyncClient(base_url=ledger_url) as ledger:
        with suppress(ResponseError):  # The group exists already.
            await redis.xgroup_create(STREAM, GROUP, "0", mkstream=True)
        await consume(redis, ledger, stopping)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
