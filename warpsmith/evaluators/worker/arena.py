"""Memory that the judge shares with a runner, on the CPU or the GPU, passed as a file descriptor."""

import ctypes
import fcntl
import math
import mmap
import os
from types import SimpleNamespace
from typing import Any

import torch

from warpsmith.errors import HostError
from warpsmith.evaluators.messages import Slot
from warpsmith.evaluators.worker.values import constant_named

GRANULE = 2 << 20
# A Python built against an old C library, as uv's is, has neither `os.memfd_create` nor these.
MFD_ALLOW_SEALING, F_ADD_SEALS, F_SEAL_SHRINK = 2, 1033, 2
_memfd_create = ctypes.CDLL(None, use_errno=True).memfd_create


def create(size: int, device: str) -> int:
    if device == "cpu":
        handle: int = _memfd_create(b"arena", MFD_ALLOW_SEALING)
        if handle < 0:
            raise HostError(f"workers cannot share memory: {os.strerror(ctypes.get_errno())}")
        os.ftruncate(handle, size)
        fcntl.fcntl(handle, F_ADD_SEALS, F_SEAL_SHRINK)  # or a runner could crash the judge
        return handle
    from cuda.bindings import driver as cuda

    shareable = cuda.CUmemAllocationHandleType.CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
    wanted = cuda.CUmemAllocationProp()
    wanted.type = cuda.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    wanted.location.type = cuda.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    wanted.location.id = torch.cuda.current_device()
    wanted.requestedHandleTypes = shareable
    allocation = _checked(cuda.cuMemCreate(size, wanted, 0))
    handle = int(_checked(cuda.cuMemExportToShareableHandle(allocation, shareable, 0)))
    _checked(cuda.cuMemRelease(allocation))  # the descriptor keeps it alive
    return handle


def attach(handle: int, size: int, device: str) -> torch.Tensor:
    """The arena as bytes. A GPU mapping lasts as long as the process."""
    if device == "cpu":
        return torch.frombuffer(mmap.mmap(handle, size), dtype=torch.uint8)
    from cuda.bindings import driver as cuda

    shareable = cuda.CUmemAllocationHandleType.CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
    allocation = _checked(cuda.cuMemImportFromShareableHandle(handle, shareable))
    address = _checked(cuda.cuMemAddressReserve(size, GRANULE, 0, 0))
    _checked(cuda.cuMemMap(address, size, 0, allocation, 0))
    access = cuda.CUmemAccessDesc()
    access.location.type = cuda.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    access.location.id = torch.cuda.current_device()
    access.flags = cuda.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
    _checked(cuda.cuMemSetAccess(address, size, [access], 1))
    interface = {"shape": (size,), "typestr": "|u1", "data": (int(address), False), "version": 3}
    return torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface), device=device)


def slot(shared: torch.Tensor, place: Slot) -> torch.Tensor:
    dtype = constant_named(place.dtype)
    return shared[place.offset :][: math.prod(place.shape) * dtype.itemsize].view(dtype).view(place.shape)


def _checked(reply: tuple[Any, ...]) -> Any:
    if reply[0]:
        raise HostError(f"the GPU driver would not share memory between workers: {reply[0].name}")
    return reply[-1]
