"""What `headrace run` tells someone who reads its output the next morning."""

import re
import subprocess
import sys

import pytest

JOB = """\
import time
from headrace import RetryConfig, each
from headrace.io import *

def api(url):
    retry = RetryConfig(max_attempts=2, initial_delay=0, on=is_transient)
    return read_json(url + "?key=s3cret", retry=retry) >> write_jsonl("b.jsonl")

def hang(row):
    if row == "b":
        time.sleep(600)
    return row

copy = read_lines("in.txt") >> write_lines("a.txt")
load = copy.then(api({url!r}))
stuck = read_lines("in.txt") >> each(hang) >> write_lines("a.txt")
"""


@pytest.fixture
def run(web, write):
    def busy(handler):
        handler.reply(b"down for repairs, s3cret", 503)

    def first(handler):
        handler.reply(b'[{"n": 1}]', headers={"Link": '</two?key=s3cret>; rel="next"'})

    web.serve("/two", busy)
    write("in.txt", "a\nb\n")
    write("job.py", JOB.format(url=web.serve("/one", first)))

    def run(*arguments):
        command = [sys.executable, "-m", "headrace", "run", *arguments]
        done = subprocess.run(command, capture_output=True, text=True)
        return done.returncode, done.stderr.replace(web.url, "")

    return run


def test_a_failure_that_may_pass(run):
    problem = "/two, page 2: the server answered 503 Service Unavailable (down for repairs, *)"
    status, said = run("job:load")
    assert status == 75
    assert said.splitlines()[:4] == [
        f"headrace: {problem}; retrying in 0 s",
        "so far: read 2 rows from in.txt",
        "so far: read 1 row from /one",
        f"headrace: {problem}",
    ]
    assert "published: a.txt" in said


def test_a_log_has_times_and_no_secret(run):
    _, said = run("job:load", "--log-level", "debug")
    for line in ("INFO headrace.run: write_lines.*: ok", "WARNING headrace: .*retrying in 0 s"):
        assert re.search(rf"^[-\d]+ [:,\d]+ {line}", said, re.MULTILINE)
    assert "s3cret" not in said


def test_a_timeout_ends_a_call_that_hangs_and_publishes_nothing(run, tmp_path):
    status, said = run("job:stuck", "--timeout", "2")
    assert (status, said.splitlines()[-1]) == (75, "headrace: stopped by --timeout")
    assert list(tmp_path.glob("*a.txt*")) == []
    assert run("job:copy", "--timeout", "600")[0] == 0
    assert run("job:copy", "--timeout", "0")[0] == 2
