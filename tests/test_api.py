import os
import signal
from pathlib import Path

import numpy
import pytest
from samples import PROBLEM, write_problem

import warpsmith
from warpsmith import seeds
from warpsmith.api import Logged


def test_every_public_name_loads_and_is_listed():
    assert dir(warpsmith) == sorted(warpsmith.__all__)
    assert [getattr(warpsmith, name).__name__ for name in warpsmith.__all__] == warpsmith.__all__


def test_warnings_are_logged_where_no_listener_is_given(caplog):
    Logged().warn("100% \x1b[2J")
    assert caplog.record_tuples == [("warpsmith", 30, r"100% \x1b[2J")]


@pytest.mark.parametrize(
    ("call", "says"),
    [
        (lambda: warpsmith.tell(Path("reply.md")), "for `reply`: .* string"),
        (lambda: warpsmith.ask("softmax", role="tune"), "'tune' for `role`: .*edit"),
        (lambda: warpsmith.leaderboard(top=-1), "-1 for `top`"),
        (lambda: warpsmith.evolve("softmax", listener=print), "for `listener`: .* instance of Listener"),
        (lambda: warpsmith.show({"id": "abc"}), "for `id`"),
        (lambda: warpsmith.check(print, "softmax"), "for `kernel`: it should be a path"),
        (lambda: warpsmith.new("made", expr="y(i) = x(i)", formats="csr"), "for `formats`"),
    ],
)
def test_a_wrong_argument_is_named_before_anything_is_written(home, call, says):
    with pytest.raises(warpsmith.InputError, match=says):
        call()
    assert not (home / "warpsmith.db").exists()


def test_paths_may_start_at_home_and_sizes_come_from_numpy(home, monkeypatch):
    monkeypatch.setenv("HOME", str(home))
    problem, _ = warpsmith.new("~/made", expr="y(i,j) = x(i,j)", sizes={"i": numpy.int64(50), "j": 1e3})
    assert problem == home / "made/problem.py"
    assert '{"i_size": 50, "j_size": 1000}' in problem.read_text()


def test_an_interrupt_reaches_the_caller_with_the_work_so_far(quick_start, home):
    class Impatient(warpsmith.Listener):
        def update(self, progress):
            if progress.latest.id != progress.seed.id and not pressed:
                pressed.append(os.kill(os.getpid(), signal.SIGINT))

    pressed = []
    with pytest.raises(KeyboardInterrupt) as caught:
        warpsmith.evolve(write_problem(home / "silu"), minutes=5, listener=Impatient())
    assert caught.value.result.seed.id in [row["id"] for row in warpsmith.leaderboard()]


def test_a_problem_that_is_edited_while_it_loads_gets_no_verdict(quick_start, home):
    class Editor(warpsmith.Listener):
        def step(self, doing):
            seed.with_name("problem.py").write_text(PROBLEM.replace("1500", "1501"))

    seed = write_problem(home / "silu")
    with pytest.raises(warpsmith.HostError, match="has changed since this run began"):
        warpsmith.evolve(seed, candidates=0, listener=Editor())
    assert not (home / "warpsmith.db").exists()


def test_a_problems_folder_goes_before_the_bundled_seed_of_its_name(home, monkeypatch):
    (folder := home / "gemm").mkdir()
    assert seeds.locate("gemm") == seeds.FOLDER / "gemm/tlx.py"  # as with a folder of results
    assert seeds.locate_problem("gemm", Path()) == seeds.FOLDER / "gemm/problem.py"
    (folder / "problem.py").touch()
    with pytest.raises(warpsmith.InputError, match="no seed"):
        warpsmith.check("gemm")
    with pytest.raises(warpsmith.InputError, match="no archive"):
        warpsmith.export("gemm", "out.py")
    (folder / "seed.py").touch()
    assert (seeds.locate("gemm"), seeds.understudies("gemm")) == (Path("gemm/seed.py"), [])
    monkeypatch.chdir(seeds.FOLDER)
    assert seeds.locate("gemm") == seeds.FOLDER / "gemm/tlx.py"
