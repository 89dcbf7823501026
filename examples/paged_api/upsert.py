"""Upsert what has changed in an API into a database: `python upsert.py API_URL DATABASE_URL`.

`server.py` is such an API. It has cursors, answers 429 and 500 now and then, and on its second day
has a new field, and a fraction where there were only whole numbers. Each run asks only for the
customers that have changed since the run before.
"""

import sys
from datetime import datetime, timedelta

from headrace.io import read_json, read_new, write_sql

api, database = sys.argv[1:]
customers = read_new(
    lambda since: read_json(
        f"{api}&since={since.isoformat()}",
        at="data.items",
        next_page=lambda body, url: {"cursor": body["next"]},
    ),
    cursor=lambda customer: datetime.fromisoformat(customer["changed"]),
    start=datetime(2024, 1, 1),
    lag=timedelta(hours=3),
    name="customers",
    state=database,
)
table = write_sql(database, "customers", mode="upsert", key="id", evolve=True)
print((customers >> table).atomic().run().rows, "rows")
