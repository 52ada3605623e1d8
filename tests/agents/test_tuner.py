import math
import statistics

from samples import candidate, open_shelf, timed

from warpsmith.agents import knobs
from warpsmith.agents.base import offspring
from warpsmith.agents.tuner import RandomSearch, Tuner
from warpsmith.records import Entry, Result, Verdict


def space(count, size):
    return "".join(f"K{n} = 0  # tune: {', '.join(map(str, range(size)))}\n" for n in range(count))


class Landscape:
    """Best where every knob is 3. Configs with a large sum fail, like tiles that outgrow shared memory."""

    def __init__(self, folder, source):
        folder.mkdir(exist_ok=True)
        self.shelf, self.configs, self.best = open_shelf(folder)[1], [], 0.0
        self.enter(candidate(source))

    def enter(self, made):
        config = tuple(int(knob.value) for knob in knobs.find(made.source))
        self.configs.append(config)
        speedup = math.exp(-0.02 * sum((value - 3) ** 2 for value in config)) if sum(config) <= 16 else 0
        result = timed(speedup) if speedup else Result(verdict=Verdict.COMPILE_ERROR, reason="too large")
        self.shelf.record(made, result, crowned=speedup > self.best)
        self.best = max(self.best, speedup)
        return Entry(candidate=made, result=result)

    def trial(self, source, parent, agent, note=""):
        return self.enter(offspring(source, parent, agent, note, None))


def search(kind, lab, attempts, seed=0):
    agent = kind()
    agent.chance.seed(seed)
    return [agent.attempt(lab) for _ in range(attempts)]


def test_starts_beside_the_parent(tmp_path):
    search(Tuner, lab := Landscape(tmp_path, space(5, 8)), 1)
    assert sorted(lab.configs[1]) == [0, 0, 0, 0, 1]


def test_tries_first_what_it_foresaw(tmp_path):
    tuner, source = Tuner(), space(3, 4)
    foreseen = tuner.foresee(candidate(source), 20)
    search(lambda: tuner, lab := Landscape(tmp_path, source), 21)
    assert lab.configs[1:21] == [tuple(int(knob.value) for knob in knobs.find(text)) for text in foreseen]
    assert len(set(lab.configs)) == 22
    assert Tuner().foresee(candidate("x = 1\n"), 5) == []


def test_tries_each_config_once_even_across_runs(tmp_path):
    lab = Landscape(tmp_path, space(2, 4))
    assert search(Tuner, lab, 6) + search(Tuner, lab, 10) == [True] * 15 + [False]
    assert len(set(lab.configs)) == len(lab.configs) == 16


def test_beats_random_search_and_avoids_failures(tmp_path):
    best, failures = {}, {}
    for kind in (Tuner, RandomSearch):
        labs = [Landscape(tmp_path / f"{kind.name}{seed}", space(5, 8)) for seed in range(3)]
        for seed, lab in enumerate(labs):
            search(kind, lab, 70, seed)
        best[kind] = statistics.mean(lab.best for lab in labs)
        failures[kind] = sum(sum(config) > 16 for lab in labs for config in lab.configs)
    assert best[Tuner] > max(0.95, best[RandomSearch])
    assert failures[Tuner] < failures[RandomSearch] / 2
