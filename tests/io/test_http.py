import base64
import gzip
import threading

import pytest
import requests

from headrace.io import DataError, StoreError, Url, exists, is_transient, read_csv, read_lines
from tests.io.helpers import everything_in, failure, rows
from tests.io.test_locations import zipped
from tests.servers import cut

BODY = b"a\n1\n2\n"
ROWS = [{"a": "1"}, {"a": "2"}]


def with_secrets(url):
    return url.replace("//", "//alice:hunter2@") + "?token=opensesame#fragment"


def assert_no_secret(text):
    assert not [word for word in ("alice", "hunter2", "opensesame") if word in text], text


def encoded(body):
    return lambda handler: handler.reply(body, headers={"Content-Encoding": "gzip"})


def chunks_without_an_end(handler):
    headers = {"Transfer-Encoding": "chunked", "Content-Length": None}
    handler.reply(b"4\r\na\n1\n\r\n", headers=headers)


@pytest.mark.parametrize(
    ("path", "answer"),
    [
        ("/a.csv", BODY),
        ("/a.csv", encoded(gzip.compress(BODY))),
        ("/a.csv.gz", gzip.compress(BODY)),
        ("/a.csv.gz", encoded(gzip.compress(BODY))),
        ("/a.csv.gz", encoded(gzip.compress(gzip.compress(BODY)))),
        ("/a.zip", zipped({"a.csv": BODY})),
        ("/a.zip", encoded(gzip.compress(zipped({"a.csv": BODY})))),
    ],
    ids=range(7),
)
def test_reading(web, path, answer):
    assert rows(read_csv(with_secrets(web.serve(path, answer)))) == ROWS


def test_credentials_reach_the_server_and_nothing_else(web):
    source = read_csv(Url(with_secrets(web.serve("/a.csv", BODY)), headers={"X-Key": "hunter2"}))
    trace = (source >> list).trace()
    [(path, headers)] = web.requests
    assert path == "/a.csv?token=opensesame"
    assert headers["Authorization"] == f"Basic {base64.b64encode(b'alice:hunter2').decode()}"
    assert headers["X-Key"] == "hunter2"
    assert f"{web.url}/a.csv" in repr(source)
    assert_no_secret(repr(source) + source.to_mermaid() + source.to_dot() + trace.to_json())


@pytest.mark.parametrize(
    ("answer", "kind", "words", "transient"),
    [
        (404, FileNotFoundError, "404 Not Found", False),
        (401, PermissionError, "check the credentials", False),
        (400, StoreError, "400", False),
        (206, StoreError, "206", False),
        (429, StoreError, "429", True),
        (503, StoreError, "503 Service Unavailable", True),
        (cut(BODY, 4), StoreError, "cut short", True),
        (chunks_without_an_end, StoreError, "cut short", True),
        (lambda handler: None, StoreError, "request failed", True),
        (encoded(gzip.compress(BODY)[:-4]), DataError, "cut short", False),
        (b"a\n1,2\n", DataError, "line 2", False),
    ],
    ids=range(11),
)
def test_faults_are_clear_and_hold_no_secret(web, answer, kind, words, transient):
    error = failure(read_csv(with_secrets(web.serve("/a.csv", answer))), kind)
    assert str(error).startswith(f"{web.url}/a.csv")
    assert words in str(error)
    assert is_transient(error) is transient
    assert_no_secret(everything_in(error))


def test_a_refused_connection(closed_port):
    error = failure(read_csv(with_secrets(f"http://127.0.0.1:{closed_port}/a.csv")), StoreError)
    assert "refused" in str(error)
    assert is_transient(error)
    assert_no_secret(everything_in(error))


def test_a_malformed_url_is_not_quoted():
    with pytest.raises(ValueError, match="percent-encoded") as caught:
        read_csv("http://alice:hunter2/x@127.0.0.1/a.csv")
    assert_no_secret(everything_in(caught.value))


@pytest.mark.parametrize("starts", [False, True])
def test_a_silent_server_times_out(web, starts):
    done = threading.Event()

    def stall(handler):
        if starts:
            cut(BODY, 4)(handler)
        done.wait()

    try:
        error = failure(read_csv(Url(web.serve("/a.csv", stall), timeout=0.05)), StoreError)
    finally:
        done.set()
    assert "silent for 0.05 s" in str(error)
    assert is_transient(error)


def test_a_slow_feed_is_not_held_back(web):
    seen = threading.Event()

    def feed(handler):
        cut(b"one\ntwo\n", 4)(handler)
        if seen.wait(10):
            handler.wfile.write(b"two\n")

    source = read_lines(web.serve("/feed", feed))
    assert rows(source.each(lambda line: seen.set() or line)) == ["one", "two"]


def test_retry_takes_what_is_transient_and_doubles_nothing(web):
    def read(*answers):
        flow = read_csv(web.serve("/a.csv", *answers)) >> list
        return flow.with_retry(on=is_transient, initial_delay=0).run()

    assert read(503, cut(BODY, 4), BODY) == ROWS
    with pytest.raises(FileNotFoundError):
        read(404, BODY)


@pytest.mark.parametrize(("status", "transient"), [(503, True), (404, False)])
def test_a_users_own_requests_are_judged_alike(web, status, transient):
    with pytest.raises(requests.HTTPError) as caught:
        requests.get(web.serve("/a", status), timeout=5).raise_for_status()
    assert is_transient(caught.value) is transient


def test_exists(web):
    assert exists(web.serve("/a", BODY))
    assert not exists(f"{web.url}/b")
    with pytest.raises(StoreError):
        exists(web.serve("/c", 503))
