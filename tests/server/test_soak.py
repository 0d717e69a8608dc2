"""A short soak. `soak.py` runs the long one, which also watches memory."""

import pytest
from serving import FIXTURES, ROOT, Server, budget_for_two
from soak import Soak, count_loads

TIGHT = ("--threads", "2", "--context", "1024", "--memory", "8M", "--image-tokens", "32")


@pytest.mark.parametrize("name", ["gemma4_vision", "qwen3_5_vision"], ids=["windows", "recurrent"])
def test_a_crowd_leaves_nothing_behind_and_changes_no_reply(name):
    soak = Soak([FIXTURES / name], TIGHT, distinct=30, images=True)
    with Server(FIXTURES / name, *TIGHT) as server:
        soak.run(server, clients=32, goes_on=lambda: soak.counts.total() < 100)
        soak.check_nothing_is_held(server)
    assert set(soak.counts) == {"equal", "sampled", "malformed", "dropped"}


def test_so_it_is_with_three_models_in_a_budget_for_two():
    models = [
        str(FIXTURES / "gemma4_vision"),
        str(FIXTURES / "qwen3_5_vision"),
        str(ROOT / "tests/encoders/models/bert"),
    ]
    options = ["--threads", "2", "--image-tokens", "32"]
    soak = Soak(models, options, distinct=10, images=True)
    with Server(*models, *options, "--memory", budget_for_two(*models, *options)) as server:
        soak.run(server, clients=16, goes_on=lambda: soak.counts.total() < 100)
        soak.check_nothing_is_held(server)
        assert count_loads(server) > 3
    assert set(soak.counts) == {"equal", "sampled", "malformed", "dropped"}
