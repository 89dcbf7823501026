"""A partitioned job on a real scheduler and workers, reading and writing S3."""

import functools
from concurrent.futures import ThreadPoolExecutor

import headrace.dask
from headrace import Extract, each
from headrace.io import list_files
from tests.scaling import steps
from tests.scaling.cluster import running_cluster
from tests.support import PATIENCE, eventually


def test_killing_a_worker_loses_and_doubles_no_row(s3, bucket, tmp_path):
    name = bucket.removeprefix("s3://")
    for part in range(8):
        lines = "".join(f"{part}-{n},name {n}\n" for n in range(300))
        s3.put_object(Bucket=name, Key=f"in/{part}.csv", Body=f"id,name\n{lines}".encode())

    def job(folder, **options):
        convert = functools.partial(steps.convert, folder)
        return Extract(list_files(f"{bucket}/in/*.csv")) >> each(convert, **options) >> sum

    def outputs(folder):
        keys = [
            each["Key"] for each in s3.list_objects_v2(Bucket=name, Prefix=folder.name)["Contents"]
        ]
        return {
            key.split("/")[1]: s3.get_object(Bucket=name, Key=key)["Body"].read() for key in keys
        }

    alone, spread = tmp_path / "alone", tmp_path / "spread"
    alone.mkdir(), spread.mkdir()
    (alone / "victim").write_text("nobody")
    assert job(alone).run() == 2400

    with running_cluster() as cluster, ThreadPoolExecutor(1) as driver:
        rows = driver.submit(job(spread, executor=headrace.dask.executor(cluster.client)).run)
        eventually(lambda: (spread / "victim").exists() or rows.done())
        cluster.workers[int((spread / "victim").read_text())].kill()
        assert rows.result(PATIENCE * 2) == 2400
        assert len(cluster.client.nthreads()) == 1
    assert len(outputs(alone)) == 8
    assert outputs(spread) == outputs(alone)
