import gzip
import io
import pickle
import tempfile
from typing import NamedTuple
from urllib.request import ProxyHandler, build_opener

import pytest

from headrace import Extract, parallel
from headrace.io import (
    DataError,
    Glob,
    StoreError,
    exists,
    read_csv,
    read_jsonl,
    read_lines,
    write_csv,
    write_lines,
)
from tests.io.helpers import failure, rows
from tests.io.test_http import assert_no_secret, with_secrets

TEXT = "n,name\r\n1,é\r\n"
ROWS = [{"n": "1", "name": "é"}]


class Count(NamedTuple):
    n: int
    file: str = ""


def test_a_glob_is_one_source_that_is_expanded_on_every_run(save, tmp_path):
    bad = []
    source = read_csv(Glob(tmp_path / "*.csv"), Count, file_column="file", rejects=bad.extend)
    assert "no file matches" in str(failure(source, FileNotFoundError))
    assert not exists(Glob(tmp_path / "*.csv"))
    b, a = save("x;N\n0;3\n\n0;four\n", "b.csv"), save("n\n1\ntwo\n", "a.csv")
    save(b"\xff", "~$a.csv")
    trace = (source >> list).trace()
    assert trace.result.value == [(1, str(a)), (3, str(b))]
    assert (trace["read_csv"].rejected, trace["read_csv"].skipped) == (2, {"blank": 1})
    assert [(each.item, each.position, each.errors[0].place) for each in bad] == [
        ({"n": "two"}, 1, f"{a}, line 3"),
        ({"x": "0", "N": "four"}, 3, f"{b}, line 4"),
    ]


def test_a_list_keeps_its_order_and_reads_no_file_twice(save, web, tmp_path):
    b, url = save("b\n", "b.txt"), with_secrets(web.serve("/c.txt", "c\n"))
    save("a\n", "a.txt")
    source = read_lines([b, Glob(tmp_path / "*.txt"), url, url.replace("#", "&page=2#")])
    assert rows(pickle.loads(pickle.dumps(source))) == ["b", "a", "c", "c"]
    assert_no_secret(repr(source))


def test_each_file_keeps_the_guards(save, tmp_path):
    good = save("n\n1\n", "a.txt")
    assert "HTML" in str(failure(read_lines([good, save("<html>", "b.txt")]), DataError))
    assert "is empty" in str(failure(read_csv([good, save("", "c.csv")]), DataError))
    save("", "d.xlsx")
    assert "use read_excel" in str(failure(read_csv(Glob(tmp_path / "d*")), ValueError))
    failure(read_csv([good, tmp_path / "absent.csv"]), FileNotFoundError)


@pytest.mark.parametrize("name", ["file", "File"])
def test_the_field_for_file_column_is_no_column_of_a_file_without_a_header(save, name):
    path = save("1\n")
    assert rows(read_csv(path, Count, header=False, file_column=name)) == [(1, str(path))]


def test_file_column_in_json_lines(save):
    path, bad = save('{"n": 1}\n{"n": "x"}\n', "a.jsonl"), []
    assert rows(read_jsonl(path, Count, file_column="file", rejects=bad.extend)) == [(1, str(path))]
    assert bad[0].item == {"n": "x"}


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: read_csv([]), "cannot be empty"),
        (lambda: write_csv(["a.csv"]), "can only be read"),
        (lambda: write_csv(Glob("*.csv")), "can only be read"),
        (lambda: Glob("https://example.com/*.csv"), "cannot be listed"),
        (lambda: read_csv("a.csv", Count, file_column="source"), "no field for"),
        (lambda: write_csv(io.StringIO(), encoding="cp1252"), "its own encoding"),
        (lambda: pickle.dumps(write_csv(io.StringIO())), "another process"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mistake()


def test_an_open_file_is_read_from_its_start_on_every_run(save):
    class Upload:
        filename, file = "a.csv.gz", io.BytesIO(gzip.compress(TEXT.encode()))

        async def read(self, size): ...

    packed = save(Upload.file.getvalue(), "a.csv.gz")
    with (
        save(TEXT.encode("utf-16")).open(encoding="utf-16", newline="") as text,
        packed.open("rb") as raw,
        gzip.open(packed) as unpacked,
        tempfile.SpooledTemporaryFile() as spooled,
        tempfile.NamedTemporaryFile("w+", encoding="utf-8") as named,
    ):
        spooled.write(TEXT.encode())
        named.write(TEXT)
        for file in (io.StringIO(TEXT), text, raw, unpacked, spooled, named, Upload()):
            source = read_csv(file)
            assert rows(source) == rows(source) == rows(read_csv(file)) == ROWS
        assert rows(read_csv(text, encoding="cp1252")) == ROWS
    assert "is closed" in str(failure(read_csv(text), ValueError))


def test_threads_can_share_an_open_file():
    read = read_lines(io.StringIO("é😀\n" * 20_000)) >> list
    assert parallel(read, read, read).run() == (["é😀"] * 20_000,) * 3


def test_a_file_that_cannot_be_rewound_is_never_read_as_empty():
    class Pipe(io.BytesIO):
        def seekable(self):
            return False

    assert rows(read_csv(pipe := Pipe(TEXT.encode()))) == ROWS
    assert "read already" in str(failure(read_csv(pipe, allow_empty=True), ValueError))


def test_an_open_file_is_written_only_on_success_and_never_twice():
    file = io.StringIO()
    assert (write_csv(file) & (lambda rows: 1 / 0)).atomic().safe_run(ROWS).error
    assert file.getvalue() == ""
    flow = Extract(ROWS) >> write_csv(file) >> (lambda written: 1 / 0)
    assert flow.with_retry(initial_delay=0).safe_run().error
    assert file.getvalue() == "n,name\n1,é\n"


def test_a_glob_finds_its_suffix_in_any_case(tmp_path):
    for name in ("A.CSV", "b.csv", "c.Csv", "d.csv2"):
        (tmp_path / name).write_text(f"item\n{name}\n")
    found = Glob(tmp_path / "*.csv")
    assert [row["item"] for row in rows(read_csv(found))] == ["A.CSV", "b.csv", "c.Csv"]
    assert str(found) == str(tmp_path / "*.csv")


def test_a_response_that_is_cut_short_is_an_error(web):
    def short(handler):
        handler.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: 99\r\n\r\nitem\nTea\n")
        handler.close_connection = True

    opener = build_opener(ProxyHandler({}))
    with opener.open(web.serve("/cut", short), timeout=10) as response:
        assert "cut short" in str(failure(read_csv(response), StoreError))
    with opener.open(web.serve("/whole", b"item\nTea\n"), timeout=10) as response:
        assert rows(read_csv(response)) == [{"item": "Tea"}]


def test_a_sink_does_not_write_over_what_an_open_file_holds():
    write_lines(file := io.StringIO("weir\ndam\n")).run(["a"])
    assert file.getvalue() == "weir\ndam\na\n"
