import json
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import warpsmith
from warpsmith import seeds
from warpsmith.cli.creating import print_report
from warpsmith.errors import InputError
from warpsmith.importer.scores import Outcome, Report, summarise
from warpsmith.importer.suite import Room, draw, problem_files
from warpsmith.records import Ratio

MODEL = "size = 1 << 20\nModel = lambda x: {}\ndef get_inputs():\n    return [torch.rand(size)]\n"


def test_a_sample_is_seeded_and_grows_by_adding(write, tmp_path):
    for number in range(1, 13):
        write(MODEL.format("x"), f"{number}_op.py")
    write("get_inputs = 1", "helper.py")
    write(MODEL.format("(x"), "12_op.py")
    (tmp_path / "notes.py").write_bytes(b"\xff")
    paths = problem_files(tmp_path)
    assert [path.name for path in paths] == [f"{number}_op.py" for number in range(1, 13)]
    assert [path.stem for path in draw(paths, 3, seed=0)] == ["4_op", "6_op", "8_op"]
    assert set(draw(paths, 3, seed=1)) < set(draw(paths, 5, seed=1))
    with pytest.raises(InputError, match="a sample of 13 from 12"):
        draw(paths, 13, seed=0)


def test_failures_count_against_fast_p_and_not_in_the_mean():
    outcomes = [Outcome(name="failed")] + [
        Outcome(name="", correct=True, speedups={"eager": Ratio(value=value, error=0.01)})
        for value in (0.25, 1.01, 4 / 1.01)
    ]
    [(name, summary)] = summarise(outcomes).items()
    assert (name, summary.measured, summary.surely_faster) == ("eager", 3, 0.25)
    assert [summary.fast[p] for p in (0.0, 1.0, 2.0)] == [0.75, 0.5, 0.25]
    assert summary.geometric_mean == pytest.approx(1.0)


def test_a_suite_outlives_a_failure_and_resumes(write, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    write(MODEL.format("x.no_such_method()"), "level/1_broken.py")
    write(MODEL.format("x.sigmoid() * x"), "level/2_swish.py")
    how = {"archive": tmp_path / "a.db", "candidates": 1, "agents": ["tuner"], "precision": "fp16"}
    report = warpsmith.suite(tmp_path / "level", **how)
    assert [(outcome.name, outcome.correct) for outcome in report.outcomes] == [("1_broken", False), ("2_swish", True)]
    assert "no_such_method" in report.outcomes[0].cause
    assert report.baselines == {}
    assert "torch.float16" in (tmp_path / "a.db.suite/2_swish/seed.py").read_text()
    assert warpsmith.suite(tmp_path / "level", **how) == report
    assert len(warpsmith.leaderboard("2_swish", archive=how["archive"])) == 2

    warpsmith.export(report.outcomes[1].candidate, tmp_path / "out.py", model_new=True, archive=how["archive"])
    assert "class ModelNew(torch.nn.Module):" in (tmp_path / "out.py").read_text()


def test_a_suite_takes_native_problems_with_all_their_kernels(quick_start, tmp_path):
    shutil.copytree(seeds.FOLDER / "rmsnorm", folder := tmp_path / "mine/norm")
    (folder / "other.py").write_text((folder / "plain.py").read_text() + "UNUSED = 1\n")
    (folder / "notes.py").write_text("NO_KERNEL = 1\n")
    shutil.copytree(folder, tmp_path / "mine/torn")
    (tmp_path / "mine/torn/other.py").write_text("def run(:\n")
    with pytest.raises(InputError, match="--precision converts model files"):
        warpsmith.suite(tmp_path / "mine", precision="fp16")
    outcome, torn = warpsmith.suite(tmp_path / "mine", candidates=0).outcomes
    assert "other.py, line 1: syntax error" in torn.cause
    assert (outcome.name, outcome.correct) == ("norm", True)
    assert [(row["agent"], row["verdict"]) for row in warpsmith.leaderboard()] == [("seed", "correct")] * 2


def test_an_early_interruption_prints_no_empty_table(capsys):
    print_report(Report(outcomes=[], baselines={}, interrupted=True))
    assert capsys.readouterr().out == "Interrupted before any problem was finished. Running it again continues.\n"


def test_problems_wait_for_room_and_an_oversized_one_runs_alone():
    room, inside, seen = Room(), [], []

    def visit(share):
        with room.taken(share):
            inside.append(share)
            time.sleep(0.01)
            seen.append(list(inside))
            inside.remove(share)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(visit, [0.4, 0.4, 1.5, 0.4, 0.1, 0.7]))
    assert len(seen) == 6
    assert all(sum(shares) <= 1 or shares == [1.5] for shares in seen)


def command(*words):
    return subprocess.run([sys.executable, "-m", "warpsmith", *map(str, words)], capture_output=True, text=True)


def test_new_overwrites_only_when_asked(tmp_path):
    words = ["new", tmp_path / "spmv", "--expr", "y(i) = A(i,j) * x(j)", "--format", "A=csr", "--json"]
    seed = tmp_path / "spmv/seed.py"
    assert json.loads(command(*words).stdout)["seed"] == str(seed)
    seed.write_text("mine")
    refused = command(*words)
    assert (refused.returncode, seed.read_text()) == (2, "mine")
    assert "exists; pass --force" in refused.stderr
    assert command(*words, "--force").returncode == 0
    assert "def run(" in seed.read_text()


@pytest.mark.parametrize(
    ("how", "cause"),
    [
        ({}, "either a model"),
        ({"model": "a.py", "expr": "a = b"}, "either a model"),
        ({"model": "absent.py"}, "cannot read absent.py"),
        ({"model": "a.py", "formats": {"A": "csr"}}, "go with an expression"),
        ({"expr": "a = b", "target": "h100"}, "unknown target 'h100'"),
        ({"expr": "a = b", "precision": "int4"}, "unknown precision 'int4'"),
    ],
)
def test_new_names_bad_usage_and_writes_nothing(tmp_path, how, cause):
    with pytest.raises(InputError, match=cause):
        warpsmith.new(tmp_path / "out", **how)
    assert not (tmp_path / "out").exists()
