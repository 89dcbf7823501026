"""Fixtures and hooks. A plugin rather than a conftest, so that it covers the doctests in src."""

import compileall
import os
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from headrace._core.runtime import pool
from tests.servers import *  # noqa: F403

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_collection_modifyitems(config, items):
    if not os.environ.get("HEADRACE_REFERENCE"):
        absent = [item for item in items if item.get_closest_marker("reference")]
        items[:] = [item for item in items if item not in absent]
        config.hook.pytest_deselected(items=absent)


@pytest.fixture
def reference():
    return Path(os.environ["HEADRACE_REFERENCE"]).resolve()


@pytest.fixture(autouse=True, scope="session")
def no_real_aws():
    """Left alone, an AWS client asks the metadata service for keys and then calls Amazon."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("AWS_PROFILE", "AWS_SESSION_TOKEN", "AWS_ENDPOINT_URL_S3"):
            patch.delenv(name, raising=False)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_ACCESS_KEY_ID", "test")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "test")
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        patch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:9")
        yield


@pytest.fixture(autouse=True)
def doctests_write_elsewhere(request):
    if isinstance(request.node, pytest.DoctestItem):
        request.getfixturevalue("monkeypatch").chdir(request.getfixturevalue("tmp_path"))


@pytest.fixture
def no_threads(monkeypatch):
    """Fails the test if any work is handed to a thread."""
    spawned, real = [], pool.spawn
    monkeypatch.setattr(pool, "spawn", lambda *a, **k: spawned.append(a[0]) or real(*a, **k))
    yield
    assert spawned == []


@pytest.fixture
def unannounced_stop(monkeypatch):
    """`take` stops early as any other reader does, without telling the steps before it."""
    monkeypatch.setattr("headrace._streams.open_stream.OpenStream.pass_on_wanted", lambda *_: None)


def pytest_sessionstart(session):
    """Hundreds of tests start a process, and each would compile headrace if none may save that."""
    if sys.dont_write_bytecode and not hasattr(session.config, "workerinput"):
        compileall.compile_dir(session.config.rootpath / "src", quiet=1)
