"""Whatever goes wrong, a sink leaves the earlier data as it was."""

import errno
import os
import pickle
import signal
import stat
import subprocess
import sys
import threading
from contextlib import contextmanager
from typing import NamedTuple

import pytest

from headrace import WiringError, combine, each, fork
from headrace.io import (
    DataError,
    exists,
    read_csv,
    read_jsonl,
    read_lines,
    read_sql,
    write_csv,
    write_jsonl,
    write_lines,
    write_sql,
)
from tests.io.helpers import rows, then_raise
from tests.servers import new_bucket, new_database, real, s3_client, s3_endpoint

OLD = [{"n": "old"}]
NEW = [{"n": f"{n:0100}"} for n in range(2000)]
FORMATS = {
    "csv": (write_csv, read_csv),
    "jsonl.gz": (write_jsonl, read_jsonl),
    "txt": (write_lines, read_jsonl),
}


class Target(NamedTuple):
    sink: object
    source: object


@pytest.fixture(params=[*FORMATS, "moto", "sqlite", *real("ceph", "postgresql", "mariadb")])
def target(request, tmp_path, monkeypatch):
    """A sink that has written OLD, and a source that reads what it wrote."""

    def with_old(sink, source):
        sink.run(OLD)
        return Target(sink, source)

    kind = request.param
    if kind in FORMATS:
        yield with_old(*(node(tmp_path / f"out.{kind}") for node in FORMATS[kind]))
    elif kind in ("moto", "ceph"):
        with new_bucket(s3_client(s3_endpoint(request, kind), monkeypatch)) as bucket:
            yield with_old(write_csv(f"{bucket}/out.csv"), read_csv(f"{bucket}/out.csv"))
    else:
        with new_database(kind, tmp_path) as url:
            yield with_old(write_sql(url, "t", "replace"), read_sql(url, "t"))


def test_an_error_on_the_last_row(target, tmp_path):
    before = set(tmp_path.iterdir())
    with pytest.raises(ZeroDivisionError):
        target.sink.run(then_raise(NEW, ZeroDivisionError()))
    assert rows(target.source) == OLD
    assert set(tmp_path.iterdir()) == before


def test_nothing_shows_until_every_sink_has_finished(target, tmp_path):
    before = set(tmp_path.iterdir())

    def look_and_fail(_):
        assert rows(target.source) == OLD
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        (target.sink & look_and_fail).atomic().run(NEW)
    assert rows(target.source) == OLD
    assert set(tmp_path.iterdir()) == before


def test_reading_and_writing_the_same_place(target):
    target.sink.run(NEW)
    (target.source >> each(lambda row: {"n": row["n"] + "!"}) >> target.sink).run()
    assert sorted(row["n"] for row in rows(target.source)) == [row["n"] + "!" for row in NEW]


# Stops half-way through the rows, or with all of them uploaded or inserted but not published.
CHILD = """
import pickle, signal, sys, time
from headrace import stage

signal.signal(signal.SIGINT, signal.default_int_handler)
sink, rows, when = pickle.load(sys.stdin.buffer)

def pause(*_):
    print("paused", flush=True)
    while True:
        time.sleep(0.01)

def source():
    yield from rows
    pause()

def last_sink(_):
    stage(prepare=pause, publish=pause, discard=lambda: None)

sink.run(source()) if when == "writing" else (sink & last_sink).atomic().run(rows)
"""


@pytest.mark.parametrize("when", ["writing", "prepared"])
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "kill-9"])
def test_a_stopped_process(target, tmp_path, stop, when):
    before = set(tmp_path.iterdir())
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", CHILD], **pipes) as child:
        try:
            child.stdin.write(pickle.dumps((target.sink, NEW, when)))
            child.stdin.close()
            assert child.stdout.readline() == b"paused\n", child.stderr.read()
            child.send_signal(stop)
            assert child.wait(30) == -stop
        finally:
            child.kill()
    assert rows(target.source) == OLD
    if stop == signal.SIGINT:
        assert set(tmp_path.iterdir()) == before


@contextmanager
def no_file_larger_than(size):
    """Has the kernel fail a write part-way, as on a full disk."""
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_full_disk(target, tmp_path):
    before = set(tmp_path.iterdir())
    with pytest.raises(OSError, match=r"too large.*(out\.|table t)"), no_file_larger_than(2000):
        target.sink.run(NEW)
    assert rows(target.source) == OLD
    assert set(tmp_path.iterdir()) == before


def test_a_disk_that_fills_as_the_file_is_synced(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space left on device: '.*/new/out\.csv'"):
        write_csv(tmp_path / "new" / "out.csv").run(NEW)
    assert list(tmp_path.iterdir()) == []


def test_an_error_of_the_source_is_not_blamed_on_the_target(target):
    error = FileNotFoundError(errno.ENOENT, "No such file", "input")
    with pytest.raises(FileNotFoundError) as caught:
        target.sink.run(then_raise(NEW, error))
    assert caught.value is error


def test_permissions_and_links_are_kept(tmp_path):
    real_file, link = tmp_path / "real", tmp_path / "link"
    real_file.touch()
    real_file.chmod(0o640)
    link.symlink_to(real_file)
    write_lines(link).run(["new"])
    assert link.is_symlink()
    assert real_file.read_text() == "new\n"
    assert stat.S_IMODE(real_file.stat().st_mode) == 0o640


def test_a_new_file_gets_its_folders_and_the_usual_permissions(tmp_path):
    (tmp_path / "usual").touch()
    write_lines(tmp_path / "a" / "b" / "out").run(["x"])
    assert (tmp_path / "a" / "b" / "out").stat().st_mode == (tmp_path / "usual").stat().st_mode


def test_a_folder_is_refused_before_any_row_is_read(tmp_path):
    with pytest.raises(IsADirectoryError):
        write_lines(tmp_path).run(then_raise([], AssertionError()))


def test_a_pipe_is_written_and_not_replaced(tmp_path):
    pipe, found = tmp_path / "pipe", []
    os.mkfifo(pipe)
    reader = threading.Thread(target=lambda: found.extend(rows(read_lines(pipe))), daemon=True)
    reader.start()
    write_lines(pipe).run(["x"])
    reader.join(30)
    assert found == ["x"]
    assert pipe.is_fifo()


def test_a_redirected_stdout_gets_rows_and_prints_in_order(tmp_path):
    code = "import headrace.io as io; print(1); io.write_lines('/dev/stdout').run([2]); print(3)"
    with (tmp_path / "out").open("w") as out:
        subprocess.run([sys.executable, "-c", code], stdout=out, check=True)
    assert (tmp_path / "out").read_text() == "1\n2\n3\n"


def test_two_sinks_cannot_share_a_file(tmp_path):
    with pytest.raises(ValueError, match="two sinks write"):
        fork(write_csv(tmp_path / "out"), write_jsonl(f"{tmp_path}/./out")).run(NEW)
    assert list(tmp_path.iterdir()) == []


def test_a_database_that_refuses_keeps_the_files_unpublished(database, tmp_path):
    with pytest.raises(DataError):
        fork(write_csv(tmp_path / "out.csv"), write_sql(database, "t", key="n")).run(OLD * 2)
    assert not (tmp_path / "out.csv").exists()


def test_a_failure_in_the_last_step_lists_what_was_published(tmp_path, monkeypatch):
    def broken(*_):
        raise OSError(errno.EIO, "Input/output error")

    db = tmp_path / "a.db"
    sinks = (
        write_sql(db, "one", "replace")
        & write_csv(tmp_path / "out.csv")
        & write_sql(db, "two", "replace")
    )
    monkeypatch.setattr(os, "replace", broken)
    with pytest.raises(OSError, match=r"out\.csv") as caught:
        sinks.atomic().run(OLD)
    assert rows(read_sql(db, "two")) == OLD
    notes = "\n".join(caught.value.__notes__)
    assert f"sqlite:///{db}, table one, sqlite:///{db}, table two" in notes
    assert list(tmp_path.iterdir()) == [db]


def test_two_sinks_cannot_share_an_object(bucket):
    both = write_lines(f"{bucket}/a") & write_lines(f"{bucket}/a")
    assert "s3://" in str(both.atomic().safe_run(["x"]).error)
    assert not exists(f"{bucket}/a")


@pytest.mark.skipif(not hasattr(os, "geteuid") or os.geteuid() != 0, reason="needs root")
def test_the_owner_and_the_group_are_kept(tmp_path):
    (path := tmp_path / "a.txt").touch()
    os.chown(path, 4321, 8765)
    write_lines(path).run(["x"])
    assert (path.stat().st_uid, path.stat().st_gid) == (4321, 8765)


def test_lines_go_to_disk_as_they_come(tmp_path):
    def lines():
        yield from ["x" * 999] * 5000
        (draft,) = tmp_path.iterdir()
        assert draft.stat().st_size > 4_500_000

    assert write_lines(tmp_path / "a.txt").run(lines()).rows == 5000


def test_an_unknown_encoding_is_refused_while_building():
    with pytest.raises(LookupError, match="utf-99"):
        write_lines("a.txt", encoding="utf-99")


@pytest.mark.parametrize("together", [fork, combine, lambda a, b: (a & b).atomic()])
def test_two_sinks_for_one_file_give_one_error_however_they_are_joined(tmp_path, together):
    with pytest.raises(WiringError, match="two sinks write") as caught:
        together(write_csv(tmp_path / "out"), write_jsonl(tmp_path / "out")).run(NEW)
    assert isinstance(pickle.loads(pickle.dumps(caught.value)), ValueError)
    assert list(tmp_path.iterdir()) == []
