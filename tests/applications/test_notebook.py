"""In a real Jupyter kernel, which listens on loopback."""

import asyncio
import bdb

import pytest
from jupyter_client.manager import KernelManager

from headrace import Node, each
from tests.support import PATIENCE, every_way, same_later


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("jupyter")
    with pytest.MonkeyPatch.context() as patch:
        for name in ("JUPYTER_RUNTIME_DIR", "JUPYTER_DATA_DIR", "IPYTHONDIR"):
            patch.setenv(name, str(folder))
        manager = KernelManager(ip="127.0.0.1")
        manager.start_kernel(cwd=str(folder))
    client = manager.client()
    try:
        client.start_channels()
        client.wait_for_ready(timeout=PATIENCE * 2)
        cell(client, "import asyncio\nfrom headrace import *\nfrom headrace.io import *")
        yield client
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def cell(kernel, code, **options):
    """What the cell shows: its last value, or the name of its error."""
    shown = []
    reply = kernel.execute_interactive(code, output_hook=shown.append, timeout=PATIENCE, **options)
    values = [m["content"]["data"]["text/plain"] for m in shown if "data" in m["content"]]
    return reply["content"].get("ename") or "".join(values)


def test_async_steps_run_in_a_cell(kernel):
    cell(kernel, "async def ask(n):\n    await asyncio.sleep(0)\n    return -n")
    assert cell(kernel, "flow = Extract([1, 2, 3]) >> each(ask, workers=2); flow.head(2)") == (
        "[-1, -2]"
    )
    assert cell(kernel, "[(flow >> sum).run() for _ in range(3)]") == "[-6, -6, -6]"
    assert cell(kernel, "(flow >> sum).trace().result") == "Success(value=-6)"
    assert cell(kernel, "await (flow >> sum).run_async()") == "-6"


def test_in_any_other_loop_run_names_run_async():
    async def main():
        Node(same_later).run(1)

    with pytest.raises(RuntimeError, match="run_async"):
        asyncio.run(main())


def test_head_makes_only_the_calls_that_it_shows(kernel):
    code = "calls = []; (Extract(range(999)) >> each(calls.append, workers=32)).head(3); len(calls)"
    assert cell(kernel, code) == "3"


def test_a_function_is_found_after_its_cell_has_been_run_again(kernel):
    cell(kernel, "def invert(n): return 1 / n\nflow = Node(int) >> invert >> str")
    cell(kernel, "def invert(n): return 0")
    assert cell(kernel, "flow.replace(invert, invert).run('0')") == "'0'"
    assert cell(kernel, "flow.step(invert).run(4), flow.until(invert).run('2')") == "(0.25, 0.5)"


def test_quitting_the_debugger_stops_the_run(kernel):
    code = """
calls = []
def look(n):
    calls.append(n)
    import pdb; pdb.set_trace()
    return n
(Extract([1, 2]) >> each(Node(look).with_retry().or_else(abs), rejects=list) >> list).run()
"""
    cell(kernel, code, allow_stdin=True, stdin_hook=lambda request: kernel.input("quit"))
    assert cell(kernel, "calls") == "[1]"


@every_way
@pytest.mark.parametrize("workers", [None, 1])
def test_a_quit_is_never_retried_answered_or_rejected(run, workers):
    calls = []

    def look(n):
        calls.append(n)
        raise bdb.BdbQuit

    step = Node(look).with_retry().on_failure(calls.append).or_else(calls.append)
    with pytest.raises(bdb.BdbQuit):
        run(each(step, workers=workers, rejects=calls.extend) >> list, [1])
    assert calls == [1]


@pytest.mark.parametrize(
    ("call", "option"),
    [
        ("each", "max_rejects"),
        ("Node.each", "max_rejects"),
        ("Node.with_retry", "max_attempts"),
        ("Reader.with_retry", "max_attempts"),
        *((f"read_{kind}", "max_rejects") for kind in ("csv", "json", "jsonl", "excel", "parquet")),
    ],
)
def test_help_and_completion_show_the_real_options(kernel, call, option):
    shown = kernel.inspect(call, reply=True, timeout=PATIENCE)["content"]["data"]["text/plain"]
    assert option in shown.partition("Docstring")[0]
    assert "**options" not in shown
    matches = kernel.complete(f"{call}(x, max_", reply=True, timeout=PATIENCE)["content"]["matches"]
    assert f"{option}=" in matches
