"""For holding a path that takes a whole block equal to the one that takes each row."""

import csv
import io
from collections import Counter
from contextlib import contextmanager
from unittest.mock import patch

from headrace import Failure


class Shortcuts:
    """Functions that give None where they do not apply, with counts of when they did."""

    def __init__(self, *targets):
        self.targets = targets
        self.taken = Counter()

    def both_ways(self, work):
        """What `work` gives, which must be the same with the shortcuts and without."""
        with self.counting():
            quick = work()
        with self.declined():
            plain = work()
        assert quick == plain, (quick, plain)
        return quick

    def counting(self):
        return self._replaced(self._counting)

    def declined(self):
        return self._replaced(lambda name, real: lambda *args, **options: None)

    def each_was_taken_and_declined(self, times):
        counts = [self.taken[name, way] for _, name in self.targets for way in (True, False)]
        assert min(counts) >= times, self.taken

    def _counting(self, name, real):
        def counted(*args, **options):
            result = real(*args, **options)
            self.taken[name, result is not None] += 1
            return result

        return counted

    @contextmanager
    def _replaced(self, replacement, at=0):
        if at == len(self.targets):
            yield
            return
        owner, name = self.targets[at]
        with (
            patch.object(owner, name, replacement(name, getattr(owner, name))),
            self._replaced(replacement, at + 1),
        ):
            yield


def outcome(pipeline):
    """All that a run shows. A sink that fails may have been handed the rest of its block."""
    trace = pipeline.trace()
    if isinstance(trace.result, Failure):
        return repr(trace.result.error)
    counts = [(step.rows_in, step.rows_out, step.rejected, step.skipped) for step in trace.steps]
    return repr(trace.result.value), counts


ODD_TEXT = [
    "",
    "",
    " ",
    "a,b",
    "a;b",
    'a"b',
    '"',
    '""',
    "a\nb",
    "a\r\nb",
    " é",
    "\0",
    "\x1f",
    "\\",
    "\xa0",
]
DAMAGE = ['"', '""', ",", "\n", "\n\n", "\r", " ", ",,\n", '"x"y', "\\"]


def random_csv(random, columns, delimiter=","):
    """A header, and rows whose cells are mostly among each column's own."""
    text, oddness = io.StringIO(), random.choice([0, 0.02, 0.2])
    end = random.choice(["\n", "\n", "\r\n", "\r"])
    quoting = random.choice([csv.QUOTE_MINIMAL, csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    writer = csv.writer(text, delimiter=delimiter, lineterminator=end, quoting=quoting)
    writer.writerow(columns)
    for _ in range(random.randint(0, 25)):
        pools = (ODD_TEXT if random.random() < oddness else own for own in columns.values())
        writer.writerow(map(random.choice, pools))
    head, _, body = text.getvalue().partition(end)
    for _ in range(random.choice([0, 0, 1, 2])):
        at = random.randint(0, len(body))
        body = body[:at] + random.choice(DAMAGE) + body[at:]
    whole = head + end + body
    return whole.replace(delimiter, f"{delimiter} ") if random.random() < 0.15 else whole
