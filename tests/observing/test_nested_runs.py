"""A pipeline that a step runs is part of that step's trace."""

import asyncio
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest

from headrace import Extract, Node, each, flatten, fork
from headrace.io import write_lines
from headrace.jobs.cli import main
from headrace.testing import MemorySink, fail_first
from tests.scaling.steps import count_numbers, read_numbers
from tests.support import notes, same


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for n in range(25):
        write_lines(f"{n}.jsonl").run(["{}", "oops", "{}"])
    return [str(tmp_path / f"{n}.jsonl") for n in range(25)]


def totals(trace):
    sources = [step for step in trace.steps if step.kind == "source"]
    return sum(step.rows_out for step in sources), sum(step.rejected for step in trace.steps)


def in_a_generator(files):
    for file in files:
        yield from read_numbers(file).run()


async def awaiting(file):
    return await (read_numbers(file) >> list).run_async()


READERS = {
    "lazy": each(lambda file: read_numbers(file).run()) >> flatten,
    "workers": each(lambda file: (read_numbers(file) >> list).run(), workers=3) >> flatten,
    "async": each(awaiting) >> flatten,
    "generator": Node(in_a_generator),
    "flat_map": each(Node(same).flat_map(read_numbers)) >> flatten,
    "traced itself": each(lambda file: read_numbers(file).trace().result.value) >> flatten,
    "twice removed": each(lambda f: Node(lambda f: read_numbers(f).run()).run(f)) >> flatten,
}


@pytest.mark.parametrize("reader", READERS.values(), ids=READERS)
@pytest.mark.parametrize("end", [Node(list), fork(list)], ids=repr)
def test_the_rows_of_every_file_are_counted_under_the_step_that_read_them(files, reader, end):
    for trace in ((reader >> end).trace(files), asyncio.run((reader >> end).trace_async(files))):
        assert totals(trace) == (50, 25)
        sources = [step for step in trace.root.children[0].walk() if step.kind == "source"]
        assert sum(step.rows_out for step in sources) == 50
        assert len(sources) <= 21
        for view in (trace.to_json, trace.to_mermaid, trace._repr_html_):
            assert "jsonl" in view()


def test_so_are_those_in_another_process(files):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        trace = (each(count_numbers, executor=pool, chunk_size=9) >> sum).trace(files)
    assert (trace.result.value, totals(trace)) == (50, (50, 25))
    assert "runs" in trace.to_dot()


def test_a_retry_counts_the_runs_of_its_last_attempt(files):
    flow = READERS["lazy"] >> list >> fail_first(1, len)
    assert totals(flow.with_retry(initial_delay=0).trace(files)) == (50, 25)


def test_a_sink_that_a_step_runs_counts_its_rows():
    out = MemorySink()
    trace = (each(abs) >> (lambda rows: out.run(rows))).trace([1, 2])
    assert (trace["<lambda>"].rows_in, trace["memory_sink"].rows_in) == (2, 2)


def test_an_inner_trace_holds_only_its_own_run():
    inner = each(abs) >> list
    outer = (each(lambda rows: inner.trace(rows)["each(abs)"].rows_in) >> list).trace([[1], [1, 2]])
    assert (outer.result.value, outer["each(abs)"].rows_in) == ([1, 2], 3)


def test_tracing_does_not_change_the_notes_of_an_inner_error():
    node = Extract("x") >> (lambda text: (Node(same) >> int).run(text))
    assert notes(node.trace().result.error) == notes(node.safe_run().error)


def test_the_command_sums_up_the_files_that_a_step_read(files, tmp_path, capsys, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "many_files.py").write_text(
        "from headrace import *\n"
        "from headrace.io import *\n"
        "from tests.scaling.steps import read_numbers\n"
        "files = Extract(['0.jsonl', '1.jsonl']) >> each(lambda f: read_numbers(f).run())\n"
        "job = files >> flatten >> write_jsonl('out.jsonl')\n"
    )
    assert main(["run", "many_files.py:job"]) == 0
    assert capsys.readouterr().err.splitlines() == [
        "read 2 rows from 0.jsonl",
        "read 2 rows from 1.jsonl",
        "rejected 2 rows",
        "wrote 4 rows to out.jsonl",
    ]


def test_a_retry_inside_an_inner_run_counts_its_last_attempt(files):
    def read(file):
        return (read_numbers(file) >> list >> fail_first(1, len)).with_retry(initial_delay=0).run()

    assert totals((each(read) >> sum).trace(files[:2])) == (4, 2)


def test_rows_that_a_sink_staged_in_vain_are_counted_as_discarded():
    out = MemorySink(append=True)
    node = each(lambda text: out.run([text]) and int(text), rejects=list) >> list
    step = node.atomic().trace("1x2")["memory_sink"]
    assert (step.rows_in, step.discarded) == (3, 1)
