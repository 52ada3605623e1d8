"""Measures what each rewrite gains over a tuned kernel. Needs a GPU.

python benchmarks/agents/rewrites.py [SUBJECT...] [--only REWRITE...]

A subject is tuned by climbing one knob at a time. Each rewrite then climbs its own knobs and the number of warps, and
its best is timed afresh against the tuned subject.
"""

import argparse
import contextlib
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from warpsmith import seeds
from warpsmith.agents import knobs, lifting
from warpsmith.agents.rewriters.rewrites import REWRITES
from warpsmith.evaluators import racing
from warpsmith.evaluators.evaluator import Evaluator
from warpsmith.evaluators.hearing import Hearing
from warpsmith.evaluators.messages import SCREENING, SECOND_LOOK
from warpsmith.evaluators.processes import Nursery
from warpsmith.records import Ratio
from warpsmith.settings import Settings

KERNELS = Path(__file__).parents[2] / "tests/agents/rewriters/kernels"
PROBLEM = """import torch
F, CASES, CHECKS = torch.nn.functional, [{{"n": {0}}}], [{{"n": 64}}]
def make_inputs(n):
    return {1}
def reference{2}
"""
HALVES = "torch.randn({0}n, n).half(), torch.randn({0}n, n).half()"
NORM = "(x, w):\n    return F.layer_norm(x, w.shape, w), x.mean(1)"
# The tests' naive kernels, with blocks of a size for a GPU: the kernel, its edits, and its problem.
NAIVE = {
    "batched_matmul": (
        "batched_matmul",
        {"BM=16, BN=16, BK=16": "BM=128, BN=128, BK=64, num_warps=8, num_stages=3"},
        (4096, HALVES.format("2, "), "(a, b):\n    return F.leaky_relu(a @ b, 0.1)"),
    ),
    "large_matmul": (
        "batched_matmul",
        {"BM=16, BN=16, BK=16": "BM=128, BN=128, BK=64, num_warps=8, num_stages=3"},
        (
            16384,
            "torch.randn(1, n, 4096).half(), torch.randn(1, 4096, n).half()",
            "(a, b):\n    return F.leaky_relu(a @ b, 0.1)",
        ),
    ),
    "descriptor_matmul": (
        "descriptor_matmul",
        {"[(2,)]": "[(132,)]", "BK=64)": "BK=64, num_warps=4, num_stages=3)"},
        (4096, HALVES.format(""), "(a, b):\n    return a @ b"),
    ),
    "shallow_matmul": (
        "descriptor_matmul",
        {"[(2,)]": "[(132,)]", "BK=64)": "BK=64, num_warps=4, num_stages=3)"},
        (8192, "torch.randn(n, 256).half(), torch.randn(256, n).half()", "(a, b):\n    return a @ b"),
    ),
    "narrow_norm": ("layer_norm", {"BLOCK=16": "BLOCK=64"}, (1 << 19, "torch.randn(n, 64), torch.randn(64)", NORM)),
    "wide_norm": ("layer_norm", {"BLOCK=16": "BLOCK=2048"}, (512, "torch.randn(n, 65536), torch.randn(65536)", NORM)),
}
BUNDLED = ("gemm", "softmax", "rmsnorm", "attention", "cross_entropy", "scan")


def subject(name, folder):
    if name in BUNDLED:
        return (seeds.FOLDER / name / "plain.py").read_text(), seeds.FOLDER / name / "problem.py"
    kernel, edits, problem = NAIVE[name]
    source = (KERNELS / f"{kernel}.py").read_text()
    for old, new in edits.items():
        assert old in source
        source = source.replace(old, new)
    (folder / f"{name}.py").write_text(PROBLEM.format(*problem))
    return lifting.tunable(source, {}), folder / f"{name}.py"


def gain(evaluator, source, rival, effort=SCREENING):
    """A ratio, or the rejection."""

    def work(dossier):
        if dossier.build.fingerprint == rival.fingerprint:
            return Ratio(value=1.0)
        with evaluator.station() as station:
            timings = racing.screen(Hearing(station, dossier), rival, effort)
        return Ratio.mean([timing.gains[0] for timing in timings], [case.weight for case in evaluator.spec.timed])

    return evaluator.attempt(source, work, lambda result: result, hurried=True)


def build(evaluator, source):
    return evaluator.attempt(source, lambda dossier: dossier.build, lambda result: sys.exit(result.reason))


def climb(evaluator, source, rival, free, rounds):
    tried = {}
    for _ in range(rounds):
        steps = {source} | {
            knobs.assign(source, {knob.name: value})
            for knob in knobs.find(source)
            for at, value in enumerate(knob.choices)
            if free(knob.name) and (abs(at - knob.choices.index(knob.value)) == 1 or not knob.ordered)
        }
        with ThreadPoolExecutor(16) as pool:
            fresh = list(steps - tried.keys())
            tried |= zip(fresh, pool.map(lambda step: gain(evaluator, step, rival), fresh), strict=True)
        source = max(tried, key=lambda step: getattr(tried[step], "value", 0))
    return source


def sweep(name, folder, nursery, rewrites):
    source, problem = subject(name, folder)
    with Evaluator(problem, Settings(), print, nursery) as evaluator:
        evaluator.start(timed=False)
        if not evaluator.gpu:
            build(evaluator, source)
            return print(name, "compiles, and takes", *(n for n, module in REWRITES.items() if module.rewrite(source)))
        source = climb(evaluator, source, build(evaluator, source), lambda _: True, 3)
        tuned, old = build(evaluator, source), {knob.name for knob in knobs.find(source)}

        def report(rewrite):
            if rewritten := REWRITES[rewrite].rewrite(source):
                best = climb(evaluator, rewritten, tuned, lambda knob: knob not in old or "WARPS" in knob, 2)
                found = gain(evaluator, best, tuned, SECOND_LOOK)
                values = ", ".join(f"{knob.name}={knob.value}" for knob in knobs.find(best) if knob.name not in old)
                figure = f"{found.value:.3f} [{found.low:.3f}, {found.high:.3f}]" if isinstance(found, Ratio) else None
                print(f"| {rewrite} | {name} | {figure or found.reason[:80]!r} | {values} |\n", end="", flush=True)

        with ThreadPoolExecutor(4) as pool:
            return list(pool.map(report, rewrites))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("subjects", nargs="*", default=[*NAIVE, *BUNDLED])
    parser.add_argument("--only", nargs="+", choices=REWRITES, default=REWRITES)
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.closing(Nursery()) as nursery,
        ThreadPoolExecutor(4) as pool,
    ):
        jobs = {name: pool.submit(sweep, name, Path(folder), nursery, options.only) for name in options.subjects}
        for name, job in jobs.items():
            if error := job.exception():
                print(f"{name} failed: {error!r}", flush=True)


if __name__ == "__main__":
    main()
