import gzip
from concurrent.futures import ThreadPoolExecutor

import pytest

from headrace import stage
from headrace.io import (
    StoreError,
    exists,
    is_transient,
    list_files,
    read_csv,
    read_lines,
    write_csv,
    write_lines,
)
from tests.io.helpers import everything_in, failure, rows, then_raise
from tests.io.test_locations import zipped
from tests.servers import PASSWORD, aws_settings, cut, real


def name_of(bucket):
    return bucket.removeprefix("s3://")


@pytest.mark.parametrize("key", ["in/a b?#[1]+é.csv", "a.csv.gz"])
def test_writing_and_reading(s3, bucket, key):
    assert write_csv(f"{bucket}/{key}").run([{"a": 1}]).location == f"{bucket}/{key}"
    body = s3.get_object(Bucket=name_of(bucket), Key=key)["Body"].read()
    assert (gzip.decompress(body) if key.endswith(".gz") else body) == b"a\n1\n"
    assert rows(read_csv(f"{bucket}/{key}")) == [{"a": "1"}]


def test_a_zip(s3, bucket):
    s3.put_object(Bucket=name_of(bucket), Key="a.zip", Body=zipped({"a": "1\n", "b": "2\n"}))
    assert rows(read_lines(f"{bucket}/a.zip")) == ["1", "2"]


def test_an_object_of_several_parts(s3, bucket):
    lines = [f"{n:0999}" for n in range(9000)]
    write_lines(f"{bucket}/big").run(lines)
    assert s3.head_object(Bucket=name_of(bucket), Key="big")["ETag"].endswith('-2"')
    assert rows(read_lines(f"{bucket}/big")) == lines


def test_an_upload_that_is_not_published_is_aborted(s3, bucket):
    def refuse(shared):
        assert s3.list_multipart_uploads(Bucket=name_of(bucket))["Uploads"]
        raise RuntimeError("no")

    def other(_):
        stage(prepare=refuse, publish=print, discard=lambda: None)

    with pytest.raises(RuntimeError, match="no"):
        (write_lines(f"{bucket}/a") & other).atomic().run(["x"])
    with pytest.raises(ZeroDivisionError):
        write_lines(f"{bucket}/a").run(then_raise(["x"], ZeroDivisionError()))
    assert not exists(f"{bucket}/a")
    assert not s3.list_multipart_uploads(Bucket=name_of(bucket)).get("Uploads")


def test_listing_goes_past_1000_keys(s3, bucket):
    keys = [f"in/{n:04}.csv" for n in range(1001)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda key: s3.put_object(Bucket=name_of(bucket), Key=key), [*keys, "in/"]))
    assert list_files(f"{bucket}/in/*") == [f"{bucket}/{key}" for key in keys]


def test_what_is_missing_is_named(bucket):
    error = failure(read_lines(f"{bucket}/a"), FileNotFoundError)
    assert str(error) == f"{bucket}/a: the server answered 404 NoSuchKey"
    assert not is_transient(error)
    with pytest.raises(FileNotFoundError, match="NoSuchBucket"):
        write_lines(f"{bucket}-not/a").run(then_raise([], AssertionError()))


@pytest.mark.services
@pytest.mark.parametrize("s3", real("ceph"), indirect=True)  # moto checks no signature
def test_wrong_credentials(bucket, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hunter2")
    for node in (read_lines(f"{bucket}/a") >> list, write_lines(f"{bucket}/a")):
        with pytest.raises(PermissionError, match="SignatureDoesNotMatch") as caught:
            node.run([])
        assert "hunter2" not in everything_in(caught.value)


def denied(handler):
    body = f"<Error><Code>InvalidAccessKeyId</Code><Message>{PASSWORD}</Message></Error>"
    handler.reply(body.encode(), status=403)


@pytest.mark.parametrize(
    ("answer", "kind", "words", "transient"),
    [
        (denied, PermissionError, "403 InvalidAccessKeyId", False),
        (503, StoreError, "503", True),
        (cut(b"one\ntwo\n", 4), StoreError, "cut short", True),
        (lambda handler: None, StoreError, "request failed", True),
    ],
)
def test_faults(web, monkeypatch, answer, kind, words, transient):
    for name, value in {**aws_settings(web.url), "AWS_MAX_ATTEMPTS": "1"}.items():
        monkeypatch.setenv(name, value)
    web.serve("/bucket/a", answer)
    error = failure(read_lines("s3://bucket/a"), kind)
    assert str(error).startswith("s3://bucket/a: ")
    assert words in str(error)
    assert is_transient(error) is transient
    assert PASSWORD not in everything_in(error)
