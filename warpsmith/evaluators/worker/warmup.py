"""Does once, before any fork, what every worker would otherwise spend its first seconds on."""

import contextlib
import importlib
import os
import threading
from pathlib import Path

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.runtime.cache import triton_key

from warpsmith.evaluators.worker.service import cache_folder


@triton.jit
def primer(x_ptr):  # type: ignore[no-untyped-def]
    at = tl.arange(0, 128)
    tl.store(x_ptr + at, tl.sum(tl.exp(tl.load(x_ptr + at))))


def prepare(folder: Path) -> None:
    hashing = threading.Thread(target=triton_key)  # reads the whole compiler
    hashing.start()
    import torch

    from warpsmith.evaluators.worker.recorder import unwatched

    with unwatched():  # both import on first use, the second all of SymPy
        torch.empty_like(torch.empty(2, 2, device="meta"))
    importlib.import_module("utlx_plugin" if "TRITON_PLUGIN_PATHS" in os.environ else "triton.language.extra")
    for service in ("judge", "host", "referee"):
        importlib.import_module(f"warpsmith.evaluators.worker.{service}")
    hashing.join()

    os.environ["TRITON_CACHE_DIR"] = str(cache_folder() / "triton")
    with contextlib.suppress(Exception):  # there is no CUDA driver here
        from triton.backends.nvidia.driver import CudaDriver

        triton.runtime.driver.set_active(CudaDriver())  # builds a C module, and leaves CUDA itself unstarted
    os.environ["TRITON_CACHE_DIR"] = str(folder / "primer")
    triton.compile(triton.compiler.ASTSource(primer, {"x_ptr": "*fp32"}), target=GPUTarget("cuda", 90, 32))
