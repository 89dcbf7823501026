import asyncio
import json
import re
import time
from dataclasses import dataclass
from decimal import Decimal
from io import StringIO
from urllib.parse import parse_qs, urlsplit

import pytest

from headrace import RetryConfig, StepTimeout, take
from headrace.io import (
    DataError,
    StoreError,
    Url,
    is_transient,
    read_csv,
    read_json,
    read_jsonl,
    write_json,
)
from tests.io.helpers import everything_in, failure, rows
from tests.io.test_http import assert_no_secret, with_secrets
from tests.servers import cut

AT_ONCE = RetryConfig(initial_delay=0, on=is_transient)


@dataclass
class Price:
    id: int
    amount: Decimal = Decimal(0)


def page(ids, link=None):
    body = json.dumps([{"id": n} for n in ids]).encode()
    return lambda handler: handler.reply(body, headers={"Link": link})


def to(url):
    return f'<{url}>; rel="next"'


def ids(source):
    return [row["id"] for row in rows(source)]


def test_a_list_is_found_and_read_exactly():
    text = '\ufeff{"data": [{"a.b": [{"id": 1, "amount": 0.10}]}]}'
    path = ["data", "0", "a.b"]
    assert rows(read_json(StringIO(text), at=path)) == [{"id": 1, "amount": 0.1}]
    assert str(rows(read_json(StringIO(text), Price, at=path))[0].amount) == "0.10"


@pytest.mark.parametrize(
    ("text", "at", "message"),
    [
        ('{"data": {"items": []}}', None, "has 'data'; .* pass at='data.items'"),
        ('{"error": "opensesame"}', "items", "no 'items' in an object that has 'error';"),
        ('{"items": null}', "items", "a list of rows at 'items', not null"),
        ('[{"id": 1},\n{"id"', None, "line 2: not JSON"),
        ('{"id": 1}\n{"id": 2}', None, "use read_jsonl"),
        ('[{"id": 1, "id": 2}]', None, "'id' appears more than once"),
        ('[{"id": NaN}]', None, "NaN is not a number"),
        ('[{"id": 1}, 2]', None, "item 2: expected one JSON object"),
        pytest.param("[" * 10**5, None, "nested too deeply", id="deep"),
        (" ", None, "is empty; .* allow_empty=True"),
    ],
)
def test_what_is_no_list_of_rows_is_refused(text, at, message):
    assert re.search(message, str(failure(read_json(StringIO(text), at=at), DataError)))


def test_the_size_is_limited(save):
    path = save('[{"id": 1}]', "a.json")
    assert ids(read_json(path, max_size=11)) == [1]
    assert "larger than 10 bytes" in str(failure(read_json(path, max_size=10), DataError))


def test_bad_items_are_rejected_by_their_place():
    items, bad = [{"id": n} for n in range(1500)], []
    items[3], items[1200] = None, {"id": "x"}
    assert len(rows(read_json(StringIO(json.dumps(items)), Price, rejects=bad.extend))) == 1498
    assert [(each.item, each.position, each.errors[0].place) for each in bad] == [
        (None, 3, "<StringIO>, item 4"),
        ({"id": "x"}, 1200, "<StringIO>, item 1201"),
    ]


@pytest.mark.parametrize(
    "link",
    [
        '</2?a=1;b,c>; rel="next"',
        '</1>; rel="prev"; title="a, <b>", <2?a=1;b,c>; REL=Next',
        '</2?a=1;b,c>; rel="last next"',
    ],
)
def test_links_are_followed_with_the_credentials(web, link):
    web.serve("/2", page([2], '</1>; rel="first"'))
    url = Url(with_secrets(web.serve("/1", page([1], link))), headers={"X-Key": "k"})
    assert ids(read_json(url)) == [1, 2]
    (_, one), (path, two) = web.requests
    assert (path, two["X-Key"], two["Authorization"]) == ("/2?a=1;b,c", "k", one["Authorization"])


def test_headers_never_follow_a_link_to_another_origin(web, other_web):
    other_web.requests = web.requests
    other = other_web.serve("/2", page([2], to(web.serve("/3", page([3])))))
    url = Url(with_secrets(web.serve("/1", page([1], to(other)))), headers={"X-Key": "k"})
    assert ids(read_json(url)) == [1, 2, 3]
    sent = [("X-Key" in headers, "Authorization" in headers) for _, headers in web.requests]
    assert sent == [(True, True), (False, False), (False, False)]


def test_a_link_cannot_lead_to_a_local_file(web, save):
    url = web.serve("/1", page([1], to(save("[]", "a.json").as_uri())))
    assert "not an HTTP URL" in str(failure(read_json(url), DataError))


def with_cursors(handler):
    n = int(parse_qs(urlsplit(handler.path).query).get("cursor", [0])[0])
    body = {"items": [{"id": n}], "meta": {"next": n + 1 if n < 2 else None}}
    handler.reply(json.dumps(body).encode())


def by_cursor(body, url):
    return {"cursor": body["meta"]["next"]}


def test_next_page_sets_query_parameters(web):
    source = read_json(web.serve("/", with_cursors) + "?key=a%2Cb", at="items", next_page=by_cursor)
    assert ids(source) == [0, 1, 2]
    assert web.requests[-1][0] == "/?key=a%2Cb&cursor=2"
    assert asyncio.run((source >> list).run_async()) == rows(source)
    web.requests.clear()
    assert ids(source >> take(1)) == [0]
    assert len(web.requests) == 1


def test_more_pages_are_never_left_unread_by_mistake(web):
    url = web.serve("/", with_cursors)
    assert "it holds 'meta', and so may be one page" in str(
        failure(read_json(url, at="items"), DataError)
    )
    assert ids(read_json(url, at="items", next_page=lambda body, url: None)) == [0]
    bare = read_json(url, at="items", next_page=lambda body, url: "abc")
    assert "{'cursor': value}" in str(failure(bare, TypeError))


def test_a_page_is_retried_alone_and_as_late_as_it_asks(web):
    def busy(handler):
        handler.reply(b"", status=429, headers={"Retry-After": "1"})

    web.serve("/2", busy, 500, cut(b'[{"id": 2}]', 5), page([2]))
    retry = RetryConfig(max_attempts=4, initial_delay=0, max_delay=0.2, on=is_transient)
    began = time.monotonic()
    assert ids(read_json(web.serve("/1", page([1], to("/2"))), retry=retry)) == [1, 2]
    assert time.monotonic() - began >= 0.2
    assert [path for path, _ in web.requests] == ["/1", "/2", "/2", "/2", "/2"]


@pytest.mark.parametrize(
    ("answer", "kind", "tries"),
    [(503, StoreError, 3), (404, FileNotFoundError, 1), ("<html>Sign in", DataError, 1)],
)
def test_a_page_that_fails_publishes_nothing_and_tells_no_secret(
    web, tmp_path, answer, kind, tries
):
    url = web.serve("/1", page([1], to(with_secrets(web.serve("/2", answer)))))
    with pytest.raises(kind, match="/2, page 2") as caught:
        (read_json(with_secrets(url), retry=AT_ONCE) >> write_json(tmp_path / "out.json")).run()
    assert (len(web.requests), list(tmp_path.iterdir())) == (1 + tries, [])
    assert_no_secret(everything_in(caught.value))


def test_a_timeout_ends_the_wait_for_a_page(web):
    flow = read_json(web.serve("/", 503), retry=RetryConfig(initial_delay=0.8)) >> list
    with pytest.raises(StepTimeout):
        flow.with_timeout(0.6).run()
    time.sleep(0.4)
    assert len(web.requests) == 1


def test_pages_that_never_end_are_an_error(web, monkeypatch):
    web.serve("/2", page([2], to("/1")))
    assert "loop" in str(failure(read_json(web.serve("/1", page([1], to("/2")))), DataError))

    def onward(body, url):
        return {"offset": len(web.requests)}

    stuck = read_json(web.serve("/same", page([1])), next_page=onward)
    assert "not moving on" in str(failure(stuck, DataError))
    monkeypatch.setattr("headrace.io.formats.json.paging._MOST_EMPTY_PAGES", 5)
    empty = read_json(web.serve("/none", page([])), next_page=onward)
    assert "5 empty pages" in str(failure(empty, DataError))


@pytest.mark.parametrize("count", [0, 1, 3])
def test_writing(tmp_path, count):
    path = tmp_path / "a.json"
    assert write_json(path).run([Price(n, Decimal("1.10")) for n in range(count)]).rows == count
    found = json.loads(path.read_text(), parse_float=str)
    assert found == [{"id": n, "amount": "1.10"} for n in range(count)]


def test_a_total_does_not_speak_against_the_last_of_several_pages(web):
    web.serve("/2", b'{"items": [{"id": 2}], "total": 2}')
    first = b'{"items": [{"id": 1}], "total": 2}'
    url = web.serve("/1", lambda handler: handler.reply(first, headers={"Link": to("/2")}))
    assert ids(read_json(url, at="items")) == [1, 2]


def test_a_blank_page_does_not_end_the_pages(web):
    source = read_json(web.serve("/1", page([1], to("/2"))), allow_empty=True)
    web.serve("/2", b"")
    assert "page 2: the page is empty" in str(failure(source, DataError))
    web.serve("/2", 204)
    assert ids(source) == [1]


def test_no_cursor_is_the_end_also_beside_a_limit(web):
    def following(body, url):
        return {"cursor": "b" if body == [{"id": 1}] else None, "limit": 1}

    url = web.serve("/items", page([1]), page([2]), page([1]))
    assert ids(read_json(url, next_page=following)) == [1, 2]


@pytest.mark.parametrize(
    ("read", "body"), [(read_csv, "id\n{}\n"), (read_jsonl, '{{"id":"{}"}}\n')]
)
def test_other_formats_follow_links_too(web, save, read, body):
    def linking(number, target):
        return lambda handler: handler.reply(
            body.format(number).encode(), headers={"Link": to(target)}
        )

    last = web.serve("/2", body.format(2))
    assert ids(read(web.serve("/1", linking(1, last)))) == ["1", "2"]
    assert "leads back" in str(failure(read(web.serve("/3", linking(3, "/3"))), DataError))
    assert failure(read(web.serve("/4", linking(4, save(body.format(5)).as_uri()))), ValueError)
