import random

import pytest

from warpsmith.search.bandit import Bandit


@pytest.mark.parametrize(
    "rival", [(1.0, 0, 0.0), (10.0, 0, 0.02), (1.0, 10_000, 0.02)], ids=["gains nothing", "is slow", "uses tokens"]
)
def test_prefers_gain_per_second_and_per_token(rival):
    bandit, agents, chosen = Bandit(random.Random(0)), {"good": (1.0, 0, 0.02), "rival": rival}, []
    for _ in range(300):
        chosen.append(name := bandit.choose(list(agents)))
        seconds, tokens, gain = agents[name]
        bandit.charge(name, seconds, tokens)
        bandit.credit(name, gain)
    assert chosen.count("good") > 250
