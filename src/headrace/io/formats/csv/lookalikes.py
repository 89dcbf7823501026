"""Telling a table whose header resembles JSON or a web page from the real thing."""

import re

from headrace.io.formats.layout import DELIMITERS, likely_delimiters, outside_quotes

LIKE_JSON = re.compile(r'\s*(\[\s*)?\{\s*("|$)|\s*\[\s*$')
_END_OF_PAGE = re.compile(r"</(html|head|body)>", re.IGNORECASE)
_QUOTED = r'"(?:[^"]++|"")*+"|(?P<unclosed>"[\s\S]*)'


def may_be_a_table(start: str, delimiter: str | None) -> bool:
    """Whether a sink could have written it. One column that closes a page is that page."""
    records = _records(start, delimiter)
    return bool(records) and (_is_a_grid(records) or not _END_OF_PAGE.search(start))


def is_surely_a_table(start: str, delimiter: str | None) -> bool:
    if not (records := _records(start, delimiter)):
        return False
    if start[0] in "[{":  # JSON that has no bare quote or comma is short, so we see its end.
        return len(records) > 1 and not start.rstrip().endswith(("]", "}"))
    return _is_a_grid(records) and not _END_OF_PAGE.search(start)


def _is_a_grid(records: list[int]) -> bool:
    return len(records) > 1 and records[0] > 1


def _records(start: str, delimiter: str | None) -> list[int]:
    """The width of each record, or nothing unless all are alike and are quoted as a sink would."""
    mark = re.escape(delimiter or [*likely_delimiters(outside_quotes(start, '"')), ","][0])
    # `start` may end inside a quoted cell, and so inside a record.
    cell = rf"(?<![^{mark}\n])(?:{_QUOTED})"
    bare = re.sub(cell, lambda found: '"' if found["unclosed"] else "_", start)
    header, *rows = lines = re.split(r"\r?\n", bare.removesuffix("\n").removesuffix("\r"))
    if rows and re.search(rf'(^|{mark})"$', rows[-1]):
        lines.pop()
    widths = [len(re.split(mark, line)) for line in lines]
    if any(not line.strip(" \t") or '"' in line for line in lines) or len(set(widths)) > 1:
        return []
    is_prose = any(re.search(rf"^\s|\s$|[{DELIMITERS}]", name) for name in re.split(mark, header))
    return [] if is_prose else widths
