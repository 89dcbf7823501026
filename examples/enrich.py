"""Enrich a stream from a flaky, rate-limited HTTP API, which this starts on the loopback address.

Each item has its own timeout and retries. Those that cannot be had go to a rejects file.

Prints:
    57 products in out/products.jsonl
    rejected 19: HTTPError: HTTP Error 404: Not Found
    rejected 38: HTTPError: HTTP Error 404: Not Found
    rejected 57: HTTPError: HTTP Error 404: Not Found
"""

import json
import threading
import time
from collections import Counter, deque
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

from headrace import Extract, Transform, each
from headrace.io import read_jsonl, write_jsonl

REQUESTS_PER_SECOND = 80


class Catalogue(BaseHTTPRequestHandler):
    """Knows most products, but is sometimes busy or slow, and turns away those who hurry."""

    asked: Counter[int] = Counter()  # noqa: RUF012
    recent: deque[float] = deque([0.0], maxlen=REQUESTS_PER_SECOND)  # noqa: RUF012

    def do_GET(self) -> None:
        product, now = int(self.path.strip("/")), time.monotonic()
        self.asked[product] += 1
        first_time = self.asked[product] == 1
        self.recent.append(now)
        if first_time and product % 25 == 0:
            time.sleep(1)
        status = 200
        if len(self.recent) == REQUESTS_PER_SECOND and now - self.recent[0] < 1:
            status = 429
        elif product % 19 == 0:
            status = 404
        elif first_time and product % 7 == 0:
            status = 503
        with suppress(ConnectionError):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps({"id": product, "price": product * 3}).encode())

    def log_message(self, format: str, *args: Any) -> None:
        pass


server = ThreadingHTTPServer(("127.0.0.1", 0), Catalogue)
threading.Thread(target=server.serve_forever, daemon=True).start()
client = build_opener(ProxyHandler({}))


@Transform
def look_up(product: int) -> object:
    with client.open(f"http://127.0.0.1:{server.server_port}/{product}", timeout=5) as answer:
        return json.load(answer)


def may_pass(error: Exception) -> bool:
    if isinstance(error, HTTPError):
        return error.code == 429 or error.code >= 500
    return isinstance(error, OSError)


enrich = each(
    look_up.with_timeout(0.5).with_retry(max_attempts=8, jitter=0.5, on=may_pass),
    workers=10,
    rate=REQUESTS_PER_SECOND * 0.9,
    rejects=write_jsonl("out/rejects.jsonl"),
    max_rejects=0.1,
)

written = (Extract(range(1, 61)) >> enrich >> write_jsonl("out/products.jsonl")).run()
print(f"{written.rows} products in {written.location}")
for row in read_jsonl("out/rejects.jsonl").run():
    print(f"rejected {row['item']}:", *row["errors"])
