"""Runs the manual's examples from its own text. Only budgets, addresses and the reader's own files are supplied."""

import csv
import importlib
import itertools
import json
import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest
import torch
from endpoint import Endpoint, completion
from manual import PAGES, all_blocks, blocks, commands, enter, script, words_of
from peers.lines import LINES, Bench, Row

import warpsmith
from warpsmith import cli, seeds, targets
from warpsmith.settings import Settings
from warpsmith.simulator import intercept

NOT_RUN = {
    "clusters#a-ray-cluster": "it takes several machines; tests/fleet starts nodes on loopback",
    "importing#autotuners": "it is an excerpt of what the tuner writes",
}
MEASURING = KERNELBENCH, SEEDS, PEERS, WINNERS = (
    "warpsmith suite KernelBench",
    "warpsmith suite warpsmith/seeds",
    "python benchmarks/peers",
    "python benchmarks/winners.py",
)
FOLLOWED = set()


def follows(*places):
    """Declares whose blocks a test runs, so that a block without a test is noticed."""
    FOLLOWED.update(places)
    return lambda test: test


@pytest.fixture
def here(quick_start, home, monkeypatch):
    """A folder to work in without a GPU. Searches stop at their seeds, and what is imported from it is forgotten."""
    monkeypatch.setenv("WARPSMITH_CANDIDATES", "0")
    monkeypatch.syspath_prepend(home)
    yield home
    for path in home.rglob("*.py"):
        if getattr(sys.modules.get(path.stem), "__file__", None) == str(path):
            del sys.modules[path.stem]


@pytest.fixture
def on_gpu(folder, monkeypatch):
    monkeypatch.setenv("WARPSMITH_CANDIDATES", "2")
    return folder


@pytest.fixture
def model(monkeypatch):
    """Answers each prompt with another harmless edit of the attention seed."""
    seed, numbers = seeds.locate("attention").read_text(), itertools.count()

    def reply(_=None):
        return f"Hypothesis: none.\n```python\n{seed}\nEDIT = {next(numbers)}\n```"

    with Endpoint(lambda _: completion(reply())) as endpoint:
        endpoint.reply = reply
        yield endpoint


def consult(model, line, monkeypatch):
    """Enters a line that names models, for as many candidates."""
    named, asked = re.findall(r"--model (\w+)", line), len(model.requests)
    with monkeypatch.context() as patch:
        patch.setenv("OPENAI_API_KEY", "sk-the-readers")
        patch.setenv("OPENAI_BASE_URL", model.url)
        patch.setenv("WARPSMITH_CANDIDATES", str(len(named)))
        printed = enter(re.sub(r"http://\S+", model.url, line), "--agents", "", "--concurrency", "1")
    assert re.search(rf": {len(named)} new candidates? in [^(]*\(\d+ correct; \d+ tokens\)", printed)
    assert {request["model"] for request in model.requests[asked:]} <= set(named)  # the bandit picks among them


def advised_export(printed):
    """Without a GPU nothing has won, and `evolve` ends with the command that exports its seed."""
    return printed.splitlines()[-1]


def write_example():
    for name in ("problem", "kernel"):
        Path(f"{name}.py").write_text(*blocks(f"problems#the-{name}-file", "python"))


@follows("README", "problems#the-problem-file", "problems#the-kernel-file", "report", "report#csv-and-markdown")
def test_the_readme_and_its_reports(here, model, monkeypatch):
    """`.ci/run` installs, and enters the command that runs the tests."""
    first, _, *tour = commands("README")
    write_example()
    printed = {"evolve": enter(first.rpartition("&& .venv/bin/")[2])}
    for line in tour:
        if "--model" in line:
            consult(model, line, monkeypatch)
        else:
            name = line.split()[1]
            printed[name] = enter(advised_export(printed["evolve"]) if name == "export" else line)
    assert printed["check"].startswith("correct")
    assert re.search("(?s)gemm.*softmax", printed["leaderboard"])
    assert "def run(" in (here / "fast_gemm.py").read_text()

    for line in commands("report"):
        enter(line)
    assert ["gemm" in (here / page).read_text() for page in ("report.html", "softmax.html")] == [True, False]
    exec(*blocks("report", "python"), {"warpsmith": warpsmith})
    assert "gemm" not in (here / "report.html").read_text()

    as_csv, ranking, _ = map(enter, commands("report#csv-and-markdown"))
    assert {row["problem"] for row in csv.DictReader(as_csv.splitlines())} == {"softmax", "gemm", "attention"}
    assert f"| `{warpsmith.leaderboard('softmax')[0]['id']}` |" in ranking


@pytest.mark.gpu
def test_the_readme_exports_a_winner_by_its_problem(on_gpu):
    evolve, leaderboard, export = (enter(line) for line in commands("README") if re.search("gemm|leaderboard", line))
    assert "\nbest " in evolve
    assert "champion" in leaderboard
    assert "fast_gemm.py" in export


@follows("agents#models", "agents#ask-and-tell")
def test_models_and_people_as_agents(here, model, monkeypatch):
    for line in commands("agents#models"):
        consult(model, line, monkeypatch)
    (here / "reply.md").write_text(model.reply())
    _, told, _ = map(enter, commands("agents#ask-and-tell"))
    assert "def run(" in (here / "prompt.md").read_text()
    assert told.split()[1] in [row["id"] for row in warpsmith.leaderboard("attention")]


@follows("archive#shipped-winners")
def test_the_shipped_winners(here):
    grid, _ = map(enter, commands("archive#shipped-winners"))
    assert re.search(r"cumsum .*\dx", grid)
    x = torch.randn(3, 5)
    assert importlib.import_module("fast_cumsum").explain(x).startswith("the reference")


@follows("export")
def test_an_export_without_a_gpu(here):
    _, tested = map(enter, commands("export"))
    assert "right, by the reference" in tested
    x, gain = torch.randn(4, 64), torch.randn(64)
    exec(*blocks("export", "python"), names := {"x": x, "gain": gain})
    torch.testing.assert_close(names["y"], torch.nn.functional.rms_norm(x, (64,), gain, eps=1e-6))


@pytest.mark.gpu
def test_an_export_on_the_gpu(on_gpu):
    _, tested = map(enter, commands("export"))
    assert " us, eager " in tested
    [use] = blocks("export", "python")
    given = "x, gain = (torch.randn(shape, device='cuda').bfloat16() for shape in [(16384, 4096), (4096,)])"
    assert script("import torch", given, use) == use.rpartition("# ")[2]


@pytest.mark.gpu
@follows("export#compilers-graphs-and-gradients")
def test_a_kernel_with_a_workspace_in_a_graph(on_gpu):
    enter("warpsmith export linear -o fast_linear.py")
    given = """
import torch, warnings
from fast_linear import explain, run
warnings.filterwarnings("error", ".*before the CUDA graph")
x, weight = torch.randn(1, 4096, device="cuda").bfloat16(), torch.randn(6144, 4096, device="cuda").bfloat16() / 64
stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
torch.cuda.synchronize()
"""
    checks = """
x.normal_()
graph.replay()
torch.testing.assert_close(y, x @ weight.T, rtol=0.02, atol=0.02)
print(explain(x, weight))
"""
    assert script(given, *blocks("export#compilers-graphs-and-gradients", "python"), checks).startswith("the kernel")


WALK = "importing#from-a-function-to-an-operator"


@follows(WALK)
def test_from_a_function_to_an_operator(here):
    function, use = blocks(WALK, "python")
    (here / "model.py").write_text(function)
    *_, evolved = map(enter, commands(WALK)[:-1])
    enter(advised_export(evolved))
    exec(use, names := {})
    torch.testing.assert_close(names["y"], names["x"] * torch.nn.functional.silu(names["gate"]), rtol=0.02, atol=1e-3)


@pytest.mark.gpu
def test_from_a_function_to_an_operator_on_the_gpu(on_gpu):
    function, use = blocks(WALK, "python")
    (on_gpu / "model.py").write_text(function)
    for line in commands(WALK):
        enter(line)
    checks = """
from model import Model
close = {"rtol": 0.02, "atol": 1e-3}
assert y.is_cuda
torch.testing.assert_close(y, Model(x, gate), **close)
torch.testing.assert_close(torch.compile(run, fullgraph=True)(x, gate), y, **close)
leaves = [x.clone().requires_grad_(), gate.clone().requires_grad_()]
torch.testing.assert_close(*(torch.autograd.grad(f(*leaves).sum(), leaves) for f in (run, Model)), **close)
"""
    assert script(use, checks).startswith("the kernel for ")


def measurements(start):
    """The lines of the benchmarks' page go by their command, as they move about with its figures."""
    lines = (line for _, kind, text in all_blocks("benchmarks") if kind == "sh" for line in text.splitlines())
    return [line for line in lines if line.startswith(start)]


ONE_PROBLEM = "--sample", "1", "--archive", "warpsmith.db"


@follows("importing#a-pytorch-model")
@pytest.mark.parametrize("line", measurements(KERNELBENCH))
def test_the_example_model_as_a_kernelbench_suite(here, line):
    (here / "KernelBench").mkdir()
    (here / "KernelBench/1_Example.py").write_text(*blocks("importing#a-pytorch-model", "python"))
    assert "1 of 1 correct" in enter(line, *ONE_PROBLEM, "--candidates", "0")
    assert "def run(x, linear_weight, linear_bias)" in next(here.glob("*.suite/*/seed.py")).read_text()


@pytest.mark.gpu
@pytest.mark.parametrize("line", measurements(SEEDS))
def test_the_suite_of_bundled_seeds(on_gpu, line):
    assert "fast_1 " in enter(line, *ONE_PROBLEM, "--candidates", "1")


@pytest.mark.parametrize("line", measurements(PEERS))
def test_the_options_of_the_peers(home, line, monkeypatch):
    """The measuring is left out, as it takes many minutes and the peers themselves."""
    monkeypatch.setattr(Bench, "rows", lambda bench: [Row(bench.line)])
    monkeypatch.setattr("sys.argv", [*words_of(line)[1:], "--json", "rows.json"])
    monkeypatch.setattr("signal.signal", lambda *_: None)
    with pytest.raises(SystemExit) as ended:
        runpy.run_path(sys.argv[0], run_name="__main__")
    assert not ended.value.code
    named = [word for word in sys.argv if word in LINES]
    assert [row["line"] for row in json.loads((home / "rows.json").read_text())] == (named or [*LINES])


@pytest.mark.parametrize("line", measurements(WINNERS))
def test_the_table_of_winners(home, line):
    assert re.search(r"(?m)^\| `\w+` \|.* \d+\.\d{3} \[", enter(line))


@follows("planner#a-kernel-on-it")
def test_the_kernel_on_the_planner(here):
    (here / "kernel.py").write_text(*blocks("planner#a-kernel-on-it", "python"))
    (here / "problem.py").write_text(
        "import torch\nCASES = [{'shape': (3, 300, 20)}]\nCHECKS = [{'shape': (5, 36, 1)}]\n"
        "def make_inputs(shape): return (torch.randn(shape),)\ndef reference(x): return x.amax(1)\n"
    )
    assert warpsmith.check("kernel.py").verdict == "correct"


@pytest.mark.gpu
@follows("planner#untuned-against-tuned")
def test_untuned_against_tuned(on_gpu):
    *_, table = map(enter, commands("planner#untuned-against-tuned"))
    assert "| cumsum |" in table


@follows("python")
def test_the_python_example(here, capsys):
    exec(*blocks("python", "python"), {})
    assert "\ncorrect output 0" in capsys.readouterr().out


@follows("simulator")
def test_the_simulator_runs_the_example_kernel(here):
    write_example()
    exec(*blocks("simulator", "python"), names := {"torch": torch, "run": runpy.run_path("kernel.py")["run"]})
    torch.testing.assert_close(names["out"].sum(1), torch.ones(40))


@follows("sparse", "sparse#arguments-and-results")
def test_a_sparse_expression(here, monkeypatch):
    *_, evolved = map(enter, commands("sparse"))
    assert "export" in evolved
    monkeypatch.syspath_prepend(here / "spmv")
    matrix, x = torch.randn(9, 7).relu(), torch.randn(7)
    with intercept():
        exec(*blocks("sparse#arguments-and-results", "python"), names := {"matrix": matrix, "x": x})
    torch.testing.assert_close(names["y"], matrix @ x)


@follows("targets#what-a-kernel-needs")
def test_a_line_of_needs():
    assert targets.needs(*blocks("targets#what-a-kernel-needs", "python")) == ["tlx", "wgmma", "tma"]


def in_environment(place, environment):
    """The lines after the one that installs. The tests' own environment stands in, and must hold what that names."""
    install, *lines = commands(place)
    folder, package, version = re.fullmatch(r".* venv (\S+) && \1/bin/pip install .* (\S+)==(\S+)", install).groups()
    assert any(Path(environment).glob(f"lib/*/site-packages/{package.replace('-', '_')}-{version}.dist-info"))
    return [line.replace(folder, shlex.quote(environment)) for line in lines]


@follows("targets#another-python-environment")
def test_another_environment(here, fbtriton):
    examined, _ = map(enter, in_environment("targets#another-python-environment", fbtriton))
    assert "fbtriton" in examined
    assert "fbtriton" in warpsmith.show(warpsmith.leaderboard()[0]["id"]).appearances[0].venue.toolchain


@follows("targets#intel")
def test_intel(here, triton_xpu):
    [checked] = map(enter, in_environment("targets#intel", triton_xpu))
    assert checked.startswith("unchecked")


def test_the_settings_files(home):
    (home / "warpsmith.toml").write_text(*blocks("commands#settings", "toml"))
    assert Settings.load().archive == Path.home() / "kernels/warpsmith.db"
    (home / "warpsmith.toml").write_text(blocks("targets#targets-of-your-own", "toml")[0])
    assert targets.named(Settings.load(target="l4")).processors == 58
    assert targets.python_for(Settings.load(target="hopper-fb")).name == "fbtriton"


def test_every_example_is_run_or_excused():
    pages = PAGES.keys() - {"benchmarks"}
    places = {place for page in pages for place, language, _ in all_blocks(page) if language in ("sh", "python")}
    assert places == FOLLOWED | NOT_RUN.keys()
    assert [line for line in measurements("") if not line.startswith(MEASURING)] == []


@pytest.mark.parametrize("page", PAGES.values(), ids=PAGES)
def test_commands_and_links_exist(page):
    typed = "".join(text for _, language, text in all_blocks(page.stem) if language == "sh")
    for line in re.findall(r"^warpsmith (.*)", typed, re.MULTILINE):
        name, *words = shlex.split(line, comments=True)
        known = {flag for option in cli.program.commands[name].params for flag in option.opts + option.secondary_opts}
        assert {word for word in words if word.startswith("-")} <= known
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(), flags=re.DOTALL)
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        assert (linked := page.parent / (target or page.name)).exists()
        assert not anchor or re.search(f"^#+ {anchor.replace('-', '.')}", linked.read_text(), re.MULTILINE | re.I)


def test_every_setting_is_documented():
    text = PAGES["commands"].read_text()
    assert [name for name in Settings.model_fields if f"`{name}`" not in text] == []
