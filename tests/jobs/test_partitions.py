import gzip
import os
import pickle
import threading
from pathlib import Path

import pytest

from headrace.jobs import JobError, PartitionsFailed, mapping
from tests.scaling.cluster import running_cluster

JOB = """\
job:
  transforms: {values: {n: to_integer}}
  source: {glob: "in/*", type: csv, opts: {headers: true}}
  destination: {path: "out/{name}.jsonl", type: json}
"""


def job(pattern="in/**/*", template="out/{name}.csv", step="to_integer", **options):
    return mapping(
        transforms={"values": {"n": step}},
        source={"glob": pattern, "type": "csv", "opts": {"headers": True}},
        destination={"path": template, "type": "csv"},
        **options,
    )


def outputs():
    return {file.name: file.read_text() for file in Path("out").iterdir()}


def test_each_file_has_its_own_output(write):
    write("in/2031.04.csv", "n\n01\n\n")
    write("in/deep/b.CSV.GZ", gzip.compress(b"n\n2\n3\n"))
    first, second = pickle.loads(pickle.dumps(job())).run()
    assert (first.source, first.skipped, second.written.rows) == ("in/2031.04.csv", {"blank": 1}, 2)
    assert outputs() == {"2031.04.csv": "1\n", "b.csv": "2\n3\n"}


def test_workers_map_files_at_the_same_time(write):
    write("in/a.csv", "n\n1\n")
    write("in/b.csv", "n\n2\n")
    barrier = threading.Barrier(2, timeout=30)
    job(step=lambda cell: barrier.wait(), workers=2).run()
    assert sorted(outputs().values()) == ["0\n", "1\n"]


def test_a_glob_in_a_bucket(bucket, s3):
    name = bucket.removeprefix("s3://")
    s3.put_object(Bucket=name, Key="in/a.csv", Body=b"n\n1\n")
    ends = {
        "source": {"bucket": name, "glob": "in/*.csv", "type": "io"},
        "destination": {"bucket": name, "key": "out/{name}.txt", "type": "io"},
    }
    [first], [again] = (mapping(**ends, skip_existing=True).run() for _ in range(2))
    assert (first.written.rows, again.written) == (2, None)
    assert s3.get_object(Bucket=name, Key="out/a.txt")["Body"].read() == b"n\n1\n"


@pytest.mark.parametrize(
    ("files", "template", "message"),
    [
        (
            ["in/x/b.csv", "in/y/b.csv"],
            "out/{name}",
            "in/x/b.csv and in/y/b.csv would write the same",
        ),
        (["in/b.csv", "in/b.tsv.gz"], "out/{name}", "the same output, out/b\n"),
        ([], "./in/{name}.csv", "in/a.csv, which is an input"),
    ],
)
def test_colliding_outputs_are_refused_before_any_is_written(write, files, template, message):
    for file in ["in/a.csv", *files]:
        write(file, "n\n1\n")
    with pytest.raises(JobError, match=message):
        job(template=template).run()
    assert not Path("out").exists()
    assert Path("in/a.csv").read_text() == "n\n1\n"


def test_a_glob_and_a_name_go_together():
    with pytest.raises(JobError, match="go together"):
        job(template="out.csv")
    with pytest.raises(FileNotFoundError, match="no file matches"):
        job().run()


def test_a_failure_tells_what_became_of_each_file(write):
    write("in/a.csv", "n\n1\nx\n")
    write("in/b.csv", "n\n2\n")
    with pytest.raises(PartitionsFailed) as caught:
        job().run()
    failed, done = pickle.loads(pickle.dumps(caught.value)).partitions
    assert (failed.written, done.written.rows, outputs()) == (None, 1, {"b.csv": "2\n"})
    assert "Traceback" in failed.traceback


def test_failed_partitions_are_listed_and_only_they_are_done_again(write, headrace, folder):
    write("job.yml", JOB)
    for name, cell in {"a": "1", "b": "x", "c": "3", "d": "y"}.items():
        write(f"in/{name}.csv", f"n\n0\n{cell}\n")
    ran = headrace("run", "job.yml", "--workers", "2")
    assert ran.status == 1
    assert ran.err.replace(f"{folder.resolve()}/", "") == (
        "read 4 rows from 2 files\nrejected 0 rows\nwrote 4 rows to 2 files\n"
        "headrace: 2 of 4 partitions failed:\n"
        "  in/b.csv, line 3, column 'n', to_integer: 'x' is not a number\n"
        "  in/d.csv, line 3, column 'n', to_integer: 'y' is not a number\n"
        "The others are published. Run again with --skip-existing to do only the rest.\n"
    )
    assert sorted(outputs()) == ["a.jsonl", "c.jsonl"]
    for name in "abd":
        write(f"in/{name}.csv", "n\n9\n")
    ran = headrace("run", "job.yml", "--skip-existing")
    assert ran[:2] == (0, "out/b.jsonl\nout/d.jsonl\n")
    assert "skipped 2 files whose output exists" in ran.err
    assert outputs()["a.jsonl"] == '{"n":0}\n{"n":1}\n'


def test_a_killed_worker_fails_the_run_and_publishes_no_part(write, headrace):
    write(
        "fatal.py",
        """\
        import os, time
        def step(n):
            if n == "slow":
                open("busy", "w").close()
                time.sleep(60)
            while not os.path.exists("busy"):
                time.sleep(0.01)
            os._exit(9)
        """,
    )
    write("in/a.csv", "n\nslow\n")
    write("in/b.csv", "n\nfatal\n")
    ran = headrace("run", write("job.yml", JOB.replace("to_integer", "fatal.step")), "--workers=2")
    assert ran.status == 1
    for part in ("2 of 2 partitions", "a.csv: not known to have finished", "BrokenProcessPool"):
        assert part in ran.err
    assert not Path("out").exists()


def test_on_a_dask_cluster(write, headrace):
    write("in/a.csv", "n\n1\n")
    write("in/b.csv", "n\nx\n")
    write("job.yml", JOB.replace("to_integer", "[to_integer, tests.jobs.test_partitions.with_pid]"))
    with running_cluster(workers=1) as cluster:
        run = "run", "job.yml", "--dask", cluster.client.scheduler.address
        failed = headrace(*run)
        write("in/b.csv", "n\n2\n")
        rest = headrace(*run, "--skip-existing")
    assert (failed.status, rest.status) == (1, 0)
    assert "b.csv, line 2, column 'n', to_integer: 'x' is not a number" in failed.err
    assert "skipped 1 file whose output exists" in rest.err
    [pid] = cluster.workers
    assert outputs() == {"a.jsonl": f'{{"n":[1,{pid}]}}\n', "b.jsonl": f'{{"n":[2,{pid}]}}\n'}


def with_pid(value):
    return [value, os.getpid()]


def test_the_diagram_shows_both_places():
    diagram = job("in/*.tsv", "out/{name}.csv").to_dot()
    assert 'label="in/*.tsv"' in diagram
    assert 'label="out/{name}.csv"' in diagram
