import pytest


@pytest.fixture
def save(tmp_path):
    """Write a file exactly as given, and give its path."""

    def save(content, name="data.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save
