"""The lines of the comparison. Each side of one runs in a process of its own, and reports in lines of JSON."""

import contextlib
import dataclasses
import importlib.util
import json
import os
import queue
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import archive_speed
import winners

import warpsmith
from warpsmith import seeds
from warpsmith.agents import knobs
from warpsmith.records import Ratio
from warpsmith.search.run import OPENING_PER_CORE

SIZE = 4096
ONE_GEMM = f'\nCASES, WEIGHTS = [{{"m": {SIZE}, "n": {SIZE}, "k": {SIZE}, "dtype": "float16"}}], None\n'
TUTORIAL_CHECKS = 'CHECKS = [{"m": 256, "n": 256, "k": 256, "dtype": "float16"}]\n'  # it takes float16 alone
CLUSTERS = "for num_ctas in [1, 2]"
FRESH_PROCESSES, NEW_SOURCES = 3, 200
# What Liger or Helion has too. Their own tables cannot be read here, as that would import them.
SHARED = ["softmax", "rmsnorm", "cross_entropy", "add_rmsnorm", "wide_softmax", "wide_layernorm"]
GOALS = {winners.MEMORY_BOUND: 2, "GEMM": 1.05, "Attention forward": 1.05, "Fused GEMMs": 1.2}
REPORT = "report: "
SIDE = f"""
import importlib, json, sys
module, name = sys.argv[1].split(".")
for report in getattr(importlib.import_module("peers." + module), name)(**json.loads(sys.argv[2])):
    print("\\n{REPORT}" + json.dumps(report), flush=True)
"""


@dataclass
class Row:
    line: str
    ours: float | None = None
    peer: float | None = None
    unit: str = "s"
    goal: str = ""
    met: bool | None = None
    details: dict = field(default_factory=dict)
    error: str = ""
    report: dict = field(default_factory=dict)  # for benchmarks/winners.py

    def cells(self):
        figures = ["" if value is None else f"{value:.4g} {self.unit}" for value in (self.ours, self.peer)]
        details = (f"{k} {v:.4g}" if isinstance(v, float) else f"{k} {v}" for k, v in self.details.items())
        met = "failed" if self.error else {True: "yes", False: "no", None: ""}[self.met]
        return [self.line, *figures, self.goal, met, " ".join((self.error or "; ".join(details)).split())]


class Bench:
    def __init__(self, common, line, options):
        """Exports lie in the `common` folder, and serve all lines."""
        self.common, self.folder = common, Path(tempfile.mkdtemp(dir=common))
        self.line, self.options = line, options

    def rows(self):
        """A line that fails ends in a row that says why."""
        try:
            yield from LINES[self.line](self)
        except Exception as error:
            yield Row(self.line, error=f"{type(error).__name__}: {error}")

    def write(self, name, text):
        (path := self.folder / name).write_text(text)
        return str(path)

    def problem(self, more=""):
        return self.write("problem.py", (seeds.FOLDER / "gemm/problem.py").read_text() + ONE_GEMM + more)

    def side(self, function, cache=None, **arguments):
        """The reports of a generator in this package, each as soon as it is made."""
        cache = cache or tempfile.mkdtemp(dir=self.folder)
        caches = ("XDG_CACHE_HOME", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "HELION_CACHE_DIR")
        environment = {name: value for name, value in os.environ.items() if not name.startswith("WARPSMITH_")}
        environment |= {name: f"{cache}/{name.lower()}" for name in caches}
        paths = [Path(__file__).parents[1], *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))]
        environment["PYTHONPATH"] = os.pathsep.join(str(Path(path).absolute()) for path in paths)
        command, printed = [sys.executable, "-c", SIDE, function, json.dumps(arguments)], queue.SimpleQueue()
        how = {"stdout": subprocess.PIPE, "text": True, "errors": "replace", "start_new_session": True}
        process = subprocess.Popen(command, cwd=self.folder, env=environment, **how)

        def listen():
            with process.stdout:
                for line in process.stdout:
                    if line.startswith(REPORT):
                        printed.put(json.loads(line.removeprefix(REPORT)))
            printed.put(None)

        threading.Thread(target=listen, daemon=True).start()
        try:
            while (report := printed.get(timeout=self.options.patience)) is not None:
                yield report
            if process.wait(self.options.patience):
                raise RuntimeError(f"{function} ended with status {process.returncode}")
        except queue.Empty:
            raise TimeoutError(f"{function} was silent for {self.options.patience:g} s") from None
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def ask(self, function, **arguments):
        """The one report of a side. It goes to standard error too, in case the other side fails."""
        with contextlib.closing(self.side(function, **arguments)) as reports:
            report = next(reports)
        print(function, json.dumps(report), file=sys.stderr, flush=True)
        return report

    def exports(self, names=None):
        """By problem, the files of its export, its fastest seed and the problem itself."""
        archive, wanted = self.options.archive, names or self.options.problems
        contests = sorted(archive.contests(), key=lambda one: one.opened)
        won = {one.problem: one for one in contests if one.current and one.champion}

        def files(contest):
            name, shelf, seed = contest.problem, archive.shelf(contest), winners.best_seed(archive, contest)
            if not (export := self.common / f"fast_{name}.py").exists():
                warpsmith.export(name, export, archive=archive.database.path, shipped=False)
            return name, {
                "export": str(export),
                "seed": seed and self.write(f"seed_{name}.py", seed.candidate.source),
                "problem": self.write(f"problem_{name}.py", shelf.setting()[0]),
                "agent": shelf.champion().candidate.agent,
            }

        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            return dict(pool.map(files, [contest for name, contest in won.items() if name in (wanted or won)]))


def pace(search):
    """The seconds for each candidate that was checked and timed. Those lost on twins and rejections are included."""
    if not search["timed"]:
        raise RuntimeError(f"of {search['settled']} candidates none was timed")
    return search["seconds"] / search["timed"], {name: search[name] for name in ("timed", "settled", "seed_at")}


def tuning(bench):
    problem = bench.problem()
    how = {"seed": "gemm", "problem": problem, "window": bench.options.window}
    head_start = OPENING_PER_CORE * len(os.sched_getaffinity(0))  # may have compiled before the seed had its result
    search = bench.ask("ours.search", agents=["tuner"], skipped=head_start, **how)
    ours, details = pace(search)
    helion = bench.ask("rivals.helion_search", problem=problem)
    peer = helion["seconds"] / helion["configs"]
    details |= {"our_best_us": search["champions"][-1]["time_us"], "configs": helion["configs"]}
    details |= {"helion_best_us": helion["best_us"]}
    goal = "0.19 s, and half of the peer's"
    yield Row("Tuning candidate, against Helion", ours, peer, "s", goal, ours <= min(0.19, peer / 2), details)


def new_source(bench):
    """Each source has a binary of its own, and takes the way of a model's edit: the simulator included."""
    problem, seed = bench.problem(), seeds.locate("gemm").read_text()
    variants = dict.fromkeys(knobs.assign(seed, {"GROUP_M": str(n)}) for n in range(2, NEW_SOURCES))
    kernels = [bench.write(f"variant_{n}.py", source) for n, source in enumerate(variants) if source != seed]
    how = {"seed": "gemm", "problem": problem, "window": bench.options.window}
    ours, details = pace(bench.ask("ours.search", waiting=kernels, candidates=0, **how))
    seconds, cache = [], str(bench.folder / "shared")  # what Triton builds once for all kernels is built once
    for kernel in kernels[:FRESH_PROCESSES]:
        began = time.monotonic()
        bench.ask("rivals.evaluate", cache=cache, problem=problem, kernel=kernel)
        seconds.append(time.monotonic() - began)
    peer = statistics.median(seconds)
    yield Row("New-source candidate, against a fresh process each", ours, peer, "s", "0.5 s", ours <= 0.5, details)


def first_within(champions, race):
    """The first champion whose paired time is within 1% of the best config that either side has found."""
    best = min(race["relative"])
    return next((one for one, own in zip(champions, race["relative"][1:], strict=False) if own <= 1.01 * best), None)


def tutorial(bench):
    """Under triton-utlx both sides go without the configs that use clusters, at which `triton.autotune` stops."""
    utlx = importlib.util.find_spec("utlx_plugin")
    package = Path(importlib.util.find_spec("tlx" if utlx else "triton").origin).parent
    shipped = next(package.rglob("tutorials/hopper_gemm_ws.py"))
    if CLUSTERS not in (source := shipped.read_text()):
        raise RuntimeError(f"the configs of {shipped.name} have changed")
    source = source.replace(CLUSTERS, "for num_ctas in [1]") if utlx else source
    kernel = bench.write(shipped.name, source + "\nrun = matmul\n")
    problem = bench.problem(TUTORIAL_CHECKS)
    how = {"seed": kernel, "problem": problem, "window": bench.options.window}
    search = bench.ask("ours.search", agents=["tuner"], autotune=False, **how)
    _, details = pace(search)
    found = [f"found_{champion['id']}.py" for champion in search["champions"]]
    gemm = bench.exports(["gemm"]).get("gemm", {}).get("export")
    reports = bench.side("rivals.autotune", problem=problem, kernel=kernel, found=found, champion=gemm)
    tuned = next(reports)
    print("rivals.autotune", json.dumps(tuned), file=sys.stderr, flush=True)
    reached = first_within(search["champions"], race := next(reports))
    ours, peer = reached and reached["at"], tuned["at"]
    details |= tuned | {"our_last_over_its_choice": race["relative"][-1]}
    del details["at"]
    line = "Within 1% of the best config of hopper_gemm_ws, against triton.autotune"
    yield Row(line, ours, peer, "s", "a tenth of the peer's", bool(ours) and ours <= peer / 10, details)
    for report in reports:
        yield paired("gemm, against the autotuned hopper_gemm_ws", report)


def paired(line, report):
    if "error" in report:
        return Row(line, error=report["error"])
    ours, gain, low, high = (report.pop(name) for name in ("time_us", "gain", "low", "high"))
    details = {"speed-up": f"{gain:.3f} [{low:.3f}, {high:.3f}]", **report}
    return Row(line, ours, ours * gain, "us", "no slower", high >= 1, details)


def against(peer, bench, **how):
    champions = {name: files["export"] for name, files in bench.exports(bench.options.problems or SHARED).items()}
    for report in bench.side("rivals.operators", peer=peer, champions=champions, **how):
        yield paired(f"{report.pop('what')}, against {peer}", report)


def exports(bench):
    """Each case has a row, and then each group of problems."""
    files, reports = bench.exports(), []
    for report in bench.side("in_pytorch.exports", winners=files):
        reports.append(report := report | {"agent": files[report["problem"]]["agent"]})
        line = f"{report['problem']} {report['case']}{' (held out)' * report['held_out']}, against PyTorch"
        if "error" in report:
            yield Row(line, error=report["error"])
            continue
        gain, ours = Ratio(**report["measured"]["speedup"]), report["measured"]["time_us"]
        figures = {"time_us": ours, "gain": gain.value, "low": gain.low, "high": gain.high}
        yield dataclasses.replace(paired(line, figures), report=report)
    whole = not any("error" in report and not report["held_out"] for report in reports)  # or a mean lacks a case
    for group, members in winners.groups([*winners.exported(reports)]).items():
        if group == winners.STREAMING:
            share = statistics.geometric_mean(winners.shares(members))
            yield Row(group, 100 * share, None, "% of the copy rate", "90%", whole and share >= 0.9)
        elif goal := GOALS.get(group):
            speedup = winners.mean([one.speedup() for one in members]).value
            yield Row(group, speedup, None, "x", f"{goal}x", whole and speedup >= goal)


def liger(bench):
    return against("Liger", bench)


def helion(bench):
    return against("Helion", bench, shapes=bench.options.shapes, generations=bench.options.generations)


def archive(bench):
    """Needs no GPU."""
    small, large = archive_speed.measure([1000, 100_000])
    for name, ms in large.items():
        line = f"{name}, among 100,000 candidates"
        if name in archive_speed.COMMANDS:
            most = 1000 if "--json" in name else 500  # only that lists every candidate
            yield Row(line, ms, None, "ms", f"{most} ms", ms < most)
        else:
            yield Row(line, ms, None, "ms", "twice that among 1,000", ms <= 2 * small[name], {"at_1000": small[name]})


LINES = {
    line.__name__.replace("_", "-"): line for line in (tuning, new_source, tutorial, exports, liger, helion, archive)
}
