from pathlib import Path

import pytest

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
        (lambda: warpsmith.tell(Path("reply.md")), "reply must be text"),
        (lambda: warpsmith.ask("softmax", role="tune"), "no role 'tune'; there are .*edit"),
        (lambda: warpsmith.leaderboard(top=-1), "top must be a count"),
        (lambda: warpsmith.evolve("softmax", listener=print), "must be a warpsmith.Listener"),
    ],
)
def test_a_wrong_argument_is_named_before_anything_is_written(home, call, says):
    with pytest.raises(warpsmith.InputError, match=says):
        call()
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
