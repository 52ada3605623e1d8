"""Does once, before any fork, what every worker would otherwise spend its first seconds on."""

import contextlib
import importlib
import os
import threading
from pathlib import Path
from typing import Any

import triton
import triton.language as tl
from triton.backends import backends
from triton.backends.compiler import GPUTarget

from warpsmith import targets
from warpsmith.evaluators.worker import legacy
from warpsmith.evaluators.worker.service import cache_folder


@triton.jit
def primer(x_ptr):  # type: ignore[no-untyped-def]
    at = tl.arange(0, 128)
    tl.store(x_ptr + at, tl.sum(tl.exp(tl.load(x_ptr + at))))


def load_tlx_plugin() -> None:
    """Its import breaks Gluon: it strips the layouts from Gluon's types, and adds a stage that Gluon has no IR for."""
    from triton.backends.compiler import Language
    from triton.experimental.gluon.language import distributed_type

    semantic: Any = importlib.import_module("utlx_plugin.compiler.semantic")
    promote, add_stages = semantic._promote, triton.knobs.runtime.add_stages_inspection_hook
    semantic._promote = lambda handle, kind: kind if isinstance(kind, distributed_type) else promote(handle, kind)
    triton.knobs.runtime.add_stages_inspection_hook = lambda *given: (
        None if any(part is Language.GLUON for part in given) else add_stages(*given)
    )


def prepare(folder: Path) -> None:
    if triton.__version__.startswith("3.3."):
        legacy.bridge()
    hashing = threading.Thread(target=triton.runtime.cache.triton_key)  # reads the whole compiler
    hashing.start()
    import torch

    from warpsmith.evaluators.worker.recorder import unwatched

    with unwatched():  # both import on first use, the second all of SymPy
        torch.empty_like(torch.empty(2, 2, device="meta"))
    if "TRITON_PLUGIN_PATHS" in os.environ:
        load_tlx_plugin()
    targets.catalogue()  # the sandbox may hide where their packages lie
    for service in ("judge", "host", "referee"):
        importlib.import_module(f"warpsmith.evaluators.worker.{service}")
    hashing.join()

    os.environ["TRITON_CACHE_DIR"] = str(cache_folder() / "triton")
    with contextlib.suppress(Exception):  # there is no CUDA driver here
        from triton.backends.nvidia.driver import CudaDriver

        triton.runtime.driver.set_active(CudaDriver())  # builds a C module, and leaves CUDA itself unstarted
    os.environ["TRITON_CACHE_DIR"] = str(folder / "primer")
    if "nvidia" in backends:
        triton.compile(triton.compiler.ASTSource(primer, {"x_ptr": "*fp32"}), target=GPUTarget("cuda", 90, 32))
