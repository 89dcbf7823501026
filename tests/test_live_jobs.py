"""The examples `consumer` and `embeddings`, run as their docstrings say."""

import asyncio
import json
import runpy
import signal
import subprocess
import sys
import uuid
from pathlib import Path

import httpx
import pytest

from headrace.io import read_jsonl, write_jsonl
from tests.io.helpers import rows
from tests.servers import address, real
from tests.support import PATIENCE, ROOT, eventually

CONSUMER = ROOT / "examples/consumer/consume.py"


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def body(n):
    return "{" if n % 97 == 5 else json.dumps({"account": "abcdefg"[n * n % 7], "amount": n})


class Ledger:
    """Keeps each payment once. It is down for the calls whose numbers are in `outage`."""

    def __init__(self, web, outage=range(0)):
        self.payments, self.received, self.calls, self.outage = {}, 0, 0, outage
        web.serve("/payments", self.answer)

    def answer(self, request):
        payments = json.loads(request.rfile.read(int(request.headers["Content-Length"])))
        self.calls += 1
        if self.calls in self.outage:
            return request.reply(b"", 503)
        self.received += len(payments)
        for payment in payments:
            self.payments.setdefault(payment["id"], payment)
        return request.reply(b"")

    def check(self, count):
        good = [n for n in range(count) if body(n) != "{"]
        assert sorted(payment["amount"] for payment in self.payments.values()) == good
        for account in "abcdefg":
            amounts = [p["amount"] for p in self.payments.values() if p["account"] == account]
            assert amounts == sorted(amounts)
        assert len({row["item"][0] for row in rows(read_jsonl("dead.jsonl"))}) == count - len(good)


class InProcess:
    """The two commands that the consumer uses, on a queue that gives 120 unacknowledged at most."""

    def __init__(self, count):
        self.waiting = [(f"{n}-0", {"body": body(n)}) for n in range(count)]
        self.pending = set()

    async def xreadgroup(self, group, name, streams, count, block):
        await asyncio.sleep(0.001)
        room = min(count, 120 - len(self.pending)) if streams["payments"] == ">" else 0
        taken, self.waiting = self.waiting[:room], self.waiting[room:]
        self.pending.update(key for key, _ in taken)
        return [("payments", taken)] if taken else []

    async def xack(self, stream, group, *ids):
        self.pending.difference_update(ids)


def test_the_consumer_outlives_an_outage_and_acknowledges_everything(web):
    ledger, queue = Ledger(web, outage=range(3, 9)), InProcess(600)

    async def main():
        async with httpx.AsyncClient(base_url=web.url) as client, asyncio.timeout(PATIENCE * 2):
            consume = runpy.run_path(CONSUMER)["consume"]
            task = asyncio.create_task(consume(queue, client, stopping := asyncio.Event()))
            while queue.waiting and not task.done():
                await asyncio.sleep(0.001)
            stopping.set()
            await task

    asyncio.run(main())
    assert (queue.pending, ledger.received) == (set(), len(ledger.payments))
    ledger.check(600)


@pytest.mark.parametrize("server", real("redis"))
def test_the_consumer_of_a_real_stream_loses_nothing_to_sigterm_or_a_kill(server, web):
    import redis

    url, ledger, count = f"redis://{address(server)}", Ledger(web, outage=range(5, 12)), 9000
    with redis.Redis.from_url(url) as client:
        client.delete("payments")

        def consume_until(total, ending):
            for n in range(client.xlen("payments"), min(count, total + 2000)):
                client.xadd("payments", {"body": body(n)})
            with subprocess.Popen([sys.executable, CONSUMER, url, web.url]) as consumer:
                try:
                    eventually(lambda: len(ledger.payments) >= total)
                finally:
                    consumer.send_signal(ending)
            return consumer.returncode, client.xpending("payments", "ledger")["pending"]

        assert consume_until(1000, signal.SIGTERM) == (0, 0)
        assert ledger.received == len(ledger.payments)
        assert consume_until(4000, signal.SIGKILL)[1] > 0
        good = sum(body(n) != "{" for n in range(count))
        assert consume_until(good, signal.SIGTERM) == (0, 0)
    ledger.check(count)


def test_embedding_that_is_killed_pays_only_for_the_rest_even_without_a_document():
    folder, limit = ROOT / "examples/embeddings", "3000000"
    documents = [{"id": n, "text": "word " * (n % 30) + uuid.UUID(int=n).hex} for n in range(5000)]
    write_jsonl("documents.jsonl").run(documents)
    command = [sys.executable, folder / "service.py", limit]
    with subprocess.Popen(command, stdout=-1, stderr=-1, text=True) as service:
        try:
            job = [sys.executable, folder / "embed.py", service.stdout.readline().strip(), limit]
            with subprocess.Popen(job) as first:
                paid = 0
                while paid < 3500:
                    paid += int(service.stdout.readline())
                first.kill()
            assert not Path("vectors.jsonl").exists()
            del documents[10]
            write_jsonl("documents.jsonl").run(documents)
            assert subprocess.run(job, stdout=-1, text=True).stdout == "4999 vectors\n"
        finally:
            service.terminate()
        paid += sum(map(int, service.stdout.read().split()))
        assert '" 429' in service.stderr.read()
    assert 5000 <= paid <= 5000 + 8 * 64
    assert rows(read_jsonl("vectors.jsonl")) == [
        {"id": each["id"], "vector": [len(each["text"]), each["id"] % 30 + 1]} for each in documents
    ]
