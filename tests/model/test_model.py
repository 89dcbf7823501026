"""Random plans, with a fault at a random point, do what a naive model of them does."""

from collections import Counter

import pytest

from tests.model.check import check_seed
from tests.model.plans import REGROUPINGS

PLANS = 250


@pytest.mark.parametrize("batch", range(4))
def test_the_engine_agrees_with_the_model(batch, tmp_path):
    seeds = range(batch * PLANS, (batch + 1) * PLANS)
    seen = sum((check_seed(seed, tmp_path) for seed in seeds), Counter())
    assert seen["undecided"] + seen["unbuilt"] < PLANS / 10
    wanted = ["<headrace pipeline", "<headrace rows", "published", "loose"]
    helpers = "blame", "drive", "may_recover", "next_delay", "settle"
    wanted += [f"carried on by {helper}" for helper in helpers]
    wanted += ["streamed plain", "streamed async", "streamed head"]
    wanted += ["with a key", "with a window", *(f"regrouped by {how}" for how in REGROUPINGS)]
    wanted += ["excerpt by step", "excerpt by until"]
    wanted += [f"fault {kind}" for kind in ("once", "always", "bug", "timeout", "halt")]
    wanted += [f"ends in {kind}" for kind in ("NoneType", "Boom", "StepTimeout", "TooManyRejects")]
    assert [each for each in wanted if not seen[each]] == []


@pytest.mark.parametrize("seed", [1057, 3621])
def test_a_timeout_while_a_stream_is_opened_or_read_leaves_no_thread(seed, tmp_path):
    seen = check_seed(seed, tmp_path)
    assert min(seen["streamed async"], seen["fault timeout"]) > 0
