"""When a journal outlasts a run that has succeeded, and when it is closed."""

import asyncio
import re
import threading

import anyio
import pandas as pd
import pytest

from headrace import JournalError, Node, each
from headrace._resuming.session import Session
from headrace.io import write_sql
from tests.resuming.steps import JOURNAL, fail_after, finish, stamped
from tests.support import PATIENCE, every_way

ITEMS = ["a", "bad", "b"]
paid = each(Node(stamped).checkpoint(version=1), rejects=list)


def logged_token(caplog):
    return re.findall(r'rejected rows.*accept="(\w+)"', caplog.text)[-1]


@every_way
def test_after_rejects_only_the_logged_token_reuses_the_results(run, caplog):
    def job(accept=None):
        return run((paid >> list).resumable(JOURNAL, accept=accept), ITEMS)

    first = job()
    token = logged_token(caplog)
    assert job(token) == first
    with pytest.raises(JournalError, match="was for an earlier run") as refusal:
        job(token)
    assert job(refusal.value.token) == first
    afresh = job()
    assert not {*afresh} & {*first}
    assert not {*job()} & {*afresh}
    finish(paid >> list, "ab", accept=logged_token(caplog))


def test_the_step_may_be_mended_for_the_rejected_rows(caplog):
    first = (paid >> list).resumable(JOURNAL).run(ITEMS)
    mended = each(Node(stamped).checkpoint(version=2)) >> list
    with pytest.raises(JournalError, match="its version=") as refusal:
        finish(mended, "ab", accept=logged_token(caplog))
    assert finish(mended, "ab", accept=refusal.value.token) == first


def test_a_refused_reuse_is_no_failure_for_the_next_run_to_resume(caplog):
    first = (paid >> list).resumable(JOURNAL).run(ITEMS)
    mended = each(Node(stamped).checkpoint(version=2)) >> list
    with pytest.raises(JournalError, match="its version="):
        finish(mended, "ab", accept=logged_token(caplog))
    assert not {*finish(paid >> list, "ab")} & {*first}


@every_way
def test_keep_reuses_the_results_of_a_success(run):
    flow = (paid >> list).resumable(JOURNAL, keep=True)
    first = run(flow, "ab")
    assert run(flow, "abc")[:2] == run(flow, "ab") == first
    assert not {*finish(paid >> list, "ab")} & {*first}


@pytest.mark.parametrize("keep", [False, True])
def test_reuse_after_an_append_is_refused(caplog, keep):
    flow = paid >> each(lambda row: {"n": row[2]}) >> write_sql("sqlite:///a.db", "t")
    flow.resumable(JOURNAL, keep=keep).run(ITEMS)
    token = None if keep else logged_token(caplog)
    with pytest.raises(JournalError, match="has published an append") as refusal:
        flow.resumable(JOURNAL, keep=keep, accept=token).run(ITEMS)
    again = flow.resumable(JOURNAL, keep=keep, accept=refusal.value.token)
    assert again.trace(ITEMS)["checkpoint"].reused == 2
    assert flow.resumable(JOURNAL).trace(ITEMS)["checkpoint"].reused == 0


def test_reading_a_frame_does_not_change_it():
    frame = pd.DataFrame({"v": [1.0, 2.0], "t": pd.date_range("2026", periods=2)})
    step = Node(lambda rows: stamped([row.v for _, row in rows.iterrows()])).checkpoint(version=1)
    assert fail_after(step, frame) == finish(step, frame)


@pytest.mark.parametrize("library", ["asyncio", "anyio"])
def test_a_cancelled_run_returns_with_its_journal_closed(library, monkeypatch):
    real_fail, is_closing, may_close = Session.fail, threading.Event(), threading.Event()

    def slowly(*arguments):
        is_closing.set()
        may_close.wait(PATIENCE)
        real_fail(*arguments)

    def stop(value):
        cancel()
        is_closing.wait(PATIENCE)

    async def job():
        with scope:
            await (Node(stamped).checkpoint(version=1) >> stop).resumable(JOURNAL).run_async(1)

    async def main():
        nonlocal cancel, scope
        scope, loop = anyio.CancelScope(), asyncio.get_running_loop()
        task = asyncio.create_task(job())
        cancel = lambda: loop.call_soon_threadsafe((task if library == "asyncio" else scope).cancel)  # noqa: E731
        await asyncio.to_thread(is_closing.wait, PATIENCE)
        task.cancel()
        assert (await asyncio.wait([task], timeout=0.05))[1] == {task}
        may_close.set()
        await asyncio.wait([task])
        return Node(stamped).checkpoint(version=1).resumable(JOURNAL).trace(1)

    cancel = scope = None
    monkeypatch.setattr(Session, "fail", slowly)
    assert asyncio.run(main())["checkpoint"].reused == 1
