"""The transforms of connector jobs. A record is a line, or a row whose text columns count."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from headrace.io.records.render import as_mapping


class WordCount(NamedTuple):
    word: str
    count: int  # type: ignore[assignment]  # hides tuple.count, but it is the column's name


def to_upper(record: object) -> object:
    if isinstance(record, str):
        return record.upper()
    return {
        column: value.upper() if isinstance(value, str) else value
        for column, value in _columns(record)
    }


def unique_word_count(records: Iterable[object]) -> Iterator[WordCount]:
    counts: Counter[str] = Counter()
    for record in records:
        for _, value in [("", record)] if isinstance(record, str) else _columns(record):
            if isinstance(value, str):
                counts.update(value.lower().split())
    yield from map(WordCount._make, counts.items())


def _columns(record: object) -> Iterable[tuple[str, object]]:
    row = as_mapping(record)
    if row is None:
        raise TypeError(f"a reader must give lines of text or rows, not {type(record).__name__}")
    return row.items()
