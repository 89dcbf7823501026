"""Embed the documents in `documents.jsonl`: `python embed.py API_URL TOKENS_A_MINUTE`.

`service.py` is such an API. Stop this at any point, add or remove documents, and run it again:
it pays only for those that have no vector yet.
"""

import sys
from typing import Any, NamedTuple

import httpx

from headrace import Node, each_batch
from headrace.io import read_jsonl, write_jsonl

MODEL = "small-2"
api, tokens_a_minute = httpx.Client(base_url=sys.argv[1]), float(sys.argv[2])


class Document(NamedTuple):
    id: int
    text: str


def embed(documents: list[Document]) -> list[dict[str, Any]]:
    reply = api.post("/embed", json={"model": MODEL, "texts": [each.text for each in documents]})
    vectors = reply.raise_for_status().json()
    return [{"id": d.id, "vector": v} for d, v in zip(documents, vectors, strict=True)]


def tokens(documents: list[Document]) -> int:
    return sum(len(document.text.split()) for document in documents)


def is_busy(error: Exception) -> bool:
    return isinstance(error, httpx.HTTPStatusError) and error.response.status_code == 429


paid = Node(embed).checkpoint(version=MODEL, trust=[api])
patient = paid.with_retry(max_attempts=None, on=is_busy).with_rate(
    tokens_a_minute / 60, cost=tokens
)
job = read_jsonl("documents.jsonl", Document) >> each_batch(patient, 64, workers=8)
print((job >> write_jsonl("vectors.jsonl")).resumable("vectors.journal").run().rows, "vectors")
