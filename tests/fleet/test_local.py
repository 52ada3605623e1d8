"""Real evaluators, several to a machine."""

import threading

import pytest
from samples import KERNEL, PROBLEM, candidate, open_shelf, write_problem

import warpsmith
from warpsmith import targets
from warpsmith.evaluators.evaluator import Evaluator
from warpsmith.evaluators.messages import Gpu
from warpsmith.fleet.posts import FirstPost, LocalPost, local_posts
from warpsmith.problems.files import read_problem
from warpsmith.search.progress import Listener
from warpsmith.search.run import Run
from warpsmith.search.session import Session
from warpsmith.settings import Settings


@pytest.fixture
def listed_gpus(quick_start, monkeypatch):
    """The host lists GPUs that its workers then do not find, so each one's evaluator falls back on the CPU."""
    find_device, names = Evaluator.find_device, ["sm_90", "sm_80", "sm_90"]
    gpus = [Gpu(target=targets.find(name), uuid=str(n), peak_bytes_per_second=1) for n, name in enumerate(names)]

    def listing(evaluator):
        find_device(evaluator)
        evaluator.host = evaluator.host.model_copy(update={"gpus": gpus})

    monkeypatch.setattr(Evaluator, "find_device", listing)


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        (None, [("GPU-0", True), ("GPU-1", True), ("GPU-2", False)]),
        ("sm_80", [("GPU-1", True)]),
        ("gfx942", [(None, True)]),
    ],
)
def test_each_gpu_of_the_target_gets_a_post(listed_gpus, home, target, expected):
    with Evaluator(write_problem(home).with_name("problem.py"), Settings(target=target), print) as first:
        posts = local_posts(first)
    bound = [post.evaluator.nursery.environment.get("CUDA_VISIBLE_DEVICES") for post in posts]
    assert list(zip(bound, (post.awaited for post in posts), strict=True)) == expected
    assert all(post.evaluator._cpu_slots is first._cpu_slots for post in posts)


@pytest.fixture
def served(monkeypatch):
    """The posts that got a candidate other than the seed. The first holds on to its own until a second has one."""
    enter, both, served = LocalPost.enter, threading.Event(), set()

    def entering(post, one, *how):
        if one.agent != "seed":
            served.add(post.name)
            both.set() if len(served) == 2 else both.wait(60)
        return enter(post, one, *how)

    monkeypatch.setattr(LocalPost, "enter", entering)
    monkeypatch.setattr("warpsmith.fleet.crews.Crew.lanes", property(lambda crew: len(crew.posts)))
    return served


def test_several_evaluators_share_a_run(listed_gpus, home, served):
    run = warpsmith.evolve(write_problem(home / "silu"), target="sm_90", candidates=2, agents=["tuner"])
    assert (run.verdicts, served) == ({"correct": 3}, {"GPU 0", "GPU 2"})


def test_a_full_gpu_is_refused(evaluators, monkeypatch):
    evaluator = evaluators(PROBLEM)
    monkeypatch.setattr(evaluator, "find_device", lambda: None)
    monkeypatch.setattr(evaluator, "gpu", Gpu(target=targets.find("sm_90"), uuid="0", peak_bytes_per_second=1))
    monkeypatch.setattr(evaluator.examiner, "ask", lambda *_: 1 << 30)
    with pytest.raises(warpsmith.HostError, match=r"the GPU is full: 1\.0 of"):
        LocalPost(evaluator, "GPU 0", has_gpu=True).start()


def test_what_another_machine_compiles_is_as_good(nurseries, tmp_path, device):
    archive, shelf = open_shelf(tmp_path)
    problem = tmp_path / "silu/problem.py"
    with (
        archive,
        Evaluator(problem, Settings(), print, nurseries(device)) as client,
        Evaluator(problem, Settings(target="gfx942"), print, nurseries("cpu")) as helper,
    ):
        post, compiler = LocalPost(client, "", has_gpu=True), LocalPost(helper, "", has_gpu=False)
        facts = post.start()
        post.open(shelf)
        assert compiler.compile(KERNEL.replace("tl.sigmoid", "tl.nothing"), facts) is None
        borrowed = post.enter(candidate(KERNEL), True, compiler.compile(KERNEL, facts))
        assert (borrowed.verdict, borrowed.standing) == ("correct", "confirmed" if client.gpu else "unmeasured")
        assert post.enter(candidate(KERNEL + "# the same\n"), True, None).twin == candidate(KERNEL).id


@pytest.mark.gpu
def test_two_contests_on_one_gpu(nurseries, tmp_path, monkeypatch, served):
    def twice(first):
        first.find_device()
        return [FirstPost(first, "a", has_gpu=True), LocalPost(first.sibling(first.gpu.uuid), "b", has_gpu=True)]

    monkeypatch.setattr("warpsmith.search.run.local_posts", twice)
    problem = read_problem(write_problem(tmp_path / "silu").parent)
    settings = Settings(archive=tmp_path / "two.db", candidates=3, agents=["tuner"])
    tiny_blocks = KERNEL.replace("512  # tune: 256, 512,", "32  # tune: 32, 512,")
    with Session(problem, settings, Listener(), nurseries("gpu")) as session:
        run = Run(session).evolve(tiny_blocks)
    assert (run.verdicts, served, len(run.fronts)) == ({"correct": 4}, {"a", "b"}, 1)
    assert (run.best.candidate.agent, run.best.result.standing) == ("tuner", "confirmed")
    assert run.best.result.speedup.value > 1.5 * run.seed.result.speedup.value
