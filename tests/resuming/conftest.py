import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest

from tests.support import ROOT, same


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(scope="package")
def pool():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
            executor.submit(same, 1).result()
            yield executor


@pytest.fixture(params=["threads", "pool"])
def executor(request, pool):
    with ThreadPoolExecutor(2) as threads:
        yield threads if request.param == "threads" else pool
