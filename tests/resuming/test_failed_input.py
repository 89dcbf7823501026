"""`failed_input` from a journal, and from another process."""

import subprocess
import sys
import threading
from pathlib import Path

import pytest

from headrace import Node, each, failed_input, parallel
from tests.resuming.steps import JOURNAL, Bug, bug, stamped
from tests.support import PATIENCE, every_way, same

paid = Node(stamped).checkpoint(version=1)


@every_way
def test_a_journal_holds_the_input_of_each_step_that_failed(run):
    job = (each(parallel(Node(str.upper) >> bug, float)) >> list).resumable(JOURNAL)
    with pytest.raises(Bug):
        run(job, ["a"])
    assert failed_input(JOURNAL, bug) == "A"
    assert failed_input("job.journal", Node(float).with_retry() >> abs) == "a"
    with pytest.raises(LookupError, match="failed in 'bug' and 'float', and not in 'same'"):
        failed_input(JOURNAL, same)


def test_it_is_the_latest_failure_and_looking_spoils_nothing():
    job = (paid >> (lambda result: result[0]) >> bug).resumable(JOURNAL)
    job.safe_run("a"), job.safe_run("b")
    assert failed_input(JOURNAL, bug) == "b"
    assert job.trace("a")["checkpoint"].reused == 1


def test_what_a_journal_cannot_give_is_a_lookup_error():
    with pytest.raises(LookupError, match="there is no journal"):
        failed_input(JOURNAL, bug)
    assert not JOURNAL.exists()
    job = (paid >> (lambda _: threading.Lock()) >> bug).resumable(JOURNAL)
    assert isinstance(job.safe_run(1).error, Bug)
    with pytest.raises(LookupError, match="could not be pickled"):
        failed_input(JOURNAL, bug)
    Node(lambda n: 1 / n).resumable(JOURNAL).safe_run(0)
    with pytest.raises(LookupError, match="cannot tell lambdas apart"):
        failed_input(JOURNAL, lambda n: n)
    (named := Node(lambda n: 1 / n).named("invert")).resumable(JOURNAL).safe_run(0)
    assert failed_input(JOURNAL, named) == 0


SCRIPT = """
from dataclasses import dataclass
from headrace import Node, each

@dataclass
class Answer:
    size: int

def ask(text):
    print("paid for", text)
    return Answer(len(text))

def score(answer):
    return 1 / answer.size

if __name__ == "__main__":
    job = (each(Node(ask).checkpoint()) >> each(score) >> list).resumable("job.journal")
    print(job.run(["a", "", "cc"]))
"""


def python(*arguments):
    command = [sys.executable, "-B", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)


def test_a_script_fails_is_looked_into_mended_and_run_again():
    Path("job.py").write_text(SCRIPT)
    assert "running again will resume: job.journal holds 2 results" in python("job.py").stderr
    look = "import headrace, job; print(headrace.failed_input('job.journal', job.score))"
    assert python("-c", look).stdout == "Answer(size=0)\n"
    Path("job.py").write_text(
        "# Mended.\n" + SCRIPT.replace("/ answer.size", "/ (answer.size or 1)")
    )
    assert python("job.py").stdout == "paid for cc\n[1.0, 1.0, 0.5]\n"
    assert not JOURNAL.exists()
