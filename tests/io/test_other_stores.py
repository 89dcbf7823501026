"""Compression by suffix, file://, and the stores of fsspec."""

import shutil
import subprocess
import uuid

import fsspec
import pytest

from headrace import Extract, each, flatten, fork
from headrace.io import (
    DataError,
    Glob,
    StoreError,
    exists,
    is_transient,
    list_files,
    read_csv,
    read_jsonl,
    read_new,
    read_parquet,
    write_csv,
    write_jsonl,
    write_parquet,
    write_sql,
)
from tests.io import sftp_server
from tests.io.helpers import everything_in, failure, rows, then_raise

ROWS = [{"id": str(n), "grain": f"rye {n * n}"} for n in range(3000)]
CODECS = {"gz": "gzip", "bz2": "bzip2", "xz": "xz", "zst": "zstd"}


@pytest.mark.parametrize("suffix", CODECS)
def test_a_compressed_file_comes_back_whole_or_is_an_error(tmp_path, suffix):
    path = tmp_path / f"a.tsv.{suffix.upper()}"
    write_csv(path).run(ROWS)
    assert rows(read_csv(path)) == ROWS
    whole = path.read_bytes()
    if shutil.which(CODECS[suffix]):
        text = subprocess.run([CODECS[suffix], "-d"], input=whole, capture_output=True).stdout
        assert text.startswith(b"id\tgrain")
    middle = len(whole) // 2
    for bad in (b"", whole[:middle], whole[:-1], whole[:middle] + b"??" + whole[middle + 2 :]):
        path.write_bytes(bad)
        assert str(path) in str(failure(read_csv(path), DataError))


@pytest.mark.parametrize("suffix", CODECS)
def test_joined_streams_are_all_read_and_old_data_is_guarded(tmp_path, suffix, save):
    path = tmp_path / f"a.jsonl.{suffix}"
    write_jsonl(path).run(ROWS)
    outage = read_jsonl(save('{"error": "denied"}', "b.jsonl")) >> write_jsonl(path)
    assert "not replaced" in str(outage.safe_run().error)
    one = path.read_bytes()
    path.write_bytes(one + bytes(4 * (suffix == "xz")) + one)
    assert rows(read_jsonl(path)) == ROWS * 2
    path.write_bytes(one + b"?" + one[1:])
    failure(read_jsonl(path), DataError)


def test_a_file_url_is_a_path(tmp_path):
    write_csv((tmp_path / "a b#.csv").as_uri()).run(ROWS)
    assert rows(read_csv(Glob(f"{tmp_path.as_uri()}/a*.csv"))) == ROWS
    assert list_files(tmp_path / "*") == [str(tmp_path / "a b#.csv")]
    with pytest.raises(ValueError, match="three slashes"):
        read_csv("file://data/a.csv")


@pytest.fixture
def sftp(tmp_path, monkeypatch):
    (root := tmp_path / "served").mkdir()
    (tmp_path / ".ssh").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    with sftp_server.serving(root) as (port, known):
        (tmp_path / ".ssh/known_hosts").write_text(known)
        yield f"sftp://miller:{sftp_server.PASSWORD}@127.0.0.1:{port}"
    fsspec.get_filesystem_class("sftp").clear_instance_cache()


@pytest.fixture(params=["memory", "sftp"])
def store(request):
    is_sftp = request.param == "sftp"
    return request.getfixturevalue("sftp") if is_sftp else f"memory://{uuid.uuid4().hex}"


def test_a_store_is_written_listed_and_read(store):
    a, b = f"{store}/in/a.csv.xz", f"{store}/in/deep/b.parquet"
    fork(write_csv(a), write_parquet(b)).run(ROWS)
    assert rows(read_csv(Glob(f"{store}/in/?.csv.xz"))) == rows(read_parquet(b)) == ROWS
    assert (list_files(f"{store}/in/**"), list_files(f"{store}/in/*")) == ([a, b], [a])
    assert [exists(each) for each in (a, f"{store}/in", f"{store}/c")] == [True, False, False]
    failure(read_csv(f"{store}/c.csv"), FileNotFoundError)
    assert rows(read_csv(Glob(f"{store}/in/*.tsv"), allow_empty=True)) == []
    failure(read_csv(Glob(f"{store}/out/*.tsv"), allow_empty=True), FileNotFoundError)


def test_a_failed_run_leaves_the_old_object_and_nothing_else(store):
    (sink := write_csv(target := f"{store}/a.csv")).run(ROWS[:1])
    for job in [
        Extract(lambda: then_raise(ROWS, KeyError())) >> sink,
        Extract(ROWS) >> (sink & (lambda rows: {}[0])).atomic(),
    ]:
        assert isinstance(job.safe_run().error, KeyError)
        assert rows(read_csv(target)) == ROWS[:1]
    with pytest.raises(FileNotFoundError):
        list_files(f"{store}/.*")


def test_an_inbox_loads_each_file_once_and_keeps_no_password(store, tmp_path):
    state = tmp_path / "state.db"
    new = read_new(Extract(lambda: list_files(f"{store}/*.csv")), name="inbox", state=state)
    job = (
        new >> each(lambda url: rows(read_csv(url))) >> flatten >> write_sql(state, "t")
    ).atomic()
    write_csv(f"{store}/a.csv").run(ROWS[:2])
    assert [job.run().rows, job.run().rows] == [2, 0]
    write_csv(f"{store}/a.csv").run(ROWS[:3])
    shown = everything_in(job.safe_run().error)
    assert "has changed" in shown
    assert sftp_server.PASSWORD not in shown + state.read_bytes().decode("latin-1")


def test_sftp_keeps_a_files_mode(sftp, tmp_path):
    (old := tmp_path / "served/a.csv").touch(0o600)
    write_csv(f"{sftp}/a.csv").run(ROWS)
    assert (old.stat().st_mode & 0o777, rows(read_csv(old))) == (0o600, ROWS)


def test_sftp_trusts_only_a_known_host_and_shows_no_password(sftp, tmp_path, closed_port):
    wrong = failure(read_csv(sftp.replace("s3cret", "s3crets") + "/a.csv"), PermissionError)
    down = failure(read_csv(f"sftp://m:s3cret@127.0.0.1:{closed_port}/a.csv"), StoreError)
    (tmp_path / ".ssh/known_hosts").unlink()
    unknown = failure(source := read_csv(f"{sftp}/a.csv"), StoreError)
    assert "known_hosts does not have" in str(unknown)
    assert [is_transient(each) for each in (wrong, down, unknown)] == [False, True, False]
    assert "s3cret" not in "".join([repr(source), *map(everything_in, (wrong, down, unknown))])
