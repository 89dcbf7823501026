"""Five nights of `examples/paged_api` into SQLite, beside dlt. CPU of the whole process."""

import compileall
import json
import os
import resource
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing

from tests.benchmarks.harness import ROOT, Figure

EXAMPLE = ROOT / "examples/paged_api"
WITH_DLT = """
import sys
import dlt
from dlt.sources.helpers.rest_client import RESTClient
from dlt.sources.helpers.rest_client.paginators import JSONResponseCursorPaginator
from authlib.integrations.requests_client import OAuth2Session

api, database = sys.argv[1:]
signer = OAuth2Session("shop", "millrace", token_endpoint=f"{api}/token", leeway=1)
signer.fetch_token(grant_type="client_credentials")

def signed(request):
    return signer.token_auth(request)

columns = {"gone": {"hard_delete": True}, "amount": {"data_type": "double"}}

@dlt.resource(primary_key="id", write_disposition="merge", columns=columns)
def orders(since=dlt.sources.incremental("changed", "2024-01-01T00:00:00", lag=3 * 3600)):
    pages = JSONResponseCursorPaginator(cursor_path="next", cursor_body_path="cursor")
    client = RESTClient(api, auth=signed, paginator=pages, data_selector="data")
    yield from client.paginate("orders/search", "POST", json={"since": since.start_value})

target = dlt.destinations.sqlalchemy(database)
dlt.pipeline("orders", destination=target, dataset_name="main").run(orders)
"""


def cpu(command, folder):
    settings = {"SECRET": "millrace", "no_proxy": "127.0.0.1", "DLT_DATA_DIR": folder}
    settings["RUNTIME__DLTHUB_TELEMETRY"] = "false"
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, env=os.environ | settings, cwd=folder, check=True, stdout=-3)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def five_nights(script, orders_a_day):
    command, spent = [sys.executable, EXAMPLE / "server.py", str(orders_a_day), "600"], 0
    with (
        subprocess.Popen(command, stdin=-1, stdout=-1, stderr=-3, text=True) as server,
        tempfile.TemporaryDirectory() as folder,
    ):
        api = server.stdout.readline().strip()
        for _ in range(5):
            print(file=server.stdin, flush=True)
            source = {(each["id"], each["amount"]) for each in json.loads(server.stdout.readline())}
            spent += cpu([sys.executable, *script, api, f"sqlite:///{folder}/a.db"], folder)
            with closing(sqlite3.connect(f"{folder}/a.db")) as database:
                assert set(database.execute("SELECT id, amount FROM orders")) == source
    return spent


def measure():
    compileall.compile_dir(ROOT / "src", quiet=1)  # as pip has done for dlt
    for size in (500, 5000):
        ours, theirs = (
            five_nights(s, size) for s in ([EXAMPLE / "load.py"], ["-Wignore", "-c", WITH_DLT])
        )
        work = f"five nights of {size:,} new orders each, CPU ÷ dlt"
        yield Figure(work, ours / theirs, "<= 0.5", f"{ours:.1f} s, against {theirs:.1f} s")
