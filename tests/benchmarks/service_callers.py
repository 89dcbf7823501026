"""The other process of `bench_service`: the upstreams, and callers that obey its input."""

import asyncio
import json
import sys

from tests.applications.upstream import Upstream


async def call(port, path, item, times):
    body = json.dumps({"customer": "ada", "item": item, "quantity": 2})
    head = f"POST {path} HTTP/1.1\r\nHost: a\r\nContent-Type: application/json\r\nConnection: close"
    for _ in range(times):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(f"{head}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
        answer = await reader.read()
        writer.close()
        assert answer.startswith(b"HTTP/1.1 200")
        assert answer.count(b"data: word") == (int(item) if item.isdecimal() else 0)


async def main():
    async with Upstream().serving() as url:
        print(url, flush=True)
        while line := await asyncio.to_thread(sys.stdin.readline):
            callers, *request = json.loads(line)
            await asyncio.gather(*(call(*request) for _ in range(callers)))
            print("done", flush=True)


if __name__ == "__main__":
    asyncio.run(main())
