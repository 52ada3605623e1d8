"""Making buffers, and views and aliases of them."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

from warpsmith.simulator.faults import Unsupported
from warpsmith.simulator.numerics import format_of
from warpsmith.simulator.semantic import Semantic
from warpsmith.simulator.tlx.buffers import Buffer, in_tensor_memory
from warpsmith.simulator.tlx.registry import Handle, Label, allocation_key, simulates
from warpsmith.simulator.values import integer, integers

# Tensor memory is a grid of lanes and 4-byte columns, and buffers lie side by side in it.
_LANE_BYTES = 4096
_COLUMN_BYTES = 4


def _strides(extents: tuple[int, ...], dtype: Any, storage: Any) -> tuple[int, ...]:
    itemsize = format_of(dtype).itemsize
    if not in_tensor_memory(storage):
        return tuple(math.prod(extents[i + 1 :]) * itemsize for i in range(len(extents)))
    if len(extents) != 2:
        raise Unsupported(f"tensor memory of shape {extents}")
    return _LANE_BYTES, itemsize


def _slot_size(buffer: Buffer) -> int:
    if in_tensor_memory(buffer.storage):
        return -(-buffer.extents[1] * buffer.itemsize // _COLUMN_BYTES) * _COLUMN_BYTES
    return buffer.nbytes


@dataclass(eq=False)
class ReuseGroup(Handle):
    label: Label
    members: tuple["Buffer | ReuseGroup", ...]
    distinct: bool
    repeats: int  # consecutive slots of a member that count as one

    def size(self) -> int:
        sizes = map(_size, self.members)
        return self.repeats * (sum(sizes) if self.distinct else max(sizes))

    def place(self, offset: int, pitch: int, repeats: int = 1) -> None:
        repeats *= self.repeats
        for member in self.members:
            if isinstance(member, ReuseGroup):
                member.place(offset, pitch, repeats)
            else:
                slots = (divmod(i, repeats) for i in range(len(member.slots)))
                member.offset = offset
                member.slots = tuple(turn * pitch + part * _slot_size(member) for turn, part in slots)
            offset += _size(member) * repeats * self.distinct


def _size(member: Buffer | ReuseGroup) -> int:
    return member.size() if isinstance(member, ReuseGroup) else _slot_size(member)


@dataclass(eq=False)
class AliasSpec(Handle):
    label: Label
    arena_key: Hashable
    offset: int = 0

    def set_buffer_overlap(self, group: ReuseGroup) -> None:
        group.place(0, group.size())


@simulates
def storage_alias_spec(semantic: Semantic, *_: Any, **__: Any) -> AliasSpec:
    return AliasSpec(Label(semantic.task.line), allocation_key(semantic.task))


@simulates
def reuse_group(semantic: Semantic, *members: Any, group_type: Any = None, group_size: int = 1) -> ReuseGroup:
    distinct = getattr(group_type, "name", None) == "distinct"
    return ReuseGroup(Label(semantic.task.line), members, distinct, group_size)


@simulates
def local_alloc(
    semantic: Semantic, shape: Any, dtype: Any, num: int, storage: Any = None, *rest: Any, **options: Any
) -> Buffer:
    # The two distributions order `reuse` and `layout` differently. A layout changes no value.
    reuse = next((x for x in (*rest, options.get("reuse")) if isinstance(x, Buffer | AliasSpec)), None)
    key, offset = (reuse.arena_key, reuse.offset) if reuse else (allocation_key(semantic.task), 0)
    extents = tuple(integers(shape))
    strides = _strides(extents, dtype, storage)
    ring = Buffer(Label(semantic.task.line), key, dtype, extents, strides, storage, offset)
    ring.slots = tuple(i * _slot_size(ring) for i in range(integer(num)))
    return ring


@simulates
def local_view(_: Semantic, local_allocated_buffers: Any, buffer_idx: Any) -> Any:
    return local_allocated_buffers[buffer_idx]


@simulates
def local_slice(_: Semantic, buffer: Buffer, offset: Any, shape: Any) -> Buffer:
    return buffer.sliced(integers(offset), integers(shape))


@simulates
def subslice(_: Semantic, local_allocated_buffer: Buffer, offset: Any, size: Any) -> Buffer:
    lanes = local_allocated_buffer.extents[0]
    return local_allocated_buffer.sliced([0, integer(offset)], [lanes, integer(size)])


@simulates
def local_trans(_: Semantic, input: Buffer, dims: Any = (1, 0)) -> Buffer:
    order = integers(dims)
    extents, strides = (tuple(values[i] for i in order) for values in (input.extents, input.strides))
    return replace(input, extents=extents, strides=strides)


@simulates
def local_reinterpret(_: Semantic, src: Buffer, dtype: Any, shape: Any = None, **__: Any) -> Buffer:
    if src.strides != _strides(src.extents, src.dtype, src.storage):
        raise Unsupported("a new shape or type for a sliced or transposed buffer")
    extents = src.extents if shape is None else tuple(integers(shape))
    view = replace(src, dtype=dtype, extents=extents, strides=_strides(extents, dtype, src.storage))
    if view.nbytes > src.nbytes:  # it spans the slots of a ring
        view.slots = ()
    return view


@simulates
def local_reshape(semantic: Semantic, src: Buffer, shape: Any) -> Buffer:
    return local_reinterpret(semantic, src, src.dtype, shape)


@simulates
def require_layout(_: Semantic, x: Any, *__: Any, **___: Any) -> Any:
    return x


@simulates
def release_layout(_: Semantic, x: Any) -> Any:
    return x
