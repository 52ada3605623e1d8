"""The rewriter's choices, over a real archive whose speeds the test dictates."""

from pathlib import Path

import pytest

from warpsmith import seeds, targets
from warpsmith.agents import knobs
from warpsmith.agents.base import Spent
from warpsmith.agents.rewriters import Rewriter
from warpsmith.agents.rewriters.rewrites import REWRITES
from warpsmith.archive import Archive
from warpsmith.problems.files import read_problem
from warpsmith.records import Candidate, Entry, Measurement, Ratio, Result, Venue, Verdict

SEED = (Path(__file__).with_name("kernels") / "layer_norm.py").read_text()
FITTING = [name for name, module in REWRITES.items() if module.rewrite(SEED)]


class Lab:
    """A rewrite multiplies its parent's speed by its gain. A gain of zero stands for a rejection."""

    def __init__(self, shelf):
        self.shelf, self.gains, self.made = shelf, {}, []

    def store(self, source, agent, speed, parent=None, note=""):
        fields = {"source": source, "agent": agent, "note": note, "family": knobs.family(source)}
        candidate = Candidate(problem=self.shelf.problem, parent=parent and parent.id, **fields)
        if not self.shelf.add(candidate):
            return None
        timed = {"case": "only", "weight": 1, "time_us": 1, "baselines_us": {"eager": 1}, "rounds": 1}
        timed |= {"memory_us": 1, "compute_us": 1}
        measurements = [Measurement(speedup=Ratio(value=speed), **timed)] if speed else []
        result = Result(verdict=Verdict.WRONG if speed == 0 else Verdict.CORRECT, measurements=measurements)
        self.shelf.record(candidate, result)
        return Entry(candidate=candidate, result=result)

    def trial(self, source, parent, agent, note=""):
        before = parent.result.speedup
        speed = before and before.value * self.gains.get(agent.removeprefix("rewrite:"), 0.9)
        self.made.append(entry := self.store(source, agent, speed, parent, note))
        return entry

    def exhaust(self, rewriter=None):
        rewriter, start = rewriter or Rewriter(), len(self.made)
        rewriter.chance.seed(0)
        while rewriter.attempt(self):
            assert len(self.made) < 100
        return self.made[start:]


@pytest.fixture
def lab(tmp_path):
    venue = Venue(target="sm_90", device="H100", toolchain="test")
    with Archive(tmp_path / "archive.db", create=True) as archive:
        yield Lab(archive.open_shelf(read_problem(seeds.FOLDER / "rmsnorm"), venue, targets.find("sm_90")))


def rewrites(entries):
    return [entry.candidate.agent.removeprefix("rewrite:") for entry in entries]


def test_an_empty_archive_gives_nothing_to_try(lab):
    assert lab.exhaust() == []


@pytest.mark.parametrize("speed", [1.0, None])
def test_each_rewrite_is_tried_once_and_none_is_stacked_without_a_gain(lab, speed):
    seed = lab.store(SEED, "seed", speed)
    made = lab.exhaust()
    assert rewrites(made) == FITTING
    assert {entry.candidate.parent for entry in made} == {seed.id}
    assert [entry.candidate.note for entry in made] == [REWRITES[name].HYPOTHESIS for name in FITTING]


def test_the_literals_of_a_launch_stay_tunable(lab):
    lab.store(SEED, "seed", 1.0)
    for entry in lab.exhaust():
        assert [knob.value for knob in knobs.find(entry.candidate.source) if knob.name == "BLOCK"] == ["16"]


def test_a_later_run_repeats_nothing_even_on_a_better_tuned_parent(lab):
    lab.gains = {FITTING[0]: 0}
    seed = lab.store(SEED.replace("BLOCK=16", "BLOCK=SIZE") + "SIZE = 16  # tune: 16, 32\n", "seed", 1.0)
    assert rewrites(lab.exhaust()) == FITTING
    lab.store(knobs.assign(seed.candidate.source, {"SIZE": "32"}), "tuner", 1.2, seed)
    assert lab.exhaust() == []


def test_only_winners_are_stacked_and_each_combination_once(lab):
    winners = FITTING[:2]
    lab.gains = dict(zip(winners, (1.2, 1.19), strict=True))
    seed = lab.store(SEED, "seed", 1.0)
    recipes = {seed.id: frozenset()}
    for entry in lab.exhaust():
        assert recipes[entry.candidate.parent] <= set(winners)
        recipes[entry.id] = recipes[entry.candidate.parent] | set(rewrites([entry]))
    assert len(set(recipes.values())) == len(recipes)
    assert frozenset(winners) in recipes.values()
    assert max(map(len, recipes.values())) == 3


def test_a_rewrite_that_wins_after_tuning_is_stacked(lab):
    rewriter = Rewriter()
    lab.store(SEED, "seed", 1.0)
    child = lab.exhaust(rewriter)[0]
    tuned = lab.store(knobs.assign(child.candidate.source, {"BLOCK": "32"}), "tuner", 1.3, child)
    assert {entry.candidate.parent for entry in lab.exhaust(rewriter)} == {tuned.id}


def test_a_structure_far_behind_is_not_rewritten(lab):
    slow = lab.store(SEED, "seed", 0.3)
    fast = lab.store(SEED.replace("1e-5", "1e-6"), "edit", 1.0, slow)
    assert {entry.candidate.parent for entry in lab.exhaust()} == {fast.id}


def test_a_rewrite_that_the_budget_refused_is_offered_again(lab, monkeypatch):
    def refuse(*_, **__):
        raise Spent

    rewriter = Rewriter()
    lab.store(SEED, "seed", 1.0)
    with monkeypatch.context() as patch, pytest.raises(Spent):
        patch.setattr(lab, "trial", refuse)
        rewriter.attempt(lab)
    assert rewrites(lab.exhaust(rewriter)) == FITTING
