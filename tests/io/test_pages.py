"""A first page never passes for the whole."""

import json
from urllib.parse import parse_qsl, urlsplit

import pytest

from headrace import RetryConfig
from headrace.io import DataError, StoreError, is_transient, read_csv, read_json, read_jsonl
from tests.io.helpers import failure, rows

ROWS = [{"id": 1}, {"id": 2}]


def answer(body, status=200, **headers):
    text = body if isinstance(body, str) else json.dumps(body)
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    return lambda handler: handler.reply(text.encode(), status, named)


@pytest.mark.parametrize(
    ("body", "at", "other"),
    [
        ({"records": ROWS, "offset": "p2"}, "records", "offset"),
        ({"data": {"children": ROWS, "after": None}}, "data.children", "data.after"),
        ({"continue": {}, "query": {"pages": ROWS}}, "query.pages", "continue"),
        ([{"pages": 9}, ROWS], "1", "0"),
    ],
)
def test_anything_beside_the_list_is_refused_until_the_user_says(web, save, body, at, other):
    url = web.serve("/", answer(body))
    message = str(failure(read_json(url, at=at, next_page=None), DataError))
    assert f"holds '{other}'" in message
    assert "next_page=False" in message
    assert rows(read_json(url, at=at, next_page=False)) == ROWS
    assert rows(read_json(save(json.dumps(body), "a.json"), at=at)) == ROWS


def test_a_list_alone_is_the_whole(web):
    assert rows(read_json(web.serve("/", answer({"a": {"b": ROWS}})), at="a.b")) == ROWS


@pytest.mark.parametrize("next_page", [None, False])
@pytest.mark.parametrize(
    "link", ['</2>; title="5\\" disks"; rel="next"', '</2>; title="a; rel=b"; REL=next']
)
def test_a_link_is_followed_whatever_the_body_holds(web, link, next_page):
    web.serve("/2", answer({"total": 4, "items": ROWS[::-1]}))
    url = web.serve("/1", answer({"total": 4, "items": ROWS}, Link=link))
    assert rows(read_json(url, at="items", next_page=next_page)) == ROWS + ROWS[::-1]


@pytest.mark.parametrize(
    ("read", "body"),
    [
        (lambda url: read_json(url, next_page=False), ROWS),
        (lambda url: read_json(url, next_page=lambda body, url: None), ROWS),
        (read_csv, "id\n1\n2\n"),
        (read_jsonl, '{"id": 1}\n{"id": 2}\n'),
    ],
)
@pytest.mark.parametrize(
    ("name", "value"),
    [("X_Total_Count", "{}"), ("Content_Range", "0-1/{}"), ("Content_Range", "items 0-1/{}")],
)
def test_a_total_above_the_rows_read_is_an_error(web, read, body, name, value):
    short = web.serve("/short", answer(body, **{name: value.format(3)}))
    assert "there are 3 rows, but the pages ended after 2" in str(failure(read(short), DataError))
    whole = web.serve("/whole", answer(body, **{name: value.format(2)}))
    in_bytes = web.serve("/bytes", answer(body, Content_Range="bytes 0-8/9"))
    assert len(rows(read(whole))) == len(rows(read(in_bytes))) == 2


@pytest.mark.parametrize("last", [{"size": 0}, {"items": None}])
def test_an_omitted_list_means_no_rows_only_if_that_is_allowed(web, last):
    def pages(**options):
        url = web.serve("/", answer({"items": ROWS, "next": 2}), answer(last))
        return read_json(url, at="items", next_page=lambda b, _: {"at": b.get("next")}, **options)

    assert "allow_empty=True" in str(failure(pages(), DataError))
    assert rows(pages(allow_empty=True)) == ROWS


@pytest.mark.parametrize("count", [1, 2, 5])
@pytest.mark.parametrize("others", [{"limit": 2}, {"status": None}, {"limit": 2, "status": None}])
def test_a_cursor_of_none_is_the_end_beside_any_other_parameter(web, count, others):
    every = [{"id": n} for n in range(count)]

    def page(handler):
        query = dict(parse_qsl(urlsplit(handler.path).query))
        end = (start := int(query.get("at", 0))) + int(query.get("limit", 3))
        answer({"items": every[start:end], "next": end if end < count else None})(handler)

    def onward(body, url):
        return {"at": body["next"], "nonce": len(web.requests), **others}

    assert rows(read_json(web.serve("/", page), at="items", next_page=onward)) == every


def test_a_twin_of_the_first_row_is_no_sign_of_a_restart(web):
    every = [{"sku": name} for name in ("tea", "rye", "oil", "tea", "tea", "rye")]

    def page(handler):
        start = int(dict(parse_qsl(urlsplit(handler.path).query)).get("at", 0))
        answer({"items": every[start : start + 2], "next": start < 4 and start + 2})(handler)

    def onward(body, url):
        return {"at": body["next"], "status": None} if body["next"] else None

    assert rows(read_json(web.serve("/", page), at="items", next_page=onward)) == every


def test_a_total_on_the_first_page_alone_holds_for_all(web):
    web.serve("/2", answer(ROWS[::-1]))
    url = web.serve("/1", answer(ROWS, Link='</2>; rel="next"', X_Total_Count="9"))
    assert "says that there are 9 rows" in str(failure(read_json(url), DataError))


@pytest.mark.parametrize(("status", "wait"), [(403, "2"), (429, "2.0")])
def test_a_server_may_ask_for_a_wait(web, status, wait):
    url = web.serve("/", answer("", status, Retry_After=wait))
    error = failure(read_json(url, retry=RetryConfig(max_attempts=1)), StoreError)
    assert (is_transient(error), error.retry_after) == (True, 2)
