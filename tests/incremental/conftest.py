import pytest

from tests.incremental.helpers import Feed


@pytest.fixture
def state(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return "sqlite:///state.db"


@pytest.fixture
def feed(state):
    return Feed(state, 1, 2, 3)
