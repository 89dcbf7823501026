import pytest

from tests.scaling.cluster import running_cluster


@pytest.fixture(scope="module")
def cluster():
    with running_cluster() as running:
        yield running
