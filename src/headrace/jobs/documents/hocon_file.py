"""HOCON configuration files."""

import os
import re
from typing import Any

import hocon

from headrace.jobs.documents.document import TOO_DEEP, Document, Path, escape_variables, read_text
from headrace.jobs.errors import JobError

_CUT_URL = re.compile(r"(?:[a-z][a-z0-9+]*:)+", re.IGNORECASE)


def read_hocon(file: str) -> Document:
    text = read_text(file)
    try:
        # Escaped, since `Document.expand` will look for variables in what HOCON has filled in.
        env = {name: escape_variables(value) for name, value in os.environ.items()}
        parsed = hocon.parse(text, base_dir=os.path.dirname(file), env=env)
        document = Document(file, parsed.to_object())
        _find_cut_urls(document, document.data, (), text)
    except (hocon.ParseError, hocon.ResolveError) as error:
        place = (error.file or file) + (f":{error.line}:{error.col}" if error.line else "")
        problem = re.sub(r"token '.*' after", "text after", str(error))
        if problem.startswith("unexpected character"):
            problem += "; put the value in straight double quotes"
        raise JobError(f"{place}: {problem}") from None
    except hocon.ConfigError:
        raise JobError(f"{file}: expected sections, found a list") from None
    except RecursionError:
        raise JobError(f"{file}: {TOO_DEEP}") from None
    except (OSError, UnicodeDecodeError) as error:
        raise JobError(f"{file}: cannot read an included file: {error}") from None
    return document


def _find_cut_urls(document: Document, value: Any, path: Path, text: str) -> None:
    """`//` starts a comment, so an unquoted `s3://bucket/key` is read as `s3:`."""
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            _find_cut_urls(document, item, (*path, key), text)
    elif isinstance(value, str) and _CUT_URL.fullmatch(value) and f'"{value}"' not in text:
        if cut := re.search(rf"(?<![\w\"]){re.escape(value)}//", text):
            document.lines[path] = text.count("\n", 0, cut.start()) + 1
        document.report(
            path, f"read as {value!r}, since // starts a comment; put the URL in quotes"
        )
