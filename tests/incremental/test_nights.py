"""The quick part of the proof in `nights.py`."""

import pytest

from tests.incremental.nightly_job import STAGES
from tests.incremental.nights import live
from tests.servers import real


@pytest.mark.parametrize("kind", ["sqlite", *real("postgresql", "mariadb")])
def test_no_row_is_missed_or_doubled(kind, tmp_path):
    events = live(kind, tmp_path, 8, seed=0)
    kills = [f"killed {stage}" for stage in STAGES]
    assert events.keys() >= {"tie", "late", "twin", "update", "empty night", "overlap", *kills}
