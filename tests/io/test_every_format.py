"""What JSON, Parquet and Excel keep alike: the promises of every source and sink."""

import asyncio
import gzip
import io
import pickle
import tempfile
import threading
from datetime import datetime
from decimal import Decimal
from typing import NamedTuple

import pytest

from headrace import Extract, StepTimeout, TooManyRejects, fork, keep, take
from headrace import io as hio
from headrace.io import DataError, Glob, is_transient
from tests.io.helpers import Sale, Status, everything_in, failure, rows, then_raise
from tests.io.test_http import assert_no_secret, with_secrets
from tests.io.test_locations import zipped
from tests.servers import cut

SALES = [Sale(n, Decimal("1.25") * n, datetime(2024, 1, n, 9), Status.SHIPPED) for n in (1, 2, 3)]


class Format(NamedTuple):
    read: object
    write: object
    path: object


@pytest.fixture(params=["json", "parquet", "excel"])
def kind(request, tmp_path, tmp_path_factory, monkeypatch):
    name, scratch = request.param, tmp_path_factory.mktemp("scratch")
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    path = tmp_path / f"sales.{name.replace('excel', 'xlsx')}"
    found = Format(getattr(hio, f"read_{name}"), getattr(hio, f"write_{name}"), path)
    found.write(path).run(SALES)
    yield found
    assert [*scratch.iterdir(), *tmp_path.glob(".*")] == []


def test_records_come_back_from_every_location(kind, web, save):
    data, name = kind.path.read_bytes(), kind.path.name
    kind.write(buffer := io.BytesIO()).run(SALES)
    for location in (
        kind.path,
        buffer,
        web.serve(f"/{name}", data),
        save(gzip.compress(data), f"{name}.gz"),
        save(zipped({name: data, "README": b"x"}), "all.zip"),
    ):
        source = kind.read(location, Sale)
        assert rows(source) == asyncio.run((source >> list).run_async()) == SALES
    assert rows(kind.read(kind.path, Sale) >> take(1)) == SALES[:1]


def test_s3(kind, bucket):
    for name in "ab":
        kind.write(f"{bucket}/{name}{kind.path.suffix}").run(SALES)
    assert rows(kind.read(Glob(f"{bucket}/*"), Sale)) == SALES * 2


def test_several_files_say_where_each_row_came_from(kind, save):
    other = save(kind.path.read_bytes(), f"a{kind.path.suffix}")
    found = rows(kind.read([kind.path, other], file_column="file"))
    assert [row["file"] for row in found] == [str(kind.path)] * 3 + [str(other)] * 3
    assert "already" in str(failure(kind.read(other, file_column="price"), DataError))


def test_a_pickled_copy_can_rewrite_its_own_input(kind):
    flow = kind.read(kind.path, Sale) >> take(2) >> kind.write(kind.path)
    assert asyncio.run(pickle.loads(pickle.dumps(flow)).run_async()).rows == 2
    assert rows(kind.read(kind.path, Sale)) == SALES[:2]


def test_what_is_not_the_data_is_refused(kind, save):
    data = kind.path.read_bytes()
    for content, message in (
        (b"<!DOCTYPE html><html>Sign in", "HTML"),
        (b"", "zero bytes|empty"),
        (data[: len(data) // 2], "cut short|not JSON"),
        (b"id,price\n1,2\n", "not "),
    ):
        with pytest.raises(DataError, match=f"bad.*({message})"):
            rows(kind.read(save(content, f"bad{kind.path.suffix}")))


def test_a_cut_download_is_retried_and_tells_no_secret(kind, web):
    data = kind.path.read_bytes()
    source = kind.read(with_secrets(web.serve("/a", cut(data, 50), data)), Sale)
    assert (source >> list).with_retry(initial_delay=0, on=is_transient).run() == SALES
    error = failure(kind.read(with_secrets(web.serve("/b", b"junk"))), DataError)
    assert_no_secret(everything_in(error) + repr(source))


def test_an_empty_source_does_not_replace_good_data(kind):
    empty = kind.path.with_stem("empty")
    kind.write(empty, **({} if empty.suffix == ".json" else {"columns": Sale})).run([])
    with pytest.raises(DataError, match="is not emptied"):
        (kind.read(empty, Sale) >> kind.write(kind.path)).run()
    assert rows(kind.read(kind.path, Sale)) == SALES
    assert (kind.read(kind.path) >> keep(lambda row: False) >> kind.write(empty)).run().rows == 0
    assert (kind.read(empty, allow_empty=True) >> kind.write(kind.path)).run().rows == 0
    assert rows(kind.read(kind.path, allow_empty=True)) == []


def test_only_success_publishes(kind):
    release, write = threading.Event(), kind.write(kind.path)

    def stalling():
        yield SALES[0]
        release.wait(5)

    def fail_last(rows):
        list(rows)
        raise KeyError

    with pytest.raises(KeyError):
        write.run(then_raise(SALES[:1], KeyError()))
    with pytest.raises(KeyError):
        fork(write, fail_last).run(SALES[:1])
    with pytest.raises(KeyError):
        (write & fail_last).atomic().run(SALES[:1])
    with pytest.raises(StepTimeout):
        (Extract(stalling) >> write).with_timeout(0.1).run()
    release.set()
    assert rows(kind.read(kind.path, Sale)) == SALES


def test_a_source_rejects_bad_rows_whole(kind):
    class Odd(NamedTuple):
        price: int

    bad, mixed = [], [{"price": 1.0, "n": 1}, {"price": 2.5, "n": 2}, {"price": 3.0, "n": 3}]
    kind.write(kind.path).run(mixed)
    assert rows(kind.read(kind.path, Odd, rejects=bad.extend)) == [(1,), (3,)]
    assert [(each.item, each.position) for each in bad] == [(mixed[1], 1)]
    failure(kind.read(kind.path, Odd, rejects=list, max_rejects=0), TooManyRejects)


def test_a_sink_refuses_or_rejects_what_it_cannot_write(kind):
    bad, mixed = [], [{"n": 1}, {"n": object()}, {"n": 3}]
    with pytest.raises(DataError, match=r"row 2: .*type object"):
        kind.write(kind.path).run(mixed)
    with pytest.raises(TooManyRejects):
        kind.write(kind.path, rejects=list, max_rejects=0).run(mixed)
    with pytest.raises(TypeError, match="iterable of rows"):
        kind.write(kind.path).run({"n": 1})
    assert rows(kind.read(kind.path, Sale)) == SALES
    assert kind.write(kind.path, rejects=bad.extend).run(mixed).rows == 2
    assert rows(kind.read(kind.path)) == [{"n": 1}, {"n": 3}]
    assert [(each.item, each.position) for each in bad] == [(mixed[1], 1)]
