"""What a server says of a refusal, without the secrets that it may quote from the request."""

from __future__ import annotations

import json
import re
from base64 import b64decode
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, urlsplit

if TYPE_CHECKING:
    from requests import Response

_READ, _SHOWN = 4096, 300
_WORD = re.compile(r"[A-Za-z0-9]+|[^\W\0-\x7f]+")
_PUBLIC_HEADERS = re.compile(r"accept.*|connection|content-(length|type)|user-agent", re.IGNORECASE)


def explanation(response: Response, sent: Iterable[Any]) -> str:
    """The start of the body in brackets, or nothing.

    Secrets go word by word, which finds them however the server has escaped the marks between.
    """
    data = b""
    with suppress(Exception):  # The status is the error, whatever becomes of its body.
        data = response.raw.read(_READ, decode_content=True)
    text = data.decode("utf-8", "replace")
    if len(data) >= _READ:
        text = re.sub(r"\w+$", "", text)  # It may be the start of a secret.
    try:
        values = [value for request in sent for value in _values(request)]
    except (ValueError, TypeError):  # An `auth` has made a body whose secrets we cannot tell.
        return ""
    words = set(_WORD.findall(" ".join([*values, *map(json.dumps, values)])))
    for word in sorted(words, key=len, reverse=True):
        text = re.sub(word if len(word) > 3 else rf"(?<![^\W_]){word}(?![^\W_])", "*", text)
    text = re.sub(r"(?s)<(style|script)\b.*?(</\1>|$)|<[^<>]*>", " ", text)
    text = " ".join("".join(c if c.isprintable() else " " for c in text).split())
    return f" ({text[:_SHOWN]}{'...' * (len(text) > _SHOWN)})" if text else ""


def _values(request: Any) -> Iterator[str]:
    parts = urlsplit(request.url)
    yield parts.netloc.rpartition("@")[0]
    for pair in parts.query.split("&"):
        yield pair.split("=", 1)[-1]
    yield from (value for _, value in parse_qsl(parts.query))
    for name, value in request.headers.items():
        text = value.decode("latin-1") if isinstance(value, bytes) else value
        if not _PUBLIC_HEADERS.fullmatch(name):
            yield text
        if text.startswith("Basic "):
            with suppress(ValueError):
                yield b64decode(text[6:]).decode("latin-1")
    yield from _texts(json.loads(request.body or "null"))


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
    elif value is not None:
        yield str(value)
