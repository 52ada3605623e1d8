"""Runs the TLX tutorials of the fbtriton wheel in the simulator, and compares their values with PyTorch's.

    python benchmarks/simulator/tutorials.py fbtriton-3.7.4-*.whl [PATTERN]

The tutorials are unpacked to a temporary folder and run unchanged, under whichever Triton is installed.
Each is tried with a sample of its own autotuning configs, on a pretended GPU of few SMs, so that rings
wrap and persistent kernels take several tiles.
"""

import argparse
import importlib.util
import random
import sys
import tempfile
import time
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any
from unittest import mock

import torch
import triton
import triton.language.extra.tlx
from torch.nn import functional

from warpsmith.simulator import Fault, intercept

FOLDER = "triton/language/extra/tlx/tutorials"
SMS = 4

Trial = Callable[[Any], tuple[torch.Tensor, torch.Tensor]]


def gemm(entry: str, m: int = 1024, n: int = 512, k: int = 448, transposed: bool = False) -> Trial:
    def trial(module: Any) -> tuple[torch.Tensor, torch.Tensor]:
        a, b = torch.randn(m, k).half(), (torch.randn(k, n) / k**0.5).half()
        if transposed:
            a, b = a.T.contiguous().T, b.T.contiguous().T
        sizes = (m, n, k) if entry.startswith("_skinny") else ()
        return getattr(module, entry)(a, b, *sizes), a.float() @ b.float()

    return trial


def attention(*causal: bool) -> Trial:
    def trial(module: Any) -> tuple[torch.Tensor, torch.Tensor]:
        q, k, v = torch.randn(3, 1, 2, 1024, 128).half()
        expected = functional.scaled_dot_product_attention(
            q.float(), k.float(), v.float(), scale=0.2, is_causal=any(causal)
        )
        return module.attention(q, k, v, 0.2, *causal), expected

    return trial


def layer_norm(entry: str) -> Trial:
    def trial(module: Any) -> tuple[torch.Tensor, torch.Tensor]:
        x, weight, bias = torch.randn(16, 16384), *torch.randn(2, 16384)
        return getattr(module, entry)(x, weight, bias)[0], functional.layer_norm(x, (16384,), weight, bias)

    return trial


@dataclass
class Case:
    file: str
    kernel: str
    trial: Trial
    note: str = ""


CASES = [
    Case("hopper_gemm_pipelined", "matmul_kernel_pipelined_hopper", gemm("matmul", 300, 520, 456)),
    Case("hopper_gemm_ws", "matmul_kernel_tlx_ws", gemm("matmul", k=832)),
    Case("hopper_gemm_ws", "matmul_kernel_tlx_ws", gemm("matmul", k=832, transposed=True), "column-major"),
    Case("hopper_gemm_ws", "_skinny_matmul_kernel", gemm("_skinny_matmul", 200, 256, 2048)),
    Case("hopper_gemm_ws", "_skinny_tma_kernel", gemm("_skinny_matmul_tma", 200, 256, 2048)),
    *(
        Case(
            f"hopper-persistent-gemm-ws-{kind}",
            "matmul_kernel_tlx_ws_persistent",
            gemm("matmul_tlx_ws_persistent"),
        )
        for kind in ("cooperative", "pingpong")
    ),
    *(
        Case(f"hopper_fa_ws{kind}", f"_attn_fwd_ws{kind}", attention())
        for kind in ("", "_pipelined", "_pipelined_pingpong", "_pipelined_pingpong_persistent")
    ),
    Case("blackwell_gemm_pipelined", "matmul_kernel_tma_pipelined_blackwell", gemm("matmul")),
    Case("blackwell_gemm_2cta", "tcgen5_dot_kernel2cta_tma", gemm("matmul", k=512)),
    Case("blackwell_gemm_clc", "matmul_kernel_tma_ws_blackwell_clc", gemm("matmul")),
    Case("blackwell_gemm_ws", "matmul_kernel_tma_ws_blackwell", gemm("matmul", k=1024)),
    Case("blackwell_fa_ws", "_attn_fwd_ws", attention()),
    *(
        Case(f"blackwell_fa_{kind}", kernel, attention(causal), "causal" * causal)
        for kind, kernel in [
            ("ws_persistent", "_attn_fwd_ws"),
            ("ws_pipelined", "_attn_fwd_ws"),
            ("ws_pipelined_persistent", "_attn_fwd_ws"),
            ("clc", "_attn_fwd_clc"),
        ]
        for causal in (False, True)
    ),
    Case("blackwell-multi-cta-layernorm_test", "kernel_layernorm_multi_cta", layer_norm("multi_cta_layernorm")),
    Case(
        "blackwell_multi_cta_layernorm_ws_test",
        "kernel_layernorm_multi_cta_ws",
        layer_norm("multi_cta_layernorm_ws"),
    ),
]


@contextmanager
def pretended_gpu() -> Iterator[None]:
    """Answers what the tutorials ask about the device, and gives them the CPU for it."""
    driver = SimpleNamespace(
        get_active_torch_device=lambda: torch.device("cpu"),
        get_current_target=lambda: SimpleNamespace(backend="cuda", arch=90, is_cuda_backend=lambda: True),
        get_current_device=lambda: 0,
        get_benchmarker=lambda: None,
    )
    properties = SimpleNamespace(multi_processor_count=SMS)
    with ExitStack() as stack:
        stack.enter_context(mock.patch.object(triton.runtime.driver, "_active", driver))
        stack.enter_context(mock.patch("torch.cuda.get_device_properties", lambda *_: properties))
        stack.enter_context(mock.patch("torch.cuda.get_device_capability", lambda *_: (9, 0)))
        yield


def load(path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(path.stem.replace("-", "_"), path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def judge(case: Case, module: ModuleType, seed: int) -> tuple[str, str]:
    torch.manual_seed(seed)
    try:
        with intercept(seed):
            actual, expected = case.trial(module)
    except Fault as fault:
        return fault.verdict, str(fault)
    error = ((actual.float() - expected).abs().max() / expected.abs().max()).item()
    return ("correct", "") if error < 2e-3 else ("wrong", f"error of {error:.2g} times the largest value")


def each_config(kernel: Any, most: int) -> Iterator[Any]:
    """Makes an autotuner choose, launch after launch, each of a sample of the configs that it would try."""
    if not isinstance(kernel, triton.runtime.Autotuner):
        yield None
        return
    prune, sample = kernel.prune_configs, [None]

    def choose(kwargs: Any) -> list[Any]:
        if sample == [None]:
            viable = prune(kwargs)
            sample[:] = random.Random(0).sample(viable, min(most, len(viable)))
        return [sample[turn]]

    turn = 0
    with mock.patch.object(kernel, "prune_configs", choose):
        while turn < len(sample):
            kernel.cache.clear()
            yield turn
            turn += 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("wheel", type=Path)
    parser.add_argument("pattern", nargs="?", default="*", help="which files, such as 'hopper*'")
    parser.add_argument("--configs", type=int, default=8, help="the most configs to try for a kernel")
    options = parser.parse_args()
    reports = []
    print("| Tutorial | Kernel | Verdicts, one for each config | Seconds each |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(options.wheel) as wheel, pretended_gpu():
        for case in (case for case in CASES if fnmatch(case.file, options.pattern)):
            try:
                module = load(Path(wheel.extract(f"{FOLDER}/{case.file}.py", folder)))
            except (ImportError, ValueError) as error:  # the plug-in refuses some cluster shapes
                reports.append(f"{case.file} does not load under this Triton: {error}")
                continue
            kernel, verdicts, start = getattr(module, case.kernel), Counter[str](), time.process_time()
            for seed, _ in enumerate(each_config(kernel, options.configs)):
                verdict, report = judge(case, module, seed)
                verdicts[verdict] += 1
                if report and verdicts[verdict] == 1:
                    reports.append(f"{case.file}, config {seed}: {verdict}: {report}")
            tally = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.items())
            seconds = (time.process_time() - start) / verdicts.total()
            print(f"| `{case.file}` | `{case.kernel}` {case.note} | {tally} | {seconds:.2f} |", flush=True)
    print("", *reports, sep="\n\n")


if __name__ == "__main__":
    main()
