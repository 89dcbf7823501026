"""Prints the graph behind trace.svg. In an empty folder: python draw_trace.py | dot -Tsvg"""

from pathlib import Path

from headrace import Transform, each, fork, keep
from headrace.io import read_csv, write_csv, write_jsonl


def parse(row: dict[str, str]) -> dict[str, int]:
    return {"kilos": int(row["kilos"])}


def is_heavy(row: dict[str, int]) -> bool:
    return row["kilos"] > 20


@Transform
def notify(written: object) -> None:
    raise ConnectionError


lines = ["kilos", *("?" if n % 997 == 0 else str(n % 60) for n in range(20_000))]
Path("sacks.csv").write_text("\n".join(lines))
job = (
    read_csv("sacks.csv")
    >> each(parse, rejects=write_jsonl("rejects.jsonl"))
    >> fork(write_csv("all.csv"), keep(is_heavy) >> write_csv("heavy.csv"))
    >> notify.with_retry()
)
print(job.trace().to_dot())
