"""Times an exported kernel with Triton's own `do_bench`, and compares that with the figures in its header.

    python benchmarks/reproduce.py EXPORT PROBLEM

It needs no Warpsmith. Each figure is the median of five short bursts with a rest between them, since a
GEMM that runs without rest hits the power limit; the last column shows that case, with `do_bench`'s defaults.
"""

import importlib.util
import re
import runpy
import statistics
import sys
import time
from functools import partial
from pathlib import Path

import torch
from triton.testing import do_bench


def burst_us(call):
    time.sleep(0.1)
    return do_bench(call, warmup=1, rep=10, return_mode="median") * 1e3


export, problem = Path(sys.argv[1]), runpy.run_path(sys.argv[2])
sys.modules["warpsmith"] = None  # any import of it now fails
spec = importlib.util.spec_from_file_location("exported", export)
spec.loader.exec_module(kernel := importlib.util.module_from_spec(spec))
claims = re.findall(r"^#   (.+?): ([\d.]+) us", export.read_text(), re.MULTILINE)

print(f"{export.name} on {torch.cuda.get_device_name()}\n")
print("| Case | Header, us | Here, us | Ratio | Eager, us | Without rest, us |\n|---|---|---|---|---|---|")
for case, (label, claimed) in zip(problem["CASES"], claims, strict=False):
    with torch.device("cuda"):
        inputs = problem["make_inputs"](**case)
    calls = partial(kernel.run, *inputs), partial(problem["reference"], *inputs)
    torch.testing.assert_close(calls[0](), calls[1](), rtol=2e-2, atol=2e-2)
    ours, eager = map(statistics.median, zip(*([*map(burst_us, calls)] for _ in range(5)), strict=True))
    sustained = do_bench(calls[0], return_mode="median") * 1e3
    print(f"| {label} | {claimed} | {ours:.1f} | {ours / float(claimed):.3f} | {eager:.1f} | {sustained:.1f} |")
