"""Tensor descriptors: a tile of a strided tensor, padded when read and clipped when written."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from warpsmith.simulator import numerics
from warpsmith.simulator.faults import Trap
from warpsmith.simulator.global_memory import GlobalMemory
from warpsmith.simulator.numerics import Array, Binary, DType
from warpsmith.simulator.scheduler import Task

_ALIGNMENT = 16


REDUCTIONS: dict[str, Binary] = {
    "add": np.add,
    "fadd": np.add,
    "min": np.fmin,
    "max": np.fmax,
    "umin": numerics.on_unsigned(np.minimum),
    "umax": numerics.on_unsigned(np.maximum),
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "xchg": lambda _, new: new,
}


@dataclass(frozen=True)
class Descriptor:
    memory: GlobalMemory
    base: int
    dtype: DType
    shape: Sequence[int]
    strides: Sequence[int]
    block: Sequence[int]
    signed: bool = True
    pad_with_nan: bool = False
    round_to_tf32: bool = False

    def __post_init__(self) -> None:
        if self.base % _ALIGNMENT or any(s * self.dtype.itemsize % _ALIGNMENT for s in self.strides[:-1]):
            raise Trap(f"makes a descriptor whose base or strides are not multiples of {_ALIGNMENT} bytes")

    def load(self, task: Task, offsets: Sequence[Array]) -> Array:
        pointers, mask = self._tile(offsets)
        padding = np.broadcast_to(np.array(np.nan, self.dtype), pointers.shape) if self.pad_with_nan else None
        tile = self.memory.load(task, pointers, mask, padding)
        return numerics.round_to_tf32(tile) if self.round_to_tf32 else tile

    def store(self, task: Task, offsets: Sequence[Array], tile: Array, reduction: str = "") -> None:
        pointers, mask = self._tile(offsets)
        tile = numerics.bitcast(tile, self.dtype).reshape(pointers.shape)
        if not reduction:
            self.memory.store(task, pointers, tile, mask)
            return
        if reduction in ("min", "max") and self.dtype.kind == "i" and not self.signed:
            reduction = f"u{reduction}"
        self.memory.update(task, pointers, mask, REDUCTIONS[reduction], tile)

    def _tile(self, offsets: Sequence[Array]) -> tuple[Array, Array]:
        """Pointers and mask. An offset that is a vector names rows, for a gather or a scatter."""
        if int(offsets[-1]) * self.dtype.itemsize % _ALIGNMENT:
            raise Trap(f"copies a tile from column {offsets[-1]}, not a multiple of {_ALIGNMENT} bytes")
        spans = [
            offset.astype(np.int64) if np.ndim(offset) else int(offset) + np.arange(size)
            for offset, size in zip(offsets, self.block, strict=True)
        ]
        at: Array = np.int64(self.base)
        mask: Array = np.True_
        for span, extent, stride in zip(np.ix_(*spans), self.shape, self.strides, strict=True):
            at = at + span * (stride * self.dtype.itemsize)
            inside = (span >= 0) & (span < extent)
            if not inside.all():
                mask = mask & inside
        return at.view(numerics.pointer_to(self.dtype)), np.broadcast_to(mask, at.shape) if mask.ndim else None
