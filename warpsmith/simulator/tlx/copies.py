"""Moving data among registers, buffers, global memory and the buffers of a peer."""

import sys
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from warpsmith.simulator import numerics
from warpsmith.simulator.faults import Trap
from warpsmith.simulator.numerics import Array
from warpsmith.simulator.scheduler import Event, Program, Task
from warpsmith.simulator.semantic import Semantic, make_tensor
from warpsmith.simulator.tlx.buffers import Buffer
from warpsmith.simulator.tlx.mbarriers import Barriers
from warpsmith.simulator.tlx.registry import Handle, Label, checked_index, ignores, simulates
from warpsmith.simulator.tlx.tasks import peer
from warpsmith.simulator.values import holds, integer, integers

_BULK_ALIGNMENT = 16

ignores("prefetch", "async_descriptor_prefetch_tensor", "fence_mbarrier_init_cluster")
ignores("assert_same_layout", "dump_layout")


@simulates
def local_load(semantic: Semantic, src: Buffer, *_: Any, **__: Any) -> Any:
    return make_tensor(src.read(semantic.task.event("local_load")).copy(), src.block_type)


@simulates
def local_store(semantic: Semantic, dst: Buffer, src: Any) -> None:
    dst.write(semantic.task.event("local_store"), src.handle)


def _within(buffer: Buffer, indices: Any, axis: int) -> Array:
    if indices.handle.min() < 0 or indices.handle.max() >= buffer.extents[axis]:
        raise Trap(f"indexes {buffer} out of bounds: axis {axis} has {buffer.extents[axis]} elements")
    return indices.handle


@simulates
def local_gather(semantic: Semantic, src: Buffer, indices: Any, axis: int, token: Any = None) -> Any:
    data = np.take_along_axis(src.read(semantic.task.event("local_gather")), _within(src, indices, axis), axis)
    return make_tensor(data, indices.type.with_element_ty(src.dtype))


@simulates
def local_scatter(semantic: Semantic, dst: Buffer, src: Any, indices: Any, axis: int, token: Any = None) -> None:
    """It counts as a write of the whole buffer."""
    event = semantic.task.event("local_scatter")
    data = dst.arena(None, event).view(dst).copy()
    np.put_along_axis(data, _within(dst, indices, axis), src.handle, axis)
    dst.write(event, data)


@simulates
def remote_shmem_store(semantic: Semantic, dst: Buffer, src: Any, remote_cta_rank: Any) -> None:
    dst.write(semantic.task.event("remote_shmem_store"), src.handle, peer(semantic.task, remote_cta_rank))


# Copies that signal an mbarrier


def deliver(task: Task, operation: str, data: Array, dst: Buffer, to: Program, barrier: Barriers) -> Any:
    """Starts a copy into the program `to`, whose `barrier` counts the bytes unless it is a remote view."""
    event = barrier.resolve(task, to if barrier.rank is None else None).copy(task, operation, data.nbytes)
    dst.write(event, data, to)
    if barrier.rank is None:
        to.incoming.append(event)
    return event


@simulates
def async_descriptor_load(
    semantic: Semantic,
    desc: Any,
    result: Buffer,
    offsets: Any,
    barrier: Barriers,
    pred: Any = None,
    cache_modifier: str = "",
    eviction_policy: str = "",
    multicast_targets: Any = None,
    two_ctas: bool = False,
) -> None:
    task = semantic.task
    if not holds(pred):
        return
    if two_ctas:
        barrier = replace(barrier, rank=task.program.rank & ~1)
    tile = desc.handle.load(task, integers(offsets))
    for rank in sorted(set(integers(multicast_targets or [task.program.rank]))):
        deliver(task, "async_descriptor_load", tile, result, peer(task, rank), barrier)
    task.pause()


@simulates
def async_remote_shmem_store(
    semantic: Semantic, dst: Buffer, src: Any, remote_cta_rank: Any, barrier: Barriers
) -> None:
    task = semantic.task
    deliver(task, "async_remote_shmem_store", src.handle, dst, peer(task, remote_cta_rank), barrier)


@simulates
def async_remote_shmem_copy(
    semantic: Semantic, dst: Buffer, src: Buffer, remote_cta_rank: Any, barrier: Barriers
) -> None:
    task, operation = semantic.task, "async_remote_shmem_copy"
    data = src.read(task.event(operation))
    src.read(deliver(task, operation, data, dst, peer(task, remote_cta_rank), barrier))  # until it lands


def _bulk(pointer: Any, buffer: Buffer, size: Any) -> tuple[Array, Buffer]:
    """The two ends of a contiguous copy of `size` bytes."""
    start, size = numerics.addresses(pointer.handle).flat[0], buffer.nbytes if size is None else integer(size)
    if start % _BULK_ALIGNMENT or size % _BULK_ALIGNMENT or size > buffer.nbytes:
        raise Trap(f"copies {size} bytes with {buffer}: they must fit, and be aligned to {_BULK_ALIGNMENT}")
    part = replace(buffer, extents=(size // buffer.itemsize,), strides=(buffer.itemsize,))
    element = numerics.format_of(buffer.dtype)
    return (start + np.arange(0, size, buffer.itemsize)).view(numerics.pointer_to(element)), part


# Copies that complete in groups


@simulates
def async_load(
    semantic: Semantic,
    src: Any,
    result: Buffer,
    mask: Any = None,
    other: Any = None,
    *_: Any,
    bulk: bool = False,
    bulk_size: Any = None,
    barrier: Barriers | None = None,
    **__: Any,
) -> None:
    task, memory = semantic.task, semantic.builder.memory
    if bulk and barrier:
        pointers, part = _bulk(src, result, bulk_size)
        deliver(task, "async_load", memory.load(task, pointers), part, task.program, barrier)
        return
    mask, other = (None if x is None else semantic.to_tensor(x) for x in (mask, other))
    other = None if other is None else semantic.cast(other, result.dtype)
    operands = (None if x is None else np.broadcast_to(x.handle, result.extents) for x in (src, mask, other))
    result.write(task.event("async_load", task.loads), memory.load(task, *operands))


@simulates
def async_load_commit_group(semantic: Semantic, tokens: Any = None) -> None:
    semantic.task.loads.committed += 1


@simulates
def async_load_wait_group(semantic: Semantic, pendings: int, tokens: Any = None) -> None:
    semantic.task.loads.wait(semantic.task.clock, pendings)


def _check_fenced(task: Task, source: Buffer, copy: Event) -> None:
    """A copy sees a `local_store` only after a fence, which compilers mostly add themselves.

    fbtriton always does. The plug-in's does not when one task stores and another copies.
    """
    if getattr(sys.modules.get("triton.language.extra.tlx"), "__name__", None) != "utlx_plugin":
        return
    for write in (access.event for access in source.writers(copy)):
        if write.operation == "local_store" and write.task.stores is not task.stores:
            fences = reversed(task.program.fences)
            if not any(fence.precedes(task.clock) and write.precedes(seen) for fence, seen in fences):
                raise task.race(f"copies {source} out with no fence_async_shared since the {write}")


def _start_store(task: Task, operation: str, source: Buffer) -> Array:
    event = task.event(operation, task.stores)
    data = source.read(event)
    _check_fenced(task, source, event)
    task.stores.committed += 1
    return data


@simulates
def async_descriptor_store(
    semantic: Semantic,
    desc: Any,
    source: Buffer,
    offsets: Any,
    eviction_policy: str = "",
    store_reduce: str = "",
) -> None:
    data = _start_store(semantic.task, "async_descriptor_store", source)
    desc.handle.store(semantic.task, integers(offsets), data, store_reduce)


@simulates
def async_store(semantic: Semantic, dst_global_ptr: Any, src_smem: Buffer, size: Any) -> None:
    pointers, part = _bulk(dst_global_ptr, src_smem, size)
    semantic.builder.memory.store(semantic.task, pointers, _start_store(semantic.task, "async_store", part))


@simulates
def async_descriptor_store_wait(semantic: Semantic, pendings: int, read_only: bool = True) -> None:
    semantic.task.stores.wait(semantic.task.clock, pendings)


@simulates
def fence_async_shared(semantic: Semantic) -> None:
    task = semantic.task
    task.program.fences.append((task.event("fence_async_shared"), task.release()))


@simulates
def fence(semantic: Semantic, scope: str) -> None:
    if scope == "async_shared":
        fence_async_shared(semantic)


# Descriptors made on the device


@dataclass(eq=False)
class DescriptorSlots(Handle):
    label: Label
    descriptors: list[Any]
    index: int = 0

    def __getitem__(self, index: Any) -> "DescriptorSlots":
        return replace(self, index=checked_index(self.label, self.index + integer(index), len(self.descriptors)))


@simulates
def allocate_tensor_descriptor(semantic: Semantic, num: int) -> DescriptorSlots:
    return DescriptorSlots(Label(semantic.task.line), [None] * num)


@simulates
def make_tensor_descriptor(semantic: Semantic, desc_ptr: DescriptorSlots | None, *args: Any, **kwargs: Any) -> Any:
    descriptor = semantic.make_tensor_descriptor(*args, **kwargs)
    if desc_ptr:
        desc_ptr.descriptors[desc_ptr.index] = descriptor
    return descriptor


@simulates
def reinterpret_tensor_descriptor(semantic: Semantic, desc_ptr: DescriptorSlots, *_: Any, **__: Any) -> Any:
    if (descriptor := desc_ptr.descriptors[desc_ptr.index]) is None:
        raise semantic.task.race(f"uses {desc_ptr.label}[{desc_ptr.index}], but nothing has made it yet")
    return descriptor
