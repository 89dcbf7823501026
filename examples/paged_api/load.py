"""Keep a table equal to an API, night after night: `python load.py API_URL DATABASE_URL`.

`server.py` is such an API. Its tokens expire, it pages by POST, and it answers 429 now and then.
Its orders change, arrive late, gain and lose fields, and are deleted. `$SECRET` holds its secret.
"""

import os
import sys
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any

from authlib.integrations.requests_client import OAuth2Session

from headrace import Node
from headrace.io import Url, read_json, read_new, write_sql

api, database = sys.argv[1:3]
session = OAuth2Session("shop", os.environ["SECRET"], token_endpoint=f"{api}/token", leeway=1)


def orders(**wanted: object) -> Node[object, Iterator[dict[str, Any]]]:
    session.fetch_token(grant_type="client_credentials")
    search = Url(f"{api}/orders/search", session=session, json=wanted)
    return read_json(search, at="data", next_page=lambda body, url: {"cursor": body["next"]})


changes = read_new(
    lambda since: orders(since=since),
    cursor=lambda order: datetime.fromisoformat(order["changed"]),
    start=datetime(2024, 1, 1),
    lag=timedelta(hours=3),
    name="orders",
    state=database,
)
table = write_sql(
    database, "orders", "upsert", "id", delete_when=lambda o: o["gone"], absent="null", evolve=True
)
if __name__ == "__main__":
    print((changes >> table).atomic().run().rows, "rows")
