"""Chooses the next agent by Thompson sampling on its gain per cost."""

import random
from collections import defaultdict
from collections.abc import Sequence

GAIN_UNIT = 0.01  # a gain of 1% counts as one success
TOKENS_PER_SECOND = 1000  # so many tokens weigh as much as a second
MEMORY = 0.98  # per attempt: an agent that has run dry soon loses its credit


class Bandit:
    def __init__(self, chance: random.Random) -> None:
        self._chance = chance
        self._gains: dict[str, float] = defaultdict(float)
        self._costs: dict[str, float] = defaultdict(float)

    def charge(self, agent: str, seconds: float, tokens: int) -> None:
        self._gains[agent] *= MEMORY
        self._costs[agent] = self._costs[agent] * MEMORY + seconds + tokens / TOKENS_PER_SECOND

    def credit(self, agent: str, log_gain: float) -> None:
        self._gains[agent] += max(0.0, log_gain) / GAIN_UNIT

    def choose(self, agents: Sequence[str]) -> str:
        def sampled_yield(agent: str) -> float:
            return self._chance.gammavariate(1 + self._gains[agent], 1) / (1 + self._costs[agent])

        return max(agents, key=sampled_yield)
