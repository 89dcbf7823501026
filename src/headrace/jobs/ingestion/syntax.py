"""The `.ingest` language.

job      = JOB "name" source operator* (FORK operator+)* END
source   = SOURCE USING "import.path" [AS "id"]
operator = (TRANSFORM | VALIDATE [MANDATORY | OPTIONAL] | SINK) USING "import.path" [AS "id"]
"""

import re
from dataclasses import dataclass
from typing import NoReturn

from headrace.jobs.errors import JobError, closest

_TOKEN = re.compile(r'(?:\s|#.*)*+("[^"\n]*"|\w+|.|\Z)')
_OPERATORS = "TRANSFORM", "VALIDATE", "SINK"


@dataclass(frozen=True)
class Operator:
    kind: str
    path: str
    section: str | None
    optional: bool
    line: int


@dataclass(frozen=True)
class Script:
    name: str
    trunk: tuple[Operator, ...]
    forks: tuple[tuple[Operator, ...], ...]


def parse(text: str, file: str) -> Script:
    """The job that `text` spells, or a `JobError` that points at the first thing out of place."""
    tokens = _Tokens(text, file)
    tokens.expect("JOB")
    name = tokens.string("the job's name")
    trunk = _operator(tokens, "SOURCE"), *_operators(tokens)
    forks = []
    while tokens.accept("FORK"):
        forks.append((_operator(tokens, *_OPERATORS), *_operators(tokens)))
    if not tokens.accept("END"):
        tokens.refuse(*_OPERATORS, "FORK", "END")
    if tokens.current:
        tokens.refuse("nothing after END")
    return Script(name, trunk, tuple(forks))


def _operators(tokens: "_Tokens") -> list[Operator]:
    found = []
    while tokens.current.upper() in _OPERATORS:
        found.append(_operator(tokens, *_OPERATORS))
    return found


def _operator(tokens: "_Tokens", *kinds: str) -> Operator:
    line = tokens.line
    kind = tokens.expect(*kinds)
    word = tokens.expect("USING", *(("MANDATORY", "OPTIONAL") if kind == "VALIDATE" else ()))
    if word != "USING":
        tokens.expect("USING")
    path = tokens.string("an import path")
    section = tokens.string("a name") if tokens.accept("AS") else None
    return Operator(kind, path, section, word == "OPTIONAL", line)


class _Tokens:
    def __init__(self, text: str, file: str) -> None:
        self.text = text
        self.file = file
        self.matches = _TOKEN.finditer(text)
        self.current = ""
        self.start = 0
        self.line = 1
        self.advance()

    def advance(self) -> str:
        passed, match = self.current, next(self.matches)
        # The end of the file is shown after the last word, not on an empty line below it.
        start = match.start(1) if match[1] else match.start()
        self.line += self.text.count("\n", self.start, start)
        self.current, self.start = match[1], start
        return passed

    def accept(self, word: str) -> bool:
        return self.current.upper() == word and bool(self.advance())

    def expect(self, *words: str) -> str:
        if self.current.upper() not in words:
            self.refuse(*words)
        return self.advance().upper()

    def string(self, meaning: str) -> str:
        if len(self.current) < 3 or not self.current.startswith('"'):
            self.refuse(f"{meaning} in double quotes")
        return self.advance()[1:-1]

    def refuse(self, *expected: str) -> NoReturn:
        found = {"": "the end of the file", '"': "a quote that is not closed on its line"}.get(
            self.current, repr(self.current[:40])
        )
        choices = " or ".join(filter(None, [", ".join(expected[:-1]), expected[-1]]))
        match = closest(self.current, (word for word in expected if word.isupper()))
        advice = f"; did you mean {match}?" if match else ""
        before = self.text[self.text.rfind("\n", 0, self.start) + 1 : self.start]
        after = self.text[self.start :].partition("\n")[0]
        lead = before[-100:].expandtabs(4)
        raise JobError(
            f"{self.file}:{self.line}:{len(before) + 1}: "
            f"expected {choices}, found {found}{advice}\n"
            f"    {lead}{after[:100]}\n"
            f"    {' ' * len(lead)}^"
        )
