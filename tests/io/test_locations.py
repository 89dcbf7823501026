import gzip
import io
import os
import pickle
import struct
import subprocess
import sys
import zipfile
import zlib
from pathlib import Path

import cloudpickle
import pytest

from headrace import Observer
from headrace.io import (
    DataError,
    exists,
    list_files,
    read_csv,
    read_jsonl,
    read_lines,
    read_sql,
    write_csv,
    write_jsonl,
    write_lines,
    write_sql,
)
from tests.io.helpers import Sale, failure, rows


def zipped(members):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return data.getvalue()


def encrypted(content, password):
    """A zip with PKWARE's traditional encryption, which zipfile reads but cannot write."""
    keys = [0x12345678, 0x23456789, 0x34567890]

    def crc(key, byte):
        return zlib.crc32(bytes([byte]), key ^ 0xFFFFFFFF) ^ 0xFFFFFFFF

    def encrypt(byte):
        mask = ((keys[2] | 2) * ((keys[2] | 2) ^ 1) >> 8) & 0xFF
        keys[0] = crc(keys[0], byte)
        keys[1] = ((keys[1] + (keys[0] & 0xFF)) * 134775813 + 1) & 0xFFFFFFFF
        keys[2] = crc(keys[2], keys[1] >> 24)
        return byte ^ mask

    checksum = zlib.crc32(content)
    body = bytes(map(encrypt, password + bytes(11) + bytes([checksum >> 24]) + content))
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        archive.writestr("a.txt", body[len(password) :])
    raw = bytearray(data.getvalue())
    for flags in (6, raw.index(b"PK\x01\x02") + 8):  # in the member's header and in the index
        raw[flags] |= 1
        struct.pack_into("<I", raw, flags + 8, checksum)
        struct.pack_into("<I", raw, flags + 16, len(content))
    return bytes(raw)


@pytest.mark.parametrize("name", ["a[1].txt", "*.txt", "a::b.txt", "a?b#c%20.txt", "x" * 255])
def test_characters_in_a_path_are_literal(tmp_path, name):
    write_lines(str(tmp_path / name)).run(["x"])
    assert os.listdir(tmp_path) == [name]
    assert rows(read_lines(str(tmp_path / name))) == ["x"]


def test_a_tilde_is_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    write_lines("~/a.txt").run(["x"])
    assert (tmp_path / "a.txt").read_text() == "x\n"


@pytest.mark.parametrize(
    ("location", "words"),
    [
        ("nope://bucket/a", "nope:// is no store"),
        (Path("s3://bucket/a"), "two slashes"),
        ("s3://bucket", "s3://bucket/key"),
        ("s3://bucket/folder/", "s3://bucket/key"),
        ("http://127.0.0.1/a", "can only be read"),
        ("a.ZIP", "can only be read"),
        ("", "empty"),
    ],
)
def test_a_bad_target_fails_while_building(location, words):
    with pytest.raises(ValueError, match=words):
        write_lines(location)


def test_gzip_is_real_and_repeatable(tmp_path):
    one, two = tmp_path / "a.csv.gz", tmp_path / "b.CSV.GZ"
    for path in (one, two):
        write_csv(path).run([{"a": 1}])
    assert gzip.decompress(one.read_bytes()) == b"a\n1\n"
    assert one.read_bytes() == two.read_bytes()


def test_a_gzip_cut_anywhere_is_an_error(save):
    whole = gzip.compress(b"one\ntwo\n")
    for length in range(len(whole)):
        error = failure(read_lines(save(whole[:length], "a.gz")), DataError)
        assert "a.gz" in error.place


def test_every_member_of_a_zip_has_its_own_header(save):
    members = {
        "in/": "",
        "in/one.csv": "a,b\n1,2\n",
        "__MACOSX/in/._one.csv": b"\xff",
        "in/.DS_Store": b"\xff",
        "in/two.csv.gz": gzip.compress("\ufeffb;a\n4;3\n".encode()),
    }
    assert rows(read_csv(save(zipped(members), "a.Zip"))) == [
        {"a": "1", "b": "2"},
        {"a": "3", "b": "4"},
    ]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (zipped({"one.csv": "a,b\n1\n"}), "a.zip, member one.csv, line 2"),
        (zipped({"one.csv": "a\n1\n"})[:-30], "damaged or cut short"),
        (zipped({}), "holds no files"),
    ],
    ids=["row", "cut", "empty"],
)
def test_a_bad_zip(save, content, words):
    assert words in str(failure(read_csv(save(content, "a.zip")), DataError))


def test_a_zip_with_a_password(save):
    path = save(encrypted(b"x\n", b"hush"), "a.zip")
    source = read_lines(path, password="hush")
    assert rows(source) == ["x"]
    assert "hush" not in repr(source) + source.to_mermaid()
    assert "password=" in str(failure(read_lines(path), DataError))
    assert "password is wrong" in str(failure(read_lines(path, password="other"), DataError))


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_the_line_limit_is_exact(save, end):
    path = save(f"a{end}{'x' * 70_000}{end}b")
    assert len(rows(read_lines(path, max_line=70_000))) == 3
    error = failure(read_lines(path, max_line=69_999), DataError)
    assert "line 2: the line is longer than 69,999" in str(error)


@pytest.mark.parametrize("read", [read_lines, read_csv, read_jsonl])
def test_an_endless_line_in_an_archive_is_refused_at_the_limit(save, read):
    # The damage after the line would be reported instead, if reading went on past the limit.
    path = save(gzip.compress(b"x" * 2**20) * 65 + b"damage", "a.gz")
    assert "longer than 67,108,864" in str(failure(read(path), DataError))


@pytest.mark.parametrize("name", ["a.txt", "a.gz"])
def test_a_source_tells_how_far_it_has_read(tmp_path, name):
    write_lines(tmp_path / name).run(os.urandom(100).hex() for _ in range(2000))
    steps = {}

    class Watcher(Observer):
        def started(self, step):
            steps[step.name] = step

    flow = read_lines(tmp_path / name).each(lambda _: steps["read_lines"].share_read) >> list
    shares = flow.observed(Watcher()).run()
    assert shares == sorted(shares)
    assert shares[0] < 0.75
    assert shares[-1] == 1


WITHOUT_EXTRAS = """
import sys
import headrace
assert "headrace.io" not in sys.modules
sys.modules.update(dict.fromkeys(["requests", "urllib3", "boto3", "botocore", "sqlalchemy"]))
from headrace.io import *
print(write_csv("a.csv.gz").run([{"a": 1}]).rows, (read_csv("a.csv.gz") >> list).run())
for use in (
    lambda: read_csv(sys.argv[1]),
    lambda: write_csv("s3://bucket/a"),
    lambda: read_sql("sqlite:///a", "t"),
):
    try:
        use()
    except ImportError as error:
        print(str(error).split()[-1])
"""


def test_local_files_need_no_extra_and_the_rest_name_theirs(tmp_path, web):
    command = [sys.executable, "-c", WITHOUT_EXTRAS, web.url]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.splitlines() == [
        "1 [{'a': '1'}]",
        "headrace[http]",
        "headrace[s3]",
        "headrace[sql]",
    ], done.stderr


@pytest.fixture
def tree():
    return ["a.csv", "b.txt", ".hidden.csv", "in/c.csv", "in/deep/d.csv", ".git/e.csv"]


PATTERNS = {
    "*.csv": ["a.csv"],
    "*": ["a.csv", "b.txt"],
    "[ab].???": ["a.csv", "b.txt"],
    "*/*.csv": ["in/c.csv"],
    "**/*.csv": ["a.csv", "in/c.csv", "in/deep/d.csv"],
    "in/**": ["in/c.csv", "in/deep/d.csv"],
    ".*.csv": [".hidden.csv"],
    "a.csv": ["a.csv"],
}


def check_listing(root, tree):
    for name in tree:
        write_lines(f"{root}/{name}").run([])
    for pattern, names in PATTERNS.items():
        assert list_files(f"{root}/{pattern}") == [f"{root}/{name}" for name in names], pattern
    with pytest.raises(FileNotFoundError, match=r"no file matches .*\*\.json"):
        list_files(f"{root}/*.json")
    assert [exists(f"{root}/{name}") for name in ("a.csv", "in", "z", "a.csv/z")] == [
        True,
        False,
        False,
        False,
    ]


def test_listing_local_files(tmp_path, tree):
    check_listing(tmp_path, tree)


def test_listing_s3(bucket, tree):
    check_listing(bucket, tree)


@pytest.mark.parametrize("module", [pickle, cloudpickle])
def test_sources_and_sinks_pickle_before_and_after_a_run(save, tmp_path, module):
    path = save("sale_id,price,sold_at,status\n1,9.90,2024-01-31,pending\n")
    db, out = tmp_path / "a.db", tmp_path / "out"
    for pipeline in (
        read_csv(path, into=Sale, rejects=write_jsonl(tmp_path / "bad"))
        >> write_sql(db, "t", "replace"),
        read_sql(db, "t", into=Sale) >> write_jsonl(out),
        read_jsonl(out, into=Sale) >> write_csv(tmp_path / "again", Sale),
        read_lines(out) >> write_lines(out),
    ):
        for _ in range(2):
            assert module.loads(module.dumps(pipeline)).run().rows == 1
            pipeline.run()


@pytest.mark.parametrize("make", [read_csv, write_csv])
@pytest.mark.parametrize("name", ["Sales.XLSX", "a.tar.bz2", "a.tar.gz"])
def test_a_name_that_promises_another_format_is_refused(make, name):
    with pytest.raises(ValueError, match="files are not supported"):
        make(name)
