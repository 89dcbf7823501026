"""An API for `load.py`, on this machine only: `python server.py [ORDERS_A_DAY TOKEN_LIFE]`.

It prints its URL. Press Enter to let a day pass, and see its orders. Its secret is "millrace".
"""

import json
import secrets
import sys
import threading
import time
from base64 import b64encode
from datetime import datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from typing import Any

ORDERS_A_DAY, TOKEN_LIFE = map(int, sys.argv[1:] or ["20", "3"])
PAGE = max(5, ORDERS_A_DAY // 40)
orders: dict[int, dict[str, Any]] = {}
tokens: dict[str, float] = {}
ids, requests = count(1), count(1)


def pass_a_day(number: int) -> None:
    evening = datetime(2024, 3, 28, 22) + timedelta(days=number)
    for n, old in list(orders.items()):
        if n % 7 == number and not old["gone"]:
            old.pop("note", None)
            old |= {"amount": old["amount"] + 0.5, "changed": evening.isoformat()}
        elif n % 19 == number and not old["gone"]:
            orders[n] = {"id": n, "gone": True, "changed": evening.isoformat()}
    for place in range(ORDERS_A_DAY):
        # The first has yesterday's time, and was not there yet when that night's load ran.
        changed = evening - timedelta(hours=25 if place == 0 else 12 * place / ORDERS_A_DAY)
        new = {"id": (n := next(ids)), "day": str(changed.date()), "amount": n % 90, "note": "new"}
        orders[n] = new | {"gone": False, "changed": changed.isoformat(timespec="seconds")}
        orders[n] |= {"channel": "web"} if number >= 3 else {}
    if number == 6:
        del orders[ORDERS_A_DAY + 7]


def search(wanted: dict[str, Any]) -> dict[str, object]:
    since, month, start = wanted.get("since", ""), wanted.get("month", ""), wanted.get("cursor", 0)
    found = [
        o for o in orders.values() if o["changed"] >= since and o.get("day", "").startswith(month)
    ]
    end = start + PAGE
    return {"data": found[start:end], "next": end if end < len(found) else None}


class Api(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        sign = self.headers.get("Authorization", "")
        if self.path == "/token" and sign == f"Basic {b64encode(b'shop:millrace').decode()}":
            tokens[f"Bearer {(token := secrets.token_hex())}"] = time.time() + TOKEN_LIFE
            self.reply(
                200, {"access_token": token, "token_type": "Bearer", "expires_in": TOKEN_LIFE}
            )
        elif tokens.get(sign, 0) < time.time():
            self.reply(401, {"error": "the token has expired"})
        elif (number := next(requests)) % (4 * PAGE) == 3:
            self.reply(429, {"error": "slow down"}, wait=3 if number == 3 else 0)
        else:
            self.reply(200, search(json.loads(body)))

    def reply(self, status: int, body: object, wait: int | None = None) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        if wait is not None:
            self.send_header("Retry-After", str(wait))
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


with ThreadingHTTPServer(("127.0.0.1", 0), Api) as server:
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(f"http://127.0.0.1:{server.server_port}", flush=True)
    for day, _ in enumerate(sys.stdin, 1):
        pass_a_day(day)
        print(json.dumps([order for order in orders.values() if not order["gone"]]), flush=True)
