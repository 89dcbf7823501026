from operator import itemgetter

from headrace import Load
from headrace.io import read_new
from tests.servers import execute

ID = itemgetter("id")


class Feed:
    """A source whose rows are `{"id": n}`, with that as their cursor."""

    def __init__(self, state, *ids):
        self.state, self.asked = state, []
        self.rows = [{"id": n} for n in ids]

    def add(self, *ids):
        self.rows += [{"id": n} for n in ids]

    def since(self, since):
        self.asked.append(since)
        return [dict(row) for row in self.rows if row["id"] >= since]

    def new(self, **options):
        usual = {"key": ID, "start": 0, "lag": 5, "name": "feed", "state": self.state}
        return read_new(self.since, cursor=ID, **usual | options)

    def waiting(self, **options):
        """The ids that a run would get."""
        return ids(self.new(**options).head(1000))

    def load(self, **options):
        return ids((self.new(**options) >> Load(list)).atomic().run())


def ids(rows):
    return [row["id"] for row in rows]


def stored(url, table="t"):
    return [n for (n,) in execute(url, f"SELECT id FROM {table} ORDER BY id")]
