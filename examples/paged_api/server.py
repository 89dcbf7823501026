"""An unreliable API for `upsert.py`, on this machine only. It prints a URL for each of two days."""

import itertools
import json
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit

FIRST = [{"id": n, "credit": 100, "changed": f"2024-03-01T0{n}:30:00"} for n in range(1, 6)]
LATER = [
    {"id": n, "credit": 100.5, "tier": "gold", "changed": "2024-03-02T09:00:00"}
    for n in range(4, 8)
]
DAYS = {"1": FIRST, "2": FIRST[:3] + LATER}
STATUSES = itertools.cycle([200, 429, 200, 500, 200, 200])


class Customers(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        url, status = urlsplit(self.path), next(STATUSES)
        query = dict(parse_qsl(url.query))
        rows = [row for row in DAYS[query["day"]] if str(row["changed"]) >= query["since"]]
        start = int(query.get("cursor", 0))
        page = {
            "data": {"items": rows[start : start + 2]},
            "next": str(start + 2) if start + 2 < len(rows) else None,
        }
        self.send_response(status)
        if status == 429:
            self.send_header("Retry-After", "1")
        self.end_headers()
        self.wfile.write(json.dumps(page if status == 200 else {"error": "try later"}).encode())


with HTTPServer(("127.0.0.1", 0), Customers) as server:
    print(
        *(f"http://127.0.0.1:{server.server_port}/customers?day={day}" for day in DAYS), flush=True
    )
    server.serve_forever()
