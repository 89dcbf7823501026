"""Fixtures for the servers that tests talk to, all on 127.0.0.1.

`bucket` and `database` run each test on moto and SQLite and, under `-m services`, on the real
servers that `.ci/services` starts. HEADRACE_SERVICES names the real ones to use (by default all).
One that is named and does not answer fails its tests. HEADRACE_POSTGRESQL_DRIVER may be psycopg2.
"""

import os
import re
import socket
import subprocess
import sys
import threading
import time
import uuid
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

USER, PASSWORD = "headrace", "sluice-gate"
PORTS = {"postgresql": 15432, "mariadb": 13306, "ceph": 17480, "redis": 16379}
REQUESTED = os.environ.get("HEADRACE_SERVICES", " ".join(PORTS)).replace(",", " ").split()
POSTGRESQL_DRIVER = os.environ.get("HEADRACE_POSTGRESQL_DRIVER", "psycopg")
if unknown := set(REQUESTED) - set(PORTS):
    raise ValueError(f"HEADRACE_SERVICES may name {list(PORTS)}, not {sorted(unknown)}")


def real(*names):
    """Parameters for those of these servers that were asked for."""
    return [pytest.param(name, marks=pytest.mark.services) for name in names if name in REQUESTED]


def address(name):
    try:
        socket.create_connection(("127.0.0.1", PORTS[name]), timeout=5).close()
    except OSError:
        pytest.fail(f"{name} is not running: .ci/services start {name}", pytrace=False)
    return f"127.0.0.1:{PORTS[name]}"


@pytest.fixture
def closed_port():
    """A port of ours on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


class Web(ThreadingHTTPServer):
    """Serves what a test gives it, and lists the `requests` it got as (path, headers)."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        self.answers = {}

    def serve(self, path, *answers):
        """Give these answers in turn, and the last one from then on. Returns the URL.

        An answer is a body, a status, or a function of the request's handler.
        """
        self.answers[path] = list(answers)
        return self.url + path

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):  # a client may hang up early
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers))
        answers = self.server.answers.get(self.path.partition("?")[0], [404])
        answer = answers.pop(0) if len(answers) > 1 else answers[0]
        if callable(answer):
            answer(self)
        elif isinstance(answer, int):
            self.reply(b"", status=answer)
        else:
            self.reply(answer.encode() if isinstance(answer, str) else answer)

    do_POST = do_GET

    def reply(self, body, status=200, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            if value is not None:
                self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


def cut(body, at):
    """An answer that promises all of `body`, and hangs up after `at` bytes."""
    return lambda handler: handler.reply(body[:at], headers={"Content-Length": len(body)})


def _serving(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Web() as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.005,))
        thread.start()
        yield server
        server.shutdown()
        thread.join()


web = pytest.fixture(_serving, name="web")
other_web = pytest.fixture(_serving, name="other_web")  # at another origin


@contextmanager
def moto_server(folder):
    """Run moto in a process of its own, and give its URL."""
    log = folder / "moto.log"
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", "0"]
    environment = {**os.environ, "AWS_EC2_METADATA_DISABLED": "true"}
    with log.open("w") as out:
        server = subprocess.Popen(command, stdout=out, stderr=out, env=environment)
    try:
        while not (found := re.search(r"http://127\.0\.0\.1:\d+\b(?=\D)", log.read_text())):
            assert server.poll() is None, log.read_text()
            time.sleep(0.05)
        yield found[0]
    finally:
        server.kill()
        server.wait()


@pytest.fixture(scope="session")
def moto(tmp_path_factory):
    with moto_server(tmp_path_factory.mktemp("moto")) as url:
        yield url


def aws_settings(endpoint):
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": USER,
        "AWS_SECRET_ACCESS_KEY": PASSWORD,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "no_proxy": "127.0.0.1",
    }


_clients = {}


def s3_client(endpoint, monkeypatch):
    """Point the environment at a server, and give a client for it."""
    import boto3

    for name, value in aws_settings(endpoint).items():
        monkeypatch.setenv(name, value)
    if endpoint not in _clients:  # each takes a while to make
        _clients[endpoint] = boto3.Session().client("s3")
    return _clients[endpoint]


@contextmanager
def new_bucket(client):
    name = f"test-{uuid.uuid4().hex}"
    client.create_bucket(Bucket=name)
    yield f"s3://{name}"
    for page in client.get_paginator("list_objects_v2").paginate(Bucket=name):
        if keys := [{"Key": entry["Key"]} for entry in page.get("Contents", ())]:
            client.delete_objects(Bucket=name, Delete={"Objects": keys})


def s3_endpoint(request, name):
    return request.getfixturevalue("moto") if name == "moto" else f"http://{address(name)}"


@pytest.fixture(params=["moto", *real("ceph")])
def s3(request, monkeypatch):
    """A boto3 client. The environment points at the same server."""
    return s3_client(s3_endpoint(request, request.param), monkeypatch)


@pytest.fixture
def bucket(s3):
    """A new, empty bucket, as "s3://name"."""
    with new_bucket(s3) as url:
        yield url


def execute(url, *statements):
    """Run and commit statements without headrace, and give the last one's rows."""
    import sqlalchemy

    engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)
    with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        for statement in statements:
            result = connection.exec_driver_sql(statement)
        with closing(result):
            return [tuple(row) for row in result] if result.returns_rows else None


@contextmanager
def new_database(kind, folder):
    if kind == "sqlite":
        yield f"sqlite:///{folder}/test.sqlite"
        return
    driver, home = (POSTGRESQL_DRIVER, "postgres") if kind == "postgresql" else ("pymysql", "mysql")
    server = f"{kind}+{driver}://{USER}:{PASSWORD}@{address(kind)}"
    name = f"test_{uuid.uuid4().hex}"
    execute(f"{server}/{home}", f"CREATE DATABASE {name}")
    yield f"{server}/{name}"
    force = " WITH (FORCE)" if kind == "postgresql" else ""
    execute(f"{server}/{home}", f"DROP DATABASE {name}{force}")


@pytest.fixture(params=["sqlite", *real("postgresql", "mariadb")])
def database(request, tmp_path):
    """The URL of a new, empty database."""
    with new_database(request.param, tmp_path) as url:
        yield url
