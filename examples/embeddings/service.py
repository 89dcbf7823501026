"""A paid API for `embed.py`, on this machine only: `python service.py TOKENS_A_MINUTE`.

It prints its URL, and then how many texts each call was billed for. It answers 429 to one call in
ten, and to a caller who has used a second's tokens in advance. One call in twenty is slow.
"""

import itertools
import json
import sys
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PER_SECOND = float(sys.argv[1]) / 60
CALLS, LOCK = itertools.count(1), threading.Lock()


class Embeddings(BaseHTTPRequestHandler):
    paid_until = 0.0

    def do_POST(self) -> None:
        texts = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["texts"]
        with LOCK:
            call, now = next(CALLS), time.monotonic()
            if is_taken := call % 10 > 0 and Embeddings.paid_until < now + 1:
                tokens = sum(len(text.split()) for text in texts)
                Embeddings.paid_until = max(Embeddings.paid_until, now) + tokens / PER_SECOND
                print(len(texts), flush=True)
        time.sleep(0.5 if call % 20 == 7 else 0.01)
        with suppress(ConnectionError):
            self.send_response(200 if is_taken else 429)
            self.end_headers()
            vectors = [[len(text), len(text.split())] for text in texts if is_taken]
            self.wfile.write(json.dumps(vectors).encode())


with ThreadingHTTPServer(("127.0.0.1", 0), Embeddings) as server:
    print(f"http://127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()
