import json
import os
import resource
import runpy
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import torch
from samples import KERNEL, NO_GPU, PROBLEM, candidate, command, open_shelf, timed, write_problem

from warpsmith import cli
from warpsmith.records import Result, Verdict
from warpsmith.simulator import intercept

KNOWN = sorted(path for path in Path(__file__).parents[3].glob("shared/verdicts/*/*.py") if path.stem != "problem")


@pytest.fixture
def run(quick_start, monkeypatch, capsys):
    def warpsmith(*words):
        monkeypatch.setattr(sys, "argv", ["warpsmith", *map(str, words)])
        with pytest.raises(SystemExit) as ended:
            cli.main()
        return ended.value.code or 0, *capsys.readouterr()

    return warpsmith


@pytest.mark.parametrize(
    ("file", "text", "cause"),
    [
        ("seed.py", "def run(:", "line 1: syntax error"),
        ("seed.py", "x = 1", "no function `run`"),
        ("seed.py", "#" * 2**21, "limit of 1 MiB"),
        ("seed.py", KERNEL.replace("256,", "small,"), "knob BLOCK"),
        ("problem.py", PROBLEM.replace("silu(x)", "silo(x)"), "line 6: the reference raised AttributeError"),
        ("problem.py", PROBLEM.replace("rand(size)", "rand(sise)"), "make_inputs(size=1500) raised NameError"),
        ("problem.py", PROBLEM.replace("CASES", "CAKES"), "defines no `CASES`"),
        ("problem.py", PROBLEM.replace("silu(x)", "dropout(x)"), "random numbers"),
        ("problem.py", PROBLEM + "FIXED = ['y']", "argument `y`"),
        ("problem.py", PROBLEM + "MAY_HOLD_NANS = ['x']", "did you mean `MAY_HOLD_NAN`"),
        ("problem.py", PROBLEM + "allow_tf32 = True", "did you mean `ALLOW_TF32`"),
        ("problem.py", PROBLEM + "DOMAIN = {'x': (1, 0)}", "lower end first"),
        ("problem.py", PROBLEM + "TOLERANCE = {'atol': float('inf')}", "finite"),
        ("seed.py", "x = " + "1 + " * 600 + "1\n" + KERNEL, "line 1: this nests deeper than the limit"),
        ("warpsmith.toml", "minuts = 3", "did you mean `minutes`"),
        ("warpsmith.toml", "minutes = -3", "greater than 0"),
        ("warpsmith.toml", "target = 'sm_9'", "unknown target"),
        ("warpsmith.db", "my notes, " * 99, "not a Warpsmith archive"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_input_gets_one_line_and_harms_nothing(run, home, file, text, cause):
    write_problem(home)
    (home / file).write_text(text)
    before = {path: path.read_bytes() for path in home.iterdir()}
    status, _, errors = run("evolve", "seed.py")
    assert status == 2
    assert cause in errors.splitlines()[-1]
    assert {path: path.read_bytes() for path in home.iterdir()} == before


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("evolve sofmax", "did you mean softmax"),
        ("check softmax --problem sofmax", "did you mean softmax"),
        ("evolve softmax --problem nowhere.py", "No such file"),
        ("evolve softmax --candidates many", "`candidates`"),
        ("evolve softmax --archive no/folder.db", "no such folder"),
        ("check softmax --memory-gib 1e30", "`memory_gib`"),
        ("leaderboard --top 99999999999999999999999", "range"),
        ("check", "Missing argument"),
        ("leaderboard --archive warpsmith.db", "no archive"),
        ("leaderboard --no-shipped", "no archive"),
        ("leaderboard --by-device --top 3", "no --top"),
    ],
)
def test_bad_usage(run, words, cause):
    status, output, errors = run(*words.split(), "--json")
    assert (status, len(errors.splitlines())) == (2, 1)
    assert cause in json.loads(output)["error"]


def test_a_folder_named_in_another_encoding(run, home):
    status, _, errors = run("check", write_problem(home / os.fsdecode(b"caf\xe9")))
    assert (status, "is not UTF-8; rename it" in errors) == (2, True)


def test_check(run, home):
    seed = write_problem(home / "a folder")
    seed.write_bytes(b"\xef\xbb\xbf" + ("# é\n" + KERNEL.replace("def run", "def silu")).replace("\n", "\r\n").encode())
    status, output, _ = run("check", seed, "--entry", "silu", "--json")
    answer = json.loads(output)
    assert (status, answer["verdict"], answer["time_us"]) == (0, "correct", None)
    assert answer["resources"][0]["registers"] > 0
    seed.write_text(KERNEL.replace("sigmoid(x)", "sigmoid(-x)"))
    status, output, _ = run("check", seed)
    assert (status, output[:6]) == (1, "wrong:")
    assert run("evolve", seed)[0] == 1


def test_evolve_says_how_to_finish(run, home):
    status, output, _ = run("evolve", write_problem(home / "silu"), "--candidates", 1)
    assert status == 0
    assert "unmeasured" in output
    assert "warpsmith evolve" in output
    assert " us" not in output


def test_export(run, home):
    _, laptop = open_shelf(home, NO_GPU)
    laptop.record(seed := candidate(), Result(verdict=Verdict.CORRECT))
    laptop.record(wrong := candidate(KERNEL + "x = 1\n"), Result(verdict=Verdict.WRONG))
    assert "by its id" in run("export", "silu", "-o", "out.py")[2]
    assert "rejected" in run("export", wrong.id, "-o", "out.py")[2]
    assert "no run of silu for sm_80" in run("export", seed.id, "-o", "out.py", "--target", "sm_80")[2]
    for name, fault in (("a-b.py", "cannot name"), ("silu.txt", "cannot name"), ("random.py", "clashes"), ("b.py", "")):
        status, _, warning = run("export", seed.id, "-o", name, "--bare")
        assert (status, fault in warning, "fast_silu.py" in warning) == (0, True, bool(fault))
    for form in ([], ["--format", "markdown"]):
        assert "No candidate has been timed" in run("leaderboard", "--by-device", *form)[1]
    assert run("export", seed.id, "-o", "out.py")[0] == 0
    assert "# Unmeasured" in (home / "out.py").read_text()

    best = candidate(KERNEL.replace("= 512", "= 256"), seed, "x\nraise SystemExit")
    open_shelf(home)[1].record(best, timed(2.0), crowned=True)
    assert "--force" in run("export", "silu", "-o", "out.py")[2]
    assert "is the archive" in run("export", "silu", "-o", "warpsmith.db", "--force")[2]
    assert run("export", "silu", "-o", "out.py", "--force")[0] == 0
    assert "50.0 us, 2.000x" in (home / "out.py").read_text()
    module, x = runpy.run_path("out.py"), torch.randn(700)
    torch.testing.assert_close(module["run"](x), torch.nn.functional.silu(x))
    with intercept():
        torch.testing.assert_close(module[f"run_{best.id[:6]}"](x), torch.nn.functional.silu(x))
    assert module["BLOCK"] == 256


def test_leaderboard_and_show(run, home):
    _, shelf = open_shelf(home)
    shelf.record(seed := candidate(), timed(2.0), crowned=True)
    shelf.record(
        child := candidate(KERNEL + "# \x1b[2J\n", seed, "llm:m", "\x1b]0;title\x07\n\x9b"),
        timed(1.999, spill_bytes=512),
    )
    assert run("leaderboard")[1].count("=1") == 2
    assert "did you mean silu" in run("leaderboard", "sliu")[2]
    shown = run("show", child.id[:5])[1]
    assert "Bottleneck: register spills" in shown
    assert r"\x1b]0;title\x07\n\x9b" in shown
    assert run("show", child.id, "--json")[1].isascii()
    assert "\x1b" not in shown
    assert json.loads(run("show", child.id, "--json")[1])["source"] == child.source


def test_doctor(run):
    status, output, _ = run("doctor", "--json")
    findings = {finding["detail"]: finding["status"] for finding in json.loads(output)}
    assert (status, findings["a candidate cannot open a network socket"]) == (0, "ok")


def test_quick_commands_import_nothing_slow(home):
    open_shelf(home)
    for words in (["--help"], ["seeds"], ["leaderboard"]):
        imported = command(*words, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr.split()
        assert "warpsmith.cli" in imported
        assert not {"torch", "triton", "openai", "langgraph", "optuna", "numpy"} & set(imported)


def test_output_that_cannot_be_written_is_no_rejection(home):
    words = [sys.executable, "-m", "warpsmith", "seeds"]
    with open("/dev/full", "w") as full:  # noqa: PTH123
        done = subprocess.run(words, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (2, "warpsmith: [Errno 28] No space left on device\n")
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_a_failed_write_leaves_the_old_files(home):
    def new(expr, **how):
        return command("new", "made", "--expr", expr, "--format", "A=csr", "--force", **how)

    new("y(i) = A(i,j) * x(j)")
    before = {path: path.read_bytes() for path in (home / "made").iterdir()}
    done = new("Y(i,k) = A(i,j) * X(j,k)", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000)))
    assert (done.returncode, "cannot write made/problem.py" in done.stderr) == (2, True)
    assert {path: path.read_bytes() for path in (home / "made").iterdir()} == before != {}


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT, signal.SIGHUP])
def test_a_killed_run_loses_nothing_and_leaves_nothing(run, home, how):
    seed = write_problem(home / "silu")
    seed.write_text(KERNEL + f"SPARE = 0  # tune: {', '.join(map(str, range(99)))}\n")
    (scratch := home / "scratch").mkdir()

    def ids():
        status, output, _ = run("leaderboard", "--no-shipped", "--json")
        return set() if status else {row["id"] for row in json.loads(output)}

    words = [sys.executable, "-m", "warpsmith", "evolve", seed, "--minutes", "5"]
    with subprocess.Popen(words, stderr=subprocess.PIPE, env=os.environ | {"TMPDIR": str(scratch)}) as process:
        while len(before := ids()) < 3:
            assert process.poll() is None
            time.sleep(0.2)
        descendants = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(how)
        assert b"Traceback" not in process.communicate()[1]
    assert process.returncode == (-how if how == signal.SIGKILL else 130)
    _, alive = psutil.wait_procs(descendants, timeout=10)
    assert [left for left in alive if left.status() != psutil.STATUS_ZOMBIE] == []
    assert not list(scratch.iterdir())
    assert before <= (after := ids())
    assert run("evolve", seed, "--candidates", 1)[0] == 0
    assert after < ids()


@pytest.mark.parametrize("kernel", KNOWN, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_kernel_gets_the_verdict_that_its_first_line_expects(run, kernel):
    expected = kernel.read_text().splitlines()[0].removeprefix("# expect:").split()
    status, output, _ = run("check", kernel, "--json", "--timeout", 2 if expected == ["timeout"] else 20)
    assert json.loads(output)["verdict"] in expected
    assert status == (expected != ["correct"])


def test_a_fault_in_a_rows_later_blocks_shows_without_checks(run, home):
    seed = write_problem(home / "silu")
    seed.with_name("problem.py").write_text(
        "import torch\nCASES = [{'rows': 4096, 'cols': 14336}]\n"
        "def make_inputs(rows, cols): return (torch.randn(rows, cols),)\n"
        "def reference(x): return -x\n"
    )
    seed.write_text(
        "import torch, triton, triton.language as tl\n"
        "@triton.jit\n"
        "def kernel(x, out, cols):\n"
        "    col = tl.program_id(1) + tl.arange(0, 1024)\n"
        "    at = tl.program_id(0) * cols + col\n"
        "    tl.store(out + at, -tl.load(x + at, mask=col < cols), mask=col < cols)\n"
        "def run(x):\n"
        "    kernel[(len(x), triton.cdiv(x.shape[1], 1024))](x, out := torch.empty_like(x), x.shape[1])\n"
        "    return out\n"
    )
    status, output, _ = run("check", seed)
    assert (status, output[:6]) == (1, "wrong:")
    assert "cols=4104" in output


def test_export_says_when_a_candidate_predates_the_problem(run, home):
    _, shelf = open_shelf(home, NO_GPU)
    shelf.record(seed := candidate(), Result(verdict=Verdict.CORRECT))
    assert "another version" not in run("export", seed.id, "-o", "one.py", "--bare")[2]
    with (home / "silu/problem.py").open("a") as problem:
        problem.write("ALLOW_TF32 = True\n")
    assert "another version" in run("export", seed.id, "-o", "two.py", "--bare")[2]
