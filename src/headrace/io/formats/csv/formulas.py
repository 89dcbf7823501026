"""Keeping a spreadsheet from running the text of a CSV file as a formula."""

import re

from headrace.io.records.render import as_text

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?([eE][+-]?\d+)?")


def defused(value: object) -> str:
    """Put an apostrophe before text that a spreadsheet would run."""
    return f"'{text}" if _would_run(text := as_text(value)) else text


def defused_reversibly(text: str) -> str:
    """As `defused`, but also for text that looks defused, so that `restored` can undo it."""
    return f"'{text}" if _would_run(text.lstrip("'")) else text


def restored(text: str) -> str:
    return text[1:] if text.startswith("'") and _would_run(text.lstrip("'")) else text


def _would_run(text: str) -> bool:
    return bool(_FORMULA.match(text)) and not _NUMBER.fullmatch(text)
