"""Upsert every page of an API into a database: `python upsert.py API_URL DATABASE_URL`.

`server.py` is such an API. It has cursors, answers 429 and 500 now and then, and on its second day
has a new field, and a fraction where there were only whole numbers.
"""

import sys

from headrace.io import read_json, write_sql

api, database = sys.argv[1:]
customers = read_json(api, at="data.items", next_page=lambda body, url: {"cursor": body["next"]})
table = write_sql(database, "customers", mode="upsert", key="id", evolve=True)
print((customers >> table).run().rows, "rows")
