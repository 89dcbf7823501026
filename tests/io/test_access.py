"""Secrets stay where they were sent, and a rewrite lets nobody new read."""

import os
import stat
import struct
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest

from headrace.io import (
    StoreError,
    Url,
    exists,
    is_transient,
    read_csv,
    read_lines,
    write_csv,
    write_lines,
)
from headrace.io.locations.s3 import S3Object
from headrace.testing import no_delays
from tests.io.helpers import everything_in, failure, rows
from tests.support import output_of

ACL = "system.posix_acl_access"
linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


def redirect(to):
    return lambda handler: handler.reply(b"", 302, {"Location": to})


def test_headers_follow_a_redirect_only_within_their_origin(web, other_web):
    away = other_web.serve("/away", redirect(web.serve("/back", "a\n")))
    start = web.serve("/start", redirect(web.serve("/near", redirect(away))))
    secrets = {"X-API-Key": "k", "Authorization": "Bearer t", "Cookie": "c=1"}
    result = (read_lines(Url(start, headers=secrets)) >> list).safe_run()
    sent = {path: headers["X-API-Key"] for path, headers in web.requests}
    assert (result.value, sent) == (["a"], {"/start": "k", "/near": "k", "/back": None})
    assert [name for name in secrets if name in other_web.requests[0][1]] == []


def test_netrc_does_not_override_what_the_caller_gave(web, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login guest password guest\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    url = web.serve("/start", redirect(web.serve("/a", "a\n")))
    for place in (
        Url(url, headers={"authorization": "Bearer t"}),
        url.replace("//", "//u:p@"),
        url,
    ):
        rows(read_lines(place))
    sent = [headers["Authorization"] for _, headers in web.requests]
    assert sent == ["Bearer t"] * 2 + ["Basic dTpw"] * 2 + ["Basic Z3Vlc3Q6Z3Vlc3Q="] * 2


@pytest.mark.parametrize("user", ["svc:2024/Winter", "a.b:1?Winter", "svc:1#Winter", "ab/Winter"])
def test_a_password_that_cuts_the_url_short_is_refused_and_not_shown(user):
    url = f"https://{user}@127.0.0.1/a.csv"
    with pytest.raises(ValueError, match="percent-encoded") as caught:
        read_csv(url)
    assert "Winter" not in everything_in(caught.value)


@pytest.mark.parametrize(
    "url", ["https://a.test/pkg@1.0/a", "http://localhost:1/@me/a", "http://a:1/a?to=me@a.test"]
)
def test_other_urls_may_hold_an_at_sign(url):
    assert str(Url(url)) == url.partition("?")[0]


@pytest.mark.parametrize("coding", ["br", "deflate"])
def test_an_encoding_that_was_not_asked_for_is_refused(web, coding):
    url = web.serve("/a", lambda it: it.reply(b"a\n", headers={"Content-Encoding": coding}))
    assert f"encoded as {coding}" in str(failure(read_lines(url), StoreError))


@pytest.mark.parametrize(
    ("asked", "options", "least", "most"),
    [
        (lambda: "30", {}, 30, 30),
        (lambda: "30", {"max_delay": 5}, 5, 5),
        (lambda: "soon", {}, 0.1, 0.1),
        (lambda: format_datetime(datetime.now(UTC) + timedelta(hours=1), True), {}, 3000, 3600),
    ],
)
def test_a_retry_waits_as_long_as_the_server_asks(web, asked, options, least, most):
    url = web.serve("/a", lambda handler: handler.reply(b"", 429, {"Retry-After": asked()}), "a\n")
    with no_delays() as waits:
        assert (read_lines(url) >> list).with_retry(on=is_transient, **options).run() == ["a"]
    assert least <= waits[0] <= most


def acl(user):
    entries = [(1, 6, -1), (2, 6, user), (4, 0, -1), (0x10, 6, -1), (0x20, 0, -1)]
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)


def set_acl(path, name, value):
    try:
        os.setxattr(path, name, value)
    except OSError:
        pytest.skip("this disk has no access control lists")


@linux
def test_a_rewrite_keeps_the_acl_and_gains_none_from_the_folder(save, tmp_path):
    listed, plain = save("old", "listed"), save("old", "plain")
    set_acl(listed, ACL, acl(1234))
    set_acl(tmp_path, "system.posix_acl_default", acl(4321))
    for path in (listed, plain):
        write_lines(path).run(["new"])
    assert (os.getxattr(listed, ACL), ACL in os.listxattr(plain)) == (acl(1234), False)


@pytest.mark.parametrize(("mode", "kept"), [(0o664, 0o644), (0o640, 0o600), (0o604, 0o600)])
def test_a_group_that_cannot_be_kept_hands_its_rights_to_no_other(save, monkeypatch, mode, kept):
    (path := save("old")).chmod(mode)
    try:
        os.chown(path, -1, 4321)
    except (OSError, AttributeError):
        pytest.skip("needs the right to give a file away")
    monkeypatch.setattr(os, "chown", lambda *arguments: os.stat("/no such file"))
    write_lines(path).run(["new"])
    assert stat.S_IMODE(path.stat().st_mode) == kept


@linux
@pytest.mark.parametrize("name", ["/dev/fd/1", "/proc/self/fd/1", "/dev/stdout", "link"])
def test_a_descriptor_is_written_to_and_not_replaced(save, tmp_path, name):
    (tmp_path / "link").symlink_to("/dev/stdout")
    code = f"from headrace.io import *; write_lines({name!r}).run(['new'])"
    with open(log := save("earlier\n"), "a") as out:
        subprocess.run([sys.executable, "-c", code], stdout=out, cwd=tmp_path, check=True)
    assert log.read_text() == "earlier\nnew\n"


def test_a_python_with_no_lzma_and_a_narrow_stdout_will_do():
    code = """
        import sys
        sys.modules["_lzma"] = None
        sys.stdout.reconfigure(encoding="cp1252")
        import headrace.io
        print((headrace.Node(abs) >> str).trace(1))
    """
    assert "`- str" in output_of(code)


def test_a_rewritten_object_keeps_its_encryption_type_and_tags(s3, bucket, request):
    names = {"Bucket": bucket.removeprefix("s3://"), "Key": "a.csv"}
    kept = {"ContentType": "text/csv; header=present"}
    if "ceph" not in request.node.name:  # which has no key service here
        kept |= {"ServerSideEncryption": "aws:kms", "SSEKMSKeyId": "k"}
    s3.put_object(**names, **kept, Body=b"a\n1\n", Tagging="class=top%20secret")
    write_csv(f"{bucket}/a.csv").run([{"a": 2}])
    now = s3.head_object(**names)
    assert {name: now.get(name) for name in kept} == kept
    assert s3.get_object_tagging(**names)["TagSet"] == [{"Key": "class", "Value": "top secret"}]
    write_csv(f"{bucket}/new.csv").run([{"a": 2}])
    assert s3.head_object(**names | {"Key": "new.csv"})["ContentType"] == "text/csv"


@pytest.mark.parametrize("s3", ["moto"], indirect=True)  # Ceph 16 has no conditional uploads.
def test_an_object_that_cannot_be_seen_is_added_but_not_replaced(s3, bucket, monkeypatch):
    def denied(self):
        raise PermissionError

    monkeypatch.setattr(S3Object, "settings_to_keep", denied)
    write_lines(target := f"{bucket}/a.txt").run(["first"])
    assert "s3:GetObject" in str(write_lines(target).safe_run(["second"]).error)
    assert rows(read_lines(target)) == ["first"]


def test_a_missing_bucket_is_not_a_missing_object(bucket):
    assert not exists(f"{bucket}/a.csv")
    with pytest.raises(FileNotFoundError, match="no bucket"):
        exists(f"{bucket}-not/a.csv")


@pytest.mark.parametrize("s3", ["moto"], indirect=True)
def test_an_archived_object_is_named_as_such(s3, bucket):
    s3.put_object(Bucket=bucket[5:], Key="a.csv", Body=b"a\n", StorageClass="GLACIER")
    assert "restore it" in str(failure(read_csv(f"{bucket}/a.csv"), StoreError))
