import json
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest

import warpsmith
from warpsmith import cli, seeds
from warpsmith.cli.creating import print_report
from warpsmith.errors import HostError, InputError
from warpsmith.importer.finding import draw, problem_files
from warpsmith.importer.scores import Outcome, Report, summarise
from warpsmith.importer.suite import Room, Suite
from warpsmith.importer.workfolder import WorkFolder, digest_of
from warpsmith.problems.files import data_files, read_problem
from warpsmith.records import Ratio

MODEL = "size = 1 << 20\nModel = lambda x: {}\ndef get_inputs():\n    return [torch.rand(size)]\n"


def test_a_sample_is_seeded_and_grows_by_adding(write, tmp_path):
    for number in range(1, 13):
        write(MODEL.format("x"), f"{number}_op.py")
    write("get_inputs = 1", "helper.py")
    write(MODEL.format("(x"), "12_op.py")
    (tmp_path / "notes.py").write_bytes(b"\xff")
    write(MODEL.format("x"), ".ipynb_checkpoints/1_op.py")
    paths = problem_files(tmp_path, pytest.fail)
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
    np.save(tmp_path / "level/gain.npy", 1.5)
    gain = "import numpy, pathlib\nGAIN = float(numpy.load(pathlib.Path(__file__).with_name('gain.npy')))\n"
    write(gain + MODEL.format("(GAIN * x).sigmoid() * x"), "level/2_swish.py")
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
    (folder / "notes.py").write_text("no kernel (\n")
    (folder / "seed.py").write_text("def run(*_):\n    raise ValueError\n")
    shutil.copytree(folder, tmp_path / "mine/torn")
    (tmp_path / "mine/torn/other.py").write_text("def run(:\n")
    with pytest.raises(InputError, match="--precision converts model files"):
        warpsmith.suite(tmp_path / "mine", precision="fp16")
    outcome, torn = warpsmith.suite(tmp_path / "mine", candidates=0).outcomes
    assert "other.py, line 1: syntax error" in torn.cause
    assert (outcome.name, outcome.correct) == ("norm", True)
    assert [(row["agent"], row["verdict"]) for row in warpsmith.leaderboard()] == [("seed", "correct")] * 2


def test_a_problem_without_a_kernel_is_named(write, tmp_path):
    for name, kernel in {"good": "def run(x): ...", "misspelt": "def rum(x): ..."}.items():
        write("", f"{name}/problem.py")
        write(kernel, f"{name}/seed.py")
    said = []
    assert problem_files(tmp_path, said.append) == [tmp_path / "good/problem.py"]
    assert said == [f"{tmp_path}/misspelt/problem.py is left out, as no file beside it defines `run`"]


def test_a_work_folder_displaces_neither_a_namesake_nor_the_users_files(write, tmp_path):
    def claimed(source, taken=()):
        return WorkFolder.claim(tmp_path / "work", "act", source, taken).path.name

    write("mine = 1", "work/act/seed.py")
    one, other = write("one = 1", "x/act.py"), write("other = 1", "y/act.py")
    assert [claimed(one), claimed(other), claimed(one, ["act-2"])] == ["act-2", "act-3", "act-4"]
    other.write_text("edited = 1")
    assert [claimed(other), claimed(one.rename(tmp_path / "moved.py"))] == ["act-3", "act-2"]


def test_a_job_changes_with_all_that_the_problem_reads(write, tmp_path):
    problem = write("from cfg.v import SCALE\nW = HERE / 'data' / 'w.npy', f'{HERE}/b.pt', 'keys.json'", "problem.py")
    names = ["cfg/v.py", "data/w.npy", "b.pt", "seed.py", "keys.json", "other/w.npy"]
    paths, digests = [write("run = 1", name) for name in names], [digest_of(problem)]
    (tmp_path / "data/data").symlink_to(tmp_path / "data")
    assert data_files(problem) == {*paths[1:3]}
    for path in paths:
        path.write_text("run = 2")
        digests.append(digest_of(problem))
    assert [digests.index(one) for one in digests] == [0, 1, 2, 3, 4, 4, 4]


def test_data_counts_toward_a_problems_version(write):
    problem, data = write("W = 'data/data/w.npy'", "problem.py"), write("", "data/data/w.npy")
    before = read_problem(problem).digest
    data.write_bytes(data.read_bytes()[::-1])
    assert read_problem(problem).digest != before


def test_only_the_problems_own_outcomes_are_kept(quick_start, write):
    write(MODEL.format("x"), "level/1.py")
    for how, cause in [({"target": "sm_9000"}, "unknown target"), ({"model": ["m"]}, "needs OPENAI_API_KEY")]:
        with pytest.raises(InputError, match=cause):
            warpsmith.suite("level", **how)
    gone = Outcome(name="1", correct=True, candidate="0123456789ab")  # as if its archive had been deleted
    with (
        mock.patch.object(Suite, "_evolve", side_effect=[HostError("no node"), None, InputError("broken")]),
        mock.patch("warpsmith.importer.suite.outcome_of", return_value=gone),
    ):
        assert cli.program.main(["suite", "level"], standalone_mode=False) == 2
        assert [warpsmith.suite("level").outcomes[0].cause for _ in range(3)] == ["", "broken", "broken"]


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
