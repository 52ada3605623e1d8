"""The real fleet, searches and archive, on scripted GPUs whose times are made up."""

import threading
import time
from pathlib import Path

import pytest
from samples import GPU, KERNEL, NO_GPU, candidate, open_shelf, timed, write_problem

import warpsmith
from warpsmith import HostError, InputError, SeedRejected, targets
from warpsmith.agents import knobs
from warpsmith.archive import Archive
from warpsmith.cli.live import Live
from warpsmith.cli.searching import print_summary
from warpsmith.evaluators.messages import Spec
from warpsmith.fleet.muster import Fleet
from warpsmith.fleet.posts import Facts, Post
from warpsmith.records import Entry, Result, Verdict

OTHER_GPU = GPU.model_copy(update={"target": "sm_80", "device": "NVIDIA A100"})
SPEC = Spec(cases=[], allowed_ops=[], allow_tf32=False, arena_bytes=0)
ALL = {"agents": ["tuner"], "candidates": 9}


class Scripted(Post):
    """`script` is called with a step's name and its candidate, and may wait, raise or give a result."""

    def __init__(self, name, venue=GPU, speed=lambda block: block, script=lambda step, candidate: None):
        super().__init__(name, has_gpu=bool(venue.device), pool=name)
        self.venue, self.speed, self.script = venue, speed, script
        self.entered, self.weaknesses, self.closed = [], [], False

    def start(self):
        self.script("start", None)
        return Facts(venue=self.venue, target=targets.find(self.venue.target), spec=SPEC, cores=1)

    def open(self, ledger):
        self.ledger = ledger

    def prepare(self):
        self.script("prepare", None)
        return self.weaknesses

    def enter(self, candidate, familiar, compiled):
        self.entered.append((candidate.id, compiled))
        result = self.script("enter", candidate) or timed(self.speed(block(candidate)), standing="confirmed")
        with self.ledger.database.transaction():
            champion = self.ledger.champion()
            if result.speedup and (not champion or champion.result.speedup.value < result.speedup.value):
                self.ledger.crown(Entry(candidate=candidate, result=result), champion)
            else:
                self.ledger.record(candidate, result)
        self.script("recorded", candidate)
        return result

    def compile(self, source, client):
        return self.script("compile", None) or f"binaries for {client.venue.device}"

    def first_configs(self, source):
        return {}

    def profile_champion(self):
        pass

    def audit_specialist(self):
        return bool(self.script("specialist", None))

    def close(self):
        self.closed = True


def block(candidate):
    return int(knobs.find(candidate.source)[0].value)


def failing(at, error=None, *, but_for_the_seed=False):
    def script(step, candidate):
        if step == at and not (but_for_the_seed and candidate.agent == "seed"):
            raise error or HostError("it fell off the bus")

    return script


@pytest.fixture
def evolve(home, monkeypatch):
    """Posts start in their order, or at once as a cluster's do. If `patient`, the search begins when all have."""
    seed, warnings, enlist = write_problem(home / "silu"), [], Fleet.enlist

    def enlist_all(fleet, posts):
        enlist(fleet, posts)
        with fleet._changed:
            assert fleet._changed.wait_for(lambda: not fleet._starting, 60)

    def run(*posts, patient=True, at_once=False, **settings):
        monkeypatch.setattr("warpsmith.search.session.Session.evaluator", None)
        monkeypatch.setattr("warpsmith.search.run.Run._waves", lambda *_: [posts] if at_once else zip(posts))
        monkeypatch.setattr(Fleet, "enlist", enlist_all if patient else enlist)
        listener = Live()
        listener.warn = warnings.append
        return warpsmith.evolve(seed, listener=listener, **ALL | settings)

    run.seed, run.warnings = seed, warnings
    return run


def test_the_gpus_of_a_venue_work_side_by_side_and_each_candidate_once(evolve):
    together = threading.Barrier(3, timeout=30)

    def script(step, candidate):
        if step == "enter" and candidate.agent != "seed":
            together.wait()

    posts = [Scripted(f"GPU {n}", script=script) for n in range(3)]
    run = evolve(*posts)
    assert (run.verdicts, block(run.best.candidate), len(run.fronts)) == ({"correct": 4}, 2048, 1)
    assert [len(post.entered) for post in posts] == [2, 1, 1]
    assert all(post.closed for post in posts)


def test_the_seed_starts_while_the_answers_are_worked_out(evolve):
    together = threading.Barrier(2, timeout=30)

    def script(step, candidate):
        if step == "prepare" or (step == "enter" and candidate.agent == "seed"):
            together.wait()

    (post := Scripted("a", script=script)).weaknesses.append("zeros pass")
    assert evolve(post).verdicts == {"correct": 4}
    assert evolve.warnings == ["zeros pass; give it inputs that tell right from wrong"]


def test_a_fault_in_working_out_the_answers_ends_the_run(evolve):
    with pytest.raises(HostError, match="fell off the bus"):
        evolve(Scripted("a", script=failing("prepare")))


def test_a_search_ends_only_once_no_specialist_awaits_its_audit(evolve):
    waiting = [True] * 3
    run = evolve(Scripted("a", script=lambda step, _: step == "specialist" and waiting and waiting.pop()))
    assert (waiting, run.verdicts) == ([], {"correct": 4})


def test_a_counted_budget_is_spent_once_the_backlog_has_its_results(evolve):
    evolve(Scripted("a"), candidates=0)
    archive, shelf = open_shelf(Path.cwd())
    shelf.add(waiting := candidate(KERNEL + "pass\n", candidate(), "tell"))
    archive.database.close()
    steps = []

    def script(step, candidate):
        if candidate:
            time.sleep(0.3 * (candidate == waiting))
            steps.append((step, candidate.agent))

    evolve(*(Scripted(name, script=script) for name in "ab"), candidates=1)
    assert steps[:3] == [("enter", "tell"), ("recorded", "tell"), ("enter", "tuner")]


def test_venues_are_ranked_apart_and_a_candidate_counts_once(evolve, capsys):
    run = evolve(Scripted("a"), Scripted("b", OTHER_GPU, lambda block: 1e4 / block))
    assert {front.venue: block(front.best.candidate) for front in run.fronts} == {GPU: 2048, OTHER_GPU: 256}
    assert (run.new_candidates, run.verdicts) == (3, {"correct": 8})
    print_summary(run, "silu", None, "run")
    printed = capsys.readouterr()
    for front in run.fronts:
        assert f"leader {front.best.id} by tuner on {front.venue.device}" in printed.err
        assert next(line for line in printed.out.splitlines() if front.best.id in line).endswith(front.venue.device)


def test_a_venue_takes_up_a_winner_that_another_finds_later(evolve):
    def speed(block):
        return 1 + (block != 512)

    run = evolve(Scripted("a", GPU, speed), Scripted("b", OTHER_GPU, speed), candidates=1)
    assert run.new_candidates == 1
    assert [front.best.candidate.agent for front in run.fronts] == ["tuner", "tuner"]


def test_a_new_device_starts_from_the_winner_of_an_earlier_run_elsewhere(evolve):
    earlier, new = evolve(Scripted("a")), Scripted("b", OTHER_GPU, lambda block: 1e4 / block)
    run = evolve(new, candidates=0)
    assert [id for id, _ in new.entered[:2]] == [earlier.seed.id, earlier.best.id]
    assert (run.new_candidates, run.verdicts, block(run.best.candidate)) == (0, {"correct": 4}, 256)


def test_each_venue_starts_from_a_seed_that_it_can_take(evolve, monkeypatch):
    evolve.seed.write_text("# needs: wgmma\n" + KERNEL)
    monkeypatch.setattr("warpsmith.seeds.understudies", lambda _: [KERNEL])
    run = evolve(Scripted("a"), Scripted("b", OTHER_GPU), candidates=0)
    assert {front.venue: front.seed.candidate.source == KERNEL for front in run.fronts} == {GPU: False, OTHER_GPU: True}


def test_the_search_does_not_wait_for_further_gpus_but_its_end_waits_for_further_venues(evolve):
    found, over = threading.Event(), threading.Event()
    first = Scripted("a", script=lambda step, one: found.set() if step == "recorded" and block(one) == 2048 else None)
    late = Scripted("b", OTHER_GPU, script=lambda step, _: None if found.wait(30) else 1 / 0)
    never = Scripted("c", script=lambda *_: over.wait(60) and None)
    never.awaited = False
    run = evolve(first, late, never, patient=False)
    over.set()
    assert [(front.devices, block(front.best.candidate)) for front in run.fronts] == [(["a"], 2048), (["b"], 2048)]


@pytest.mark.parametrize("step", ["start", "enter", "recorded"])
def test_a_gpu_that_fails_is_left_out_and_gives_no_verdict(evolve, step):
    posts = Scripted("GPU 0", script=failing(step)), Scripted("GPU 1")
    assert evolve(*posts).verdicts == {"correct": 4}
    assert evolve.warnings == ["the run goes on without GPU 0: it fell off the bus"]
    assert len(posts[1].entered) == (3 if step == "recorded" else 4)


def test_the_candidates_of_a_lost_venue_wait_for_the_next_run(evolve):
    with pytest.raises(HostError, match=r"no device is left; the last was .: it fell off the bus"):
        evolve(*(Scripted(name, script=failing("enter", but_for_the_seed=True)) for name in "ab"))
    with Archive(warpsmith.api.Settings().archive) as archive:
        shelf = archive.shelf(archive.contests()[0])
        waiting, verdicts = len(shelf.backlog()), shelf.verdicts()
    assert (verdicts, bool(waiting)) == ({"correct": 1}, True)
    assert evolve(Scripted("a"), candidates=0).verdicts == {"correct": waiting}


def test_a_candidate_that_brings_down_machines_takes_only_two(evolve):
    def script(step, candidate):
        if step == "enter" and block(candidate) == 256:
            raise HostError("it hangs")

    assert evolve(*(Scripted(name, script=script) for name in "abcd")).verdicts == {"correct": 3}
    assert len(evolve.warnings) == 2


def test_a_faulty_problem_is_one_error_however_many_gpus_find_it(evolve):
    with pytest.raises(InputError, match=r"^no CASES$"):
        evolve(*(Scripted(name, script=failing("start", InputError("no CASES"))) for name in "ab"))
    assert evolve.warnings == []


def test_a_seed_need_not_pass_everywhere_but_somewhere(evolve):
    def refuse(step, _):
        return Result(verdict=Verdict.COMPILE_ERROR, reason="no wgmma")

    with pytest.raises(SeedRejected, match="no wgmma"):
        evolve(Scripted("a", OTHER_GPU, script=refuse))
    assert evolve(Scripted("a", OTHER_GPU, script=refuse), Scripted("b")).venue == GPU
    assert evolve.warnings == ["the run goes on without NVIDIA A100: the seed is rejected as compile_error: no wgmma"]


def test_a_machine_with_no_gpu_compiles_for_those_with_its_tool_chain(evolve):
    alien = NO_GPU.model_copy(update={"toolchain": "triton 2"})
    helper, idler, gpu = Scripted("helper", NO_GPU), Scripted("idler", alien), Scripted("gpu")
    compiled = threading.Event()
    helper.script = lambda step, _: compiled.set() if step == "compile" else None
    gpu.script = lambda step, one: compiled.wait(30) and None if step == "enter" and one.agent != "seed" else None
    run = evolve(helper, idler, gpu, at_once=True)
    assert ([front.venue for front in run.fronts], run.verdicts) == ([GPU], {"correct": 4})
    assert "binaries for NVIDIA H100" in dict(gpu.entered).values()
    assert helper.entered == idler.entered == []
    assert evolve.warnings == ["idler has nothing to do, as no GPU's machine has its tool chain: triton 2"]
