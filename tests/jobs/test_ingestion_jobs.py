import json
import pickle
import re
import sys
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import cloudpickle
import pytest

from headrace import InvalidRow, TooManyRejects
from headrace.io import DataError, Written, read_excel
from headrace.jobs import JobError, load
from headrace.jobs.outcomes import Flagged
from tests.servers import execute

READY = "headrace.jobs.operators"
OPERATORS = """\
from dataclasses import dataclass
from headrace import Extract, Transform, Validated, requires

opened = []

def numbers():
    opened.append(1)
    yield from (1, 2, 3, 4)

def double(n): return n * 2
def odd(n): return n % 2 == 1
def forgetful(n): n > 0
def small(n): return Validated.valid(-n) if n < 3 else Validated.invalid("too large")
def as_row(n): return {"n": n}
async def later(n): return n + 1
def keep(records): return list(records)
async def keep_later(records): return list(records)
def fail(records):
    list(records)
    raise OSError("the sink is down")

node_source = Extract([5, 6])
node = Transform(double) >> str

@requires
def scale(section, n): return n * section["by"]["factor"]

class Unseen:
    def __init__(self, section): self.seen = set()
    def __call__(self, n):
        new = n not in self.seen
        self.seen.add(n)
        return new

class Plain:
    def __call__(self, n): return n

class Sections:
    def __init__(self, section): self.section = section
    def __call__(self): return [self.section]

class Inert: pass

class Below:
    def __init__(self, section): self.limit = section["limit"]
    async def __call__(self, n): return n < self.limit

class Mute:
    def __call__(self, n): pass

@dataclass
class Box:
    n: int

def box(n): return Box(n)
def grow(box):
    box.n += 10
    return box
"""


@pytest.fixture
def job(write):
    write("jobs/ops.py", OPERATORS)

    def job(body, config=None, source='SOURCE USING "ops.numbers"', **options):
        config = write("job.conf", config) if isinstance(config, str) else config
        body = re.sub(r"(\w+)\((\S+?)\)", r'\1 USING "\2"', body).replace("ready.", f"{READY}.")
        return load(
            write("jobs/j.ingest", f'JOB "j"\n{source}\n{body}\nEND'), None, config, **options
        )

    return job


def test_functions_nodes_readers_and_classes(job):
    body = (
        'TRANSFORM(ops.later) TRANSFORM(ops.scale) AS "s" TRANSFORM(ops.Plain) TRANSFORM(ops.node)'
    )
    pipeline = job(f"{body} SINK(ops.keep)", "s.by.factor = 10\nunused.x = 1")
    assert pipeline.run() == ["40", "60", "80", "100"]
    assert job("SINK(ops.keep)", source='SOURCE USING "ops.node_source"').run() == [5, 6]
    assert job("TRANSFORM(ops.later) SINK(ops.keep_later)").run() == [2, 3, 4, 5]


def test_a_class_gets_its_section_and_a_missing_one_is_empty(job):
    source = 'SOURCE USING "ops.Sections" AS "s"'
    assert job("SINK(ops.keep)", "s { a.b = 1, c = [x] }", source).run() == [
        {"a": {"b": 1}, "c": ["x"]}
    ]
    assert job("SINK(ops.keep)", None, source).run() == [{}]


def test_a_class_remembers_nothing_of_an_earlier_run(job):
    pipeline = job("VALIDATE(ops.Unseen) SINK(ops.keep)")
    assert pipeline.run() == pipeline.run() == [1, 2, 3, 4]
    assert pickle.loads(pickle.dumps(pipeline)).run() == [1, 2, 3, 4]


def test_forks_and_a_sink_in_mid_path_share_one_pass(job):
    pipeline = job(
        "SINK(ops.keep) FORK TRANSFORM(ops.double) SINK(ops.keep) TRANSFORM(ops.double) "
        "SINK(ops.keep) FORK SINK(ops.keep)"
    )
    assert sys.modules["ops"].opened == []
    assert pipeline.run() == ([1, 2, 3, 4], ([2, 4, 6, 8], [4, 8, 12, 16]), [1, 2, 3, 4])
    assert sys.modules["ops"].opened == [1]


def test_a_fork_does_not_see_what_another_changes(job):
    body = "TRANSFORM(ops.box) FORK TRANSFORM(ops.grow) SINK(ops.keep) FORK SINK(ops.keep)"
    grown, plain = job(body).run()
    assert ([box.n for box in grown], [box.n for box in plain]) == ([11, 12, 13, 14], [1, 2, 3, 4])


def test_a_failed_fork_publishes_nothing(job):
    pipeline = job('FORK SINK(ready.write_jsonl) AS "o" FORK SINK(ops.fail)', "o.output.path = out")
    with pytest.raises(OSError, match="the sink is down"):
        pipeline.run()
    assert not Path("out").exists()


@pytest.mark.parametrize("keyword", ["", "MANDATORY"])
def test_a_mandatory_validator_fails_the_job(job, keyword):
    with pytest.raises(InvalidRow, match="odd returned False"):
        job(f'VALIDATE {keyword} USING "ops.odd" SINK(ops.keep)').run()


def test_rejects_go_to_their_path(job):
    pipeline = job('VALIDATE(ops.small) AS "v" SINK(ops.keep)', "v.rejects.path = bad.jsonl")
    assert pipeline.run() == [-1, -2]
    rejects = [json.loads(line) for line in Path("bad.jsonl").read_text().splitlines()]
    assert [(each["item"], each["errors"]) for each in rejects] == [
        (3, ["too large"]),
        (4, ["too large"]),
    ]


def test_rejecting_every_record_fails_the_job_and_keeps_only_the_rejects(job):
    body = 'TRANSFORM(ops.double) VALIDATE(ops.odd) AS "v" SINK(ready.write_jsonl) AS "o"'
    with pytest.raises(TooManyRejects):
        job(body, "v.rejects.path = bad.csv, o.output.path = out").run()
    assert Path("bad.csv").read_text().splitlines()[1].startswith("2,0,odd,")
    assert not Path("out").exists()


@pytest.mark.parametrize("limit", ["1", "0.25", '"0.25"'])
def test_max_rejects_fails_the_job(job, limit):
    config = f"v {{ rejects.path = bad.jsonl, max_rejects = {limit} }}"
    with pytest.raises(TooManyRejects, match="more than max_rejects"):
        job('VALIDATE(ops.small) AS "v" SINK(ops.keep)', config).run()


def test_max_rejects_can_allow_every_record(job):
    body = 'TRANSFORM(ops.double) VALIDATE(ops.odd) AS "v" SINK(ops.keep)'
    assert job(body, "v { rejects.path = bad.csv, max_rejects = 1.0 }").run() == []


@pytest.mark.parametrize(
    "section",
    [
        "max_rejects = 1",
        *(f"rejects.path = a, max_rejects = {bad}" for bad in ("1.5", "-1", "many", "true")),
    ],
)
def test_a_bad_max_rejects_is_a_mistake_in_the_job(job, section):
    with pytest.raises(JobError, match=r"'v' of job\.conf: max_rejects: "):
        job('VALIDATE(ops.small) AS "v" SINK(ops.keep)', f"v {{ {section} }}")


def test_an_optional_validator_counts_and_passes_on(job):
    pipeline = job('VALIDATE OPTIONAL USING "ops.small" SINK(ops.keep)')
    assert pipeline.run() == (Flagged("small", 2), [-1, -2, 3, 4])


def test_a_validator_that_forgets_to_answer(job):
    with pytest.raises(
        TypeError, match="forgetful must return a bool or a Validated, not NoneType"
    ):
        job("VALIDATE(ops.forgetful) SINK(ops.keep)").run()


@pytest.mark.parametrize("kind", ["csv", "tsv", "jsonl"])
def test_ready_made_files(job, kind):
    config = {"f": {"input": {"path": "data"}, "output": {"path": "data"}}}
    assert job(f'TRANSFORM(ops.as_row) SINK(ready.write_{kind}) AS "f"', config).run().rows == 4
    rows = job("SINK(ops.keep)", config, f'SOURCE USING "{READY}.read_{kind}" AS "f"').run()
    assert [int(row["n"]) for row in rows] == [1, 2, 3, 4]


@pytest.mark.parametrize("kind", ["json", "parquet", "excel"])
def test_ready_made_formats_read_a_pattern(job, kind):
    for name in "ab":
        config = {"f": {"output": {"path": f"in/{name}"}}}
        job(f'TRANSFORM(ops.as_row) SINK(ready.write_{kind}) AS "f"', config).run()
    config = {"f": {"input": {"path": "in/*", "glob": True, "file_column": "file"}}}
    rows = job("SINK(ops.keep)", config, f'SOURCE USING "{READY}.read_{kind}" AS "f"').run()
    assert rows == [{"n": n, "file": f"in/{name}"} for name in "ab" for n in (1, 2, 3, 4)]


def test_ready_made_json_follows_a_cursor(job, web):
    def read(at):
        pages = '{"rows": [{"n": 1}], "meta": {"next": "c"}}', '{"rows": [{"n": 2}]}'
        block = {"at": "rows", "next_page": {"at": at, "parameter": "after"}}
        config = {"f": {"input": {"path": web.serve("/", *pages), **block}}}
        return job("SINK(ops.keep)", config, f'SOURCE USING "{READY}.read_json" AS "f"').run()

    assert read("meta.next") == [{"n": 1}, {"n": 2}]
    assert web.requests[-1][0] == "/?after=c"
    with pytest.raises(JobError, match=r"has no 'next'; correct that or.*optional = true"):
        read("next")


def test_ready_made_json_leaves_the_cursor_of_a_last_page(job, web):
    page = '{"rows": [{"n": 1}], "meta": {"has_more": false, "next": "c"}}'
    paging = {"at": "meta.next", "parameter": "after", "more": "meta.has_more"}
    block = {"at": "rows", "next_page": paging}
    config = {"f": {"input": {"path": web.serve("/", page), **block}}}
    rows = job("SINK(ops.keep)", config, f'SOURCE USING "{READY}.read_json" AS "f"').run()
    assert (rows, len(web.requests)) == ([{"n": 1}], 1)


def test_rejects_can_go_to_a_workbook(job):
    config = {"v": {"rejects": {"path": "bad.xlsx"}}}
    assert job('VALIDATE(ops.small) AS "v" SINK(ops.keep)', config).run() == [-1, -2]
    assert [row["_errors"] for row in (read_excel("bad.xlsx") >> list).run()] == ["too large"] * 2


def test_ready_made_sql(job, database):
    output = {"path": database, "table": "t", "mode": "upsert", "key": "n"}
    config = {
        "db": {"output": output, "input": {"path": database, "query": "SELECT max(n) m FROM t"}}
    }
    pipeline = job('TRANSFORM(ops.as_row) SINK(ready.write_sql) AS "db"', config)
    pipeline.run()
    pipeline.run()
    assert sorted(execute(database, "SELECT n FROM t")) == [(1,), (2,), (3,), (4,)]
    source = f'SOURCE USING "{READY}.read_sql" AS "db"'
    assert job("SINK(ops.keep)", config, source).run() == [{"m": 4}]


def test_a_table_can_reject_records(job, database):
    execute(database, "CREATE TABLE t (n INTEGER CHECK (n < 4))")
    section = {"output": {"path": database, "table": "t"}, "rejects": {"path": "bad.jsonl"}}
    body = 'TRANSFORM(ops.as_row) SINK(ready.write_sql) AS "db"'
    assert job(body, {"db": section}).run().rows == 3
    assert json.loads(Path("bad.jsonl").read_text())["item"] == {"n": 4}
    with pytest.raises(TooManyRejects):
        job(body, {"db": {**section, "max_rejects": 0}}).run()


def test_a_sql_sink_may_evolve_its_table(job):
    execute(url := "sqlite:///a.db", "CREATE TABLE t (old TEXT)")
    body, output = (
        'TRANSFORM(ops.as_row) SINK(ready.write_sql) AS "db"',
        {"path": url, "table": "t"},
    )
    with pytest.raises(DataError, match="evolve"):
        job(body, {"db": {"output": output}}).run()
    job(body, {"db": {"output": {**output, "evolve": True}}}).run()
    assert execute(url, "SELECT sum(n) FROM t") == [(10,)]


def by_period(job, frequency, root="in[1]", target="out", **options):
    config = f"""
        i.input {{ path = "{root}", frequency = {frequency} }}
        o.output {{ path = "{target}/", frequency = {frequency} }}"""
    source = f'SOURCE USING "{READY}.read_csv" AS "i"'
    return job('SINK(ready.write_csv) AS "o"', config, source, **options)


def test_running_a_period_again_replaces_exactly_that_period(job, write):
    for name, text in {
        "06/a": "n\n1\n\n",
        "06/b": "n\n2\n",
        "06/_temporary/c": "n\n9\n",
        "06/_SUCCESS": "",
        "07/a": "n\n3\n",
    }.items():
        write(f"in[1]/2031/04/05/{name}", text)
    six = by_period(job, "hourly", at=datetime.fromisoformat("2031-04-05T08:30+02:00"))
    trace = six.trace()
    assert trace.result.value == Written("out/2031/04/05/06/data.csv", 2)
    assert trace["read_csv"].skipped == {"blank": 1}
    by_period(job, "hourly", at=datetime(2031, 4, 5, 7)).run()
    Path("in[1]/2031/04/05/06/b").unlink()
    pickle.loads(pickle.dumps(six)).run()
    outputs = {file.parent.name: file.read_text() for file in Path("out").rglob("*.*")}
    assert outputs == {"06": "n\n1\n", "07": "n\n3\n"}


def test_periods_on_s3(job, bucket, s3):
    name = bucket.removeprefix("s3://")
    s3.put_object(Bucket=name, Key="in/2031/04/05/part-0.csv", Body=b"n\n1\n")
    by_period(job, "daily", f"{bucket}/in", f"{bucket}/out", at=datetime(2031, 4, 5)).run()
    assert s3.get_object(Bucket=name, Key="out/2031/04/05/data.csv")["Body"].read() == b"n\n1\n"


@pytest.mark.parametrize(
    ("frequency", "hours", "pattern"), [("hourly", 1, "%d/%H"), ("daily", 24, "%d")]
)
def test_the_default_period_is_the_last_complete_one(job, frequency, hours, pattern):
    before, pipeline, after = datetime.now(UTC), by_period(job, frequency, "in"), datetime.now(UTC)
    with pytest.raises(FileNotFoundError) as caught:
        pipeline.run()
    periods = [now - timedelta(hours=hours) for now in (before, after)]
    assert any(
        period.strftime(f"in/%Y/%m/{pattern}/**/*") in str(caught.value) for period in periods
    )


def test_every_mistake_is_reported_at_once(job):
    body = """TRANSFORM(ops.duble)
        TRANSFORM(ops.numbers)
        TRANSFORM(ops.Inert)
        VALIDATE OPTIONAL USING "ops.odd" AS "v"
        FORK SINK(ready.write_csv) AS "a"
        FORK SINK(ready.write_csv) AS "price"
        FORK SINK(ready.write_csv) AS "b" TRANSFORM(ops.double)"""
    config = """
        v.rejects.path = bad
        a.output { pth = x, frequency = hourly }
        b.output { path = s3://bucket/b
          frequency = daily }
        prices.output.path = x"""
    with pytest.raises(JobError) as caught:
        job(body, config)
    assert [problem.removeprefix("jobs/j.ingest:") for problem in caught.value.problems] == [
        "3: cannot import 'ops.duble': ops has no 'duble'; did you mean 'double'?",
        "4: ops.numbers must take one argument here; "
        "to be given its configuration, make it a class or a Reader",
        "5: the class ops.Inert has no __call__ method",
        "6: in the section 'v' of job.conf: rejects: an OPTIONAL validator passes every record on",
        "7: in the section 'a' of job.conf: output.pth: unknown key 'pth'; did you mean 'path'?",
        "8: job.conf has no section 'price' (did you mean 'prices'?): output.path: missing",
        "9: these records go nowhere; end this path with a SINK",
        "job.conf: a job has one frequency, and here a.output is hourly but b.output is daily",
        "job.conf:4: b.output.path: read as 's3:', since // starts a comment; "
        "put the URL in quotes",
    ]


def test_a_job_never_gets_the_module_of_a_job_in_another_folder(job, write):
    job("SINK(ops.keep)")
    write("other/ops.py", OPERATORS)
    with pytest.raises(JobError, match=r"ops\.py is already imported under that name"):
        load(write("other/j.ingest", Path("jobs/j.ingest").read_text()))
    assert job("SINK(ops.keep)").run() == [1, 2, 3, 4]


@pytest.mark.parametrize(("frequency", "found"), [("daily", [2, 3, 4]), ("hourly", [3])])
def test_a_period_reaches_a_query_as_parameters(job, database, frequency, found):
    times = ["04 23:59:59", "05 00:00:00", "05 06:00:00", "05 07:00:00", "06 00:00:00"]
    values = ", ".join(f"({n}, '2031-04-{t}', '2031-04-{t[:2]}')" for n, t in enumerate(times, 1))
    execute(database, "CREATE TABLE t (n INT, at TIMESTAMP NULL, day DATE)")
    execute(database, f"INSERT INTO t VALUES {values}")
    columns = ["at", "day"] if frequency == "daily" else ["at"]
    if database.startswith("postgresql"):
        database += "?options=-ctimezone%3DAsia/Tokyo"
        columns.append("at AT TIME ZONE 'UTC'")
    elif database.startswith("mariadb"):
        columns.append("IF(@@time_zone = '+00:00', at, NULL)")
    for column in columns:
        query = f"SELECT n FROM t WHERE {column} >= :period_start AND {column} < :period_end"
        config = {"i": {"input": {"path": database, "query": query, "frequency": frequency}}}
        source = f'SOURCE USING "{READY}.read_sql" AS "i"'
        rows = job("SINK(ops.keep)", config, source, at=datetime(2031, 4, 5, 6, 30)).run()
        assert sorted(row["n"] for row in rows) == found


@pytest.mark.parametrize(
    "keys",
    [
        {"table": "t", "frequency": "daily"},
        {"query": "SELECT ':period_start'", "frequency": "daily"},
        {"query": "SELECT :period_end"},
    ],
)
def test_a_query_and_its_frequency_must_agree(job, keys):
    config = {"i": {"input": {"path": "sqlite:///a.db", **keys}}}
    with pytest.raises(JobError, match="need each other"):
        job("SINK(ops.keep)", config, f'SOURCE USING "{READY}.read_sql" AS "i"')


def test_a_period_is_refused_where_it_would_change_nothing(job):
    with pytest.raises(JobError, match="no section has a frequency"):
        job("SINK(ops.keep)", at=datetime(2031, 4, 5))


@pytest.mark.reference
def test_the_jobs_in_annas_readme_run_as_printed(reference, write, headrace):
    [readme] = reference.glob("*/003_*")
    plain, forked, config = re.findall(r"```(?:hocon)?(.*?)```", readme.read_text(), re.DOTALL)
    write("prod.conf", config.replace("/path/to/", ""))
    write("input/2031/04/05/06/pages.tsv", "url\thtml\nu\t<b>Tea:3</b>\n")
    write(
        "a/b/c.py",
        f"""\
        from {READY} import read_tsv as FromTSV
        def TSVToHtml(row): return row["html"]
        def HtmlToParseResult(html): return html[3:-4].split(":")
        def ParseResultToProduct(result): return {{"name": result[0]}}
        def ParseResultToPrice(result): return {{"price": int(result[1])}}
        """,
    )
    write(
        "d/e/f.py", "ParseResultValidator = ProductValidator = PriceValidator = lambda x: bool(x)"
    )
    write(
        "x/y/z.py",
        """\
        from headrace.io import write_jsonl
        class PailWriter:
            def __init__(self, section):
                self.folder = section.path("output") if section else "default"
            def __call__(self, records):
                return write_jsonl(f"{self.folder}/pail").run(records)
        """,
    )
    for text in (plain, forked):
        ran = headrace("run", write("j.ingest", text), "--config=prod.conf", "--at=2031-04-05T06")
        assert ran.status == 0, ran.err
    assert Path("default/pail").read_text() == '["Tea","3"]\n'
    assert Path("product/output/2031/04/05/06/pail").read_text() == '{"name":"Tea"}\n'
    assert Path("price/output/2031/04/05/06/pail").read_text() == '{"price":3}\n'


def test_a_period_includes_its_subfolders(job, write):
    for name, cell in {"06/a": 1, "07/a": 2, "late": 3}.items():
        write(f"_in/2031/04/05/{name}", f"n\n{cell}\n")
    written = by_period(job, "daily", "_in", at=datetime(2031, 4, 5)).run()
    assert Path(written.location).read_text() == "n\n1\n2\n3\n"


def test_a_period_is_not_written_where_it_is_read(job):
    with pytest.raises(JobError, match=r"o\.output\.path is also the input's folder"):
        by_period(job, "daily", "data", "data")


@pytest.mark.parametrize("name", ["forgetful", "Mute"])
def test_a_transform_that_forgets_to_answer_is_located(job, name):
    with pytest.raises(TypeError, match=f"{name} returned None") as caught:
        job(f"TRANSFORM(ops.double)\nTRANSFORM(ops.{name}) SINK(ops.keep)").run()
    assert f"{name} at j.ingest:4" in caught.value.__notes__[-1]


def test_a_validator_that_fails_the_job_is_located(job):
    with pytest.raises(InvalidRow) as caught:
        job("VALIDATE(ops.odd) SINK(ops.keep)").run()
    assert "odd at j.ingest:3" in caught.value.__notes__[-1]


def test_a_class_that_cannot_be_built_is_a_mistake_in_the_job(job):
    with pytest.raises(JobError, match=r":3: in the section 'v' .* raised KeyError: 'limit'"):
        job('VALIDATE(ops.Below) AS "v" SINK(ops.keep)', "v.limt = 3")


def test_a_validator_class_draws_and_writes_its_rejects(job):
    body = 'VALIDATE(ops.Below) AS "v" VALIDATE OPTIONAL USING "ops.Below" AS "w" SINK(ops.keep)'
    pipeline = job(body, "v { limit = 4, rejects.path = bad.jsonl }, w.limit = 2")
    assert "bad.jsonl" in pipeline.to_dot()
    assert pipeline.run() == (Flagged("Below", 2), [1, 2, 3])
    reject = {"item": 4, "position": 3, "step": "Below", "errors": ["Below returned False"]}
    assert json.loads(Path("bad.jsonl").read_text()) == reject
    assert cloudpickle.loads(cloudpickle.dumps(pipeline)).run() == pipeline.run()


@pytest.mark.parametrize("at", [date(2031, 4, 5), "2031-04-05", "2031-04-06T01:00+02:00"])
def test_a_period_may_be_given_as_a_date_or_as_text(job, write, at):
    write("in[1]/2031/04/05/a", "n\n1\n")
    assert by_period(job, "daily", at=at).run() == Written("out/2031/04/05/data.csv", 1)


@pytest.mark.parametrize("at", ["yesterday", "", 20310405])
def test_any_other_period_is_refused(job, at):
    with pytest.raises(JobError, match="expected a period such as 2031-04-05"):
        by_period(job, "daily", at=at)
