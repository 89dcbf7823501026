"""The rows in this folder's files, and the script that wrote them.

Each subfolder holds what one release's own sinks wrote, and is never written again. To add one, run
this in the new folder, with that release's `src` on PYTHONPATH. 0.1.0 is commit 1911492.
"""

from dataclasses import dataclass
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum
from pathlib import Path
from uuid import UUID


class Grade(Enum):
    FINE = "fine"
    COARSE = "coarse"


@dataclass
class Farm:
    name: str
    acres: int


@dataclass
class Sack:
    id: int
    note: str
    kilos: float
    price: Decimal
    exact: Decimal
    huge: int
    dry: bool
    day: date
    weighed: datetime
    sold: datetime
    opens: time
    grade: Grade
    tag: UUID
    marks: list[str]
    extra: dict[str, int]
    farm: Farm
    spare: int | None


NOTES = ["rye", "", " Größe ", 'a "b", c; d\te|f', "two\nlines\r\nmore", "NA", "007", "\\N"]
SACKS = [
    Sack(
        id=n,
        note=note,
        kilos=0.1 * n - 0.2,
        price=Decimal("4.20") * n,
        exact=Decimal("1234567890123456789.0123456789") - n,
        huge=2**70 + n,
        dry=n % 2 == 0,
        day=date(2031, 4, 5 + n),
        weighed=datetime(2031, 4, 5, 6, 7, 8, 1001 * n),
        sold=datetime(2031, 4, 5, 23, 30, tzinfo=timezone(timedelta(hours=n - 2))),
        opens=time(n, 30),
        grade=Grade.FINE if n % 2 else Grade.COARSE,
        tag=UUID(int=n),
        marks=["x", "y,z"][: n % 3],
        extra={"bags": n},
        farm=Farm("North", n),
        spare=n if n % 2 else None,
    )
    for n, note in enumerate(NOTES)
]
LINES = ["the mill race", "", "  Größe\t", '"quoted", 7']
BLOBS = [{"id": 1, "data": b"\x00\xff"}, {"id": 2, "data": None}]
YEARS = [{"2030": "1", "2031": "2"}, {"2030": "3", "2031": "4"}]

if __name__ == "__main__":
    from headrace import each
    from headrace.io import write_csv, write_jsonl, write_lines, write_sql

    for name in ("sacks.csv", "sacks.tsv", "sacks.csv.gz"):
        write_csv(name).run(SACKS)
    write_csv("semicolons.csv", delimiter=";").run(SACKS)
    write_csv("spreadsheet.csv", spreadsheet=True).run(SACKS)
    write_csv("utf-16.csv", encoding="utf-16").run(SACKS)
    write_csv("no-rows.csv", Sack).run([])
    write_csv("one-column.csv").run([{"note": note} for note in NOTES])
    write_csv("years.csv").run(YEARS)
    for name in ("sacks.jsonl", "sacks.jsonl.gz"):
        write_jsonl(name).run(SACKS)
    for name in ("lines.txt", "lines.txt.gz"):
        write_lines(name).run(LINES)
    (each(int, rejects=write_jsonl("rejects.jsonl")) >> list).run(["1", "x"])
    write_sql(Path("mill.sqlite"), "sacks", mode="upsert", key="id").run(SACKS)
    write_sql(Path("mill.sqlite"), "sales", mode="upsert", key="weighed").run(SACKS)
    write_sql(Path("mill.sqlite"), "blobs").run(BLOBS)
