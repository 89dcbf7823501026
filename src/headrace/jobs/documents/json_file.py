"""JSON job files."""

import json
import re

from headrace.jobs.documents.document import MAX_DEPTH, TOO_DEEP, Document, read_text
from headrace.jobs.errors import JobError

_TOKEN = re.compile(r'("(?:[^"\\]|\\.)*+")(\s*:)?|[][{},\n]')


def read_json(file: str) -> Document:
    text = read_text(file)
    try:
        document = Document(file, json.loads(text))
    except json.JSONDecodeError as error:
        raise JobError(f"{file}:{_explain(error)}") from None
    except RecursionError:
        raise JobError(f"{file}: {TOO_DEEP}") from None
    _find_lines(document, text)
    return document


def _explain(error: json.JSONDecodeError) -> str:
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos :].lstrip()
    # Python 3.13 points at the comma, and earlier versions at the bracket after it.
    if "trailing comma" in error.msg:
        return f"{error.lineno}: JSON allows no trailing comma"
    if before.endswith(",") and after.startswith(("]", "}")):
        return f"{len(before.split(chr(10)))}: JSON allows no trailing comma"
    message = error.msg.removesuffix(" at").removesuffix(" starting")
    if not before + after:
        message = "the file is empty"
    elif after.startswith(("//", "/*", "#")):
        message = "JSON allows no comments"
    elif "escape" in message:
        message += "; in a path, write / or \\\\"
    return f"{error.lineno}:{error.colno}: {message}"


def _find_lines(document: Document, text: str) -> None:
    """Note where each key and item of valid JSON starts, which `json` doesn't tell."""
    path: list[str | int] = []
    line = 1
    for token in _TOKEN.finditer(text):
        if token[2]:
            path[-1] = json.loads(token[1])
            repeated = tuple(path) in document.lines
            document.lines[tuple(path)] = line
            if repeated:
                raise JobError(f"{document.file}:{line}: the key {path[-1]!r} is given twice")
        elif token[0] in "[{":
            document.lines.setdefault(tuple(path), line)
            path.append(0 if token[0] == "[" else "")
            if len(path) > MAX_DEPTH:
                raise JobError(f"{document.file}:{line}: {TOO_DEEP}")
        elif token[0] in "]}":
            path.pop()
        elif token[0] == "," and isinstance(path[-1], int):
            path[-1] += 1
        line += token[0].count("\n")
