"""A short soak. `soak.py` runs the long one, which also watches memory."""

import pytest
from serving import FIXTURES, Server
from soak import Soak

TIGHT = ("--threads", "2", "--context", "1024", "--memory", "8M", "--image-tokens", "32")


@pytest.mark.parametrize("name", ["gemma4_vision", "qwen3_5_vision"], ids=["windows", "recurrent"])
def test_a_crowd_leaves_nothing_behind_and_changes_no_reply(name):
    soak = Soak(FIXTURES / name, TIGHT, distinct=30, images=True)
    with Server(FIXTURES / name, *TIGHT) as server:
        soak.run(server, clients=32, goes_on=lambda: soak.counts.total() < 100)
        soak.check_nothing_is_held(server)
    assert set(soak.counts) == {"equal", "sampled", "malformed", "dropped"}
