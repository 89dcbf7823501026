import pytest

from headrace._engine.runtime import pool


@pytest.fixture
def no_threads(monkeypatch):
    """Fails the test if any work is handed to a thread."""
    spawned, real = [], pool.spawn
    monkeypatch.setattr(pool, "spawn", lambda *a, **k: spawned.append(a[0]) or real(*a, **k))
    yield
    assert spawned == []
