"""Loads other projects' kernel files as they ship, checks each, and checks it again with knobs put in.

python benchmarks/kernelbench/shipped.py --triton TRITON/python/tutorials --liger SITE/liger_kernel/ops
"""

import argparse
import contextlib
import importlib.util
import tempfile
from pathlib import Path

from warpsmith.agents import knobs, lifting
from warpsmith.errors import InputError
from warpsmith.evaluators.evaluator import Evaluator
from warpsmith.evaluators.processes import Nursery
from warpsmith.importer.kernels import standalone
from warpsmith.settings import Settings

PROBLEM = """\
import torch
from torch.nn import functional as F
CASES, CHECKS = [{{"n": 4096}}], [{{"n": 256}}]
def make_inputs(n):
    def rand(*shape): return torch.randn(shape, dtype=torch.float16)
    return [{}]
def reference(*x): return {}
"""
GEMM = "rand(n, n), rand(n, n)", "x[0] @ x[1]"
ADD = "rand(n * 5), rand(n * 5)", "x[0] + x[1]"
SOFTMAX = "rand(n // 32, n)", "x[0].softmax(-1)"
HEADS = "rand(1, 2, n, 128), rand(1, 2, n, 128), rand(1, 2, n, 128)"
ATTENTION = "F.scaled_dot_product_attention(*x[:3], scale=0.1)"
GATED = "rand(n // 32, n), rand(n // 32, n)"
KERNELS = [
    ("triton", "01-vector-add.py", "add", *ADD),
    ("triton", "02-fused-softmax.py", "softmax", *SOFTMAX),
    ("triton", "03-matrix-multiplication.py", "matmul", *GEMM),
    ("triton", "05-layer-norm.py", "layer_norm", "rand(8, n), (n,), rand(n), rand(n), 1e-5", "F.layer_norm(*x)"),
    ("triton", "06-fused-attention.py", "attention", f"{HEADS}, False, 0.1", ATTENTION),
    ("triton", "09-persistent-matmul.py", "matmul_persistent", *GEMM),
    ("tlx", "vector-add2.py", "add2_warp_specialized", f"{ADD[0]}, {ADD[0]}", "x[0] + x[1], x[2] + x[3]"),
    ("tlx", "hopper_gemm_pipelined.py", "matmul", *GEMM),
    ("tlx", "hopper_gemm_ws.py", "matmul", *GEMM),
    ("tlx", "hopper-persistent-gemm-ws-pingpong.py", "matmul_tlx_ws_persistent", *GEMM),
    ("tlx", "hopper_fa_ws.py", "attention", f"{HEADS}, 0.1", ATTENTION),
    ("liger", "softmax.py", "LigerSoftmaxFunction.apply", *SOFTMAX),
    ("liger", "swiglu.py", "LigerSiLUMulFunction.apply", GATED, "F.silu(x[0]) * x[1]"),
    ("liger", "geglu.py", "LigerGELUMulFunction.apply", GATED, "F.gelu(x[0], approximate='tanh') * x[1]"),
    (
        "liger",
        "rms_norm.py",
        "LigerRMSNormFunction.apply",
        "rand(8, n), rand(n), 1e-6",
        "F.rms_norm(x[0], x[1].shape, *x[1:])",
    ),
    (
        "liger",
        "layer_norm.py",
        "LigerLayerNormFunction.apply",
        "rand(8, n), rand(n), rand(n), 1e-6",
        "F.layer_norm(x[0], x[1].shape, *x[1:])",
    ),
]


def attempt(path: Path, entry: str, problem: str, nursery: Nursery) -> list[object]:
    source = standalone(shipped := path.read_text(), path, entry)
    with tempfile.TemporaryDirectory() as folder:
        (written := Path(folder, "problem.py")).write_text(problem)
        with Evaluator(written, Settings(), print, nursery) as evaluator:
            evaluator.start()
            results = [evaluator.check(source)]
            tunable = lifting.tunable(source, results[0].autotuned)
            results += [evaluator.check(tunable)] if tunable != source and not results[0].verdict.rejected else []
    verdicts = [
        f"{result.verdict}{', autotunes' * bool(result.autotuned)}"
        + f": {' '.join(result.reason.split())[:300]}" * (result.verdict != "correct")
        for result in results
    ]
    lines = f"{len(shipped.splitlines())} to {len(source.splitlines())}"
    return [lines, verdicts[0], len(knobs.find(tunable)), verdicts[1] if verdicts[1:] else "-"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    tlx = importlib.util.find_spec("tlx")
    parser.add_argument(
        "--tlx", type=Path, default=Path(tlx.origin).with_name("tutorials") if tlx and tlx.origin else None
    )
    parser.add_argument("--triton", type=Path)
    parser.add_argument("--liger", type=Path)
    parser.add_argument("--only", default="", help="a part of the files' names")
    given = vars(parser.parse_args())
    print("| Project | File | Lines | As it ships | Knobs | With knobs |\n|---|---|---|---|---|---|")
    with contextlib.closing(Nursery()) as nursery:
        for project, name, entry, inputs, reference in KERNELS:
            if given[project] and given["only"] in f"{project}/{name}":
                try:
                    cells = attempt(given[project] / name, entry, PROBLEM.format(inputs, reference), nursery)
                except InputError as error:
                    cells = ["-", error, "-", "-"]
                print("| " + " | ".join(map(str, [project, f"`{name}`", *cells])) + " |", flush=True)


if __name__ == "__main__":
    main()
