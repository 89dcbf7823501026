"""`Url`'s auth, session and POST body, from page to page and never beyond their origin."""

import json
from datetime import date

import pytest
import requests
from requests.adapters import HTTPAdapter, Retry

from headrace import RetryConfig
from headrace.io import DataError, StoreError, Url, is_transient, read_csv, read_json
from tests.io.helpers import everything_in, failure, rows
from tests.servers import cut

AT_ONCE = RetryConfig(initial_delay=0, on=is_transient)


def page(ids, headers=None, bodies=None, **more):
    def answer(handler):
        sent = handler.rfile.read(int(handler.headers.get("Content-Length", 0)))
        if bodies is not None:
            bodies.append((handler.command, json.loads(sent or "null")))
        handler.reply(json.dumps({"data": [{"id": n} for n in ids], **more}).encode(), 200, headers)

    return answer


def redirect(status, url):
    return lambda handler: handler.reply(b"", status, {"Location": url})


def ids(url, next_page=False):
    return [
        row["id"] for row in rows(read_json(url, at="data", next_page=next_page, retry=AT_ONCE))
    ]


def test_a_cursor_goes_into_the_body_at_any_depth_and_a_retry_sends_it_again(web):
    sent = []
    url = web.serve("/q", page([1], None, sent, next="a"), 503, page([2], None, sent, next=None))
    body = {"query": "q", "variables": {"since": date(2031, 4, 5), "after": None}}
    found = ids(Url(url, json=body), lambda body, url: {"variables": {"after": body["next"]}})
    assert found == [1, 2]
    assert sent == [
        ("POST", {"query": "q", "variables": {"since": "2031-04-05", "after": after}})
        for after in (None, "a")
    ]
    assert web.requests[0][1]["Content-Type"] == "application/json"


def test_auth_signs_each_request_and_cookies_last_for_one_run(web):
    tokens = iter("abcd")

    def signed(request):
        request.headers["X-Token"] = next(tokens)
        return request

    first = page([1], {"Set-Cookie": "visit=7", "X-Next": "2"})
    url = Url(web.serve("/a", first, page([2]), first, page([2])), auth=signed)
    for _ in range(2):
        assert ids(url, lambda body, url, headers: {"page": headers.get("x-next")}) == [1, 2]
    sent = [(headers["X-Token"], headers["Cookie"]) for _, headers in web.requests]
    assert sent == [("a", None), ("b", "visit=7"), ("c", None), ("d", "visit=7")]


@pytest.mark.parametrize("way", ["link", "next_page", 302, 303, 307])
def test_no_credential_goes_to_another_origin(web, other_web, way):
    there = other_web.serve("/b", page([2], next=None))
    answers = {
        "link": page([1], {"Link": f'<{there}>; rel="next"'}),
        "next_page": page([1], next=there),
    }
    here = web.serve("/a", answers.get(way) or redirect(way, there))

    def signed(request):
        request.headers["X-Signed"] = "secret"
        return request

    with requests.Session() as session:
        session.headers["X-Key"], session.params = "secret", {"key": "secret"}
        session.cookies.set("login", "secret")
        body = None if way in (302, 307) else {"password": "secret"}
        url = Url(here, auth=signed, session=session, headers={"X-Own": "secret"}, json=body)
        assert ids(url, way == "next_page" and (lambda body, url: body["next"]))[-1] == 2
    (ours,), (theirs,) = web.requests, other_web.requests
    assert f"{ours[0]} {ours[1]}".count("secret") == 5
    assert "secret" not in f"{theirs[0]} {theirs[1]}"
    assert theirs[1]["Content-Length"] is None


def test_a_redirect_never_drops_the_body_in_silence(web, other_web):
    sent = []
    web.serve("/new", page([1], None, sent))
    assert ids(Url(web.serve("/old", redirect(301, "/new")), json={"day": 5})) == [1]
    assert sent == [("POST", {"day": 5})]
    with pytest.raises(StoreError, match="where json= is not sent"):
        ids(Url(web.serve("/away", redirect(307, other_web.url)), json={"day": 5}))
    assert other_web.requests == []


def scroll(body, url):
    return {"scroll": body["id"]}


def test_a_scroll_cursor_keeps_one_url_until_a_page_is_empty(web):
    pages = [page(each, id="s") for each in ([1], [2], [3], [])]
    assert ids(web.serve("/s", *pages[:2], 429, *pages[2:]), scroll) == [1, 2, 3]
    with pytest.raises(DataError, match="not moving on"):
        ids(web.serve("/stuck", *pages[:2]), scroll)


@pytest.mark.parametrize("at", [1, 2, 3])
def test_a_scroll_whose_reply_was_lost_is_not_carried_on(web, at):
    pages = [page(each, id="s") for each in ([1], [2], [3], [4], [])]
    pages[at] = cut(b"{}" * 9, 3)
    with pytest.raises(StoreError, match="read again from the start") as caught:
        ids(web.serve("/s", *pages), scroll)
    assert is_transient(caught.value)


def test_an_error_has_the_servers_explanation_without_the_secrets_that_it_quotes(web):
    def echo(handler):
        body = handler.rfile.read(int(handler.headers["Content-Length"])).decode()
        quoted = [handler.path, handler.headers["X-Key"], handler.headers["Authorization"], body]
        text = json.dumps(["since must be a day\x1b", "hunter2", *quoted]).replace("/", r"\/")
        handler.reply(f"<b>{text}</b>{' and so on' * 99}".encode(), 400)

    url = web.serve("/a", echo) + "?key=qu%2Fery"
    secret = Url(url, auth=("me", "hunter2"), headers={"X-Key": "head/er"}, json={"a": ["bodily"]})
    shown = everything_in(error := failure(read_csv(secret), StoreError))
    assert '400 Bad Request (["since must be a day' in str(error)
    assert len(str(error)) < 400
    assert [w for w in ("hunter2", "ery", "head/", "bodily", "bWU6", "\x1b") if w in shown] == []


def test_a_body_that_auth_has_rewritten_hides_no_status_and_is_not_quoted(web):
    def as_a_form(request):
        request.prepare_body({"token": "hunter2"}, None)
        return request

    def echo(handler):
        handler.reply(handler.rfile.read(int(handler.headers["Content-Length"])), 400)

    error = failure(read_csv(Url(web.serve("/a", echo), auth=as_a_form, json={})), StoreError)
    assert "400 Bad Request" in str(error)
    assert "hunter2" not in everything_in(error)


def test_nor_is_it_if_the_retry_gave_the_last_page_or_was_the_sessions(web):
    first, lost, last = page([1], id="s", more=True), 504, page([3], id="s", more=False)
    with pytest.raises(StoreError, match="read again from the start"):
        ids(
            web.serve("/s", first, lost, last), lambda b, url: scroll(b, url) if b["more"] else None
        )
    with requests.Session() as session:
        session.mount("http://", HTTPAdapter(max_retries=Retry(1, status_forcelist=[504])))
        with pytest.raises(StoreError, match="read again from the start"):
            ids(Url(web.serve("/t", first, lost, last), session=session), scroll)


def test_a_cursor_that_is_an_object_replaces_the_one_before(web):
    sent = []
    pages = (page([n], None, sent, next=each) for n, each in enumerate([{"a": 1}, {"b": 1}, None]))
    ids(
        Url(web.serve("/q", *pages), json={}),
        lambda body, url, headers=None: headers and {"at": body["next"]},
    )
    assert [body for _, body in sent] == [{}, {"at": {"a": 1}}, {"at": {"b": 1}}]
