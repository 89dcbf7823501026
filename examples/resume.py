"""A batch of paid calls dies on a bug further down. Once that is mended, no call is paid twice.

Prints:
    failed after 71 calls: division by zero
    the input that did it: Summary(id=70, words=0)
    reused 71 results, made 29 more calls, and wrote 100 rows
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from headrace import Extract, Failure, Node, Pipeline, each, failed_input
from headrace.io import Written, write_jsonl

MODEL = "summariser-2"
bill = Counter[str]()


@dataclass
class Summary:
    id: int
    words: int


def summarise(document: int) -> Summary:
    """Stands for a call that is slow, or costs money."""
    bill[MODEL] += 1
    return Summary(document, words=0 if document == 70 else 20 + document % 7)


def score(summary: Summary) -> dict[str, float]:
    return {"id": summary.id, "brevity": 1 / summary.words}


def mended_score(summary: Summary) -> dict[str, float]:
    return {"id": summary.id, "brevity": 1 / max(summary.words, 1)}


def job(last: Callable[[Summary], dict[str, float]]) -> Pipeline[None, Written]:
    ask = Node(summarise).with_retry().checkpoint(version=MODEL)
    flow = Extract(range(100)) >> each(ask) >> each(last) >> write_jsonl("out/scores.jsonl")
    return flow.resumable("out/scores.journal")


if isinstance(first := job(score).safe_run(), Failure):
    print(f"failed after {bill[MODEL]} calls: {first.error}")
    print("the input that did it:", failed_input("out/scores.journal", score))

before, trace = bill[MODEL], job(mended_score).trace()
print(
    f"reused {trace['checkpoint'].reused} results, made {bill[MODEL] - before} more calls, "
    f"and wrote {trace['write_jsonl'].rows_in} rows"
)
