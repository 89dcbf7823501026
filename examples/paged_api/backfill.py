"""Load a month again: `python backfill.py API_URL DATABASE_URL 2024-03`.

That also removes the orders which the API has dropped without a word.
"""

import sys

from load import database, orders

from headrace.io import write_sql

month = sys.argv[3]
(
    orders(month=month)
    >> write_sql(database, "orders", "replace", where="day LIKE :day", params={"day": f"{month}-%"})
).run()
