"""The real contest and compiler, on a pretended GPU where each launch takes 10 us."""

import copy
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from types import SimpleNamespace
from unittest import mock

import pytest
from samples import KERNEL, PROBLEM, candidate, open_shelf, timed
from zoo import LAUNCH

from warpsmith.evaluators import evaluator as evaluating
from warpsmith.evaluators import racing
from warpsmith.evaluators.build import Build
from warpsmith.evaluators.contest import Contest
from warpsmith.evaluators.hearing import Hearing
from warpsmith.evaluators.messages import Rejected, Timing
from warpsmith.records import Ratio, Verdict

TWO_CASES = PROBLEM.replace("1 << 22}", '1 << 22}, {"size": 1 << 21}')


def kernel(first, second, note=""):
    """With so many launches on each case."""
    launch = LAUNCH.replace("512", "BLOCK")
    return (
        KERNEL.replace(launch, f"    for _ in range({first} if len(x) == 1 << 22 else {second}):\n    {launch}") + note
    )


@pytest.fixture
def stage(evaluators, tmp_path, monkeypatch):
    evaluator, done, baselines = copy.copy(evaluators(TWO_CASES, "cpu")), Counter(), threading.Event()
    station = mock.Mock(spec=None, settings=evaluator.settings, await_referee=lambda: baselines.wait(60))
    station.spec, evaluator.gpu, evaluator._station = evaluator.spec, SimpleNamespace(uuid=tmp_path.name), station

    def times(build):
        return [10 * len(build.recording.plans[case.index].later.steps) for case in evaluator.spec.timed]

    def gains(hearing, rival):
        return [Ratio(value=b / a, error=1e-3) for a, b in zip(times(hearing.build), times(rival), strict=True)]

    def screen(hearing, rival, _):
        done["screen", hearing.build.source] += 1
        return [Timing(time_us=1, gains=[gain], rounds=6, blocks=1) for gain in gains(hearing, rival)]

    def confirm(hearing, rival):
        cases = timed(*(100 / time for time in times(hearing.build))).measurements
        return hearing.dossier.result("confirmed", cases), gains(hearing, rival) if rival else []

    def stress(hearing):
        done["audit", hearing.build.source] += 1
        if "# flaky" in hearing.build.source:
            raise Rejected(Verdict.RACE, "it is right in some runs")

    monkeypatch.setattr(evaluating, "holding", lambda *_: mock.MagicMock(**{"__exit__.return_value": False}))
    monkeypatch.setattr(Build, "start_on_gpu", mock.Mock())
    for name, step in {
        "check": mock.Mock(),
        "rehearse": mock.Mock(),
        "sanitize": mock.Mock(),
        "stress": stress,
    }.items():
        monkeypatch.setattr(Hearing, name, step)
    monkeypatch.setattr(racing, "screen", screen)
    monkeypatch.setattr(racing, "confirm", confirm)
    shelf = open_shelf(tmp_path)[1]
    yield SimpleNamespace(contest=Contest(evaluator, shelf), shelf=shelf, done=done, baselines=baselines)
    baselines.set()


def test_variants_race_the_seed_while_it_waits_and_nothing_is_done_twice(stage):
    contest, seed, variants = stage.contest, kernel(3, 3), [kernel(4, 4), kernel(1, 1), kernel(2, 2)]
    begun = threading.Event()
    contest.anticipate(seed, variants)
    with mock.patch.object(
        contest._opening, "face", side_effect=lambda r, f=contest._opening.face: (f(r), begun.set())
    ):
        planted = ThreadPoolExecutor().submit(contest.enter, candidate(seed))
        assert begun.wait(60)
    assert not wait(contest._opening._variants.values(), 60).not_done
    before = stage.done.copy()
    assert stage.shelf.champion() is None
    assert [before["screen", source] for source in variants] == [1, 1, 1]
    assert [before["audit", source] for source in variants[:2]] == [0, 1]

    stage.baselines.set()
    assert planted.result().standing == "confirmed"
    results = [contest.enter(candidate(source), familiar=True) for source in variants]
    assert [result.speedup.value for result in results] == pytest.approx([2.5, 10, 5])
    assert [result.standing for result in results] == ["screened", "confirmed", "screened"]
    assert stage.done - before - Counter({("audit", seed): 1}) == {
        ("screen", variants[2]): 1
    }  # against the new champion
    assert stage.done["audit", seed] == 1


def test_variants_compile_beside_the_seed_and_are_let_go_if_it_fails(stage):
    seed, variant, together = (
        kernel(3, 3).replace("tl.store", "tl.stor"),
        kernel(1, 1),
        threading.Barrier(2, timeout=60),
    )
    stage.contest.anticipate(seed, [variant])

    def compile(build, *arguments, real=Build.compile):
        together.wait()
        real(build, *arguments)

    stage.contest.evaluator._cpu_slots = threading.Semaphore(2)
    with mock.patch.object(Build, "compile", compile):
        assert stage.contest.enter(candidate(seed)).verdict == "compile_error"
    dossier, failure = stage.contest._opening.take(variant)
    with dossier.build:
        assert (failure, dossier.looks) == (None, None)


def test_an_early_variant_that_fails_its_audit_is_rejected(stage):
    seed, flaky = kernel(3, 3), kernel(1, 1, "# flaky\n")
    stage.baselines.set()
    stage.contest.anticipate(seed, [flaky])
    stage.contest.enter(candidate(seed))
    assert stage.contest.enter(candidate(flaky), familiar=True).verdict == "race"
    assert stage.shelf.champion().candidate.source == seed


def test_specialists_are_audited_in_the_order_of_their_promise_and_none_is_crowned(stage):
    stage.baselines.set()
    sources = [kernel(3, 3), kernel(1, 12, "# flaky\n"), kernel(2, 9), kernel(4, 4)]
    for source in sources:
        stage.contest.enter(candidate(source))
    assert [stage.contest.audit_specialist() for _ in range(3)] == [True, True, False]
    results = [stage.shelf.result(candidate(source).id) for source in sources]
    assert [result.standing for result in results] == ["confirmed", "unmeasured", "confirmed", "screened"]
    assert (results[1].verdict, stage.shelf.champion().candidate.source) == ("race", sources[0])
