"""The journal as a file: who may use it, and what later releases must still read."""

import contextvars
import os
import shutil
import sqlite3
import sys
from contextlib import closing
from datetime import date, timedelta
from decimal import Decimal
from functools import partial
from pathlib import Path, PurePosixPath

import pytest

from headrace import JournalError, Node, Rejected, Success, Validated, Writer, each, failed_input
from headrace.io import Written
from headrace.jobs.cli import main
from tests.resuming.steps import JOURNAL, bug, fail_after, finish, stamped
from tests.support import output_of, python

paid = Node(stamped).checkpoint(version=1)

# What made the samples in data/. Its step has no bytecode, and so is the same in every Python.
KEPT_FLOW = each(Node(repr).checkpoint(version=("model", 1))) >> list
KEPT_ITEMS = ["é", "é", {"id": 1, "at": [1.5, None]}, {3}, (date(2031, 4, 5), Decimal("1.10"))]
VALUES_FLOW = each((Node(list).with_retry() & len).checkpoint(version=1)) >> list
VALUES = [
    [Validated.valid(1)],
    [Validated.invalid("no")],
    [Rejected("x", 3, "parse", ("not a number",))],
    [Written("out.csv", 2)],
    [Success(1)],
    [Writer(["noted"], 1)],
]


def open_sample(name):
    shutil.copyfile(Path(__file__).parent / "data" / f"{name}.journal", JOURNAL)
    JOURNAL.chmod(0o600)


@pytest.mark.parametrize("version", [1, 2])
def test_a_journal_of_each_version_resumes(version):
    open_sample(f"version-{version}")
    assert failed_input(JOURNAL, bug) == list(map(repr, KEPT_ITEMS))
    trace = KEPT_FLOW.resumable(JOURNAL, max_age=timedelta.max).trace(KEPT_ITEMS)
    assert trace.result.value == list(map(repr, KEPT_ITEMS))
    assert trace["checkpoint"].reused == len(KEPT_ITEMS)


def test_version_1_resumes_with_our_own_classes_in_its_keys_and_results():
    open_sample("version-1-values")
    trace = VALUES_FLOW.resumable(JOURNAL, max_age=timedelta.max).trace(VALUES)
    assert trace.result.value == [(each, 1) for each in VALUES]
    assert trace["checkpoint"].reused == len(VALUES)


@pytest.mark.parametrize("if_stale", ["refuse", "redo"])
def test_version_1_asks_once_about_an_object_that_it_did_not_compare(if_stale):
    def flow(**options):
        step = Node(partial(max, default=PurePosixPath("a"))).checkpoint(version="1")
        return (each(step) >> list).resumable(
            JOURNAL, max_age=timedelta.max, if_stale=if_stale, **options
        )

    open_sample("version-1-path")
    with pytest.raises(JournalError, match="has changed in the configuration") as refusal:
        flow().run("ab")
    assert flow(accept=refusal.value.token).trace("ab")["checkpoint"].reused == 2


def change(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute(statement)


def test_an_unknown_version_is_refused_and_left_as_it_is():
    fail_after(paid)
    change(JOURNAL, "PRAGMA user_version = 3")
    before = JOURNAL.read_bytes()
    with pytest.raises(JournalError, match="of version 3, and this headrace reads those up to 2"):
        finish(paid, if_stale="redo")
    assert JOURNAL.read_bytes() == before


@pytest.mark.parametrize(
    "make",
    [
        lambda: JOURNAL.write_text('{"answer": 1}\n' * 100),
        lambda: JOURNAL.write_text("x"),
        lambda: change(JOURNAL, "CREATE TABLE orders (id)"),
    ],
)
def test_another_file_is_neither_used_nor_deleted(make):
    make()
    JOURNAL.chmod(0o600)
    before = JOURNAL.read_bytes()
    with pytest.raises(JournalError, match="is not a journal"):
        finish(paid)
    assert JOURNAL.read_bytes() == before


def test_a_damaged_journal_says_what_to_do():
    fail_after(paid)
    JOURNAL.write_bytes(JOURNAL.read_bytes()[:5000])
    with pytest.raises(JournalError, match="delete it to start afresh"):
        finish(paid)


def test_only_its_owner_can_read_it_and_its_folder_is_made():
    def modes(_):
        return {path.name: path.stat().st_mode & 0o777 for path in Path("state").iterdir()}

    assert (paid >> modes).resumable("state/j").run() == {"j": 0o600, "j-wal": 0o600}


@pytest.mark.parametrize("name", ["job.journal", "job.journal-wal"])
def test_one_that_others_can_write_is_refused(name):
    fail_after(paid)
    Path(name).touch()
    Path(name).chmod(0o620)
    with pytest.raises(JournalError, match=f"another user can write .*{name},"):
        finish(paid)


def test_one_that_another_user_owns_is_refused(monkeypatch):
    fail_after(paid)
    monkeypatch.setattr(os, "geteuid", lambda: JOURNAL.stat().st_uid + 1)
    with pytest.raises(JournalError, match="another user can write"):
        finish(paid)


def test_a_second_run_is_refused_in_this_process_and_in_another(folder):
    code = f"""
        import headrace
        print(headrace.Node(abs).resumable({str(folder / JOURNAL)!r}).safe_run(1).error)
    """

    def try_again(_):
        here = contextvars.Context().run(paid.resumable(JOURNAL).safe_run).error
        return str(here), output_of(code), JOURNAL.exists()

    here, there, is_kept = finish(paid >> try_again)
    assert ("another run is using" in here, "another run is using" in there, is_kept) == (1, 1, 1)


def test_a_kill_during_an_append_is_remembered(folder):
    code = f"""
        import os, signal
        from headrace import Load, stage
        def die():
            os.kill(os.getpid(), signal.SIGKILL)
        sink = Load(lambda rows: stage(publish=die, discard=list, appends=True))
        sink.resumable({str(folder / JOURNAL)!r}).run()
    """
    with python(code) as process:
        assert process.wait() == -9
    with pytest.raises(JournalError, match="while an append was being published"):
        finish(paid)


def test_keys_do_not_depend_on_the_hash_seed_or_on_which_strings_are_one_object():
    code = """
        import os, types
        from headrace._resuming.keys import CanonicalRepr
        word = "ab"
        other = word if os.environ["PYTHONHASHSEED"] == "1" else "".join(word)
        print(CanonicalRepr().of([word, other, types.SimpleNamespace(tags=set("abcdefgh"))]))
    """
    assert len({output_of(code, env=os.environ | {"PYTHONHASHSEED": seed}) for seed in "12"}) == 1


def test_the_command_says_that_it_will_resume_and_what_it_reused(capsys, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name, last in (("failing", "each(int) >> list"), ("mended", "list")):
        Path(f"{name}_job.py").write_text(
            "from headrace import Extract, Node, each\n"
            f"job = Extract('12x4') >> each(Node(str.upper).checkpoint()) >> {last}\n"
            "job = job.resumable('job.journal')"
        )
    assert main(["run", "failing_job.py:job"]) == 1
    assert "running again will resume: job.journal holds 3 results" in capsys.readouterr().err
    assert main(["run", "mended_job.py:job"]) == 0
    assert "reused 3 results\n" in capsys.readouterr().err


def test_a_token_may_come_from_the_environment(monkeypatch):
    def job(version, last):
        return (each(Node(repr).checkpoint(version=version)) >> list >> last).resumable(JOURNAL)

    job(1, bug).safe_run([1])
    refusal = job(2, len).safe_run([1]).error
    assert f"HEADRACE_ACCEPT={refusal.token}" in str(refusal)
    monkeypatch.setenv("HEADRACE_ACCEPT", refusal.token)
    assert isinstance(job(3, len).safe_run([1]).error, JournalError)
    assert job(2, len).trace([1])["checkpoint"].reused == 1
