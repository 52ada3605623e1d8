"""Lets workers compile and trace with Triton 3.3, which is what PyPI's `triton-xpu` is built on."""

import sys
from types import ModuleType, SimpleNamespace
from typing import Any

import triton
from triton.compiler import CompiledKernel, compiler
from triton.runtime import cache


def _module(name: str, **members: object) -> None:
    vars(sys.modules.setdefault(name, ModuleType(name))).update(members)


def _unsimulated(*_: object, **__: object) -> None:
    from warpsmith.simulator import Fault

    raise Fault("unchecked", f"the simulator needs a later Triton than {triton.__version__}")


def _launcher(kernel: Any) -> Any:
    """Later versions make it in a property, which is where the host worker watches launches."""
    driver, metadata = triton.runtime.driver.active, kernel.metadata
    most = driver.utils.get_device_properties(0)["max_shared_mem"]
    if metadata.shared > most:
        raise triton.OutOfResources(metadata.shared, most, "shared memory")
    return driver.launcher_cls(kernel.src, metadata)


def bridge() -> None:
    cache.triton_key = compiler.triton_key
    _module("triton.tools.tensor_descriptor", TensorDescriptor=SimpleNamespace)
    _module("warpsmith.simulator.launcher", launch=_unsimulated, intercept=_unsimulated)
    CompiledKernel.run = property(_launcher)
    CompiledKernel._init_handles = lambda kernel: None
