"""The services that `examples/service` calls, on loopback."""

import asyncio
import json
import socket
from collections import Counter
from contextlib import asynccontextmanager, suppress
from urllib.parse import parse_qs, urlsplit

import uvicorn

ANSWERS = {
    "/customer": {"name": "Ada", "discount": "0.10"},
    "/stock": {"on_hand": 5, "price": "10.00"},
    "/tax": {"rate": "0.05"},
}


class Upstream:
    """`faults[path]` lists what the next calls meet: a status, or "hang".

    `/advice?name=N` gives N words, and any other name gives one and then hangs.
    """

    def __init__(self):
        self.faults, self.calls, self.connections = {}, Counter(), 0

    @asynccontextmanager
    async def serving(self):
        async with await asyncio.start_server(self._connection, "127.0.0.1") as server:
            yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"

    async def _connection(self, reader, writer):
        self.connections += 1
        try:
            with suppress(asyncio.IncompleteReadError, ConnectionError):
                while await self._answer(await reader.readuntil(b"\r\n\r\n"), writer):
                    pass
                await reader.read()
        finally:
            self.connections -= 1
            writer.close()

    async def _answer(self, request, writer):
        url = urlsplit(request.split()[1].decode())
        self.calls[url.path] += 1
        status = faults.pop(0) if (faults := self.faults.get(url.path)) else 200
        if status == "hang":
            return False
        if url.path == "/advice":
            [name] = parse_qs(url.query)["name"]
            writer.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
            writer.write(b"6\r\nword\n\n\r\n" * (int(name) if name.isdecimal() else 1))
            writer.write(b"0\r\n\r\n" * name.isdecimal())
            return name.isdecimal()
        body = json.dumps(ANSWERS[url.path])
        writer.write(f"HTTP/1.1 {status} X\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
        return True


@asynccontextmanager
async def served(app):
    """Serve an ASGI application, and give its port."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, lifespan="off", ws="none"))
        serving = asyncio.create_task(server.serve([listener]))
        try:
            yield listener.getsockname()[1]
        finally:
            server.should_exit = True
            await serving
