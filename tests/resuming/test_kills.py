from tests.resuming.kills import prove


def test_a_kill_repeats_only_the_calls_in_flight():
    assert prove(kills=5, seed=1, most_for_a_job=1)["kills"] == 5
