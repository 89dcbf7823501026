"""The quick part of the proof in `nights.py` and `changing_nights.py`."""

import pytest

from tests.incremental import changing_nights
from tests.incremental.nightly_job import STAGES
from tests.incremental.nights import live
from tests.servers import real


@pytest.mark.parametrize("kind", ["sqlite", *real("postgresql", "mariadb")])
def test_no_row_is_missed_or_doubled(kind, tmp_path):
    events = live(kind, tmp_path, 8, seed=0)
    kills = [f"killed {stage}" for stage in STAGES]
    assert events.keys() >= {"tie", "late", "twin", "update", "empty night", "overlap", *kills}


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("kind", ["sqlite", *real("postgresql", "mariadb")])
def test_the_tables_follow_a_source_that_changes_its_ways(kind, seed, tmp_path):
    events = changing_nights.live(kind, tmp_path, 14, seed)
    assert events.keys() >= {"refused", *changing_nights.WAYS}
