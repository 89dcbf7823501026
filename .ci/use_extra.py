"""Put one extra to work, in an empty folder and an environment with no other. See `extras`."""

import importlib.util
import io
import os
import sys
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import headrace
from headrace import Extract, each, fork
from headrace import io as hio

CHECKOUT = Path(__file__).parents[1]


@dataclass
class Sack:
    id: int
    grain: str
    price: Decimal
    sold: date
    weighed: datetime | None


SACKS = [
    Sack(1, "rye", Decimal("2.50"), date(2031, 4, 5), datetime(2031, 4, 5, 6, 30)),
    Sack(2, 'oats, "rolled"', Decimal("0.75"), date(2031, 4, 6), None),
]


def round_trip(write, read, *place):
    assert write(*place).run(SACKS).rows == 2
    assert (read(*place, into=Sack) >> list).run() == SACKS


class Store(BaseHTTPRequestHandler):
    """Enough of S3 for a multipart upload of one part, since moto would choose boto3's version."""

    protocol_version = "HTTP/1.1"
    objects = {"/bucket/old.csv": b"n\n1\n"}  # noqa: RUF012

    def answer(self, body=b"", status=200):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", '"1"')
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def received(self):
        return self.rfile.read(int(self.headers.get("Content-Length", 0)))

    def do_GET(self):
        if self.path.endswith("?tagging"):
            return self.answer(b"<Tagging><TagSet/></Tagging>")
        self.answer(self.objects.get(self.path, b""), 200 if self.path in self.objects else 404)

    do_HEAD = do_GET

    def do_PUT(self):
        self.objects[self.path.partition("?")[0]] = self.received()
        self.answer()

    def do_POST(self):
        self.received()
        self.answer(b"<Result><UploadId>1</UploadId></Result>")

    def log_message(self, *arguments):
        pass


@contextmanager
def serving():
    with ThreadingHTTPServer(("127.0.0.1", 0), Store) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def core():
    for name in [*headrace.__all__, *(f"io.{name}" for name in hio.__all__)]:
        getattr(hio if "." in name else headrace, name.rpartition(".")[2])
    assert Path(headrace.__file__).with_name("py.typed").exists()
    assert (Extract("123") >> each(int, workers=2) >> fork(sum, max)).run() == (6, 3)
    round_trip(hio.write_csv, hio.read_csv, "a.csv.gz")
    round_trip(hio.write_jsonl, hio.read_jsonl, "a.jsonl")
    round_trip(hio.write_json, hio.read_json, "a.json")
    try:
        hio.read_sql("a.db", "t").map(list).run()
    except ImportError as error:
        message = str(error)
    assert "sql" in message


def http():
    with serving() as url:
        assert (hio.read_csv(f"{url}/bucket/old.csv") >> list).run() == [{"n": "1"}]
        assert isinstance((hio.read_csv(f"{url}/no") >> list).safe_run().error, FileNotFoundError)


def s3():
    with serving() as url:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            del os.environ[name]
        os.environ.update(
            AWS_ENDPOINT_URL=url,
            AWS_EC2_METADATA_DISABLED="true",
            AWS_ACCESS_KEY_ID="test",
            AWS_SECRET_ACCESS_KEY="test",
            AWS_DEFAULT_REGION="us-east-1",
        )
        for name in ("new.csv", "old.csv"):
            round_trip(hio.write_csv, hio.read_csv, f"s3://bucket/{name}")


def sql():
    round_trip(hio.write_sql, hio.read_sql, "sqlite:///a.db", "sacks")
    hio.write_sql("sqlite:///a.db", "keyed", mode="upsert", key="id").run(SACKS)
    wider = hio.write_sql("sqlite:///a.db", "keyed", mode="upsert", key="id", evolve=True)
    wider.run([{**vars(SACKS[0]), "note": "new"}])
    rows = (hio.read_sql("sqlite:///a.db", "keyed") >> list).run()
    assert [row["note"] for row in rows] == ["new", None]


def parquet():
    round_trip(hio.write_parquet, hio.read_parquet, "a.parquet")
    table = (Extract(SACKS) >> hio.to_arrow()).run()
    assert (hio.from_arrow(table, into=Sack) >> list).run() == SACKS


def excel():
    round_trip(hio.write_excel, hio.read_excel, "a.xlsx")
    hio.write_excel("a.xlsx").run(markup := [{"a": "<r></r>"}])
    assert (hio.read_excel("a.xlsx") >> list).run() == markup


def zstd():
    round_trip(hio.write_csv, hio.read_csv, "a.csv.zst")


def fsspec():
    round_trip(hio.write_csv, hio.read_csv, "memory://bucket/a.csv")


def jobs():
    from headrace.jobs import JobError, load

    files = {
        "in.csv": "item,sold\ntea,5 Apr 2031\n",
        "a.yml": """
a:
  transforms: {values: {sold: to_date}}
  source: {path: in.csv, type: csv, opts: {headers: true}}
  destination: {path: out.jsonl, type: json}
""",
        "a.json": """{
  "reader": {"connector": {"type": "file", "config": {"path": "in.csv"}}},
  "transform": [{"type": "TO_UPPER"}],
  "writer": {"connector": {"type": "file", "config": {"path": "out"}}}
}""",
        "a.ingest": """
JOB "a"
    SOURCE USING "headrace.jobs.operators.read_csv" AS "i"
    SINK USING "headrace.jobs.operators.write_csv" AS "o"
END
""",
        "a.conf": 'name = "in.csv"\ni.input.path = ${name}\no.output { path = "out.csv" }\n',
        "bad.yml": "a:\n  sorce: {path: in.csv}\n",
    }
    for name, text in files.items():
        Path(name).write_text(text)
    load("a.yml", "a").run()
    assert Path("out.jsonl").read_text() == '{"item":"tea","sold":"2031-04-05"}\n'
    assert load("a.json").run().rows == 2
    load("a.ingest", config="a.conf").run()
    assert Path("out.csv").read_text() == files["in.csv"]
    try:
        load("bad.yml", "a")
    except JobError as error:
        message = str(error)
    assert "bad.yml:2" in message


def progress():
    from rich.console import Console

    from headrace.progress import Progress

    console = Console(file=(screen := io.StringIO()), force_terminal=True)
    (Extract("123") >> each(int) >> sum).observed(Progress(console=console)).run()
    assert "each(int)" in screen.getvalue()


def otel():
    from opentelemetry import trace

    from headrace.otel import OpenTelemetry

    names = []

    class Recording(trace.NoOpTracer):
        def start_span(self, name, *arguments, **options):
            names.append(name)
            return super().start_span(name, *arguments, **options)

        def get_tracer(self, *arguments, **options):
            return self

    observer = OpenTelemetry(tracer_provider=Recording())
    assert (Extract("123") >> each(int) >> sum).observed(observer).run() == 6
    assert (Extract("x") >> int).observed(observer).safe_run().error
    assert "each(int)" in names


def dask():
    from headrace.dask import executor

    # The tests' cluster, without the rest of the tests' needs.
    support = sys.modules["tests.support"] = type(sys)("tests.support")
    support.PATIENCE, support.ROOT = 30, Path.cwd()
    spec = importlib.util.spec_from_file_location("cluster", CHECKOUT / "tests/scaling/cluster.py")
    spec.loader.exec_module(cluster := importlib.util.module_from_spec(spec))
    with cluster.running_cluster(workers=1) as running:
        double = each(lambda n: n * 2, executor=executor(running.client))
        assert (double >> list).run([1, 2, 2]) == [2, 4, 4]


if __name__ == "__main__":
    assert CHECKOUT not in Path(headrace.__file__).parents
    globals()[sys.argv[1]]()
