"""The device of a call: its name, its streams, and what a kernel leaves on it."""

import contextvars
import functools
import gc
import inspect
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

from warpsmith.exporter.runtime.comparing import Function

HOLDERS = (dict, list, tuple, type(functools.cache(id)))


def identify(device: torch.device) -> tuple[str, str]:
    """Its architecture and its name."""
    if device.type != "cuda":
        return device.type, device.type
    gpu = torch.cuda.get_device_properties(device)
    return gpu.gcnArchName.partition(":")[0] if torch.version.hip else f"sm_{gpu.major}{gpu.minor}", gpu.name


def has_processors(device: torch.device, count: int) -> bool:
    return device.type != "cuda" or torch.cuda.get_device_properties(device).multi_processor_count >= count


@functools.cache
def on_device(kernel: Function, device: torch.device) -> Function:
    """Triton launches on the current GPU, wherever the tensors are."""

    def launch(*arguments: Any) -> Any:
        if torch._C._cuda_getDevice() == device.index:
            return kernel(*arguments)
        with torch.cuda.device(device):
            return kernel(*arguments)

    return launch if device.type == "cuda" and torch.cuda.device_count() > 1 else kernel


def stream_of(device: torch.device) -> int:
    return torch._C._cuda_getCurrentRawStream(device.index)


def is_capturing(device: torch.device) -> bool:
    if device.type != "cuda":
        return False
    with torch.cuda.device(device):
        return torch.cuda.is_current_stream_capturing()


class InTurn:
    """A kernel that keeps a workspace. Each call waits for the one before, on whichever stream and thread that was."""

    def __init__(self, kernel: Function, device: torch.device) -> None:
        self.kernel, self.device = kernel, device
        self.lock, self.stream = threading.Lock(), torch.cuda.current_stream(device)

    def __call__(self, *arguments: Any) -> Any:
        with self.lock:
            if stream_of(self.device) != self.stream.cuda_stream:
                earlier, self.stream = self.stream, torch.cuda.current_stream(self.device)
                with torch.cuda.stream(earlier):
                    captured = is_capturing(self.device)
                if captured == is_capturing(self.device):  # no wait may cross the edge of a graph
                    self.stream.wait_stream(earlier)
            return self.kernel(*arguments)


def has_global_memory(kernel: Function) -> bool:
    """Whether a GPU's tensor is a global of its module, or lies in a container or a cache that it uses."""
    module, seen = getattr(kernel, "__globals__", {}), set()
    found = [kernel, *(value for value in module.values() if isinstance(value, torch.Tensor))]
    for value in found:
        if id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, HOLDERS):
            found += gc.get_referents(value)
        elif inspect.isfunction(value) and value.__globals__ is module:
            names = inspect.getclosurevars(value)
            found += [*names.globals.values(), *names.nonlocals.values()]
    return any(isinstance(value, torch.Tensor) and value.is_cuda for value in found)


def keeps_memory(call: Callable[[], object], device: torch.device) -> bool:
    """Makes the call from another thread: Inductor's CUDA graphs claim what this one allocates while they warm up."""
    if device.type != "cuda":
        return False
    stream = torch.cuda.current_stream(device)

    def measure() -> bool:
        with torch.cuda.device(device), torch.cuda.stream(stream), torch.no_grad():
            stream.synchronize()  # gives this thread a CUDA context
            before = torch.cuda.memory_allocated(device)
            call()
            return torch.cuda.memory_allocated(device) > before

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(contextvars.copy_context().run, measure).result()  # Triton's allocator is in the context
