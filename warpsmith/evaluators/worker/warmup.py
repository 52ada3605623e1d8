"""Does once, before any fork, what every worker would otherwise spend its first seconds on."""

import contextlib
import functools
import importlib
import os
import threading
from pathlib import Path
from typing import Any, NoReturn

import triton
import triton.language as tl
from triton.backends import backends

from warpsmith import targets
from warpsmith.evaluators.worker import legacy
from warpsmith.evaluators.worker.service import cache_folder

# The plug-in prints an error for these, and then compiles the kernel without them. By its builder's name for each.
DROPPED = {
    "utlx_fence": "tlx.fence with the scope 'gpu' or 'sys'",
    "utlx_async_store": "tlx.async_store",
    "utlx_remote_shmem_store": "tlx.remote_shmem_store",
    "utlx_async_remote_shmem_store": "tlx.async_remote_shmem_store",
    "utlx_async_clc_try_cancel": "cluster launch control",
}


@triton.jit
def primer(x_ptr):  # type: ignore[no-untyped-def]
    at = tl.arange(0, 128)
    tl.store(x_ptr + at, tl.sum(tl.exp(tl.load(x_ptr + at))))


def _refuse(operation: str, *_: object) -> NoReturn:
    raise NotImplementedError(f"triton-utlx would leave {operation} out of the binary; it needs fbtriton")


def load_tlx_plugin() -> None:
    """Its import breaks Gluon: it strips the layouts from Gluon's types, and adds a stage that Gluon has no IR for."""
    from triton._C.libtriton import ir
    from triton.backends.compiler import Language
    from triton.experimental.gluon.language import distributed_type

    semantic: Any = importlib.import_module("utlx_plugin.compiler.semantic")
    promote, add_stages = semantic._promote, triton.knobs.runtime.add_stages_inspection_hook
    semantic._promote = lambda handle, kind: kind if isinstance(kind, distributed_type) else promote(handle, kind)
    triton.knobs.runtime.add_stages_inspection_hook = lambda *given: (
        None if any(part is Language.GLUON for part in given) else add_stages(*given)
    )
    for name, operation in DROPPED.items():
        setattr(ir.builder, name, functools.partial(_refuse, operation))


def build_drivers_module() -> None:
    """It is in C, and leaves CUDA itself unstarted."""
    with contextlib.suppress(Exception):  # there is no CUDA driver here
        from triton.backends.nvidia.driver import CudaUtils

        CudaUtils()


def prime_the_compiler(cache: Path) -> None:
    """fbtriton's compiler asks the driver about the GPU. The real one would start CUDA, which no fork survives."""
    from warpsmith.evaluators.worker.standin import Driver

    with triton.knobs.cache.scope():
        triton.knobs.cache.dir = str(cache)
        triton.runtime.driver.set_active(Driver(targets.find(targets.DEFAULT)))
        triton.compile(triton.compiler.ASTSource(primer, {"x_ptr": "*fp32"}))
        triton.runtime.driver.set_active(None)


def prepare(folder: Path) -> None:
    if triton.__version__.startswith("3.3."):
        legacy.bridge()
    os.environ["TRITON_CACHE_DIR"] = str(cache_folder() / "triton")
    # The first reads the whole compiler.
    errands = [threading.Thread(target=errand) for errand in (triton.runtime.cache.triton_key, build_drivers_module)]
    for errand in errands:
        errand.start()
    import torch

    from warpsmith.evaluators.worker.recorder import unwatched

    with unwatched():  # both import on first use, the second all of SymPy
        torch.empty_like(torch.empty(2, 2, device="meta"))
    if "TRITON_PLUGIN_PATHS" in os.environ:
        load_tlx_plugin()
    targets.catalogue()  # the sandbox may hide where their packages lie
    for service in ("judge", "host", "referee"):
        importlib.import_module(f"warpsmith.evaluators.worker.{service}")
    for errand in errands:
        errand.join()

    if "nvidia" in backends:
        prime_the_compiler(folder / "primer")
    with contextlib.suppress(Exception):
        from triton.backends.nvidia.driver import CudaDriver

        triton.runtime.driver.set_active(CudaDriver())
