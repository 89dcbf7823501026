import json
import os
import shutil
import signal
import subprocess
import sys
from importlib import metadata
from importlib.metadata import version
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples/jobs"
COPY = "copy:\n  source: {path: in.txt, type: io}\n  destination: {path: out.txt, type: io}\n"
PIPELINES = """\
from headrace import Extract, Reader, each
from headrace.io import read_lines, write_lines

def invert(n):
    return 1 / n

value = Extract([1, 2]) >> sum
stream = Extract([1, 2]) >> each(str)
copy = read_lines("in.txt") >> write_lines("out.txt")
broken = Extract([1, 0]) >> each(invert) >> write_lines("out.txt")
broken_stream = Extract([1, 0]) >> each(invert)
unprovided = Reader(lambda config: value)
"""
posix = pytest.mark.skipif(os.name != "posix", reason="needs signals or a pseudo-terminal")


def example(name):
    shutil.copytree(EXAMPLES / name, ".", dirs_exist_ok=True, ignore=shutil.ignore_patterns("out"))


def test_the_connector_example(headrace):
    example("connector")
    ran = headrace("--config_json", "config.json")
    upper, counts = ran.out.splitlines()
    assert Path(upper).read_text().startswith("THE RACE FEEDS THE WHEEL\n")
    assert ran.err == (
        f"read 2 rows from notes.txt\nrejected 0 rows\n"
        f"wrote 2 rows to {upper}\nwrote 7 rows to {counts}\n"
    )


def test_the_mapping_example(headrace):
    example("mapping")
    assert headrace("run", "sales")[:2] == (0, "out/sales.csv\n")
    assert '1002,"OATS, ROLLED",2.5,2031-04-18\n' in Path("out/sales.csv").read_text("utf-8")
    Path("config").rename("elsewhere")
    assert headrace("run", "every_month", "--config-dir", "elsewhere").status == 0
    may = {"id": "1004", "item": "BRAN", "price": None, "sold_on": "2031-05-02"}
    assert json.loads(Path("out/may.jsonl").read_text()) == may


def test_the_ingestion_example(headrace):
    example("ingestion")
    ran = headrace("run", "readings.ingest", "--config", "local.conf", "--at", "2031-04-05")
    assert ran.err == (
        "read 3 rows from data/2031/04/05\n"
        "rejected 1 row\n"
        "passed on 1 row that failed the optional below_the_bank\n"
        "wrote 2 rows to out/levels/2031/04/05/data.csv\n"
        "wrote 2 rows to out/metres/2031/04/05/data.jsonl\n"
        "wrote 1 row to out/rejects/2031/04/05/data.jsonl\n"
    )
    assert Path(ran.out.split()[0]).read_text() == "gauge,centimetres\nweir,142\nbridge,230\n"


def test_skipped_lines_are_counted(headrace, write):
    write("in.txt", "# note\na,b\n\n")
    job = COPY.replace("in.txt, type: io", "in.txt, type: csv, opts: {skip_lines: '#'}")
    ran = headrace("run", write("job.yml", job))
    assert ran.err.startswith("read 1 row from in.txt (lines skipped: 1 skip_lines, 1 blank)\n")


def test_python_pipelines(headrace, write):
    write("etl/flows.py", PIPELINES)
    write("in.txt", "a\n")
    assert headrace("run", "etl.flows:value") == (0, "3\n", "")
    assert headrace("run", "etl/flows.py:stream")[:2] == (0, "1\n2\n")
    summary = "read 1 row from in.txt\nrejected 0 rows\nwrote 1 row to out.txt\n"
    assert headrace("run", "etl.flows:copy") == (0, "out.txt\n", summary)
    assert headrace("run", "etl.flows:broken_stream")[:2] == (1, "1.0\n")


def test_a_failure_is_short_unless_a_traceback_is_asked_for(headrace, write):
    write("flows.py", PIPELINES)
    ran = headrace("run", "flows:broken")
    so_far, first, place, step = ran.err.splitlines()
    assert so_far == "so far: read 1 row"
    assert (ran.status, first) == (1, "headrace: ZeroDivisionError: division by zero")
    assert place.endswith("flows.py:5")
    assert "invert" in step
    assert "at item 1" in step
    assert not Path("out.txt").exists()
    for arguments in (
        ["--traceback", "run", "flows:broken"],
        ["run", "flows:broken", "--traceback"],
    ):
        assert "return 1 / n" in headrace(*arguments).err


def test_a_missing_input_is_one_line(headrace, write):
    ran = headrace("run", write("job.yml", COPY))
    assert ran == (1, "", "headrace: in.txt: No such file or directory\n")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "give a command"),
        ("run", "required: JOB"),
        ("run gone.yml", "gone.yml: No such file"),
        ("run flows.py", "ends in one of .json, .yml, .yaml, .ingest"),
        ("run nightly", "there is no config/rhykane.yml"),
        ("run job.yml copi", "did you mean 'copy'"),
        ("run job.yml --workers 2", "only for a mapping job with a `glob`"),
        ("run job.yml --workers 0", "from 1 up"),
        ("run job.yml --config x.conf", "only for an ingestion job"),
        ("run job.yml --config-dir x", "--config-dir is only for a job given by its name"),
        ("run job.ingest --at yesterday", "expected a period such as 2031-04-05"),
        ("run job.yml --trace job.yml/trace.json", "--trace job.yml/trace.json"),
        ("run flows:valeu", "did you mean 'value'"),
        ("run flows:unprovided", ".provide(config)"),
        ("run flows:value --workers 2", "only for job files"),
        ("run faulty:value", "importing faulty raised NameError"),
        ("--config_json comma.json", "comma.json:1: JSON allows no trailing comma"),
        ("check tab.yml", "tab.yml:2:1: YAML allows no tab"),
    ],
)
def test_a_bad_job_or_bad_usage(headrace, write, arguments, message):
    files = {"job.yml": COPY, "flows.py": PIPELINES, "faulty.py": "oops", "in.txt": ""}
    for name, text in (files | {"comma.json": '{"a": 1,\n}', "tab.yml": "a:\n\tb: 1"}).items():
        write(name, text)
    ran = headrace(*arguments.split())
    assert (ran.status, ran.out) == (2, "")
    assert message in ran.err
    assert "Traceback" not in ran.err
    assert not Path("out.txt").exists()


def test_check_reads_no_data_and_covers_every_job(headrace, write, web):
    good = COPY.replace("in.txt", f'"{web.serve("/in.txt", "a")}"')
    assert headrace("check", write("job.yml", good)) == (0, "job.yml copy: ok\n", "")
    write("job.yml", good + "one: {source: {}}\ntwo: 2\n")
    ran = headrace("check", "job.yml")
    assert (ran.status, ran.out) == (2, "job.yml copy: ok\n")
    assert "job.yml:4: one.destination: missing" in ran.err
    assert "job.yml:5: two: expected keys" in ran.err
    assert web.requests == []
    assert not Path("out.txt").exists()


def test_graph(headrace, write):
    mermaid = headrace("graph", write("job.yml", COPY)).out
    dot = headrace("graph", "job.yml", "--format", "dot").out
    assert (mermaid.split()[0], dot.split()[0]) == ("flowchart", "digraph")
    assert all(place in text for place in ("in.txt", "out.txt") for text in (mermaid, dot))


def test_a_trace_is_written_whether_or_not_the_run_succeeds(headrace, write):
    def statuses():
        pending = [json.loads(Path("logs/trace.json").read_text())]
        for step in pending:
            pending += step["children"]
        return {step["name"]: (step["status"], step.get("rows_out")) for step in pending}

    assert headrace("run", write("job.yml", COPY), "--trace", "logs/trace.json").status == 1
    assert statuses()["read_lines"] == ("failed", 0)
    write("in.txt", "a\nb\n")
    assert headrace("run", "job.yml", "--trace", "logs/trace.json").status == 0
    assert statuses()["read_lines"] == ("ok", 2)


def test_help_and_version(headrace):
    assert headrace("--version") == (0, f"headrace {version('headrace')}\n", "")
    assert "headrace run job.ingest --config prod.conf" in headrace("--help").out
    assert "--skip-existing" in headrace("run", "--help").out


def test_without_the_extras(write):
    write("flows.py", PIPELINES)
    write("job.yml", COPY)
    script = """if True:
        import sys
        sys.modules.update(dict.fromkeys("pydantic ruamel hocon dateutil rich sqlalchemy".split()))
        from headrace.jobs.cli import main
        print(main(["run", "flows:value"]), main(["run", "job.yml"]))"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "3\n0 2\n"
    [line] = done.stderr.splitlines()
    assert "headrace[jobs]" in line


@posix
@pytest.mark.parametrize(("flags", "shown"), [([], True), (["--no-progress"], False)])
def test_progress_is_shown_in_a_terminal(write, flags, shown):
    write("in.txt", "a\n")
    command = [sys.executable, "-m", "headrace", "run", write("job.yml", COPY), *flags]
    terminal, device = os.openpty()
    environment = os.environ | {"TERM": "xterm", "PYTHONUTF8": "1"}
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=device, env=environment)
    screen = b""
    while b"wrote 1 row" not in screen and done.returncode == 0:
        screen += os.read(terminal, 65536)
    os.close(terminal)
    os.close(device)
    assert (done.stdout, b"100%" in screen) == (b"out.txt\n", shown)


@posix
@pytest.mark.parametrize(
    ("flags", "send", "number", "status"),
    [
        ([], "killpg", signal.SIGINT, 130),
        (["--workers", "1"], "killpg", signal.SIGINT, 130),
        (["--workers", "1"], "kill", signal.SIGTERM, 143),
    ],
)
def test_an_interrupted_run_leaves_nothing(write, folder, flags, send, number, status):
    write(
        "slow.py",
        # In short sleeps, since one long one misses a signal that comes just as it starts.
        "import time\ndef wait(line):\n    print('began', flush=True)\n"
        "    for _ in range(6000):\n        time.sleep(0.01)",
    )
    write("a.txt", "a\n")
    write("b.txt", "b\n")
    job = """job:
      transforms: {row: slow.wait}
      source: {glob: "*.txt", type: io}
      destination: {path: "{name}.out", type: io}"""
    command = [sys.executable, "-B", "-m", "headrace", "run", write("job.yml", job), *flags]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes, start_new_session=True) as process:
        assert process.stdout.readline() == "began\n"
        getattr(os, send)(process.pid, number)
        out, err = process.communicate(timeout=50)
    assert (process.returncode, out) == (status, "")
    assert err == ("headrace: interrupted\n" if status == 130 else "headrace: terminated\n")
    assert sorted(file.name for file in folder.iterdir()) == [
        "a.txt",
        "b.txt",
        "job.yml",
        "slow.py",
    ]


OPERATORS = """\
import sys
from headrace.io import write_lines

def letters(): return "a", "b"
def stop(record): sys.exit(0)
def look_up(record): return open("lookup.txt")
def save(records): return write_lines("out.txt").run(records)
def count(records): list(records)
def refuse(record): return False
def peek(records): next(iter(records))
"""


def ingest(write, *operators):
    write("ops.py", OPERATORS)
    lines = [f'{kind} USING "ops.{name}"' for kind, name in map(str.split, operators)]
    return write("j.ingest", "\n".join(['JOB "j" SOURCE USING "ops.letters"', *lines, "END"]))


def test_each_sink_of_the_users_is_in_the_summary_once(headrace, write):
    assert headrace("run", ingest(write, "SINK save", "SINK count")).err.splitlines()[2:] == [
        "wrote 2 rows to out.txt",
        "wrote 2 rows to count",
    ]


def test_a_source_that_was_read_in_part_is_in_the_summary(headrace, write):
    assert headrace("run", ingest(write, "SINK peek")).err.startswith("read 1 row from letters\n")


@pytest.mark.parametrize(
    ("name", "first", "line"),
    [("stop", "SystemExit: 0", 5), ("look_up", "lookup.txt: No such file or directory", 6)],
)
def test_an_operator_that_ends_the_run_fails_it_and_is_located(headrace, write, name, first, line):
    ran = headrace("run", ingest(write, f"TRANSFORM {name}", "SINK save"))
    assert ran.status == 1
    assert ran.err.splitlines()[:3] == [
        "so far: read 1 row from letters",
        f"headrace: {first}",
        f"  at {Path.cwd() / 'ops.py'}:{line}",
    ]
    assert not Path("out.txt").exists()


@posix
def test_data_on_stdout_is_not_followed_by_its_location(write):
    write("in.txt", "a\n")
    job = write("job.yml", COPY.replace("out.txt", "/dev/stdout"))
    done = subprocess.run([sys.executable, "-m", "headrace", "run", job], capture_output=True)
    assert (done.returncode, done.stdout) == (0, b"a\n")


def test_a_sink_is_not_shown_as_the_place_of_an_earlier_steps_error(headrace, write):
    ran = headrace("run", ingest(write, "VALIDATE refuse", "SINK save"))
    assert "refuse at j.ingest:2" in ran.err
    assert "ops.py" not in ran.err


def test_a_failed_run_says_what_it_published(headrace, write):
    job = (
        "from headrace import Extract\nfrom headrace.io import read_csv, write_sql\n"
        "job = (Extract([{'a': 1}]) >> write_sql('sqlite:///w.db', 't')) & (read_csv('no') >> list)"
    )
    Path("appending.py").write_text(job)
    status, _, err = headrace("run", "appending.py:job")
    assert (status, "published: sqlite:///w.db, table t" in err) == (1, True)


def test_a_name_that_the_terminal_cannot_show_fails_no_job():
    job = "from headrace import Extract\nfrom headrace.io import write_lines\n"
    Path("j.py").write_text(job + "job = Extract(['a']) >> write_lines('Łódź.txt')", "utf-8")
    command = [sys.executable, "-m", "headrace", "run", "j.py:job"]
    done = subprocess.run(
        command, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "cp1252"}
    )
    assert (done.returncode, done.stdout.strip()) == (0, b"\\u0141\xf3d\\u017a.txt")


def test_it_needs_no_package_metadata(headrace, monkeypatch):
    def missing(name):
        raise metadata.PackageNotFoundError(name)

    monkeypatch.setattr(metadata, "version", missing)
    assert headrace("--version")[:2] == (0, "headrace (version unknown)\n")
